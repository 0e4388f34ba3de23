"""Single-linkage thresholding: the connected components of the cells that cannot go."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from cse.runtime.core.arrays import Array, frozen
from cse.runtime.core.layout import Blocks, nowhere
from cse.runtime.core.problem import Job, Problem
from cse.runtime.core.signature import Params
from cse.runtime.inputs.gram import Gram
from cse.runtime.inputs.stored import Dense, Input
from cse.runtime.native.partitions import refines, representatives
from cse.runtime.native.union_find import components, connected, join_all, link, new_forest
from cse.runtime.parallel.workers import Task, in_turn, task_count
from cse.runtime.reductions.reduction import CellTest, Member, Reducer, Reduction, Support
from cse.runtime.reductions.streaming import Share, link_products, tile_count
from cse.runtime.sets.intervals import Intervals

TILE_ENTRIES = 1 << 16
# A task screens about this many entries at most, so that losing or interrupting it costs seconds.
TASK_ENTRIES = 1 << 31


@dataclass(frozen=True, kw_only=True)
class Linkage(Reducer):
    """Blocks are the connected components of the entries that `keep` marks, by a test of `support`."""

    support: Support
    keep: CellTest

    def blocks(self, kind: str, x: Input, names: Array) -> Reduction:
        return blocks_of(kind, x, names)

    def serves(self, shared: Reduction, own: Reduction, problem: Problem) -> bool:
        return refines(own.labels, shared.labels)

    def join(self, kind: str, members: Sequence[Member]) -> Reduction:
        size, heads = (
            len(members[0][2].labels),
            np.concatenate([representatives(m[2].labels) for m in members]),
        )
        return self.blocks(kind, members[0][1].x, connected(size, np.arange(len(heads)) % size, heads))


@dataclass(frozen=True, kw_only=True)
class SingleLinkage(Linkage):
    """Between variables. Each group of the partition named by `tied` stays together."""

    tied: str | None = None

    def rule(self, problem: Problem) -> "LinkRule":
        tied = getattr(problem.params, self.tied) if self.tied else None
        return LinkRule(self.kind, problem.x, self.support, self.keep, self.reduces_input, tied)

    def reduce(self, problem: Problem) -> Reduction:
        return single_linkage(self.rule(problem), problem.params, problem.job)


@dataclass(frozen=True)
class LinkRule:
    """A single linkage on one input."""

    kind: str
    source: Input
    support: Support
    keep: CellTest
    reduces_input: bool = True
    tied: Array | None = None


def single_linkage(rule: LinkRule, params: Params, job: Job) -> Reduction:
    """Link two variables when `keep` marks an entry between them. Each `tied` group stays together."""
    x, keep, tied = rule.source, rule.keep, rule.tied
    size = x.shape[-1]
    forest = new_forest(size)
    names = forest[0]
    bounds = common_interval(x, params, rule.support)
    if bounds is not None and (pairs := x.linked_pairs(*bounds)) is not None:
        join_all(forest, np.array(pairs[0], np.int64), np.array(pairs[1], np.int64))
    elif bounds is not None and isinstance(x, Dense):
        for layer in frozen(x.array.reshape(-1, size, size)):
            link(forest, layer, 0, 0, *bounds)
    elif bounds is not None and isinstance(x, Gram):
        for factor in x.factors:
            _screen(forest, job, tile_count(size), link_products, factor, *bounds)
    else:
        order = np.arange(size) if tied is None else np.argsort(tied, kind="stable")
        cuts = np.arange(size + 1) if tied is None else np.concatenate([[0], np.cumsum(np.bincount(tied))])
        spans = list(strips(cuts, x.shape, x.least_strip))
        # Reading a stored x costs less than sending it.
        job = job if isinstance(x, Gram) else replace(job, executor=None)
        _screen(forest, job, len(spans), _link_strips, x, params, keep, tied, order, spans)
        names = names[np.argsort(order)]
    return blocks_of(rule.kind, x, names, rule.reduces_input)


def _screen(forest: Array, job: Job, tiles: int, link_share: Callable[..., None], *arguments: Any) -> None:
    """`link_share(forest, share, *arguments)` on all the tiles. Of n tasks, each takes every nth tile."""
    if job.executor is None:
        return link_share(forest, job.in_time, *arguments)
    size, executor, clock = forest.shape[1], job.executor, job.clock()
    count = min(tiles, max(task_count(executor), size * size // (2 * TASK_ENTRIES)))
    tasks = [(partial(_every_nth, clock, first, count),) for first in range(count)]
    found = in_turn(executor, _joining_links, tasks, (size, link_share, arguments))
    try:
        for links in job.in_time(found):
            join_all(forest, *links.astype(np.int64))
    finally:
        clock.cancelled = True  # stops threads that have started
        found.close()


def _every_nth(job: Job, first: int, count: int, tiles: Iterable[Any]) -> Iterable[Any]:
    return job.in_time(islice(tiles, first, None, count))


def _joining_links(size: int, link_share: Callable[..., None], arguments: Task, share: Share) -> Array:
    """Fewer than `size` links, as two rows, with the same components as all those in the share."""
    forest = new_forest(size)
    link_share(forest, share, *arguments)
    joined = np.flatnonzero(forest[0] != np.arange(size))
    return np.array([joined, forest[0, joined]], np.int32)


def _link_strips(
    forest: Array,
    share: Share,
    x: Input,
    params: Params,
    keep: CellTest,
    tied: Array | None,
    order: Array,
    spans: list[tuple[int, int]],
) -> None:
    """The forest's node k is the variable `order[k]`."""
    for top, bottom in share(spans):
        tile = Blocks.tile(x.shape, order[top:bottom], order[top:])
        if tied is not None and tile.is_whole:
            size = len(order)
            links = _links(x, params, keep, Blocks.tile(x.shape, np.arange(size), np.arange(size)))
            links = links[np.ix_(order, order)]
        else:
            links = _links(x, params, keep, tile)
        if tied is not None:
            links[tied[tile.rows, None] == tied[tile.columns]] = 1
        link(forest, frozen(links), top, top, 0.0, 0.0)


