"""Which coefficients an error of a given size could move to 0 or away from it."""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.generators.regression import CURVATURE, SLOPE
from cse.runtime.native.jit import inner_kernel, vector_kernel
from cse.runtime.solvers.regression import state as at
from cse.runtime.solvers.regression.columns import dot, gather
from cse.runtime.solvers.regression.state import Cells, Columns, Rows, Work

# Correlated columns are taken to magnify an error at least so much.
MAGNIFIED = 10.0
# A distance below this share of the root of the scale is rounding.
ROUNDING = 1e-11


@vector_kernel
def is_settled(columns: Columns, rows: Rows, cells: Cells, work: Work) -> bool:
    """Whether to stop, from an estimate of the error that a step and its scan have left. `doubt` proves.

    Distances are in the norm of the Hessian.
    """
    values, numbers, size = work.values, work.numbers, work.counts[at.SIZE]
    if work.counts[at.VIOLATORS]:
        return False
    expected, slope = rows.vectors[at.TARGET].ravel(), rows.current[SLOPE].ravel()
    bend, surprise, steepest = rows.frozen[CURVATURE].ravel(), 0.0, 0.0
    for i in range(0 if work.counts[at.IS_QUADRATIC] else len(bend)):
        surprise += (expected[i] + slope[i]) ** 2 / (bend[i] + 1e-300)
    missed = stepped = 0.0
    for a in range(size):
        own = values[at.DIAGONAL, a] + values[at.RIDGE, a]
        missed += values[at.MISS, a] ** 2 / own if own > 0 else 0.0
        stepped += own * values[at.STEP, a] ** 2
    if surprise + missed <= ROUNDING**2 * numbers[at.SCALE]:
        return True
    factor = max(MAGNIFIED, np.sqrt(stepped / (numbers[at.DECREASE] + 1e-300)))
    distance, errors = np.sqrt(surprise + factor**2 * missed), values[at.SCRATCH]
    for a in range(size):
        errors[a] = factor * distance / np.sqrt(values[at.DIAGONAL, a] + values[at.RIDGE, a])
    for i in range(len(bend)):
        steepest = max(steepest, bend[i])
    return not find_unsure(
        columns, rows, cells, work, errors, distance * np.sqrt(steepest), np.empty(0, np.bool_)
    )


@vector_kernel
def find_unsure(
    columns: Columns, rows: Rows, cells: Cells, work: Work, errors: Array, radius: float, mask: Array
) -> bool:
    """Mark the nonzeros within their slots' `errors` of 0, and the zeros whose cells z may leave when the
    residual of the last scan moves by `radius`. Returns whether there are any: at once, if `mask` is empty.
    """
    values, first, found = work.values, 0, False
    while first < work.counts[at.SIZE]:
        stop, theta = work.indices[at.END, first], values[at.THETA]
        length, error = dot(theta[first:], theta[first:], stop - first), 0.0
        for a in range(first, stop):
            error += errors[a] ** 2 if theta[a] != 0 else 0.0
        for a in range(first, stop):
            # A ball's curvature holds only well within its distance from 0.
            is_faint = values[at.RADIUS, a] > 0 and length <= 4 * error
            is_faint |= values[at.LOWER, a] < values[at.UPPER, a] and abs(theta[a]) <= errors[a]
            if is_faint and theta[a] != 0:
                if not len(mask):
                    return True
                found = mask[work.indices[at.COEFFICIENT, a]] = True
        first = stop
    width, lower, upper = len(columns.norms), cells.bounds[at.LOWER], cells.bounds[at.UPPER]
    z, doubt, scratch = cells.z, cells.doubt, rows.vectors[at.SPARE, 0]
    is_plain, j = not (cells.has_balls or len(cells.twins)), -1
    for g in range(len(cells.starts) - 1):
        if is_plain:
            j = j + 1 if j + 1 < width else 0
            margin = doubt[g] + radius * columns.norms[j]
            if z[g] + margin <= upper[g] and z[g] - margin >= lower[g]:
                continue
        start, stop = cells.starts[g], cells.starts[g + 1]
        if not _may_leave(columns, cells, work, g, radius, mask[:0]):
            continue
        for c in cells.members[start:stop]:
            if doubt[c] > 0:
                gather(columns, c % width, scratch)
                z[c], doubt[c] = dot(scratch, rows.vectors[at.RESIDUAL, c // width], len(scratch)), 0.0
        found |= _may_leave(columns, cells, work, g, radius, mask)
        if found and not len(mask):
            break
    return found


@inner_kernel
def _may_leave(columns: Columns, cells: Cells, work: Work, g: int, radius: float, mask: Array) -> bool:
    """Whether a zero of cell g may become nonzero. That of a constant column changes nothing, and stays."""
    width, ball, outside, found = len(columns.norms), cells.bounds[at.RADIUS, g], 0.0, False
    start, stop = cells.starts[g], cells.starts[g + 1]
    first, is_open = cells.slots[cells.members[start]], ball == 0
    for a in range(first, first + stop - start if first >= 0 else first):
        is_open |= work.values[at.THETA, a] != 0
    for position in range(start, stop):
        c = cells.members[position]
        lower, upper = cells.bounds[at.LOWER, c], cells.bounds[at.UPPER, c]
        norm = columns.norms[c if c < width else c % width]
        if len(cells.twins) and cells.twins[c] >= 0:
            norm += columns.norms[cells.twins[c] % width]
        beyond = max(cells.z[c] - upper, lower - cells.z[c]) + cells.doubt[c] + radius * norm
        outside += max(beyond, 0.0) ** 2
        is_zero = first < 0 or work.values[at.THETA, cells.slots[c]] == 0
        if is_open and is_zero and beyond > 0 and lower < upper and norm > 0:
            found = True
            mask[c : c + 1] = True
    if not is_open and outside > ball**2:
        found = True
        for position in range(start, stop if len(mask) else start):
            mask[cells.members[position]] = True
    return found
