"""A dual point, and the bound that it gives, from each Newton step.

The step's linearised residual meets the working set's constraints as closely as the subproblem was solved,
even with a stale Hessian. It is minus the loss's slope at a point near eta. There Fenchel's equality gives
the conjugate exactly. What still lies outside C is shrunk toward the residual 0, whose bound is the saturated
loss; the dual is concave, so the bound there is at least the mixture of the two.
"""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.core.solution import ROUNDINGS
from cse.runtime.generators.regression import COUPLING, CURVATURE, DIRECTION, SLOPE, VALUE
from cse.runtime.native.callbacks import call_loss
from cse.runtime.native.jit import inlined, inner_kernel, vector_kernel
from cse.runtime.solvers.regression import state as at
from cse.runtime.solvers.regression.columns import add_multiple, copy, dot
from cse.runtime.solvers.regression.quadratic import shrunk
from cse.runtime.solvers.regression.state import Cells, Columns, Rows, Work
from cse.runtime.solvers.regression.working_set import scan

MATCHING_STEPS = 6


@vector_kernel
def evaluate(rows: Rows, eta: Array, out: Array) -> float:
    """Fill the planes, with the rows' weights. Returns the loss."""
    call_loss(rows.address, eta, rows.data, rows.constants, out)
    weights, size = rows.weights, eta.shape[1]
    for k in range(len(rows.tilt)):
        for i in range(size):
            out[VALUE, k, i] -= rows.tilt[k, i] * eta[k, i]
            out[SLOPE, k, i] -= rows.tilt[k, i]
    for plane in range(len(out) if len(weights) else 0):
        for k in range(0 if plane == DIRECTION else len(eta)):
            for i in range(size):
                out[plane, k, i] = out[plane, k, i] * weights[i] if weights[i] > 0 else 0.0
    return out[VALUE].sum()


@vector_kernel
def divide(planes: Array, fallback: Array, vectors: Array) -> None:
    """Solve with each row's Hessian, in place. Where that has no curvature, `fallback` has some or is 0."""
    responses, size = vectors.shape
    is_coupled = len(planes) > COUPLING
    sums = np.zeros((2, size * is_coupled))
    # A softmax is flat along the ones, so a coupled diagonal is raised a little.
    raised = 1 + 1e-9 * is_coupled
    for k in range(responses):
        for i in range(size):
            bend = raised * (planes[CURVATURE, k, i] if planes[CURVATURE, k, i] > 0 else fallback[k, i])
            vectors[k, i] = vectors[k, i] / bend if bend > 0 else 0.0
        for i in range(sums.shape[1]):
            if planes[CURVATURE, k, i] > 0:
                sums[0, i] += planes[DIRECTION, k, i] * vectors[k, i]
                sums[1, i] += planes[DIRECTION, k, i] ** 2 / (raised * planes[CURVATURE, k, i])
    for i in range(sums.shape[1]):
        sums[0, i] *= planes[COUPLING, 0, i] / max(1 + planes[COUPLING, 0, i] * sums[1, i], 1e-10)
    for k in range(responses):
        for i in range(sums.shape[1]):
            if planes[CURVATURE, k, i] > 0:
                vectors[k, i] -= sums[0, i] * planes[DIRECTION, k, i] / (raised * planes[CURVATURE, k, i])


@vector_kernel
def _match(rows: Rows, loss: float, goal: float) -> float:
    """Find a point whose residual is within `goal` of the target, or else take eta's own.

    Returns the value at eta of the loss's tangent there.
    """
    vectors, count = rows.vectors, rows.vectors[0].size
    eta, point, target = vectors[at.ETA].ravel(), vectors[at.POINT].ravel(), vectors[at.TARGET].ravel()
    move, residual = vectors[at.SPARE].ravel(), vectors[at.RESIDUAL].ravel()
    planes, value, earlier = rows.current, loss, np.inf
    copy(point, eta, count)
    for _ in range(MATCHING_STEPS):
        slope, squares = planes[SLOPE].ravel(), 0.0
        for i in range(count):
            residual[i] = -slope[i]
            move[i] = residual[i] - target[i]
            squares += move[i] ** 2
        if squares <= goal**2 and abs(value) < np.inf:
            for i in range(count):
                value += residual[i] * (point[i] - eta[i])
            return value
        if not squares < earlier / 4:
            break
        divide(planes, rows.frozen[CURVATURE], vectors[at.SPARE])
        add_multiple(point, 1.0, move, count)
        planes, value, earlier = rows.trial, evaluate(rows, vectors[at.POINT], rows.trial), squares
    slope = rows.current[SLOPE].ravel()
    for i in range(count):
        residual[i] = -slope[i]
    return loss


@inlined
def _has_ridge(cells: Cells, members: Array) -> bool:
    least = np.inf
    for c in members:
        least = min(least, cells.ridge[c])
    return least > 0


