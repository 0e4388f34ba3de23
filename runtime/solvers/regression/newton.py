"""Proximal Newton steps (Lee, Sun and Saunders, 2014), and a whole path of them in one call."""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.core.solution import ROUNDINGS
from cse.runtime.generators.regression import COUPLING, CURVATURE, SLOPE, VALUE
from cse.runtime.native.borrowing import borrowed
from cse.runtime.native.jit import inlined, vector_kernel
from cse.runtime.solvers.regression import state as at
from cse.runtime.solvers.regression.columns import add_multiple, copy, fill, gather
from cse.runtime.solvers.regression.duality import evaluate, improve_bound, length_of
from cse.runtime.solvers.regression.hessian import correlate, extend, predict, weigh
from cse.runtime.solvers.regression.quadratic import minimise, penalty_change
from cse.runtime.solvers.regression.settling import is_settled
from cse.runtime.solvers.regression.state import Cells, Columns, Rows, Work
from cse.runtime.solvers.regression.working_set import admit, evict, foresee, load_bounds, scan

# The Hessian is taken again when it mispredicts this share of the change in the residual, or when the steps
# that a fresh one would have spared have cost as much: one step for so many working features.
STALE, FEATURES_PER_STEP = 0.2, 48
# A step moves eta by at most this multiple of its size, since a nearly flat model holds only nearby.
LONGEST_MOVE = 8
# A path leaves a value to the driver after this many steps.
STEPS_PER_VALUE = 40
# Until the support is settled, at most so many steps follow, each with this share of the last one's `tol`.
SETTLING_STEPS, SHARPER = 6, 1e-3
# Why `walk` returns.
FINISHED, NEEDS_ROOM, PAUSED, FAILED = range(4)
# The columns of its report, which the intercepts follow.
OBJECTIVE, GAP, TERMS, LOSS, ITERATIONS, STOP, REPORTED = range(7)


@vector_kernel
def has_room(columns: Columns, work: Work) -> bool:
    """Fills the cache, unless that or the Hessian must grow first."""
    counts, cache = work.counts, columns.cache
    if 0 < len(cache) < counts[at.FEATURES] or 0 < len(work.hessian) < counts[at.SIZE]:
        return False
    for place in range(counts[at.CACHED], counts[at.FEATURES] if len(cache) else 0):
        gather(columns, columns.features[place], cache[place])
    counts[at.CACHED] = counts[at.FEATURES]
    return True


@inlined
def _record(rows: Rows, work: Work, loss: float) -> None:
    size, numbers, value = work.counts[at.SIZE], work.numbers, rows.current[VALUE].ravel()
    fill(work.values[at.SCRATCH], 0.0, size)
    numbers[at.LOSS] = loss
    numbers[at.PENALTY] = penalty_change(work, work.values[at.SCRATCH], work.values[at.THETA])
    terms = abs(numbers[at.PENALTY])
    for i in range(len(value)):
        terms += abs(value[i])
    numbers[at.TERMS] = terms


@inlined
def _take_residual(rows: Rows) -> Array:
    residual, slope = rows.vectors[at.TARGET].ravel(), rows.current[SLOPE].ravel()
    for i in range(len(residual)):
        residual[i] = -slope[i]
    return rows.vectors[at.TARGET]


@vector_kernel
def begin(columns: Columns, rows: Rows, cells: Cells, work: Work, reach: float) -> None:
    """Take up new bounds. On a path, theta goes on by `reach` times its last change, with no scan."""
    values, eta = work.values, rows.vectors[at.ETA]
    load_bounds(cells, work, 0)
    holds_zero = True
    for a in range(work.counts[at.SIZE]):
        theta, lower, upper = values[at.THETA, a], values[at.LOWER, a], values[at.UPPER, a]
        guess = theta + reach * (theta - values[at.PREVIOUS, a])
        has_crossed = theta == 0 or (guess * theta < 0 and lower < upper)
        is_barred = abs(upper if guess > 0 else lower) + values[at.RADIUS, a] == np.inf
        values[at.THETA, a], values[at.PREVIOUS, a] = 0.0 if has_crossed or is_barred else guess, theta
        holds_zero &= lower <= 0 <= upper
    predict(columns, work, values[at.THETA], eta)
    add_multiple(eta.ravel(), 1.0, rows.offset.ravel(), rows.offset.size)
    _record(rows, work, evaluate(rows, eta, rows.current))
    fill(rows.vectors[at.BEST].ravel(), 0.0, eta.size)
    work.numbers[at.BOUND] = work.numbers[at.SATURATED] if holds_zero else -np.inf
    if reach > 0:
        foresee(columns, cells, work)
    else:
        scan(columns, rows, cells, work, _take_residual(rows))
    work.counts[at.ITERATIONS] = 0
    evict(columns, cells, work)


