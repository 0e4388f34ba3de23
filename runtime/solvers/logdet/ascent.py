"""Block coordinate ascent of logdet(W), with each entry of W in its own interval.

This is the graphical lasso algorithm (Friedman, Hastie and Tibshirani, 2008) with over-relaxation. Column j
of W becomes W b, where b is its lasso regression on the other columns; b is stored sparse.

W has a constant diagonal. Entry [j, k] lies between `s[j, k] - factors[j] * upper[j, k]` and the same with
`lower`; a bound with one row serves all rows. All are padded with zeros to whole SIMD vectors.

A sweep goes in rounds. In each, every worker updates one panel (LANES columns) from the W that the round
began with, in spare rows of its own, and then all commit. Distant panels of a sparse graph have few edges
between them, so only the entries where two of them cross are computed again.
"""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import inlined, inner_kernel, kernel, vector_kernel
from cse.runtime.native.simd import LANES, aligned, load, store, transpose_tile, zeros
from cse.runtime.parallel import spin_workers
from cse.runtime.solvers.logdet import rows
from cse.runtime.solvers.logdet.formula_column import Formulas
from cse.runtime.solvers.logdet.panel import Regressions, update_panel
from cse.runtime.solvers.logdet.rows import COLUMN, WORK_ROWS, Matrices

UPDATE, COMMIT = range(2)
# Where a worker's mailbox holds the first column of its panel.
FIRST = 2
# For each worker: `work`, `lists`, and the members and weights of its new regressions. Then the mailboxes.
Scratch = tuple[Array, Array, Array, Array, Array]


@kernel
def workspace(s: Array, workers: int) -> Scratch:
    width = len(s) + LANES
    work = aligned(np.zeros(workers * WORK_ROWS * width + LANES, s.dtype), workers * WORK_ROWS, width)
    lists = np.zeros((workers * 3, width), np.int64)
    mailboxes = np.zeros((workers, spin_workers.MAILBOX_WIDTH), np.int64)
    found = workers, LANES * width
    return work, lists, np.empty(found, np.int64), np.empty(found), mailboxes


@kernel
def round_count(size: int, workers: int) -> int:
    return -(-size // (LANES * workers))


@vector_kernel
def sweep(
    matrices: Matrices,
    regressions: Regressions,
    scratch: Scratch,
    tolerance: float,
    relaxation: float,
    formulas: Formulas | None,
    begin: int,
    end: int,
    offset: int,
    rotation: int,
) -> tuple[Array, Array]:
    """Run the rounds from `begin` to `end`. Returns their regressions, to be stored from `offset` on.

    `rotation` decides which panels share a round. It must change from sweep to sweep: neighbours that were
    always updated together would overshoot. The sweep ends early if W stops being positive definite.
    """
    starts, counts, old_members, _, _, changes = regressions
    work, _, found_members, found_weights, mailboxes = scratch
    size, workers, filled, rounds = len(counts), len(mailboxes), 0, round_count(len(counts), len(mailboxes))
    members, weights = np.empty(len(old_members) + size, np.int64), np.empty(len(old_members) + size)
    for number in range(begin, end):
        for worker in range(workers):
            mailboxes[worker, FIRST] = (worker * rounds + (number + worker * rotation) % rounds) * LANES
        for step in range(COMMIT + 1):
            spin_workers.post(mailboxes, step)
            for worker in range(workers):
                if spin_workers.must_do(mailboxes, worker):
                    take_step(matrices, regressions, scratch, tolerance, relaxation, formulas, step, worker)
        for worker in range(workers):
            first, base = mailboxes[worker, FIRST], filled
            for j in range(first, min(first + LANES, size)):
                if np.isnan(changes[j]):
                    return members[:0], weights[:0]
                if filled + counts[j] > len(members):
                    members, weights = _grown(members, size), _grown(weights, size)
                starts[j] = offset + filled
                for k in range(filled, filled + counts[j]):
                    members[k], weights[k] = found_members[worker, k - base], found_weights[worker, k - base]
                filled += counts[j]
            for earlier in range(worker if first < size else 0):
                found = found_members[worker], found_weights[worker]
                _redo_crossing(matrices, counts, found, first, mailboxes[earlier, FIRST], work, relaxation)
    return members[:filled], weights[:filled]


@vector_kernel
def assist(
    matrices: Matrices,
    regressions: Regressions,
    scratch: Scratch,
    tolerance: float,
    relaxation: float,
    formulas: Formulas | None,
    worker: int,
) -> None:
    while True:
        step = spin_workers.next_step(scratch[-1], worker)
        if step < 0:
            return
        take_step(matrices, regressions, scratch, tolerance, relaxation, formulas, step, worker)


@inlined
def take_step(
    matrices: Matrices,
    regressions: Regressions,
    scratch: Scratch,
    tolerance: float,
    relaxation: float,
    formulas: Formulas | None,
    step: int,
    worker: int,
) -> None:
    work, lists, members, weights, mailboxes = scratch
    w, width, first = matrices[0], len(matrices[1]), mailboxes[worker, FIRST]
    shift = width + worker * LANES - first if len(mailboxes) > 1 else 0
    if first >= width:
        return
    if step == UPDATE:
        own = work[worker * WORK_ROWS :], lists[worker * 3 :], members[worker], weights[worker]
        update_panel(matrices, regressions, first, shift, *own, tolerance, relaxation, formulas)
        return
    rows.copy_panel(w, width, first + shift, first)
    for left in range(0, width, LANES):
        is_crossing = False
        for other in range(len(mailboxes)):
            is_crossing |= left == mailboxes[other, FIRST]
        if not is_crossing:
            transpose_tile(w, first, left, w, left, first)


@inner_kernel
def _redo_crossing(
    matrices: Matrices,
    counts: Array,
    found: tuple[Array, Array],
    first: int,
    left: int,
    work: Array,
    relaxation: float,
) -> None:
    """Recompute the panel at `first` where it crosses that at `left`, as if that had been updated first."""
    w, (members, weights), start = matrices[0], found, 0
    for k in range(LANES):  # the first rows of `work` keep what the panel found
        store(work, k // 2, k % 2 * LANES, load(w, first + k, left))
    transpose_tile(w, left, first, w, first, left)
    for j in range(first, min(first + LANES, len(counts))):
        fresh = zeros(w)
        for entry in range(start, start + counts[j]):
            fresh = fresh + load(w, members[entry], left) * weights[entry]
        store(work, COLUMN, left, fresh)
        rows.relax(matrices, j, j, left, left + LANES, work, relaxation)
        row, half = divmod(j - first, 2)
        for entry in range(start, start + counts[j]):
            if left <= members[entry] < left + LANES and weights[entry] != 0:  # back onto its bound
                w[j, members[entry]] = work[row, half * LANES + members[entry] - left]
        start += counts[j]
    transpose_tile(w, first, left, w, left, first)


@vector_kernel
def _grown(array: Array, more: int) -> Array:
    grown = np.empty(2 * len(array) + more, array.dtype)
    for k in range(len(array)):
        grown[k] = array[k]
    return grown
