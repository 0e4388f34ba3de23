"""Connected components by union-find, and Kruskal's algorithm on top of it.

This is weighted quick-find: a join relabels the smaller component, so a look-up is a single read and
loops over many pairs vectorise.
"""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import inner_kernel, kernel
from cse.runtime.native.partitions import renumber_into

# Entries that are tested together before any of them is looked at alone.
CHUNK = 64
# Rows of a forest: each node's root, the next node in its component's circular list, and each root's size.
ROOT, NEXT, SIZE = range(3)


@kernel
def new_forest(size: int) -> Array:
    forest = np.empty((3, size), np.int64)
    for node in range(size):
        forest[ROOT, node], forest[NEXT, node], forest[SIZE, node] = node, node, 1
    return forest


@inner_kernel
def join(forest: Array, first: int, second: int) -> None:
    large, small = forest[ROOT, first], forest[ROOT, second]
    if large == small:
        return
    if forest[SIZE, large] < forest[SIZE, small]:
        large, small = small, large
    node = small
    for _ in range(forest[SIZE, small]):
        forest[ROOT, node] = large
        node = forest[NEXT, node]
    forest[NEXT, large], forest[NEXT, small] = forest[NEXT, small], forest[NEXT, large]
    forest[SIZE, large] += forest[SIZE, small]


def connected(size: int, first: Array, second: Array) -> Array:
    """The component of each node when `first[k]` is joined to `second[k]`, numbered by first appearance."""
    forest = new_forest(size)
    join_all(forest, np.array(first, np.int64), np.array(second, np.int64))
    return components(forest[ROOT])[0]


@kernel
def join_all(forest: Array, first: Array, second: Array) -> None:
    for k in range(len(first)):
        join(forest, first[k], second[k])


@kernel
def link(forest: Array, tile: Array, top: int, left: int, lower: float, upper: float) -> None:
    """Join node `top + i` to each later node `left + j` for which `tile[i, j]` is outside the interval."""
    component = forest[ROOT]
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
def components(roots: Array) -> tuple[Array, Array, Array]:
    """Labels by first appearance; then the members and sizes of the components, largest first."""
    size = len(roots)
    work = np.zeros((6, size + 1), np.int64)
    labels, cursors, counts, slots, members, sizes = work[0], work[1], work[2], work[3], work[4], work[5]
    count = renumber_into(roots, cursors, labels, members)
    for node in range(size):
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
        cursors[label] = slots[counts[label]]
        slots[counts[label]] += counts[label]
    for node in range(size):
        members[cursors[labels[node]]] = node
        cursors[labels[node]] += 1
    return labels[:size], members[:size], sizes[:count]


@kernel
def kruskal(size: int, first: Array, second: Array) -> tuple[Array, Array]:
    """Join the ends of each edge in turn. Returns the merges, and each node's place in the dendrogram.

    A merge is a row: its edge, the root that stays, the root that goes, and the size of the union.
    Every component that ever forms fills consecutive places, starting with its root.
    """
    forest, merges, count = new_forest(size), np.empty((size, 4), np.int64), 0
    for edge in range(len(first)):
        one, other = forest[ROOT, first[edge]], forest[ROOT, second[edge]]
        if one != other:
            join(forest, one, other)
            root = forest[ROOT, one]
            merges[count, 0], merges[count, 1] = edge, root
            merges[count, 2], merges[count, 3] = one + other - root, forest[SIZE, root]
            count += 1
    places, end = np.empty(size, np.int64), 0
    for root in range(size):
        if forest[ROOT, root] == root:
            node, end = root, end + forest[SIZE, root]
            for back in range(forest[SIZE, root]):  # the list runs from the newest member to the root
                node = forest[NEXT, node]
                places[node] = end - 1 - back
    return merges[:count], places
