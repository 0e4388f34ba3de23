"""From a model to the kernels' arrays."""

from functools import partial

import numpy as np

from cse.errors import InputError
from cse.runtime.core.arrays import Array, Values, read_only
from cse.runtime.core.convex import ConvexSet
from cse.runtime.core.design import Design
from cse.runtime.native.simd import LANES
from cse.runtime.parallel.threads import in_chunks
from cse.runtime.sets.balls import EuclideanBalls
from cse.runtime.sets.intervals import Intervals
from cse.runtime.solvers.regression import state as at
from cse.runtime.solvers.regression.columns import PANEL, all_products, first_copies, sparse_lengths, survey
from cse.runtime.solvers.regression.state import Cells, Columns, Work

FIRST_CAPACITY = 128
# From this many entries on, the first pass repays starting threads.
THREADED_ENTRIES = 1 << 20
# The coarse copy and the cache take at most this share of the design's memory, less what is kept for each
# entry of eta and of theta; or else so many bytes.
CACHE_SHARE, ROW_BYTES, COLUMN_BYTES, SMALL_BYTES = 0.9, 200, 500, 1 << 21
# A working set seldom has more features than this for each row.
FEATURES_PER_ROW = 20
# Centring a product afterwards loses the digits by which a column's mean exceeds its spread.
FARTHEST_MEAN = 1e5

_NO_DENSE = {kind: read_only(np.empty((0, 0), kind)) for kind in (np.float64, np.float32)}
_NO_SPARSE = read_only(np.empty(0)), read_only(np.empty(0, np.int32)), read_only(np.empty(0, np.int64))
NO_MATRIX = np.empty((0, 0))


