"""Improving the eigenvectors of a small symmetric matrix by Jacobi rotations, of which good ones need few."""

import numpy as np

from cse.runtime.core.arrays import EPSILON, Array
from cse.runtime.native.jit import inner_kernel, kernel
from cse.runtime.native.simd import LANES, aligned, load, padded, store, total, zeros

# Sweeps end once no leading vector turns by more than this. What is left is about its square.
SMALL_TURN, MOST_SWEEPS = 0.03, 12
# Other vectors turn only if their coupling is this share of their distance from the leading values.
LOOSE = 0.02
# An image adds a direction if this share of its squared length is left.
NEW_DIRECTION = 1e-26


@kernel
def improve(matrix: Array, vectors: Array, values: Array, leading: int) -> None:
    """Replace the orthonormal rows of `vectors` by Ritz vectors of their span and its image, largest first.

    The first `leading` are found best.
    """
    count, size = vectors.shape
    width, most = padded(size), min(2 * count, size)
    # The matrix comes last. Each row before it holds a vector and then its image.
    work = aligned(np.zeros((most + size) * 2 * width + LANES), most + size, 2 * width)
    for k in range(size):
        for i in range(size):
            work[most + k, i] = matrix[k, i]
    for k in range(count):
        for i in range(size):
            work[k, i] = vectors[k, i]
    quotients, found = np.empty(most), count
    for k in range(most):
        if k < found:
            _add_image(work, k, size)
            quotients[k] = _dot(work, k, k, width)
        if k < count and found < most:
            found += _add_direction(work, k, found)
    for _ in range(MOST_SWEEPS):
        if not _sweep(work, quotients, found, min(leading, found)) > SMALL_TURN:
            break
    for k in range(count):
        values[k] = quotients[k]
        for i in range(size):
            vectors[k, i] = work[k, i]


@inner_kernel
def _dot(work: Array, first: int, second: int, shift: int) -> float:
    """With the second row's vector, or `shift` further on with its image."""
    products = zeros(work)
    for i in range(0, work.shape[1] // 2, LANES):
        products = products + load(work, first, i) * load(work, second, shift + i)
    return total(products)


@inner_kernel
def _add_image(work: Array, row: int, size: int) -> None:
    width, top = work.shape[1] // 2, len(work) - size
    for i in range(0, width, LANES):
        even, odd = zeros(work), load(work, top + size - 1, i) * (work[row, size - 1] * (size % 2))
        for k in range(0, size - 1, 2):
            even = even + load(work, top + k, i) * work[row, k]
            odd = odd + load(work, top + k + 1, i) * work[row, k + 1]
        store(work, row, width + i, even + odd)


@inner_kernel
def _add_direction(work: Array, source: int, row: int) -> bool:
    """What the image of `source` has beyond the rows before `row`, if anything."""
    width, origin = work.shape[1] // 2, np.int64(0)  # a literal would compile the callee once more
    for i in range(0, width, LANES):
        store(work, row, i, load(work, source, width + i))
    least = NEW_DIRECTION * _dot(work, row, row, origin)
    for _ in range(2):  # once is not enough after cancellation
        for earlier in range(row):
            share = _dot(work, row, earlier, origin)
            for i in range(0, width, LANES):
                store(work, row, i, load(work, row, i) - load(work, earlier, i) * share)
    square = _dot(work, row, row, origin)
    for i in range(0, width, LANES):
        store(work, row, i, load(work, row, i) * (1 / np.sqrt(square)))
    return square > least


@inner_kernel
def _sweep(work: Array, quotients: Array, count: int, leading: int) -> float:
    """Rotate each pair, and sort. Returns the largest turn of a leading vector."""
    width, worst, rounding = work.shape[1] // 2, 0.0, 0.0
    for j in range(count):
        rounding = max(rounding, 4 * EPSILON * abs(quotients[j]))
    for j in range(count):
        for k in range(j + 1, count):
            coupling, apart = _dot(work, j, k, width), quotients[j] - quotients[k]
            least = LOOSE * (quotients[leading - 1] - quotients[j]) if j >= leading else 0.0
            if apart >= 0 and abs(coupling) <= max(least, rounding):
                continue
            # The rotation that also puts the larger value first.
            radius = np.sqrt(apart * apart + 4 * coupling * coupling)
            along, across = (apart + radius, 2 * coupling) if apart >= 0 else (2 * coupling, radius - apart)
            scale, mean = 1 / np.sqrt(along * along + across * across), quotients[j] - apart / 2
            if not scale < np.inf:
                continue
            cosine, sine = along * scale, across * scale
            quotients[j], quotients[k] = mean + radius / 2, mean - radius / 2
            worst = max(worst, abs(sine)) if j < leading else worst
            for i in range(0, 2 * width, LANES):
                first, second = load(work, j, i), load(work, k, i)
                store(work, j, i, first * cosine + second * sine)
                store(work, k, i, second * cosine - first * sine)
    return worst
