"""LU factorisation of a narrow band, with row exchanges. LAPACK's spends its time on calls at such widths.

Row i of `bands` holds the matrix's columns from `i - width` to `i + 2 * width`. Exchanges fill the end.
"""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import vector_kernel


@vector_kernel
def factor_bands(bands: Array, width: int, pivots: Array, lengths: Array) -> None:
    """In place, with the inverse of each pivot. `lengths` counts the entries of U right of the diagonal."""
    size, last = len(bands), 0
    for k in range(size):
        below = min(width, size - 1 - k)
        best, largest = 0, abs(bands[k, width])
        for i in range(1, below + 1):
            if abs(bands[k + i, width - i]) > largest:
                best, largest = i, abs(bands[k + i, width - i])
        last = min(max(last, k + best + width), size - 1)
        pivots[k], lengths[k] = best, last - k
        top, count = bands[k, width:], np.uint64(last - k + 1)
        if best:
            other = bands[k + best, width - best :]
            for j in range(count):
                top[j], other[j] = other[j], top[j]
        top[0] = inverse = 1 / top[0]
        for i in range(1, below + 1):
            row = bands[k + i, width - i :]
            if row[0] != 0:
                row[0] = share = row[0] * inverse
                for j in range(np.uint64(1), count):
                    row[j] -= share * top[j]


@vector_kernel
def solve_bands(bands: Array, width: int, pivots: Array, lengths: Array, values: Array) -> None:
    size = len(bands)
    for k in range(size):
        value = values[k + pivots[k]]
        values[k + pivots[k]], values[k] = values[k], value
        for i in range(1, min(width, size - 1 - k) + 1):
            values[np.uint64(k + i)] -= bands[np.uint64(k + i), np.uint64(width - i)] * value
    for k in range(size - 1, -1, -1):
        value = values[k]
        for j in range(lengths[k], 0, -1):
            value -= bands[k, np.uint64(width + j)] * values[np.uint64(k + j)]
        values[k] = value * bands[k, width]
