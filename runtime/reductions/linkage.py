"""Single-linkage thresholding: the connected components of the cells that cannot go."""

import math
from collections.abc import Iterator

import numpy as np

from cse.runtime.arrays import Array, frozen
from cse.runtime.inputs import Dense, Input
from cse.runtime.jit import kernel
from cse.runtime.layout import Blocks, nowhere
from cse.runtime.reductions.reduction import CellTest, Reduction, Support
from cse.runtime.sets.intervals import Intervals
from cse.runtime.signature import Given

TILE_ENTRIES = 1 << 16
CHUNK = 64


class Linkage(Reduction):
    """A block-diagonal mask that remembers its rule, from which a tree can be grown."""

    def __init__(self, blocks: Reduction, support: Support, keep: CellTest, tied: Array | None) -> None:
        super().__init__(blocks.kind, blocks.source, blocks.at, blocks.labels, blocks.forgets)
        self.support, self.keep, self.tied = support, keep, tied


def single_linkage(
    kind: str,
    x: Input,
    given: Given,
    support: Support,
    keep: CellTest,
    forgets: bool = True,
    tied: Array | None = None,
) -> Linkage:
    """Link two variables when `keep` marks an entry between them. Each `tied` group stays together."""
    size = x.shape[-1]
    forest = new_forest(size)
    bounds = common_interval(x, given, support)
    if bounds is not None and isinstance(x, Dense):
        for layer in frozen(x.array.reshape(-1, size, size)):
            link(forest, layer, 0, 0, *bounds)
        return Linkage(blocks_of(kind, x, forest[0], forgets), support, keep, tied)
    order = np.arange(size) if tied is None else np.argsort(tied, kind="stable")
    cuts = np.arange(size + 1) if tied is None else np.concatenate([[0], np.cumsum(np.bincount(tied))])
    for top, bottom in strips(cuts, x.shape):
        tile = Blocks.tile(x.shape, order[top:bottom], order[top:])
        if tied is not None and tile.is_whole:
            links = _links(x, given, keep, Blocks.tile(x.shape, np.arange(size), np.arange(size)))
            links = links[np.ix_(order, order)]
        else:
            links = _links(x, given, keep, tile)
        if tied is not None:
            links[tied[tile.rows, None] == tied[tile.columns]] = 1
        link(forest, frozen(links), top, top, 0.0, 0.0)
    return Linkage(blocks_of(kind, x, forest[0][np.argsort(order)], forgets), support, keep, tied)


def bipartite_linkage(
    kind: str,
    x: Input,
    given: Given,
    support: Support,
    keep: CellTest,
    forgets: bool = True,
    by_rows: bool = True,
) -> Reduction:
    """The same between rows and columns. `by_rows` says that no cell spans two rows."""
    height, width = x.shape
    forest = new_forest(height + width)
    bounds = common_interval(x, given, support)
    if bounds is not None and isinstance(x, Dense):
        link(forest, frozen(x.array), 0, height, *bounds)
    else:
        for top, bottom in strips(np.arange(height + 1) if by_rows else np.array([0, height]), x.shape):
            tile = Blocks.tile(x.shape, np.arange(top, bottom), np.arange(width))
            link(forest, frozen(_links(x, given, keep, tile)), top, height, 0.0, 0.0)
    return bipartite_blocks_of(kind, x, forest[0], forgets)


def bipartite_blocks_of(kind: str, x: Input, components: Array, forgets: bool = True) -> Reduction:
    """The mask in which `components` names the block of each row, and then of each column."""
    height = x.shape[0]
    labels, nodes, sizes = _components(components)
    # A lone row or column has no entries, and comes last.
    sizes = sizes[sizes > 1]
    nodes = nodes[: sizes.sum()]
    is_row = nodes < height
    heights = np.bincount(np.repeat(np.arange(len(sizes)), sizes)[is_row], minlength=len(sizes))
    at = Blocks(x.shape, nodes[is_row], heights, nodes[~is_row] - height, sizes - heights)
    return Reduction(kind, x, at, labels, forgets)


def blocks_of(kind: str, x: Input, components: Array, forgets: bool = True) -> Reduction:
    """The block-diagonal mask in which `components[i]`, a number below p, names the block of i."""
    labels, members, sizes = _components(components)
    return Reduction(kind, x, Blocks.square(x.shape, members, sizes), labels, forgets)


