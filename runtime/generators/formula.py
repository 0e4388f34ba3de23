"""Convex functions of one number, applied to whole vectors."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from cse.errors import NoSolutionError
from cse.runtime.core.arrays import EPSILON, Array, Values

Rule = Callable[[Array], Values]
PLAIN_STEPS = 12
# A slope has levelled off where curvature times t is below this share of it.
LEVEL = 1e-6
# From this many entries, plain Newton steps on whole vectors are as quick as a compiled prox.
LONG = 1024
# A bound may be a pole. Rounding can put it on the wrong side, and this near it Newton's steps vanish.
INSIDE, BESIDE = 16 * EPSILON, 1e-12
TINY = float(np.finfo(np.float64).tiny)


def require_ordered(lower: Values, upper: Values) -> None:
    if (ordered := lower <= upper) is not True and not np.all(ordered):
        raise NoSolutionError("with these parameters no theta meets the generator's bounds")


def indicator(lower: Values, upper: Values) -> Array:
    """What bounds that are symmetric about 0 add there: nothing, if they can be met at all."""
    require_ordered(lower, upper)
    return np.zeros(np.broadcast(lower, upper).shape)


@dataclass(kw_only=True)
class Formula:
    """f on [lower, upper], with its first two derivatives and, if known, the inverse of the first."""

    value: Rule
    slope: Rule
    curvature: Rule
    inverse_slope: Rule | None = None
    lower: Values = -np.inf
    upper: Values = np.inf
    smooth: bool = True
    # `argmin` for a positive weight, compiled. It gives NaN where it fails.
    prox: Callable[[Array, float], Array] | None = None

    def __post_init__(self) -> None:
        require_ordered(self.lower, self.upper)

    @property
    def is_free(self) -> bool:
        """Whether it has no bounds."""
        return bool(np.isinf(self.lower).all() and np.isinf(self.upper).all())

    @property
    def is_parabola(self) -> bool:
        """Whether its curvature is constant."""
        return isinstance(self, Quadratic) and not np.any(self.c)

    def values(self, t: Array) -> Array:
        """f(t) for t within the bounds; infinite where the formula is undefined."""
        with np.errstate(all="ignore"):
            values = np.broadcast_to(self.value(t), t.shape)
            undefined = np.isnan(values)
            if undefined.any():  # a limit at the edge of the domain, such as t * log(t) at 0
                nudged = self.value(t + np.where(t <= self.lower, 1, -1) * (TINY + EPSILON * np.abs(t)))
                values = np.where(undefined, np.nan_to_num(nudged, nan=np.inf, posinf=np.inf), values)
        return values

    def levelled(self, t: Array) -> list[Array]:
        """Ever stricter masks of the entries at which a strictly convex f has lost its curvature."""
        if not self.smooth:
            return []
        with np.errstate(all="ignore"):
            usual = self.curvature(np.zeros(len(t)))
            share = np.where(usual > 0, np.nan_to_num(self.curvature(t) / usual), 1.0)
        return [
            mask for level in (1e-3, 1e-6, 1e-9) if (mask := np.broadcast_to(share < level, t.shape)).any()
        ]

    def slopes_at_zero(self, size: int) -> tuple[Array, Array]:
        """The subdifferential at 0; both ends are the same infinity if 0 is outside the bounds."""
        with np.errstate(all="ignore"):
            left, right = (self._slope_beside_zero(np.full(size, side)) for side in (-1.0, 1.0))
        left = np.where(self.upper < 0, np.inf, np.where(self.lower >= 0, -np.inf, left))
        right = np.where(self.lower > 0, -np.inf, np.where(self.upper <= 0, np.inf, right))
        return left, right

    def _slope_beside_zero(self, side: Array) -> Values:
        slope = self.slope(side * TINY)
        if np.isnan(slope).any():  # powers of so small a number can overflow, or vanish, against each other
            return np.where(np.isnan(slope), self.slope(side * 1e-50), slope)
        return slope

    def argmin(self, y: Array, weight: Values) -> Array:
        """Minimise `f(t) + weight * t^2 / 2 - y * t`. Infinite where no minimiser exists."""
        with np.errstate(all="ignore"):
            prox = self.prox if np.ndim(weight) == 0 and weight else None
            found = self._plain_newton(y, weight) if self.smooth and (not prox or len(y) >= LONG) else None
            if found is None and prox:
                found = prox(y, weight)
            return self._newton(y, weight) if found is None or np.isnan(found).any() else found

    def _plain_newton(self, y: Array, weight: Values) -> Array | None:
        """Without safeguards a step costs a third as much, and a prox seldom needs them. None if it does."""
        t = np.clip(y / np.where(weight, weight, 1.0), self.lower, self.upper)
        for _ in range(PLAIN_STEPS):
            bend = self.curvature(t) + weight
            move = (self.slope(t) + weight * t - y) / bend
            earlier, t = t, np.minimum(np.maximum(t - move, self.lower), self.upper)
            if (abs(t - earlier) <= 4 * EPSILON * abs(t)).all():
                # A slope that has levelled off meets y by rounding alone.
                is_sound = np.isfinite(bend + t) & (bend * abs(t) >= LEVEL * abs(y))
                is_sound &= ~self._may_be_at_pole(t, move)
                return t if is_sound.all() else None
        return None

    def _may_be_at_pole(self, t: Array, move: Array) -> Array:
        """Whether Newton's step may be small only because the curvature is huge at a bound."""
        if self.is_free:
            return np.zeros(t.shape, bool)
        return np.maximum(np.minimum(t - self.lower, self.upper - t), abs(move)) < BESIDE * abs(t)

    def _newton(self, y: Array, weight: Values) -> Array:
        """Newton's method inside a bracket. It works on |t|, on the side of 0 where the root lies."""
        left, right = self.slopes_at_zero(len(y))
        side = np.where(y > right, 1.0, np.where(y < left, -1.0, 0.0))
        near = np.maximum(np.where(side > 0, self.lower, -self.upper), 0.0) * (side != 0) + 0.0
        far = np.where(side == 0, 0.0, np.where(side > 0, self.upper, -self.lower)) + 0.0

        def excess(size: Array) -> Array:
            return side * (self.slope(side * size) - y) + weight * size

        far = np.where((near > 0) & (excess(near * (1 + INSIDE)) >= 0), near, far)
        near = np.where(np.isfinite(far) & (excess(far * (1 - INSIDE)) <= 0), far, near)
        bracketed = np.isfinite(far)
        guess = np.abs(y) / np.where(weight, weight, 1.0)
        if self.inverse_slope is not None and not np.any(weight):
            guess = side * self.inverse_slope(y)
        size = np.where((near < guess) & (guess < far), guess, _between(near, far))
        done = near == far
        last_move = earlier_move = np.full(len(y), np.inf)
        for _ in range(300):
            residual = excess(size)
            below = residual < 0  # an overflow gives NaN, which counts as too far
            near, far = np.where(below, size, near), np.where(below, far, size)
            bracketed |= residual >= 0
            bend = self.curvature(side * size) + weight
            move = np.where(residual == 0, 0.0, residual / np.where(bend < np.inf, bend, np.nan))
            converged = (np.abs(move) <= 4 * EPSILON * size) & ~self._may_be_at_pole(side * size, move)
            bracketed |= converged
            done |= converged | (far - near <= 4 * EPSILON * near)
            if done.all():
                break
            target = size - move
            useful = (near < target) & (target < far) & (np.abs(move) < earlier_move / 2)
            target = np.where(done, size, np.where(useful, target, _between(near, far)))
            earlier_move, last_move, size = last_move, np.abs(target - size), target
        # A slope that has levelled off at y reaches it only in the limit.
        if self.smooth and not np.any(weight):
            open_ended = np.isinf(np.where(side > 0, self.upper, self.lower))
            bracketed &= ~(open_ended & (size > 0) & (excess(2 * size) <= 0))
        return np.where(bracketed, side * size, side * np.inf)


