"""Which coefficients may be 0 at the solution and not at the present point, or the reverse."""

import math

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.core.solution import ROUNDINGS
from cse.runtime.generators.regression import COUPLING, CURVATURE, DIRECTION, SLOPE
from cse.runtime.solvers.face_bounds import FaceBounds, face_bounds
from cse.runtime.solvers.regression import state as at
from cse.runtime.solvers.regression.hessian import correlate, extend
from cse.runtime.solvers.regression.working_set import screen
from cse.runtime.solvers.regression.workspace import Workspace

# The Hessian of a larger working set is not formed. Only a ridge can then prove a nonzero.
MOST_SLOTS = 6000
# The solver's own Hessian serves while every row keeps this share of the curvature that it had then.
KEPT_CURVATURE = 0.25
# The share of `Columns.noise` that a product's rounding really reaches.
NOISE = 0.01


def doubtful(space: Workspace, products: Array) -> tuple[Array, float]:
    """A mask of coefficients, and how far the residual may be from the solution's.

    `products` are those of the best residual.
    """
    columns, cells, work, planes = space.columns, space.cells, space.work, space.rows.current
    size, residual = work.counts[at.SIZE], -planes[SLOPE]
    (lower, upper, radii, _, theta), listed = (
        work.values[: at.THETA + 1, :size],
        work.indices[at.COEFFICIENT, :size],
    )
    firsts = np.flatnonzero(np.diff(work.indices[at.END, :size], prepend=0)) if radii.any() else None
    lengths = np.zeros(size) if firsts is None else _by_cell(theta, firsts) * (radii > 0)
    is_smooth = (lower == upper) & ((radii == 0) | (lengths > 0))
    on_face, length = (theta != 0) | is_smooth, math.sqrt(np.vdot(residual, residual))
    rounding, errors = NOISE * (length + work.numbers[at.SLOPE_SIZE]), np.zeros(size)
    distance, errors[on_face] = _bounds(space, np.flatnonzero(on_face), lengths, residual, rounding)
    is_faint = ~is_smooth & (theta != 0) & (np.abs(theta) <= errors)
    if firsts is not None:  # a ball's curvature holds only well within its distance from 0
        is_faint |= (lengths > 0) & (lengths <= 2 * _by_cell(errors, firsts))
    radius = distance * math.sqrt(_steepest(planes)) + 1e-12 * (length + work.numbers[at.SLOPE_SIZE])
    opened = listed[~on_face & (lengths > 0)]
    offset = float(np.linalg.norm(space.rows.vectors[at.BEST] - residual))
    mask = _may_enter(space, products, radius + offset, listed[on_face], opened)
    if mask.any():
        products = space.products(residual)
        mask = _may_enter(space, products, radius, listed[on_face], opened)
        # While a zero is wrong, the solution is further than the minimiser on this face.
        outside = products - np.clip(products, *cells.bounds[: at.RADIUS])
        norms = np.tile(columns.norms, len(residual))[mask & (not cells.has_balls)]
        radius += float(np.max(np.abs(outside[mask & (not cells.has_balls)]) / norms, initial=0.0))
    mask[listed[is_faint]] = True
    copies, originals = space.barred_copies
    if len(copies):
        is_used = mask.copy()
        is_used[listed[(theta != 0) & ~is_smooth]] = True
        mask[copies] = is_used[originals]
    return mask, radius


def _by_cell(values: Array, firsts: Array) -> Array:
    """For each slot, the length of its cell's values."""
    return np.repeat(np.sqrt(np.add.reduceat(values**2, firsts)), np.diff(firsts, append=len(values)))


def _steepest(planes: Array) -> float:
    """At least the largest eigenvalue of a row's Hessian."""
    if len(planes) <= COUPLING:
        return float(planes[CURVATURE].max())
    coupled = np.maximum(planes[COUPLING, 0], 0.0) * np.sum(planes[DIRECTION] ** 2, axis=0)
    return float(np.max(planes[CURVATURE] + coupled))


def _bounds(space: Workspace, face: Array, lengths: Array, residual: Array, rounding: float) -> FaceBounds:
    work, size = space.work, space.work.counts[at.SIZE]
    lower, upper, radii, ridge, theta = work.values[: at.THETA + 1, face]
    if size > MOST_SLOTS:
        distance = 2 * math.sqrt(abs(space.gap) + ROUNDINGS * work.numbers[at.TERMS])
        with np.errstate(divide="ignore"):
            return FaceBounds(distance, distance / np.sqrt(ridge))
    correlate(space.columns, work, residual, z := np.empty(size))
    hessian, slopes = _loss_hessian(space, face), ridge * theta + np.where(theta < 0, lower, upper)
    if radii.any():
        bends, cell = radii / np.where(radii > 0, lengths[face], 1.0), work.indices[at.CELL, face]
        units = theta / np.where(radii > 0, lengths[face], np.inf)
        hessian -= np.outer(bends * units, units) * (cell == cell[:, None])
        ridge, slopes = ridge + bends, slopes + radii * units
    hessian.flat[:: len(face) + 1] += ridge
    noise = rounding * space.columns.noise[space.columns.features[work.indices[at.PLACE, face]]]
    return face_bounds(hessian, z[face] - slopes, noise)


def _loss_hessian(space: Workspace, face: Array) -> Array:
    """At most the Hessian at the present point."""
    rows, work, counts = space.rows, space.work, space.work.counts
    size, now, then = counts[at.SIZE], rows.current[CURVATURE], rows.frozen[CURVATURE]
    if len(work.hessian) and counts[at.BUILT] == size and len(rows.current) <= COUPLING:
        share = np.divide(now, then, out=np.ones(now.shape), where=then > 0).min(initial=1.0)
        if share >= KEPT_CURVATURE:
            return share * work.hessian[face].take(face, axis=1)
    hessian, counts[at.BUILT] = np.empty((size, size)), 0
    extend(space.columns, rows._replace(frozen=rows.current), work._replace(hessian=hessian))
    counts[at.BUILT] = 0  # the solver's Gram matrices were overwritten
    return hessian[face].take(face, axis=1)


def _may_enter(space: Workspace, z: Array, radius: float, face: Array, opened: Array) -> Array:
    """The zeros whose cells z may leave. Those that are `opened` lie in a nonzero group."""
    columns, cells = space.columns, space.cells
    mask = screen(columns, cells, z, np.zeros(len(z)), radius)
    if cells.has_balls:
        mask, stays = np.empty(len(z), bool), mask
        mask[cells.members] = np.repeat(stays, np.diff(cells.starts))
        lower, upper = cells.bounds[: at.RADIUS, opened]
        room = np.minimum(upper - z[opened], z[opened] - lower)
        mask[opened] = room <= radius * columns.norms[opened % len(columns.norms)]
    mask[face] = False
    if not len(cells.twins):  # a constant column changes nothing, and stays at 0
        mask.reshape(-1, len(columns.norms))[:, columns.norms == 0] = False
    return mask
