"""Products with the design, which is read in place."""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native import simd
from cse.runtime.native.jit import inlined, inner_kernel, vector_kernel
from cse.runtime.solvers.regression.state import Columns

# What a unit entry becomes in 16 bits.
COARSE_UNIT = 32000.0
# Single precision is widened this many entries at a time.
STRIP_ENTRIES = 1 << 16
# From this many multiplications on, a product of matrices repays a call of BLAS.
BLAS_WORK = 1 << 15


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
def moments(matrix: Array, by_rows: bool, centres: Array, squares: Array) -> None:
    """Each column's mean and sum of squares about it. Sums start from its first entry, to keep digits."""
    if by_rows:
        size, first = len(matrix), matrix[0]
        for i in range(size):
            row = matrix[i]
            for j in range(len(row)):
                step = np.float64(row[j]) - first[j]
                centres[j] += step
                squares[j] += step * step
    else:
        size, first = matrix.shape[1], matrix[:, 0].copy()
        for j in range(len(matrix)):
            column, total, square = matrix[j], 0.0, 0.0
            for i in range(size):
                step = np.float64(column[i]) - column[0]
                total, square = total + step, square + step * step
            centres[j], squares[j] = total, square
    for j in range(len(first)):
        mean = centres[j] / size
        centres[j], squares[j] = first[j] + mean, squares[j] - size * mean * mean


@vector_kernel
def quantise(matrix: Array, by_rows: bool, centres: Array, units: Array, coarse: Array) -> None:
    """Write each centred column, times its unit, as a row of `coarse`."""
    width, size = len(coarse), matrix.shape[0 if by_rows else 1]
    lanes = simd.LANES
    strip, tile = (
        np.zeros((coarse.shape[1], 4 * lanes), np.float32),
        np.empty((lanes, coarse.shape[1]), np.float32),
    )
    for left in range(0, width, 4 * lanes):
        count = min(4 * lanes, width - left)
        means, scales = centres[left:], units[left:]
        for i in range(size if by_rows else 0):
            source, target = matrix[i, left:], strip[i]
            for j in range(count):
                target[j] = (source[j] - means[j]) * scales[j]
        for j in range(count):
            row, rounded = tile[j % lanes], coarse[left + j]
            if not by_rows:
                source = matrix[left + j]
                for i in range(len(row)):
                    row[i] = (source[i] - means[j]) * scales[j] if i < size else 0.0
            elif j % lanes == 0:
                for top in range(0, len(strip), lanes):
                    simd.transpose_tile(strip, top, j, tile, 0, top)
            for i in range(len(row)):
                rounded[i] = np.int16(np.int32(np.rint(row[i])))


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
def is_sparse(columns: Columns) -> bool:
    return len(columns.sparse[2]) > 0


@inlined
def sparse_dot(sparse: tuple[Array, Array, Array], j: int, vector: Array) -> float:
    data, indices, starts = sparse
    total = 0.0
    for entry in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):
        total += data[entry] * vector[np.uint32(indices[entry])]
    return total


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
    if len(cache) and len(vectors) > 1 and len(vectors) * count * size > BLAS_WORK:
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
