"""Generator terms made from sets and from other terms."""

from cse.runtime.arrays import SLACK, Array, largest
from cse.runtime.convex import Function, Generator, Set


class Inside(Generator):
    """The constraint that theta lies in a set."""

    def __init__(self, region: Set) -> None:
        self.region = region

    def value(self, theta: Array) -> float:
        return 0.0 if largest(self.region.prox(theta, 1.0)) <= SLACK * largest(theta) else float("inf")

    def prox(self, v: Array, step: float) -> Array:
        return self.region.project(v)

    def settle(self, theta: Array) -> Array:
        return self.region.project(theta)

    def conjugate(self, y: Array) -> float:
        return self.region.value(y)


class Norm(Function):
    """A set's penalty as a term of the generator, where its multiplier is no part of z."""

    def __init__(self, region: Set) -> None:
        self.region = region

    def value(self, theta: Array) -> float:
        return self.region.value(theta)

    def prox(self, v: Array, step: float) -> Array:
        return self.region.prox(v, step)

    def settle(self, theta: Array) -> Array:
        return self.region.settle(theta)


class Rescaled(Generator):
    """`weight * inner(factor * theta)`."""

    def __init__(self, inner: Generator, weight: float, factor: float) -> None:
        self.inner, self.weight, self.factor = inner, weight, factor

    def value(self, theta: Array) -> float:
        return self.weight * self.inner.value(self.factor * theta)

    def prox(self, v: Array, step: float) -> Array:
        return self.inner.prox(self.factor * v, step * self.weight * self.factor**2) / self.factor

    def conjugate(self, y: Array) -> float | None:
        inner = self.inner.conjugate(y / (self.weight * self.factor))
        return None if inner is None else self.weight * inner
