"""Block coordinate ascent on V = x - z with over-relaxation, one panel at a time.

A panel is the columns of one group in all classes; without groups, each variable is one. The variables are
in the order of their groups. V is symmetric, so a panel is written as rows, and copied to its columns once
there are enough rows to fill a SIMD vector. Until then they are "pending".
"""

from typing import NamedTuple

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import inner_kernel, vector_kernel
from cse.runtime.native.simd import (
    LANES,
    aligned,
    exceeding_bits,
    load,
    lowest_bit,
    padded,
    store,
    total,
    transpose_tile,
    zeros,
)
from cse.runtime.solvers.block_logdet import cells
from cse.runtime.solvers.block_logdet import panel as inner
from cse.runtime.solvers.block_logdet.cells import KINDS, POINT, RIDGE, Panel, Penalty, X
from cse.runtime.solvers.block_logdet.panel import (
    REGRESSION,
    SHARE,
    SPREAD,
    STARTS,
    STRIDES,
    THETA,
    VARIANCE,
    Z,
)

# More rows of `lists`: the active groups, their variables, and where those have their rows of V.
ACTIVE, MEMBERS, OFFSETS = range(inner.USED + 1, inner.USED + 4)
LISTS = OFFSETS + 1
# Rows of `wide`, which is like `work` for all variables: the new V, and how far each variable is outside C.
COLUMN, MISS = range(cells.ROWS, cells.ROWS + 2)
WIDE_ROWS = MISS + 1
# Cells that are outside C by at most this many tolerances are clipped, and become active in the next sweep.
TOLERATED = 30


class Numbers(NamedTuple):
    """Numbers of each kind. Row j of class c is `table[places[kind, c, j]]`, off the diagonal."""

    table: Array
    places: Array
    diagonals: Array
    class_weights: Array
    # Where each group starts, and the group of each variable.
    starts: Array
    owners: Array


class Iterates(NamedTuple):
    v: Array
    # A row holds the last answer of its own panel.
    theta: Array
    # The reciprocals of the diagonal of V.
    precisions: Array
    # For each panel, whether each group is active.
    marks: Array
    work: Array
    wide: Array
    lists: Array


@vector_kernel
def largest_shares(numbers: Numbers, iterates: Iterates, penalty: Penalty) -> tuple[float, float]:
    """About the largest share of x that lies in C: between groups, and within them off the diagonal."""
    wide, starts, shares = iterates.wide, numbers.starts, np.ones(2)
    for group in range(len(starts) - 1):
        low, high = starts[group], starts[group + 1]
        whole = Panel(len(iterates.v), high - low, iterates.v.shape[2], len(starts) - 1)
        _read_whole(numbers, penalty, whole, low, wide)
        for within in range(1 + (high - low > 1)):
            while shares[within] > 0:
                for at in range(0, whole.classes * whole.columns * whole.width, LANES):
                    store(wide, POINT, at, load(wide, X, at) * (0 if within else shares[0]))
                for row in range(whole.classes * whole.columns):
                    for i in range(low, high):
                        at, is_kept = row * whole.width + i, within and i != low + row % whole.columns
                        wide[POINT, at] = shares[1] * wide[X, at] if is_kept else 0
                cells.shrink(wide, penalty, whole, starts, penalty.epsilon > 0)
                outside = 0
                for at in range(0, whole.classes * whole.columns * whole.width, LANES):
                    outside |= exceeding_bits(load(wide, POINT, at) * load(wide, POINT, at), 0)
                if not outside:
                    break
                shares[within] *= 0.9 if shares[within] > 1e-6 else 0
    return shares[0], min(shares[0], shares[1])


