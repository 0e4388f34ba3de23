"""Updating the columns of one panel, which is as wide as a SIMD vector.

W is symmetric, so a column is written as a row. With several threads, the panel's rows are copies that lie
`shift` rows further down, where no other thread reads. The caller transposes them into the columns later.
"""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import inner_kernel, vector_kernel
from cse.runtime.native.simd import (
    LANES,
    aligned,
    exceeds,
    larger,
    load,
    padded,
    smaller,
    store,
    transpose_tile,
)
from cse.runtime.solvers.logdet import formula_column, rows
from cse.runtime.solvers.logdet.column import FITTED, HIGH, LOW, B, solve_column
from cse.runtime.solvers.logdet.formula_column import EXACT, Formulas
from cse.runtime.solvers.logdet.rows import ACTIVE, COLUMN, STORED_AT, TARGET, USED, WEIGHT, Matrices

# An entry outside its bounds by at most this many tolerances is clipped, and joins the active set next sweep.
TOLERATED = 12
# Beyond any entry of W. It stands in for infinite bounds, which a column's solver would multiply by 0.
FAR = 1e15
# `starts` and `counts` locate each column's regression in `members` and `weights`. Its pivot is its diagonal
# entry of the inverse of W. Its change is the squared move times the pivot, or NaN if W became indefinite.
Regressions = tuple[Array, Array, Array, Array, Array, Array]


