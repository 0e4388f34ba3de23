"""Single linkage on inner products, in single-precision tiles.

An entry that is within the rounding bound of an end of the interval is computed again in double
precision, so the blocks are those of the dense matrix.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.inputs.gram import Factor
from cse.runtime.native.jit import kernel
from cse.runtime.native.union_find import CHUNK, ROOT, join, join_all

TILE_ROWS, TILE_COLUMNS = 1024, 2048
# Picks one task's tiles out of all of them.
Share = Callable[[Iterable[Any]], Iterable[Any]]


def link_products(forest: Array, share: Share, factor: Factor, lower: float, upper: float) -> None:
    """Join the variables whose entry lies outside the interval, in a share of the tiles."""
    size, length = factor.vectors.shape
    norms = np.sqrt(np.einsum("ij,ij->i", factor.vectors, factor.vectors))
    unit = float(norms.max()) or 1.0
    vectors = np.divide(factor.vectors, unit, out=np.empty((size, length), np.float32), casting="same_kind")
    low, high = (_product_at(factor, end, unit * unit) for end in (lower, upper))
    # The relative error of a single-precision dot product. The 1e-14 below covers underflow.
    error = np.expm1((length + 4) * 2.0**-24)
    buffer = np.empty(TILE_ROWS * TILE_COLUMNS, np.float32)
    doubts = np.empty((len(buffer), 2), np.int32)
    corners = ((top, left) for top in range(0, size, TILE_ROWS) for left in range(top, size, TILE_COLUMNS))
    for top, left in share(corners):
        rows, columns = slice(top, top + TILE_ROWS), slice(left, left + TILE_COLUMNS)
        shape = len(norms[rows]), len(norms[columns])
        tile = np.matmul(vectors[rows], vectors[columns].T, out=buffer[: shape[0] * shape[1]].reshape(shape))
        margin = error * (norms[rows].max() / unit) * (norms[columns].max() / unit) + 1e-14
        first, second = doubts[: _link_or_doubt(forest, tile, top, left, low, high, margin, doubts)].T
        entries = factor.pairs(first, second)
        outside = (entries < lower) | (entries > upper)
        join_all(forest, first[outside].astype(np.int64), second[outside].astype(np.int64))


def tile_count(size: int) -> int:
    return sum(len(range(top, size, TILE_COLUMNS)) for top in range(0, size, TILE_ROWS))


def _product_at(factor: Factor, entry: float, unit: float) -> float:
    """The inner product, in units of the largest possible, at which entries pass `entry`."""
    low, high = -1.001, 1.001
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if factor.finish(np.array([middle * unit]))[0] < entry else (low, middle)
    return high


@kernel
def _link_or_doubt(
    forest: Array, tile: Array, top: int, left: int, low: float, high: float, margin: float, doubts: Array
) -> int:
    """Join the pairs that are surely outside, and list those that may be. Returns how many it listed."""
    component, count = forest[ROOT], 0
    # Rounded away from the ends, so that no doubtful entry escapes.
    inner_low = np.float32(low + margin + 1e-7 * abs(low))
    inner_high = np.float32(high - margin - 1e-7 * abs(high))
    for i in range(tile.shape[0]):
        first = max(0, top + i + 1 - left)
        row, found = tile[i, first:], False
        for j in range(len(row)):  # branch-free, so that it vectorises
            found |= (row[j] < inner_low) | (row[j] > inner_high)
        for start in range(first, tile.shape[1] if found else 0, CHUNK):
            values = tile[i, start : start + CHUNK]
            others, own, found = component[left + start : left + start + CHUNK], component[top + i], False
            for j in range(len(values)):
                found |= ((values[j] < inner_low) | (values[j] > inner_high)) & (others[j] != own)
            for j in range(len(values) if found else 0):
                if values[j] < low - margin or values[j] > high + margin:
                    join(forest, top + i, left + start + j)
                elif (values[j] < inner_low or values[j] > inner_high) and others[j] != component[top + i]:
                    doubts[count, 0], doubts[count, 1] = top + i, left + start + j
                    count += 1
    return count
