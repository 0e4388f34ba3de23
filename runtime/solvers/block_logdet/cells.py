"""The prox of the penalty on one panel, for many cells at once.

The penalty is differences across the classes, then an interval for each entry, then a ball; their proxes
compose. Each row of `work` holds one quantity for the whole panel, as an array of shape (classes, columns,
width). The last axis lists variables group by group, and is padded with zeros to whole SIMD vectors.
"""

from typing import NamedTuple

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.division import quotient, root
from cse.runtime.native.jit import inner_kernel
from cse.runtime.native.simd import (
    LANES,
    exceeding_bits,
    exceeds,
    larger,
    load,
    smaller,
    store,
    zeros,
)

# The problem's own numbers come first. FALL and RISE bound the flow from each class to the next.
X, RIDGE, LOWER, UPPER, FALL, RISE, PAIRS, RADIUS = range(8)
KINDS = RADIUS + 1
POINT, METRIC, FLOORS, CEILINGS, SORTED, POOLED = range(KINDS, KINDS + 6)
ROWS = POOLED + 1
# Balls need no lines, so they use those rows for a number or two on each cell.
FIRST, SECOND, SIZE = FLOORS, CEILINGS, SORTED
# Stands in for an infinite flow, so that the difference of two is 0.
FAR = 1e30
NEWTON_STEPS = 60


class Penalty(NamedTuple):
    """Which pieces there are."""

    # A bit for each kind of number that is given.
    kinds: int
    is_euclidean: bool
    spans_classes: bool
    spans_groups: bool
    # The rounding error of the numbers in use.
    epsilon: float


class Panel(NamedTuple):
    classes: int
    columns: int
    width: int
    groups: int


@inner_kernel
def shrink(work: Array, penalty: Penalty, panel: Panel, starts: Array, is_even: bool) -> None:
    """Replace POINT, y, by `METRIC * t` for the t that minimises `METRIC * t^2 / 2 - y * t + h(t)`.

    `starts` locates the groups on the last axis. With differences, METRIC must be the same in all classes.
    `is_even` says that it is the same on each ball.
    """
    classes, area = panel.classes, panel.columns * panel.width
    for at in range(0, area if penalty.kinds >> RISE & 1 else 0, LANES):
        if penalty.kinds >> PAIRS & 1:
            _sort(work, at, classes, area)
        _fuse(work, POOLED if penalty.kinds >> PAIRS & 1 else POINT, at, classes, area)
        if penalty.kinds >> PAIRS & 1:
            _unsort(work, at, classes, area)
    for at in range(0, classes * area if penalty.kinds >> UPPER & 1 else 0, LANES):
        y = load(work, POINT, at)
        store(work, POINT, at, y - smaller(larger(y, load(work, LOWER, at)), load(work, UPPER, at)))
    extent = classes * area if penalty.spans_classes else area
    for first in range(0, classes * area if penalty.kinds >> RADIUS & 1 else 0, extent):
        if penalty.is_euclidean:
            _scale(work, penalty, panel, starts, first, first + extent, is_even)
        else:
            _cap(work, penalty, panel, starts, first, first + extent)


@inner_kernel
def _fuse(work: Array, row: int, at: int, classes: int, area: int) -> None:
    """The dynamic programme of `fuse_lines` with no branch, so that it runs on all lanes at once.

    The best cost so far has as its slope a nest of clipped lines, one for each place where the last run of
    equal entries may begin. The point at which it has a given slope is the same nest of their roots.
    """
    zero = zeros(work)
    for k in range(classes):
        here = at + k * area
        fall, rise = (load(work, FALL, here), load(work, RISE, here)) if k < classes - 1 else (zero, zero)
        run, least, most = zero, zero - np.inf, zero + np.inf
        lowest, highest = least, most
        for length in range(1, k + 2):
            before = here - length * area
            run, share = run + load(work, row, before + area), work.dtype.type(1) / work.dtype.type(length)
            down, up = (load(work, FALL, before), load(work, RISE, before)) if length <= k else (zero, zero)
            low, high = (run + (fall - up)) * share, (run + (fall - down)) * share
            least, most = smaller(larger(low, least), most), smaller(larger(high, least), most)
            low, high = (run + (rise - up)) * share, (run + (rise - down)) * share
            lowest, highest = smaller(larger(low, lowest), highest), smaller(larger(high, lowest), highest)
            if length % 4 == 0 and not exceeding_bits(most, least) | exceeding_bits(highest, lowest):
                break
        store(work, FLOORS, k * LANES, least)
        store(work, CEILINGS, k * LANES, highest)
    current = load(work, FLOORS, (classes - 1) * LANES)
    for k in range(classes - 1, -1, -1):
        current = smaller(larger(current, load(work, FLOORS, k * LANES)), load(work, CEILINGS, k * LANES))
        store(work, row, at + k * area, current)


@inner_kernel
def _sort(work: Array, at: int, classes: int, area: int) -> None:
    """On a sorted line the distances of all pairs are a linear function, and what is left keeps the order."""
    for k in range(classes):
        carried = load(work, POINT, at + k * area)
        for place in range(0, k * LANES, LANES):
            other = load(work, SORTED, place)
            store(work, SORTED, place, smaller(other, carried))
            carried = larger(other, carried)
        store(work, SORTED, k * LANES, carried)
    spread = load(work, SORTED, (classes - 1) * LANES) - load(work, SORTED, 0)
    reach = smaller(load(work, PAIRS, at), spread)
    for k in range(classes):
        store(work, POOLED, at + k * area, load(work, SORTED, k * LANES) - reach * (2 * k - classes + 1))