def columns_of(design: Design, responses: int, is_symmetric: bool) -> Columns:
    """One pass over the design. A dense one gets a coarse copy, unless many responses share each product."""
    matrix, (size, width) = design.matrix, design.matrix.shape
    (centres, lengths), is_cached = np.zeros((2, width + 1)), isinstance(matrix, np.ndarray)
    has_coarse = is_cached and not is_symmetric and responses < max(8, width / 8)
    coarse = np.empty((width * has_coarse, -(-size // LANES) * LANES), np.int16)
    dense, sparse, by_rows = dict(_NO_DENSE), _NO_SPARSE, is_cached and matrix.flags.c_contiguous
    if is_cached:
        stored = dense[matrix.dtype.type] = read_only(np.ascontiguousarray(matrix if by_rows else matrix.T))
        work = partial(survey, stored, by_rows, design.has_intercept, centres, lengths, coarse)
        in_chunks(work, width, width if matrix.size < THREADED_ENTRIES else -(-width // (4 * PANEL)) * PANEL)
    else:
        parts = zip((matrix.data, matrix.indices, matrix.indptr), _NO_SPARSE)
        data, indices, starts = (read_only(np.ascontiguousarray(part, like.dtype)) for part, like in parts)
        sparse = data, indices, starts
        sparse_lengths(data, starts, lengths)
    if not np.isfinite(lengths.sum()):
        design.require_finite()
        raise InputError("the design has entries so large that their squares overflow; rescale its columns")
    lengths[width] = size**0.5
    factors = 1.0 * (lengths > 0)
    if design.scale is not None:
        factors[:width] /= design.scale
    is_far = bool(np.any(np.abs(centres) * size**0.5 * (lengths > 0) > FARTHEST_MEAN * lengths))
    noise = (1e-12 * lengths + (0.0 if is_far else 1e-14 * size**0.5) * np.abs(centres)) * factors
    # Memory that is never written costs nothing, so the cache is as large as it may ever be.
    taken = coarse.nbytes + (ROW_BYTES * size + COLUMN_BYTES * width) * responses
    spare = max(SMALL_BYTES, CACHE_SHARE * matrix.nbytes - taken) // (8 * size) if is_cached else 0
    cache = np.empty((width + 1 if is_far else min(int(spare), width + 1, FEATURES_PER_ROW * size), size))
    lists = np.empty(width + 1, np.int64), np.full(width + 1, -1)
    norms = lengths * factors
    return Columns(
        dense[np.float64],
        dense[np.float32],
        sparse,
        by_rows,
        centres,
        factors,
        norms,
        noise,
        coarse,
        cache,
        *lists,
    )


def duplicates_of(columns: Columns) -> tuple[Array, Array]:
    """The sparse columns that repeat another, and those others. Counts of rare words have very many."""
    width, size = len(columns.sparse[2]) - 1, round(columns.norms[-1] ** 2)
    if width < 1:
        return np.empty(0, int), np.empty(0, int)
    keys = np.empty((1, width + 1))
    all_products(columns, np.random.default_rng(0).random((1, size)), keys)
    firsts = first_copies(columns.sparse, np.argsort(keys[0, :-1]), keys[0])
    copies = np.flatnonzero((firsts != np.arange(width)) & (columns.factors[firsts] == columns.factors[:-1]))
    return copies, firsts[copies]


class Coefficients:
    """The way from theta's flat entries to the kernels' coefficients, and back."""

    def __init__(self, width: int, responses: int, has_intercept: bool, is_symmetric: bool) -> None:
        self.width, self.responses, self.count = width, responses, responses * (width + 1)
        self.has_intercept, self.is_symmetric = has_intercept, is_symmetric
        self.intercepts = np.arange(width, self.count, width + 1)

    def spread(self, values: Values, intercept: float, mirror: float) -> Array:
        """In a symmetric theta, a coefficient above the diagonal pays for its mirror image too."""
        table = np.empty((self.responses, self.width + 1))
        table[:, :-1] = np.reshape(values, (self.width, -1)).T if np.ndim(values) else values
        table[:, -1] = intercept
        if self.is_symmetric:
            table[np.tril_indices(self.width, -1)] *= 2
            table[np.triu_indices(self.width, 1)] = mirror
        return table.reshape(-1)

    def entries(self, values: Array) -> Array:
        """Flat like theta. Mirror images each get their coefficient's value."""
        table = values.reshape(self.responses, -1)[:, :-1]
        return (
            np.where(np.tri(self.width, dtype=bool), table, table.T) if self.is_symmetric else table.T
        ).ravel()

    def bounds(self, support: ConvexSet, shift: Values) -> Array:
        """Of C plus `shift`. A coefficient that does not exist is held at 0 by an infinite penalty."""
        bounds, edge = np.zeros((3, self.count)), 0.0 if self.has_intercept else np.inf
        lower, upper = next(
            (each.bounds for each in support.basic_sets() if isinstance(each, Intervals)), (0, 0)
        )
        bounds[at.LOWER] = self.spread(lower + shift, -edge, -np.inf)
        bounds[at.UPPER] = self.spread(upper + shift, edge, np.inf)
        if balls := _balls_of(support):
            bounds[at.RADIUS, : len(balls.radii)] = balls.radii
        return bounds

    def cells(self, support: ConvexSet) -> Cells:
        count, twins = self.count, np.empty(0, np.int64)
        members, starts = np.arange(count), np.arange(count + 1)
        if balls := _balls_of(support):
            owners = self.spread(balls.cells, 0, 0).astype(np.int64)
            owners[self.intercepts] = len(balls.radii) + np.arange(self.responses)
            members, starts = np.argsort(owners, kind="stable"), np.append(0, np.cumsum(np.bincount(owners)))
        if self.is_symmetric:
            response, feature = np.divmod(members, self.width + 1)
            twins = np.where(feature < response, feature * (self.width + 1) + response, -1)
        ridge, z, doubt, excess = np.zeros((4, count))
        slots, violators = np.full(count, -1), np.empty(count + 8, np.int64)
        return Cells(
            members,
            starts,
            bool(balls),
            twins,
            np.zeros((3, count)),
            ridge,
            z,
            doubt,
            slots,
            violators,
            excess,
        )


def _balls_of(support: ConvexSet) -> EuclideanBalls | None:
    return next((each for each in support.basic_sets() if isinstance(each, EuclideanBalls)), None)


def empty_work(count: int) -> Work:
    hessian, factor = np.empty((2, *[min(FIRST_CAPACITY, count)] * 2))
    slots = np.empty((at.VALUE_ROWS, count)), np.empty((at.INDEX_ROWS, count), np.int64)
    return Work(
        *slots, hessian, factor, np.empty((0, 0, 0)), np.zeros(at.COUNTS, np.int64), np.zeros(at.NUMBERS)
    )
