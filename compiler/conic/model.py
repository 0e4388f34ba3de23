"""The variables and constraints of a problem under construction."""

from __future__ import annotations

from collections.abc import Iterator

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from cse.compiler.conic.formulas import ROUNDING, Applied, plainer_bounds
from cse.compiler.conic.limits import reserve_cones, triangle
from cse.compiler.conic.values import CONVEX, Leaf, Value, diagonal, entries_of
from cse.errors import NoSolutionError


def infeasible() -> NoSolutionError:
    return NoSolutionError("The problem has no solution: its constraints cannot all hold.")


def mirrored(side: int) -> np.ndarray:
    """For each entry of a symmetric matrix, its place in the upper triangle, read by rows."""
    places = np.zeros((side, side), dtype=int)
    places[np.triu_indices(side)] = np.arange(triangle(side))
    return np.maximum(places, places.T)


def diagonal_blocks(matrix: Value) -> tuple[Value, list[Value]]:
    """The blocks of a symmetric matrix: those of one entry as a vector, then the larger ones."""
    pattern = (matrix.counts.reshape(matrix.shape) > 0) | (matrix.offset != 0)
    _, labels = connected_components(sparse.csr_array(pattern), directed=False)
    sizes = np.bincount(labels)
    positions = matrix.positions
    blocks = [np.flatnonzero(labels == label) for label in np.flatnonzero(sizes > 1)]
    return diagonal(matrix)[sizes[labels] == 1], [matrix.take(positions[np.ix_(b, b)]) for b in blocks]


class ConicModel:
    """Bounds on single variables are kept on their leaves, where repeats merge and intervals show."""

    def __init__(self) -> None:
        self.constraints: list[cp.Constraint] = []
        self.leaves: list[Leaf] = []
        self.cone_sides: list[int] = []

    def leaf(self, size: int) -> Leaf:
        self.leaves.append(Leaf(size))
        return self.leaves[-1]

    def variables(self, *shape: int) -> Value:
        return entries_of(self.leaf(int(np.prod(shape)))).reshape(*shape)

    def symmetric(self, side: int) -> Value:
        return entries_of(self.leaf(triangle(side)), mirrored(side))

    def count_cone(self, side: int) -> None:
        self.cone_sides.append(side)
        reserve_cones(self.cone_sides)

    def nonpositive(self, value: Value) -> None:
        offset, live = value.offset.ravel(), value.counts > 0
        if not np.where(live, offset < np.inf, offset <= ROUNDING).all():
            raise infeasible()
        value = value.take(np.flatnonzero(live & (offset > -np.inf)))
        if not value.size:
            return
        if value.is_affine:
            value = self._absorb_bounds(value)
        elif plainer := plainer_bounds(value):
            for part in plainer:
                self.nonpositive(part)
            return
        elif all(_never_negative(atom, w) for atom, w in value.terms.items()) and (value.offset > 0).any():
            raise infeasible()
        if value.size:
            self.constraints.append(value.expression(CONVEX) <= 0)

    def zero(self, value: Value) -> None:
        coupled = (value.counts > 1) & value.is_affine
        if coupled.any():
            self.constraints.append(value.take(np.flatnonzero(coupled)).expression() == 0)
        rest = value.take(np.flatnonzero(~coupled))
        self.nonpositive(rest)
        self.nonpositive(-rest)

    def semidefinite(self, matrix: Value) -> None:
        if (matrix.offset.diagonal() == np.inf).all():
            return
        singles, blocks = diagonal_blocks(matrix)
        self.nonpositive(-singles)
        for block in blocks:
            self.count_cone(block.shape[0])
            self.constraints.append(block.shaped() >> 0)

    def weighted(self, value: Value, factor: np.ndarray) -> Value:
        """`factor * value`, where an infinite factor forces its entry to zero."""
        infinite = np.isinf(factor)
        if infinite.any():
            shape = np.broadcast_shapes(value.shape, factor.shape)
            forced = value.spread(shape)[np.broadcast_to(infinite, shape)]
            if forced.is_affine:
                self.zero(forced)
            else:
                self.nonpositive(forced if forced.expression().is_convex() else -forced)
        return value * np.where(infinite, 0.0, factor)

    def _absorb_bounds(self, value: Value) -> Value:
        """Record the entries of `value <= 0` that bound one variable, and return the others."""
        single = value.counts == 1
        bounds = value[single]
        for leaf, weights in bounds.terms.items():
            assert isinstance(leaf, Leaf)
            found = weights.tocoo()
            limit, above = -bounds.offset[found.row] / found.data, found.data > 0
            np.minimum.at(leaf.upper, found.col[above], limit[above])
            np.maximum.at(leaf.lower, found.col[~above], limit[~above])
            self._check_bounds(leaf)
        return value[~single]

    def _check_bounds(self, leaf: Leaf) -> None:
        if (leaf.lower - leaf.upper > ROUNDING * np.abs(leaf.upper)).any():
            raise infeasible()

    def all_constraints(self) -> list[cp.Constraint]:
        return [*self.constraints, *(bound for leaf in self.leaves for bound in _bounds(leaf))]


def _never_negative(atom: object, weights: sparse.csr_array) -> bool:
    return isinstance(atom, Applied) and (atom.is_even or atom.function == "norm") and weights.data.min() > 0


def _bounds(leaf: Leaf) -> Iterator[cp.Constraint]:
    entries, fixed = entries_of(leaf), leaf.lower >= leaf.upper
    if fixed.any():
        yield entries[fixed].expression() == leaf.lower[fixed]
    if (below := np.isfinite(leaf.lower) & ~fixed).any():
        yield entries[below].expression() >= leaf.lower[below]
    if (above := np.isfinite(leaf.upper) & ~fixed).any():
        yield entries[above].expression() <= leaf.upper[above]
