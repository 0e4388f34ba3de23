"""A certificate for a sparse precision, with no dense factorisation of the whole block.

With E = K W - I and e its Frobenius norm, the gap is tr E - logdet(I + E) <= e^2 / (2 (1 - e)), provided
that K is positive definite and W is on its bounds wherever K has an entry. K is given by rows.
"""

import numpy as np

from cse.runtime.arrays import Array
from cse.runtime.jit import kernel, vector_kernel
from cse.runtime.lapack import cholesky
from cse.runtime.simd import LANES, count_bits, exceeding_bits, load, lowest_bit, smaller, total, zeros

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


@kernel
def elimination_order(starts: Array, members: Array) -> tuple[Array, Array, Array]:
    """Minimum degree, for as long as that beats a dense factorisation of what is left.

    Returns the eliminated variables, and for each the neighbours that it had then.
    """
    size = len(starts) - 1
    words = (size + 63) // 64
    graph, degrees = np.zeros((size, words), np.int64), np.empty(size, np.int64)
    for j in range(size):
        degrees[j] = starts[j + 1] - starts[j]
        for k in members[starts[j] : starts[j + 1]]:
            graph[j, k >> 6] |= 1 << (k & 63)
    order, ends, patterns = (
        np.empty(size, np.int64),
        np.zeros(size + 1, np.int64),
        np.empty(size * (size // 16 + 8), np.int32),
    )
    count = ceiling = 0
    while count < size and ceiling <= 4 + (size - count) // 12:
        ceiling += 1 + ceiling // 8
        for j in range(size):
            if degrees[j] > ceiling or ends[count] + degrees[j] > len(patterns):
                continue
            end, degrees[j], pivot = ends[count], 2 * size + 8, graph[j]
            pivot[j >> 6] &= ~(1 << (j & 63))
            for word in range(words):
                bits = pivot[word]
                while bits:
                    patterns[end] = 64 * word + lowest_bit(bits)
                    end, bits = end + 1, bits & (bits - 1)
            for k in patterns[ends[count] : end]:
                neighbour, degree = graph[k], 0
                neighbour[j >> 6] &= ~(1 << (j & 63))
                for word in range(words):
                    neighbour[word] |= pivot[word]
                    degree += count_bits(neighbour[word])
                degrees[k] = degree
            order[count], ends[count + 1] = j, end
            count += 1
    return order[:count], ends[: count + 1], patterns[: ends[count]]


@kernel
def sparse_logdet(
    starts: Array, members: Array, values: Array, order: Array, ends: Array, patterns: Array, core: Array
) -> float:
    """Eliminate `order` in turn, then factor the rest in the zeroed matrix `core`. NaN if indefinite."""
    size, count = len(starts) - 1, len(order)
    rank = np.zeros(size, np.int64)
    for step in range(count):
        rank[order[step]] = step + 1
    position = count
    for j in range(size):
        position += rank[j] == 0
        rank[j] = (rank[j] or position) - 1
    # For each variable, a linked list of the entries that earlier columns have in its row.
    heads, following, owners = (
        np.zeros(size, np.int64),
        np.empty(len(patterns), np.int64),
        np.empty(len(patterns), np.int32),
    )
    factor, column = np.empty(len(patterns)), np.zeros(size)
    logdet = 0.0
    variables = np.empty(size, np.int64)
    for j in range(size):
        variables[rank[j]] = j
    for step in range(size):
        j = variables[step]
        for entry in range(starts[j], starts[j + 1]):
            column[members[entry]] = values[entry]
        link = heads[j]
        while link:
            owner, multiplier = owners[link - 1], factor[link - 1]
            # Patterns ascend, and so do ranks within the core, whose upper triangle is not needed.
            for entry in range(np.uint64(ends[owner]), np.uint64(ends[owner + 1] if step < count else link)):
                column[np.uint32(patterns[entry])] -= multiplier * factor[entry]
            link = following[link - 1]
        if step < count:
            if not column[j] > 0:
                return np.nan
            logdet += np.log(column[j])
            for entry in range(ends[step], ends[step + 1]):
                k = patterns[entry]
                factor[entry], owners[entry], following[entry], heads[k] = (
                    column[k] / np.sqrt(column[j]),
                    step,
                    heads[k],
                    entry + 1,
                )
        for other in range(count, step + 1):
            core[step - count, other - count] = column[variables[other]]
        for k in range(size):
            column[k] = 0
    return logdet + cholesky(core)
