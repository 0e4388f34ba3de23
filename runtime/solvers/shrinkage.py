"""Least squares with intervals, Euclidean balls or both: the solution and its gap in one or two passes."""

from functools import partial

import numpy as np

from cse.runtime.core.arrays import Array, as_bounds, read_only
from cse.runtime.core.convex import ConvexSet
from cse.runtime.core.solution import BlockSolution, Certificate
from cse.runtime.generators.formula import Quadratic
from cse.runtime.native.jit import kernel, vector_kernel
from cse.runtime.parallel.threads import in_chunks
from cse.runtime.sets.balls import EuclideanBalls
from cse.runtime.sets.combined import MinkowskiSum
from cse.runtime.sets.intervals import Intervals
from cse.runtime.solvers.certificate import Model

_NO_BOUND, _NO_CELLS, _NO_FACTORS = np.zeros(1), read_only(np.empty(0, np.int64)), np.empty(0)


def solve(x: Array, model: Model, formula: Quadratic) -> BlockSolution | None:
    """None for any other set."""
    support = model.support
    parts = list(support.terms) if isinstance(support, MinkowskiSum) and support.composes else [support]
    box = parts.pop(0) if isinstance(parts[0], Intervals) else None
    balls = parts.pop(0) if parts and isinstance(parts[0], EuclideanBalls) and not model.mirrored else None
    if parts or model.extras:
        return None
    a, b, x = float(formula.a), float(formula.b), read_only(x)
    bounds = as_bounds(*box.bounds) if isinstance(box, Intervals) else (_NO_BOUND, _NO_BOUND)
    cells, factors, on_balls = _NO_CELLS, _NO_FACTORS, 0.0
    if isinstance(balls, EuclideanBalls):
        cells, factors = read_only(balls.cells), np.zeros(len(balls.radii))
        on_balls = _shrink_cells(x, b, *bounds, cells, balls.radii, factors) / a
    theta = np.empty(len(x))
    sums = in_chunks(partial(_shrink, x, a, b, *bounds, cells, factors, theta), len(x))
    squares, fit, on_box, of_x = map(sum, zip(*sums))
    at_zero = np.asarray(formula.value(np.zeros(())))
    constant = float(at_zero.sum()) if at_zero.ndim else float(at_zero) * len(x)
    # z is x - b - a * theta, where the conjugate is a * squares / 2.
    objective, bound = a * squares / 2 - fit + on_box + on_balls, -a * squares / 2
    certificate = Certificate(
        objective + constant,
        objective - bound,
        objective + constant + of_x / 2,
        a * squares + abs(fit) + abs(on_box) + on_balls + 2 * abs(constant),
    )
    return BlockSolution(model.layout, theta, partial(_dual, x, b, support), certificate)


def _dual(x: Array, b: float, support: ConvexSet) -> Array:
    return support.project(x - b)


@kernel
def _shrink_cells(
    x: Array, b: float, lower: Array, upper: Array, cells: Array, radii: Array, factors: Array
) -> float:
    """By what factor each cell shrinks once the intervals have. Returns the penalty of what is left."""
    for k in range(len(x)):
        y = x[k] - b
        rest = y - min(max(y, lower[k if len(lower) > 1 else 0]), upper[k if len(upper) > 1 else 0])
        factors[np.uint64(cells[k])] += rest * rest
    penalty = 0.0
    for cell in range(len(factors)):
        norm = np.sqrt(factors[cell])
        factors[cell] = 1 - radii[cell] / norm if norm > radii[cell] else 0.0
        penalty += radii[cell] * norm * factors[cell] if norm > radii[cell] else 0.0
    return penalty


@vector_kernel
def _shrink(
    x: Array,
    a: float,
    b: float,
    lower: Array,
    upper: Array,
    cells: Array,
    factors: Array,
    theta: Array,
    start: int,
    stop: int,
) -> tuple[float, float, float, float]:
    """Returns the sums of theta^2, (x - b) * theta, the intervals' penalty and x^2."""
    squares = fit = penalty = of_x = 0.0
    reciprocal = 1 / a
    low, high, factor, varies = lower[0], upper[0], 1.0, len(lower) > 1
    for k in range(np.uint64(start), np.uint64(stop)):
        if varies:
            low, high = lower[k], upper[k]
        if len(cells):
            factor = factors[np.uint64(cells[k])]
        y = x[k] - b
        held = min(max(y, low), high)
        t = theta[k] = (y - held) * factor * reciprocal
        squares, fit, penalty, of_x = squares + t * t, fit + y * t, penalty + held * t, of_x + x[k] * x[k]
    return squares, fit, penalty, of_x
