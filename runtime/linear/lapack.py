"""Cholesky factorisation inside kernels, by a symbol that numba can cache."""

import llvmlite.binding
import numpy as np
from numba import types
from numba.extending import get_cython_function_address

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import vector_kernel

llvmlite.binding.add_symbol("cse_dpotrf", get_cython_function_address("scipy.linalg.cython_lapack", "dpotrf"))
_dpotrf = types.ExternalFunction("cse_dpotrf", types.void(*[types.voidptr] * 5))

# Below this size LAPACK's set-up costs more than its blocking saves.
PLAIN_SIZE = 64
_UPPER = ord("U")  # in Fortran order, that is our lower triangle


@vector_kernel
def cholesky(matrix: Array) -> float:
    """Overwrite the lower triangle with its factor. Returns the log-determinant, or NaN if indefinite."""
    size = len(matrix)
    if size > PLAIN_SIZE:
        # LAPACK's integers have 32 or 64 bits. numba runs only on little-endian processors, where
        # a small 64-bit number reads the same in either width.
        numbers = np.zeros(3, np.int64)
        numbers[0], numbers[1] = size, _UPPER
        _dpotrf(numbers[1:].ctypes, numbers.ctypes, matrix.ctypes, numbers.ctypes, numbers[2:].ctypes)
        if numbers[2]:
            return np.nan
    logdet = 0.0
    for i in range(size):
        row = matrix[i]
        for j in range(i + 1 if size <= PLAIN_SIZE else 0):
            earlier, rest = matrix[j], row[j]
            for k in range(j):
                rest -= row[k] * earlier[k]
            row[j] = rest / earlier[j] if j < i else np.sqrt(rest)
        if not row[i] > 0:
            return np.nan
        logdet += 2 * np.log(row[i])
    return logdet
