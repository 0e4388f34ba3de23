"""Penalties on differences along the lines of one axis: the fused lasso and order cones."""

import numpy as np

from cse.runtime.core.arrays import SLACK, Array, Values, as_vector, largest, read_only, times
from cse.runtime.core.convex import ConvexSet
from cse.runtime.core.layout import Layout
from cse.runtime.native.jit import kernel
from cse.runtime.sets.intervals import Intervals


class Chains(ConvexSet):
    """Each step `next - this` along `axis` costs `upper` per unit up and `-lower` per unit down.

    The bounds are given at the first entry of the step. An infinite one forbids that direction.
    """

    takes_level_arrays = True

    def __init__(self, layout: Layout, axis: str, lower: Values, upper: Values) -> None:
        self.lines = layout.lines(axis)
        first = self.lines[:, :-1]
        self.steps = Intervals(
            layout, *(bound[first].ravel() if np.ndim(bound) else bound for bound in (lower, upper))
        )

    def value(self, theta: Array) -> float:
        steps = np.diff(theta[self.lines]).ravel()
        if np.isinf(value := self.steps.value(steps)):  # an order may hold only to rounding
            value = self.steps.value(np.where(np.abs(steps) <= SLACK * largest(theta), 0.0, steps))
        return value

    def prox(self, v: Array, step: float) -> Array:
        lower, upper = (as_vector(times(step, bound)) for bound in self.steps.bounds)
        theta = np.empty(len(v))
        fuse_lines(read_only(v), self.lines, lower, upper, theta)
        return theta

    def to_domain(self, theta: Array) -> Array:
        return theta if np.isfinite(self.value(theta)) else self.prox(theta, 0.0)


class Cliques(ConvexSet):
    """Every pair of entries on a line along `axis` costs `weight` times their distance."""

    takes_level_arrays = True

    def __init__(self, layout: Layout, axis: str, weight: Values) -> None:
        self.lines = layout.lines(axis)
        self.weights = np.broadcast_to(weight, layout.size)[self.lines[:, 0]]

    def value(self, theta: Array) -> float:
        below = np.arange(1, self.lines.shape[1])
        distances = np.diff(np.sort(theta[self.lines])) @ (below * below[::-1])
        return float(self.weights[distances > 0] @ distances[distances > 0])

    def prox(self, v: Array, step: float) -> Array:
        ranked = np.take_along_axis(self.lines, np.argsort(v[self.lines]), axis=1)
        theta = np.empty(len(v))
        # On a sorted line the penalty is linear. A weight as large as the line's range already fuses it.
        length, ordered = ranked.shape[1], v[ranked]
        reach = np.minimum(step * self.weights, ordered[:, -1] - ordered[:, 0])
        theta[ranked] = ordered - np.outer(reach, 2 * np.arange(length) - length + 1)
        fuse_lines(read_only(theta.copy()), ranked, as_vector(-np.inf), as_vector(0.0), theta)
        return theta


@kernel
def fuse_lines(v: Array, lines: Array, lower: Array, upper: Array, theta: Array) -> None:
    """The exact prox in linear time, by dynamic programming (Johnson, 2013).

    The derivative of the best cost of the entries so far, as a function of the last one, is piecewise
    linear. Its knots stand in a deque, each with the change of slope there. A step clips it.
    """
    length = lines.shape[1]
    if length == 2:
        for line in range(len(lines)):
            first, second = v[lines[line, 0]], v[lines[line, 1]]
            low, high = lower[line if len(lower) > 1 else 0], upper[line if len(upper) > 1 else 0]
            mean, half = (first + second) / 2, (second - first) / 2
            half -= min(max(half, low), high)
            theta[lines[line, 0]], theta[lines[line, 1]] = mean - half, mean + half
        return
    knots, bends = np.empty(2 * length + 2), np.empty(2 * length + 2)
    floors, ceilings = np.empty(length), np.empty(length)
    for line in range(len(lines)):
        # No flow exceeds `reach`. A bound beyond it counts as infinite, or its size would round v away.
        reach = 0.0
        for k in range(length):
            reach = max(reach, abs(v[lines[line, k]]))
        for step in range(line * (length - 1), (line + 1) * (length - 1)):
            reach = max(reach, lower[step if len(lower) > 1 else 0], -upper[step if len(upper) > 1 else 0])
        reach *= 8 * length
        head = tail = length + 1
        left_slope = right_slope = left_offset = right_offset = 0.0
        for k in range(length):
            left_slope += 1
            right_slope += 1
            left_offset -= v[lines[line, k]]
            right_offset -= v[lines[line, k]]
            low = high = 0.0
            if k < length - 1:
                step = line * (length - 1) + k
                low, high = lower[step if len(lower) > 1 else 0], upper[step if len(upper) > 1 else 0]
                low, high = -np.inf if low < -reach else low, np.inf if high > reach else high
            while head < tail and left_slope * knots[head] + left_offset < low:
                left_slope += bends[head]
                left_offset -= bends[head] * knots[head]
                head += 1
            while head < tail and right_slope * knots[tail - 1] + right_offset > high:
                tail -= 1
                right_slope -= bends[tail]
                right_offset += bends[tail] * knots[tail]
            floors[k] = (low - left_offset) / left_slope
            ceilings[k] = max(floors[k], (high - right_offset) / right_slope)
            if low > -np.inf:
                head -= 1
                knots[head], bends[head] = floors[k], left_slope
                left_slope, left_offset = 0.0, low
            if high < np.inf:
                knots[tail], bends[tail] = ceilings[k], -right_slope
                tail += 1
                right_slope, right_offset = 0.0, high
        current = floors[length - 1]
        for k in range(length - 1, -1, -1):
            current = min(max(current, floors[k]), ceilings[k])
            theta[lines[line, k]] = current