@inner_kernel
def _shrinkage(columns: Columns, cells: Cells, chosen: Array, size: float) -> tuple[float, bool]:
    """The largest multiple of z, up to 1, in these cells, and whether they hold 0. A ridge allows any z."""
    share, holds_zero, width = 1.0, True, len(columns.noise)
    for position in range(len(chosen)):
        g = chosen[position]
        members, radius = cells.members[cells.starts[g] : cells.starts[g + 1]], cells.bounds[at.RADIUS, g]
        if (position and chosen[position - 1] == g) or _has_ridge(cells, members):
            continue
        # What lies beyond an interval shrinks faster than z itself: at least `pace` times as fast.
        squares, noise, pace = 0.0, 0.0, np.inf
        for c in members:
            z, lower, upper = cells.z[c], cells.bounds[at.LOWER, c], cells.bounds[at.UPPER, c]
            beyond, own = shrunk(z, lower, upper), columns.noise[c if c < width else c % width] * size
            squares, noise, holds_zero = squares + beyond**2, noise + own, holds_zero and lower <= 0 <= upper
            if radius == 0 and abs(beyond) > own:
                share = min(share, (z - beyond) / z if beyond * z > 0 else 0.0)
            if radius > 0 and beyond != 0:
                pace = min(pace, max(z / beyond, 1.0))
        if radius > 0 and np.sqrt(squares) > radius + noise:
            share = min(share, 1 - (1 - radius / np.sqrt(squares)) / pace)
    return max(share, 0.0), holds_zero


@inner_kernel
def _ridge_conjugate(cells: Cells, work: Work, chosen: Array, share: float) -> float:
    """Any point of the ball gives an upper bound. The one along theta is best at the solution."""
    total = 0.0
    for position in range(len(chosen)):
        g = chosen[position]
        members, radius = cells.members[cells.starts[g] : cells.starts[g + 1]], cells.bounds[at.RADIUS, g]
        if (position and chosen[position - 1] == g) or not _has_ridge(cells, members):
            continue
        length = outside = 0.0
        for c in members:
            length += work.values[at.THETA, cells.slots[c]] ** 2 if cells.slots[c] >= 0 else 0.0
            outside += shrunk(share * cells.z[c], cells.bounds[at.LOWER, c], cells.bounds[at.UPPER, c]) ** 2
        for c in members:
            z, lower, upper = share * cells.z[c], cells.bounds[at.LOWER, c], cells.bounds[at.UPPER, c]
            if length > 0:
                z -= radius * work.values[at.THETA, cells.slots[c]] / np.sqrt(length)
            elif outside > 0:
                z -= min(radius / np.sqrt(outside), 1.0) * shrunk(z, lower, upper)
            total += shrunk(z, lower, upper) ** 2 / (2 * cells.ridge[c])
    return total


@vector_kernel
def improve_bound(columns: Columns, rows: Rows, cells: Cells, work: Work, size: float) -> None:
    """From the residual in `vectors[TARGET]`, which was worked out from numbers of this `size`."""
    numbers, residual, count = work.numbers, rows.vectors[at.RESIDUAL], work.counts[at.SIZE]
    bound = _match(rows, numbers[at.LOSS], 2e-13 * size)
    scan(columns, rows, cells, work, residual)
    for a in range(count):
        bound += work.values[at.THETA, a] * cells.z[work.indices[at.COEFFICIENT, a]]
        # z may be off by its rounding, and so may the gap, in proportion to theta.
        noise = size * columns.noise[columns.features[work.indices[at.PLACE, a]]]
        numbers[at.TERMS] += 0.1 * abs(work.values[at.THETA, a]) * noise / ROUNDINGS
    working, violators = work.indices[at.CELL, :count], cells.violators[: work.counts[at.VIOLATORS]]
    share, holds_zero = _shrinkage(columns, cells, working, size)
    share = min(share, _shrinkage(columns, cells, violators, size)[0])
    if share < 1:
        bound = share * bound + (1 - share) * numbers[at.SATURATED] if holds_zero else -np.inf
    bound -= _ridge_conjugate(cells, work, working, share) + _ridge_conjugate(cells, work, violators, share)
    # A bound above the objective owes that to the rounding of an earlier, longer step.
    if bound > numbers[at.BOUND] or numbers[at.BOUND] > numbers[at.LOSS] + numbers[at.PENALTY]:
        numbers[at.BOUND], best, flat = bound, rows.vectors[at.BEST].ravel(), residual.ravel()
        for i in range(len(best)):
            best[i] = share * flat[i]


@inlined
def length_of(vectors: Array) -> float:
    flat = vectors.ravel()
    return np.sqrt(dot(flat, flat, len(flat)))