@inner_kernel
def _unsort(work: Array, at: int, classes: int, area: int) -> None:
    for c in range(classes):
        own, found = load(work, POINT, at + c * area), load(work, POOLED, at)
        for k in range(1, classes):
            is_later = exceeds(load(work, SORTED, k * LANES), own)
            found = larger(found, load(work, POOLED, at + k * area) - is_later * FAR)
        store(work, POINT, at + c * area, found)


@inner_kernel
def _scale(
    work: Array, penalty: Penalty, panel: Panel, starts: Array, first: int, stop: int, is_even: bool
) -> None:
    """For Euclidean balls. Newton's method finds the norm of t from below, as in a trust-region step."""
    width = panel.width
    for lane in range(0, width, LANES):
        squares = weighted = zeros(work)
        for at in range(first + lane, stop, width):
            square = load(work, POINT, at) * load(work, POINT, at)
            squares, weighted = squares + square, weighted + square * load(work, METRIC, at)
        store(work, FIRST, lane, squares)
        store(work, SECOND, lane, weighted)
    _add_within_groups(work, penalty, panel, starts)
    for lane in range(0, width, LANES):
        squares, radius = load(work, FIRST, lane), load(work, RADIUS, first + lane)
        norm = root(squares)
        if is_even:
            kept = larger(quotient(norm - radius, norm), 0)
            for at in range(first + lane, stop, width):
                store(work, POINT, at, load(work, POINT, at) * kept)
        else:
            store(work, SIZE, lane, larger((norm - radius) * quotient(squares, load(work, SECOND, lane)), 0))
    if is_even:
        return
    for _ in range(NEWTON_STEPS):
        for lane in range(0, width, LANES):
            size, radius = load(work, SIZE, lane), load(work, RADIUS, first + lane)
            squares = slopes = zeros(work)
            for at in range(first + lane, stop, width):
                inverse = quotient(zeros(work) + 1, load(work, METRIC, at) * size + radius)
                part = load(work, POINT, at) * inverse
                squares = squares + part * part
                slopes = slopes + part * part * inverse * load(work, METRIC, at)
            store(work, FIRST, lane, squares)
            store(work, SECOND, lane, slopes)
        _add_within_groups(work, penalty, panel, starts)
        unsettled = 0
        for lane in range(0, width, LANES):
            squares = load(work, FIRST, lane)
            move = larger(quotient(squares * (root(squares) - 1), load(work, SECOND, lane)), 0)
            store(work, SIZE, lane, load(work, SIZE, lane) + move)
            unsettled |= exceeding_bits(squares - 1, np.sqrt(penalty.epsilon))
        if not unsettled:
            break
    for lane in range(0, width, LANES):
        size, radius = load(work, SIZE, lane), load(work, RADIUS, first + lane)
        for at in range(first + lane, stop, width):
            pull = load(work, METRIC, at) * size
            store(work, POINT, at, load(work, POINT, at) * larger(quotient(pull, pull + radius), 0))


@inner_kernel
def _cap(work: Array, penalty: Penalty, panel: Panel, starts: Array, first: int, stop: int) -> None:
    """For balls of the 1-norm, which clip t at a cap. Newton's method from 0 finds it exactly."""
    width, zero = panel.width, zeros(work)
    for lane in range(0, width, LANES):
        store(work, SIZE, lane, 0)
    rising = 1
    while rising:
        for lane in range(0, width, LANES):
            cap, sizes, slopes = load(work, SIZE, lane), zero, zero
            for at in range(first + lane, stop, width):
                y, metric = load(work, POINT, at), load(work, METRIC, at)
                size = larger(y, zero - y)
                above = exceeds(size, metric * cap)
                sizes, slopes = sizes + above * size, slopes + above * metric
            store(work, FIRST, lane, sizes)
            store(work, SECOND, lane, slopes)
        _add_within_groups(work, penalty, panel, starts)
        rising = 0
        for lane in range(0, width, LANES):
            cap, excess = load(work, SIZE, lane), load(work, FIRST, lane) - load(work, RADIUS, first + lane)
            raised = larger(quotient(excess, load(work, SECOND, lane)), cap)
            store(work, SIZE, lane, raised)
            rising |= exceeding_bits(raised, cap)
    for lane in range(0, width, LANES):
        for at in range(first + lane, stop, width):
            limit = load(work, METRIC, at) * load(work, SIZE, lane)
            store(work, POINT, at, smaller(larger(load(work, POINT, at), zero - limit), limit))


@inner_kernel
def _add_within_groups(work: Array, penalty: Penalty, panel: Panel, starts: Array) -> None:
    for group in range(panel.groups if penalty.spans_groups else 0):
        lanes = range(np.uint64(starts[group]), np.uint64(starts[group + 1]))
        first = second = work.dtype.type(0)
        for lane in lanes:
            first, second = first + work[FIRST, lane], second + work[SECOND, lane]
        for lane in lanes:
            work[FIRST, lane], work[SECOND, lane] = first, second
