"""A proof of the support, from the Hessian and the gradient on the face."""

import math

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.core.solution import ROUNDINGS
from cse.runtime.generators.regression import COUPLING, CURVATURE, DIRECTION, SLOPE
from cse.runtime.native.jit import vector_kernel
from cse.runtime.solvers.face_bounds import FaceHessian
from cse.runtime.solvers.regression import state as at
from cse.runtime.solvers.regression.duality import length_of
from cse.runtime.solvers.regression.hessian import ball_curvature, extend
from cse.runtime.solvers.regression.quadratic import measure
from cse.runtime.solvers.regression.settling import find_unsure
from cse.runtime.solvers.regression.state import Cells, Columns, Rows, Work
from cse.runtime.solvers.regression.working_set import scan
from cse.runtime.solvers.regression.workspace import Workspace

# The Hessian of a larger working set is not formed. Only a ridge can then prove a nonzero.
MOST_SLOTS = 6000
# The solver's own Hessian serves while every row keeps this share of the curvature that it had then.
KEPT_CURVATURE = 0.02
# The share of `Columns.noise` that a product's rounding really reaches.
NOISE = 0.01


def doubtful(space: Workspace) -> tuple[Array, float]:
    """The coefficients that may be 0 at the solution and not here, or the reverse; and the radius.

    That is 0 if more steps would change nothing.
    """
    arrays, work, size = (space.columns, space.rows, space.cells), space.work, space.work.counts[at.SIZE]
    face, miss, noise, share, steepest, rounding, worst = _survey(*arrays, work)
    errors, mask = np.full(size, np.inf), np.zeros(space.coefficients.count, bool)
    if size > MOST_SLOTS:
        distance, ridge = (
            2 * math.sqrt(abs(space.gap) + ROUNDINGS * work.numbers[at.TERMS]),
            work.values[at.RIDGE, :size],
        )
        errors[ridge > 0] = distance / np.sqrt(ridge[ridge > 0])
    else:
        hessian = work.hessian
        if share < KEPT_CURVATURE or not len(hessian):
            hessian, share, work.counts[at.BUILT] = np.empty((size, size)), 1.0, 0
            extend(
                space.columns, space.rows._replace(frozen=space.rows.current), work._replace(hessian=hessian)
            )
            work.counts[at.BUILT] = 0  # the solver's Gram matrices were overwritten
        factor = FaceHessian(_on_face(work, hessian, share, face))
        distance = factor.distance(miss, noise)
        errors[face] = distance * factor.spreads
    radius = distance * math.sqrt(steepest) + rounding
    is_open = find_unsure(*arrays, work, errors, radius, mask) and worst > rounding
    copies, originals = space.barred_copies
    if len(copies):
        is_used = mask.copy()
        is_used[work.indices[at.COEFFICIENT, :size]] |= work.values[at.THETA, :size] != 0
        mask[copies] = is_used[originals] & (np.ptp(space.cells.bounds[: at.RADIUS, originals], axis=0) > 0)
    return mask, (radius + worst) * is_open


@vector_kernel
def _survey(
    columns: Columns, rows: Rows, cells: Cells, work: Work
) -> tuple[Array, Array, Array, float, float, float, float]:
    """Scan at the present point. Returns the face's slots, with their misses and the rounding in those.

    Then follow the least share of its frozen curvature that a row keeps, the greatest curvature of a row, the
    rounding in the residual, and the worst miss of any coefficient for a column of unit length.
    """
    values, size, planes, residual = (
        work.values,
        work.counts[at.SIZE],
        rows.current,
        rows.vectors[at.RESIDUAL],
    )
    share, steepest = 0.0 if len(planes) > COUPLING else 1.0, 0.0
    for i in range(planes.shape[2]):
        coupled = 0.0
        for k in range(len(residual) if len(planes) > COUPLING else 0):
            coupled += max(planes[COUPLING, 0, i], 0.0) * planes[DIRECTION, k, i] ** 2
        for k in range(len(residual)):
            residual[k, i], now, then = (
                -planes[SLOPE, k, i],
                planes[CURVATURE, k, i],
                rows.frozen[CURVATURE, k, i],
            )
            share, steepest = min(share, now / then if then > 0 else 1.0), max(steepest, now + coupled)
    scan(columns, rows, cells, work, residual)
    for a in range(size):
        values[at.Z, a] = cells.z[work.indices[at.COEFFICIENT, a]]
    measure(work)
    length, face, count, worst = (
        length_of(residual) + work.numbers[at.SLOPE_SIZE],
        np.empty(size, np.int64),
        0,
        0.0,
    )
    miss, noise = np.empty(size), np.empty(size)
    for a in range(size):
        j = columns.features[work.indices[at.PLACE, a]]
        worst = max(worst, abs(values[at.MISS, a]) / columns.norms[j] if columns.norms[j] > 0 else 0.0)
        face[count], miss[count], noise[count] = a, values[at.MISS, a], NOISE * length * columns.noise[j]
        count += values[at.FACE, a] != 0
    for position in range(work.counts[at.VIOLATORS]):
        worst = max(worst, cells.excess[position])
    return face[:count], miss[:count], noise[:count], share, steepest, 1e-12 * length, worst


@vector_kernel
def _on_face(work: Work, hessian: Array, share: float, face: Array) -> Array:
    """The objective's Hessian, with this share of the loss's."""
    values, cells, out = work.values, work.indices[at.CELL], np.empty((len(face), len(face)))
    for row, a in enumerate(face):
        bend = ball_curvature(values, a)
        for column, b in enumerate(face):
            out[row, column] = share * hessian[a, b]
            if bend and cells[a] == cells[b]:
                out[row, column] -= (
                    bend * values[at.THETA, a] * values[at.THETA, b] / values[at.LENGTH, a] ** 2
                )
        out[row, row] += values[at.RIDGE, a] + bend
    return out
