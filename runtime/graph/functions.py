"""The convex functions of the graph form. Each knows its conjugate too, so every dual point has a value."""

from collections.abc import Callable

import numpy as np

from cse.errors import InputError, NoSolutionError
from cse.runtime.core.arrays import Array, Values, largest
from cse.runtime.core.convex import FAR, ConvexSet, GeneratorTerm, Unsure
from cse.runtime.generators.formula import Formula, Quadratic
from cse.runtime.sets.balls import max_norm_prox
from cse.runtime.sets.declared import SMALLEST_STEP

# A slope beyond this, far along a ray, grows without end.
STEEP = 1e20


class Outer:
    """The f of a term `f(L u + b)`.

    `value` and `conjugate` are infinite further than `slack` outside their domains. `inside` and
    `dual_inside` project on those domains, less a `margin` along each edge that has an inside.
    """

    # Whether it adds over entries. A step may then differ from entry to entry.
    is_separable = False
    # Whether it is curved, so that its conjugate is finite all round its slopes.
    is_smooth = False
    is_equality = False
    # Whether a prox can rest on a kink or a bound.
    has_corners = True
    # Whether its domain is bounded, so that its conjugate is finite everywhere.
    is_bounded = False
    # If it is a quadratic with no bounds, its slope is `curvature * w + tilt`.
    curvature: Values | None = None
    tilt: Values = 0.0

    def prox(self, v: Array, step: Values) -> Array:
        raise NotImplementedError

    def value(self, w: Array, slack: Values) -> float:
        raise NotImplementedError

    def conjugate(self, y: Array, slack: Values) -> float:
        raise NotImplementedError

    def inside(self, w: Array, margin: float) -> Array:
        return w

    def dual_inside(self, y: Array, margin: float) -> Array:
        return y

    def stuck(self, w: Array) -> Array:
        """The entries of a prox that sit exactly on a kink or a bound."""
        return np.zeros(len(w), bool)

    def unsure(self, v: Array, step: float, radius: float) -> Unsure:
        """The kinks and bounds on which the proxes of points within `radius` of v may differ."""
        return Unsure.by_trial(lambda point: self.stuck(self.prox(point, step)), v, radius)

    def typical(self, w: Array) -> float:
        """The size that a margin is a share of."""
        return typical_size(w)

    def select(self, entries: Array) -> "Outer":
        """A separable function on some of its entries."""
        raise NotImplementedError


