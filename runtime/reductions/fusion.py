"""Fusion: under `permutations`, rows that are close and tied alike to the rest may be averaged.

A set F passes if for all i and j in it, with r the radii of the edges,
dual_norm(x_i - x_j) <= size(F) * r_ij - sum over k outside F of abs(r_ik - r_jk).
The sets tried are those of the single-linkage tree of the affinities.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse

from cse.runtime.core.arrays import Array
from cse.runtime.core.layout import whole
from cse.runtime.core.problem import Problem
from cse.runtime.native.jit import kernel
from cse.runtime.native.partitions import renumber
from cse.runtime.native.union_find import kruskal
from cse.runtime.reductions.reduction import Reducer, Reduction, Support
from cse.runtime.sets.flows import Flows
from cse.runtime.solvers.clustering import kernels
from cse.runtime.solvers.clustering.edges import Edges

# The test is only sufficient, so past this many steps the solver is left to find the rest.
BUDGET = 200_000_000


class Fusion(Reduction):
    @cached_property
    def x(self) -> Array:
        rows = self.source.dense().reshape(len(self.labels), -1)
        return kernels.means(rows, np.ones(len(rows)), self.labels)[0][self.labels].reshape(self.source.shape)


@dataclass(frozen=True, kw_only=True)
class Fuser(Reducer):
    support: Support

    def reduce(self, problem: Problem) -> Reduction:
        x, layout = problem.x, whole(problem.x.shape)
        flows = self.support(layout, problem.params)
        assert isinstance(flows, Flows)
        edges = flows.edges
        if edges.candidates is None:
            edges.candidates = _candidates(edges, flows.radii if flows.radii.any() else edges.weights)
        labels = _fused(flows.rows(x.take(layout)), flows.radii, flows.order, *edges.candidates)
        layout.fused = renumber(labels[edges.rank])[0]
        return Fusion(self.kind, x, layout, layout.fused)


def _candidates(edges: Edges, strengths: Array) -> tuple[Array, ...]:
    """The dendrogram's order of rows, its inverse and its merges; then each row's neighbours and edges."""
    numbers = np.tile(np.arange(1, edges.size + 1, dtype=np.int32), 2)
    places = edges.ends.T.ravel().astype(np.int32), edges.ends.T[::-1].ravel().astype(np.int32)
    around = scipy.sparse.csr_array((numbers, places), edges.space)
    heads, tails = edges.ends[np.argsort(-strengths)].T.astype(np.int64, order="C")
    merges, leaves = kruskal(edges.space[0], heads, tails)
    return np.argsort(leaves), leaves, merges, around.indptr, around.indices, around.data - 1


@kernel
def _fused(
    x: Array,
    radii: Array,
    order: float,
    sequence: Array,
    places: Array,
    merges: Array,
    starts: Array,
    neighbours: Array,
    numbers: Array,
) -> Array:
    """Label each row by the largest set around it that passes the test."""
    labels, done, own = np.arange(len(x)), np.zeros(len(x), np.bool_), np.zeros(len(x))
    steps = 0
    for candidate in range(len(merges) - 1, -1, -1):
        root, size = merges[candidate, 1], merges[candidate, 3]
        first, stop = places[root], places[root] + size
        passes = not done[root] and size <= starts[root + 1] - starts[root] + 1
        for a in range(first, stop - 1):
            if not passes:
                break
            i, outward = sequence[a], 0.0
            for entry in range(starts[i], starts[i + 1]):
                own[neighbours[entry]] = radii[numbers[entry]]
                outward += 0.0 if first <= places[neighbours[entry]] < stop else radii[numbers[entry]]
            for b in range(a + 1, stop):
                j, distance = sequence[b], 0.0
                for k in range(x.shape[1]):
                    apart = abs(x[i, k] - x[j, k])
                    distance = (
                        max(distance, apart)
                        if order == 1
                        else distance + (apart * apart if order == 2 else apart)
                    )
                margin = size * own[j] - (np.sqrt(distance) if order == 2 else distance)
                if margin >= 0 and size < len(x):
                    margin -= outward
                    for entry in range(starts[j], starts[j + 1]):
                        k = neighbours[entry]
                        margin -= (
                            0.0 if first <= places[k] < stop else abs(own[k] - radii[numbers[entry]]) - own[k]
                        )
                    steps += starts[j + 1] - starts[j]
                passes = margin >= 0 and steps < BUDGET
                if not passes:
                    break
            for entry in range(starts[i], starts[i + 1]):
                own[neighbours[entry]] = 0
        for a in range(first, stop if passes else first):
            labels[sequence[a]], done[sequence[a]] = root, True
    return labels
