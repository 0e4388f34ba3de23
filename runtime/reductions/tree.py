"""The maximum spanning tree of link strengths, by Prim's method: O(p^2) time and O(p) extra memory.

The strength of a link is the smallest level at which its cell holds x. Strengths are found to the
last bit, by the reduction's own test, so that cutting the tree gives the reduction's blocks.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cse.runtime.arrays import Array, Values, frozen
from cse.runtime.inputs import Dense
from cse.runtime.jit import kernel
from cse.runtime.layout import Subset
from cse.runtime.reductions.linkage import Linkage, common_interval
from cse.runtime.sets.balls import Balls
from cse.runtime.sets.combined import Intersection, Sum
from cse.runtime.sets.differences import Chains, Cliques
from cse.runtime.sets.intervals import Intervals
from cse.runtime.signature import Given

# An interval that does not hold x at this level is taken never to hold it.
HIGHEST = 1e100
# The relative error allowed for in a strength that comes from a formula.
ROUNDING = 1e-15


@dataclass(frozen=True)
class Levels:
    """The range of the parameter `name`; the others are fixed at `given`."""

    name: str
    given: Given
    lowest: float
    highest: float

    def at(self, level: Values) -> Given:
        return Given(**{**vars(self.given), self.name: level})


class Pairs(Subset):
    """Entries off the diagonal, in every class. A set on them may have a level for each entry."""

    def __init__(self, space: tuple[int, ...], rows: Array, columns: Array) -> None:
        self.classes = space[0] if len(space) == 3 else 1
        layers = np.arange(self.classes).repeat(len(rows))
        index = layers, np.tile(rows, self.classes), np.tile(columns, self.classes)
        super().__init__(space, index[-len(space) :], np.arange(len(layers)))

    def by_diagonal(self, off: Values, on: Values) -> Array:
        return np.full(self.size, off, float)

    def fibres(self) -> Array:
        return self.positions % (self.size // self.classes)

    def lines(self, axis: str) -> Array:
        return self.positions.reshape(self.classes, -1).T.copy() if axis == "c" else super().lines(axis)


class Links:
    """Candidate links. The pair `rows[k], columns[k]` belongs to link number `owners[k]`."""

    def __init__(self, rule: Linkage, levels: Levels, rows: Array, columns: Array, owners: Array) -> None:
        self.rule, self.levels, x = rule, levels, rule.source
        self.at = Pairs(x.shape, rows, columns)
        upper = Pairs(x.shape, np.minimum(rows, columns), np.maximum(rows, columns))
        self.x = upper.take(x.array) if isinstance(x, Dense) else x.take(upper)
        self.owners = np.tile(owners, self.at.classes)
        self.apart: list[Links] = []
        self.probed = [rule.support(self.at, levels.at(level)) for level in _probes(levels)[:2]]
        if owners.any() and not _takes_arrays(self.probed[0]):
            each = np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners))[:-1])
            self.apart = [Links(rule, levels, rows[own], columns[own], 0 * own) for own in each]

    def held(self, levels: Array) -> Array:
        """Whether each link's cell holds x at that link's level."""
        if self.apart:
            return np.concatenate([link.held(level) for link, level in zip(self.apart, levels[:, None])])
        given = self.levels.at(levels[self.owners] if len(levels) > 1 else levels[0])
        held = np.ones(len(levels), bool)
        held[self.owners[self.rule.keep(self.x, self.at, given)]] = False
        return held

    def strengths(self, low: Array) -> Array:
        """`low` wherever the cell holds x there already."""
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
        """Rising levels: around the root if the cells are intervals that grow evenly, then ever higher."""
        start = np.abs(low) + np.abs(self.x).max()
        # Any higher, and x would be lost to rounding in a prox.
        rising = [start * 2.0**power for power in (1, 4, 12, 32)]
        first, second = self.probed
        if not isinstance(first, Intervals) or not isinstance(second, Intervals):
            return rising
        below, above = ((self.x - near) / (far - near) for near, far in zip(first.bounds, second.bounds))
        share = np.zeros(len(low))
        np.fmax.at(share, self.owners, np.where(self.x < first.bounds[0], below, above))
        near, far = _probes(self.levels)[:2]
        root = np.nan_to_num(near + share * (far - near))
        return [root * (1 - ROUNDING), root * (1 + ROUNDING), *rising, HIGHEST]


def _takes_arrays(region: object) -> bool:
    """Whether each cell may have its own level. A registered set takes one value for each argument."""
    if isinstance(region, Sum | Intersection):
        return all(map(_takes_arrays, region.parts))
    return isinstance(region, Intervals | Balls | Chains | Cliques)


def spanning_tree(rule: Linkage, levels: Levels) -> tuple[Array, Array, Array]:
    """The ends and the strength of each of the p - 1 edges, strongest first."""
    with np.errstate(all="ignore"):
        x, growth = rule.source, even_growth(rule, levels)
        if x.shape[-1] > 1 and growth is not None and isinstance(x, Dense):
            parents = _prim(frozen(x.array.reshape(-1, *x.shape[-2:])), *growth)
            first, second = parents[1:], np.arange(1, len(parents))
            links = Links(rule, levels, first, second, second - 1)
            strengths = links.strengths(np.full(len(first), levels.lowest))
        else:
            first, second, strengths = _row_by_row(rule, levels)
    order = np.argsort(-strengths, kind="stable")
    return np.minimum(first, second)[order], np.maximum(first, second)[order], strengths[order]


def even_growth(rule: Linkage, levels: Levels) -> tuple[float, float, float, float] | None:
    """The lower end, its fall, the upper end and its rise, if all cells are one affine interval."""
    probes = np.array(_probes(levels))
    intervals = [common_interval(rule.source, levels.at(level), rule.support) for level in probes]
    if None in intervals or probes[0] == probes[1]:
        return None
    growth = []
    for sign, ends in zip((-1, 1), np.array(intervals).T):
        slope = 0.0 if ends[1] == ends[0] else sign * (ends[1] - ends[0])
        expected = ends[0] + sign * slope * (probes - probes[0]) / (probes[1] - probes[0])
        if not 0 <= slope < np.inf or not np.allclose(ends, expected, rtol=1e-9, atol=0):
            return None
        growth += [float(ends[0]), float(slope)]
    return growth[0], growth[1], growth[2], growth[3]


def _probes(levels: Levels) -> list[float]:
    return [np.float64(min(levels.lowest + step, levels.highest)) for step in (0, 1, 0.01, 0.37, 1e4)]


def _row_by_row(rule: Linkage, levels: Levels) -> tuple[Array, Array, Array]:
    """Prim's method on the tied groups, which are single variables unless a cell says otherwise."""
    size = rule.source.shape[-1]
    groups = np.arange(size) if rule.tied is None else rule.tied
    leaders = np.unique(groups, return_index=True)[1]
    best, parents = np.full(len(leaders), levels.lowest), np.zeros(len(leaders), np.int64)
    waiting, newest = np.arange(len(leaders)) > 0, 0

    def links_to(chosen: Array) -> Links:
        rows, columns = np.flatnonzero(groups == newest), np.flatnonzero(chosen[groups])
        columns, rows = np.tile(columns, len(rows)), rows.repeat(len(columns))
        return Links(rule, levels, rows, columns, (np.cumsum(chosen) - 1)[groups[columns]])

    while waiting.any():
        # One test finds the few links that beat the best so far; only those need a search.
        stronger = waiting & (best < np.inf)
        if stronger.any():
            stronger[stronger.copy()] = ~links_to(stronger).held(best[stronger])
        if stronger.any():
            best[stronger], parents[stronger] = links_to(stronger).strengths(best[stronger]), newest
        newest = int(np.argmax(np.where(waiting, best, -np.inf)))
        waiting[newest] = False
    first, strengths = leaders[groups], np.full(size, np.inf)
    first[leaders], strengths[leaders] = leaders[parents], best
    others = np.delete(np.arange(size), leaders[0])
    return first[others], others, strengths[others]