@dataclass(frozen=True, kw_only=True)
class BipartiteLinkage(Linkage):
    """Between rows and columns. `by_rows` says that no cell spans two rows."""

    by_rows: bool = True

    def blocks(self, kind: str, x: Input, names: Array) -> Reduction:
        return bipartite_blocks_of(kind, x, names, self.reduces_input)

    def reduce(self, problem: Problem) -> Reduction:
        x, (height, width) = problem.x, problem.x.shape
        forest = new_forest(height + width)
        bounds = common_interval(x, problem.params, self.support)
        if bounds is not None and isinstance(x, Dense):
            link(forest, frozen(x.array), 0, height, *bounds)
        else:
            cuts = np.arange(height + 1) if self.by_rows else np.array([0, height])
            for top, bottom in strips(cuts, x.shape):
                tile = Blocks.tile(x.shape, np.arange(top, bottom), np.arange(width))
                link(forest, frozen(_links(x, problem.params, self.keep, tile)), top, height, 0.0, 0.0)
        return self.blocks(self.kind, x, forest[0])


def bipartite_blocks_of(kind: str, x: Input, names: Array, reduces_input: bool = True) -> Reduction:
    """The mask in which `names` gives the block of each row, and then of each column."""
    height = x.shape[0]
    labels, nodes, sizes = components(names)
    # A lone row or column has no entries, and comes last.
    sizes = sizes[sizes > 1]
    nodes = nodes[: sizes.sum()]
    is_row = nodes < height
    heights = np.bincount(np.repeat(np.arange(len(sizes)), sizes)[is_row], minlength=len(sizes))
    layout = Blocks(x.shape, nodes[is_row], heights, nodes[~is_row] - height, sizes - heights)
    return Reduction(kind, x, layout, labels, reduces_input)


def blocks_of(kind: str, x: Input, names: Array, reduces_input: bool = True) -> Reduction:
    """The block-diagonal mask in which `names[i]`, a number below p, names the block of i."""
    labels, members, sizes = components(names)
    return Reduction(kind, x, Blocks.square(x.shape, members, sizes), labels, reduces_input)


def common_interval(x: Input, params: Params, support: Support) -> tuple[float, float] | None:
    """The bounds, if every cell off the diagonal is the same interval."""
    region = support(nowhere(x.shape), params)
    if not isinstance(region, Intervals):
        return None
    lower, upper = region.off_diagonal
    return (
        None
        if isinstance(lower, np.ndarray) or isinstance(upper, np.ndarray)
        else (float(lower), float(upper))
    )


def strips(cuts: Array, shape: tuple[int, ...], least: int = 1) -> Iterator[tuple[int, int]]:
    """Ranges of rows of about one tile's entries, which start and end at `cuts`."""
    height = max(least, TILE_ENTRIES * shape[-2] // math.prod(shape))
    top = 0
    while top < cuts[-1]:
        bottom = int(cuts[min(int(np.searchsorted(cuts, top + height)), len(cuts) - 1)])
        yield top, bottom
        top = bottom


def _links(x: Input, params: Params, keep: CellTest, tile: Blocks) -> Array:
    marked = keep(x.take(tile), tile, params)
    return marked.reshape(tile.classes, len(tile.rows), -1).any(axis=0).astype(float)