@vector_kernel
def _freeze(rows: Rows, work: Work) -> None:
    """Take the Hessian's weights from here. A flat row gets a little, or a step might have no end."""
    copy(rows.frozen.ravel(), rows.current.ravel(), rows.frozen.size)
    curvature, damping = rows.frozen[CURVATURE], work.numbers[at.DAMPING]
    usual = curvature.sum() / curvature.size or length_of(rows.current[SLOPE]) / (
        1 + length_of(rows.vectors[at.ETA])
    )
    # A coupled Hessian is a difference, which rounding could make indefinite.
    raised = 1 + 1e-13 * (len(rows.frozen) > COUPLING)
    for k in range(len(curvature)):
        for i in range(curvature.shape[1]):
            curvature[k, i] *= raised
            counts = not len(rows.weights) or rows.weights[i] > 0
            curvature[k, i] += counts * (damping + (curvature[k, i] == 0) * 1e-10 * usual)
    work.counts[at.RANK] = work.counts[at.WASTED] = 0


@inlined
def _allow(columns: Columns, work: Work, size: float) -> None:
    """How far each slot may miss optimality, for a gap of about half what `tol` asks, or else by rounding."""
    values, numbers, count = work.values, work.numbers, work.counts[at.SIZE]
    budget = 0.0 if work.counts[at.IS_TIGHT] else 0.6 * numbers[at.TOL] * numbers[at.SCALE]
    share = budget / (
        abs(numbers[at.LOSS] - numbers[at.SATURATED]) + 2 * abs(numbers[at.PENALTY]) + budget + 1e-300
    )
    for a in range(count):
        width = min(abs(values[at.LOWER, a]), abs(values[at.UPPER, a])) + values[at.RADIUS, a] / np.sqrt(
            count
        )
        rounding = 0.2 * size * columns.noise[columns.features[work.indices[at.PLACE, a]]]
        ridge = values[at.RIDGE, a]  # the dual bound pays for a miss there, and elsewhere shrinks it away
        miss = np.sqrt(budget * ridge / count) if ridge > 0 else share * min(width, 1e300)
        values[at.ALLOWED, a] = max(miss, rounding, 1e-300)


@vector_kernel
def _line_search(rows: Rows, work: Work) -> float:
    """Backtrack from the subproblem's solution until the objective falls. Returns the length."""
    values, numbers, vectors, count = work.values, work.numbers, rows.vectors, work.counts[at.SIZE]
    eta, move, point = vectors[at.ETA].ravel(), vectors[at.MOVE].ravel(), vectors[at.POINT].ravel()
    theta, start, length = values[at.THETA], values[at.START], 1.0
    farthest = largest = 0.0
    for i in range(0 if work.counts[at.IS_QUADRATIC] else len(eta)):
        farthest, largest = max(farthest, abs(move[i])), max(largest, abs(eta[i]))
    shorter = min(LONGEST_MOVE * (1 + largest) / farthest, 1.0)
    for _ in range(100):
        length *= shorter
        for a in range(count if shorter < 1 else 0):
            theta[a] = start[a] + shorter * (theta[a] - start[a])
        for i in range(len(eta)):
            point[i] = eta[i] + length * move[i]
        loss = evaluate(rows, vectors[at.POINT], rows.current)
        change = loss - numbers[at.LOSS] + penalty_change(work, start, theta)
        if change <= 1e-14 * numbers[at.TERMS] - 1e-3 * length * numbers[at.DECREASE] and loss > -np.inf:
            copy(eta, point, len(eta))
            _record(rows, work, loss)
            return length
        shorter = 0.4
    copy(theta, start, count)
    evaluate(rows, vectors[at.ETA], rows.current)
    return 0.0


