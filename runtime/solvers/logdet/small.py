"""Many small blocks in one call."""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.core.solution import ROUNDINGS
from cse.runtime.native.jit import kernel
from cse.runtime.native.simd import LANES, aligned, padded
from cse.runtime.solvers.logdet import dense, formula_steps, margins, steps
from cse.runtime.solvers.logdet.ascent import sweep, workspace
from cse.runtime.solvers.logdet.formula_column import Formulas

OBJECTIVE, GAP, TERMS, SWEEPS, UNDECIDED, REPORT_WIDTH = range(6)
# Up to this size a sweep is quicker without active sets, even on a sparse graph.
DENSE_SIZE = 48
# From a good guess, one sweep leaves a gap far below its change.
WARM_FORECAST = 0.02
# A radius above this, with the sweeps at rest, is the rounding of a large K, which the full solver polishes.
ROUNDED_RADIUS = 1e-8
# Beyond this W may be singular but for rounding, which the full solver tells apart.
LARGEST_PIVOT = 1e10


def needs_active_sets(sizes: Array, formulas: Formulas | None) -> bool | None:
    """None rather than False, so that numba does not compile the sweep that gathers them."""
    return True if formulas is not None or sizes.max(initial=0) > DENSE_SIZE else None


@kernel
def solve_blocks(
    x: Array,
    lower: Array,
    upper: Array,
    diagonal: Array,
    sizes: Array,
    tol: float,
    decides: bool,
    limit: int,
    formulas: Formulas | None,
    gathers: bool | None,
    closeness: float,
    answer: Array,
    report: Array,
) -> None:
    """Write K and z to the rows of `answer`, and a row of `report` for each block.

    `diagonal` is z there. A block that gives any trouble is left with an infinite gap.
    If `closeness` is not 0, `answer` holds a guess, and that is the tolerance of the first sweep.
    `gathers` is from `needs_active_sets`.
    """
    offset = first = 0
    for block in range(len(sizes)):
        size = sizes[block]
        stop = offset + size * size
        matrix = x[offset:stop].reshape(size, size)
        precision, z = answer[0, offset:stop].reshape(size, size), answer[1, offset:stop].reshape(size, size)
        side, start = (size, offset) if len(lower) > 1 else (1, 0)
        low, high = (
            lower[start : start + side * side].reshape(side, side),
            upper[start : start + side * side].reshape(side, side),
        )
        roots, units = np.empty(size), 0.0
        for j in range(size):
            z[j, j] = diagonal[first + j if len(diagonal) > 1 else 0]
            roots[j] = 1 / np.sqrt(matrix[j, j] - z[j, j])
            if formulas is not None:
                roots[j] = formulas.roots[first + j]
            units -= 2 * np.log(roots[j])
        report[block, GAP] = 0.0 if size == 1 and np.isfinite(units) else np.inf
        report[block, OBJECTIVE] = report[block, TERMS] = 1.0
        if formulas is not None:
            formulas.block[0], formulas.block[1], formulas.block[2] = offset, first, size
            report[block, OBJECTIVE] += formulas.alone[first]
            report[block, TERMS] += abs(formulas.alone[first])
        if size == 1:
            precision[0, 0] = roots[0] * roots[0]
        elif np.isfinite(units):
            own = report[block]
            _solve(
                matrix, low, high, roots, tol, decides, limit, formulas, gathers, closeness, precision, z, own
            )
        report[block, OBJECTIVE] += units
        report[block, TERMS] += abs(units)
        offset, first = stop, first + size


