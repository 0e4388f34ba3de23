"""The strength of the link between two variables: the smallest level at which C contains x on their cell.

Strengths are found to the last bit, by bisection on the reduction's own test. So cutting the links at a level
gives exactly the blocks that the reduction finds there.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cse.runtime.core.arrays import Array, Values
from cse.runtime.core.layout import Layout, Subset, nowhere
from cse.runtime.core.signature import Params
from cse.runtime.inputs.stored import Input
from cse.runtime.reductions.linkage import SingleLinkage
from cse.runtime.sets.intervals import Intervals

if TYPE_CHECKING:
    from cse.runtime.core.program import CompiledProgram

# An interval that does not hold x at this level is taken never to hold it.
HIGHEST = 1e100
# The relative error allowed for in a strength that comes from a formula.
ROUNDING = 1e-15


@dataclass(frozen=True)
class LevelRange:
    """The range of the parameter `name`; the others are fixed at `params`.

    With `steps`, which rise from `lowest`, a strength is rounded up to the next step, or else to infinity.
    """

    name: str
    params: Params
    lowest: float
    highest: float
    is_affine: bool = False
    steps: Array | None = None

    @classmethod
    def of(cls, program: CompiledProgram, name: str, params: Params) -> LevelRange:
        """From the parameter's bounds. Without a lower one the range starts at 0."""
        declared = next(p for p in program.signature.parameters if p.name == name)
        lower: list[float] = []
        upper = [math.inf]
        for comparison, bound in declared.bounds:
            limit, inward = float(bound(params)), math.inf if ">" in comparison else -math.inf
            (lower if ">" in comparison else upper).append(
                limit if "=" in comparison else math.nextafter(limit, inward)
            )
        is_affine = name in program.levels and program.levels[name].growth == "affine"
        return cls(name, params, max(lower, default=min(0.0, *upper)), min(upper), is_affine)

    def at(self, level: Values) -> Params:
        return Params(**{**vars(self.params), self.name: level})


class AffineInterval(NamedTuple):
    """An interval at the lowest level, and how far each end moves for each unit of the level."""

    lower: float
    fall: float
    upper: float
    rise: float


@dataclass(frozen=True)
class LinkGraph:
    """The complete graph on the variables of x, weighted by the strengths of the links."""

    reducer: SingleLinkage
    x: Input
    levels: LevelRange

    @property
    def tied(self) -> Array | None:
        return self.reducer.tied_groups(self.levels.params)

    def outside(self, values: Array, layout: Layout, level: Values) -> Array:
        """The entries that are still linked at this level."""
        return self.reducer.keep(values, layout, self.levels.at(level))

    @cached_property
    def takes_arrays(self) -> bool:
        """Whether each cell may have its own level. A registered set takes one value for each argument."""
        params = self.levels.at(np.float64(self.levels.lowest))
        region = self.reducer.support(nowhere(self.x.shape), params)
        return all(each.takes_level_arrays for each in region.basic_sets())

    @cached_property
    @np.errstate(all="ignore")
    def interval(self) -> AffineInterval | None:
        """None unless all cells are one interval, whose ends are affine in the level."""
        (near, far), growth = _two_levels(self.levels), []
        if not self.levels.is_affine or near == far:
            return None
        first, second = (self.reducer.common_interval(self.x, self.levels.at(level)) for level in (near, far))
        if first is None or second is None:
            return None
        for sign, start, end in zip((-1, 1), first, second):
            growth += [start, 0.0 if end == start else float(sign * (end - start) / (far - near))]
        return AffineInterval(*growth) if growth[1] + growth[3] < np.inf else None


class _NoDiagonal(Subset):
    """No entries. A parameter reads as one number, so that it combines with levels of any length."""

    def read(self, parameter: Values, axes: str) -> Values:
        first = np.zeros(1, np.int64)
        return float(np.ravel(Subset(self.space, (first,) * len(self.space), first).read(parameter, axes))[0])


