"""Arrays that are a constant plus sparse combinations of atoms.

Indexing, sums and scaling stay in SciPy, so cvxpy sees a few large objects, infinite constants never
reach it, and entries that are constant or have weight zero get no variables.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from cse.compiler.conic import no_form
from cse.dsl.diagnostics import Span
from cse.errors import NoSolutionError

CONVEX, CONCAVE, EITHER = 1, -1, 0


class ConicAtom:
    """A vector that depends on the variables."""

    size: int

    def combine(self, weights: sparse.csr_array, curvature: int) -> cp.Expression:
        """`weights @ self`, which must have the given curvature."""
        raise NotImplementedError


class Leaf(ConicAtom):
    """A vector of variables, with bounds, that remembers which entries cvxpy has been shown."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.variable = cp.Variable(max(size, 1))
        self.lower = np.full(size, -np.inf)
        self.upper = np.full(size, np.inf)
        self.used = np.zeros(size, dtype=bool)

    def combine(self, weights: sparse.csr_array, curvature: int) -> cp.Expression:
        self.used[weights.indices] = True
        return weights @ self.variable


def checked(expression: cp.Expression, curvature: int, span: Span) -> cp.Expression:
    holds = {CONVEX: expression.is_convex, CONCAVE: expression.is_concave, EITHER: expression.is_dcp}
    if not holds[curvature]():
        raise no_form(span)
    return expression


class CvxpyValue(ConicAtom):
    """A scalar already written in cvxpy."""

    size = 1

    def __init__(self, expression: cp.Expression, span: Span) -> None:
        self.expression = cp.reshape(expression, (1,), order="C")
        self.span = span

    def combine(self, weights: sparse.csr_array, curvature: int) -> cp.Expression:
        return checked(weights @ self.expression, curvature, self.span)


