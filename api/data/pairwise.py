"""Statistics of each pair of columns over the rows where both are present, with that pair's own means.

They go tile by tile, so that they hold one dense matrix, and Ctrl-C and `time_limit` are heard.
`present` is 1 where a value is present and 0 elsewhere. `counts` has the total weight of the rows that each
pair shares, and is overwritten.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from cse.data.columns import centre, gram, normal_scores, rank_codes, rooted, standardise
from cse.data.tables import Table
from cse.runtime.core.arrays import Array
from cse.runtime.core.problem import Job

# Below this share of its sum of squares, a pair's spread has lost too many digits to cancellation.
CANCELLED = 1e-4
# A tile's rows times its pairs, for products and for ranks: a fraction of a second's work.
PRODUCT_STEPS, RANK_STEPS = 1 << 31, 1 << 22
WIDEST_TILE, NARROWEST_PRODUCT = 256, 64


def mean(table: Table, present: Array, counts: Array, job: Job) -> Array:
    return table.means()


def second_moment(table: Table, present: Array, counts: Array, job: Job) -> Array:
    filled = rooted(np.where(present, table.values, 0.0), table.weights)
    return _from_products(lambda i, j: _inner(filled, i, j) / counts[i, j], len(filled), counts, job)


def covariance(table: Table, present: Array, counts: Array, job: Job) -> Array:
    centred = rooted(centre(table.values, present > 0, table.weights)[0], table.weights)
    roots = rooted(present, table.weights)

    def tile(i: slice, j: slice) -> Array:
        one, other = _sums(centred, roots, i, j)
        return (_inner(centred, i, j) - one * other / counts[i, j]) / counts[i, j]

    return _from_products(tile, len(centred), counts, job)


def correlation(table: Table, present: Array, counts: Array, job: Job) -> Array:
    """A pair gets NaN if either column is constant on the shared rows."""
    values, weights = table.values, table.weights
    unit, sd = standardise(values, present > 0, weights)
    squared, roots = np.square(unit), rooted(present, weights)

    def tile(i: slice, j: slice) -> Array:
        sums, squares = _sums(unit, roots, i, j), _sums(squared, present, i, j)
        spreads = squares - sums * sums / counts[i, j]
        result = (_inner(unit, i, j) - sums[0] * sums[1] / counts[i, j]) / np.sqrt(spreads[0] * spreads[1])
        doubtful = (spreads <= CANCELLED * squares).any(axis=0) & (sd[i, None] > 0) & (sd[j] > 0)
        for row, column in in_time(job, np.argwhere(doubtful)):
            both = [i.start + row, j.start + column]
            shared = present[:, both].all(axis=1)
            own = None if weights is None else weights[shared]
            pair, pair_sd = standardise(values[:, both][shared], None, own)
            result[row, column] = pair[:, 0] @ pair[:, 1] if pair_sd.all() else np.nan
        return result

    return _from_products(tile, len(values), counts, job)


def of_normal_scores(table: Table, present: Array, counts: Array, job: Job) -> Array:
    scores = replace(table, values=normal_scores(table.values, table.weights))
    return correlation(scores, present, counts, job)


def spearman(table: Table, present: Array, counts: Array, job: Job) -> Array:
    from cse.data.rank_kernels import spearman_rho

    return _from_ranks(spearman_rho, table, counts, job)


def kendall(table: Table, present: Array | None, counts: Array, job: Job) -> Array:
    from cse.data.rank_kernels import kendall_tau_b

    return _from_ranks(kendall_tau_b, table, counts, job)


def _from_ranks(kernel: Callable[..., None], table: Table, out: Array, job: Job) -> Array:
    values = table.values
    weights = np.ones(len(values), np.int64) if table.weights is None else table.weights
    rows, size = values.shape
    codes, width = np.empty((size, rows), np.int64), max(RANK_STEPS // rows, 1)
    for left in in_time(job, range(0, size, step := max(width // 16, 1))):
        codes[left : left + step] = rank_codes(values[:, left : left + step])
    stretches = ((i, start) for i in range(size) for start in range(0, i, width))
    for i, start in in_time(job, stretches):
        if start == 0:
            order = np.argsort(codes[i])[np.count_nonzero(codes[i] == 0) :]
        kernel(codes, weights, i, order, start, min(start + width, i), out)
    np.fill_diagonal(out, 1)
    return out


def _from_products(tile: Callable[..., Array], rows: int, out: Array, job: Job) -> Array:
    side = min(max(math.isqrt(PRODUCT_STEPS // rows), NARROWEST_PRODUCT), WIDEST_TILE)
    strips = [slice(left, left + side) for left in range(0, len(out), side)]
    for i, j in in_time(job, ((i, j) for k, i in enumerate(strips) for j in strips[: k + 1])):
        entries = tile(i, j)
        out[j, i] = entries.T
        out[i, j] = np.where(np.tri(len(entries), dtype=bool), entries, entries.T) if i == j else entries
    return out


def _inner(values: Array, i: slice, j: slice) -> Array:
    return gram(values[:, i]) if i == j else values[:, i].T @ values[:, j]


def _sums(values: Array, present: Array, i: slice, j: slice) -> Array:
    """For each pair, the sum of its first column and of its second."""
    first = values[:, i].T @ present[:, j]
    return np.stack([first, first.T if i == j else present[:, i].T @ values[:, j]])


def in_time(job: Job, steps: Iterable[Any]) -> Iterator[Any]:
    return job.in_time(steps, "the statistic was computed for every pair of columns")
