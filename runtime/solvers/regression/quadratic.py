"""The subproblem of a proximal Newton step: a quadratic model plus the penalty, on the working set.

An active-set method. The *face* is the slots where the penalty is smooth. Newton's method solves on it, by
conjugate gradients with its Cholesky factor or its diagonal, and a proximal gradient step lets slots enter.
`values[Z]` is minus the model's gradient throughout.
"""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import inlined, inner_kernel, vector_kernel
from cse.runtime.solvers.regression import state as at
from cse.runtime.solvers.regression.columns import add_multiple, copy, dot, fill
from cse.runtime.solvers.regression.hessian import (
    RAISED,
    apply,
    ball_curvature,
    solve_factored,
    update_factor,
)
from cse.runtime.solvers.regression.state import Columns, Rows, Work

# Rounds of one solve, and steps of conjugate gradients in each; the outer method carries on from there.
ROUNDS, FACTORED_STEPS, PLAIN_STEPS = 300, 8, 250
# By what factor conjugate gradients cut the miss: while the face still changes, and once it has settled.
LOOSE, CLOSE = 0.1, 1e-3


@inlined
def shrunk(z: float, lower: float, upper: float) -> float:
    return z - min(max(z, lower), upper)


@inner_kernel
def measure(work: Work) -> tuple[float, float]:
    """Fill in the face, the cells' lengths, and how far each slot misses optimality.

    Returns the worst miss on the face and off it, as multiples of what is allowed.
    """
    values, size = work.values, work.counts[at.SIZE]
    theta, miss = values[at.THETA], values[at.MISS]
    on_face = off_face = 0.0
    first = 0
    while first < size:
        stop, radius = work.indices[at.END, first], values[at.RADIUS, first]
        length = np.sqrt(dot(theta[first:], theta[first:], stop - first)) if radius > 0 else 0.0
        is_open = length > 0 or radius == 0
        for a in range(first, stop):
            lower, upper, pull = values[at.LOWER, a], values[at.UPPER, a], values[at.Z, a]
            values[at.LENGTH, a] = length
            if theta[a] == 0:
                miss[a] = shrunk(pull, lower, upper)
            else:
                bend = values[at.RIDGE, a] + ball_curvature(values, a)
                miss[a] = pull - bend * theta[a] - (upper if theta[a] > 0 else lower)
            is_smooth = theta[a] != 0 or (is_open and lower == upper)
            values[at.FACE, a] = is_smooth and values[at.DIAGONAL, a] + values[at.RIDGE, a] + length > 0
        share = (
            1.0 if is_open else max(1 - radius / np.sqrt(dot(miss[first:], miss[first:], stop - first)), 0.0)
        )
        for a in range(first, stop):
            miss[a] *= share
            if values[at.FACE, a]:
                on_face = max(on_face, abs(miss[a]) / values[at.ALLOWED, a])
            else:
                off_face = max(off_face, abs(miss[a]) / values[at.ALLOWED, a])
        first = stop
    return on_face, off_face


@inner_kernel
def penalty_change(work: Work, old: Array, new: Array) -> float:
    """Free of the cancellation between two nearly equal penalties."""
    values, size = work.values, work.counts[at.SIZE]
    change, first = 0.0, 0
    while first < size:
        stop, before, after, grown = work.indices[at.END, first], 0.0, 0.0, 0.0
        for a in range(first, stop):
            was, now = old[a], new[a]
            before, after, grown = before + was * was, after + now * now, grown + (now - was) * (now + was)
            rise, fall = max(now, 0.0) - max(was, 0.0), min(now, 0.0) - min(was, 0.0)
            change += rise * values[at.UPPER, a] if rise != 0 else 0.0
            change += fall * values[at.LOWER, a] if fall != 0 else 0.0
            change += values[at.RIDGE, a] * (now - was) * (now + was) / 2
        if grown != 0 and values[at.RADIUS, first] > 0:
            change += values[at.RADIUS, first] * grown / (np.sqrt(before) + np.sqrt(after))
        first = stop
    return change


