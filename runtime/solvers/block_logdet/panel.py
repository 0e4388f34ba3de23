"""One panel's problem on its active set: theta in a group's columns, with the rest of V = x - z held.

Let T be theta in the other groups' rows, G be V among them, and S be the inverse of -theta in the group's own
rows, which come first. The smooth part is `weight * logdet(S) + trace(S T'G T) - <x, theta>`. Its gradient
is V - x, for the V that is G T S in the other rows and `weight * S + S T'G T S` in the group's own.
"""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.division import quotient
from cse.runtime.native.jit import inner_kernel
from cse.runtime.native.simd import LANES, larger, load, store, total, zeros
from cse.runtime.solvers.block_logdet import cells
from cse.runtime.solvers.block_logdet.cells import METRIC, POINT, RIDGE, RISE, Panel, Penalty, X

# More rows of `work`: theta and x - V there, the same for a trial, the subgradient from the trial's prox,
# the regressions T S, the fitted V, and S.
THETA, SLOPE, TRIAL, TRIAL_SLOPE, Z, REGRESSION, FITTED, SPREAD = range(cells.ROWS, cells.ROWS + 8)
# The reciprocal of METRIC, each variable's variance, how often an entry counts, and `product`'s scratch.
SOFTNESS, VARIANCE, SHARE, FACTORS = range(SPREAD + 1, SPREAD + 5)
ROWS = FACTORS + 1
# Rows of `lists`: where each active group starts, the multiples of the width, and `product`'s scratch.
STARTS, STRIDES, USED = range(3)
MAX_STEPS = 1000
FIRST_STEP = 0.4
# The objective may rise by what is left of its earlier falls, which shrink by this factor at each step.
MEMORY = 0.9
# The factors of a product are read in tiles of this shape.
TILE_HEIGHT, TILE_WIDTH = 6, 32


@inner_kernel
def solve_panel(
    work: Array,
    gram: Array,
    lists: Array,
    square: Array,
    class_weights: Array,
    penalty: Penalty,
    panel: Panel,
    tolerance: float,
) -> int:
    """Proximal gradient steps of Barzilai and Borwein's length, until Z is `tolerance` from SLOPE.

    Returns how many it took, or 0 on a breakdown. `square` is scratch for a matrix of the group's size.
    """
    size = panel.classes * panel.columns * panel.width
    for at in range(0, size, LANES):
        store(work, TRIAL, at, load(work, THETA, at))
    step, credit, is_even = FIRST_STEP, 0.0, not penalty.spans_groups
    for attempt in range(2 * MAX_STEPS):
        is_definite = _evaluate(work, gram, lists, square, class_weights, panel)
        if attempt == 0:
            if not is_definite:
                return 0
            tolerance += (8 * penalty.epsilon) ** 2 * _choose_metric(work, class_weights, penalty, panel)
            _accept(work, size)
        elif not is_definite:
            step /= 4
        else:
            length, bend, residual = _measure(work, panel)
            # The trapezoid rule for the smooth part, and the subgradient inequality for the penalty.
            rise = bend / 2 - length / step
            if residual <= tolerance or (rise <= credit and attempt >= MAX_STEPS):
                _accept(work, size)
                return attempt
            if rise <= credit:
                _accept(work, size)
                credit, step = MEMORY * (credit - rise), length / bend if bend > 0 else step
            else:
                step = length / bend if 0 < length < step * bend / 2 < 50 * length else step / 4
        stiffness = 1 / step
        for at in range(0, size, LANES):
            y = load(work, METRIC, at) * load(work, THETA, at) * stiffness + load(work, SLOPE, at)
            store(work, POINT, at, y)
            store(work, Z, at, y)
        cells.shrink(work, penalty, panel, lists[STARTS], is_even)
        for at in range(0, size, LANES):
            store(work, Z, at, load(work, Z, at) - load(work, POINT, at))
            store(work, TRIAL, at, load(work, POINT, at) * load(work, SOFTNESS, at) * step)
    return 0


@inner_kernel
def _accept(work: Array, size: int) -> None:
    for at in range(0, size, LANES):
        store(work, THETA, at, load(work, TRIAL, at))
        store(work, SLOPE, at, load(work, TRIAL_SLOPE, at))


