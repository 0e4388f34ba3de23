"""One column's problem on its active set, when the generator has a formula of the entries.

With d the pivot and t = d b, minimise `t'G t / (2 d) - s't - log(d) / 2` plus the formulas and the penalty.
This is convex in t and d together. d is always the best for t, so the Hessian in t is G plus the formula's
curvature, less a term of rank one.
"""

from typing import NamedTuple

import numpy as np

from cse.runtime.core.arrays import EPSILON, Array
from cse.runtime.generators import compiled
from cse.runtime.generators.compiled import LEFT, LOW, RIGHT, THETA, Penalised
from cse.runtime.generators.regression import CURVATURE, VALUE
from cse.runtime.native.jit import inner_kernel, kernel
from cse.runtime.native.simd import LANES, exceeding_bits, exceeds, load, padded, store, total, zeros
from cse.runtime.solvers.logdet import column, rows
from cse.runtime.solvers.logdet.column import DIRECTION, FITTED, IMAGE, RESIDUAL, B

# Rows of `own`, in double precision: b; the units of W and of theta; s; G t; theta before a step; that step;
# and the way that an entry may leave a kink.
EXACT, UNIT, STRETCH, CENTRE, PRODUCT, START, MOVE, WAY = range(8)
# Rows of `work` that are free while a column is solved.
STEP, INVERSE, BEND = B, column.SIGN, rows.TARGET
ROUNDS, QUICK_ROUNDS, HALVINGS, GRADIENT_STEPS = 60, 8, 6, 12
# Newton's steps would crawl from a point with more curvature, as from 0 for a power below 2.
STEEP = 1e6
# A smaller jump in the slope is no kink, and a smaller b would vanish in single precision.
JUMP, LEAST_WEIGHT = 1e-10, 1e-25
LARGEST_PIVOT = 1e12


class Formulas(NamedTuple):
    """The terms off and on the diagonal of a batch. theta is `-weights * K`, once K is unscaled by `roots`.

    The penalty on the diagonal includes `-x * theta`. `block` holds the first entry, the first variable and
    the size of the block in hand. `alone` is what `settle` would add for each variable in a block of its own.
    """

    off: Penalised
    on: Penalised
    weights: Array
    roots: Array
    alone: Array
    block: Array


# `own`, and benches for the active set, for one of its entries, and for the pivot.
Benches = tuple[Array, Array, Array, Array]


@kernel
def new_benches(formulas: Formulas, width: int) -> Benches:
    off, one = formulas.off, np.int64(1)
    own, bench = np.empty((WAY + 1, width)), compiled.new_bench(off, width)
    return own, bench, compiled.new_bench(off, one), compiled.new_bench(formulas.on, one)


@inner_kernel
def solve(
    formulas: Formulas,
    benches: Benches,
    j: int,
    s: Array,
    active: Array,
    gram: Array,
    count: int,
    work: Array,
    pivot: float,
    tolerance: float,
) -> tuple[float, float]:
    """From b in `own` and this pivot. Returns the new pivot, or NaN, and the diagonal entry of W.

    Where b is not 0, its interval in `work` closes on the entry of W that goes with it.
    """
    own, bench, _, corner = benches
    off, origin, first, size = formulas.off, formulas.block[0], formulas.block[1], formulas.block[2]
    weight, root = formulas.weights[first], formulas.roots[first + j]
    for k in range(count):
        compiled.read(off, origin + j * size + active[k], bench, k)
        own[UNIT, k], own[CENTRE, k] = root * formulas.roots[first + active[k]], s[j, active[k]]
        own[STRETCH, k] = 1 / (weight * own[UNIT, k])
        theta = weight * own[UNIT, k] * pivot * own[EXACT, k]
        bench[THETA, 0, k] = compiled.snapped(theta, bench, k, off.first_data)
        own[PRODUCT, k] = own[START, k] = 0
    for row in (STEP, INVERSE, BEND, FITTED, RESIDUAL, DIRECTION):
        for k in range(count, padded(count)):
            work[row, k] = 0
    compiled.read(formulas.on, first + j, corner, np.int64(0))
    corner[THETA, 0, 0] = compiled.snapped(-weight * root * root * pivot, corner, 0, formulas.on.first_data)
    squares = _moved(benches, gram, count, work)
    _accept(benches, count, work)
    pivot, value = _score(formulas, benches, count, root, squares)
    is_rough = False
    for attempt in range(ROUNDS):
        worst, is_steep = _linearise(benches, gram, count, work, pivot, tolerance)
        if worst <= tolerance or not pivot < LARGEST_PIVOT:
            break
        if is_rough or is_steep:
            squares = _descend(formulas, benches, gram, count, work, pivot, is_rough)
            pivot, value = _score(formulas, benches, count, root, squares)
            worst, _ = _linearise(benches, gram, count, work, pivot, tolerance)
        bend = squares / pivot**2 + (1 / pivot + pivot * corner[CURVATURE, 0, 0] * weight * root**4) / 2
        is_free = (corner[RIGHT, 0, 0] - corner[LEFT, 0, 0]) * root * root < JUMP and bend > 0
        closeness = max(min(0.1, 3 * worst) * worst / np.sqrt(max(pivot, 1.0)), tolerance / (2 + pivot))
        steps = GRADIENT_STEPS * (1 + attempt)
        _conjugate_gradients(gram, count, work, 1 / bend if is_free else 0.0, closeness, steps)
        for k in range(count):
            own[START, k], own[MOVE, k] = bench[THETA, 0, k], work[STEP, k] * pivot / own[STRETCH, k]
        for halvings in range(HALVINGS + 1):
            _place(off, benches, count, work, 0.25**halvings if halvings < HALVINGS else 0.0)
            growth = _moved(benches, gram, count, work)
            pivot, trial = _score(formulas, benches, count, root, squares + growth)
            if trial <= value + 1e-14 * (abs(value) + count + pivot):
                break
        _accept(benches, count, work)
        squares, value, is_rough = squares + growth, trial, halvings > 0 or attempt >= QUICK_ROUNDS
    for k in range(count):
        b, fitted = bench[THETA, 0, k] * own[STRETCH, k] / pivot, own[PRODUCT, k] / pivot
        own[EXACT, k], work[FITTED, k], work[B, k] = b, fitted, np.sign(b) * max(abs(b), LEAST_WEIGHT)
        if b != 0:
            low = own[CENTRE, k] - own[UNIT, k] * bench[RIGHT, 0, k]
            high = own[CENTRE, k] - own[UNIT, k] * bench[LEFT, 0, k]
            work[column.LOW, k] = work[column.HIGH, k] = min(max(fitted, low), high)
    return pivot if pivot < LARGEST_PIVOT else np.nan, (1 + squares / pivot) / pivot


