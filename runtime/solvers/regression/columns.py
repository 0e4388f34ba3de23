"""Products with the design, which is read in place."""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native import simd
from cse.runtime.native.jit import inlined, inner_kernel, vector_kernel
from cse.runtime.solvers.regression.state import Columns

# What a unit entry becomes in 16 bits.
COARSE_UNIT = 32000.0
# The first pass takes columns in multiples of PANEL, about so many entries at a time, and turns them in
# strips of so many rows.
PANEL, PANEL_ENTRIES, STRIP_ROWS = 64, 1 << 16, 96
GRAM_ROWS = 256
# Single precision is widened this many entries at a time.
STRIP_ENTRIES = 1 << 16
# From this many multiplications on, a product of matrices repays a call of BLAS.
BLAS_WORK = 1 << 15
# From this many, so does a product with a vector, by the threads of BLAS.
THREADED_WORK = 1 << 19


@inlined
def dot(first: Array, second: Array, size: int) -> float:
    total = 0.0
    for i in range(size):
        total += first[i] * second[i]
    return total


@inlined
def add_multiple(target: Array, factor: float, source: Array, size: int) -> None:
    for i in range(size):
        target[i] += factor * source[i]


@inlined
def fill(target: Array, value: float, size: int) -> None:
    for i in range(size):
        target[i] = value


@inlined
def copy(target: Array, source: Array, size: int) -> None:
    for i in range(size):
        target[i] = source[i]


