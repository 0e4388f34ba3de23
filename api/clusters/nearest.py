"""The graph of nearest neighbours. It is built on the sorted distinct points, so row order cannot matter."""

import time
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from cse.clusters.incomplete import links_of
from cse.data.naming import places
from cse.data.reading import AS_GIVEN
from cse.data.tables import as_table
from cse.errors import InputError, LimitError
from cse.options import require_count
from cse.runtime.core.arrays import Array
from cse.runtime.core.memory import require_room
from cse.runtime.inputs.stored import require_all

# Distances this close, relatively, differ by rounding alone.
TIE = 1e-10
# No affinity is smaller. Its square, and that of the penalty that fuses it, are still ordinary doubles.
FAINTEST = 1e-100
# Copies of a point are linked one by one while the graph stays within either size.
FEW_ENTRIES, ENTRIES_PER_NEIGHBOUR = 1 << 20, 8
POINTS_PER_SCOUT = 64
# Ctrl-C waits for a query of the tree, so each asks for about this long.
QUERY_SECONDS = 0.1
# Half a search gives no answer at all, so it may run this long past a time limit.
GRACE_SECONDS = 5.0


def neighbours(x: Any, k: int = 10, connect: bool = True) -> scipy.sparse.csr_array:
    """Affinities exp(-d^2 / (2 mean d^2)) between each row and its `k` nearest, ties included.

    The mean is over these edges. `connect` then joins the components by their closest pairs. With
    missing cells, d^2 is summed over the columns that two rows share, and scaled up to all columns.
    """
    return neighbours_by(np.inf, x, k, connect)


