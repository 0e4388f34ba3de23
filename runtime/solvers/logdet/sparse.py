"""A certificate for a sparse precision, with no dense factorisation of the whole block.

With E = K W - I and e^2 = tr(E E), the gap is tr E - logdet(I + E) <= e^2 / (2 (1 - e)), provided that K is
positive definite and W is on its bounds wherever K has an entry.
"""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import inner_kernel, vector_kernel
from cse.runtime.native.simd import LANES, exceeding_bits, load, lowest_bit, smaller, store, zeros

STRIP = 4 * LANES
# The starts, members and values of the rows of K.
Rows = tuple[Array, Array, Array]


@vector_kernel
def residual_squares(w: Array, precision: Rows, begin: int, end: int) -> tuple[float, float]:
    """What these rows and columns, up to the diagonal, add to tr(E E) and tr(E' E), in double precision."""
    size, trace, squares = len(precision[0]) - 1, 0.0, 0.0
    strip, across = np.empty((size, STRIP), w.dtype), np.zeros((STRIP, size + STRIP))
    tile = np.empty((STRIP, STRIP))
    for left in range(begin, end, STRIP):
        right = min(left + STRIP, size)
        _rows_times(w, precision, left, right, across)
        for j in range(size):  # a strip of W stays in cache
            source, target = w[j, left:right], strip[j]
            for k in range(right - left):
                target[k] = source[k]
            for k in range(right - left, STRIP):
                target[k] = 0
        for top in range(0, right, STRIP):
            bottom, share = min(top + STRIP, size), 1.0 if top < left else 0.5
            _strip_times(strip, precision, top, bottom, tile)
            for k in range(right - left):
                if top == left:
                    tile[k, k] -= 1
                    across[k, left + k] -= 1
                mirror = across[k, top:bottom]
                for j in range(bottom - top):
                    trace += 2 * share * tile[j, k] * mirror[j]
                    squares += share * (tile[j, k] ** 2 + mirror[j] ** 2)
    return trace, squares


@inner_kernel
def _rows_times(w: Array, precision: Rows, top: int, bottom: int, product: Array) -> None:
    """These rows of K W, as far as column `bottom`."""
    starts, members, values = precision
    for j in range(top, bottom):
        for i in range(0, bottom, LANES):
            store(product, j - top, i, 0)
        last = starts[j + 1] - 1
        for entry in range(starts[j], last + 1, 2):
            k, m = members[entry], members[min(entry + 1, last)]
            first = zeros(product) + values[entry]
            second = zeros(product) + (values[entry + 1] if entry < last else 0.0)
            for i in range(0, bottom, LANES):
                more = first * load(w, k, i) + second * load(w, m, i)
                store(product, j - top, i, load(product, j - top, i) + more)


@inner_kernel
def _strip_times(strip: Array, precision: Rows, top: int, bottom: int, product: Array) -> None:
    """These rows of K, times a strip of W."""
    starts, members, values = precision
    for j in range(top, bottom):
        a = b = c = d = zeros(product)
        for entry in range(starts[j], starts[j + 1]):
            k, value = members[entry], zeros(product) + values[entry]
            a, b = a + value * load(strip, k, 0), b + value * load(strip, k, LANES)
            c, d = c + value * load(strip, k, 2 * LANES), d + value * load(strip, k, 3 * LANES)
        store(product, j - top, 0, a)
        store(product, j - top, LANES, b)
        store(product, j - top, 2 * LANES, c)
        store(product, j - top, 3 * LANES, d)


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
