"""The normal equations `sum of L_k' W_k L_k u = b`, solved as the maps' structure allows."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg

from cse.runtime.core.arrays import Array, Values
from cse.runtime.core.memory import require_room
from cse.runtime.graph.affine import Product, between
from cse.runtime.graph.form import GraphForm, Term
from cse.runtime.graph.maps import in_best_format
from cse.runtime.linear import factors

Inverse = Callable[[Array], Array]
# This share of its diagonal makes a singular matrix definite. Conjugate gradients remove what it changes.
RIDGE = 1e-11
# Maps with more entries than this are not written out.
MOST_ENTRIES = 20_000_000
# A dense factor of this side costs less than the calls of a sparse one.
SMALL_SIDE = 150


def factor(matrix: Any) -> Inverse:
    """The inverse of a semidefinite matrix, with a slight ridge."""
    diagonal = matrix.diagonal()
    ridge = RIDGE * np.where(diagonal > 0, diagonal, diagonal.max(initial=0.0) or 1.0)
    if _is_diagonal(matrix):
        return lambda b: b / (diagonal + ridge)
    matrix = in_best_format(matrix)
    if isinstance(matrix, np.ndarray) or len(diagonal) <= SMALL_SIDE:
        lower = factors.factored(np.linalg.cholesky, _dense(matrix) + np.diag(ridge))
        return lambda b: scipy.linalg.lapack.dpotrs(lower.T, b)[0]
    shifted = scipy.sparse.csc_array(matrix + scipy.sparse.diags_array(ridge))
    options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0.0, "options": {"SymmetricMode": True}}
    return factors.factored(lambda square: scipy.sparse.linalg.splu(square, **options), shifted).solve


def _is_diagonal(matrix: Any) -> bool:
    return not isinstance(matrix, np.ndarray) and matrix.nnz == np.count_nonzero(matrix.diagonal())


def _dense(matrix: Any) -> Array:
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
        return np.vstack(list(map(_dense, matrices)))
    return scipy.sparse.vstack(
        [scipy.sparse.csr_array((0, columns)), *map(scipy.sparse.csr_array, matrices)], "csr"
    )


def conjugate_gradients(apply: Inverse, inverse: Inverse, b: Array, tol: float, limit: int) -> Array:
    """Stops when the preconditioned residual has fallen by the factor `tol`."""
    u, residual = np.zeros(len(b)), b
    direction = inverse(residual)
    first = size = float(residual @ direction)
    for _ in range(limit):
        if not size > tol**2 * first:
            break
        image = apply(direction)
        if not (curvature := float(direction @ image)) > 0:
            break
        u += size / curvature * direction
        residual = residual - size / curvature * image
        preconditioned = inverse(residual)
        size, earlier = float(residual @ preconditioned), size
        direction = preconditioned + size / earlier * direction
    return u


class NormalEquations:
    """What does not depend on the weights is worked out once."""

    def __init__(self, form: GraphForm) -> None:
        self.form = form

    def weighted(self, weights: Sequence[Values]) -> "WeightedSystem":
        """`weights` has a number for each term, or for each of its rows."""
        if self._kronecker:
            return WeightedSystem(self.form, weights, self._kronecker.inverse(weights))
        if sum(term.map.entries for term in self.form.terms) <= MOST_ENTRIES:
            return WeightedSystem(self.form, weights, self._factored(weights))
        diagonal = sum(
            term.map.squared.adjoint(weight * np.ones(len(term.offset)))
            for term, weight in zip(self.form.terms, weights)
        )
        return WeightedSystem(self.form, weights, factor(scipy.sparse.diags_array(diagonal, format="csr")))

    @cached_property
    def _kronecker(self) -> "Kronecker | None":
        """For a matrix theta under dense products, or under maps of both its rows and its columns."""
        form = self.form
        if len(form.variables) > 1 or len(form.layout.space) != 2 or not form.layout.is_whole:
            return None
        grams = [_grams(term, form) for term in form.terms]
        known = [each for each in grams if each is not None]
        has_both_sides = all(any(each[side] is not None for each in known) for side in (0, 1))
        is_wanted = has_both_sides or any(term.map.products for term in form.terms)
        is_cheap = sum(form.layout.space) < 100 * min(form.layout.space) + 1000
        return Kronecker(form, known) if len(known) == len(grams) and is_wanted and is_cheap else None

    @cached_property
    def _coupled(self) -> tuple[list[Array], Any]:
        """The rows of each term that read several unknowns, and all those rows as one matrix."""
        rows = []
        for term in self.form.terms:
            is_coupled = np.ones(len(term.offset), bool)
            is_coupled[term.map.simple_rows[0]] = False
            rows.append(np.flatnonzero(is_coupled))
        parts = [term.map.matrix[own] for term, own in zip(self.form.terms, rows) if len(own)]
        return rows, vstacked(parts, self.form.size)

    def _factored(self, weights: Sequence[Values]) -> Inverse:
        size, (coupled, matrix) = self.form.size, self._coupled
        diagonal, strengths = np.zeros(size), [np.empty(0)]
        for term, weight, own in zip(self.form.terms, weights, coupled):
            rows, unknowns, slopes = term.map.simple_rows
            weight = np.broadcast_to(weight, len(term.offset))
            diagonal += np.bincount(unknowns, weight[rows] * slopes**2, size)
            strengths.append(weight[own])
        matrix = scaled_rows(matrix, np.sqrt(np.concatenate(strengths)))
        if not matrix.shape[0]:
            return factor(scipy.sparse.diags_array(diagonal, format="csr"))
        is_dense = isinstance(matrix, np.ndarray)
        # What it costs to form the system on the unknowns, and that on the rows.
        by_unknowns, by_rows = (
            (size, matrix.shape[0])
            if is_dense
            else (
                np.square(counts, dtype=float).sum()
                for counts in (np.diff(matrix.indptr), np.bincount(matrix.indices))
            )
        )
        if is_dense or min(by_unknowns, by_rows) > MOST_ENTRIES:
            require_room(4, min(matrix.shape) ** 2, "the factor of a problem's linear maps")
        if by_unknowns <= by_rows or not diagonal.any():
            return factor(matrix.T @ matrix + scipy.sparse.diags_array(diagonal))
        # Woodbury's identity needs a diagonal that is not lost beside the rest.
        diagonal = np.maximum(diagonal, 1e-7 * np.asarray((matrix * matrix).sum(axis=0)))
        diagonal[diagonal == 0] = diagonal.max()
        spread = scaled_rows(matrix.T, 1 / diagonal)
        inner = factor(matrix @ spread + scipy.sparse.eye_array(matrix.shape[0]))
        return lambda b: b / diagonal - spread @ inner(b @ spread)


class WeightedSystem:
    """`inverse` is that of the matrix, or of something near it."""

    def __init__(self, form: GraphForm, weights: Sequence[Values], inverse: Inverse) -> None:
        self.form, self.weights, self.inverse = form, weights, inverse

    def apply(self, u: Array) -> Array:
        pairs = zip(self.form.terms, self.weights)
        return sum((term.map.adjoint(w * term.map(u)) for term, w in pairs if np.any(w)), np.zeros(len(u)))

    @cached_property
    def is_exact(self) -> bool:
        """Whether the inverse needs no help from conjugate gradients."""
        b = self.apply(np.sin(np.arange(1.0, self.form.size + 1) ** 2))
        u = self.inverse(b)
        miss = b - self.apply(u)
        return abs(float(miss @ self.inverse(miss))) <= 1e-10 * float(b @ u)

    def solve(self, b: Array, tol: float) -> Array:
        return (
            self.inverse(b) if self.is_exact else conjugate_gradients(self.apply, self.inverse, b, tol, 200)
        )


class Grams(NamedTuple):
    """L'L takes theta to `factor * left @ theta @ right`, or near it. None is the identity."""

    left: Array | None
    right: Array | None
    factor: float


