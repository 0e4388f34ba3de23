"""Norm balls on disjoint cells: group penalties."""

import numpy as np

from cse.runtime.core.arrays import Array, Values, read_only
from cse.runtime.core.convex import ConvexSet, Unsure
from cse.runtime.native.jit import kernel
from cse.runtime.sets.intervals import require_nonempty


class Balls(ConvexSet):
    """A ball on each cell. `radius` is given entry by entry and is constant on a cell."""

    takes_level_arrays = True

    def __init__(self, cells: Array, radius: Values) -> None:
        self.cells = cells
        self.radii = np.zeros(cells.max(initial=-1) + 1)
        self.radii[cells if np.ndim(radius) else ...] = radius
        checked = self.radii if np.ndim(radius) else radius
        require_nonempty(-checked, checked)

    def dual_norms(self, theta: Array) -> Array:
        raise NotImplementedError

    def value(self, theta: Array) -> float:
        norms = self.dual_norms(theta)
        used = norms > 0
        return float(self.radii[used] @ norms[used])

    def to_domain(self, theta: Array) -> Array:
        return np.where(np.isinf(self.radii)[self.cells], 0.0, theta)


class EuclideanBalls(Balls):
    """`norm(z[cell]) <= radius`; the penalty is the Euclidean norm."""

    def dual_norms(self, theta: Array) -> Array:
        squares = np.zeros(len(self.radii))
        _add_squares(read_only(theta), self.cells, squares)
        return np.sqrt(squares)

    def prox(self, v: Array, step: float) -> Array:
        norms, reach = self.dual_norms(v), step * self.radii
        kept = norms > reach
        factors = np.zeros(len(norms))
        factors[kept] = 1 - reach[kept] / norms[kept]
        return v * factors[self.cells]

    def unsure(self, v: Array, step: float, radius: Values) -> Unsure:
        norms, reach, radii = self.dual_norms(v), step * self.radii, np.zeros(len(self.radii))
        radii[self.cells if np.ndim(radius) else ...] = radius
        return Unsure.of(norms <= reach, (np.abs(norms - reach) <= radii) & (reach > 0))

    def outside(self, x: Array) -> Array:
        return (self.dual_norms(x) > self.radii)[self.cells]


class CrossPolytopes(Balls):
    """`norm(z[cell], 1) <= radius`; the penalty is the max norm."""

    def dual_norms(self, theta: Array) -> Array:
        norms = np.zeros(len(self.radii))
        np.maximum.at(norms, self.cells, np.abs(theta))
        return norms

    def prox(self, v: Array, step: float) -> Array:
        return max_norm_prox(v, 1.0, self.cells, step * self.radii)

    def outside(self, x: Array) -> Array:
        return (np.bincount(self.cells, np.abs(x), len(self.radii)) > self.radii)[self.cells]


def max_norm_prox(v: Array, weights: Values, cells: Array, reach: Array) -> Array:
    """The prox of `reach * max(weights * abs(v))` on each cell, which clips the weighted entries at a cap.

    The equation for the cap is piecewise linear, so Newton's method from 0 ends in a few exact steps.
    """
    sizes, caps = np.abs(v), np.zeros(len(reach))
    weighted, divided = sizes * weights, sizes / weights
    while True:
        above = weighted > caps[cells]
        excess = np.bincount(cells, above * divided, len(reach)) - reach
        slopes = np.bincount(cells, above / weights**2, len(reach))
        raised = np.divide(excess, slopes, out=np.zeros(len(reach)), where=slopes > 0)
        if not (raised > caps).any():
            limits = caps[cells] / weights
            return np.clip(v, -limits, limits)
        caps = np.maximum(caps, raised)


@kernel
def _add_squares(values: Array, cells: Array, squares: Array) -> None:
    for k in range(len(values)):
        squares[cells[k]] += values[k] * values[k]