class Pairs(Subset):
    """Entries off the diagonal, in every class. A set on them may have a level for each entry."""

    def __init__(self, space: tuple[int, ...], rows: Array, columns: Array) -> None:
        self.classes = space[0] if len(space) == 3 else 1
        layers = np.arange(self.classes).repeat(len(rows))
        index = layers, np.tile(rows, self.classes), np.tile(columns, self.classes)
        super().__init__(space, index[-len(space) :], np.arange(len(layers)))

    @cached_property
    def diagonal(self) -> Subset:
        return _NoDiagonal(self.space, nowhere(self.space).index, self.positions[:0])

    def by_diagonal(self, off: Values, on: Values) -> Array:
        return np.full(self.size, off, float)

    def fibres(self) -> Array:
        return self.positions % (self.size // self.classes)

    def lines(self, axis: str) -> Array:
        return self.positions.reshape(self.classes, -1).T.copy() if axis == "c" else super().lines(axis)


class Links:
    """Candidate links. The pair `rows[k], columns[k]` belongs to link number `owners[k]`."""

    def __init__(
        self, graph: LinkGraph, rows: Array, columns: Array, owners: Array, x: Array | None = None
    ) -> None:
        """`x` has the entries, class after class, if they have been read already."""
        self.graph, self.levels, source = graph, graph.levels, graph.x
        self.rows, self.columns, self.layout = rows, columns, Pairs(source.shape, rows, columns)
        if x is None:
            x = source.take(Pairs(source.shape, np.minimum(rows, columns), np.maximum(rows, columns)))
        self.x, self.owners = x, np.tile(owners, self.layout.classes)

    def held(self, levels: Array) -> Array:
        """Whether C contains x on each link's cell, at that link's own level."""
        held = np.ones(len(levels), bool)
        if len(levels) == 1 or self.graph.takes_arrays:
            level = levels[self.owners] if len(levels) > 1 else levels[0]
            held[self.owners[self.graph.outside(self.x, self.layout, level)]] = False
            return held
        each = levels[self.owners[: len(self.rows)]]
        order = np.argsort(each, kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(each[order])) + 1):
            layout = Pairs(self.layout.space, self.rows[own], self.columns[own])
            places = (own + len(each) * np.arange(layout.classes)[:, None]).ravel()
            kept = self.graph.outside(self.x[places], layout, each[own[0]])
            held[self.owners[places[kept]]] = False
        return held

    def strengths(self, low: Array) -> Array:
        """The strengths, or `low` where that is higher."""
        if (steps := self.levels.steps) is not None:
            below, above = np.searchsorted(steps, low) - 1, np.full(len(low), len(steps))
            places = _first(lambda places: self.held(steps.take(places, mode="clip")), below, above)
            return np.append(steps, np.inf)[places]
        top = min(self.levels.highest, HIGHEST)
        high = np.where(self.held(low), low, np.inf)
        for guess in self._guesses(low):
            if np.isfinite(high).all():
                break
            level = np.clip(guess, low, np.minimum(high, top))
            held = self.held(level)
            low, high = np.where(held, low, level), np.where(held, level, high)
        found = np.isfinite(high)
        return np.where(found, _first_float(self.held, low, np.where(found, high, low)), np.inf)

    def _guesses(self, low: Array) -> list[Values]:
        """Rising levels that bracket the strengths. For intervals, the first two come from interpolation."""
        start = np.abs(low) + np.abs(self.x).max()
        # Any higher, and x would be lost to rounding in a prox.
        rising = [start * 2.0**power for power in (1, 4, 12, 32)]
        near, far = _two_levels(self.levels)
        support = self.graph.reducer.support
        first, second = (support(self.layout, self.levels.at(level)) for level in (near, far))
        if not isinstance(first, Intervals) or not isinstance(second, Intervals):
            return rising
        below, above = ((self.x - old) / (new - old) for old, new in zip(first.bounds, second.bounds))
        share = np.zeros(len(low))
        np.fmax.at(share, self.owners, np.where(self.x < first.bounds[0], below, above))
        root = np.nan_to_num(near + share * (far - near))
        return [root * (1 - ROUNDING), root * (1 + ROUNDING), *rising, HIGHEST]


def _two_levels(levels: LevelRange) -> list[float]:
    return [np.float64(min(levels.lowest + step, levels.highest)) for step in (0, 1)]


def _first_float(holds: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """Bisect the doubles in (low, high] for the first at which `holds` is true."""

    def ordered(bits: Array) -> Array:  # integers in the order of the doubles; its own inverse
        return bits ^ ((bits >> 63) & np.iinfo(np.int64).max)

    below, above = ordered(low.view(np.int64)), ordered(high.view(np.int64))
    return ordered(_first(lambda bits: holds(ordered(bits).view(np.float64)), below, above)).view(np.float64)


def _first(holds: Callable[[Array], Array], below: Array, above: Array) -> Array:
    """Bisect the integers in (below, above] for the first at which `holds` is true."""
    while (wide := below + 1 < above).any():
        middle = np.where(wide, (below >> 1) + (above >> 1) + (below & above & 1), above)
        held = holds(middle) | ~wide
        below, above = np.where(held, below, middle), np.where(held, middle, above)
    return above