def _grams(term: Term, form: GraphForm) -> Grams | None:
    (source, block), *others = term.map.affine.blocks.items()
    height, width = form.layout.space
    if others or np.square(np.diff(block.indptr), dtype=float).sum() > 20 * (block.shape[1] + block.shape[0]):
        return None
    gram = scipy.sparse.csr_array(block.T @ block)
    is_diagonal = _is_diagonal(gram)
    if isinstance(source, Product):
        inner: Any = source.inner.blocks.get(form.variables[0])
        is_plain = len(source.inner.blocks) == 1 and source.inner.shape == (height, width)
        if not (is_diagonal and is_plain and inner is not None and _is_diagonal(inner)):
            return None
        left = None if source.left is None else _dense(source.left.T @ source.left)
        right = None if source.right is None else _dense(source.right @ source.right.T)
        return Grams(left, right, gram.diagonal().mean() * np.mean(inner.diagonal() ** 2))
    if is_diagonal:
        return Grams(None, None, gram.diagonal().mean())
    left, right = gram[::width][:, ::width], gram[:width][:, :width]
    if not (scipy.sparse.kron(left, scipy.sparse.eye_array(width)) != gram).nnz:
        return Grams(left.toarray(), None, 1.0)
    is_right = not (scipy.sparse.kron(scipy.sparse.eye_array(height), right) != gram).nnz
    return Grams(None, right.toarray(), 1.0) if is_right else None


class Kronecker:
    """One basis for the rows of theta and one for its columns, in which the Gram matrices are diagonal.

    They are exactly so if each side has one Gram matrix, and otherwise this is a preconditioner.
    """

    def __init__(self, form: GraphForm, grams: Sequence[Grams]) -> None:
        self.basis, self.shape = form.variables[0].basis, form.layout.space
        self.is_symmetric = self.basis.shape[0] != self.basis.shape[1]
        sides: list[Any] = [[each[side] for each in grams if each[side] is not None] for side in (0, 1)]
        if self.is_symmetric:
            self.left = self.right = _eigenvectors(sides[0] + sides[1])
        else:
            self.left, self.right = map(_eigenvectors, sides)
        self.spectra = [
            (
                each.factor * _along(self.left, each.left, self.shape[0]),
                _along(self.right, each.right, self.shape[1]),
            )
            for each in grams
        ]

    def inverse(self, weights: Sequence[Values]) -> Inverse:
        values: Any = sum(np.mean(weight) * np.outer(*pair) for weight, pair in zip(weights, self.spectra))
        values = (values + values.T) / 2 if self.is_symmetric else values
        values = np.maximum(values, RIDGE * values.max())
        back = [None if vectors is None else vectors.T for vectors in (self.left, self.right)]

        def inverse(b: Array) -> Array:
            rotated = between(back[0], b.reshape(self.shape), self.right)
            return between(self.left, rotated / values, back[1]).ravel()

        return (lambda b: inverse(self.basis @ b) @ self.basis) if self.is_symmetric else inverse


def _eigenvectors(grams: Sequence[Array]) -> Array | None:
    return (
        factors.eigh(np.sum([gram / (np.trace(gram) or 1.0) for gram in grams], axis=0))[1] if grams else None
    )


def _along(vectors: Array | None, gram: Array | None, side: int) -> Array:
    return np.ones(side) if gram is None else np.maximum(np.sum(vectors * (gram @ vectors), axis=0), 0.0)
