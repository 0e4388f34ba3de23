"""The steps around the ascent: scaling a block, tuning the sweeps, and reading off the precision.

A block is `x`, with bounds on z off the diagonal that are 1 x 1 when constant. `roots` scales W = x - z
to a unit diagonal, and the precision K is that of the scaled problem. Constant bounds are scaled by
their column alone, and the `factors` of the ascent then do the rest; otherwise they are 1.
"""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.linear.lapack import cholesky
from cse.runtime.native.jit import kernel, vector_kernel
from cse.runtime.solvers.logdet.panel import Regressions
from cse.runtime.solvers.logdet.rows import Matrices

FIRST_TOLERANCE = 3e-3
# Over-relaxation rises by RISE, up to a cap, whenever a sweep's change is more than SLOW times the last.
FIRST_RELAXATION, USUAL_CAP, RISE, SLOW = 1.2, 1.45, 0.125, 0.07
# A problem that needs this many sweeps is ill-conditioned, and gains from a higher cap.
LATE_SWEEPS, LATE_CAP = 100, 1.85
# Entries of `control`: the settings of the next sweep, the last two changes, the forecast one, and the count.
TOLERANCE, RELAXATION, EARLIER_CHANGE, CHANGE, NEXT_CHANGE, SWEEPS = range(6)


@vector_kernel
def scale_strip(x: Array, lower: Array, upper: Array, roots: Array, top: int, matrices: Matrices) -> float:
    """Scale the part of the block whose corner is [top, top]. Returns the largest ratio of x to its bound.

    Constant bounds must be in place already.
    """
    _, s, low, high, factors = matrices
    excess, others, size = 1.0, roots[top:], x.shape[1]
    for i in range(len(x)):
        j = top + i
        row, scaled, root = x[i], s[j, top:], roots[j]
        downs, ups, factor = low[j % len(low), top:], high[j % len(low), top:], factors[j]
        for k in range(size):
            scaled[k] = row[k] * root * others[k]
        scaled[i] = 0
        for k in range(size if len(low) > 1 else 0):
            downs[k], ups[k] = lower[i, k] * root * others[k], upper[i, k] * root * others[k]
        limit, beyond = s.dtype.type(excess * factor), False
        for k in range(size):
            beyond |= (scaled[k] > limit * ups[k]) | (scaled[k] < limit * downs[k])
        for k in range(size if beyond else 0):
            bound = factor * (ups[k] if scaled[k] > 0 else downs[k])
            if scaled[k] != 0:
                excess = max(excess, scaled[k] / bound if scaled[k] * bound > 0 else np.inf)
    return excess


@vector_kernel
def start_rows(matrices: Matrices, excess: float, top: int, bottom: int) -> None:
    """W starts as x shrunk toward its diagonal as far as the bounds allow."""
    w, s, low, high, factors = matrices
    kept = s.dtype.type(1 - 1 / excess)
    for j in range(top, bottom):
        scaled, start, downs, ups = s[j], w[j], low[j % len(low)], high[j % len(low)]
        factor = s.dtype.type(factors[j])
        for k in range(len(factors)):
            start[k] = min(max(kept * scaled[k], scaled[k] - factor * ups[k]), scaled[k] - factor * downs[k])
        w[j, j] = 1


@kernel
def new_control(tolerance: float) -> Array:
    control = np.zeros(SWEEPS + 1)
    control[TOLERANCE], control[RELAXATION], control[CHANGE] = tolerance, 1.0, np.inf
    control[EARLIER_CHANGE] = np.inf
    return control


@kernel
def adapt(control: Array, changes: Array, pivots: Array, least_tolerance: float) -> None:
    """Update `control` after a sweep. The forecast of the next change estimates the duality gap."""
    change = total = 0.0
    for j in range(len(pivots)):
        change, total = change + changes[j], total + pivots[j]
    ratio = min(change / control[CHANGE], 1.0) if control[SWEEPS] and change else 1.0
    # Columns are solved a little better than the last sweep moved them.
    control[TOLERANCE] = max(min(control[TOLERANCE], 0.008 * np.sqrt(change / total)), least_tolerance)
    rise = RISE if ratio > SLOW and control[SWEEPS] >= 2 else 0.0
    ceiling = LATE_CAP if control[SWEEPS] > LATE_SWEEPS else USUAL_CAP
    control[RELAXATION] = min(max(control[RELAXATION] + rise, FIRST_RELAXATION), ceiling)
    control[EARLIER_CHANGE] = control[CHANGE]
    control[CHANGE], control[NEXT_CHANGE] = change, change * max(ratio, 0.02)
    control[SWEEPS] += 1


@kernel
def read_precision(regressions: Regressions) -> tuple[Array, Array]:
    """K below the diagonal, each entry from the later regression, which also put W on its bound there."""
    starts, counts, members, weights, pivots, _ = regressions
    places, values, count = np.empty((2, len(members)), np.int64), np.empty(len(members)), 0
    for j in range(len(counts)):
        for entry in range(starts[j], starts[j] + counts[j]):
            k = members[entry]
            places[0, count], places[1, count] = max(j, k), min(j, k)
            values[count] = -weights[entry] * pivots[j]
            count += starts[k] <= starts[j] and weights[entry] != 0
    return places[:, :count], values[:count]


@vector_kernel
def dense_logdets(
    x: Array,
    z: Array,
    roots: Array,
    places: Array,
    values: Array,
    pivots: Array,
    diagonal: Array,
    scratch: Array,
) -> tuple[float, float]:
    """The log-determinants of K, and of the W that z and `diagonal` give; NaN for an indefinite one."""
    for j in range(len(scratch)):
        for k in range(j):
            scratch[j, k] = 0
        scratch[j, j] = pivots[j]
    for entry in range(len(values)):
        scratch[places[0, entry], places[1, entry]] = values[entry]
    of_precision = cholesky(scratch)
    for j in range(len(scratch)):
        for k in range(j):
            scratch[j, k] = (x[j, k] - z[j, k]) * roots[j] * roots[k]
        scratch[j, j] = diagonal[j]
    return of_precision, cholesky(scratch)


@kernel
def write_dual(
    x: Array, lower: Array, upper: Array, roots: Array, w: Array, places: Array, values: Array, z: Array
) -> None:
    """z off the diagonal, exactly within its bounds, and exactly on one wherever K has an entry."""
    for j in range(len(x)):
        for k in range(j):
            place = (j, k) if len(lower) > 1 else (0, 0)
            z[j, k] = z[k, j] = min(
                max(x[j, k] - w[j, k] / (roots[j] * roots[k]), lower[place]), upper[place]
            )
    for entry in range(len(values)):
        j, k = places[0, entry], places[1, entry]
        z[j, k] = z[k, j] = (upper if values[entry] < 0 else lower)[(j, k) if len(lower) > 1 else (0, 0)]
