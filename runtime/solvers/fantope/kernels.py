"""The loops of the Fantope solvers."""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import kernel, vector_kernel

# Two rows whose squared lengths differ by more than this factor hardly move each other.
WEAK = 1e-6


@vector_kernel
def shift(
    theta: Array, x: Array, z: Array, lower: Array, upper: Array, row_steps: Array, column_steps: Array
) -> tuple[float, float]:
    """Replace theta by x less the next multiplier. Returns the Lagrangian, and z's squared move."""
    value = move = 0.0
    for i in range(len(theta)):
        own, data, old, low, high = theta[i], x[i], z[i], lower[i], upper[i]
        for j in range(len(own)):
            step = row_steps[i] + column_steps[j]
            new = min(max(old[j] + own[j] / step, low[j]), high[j])
            value += (new - data[j]) * own[j]
            move += step * (new - old[j]) ** 2
            own[j] = data[j] - new
    return value - move / 2, move


@vector_kernel
def free_entries(
    dual: Array,
    x: Array,
    lower: Array,
    upper: Array,
    steps: tuple[Array, Array],
    lengths: tuple[Array, Array],
    stiffness: Array,
) -> tuple[Array, Array]:
    """Set `stiffness` to 1 / step where z is inside its interval. Counts each row's and column's links."""
    rows, columns = np.zeros(len(dual), np.int64), np.zeros(dual.shape[1], np.int64)
    column_steps, column_lengths = steps[1], lengths[1]
    for i in range(len(dual)):
        own, data, low, high, out = dual[i], x[i], lower[i], upper[i], stiffness[i]
        step, length, count = steps[0][i], lengths[0][i], 0
        for j in range(len(own)):
            out[j] = ((data[j] - high[j] < own[j]) & (own[j] < data[j] - low[j])) / (step + column_steps[j])
        for j in range(len(own)):
            is_link = out[j] ** 2 * length * column_lengths[j] > WEAK
            count += is_link
            columns[j] += is_link
        rows[i] = count
    return rows, columns


@vector_kernel
def add_coupling(
    out: Array, direction: Array, factor: Array, rows: Array, columns: Array, stiffness: Array
) -> None:
    """What the zeros of theta pass from `columns` to `rows`. Dense loops vectorise, and a list would not."""
    size, rank = len(columns), factor.shape[1]
    across, moves, shares = np.empty((rank, size)), np.empty((rank, size)), np.empty(size)
    for j in range(size):
        for a in range(rank):
            across[a, j], moves[a, j] = factor[columns[j], a], direction[columns[j], a]
    for i in range(len(rows)):
        for j in range(size):
            shares[j] = 0.0
        for a in range(rank):
            entry = factor[rows[i], a]
            for j in range(size):
                shares[j] += entry * moves[a, j]
        for j in range(size):
            shares[j] *= stiffness[i, j]
        for a in range(rank):
            total = 0.0
            for j in range(size):
                total += shares[j] * across[a, j]
            out[rows[i], a] += total


@vector_kernel
def add_rowwise(out: Array, matrices: Array, rows: Array) -> None:
    for i in range(len(rows)):
        for a in range(rows.shape[1]):
            total = 0.0
            for b in range(rows.shape[1]):
                total += matrices[i, a, b] * rows[i, b]
            out[i, a] += total


@kernel
def keep_normal(inner: Array, held: Array, shared: Array) -> None:
    """Replace V'D by the S for which V S is the part of D that leaves the face."""
    total = 0.0
    for a in range(len(inner)):
        total += shared[a] * inner[a, a]
        for b in range(a + 1):
            inner[a, b] = inner[b, a] = (inner[a, b] + inner[b, a]) * held[a, b]
    for a in range(len(inner)):
        inner[a, a] += shared[a] * total


@kernel
def inverses(matrices: Array, diagonals: Array) -> Array:
    """Of each semidefinite matrix plus a positive diagonal, by Gauss-Jordan elimination."""
    out, size = matrices.copy(), matrices.shape[1]
    for i in range(len(out)):
        for a in range(size):
            out[i, a, a] += diagonals[i, a]
        for a in range(size):
            pivot = 1 / max(out[i, a, a], diagonals[i, a])
            out[i, a, a] = 1.0
            for c in range(size):
                out[i, a, c] *= pivot
            for b in range(size):
                if b != a:
                    share, out[i, b, a] = out[i, b, a], 0.0
                    for c in range(size):
                        out[i, b, c] -= share * out[i, a, c]
    return out


@vector_kernel
def relax(
    x: Array,
    point: Array,
    state: Array,
    target: Array,
    lower: Array,
    upper: Array,
    step: float,
    relaxation: float,
) -> None:
    t, alpha = x.dtype.type(step), x.dtype.type(relaxation)
    for k in range(len(x)):
        low, high = t * lower[k if len(lower) > 1 else 0], t * upper[k if len(lower) > 1 else 0]
        s = state[k] + alpha * (point[k] - state[k] + min(max(state[k], low), high))
        held = min(max(s, low), high)
        state[k], target[k] = s, s - held - held + t * x[k]


@kernel
def fill(values: Array, cap: float, least: float, most: float) -> None:
    """Replace the values by `clip(value - level, 0, cap)`, at the level nearest 0 whose total is allowed."""
    low = high = level = 0.0
    for value in values:
        low, high = min(low, value - min(cap, most)), max(high, value)
    for _ in range(200):
        total = 0.0
        for value in values:
            total += min(max(value - level, 0.0), cap)
        if total > most or (level < 0 and total > least):
            low = level
        elif total < least or (level > 0 and total < most):
            high = level
        else:
            break
        level = (low + high) / 2
        if not low < level < high:
            break
    for k in range(len(values)):
        values[k] = min(max(values[k] - level, 0.0), cap)
