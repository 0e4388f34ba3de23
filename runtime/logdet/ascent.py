"""Block coordinate ascent of logdet(W), with each entry of W in its own interval.

W has a constant diagonal. Entry [j, k] lies between `s[j, k] - roots[j] * upper[j, k]` and the same with
`lower`; a bound with one row serves all rows. All are padded with zeros to whole SIMD vectors. Column j is
W b for a sparse b, its regression on the other columns. The regressions stand one after another in
`members` and `weights`, from `starts[j]`.
"""

import numpy as np

from cse.runtime.arrays import Array
from cse.runtime.jit import vector_kernel
from cse.runtime.logdet.column import FITTED, HIGH, LOW, WORK_ROWS, B, solve_column
from cse.runtime.simd import (
    LANES,
    aligned,
    exceeding_bits,
    larger,
    load,
    lowest_bit,
    mirror_tile,
    padded,
    smaller,
    store,
    total,
    zeros,
)

# A violator up to this many times the tolerance is clipped now, and joins the regression next sweep.
TOLERATED = 12
# Beyond any entry of W. It stands in for infinite bounds, which a column's solver would multiply by 0.
FAR = 1e15
COLUMN, EXCESS = WORK_ROWS, WORK_ROWS + 1


@vector_kernel
def sweep(
    w: Array,
    s: Array,
    lower: Array,
    upper: Array,
    roots: Array,
    starts: Array,
    members: Array,
    weights: Array,
    pivots: Array,
    tolerance: float,
    relaxation: float,
) -> tuple[Array, Array, float]:
    """Update every column once.

    `pivots` receives the diagonal of the inverse. Returns the new regressions, and the sum of squared
    changes weighted by the pivots, which is NaN if W is no longer positive definite.
    """
    size, width = len(roots), len(w)
    new_members, new_weights = np.empty(len(members) + size, np.int64), np.empty(len(members) + size)
    active, rows = np.empty(width + 8, np.int64), np.empty(width + 8, np.int64)
    work = aligned(np.zeros((WORK_ROWS + 2) * (width + LANES) + LANES, w.dtype), WORK_ROWS + 2, width + LANES)
    gram = aligned(np.empty(LANES * LANES + LANES, w.dtype), LANES, LANES)
    filled = 0
    change = 0.0
    for j in range(size):
        first, bounds = j - j % LANES, j if len(upper) > 1 else 0
        count = starts[j + 1] - starts[j]
        for k in range(count):
            active[k], work[B, k] = members[starts[j] + k], weights[starts[j] + k]
        solved = count
        while True:
            if len(gram) < count:
                room = padded(count + count // 2) | LANES
                gram = aligned(np.empty(room * room + LANES, w.dtype), room, room)
            _gather(w, active, count, first, j, gram)
            for k in range(solved, padded(count)):
                work[B, k] = work[LOW, k] = work[HIGH, k] = 0
            for k in range(count):
                m = active[k]
                work[LOW, k] = max(s[j, m] - roots[j] * upper[bounds, m], -FAR)
                work[HIGH, k] = min(s[j, m] - roots[j] * lower[bounds, m], FAR)
            solve_column(gram, count, work, tolerance)
            _combine(w, active, count, first, j, work, rows)
            explained = 0.0
            for k in range(count):
                b, fitted, low, high = work[B, k], work[FITTED, k], work[LOW, k], work[HIGH, k]
                target = work[COLUMN, active[k]] = (
                    low if b > 0 else high if b < 0 else min(max(fitted, low), high)
                )
                explained += b * (2 * target - fitted)
            work[COLUMN, j] = s[j, j]
            solved = count
            count, worst = _add_violators(
                s, lower, upper, j, bounds, roots[j], active, count, work, tolerance
            )
            if worst <= TOLERATED * tolerance:
                break
        diagonal = work[COLUMN, j] = w[j, j]
        pivots[j] = 1 / (diagonal - explained)
        if not 0 < pivots[j] < np.inf:
            return new_members, new_weights, np.nan
        change += pivots[j] * _relax(w, s, lower, upper, j, bounds, roots[j], work, relaxation)
        w[j, j] = diagonal
        if filled + count > len(new_members):
            new_members, new_weights = _grown(new_members, size), _grown(new_weights, size)
        starts[j] = filled
        for k in range(count):
            if k >= solved or work[B, k] != 0:
                new_members[filled], new_weights[filled] = active[k], work[B, k] if k < solved else 0.0
                filled += 1
            if k < solved and work[B, k] != 0:
                w[j, active[k]] = work[COLUMN, active[k]]
        _mirror(w, j, first, min(first + LANES, size))
    starts[size] = filled
    return new_members[:filled], new_weights[:filled], change


@vector_kernel
def _mirror(w: Array, j: int, first: int, last: int) -> None:
    """Rows go into columns a panel at a time, to fill cache lines. Only its own square stays current."""
    for k in range(first, last):
        w[k, j] = w[j, k]
    for left in range(0, len(w) if j == last - 1 else 0, LANES):
        mirror_tile(w, first, left)


@vector_kernel
def _grown(array: Array, more: int) -> Array:
    grown = np.empty(2 * len(array) + more, array.dtype)
    for k in range(len(array)):
        grown[k] = array[k]
    return grown


@vector_kernel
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
            mirror_tile(gram, top, left)
        for k in range(top, min(top + LANES, count)):
            for m in range(top, k):
                gram[m, k] = gram[k, m]


@vector_kernel
def _combine(w: Array, active: Array, count: int, first: int, stop: int, work: Array, rows: Array) -> None:
    """W b, four rows at a time."""
    used = 0
    for k in range(count):
        rows[used], work[EXCESS, used] = active[k], work[B, k]
        used += work[B, k] != 0
    for k in range(used, used + 4):
        rows[k], work[EXCESS, k] = rows[used - 1] if used else stop, 0
    for i in range(0, len(w), LANES):
        store(work, COLUMN, i, 0)
    for k in range(0, used, 4):
        r0, r1, r2, r3 = rows[k], rows[k + 1], rows[k + 2], rows[k + 3]
        b0, b1, b2, b3 = work[EXCESS, k], work[EXCESS, k + 1], work[EXCESS, k + 2], work[EXCESS, k + 3]
        for i in range(0, len(w), LANES):
            partial = load(work, COLUMN, i) + load(w, r0, i) * b0 + load(w, r1, i) * b1
            store(work, COLUMN, i, partial + load(w, r2, i) * b2 + load(w, r3, i) * b3)
    for i in range(first, stop):
        fresh = w.dtype.type(0)
        for k in range(used):
            fresh += work[EXCESS, k] * w[i, np.uint64(rows[k])]
        work[COLUMN, i] = fresh


@vector_kernel
def _add_violators(
    s: Array,
    lower: Array,
    upper: Array,
    j: int,
    bounds: int,
    root: float,
    active: Array,
    count: int,
    work: Array,
    tolerance: float,
) -> tuple[int, float]:
    """Append the entries that lie farthest outside their intervals, about doubling the set at most."""
    end, worst = count, 0.0
    for start in range(0, len(s), LANES):
        z = load(s, j, start) - load(work, COLUMN, start)
        miss = larger(z - load(upper, bounds, start) * root, load(lower, bounds, start) * root - z)
        bits = exceeding_bits(miss, tolerance)
        if bits:
            store(work, FITTED, 0, miss)
        while bits and end < len(s):
            lane = lowest_bit(bits)
            bits &= bits - 1
            active[end], work[EXCESS, end] = start + lane, work[FITTED, lane]
            worst = max(worst, work[FITTED, lane])
            end += start + lane != j
    room = max(count, 12)
    if end - count <= room:
        return end, worst
    floor, ceiling = 0.0, worst
    for _ in range(8):
        middle, above = work.dtype.type((floor + ceiling) / 2), 0
        for k in range(count, end):
            above += work[EXCESS, np.uint64(k)] >= middle
        floor, ceiling = (middle, ceiling) if above >= room else (floor, middle)
    kept = count
    for k in range(count, end):
        active[kept] = active[k]
        kept += work[EXCESS, k] >= floor and kept < count + 2 * room
    return kept, worst


@vector_kernel
def _relax(
    w: Array,
    s: Array,
    lower: Array,
    upper: Array,
    j: int,
    bounds: int,
    root: float,
    work: Array,
    relaxation: float,
) -> float:
    """Move row j past its best value, but not out of its intervals."""
    change = zeros(w)
    for i in range(0, len(w), LANES):
        old, centre = load(w, j, i), load(s, j, i)
        move = load(work, COLUMN, i) - old
        change = change + move * move
        moved = larger(old + move * relaxation, centre - load(upper, bounds, i) * root)
        store(w, j, i, smaller(moved, centre - load(lower, bounds, i) * root))
    return total(change)