@inner_kernel
def _measure(work: Array, panel: Panel) -> tuple[float, float, float]:
    """The trial move's squared length, the curvature along it, and its squared residual."""
    length = bend = residual = zeros(work)
    for lane in range(0, panel.width, LANES):
        share = load(work, SHARE, lane)
        for at in range(lane, panel.classes * panel.columns * panel.width, panel.width):
            move, slope = load(work, TRIAL, at) - load(work, THETA, at), load(work, TRIAL_SLOPE, at)
            miss = slope - load(work, Z, at)
            length = length + share * move * move * load(work, METRIC, at)
            bend = bend + share * move * (load(work, SLOPE, at) - slope)
            residual = residual + share * miss * miss * load(work, SOFTNESS, at)
    return total(length), total(bend), total(residual)


@inner_kernel
def _choose_metric(work: Array, class_weights: Array, penalty: Penalty, panel: Panel) -> float:
    """The diagonal of the Hessian. Returns the size that rounding in a residual is relative to."""
    classes, columns, width, _ = panel
    area, sizes = columns * width, zeros(work)
    for c in range(classes):
        # A penalty on the diagonal moves the group's own variances.
        for j in range(columns):
            work[VARIANCE, c * width + j] = work[FITTED, c * area + j * width + j]
        for j in range(columns):
            first = c * area + j * width
            spread = work[SPREAD, first + j]
            for lane in range(0, width, LANES):
                curvature = load(work, VARIANCE, c * width + lane) * spread
                store(work, METRIC, first + lane, curvature + load(work, RIDGE, first + lane))
            for i in range(columns):
                other = work[SPREAD, c * area + i * width + i]
                work[METRIC, first + i] += other * (work[VARIANCE, c * width + j] - class_weights[c] * spread)
    is_shared = penalty.kinds >> RISE & 1 or not penalty.spans_groups
    for lane in range(0, area if is_shared else 0, LANES):
        largest = zeros(work)
        for at in range(lane, classes * area, area):
            largest = larger(largest, load(work, METRIC, at))
        for at in range(lane, classes * area, area):
            store(work, METRIC, at, largest)
    for at in range(0, classes * area, LANES):
        metric, x, theta = load(work, METRIC, at), load(work, X, at), load(work, THETA, at)
        store(work, SOFTNESS, at, quotient(zeros(work) + 1, metric))
        sizes = sizes + x * x * load(work, SOFTNESS, at) + theta * theta * metric
    return total(sizes)


@inner_kernel
def _evaluate(
    work: Array, gram: Array, lists: Array, square: Array, class_weights: Array, panel: Panel
) -> bool:
    """Fill in SPREAD, REGRESSION, FITTED and TRIAL_SLOPE at TRIAL. False if that is outside the domain."""
    classes, columns, width, groups = panel
    count = lists[STARTS, groups]
    for c in range(classes):
        first = c * columns * width
        for j in range(columns):
            for i in range(columns):
                square[j, i] = -(work[TRIAL, first + j * width + i] + work[TRIAL, first + i * width + j]) / 2
        if not _invert(square, columns):
            return False
        for j in range(columns):
            for i in range(columns):
                work[SPREAD, first + j * width + i] = square[j, i]
        if columns == 1:
            for at in range(first, first + width, LANES):
                store(work, REGRESSION, at, load(work, TRIAL, at) * square[0, 0])
        else:
            factors, trial = (SPREAD, first, width), (work, TRIAL, first, STRIDES)
            product(work, lists, factors, columns, 0, columns, trial, (work, REGRESSION, first, width))
        factors, out = (REGRESSION, first, width), (work, FITTED, first, width)
        product(work, lists, factors, columns, columns, count, (gram, c, 0, STRIDES), out)
        for j in range(columns):
            for i in range(j + 1):
                explained = zeros(work)
                for lane in range(first, first + width, LANES):
                    fitted = load(work, FITTED, lane + j * width)
                    explained = explained + fitted * load(work, REGRESSION, lane + i * width)
                square[j, i] = class_weights[c] * square[j, i] + total(explained)
        for j in range(columns):
            for i in range(j + 1):
                work[FITTED, first + j * width + i] = work[FITTED, first + i * width + j] = square[j, i]
    for at in range(0, classes * columns * width, LANES):
        pull = load(work, FITTED, at) + load(work, RIDGE, at) * load(work, TRIAL, at)
        store(work, TRIAL_SLOPE, at, load(work, X, at) - pull)
    return True


