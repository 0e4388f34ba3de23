"""Sums of scalar formulas, with an optional bound on the total of the entries."""

from collections.abc import Callable, Iterator

import numpy as np

from cse.errors import NoSolutionError
from cse.runtime.core.arrays import EPSILON, SLACK, Array, Values, largest
from cse.runtime.core.convex import GeneratorTerm, Unsure
from cse.runtime.core.layout import Layout
from cse.runtime.generators.formula import Formula, Quadratic


class Entrywise(GeneratorTerm):
    """`sum(formula(theta))` subject to `total[0] <= sum(theta) <= total[1]`.

    With `diagonal`, that formula holds on `layout.diagonal` and the first on `layout.off_diagonal`.
    """

    def __init__(
        self,
        layout: Layout,
        formula: Formula,
        diagonal: Formula | None = None,
        total: tuple[float, float] | None = None,
    ) -> None:
        self.layout, self.formula, self.total = layout, formula, total
        self.regions: list[tuple[slice | Array, Formula]] = [(slice(None), formula)]
        if diagonal is not None:
            self.regions = [(layout.off_diagonal.positions, formula), (layout.diagonal.positions, diagonal)]
        self.level = 0.0
        if total is not None:
            least, most = (self.to_domain(np.full(layout.size, end)).sum() for end in (-np.inf, np.inf))
            if max(least, total[0]) > min(most, total[1]) + SLACK * abs(min(most, total[1])):
                raise NoSolutionError(
                    f"no theta meets the generator's constraints: its bounds allow a total from {least:g} "
                    f"to {most:g}, and it asks for one from {total[0]:g} to {total[1]:g}"
                )

    def by_region(self, values: Array, rule: Callable[[Formula, Array], Array]) -> Array:
        if len(self.regions) == 1:
            return rule(self.formula, values)
        result = np.empty(len(values))
        for positions, formula in self.regions:
            result[positions] = rule(formula, values[positions])
        return result

    def to_domain(self, theta: Array) -> Array:
        return self.by_region(theta, lambda formula, t: np.clip(t, formula.lower, formula.upper))

    def value(self, theta: Array) -> float:
        inside, slack = self.to_domain(theta), SLACK * largest(theta)
        if largest(inside - theta) > slack or abs(self.surplus(theta)) > SLACK * np.abs(theta).sum():
            return np.inf
        return float(self.by_region(inside, Formula.values).sum())

    def escapes(self, theta: Array) -> Iterator[Array]:
        for positions, formula in self.regions:
            for mask in formula.levelled(theta[positions]):
                direction = np.zeros(len(theta))
                direction[positions] = theta[positions] * mask
                yield direction

    @np.errstate(all="ignore")
    def curvatures(self, theta: Array, gap: float) -> tuple[float, float] | None:
        # Only a quadratic's curvature is the same a little way off.
        is_constant = all(each.is_parabola for _, each in self.regions)
        if self.total or not (is_constant or (self.by_region(theta, _is_cornered) == 0).all()):
            return None
        at, room = (np.ones(len(theta)), 1) if is_constant else (theta, 2)
        bends = self.by_region(at, lambda formula, t: np.broadcast_to(formula.curvature(t), t.shape))
        least, most = float(bends.min(initial=np.inf) / room), float(bends.max(initial=0.0) * room)
        if not 0 < least <= most < np.inf:
            return None
        reach = np.sqrt(2 * gap / least)
        ends = (theta - reach, theta + reach) if is_constant else ()
        return least, np.inf if any(self.by_region(end, _is_cornered).any() for end in ends) else most

    def unsure(self, v: Array, step: float, radius: Values) -> Unsure:
        def zeros_at(y: Array) -> Array:
            t = self.argmin(y, 1 / step)
            return (t == 0) & (self.by_region(t, _is_cornered) != 0)

        y = v / step
        return Unsure.by_trial(
            zeros_at, y - self.water_level(y, 1 / step) if self.total else y, radius / step
        )

    def surplus(self, theta: Array) -> float:
        """By how much the total misses its bounds."""
        if self.total is None:
            return 0.0
        total = float(theta.sum())
        return total - min(max(total, self.total[0]), self.total[1])

    def argmin(self, y: Array, weight: float = 0.0) -> Array:
        return self.by_region(y, lambda formula, part: formula.argmin(part, weight))

    def prox(self, v: Array, step: float) -> Array:
        y = v / step
        if self.total is None:
            return self.argmin(y, 1 / step)
        self.level = self.water_level(y, 1 / step)
        return self.meet_total(self.argmin(y - self.level, 1 / step))

    def meet_total(self, theta: Array) -> Array:
        """Share the surplus among the entries that are neither zero nor on a bound."""
        free = self.by_region(theta, lambda f, t: (f.lower < t) & (t < f.upper) & (t != 0))
        return theta - free * (self.surplus(theta) / max(free.sum(), 1))

    def conjugate(self, y: Array) -> float:
        if self.total is None:
            return self.conjugate_at(y, 0.0)
        # Every level gives a bound. Where the total jumps, the bound is finite on one side only.
        level = self.water_level(y, 0.0)
        nudge = 16 * EPSILON * (abs(level) + largest(y))
        return min(self.conjugate_at(y, level + shift) for shift in (0, -nudge, nudge))

    def conjugate_at(self, y: Array, level: float) -> float:
        y = y - level
        t = self.argmin(y)
        if not np.isfinite(t).all():
            return np.inf
        price = level * self.total[level > 0] if level and self.total else 0.0
        return float(y @ t - self.by_region(t, Formula.values).sum()) + price

    def water_level(self, y: Array, weight: float) -> float:
        """The multiplier of the bound on the total."""
        from scipy.optimize import brentq

        assert self.total is not None

        def total(level: float) -> float:
            return float(np.clip(self.argmin(y - level, weight), -1e150, 1e150).sum())

        unbounded = total(0.0)
        target = min(max(unbounded, self.total[0]), self.total[1])
        if unbounded == target:
            return 0.0
        size = largest(y) + weight * abs(target) or 1.0
        near, far = 0.0, float(np.sign(unbounded - target)) * size
        while (miss := (total(far) - target) * np.sign(far)) > 0:
            if miss <= SLACK * abs(target) or abs(far) > 1e100:
                return far
            near, far = far, 4 * far
        # Squashing keeps interpolation useful when the total is infinite on one side.
        unit = abs(target) or 1.0
        return brentq(
            lambda level: np.arctan((total(level) - target) / unit),
            near,
            far,
            xtol=EPSILON * size,
            disp=False,
        )

    def candidates(self, sparse: Array, own: Array, to_domain: Callable[[Array], Array]) -> Iterator[Array]:
        yield self.meet_total(self.to_domain(sparse))
        yield own

    def start(self, x: Array) -> tuple[Array, float]:
        """The step is the slope of the unpenalised solution against the data."""
        size = largest(x) or 1.0
        typical = np.full(len(x), size)
        reach = np.abs(np.stack([self.argmin(typical), self.argmin(-typical)]))
        reach = reach[np.isfinite(reach) & (reach > 0)]
        return np.zeros(len(x)), float(np.median(reach)) / size if len(reach) else 1.0


class Restricted(Entrywise):
    """A formula of the entries at which `test` is not 0. The others cost nothing and have no bounds."""

    def __init__(self, layout: Layout, test: Values, formula_on: Callable[[Layout], Formula]) -> None:
        super().__init__(layout, Quadratic(value=lambda t: 0.0))
        is_chosen = np.broadcast_to(test, layout.size) != 0
        chosen = layout.select(np.flatnonzero(is_chosen))
        self.regions = [(np.flatnonzero(~is_chosen), self.formula), (chosen.positions, formula_on(chosen))]


def _is_cornered(formula: Formula, t: Array) -> Array:
    """Whether an entry is on a bound, or may be on a kink."""
    return (t <= formula.lower) | (t >= formula.upper) | (not formula.smooth)