@vector_kernel
def step(columns: Columns, rows: Rows, cells: Cells, work: Work, always_bounds: bool) -> bool:
    """One Newton step. False, with no step, if the arrays must grow first.

    Unless it `always_bounds`, it spares a dual bound that is sure to fall short of `tol`.
    """
    values, counts, numbers, vectors = work.values, work.counts, work.numbers, rows.vectors
    admit(columns, cells, work)
    if not has_room(columns, work):
        return False
    count, target = counts[at.SIZE], _take_residual(rows)
    correlate(columns, work, target, values[at.Z])
    if not counts[at.BUILT]:
        _freeze(rows, work)
    extend(columns, rows, work)
    size = length_of(target)
    _allow(columns, work, size)
    copy(values[at.START], values[at.THETA], count)
    minimise(columns, rows, work, cells.has_balls and values[at.RADIUS, :count].any())
    for a in range(count):
        values[at.STEP, a] = values[at.THETA, a] - values[at.START, a]
    predict(columns, work, values[at.STEP], vectors[at.MOVE])
    weigh(rows.frozen, vectors[at.MOVE], vectors[at.SPARE])
    add_multiple(target.ravel(), -1.0, vectors[at.SPARE].ravel(), target.size)
    expected, moved = length_of(vectors[at.SPARE]), length_of(vectors[at.MOVE])
    length = _line_search(rows, work)
    surprise, flat, slope, move = 0.0, target.ravel(), rows.current[SLOPE].ravel(), vectors[at.MOVE].ravel()
    bend, remaining = rows.current[CURVATURE].ravel(), 0.0
    for i in range(len(flat)):
        surprise += (flat[i] + slope[i]) ** 2
        remaining += min(
            (flat[i] + slope[i]) ** 2 / (2 * bend[i] + 1e-300), abs((flat[i] + slope[i]) * move[i])
        )
    if always_bounds or counts[at.ITERATIONS] % 2 or remaining < 2 * numbers[at.TOL] * numbers[at.SCALE]:
        # A slope is rounded like the numbers that it came from, such as the response, however small it gets.
        # A wild step excuses nothing.
        change = min(expected, 10 * (size + numbers[at.SLOPE_SIZE]))
        improve_bound(columns, rows, cells, work, size + change + 0.03 * numbers[at.SLOPE_SIZE])
    numbers[at.MOVED] = length * moved
    counts[at.ITERATIONS] += 1
    counts[at.WASTED] += not (counts[at.VIOLATORS] or is_optimal(work))
    is_damped = numbers[at.DAMPING] > 0
    if 0 < length < 0.01:  # the model is far too flat: add the curvature that the search met
        numbers[at.DAMPING] = max(numbers[at.DAMPING] * 10, 0.1 * expected / (length * moved))
    elif length == 1:
        numbers[at.DAMPING] *= 0.03 * (numbers[at.DAMPING] * moved > 1e-8 * expected)
    is_stale = np.sqrt(surprise) > STALE * expected and not is_optimal(work)
    is_stale |= counts[at.WASTED] > counts[at.FEATURES] // FEATURES_PER_STEP or not len(work.hessian)
    if (is_stale or is_damped) and not counts[at.IS_QUADRATIC]:
        counts[at.BUILT] = 0
    return True


@inlined
def is_optimal(work: Work) -> bool:
    """As `Certificate.meets`, which has the last word."""
    numbers = work.numbers
    gap = numbers[at.LOSS] + numbers[at.PENALTY] - numbers[at.BOUND]
    return abs(gap) <= max(numbers[at.TOL] * numbers[at.SCALE], ROUNDINGS * numbers[at.TERMS]) < np.inf