@inner_kernel
def _accepted(work: Work) -> bool:
    """Move to the tried point if that lowers the model."""
    values, size = work.values, work.counts[at.SIZE]
    theta, tried, image, z = values[at.THETA], values[at.TRIED], values[at.TRIED_IMAGE], values[at.Z]
    change = penalty_change(work, theta, tried)
    for a in range(size):
        change += (tried[a] - theta[a]) * (image[a] / 2 - z[a])
    if not change < 0:
        return False
    copy(theta, tried, size)
    add_multiple(z, -1.0, image, size)
    work.numbers[at.DECREASE] -= change
    return True


@vector_kernel
def _proximal_step(columns: Columns, rows: Rows, work: Work, moves_face: bool) -> bool:
    """On the slots that miss optimality; unless `moves_face`, only on those off the face."""
    values, size, caution = work.values, work.counts[at.SIZE], 1.0
    theta, tried, step = values[at.THETA], values[at.TRIED], values[at.STEP]
    for _ in range(40):
        expected, first = 0.0, 0
        while first < size:
            stop, radius, bend, is_wrong = work.indices[at.END, first], values[at.RADIUS, first], 0.0, False
            stop = stop if radius > 0 else first + 1
            for a in range(first, stop):
                bend = max(bend, caution * (values[at.DIAGONAL, a] + values[at.RIDGE, a]))
                is_wrong |= (moves_face or not values[at.FACE, a]) and abs(values[at.MISS, a]) > values[
                    at.ALLOWED, a
                ]
            for a in range(first, stop):
                pull = values[at.Z, a] + (bend - values[at.RIDGE, a]) * theta[a]
                tried[a] = shrunk(pull, values[at.LOWER, a], values[at.UPPER, a]) if is_wrong else 0.0
            share = (
                max(1 - radius / np.sqrt(dot(tried[first:], tried[first:], stop - first)), 0.0)
                if radius
                else 1.0
            )
            for a in range(first, stop):
                tried[a] = tried[a] * share / bend if is_wrong and bend > 0 else theta[a]
                step[a] = tried[a] - theta[a]
                expected += bend * step[a] ** 2
            first = stop
        if not expected > 0:
            return False
        apply(columns, rows, work, step, values[at.TRIED_IMAGE])
        if _accepted(work):
            return True
        caution *= max(2.0, dot(step, values[at.TRIED_IMAGE], size) / expected)
    return False


@vector_kernel
def _newton_direction(columns: Columns, rows: Rows, work: Work, goal: float, has_balls: bool) -> None:
    """Preconditioned conjugate gradients on the face, until the miss is `goal` times what is allowed."""
    values, size, is_factored = work.values, work.counts[at.SIZE], len(work.factor) > 0
    step, miss, search, image = values[at.STEP], values[at.MISS], values[at.SEARCH], values[at.IMAGE]
    theta, face, guess, inverse = values[at.THETA], values[at.FACE], values[at.TRIED], values[at.TRIED_IMAGE]
    if is_factored:
        update_factor(work)
    for a in range(size):
        bend = values[at.DIAGONAL, a] + values[at.RIDGE, a] + ball_curvature(values, a)
        step[a] = search[a] = values[at.STEP_IMAGE, a] = 0.0
        miss[a], inverse[a] = (miss[a], 1 / bend) if face[a] else (0.0, 0.0)
    earlier = np.inf
    for _ in range(FACTORED_STEPS if is_factored else PLAIN_STEPS):
        if is_factored:
            solve_factored(work, miss, guess)
        for a in range(0 if is_factored else size):
            guess[a] = miss[a] * inverse[a]
        product = dot(guess, miss, size)
        for a in range(size):
            search[a] = guess[a] + product / earlier * search[a]
        apply(columns, rows, work, search, image)
        for a in range(size):
            guess[a] = (image[a] + values[at.RIDGE, a] * search[a]) * face[a]
        first = 0 if has_balls else size
        while first < size:
            stop, bend = work.indices[at.END, first], ball_curvature(values, first)
            if bend > 0:
                along = dot(theta[first:], search[first:], stop - first) / values[at.LENGTH, first] ** 2
                for a in range(first, stop):
                    guess[a] += bend * (search[a] - along * theta[a])
            first = stop
        # Along a flat direction an exact line search would follow rounding errors, ever further.
        curvature, floor = dot(search, guess, size), 0.0
        for a in range(0 if is_factored else size):
            floor += RAISED * values[at.DIAGONAL, a] * search[a] ** 2
        floor = product / (30 if has_balls else 1) if is_factored else floor
        is_flat = not curvature > floor
        if not floor > 0 and is_flat:
            return
        length = product / max(curvature, floor)
        add_multiple(step, length, search, size)
        add_multiple(values[at.STEP_IMAGE], length, image, size)
        wrong = 0
        for a in range(size):
            miss[a] -= length * guess[a]
            wrong += abs(miss[a]) > goal * values[at.ALLOWED, a]
        if not wrong or (is_factored and not has_balls):
            return
        if is_flat:
            break
        earlier = product
    work.counts[at.RANK] = 0  # the balls have turned too far since it was factored


