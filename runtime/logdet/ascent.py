"""Block coordinate ascent of logdet(W), with each entry of W in its own interval.

W has a constant diagonal. Entry [j, k] lies between `s[j, k] - factors[j] * upper[j, k]` and the same with
`lower`; a bound with one row serves all rows. All are padded with zeros to whole SIMD vectors. Column j is
W b for a sparse b, its regression on the other columns. The regressions stand one after another in
`members` and `weights`, and have `counts[j]` entries.
"""

import numpy as np

from cse.runtime import crew
from cse.runtime.arrays import Array
from cse.runtime.crew import is_left, post
from cse.runtime.jit import inner_kernel, kernel, vector_kernel
from cse.runtime.logdet.column import FITTED, HIGH, LOW, RESIDUAL, B, solve_column
from cse.runtime.logdet.rows import (
    ACTIVE,
    ACTIVE_COUNT,
    COLUMN,
    FORM,
    FOUND,
    LEFT,
    MIRROR,
    MISS,
    RELAX,
    REPORT,
    RIGHT,
    ROW,
    TARGET,
    USED,
    USED_COUNT,
    VIOLATORS,
    WEIGHT,
    WORK_ROWS,
    form,
    mirror,
    relax,
)
from cse.runtime.simd import LANES, aligned, padded, store, turn_tile

# A violator up to this many times the tolerance is clipped now, and joins the regression next sweep.
TOLERATED = 12
# Beyond any entry of W. It stands in for infinite bounds, which a column's solver would multiply by 0.
FAR = 1e15


