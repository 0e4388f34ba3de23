"""A product of intervals: lasso penalties, weights, sign constraints and forced zeros."""

from functools import cached_property

import numpy as np

from cse.errors import InputError
from cse.runtime.core.arrays import Array, Values, as_vector, read_only, times
from cse.runtime.core.convex import ConvexSet, Unsure
from cse.runtime.core.layout import Layout
from cse.runtime.native.jit import vector_kernel


class Intervals(ConvexSet):
    """`lower <= z <= upper`. Bounds in `diagonal` replace them on the diagonal."""

    takes_level_arrays = True

    def __init__(
        self, layout: Layout, lower: Values, upper: Values, diagonal: tuple[Values, Values] | None = None
    ) -> None:
        self.layout, self.off_diagonal, self.diagonal = layout, (lower, upper), diagonal
        # Arrays also hold unused values for the diagonal, so they are judged once it is filled in.
        if isinstance(lower, np.ndarray) or isinstance(upper, np.ndarray):
            require_nonempty(*self.bounds)
        else:
            require_nonempty(lower, upper)
            require_nonempty(*(diagonal or (0, 0)))

    @cached_property
    def bounds(self) -> tuple[Values, Values]:
        """The lower and upper bound of every entry."""
        if self.diagonal is None:
            return self.off_diagonal
        lower, upper = map(self.layout.by_diagonal, self.off_diagonal, self.diagonal)
        return lower, upper

    def project(self, v: Array) -> Array:
        return np.clip(v, *self.bounds)

    def prox(self, v: Array, step: float) -> Array:
        theta = np.empty(len(v))
        _shrink(read_only(v), *map(as_vector, self.bounds), step, theta)
        return theta

    def to_domain(self, theta: Array) -> Array:
        lower, upper = (times(0.0, bound) for bound in self.bounds)
        return theta - np.clip(theta, lower, upper)

    def value(self, theta: Array) -> float:
        return _support(read_only(theta), *map(as_vector, self.bounds))

    def unsure(self, v: Array, step: float, radius: Values) -> Unsure:
        lower, upper = (step * bound for bound in self.bounds)
        is_near = (np.abs(v - lower) <= radius) | (np.abs(v - upper) <= radius)
        return Unsure.of((lower <= v) & (v <= upper), is_near & (lower < upper))

    def outside(self, x: Array) -> Array:
        lower, upper = self.bounds
        return (x < lower) | (x > upper)


def require_nonempty(lower: Values, upper: Values) -> None:
    valid = lower <= upper
    if valid is True or np.all(valid):
        return
    lower, upper = (
        np.broadcast_to(bound, np.shape(valid))[~np.asarray(valid)][0] for bound in (lower, upper)
    )
    raise InputError(
        f"these parameters leave the support set empty: it asks for {lower:g} <= z <= {upper:g}. "
        "Bound the parameters in the program, or pass other values."
    )


@vector_kernel
def _shrink(v: Array, lower: Array, upper: Array, step: float, theta: Array) -> None:
    for k in range(len(v)):
        low, high = lower[k if len(lower) > 1 else 0], upper[k if len(upper) > 1 else 0]
        theta[k] = v[k] - min(max(v[k], step * low), step * high)


@vector_kernel
def _support(theta: Array, lower: Array, upper: Array) -> float:
    total = 0.0
    for k in range(len(theta)):
        low, high = lower[k if len(lower) > 1 else 0], upper[k if len(upper) > 1 else 0]
        total += theta[k] * (high if theta[k] > 0 else low if theta[k] < 0 else 0.0)
    return total