def connected(size: int, first: Array, second: Array) -> Array:
    """The component of each node when `first[k]` is joined to `second[k]`, numbered by first appearance."""
    forest = new_forest(size)
    _join_all(forest, np.array(first, np.int64), np.array(second, np.int64))
    return _components(forest[0])[0]


def common_interval(x: Input, given: Given, support: Support) -> tuple[float, float] | None:
    """The bounds, if every cell off the diagonal is the same interval."""
    region = support(nowhere(x.shape), given)
    if not isinstance(region, Intervals):
        return None
    lower, upper = region.off_diagonal
    return (
        None
        if isinstance(lower, np.ndarray) or isinstance(upper, np.ndarray)
        else (float(lower), float(upper))
    )


def strips(cuts: Array, shape: tuple[int, ...]) -> Iterator[tuple[int, int]]:
    """Ranges of rows of about one tile's entries, which start and end at `cuts`."""
    height = max(1, TILE_ENTRIES * shape[-2] // math.prod(shape))
    top = 0
    while top < cuts[-1]:
        bottom = int(cuts[min(int(np.searchsorted(cuts, top + height)), len(cuts) - 1)])
        yield top, bottom
        top = bottom


def _links(x: Input, given: Given, keep: CellTest, tile: Blocks) -> Array:
    marked = keep(x.take(tile), tile, given)
    return marked.reshape(tile.classes, len(tile.rows), -1).any(axis=0).astype(float)


@kernel
def new_forest(size: int) -> Array:
    """Rows: the component of each node, the next node of its ring, and the size of each component."""
    forest = np.empty((3, size), np.int64)
    for node in range(size):
        forest[0, node], forest[1, node], forest[2, node] = node, node, 1
    return forest


@kernel
def join(forest: Array, first: int, second: int) -> None:
    """Rename the smaller component, so that looking one up is a single read."""
    component, ring, sizes = forest[0], forest[1], forest[2]
    large, small = component[first], component[second]
    if large == small:
        return
    if sizes[large] < sizes[small]:
        large, small = small, large
    node = small
    for _ in range(sizes[small]):
        component[node] = large
        node = ring[node]
    ring[large], ring[small] = ring[small], ring[large]
    sizes[large] += sizes[small]


@kernel
def _join_all(forest: Array, first: Array, second: Array) -> None:
    for k in range(len(first)):
        join(forest, first[k], second[k])


@kernel
def link(forest: Array, tile: Array, top: int, left: int, lower: float, upper: float) -> None:
    """Join node `top + i` to each later node `left + j` for which `tile[i, j]` is outside the interval."""
    component = forest[0]
    for i in range(tile.shape[0]):
        for start in range(max(0, top + i + 1 - left), tile.shape[1], CHUNK):
            values = tile[i, start : start + CHUNK]
            others, own = component[left + start : left + start + CHUNK], component[top + i]
            found = False
            for j in range(len(values)):  # branch-free, so that it vectorises
                found |= ((values[j] < lower) | (values[j] > upper)) & (others[j] != own)
            if found:
                for j in range(len(values)):
                    if values[j] < lower or values[j] > upper:
                        join(forest, top + i, left + start + j)


@kernel
def _components(component: Array) -> tuple[Array, Array, Array]:
    """Labels by first appearance; then the members and sizes of the components, largest first."""
    size = len(component)
    work = np.zeros((6, size + 1), np.int64)
    labels, names, counts, slots, members, sizes = work[0], work[1], work[2], work[3], work[4], work[5]
    count = 0
    for node in range(size):
        if names[component[node]] == 0:
            count += 1
            names[component[node]] = count
        labels[node] = names[component[node]] - 1
        counts[labels[node]] += 1
    # A counting sort by size: `slots[k]` becomes where the next component of size k starts.
    for label in range(count):
        slots[counts[label]] += 1
    position = rank = 0
    for k in range(size, 0, -1):
        for _ in range(slots[k]):
            sizes[rank] = k
            rank += 1
        position, slots[k] = position + k * slots[k], position
    for label in range(count):
        names[label] = slots[counts[label]]
        slots[counts[label]] += counts[label]
    for node in range(size):
        members[names[labels[node]]] = node
        names[labels[node]] += 1
    return labels[:size], members[:size], sizes[:count]