@vector_kernel
def _follow(columns: Columns, rows: Rows, work: Work) -> int:
    """Take the Newton step, stopping slots at 0. Returns how many were stopped, or -1 if nothing gains."""
    values, size, ends = work.values, work.counts[at.SIZE], work.indices[at.END]
    theta, step, tried, image = values[at.THETA], values[at.STEP], values[at.TRIED], values[at.TRIED_IMAGE]
    limits, correction = values[at.SEARCH], values[at.SCRATCH]
    first, cut = 0, np.inf
    while first < size:  # the length at which each slot changes sign, or its cell turns back
        along = dot(theta[first:], step[first:], ends[first] - first) if values[at.LENGTH, first] > 0 else 0.0
        for a in range(first, ends[first]):
            limits[a] = -(values[at.LENGTH, a] ** 2) / along if along < 0 else np.inf
            if theta[a] * step[a] < 0 and values[at.LOWER, a] < values[at.UPPER, a]:
                limits[a] = min(limits[a], -theta[a] / step[a])
            cut = min(cut, limits[a])
        first = ends[first]
    length = 1.0
    for attempt in range(30):
        stopped = 0
        for a in range(size):
            free = theta[a] + length * step[a]
            tried[a], correction[a] = (0.0, -free) if limits[a] <= length else (free, 0.0)
            stopped += limits[a] <= length
        fill(image, 0.0, size)
        if stopped:
            apply(columns, rows, work, correction, image)
        add_multiple(image, length, values[at.STEP_IMAGE], size)
        if _accepted(work):
            return stopped
        hurries = attempt >= (2 if len(work.factor) else 10)
        length = length / 2 if length <= cut else cut if hurries else max(length / 3, cut)
    return -1


@vector_kernel
def minimise(columns: Columns, rows: Rows, work: Work, has_balls: bool) -> None:
    """Until each slot is within what is allowed. With no factor, less will do while theta moves far."""
    is_factored, numbers = len(work.factor) > 0, work.numbers
    numbers[at.DECREASE], stopped, start, solved = 0.0, 0, 0.0, np.inf
    for _ in range(ROUNDS):
        on_face, off_face = measure(work)
        start = start or max(on_face, off_face)
        is_far = (
            numbers[at.DECREASE] > 100 * numbers[at.TOL] * numbers[at.SCALE]
            and not work.counts[at.IS_QUADRATIC]
        )
        if max(on_face, off_face) <= (max(0.03 * start, 1.0) if is_far and not is_factored else 1.0):
            return
        if on_face >= solved and off_face <= 1:  # only rounding is left, and a singular face would magnify it
            return
        may_enter = stopped == 0 or on_face <= 1 or (not is_factored and off_face > on_face)
        has_entered = stopped < 0 or (off_face > 1 and may_enter)
        if has_entered:
            if not _proximal_step(columns, rows, work, stopped < 0) and (stopped < 0 or on_face <= 1):
                return
            on_face = measure(work)[0]
        if on_face > 1:
            share = LOOSE if (has_entered or stopped) and not is_factored else CLOSE
            _newton_direction(columns, rows, work, max(share * on_face, 0.5), has_balls)
        stopped = _follow(columns, rows, work) if on_face > 1 else 0
        solved = on_face if is_factored and on_face > 1 and not stopped else np.inf