@inner_kernel
def _score(
    formulas: Formulas, benches: Benches, count: int, root: float, squares: float
) -> tuple[float, float]:
    """Evaluate the formulas. Returns the best pivot, given that t'G t is `squares`, and the objective."""
    own, bench, _, corner = benches
    weight = formulas.weights[formulas.block[1]]
    unit = weight * root * root
    compiled.evaluate(formulas.off, bench, count, count < 0)
    earlier, variance = corner[THETA, 0, 0], -corner[LOW, 0, 0] * root * root
    if corner[CURVATURE, 0, 0] == 0 and variance > 0:  # the answer, if the diagonal has no formula
        guess = -unit * (1 + np.sqrt(1 + 4 * variance * max(squares, 0.0))) / (2 * variance)
        corner[THETA, 0, 0] = compiled.snapped(guess, corner, 0, formulas.on.first_data)
    pivot = -compiled.prox(formulas.on, corner, 0.0, 0.0, weight, max(squares, 0.0) * weight * unit) / unit
    if np.isnan(pivot):
        corner[THETA, 0, 0] = earlier
    value = (squares / pivot - np.log(pivot) + corner[VALUE, 0, 0] / weight) / 2
    for k in range(count):
        value += bench[VALUE, 0, k] / weight - own[CENTRE, k] * bench[THETA, 0, k] * own[STRETCH, k]
    return pivot, value


@inner_kernel
def _linearise(
    benches: Benches, gram: Array, count: int, work: Array, pivot: float, tolerance: float
) -> tuple[float, bool]:
    """Set up Newton's equations. Returns the largest residual, and whether a steep entry must move."""
    own, bench, _, _ = benches
    worst, radial, is_steep, inverse = 0.0, 0.0, False, 1 / pivot
    for k in range(count):
        theta, unit, fitted = bench[THETA, 0, k], own[UNIT, k], own[PRODUCT, k] * inverse
        low, high = own[CENTRE, k] - unit * bench[RIGHT, 0, k], own[CENTRE, k] - unit * bench[LEFT, 0, k]
        if theta == 0:
            low, high = work[column.LOW, k], work[column.HIGH, k]
        residual = min(max(fitted, low), high) - fitted
        bend = max(bench[CURVATURE, 0, k], 0.0) * unit * pivot / own[STRETCH, k]
        is_kink = high - low > JUMP
        is_held = is_kink and abs(residual) <= tolerance / 4
        is_far = not (bend < STEEP and abs(residual) < STEEP)
        is_steep |= is_far and not abs(residual) <= tolerance
        own[WAY, k] = residual if is_kink else 0.0
        work[FITTED, k], work[RESIDUAL, k] = fitted, 0.0 if is_held or is_far else residual
        work[BEND, k] = 0.0 if is_held or is_far else bend
        work[INVERSE, k] = 0.0 if is_held or is_far else 1 / (gram[k, k] + bend)
        own[MOVE, k] = residual if is_far else 0.0
        worst = max(worst, abs(residual) - 4 * EPSILON * (1 + abs(fitted)))
        radial += 0.0 if is_held else residual * theta * own[STRETCH, k]
    # An error along b is one in the pivot, where it counts for more.
    return max(worst, abs(radial) * np.sqrt(inverse) - 16 * EPSILON * pivot), is_steep


