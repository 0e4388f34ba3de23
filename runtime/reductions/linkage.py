"""Single-linkage thresholding: the connected components of the cells that cannot go."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from cse.runtime.core.arrays import Array, read_only
from cse.runtime.core.layout import Blocks, nowhere
from cse.runtime.core.problem import Job, Problem
from cse.runtime.core.signature import Params
from cse.runtime.inputs.gram import Gram
from cse.runtime.inputs.stored import Dense, Input
from cse.runtime.native.jit import kernel
from cse.runtime.native.partitions import refines, representatives
from cse.runtime.native.union_find import ROOT, components, connected, join_all, link, new_forest
from cse.runtime.parallel.workers import Task, in_turn, task_count
from cse.runtime.reductions.reduction import BlockReduction, CellTest, Member, Reducer, Reduction, Support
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

    def blocks(self, kind: str, x: Input, roots: Array) -> Reduction:
        """The mask in which `roots[i]`, a number below their count, names the block of node i."""
        return self.of_components(kind, x, *components(roots))

    def of_components(self, kind: str, x: Input, labels: Array, members: Array, sizes: Array) -> Reduction:
        return BlockReduction(kind, x, Blocks.square(x.shape, members, sizes), labels, self.reduces_input)

    def common_interval(self, x: Input, params: Params) -> tuple[float, float] | None:
        """The bounds, if every cell off the diagonal is the same interval."""
        region = self.support(nowhere(x.shape), params)
        if not isinstance(region, Intervals):
            return None
        lower, upper = region.off_diagonal
        varies = isinstance(lower, np.ndarray) or isinstance(upper, np.ndarray)
        return None if varies else (float(lower), float(upper))

    def links(self, x: Input, params: Params, tile: Blocks) -> Array:
        """A matrix for the tile: 1 where an entry of any class must stay, and 0 elsewhere."""
        kept = self.keep(x.take(tile), tile, params)
        return kept.reshape(tile.classes, len(tile.rows), -1).any(axis=0).astype(float)

    def serves(self, shared: Reduction, own: Reduction, problem: Problem) -> bool:
        return refines(own.labels, shared.labels)

    def join(self, kind: str, members: Sequence[Member]) -> Reduction:
        size = len(members[0][2].labels)
        heads = np.concatenate([representatives(own.labels) for _, _, own in members])
        return self.blocks(kind, members[0][1].x, connected(size, np.arange(len(heads)) % size, heads))


@dataclass(frozen=True, kw_only=True)
class SingleLinkage(Linkage):
    """Between variables. Each group of the partition named by `tied` stays together."""

    tied: str | None = None

    def tied_groups(self, params: Params) -> Array | None:
        return vars(params)[self.tied] if self.tied else None

    def reduce(self, problem: Problem) -> Reduction:
        x, params, job, size = problem.x, problem.params, problem.job, problem.x.shape[-1]
        bounds = self.common_interval(x, params)
        if bounds is not None and isinstance(x, Dense):
            return self.of_components(
                self.kind, x, *_components_outside(read_only(x.array.reshape(-1, size, size)), *bounds)
            )
        forest = new_forest(size)
        roots = forest[ROOT]
        if bounds is not None and (pairs := x.linked_pairs(*bounds)) is not None:
            join_all(forest, np.array(pairs[0], np.int64), np.array(pairs[1], np.int64))
        elif bounds is not None and isinstance(x, Gram):
            for factor in x.factors:
                _screen(forest, job, tile_count(size), link_products, factor, *bounds)
        else:
            groups = np.arange(size) if (tied := self.tied_groups(params)) is None else tied
            order, cuts = np.argsort(groups, kind="stable"), np.append(0, np.cumsum(np.bincount(groups)))
            spans = list(strips(cuts, x.shape, x.least_strip))
            # Reading a stored x costs less than sending it.
            job = job if isinstance(x, Gram) else replace(job, executor=None)
            _screen(forest, job, len(spans), _link_strips, self, x, params, order, spans)
            roots = roots[np.argsort(order)]
        return self.blocks(self.kind, x, roots)


@kernel
def _components_outside(layers: Array, lower: float, upper: float) -> tuple[Array, Array, Array]:
    forest, origin = new_forest(layers.shape[1]), np.int64(0)  # a literal would compile `link` once more
    for layer in range(len(layers)):
        link(forest, layers[layer], origin, origin, lower, upper)
    return components(forest[ROOT])


def _screen(forest: Array, job: Job, tiles: int, link_share: Callable[..., None], *arguments: Any) -> None:
    """Run `link_share(forest, share, *arguments)` over all tiles. Each of n tasks takes every nth tile."""
    if job.executor is None:
        return link_share(forest, job.in_time, *arguments)
    size, executor, clock = forest.shape[1], job.executor, job.clock()
    count = min(tiles, max(task_count(executor), size * size // (2 * TASK_ENTRIES)))
    tasks = [(partial(_every_nth, clock, first, count),) for first in range(count)]
    found = in_turn(executor, _spanning_links, tasks, (size, link_share, arguments))
    try:
        for links in job.in_time(found):
            join_all(forest, *links.astype(np.int64))
    finally:
        clock.cancelled = True  # stops threads that have started
        found.close()


def _every_nth(job: Job, first: int, count: int, tiles: Iterable[Any]) -> Iterable[Any]:
    return job.in_time(islice(tiles, first, None, count))


def _spanning_links(size: int, link_share: Callable[..., None], arguments: Task, share: Share) -> Array:
    """A spanning forest of the links in one task's tiles, as two rows: small enough to send back."""
    forest = new_forest(size)
    link_share(forest, share, *arguments)
    joined = np.flatnonzero(forest[ROOT] != np.arange(size))
    return np.array([joined, forest[ROOT, joined]], np.int32)