def _first_float(holds: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """Bisect the doubles in (low, high] for the first that holds."""

    def ordered(bits: Array) -> Array:  # integers in the order of the doubles; its own inverse
        return bits ^ ((bits >> 63) & np.iinfo(np.int64).max)

    below, above = ordered(low.view(np.int64)), ordered(high.view(np.int64))
    while (wide := below + 1 < above).any():
        middle = np.where(wide, (below >> 1) + (above >> 1) + (below & above & 1), above)
        held = holds(ordered(middle).view(np.float64)) | ~wide
        below, above = np.where(held, below, middle), np.where(held, middle, above)
    return ordered(above).view(np.float64)


@kernel
def _prim(layers: Array, lower: float, fall: float, upper: float, rise: float) -> Array:
    """The parent of each node in the tree rooted at 0."""
    size = layers.shape[1]
    parents, best = np.empty(size, np.int64), np.empty(size)
    for node in range(size):
        parents[node], best[node] = 0, 0.0
    newest, per_fall, per_rise = 0, 1 / fall, 1 / rise
    for _ in range(size - 1):
        best[newest] = np.nan  # in the tree: no comparison succeeds
        for layer in range(len(layers)):
            row = layers[layer, newest]
            for j in range(size):
                above = (row[j] - upper) * per_rise if row[j] > upper else 0.0
                strength = (lower - row[j]) * per_fall if row[j] < lower else above
                if strength > best[j]:
                    best[j], parents[j] = strength, newest
        strongest = -1.0
        for j in range(size):
            if best[j] > strongest:
                strongest, newest = best[j], j
    return parents
