"""Generator terms made from sets and from other terms."""

from collections.abc import Callable, Iterator

import numpy as np

from cse.runtime.core.arrays import SLACK, Array, Values, largest
from cse.runtime.core.convex import ConvexSet, GeneratorTerm

# Newton steps back into a set.
RETURNS = 4


class Inside(GeneratorTerm):
    """The constraint that theta lies in a set, moved to `centre`."""

    def __init__(self, region: ConvexSet, centre: Values = 0.0) -> None:
        self.region, self.centre = region, centre

    def value(self, theta: Array) -> float:
        distance = largest(self.region.prox(theta - self.centre, 1.0))
        return 0.0 if distance <= SLACK * (largest(theta) + largest(self.centre)) else float("inf")

    def prox(self, v: Array, step: float) -> Array:
        return self.to_domain(v)

    def to_domain(self, theta: Array) -> Array:
        offset = theta - self.centre
        moved = self.region.project(offset)
        return np.where(moved == offset, theta, self.centre + moved) if np.any(self.centre) else moved

    def conjugate(self, y: Array) -> float:
        return self.region.value(y) + float(np.sum(self.centre * y))

    def candidates(self, sparse: Array, own: Array, to_domain: Callable[[Array], Array]) -> Iterator[Array]:
        """Moving toward a centre would fill in the zeros, so overshoot on the other entries instead."""
        if np.any(self.centre):
            point = sparse
            for _ in range(RETURNS):
                move = self.to_domain(point) - point
                kept = np.where(sparse == 0, 0.0, move)
                if not kept.any():
                    break
                point = point + kept * (move @ move / (kept @ kept))
            yield point
        yield from super().candidates(sparse, own, to_domain)


class Rescaled(GeneratorTerm):
    """`weight * inner(factor * theta)`."""

    def __init__(self, inner: GeneratorTerm, weight: float, factor: float) -> None:
        self.inner, self.weight, self.factor = inner, weight, factor
        self.unattained_edge = inner.unattained_edge

    def value(self, theta: Array) -> float:
        return self.weight * self.inner.value(self.factor * theta)

    def prox(self, v: Array, step: float) -> Array:
        return self.inner.prox(self.factor * v, step * self.weight * self.factor**2) / self.factor

    def has_slope(self, theta: Array, slope: Array, size: float) -> bool:
        unit = self.weight * self.factor
        return self.inner.has_slope(self.factor * theta, slope / unit, size / abs(unit))

    def conjugate(self, y: Array) -> float | None:
        inner = self.inner.conjugate(y / (self.weight * self.factor))
        return None if inner is None else self.weight * inner