@kernel
def workspace(w: Array, shares: int) -> tuple[Array, Array, Array]:
    """`work`, `lists` and the `board` for this many threads."""
    width = len(w) + LANES
    work = aligned(np.zeros(WORK_ROWS * width + LANES, w.dtype), WORK_ROWS, width)
    board = np.zeros((shares, crew.BOARD_WIDTH), np.int64)
    for share in range(shares):
        board[share, LEFT] = padded(len(w) * share // shares)
        board[share, RIGHT] = padded(len(w) * (share + 1) // shares)
    return work, np.zeros((3, width), np.int64), board


@vector_kernel
def sweep(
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
    begin: int,
    end: int,
    counts: Array,
    members: Array,
    weights: Array,
    pivots: Array,
    changes: Array,
) -> tuple[Array, Array]:
    """Update the columns from `begin`, which starts a panel, to `end`. Takes and returns their regressions.

    `pivots` receives the diagonal of the inverse, and `changes` each column's squared change times its
    pivot. That is NaN where W is no longer positive definite, and the sweep ends there.
    """
    size, active = len(counts), lists[ACTIVE]
    new_members, new_weights = np.empty(len(members) + size, np.int64), np.empty(len(members) + size)
    gram = aligned(np.empty(LANES * LANES + LANES, w.dtype), LANES, LANES)
    read = filled = 0
    for j in range(begin, end):
        first, bounds, count = j - j % LANES, j if len(upper) > 1 else 0, counts[j]
        for k in range(count):
            active[k], work[B, k] = members[read + k], weights[read + k]
        read, solved = read + count, count
        while True:
            if len(gram) < count:
                room = padded(count + count // 2) | LANES
                gram = aligned(np.empty(room * room + LANES, w.dtype), room, room)
            _gather(w, active, count, first, j, gram)
            for k in range(solved, padded(count)):
                work[B, k] = work[LOW, k] = work[HIGH, k] = 0
            for k in range(count):
                m = active[k]
                work[LOW, k] = max(s[j, m] - factors[j] * upper[bounds, m], -FAR)
                work[HIGH, k] = min(s[j, m] - factors[j] * lower[bounds, m], FAR)
            solve_column(gram, count, work, tolerance)
            explained, used = 0.0, 0
            for k in range(count):
                b, fitted, low, high = work[B, k], work[FITTED, k], work[LOW, k], work[HIGH, k]
                work[TARGET, k] = low if b > 0 else high if b < 0 else min(max(fitted, low), high)
                explained += b * (2 * work[TARGET, k] - fitted)
                lists[USED, used], work[WEIGHT, used] = active[k], b
                used += b != 0
            for k in range(used, used + 4):
                lists[USED, k], work[WEIGHT, k] = lists[USED, used - 1] if used else j, 0
            board[0, ROW], board[0, ACTIVE_COUNT], board[0, USED_COUNT] = j, count, used
            post(board, np.int64(FORM))
            worst = 0.0
            for share in range(len(board)):
                if is_left(board, share):
                    form(w, s, lower, upper, factors, work, lists, board, tolerance, share)
                worst = max(worst, work[REPORT, board[share, LEFT]])
            solved, count = count, _add_violators(work, lists, board, worst)
            if worst <= TOLERATED * tolerance or count == solved:
                break
        diagonal = work[COLUMN, j] = w[j, j]
        pivots[j], changes[j] = 1 / (diagonal - explained), 0.0
        if not 0 < pivots[j] < np.inf:
            changes[j] = np.nan
            break
        post(board, np.int64(RELAX))
        for share in range(len(board)):
            if is_left(board, share):
                relax(w, s, lower, upper, factors, work, board, relaxation, share)
            changes[j] += pivots[j] * work[REPORT, board[share, LEFT]]
        w[j, j] = diagonal
        if filled + count > len(new_members):
            new_members, new_weights = _grown(new_members, size), _grown(new_weights, size)
        counts[j] = -filled
        for k in range(count):
            if k >= solved or work[B, k] != 0:
                new_members[filled], new_weights[filled] = active[k], work[B, k] if k < solved else 0.0
                filled += 1
            if k < solved and work[B, k] != 0:
                w[j, active[k]] = work[TARGET, k]
        counts[j] += filled
        last = min(first + LANES, size)
        for k in range(first, last):  # until the panel is done, only its own square stays symmetric
            w[k, j] = w[j, k]
        if j == last - 1:
            post(board, np.int64(MIRROR))
            for share in range(len(board)):
                if is_left(board, share):
                    mirror(w, board, share)
    return new_members[:filled], new_weights[:filled]


@vector_kernel
def _grown(array: Array, more: int) -> Array:
    grown = np.empty(2 * len(array) + more, array.dtype)
    for k in range(len(array)):
        grown[k] = array[k]
    return grown


@inner_kernel
def _gather(w: Array, active: Array, count: int, first: int, stop: int, gram: Array) -> None:
    """Columns from `first` to `stop` are out of date; their rows are not."""
    width = padded(count)
    for k in range(width):
        for start in range(0 if k >= count else width - LANES, width, LANES):
            store(gram, k, start, 0)
    for k in range(count):
        row = np.uint64(active[k])
        for m in range(k + 1):
            gram[k, m] = w[row, np.uint64(active[m])]
    for k in range(count):
        if first <= active[k] < stop:
            for m in range(k + 1, count):
                gram[m, k] = w[active[k], np.uint64(active[m])]
    for top in range(0, width, LANES):
        for left in range(0, top, LANES):
            turn_tile(gram, top, left, gram, left, top)
        for k in range(top, min(top + LANES, count)):
            for m in range(top, k):
                gram[m, k] = gram[k, m]


@inner_kernel
def _add_violators(work: Array, lists: Array, board: Array, worst: float) -> int:
    """Activate the entries that lie farthest outside their intervals, about doubling the set at most."""
    count = end = board[0, ACTIVE_COUNT]
    for share in range(len(board)):
        for k in range(board[share, LEFT], board[share, FOUND]):
            m = lists[ACTIVE, end] = lists[VIOLATORS, k]
            work[RESIDUAL, end] = work[MISS, np.uint64(m)]
            end += end < lists.shape[1] - LANES
    room = max(count, 12)
    if end - count <= room:
        return end
    floor, ceiling = 0.0, worst
    for _ in range(8):
        middle, above = work.dtype.type((floor + ceiling) / 2), 0
        for k in range(count, end):
            above += work[RESIDUAL, np.uint64(k)] >= middle
        floor, ceiling = (middle, ceiling) if above >= room else (floor, middle)
    kept = count
    for k in range(count, end):
        lists[ACTIVE, kept] = lists[ACTIVE, k]
        kept += work[RESIDUAL, k] >= floor and kept < count + 2 * room
    return kept