@inner_kernel
def _invert(matrix: Array, size: int) -> bool:
    """Gauss-Jordan elimination in place. False unless the matrix is positive definite."""
    for k in range(size):
        pivot = matrix[k]
        if not 0 < pivot[k] < np.inf:
            return False
        reciprocal, pivot[k] = 1 / pivot[k], 1
        for i in range(size):
            pivot[i] *= reciprocal
        for j in range(size):
            if j != k:
                row = matrix[j]
                factor, row[k] = row[k], 0
                for i in range(size):
                    row[i] -= factor * pivot[i]
    return True


@inner_kernel
def product(
    work: Array,
    lists: Array,
    factors: tuple[int, int, int],
    height: int,
    begin: int,
    end: int,
    matrix: tuple[Array, int, int, int],
    out: tuple[Array, int, int, int],
) -> None:
    """`out = factors[:height, begin:end] @ matrix[begin:end]`.

    Each lies in one row of an array, from some place on. `factors`, in `work`, and `out` end with their
    widths, and `matrix` with the list that locates its rows.
    """
    (row, first, stride), (source, source_row, base, offsets), (target, target_row, start, width) = (
        factors,
        matrix,
        out,
    )
    for at in range(start, start + height * width, LANES):
        store(target, target_row, at, 0)
    if height == 1:
        used = 0
        for k in range(np.uint64(begin), np.uint64(end)):
            factor = work[row, np.uint64(first) + k]
            lists[USED, np.uint64(used)], work[FACTORS, np.uint64(used)] = base + lists[offsets, k], factor
            used += factor != 0
        for k in range(used, used + 3):
            lists[USED, k], work[FACTORS, k] = lists[USED, 0], 0
        for k in range(0, used, 4):
            r0, r1, r2, r3 = lists[USED, k], lists[USED, k + 1], lists[USED, k + 2], lists[USED, k + 3]
            b0, b1, b2, b3 = (
                work[FACTORS, k],
                work[FACTORS, k + 1],
                work[FACTORS, k + 2],
                work[FACTORS, k + 3],
            )
            for i in range(0, width, LANES):
                one = load(source, source_row, r0 + i) * b0 + load(source, source_row, r1 + i) * b1
                two = load(source, source_row, r2 + i) * b2 + load(source, source_row, r3 + i) * b3
                store(target, target_row, start + i, load(target, target_row, start + i) + (one + two))
        return
    for left in range(begin, end, TILE_WIDTH):
        for top in range(0, height, TILE_HEIGHT):
            # Past the last row, that row is worked out again.
            last = height - 1
            j1, j2, j3 = min(top + 1, last), min(top + 2, last), min(top + 3, last)
            j4, j5 = min(top + 4, last), min(top + 5, last)
            f0, f1 = work[row, first + top * stride :], work[row, first + j1 * stride :]
            f2, f3 = work[row, first + j2 * stride :], work[row, first + j3 * stride :]
            f4, f5 = work[row, first + j4 * stride :], work[row, first + j5 * stride :]
            for i in range(0, width, LANES):
                at = start + i
                s0, s1 = load(target, target_row, at + top * width), load(target, target_row, at + j1 * width)
                s2, s3 = load(target, target_row, at + j2 * width), load(target, target_row, at + j3 * width)
                s4, s5 = load(target, target_row, at + j4 * width), load(target, target_row, at + j5 * width)
                for k in range(np.uint64(left), np.uint64(min(left + TILE_WIDTH, end))):
                    lanes = load(source, source_row, base + lists[offsets, k] + i)
                    s0, s1, s2 = s0 + lanes * f0[k], s1 + lanes * f1[k], s2 + lanes * f2[k]
                    s3, s4, s5 = s3 + lanes * f3[k], s4 + lanes * f4[k], s5 + lanes * f5[k]
                for j, sums in ((top, s0), (j1, s1), (j2, s2), (j3, s3), (j4, s4), (j5, s5)):
                    store(target, target_row, at + j * width, sums)
