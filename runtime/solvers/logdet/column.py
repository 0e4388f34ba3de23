"""One column's problem on its active set: find b for which G b lies in [low, high].

Where b is positive G b must be at `low`, and where it is negative at `high`. This is a lasso. Its
vectors are the rows of `work`; they and the rows of G are padded with zeros to whole SIMD vectors.
"""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.linear.lapack import cholesky
from cse.runtime.native.jit import inner_kernel, vector_kernel
from cse.runtime.native.simd import LANES, exceeding_bits, exceeds, larger, load, store, total, zeros

B, LOW, HIGH, FITTED, SIGN, RESIDUAL, DIRECTION, IMAGE = range(8)
WORK_ROWS = 8
SPARING_ROUNDS, QUICK_ROUNDS, MAX_ROUNDS = 3, 8, 40
GRADIENT_STEPS = 12


@inner_kernel
def solve_column(gram: Array, size: int, work: Array, tolerance: float) -> None:
    """Conjugate gradients for the present signs, and coordinate descent when the signs are wrong.

    If that is slow, G is ill-conditioned, and exact solves take the place of conjugate gradients.
    """
    multiply(gram, size, work, B, FITTED)
    for attempt in range(MAX_ROUNDS):
        if not _residual(size, work, tolerance):
            break
        if attempt < QUICK_ROUNDS:
            if _conjugate_gradients(gram, size, work, tolerance):
                continue
        else:
            _newton(gram, size, work[LOW], work[HIGH], work[B], work[FITTED])
        _descend(gram, size, work, attempt >= SPARING_ROUNDS)


@inner_kernel
def multiply(gram: Array, size: int, work: Array, source: int, target: int) -> None:
    for start in range(0, size, LANES):
        first = second = third = fourth = zeros(work)
        for k in range(0, size, 4):
            first = first + load(gram, k, start) * work[source, k]
            second = second + load(gram, k + 1, start) * work[source, k + 1]
            third = third + load(gram, k + 2, start) * work[source, k + 2]
            fourth = fourth + load(gram, k + 3, start) * work[source, k + 3]
        store(work, target, start, (first + second) + (third + fourth))


@inner_kernel
def _residual(size: int, work: Array, tolerance: float) -> bool:
    """Store each entry's sign, and its distance from the bound for that sign. True if any is too far."""
    too_far = 0
    for start in range(0, size, LANES):
        b, fitted = load(work, B, start), load(work, FITTED, start)
        to_low, to_high = load(work, LOW, start) - fitted, load(work, HIGH, start) - fitted
        positive, negative = exceeds(b, 0), exceeds(0, b)
        positive, negative = (
            larger(positive, exceeds(to_low, 0) - negative),
            larger(negative, exceeds(0, to_high) - positive),
        )
        residual = positive * to_low + negative * to_high
        store(work, SIGN, start, positive - negative)
        store(work, RESIDUAL, start, residual)
        too_far |= exceeding_bits(residual * residual, tolerance * tolerance)
    return too_far != 0


@inner_kernel
def _conjugate_gradients(gram: Array, size: int, work: Array, tolerance: float) -> bool:
    """Returns False as soon as an entry crosses 0."""
    norm = 0.0
    for start in range(0, size, LANES):
        residual = load(work, RESIDUAL, start)
        store(work, DIRECTION, start, residual)
        norm += total(residual * residual)
    for _ in range(GRADIENT_STEPS):
        multiply(gram, size, work, DIRECTION, IMAGE)
        curvature = squares = zeros(work)
        for start in range(0, size, LANES):
            curvature = curvature + load(work, DIRECTION, start) * load(work, IMAGE, start)
        length = norm / total(curvature)
        if not 0 < length < np.inf:
            return False
        crossed = too_far = 0
        for start in range(0, size, LANES):
            sign, image = load(work, SIGN, start), load(work, IMAGE, start) * length
            b = load(work, B, start) + load(work, DIRECTION, start) * length
            residual = load(work, RESIDUAL, start) - sign * sign * image
            store(work, B, start, b)
            store(work, FITTED, start, load(work, FITTED, start) + image)
            store(work, RESIDUAL, start, residual)
            squares = squares + residual * residual
            crossed |= exceeding_bits(0, sign * b * (load(work, HIGH, start) - load(work, LOW, start)))
            too_far |= exceeding_bits(residual * residual, tolerance * tolerance)
        if crossed or not too_far:
            return not crossed
        previous, norm = norm, total(squares)
        for start in range(0, size, LANES):
            kept = load(work, DIRECTION, start) * (norm / previous)
            store(work, DIRECTION, start, load(work, RESIDUAL, start) + kept)
    return True


@inner_kernel
def _descend(gram: Array, size: int, work: Array, is_full: bool) -> None:
    """One pass of coordinate descent: over all entries, or over those that have crossed 0."""
    for k in range(size):
        if not (is_full or work[SIGN, k] * work[B, k] < 0):
            continue
        rest = work[FITTED, k] - gram[k, k] * work[B, k]
        b = (min(max(rest, work[LOW, k]), work[HIGH, k]) - rest) * (work.dtype.type(1) / gram[k, k])
        move, work[B, k] = b - work[B, k], b
        if move != 0:
            for start in range(0, size, LANES):
                store(work, FITTED, start, load(work, FITTED, start) + load(gram, k, start) * move)


@vector_kernel
def _newton(gram: Array, count: int, low: Array, high: Array, b: Array, fitted: Array) -> None:
    """Solve exactly for the present signs. An entry that reaches 0 on the way leaves, and the rest go on."""
    support = np.empty(count, np.int64)
    size = 0
    for k in range(count):
        support[size] = k
        size += b[k] != 0
    factor, move = np.empty((size, size)), np.empty(size)
    for k in range(size):
        for m in range(k + 1):
            factor[k, m] = gram[support[k], support[m]]
    if np.isnan(cholesky(factor)):
        return
    while size:
        for k in range(size):
            entry = support[k]
            rest = (low[entry] if b[entry] > 0 else high[entry]) - fitted[entry]
            for m in range(k):
                rest -= factor[k, m] * move[m]
            move[k] = rest / factor[k, k]
        length, leaving = 1.0, -1
        for k in range(size - 1, -1, -1):
            step = move[k] = move[k] / factor[k, k]
            for m in range(k):
                move[m] -= factor[k, m] * step
            entry = support[k]
            if low[entry] < high[entry] and b[entry] * (b[entry] + length * step) < 0:
                length, leaving = -b[entry] / step, k
        for k in range(size):
            row, step = gram[support[k]], -b[support[k]] if k == leaving else length * move[k]
            b[support[k]] += step
            for m in range(count):
                fitted[m] += step * row[m]
        if leaving < 0:
            return
        size -= 1
        for k in range(leaving, size):  # drop a row of the factor, and rotate it back into a triangle
            support[k] = support[k + 1]
            for m in range(k + 2):
                factor[k, m] = factor[k + 1, m]
        for k in range(leaving, size):
            radius = np.sqrt(factor[k, k] ** 2 + factor[k, k + 1] ** 2)
            cosine, sine = factor[k, k] / radius, factor[k, k + 1] / radius
            for m in range(k, size):
                first, second = factor[m, k], factor[m, k + 1]
                factor[m, k] = cosine * first + sine * second
                factor[m, k + 1] = cosine * second - sine * first
