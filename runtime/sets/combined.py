"""Sums of sets, by block coordinate ascent over their terms."""

from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np

from cse.runtime.core.arrays import Array, Values, largest
from cse.runtime.core.convex import ConvexSet, Function, Unsure

# The most passes over the terms in one call of a prox.
PASSES = 30


class Norm(Function):
    """A set's penalty as a term of the generator, where its multiplier is no part of z."""

    def __init__(self, region: ConvexSet) -> None:
        self.region = region

    def value(self, theta: Array) -> float:
        return self.region.value(theta)

    def prox(self, v: Array, step: float) -> Array:
        return self.region.prox(v, step)

    def to_domain(self, theta: Array) -> Array:
        return self.region.to_domain(theta)

    def unsure(self, v: Array, step: float, radius: Values) -> Unsure:
        return self.region.unsure(v, step, radius)

    def conjugate_at_slope(self, theta: Array, slope: Array, size: float) -> float:
        """The slope lies in the set even if the prox was cut short, when Fenchel's equality would fail."""
        return 0.0

    def stop_when(self, is_over: Callable[[], bool]) -> None:
        self.region.stop_when(is_over)


class Combined(ConvexSet):
    terms: tuple[Function, ...]

    def basic_sets(self) -> Iterator[ConvexSet]:
        return (piece for term in self.terms if isinstance(term, ConvexSet) for piece in term.basic_sets())

    def stop_when(self, is_over: Callable[[], bool]) -> None:
        super().stop_when(is_over)
        for term in self.terms:
            term.stop_when(is_over)


class MinkowskiSum(Combined):
    """A Minkowski sum of sets, which is the sum of their penalties. Terms may be any functions.

    The first pass composes the terms' proxes; `composes` says that this is already the answer.
    Otherwise passes go on from the last call's multipliers. Each multiplier is a subgradient of its
    term at all times, so an unfinished prox still yields a true dual bound. `tidy` removes rounding
    from the points that are reported.
    """

    def __init__(
        self, *terms: Function, composes: bool = False, tidy: Callable[[Array], Array] | None = None
    ) -> None:
        self.terms, self.composes, self.tidy = terms, composes, tidy or np.asarray
        self.points: list[Array] = []
        self.multipliers: list[Array] = []

    def value(self, theta: Array) -> float:
        return sum(term.value(theta) for term in self.terms)

    def to_domain(self, theta: Array) -> Array:
        for term in self.terms:
            theta = term.to_domain(theta)
        return theta

    def prox(self, v: Array, step: float) -> Array:
        theta = v
        if self.composes or not self.multipliers:
            self.points, self.multipliers = [], []
            for term in self.terms:
                self.points.append(term.prox(theta, step))
                self.multipliers.append((theta - self.points[-1]) / step)
                theta = self.points[-1]
            if self.composes:
                return theta
        return self._ascend(v - step * sum(self.multipliers), step, largest(v))

    def _ascend(self, theta: Array, step: float, size: float) -> Array:
        first_change = None
        for _ in range(PASSES):
            change = 0.0
            for k, term in enumerate(self.terms):
                released = theta + step * self.multipliers[k]
                self.points[k] = term.prox(released, step)
                self.multipliers[k] = (released - self.points[k]) / step
                change = max(change, largest(self.points[k] - theta))
                theta = self.points[k]
            first_change = first_change or change
            if change <= max(1e-15 * size, 1e-3 * first_change) or self.is_over():
                break
        return theta

    def unsure(self, v: Array, step: float, radius: Values) -> Unsure:
        self.prox(v, step)
        inputs = [point + step * multiplier for point, multiplier in zip(self.points, self.multipliers)]
        counts = [term.unsure(own, step, radius) for term, own in zip(self.terms, inputs)]
        return Unsure(*map(sum, zip(*counts)))

    def sparsest(self) -> Array:
        """The last prox with the zeros that any term gave it. At the solution all terms agree."""
        if self.composes:
            return self.tidy(self.points[-1])
        return self.tidy(self.to_domain(np.where(np.all(self.points, axis=0), self.points[-1], 0.0)))

    def feasible_dual(self, z: Array) -> Array | None:
        if not self.multipliers:
            return None
        members = [
            term.feasible_dual(y)
            for term, y in zip(self.terms, self.multipliers)
            if isinstance(term, ConvexSet)
        ]
        return None if any(member is None for member in members) else np.sum(np.array(members), axis=0)

    def extra_slopes(self, size: float) -> tuple[Values, float]:
        """For the terms that belong to A: the sum of their last multipliers, and of their conjugates."""
        slopes: Values = 0.0
        conjugates = 0.0
        for term, point, multiplier in zip(self.terms, self.points, self.multipliers):
            if not isinstance(term, ConvexSet):
                slopes = slopes + multiplier
                conjugates += term.conjugate_at_slope(point, multiplier, size)
        return slopes, conjugates

    def project(self, v: Array) -> Array:
        if self.composes:
            return v - reduce(lambda theta, term: term.prox(theta, 1.0), self.terms, v)
        self.prox(v, 1.0)
        return np.sum(self.multipliers, axis=0)

    def outside(self, x: Array) -> Array:
        self.multipliers = []
        return super().outside(x)
