"""Iterative scaling (Sinkhorn) for the entropy of a matrix with bounds on the sums of its rows and columns.

The solution is `u[i] * kernel[i,j] * v[j]`. Each side's scales maximise the dual in closed form.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from cse.runtime.core.arrays import SLACK, Array, Values
from cse.runtime.core.layout import Layout
from cse.runtime.core.problem import Job
from cse.runtime.core.signature import Params
from cse.runtime.core.solution import BlockSolution, Certificate
from cse.runtime.native.jit import inlined, vector_kernel
from cse.runtime.solvers.protocols import Subproblem

# This many sweeps cost about as much as the interior-point method, which takes over.
MOST_SWEEPS = 20_000
# Sweeps between estimates of their rate, and entries to visit between looks at the clock.
WINDOW, STRETCH = 4, 20_000_000
# Entries of the kernel that underflowed would matter beside scales that multiply to more than this.
LARGEST_SCALE = 1e250


@dataclass(frozen=True)
class Entropy:
    """Each entry costs `weight * t * log(t) + (cost + price) * t`, less `x * t` if it `subtracts`."""

    weight: float
    cost: Values
    # z, since theta is positive.
    price: Values
    rows: tuple[Values, Values] = (0.0, np.inf)
    columns: tuple[Values, Values] = (0.0, np.inf)
    constant: float = 0.0
    subtracts: bool = True


@dataclass(frozen=True)
class Scaling:
    """It sweeps until the bounds hold to rounding, so that theta is feasible, or else declines."""

    build: Callable[[Layout, Params], Entropy]

    @np.errstate(all="ignore")
    def __call__(self, problem: Subproblem, job: Job) -> BlockSolution | None:
        layout = problem.layout
        if not (layout.is_whole and (entropy := self.build(layout, problem.params)).weight > 0):
            return None
        kernel = np.empty(layout.size)
        np.subtract(
            problem.source.take(layout) if entropy.subtracts else 0.0, entropy.cost + entropy.price, kernel
        )
        kernel = kernel.reshape(layout.space)
        shifts = np.empty(len(kernel))
        _shift(kernel, 1 / entropy.weight, shifts)
        np.exp(kernel, out=kernel)
        # For each row and column: its scale, its bounds, the scale at which it pays nothing, and its sum.
        rows, columns = (np.ones((5, side)) for side in layout.space)
        rows[1], rows[2], rows[3], columns[1], columns[2] = *entropy.rows, np.exp(shifts), *entropy.columns
        if not all((side[1] <= side[2]).all() for side in (rows, columns)):
            return None
        sweeps, limit, relaxation = 0, min(job.max_iter or MOST_SWEEPS, MOST_SWEEPS), 1.0
        while True:
            count = min(limit - sweeps, max(STRETCH // layout.size, 4 * WINDOW))
            if count <= 0 or job.is_over:
                return None
            done, miss, relaxation = _sweep(kernel, rows, columns, count, relaxation)
            sweeps += done
            if not miss > SLACK / 8:
                break
        if not (miss <= SLACK and rows[0].max() * columns[0].max() < LARGEST_SCALE * rows[4].sum()):
            return None
        _scale(kernel, rows[0], columns[0])
        total = float(rows[4].sum())
        primal, dual, terms = _priced(rows, shifts) + _priced(columns, 0.0) + (-total, -total, total)
        objective, weight = entropy.weight * primal + entropy.constant, entropy.weight
        certificate = Certificate(
            objective, weight * (primal - dual), objective, weight * terms + abs(entropy.constant)
        )
        if not (certificate.meets(job.tol) and np.isfinite(entropy.price).all()):
            return None
        z = partial(np.full, layout.size, entropy.price, float)
        # No entry of an entropy's solution is 0, unless a margin of 0 makes it so.
        return BlockSolution(layout, kernel.ravel(), z, certificate, sweeps, undecided=0)


def _priced(side: Array, shifts: Values) -> Array:
    """The multipliers times the sums, then times the bounds that they push against, and the terms' size."""
    scales, lower, upper, neutral, sums = side
    # A scale of 0 is the limit for a sum that must be 0.
    prices = np.where(
        (scales == 0) & (upper == 0) | (scales == neutral) & (scales > 0), 0.0, np.log(scales) - shifts
    )
    bounds = np.where(prices > 0, np.maximum(lower, 0), np.where(prices < 0, upper, 0.0))
    return np.array([prices @ sums, prices @ bounds, np.abs(prices) @ sums])


@vector_kernel
def _shift(exponents: Array, factor: float, shifts: Array) -> None:
    """Multiply by `factor`, take off 1, and move each row's largest to `shifts`."""
    for i in range(len(exponents)):
        row, top = exponents[i], -np.inf
        for j in range(len(row)):
            top = row[j] if row[j] > top else top
        shifts[i] = top * factor - 1
        for j in range(len(row)):
            row[j] = (row[j] - top) * factor


@vector_kernel
def _scale(kernel: Array, left: Array, right: Array) -> None:
    for i in range(len(left)):
        row, scale = kernel[i], left[i]
        for j in range(len(right)):
            row[j] *= scale * right[j]


@inlined
def _best(side: Array, k: int, total: float) -> float:
    """The scale that maximises the dual, given the sum at a scale of 1."""
    return 0.0 if side[2, k] == 0 else min(max(side[3, k], side[1, k] / total), side[2, k] / total)


@inlined
def _relaxed(old: float, new: float, relaxation: float) -> float:
    """A short move goes on past its aim. Within this reach that still raises the dual."""
    return old + relaxation * (new - old) if abs(new - old) < 0.5 * (2 - relaxation) * old else new


@vector_kernel
def _sweep(
    kernel: Array, rows: Array, columns: Array, count: int, relaxation: float
) -> tuple[int, float, float]:
    """Returns the sweeps made, the largest share by which a sum misses its aim, and the over-relaxation."""
    height, width = kernel.shape
    right, totals = columns[0], np.empty(width)
    miss = earlier = np.inf
    for sweep in range(count):
        miss = moves = 0.0
        totals[:] = 0
        for i in range(height):
            row, total = kernel[i], 0.0
            for j in range(width):
                total += row[j] * right[j]
            aim = _best(rows, i, total)
            scale = _relaxed(rows[0, i], aim, relaxation) if rows[1, i] == rows[2, i] else aim
            rows[0, i], rows[4, i] = scale, scale * total
            miss = max(miss, abs(scale - aim) / aim if aim else 0.0)
            for j in range(width):
                totals[j] += scale * row[j]
        for j in range(width):
            aim, columns[4, j] = _best(columns, j, totals[j]), right[j] * totals[j]
            miss = max(miss, abs(right[j] - aim) / aim if aim else right[j])
            moves += (right[j] - aim) * totals[j] * (right[j] - aim) / aim if aim else 0.0
        if not moves < np.inf:
            return sweep + 1, np.nan, relaxation
        if miss <= SLACK / 8:
            return sweep + 1, miss, relaxation
        for j in range(width):
            aim = _best(columns, j, totals[j])
            right[j] = _relaxed(right[j], aim, relaxation) if columns[1, j] == columns[2, j] else aim
        if sweep % WINDOW == WINDOW - 1:
            rate, earlier = (moves / earlier) ** (0.5 / WINDOW), moves
            if miss < 0.2 and (relaxation - 1) ** 0.7 < rate < 1:  # Young's formulas for the best factor
                plain = (rate + relaxation - 1) ** 2 / (rate * relaxation**2)
                relaxation = min(2 / (1 + np.sqrt(max(1 - plain, 0.0))), 1.95)
    return count, miss, relaxation
