"""Dense factorisations that Ctrl-C need not wait for, and that survive a LAPACK driver's failure."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.parallel.threads import interruptibly

# A factorisation of fewer entries takes a small part of a second.
SLOW_ENTRIES = 1 << 19


def factored(routine: Callable[[Array], Any], matrices: Array) -> Any:
    return routine(matrices) if matrices.size < SLOW_ENTRIES else interruptibly(routine, matrices)


def eigh(matrices: Array) -> tuple[Array, Array]:
    try:
        return factored(np.linalg.eigh, matrices)
    except np.linalg.LinAlgError:
        return _by_qr_iteration(matrices, "eigh", driver="ev")


def eigh_between(matrix: Array, lower: float, upper: float) -> tuple[Array, Array]:
    """The eigenvalues above `lower` and up to `upper`, and their vectors."""
    import scipy.linalg

    try:
        return factored(
            partial(scipy.linalg.eigh, subset_by_value=(lower, upper), check_finite=False), matrix
        )
    except np.linalg.LinAlgError:
        values, vectors = eigh(matrix)
        wanted = (lower < values) & (values <= upper)
        return values[wanted], vectors[:, wanted]


def svd(matrices: Array) -> tuple[Array, Array, Array]:
    """The thin decomposition."""
    try:
        return factored(partial(np.linalg.svd, full_matrices=False), matrices)
    except np.linalg.LinAlgError:
        return _by_qr_iteration(matrices, "svd", full_matrices=False, lapack_driver="gesvd")


def is_definite(matrices: Array) -> bool:
    try:
        factor = factored(np.linalg.cholesky, matrices)
    except np.linalg.LinAlgError:
        return False
    return bool(np.isfinite(factor[..., -1, -1]).all())  # OpenBLAS lets NaN through


def _by_qr_iteration(matrices: Array, name: str, **options: Any) -> Any:
    """NumPy divides and conquers, which fails to converge on rare finite matrices."""
    import scipy.linalg

    routine = partial(getattr(scipy.linalg, name), **options)
    each = [factored(routine, matrix) for matrix in matrices.reshape(-1, *matrices.shape[-2:])]
    return tuple(np.reshape(factors, matrices.shape[:-2] + factors[0].shape) for factors in zip(*each))
