"""One pass over the tiles of x, for the links that are stronger than their floors.

Rows come in a shuffled order and in rounds that double, and the caller raises the floors after each round.
The floors then rest on as many rows as the round has, so few of its links get through.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from cse.runtime.core.arrays import Array, frozen
from cse.runtime.core.layout import Blocks
from cse.runtime.core.problem import Job
from cse.runtime.inputs.gram import Gram
from cse.runtime.native.jit import kernel
from cse.runtime.parallel.workers import in_turn, task_count
from cse.runtime.reductions.bottleneck_tree import BottleneckTree, Edges, floor_between
from cse.runtime.reductions.linkage import LinkRule
from cse.runtime.reductions.links import LevelRange, Links, affine_interval

# A tile has about 1/64 of the entries of x, within these limits.
TILE_ENTRIES = 1 << 13, 1 << 19
# Candidates are searched together, once they have this many entries.
SEARCHED_ENTRIES = 1 << 13
# A tile may round otherwise than a single entry does, so its floors are lowered by this share.
SLACK = 1e-8


class Scan:
    """Its nodes are the tied groups, which are single variables unless a cell says otherwise."""

    def __init__(self, rule: LinkRule, levels: LevelRange) -> None:
        self.rule, self.levels, shape = rule, levels, rule.source.shape
        self.growth = affine_interval(rule, levels) if levels.steps is None and rule.tied is None else None
        self.groups = np.arange(shape[-1]) if rule.tied is None else rule.tied
        self.members, self.sizes = np.argsort(self.groups, kind="stable"), np.bincount(self.groups)
        self.starts, self.count = np.cumsum(self.sizes) - self.sizes, len(self.sizes)
        self.order = np.random.default_rng(0).permutation(self.count)
        self.ranks = np.argsort(self.order)
        self.area = int(np.clip(math.prod(shape) // 64, *TILE_ENTRIES)) // math.prod(shape[:-2]) + 1

    def rounds(self) -> Iterator[range]:
        """Ranges of `order`. The last node has no later one to pair with."""
        for power in range((self.count - 2).bit_length() + 1 if self.count > 1 else 0):
            yield range((1 << power) // 2, min(1 << power, self.count - 1))

    def tiles(self, ranks: range) -> Iterator[tuple[Array, Array, Blocks]]:
        """Nodes of these ranks against later ones, and the layout of their variables."""
        top = ranks.start
        for nodes in self._strips(ranks):
            rows = self._variables(nodes)
            for others in self._cut(np.flatnonzero(self.ranks > top), self.area // len(rows)):
                yield nodes, others, Blocks.tile(self.rule.source.shape, rows, self._variables(others))
            top += len(nodes)

    def stronger(self, ranks: range, floors: BottleneckTree, job: Job) -> Iterator[Edges]:
        """The links of a round that beat their floors."""
        if floors.least == np.inf:
            return
        cuts = ranks.start + np.cumsum([0, *map(len, self._strips(ranks))])
        # Reading a stored x costs less than sending it.
        executor = job.executor if len(cuts) > 2 and isinstance(self.rule.source, Gram) else None
        cuts = np.unique(cuts[np.linspace(0, len(cuts) - 1, task_count(executor) + 1).astype(int)])
        tasks = [(range(top, bottom),) for top, bottom in pairwise(cuts.tolist())]
        for found in in_turn(executor, _stronger, tasks, (self, floors, job.clock())):
            yield from found

    def listed(self) -> Edges | None:
        """Every link, if x can list them without a pass."""
        pairs = self.growth and self.rule.source.linked_pairs(self.growth.lower, self.growth.upper)
        return self.searched(*pairs, np.full(len(pairs[0]), self.levels.lowest, float)) if pairs else None

    def searched(self, first: Array, second: Array, floors: Array) -> Edges:
        """Those of these links that beat their floors, with their strengths."""
        first, second, strengths = np.asarray(first, np.int64), np.asarray(second, np.int64), floors
        if len(first):
            rows, columns, owners = _pairs(self.starts, self.sizes, first, self.starts, self.sizes, second)
            links = Links(self.rule, self.levels, self.members[rows], self.members[columns], owners)
            strengths = links.strengths(floors)
        return first[strengths > floors], second[strengths > floors], strengths[strengths > floors]

    def candidates(
        self, nodes: Array, others: Array, tile: Blocks, floors: BottleneckTree
    ) -> tuple[Array, Array]:
        """The ends of each link in the tile that may beat its floor."""
        x = self.rule.source.take(tile).reshape(tile.classes, len(tile.rows), -1)
        if self.growth is None:
            down, across = self._tested(x, nodes, others, tile, floors)
            return nodes[down], others[across]
        lower, fall, upper, rise = self.growth
        interval = float(self.levels.lowest), lower, fall * (1 - SLACK), upper, rise * (1 - SLACK)
        sides = floors.places[nodes], floors.places[others], floors.to_core[nodes], floors.to_core[others]
        marks = np.zeros(x.shape[1:], bool)
        _mark(frozen(x), *sides, floors.table, floors.logs, interval, marks)
        down, across = self._later(marks, nodes, others)
        return nodes[down], others[across]

    def _tested(
        self, x: Array, nodes: Array, others: Array, tile: Blocks, floors: BottleneckTree
    ) -> tuple[Array, Array]:
        """By the rule's own test: all of the tile at its least floor, and then what is left at its own."""
        least = min(floors.to_core[nodes].min(), floors.to_core[others].min())
        if least == np.inf:
            return nodes[:0], others[:0]
        outside = self.rule.keep(x.reshape(-1), tile, self.levels.at(self._lowered(least)))
        marks: Array = np.logical_or.reduce(outside.reshape(x.shape))
        heights, widths = self.sizes[nodes], self.sizes[others]
        tops, lefts = np.cumsum(heights) - heights, np.cumsum(widths) - widths
        if self.rule.tied is not None:
            marks = np.logical_or.reduceat(np.logical_or.reduceat(marks, tops, axis=0), lefts, axis=1)
        down, across = self._later(marks, nodes, others)
        own = floors.between(nodes[down], others[across])
        kept = own < np.inf
        if len(higher := np.flatnonzero(kept & (own > least))):
            rows, columns, owners = _pairs(tops, heights, down[higher], lefts, widths, across[higher])
            entries = x[:, rows, columns].reshape(-1)
            links = Links(self.rule, self.levels, tile.rows[rows], tile.columns[columns], owners, entries)
            kept[higher] = ~links.held(self._lowered(own[higher]))
        return down[kept], across[kept]

    def _later(self, marks: Array, nodes: Array, others: Array) -> tuple[Array, Array]:
        """Where the marks are, with each pair of nodes once."""
        down, across = np.divmod(np.flatnonzero(marks), len(others))
        later = self.ranks[nodes[down]] < self.ranks[others[across]]
        return down[later], across[later]

    def _lowered(self, floors: Any) -> Any:
        return floors - SLACK * (floors - self.levels.lowest) if self.levels.steps is None else floors

    def _strips(self, ranks: range) -> list[Array]:
        return self._cut(self.order[ranks.start : ranks.stop], math.isqrt(self.area // 2))

    def _cut(self, nodes: Array, variables: int) -> list[Array]:
        """Into pieces of about that many variables."""
        pieces = (np.cumsum(self.sizes[nodes]) - 1) // max(variables, 1)
        return np.split(nodes, np.flatnonzero(np.diff(pieces)) + 1)

    def _variables(self, nodes: Array) -> Array:
        if self.rule.tied is None:
            return nodes
        owners, within = _spread(self.sizes[nodes])
        return self.members[self.starts[nodes][owners] + within]


@np.errstate(all="ignore")
def _stronger(scan: Scan, floors: BottleneckTree, job: Job, ranks: range) -> list[Edges]:
    found: list[Edges] = []
    waiting: list[tuple[Array, Array]] = []
    entries = 0

    def search() -> None:
        first, second = map(np.concatenate, zip(*waiting))
        found.append(scan.searched(first, second, floors.between(first, second)))
        waiting.clear()

    for nodes, others, tile in job.in_time(scan.tiles(ranks)):
        if entries >= SEARCHED_ENTRIES:
            search()
            entries = 0
        first, second = scan.candidates(nodes, others, tile, floors)
        waiting.append((first, second))
        entries += int(scan.sizes[first] @ scan.sizes[second])
    search()
    return found


def _spread(counts: Array) -> tuple[Array, Array]:
    """Each k `counts[k]` times, and beside it 0, 1 and so on."""
    owners = np.arange(len(counts)).repeat(counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]


def _pairs(
    tops: Array, heights: Array, down: Array, lefts: Array, widths: Array, across: Array
) -> tuple[Array, Array, Array]:
    """The row and column of every entry of the rectangles `down[k], across[k]` of a grid, and its k."""
    if heights.max() == widths.max() == 1:
        return down, across, np.arange(len(down))
    owners, within = _spread(heights[down] * widths[across])
    rows, columns = np.divmod(within, widths[across][owners])
    return tops[down][owners] + rows, lefts[across][owners] + columns, owners


@kernel
def _mark(
    x: Array,
    row_places: Array,
    column_places: Array,
    row_floors: Array,
    column_floors: Array,
    table: Array,
    logs: Array,
    interval: tuple[float, float, float, float, float],
    marks: Array,
) -> None:
    """Mark what lies outside the interval at its floor. That is at least the lesser floor with the core."""
    lowest, lower, fall, upper, rise = interval
    doubts = np.empty(x.shape[2], np.bool_)
    for layer in range(x.shape[0]):
        for i in range(x.shape[1]):
            row, own, found = x[layer, i], row_floors[i], False
            for j in range(len(row)):  # branch-free, so that it vectorises
                reach = (own if own < column_floors[j] else column_floors[j]) - lowest
                doubt = (row[j] > upper + rise * reach) | (row[j] < lower - fall * reach)
                doubts[j] = doubt
                found |= doubt
            for j in range(len(row) if found else 0):
                if doubts[j] and row_places[i] != column_places[j]:
                    reach = floor_between(table, logs, row_places[i], column_places[j]) - lowest
                    marks[i, j] |= (row[j] > upper + rise * reach) | (row[j] < lower - fall * reach)