@vector_kernel
def sweep(
    numbers: Numbers,
    iterates: Iterates,
    penalty: Penalty,
    tolerance: float,
    relaxation: float,
    dust: float,
    begin: int,
    end: int,
) -> tuple[float, float]:
    """Update these groups' panels. Moves far below `dust` are dropped.

    Returns about how much the dual rose, or NaN on a breakdown; `tolerance` is in the same units, for one
    variable. Then the products, for each class, that were spent on panels which did not converge.
    """
    v, _, _, marks, work, wide, lists = iterates
    starts, classes, width, groups = numbers.starts, len(v), v.shape[2], len(marks)
    rows, misses = v.reshape(classes, -1), np.zeros(groups)
    gram = aligned(np.empty(classes * LANES + LANES, v.dtype), classes, LANES)
    change, wasted, pending = 0.0, 0.0, starts[begin]
    for group in range(begin, end):
        low, high = starts[group], starts[group + 1]
        whole, allowed = Panel(classes, high - low, width, groups), tolerance * (high - low)
        square = np.empty((high - low, high - low))
        _read_whole(numbers, penalty, whole, low, wide)
        while True:
            panel = _list_active(marks, starts, group, classes, lists)
            if gram.shape[1] < panel.width**2:
                room = (panel.width + LANES) ** 2
                gram = aligned(np.empty(classes * room + LANES, v.dtype), classes, room)
            _gather(iterates, penalty, panel, pending, low, gram)
            steps = inner.solve_panel(
                work, gram, lists, square, numbers.class_weights, penalty, panel, allowed
            )
            if not steps:
                return np.nan, wasted
            count = lists[STARTS, panel.groups]
            wasted += steps * panel.columns * float(count) ** 2 if steps >= inner.MAX_STEPS else 0
            for c in range(classes):
                factors = REGRESSION, c * panel.columns * panel.width, panel.width
                out = wide, COLUMN, c * panel.columns * width, width
                inner.product(
                    work, lists, factors, panel.columns, panel.columns, count, (rows, c, 0, OFFSETS), out
                )
            moved = _overshoot(iterates, panel, low, relaxation, dust)
            cells.shrink(wide, penalty, whole, starts, penalty.epsilon > 0)
            if _mark(numbers, iterates, panel, group, misses, allowed) <= TOLERATED * allowed:
                break
        change += moved
        _commit(iterates, panel, pending, low)
        if high - pending >= LANES or group == end - 1:
            _mirror(v, pending, high)
            pending = high
    return change, wasted


@inner_kernel
def _read_whole(numbers: Numbers, penalty: Penalty, whole: Panel, low: int, wide: Array) -> None:
    for kind in range(KINDS):
        for c in range(whole.classes if penalty.kinds >> kind & 1 else 0):
            for j in range(low, low + whole.columns):
                place, first = numbers.places[kind, c, j], (c * whole.columns + j - low) * whole.width
                for lane in range(0, whole.width, LANES):
                    store(wide, kind, first + lane, load(numbers.table, place, lane))
                wide[kind, first + j] = numbers.diagonals[kind, c, j]


@inner_kernel
def _list_active(marks: Array, starts: Array, group: int, classes: int, lists: Array) -> Panel:
    """The group itself comes first."""
    marks[group, group], lists[ACTIVE, 0], groups, count = False, group, 1, 0
    for other in range(len(marks)):
        lists[ACTIVE, np.uint64(groups)] = other
        groups += marks[group, other]
    for k in range(groups):
        for i in range(starts[lists[ACTIVE, k]], starts[lists[ACTIVE, k] + 1]):
            lists[MEMBERS, count] = i
            count += 1
        lists[STARTS, k + 1] = count
    return Panel(classes, starts[group + 1] - starts[group], padded(count), groups)


@inner_kernel
def _gather(iterates: Iterates, penalty: Penalty, panel: Panel, pending: int, low: int, gram: Array) -> None:
    """Copy the active set's numbers to `work`, and V among the other groups to `gram`."""
    v, theta, _, _, work, wide, lists = iterates
    classes, columns, width, groups = panel
    count, members = lists[STARTS, groups], lists[MEMBERS]
    for a in range(width):
        lists[STRIDES, a], lists[OFFSETS, a] = a * width, members[a] * v.shape[2]
        work[SHARE, a] = 0.5 if a < columns else 1
    for row in range(classes * columns):
        c, first = row // columns, row * width
        for kind in range(KINDS + 1):
            if penalty.kinds >> kind & 1 or kind == KINDS:
                source = wide[kind, row * v.shape[2] :] if kind < KINDS else theta[c, low + row % columns]
                target = work[kind if kind < KINDS else THETA, first:]
                store(work, kind if kind < KINDS else THETA, first + width - LANES, 0)
                for a in range(count):
                    target[a] = source[np.uint64(members[a])]
    for c in range(classes):
        layer = v[c]
        store(work, VARIANCE, (c + 1) * width - LANES, layer[low, low])
        for a in range(count):
            i = np.uint64(members[a])
            source, target = layer[i], gram[c, a * width :]
            for j in range(np.uint64(pending), np.uint64(low)):
                source[j] = layer[j, i]
            work[VARIANCE, c * width + a] = source[i]
            store(gram, c, (a + 1) * width - LANES, 0)
            for b in range(count if a >= columns else 0):
                target[b] = source[np.uint64(members[b])]
            for b in range(columns):
                target[b] = 0


