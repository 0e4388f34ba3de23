"""One pass over the tiles of x, for the links that can improve a spanning tree.

Rows come in a random order and in rounds that double in size, and the caller rebuilds the tree after each
round. The tree then rests on as many rows as the next round has, so few of that round's links beat it.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from cse.runtime.core.arrays import Array, Values, read_only
from cse.runtime.core.layout import Blocks
from cse.runtime.core.problem import Job
from cse.runtime.inputs.gram import Gram
from cse.runtime.native.jit import kernel
from cse.runtime.parallel.workers import in_turn, task_count
from cse.runtime.reductions.bottleneck_tree import BottleneckTree, WeightedEdges, bottleneck
from cse.runtime.reductions.links import LinkGraph, Links

# A tile has about 1/64 of the entries of x, within these limits.
TILE_ENTRIES = 1 << 13, 1 << 19
# The strengths of candidates are computed in batches of about this many entries.
SEARCHED_ENTRIES = 1 << 13
# An entry may round differently in a tile than alone, so bottlenecks are lowered by this fraction.
SLACK = 1e-8


class Scan:
    """The nodes are the tied groups if there are any, and otherwise the variables."""

    def __init__(self, graph: LinkGraph) -> None:
        self.graph, self.levels, self.tied, shape = graph, graph.levels, graph.tied, graph.x.shape
        self.interval = graph.interval if self.levels.steps is None and self.tied is None else None
        self.groups = np.arange(shape[-1]) if self.tied is None else self.tied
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
                yield nodes, others, Blocks.tile(self.graph.x.shape, rows, self._variables(others))
            top += len(nodes)

    def stronger(self, ranks: range, tree: BottleneckTree, job: Job) -> Iterator[WeightedEdges]:
        """The links of a round that are stronger than the bottleneck between their ends."""
        if tree.least == np.inf:
            return
        cuts = ranks.start + np.cumsum([0, *map(len, self._strips(ranks))])
        # Reading a stored x costs less than sending it.
        executor = job.executor if len(cuts) > 2 and isinstance(self.graph.x, Gram) else None
        cuts = np.unique(cuts[np.linspace(0, len(cuts) - 1, task_count(executor) + 1).astype(int)])
        tasks = [(range(top, bottom),) for top, bottom in pairwise(cuts.tolist())]
        for found in in_turn(executor, _stronger, tasks, (self, tree, job.clock())):
            yield from found

    def listed(self) -> WeightedEdges | None:
        """Every link, if x can list them without a pass."""
        pairs = self.interval and self.graph.x.linked_pairs(self.interval.lower, self.interval.upper)
        return self.measured(*pairs, np.full(len(pairs[0]), self.levels.lowest, float)) if pairs else None

    def measured(self, first: Array, second: Array, bottlenecks: Array) -> WeightedEdges:
        """Those of these links that are stronger than their bottlenecks, with their strengths."""
        first, second, strengths = np.asarray(first, np.int64), np.asarray(second, np.int64), bottlenecks
        if len(first):
            rows, columns, owners = _pairs(self.starts, self.sizes, first, self.starts, self.sizes, second)
            links = Links(self.graph, self.members[rows], self.members[columns], owners)
            strengths = links.strengths(bottlenecks)
        better = strengths > bottlenecks
        return first[better], second[better], strengths[better]

    def candidates(
        self, nodes: Array, others: Array, tile: Blocks, tree: BottleneckTree
    ) -> tuple[Array, Array]:
        """The ends of each link in the tile that may be stronger than its bottleneck."""
        x = self.graph.x.take(tile).reshape(tile.classes, len(tile.rows), -1)
        if self.interval is None:
            down, across = self._tested(x, nodes, others, tile, tree)
            return nodes[down], others[across]
        lower, fall, upper, rise = self.interval
        ends = float(self.levels.lowest), lower, fall * (1 - SLACK), upper, rise * (1 - SLACK)
        sides = tree.places[nodes], tree.places[others], tree.to_first[nodes], tree.to_first[others]
        marks = np.zeros(x.shape[1:], bool)
        _mark(read_only(x), *sides, tree.table, tree.logs, ends, marks)
        down, across = self._later(marks, nodes, others)
        return nodes[down], others[across]

    def _tested(
        self, x: Array, nodes: Array, others: Array, tile: Blocks, tree: BottleneckTree
    ) -> tuple[Array, Array]:
        """For any set: test the tile at its lowest bottleneck, then each surviving link at its own."""
        least = min(tree.to_first[nodes].min(), tree.to_first[others].min())
        if least == np.inf:
            return nodes[:0], others[:0]
        outside = self.graph.outside(x.reshape(-1), tile, self._lowered(least))
        marks: Array = np.logical_or.reduce(outside.reshape(x.shape))
        heights, widths = self.sizes[nodes], self.sizes[others]
        tops, lefts = np.cumsum(heights) - heights, np.cumsum(widths) - widths
        if self.tied is not None:
            marks = np.logical_or.reduceat(np.logical_or.reduceat(marks, tops, axis=0), lefts, axis=1)
        down, across = self._later(marks, nodes, others)
        own = tree.between(nodes[down], others[across])
        kept = own < np.inf
        if len(higher := np.flatnonzero(kept & (own > least))):
            rows, columns, owners = _pairs(tops, heights, down[higher], lefts, widths, across[higher])
            entries = x[:, rows, columns].reshape(-1)
            links = Links(self.graph, tile.rows[rows], tile.columns[columns], owners, entries)
            kept[higher] = ~links.held(self._lowered(own[higher]))
        return down[kept], across[kept]

    def _later(self, marks: Array, nodes: Array, others: Array) -> tuple[Array, Array]:
        """The rows and columns of the marks, with each pair of nodes once."""
        down, across = np.divmod(np.flatnonzero(marks), len(others))
        later = self.ranks[nodes[down]] < self.ranks[others[across]]
        return down[later], across[later]

    def _lowered(self, level: Values) -> Values:
        return level - SLACK * (level - self.levels.lowest) if self.levels.steps is None else level

    def _strips(self, ranks: range) -> list[Array]:
        return self._cut(self.order[ranks.start : ranks.stop], math.isqrt(self.area // 2))

    def _cut(self, nodes: Array, variables: int) -> list[Array]:
        """Into pieces of about that many variables."""
        pieces = (np.cumsum(self.sizes[nodes]) - 1) // max(variables, 1)
        return np.split(nodes, np.flatnonzero(np.diff(pieces)) + 1)

    def _variables(self, nodes: Array) -> Array:
        if self.tied is None:
            return nodes
        owners, within = _spread(self.sizes[nodes])
        return self.members[self.starts[nodes][owners] + within]


@np.errstate(all="ignore")
def _stronger(scan: Scan, tree: BottleneckTree, job: Job, ranks: range) -> list[WeightedEdges]:
    found: list[WeightedEdges] = []
    waiting: list[tuple[Array, Array]] = []
    entries = 0

    def measure() -> None:
        first, second = map(np.concatenate, zip(*waiting))
        found.append(scan.measured(first, second, tree.between(first, second)))
        waiting.clear()

    for nodes, others, tile in job.in_time(scan.tiles(ranks)):
        if entries >= SEARCHED_ENTRIES:
            measure()
            entries = 0
        first, second = scan.candidates(nodes, others, tile, tree)
        waiting.append((first, second))
        entries += int(scan.sizes[first] @ scan.sizes[second])
    measure()
    return found


def _spread(counts: Array) -> tuple[Array, Array]:
    """For counts [2, 1], the owners [0, 0, 1] and the positions within them [0, 1, 0]."""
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
    row_bounds: Array,
    column_bounds: Array,
    table: Array,
    logs: Array,
    interval: tuple[float, float, float, float, float],
    marks: Array,
) -> None:
    """Mark the entries outside the interval at their bottleneck. A cheap lower bound rules out most."""
    lowest, lower, fall, upper, rise = interval
    maybe = np.empty(x.shape[2], np.bool_)
    for layer in range(x.shape[0]):
        for i in range(x.shape[1]):
            row, own, found = x[layer, i], row_bounds[i], False
            for j in range(len(row)):  # branch-free, so that it vectorises
                reach = (own if own < column_bounds[j] else column_bounds[j]) - lowest
                is_outside = (row[j] > upper + rise * reach) | (row[j] < lower - fall * reach)
                maybe[j] = is_outside
                found |= is_outside
            for j in range(len(row) if found else 0):
                if maybe[j] and row_places[i] != column_places[j]:
                    reach = bottleneck(table, logs, row_places[i], column_places[j]) - lowest
                    marks[i, j] |= (row[j] > upper + rise * reach) | (row[j] < lower - fall * reach)
