"""The centrality of each node, in one network or in many that share a list of edges."""

from collections.abc import Collection
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from cse.errors import LimitError
from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import kernel

SUMS = ("degree", "strength", "expected_influence")
PATHS = ("closeness", "betweenness")
BRIDGES = ("bridge_strength", "bridge_expected_influence")
# Shortest paths visit every edge of a component from each of its nodes. This many visits take about a minute.
MOST_VISITS = 2e9
# Small components are searched together, and a large one from this many nodes at a time.
BUNDLE = 128
# Paths whose lengths agree to this share are equally short, whatever the order of their sums.
TIE = 1e-13


def centralities(
    ends: Array, weights: csr_array, size: int, names: Collection[str], groups: Array | None = None
) -> dict[str, csr_array]:
    """For each of `names`, a row for each row of `weights` and a column for each of `size` nodes.

    Column k of `weights` links the nodes `ends[:, k]`. The bridge measures need each node's group.
    """
    edges = np.tile(np.arange(ends.shape[1]), 2)
    incidence = csr_array((np.ones(len(edges)), (edges, ends.ravel())), (ends.shape[1], size))
    found = dict(zip(PATHS, _path_measures(ends, weights, size))) if {*PATHS} & {*names} else {}
    for name in {*names} - {*PATHS}:
        terms = weights if "influence" in name else abs(weights.sign() if name == "degree" else weights)
        if name in BRIDGES:
            assert groups is not None
            terms = csr_array(terms.multiply((groups[ends[0]] != groups[ends[1]])[None]))
        found[name] = terms @ incidence
    return {name: found[name] for name in names}


def visits(ends: Array, size: int) -> int:
    """The work of finding all shortest paths in one network."""
    labels = _components(ends, size)
    sizes = np.bincount(labels)
    return int(2 * sizes[labels[ends[0]]].sum() + 4 * sizes @ (sizes - 1))


def _components(ends: Array, size: int) -> Array:
    from scipy.sparse.csgraph import connected_components

    return connected_components(csr_array((np.ones(ends.shape[1]), ends), (size, size)), directed=False)[1]


def _path_measures(ends: Array, weights: csr_array, size: int) -> tuple[csr_array, csr_array]:
    """Closeness and betweenness. An edge is as long as the reciprocal of its size."""
    count = weights.shape[0]
    rows = [slice(*weights.indptr[k : k + 2]) for k in range(count)]
    if count * size * (2 * ends.shape[1] + 4 * size) > MOST_VISITS:
        total = 0
        for row in rows:
            if (total := total + visits(ends[:, weights.indices[row]], size)) > MOST_VISITS:
                raise LimitError(
                    "closeness and betweenness would take minutes on so large a network; "
                    "paths=False gives the other measures"
                )
    places, values = [np.empty((2, 0), int)], [np.empty((2, 0))]
    for k, row in enumerate(rows):
        links, lengths = ends[:, weights.indices[row]], 1 / np.abs(weights.data[row])
        for nodes, graph in _bundles(np.hstack([links, links[::-1]]), np.tile(lengths, 2), size):
            places.append(np.array([np.full(len(nodes), k), nodes]))
            values.append(_search(graph))
    closeness, betweenness = (
        csr_array((each, np.hstack(places)), (count, size)) for each in np.hstack(values)
    )
    return closeness / max(size - 1, 1), betweenness / 2


def _bundles(links: Array, lengths: Array, size: int) -> list[tuple[Array, csr_array]]:
    """Sets of whole components, each with its own matrix of lengths."""
    graph = csr_array((lengths, links.astype(np.int32)), (size, size))
    if size <= BUNDLE:
        return [(np.arange(size), graph)]
    linked = np.flatnonzero(np.diff(graph.indptr))
    labels = _components(links, size)[linked]
    nodes, stops = linked[np.argsort(labels, kind="stable")], np.cumsum(np.bincount(labels))
    cuts = np.unique([0, *stops[np.diff(stops // BUNDLE, prepend=0) > 0], len(nodes)])
    graph = graph[nodes][:, nodes]
    return [(nodes[a:b], graph[a:b, a:b]) for a, b in pairwise(cuts)]


def _search(graph: csr_array) -> Array:
    from scipy.sparse.csgraph import dijkstra

    size = graph.shape[0]
    measures = np.zeros((2, size))
    for first in range(0, size, BUNDLE):
        distances = dijkstra(graph, indices=np.arange(first, min(first + BUNDLE, size)))
        _count_paths(graph.indptr, graph.indices, graph.data, distances, distances.argsort(axis=1), measures)
    return measures


@kernel
def _count_paths(
    starts: Array, neighbours: Array, lengths: Array, distances: Array, orders: Array, measures: Array
) -> None:
    """Brandes' sums, given the distances from some sources. networkx's take longer than a resample's fit."""
    size = distances.shape[1]
    paths, shares = np.empty(size), np.empty(size)
    for source in range(len(distances)):
        far, order = distances[source], orders[source]
        paths[order[0]], reached, total = 1.0, 1, 0.0
        while reached < size and far[order[reached]] < np.inf:
            node = order[reached]
            paths[node] = shares[node] = 0.0
            for k in range(starts[node], starts[node + 1]):
                before = neighbours[k]
                if far[before] < far[node] and far[before] + lengths[k] <= far[node] * (1 + TIE):
                    paths[node] += paths[before]
            reached, total = reached + 1, total + far[node]
        if reached > 1:
            measures[0, order[0]] = (reached - 1) ** 2 / total
        for place in range(reached - 1, 0, -1):
            node = order[place]
            measures[1, node] += shares[node]
            each = (1 + shares[node]) / max(paths[node], 1.0)
            for k in range(starts[node], starts[node + 1]):
                before = neighbours[k]
                if far[before] < far[node] and far[before] + lengths[k] <= far[node] * (1 + TIE):
                    shares[before] += paths[before] * each
