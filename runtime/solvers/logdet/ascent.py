"""Block coordinate ascent of logdet(W), with each entry of W in its own interval.

W has a constant diagonal. Entry [j, k] lies between `s[j, k] - factors[j] * upper[j, k]` and the same with
`lower`; a bound with one row serves all rows. All are padded with zeros to whole SIMD vectors. Column j is
W b for a sparse b, its regression on the other columns. Regressions stand in a pool, oldest first.

A sweep goes in rounds. In each, every share updates one panel of its own stretch of the columns, from the
W that the round began with. Distant panels of a sparse graph have few edges between them, so only the
entries where they cross need a second look. With several shares, W has a spare panel of rows for each.
"""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import inlined, inner_kernel, kernel, vector_kernel
from cse.runtime.native.simd import LANES, aligned, load, store, turn_tile, zeros
from cse.runtime.parallel import spin_workers
from cse.runtime.solvers.logdet import rows
from cse.runtime.solvers.logdet.panel import FAR, Regressions, update_panel
from cse.runtime.solvers.logdet.rows import COLUMN, WORK_ROWS, Matrices

UPDATE, COMMIT = range(2)
# The column of the board that holds the first column of each share's panel.
FIRST = 2
# For each share: `work`, `lists`, and the members and weights of its new regressions. Then the board.
Scratch = tuple[Array, Array, Array, Array, Array]


@kernel
def workspace(s: Array, shares: int) -> Scratch:
    width = len(s) + LANES
    work = aligned(np.zeros(shares * WORK_ROWS * width + LANES, s.dtype), shares * WORK_ROWS, width)
    lists, board = (
        np.zeros((shares * 3, width), np.int64),
        np.zeros((shares, spin_workers.BOARD_WIDTH), np.int64),
    )
    return work, lists, np.empty((shares, LANES * width), np.int64), np.empty((shares, LANES * width)), board


@kernel
def round_count(size: int, shares: int) -> int:
    return -(-size // (LANES * shares))


@vector_kernel
def sweep(
    matrices: Matrices,
    regressions: Regressions,
    scratch: Scratch,
    tolerance: float,
    relaxation: float,
    begin: int,
    end: int,
    offset: int,
    turn: int,
) -> tuple[Array, Array]:
    """The rounds from `begin` to `end`. Returns their regressions, which belong in a pool at `offset`.

    `turn` decides which panels meet. It must change from sweep to sweep: neighbours that were always
    updated together would overshoot.

    A pivot is a diagonal entry of the inverse. A change is the column's squared change times its pivot, or
    NaN if W is no longer positive definite; the sweep ends there.
    """
    starts, counts, old_members, _, _, changes = regressions
    work, _, found_members, found_weights, board = scratch
    size, shares, filled, rounds = len(counts), len(board), 0, round_count(len(counts), len(board))
    members, weights = np.empty(len(old_members) + size, np.int64), np.empty(len(old_members) + size)
    for number in range(begin, end):
        for share in range(shares):
            board[share, FIRST] = (share * rounds + (number + share * turn) % rounds) * LANES
        for step in range(COMMIT + 1):
            spin_workers.post(board, step)
            for share in range(shares):
                if spin_workers.is_left(board, share):
                    take_step(matrices, regressions, scratch, tolerance, relaxation, step, share)
        for share in range(shares):
            first, base = board[share, FIRST], filled
            for j in range(first, min(first + LANES, size)):
                if np.isnan(changes[j]):
                    return members[:0], weights[:0]
                if filled + counts[j] > len(members):
                    members, weights = _grown(members, size), _grown(weights, size)
                starts[j] = offset + filled
                for k in range(filled, filled + counts[j]):
                    members[k], weights[k] = found_members[share, k - base], found_weights[share, k - base]
                filled += counts[j]
            for earlier in range(share if first < size else 0):
                found = found_members[share], found_weights[share]
                _cross(matrices, counts, found, first, board[earlier, FIRST], work, relaxation)
    return members[:filled], weights[:filled]


@vector_kernel
def assist(
    matrices: Matrices,
    regressions: Regressions,
    scratch: Scratch,
    tolerance: float,
    relaxation: float,
    share: int,
) -> None:
    while True:
        step = spin_workers.next_step(scratch[-1], share)
        if step < 0:
            return
        take_step(matrices, regressions, scratch, tolerance, relaxation, step, share)


@inlined
def take_step(
    matrices: Matrices,
    regressions: Regressions,
    scratch: Scratch,
    tolerance: float,
    relaxation: float,
    step: int,
    share: int,
) -> None:
    work, lists, members, weights, board = scratch
    w, width, first = matrices[0], len(matrices[1]), board[share, FIRST]
    shift = width + share * LANES - first if len(board) > 1 else 0
    if first >= width:
        return
    if step == UPDATE:
        own = work[share * WORK_ROWS :], lists[share * 3 :], members[share], weights[share]
        update_panel(matrices, regressions, first, shift, *own, tolerance, relaxation)
        return
    rows.copy_panel(w, width, first + shift, first)
    for left in range(0, width, LANES):
        is_crossing = False
        for other in range(len(board)):
            is_crossing |= left == board[other, FIRST]
        if not is_crossing:
            turn_tile(w, first, left, w, left, first)


@inner_kernel
def _cross(
    matrices: Matrices,
    counts: Array,
    found: tuple[Array, Array],
    first: int,
    left: int,
    work: Array,
    relaxation: float,
) -> None:
    """Form the panel at `first` again where it crosses that at `left`, as if that had been updated before."""
    w, (members, weights), start = matrices[0], found, 0
    turn_tile(w, left, first, w, first, left)
    for j in range(first, min(first + LANES, len(counts))):
        fresh = zeros(w)
        for entry in range(start, start + counts[j]):
            fresh = fresh + load(w, members[entry], left) * weights[entry]
        store(work, COLUMN, left, fresh)
        for entry in range(start, start + counts[j]):
            if left <= members[entry] < left + LANES and weights[entry] != 0:
                work[COLUMN, members[entry]] = -FAR if weights[entry] > 0 else FAR  # onto its bound
        rows.relax(matrices, j, j, left, left + LANES, work, relaxation)
        start += counts[j]
    turn_tile(w, first, left, w, left, first)


@vector_kernel
def _grown(array: Array, more: int) -> Array:
    grown = np.empty(2 * len(array) + more, array.dtype)
    for k in range(len(array)):
        grown[k] = array[k]
    return grown
