"""The steps around the ascent: scaling a block, steering the sweeps, and reading off the precision.

A block is `x`, with bounds on z off the diagonal that are 1 x 1 when constant. `roots` scales W = x - z
to a unit diagonal, and the precision K is that of the scaled problem.
"""

import numpy as np

from cse.runtime.arrays import Array
from cse.runtime.jit import kernel, vector_kernel
from cse.runtime.lapack import cholesky

RELAXATION = 1.35
FIRST_TOLERANCE = 3e-3
# The gap is about this share of the last sweep's change, until a certificate says otherwise.
GAP_PER_CHANGE = 0.4


@vector_kernel
def scale_block(
    x: Array, lower: Array, upper: Array, roots: Array, s: Array, low: Array, high: Array, w: Array
) -> None:
    """Fill the arrays of the ascent. W starts as x shrunk toward its diagonal as far as the bounds allow."""
    size = len(x)
    excess = 1.0
    for j in range(size):
        row, scaled = x[j], s[j]
        for k in range(size):
            scaled[k] = row[k] * roots[j] * roots[k]
        scaled[j] = 0
        for k in range(size if j < len(low) else 0):
            place = (j, k) if len(lower) > 1 else (0, 0)
            low[j, k], high[j, k] = lower[place] * roots[k], upper[place] * roots[k]
        downs, ups = low[j % len(low)], high[j % len(low)]
        limit, beyond = s.dtype.type(excess * roots[j]), False
        for k in range(size):
            beyond |= (scaled[k] > limit * ups[k]) | (scaled[k] < limit * downs[k])
        for k in range(size if beyond else 0):
            bound = roots[j] * (ups[k] if scaled[k] > 0 else downs[k])
            if scaled[k] != 0:
                excess = max(excess, scaled[k] / bound if scaled[k] * bound > 0 else np.inf)
    kept = s.dtype.type(1 - 1 / excess)
    for j in range(size):
        scaled, start, downs, ups, root = (
            s[j],
            w[j],
            low[j % len(low)],
            high[j % len(low)],
            s.dtype.type(roots[j]),
        )
        for k in range(size):
            start[k] = min(max(kept * scaled[k], scaled[k] - root * ups[k]), scaled[k] - root * downs[k])
        w[j, j] = 1


@kernel
def next_tolerance(tolerance: float, change: float, pivots: Array, floor: float) -> float:
    """Columns are solved a little better than the last sweep moved them."""
    total = 0.0
    for pivot in pivots:
        total += pivot
    return max(min(tolerance, 0.008 * np.sqrt(change / total)), floor)


@kernel
def read_precision(
    x: Array,
    lower: Array,
    upper: Array,
    roots: Array,
    starts: Array,
    members: Array,
    weights: Array,
    pivots: Array,
) -> tuple[Array, Array, float, float]:
    """K below the diagonal, each entry from the later regression, which also put W on its bound there.

    Returns the positions, the values, <x, K> plus the penalty, and the sum of the sizes of those terms.
    """
    places, values = np.empty((2, len(members)), np.int64), np.empty(len(members))
    count, linear, sizes = 0, 0.0, 0.0
    for j in range(len(x)):
        linear += pivots[j]
        sizes += pivots[j]
        for entry in range(starts[j], starts[j + 1]):
            k = members[entry]
            if k < j and weights[entry] != 0:
                bound = upper if weights[entry] > 0 else lower
                value = -weights[entry] * pivots[j]
                term = (
                    2 * value * (x[j, k] - bound[(j, k) if len(bound) > 1 else (0, 0)]) * roots[j] * roots[k]
                )
                places[0, count], places[1, count], values[count] = j, k, value
                count, linear, sizes = count + 1, linear + term, sizes + abs(term)
    return places[:, :count], values[:count], linear, sizes


@kernel
def dense_logdets(
    w: Array, places: Array, values: Array, pivots: Array, scratch: Array
) -> tuple[float, float]:
    """Of K and of W; NaN for one that is not positive definite."""
    for j in range(len(scratch)):
        for k in range(j):
            scratch[j, k] = 0
        scratch[j, j] = pivots[j]
    for entry in range(len(values)):
        scratch[places[0, entry], places[1, entry]] = values[entry]
    of_precision = cholesky(scratch)
    for j in range(len(scratch)):
        for k in range(j + 1):
            scratch[j, k] = w[j, k]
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
