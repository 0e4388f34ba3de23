"""Many small blocks in one call."""

import numpy as np

from cse.runtime.arrays import Array
from cse.runtime.jit import kernel
from cse.runtime.logdet.ascent import sweep
from cse.runtime.logdet.steps import (
    FIRST_TOLERANCE,
    GAP_PER_CHANGE,
    RELAXATION,
    dense_logdets,
    next_tolerance,
    read_precision,
    scale_block,
    write_dual,
)
from cse.runtime.simd import LANES, aligned, padded

OBJECTIVE, GAP, TERMS, SWEEPS = range(4)
# From a good guess, one sweep leaves a gap far below its change.
WARM_GAP_PER_CHANGE = 0.02
# Beyond this W may be singular but for rounding, which the full solver tells apart.
LARGEST_PIVOT = 1e10


@kernel
def solve_blocks(
    x: Array,
    lower: Array,
    upper: Array,
    diagonal: Array,
    sizes: Array,
    tol: float,
    limit: int,
    closeness: float,
    answer: Array,
    report: Array,
) -> None:
    """Write K and z to the rows of `answer`, and a row of `report` for each block.

    `diagonal` is z there. A block that gives any trouble is left with an infinite gap.
    If `closeness` is not 0, `answer` holds a guess, and that is the tolerance of the first sweep.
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
            units -= 2 * np.log(roots[j])
        report[block, GAP] = 0.0 if size == 1 and np.isfinite(units) else np.inf
        report[block, OBJECTIVE] = report[block, TERMS] = 1.0
        if size == 1:
            precision[0, 0] = roots[0] * roots[0]
        elif np.isfinite(units):
            _solve(matrix, low, high, roots, tol, limit, closeness, precision, z, report[block])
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
    limit: int,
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
    scale_block(x, lower, upper, roots, s, low, high, w)
    starts, members, weights, pivots = (
        np.zeros(size + 1, np.int64),
        np.empty(size * size if closeness else 0, np.int64),
        np.empty(size * size if closeness else 0),
        np.empty(size),
    )
    scratch = np.empty((size, size))
    for j in range(size if closeness else 0):
        filled = starts[j]
        for k in range(size):
            if k != j:
                place = (j, k) if rows > 1 else (0, 0)
                w[j, k] = (x[j, k] - min(max(z[j, k], lower[place]), upper[place])) * roots[j] * roots[k]
                members[filled], weights[filled] = (
                    k,
                    -precision[j, k] * roots[j] / (precision[j, j] * roots[k]),
                )
                filled += precision[j, k] != 0
                precision[j, k] = 0
        starts[j + 1] = filled
    tolerance, forecast = closeness or FIRST_TOLERANCE, WARM_GAP_PER_CHANGE if closeness else GAP_PER_CHANGE
    for count in range(limit):
        members, weights, change = sweep(
            w, s, low, high, roots, starts, members, weights, pivots, tolerance, RELAXATION if count else 1.0
        )
        if np.isnan(change):
            return
        tolerance = next_tolerance(tolerance, change, pivots, 1e-15)
        if forecast * change > tol * size:
            continue
        places, values, linear, terms = read_precision(
            x, lower, upper, roots, starts, members, weights, pivots
        )
        of_precision, of_w = dense_logdets(w, places, values, pivots, scratch)
        gap = linear - of_precision - of_w - size
        if gap <= tol * size:
            report[OBJECTIVE], report[GAP], report[TERMS], report[SWEEPS] = (
                linear - of_precision,
                gap,
                terms,
                count + 1,
            )
            write_dual(x, lower, upper, roots, w, places, values, z)
            for j in range(size):
                precision[j, j] = roots[j] * roots[j] * pivots[j]
                if pivots[j] > LARGEST_PIVOT:
                    report[GAP] = np.inf
            for entry in range(len(values)):
                j, k = places[0, entry], places[1, entry]
                precision[j, k] = precision[k, j] = values[entry] * roots[j] * roots[k]
            return
        forecast = gap / change if gap < 1e3 * change else forecast
