"""The subproblem of a proximal Newton step, solved to rounding so that the step is also a certificate."""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.linear.lapack import cholesky
from cse.runtime.native.jit import vector_kernel

ROUNDS = 30
SWEEPS = 25


@vector_kernel
def minimise(hessians: Array, slopes: Array, lower: Array, upper: Array, points: Array) -> None:
    """For each row, move `points` by the s that minimises `slopes @ s + s @ hessian @ s / 2 + h(points + s)`.

    h is the support function of the intervals. `slopes` becomes the smooth part's gradient there.
    Coordinate descent guesses the signs, and linear solves finish however ill-conditioned the Hessian is.
    """
    for row in range(len(points)):
        hessian, slope, low, high, point = hessians[row], slopes[row], lower[row], upper[row], points[row]
        for _ in range(ROUNDS):
            for _ in range(SWEEPS):
                if not _sweep(hessian, slope, low, high, point):
                    break
            while _solve_face(hessian, slope, low, high, point):
                pass
            violated = False
            for k in range(len(point)):
                violated |= point[k] == 0 and low[k] < high[k] and not low[k] <= -slope[k] <= high[k]
            if not violated:
                break


@vector_kernel
def _move(hessian: Array, slope: Array, point: Array, k: int, value: float) -> None:
    change, column = value - point[k], hessian[k]
    if change != 0:
        point[k] = value
        for j in range(len(slope)):
            slope[j] += change * column[j]


@vector_kernel
def _sweep(hessian: Array, slope: Array, lower: Array, upper: Array, point: Array) -> bool:
    """One pass of coordinate descent. Says whether any sign that matters changed."""
    changed = False
    for k in range(len(point)):
        pull = hessian[k, k] * point[k] - slope[k]
        value = (pull - min(max(pull, lower[k]), upper[k])) / hessian[k, k]
        changed |= lower[k] < upper[k] and np.sign(value) != np.sign(point[k])
        _move(hessian, slope, point, k, value)
    return changed


@vector_kernel
def _solve_face(hessian: Array, slope: Array, lower: Array, upper: Array, point: Array) -> bool:
    """Head for the minimiser with the present signs. Says whether a coordinate stopped that by reaching 0."""
    free, size = np.empty(len(point), np.int64), 0
    for k in range(len(point)):
        if point[k] != 0 or lower[k] == upper[k]:
            free[size] = k
            size += 1
    factor, step = np.empty((size, size)), np.empty(size)
    for i in range(size):
        k = free[i]
        step[i] = -slope[k] - (upper[k] if point[k] > 0 else lower[k])
        for j in range(i + 1):
            factor[i, j] = hessian[k, free[j]]
    if np.isnan(cholesky(factor)):
        return False
    for i in range(size):
        rest = step[i]
        for j in range(i):
            rest -= factor[i, j] * step[j]
        step[i] = rest / factor[i, i]
    for i in range(size - 1, -1, -1):
        step[i] = solved = step[i] / factor[i, i]
        for j in range(i):
            step[j] -= factor[i, j] * solved
    length, blocker = 1.0, -1
    for i in range(size):
        k = free[i]
        if lower[k] < upper[k] and point[k] * (point[k] + length * step[i]) < 0:
            length, blocker = -point[k] / step[i], k
    for i in range(size):
        k = free[i]
        value = point[k] + length * step[i]
        stops = k == blocker or (lower[k] < upper[k] and value * point[k] < 0)
        _move(hessian, slope, point, k, 0.0 if stops else value)
    return blocker >= 0
