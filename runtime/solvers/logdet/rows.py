"""The work on whole rows of W. `matrices` is W, s, the lower and upper bounds, and the factors."""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import inner_kernel
from cse.runtime.native.simd import (
    LANES,
    exceeding_bits,
    larger,
    load,
    lowest_bit,
    smaller,
    store,
    total,
    zeros,
)
from cse.runtime.solvers.logdet import column

# More rows of `work`: the new column, each violator's distance from its bounds, the new column on the
# active set, and the nonzero weights of the regression.
COLUMN, EXCESS, TARGET, WEIGHT = range(column.WORK_ROWS, column.WORK_ROWS + 4)
WORK_ROWS = WEIGHT + 1
# Rows of `lists`: the active set, the row of W that holds each member, and the rows with nonzero weights.
ACTIVE, STORED_AT, USED = range(3)
# Entries of W decay with distance in the graph. Adding and subtracting this flushes slow subnormals to 0.
FLUSH = 1e-10
Matrices = tuple[Array, Array, Array, Array, Array]


@inner_kernel
def combine(w: Array, width: int, work: Array, lists: Array, used: int) -> None:
    """The weighted sum of the used rows, four at a time."""
    for k in range(used, used + 4):
        lists[USED, k], work[WEIGHT, k] = lists[USED, used - 1] if used else 0, 0
    for i in range(0, width, LANES):
        store(work, COLUMN, i, 0)
    for k in range(0, used, 4):
        r0, r1, r2, r3 = lists[USED, k], lists[USED, k + 1], lists[USED, k + 2], lists[USED, k + 3]
        b0, b1, b2, b3 = work[WEIGHT, k], work[WEIGHT, k + 1], work[WEIGHT, k + 2], work[WEIGHT, k + 3]
        for i in range(0, width, LANES):
            partial = load(work, COLUMN, i) + load(w, r0, i) * b0 + load(w, r1, i) * b1
            store(work, COLUMN, i, partial + load(w, r2, i) * b2 + load(w, r3, i) * b3)


@inner_kernel
def add_violators(
    matrices: Matrices, j: int, work: Array, active: Array, count: int, tolerance: float
) -> tuple[int, float]:
    """Append the entries that lie farthest outside their intervals, about doubling the set at most."""
    _, s, lower, upper, factors = matrices
    bounds, factor, end, worst = j if len(upper) > 1 else 0, factors[j], count, 0.0
    for start in range(0, len(s), LANES):
        z = load(s, j, start) - load(work, COLUMN, start)
        miss = larger(z - load(upper, bounds, start) * factor, load(lower, bounds, start) * factor - z)
        bits = exceeding_bits(miss, tolerance)
        if bits:
            store(work, WEIGHT, 0, miss)
        while bits and end < len(s):
            lane = lowest_bit(bits)
            bits &= bits - 1
            active[end], work[EXCESS, end] = start + lane, work[WEIGHT, lane]
            worst = max(worst, work[WEIGHT, lane])
            end += start + lane != j
    room = max(count, 12)
    if end - count <= room:
        return end, worst
    cutoff, too_high = 0.0, worst  # bisect for a cut-off that admits about `room` of them
    for _ in range(8):
        middle, above = work.dtype.type((cutoff + too_high) / 2), 0
        for k in range(count, end):
            above += work[EXCESS, np.uint64(k)] >= middle
        cutoff, too_high = (middle, too_high) if above >= room else (cutoff, middle)
    kept = count
    for k in range(count, end):
        active[kept] = active[k]
        kept += work[EXCESS, k] >= cutoff and kept < count + 2 * room
    return kept, worst


@inner_kernel
def relax(
    matrices: Matrices, j: int, row: int, left: int, right: int, work: Array, relaxation: float
) -> float:
    """Move row j, which is stored at `row`, past its best value, but not out of its intervals.

    Returns its squared distance from that value.
    """
    w, s, lower, upper, factors = matrices
    bounds, factor, change = j if len(upper) > 1 else 0, factors[j], zeros(w)
    for i in range(left, right, LANES):
        old, centre = load(w, row, i), load(s, j, i)
        move = load(work, COLUMN, i) - old + FLUSH - FLUSH
        change = change + move * move
        moved = larger(old + move * relaxation, centre - load(upper, bounds, i) * factor)
        store(w, row, i, smaller(moved, centre - load(lower, bounds, i) * factor))
    return total(change)


@inner_kernel
def copy_panel(w: Array, width: int, source: int, target: int) -> None:
    for row in range(LANES if source != target else 0):
        for i in range(0, width, LANES):
            store(w, target + row, i, load(w, source + row, i))
