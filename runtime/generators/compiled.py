"""A convex formula of each entry, compiled from the program, and its prox.

Kernels see the formula plus the penalty of an interval, on a `bench`: an array with a plane for each of the
quantities below, one row, and a column for each entry in hand.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cse.runtime.core.arrays import EPSILON, Array, Values, as_vector
from cse.runtime.generators.formula import require_ordered
from cse.runtime.generators.regression import CURVATURE, SLOPE, VALUE, Loss
from cse.runtime.native.callbacks import call_loss
from cse.runtime.native.jit import inner_kernel, kernel, scalar_kernel

# After the loss's own planes: its argument, the entry, and the slopes on either side of that. Then what is
# given: the penalty's interval, the bounds on the entry, the kinks, and last the loss's data.
POINT, THETA, LEFT, RIGHT, LOW, HIGH, LOWER, UPPER, KINKS = range(CURVATURE + 1, CURVATURE + 10)
# Slopes are taken this far to the side. They are subgradients to rounding, even at a kink that is not listed.
NUDGE, LEAST_NUDGE = 16 * EPSILON, 1e-50
# A steeper slope beside 0 is that of a pole.
POLE = 1e30
PROX_STEPS, CHUNK = 200, 256


class Penalised(NamedTuple):
    """For entry k, the given plane `LOW + m` is `values[places[m, 0] + places[m, 1] * k]`."""

    address: int
    is_smooth: bool
    first_data: int
    constants: Array
    values: Array
    places: Array


@dataclass(frozen=True)
class CompiledFormula:
    """`loss` of each entry, within bounds. `kinks` lists where the compiler saw that its slope may jump."""

    loss: Loss
    data: tuple[Values, ...] = ()
    constants: tuple[float, ...] = ()
    lower: Values = -np.inf
    upper: Values = np.inf
    kinks: tuple[Values, ...] = ()
    smooth: bool = True

    def __post_init__(self) -> None:
        require_ordered(self.lower, self.upper)

    @property
    def has_edges(self) -> bool:
        """Whether an entry can rest anywhere but at 0."""
        return bool(self.kinks) or not (np.isinf(self.lower).all() and np.isinf(self.upper).all())

    def argmin(self, y: Array, weight: float) -> Array:
        """Minimise `f(t) + weight * t^2 / 2 - y * t` for a positive weight."""
        return _each_prox(self._alone, as_vector(y), float(weight))

    @cached_property
    def _alone(self) -> Penalised:
        return self.plus(0.0, 0.0)

    def plus(self, low: Values, high: Values) -> Penalised:
        """With the support function of [low, high] added."""
        planes = low, high, self.lower, self.upper, *self.kinks, *self.data
        places, end = [], 0
        for plane in planes:
            size = plane.size if isinstance(plane, np.ndarray) else 1
            places.append((end, size != 1))
            end += size
        values = np.empty(end)
        for plane, (start, varies) in zip(planes, places):
            values[start : start + (np.size(plane) if varies else 1)] = plane
        constants, address = np.array(self.constants, float), self.loss.compiled.address
        return Penalised(address, self.smooth, KINKS + len(self.kinks), constants, values, np.array(places))


@kernel
def new_bench(formula: Penalised, width: int) -> Array:
    return np.empty((LOW + len(formula.places), 1, width))


@inner_kernel
def read(formula: Penalised, entry: int, bench: Array, k: int) -> None:
    """Put what is given for an entry in column k. An infinite penalty is a bound."""
    for m in range(len(formula.places)):
        bench[LOW + m, 0, k] = formula.values[np.uint64(formula.places[m, 0] + formula.places[m, 1] * entry)]
    if bench[LOW, 0, k] == -np.inf:
        bench[LOWER, 0, k] = max(bench[LOWER, 0, k], 0.0)
    if bench[HIGH, 0, k] == np.inf:
        bench[UPPER, 0, k] = min(bench[UPPER, 0, k], 0.0)


@scalar_kernel
def snapped(theta: float, bench: Array, k: int, first_data: int) -> float:
    """Within the bounds, and exactly on any bound or kink that it misses only by rounding."""
    for plane in range(LOWER, first_data):
        if abs(theta - bench[plane, 0, k]) <= NUDGE * abs(theta):
            theta = bench[plane, 0, k]
    return min(max(theta, bench[LOWER, 0, k]), bench[UPPER, 0, k])


@scalar_kernel
def stopped(theta: float, target: float, bench: Array, k: int, first_data: int, at_zero: bool) -> float:
    """`target`, or the first bound or kink on the way there."""
    if at_zero and (theta < 0 < target or target < 0 < theta):
        target = 0.0
    for plane in range(KINKS, first_data):
        if min(theta, target) < bench[plane, 0, k] < max(theta, target):
            target = bench[plane, 0, k]
    return min(max(target, bench[LOWER, 0, k]), bench[UPPER, 0, k])


@inner_kernel
def evaluate(formula: Penalised, bench: Array, count: int, both_sides: bool) -> None:
    """The value, the slopes and the curvature at THETA. Beyond a bound, the slope is infinite."""
    points, data = bench[POINT, 0, :count].reshape(1, count), bench[formula.first_data :]
    for side in range(0 if both_sides or not formula.is_smooth else 1, 2):
        for k in range(count):
            theta = bench[THETA, 0, k]
            nudge = NUDGE * abs(theta) + LEAST_NUDGE
            point = max(theta + nudge if side else theta - nudge, bench[LOWER, 0, k] + nudge)
            points[0, k] = min(point, bench[UPPER, 0, k] - nudge)
        call_loss(formula.address, points, data, formula.constants, bench)
        if not side or not (both_sides or not formula.is_smooth):
            for k in range(count):
                bench[LEFT, 0, k] = bench[SLOPE, 0, k]
    for k in range(count):
        theta, low, high = bench[THETA, 0, k], bench[LOW, 0, k], bench[HIGH, 0, k]
        lower, upper = bench[LOWER, 0, k], bench[UPPER, 0, k]
        left = bench[LEFT, 0, k] + (high if theta > 0 else low)
        right = bench[SLOPE, 0, k] + (low if theta < 0 else high)
        bench[LEFT, 0, k] = -np.inf if theta <= lower else np.inf if theta > upper else left
        bench[RIGHT, 0, k] = np.inf if theta >= upper else -np.inf if theta < lower else right
        bench[VALUE, 0, k] += theta * (high if theta > 0 else low if theta < 0 else 0.0)


@inner_kernel
def prox(formula: Penalised, bench: Array, a: float, y: float, c: float, q: float) -> float:
    """Minimise over the one entry in hand, with `a t^2 / 2 - y t - c log(-t) - q / t` added. NaN if none.

    Newton's method from THETA, in a bracket. It stops at each kink, so on a quadratic piece it is exact.
    Either `a` is positive, or `c` is and THETA is negative. The bench is left evaluated at the answer.
    """
    theta, below, above = bench[THETA, 0, 0], -np.inf, np.inf
    last = earlier = -np.inf if theta < 0 else np.inf
    for _ in range(PROX_STEPS):
        bench[THETA, 0, 0] = theta
        evaluate(formula, bench, np.int64(1), theta == 0)
        inverse = 1 / theta if c else 0.0
        rest = a * theta - y + (q * inverse - c) * inverse
        left, right = bench[LEFT, 0, 0] + rest, bench[RIGHT, 0, 0] + rest
        if left <= 0 <= right:
            return theta
        rises = right < 0 or (not left > 0 and last < 0)  # an overflow gives NaN, which counts as too far
        miss = right if rises else left
        below, above = (theta, above) if rises else (below, theta)
        bend = bench[CURVATURE, 0, 0] + a + (c - 2 * q * inverse) * inverse * inverse
        move = -miss / bend if bend < np.inf else np.nan
        rounding = 4 * EPSILON * abs(theta)
        if abs(move) <= rounding or abs(miss) <= 4 * EPSILON * abs(y) or above - below <= 4 * rounding:
            return theta if abs(miss) < np.inf else np.nan
        target = theta + move
        if not (below < target < above and abs(move) < abs(earlier) / 2):
            end = above if rises else below
            if abs(miss) < a * abs(end - theta):
                end = theta - miss / a
            target = _between(theta, stopped(theta, end, bench, 0, formula.first_data, True))
            if not below < target < above or (abs(end) < np.inf and end != (above if rises else below)):
                target = end
        target = stopped(theta, min(target, theta / 8) if c else target, bench, 0, formula.first_data, True)
        earlier, last, theta = last, target - theta, target
    return np.nan


@kernel
def _each_prox(formula: Penalised, y: Array, weight: float) -> Array:
    found, bench = np.empty(len(y)), new_bench(formula, np.int64(1))
    for k in range(len(y)):
        read(formula, k, bench, np.int64(0))
        bench[THETA, 0, 0] = snapped(y[k] / weight, bench, 0, formula.first_data)
        found[k] = prox(formula, bench, weight, y[k], 0.0, 0.0)
    return found


@scalar_kernel
def _between(first: float, second: float) -> float:
    """Of two numbers on one side of 0. Halfway in magnitude, if they are far apart."""
    near, far = min(abs(first), abs(second)), max(abs(first), abs(second))
    middle = (near + far) / 2 if far <= 16 * near else max(np.sqrt(near * far), far / 1e3)
    if far == np.inf:
        middle = 16 * near + LEAST_NUDGE
    return middle if first + second > 0 else -middle


@kernel
def at_zero(formula: Penalised, size: int) -> Array:
    """Rows for the slopes on either side of 0, and the value there if it has one.

    There is one column if that serves for all `size` entries.
    """
    count = 1
    for m in range(len(formula.places)):
        count = size if formula.places[m, 1] else count
    found, bench = np.empty((3, count)), new_bench(formula, min(count, CHUNK))
    for first in range(0, count, CHUNK):
        width = min(CHUNK, count - first)
        for k in range(width):
            read(formula, first + k, bench, k)
            bench[THETA, 0, k] = 0
        evaluate(formula, bench, width, width > 0)
        for k in range(width):
            left, right = bench[LEFT, 0, k], bench[RIGHT, 0, k]
            found[0, first + k] = np.inf if left > POLE else -np.inf if right < -POLE else left
            found[1, first + k] = np.inf if left > POLE else -np.inf if right < -POLE else right
            found[2, first + k] = value_at_zero(bench, k)
            if bench[LOWER, 0, k] > bench[UPPER, 0, k]:
                found[0, first + k] = np.nan
    return found


@scalar_kernel
def value_at_zero(bench: Array, k: int) -> float:
    """Once evaluated there. It is 0 for an entry that cannot rest at 0."""
    return bench[VALUE, 0, k] if bench[LEFT, 0, k] <= POLE and bench[RIGHT, 0, k] >= -POLE else 0.0