@inner_kernel
def _overshoot(iterates: Iterates, panel: Panel, low: int, relaxation: float, dust: float) -> float:
    """Move COLUMN past its best value, and put the z that goes with it in POINT. Returns the change."""
    v, theta, precisions, _, work, wide, lists = iterates
    width, members, change = v.shape[2], lists[MEMBERS], 0.0
    for row in range(panel.classes * panel.columns):
        c, j, first = row // panel.columns, row % panel.columns, row * width
        count, layer, squares = lists[STARTS, panel.groups], v[c], zeros(v)
        for a in range(count):
            i, at = members[a], row * panel.width + a
            theta[c, low + j, i] = work[THETA, at]
            wide[COLUMN, first + i] = work[X, at] - work[RIDGE, at] * work[THETA, at] - work[Z, at]
        for lane in range(0, width, LANES):
            old = load(layer, low + j, lane)
            move = load(wide, COLUMN, first + lane) - old + dust - dust
            squares = squares + move * move * load(precisions, c, lane)
            store(wide, COLUMN, first + lane, old + move * relaxation)
            store(wide, POINT, first + lane, load(wide, X, first + lane) - (old + move * relaxation))
        for a in range(count):
            at = row * panel.width + a
            wide[POINT, first + members[a]] -= work[RIDGE, at] * work[THETA, at]
        change += total(squares) / work[SPREAD, row * panel.width + j]
    return change


@inner_kernel
def _mark(
    numbers: Numbers, iterates: Iterates, panel: Panel, group: int, misses: Array, allowed: float
) -> float:
    """Activate the groups that lie farthest outside C. Returns how far outside all the inactive ones lie.

    If that is tolerable, the groups at which theta is 0 stop being active.
    """
    v, _, precisions, marks, work, wide, lists = iterates
    width, found, count, missed, worst = v.shape[2], lists[inner.USED], 0, 0.0, 0.0
    for row in range(panel.classes * panel.columns):
        c, pivot = row // panel.columns, 1 / work[SPREAD, row * panel.width + row % panel.columns]
        for lane in range(0, width, LANES):
            excess = load(wide, POINT, row * width + lane)
            miss = excess * excess * load(precisions, c, lane) * pivot
            store(wide, MISS, lane, miss + load(wide, MISS, lane) if row else miss)
    for lane in range(0, width, LANES):
        bits = exceeding_bits(load(wide, MISS, lane), 0)
        while bits:
            i = lane + lowest_bit(bits)
            bits, other = bits & (bits - 1), numbers.owners[i]
            if other != group and not marks[group, other]:
                if count == 0 or found[count - 1] != other:
                    found[count], misses[count], count = other, 0, count + 1
                misses[count - 1] += wide[MISS, i]
                missed, worst = missed + wide[MISS, i], max(worst, misses[count - 1])
    room, cutoff, too_high = max(panel.groups, 12 // panel.columns, 2), 0.0, np.sqrt(worst)
    for _ in range(8 if count > room else 0):  # bisect for a cut-off that admits about `room` of them
        middle, above = (cutoff + too_high) / 2, 0
        for k in range(count):
            above += misses[k] >= middle * middle
        cutoff, too_high = (middle, too_high) if above >= room else (cutoff, middle)
    for k in range(count):
        marks[group, found[k]] = misses[k] >= cutoff * cutoff
    for k in range(1, panel.groups if missed <= TOLERATED * allowed else 0):
        is_used = False
        for first in range(0, panel.classes * panel.columns * panel.width, panel.width):
            for a in range(lists[STARTS, k], lists[STARTS, k + 1]):
                is_used |= work[THETA, np.uint64(first + a)] != 0
        marks[group, lists[ACTIVE, k]] = is_used
    return missed


@inner_kernel
def _commit(iterates: Iterates, panel: Panel, pending: int, low: int) -> None:
    """Write the panel's rows of V, with z projected on C. The pending rows stay up to date."""
    v, _, precisions, _, _, wide, _ = iterates
    for row in range(panel.classes * panel.columns):
        c, j, first = row // panel.columns, low + row % panel.columns, row * v.shape[2]
        layer = v[c]
        for lane in range(0, v.shape[2], LANES):
            store(layer, j, lane, load(wide, COLUMN, first + lane) + load(wide, POINT, first + lane))
        for i in range(pending, j):
            layer[i, j] = layer[j, i]
        precisions[c, j] = 1 / layer[j, j]


@inner_kernel
def _mirror(v: Array, pending: int, stop: int) -> None:
    for layer in v:
        for top in range(pending, stop if stop - pending >= LANES else 0, LANES):
            for left in range(0, len(layer), LANES):
                transpose_tile(layer, min(top, stop - LANES), left, layer, left, min(top, stop - LANES))
        for i in range(len(layer) if stop - pending < LANES else 0):
            for j in range(pending, stop):
                layer[i, j] = layer[j, i]


@vector_kernel
def symmetrise(source: Array, target: Array) -> None:
    """Fill each matrix of `target` from the lower triangle of that in `source`, which may be the same."""
    size = target.shape[1]
    for c in range(len(target)):
        for top in range(0, size, LANES):
            for i in range(min(top + LANES, size)):
                for j in range(max(top, i), min(top + LANES, size)):
                    target[c, i, j] = source[c, j, i]
            for j in range(top, min(top + LANES, size)):
                for i in range(j):
                    target[c, j, i] = source[c, j, i]
