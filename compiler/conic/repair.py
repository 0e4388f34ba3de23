"""Move a point of a cone until it meets linear equations to rounding."""

from __future__ import annotations

from time import monotonic

import numpy as np
import qdldl
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from cse.compiler.conic.cones import EPSILON, Cones

# An equation holds if it misses by this share of its terms.
ROUNDING = 64 * EPSILON
STEPS, PATIENCE, CG_STEPS = 60, 8, 300
# As multiples of the residual: the room that a point on the boundary is taken to have, and the most that
# counts. Their ratio bounds the condition of the metric.
LEAST_ROOM, MOST_ROOM = 0.1, 100.0
WIDEST_SPREAD, REGULARISATION = 3e4, 1e-11


@np.errstate(all="ignore")
def repair(
    matrix: sparse.csr_array,
    target: np.ndarray,
    point: np.ndarray,
    cones: Cones,
    unit: float,
    deadline: float,
) -> tuple[np.ndarray, np.ndarray] | None:
    """A point with `matrix @ point == target`, and by how much each equation may miss. None on failure.

    The last entries of the point lie in `cones`, and the others are free. A miss that is rounding beside
    `unit` passes too, since an equation may force all its terms to zero.
    """
    free, sizes = len(point) - cones.size, abs(matrix)
    lengths = np.sqrt(matrix.multiply(matrix).sum(axis=1))
    lengths[lengths == 0] = 1
    normalised = sparse.csr_array(sparse.diags_array(1 / lengths) @ matrix)
    record, record_at, spread = np.inf, 0, 1.0
    for step in range(STEPS):
        if not np.isfinite(point).all():
            break
        point = np.r_[point[:free], cones.inside(point[free:])]
        residual, terms = target - matrix @ point, sizes @ np.abs(point) + np.abs(target)
        is_off = ~(np.abs(residual) <= ROUNDING * terms + EPSILON * unit)
        if not is_off.any():
            return point, np.abs(residual) + EPSILON * terms
        residual = np.where(is_off | (np.abs(residual) > 4 * EPSILON * terms), residual, 0.0) / lengths
        if (size := np.abs(residual).max()) < record / 2:
            record, record_at = size, step
        elif step > record_at + 1:  # badly scaled equations need more of the true metric
            spread = min(30 * spread, WIDEST_SPREAD)
        if step > record_at + PATIENCE or monotonic() >= deadline or not np.isfinite(size):
            break
        try:
            point = point + _least_change(normalised, residual, point[free:], cones, spread, deadline)
        except (TimeoutError, RuntimeError):  # the second is a pivot of zero
            break
    return None


def _least_change(
    matrix: sparse.csr_array,
    residual: np.ndarray,
    point: np.ndarray,
    cones: Cones,
    spread: float,
    deadline: float,
) -> np.ndarray:
    """The step that removes `residual` and is shortest in the barrier's metric, so it spares the boundary."""
    count, width = matrix.shape
    free, size = width - cones.size, np.abs(residual).max()
    least, reach = size * LEAST_ROOM / spread, size * MOST_ROOM * spread
    point, damping = point + least * cones.centre(), REGULARISATION / spread
    metrics = [(group.rows, group.metric(point, reach)) for group in cones.matrices]
    # A semidefinite cone's metric is dense, so the factor has the identity in its place.
    plain = np.r_[np.ones(free), np.full(cones.size, least / reach)]
    for rows, _ in metrics:
        plain[free + rows] = 1
    blocks = [sparse.diags_array(plain)]
    for rows, moves in cones.directions(point):
        moves = np.nan_to_num(moves / np.maximum(np.linalg.norm(moves, axis=1, keepdims=True), reach))
        places = free + rows.ravel(), np.repeat(np.arange(len(rows)), rows.shape[1])
        blocks.append(sparse.coo_array((moves.ravel(), places), shape=(width, len(rows))))
    frame = sparse.hstack(blocks, "csr")
    mapped, transposed = matrix @ frame, matrix.T
    padding = np.zeros(frame.shape[1])
    system = [[-sparse.eye_array(len(padding)), mapped.T], [None, REGULARISATION * sparse.eye_array(count)]]
    factor = qdldl.Solver(sparse.block_array(system, format="csc"), upper=True)

    def step_of(multipliers: np.ndarray) -> np.ndarray:
        if monotonic() >= deadline:
            raise TimeoutError
        step = frame @ (frame.T @ (transposed @ multipliers))
        for rows, metric in metrics:
            step[free + rows] = metric(step[free:])
        return step

    normal = LinearOperator((count, count), lambda v: matrix @ step_of(v) + damping * v, dtype=float)
    inverse = LinearOperator((count, count), lambda v: factor.solve(np.r_[padding, v])[-count:], dtype=float)
    multipliers, _ = cg(normal, residual / size, rtol=1e-5, maxiter=CG_STEPS, M=inverse)
    return size * step_of(multipliers)
