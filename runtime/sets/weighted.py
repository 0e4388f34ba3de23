"""Weighted norms on disjoint cells."""

import numpy as np

from cse.runtime.core.arrays import EPSILON, Array, Values
from cse.runtime.core.convex import ConvexSet
from cse.runtime.sets.balls import CrossPolytopes, EuclideanBalls, max_norm_prox

NEWTON_STEPS = 200


class WeightedBalls(ConvexSet):
    """`norm(z[cell] / weights, order) <= radius`. A weight of 0 frees an entry; inf forces a zero."""

    def __init__(self, cells: Array, radius: Values, weights: Values, order: int) -> None:
        self.balls, self.order = (EuclideanBalls if order == 2 else CrossPolytopes)(cells, radius), order
        weights = np.abs(np.broadcast_to(weights, len(cells)))
        self.forced = np.isinf(weights) | (np.isinf(self.balls.radii)[cells] & (weights > 0))
        self.weights = np.where(self.forced, 0.0, weights)
        self.active = (self.weights > 0) & (self.balls.radii > 0)[cells]

    def value(self, theta: Array) -> float:
        return np.inf if theta[self.forced].any() else self.balls.value(self.weights * theta)

    def to_domain(self, theta: Array) -> Array:
        return np.where(self.forced, 0.0, theta)

    def prox(self, v: Array, step: float) -> Array:
        theta, cells = self.to_domain(v), self.balls.cells[self.active]
        shrink = _ellipsoid_prox if self.order == 2 else max_norm_prox
        theta[self.active] = shrink(v[self.active], self.weights[self.active], cells, step * self.balls.radii)
        return theta


def _ellipsoid_prox(v: Array, weights: Array, cells: Array, reach: Array) -> Array:
    """Finds the weighted norm of the answer by Newton's method, as a trust-region step does."""
    norms, stiffness = np.zeros(len(reach)), reach[cells] * weights**2
    for _ in range(NEWTON_STEPS):
        squares = (weights * v / (norms[cells] + stiffness)) ** 2
        totals = np.bincount(cells, squares, len(reach))
        slopes = np.bincount(cells, squares / (norms[cells] + stiffness), len(reach))
        moves = np.divide(totals * (np.sqrt(totals) - 1), slopes, out=np.zeros(len(reach)), where=totals > 1)
        norms += moves
        if (moves <= 4 * EPSILON * (norms + totals / np.where(slopes > 0, slopes, np.inf))).all():
            break
    return v * (norms[cells] / (norms[cells] + stiffness))