@dataclass(frozen=True, eq=False)
class Value:
    """`offset + sum(weights @ atom)`, with one row of weights for each entry in C order."""

    offset: np.ndarray
    terms: Mapping[ConicAtom, sparse.csr_array] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.offset.shape

    @property
    def size(self) -> int:
        return self.offset.size

    @property
    def is_affine(self) -> bool:
        return all(isinstance(atom, Leaf) for atom in self.terms)

    @property
    def counts(self) -> np.ndarray:
        """How many atoms each entry combines, flattened."""
        return sum((np.diff(weights.indptr) for weights in self.terms.values()), np.zeros(self.size, int))

    @property
    def positions(self) -> np.ndarray:
        return np.arange(self.size).reshape(self.shape)

    @property
    def varying(self) -> Value:
        return Value(np.zeros(self.shape), self.terms)

    def _mapped(self, offset: np.ndarray, change: Callable[[sparse.csr_array], Any]) -> Value:
        return _pruned(offset, {atom: change(weights) for atom, weights in self.terms.items()})

    def reshape(self, *shape: int) -> Value:
        return Value(self.offset.reshape(shape), self.terms)

    def take(self, positions: np.ndarray) -> Value:
        """The entries at these flat positions, in their shape."""
        return self._mapped(self.offset.ravel()[positions], lambda weights: weights[positions.ravel()])

    def __getitem__(self, key: Any) -> Value:
        return self.take(np.asarray(self.positions[key]))

    def transposed(self) -> Value:
        return self.take(self.positions.swapaxes(-1, -2))

    def spread(self, shape: tuple[int, ...]) -> Value:
        if shape == self.shape:
            return self
        if not self.terms:
            return Value(np.broadcast_to(self.offset, shape))
        return self.take(np.broadcast_to(self.positions, shape))

    def mapped_by(self, matrix: sparse.csr_array) -> Value:
        return self._mapped(matrix @ self.offset.ravel(), lambda weights: matrix @ weights)

    def added_into(self, targets: np.ndarray, size: int) -> Value:
        """A vector of `size` entries, to which each entry is added at its target."""
        entries = (np.ones(self.size), (targets.ravel(), np.arange(self.size)))
        return self.mapped_by(sparse.csr_array(entries, shape=(size, self.size)))

    def totals(self) -> Value:
        """The sum over every axis but the first."""
        rows = self.shape[0]
        return self.added_into(np.repeat(np.arange(rows), self.size // max(rows, 1)), rows)

    def __add__(self, other: Value | np.ndarray | float) -> Value:
        other = other if isinstance(other, Value) else constant(other)
        shape = np.broadcast_shapes(self.shape, other.shape)
        terms = dict(self.spread(shape).terms)
        for atom, weights in other.spread(shape).terms.items():
            terms[atom] = terms[atom] + weights if atom in terms else weights
        return _pruned(self.offset + other.offset, terms)

    def __mul__(self, factor: np.ndarray | float) -> Value:
        """The product with finite numbers."""
        value = self.spread(np.broadcast_shapes(self.shape, np.shape(factor)))
        scales = np.broadcast_to(factor, value.shape).ravel().astype(float)
        offset = np.where(np.equal(factor, 0), 0.0, value.offset * factor)
        return value._mapped(offset, lambda weights: sparse.diags_array(scales) @ weights)

    def __neg__(self) -> Value:
        return self._mapped(-self.offset, lambda weights: -weights)

    def __sub__(self, other: Value | np.ndarray | float) -> Value:
        return self + (-other)

    def expression(self, curvature: int = EITHER) -> cp.Expression:
        """The entries as one cvxpy vector."""
        if not np.isfinite(self.offset).all():
            raise NoSolutionError("The problem has no solution: one of its terms is never finite.")
        parts = [atom.combine(weights, curvature) for atom, weights in self.terms.items()]
        if self.offset.any() or not parts:
            parts.append(cp.Constant(self.offset.ravel()))
        return sum(parts[1:], parts[0])

    def shaped(self, curvature: int = EITHER) -> cp.Expression:
        return cp.reshape(self.expression(curvature), self.shape, order="C")


def _pruned(offset: np.ndarray, terms: Mapping[ConicAtom, sparse.csr_array]) -> Value:
    for weights in terms.values():
        weights.eliminate_zeros()
    return Value(np.asarray(offset), {atom: weights for atom, weights in terms.items() if weights.nnz})


def constant(array: Any) -> Value:
    return Value(np.asarray(array, dtype=float))


def entries_of(atom: ConicAtom, columns: np.ndarray | None = None) -> Value:
    """The atom's entries at `columns`, or all of them. A negative column stands for zero."""
    columns = np.arange(atom.size) if columns is None else columns
    live = columns.ravel() >= 0
    starts = np.concatenate([[0], np.cumsum(live)])
    weights = sparse.csr_array(
        (np.ones(starts[-1]), columns.ravel()[live], starts), shape=(columns.size, atom.size)
    )
    return _pruned(np.zeros(columns.shape), {atom: weights})


def joined(values: Sequence[Value]) -> Value:
    """The entries of all values, end to end."""
    terms = {
        atom: sparse.vstack(
            [value.terms.get(atom, sparse.csr_array((value.size, atom.size))) for value in values], "csr"
        )
        for atom in dict.fromkeys(atom for value in values for atom in value.terms)
    }
    return Value(np.concatenate([np.zeros(0), *(value.offset.ravel() for value in values)]), terms)


def block_matrix(blocks: Sequence[Sequence[Value]]) -> Value:
    start, places = 0, []
    for row in blocks:
        placed = []
        for block in row:
            placed.append(block.positions + start)
            start += block.size
        places.append(placed)
    return joined([block for row in blocks for block in row]).take(np.block(places))


def diagonal(matrices: Value) -> Value:
    return matrices.take(matrices.positions.diagonal(axis1=-2, axis2=-1))


def total(value: Value) -> Value:
    return value.reshape(1, value.size).totals()
