"""Which edges are surely apart and which surely fused.

Take flows whose centres are equal within each cluster, and let rho be twice the root of their gap. The
solution is within rho of the centres, and its flows between clusters differ from these by df, with
sum(length * |df|^2 / radius) <= 2 * rho^2. A cluster is fused if a spanning tree of it has the spare
capacity to carry any such change.
"""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import kernel, vector_kernel
from cse.runtime.native.union_find import ROOT, join, new_forest


@kernel
def widest_forest(size: int, ends: Array, spare: Array) -> Array:
    """Rows of (child, parent, edge), leaves first. Kruskal's algorithm, on the capacities' exponents."""
    keys, starts = 2047 - ((spare.view(np.int64) >> 52) & 2047), np.zeros(2050, np.int64)
    for edge in range(len(ends)):
        keys[edge] = keys[edge] if spare[edge] > 0 else 2048
        starts[keys[edge] + 1] += 1
    for key in range(2049):
        starts[key + 1] += starts[key]
    sequence, nodes = np.empty(len(ends), np.int64), ends.astype(np.int64)
    for edge in range(len(ends)):
        sequence[starts[keys[edge]]] = edge
        starts[keys[edge]] += 1
    # A leaf has one edge left, so the exclusive or of its edges names it.
    joined, degrees, links = new_forest(size), np.zeros(size, np.int64), np.zeros(size, np.int64)
    for place in range(len(ends)):
        edge = sequence[place]
        if joined[ROOT, nodes[edge, 0]] != joined[ROOT, nodes[edge, 1]]:
            join(joined, nodes[edge, 0], nodes[edge, 1])
            for side in range(2):
                degrees[ends[edge, side]] += 1
                links[ends[edge, side]] ^= edge
    forest, count = np.empty((size, 3), np.int64), 0
    for row in range(size):
        while degrees[row] == 1:
            edge = links[row]
            above = nodes[edge, 0] + nodes[edge, 1] - row
            forest[count, 0], forest[count, 1], forest[count, 2] = row, above, edge
            degrees[row], degrees[above], links[above] = 0, degrees[above] - 1, links[above] ^ edge
            row, count = above, count + 1
    return forest[:count]


@vector_kernel
def absorb(
    forest: Array,
    ends: Array,
    flows: Array,
    spare: Array,
    residual: Array,
    labels: Array,
    gains: Array,
    wanted: float,
) -> Array:
    """For each cluster, the rho that its tree can bear; negative if it cannot carry the residual itself.

    Where that is above `wanted`, the flows take up the residual, which sums to 0 in each cluster.
    The force on a set of rows changes by at most rho * sqrt(sum(gains)).
    """
    size = len(labels)
    carried, below, masses = residual.copy(), gains.copy(), np.ones(size)
    totals, counts, bearable = np.zeros(size), np.zeros(size), np.empty(size)
    for row in range(size):
        totals[labels[row]] += gains[row]
        counts[labels[row]] += 1
        bearable[row] = np.inf
    for place in range(len(forest)):
        row, above, edge, squares = forest[place, 0], forest[place, 1], forest[place, 2], 0.0
        for k in range(carried.shape[1]):
            squares += carried[row, k] ** 2
            carried[above, k] += carried[row, k]
        below[above] += below[row]
        masses[above] += masses[row]
        # The whole cluster moves with a force, so the subtree keeps its share of that.
        label, left = labels[row], spare[edge] - np.sqrt(squares)
        share = masses[row] / counts[label]
        gain = (1 - share) * np.sqrt(below[row]) + share * np.sqrt(totals[label])
        bearable[label] = min(bearable[label], left / gain if left > 0 else -1.0)
    for place in range(len(forest)):
        row, above, edge = forest[place, 0], forest[place, 1], forest[place, 2]
        for k in range(carried.shape[1] if bearable[labels[row]] > wanted else 0):
            flows[edge, k] += carried[row, k] if ends[edge, 0] == row else -carried[row, k]
            residual[row, k] = residual[above, k] = 0.0
    return bearable


@vector_kernel
def share(
    ends: Array, radii: Array, labels: Array, owner: Array, totals: Array, carried: Array, flows: Array
) -> None:
    for edge in range(len(ends)):
        if owner[edge] >= 0:
            pair = np.uint64(owner[edge])
            share = radii[edge] / totals[pair] if totals[pair] else 0.0
            share = share if labels[ends[edge, 0]] < labels[ends[edge, 1]] else -share
            for k in range(flows.shape[1]):
                flows[edge, k] = share * carried[pair, k]
