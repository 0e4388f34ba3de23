"""Comparing and copying the two triangles of symmetric matrices, tile by tile."""

import numpy as np

from cse.runtime.core.arrays import Array, read_only
from cse.runtime.native.jit import inlined, kernel, vector_kernel
from cse.runtime.native.simd import LANES, transpose_tile
from cse.runtime.parallel.threads import in_chunks

TILE = 128
# Mirror entries that differ by no more than this, relatively, differ by a rounding or two.
ROUNDING = 1e-14
THREADED_ENTRIES, PARTS = 1 << 20, 8


@inlined
def hashed(total: int, first: int, position: int) -> np.uint64:
    """A checksum's term for a run of words. Their total alone would miss sorting and negation."""
    bits = (np.uint64(total) + (np.uint64(first) >> np.uint64(32))) ^ np.uint64(position)
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return bits ^ (bits >> np.uint64(29))


def survey(array: Array) -> tuple[bool, bool, int]:
    """In one pass: whether the triangles differ; whether by more than rounding, or with NaN; a checksum."""
    layers = read_only(array.reshape(-1, *array.shape[-2:]))
    bits = layers.view(f"i{array.itemsize}")
    if array.size < THREADED_ENTRIES:
        return _survey_tiles(layers, bits, 0, 1)
    differ, suspects, sums = zip(*in_chunks(lambda k, _: _survey_tiles(layers, bits, k, PARTS), PARTS, 1))
    return any(differ), any(suspects), sum(sums)


@vector_kernel
def _survey_tiles(layers: Array, bits: Array, first: int, stride: int) -> tuple[bool, bool, int]:
    size, by_rows = layers.shape[1], layers.strides[2] == layers.itemsize
    slack, transposed = np.empty(size), np.empty((TILE, TILE + 8), layers.dtype)
    differ = suspect = False
    checksum = np.uint64(0)
    for c in range(len(layers)):
        x = layers[c]
        for i in range(size):
            slack[i] = np.sqrt(ROUNDING * abs(x[i, i]))
        for top in range(first * TILE, size, stride * TILE):
            bottom = min(top + TILE, size)
            for left in range(top, size, TILE):
                right = min(left + TILE, size)
                is_full = by_rows and right - left == TILE
                for j in range(left, right):
                    words, total = bits[c, j, top:bottom], 0
                    for i in range(len(words)):
                        total += words[i]
                    checksum += hashed(total, words[0], (c * size + j) * size + top)
                    for i in range(top, top if is_full else bottom):
                        transposed[i - top, j - left] = x[j, i]
                for j in range(left, right if is_full else left, LANES):
                    for i in range(top, bottom, LANES):
                        transpose_tile(x, j, i, transposed, i - top, j - left)
                for i in range(top, bottom):
                    above, words, total = x[i, left:right], bits[c, i, left:right], 0
                    mirrored, slacks, own = transposed[i - top], slack[left:right], slack[i]
                    for j in range(len(above)):
                        difference = abs(above[j] - mirrored[j])
                        differ |= difference != 0
                        suspect |= not difference <= own * slacks[j]  # NaN and infinity too
                        total += words[j]
                    checksum += hashed(total, words[0], (c * size + i) * size + left)
    return differ, suspect, int(checksum)


@kernel
def worst_asymmetry(layers: Array) -> tuple[float, int, int, int]:
    """The largest relative difference between mirror entries, and where it is. Equal infinities pass."""
    worst, where = 0.0, (0, 0, 0)
    for c in range(len(layers)):
        x = layers[c]
        for i in range(len(x)):
            for j in range(i + 1, len(x)):
                if x[i, j] != x[j, i]:
                    typical = np.sqrt(abs(x[i, i])) * np.sqrt(abs(x[j, j]))
                    scale = max(abs(x[i, j]), abs(x[j, i]), typical if typical < np.inf else 0.0)
                    relative = abs(x[i, j] - x[j, i]) / scale if scale < np.inf else np.inf
                    if relative > worst:
                        worst, where = relative, (c, i, j)
    return worst, where[0], where[1], where[2]


@kernel
def mirror_if_close(values: Array, size: int) -> bool:
    """`survey` and `mirror` at once, for small matrices. False as soon as a pair is suspect."""
    slack = np.empty(size)
    for start in range(0, len(values), size * size):
        for i in range(size):
            slack[i] = np.sqrt(ROUNDING * abs(values[start + i * size + i]))
            for j in range(i + 1):
                below, above = np.uint64(start + i * size + j), np.uint64(start + j * size + i)
                if not abs(values[below] - values[above]) <= slack[i] * slack[j]:
                    return False
                values[below] = values[above]
    return True


@kernel
def mirror(values: Array, sizes: Array, classes: int) -> None:
    """Copy the upper triangle of each block to the lower."""
    start = 0
    for _ in range(classes):
        for size in sizes:
            for top in range(0, size, TILE):
                for left in range(0, top + 1, TILE):
                    for i in range(top, min(top + TILE, size)):
                        for j in range(left, min(left + TILE, i)):
                            values[np.uint64(start + i * size + j)] = values[np.uint64(start + j * size + i)]
            start += size * size
