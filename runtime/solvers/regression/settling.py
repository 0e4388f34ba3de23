"""Whether another step could still change the support, judged from the last step and scan alone.

This only says when to stop. What is proved about the support is in `doubt`.
"""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.generators.regression import CURVATURE, SLOPE
from cse.runtime.native.jit import inlined, vector_kernel
from cse.runtime.solvers.regression import state as at
from cse.runtime.solvers.regression.columns import dot, gather
from cse.runtime.solvers.regression.state import Cells, Columns, Rows, Work

# Correlated columns are taken to magnify an error at least so much.
MAGNIFIED = 10.0
# A distance below this share of the root of the scale is rounding.
ROUNDING = 1e-12


@vector_kernel
def is_settled(columns: Columns, rows: Rows, cells: Cells, work: Work) -> bool:
    """After a step that took a dual bound. Distances are in the norm of the Hessian."""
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
    distance, first = np.sqrt(surprise + factor**2 * missed), 0
    while first < size:
        stop, length = work.indices[at.END, first], 0.0
        for a in range(first, stop):
            own = (values[at.DIAGONAL, a] + values[at.RIDGE, a]) * values[at.THETA, a] ** 2
            length += own
            if values[at.LOWER, a] < values[at.UPPER, a] and 0 < own < (factor * distance) ** 2:
                return False
        if values[at.RADIUS, first] > 0 and 0 < length < (factor * distance) ** 2:
            return False
        first = stop
    for i in range(len(bend)):
        steepest = max(steepest, bend[i])
    return _zeros_hold(
        columns, rows, cells, work, distance * np.sqrt(steepest * (1 + (len(cells.twins) > 0)))
    )


@vector_kernel
def _zeros_hold(columns: Columns, rows: Rows, cells: Cells, work: Work, radius: float) -> bool:
    """Whether z stays inside the cells of the zeros when the residual moves by `radius`."""
    width, lower, upper = len(columns.norms), cells.bounds[at.LOWER], cells.bounds[at.UPPER]
    z, doubt, scratch = cells.z, cells.doubt, rows.vectors[at.SPARE, 0]
    reach = radius * columns.norms[:-1].max() if len(cells.twins) else 0.0
    for g in range(len(cells.starts) - 1):
        if not cells.has_balls:
            margin = doubt[g] + max(radius * columns.norms[g if g < width else g % width], reach)
            if z[g] + margin <= upper[g] and z[g] - margin >= lower[g]:
                continue
        members = cells.members[cells.starts[g] : cells.starts[g + 1]]
        if _may_leave(columns, cells, work, g, members, radius, reach):
            for c in members:
                if doubt[c] > 0:
                    gather(columns, c % width, scratch)
                    z[c], doubt[c] = dot(scratch, rows.vectors[at.RESIDUAL, c // width], len(scratch)), 0.0
            if _may_leave(columns, cells, work, g, members, radius, reach):
                return False
    return True


@inlined
def _may_leave(
    columns: Columns, cells: Cells, work: Work, g: int, members: Array, radius: float, reach: float
) -> bool:
    """Whether a zero of cell g may become nonzero."""
    width, outside, has_kink, is_open = len(columns.norms), 0.0, False, False
    for c in members:
        if cells.slots[c] >= 0 and work.values[at.THETA, cells.slots[c]] != 0:
            is_open = True
            continue
        lower, upper, norm = (
            cells.bounds[at.LOWER, c],
            cells.bounds[at.UPPER, c],
            columns.norms[c if c < width else c % width],
        )
        beyond = max(cells.z[c] - upper, lower - cells.z[c]) + cells.doubt[c] + max(radius * norm, reach)
        outside += max(beyond, 0.0) ** 2
        has_kink |= beyond > 0 and lower < upper and norm > 0
    ball = cells.bounds[at.RADIUS, g]
    return has_kink if is_open or ball == 0 else outside > ball**2