@inner_kernel
def _conjugate_gradients(
    gram: Array, count: int, work: Array, share: float, tolerance: float, limit: int
) -> None:
    """Solve for STEP with G + diag(BEND) - `share` FITTED FITTED', on the entries that have an INVERSE."""
    norm = 0.0
    for start in range(0, count, LANES):
        residual = load(work, RESIDUAL, start)
        direction = residual * load(work, INVERSE, start)
        store(work, STEP, start, 0)
        store(work, DIRECTION, start, direction)
        norm += total(residual * direction)
    for _ in range(limit):
        column.multiply(gram, count, work, DIRECTION, IMAGE)
        along = curvature = squares = zeros(work)
        for start in range(0, count, LANES):
            along = along + load(work, FITTED, start) * load(work, DIRECTION, start)
        pull, too_far = share * total(along), 0
        for start in range(0, count, LANES):
            direction = load(work, DIRECTION, start)
            image = load(work, IMAGE, start) + load(work, BEND, start) * direction
            image = (image - load(work, FITTED, start) * pull) * exceeds(load(work, INVERSE, start), 0)
            store(work, IMAGE, start, image)
            curvature = curvature + direction * image
        length = norm / total(curvature)
        if not 0 < length < np.inf:
            return
        for start in range(0, count, LANES):
            residual = load(work, RESIDUAL, start) - load(work, IMAGE, start) * length
            store(work, STEP, start, load(work, STEP, start) + load(work, DIRECTION, start) * length)
            store(work, RESIDUAL, start, residual)
            squares = squares + residual * residual * load(work, INVERSE, start)
            too_far |= exceeding_bits(residual * residual, tolerance * tolerance)
        if not too_far:
            return
        previous, norm = norm, total(squares)
        for start in range(0, count, LANES):
            kept = load(work, DIRECTION, start) * (norm / previous)
            store(work, DIRECTION, start, load(work, RESIDUAL, start) * load(work, INVERSE, start) + kept)


@inner_kernel
def _place(off: Penalised, benches: Benches, count: int, work: Array, length: float) -> None:
    """Go this far along the step. Each entry stops at its first kink."""
    own, bench, _, _ = benches
    for k in range(count):
        start, move = own[START, k], own[MOVE, k] * length
        target = start + move if move * own[WAY, k] >= 0 else start
        has_kink = work[column.LOW, k] < work[column.HIGH, k]
        bench[THETA, 0, k] = compiled.stopped(start, target, bench, k, off.first_data, has_kink)


@inner_kernel
def _moved(benches: Benches, gram: Array, count: int, work: Array) -> float:
    """The growth of t'G t since START. That of G t is left in IMAGE."""
    own, bench, _, _ = benches
    for k in range(count):
        work[DIRECTION, k] = (bench[THETA, 0, k] - own[START, k]) * own[STRETCH, k]
    column.multiply(gram, count, work, DIRECTION, IMAGE)
    growth = 0.0
    for k in range(count):
        move = (bench[THETA, 0, k] - own[START, k]) * own[STRETCH, k]
        growth += move * (2 * own[PRODUCT, k] + work[IMAGE, k])
    return growth


@inner_kernel
def _accept(benches: Benches, count: int, work: Array) -> None:
    for k in range(count):
        benches[0][PRODUCT, k] += work[IMAGE, k]


@inner_kernel
def _descend(
    formulas: Formulas, benches: Benches, gram: Array, count: int, work: Array, pivot: float, everywhere: bool
) -> float:
    """Coordinate descent by the formula's prox, on all entries or on the steep ones. Returns t'G t."""
    own, bench, single, _ = benches
    for k in range(count):
        if not everywhere and own[MOVE, k] == 0:
            continue
        for plane in range(THETA, len(bench)):
            single[plane, 0, 0] = bench[plane, 0, k]
        theta, stretch, unit = bench[THETA, 0, k], own[STRETCH, k], own[UNIT, k]
        a = gram[k, k] * stretch / (unit * pivot)
        y = (own[CENTRE, k] - own[PRODUCT, k] / pivot) / unit + a * theta
        best = compiled.prox(formulas.off, single, a, y, 0.0, 0.0)
        if abs(best - theta) > 0:
            bench[THETA, 0, k], move = best, (best - theta) * stretch
            for m in range(count):
                own[PRODUCT, m] += move * gram[k, m]
    squares = 0.0
    for k in range(count):
        squares += bench[THETA, 0, k] * own[STRETCH, k] * own[PRODUCT, k]
    return squares
