"""The work on whole rows of W, which threads share by taking a stretch of the columns each."""

import numpy as np

from cse.runtime import crew
from cse.runtime.arrays import Array
from cse.runtime.jit import inner_kernel
from cse.runtime.logdet import column
from cse.runtime.simd import (
    LANES,
    exceeding_bits,
    larger,
    load,
    lowest_bit,
    smaller,
    store,
    total,
    turn_tile,
    zeros,
)

# More rows of `work`. TARGET goes with ACTIVE, and WEIGHT with USED, which are rows of `lists`.
COLUMN, MISS, TARGET, WEIGHT, REPORT = range(column.WORK_ROWS, column.WORK_ROWS + 5)
WORK_ROWS = REPORT + 1
ACTIVE, USED, VIOLATORS = range(3)
FORM, RELAX, MIRROR = range(3)
# Columns of the board: where a share starts and stops, and what it found; in row 0, what to work on.
LEFT, RIGHT, FOUND, ROW, ACTIVE_COUNT, USED_COUNT = range(2, 8)
# Entries of W decay with distance in the graph. Adding this and taking it off spares us slow subnormals.
GRAIN = 1e-10


@inner_kernel
def assist(
    w: Array,
    s: Array,
    lower: Array,
    upper: Array,
    factors: Array,
    work: Array,
    lists: Array,
    board: Array,
    tolerance: float,
    relaxation: float,
    share: int,
) -> None:
    while True:
        step = crew.next_step(board, share)
        if step == FORM:
            form(w, s, lower, upper, factors, work, lists, board, tolerance, share)
        elif step == RELAX:
            relax(w, s, lower, upper, factors, work, board, relaxation, share)
        elif step == MIRROR:
            mirror(w, board, share)
        else:
            return


@inner_kernel
def form(
    w: Array,
    s: Array,
    lower: Array,
    upper: Array,
    factors: Array,
    work: Array,
    lists: Array,
    board: Array,
    tolerance: float,
    share: int,
) -> None:
    """W b, four rows at a time. Lists the entries that lie outside their intervals, and reports the worst."""
    j, used, left, right = board[0, ROW], board[0, USED_COUNT], board[share, LEFT], board[share, RIGHT]
    for i in range(left, right, LANES):
        store(work, COLUMN, i, 0)
    for k in range(0, used, 4):
        r0, r1, r2, r3 = lists[USED, k], lists[USED, k + 1], lists[USED, k + 2], lists[USED, k + 3]
        b0, b1, b2, b3 = work[WEIGHT, k], work[WEIGHT, k + 1], work[WEIGHT, k + 2], work[WEIGHT, k + 3]
        for i in range(left, right, LANES):
            partial = load(work, COLUMN, i) + load(w, r0, i) * b0 + load(w, r1, i) * b1
            store(work, COLUMN, i, partial + load(w, r2, i) * b2 + load(w, r3, i) * b3)
    if left <= j < right:
        for i in range(j - j % LANES, j):  # these columns are out of date; their rows are not
            fresh = w.dtype.type(0)
            for k in range(used):
                fresh += work[WEIGHT, k] * w[i, np.uint64(lists[USED, k])]
            work[COLUMN, i] = fresh
    for k in range(board[0, ACTIVE_COUNT]):
        if left <= lists[ACTIVE, k] < right:
            work[COLUMN, np.uint64(lists[ACTIVE, k])] = work[TARGET, k]
    bounds, factor, end, worst = j if len(upper) > 1 else 0, factors[j], left, 0.0
    for i in range(left, right, LANES):
        z = load(s, j, i) - load(work, COLUMN, i)
        miss = larger(z - load(upper, bounds, i) * factor, load(lower, bounds, i) * factor - z)
        bits = exceeding_bits(miss, tolerance)
        if bits:
            store(work, MISS, i, miss)
        while bits:
            m = i + lowest_bit(bits)
            bits &= bits - 1
            if m != j:
                lists[VIOLATORS, end], worst = m, max(worst, work[MISS, m])
                end += 1
    board[share, FOUND], work[REPORT, left] = end, worst


@inner_kernel
def relax(
    w: Array,
    s: Array,
    lower: Array,
    upper: Array,
    factors: Array,
    work: Array,
    board: Array,
    relaxation: float,
    share: int,
) -> None:
    """Move the row past its best value, but not out of its intervals. Reports the squared distance."""
    j, change = board[0, ROW], zeros(w)
    bounds, factor = j if len(upper) > 1 else 0, factors[j]
    for i in range(board[share, LEFT], board[share, RIGHT], LANES):
        old, centre = load(w, j, i), load(s, j, i)
        move = load(work, COLUMN, i) - old + GRAIN - GRAIN
        change = change + move * move
        moved = larger(old + move * relaxation, centre - load(upper, bounds, i) * factor)
        store(w, j, i, smaller(moved, centre - load(lower, bounds, i) * factor))
    work[REPORT, board[share, LEFT]] = total(change)


@inner_kernel
def mirror(w: Array, board: Array, share: int) -> None:
    """Rows go into columns a panel at a time, to fill cache lines."""
    first = board[0, ROW] - board[0, ROW] % LANES
    for left in range(board[share, LEFT], board[share, RIGHT], LANES):
        turn_tile(w, first, left, w, left, first)