def neighbours_by(deadline: float, x: Any, k: int = 10, connect: bool = True) -> scipy.sparse.csr_array:
    """`neighbours`, unless the search runs well past `deadline`."""
    require_count("k", k, 1)
    rows = np.asarray(as_table(x, AS_GIVEN, rows_are_input=True).values, np.float64)
    k, absent = min(k, len(rows) - 1), np.isnan(rows)
    if (empty := np.flatnonzero(absent.all(axis=1))).size:
        raise InputError(f"Every value is missing in {places('row', empty, None)}, which has no neighbours.")
    # A power of two changes no ratio, and keeps squares from overflowing.
    rows = np.ldexp(rows, -np.frexp(np.nanmax(np.abs(rows)))[1])
    if absent.any():
        return _of_incomplete(rows[:, ~absent.all(axis=0)], k, connect, deadline)
    points, first, place, copies = np.unique(
        rows, axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    near = _nearest(points, copies, k, deadline)
    links = (near + _bridges(points, near, deadline) if connect else near).tocoo()
    one, other = links.coords
    pairs = copies[one] * copies[other].astype(float)
    inside = copies * (copies - 1.0) / 2
    in_full = 2 * (pairs.sum() + inside.sum()) <= max(FEW_ENTRIES, ENTRIES_PER_NEIGHBOUR * k * len(rows))

    squares = np.zeros(links.nnz)
    for column in points.T:
        squares += (column[one] - column[other]) ** 2
    counted = (links.data == 1) * (pairs if in_full else 1.0)
    edges = counted.sum() + (inside.sum() if in_full else len(rows) - len(points))
    # When every neighbour is a copy, the bridges give the only scale there is.
    mean = (counted @ squares / max(edges, 1)) or squares.sum() / max(links.nnz, 1) or 1.0
    weights = kernel(squares / (2 * mean))

    if in_full:
        between = scipy.sparse.csr_array((weights, (one, other)), shape=links.shape)
        return _between_copies(between + between.T, place.ravel())
    return _through_hubs(first[one], first[other], weights * pairs, first[place.ravel()])


def _of_incomplete(rows: Array, k: int, connect: bool, deadline: float) -> scipy.sparse.csr_array:
    if len(rows) == 1:
        return scipy.sparse.csr_array((1, 1))
    one, other, squares, is_near = links_of(rows, k, connect, partial(_require_time, deadline))
    mean = squares[is_near].sum() / max(is_near.sum(), 1) or squares.sum() / max(len(squares), 1) or 1.0
    half = scipy.sparse.csr_array((kernel(squares / (2 * mean)), (one, other)), shape=(len(rows),) * 2)
    return half + half.T


def _require_time(deadline: float) -> None:
    if time.time() > deadline + GRACE_SECONDS:
        raise LimitError(
            "time_limit ran out in the search for neighbours, which is slow with many columns: "
            "use fewer, such as principal components, or pass affinities of your own"
        )


def points_of(x: Any) -> Array:
    table = as_table(x, AS_GIVEN, rows_are_input=True)
    values = np.asarray(table.values, np.float64)
    require_all("x", values, np.isfinite(values), "distances need every entry", None)
    return values


def kernel(exponents: Array) -> Array:
    return np.maximum(np.exp(-exponents), FAINTEST)


def _upper(one: Array, other: Array, size: int, mark: int) -> scipy.sparse.csr_array:
    """Each pair once, above the diagonal, with the value `mark`."""
    ends = np.minimum(one, other).astype(np.int32), np.maximum(one, other).astype(np.int32)
    return scipy.sparse.csr_array((np.ones(len(one), bool), ends), shape=(size, size)).astype(np.int8) * mark


def _query(tree: KDTree, points: Array, width: int, deadline: float) -> tuple[Array, Array]:
    """The distances to the `width` nearest, and which they are. In many dimensions each point takes long."""
    distances, found = np.empty((len(points), width)), np.empty((len(points), width), np.intp)
    first, count = 0, 16
    while first < len(points):
        _require_time(deadline)
        started, some = time.perf_counter(), slice(first, first + count)
        distances[some], found[some] = tree.query(points[some], range(1, width + 1))
        is_quick = time.perf_counter() - started < QUERY_SECONDS
        first, count = first + count, min(2 * count, 1024) if is_quick else max(count // 2, 1)
    return distances, found


def _nearest(points: Array, copies: Array, k: int, deadline: float) -> scipy.sparse.csr_array:
    """Links from each point to all those no further than its kth nearest row."""
    size, tree = len(points), KDTree(points)
    sources, targets = [np.empty(0, np.int32)], [np.empty(0, np.int32)]
    pending, width = tree.indices[copies[tree.indices] <= k], k + 2
    while len(pending) and size > 1:
        width, tied = min(width, size), []
        require_room(6, len(pending) * width, f"a graph with {width:,} neighbours or ties for each point")
        for chunk in np.array_split(pending, 1 + len(pending) * width // FEW_ENTRIES):
            distances, found = _query(tree, points[chunk], width, deadline)
            kth = np.argmax(np.cumsum(copies[found], axis=1) > k, axis=1)
            within = distances <= distances[np.arange(len(chunk)), kth, None] * (1 + TIE)
            unfinished = within[:, -1] & (width < size)
            within &= ~unfinished[:, None] & (found != chunk[:, None])
            sources.append(np.repeat(chunk, within.sum(axis=1)).astype(np.int32))
            targets.append(found[within].astype(np.int32))
            tied.append(chunk[unfinished])
        pending, width = np.concatenate(tied), 2 * width
    return _upper(np.concatenate(sources), np.concatenate(targets), size, 1)


def _bridges(points: Array, near: scipy.sparse.csr_array, deadline: float) -> scipy.sparse.csr_array:
    """The minimum spanning tree of the components, by Boruvka's rounds."""
    count, labels = connected_components(near, directed=False)
    sources, targets = [np.empty(0, int)], [np.empty(0, int)]
    while count > 1:
        one, other = _closest_outside(points, labels, count, deadline)
        sources.append(one)
        targets.append(other)
        count, joined = connected_components(_upper(labels[one], labels[other], count, 1), directed=False)
        labels = joined[labels]
    return _upper(np.concatenate(sources), np.concatenate(targets), len(points), 2)


def _closest_outside(points: Array, labels: Array, count: int, deadline: float) -> tuple[Array, Array]:
    """The shortest link out of each component but the largest. Any two labels differ in some bit.

    Searching from afar is slow, so a few scouts go first, and the triangle inequality rules out most others.
    """
    asking = np.flatnonzero(labels != np.bincount(labels).argmax())
    scouts = np.union1d(asking[::POINTS_PER_SCOUT], asking[np.unique(labels[asking], return_index=True)[1]])
    to_scout, scout = map(np.ravel, _query(KDTree(points[scouts]), points[asking], 1, deadline))
    shortest, partner = np.full(len(points), np.inf), np.zeros(len(points), int)
    best = np.full(count, np.inf)

    def search(tree: KDTree, there: Array, here: Array) -> Array:
        distances, found = map(np.ravel, _query(tree, points[here], 1, deadline))
        closer = distances < shortest[here]
        shortest[here[closer]], partner[here[closer]] = distances[closer], there[found[closer]]
        np.minimum.at(best, labels[here], distances)
        return distances

    for bit in range(int(count - 1).bit_length()):
        high = (labels >> bit) % 2 == 1
        for side in (high, ~high):
            there, reach = np.flatnonzero(~side), np.zeros(len(scouts))
            tree = KDTree(points[there], balanced_tree=False)
            reach[side[scouts]] = search(tree, there, scouts[side[scouts]])
            search(tree, there, asking[side[asking] & (reach[scout] - to_scout < best[labels[asking]])])
    order = asking[np.argsort(shortest[asking], kind="stable")]
    winners = order[np.unique(labels[order], return_index=True)[1]]
    return winners, partner[winners]


def _between_copies(between: scipy.sparse.csr_array, place: Array) -> scipy.sparse.csr_array:
    """Each copy has all the links of its point, and a link of weight 1 to each other copy."""
    graph = (between + scipy.sparse.eye_array(between.shape[0], format="csr"))[place][:, place]
    graph.setdiag(0)
    graph.eliminate_zeros()
    graph.sort_indices()
    return graph


def _through_hubs(one: Array, other: Array, weights: Array, hub: Array) -> scipy.sparse.csr_array:
    """The first copy of each point carries the links of all its copies.

    The rest are tied to it more strongly than their share of the pull, so they are fused at every penalty,
    as they are when linked one by one.
    """
    size = len(hub)
    pull = np.bincount(one, weights, size) + np.bincount(other, weights, size)
    spokes = np.flatnonzero(hub != np.arange(size))
    ties = 1 + pull[hub[spokes]] / np.bincount(hub)[hub[spokes]]
    ends = np.concatenate([one, spokes]), np.concatenate([other, hub[spokes]])
    half = scipy.sparse.csr_array((np.concatenate([weights, ties]), ends), shape=(size, size))
    return half + half.T
