"""Neighbours among rows with missing cells. No tree serves such distances, so every pair is compared."""

from collections.abc import Callable, Iterator

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from cse.errors import InputError
from cse.runtime.core.arrays import Array

STRIP_ENTRIES = 1 << 20
# Squared distances come from inner products, and so differ by this share of the rows' size from rounding.
TIE = 1e-12
# Ties may give a row this many times its neighbours. Rows with few cells can be tied with most others.
MOST_TIES = 8


def links_of(rows: Array, k: int, connect: bool, watch: Callable[[], None]) -> tuple[Array, ...]:
    """The two ends of each link, its squared length, and whether it is a near one or a bridge.

    A squared distance is the sum over the columns that two rows share, scaled up to all columns.
    """
    size, seen = len(rows), ~np.isnan(rows)
    values, weights = np.where(seen, rows - np.nanmean(rows, axis=0), 0.0), seen.astype(float)
    sizes = np.hstack([values**2, weights, -2 * values]), np.hstack([weights, values**2, values])
    tie = TIE * rows.shape[1] * sizes[0][:, : rows.shape[1]].max()

    def strips(asking: Array) -> Iterator[tuple[Array, Array]]:
        for some in np.array_split(asking, min(1 + len(asking) * size // STRIP_ENTRIES, len(asking))):
            watch()
            shared = weights[some] @ weights.T
            squares = np.abs(sizes[0][some] @ sizes[1].T) * rows.shape[1] / np.maximum(shared, 1)
            squares[shared == 0] = squares[np.arange(len(some)), some] = np.inf
            yield some, np.where(squares > tie, squares, 0.0)

    found, most = [], min(MOST_TIES * k, size - 1)
    for some, squares in strips(np.arange(size)):
        closest = np.argpartition(squares, most - 1, axis=1)[:, :most]
        squares = np.take_along_axis(squares, closest, axis=1)
        kth = np.partition(squares, k - 1, axis=1)[:, [k - 1]]
        row, place = np.nonzero((squares <= kth + tie) & np.isfinite(squares))
        found.append((some[row], closest[row, place], squares[row, place]))
    near = sum(len(each[0]) for each in found)
    while True:
        one, other, lengths = map(np.concatenate, zip(*found))
        graph = scipy.sparse.coo_array((np.ones(len(one)), (one, other)), (size, size))
        count, labels = connected_components(graph, directed=False)
        if count == 1 or not connect:
            break
        found.append(_bridges(strips, labels))
    ends = np.minimum(one, other), np.maximum(one, other)
    firsts = np.unique(ends[0] * size + ends[1], return_index=True)[1]
    return ends[0][firsts], ends[1][firsts], lengths[firsts], firsts < near


def _bridges(
    strips: Callable[[Array], Iterator[tuple[Array, Array]]], labels: Array
) -> tuple[Array, Array, Array]:
    """The shortest link out of each component but the largest."""
    found = []
    for some, squares in strips(np.flatnonzero(labels != np.bincount(labels).argmax())):
        squares[labels[some, None] == labels] = np.inf
        found.append((some, squares.argmin(axis=1), squares.min(axis=1)))
    one, other, lengths = map(np.concatenate, zip(*found))
    order = np.argsort(lengths, kind="stable")
    best = order[np.unique(labels[one[order]], return_index=True)[1]]
    if np.isinf(lengths[best]).any():
        raise InputError(
            "the observed cells fall into groups that share no row or column, so there is no distance "
            "between those. Fit each group by itself, or pass affinities of your own."
        )
    return one[best], other[best], lengths[best]
