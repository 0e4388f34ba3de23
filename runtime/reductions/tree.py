"""The maximum spanning tree of link strengths, and the strongest links, from one pass over x."""

import numpy as np

from cse.runtime.core.arrays import Array, read_only
from cse.runtime.core.problem import Job
from cse.runtime.inputs.stored import Dense
from cse.runtime.native.jit import kernel
from cse.runtime.reductions.bottleneck_tree import BottleneckTree, WeightedEdges, star
from cse.runtime.reductions.links import LinkGraph, Links
from cse.runtime.reductions.scan import Scan


@np.errstate(all="ignore")
def spanning_tree(graph: LinkGraph, job: Job) -> WeightedEdges:
    """The ends and the strength of each of the p - 1 edges, strongest first."""
    x = graph.x
    if x.shape[-1] > 1 and isinstance(x, Dense) and graph.interval:
        parents = _prim(read_only(x.array.reshape(-1, *x.shape[-2:])), *graph.interval)
        first, second = parents[1:], np.arange(1, len(parents))
        links = Links(graph, first, second, second - 1)
        strengths = links.strengths(np.full(len(first), graph.levels.lowest))
    else:
        first, second, strengths = _from_tiles(Scan(graph), job)
    order = np.argsort(-strengths, kind="stable")
    return np.minimum(first, second)[order], np.maximum(first, second)[order], strengths[order]


@np.errstate(all="ignore")
def strongest_links(graph: LinkGraph, wanted: int, job: Job) -> Array:
    """Up to `wanted` finite strengths, in descending order."""
    scan, strengths = Scan(graph), np.empty(0)

    def with_more(edges: WeightedEdges) -> Array:
        return np.sort(np.concatenate([strengths, edges[2][edges[2] < np.inf]]))[-wanted:]

    if listed := scan.listed():
        return with_more(listed)[::-1]
    for ranks in scan.rounds():
        weakest = strengths[0] if len(strengths) == wanted else graph.levels.lowest
        for edges in scan.stronger(ranks, BottleneckTree(scan.count, star(scan.count, weakest)), job):
            strengths = with_more(edges)
    return strengths[::-1]


def _from_tiles(scan: Scan, job: Job) -> WeightedEdges:
    """The tree of the tied groups. Infinite links join each variable to the first of its group."""
    listed = scan.listed()
    tree = BottleneckTree(scan.count, star(scan.count, scan.levels.lowest), *([listed] if listed else []))
    for ranks in () if listed else scan.rounds():
        tree = BottleneckTree(scan.count, tree.edges, *scan.stronger(ranks, tree, job))
    first, second, strengths = tree.edges
    heads, others = scan.members[scan.starts], np.delete(scan.members, scan.starts)
    return (
        np.concatenate([heads[scan.groups[others]], heads[first]]),
        np.concatenate([others, heads[second]]),
        np.concatenate([np.full(len(others), np.inf), strengths]),
    )


@kernel
def _prim(layers: Array, lower: float, fall: float, upper: float, rise: float) -> Array:
    """Prim's algorithm. The parent of each node in the tree rooted at 0."""
    size = layers.shape[1]
    parents, best = np.empty(size, np.int64), np.empty(size)
    for node in range(size):
        parents[node], best[node] = 0, 0.0
    newest, per_fall, per_rise = 0, 1 / fall, 1 / rise
    for _ in range(size - 1):
        best[newest] = np.nan  # in the tree: no comparison succeeds
        for layer in range(len(layers)):
            row = layers[layer, newest]
            for j in range(size):
                above = (row[j] - upper) * per_rise if row[j] > upper else 0.0
                strength = (lower - row[j]) * per_fall if row[j] < lower else above
                if strength > best[j]:
                    best[j], parents[j] = strength, newest
        strongest = -1.0
        for j in range(size):
            if best[j] > strongest:
                strongest, newest = best[j], j
    return parents