def _link_strips(
    forest: Array, share: Share, reducer: SingleLinkage, x: Input, params: Params, order: Array, spans: list
) -> None:
    """The forest's node k is the variable `order[k]`. Each span is a range of nodes."""
    tied = reducer.tied_groups(params)
    for top, bottom in share(spans):
        tile = Blocks.tile(x.shape, order[top:bottom], order[top:])
        if tied is not None and tile.is_whole:  # a whole layout is read in the order of x
            everything = Blocks.tile(x.shape, np.arange(len(order)), np.arange(len(order)))
            links = reducer.links(x, params, everything)[np.ix_(order, order)]
        else:
            links = reducer.links(x, params, tile)
        if tied is not None:
            links[tied[tile.rows, None] == tied[tile.columns]] = 1
        link(forest, read_only(links), top, top, 0.0, 0.0)


@dataclass(frozen=True, kw_only=True)
class BipartiteLinkage(Linkage):
    """Between rows and columns. `by_rows` says that no cell spans two rows."""

    by_rows: bool = True

    def of_components(self, kind: str, x: Input, labels: Array, members: Array, sizes: Array) -> Reduction:
        """The nodes are the rows, and then the columns."""
        height = x.shape[0]
        # A lone row or column has no entries, and comes last.
        sizes = sizes[sizes > 1]
        nodes = members[: sizes.sum()]
        is_row = nodes < height
        heights = np.bincount(np.repeat(np.arange(len(sizes)), sizes)[is_row], minlength=len(sizes))
        layout = Blocks(x.shape, nodes[is_row], heights, nodes[~is_row] - height, sizes - heights)
        return BlockReduction(kind, x, layout, labels, self.reduces_input)

    def reduce(self, problem: Problem) -> Reduction:
        x, (height, width) = problem.x, problem.x.shape
        forest = new_forest(height + width)
        bounds = self.common_interval(x, problem.params)
        if bounds is not None and isinstance(x, Dense):
            link(forest, read_only(x.array), 0, height, *bounds)
        else:
            cuts = np.arange(height + 1) if self.by_rows else np.array([0, height])
            for top, bottom in strips(cuts, x.shape):
                tile = Blocks.tile(x.shape, np.arange(top, bottom), np.arange(width))
                link(forest, read_only(self.links(x, problem.params, tile)), top, height, 0.0, 0.0)
        return self.blocks(self.kind, x, forest[ROOT])


def strips(cuts: Array, shape: tuple[int, ...], least: int = 1) -> Iterator[tuple[int, int]]:
    """Ranges of rows of about one tile's entries, which start and end at `cuts`."""
    height = max(least, TILE_ENTRIES * shape[-2] // math.prod(shape))
    top = 0
    while top < cuts[-1]:
        bottom = int(cuts[min(int(np.searchsorted(cuts, top + height)), len(cuts) - 1)])
        yield top, bottom
        top = bottom
