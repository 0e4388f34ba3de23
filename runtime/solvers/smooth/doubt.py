"""A proof of which entries lie at a kink or a bound, for a quadratic loss and terms of single entries."""

import numpy as np

from cse.runtime.core.arrays import EPSILON, Array, largest
from cse.runtime.solvers.face_bounds import DRIFT, face_bounds
from cse.runtime.solvers.protocols import Doubt
from cse.runtime.solvers.smooth import kernels as at
from cse.runtime.solvers.smooth.faces import WorkingSet
from cse.runtime.solvers.smooth.gram import WorkingGram

# Beyond so many entries, a face's factor costs more than a fit, and that of the whole Gram matrix serves.
SMALL_FACE = 100
# With no such factor, a larger face is left to the model's bound.
LARGEST_FACE = 1500


def entry_doubt(
    gram: WorkingGram,
    table: Array,
    theta: Array,
    pulls: Array,
    is_listed: Array | np.bool,
    weight: float,
    relief: Array | None,
) -> Doubt | None:
    """The loss's Hessian is `weight` times the Gram matrix, less the square of `relief`."""
    low, high, lower, upper = table[[at.LOW, at.HIGH, at.LOWER, at.UPPER]]
    z, others, miss = at.share_out(table, pulls, theta)
    least = np.where(theta <= lower, -np.inf, np.where(theta > 0, high, low))
    most = np.where(theta >= upper, np.inf, np.where(theta < 0, low, high))
    reach, own = weight**0.5 * gram.reach, z + others + miss
    noise = 16 * EPSILON * (np.abs(pulls) + weight * np.abs(gram.moments) + reach * (reach @ np.abs(theta)))
    is_moved = is_listed & ((reach > 0) | (theta != 0))
    face, errors = np.flatnonzero((least == most) & is_moved), np.zeros(len(theta))
    if len(face) > SMALL_FACE and relief is None and gram.has_full_rank:
        rounding = float(np.linalg.norm(noise * gram.spreads))
        distance = DRIFT * ((2 * gram.excess(miss)) ** 0.5 + rounding)
        errors[face] = distance * gram.spreads[face]
    elif len(face) <= LARGEST_FACE:
        entries = gram.listing(face)
        part = WorkingSet(gram.left, gram.right, entries, table[:, face], pulls[face], theta[face])
        hessian, counts = weight * part.hessian(), part.counts
        if relief is not None:
            hessian -= np.outer(counts * relief[face], counts * relief[face])
        hessian.flat[:: len(face) + 1] += counts * part.own_bends
        distance, errors[face] = face_bounds(hessian, counts * miss[face], counts * noise[face])
    else:
        return None
    room = np.minimum(np.where(low < high, np.abs(theta), np.inf), np.minimum(theta - lower, upper - theta))
    is_faint = (room <= errors) & (room < np.inf)
    may_leave = np.minimum(most - own, own - least) <= distance * reach + noise
    count = int(np.sum(np.where(least == most, is_faint, may_leave) & is_moved))
    worst = largest((miss / reach)[reach > 0])
    return Doubt(count, worst * bool(np.any(np.abs(miss) > noise)))
