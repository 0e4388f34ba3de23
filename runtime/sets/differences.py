"""Penalties on differences along the lines of one axis: the fused lasso and order cones."""

from collections.abc import Iterator

import numpy as np

from cse.runtime.core.arrays import SLACK, Array, Values, as_vector, largest, read_only, times
from cse.runtime.core.convex import ConvexSet, Unsure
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

    @property
    def is_idle(self) -> bool:
        return not any(map(np.any, self.steps.bounds))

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

    def ties(self, theta: Array) -> Iterator[tuple[Array, Array]]:
        is_penalised = np.less(*self.steps.bounds)
        yield _equal_neighbours(
            theta,
            self.lines,
            is_penalised.reshape(len(self.lines), -1) if is_penalised.ndim else is_penalised,
        )

    def unsure(self, v: Array, step: float, radius: Values) -> Unsure:
        lower, upper = (as_vector(times(step, bound)) for bound in self.steps.bounds)
        return Unsure(
            *_unsure_steps(read_only(v), self.prox(v, step), self.lines, lower, upper, as_vector(radius))
        )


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

    def ties(self, theta: Array) -> Iterator[tuple[Array, Array]]:
        ranked = np.take_along_axis(self.lines, np.argsort(theta[self.lines]), axis=1)
        yield _equal_neighbours(theta, ranked, self.weights[:, None] > 0)

    def unsure(self, v: Array, step: float, radius: Values) -> Unsure:
        """Sorted, the entries are a chain that may only rise."""
        lines, weights, length = (
            self.lines[self.weights > 0],
            self.weights[self.weights > 0],
            self.lines.shape[1],
        )
        ranked, shifted = np.take_along_axis(lines, np.argsort(v[lines]), axis=1), v.copy()
        reach = np.minimum(step * weights, np.ptp(v[ranked], axis=1) + 4 * length * np.max(radius))
        shifted[ranked] -= np.outer(reach, 2 * np.arange(length) - length + 1)
        bounds = as_vector(-np.inf), as_vector(0.0)
        return Unsure(
            *_unsure_steps(read_only(shifted), self.prox(v, step), ranked, *bounds, as_vector(radius))
        )


@kernel
def _unsure_steps(
    v: Array, theta: Array, lines: Array, lower: Array, upper: Array, radius: Array
) -> tuple[int, int]:
    """The flow through a step is a running total, which gathers the error of every entry on its line."""
    nonzeros = zeros = 0
    length = lines.shape[1]
    for number, line in enumerate(lines):
        flow, error = 0.0, 2 * radius[line[0] if len(radius) > 1 else 0]
        for k in range(length - 1):
            at, here, after = number * (length - 1) + k, theta[line[k]], theta[line[k + 1]]
            low, high = lower[at if len(lower) > 1 else 0], upper[at if len(upper) > 1 else 0]
            flow += here - v[line[k]]
            # The prox can leave rounding between equals.
            if low < high and abs(after - here) > SLACK * (abs(here) + abs(v[line[k]])):
                nonzeros += abs(after - here) <= error
            elif low < high:
                zeros += min(flow - low, high - flow) <= error * np.sqrt(length)
    return nonzeros, zeros


def _equal_neighbours(theta: Array, lines: Array, is_penalised: Array) -> tuple[Array, Array]:
    is_equal = (theta[lines[:, :-1]] == theta[lines[:, 1:]]) & is_penalised
    return lines[:, :-1][is_equal], lines[:, 1:][is_equal]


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
    # Unsigned indices spare a test for negative ones at every read.
    one, middle = np.uint64(1), np.uint64(length + 1)
    for line in range(len(lines)):
        places, first = lines[line], line * (length - 1)
        lows, highs = lower[first if len(lower) > 1 else 0 :], upper[first if len(upper) > 1 else 0 :]
        # No flow exceeds `reach`. A bound beyond it counts as infinite, or its size would round v away.
        reach = 0.0
        for k in range(length):
            floors[k] = v[np.uint64(places[k])]
            reach = max(reach, abs(floors[k]))
        for k in range(length - 1 if len(lower) > 1 or len(upper) > 1 else min(length - 1, 1)):
            reach = max(reach, lows[k if len(lower) > 1 else 0], -highs[k if len(upper) > 1 else 0])
        reach *= 8 * length
        head = tail = middle
        left_slope = right_slope = left_offset = right_offset = 0.0
        for k in range(np.uint64(length)):
            left_slope += 1
            right_slope += 1
            left_offset -= floors[k]
            right_offset -= floors[k]
            low = high = 0.0
            if k + one < np.uint64(length):
                low, high = lows[k] if len(lower) > 1 else lows[0], highs[k] if len(upper) > 1 else highs[0]
                low, high = -np.inf if low < -reach else low, np.inf if high > reach else high
            while head < tail and left_slope * knots[head] + left_offset < low:
                left_slope += bends[head]
                left_offset -= bends[head] * knots[head]
                head += one
            while head < tail and right_slope * knots[tail - one] + right_offset > high:
                tail -= one
                right_slope -= bends[tail]
                right_offset += bends[tail] * knots[tail]
            floor = floors[k] = (low - left_offset) / left_slope
            ceiling = ceilings[k] = max(floor, (high - right_offset) / right_slope)
            if low > -np.inf:
                head -= one
                knots[head], bends[head] = floor, left_slope
                left_slope, left_offset = 0.0, low
            if high < np.inf:
                knots[tail], bends[tail] = ceiling, -right_slope
                tail += one
                right_slope, right_offset = 0.0, high
        current = floors[length - 1]
        for k in range(length - 1, -1, -1):
            current = min(max(current, floors[np.uint64(k)]), ceilings[np.uint64(k)])
            theta[np.uint64(places[np.uint64(k)])] = current
