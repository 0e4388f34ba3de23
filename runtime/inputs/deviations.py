"""The standard deviations of a design's columns, in one pass over it and in any units."""

from typing import Any

import numpy as np

from cse.runtime.core.arrays import Array, read_only
from cse.runtime.native.jit import vector_kernel

# Between these, a mean of squares has lost nothing to underflow or overflow.
SAFE_SQUARES = (1e-280, 1e280)


@np.errstate(all="ignore")
def deviations(matrix: Any, weights: Array | None) -> Array:
    """With the total weight as divisor. A constant column gets its own size, or 1 if that is 0.

    The result is not finite where a column is not.
    """
    shares = np.full(matrix.shape[0], 1 / matrix.shape[0]) if weights is None else weights / weights.sum()
    first = int(shares.argmax())
    origin = matrix[first] if isinstance(matrix, np.ndarray) else matrix[[first]].toarray()[0]
    origin = origin.astype(float)
    means, squares = _moments(matrix, shares, origin, np.ones(len(origin)))
    units = np.where(squares <= SAFE_SQUARES[0], 1e160, np.where(squares >= SAFE_SQUARES[1], 1e-160, 1.0))
    if len(unsafe := np.flatnonzero(units != 1)):
        means[unsafe], squares[unsafe] = _moments(matrix, shares, origin, units, unsafe)
    scale = np.sqrt(np.maximum(squares - means**2, 0)) / units
    return np.where(scale == 0, np.where(origin == 0, 1, np.abs(origin)), scale)


def _moments(matrix: Any, shares: Array, origin: Array, units: Array, columns: Array | None = None) -> Array:
    """The means of `(matrix - origin) * units` and of its square. The origin keeps the digits of a spread."""
    out = np.zeros((2, len(origin)))
    chosen = np.arange(len(origin)) if columns is None else columns
    if not isinstance(matrix, np.ndarray):
        arrays = map(read_only, (matrix.indptr, matrix.indices, matrix.data))
        _of_sparse(*arrays, shares, np.count_nonzero(shares), origin, units, chosen, out)
    elif matrix.flags.c_contiguous:
        _of_rows(read_only(matrix), shares, origin, units, out[0], out[1])
    else:
        _of_columns(read_only(matrix.T), shares, origin, units, chosen, out)
    return out if columns is None else out[:, columns]


@vector_kernel
def _of_rows(matrix: Array, shares: Array, origin: Array, units: Array, means: Array, squares: Array) -> None:
    for i in range(len(matrix)):
        row, share = matrix[i], shares[i]
        for j in range(len(row)):
            step = (row[j] - origin[j]) * units[j]
            means[j] += share * step
            squares[j] += share * step * step


@vector_kernel
def _of_columns(lines: Array, shares: Array, origin: Array, units: Array, chosen: Array, out: Array) -> None:
    for j in chosen:
        line, mean, square = lines[j], 0.0, 0.0
        for i in range(len(line)):
            step = (line[i] - origin[j]) * units[j]
            mean, square = mean + shares[i] * step, square + shares[i] * step * step
        out[0, j], out[1, j] = mean, square


@vector_kernel
def _of_sparse(
    starts: Array,
    rows: Array,
    values: Array,
    shares: Array,
    counted: int,
    origin: Array,
    units: Array,
    chosen: Array,
    out: Array,
) -> None:
    for j in chosen:
        mean, square, stored, count = 0.0, 0.0, 0.0, 0
        for k in range(starts[j], starts[j + 1]):
            step, share = (values[k] - origin[j]) * units[j], shares[rows[k]]
            mean, square = mean + share * step, square + share * step * step
            stored, count = stored + share, count + (share > 0)
        if count < counted:
            step, share = -origin[j] * units[j], max(1 - stored, 0.0)
            mean, square = mean + share * step, square + share * step * step
        out[0, j], out[1, j] = mean, square
