"""The maximum spanning tree of the links seen so far, and the strength that a new link must beat."""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import kernel
from cse.runtime.native.union_find import kruskal

# The two ends and the strength of each link.
WeightedEdges = tuple[Array, Array, Array]


def star(size: int, strength: float) -> WeightedEdges:
    return np.zeros(size - 1, np.int64), np.arange(1, size), np.full(size - 1, strength, float)


class BottleneckTree:
    """`edges` is the maximum spanning tree of those given, which connect all nodes. It is strongest first.

    The bottleneck of two nodes is the weakest edge on the path between them; only a stronger link between
    them can change the tree. With the nodes in the dendrogram's order, that is the smallest merge height
    between their places. A sparse table finds it at once: `table[k, i]` is the least of 2^k heights from i.
    """

    def __init__(self, size: int, *edges: WeightedEdges) -> None:
        first, second, strengths = map(np.concatenate, zip(*edges))
        order = np.argsort(-strengths, kind="stable")
        merges, self.places = kruskal(size, first[order], second[order])
        chosen, heights = order[merges[:, 0]], np.empty(size - 1)
        heights[self.places[merges[:, 2]] - 1] = strengths[chosen]
        self.edges: WeightedEdges = first[chosen], second[chosen], strengths[chosen]
        self.least = heights.min(initial=np.inf)
        # Each node's bottleneck to the first leaf. The lesser of two bounds the pair's own from below.
        self.to_first = np.minimum.accumulate(np.append(np.inf, heights))[self.places]
        self.table = np.tile(heights, (max(len(heights).bit_length(), 1), 1))
        for k in range(1, len(self.table)):
            shorter, half = self.table[k - 1], 1 << (k - 1)
            np.minimum(shorter[:-half], shorter[half:], out=self.table[k, :-half])
        self.logs = np.frexp(np.arange(size))[1].astype(np.int64) - 1

    def __reduce__(self) -> tuple[object, ...]:
        return BottleneckTree, (len(self.places), self.edges)

    def between(self, first: Array, second: Array) -> Array:
        return _all_between(self.table, self.logs, self.places[first], self.places[second])


@kernel
def bottleneck(table: Array, logs: Array, one: int, other: int) -> float:
    """For the nodes at two different places."""
    start, stop = min(one, other), max(one, other)
    k = logs[stop - start]
    return min(table[k, start], table[k, stop - (1 << k)])


@kernel
def _all_between(table: Array, logs: Array, ones: Array, others: Array) -> Array:
    found = np.empty(len(ones))
    for k in range(len(ones)):
        found[k] = bottleneck(table, logs, ones[k], others[k])
    return found