@vector_kernel
def read_off(columns: Columns, work: Work, positions: Array, entries: Array, intercepts: Array) -> int:
    """The nonzeros of theta, by their flat positions, and the intercepts of the uncentred design."""
    indices, intercept, count = work.indices, len(columns.norms) - 1, 0
    for a in range(work.counts[at.SIZE]):
        theta = work.values[at.THETA, a]
        for side in range(0 if theta == 0 else 1 + (indices[at.TWIN_PLACE, a] >= 0)):
            j, k = columns.features[indices[at.PLACE + side, a]], indices[at.RESPONSE + side, a]
            if j == intercept:
                intercepts[k] += theta
            else:
                intercepts[k] -= theta * columns.centres[j] * columns.factors[j]
                positions[count], entries[count] = j * len(intercepts) + k, theta
                count += 1
    return count


@vector_kernel
def walk(
    columns: Columns,
    rows: Rows,
    cells: Cells,
    work: Work,
    line: Array,
    levels: Array,
    progress: Array,
    results: tuple[Array, Array, Array],
    budget: int,
    decides: bool,
) -> int:
    """Solve at each of `levels`, with the bounds and ridge `line[0] + level * line[1]`, in `budget` steps.

    `progress` holds how many are solved, whether the next is begun, and its steps since it met `tol`.
    `results` are the report, with a row for each level, and the positions and entries of the nonzeros, one
    level after another.
    """
    columns, rows, cells, work = borrowed((columns, rows, cells, work))
    (report, positions, entries), numbers, counts = results, work.numbers, work.counts
    for number in range(progress[0], len(levels)):
        level, last, earlier = levels[number], numbers[at.LAST_VALUE], numbers[at.EARLIER_VALUE]
        if not progress[1]:
            for row in range(3 if cells.has_balls else 2):
                bounds, base, slope = cells.bounds[row], line[0, row], line[1, row]
                for c in range(len(bounds)):
                    bounds[c] = base[c] + level * slope[c]
            if line[1, at.RIDGE].any():  # a new ridge outdates the factor
                for c in range(len(cells.ridge)):
                    cells.ridge[c] = line[0, at.RIDGE, c] + level * line[1, at.RIDGE, c]
                counts[at.RANK] = 0
            reach = (level - last) / (last - earlier)
            if level > 0 and not counts[at.IS_QUADRATIC]:
                reach = (reach + np.log(level / last) / np.log(last / earlier)) / 2
            begin(columns, rows, cells, work, reach if 0 < reach < 1.5 else 0.0)
            progress[1], progress[2] = True, 0
        while True:
            is_met = counts[at.ITERATIONS] > 0 and is_optimal(work)
            if is_met and (
                not decides or progress[2] >= SETTLING_STEPS or is_settled(columns, rows, cells, work)
            ):
                break
            if counts[at.ITERATIONS] >= STEPS_PER_VALUE + progress[2]:
                return FAILED
            budget -= 1
            if budget < 0:
                return PAUSED
            tol, extra = numbers[at.TOL], progress[2] + is_met
            numbers[at.TOL] *= SHARPER**extra
            has_stepped = step(columns, rows, cells, work, np.bool_(extra > 0))
            numbers[at.TOL] = tol
            if not has_stepped:
                return NEEDS_ROOM
            progress[2] = extra
        used, row = int(report[number - 1, STOP]) if number else 0, report[number]
        if used + 2 * counts[at.SIZE] > len(entries):
            return NEEDS_ROOM
        row[STOP] = used + read_off(columns, work, positions[used:], entries[used:], row[REPORTED:])
        row[LOSS], row[OBJECTIVE] = numbers[at.LOSS], numbers[at.LOSS] + numbers[at.PENALTY]
        row[GAP], row[TERMS], row[ITERATIONS] = (
            row[OBJECTIVE] - numbers[at.BOUND],
            numbers[at.TERMS],
            counts[at.ITERATIONS],
        )
        numbers[at.LAST_VALUE], numbers[at.EARLIER_VALUE], progress[0], progress[1] = (
            level,
            last,
            number + 1,
            False,
        )
    return FINISHED
