"""A certificate for a sparse precision, with no dense factorisation of the whole block.

With E = K W - I and e its Frobenius norm, the gap is tr E - logdet(I + E) <= e^2 / (2 (1 - e)), provided
that K is positive definite and W is on its bounds wherever K has an entry. K is given by rows.
"""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import vector_kernel
from cse.runtime.native.simd import LANES, exceeding_bits, load, lowest_bit, smaller, total, zeros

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
def near_bounds(w: Array, s: Array, low: Array, high: Array, factors: Array, top: int, bottom: int) -> Array:
    """The entries of these rows, below the diagonal, that rounding may have left outside the true bounds."""
    found, count = np.empty(((bottom - top) * bottom, 2), np.int32), 0
    for j in range(top, bottom):
        row = j if len(low) > 1 else 0
        for start in range(0, j, LANES):
            centre = load(s, j, start)
            z = centre - load(w, j, start)
            room = smaller(load(high, row, start) * factors[j] - z, z - load(low, row, start) * factors[j])
            bits = exceeding_bits((centre * centre + 2) * 3e-7, room)
            while bits:
                found[count, 0], found[count, 1] = j, start + lowest_bit(bits)
                count, bits = count + (found[count, 1] < j), bits & (bits - 1)
    return found[:count]
