"""Block coordinate ascent on V = x - z, one column of all classes at a time.

The cell of the pair (j, k) is a box plus a chain of differences plus a Euclidean ball. `cells[:, j, k]`
holds its lower and upper bound, the weight of a difference, and the radius.
"""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import kernel, vector_kernel
from cse.runtime.sets.differences import fuse_lines

LOWER, UPPER, FUSION, RADIUS = range(4)
MAX_PASSES = 300
RELAXATION = 1.3


@kernel
def _prox(v: Array, cell: Array, step: float, out: Array) -> bool:
    """Returns whether the result is not zero, which is whether `v / step` lies outside the cell."""
    classes = len(v)
    for c in range(classes):
        out[c] = v[c]
    reach = step * cell[FUSION]
    if reach > 0 and classes == 2:
        half = (v[1] - v[0]) / 2
        half -= min(max(half, -reach), reach)
        out[0], out[1] = (v[0] + v[1]) / 2 - half, (v[0] + v[1]) / 2 + half
    elif reach > 0:
        fuse_lines(v, np.arange(classes).reshape(1, classes), np.full(1, -reach), np.full(1, reach), out)
    squares = 0.0
    for c in range(classes):
        out[c] -= min(max(out[c], step * cell[LOWER]), step * cell[UPPER])
        squares += out[c] * out[c]
    reach = step * cell[RADIUS]
    if reach > 0 and squares > 0:
        kept = max(1 - reach / np.sqrt(squares), 0.0)
        squares *= kept
        for c in range(classes):
            out[c] *= kept
    return squares > 0


@kernel
def largest_shrinkage(x: Array, cells: Array) -> float:
    """About the largest share of x that lies in every cell off the diagonal."""
    v, out = np.empty(len(x)), np.empty(len(x))
    share = 1.0
    for j in range(x.shape[1]):
        for k in range(j):
            while share > 1e-6:
                for c in range(len(x)):
                    v[c] = share * x[c, j, k]
                if not _prox(v, cells[j, k], 1.0, out):
                    break
                share *= 0.9
    return share if share > 1e-6 else 0.0


@vector_kernel
def sweep(
    x: Array,
    v: Array,
    theta: Array,
    cells: Array,
    class_weights: Array,
    tolerance: float,
    begin: int,
    end: int,
) -> float:
    """Row j of `theta` receives column j's answer. Returns the weighted change, or NaN on a breakdown."""
    classes, size = x.shape[:2]
    active, misses = np.empty(size, np.int64), np.empty(size)
    column, pivots, point, out = (
        np.empty((classes, size)),
        np.empty(classes),
        np.empty(classes),
        np.empty(classes),
    )
    change = 0.0
    for j in range(begin, min(end, size)):
        count = 0
        for k in range(size):
            used = False
            for c in range(classes):
                used |= theta[c, j, k] != 0
            active[count] = k
            count += used and k != j
        while True:
            if not _solve_column(x, v, theta, cells, class_weights, j, active[:count], tolerance, column):
                return np.nan
            solved, worst = count, 0.0
            for k in range(size):
                cell, near, fresh = cells[j, k], True, k != j
                for c in range(classes):
                    point[c] = x[c, j, k] - column[c, k]
                    near &= cell[LOWER] <= point[c] <= cell[UPPER]
                if not near and fresh and _prox(point, cell, 1.0, out):
                    miss = 0.0
                    for c in range(classes):
                        column[c, k] += out[c]
                        miss = max(miss, abs(out[c]) / np.sqrt(v[c, j, j] * v[c, k, k]))
                    if miss > tolerance and count < size:
                        for a in range(solved):
                            fresh &= active[a] != k
                        active[count], misses[count] = k, miss
                        count, worst = count + fresh, max(worst, miss * fresh)
            if count == solved:
                break
            floor, kept = (0.5 * worst if count - solved > max(solved, 16) else 0.0), solved
            for a in range(solved, count):
                active[kept] = active[a]
                kept += misses[a] >= floor
            count = kept
        for c in range(classes):
            pivots[c], column[c, j] = -theta[c, j, j] / class_weights[c], v[c, j, j]
            for k in range(size):
                change += pivots[c] * (column[c, k] - v[c, j, k]) ** 2 / v[c, j, j]
                v[c, j, k] = column[c, k]
            for k in range(size):
                v[c, k, j] = column[c, k]
    return change


@vector_kernel
def _solve_column(
    x: Array,
    v: Array,
    theta: Array,
    cells: Array,
    class_weights: Array,
    j: int,
    active: Array,
    tolerance: float,
    column: Array,
) -> bool:
    """Coordinate descent on cells. A class's regression b is theta's column over the pivot -theta[j, j]."""
    classes, count = len(x), len(active)
    gram, b, fitted = (
        np.empty((classes, count, count)),
        np.empty((classes, count)),
        np.zeros((classes, count)),
    )
    pivots, point, out = np.empty(classes), np.empty(classes), np.empty(classes)
    for c in range(classes):
        pivots[c] = -theta[c, j, j]
        for a in range(count):
            b[c, a] = theta[c, j, active[a]] / pivots[c]
            row = v[c, active[a]]
            for other in range(count):
                gram[c, a, other] = row[np.uint64(active[other])]
            for other in range(count):
                fitted[c, other] += b[c, a] * gram[c, a, other]
    for _ in range(MAX_PASSES):
        largest = 0.0
        for a in range(count):
            k, step = active[a], np.inf
            for c in range(classes):
                step = min(step, pivots[c] / gram[c, a, a])
            step *= RELAXATION
            for c in range(classes):
                point[c] = pivots[c] * b[c, a] + step * (x[c, j, k] - fitted[c, a])
            _prox(point, cells[j, k], step, out)
            for c in range(classes):
                move, b[c, a], theta[c, j, k] = out[c] / pivots[c] - b[c, a], out[c] / pivots[c], out[c]
                column[c, k] = x[c, j, k] - (point[c] - out[c]) / step
                largest = max(largest, abs(move))
                if move != 0:
                    row, target = gram[c, a], fitted[c]
                    for other in range(count):
                        target[other] += move * row[other]
        if largest <= tolerance:
            break
    on_bounds = np.empty(count)
    for c in range(classes):
        explained = 0.0
        for a in range(count):
            on_bounds[a] = column[c, active[a]]
            explained += b[c, a] * (2 * on_bounds[a] - fitted[c, a])
        if not explained < v[c, j, j]:
            return False
        # The new pivot keeps theta's column as it is: V theta = -weight * I, read at [j, j].
        reach = pivots[c] * pivots[c] * explained
        theta[c, j, j] = -(class_weights[c] + np.sqrt(class_weights[c] ** 2 + 4 * v[c, j, j] * reach)) / (
            2 * v[c, j, j]
        )
        target = column[c]
        for k in range(len(target)):
            target[k] = 0
        for a in range(count):
            row, weight = v[c, active[a]], b[c, a]
            for k in range(len(target) if weight != 0 else 0):
                target[k] += weight * row[k]
        for a in range(count):
            target[active[a]] = on_bounds[a]
    return True
