"""Sparse Cholesky factorisation, for a log-determinant or a proof that a matrix is positive definite."""

import numpy as np
import scipy.sparse

from cse.runtime.core.arrays import Array
from cse.runtime.core.memory import require_room
from cse.runtime.linear.factors import SLOW_ENTRIES
from cse.runtime.linear.lapack import cholesky
from cse.runtime.native.jit import kernel
from cse.runtime.native.simd import count_bits, lowest_bit
from cse.runtime.parallel.threads import interruptibly


def logdet(matrix: scipy.sparse.csr_array) -> float:
    """NaN if it is not positive definite. It must be symmetric, and store its whole diagonal."""
    return _logdet(matrix) if matrix.shape[0] ** 2 < SLOW_ENTRIES else interruptibly(_logdet, matrix)


def _logdet(matrix: scipy.sparse.csr_array) -> float:
    starts, members, size = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.shape[0]
    order, ends, patterns = _order(starts, members)
    left = size - len(order)
    require_room(1, left * left, f"the certificate of a block of {size:,} variables")
    return _factor(starts, members, matrix.data, order, ends, patterns, np.zeros((left, left)))


@kernel
def _order(starts: Array, members: Array) -> tuple[Array, Array, Array]:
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
    order, ends = np.empty(size, np.int64), np.zeros(size + 1, np.int64)
    patterns = np.empty(size * (size // 16 + 8), np.int32)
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
def _factor(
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
    heads, following = np.zeros(size, np.int64), np.empty(len(patterns), np.int64)
    owners = np.empty(len(patterns), np.int32)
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
                factor[entry], owners[entry] = column[k] / np.sqrt(column[j]), step
                following[entry], heads[k] = heads[k], entry + 1
        for other in range(count, step + 1):
            core[step - count, other - count] = column[variables[other]]
        for k in range(size):
            column[k] = 0
    return logdet + cholesky(core)
