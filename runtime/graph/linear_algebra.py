"""Factors and products of matrices that may be dense or sparse."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg

from cse.runtime.core.arrays import Array
from cse.runtime.graph.maps import in_best_format
from cse.runtime.linear import factors

Inverse = Callable[[Array], Array]
# This share of its diagonal makes a singular matrix definite. Conjugate gradients remove what it changes.
RIDGE = 1e-11
# A dense factor of this side costs less than the calls of a sparse one.
SMALL_SIDE = 150


def factor(matrix: Any) -> Inverse:
    """The inverse of a semidefinite matrix, with a slight ridge."""
    diagonal = matrix.diagonal()
    ridge = RIDGE * np.where(diagonal > 0, diagonal, diagonal.max(initial=0.0) or 1.0)
    if is_diagonal(matrix):
        return lambda b: b / (diagonal + ridge)
    matrix = in_best_format(matrix)
    if isinstance(matrix, np.ndarray) or len(diagonal) <= SMALL_SIDE:
        lower = factors.factored(np.linalg.cholesky, dense(matrix) + np.diag(ridge))
        return lambda b: scipy.linalg.lapack.dpotrs(lower.T, b)[0]
    shifted = scipy.sparse.csc_array(matrix + scipy.sparse.diags_array(ridge))
    options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0.0, "options": {"SymmetricMode": True}}
    return factors.factored(lambda square: scipy.sparse.linalg.splu(square, **options), shifted).solve


def is_diagonal(matrix: Any) -> bool:
    return not isinstance(matrix, np.ndarray) and matrix.nnz == np.count_nonzero(matrix.diagonal())


def dense(matrix: Any) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def scaled_rows(matrix: Any, factors: Array) -> Any:
    return (
        factors[:, None] * matrix
        if isinstance(matrix, np.ndarray)
        else scipy.sparse.diags_array(factors) @ matrix
    )


def vstacked(matrices: Sequence[Any], columns: int) -> Any:
    if any(
        isinstance(matrix, np.ndarray) and len(matrix) * 4 > sum(m.shape[0] for m in matrices)
        for matrix in matrices
    ):
        return np.vstack(list(map(dense, matrices)))
    return scipy.sparse.vstack(
        [scipy.sparse.csr_array((0, columns)), *map(scipy.sparse.csr_array, matrices)], "csr"
    )
