"""Connected components, grown one link at a time."""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import kernel

CHUNK = 64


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
def join_all(forest: Array, first: Array, second: Array) -> None:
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
def components(component: Array) -> tuple[Array, Array, Array]:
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
