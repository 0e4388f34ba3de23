"""A certificate for a sparse precision, with no dense factorisation of the whole block.

With E = K W - I and e its Frobenius norm, the gap is tr E - logdet(I + E) <= e^2 / (2 (1 - e)), provided
that K is positive definite and W is on its bounds wherever K has an entry. K is given by rows.
"""

import numpy as np
import scipy.sparse

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import kernel, vector_kernel
from cse.runtime.native.simd import LANES, exceeding_bits, load, lowest_bit, smaller, total, zeros
from cse.runtime.solvers.logdet.rows import Matrices

STRIP = 4 * LANES


@vector_kernel
def residual_squares(w: Array, starts: Array, members: Array, values: Array, begin: int, end: int) -> float:
    """The squared norm of these columns of K W - I, in double precision. Strips of W stay in cache."""
    size, wide = len(starts) - 1, np.zeros((1, LANES))
    strip = np.empty((size, STRIP), w.dtype)
    identity = np.zeros((1, 2 * STRIP + 1))
    identity[0, STRIP] = -1
    squares = zeros(wide)
    for left in range(begin, end, STRIP):
        width = min(STRIP, size - left)
        for j in range(size):
            source, target = w[j, left : left + width], strip[j]
            for k in range(width):
                target[k] = source[k]
            for k in range(width, STRIP):
                target[k] = 0
        for j in range(size):
            a = b = c = d = zeros(wide)
            if left <= j < left + STRIP:
                shift = STRIP - (j - left)
                a, b = load(identity, 0, shift), load(identity, 0, shift + LANES)
                c, d = load(identity, 0, shift + 2 * LANES), load(identity, 0, shift + 3 * LANES)
            for entry in range(starts[j], starts[j + 1]):
                k, value = members[entry], zeros(wide) + values[entry]
                a, b = a + value * load(strip, k, 0), b + value * load(strip, k, LANES)
                c, d = c + value * load(strip, k, 2 * LANES), d + value * load(strip, k, 3 * LANES)
            squares = squares + a * a + b * b + c * c + d * d
    return total(squares)


@vector_kernel
def near_bounds(matrices: Matrices, starts: Array, members: Array, top: int, bottom: int) -> Array:
    """The zeros of K in these rows, below the diagonal, where rounding may have left W out of bounds."""
    w, s, low, high, factors = matrices
    found, count = np.empty(((bottom - top) * bottom, 2), np.int32), 0
    entries = np.zeros(len(s) // LANES, np.int64)
    for j in range(top, bottom):
        row = j if len(low) > 1 else 0
        for k in members[starts[j] : starts[j + 1]]:
            entries[k // LANES] |= 1 << k % LANES
        for start in range(0, j, LANES):
            centre = load(s, j, start)
            z = centre - load(w, j, start)
            room = smaller(load(high, row, start) * factors[j] - z, z - load(low, row, start) * factors[j])
            bits = exceeding_bits((centre * centre + 2) * 3e-7, room) & ~entries[start // LANES]
            while bits:
                found[count, 0], found[count, 1] = j, start + lowest_bit(bits)
                count, bits = count + (found[count, 1] < j), bits & (bits - 1)
        entries[:] = 0
    return found[:count].copy()


def by_rows(places: Array, values: Array, diagonal: Array) -> scipy.sparse.csr_array:
    """K from its entries below the diagonal. The entries of a row are in no order."""
    return scipy.sparse.csr_array(_by_rows(places, values, diagonal), (len(diagonal), len(diagonal)))


@kernel
def _by_rows(places: Array, values: Array, diagonal: Array) -> tuple[Array, Array, Array]:
    size = len(diagonal)
    ends = np.zeros(size + 2, np.int64)  # each row is counted two places on, and filled one place on
    for entry in range(len(values)):
        ends[places[0, entry] + 2] += 1
        ends[places[1, entry] + 2] += 1
    data, members = np.empty(size + 2 * len(values)), np.empty(size + 2 * len(values), np.int64)
    for j in range(size):
        ends[j + 2] += ends[j + 1] + 1
        data[ends[j + 1]], members[ends[j + 1]] = diagonal[j], j
        ends[j + 1] += 1
    for entry in range(len(values)):
        for side in range(2):
            j = places[side, entry]
            data[ends[j + 1]], members[ends[j + 1]] = values[entry], places[1 - side, entry]
            ends[j + 1] += 1
    return data, members, ends[:-1]