@vector_kernel
def update_panel(
    matrices: Matrices,
    regressions: Regressions,
    first: int,
    shift: int,
    work: Array,
    lists: Array,
    new_members: Array,
    new_weights: Array,
    tolerance: float,
    relaxation: float,
    formulas: Formulas | None,
) -> None:
    """For each column: solve its lasso on the active set, add the violators, and repeat.

    Without `formulas`, numba compiles none of the branches for them.
    """
    w, s, lower, upper, factors = matrices
    starts, counts, members, weights, pivots, changes = regressions
    active, stored_at, last, filled = lists[ACTIVE], lists[STORED_AT], min(first + LANES, len(counts)), 0
    gram = aligned(np.empty(LANES * LANES + LANES, w.dtype), LANES, LANES)
    rows.copy_panel(w, len(s), first, first + shift)
    if formulas is not None:
        benches = formula_column.new_benches(formulas, len(s))
        exact = benches[0][EXACT]
    for j in range(first, last):
        row, bounds, count, solved = j + shift, j if len(upper) > 1 else 0, counts[j], counts[j]
        for k in range(count):
            active[k], work[B, k] = members[starts[j] + k], weights[starts[j] + k]
            if formulas is not None:
                exact[k] = weights[starts[j] + k]
        diagonal = earlier = np.float64(w[row, j])
        known, factor = np.int64(0), factors[j]
        while True:
            if len(gram) < count:
                room = padded(count + count // 2) | LANES
                gram = aligned(np.empty(room * room + LANES, w.dtype), room, room)
                known = np.int64(0)
            for k in range(solved, padded(count)):
                work[B, k] = work[LOW, k] = work[HIGH, k] = 0
            for k in range(np.uint64(known if formulas is None else 0), np.uint64(count)):
                m = active[k]
                stored_at[k], at = m + shift if first <= m < last else m, np.uint64(m)
                work[LOW, k] = max(s[j, at] - factor * upper[bounds, at], -FAR)
                work[HIGH, k] = min(s[j, at] - factor * lower[bounds, at], FAR)
            _gather(w, active, stored_at, known, count, first, j, gram)
            if formulas is None:
                solve_column(gram, count, work, tolerance)
            else:
                for k in range(solved, count):
                    exact[k] = 0
                pivots[j], diagonal = formula_column.solve(
                    formulas, benches, j, s, active, gram, count, work, pivots[j], tolerance
                )
            explained = _new_column(w, len(s), work, lists, count, first, j, shift)
            work[COLUMN, j], solved, known = np.nan, count, count
            count, worst = rows.add_violators(matrices, j, work, active, count, tolerance)
            if worst <= TOLERATED * tolerance or count == solved:
                break
        work[COLUMN, j], pivot = w[row, j], 1 / (diagonal - explained)
        if formulas is None:
            pivots[j] = pivot
        for k in range(solved):
            work[COLUMN, np.uint64(active[k])] = work[TARGET, k]
        change = rows.relax(matrices, j, row, np.int64(0), len(s), work, relaxation)
        change = pivots[j] * (change + pivots[j] * (diagonal - earlier) ** 2 / 2)
        changes[j], w[row, j] = change if 0 < pivot < np.inf else np.nan, diagonal
        if np.isnan(changes[j]):
            return
        counts[j] = -filled
        for k in range(count):
            if k >= solved or work[B, k] != 0:
                new_members[filled], new_weights[filled] = active[k], work[B, k] if k < solved else 0.0
                if formulas is not None:
                    new_weights[filled] = exact[k] if k < solved else 0.0
                filled += 1
            if k < solved and work[B, k] != 0:
                w[row, np.uint64(active[k])] = work[TARGET, k]
        counts[j] += filled
        for k in range(first, last):
            w[k + shift, j] = w[row, k]


@inner_kernel
def _gather(
    w: Array, active: Array, stored_at: Array, known: int, count: int, first: int, stop: int, gram: Array
) -> None:
    """Copy W on the active set into `gram`, which has the first `known` members already.

    Rows from `first` to `stop` are newer than their columns.
    """
    width, begin = padded(count), known // LANES * LANES
    for k in range(begin, width):
        for start in range(0 if k >= count else width - LANES, width, LANES):
            store(gram, k, start, 0)
    for top in range(begin, count, 4):  # four rows share each look-up, and the end of a loop
        a, b = np.uint64(top), np.uint64(min(top + 1, count - 1))
        c, d = np.uint64(min(top + 2, count - 1)), np.uint64(min(top + 3, count - 1))
        ra, rb = np.uint64(stored_at[a]), np.uint64(stored_at[b])
        rc, rd = np.uint64(stored_at[c]), np.uint64(stored_at[d])
        for m in range(np.uint64(min(padded(top + 1), count))):
            at = np.uint64(active[m])
            gram[a, m], gram[b, m], gram[c, m], gram[d, m] = w[ra, at], w[rb, at], w[rc, at], w[rd, at]
    for top in range(begin, width, LANES):
        for left in range(0, top, LANES):
            transpose_tile(gram, top, left, gram, left, top)
    for k in range(count):
        if first <= active[k] < stop:
            row = np.uint64(stored_at[k])
            for m in range(count):
                gram[k, m] = gram[m, k] = w[row, np.uint64(active[m])]


@inner_kernel
def _new_column(
    w: Array, width: int, work: Array, lists: Array, count: int, first: int, stop: int, shift: int
) -> float:
    """The column W b. Returns the variance that b explains.

    On the active set it goes to TARGET, exactly on its bounds where b is not 0. COLUMN has NaN there,
    which violates no bound, so that rounding cannot make a member join twice.
    """
    explained, used = 0.0, np.int64(0)  # a literal would compile the callee once more
    for k in range(0, count, LANES):  # with no branch on the signs, which would be mispredicted
        b, low, high = load(work, B, k), load(work, LOW, k), load(work, HIGH, k)
        moved = load(work, FITTED, k) + (exceeds(0, b) - exceeds(b, 0)) * (2 * FAR)
        store(work, TARGET, k, smaller(larger(moved, low), high))
    for k in range(count):
        b = work[B, k]
        explained += b * (2 * work[TARGET, k] - work[FITTED, k])
        lists[USED, np.uint64(used)], work[WEIGHT, np.uint64(used)] = lists[STORED_AT, k], b
        used += b != 0
    rows.combine(w, width, work, lists, used)
    for i in range(first, stop):
        fresh = w.dtype.type(0)
        for k in range(count):
            fresh += work[B, k] * w[i + shift, np.uint64(lists[ACTIVE, k])]
        work[COLUMN, i] = fresh
    for k in range(count):
        work[COLUMN, np.uint64(lists[ACTIVE, k])] = np.nan
    return explained
