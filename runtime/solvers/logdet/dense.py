"""A sweep of the ascent on a block so small that gathering an active set costs more than it saves."""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import inner_kernel
from cse.runtime.native.simd import LANES, exceeds, larger, load, smaller, store, total, zeros
from cse.runtime.solvers.logdet.column import FITTED, HIGH, LOW, B, solve_column
from cse.runtime.solvers.logdet.panel import FAR, Regressions
from cse.runtime.solvers.logdet.rows import FLUSH, Matrices


@inner_kernel
def sweep(
    matrices: Matrices, regressions: Regressions, work: Array, tolerance: float, relaxation: float
) -> None:
    """As `ascent.sweep`, with W itself as each column's Gram matrix. Each regression has a row's room."""
    w, s, lower, upper, factors = matrices
    starts, counts, members, weights, pivots, changes = regressions
    size = len(counts)
    for j in range(size):
        bounds, first = j if len(upper) > 1 else 0, starts[j]
        for i in range(0, size, LANES):
            store(work, B, i, 0)
            store(work, LOW, i, larger(load(s, j, i) - load(upper, bounds, i) * factors[j], -FAR))
            store(work, HIGH, i, smaller(load(s, j, i) - load(lower, bounds, i) * factors[j], FAR))
        work[LOW, j], work[HIGH, j] = -FAR, FAR
        for entry in range(first, first + counts[j]):
            work[B, members[entry]] = weights[entry]
        solve_column(w, size, work, tolerance)
        work[LOW, j] = work[HIGH, j] = 1
        explained = change = zeros(w)
        for i in range(0, size, LANES):
            b, fitted, old = load(work, B, i), load(work, FITTED, i), load(w, j, i)
            # Where b is not 0, the interval narrows to the bound for its sign.
            low, high = load(work, LOW, i), load(work, HIGH, i)
            low, high = (
                larger(low, smaller(high, (exceeds(0, b) - 0.5) * (2 * FAR))),
                smaller(high, larger(low, (0.5 - exceeds(b, 0)) * (2 * FAR))),
            )
            target = smaller(larger(fitted, low), high)
            move = target - old + FLUSH - FLUSH
            explained, change = explained + b * (target + target - fitted), change + move * move
            store(w, j, i, smaller(larger(old + move * relaxation, low), high))
        pivots[j] = pivot = 1 / (1 - total(explained))
        changes[j] = pivot * total(change) if 0 < pivot < np.inf else np.nan
        if np.isnan(changes[j]):
            return
        filled = first
        for k in range(size):
            w[k, j], members[filled], weights[filled] = w[j, k], k, work[B, k]
            filled += work[B, k] != 0
        counts[j] = filled - first
