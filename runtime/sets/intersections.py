"""Intersections of sets, whose penalty is the cheapest way to share theta among theirs."""

import itertools
from collections.abc import Sequence

import numpy as np

from cse.errors import NoSolutionError
from cse.runtime.core.arrays import SLACK, Array, Values, largest
from cse.runtime.core.convex import ConvexSet, Unsure
from cse.runtime.core.layout import Layout, symmetrised
from cse.runtime.sets.combined import PASSES, Combined, Norm
from cse.runtime.sets.spectral import SpectralIntervals


class MatrixSet(Norm, Combined):
    """In an intersection of symmetric matrices, a set of matrices that need not be symmetric.

    Its methods are those of that set. Theta gets the mean of its share and the transpose.
    """

    def __init__(self, layout: Layout, region: ConvexSet) -> None:
        self.layout, self.region, self.terms = layout, region, (region,)


def in_theta(region: ConvexSet, share: Array) -> Array:
    """What a share adds to theta."""
    return symmetrised(region.layout, share) if isinstance(region, MatrixSet) else share


class SetIntersection(Combined):
    """Its prox is block coordinate descent on the shares. `names` are those of a program's parts."""

    terms: tuple[ConvexSet, ...]

    def __init__(self, *regions: ConvexSet, names: tuple[str, ...] = ()) -> None:
        self.terms, self.names = regions, names
        self.shares: list[Array] = []

    def outside(self, x: Array) -> Array:
        return np.logical_or.reduce([region.outside(x) for region in self.terms])

    def prox(self, v: Array, step: float) -> Array:
        self.shares = self.shares or [np.zeros(len(v)) for _ in self.terms]
        rest = v - self._total()
        first_change = None
        for _ in range(PASSES):
            change = 0.0
            for k, region in enumerate(self.terms):
                share = region.prox(rest + self.shares[k], step)
                change = max(change, largest(share - self.shares[k]))
                rest, self.shares[k] = rest - in_theta(region, share - self.shares[k]), share
            first_change = first_change or change
            if change <= max(1e-15 * largest(v), 1e-2 * first_change) or self.is_over():
                break
        return self._total()

    def unsure(self, v: Array, step: float, radius: Values) -> Unsure:
        """Shares that have no names are not reported, so they matter only where they may fill a zero."""
        theta = self.prox(v, step)
        shares = zip(self.terms, self.shares)
        entering = sum(region.unsure(share + v - theta, step, radius).zeros for region, share in shares)
        faint = int(np.sum((theta != 0) & (np.abs(theta) <= radius)))
        return Unsure(faint, min(entering, int(np.sum(theta == 0))))

    def _total(self) -> Array:
        return np.sum(list(map(in_theta, self.terms, self.shares)), axis=0)

    def value(self, theta: Array) -> float:
        """An upper bound from the last prox's shares; one set takes up any difference."""
        costs = [region.value(share) for region, share in zip(self.terms, self.shares)]
        difference = theta - self._total()
        if largest(difference) <= SLACK * largest(theta):
            return sum(costs)
        return sum(costs) + min(region.value(difference) for region in self.terms)

    def feasible_dual(self, z: Array) -> Array | None:
        """Project on the first set, then shrink toward 0 until the others agree."""
        z = in_theta(self.terms[0], self.terms[0].project(z))
        if (member := shrunk_into(self.terms, z)) is None:
            self.require_nonempty()
        return member

    def require_nonempty(self) -> None:
        """Shares that add up to 0 at a negative cost prove the sets disjoint."""
        costs = [region.value(share) for region, share in zip(self.terms, self.shares)]
        total = self._total()
        for k, (region, share) in enumerate(zip(self.terms, self.shares)):
            balanced = [*costs[:k], region.value(share - total), *costs[k + 1 :]]
            if sum(balanced) < -1e3 * SLACK * sum(map(abs, balanced + costs)):
                raise NoSolutionError(
                    "the problem is unbounded: the support set is empty, as no z meets all its constraints."
                )


def shrunk_into(regions: Sequence[ConvexSet], z: Array) -> Array | None:
    """Nearly the largest multiple of z, up to 1, that all the sets hold to rounding, if one is found."""
    # A spectrum is found once, and shrinks with z.
    tests = [
        (each.intervals, each.spectrum(z)) if isinstance(each, SpectralIntervals) else (each, z)
        for each in regions
    ]
    factor = shrinkage = 1.0
    for count in itertools.count():
        miss = max(largest(each.prox(factor * point, 1.0)) / (largest(point) or 1.0) for each, point in tests)
        if miss <= SLACK:
            return factor * z
        shrinkage = max(miss, 2 * shrinkage if count else 0.0)
        if factor == 0 or not miss < np.inf:
            break
        factor *= max(1 - shrinkage, 0.0)
    return None
