"""The strongest spanning tree of the links seen so far, and what a new link must beat to enter it."""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import kernel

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
        chosen, self.places, joins = _kruskal(size, first[order], second[order])
        chosen, gaps = order[chosen], strengths[order[joins]]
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


@kernel
def _kruskal(size: int, first: Array, second: Array) -> tuple[Array, Array, Array]:
    """The edges that join two blocks, each node's place among the leaves, and the edge in each gap."""
    work = np.empty((8, size), np.int64)
    heads, tails, sizes, nexts = work[0], work[1], work[2], work[3]
    after, chosen, places, joins = work[4], work[5], work[6], work[7]
    for node in range(size):
        heads[node], tails[node], sizes[node], nexts[node], after[node] = node, node, 1, node, 0
    count = large = 0
    for edge in range(len(first)):
        one, other = first[edge], second[edge]
        while heads[one] != one:
            one = heads[one]
        while heads[other] != other:
            other = heads[other]
        if one != other:
            large, small = (one, other) if sizes[one] >= sizes[other] else (other, one)
            nexts[tails[large]], after[tails[large]], chosen[count] = small, edge, edge
            heads[small], tails[large] = large, tails[small]
            sizes[large] += sizes[small]
            count += 1
    for place in range(size):
        places[large], joins[place] = place, after[large]
        large = nexts[large]
    return chosen[: size - 1], places, joins[: size - 1]
