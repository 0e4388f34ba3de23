"""The strongest spanning tree of the links seen so far, and what a new link must beat to enter it."""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import kernel
from cse.runtime.native.union_find import kruskal

# The two ends and the strength of each link.
Edges = tuple[Array, Array, Array]


def star(size: int, strength: float) -> Edges:
    return np.zeros(size - 1, np.int64), np.arange(1, size), np.full(size - 1, strength, float)


class BottleneckTree:
    """`edges` is the maximum spanning tree of those given, which connect all nodes. It is strongest first.

    The floor of two nodes is the weakest edge on the way between them. In the order of the dendrogram's
    leaves that is the least gap between their places, and `table[k, i]` is the least of 2^k gaps from i.
    """

    def __init__(self, size: int, *edges: Edges) -> None:
        first, second, strengths = map(np.concatenate, zip(*edges))
        order = np.argsort(-strengths, kind="stable")
        merges, self.places = kruskal(size, first[order], second[order])
        chosen, gaps = order[merges[:, 0]], np.empty(size - 1)
        gaps[self.places[merges[:, 2]] - 1] = strengths[chosen]
        self.edges: Edges = first[chosen], second[chosen], strengths[chosen]
        self.least = gaps.min(initial=np.inf)
        # Each node's floor with the first leaf, which lies deep in the largest block.
        self.to_core = np.minimum.accumulate(np.append(np.inf, gaps))[self.places]
        self.table = np.tile(gaps, (max(len(gaps).bit_length(), 1), 1))
        for k in range(1, len(self.table)):
            shorter, half = self.table[k - 1], 1 << (k - 1)
            np.minimum(shorter[:-half], shorter[half:], out=self.table[k, :-half])
        self.logs = np.frexp(np.arange(size))[1].astype(np.int64) - 1

    def __reduce__(self) -> tuple[object, ...]:
        return BottleneckTree, (len(self.places), self.edges)

    def between(self, first: Array, second: Array) -> Array:
        return _all_between(self.table, self.logs, self.places[first], self.places[second])


@kernel
def floor_between(table: Array, logs: Array, one: int, other: int) -> float:
    """For the nodes at two different places."""
    start, stop = min(one, other), max(one, other)
    k = logs[stop - start]
    return min(table[k, start], table[k, stop - (1 << k)])


@kernel
def _all_between(table: Array, logs: Array, ones: Array, others: Array) -> Array:
    floors = np.empty(len(ones))
    for k in range(len(ones)):
        floors[k] = floor_between(table, logs, ones[k], others[k])
    return floors