def _between(near: Array, far: Array) -> Array:
    """The middle float between non-negative ones: 64 halvings close any bracket, however wide."""
    low, high = near.view(np.int64), far.view(np.int64)
    # A leap far past the root can overflow a denominator, and the slope of 0 then looks short of the root.
    return np.minimum((low + (high - low) // 2).view(np.float64), 1e3 * np.maximum(near, 1.0) ** 2)


@dataclass(kw_only=True)
class Quadratic(Formula):
    """A formula whose slope is `a * t + b + c / t`, so that `argmin` solves a quadratic equation.

    With `c`, which is at most 0, the bounds lie on one side of 0.
    """

    slope: Rule = field(init=False)
    curvature: Rule = field(init=False)
    a: Values = 0.0
    b: Values = 0.0
    c: Values = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        a, b, c = self.a, self.b, self.c
        self.slope = lambda t: a * t + b + c / t
        self.curvature = lambda t: a - c / (t * t)

    def levelled(self, t: Array) -> list[Array]:
        return []

    def argmin(self, y: Array, weight: Values) -> Array:
        a, pull = self.a + weight, y - self.b
        with np.errstate(all="ignore"):
            if np.any(self.c):
                side = np.where(self.lower >= 0, 1.0, -1.0)
                pull = side * pull
                root = np.sqrt(pull * pull - 4 * a * self.c)
                t = side * np.where(pull >= 0, np.divide(pull + root, 2 * a), 2 * self.c / (pull - root))
                t = np.where(np.isnan(t), np.where(self.c == 0, 0.0, side * np.inf), t)
            else:
                t = pull / a
                if not np.all(a):
                    t[pull == 0] = 0
        return np.clip(t, self.lower, self.upper, out=t)


@dataclass(kw_only=True)
class Kinked(Formula):
    """A formula whose slope is `left` below `centre` and `right` above it, as that of `abs(t - centre)`."""

    slope: Rule = field(init=False)
    curvature: Rule = field(init=False)
    smooth: bool = False
    centre: Values
    left: Values
    right: Values

    def __post_init__(self) -> None:
        super().__post_init__()
        centre, left, right = self.centre, self.left, self.right
        self.slope = lambda t: np.where(t > centre, right, np.where(t < centre, left, (left + right) / 2))
        self.curvature = lambda t: 0

    def argmin(self, y: Array, weight: float) -> Array:
        pull = y - weight * self.centre
        pull = pull - np.clip(pull, self.left, self.right)
        if weight:
            return np.clip(self.centre + pull / weight, self.lower, self.upper)
        # Along a straight side every point is a minimiser. This takes the one nearest 0.
        least = np.where(y <= self.left, -np.inf, np.where(pull > 0, np.inf, self.centre))
        most = np.where(y >= self.right, np.inf, np.where(pull < 0, -np.inf, self.centre))
        return np.clip(np.clip(0.0, least, most), self.lower, self.upper)