@kernel
def _solve(
    x: Array,
    lower: Array,
    upper: Array,
    roots: Array,
    tol: float,
    decides: bool,
    limit: int,
    formulas: Formulas | None,
    gathers: bool | None,
    closeness: float,
    precision: Array,
    z: Array,
    report: Array,
) -> None:
    size, height = len(x), padded(len(x))
    rows, width = len(lower), height | LANES
    arrays = aligned(np.zeros(2 * (height + rows) * width + LANES), 2 * (height + rows), width)
    w, s = arrays[:height], arrays[height : 2 * height]
    low, high = arrays[2 * height : 2 * height + rows], arrays[2 * height + rows :]
    factors, pivots, changes = np.empty(size), np.empty(size), np.empty(size)
    for k in range(size):
        low[0, k], high[0, k] = lower[0, 0] * roots[k], upper[0, 0] * roots[k]
        factors[k] = roots[k] if rows == 1 else 1.0
    origin = np.int64(0)  # a literal would compile each callee once more
    matrices = w, s, low, high, factors
    excess, diagonal = steps.scale_strip(x, lower, upper, roots, origin, matrices), np.empty(size)
    for j in range(size):
        pivots[j] = diagonal[j] = 1
    if formulas is None:
        steps.start_rows(matrices, excess, origin, size)
    else:
        formula_steps.start_rows(w, s, excess, origin, size)
    is_dense = formulas is None and size <= DENSE_SIZE
    room = size * size if closeness or is_dense else 0
    counts, members, weights = np.zeros(size, np.int64), np.empty(room, np.int64), np.empty(room)
    starts, scratch = np.empty(size, np.int64), np.empty((size, size))
    for j in range(size):
        starts[j] = j * size if room else 0
    for j in range(size if closeness else 0):
        filled, pivots[j] = starts[j], precision[j, j] / (roots[j] * roots[j])
        for k in range(size):
            if k != j:
                place = (j, k) if rows > 1 else (0, 0)
                w[j, k] = (x[j, k] - min(max(z[j, k], lower[place]), upper[place])) * roots[j] * roots[k]
                if formulas is not None:
                    w[j, k] = (x[j, k] - z[j, k]) * roots[j] * roots[k] if precision[j, k] else w[j, k]
                members[filled] = k
                weights[filled] = -precision[j, k] * roots[j] / (precision[j, j] * roots[k])
                filled, counts[j] = filled + (precision[j, k] != 0), counts[j] + (precision[j, k] != 0)
                precision[j, k] = 0
        if formulas is not None:  # K W is the identity
            w[j, j] = 1 / pivots[j]
            for entry in range(starts[j], filled):
                w[j, j] += weights[entry] * w[j, members[entry]]
    spare = workspace(s, origin + 1)
    control, forecast = steps.new_control(closeness or steps.FIRST_TOLERANCE), 1.0
    for count in range(limit):
        regressions = starts, counts, members, weights, pivots, changes
        tolerance, relaxation = control[steps.TOLERANCE], control[steps.RELAXATION]
        if is_dense:
            dense.sweep(matrices, regressions, spare[0], tolerance, relaxation)
        elif gathers is not None:
            members, weights = sweep(
                matrices,
                regressions,
                spare,
                tolerance,
                relaxation,
                formulas,
                origin,
                height // LANES,
                origin,
                origin,
            )
        steps.adapt(control, changes, pivots, 1e-15)
        change = control[steps.NEXT_CHANGE] * (WARM_FORECAST if closeness and not count else 1.0)
        if np.isnan(change):
            return
        if forecast * change > tol * size:
            continue
        places, values = steps.read_precision((starts, counts, members, weights, pivots, changes))
        goes_on = decides and not margins.is_at_rest(control, pivots)
        radius, is_unit = np.sqrt(forecast * change), formulas is None
        if goes_on and (
            margins.faint_edges(matrices, places, values, pivots, radius)
            or margins.tight_zeros(matrices, places, radius, is_unit, origin, size)
        ):
            continue
        if decides and not goes_on:
            places, values = margins.without_ties(matrices, places, values, pivots)
        steps.write_dual(x, lower, upper, roots, w, places, values, z)
        extra = 0.0
        if formulas is not None:
            slopes, diagonal, extra = formula_steps.settle(formulas, w, s, places, values, pivots)
            for entry in range(len(values)):
                j, k = places[0, entry], places[1, entry]
                z[j, k] = z[k, j] = slopes[entry]
        linear, terms = 0.0, abs(extra)
        for j in range(size):
            linear, terms = linear + pivots[j] * diagonal[j], terms + pivots[j] * diagonal[j]
        for entry in range(len(values)):
            j, k = places[0, entry], places[1, entry]
            term = 2 * values[entry] * (x[j, k] - z[j, k]) * roots[j] * roots[k]
            linear, terms = linear + term, terms + abs(term)
        of_precision, of_w = steps.dense_logdets(x, z, roots, places, values, pivots, diagonal, scratch)
        gap = linear - of_precision - of_w - size
        rounding = ROUNDINGS * (terms + abs(of_precision))
        if rounding < gap < 1e3 * change:
            forecast = gap / change
        if gap <= tol * size:
            residual = margins.residual_of(abs(gap) + rounding)
            for is_close in range(2):
                if is_close:
                    found = margins.dense_residual(x, z, roots, places, values, pivots, diagonal)
                    residual = min(residual, found)
                radius = margins.radius_of(residual)
                undecided = margins.faint_edges(matrices, places, values, pivots, radius)
                undecided += margins.tight_zeros(matrices, places, radius, is_unit, origin, size)
                if not undecided or gap > 10 * rounding:
                    break
            if undecided and goes_on:
                continue
            if undecided and decides and radius > ROUNDED_RADIUS:
                return
            report[UNDECIDED] = undecided
            report[OBJECTIVE], report[GAP], report[TERMS], report[SWEEPS] = (
                linear + extra - of_precision,
                gap,
                terms,
                count + 1,
            )
            for j in range(size):
                precision[j, j] = roots[j] * roots[j] * pivots[j]
                if pivots[j] > LARGEST_PIVOT:
                    report[GAP] = np.inf
            for entry in range(len(values)):
                j, k = places[0, entry], places[1, entry]
                precision[j, k] = precision[k, j] = values[entry] * roots[j] * roots[k]
            return


@kernel
def totals(report: Array, weights: Array) -> tuple[float, float, float, int, int]:
    """The report as one row, in which each class's blocks have its weight."""
    objective = gap = terms = sweeps = undecided = 0.0
    for block in range(len(report)):
        row, weight = report[block], weights[block * len(weights) // len(report)]
        objective, gap = objective + weight * row[OBJECTIVE], gap + weight * row[GAP]
        terms, undecided = terms + weight * row[TERMS], undecided + row[UNDECIDED]
        sweeps = max(sweeps, row[SWEEPS])
    return objective, gap, terms, int(sweeps), int(undecided)


@kernel
def write_theta(precision: Array, side: float, weights: Array, theta: Array) -> None:
    area = len(theta) // len(weights)
    for layer in range(len(weights)):
        for k in range(layer * area, (layer + 1) * area):
            theta[k] = precision[k] * (side * weights[layer]) + 0.0  # no zero is negative