@vector_kernel
def survey(
    matrix: Array,
    by_rows: bool,
    is_centred: bool,
    centres: Array,
    lengths: Array,
    coarse: Array,
    start: int,
    stop: int,
) -> None:
    """The means and lengths of these columns, and their rows of `coarse` if it has any.

    A panel of columns at a time, which is still in the processor's cache when it is read again.
    """
    size = matrix.shape[0 if by_rows else 1]
    panel = max(PANEL, PANEL_ENTRIES // size // PANEL * PANEL) if by_rows else 1
    strip, tile = np.zeros((STRIP_ROWS, PANEL), np.float32), np.empty((simd.LANES, STRIP_ROWS), np.float32)
    units = np.empty(panel)
    for left in range(start, stop, panel):
        count, means, squares = min(panel, stop - left), centres[left:], lengths[left:]
        _add_moments(matrix, by_rows, left, count, means, squares)
        for j in range(count):
            mean = means[j] / size
            centre, spread = (
                mean + (matrix[0, left + j] if by_rows else matrix[left, 0]),
                squares[j] - size * mean**2,
            )
            means[j], squares[j] = (
                centre * is_centred,
                np.sqrt(abs(spread) + (0.0 if is_centred else size * centre**2)),
            )
            units[j] = COARSE_UNIT / squares[j] if squares[j] > 0 else 0.0
        if len(coarse) and not by_rows:
            source, target = matrix[left], coarse[left]
            for i in range(size):
                target[i] = np.int16(np.int32(np.rint((source[i] - means[0]) * units[0])))
            target[size:] = 0
        for first in range(0, count if len(coarse) and by_rows else 0, PANEL):
            own = left + first
            _quantise(
                matrix, own, min(PANEL, count - first), centres[own:], units[first:], strip, tile, coarse
            )


@inlined
def _add_moments(matrix: Array, by_rows: bool, left: int, count: int, sums: Array, squares: Array) -> None:
    """About each column's first entry, which keeps the digits of a column far from 0."""
    if by_rows:
        first, size = matrix[0, left:], len(matrix)
        for i in range(1, size, 2):
            one, other = matrix[i, left:], matrix[i + 1 if i + 1 < size else 0, left:]
            for j in range(count):
                a, b = np.float64(one[j]) - first[j], np.float64(other[j]) - first[j]
                sums[j] += a + b
                squares[j] += a * a + b * b
    else:
        column, total, square = matrix[left], 0.0, 0.0
        for i in range(len(column)):
            step = np.float64(column[i]) - column[0]
            total, square = total + step, square + step * step
        sums[0], squares[0] = total, square


@inlined
def _quantise(
    matrix: Array, left: int, count: int, means: Array, units: Array, strip: Array, tile: Array, coarse: Array
) -> None:
    for top in range(0, coarse.shape[1], STRIP_ROWS):
        height = min(STRIP_ROWS, coarse.shape[1] - top)
        for i in range(height):
            source, target, is_real = (
                matrix[min(top + i, len(matrix) - 1), left:],
                strip[i],
                top + i < len(matrix),
            )
            for j in range(count):
                target[j] = (source[j] - means[j]) * units[j] * is_real
        for j in range(count):
            for i in range(0, height if j % simd.LANES == 0 else 0, simd.LANES):
                simd.transpose_tile(strip, i, j, tile, 0, i)
            for i in range(0, height, simd.LANES):
                simd.store_rounded(coarse, left + j, top + i, simd.load(tile, j % simd.LANES, i))


@vector_kernel
def sparse_lengths(data: Array, starts: Array, lengths: Array) -> None:
    for j in range(len(starts) - 1):
        entries = data[starts[j] : starts[j + 1]]
        lengths[j] = np.sqrt(dot(entries, entries, len(entries)))


@inlined
def coarse_dot(coarse: Array, j: int, vectors: Array, k: int) -> float:
    lanes = simd.zeros(vectors)
    for i in range(0, coarse.shape[1], simd.LANES):
        lanes = lanes + simd.load_as(coarse, j, i, vectors) * simd.load(vectors, k, i)
    return simd.total(lanes)


@inlined
def _gather(matrix: Array, by_rows: bool, j: int, centre: float, factor: float, out: Array) -> None:
    if by_rows:
        for i in range(len(out)):
            out[i] = (matrix[i, j] - centre) * factor
    else:
        for i in range(len(out)):
            out[i] = (matrix[j, i] - centre) * factor


@inner_kernel
def gather(columns: Columns, j: int, out: Array) -> None:
    """Feature j, exactly."""
    centre, factor = columns.centres[j], columns.factors[j]
    if j == len(columns.centres) - 1:
        fill(out, 1.0, len(out))
    elif len(columns.double):
        _gather(columns.double, columns.by_rows, j, centre, factor, out)
    elif len(columns.single):
        _gather(columns.single, columns.by_rows, j, centre, factor, out)
    else:
        data, indices, starts = columns.sparse
        fill(out, 0.0, len(out))
        for entry in range(starts[j], starts[j + 1]):
            out[indices[entry]] = data[entry] * factor


@inlined
def _gather_rows(matrix: Array, by_rows: bool, top: int, centres: Array, factors: Array, out: Array) -> None:
    for i in range(len(out)):
        if by_rows:
            source, target = matrix[top + i], out[i]
            for j in range(len(source)):
                target[j] = (source[j] - centres[j]) * factors[j]
        else:
            for j in range(len(matrix)):
                out[i, j] = (matrix[j, top + i] - centres[j]) * factors[j]
        out[i, -1] = 1.0


@vector_kernel
def weighted_grams(columns: Columns, weights: Array, grams: Array) -> None:
    """Of all the features of a dense design, one for each row of `weights`."""
    width, size = len(columns.centres), weights.shape[1]
    strip, weighted = np.empty((GRAM_ROWS, width)), np.empty((GRAM_ROWS, width))
    part = np.empty((width, width))
    fill(grams.ravel(), 0.0, grams.size)
    for top in range(0, size, GRAM_ROWS):
        own = strip[: min(GRAM_ROWS, size - top)]
        if len(columns.double):
            _gather_rows(columns.double, columns.by_rows, top, columns.centres, columns.factors, own)
        else:
            _gather_rows(columns.single, columns.by_rows, top, columns.centres, columns.factors, own)
        for k in range(len(grams)):
            for i in range(len(own)):
                source, target, weight = own[i], weighted[i], weights[k, top + i]
                for j in range(width):
                    target[j] = weight * source[j]
            np.dot(own.T, weighted[: len(own)], part)
            add_multiple(grams[k].ravel(), 1.0, part.ravel(), part.size)


@vector_kernel
def first_copies(sparse: tuple[Array, Array, Array], order: Array, keys: Array) -> Array:
    """For each sparse column, the first that equals it. In this `order`, equal `keys` are adjacent."""
    data, indices, starts = sparse
    firsts, first = np.arange(len(order)), order[0]
    for j in order[1:]:
        length = starts[j + 1] - starts[j]
        is_same = keys[j] == keys[first] and length == starts[first + 1] - starts[first]
        for entry in range(length if is_same else 0):
            one, other = starts[j] + entry, starts[first] + entry
            is_same &= data[one] == data[other] and indices[one] == indices[other]
        first = first if is_same else j
        firsts[j] = first
    return firsts


@inlined
def is_sparse(columns: Columns) -> bool:
    return len(columns.sparse[2]) > 0


@inlined
def sparse_dot(sparse: tuple[Array, Array, Array], j: int, vector: Array) -> float:
    data, indices, starts = sparse
    one, two, even, odd = np.uint64(1), np.uint64(2), 0.0, 0.0
    entry, stop = np.uint64(starts[j]), np.uint64(starts[j + 1])
    while entry + one < stop:  # most columns are too short for a vectorised loop
        even += data[entry] * vector[np.uint32(indices[entry])]
        odd += data[entry + one] * vector[np.uint32(indices[entry + one])]
        entry += two
    return even + odd + (data[entry] * vector[np.uint32(indices[entry])] if entry < stop else 0.0)


@vector_kernel
def _product(vectors: Array, matrix: Array, transposed: bool) -> Array:
    """`vectors @ matrix`, or with its transpose."""
    if len(vectors) == 1:
        return (matrix @ vectors[0] if transposed else vectors[0] @ matrix).reshape(1, -1)
    return vectors @ matrix.T if transposed else vectors @ matrix


@vector_kernel
def _dense_product(vectors: Array, double: Array, single: Array, transposed: bool) -> Array:
    if len(double):
        return _product(vectors, double, transposed)
    out = np.zeros((len(vectors), single.shape[0 if transposed else 1]))
    height = 1 + STRIP_ENTRIES // single.shape[1]
    for top in range(0, len(single), height):
        strip = single[top : top + height].astype(np.float64)
        part = _product(vectors if transposed else vectors[:, top : top + height].copy(), strip, transposed)
        for k in range(len(out)):
            add_multiple(out[k, top if transposed else 0 :], 1.0, part[k], part.shape[1])
    return out


@vector_kernel
def all_products(columns: Columns, vectors: Array, out: Array) -> None:
    """Row k of `out` becomes the product of `vectors[k]` with every feature."""
    width, centres, factors = len(columns.centres) - 1, columns.centres, columns.factors
    raw = out
    if not is_sparse(columns):
        raw = _dense_product(vectors, columns.double, columns.single, not columns.by_rows)
    for k in range(len(vectors)):
        vector, source, target = vectors[k], raw[k], out[k]
        for j in range(width if is_sparse(columns) else 0):
            source[j] = sparse_dot(columns.sparse, j, vector)
        total = vector.sum()
        for j in range(width):
            target[j] = (source[j] - centres[j] * total) * factors[j]
        target[width] = total


@vector_kernel
def products(columns: Columns, count: int, vectors: Array) -> Array:
    """Of each of `vectors` with the first `count` working features."""
    cache, features, size = columns.cache, columns.features, vectors.shape[1]
    if len(cache) and count * size > (BLAS_WORK // len(vectors) if len(vectors) > 1 else THREADED_WORK):
        return _product(vectors, cache[:count], True)
    out, intercept = np.empty((len(vectors), count)), len(columns.centres) - 1
    is_direct = not (len(cache) or is_sparse(columns))
    everything = np.empty((len(vectors), is_direct * (intercept + 1)))
    if is_direct:
        all_products(columns, vectors, everything)
    for k in range(len(vectors)):
        vector = vectors[k]
        for place in range(count):
            j = features[place]
            if len(cache):
                out[k, place] = dot(cache[place], vector, size)
            elif is_direct:
                out[k, place] = everything[k, j]
            elif j == intercept:
                out[k, place] = vector.sum()
            else:
                out[k, place] = sparse_dot(columns.sparse, j, vector) * columns.factors[j]
    return out


@vector_kernel
def combine(columns: Columns, weights: Array, out: Array) -> None:
    """Row k of `out` becomes the sum of the working features, each times its entry of `weights[k]`."""
    data, indices, starts = columns.sparse
    responses, count = weights.shape
    cache, features, size, intercept = columns.cache, columns.features, out.shape[1], len(columns.centres) - 1
    if len(cache) and responses > 1 and weights.size * size > BLAS_WORK:
        np.dot(weights, cache[:count], out)
        return
    if len(cache) and responses == 1 and count * size > THREADED_WORK:
        np.dot(weights[0], cache[:count], out[0])
        return
    is_direct = not (len(cache) or is_sparse(columns))
    spread = np.zeros((responses, is_direct * intercept))
    for k in range(responses):
        target, shift = out[k], 0.0
        fill(target, 0.0, size)
        for place in range(count):
            weight, j = weights[k, place], features[place]
            if weight == 0:
                continue
            if len(cache):
                add_multiple(target, weight, cache[place], size)
            elif j == intercept:
                shift += weight
            elif is_direct:
                spread[k, j] = weight * columns.factors[j]
                shift -= spread[k, j] * columns.centres[j]
            else:
                scaled = weight * columns.factors[j]
                for entry in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):
                    target[np.uint32(indices[entry])] += scaled * data[entry]
        for i in range(size if shift else 0):
            target[i] += shift
    if is_direct and spread.any():
        product = _dense_product(spread, columns.double, columns.single, columns.by_rows)
        add_multiple(out.ravel(), 1.0, product.ravel(), out.size)