def typical_size(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def _selected(entries: Array, *arrays: Values) -> list[Values]:
    return [values[entries] if np.ndim(values) else values for values in arrays]


def _clipped(values: Array, lower: Values, upper: Values, margin: float = 0.0) -> Array:
    if not margin:
        return np.clip(values, lower, upper)
    with np.errstate(invalid="ignore"):
        room = np.fmin(margin, (upper - lower) / 4)
    return np.clip(values, lower + room, upper - room)


def _within(values: Array, lower: Values, upper: Values, slack: Values) -> Array | None:
    inside = np.clip(values, lower, upper)
    return inside if (np.abs(inside - values) <= slack).all() else None


def _support(values: Array, lower: Values, upper: Values, slack: Values) -> float:
    """The largest inner product with a point of the box."""
    inside = _within(values, _cone(lower, -1), _cone(upper, 1), slack)
    if inside is None:
        return np.inf
    return float(inside @ np.where(inside > 0, upper, np.where(inside < 0, lower, 0.0)))


class Interval(Outer):
    """The constraint `lower <= w <= upper`."""

    is_separable = True

    def __init__(self, lower: Values, upper: Values) -> None:
        if not np.all(lower <= upper):
            raise NoSolutionError("with these parameters a constraint has bounds that nothing meets")
        self.lower, self.upper, self.is_equality = lower, upper, bool(np.all(lower == upper))
        self.is_bounded = bool(np.all(np.isfinite(lower) & np.isfinite(upper)))

    def prox(self, v: Array, step: Values) -> Array:
        return np.clip(v, self.lower, self.upper)

    def value(self, w: Array, slack: Values) -> float:
        return np.inf if _within(w, self.lower, self.upper, slack) is None else 0.0

    def conjugate(self, y: Array, slack: Values) -> float:
        return _support(y, self.lower, self.upper, slack)

    def inside(self, w: Array, margin: float) -> Array:
        return _clipped(w, self.lower, self.upper, margin)

    def dual_inside(self, y: Array, margin: float) -> Array:
        return _clipped(y, _cone(self.lower, -1), _cone(self.upper, 1), margin)

    def stuck(self, w: Array) -> Array:
        return (w == self.lower) | (w == self.upper)

    def select(self, entries: Array) -> "Interval":
        return Interval(*_selected(entries, self.lower, self.upper))


def _cone(bound: Values, side: int) -> Values:
    """A multiplier can only push against a bound that is there."""
    return np.where(np.isinf(bound), 0.0, side * np.inf)


class Conjugate(Outer):
    """The conjugate of `primal`. That of a constraint is its support function."""

    def __init__(self, primal: Outer) -> None:
        self.primal = primal

    def prox(self, v: Array, step: Values) -> Array:
        scaled = v / step
        return (scaled - self.primal.prox(scaled, 1 / step)) * step

    def value(self, w: Array, slack: Values) -> float:
        return self.primal.conjugate(w, slack)

    def conjugate(self, y: Array, slack: Values) -> float:
        return self.primal.value(y, slack)

    def inside(self, w: Array, margin: float) -> Array:
        return self.primal.dual_inside(w, margin)

    def dual_inside(self, y: Array, margin: float) -> Array:
        return self.primal.inside(y, margin)

    def stuck(self, w: Array) -> Array:
        return w == 0


class Kink(Conjugate):
    """Linear on each side of 0, with the slopes `lower` and `upper`. Past an infinite one it is infinite."""

    is_separable = True

    def __init__(self, lower: Values, upper: Values) -> None:
        if not np.all(lower <= upper):
            raise InputError("these parameters leave the support set empty, or a penalty's weight negative")
        super().__init__(Interval(lower, upper))
        self.lower, self.upper = lower, upper
        self.is_bounded = self.is_equality = bool(np.all(np.isinf(lower) & np.isinf(upper)))

    def prox(self, v: Array, step: Values) -> Array:
        return v - np.clip(v, step * self.lower, step * self.upper)

    def stuck(self, w: Array) -> Array:
        return (w == 0) & (self.lower < self.upper)

    def select(self, entries: Array) -> "Kink":
        return Kink(*_selected(entries, self.lower, self.upper))


class Curve(Outer):
    """A formula added over the entries."""

    is_separable = True

    def __init__(self, build: Callable[..., Formula], *coefficients: Values) -> None:
        self.build, self.coefficients = build, coefficients
        self.formula = formula = build(*coefficients)
        self.is_smooth = formula.smooth
        is_barrier = (
            isinstance(formula, Quadratic)
            and np.all(formula.c)
            and np.all(np.isinf(formula.upper - formula.lower))
        )
        self.has_corners = not (formula.smooth and (formula.is_free or is_barrier))
        if isinstance(formula, Quadratic) and formula.is_free and formula.is_parabola:
            self.curvature, self.tilt = formula.a, formula.b

    def prox(self, v: Array, step: Values) -> Array:
        return self.formula.argmin(v / step, 1 / step)

    def value(self, w: Array, slack: Values) -> float:
        inside = _within(w, self.formula.lower, self.formula.upper, slack)
        return np.inf if inside is None else float(self.formula.values(inside).sum())

    def conjugate(self, y: Array, slack: Values) -> float:
        inside = _within(y, *self.slopes(len(y)), slack)
        if inside is None or not np.isfinite(best := self.formula.argmin(inside, 0.0)).all():
            return np.inf
        return float(inside @ best - self.formula.values(best).sum())

    def inside(self, w: Array, margin: float) -> Array:
        return _clipped(w, self.formula.lower, self.formula.upper, margin)

    def dual_inside(self, y: Array, margin: float) -> Array:
        return _clipped(y, *self.slopes(len(y)), margin)

    def stuck(self, w: Array) -> Array:
        return (w == self.formula.lower) | (w == self.formula.upper) | ((w == 0) & (not self.is_smooth))

    def select(self, entries: Array) -> "Curve":
        return Curve(self.build, *_selected(entries, *self.coefficients))

    @np.errstate(all="ignore")
    def slopes(self, size: int) -> tuple[Values, Values]:
        """The ends of the conjugate's domain."""
        ends = []
        for side, bound in ((-1, self.formula.lower), (1, self.formula.upper)):
            far, further = (self.formula.slope(np.full(size, side * reach)) for reach in (FAR, FAR**2))
            is_level = np.isinf(bound) & (np.abs(far) < STEEP) & (np.abs(further - far) * STEEP < 1)
            ends.append(np.where(is_level, further, side * np.inf))
        return ends[0], ends[1]


class Budget(Outer):
    """The constraint that the sizes of each cell's entries add up to at most its radius."""

    is_bounded = True

    def __init__(self, cells: Array, radii: Array) -> None:
        if (radii < 0).any():
            raise NoSolutionError("with these parameters a norm has a negative bound")
        self.cells, self.radii = cells, radii

    def prox(self, v: Array, step: Values) -> Array:
        return self.inside(v, 0.0)

    def value(self, w: Array, slack: Values) -> float:
        totals = np.bincount(self.cells, np.maximum(np.abs(w) - slack, 0.0), len(self.radii))
        return 0.0 if (totals <= self.radii).all() else np.inf

    def conjugate(self, y: Array, slack: Values) -> float:
        sizes = np.zeros(len(self.radii))
        np.maximum.at(sizes, self.cells, np.abs(y))
        return _support(sizes, 0.0, self.radii, largest(slack))

    def inside(self, w: Array, margin: float) -> Array:
        return w - max_norm_prox(w, 1.0, self.cells, np.maximum(self.radii - margin, self.radii / 2))

    def stuck(self, w: Array) -> Array:
        return w == 0


class SetPenalty(Outer):
    """The penalty of a set that has a prox of its own."""

    def __init__(self, region: ConvexSet) -> None:
        self.region = region

    def prox(self, v: Array, step: Values) -> Array:
        return self.region.prox(v, step)

    def value(self, w: Array, slack: Values) -> float:
        inside = self.region.to_domain(w)
        return self.region.value(inside) if (np.abs(inside - w) <= slack).all() else np.inf

    def conjugate(self, y: Array, slack: Values) -> float:
        return 0.0 if (np.abs(self.region.prox(y, 1.0)) <= slack).all() else np.inf

    def inside(self, w: Array, margin: float) -> Array:
        return self.region.to_domain(w)

    def unsure(self, v: Array, step: float, radius: float) -> Unsure:
        return self.region.unsure(v, step, radius)

    def dual_inside(self, y: Array, margin: float) -> Array:
        share = 1 - min(margin / (largest(y) or 1.0), 0.5)
        return share * self.region.project(y / share)

    def stuck(self, w: Array) -> Array:
        return w == 0


class AtomTerm(Outer):
    """A registered atom. With no conjugate, a dual point has a value only if it is the last prox's slope."""

    def __init__(self, atom: GeneratorTerm) -> None:
        self.atom = atom
        self.last: tuple[Array, Array] | None = None

    def prox(self, v: Array, step: Values) -> Array:
        w = self.atom.prox(v, step)
        self.last = w, (v - w) / step
        return w

    def unsure(self, v: Array, step: float, radius: float) -> Unsure:
        return Unsure()

    def value(self, w: Array, slack: Values) -> float:
        return self.atom.value(w)

    def conjugate(self, y: Array, slack: Values) -> float:
        if (declared := self.atom.conjugate(y)) is not None:
            return declared
        assert self.last
        w, slope = self.last
        is_slope = largest(y - slope) <= largest(slack) and self.atom.has_slope(w, y, largest(y))
        return float(y @ w) - self.value(w, slack) if is_slope else np.inf


class Multiple(Outer):
    """`factor` times a function. At a factor of 0 its domain stays."""

    def __init__(self, base: Outer, factor: float) -> None:
        self.base, self.factor = base, max(factor, SMALLEST_STEP)

    def prox(self, v: Array, step: Values) -> Array:
        return self.base.prox(v, step * self.factor)

    def value(self, w: Array, slack: Values) -> float:
        return self.factor * self.base.value(w, slack)

    def conjugate(self, y: Array, slack: Values) -> float:
        return self.factor * self.base.conjugate(y / self.factor, slack / self.factor)

    def inside(self, w: Array, margin: float) -> Array:
        return self.base.inside(w, margin)

    def dual_inside(self, y: Array, margin: float) -> Array:
        return self.factor * self.base.dual_inside(y / self.factor, margin / self.factor)

    def stuck(self, w: Array) -> Array:
        return self.base.stuck(w)

    def unsure(self, v: Array, step: float, radius: float) -> Unsure:
        return self.base.unsure(v, step * self.factor, radius)
