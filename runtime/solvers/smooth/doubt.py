"""A proof of which entries lie at a kink or a bound, for a quadratic loss and terms of single entries."""

from typing import NamedTuple

import numpy as np

from cse.runtime.core.arrays import EPSILON, Array, Values, largest
from cse.runtime.solvers.face_bounds import DRIFT, FaceHessian
from cse.runtime.solvers.protocols import Doubt
from cse.runtime.solvers.smooth import kernels as at
from cse.runtime.solvers.smooth.faces import WorkingSet
from cse.runtime.solvers.smooth.gram import WorkingGram
from cse.runtime.solvers.smooth.multipliers import Multipliers

# Beyond so many entries, a face's factor costs more than a fit, and that of the whole Gram matrix serves.
SMALL_FACE = 100
# With no such factor, a larger face is left to the model's bound.
LARGEST_FACE = 1500


class FacePoint(NamedTuple):
    """The loss's Hessian there is `weight` times the Gram matrix, less the square of `relief`."""

    theta: Array
    pulls: Array
    weight: float
    relief: Array | None


class Reach(NamedTuple):
    """How far the minimiser on the face is: in the Hessian's norm, and by entry.

    The prices of constraints may move each pull by `shifts`, and so many constraints are `tied`.
    """

    distance: float
    errors: Array
    shifts: Values = 0.0
    tied: int = 0


def entry_doubt(
    gram: WorkingGram,
    table: Array,
    point: FacePoint,
    is_listed: Array | np.bool,
    constraints: Multipliers | None,
) -> Doubt | None:
    theta, pulls, weight, relief = point
    low, high, lower, upper = table[[at.LOW, at.HIGH, at.LOWER, at.UPPER]]
    z, others, miss = at.share_out(table, pulls, theta)
    least = np.where(theta <= lower, -np.inf, np.where(theta > 0, high, low))
    most = np.where(theta >= upper, np.inf, np.where(theta < 0, low, high))
    roots, own = weight**0.5 * gram.reach, z + others + miss
    noise = 16 * EPSILON * (np.abs(pulls) + weight * np.abs(gram.moments) + roots * (roots @ np.abs(theta)))
    is_moved = is_listed & ((roots > 0) | (theta != 0) | bool(constraints))
    face, errors = np.flatnonzero((least == most) & is_moved), np.zeros(len(theta))
    if len(face) > SMALL_FACE and relief is None and not constraints and gram.has_full_rank:
        distance = DRIFT * ((2 * gram.excess(miss)) ** 0.5 + float(np.linalg.norm(noise * gram.spreads)))
        found = Reach(distance, distance * gram.spreads[face])
    elif len(face) <= LARGEST_FACE:
        entries = gram.listing(face)
        working = WorkingSet(gram.left, gram.right, entries, table[:, face], pulls[face], theta[face])
        hessian, counts = weight * working.hessian(), working.counts
        if relief is not None:
            hessian -= np.outer(counts * relief[face], counts * relief[face])
        hessian.flat[:: len(face) + 1] += counts * working.own_bends
        if constraints:
            found = _constrained(constraints, theta, face, hessian, miss[face], noise[face])
        else:
            factor = FaceHessian(hessian)
            distance = factor.distance(counts * miss[face], counts * noise[face])
            found = Reach(distance, distance * factor.spreads)
    else:
        return None
    if not np.isfinite(found.shifts).all():  # other prices would serve too, and may prove more
        return None
    errors[face] = found.errors
    room = np.minimum(np.where(low < high, np.abs(theta), np.inf), np.minimum(theta - lower, upper - theta))
    is_faint = (room <= errors) & (room < np.inf)
    may_leave = np.minimum(most - own, own - least) <= found.distance * roots + found.shifts + noise
    count = int(np.sum(np.where(least == most, is_faint, may_leave) & is_moved)) + found.tied
    is_open = bool(constraints or np.any(np.abs(miss) > noise))
    return Doubt(count, (found.distance + largest((miss / roots)[roots > 0])) * is_open)


def _constrained(
    constraints: Multipliers, theta: Array, face: Array, hessian: Array, miss: Array, noise: Array
) -> Reach:
    """The rows that have a price are held. Their excess adds to the distance, in the norm of the prices."""
    lower, upper, reached = constraints.lower, constraints.upper, constraints.rows @ theta
    is_held = (constraints.prices != 0) | (lower == upper)
    held, loose = constraints.rows[is_held], constraints.rows[~is_held][:, face]
    rows, excess = held[:, face], constraints.excess[is_held]
    # Where the rows are held, this changes nothing but may make the Hessian definite.
    stiffness = float(hessian.diagonal().min(initial=np.inf)) if len(face) else 0.0
    factor = FaceHessian(hessian + stiffness * rows.T @ rows)
    whitened = factor.whitened(rows)
    prices = FaceHessian(whitened @ whitened.T)
    distance = factor.distance(miss - stiffness * excess @ rows, noise)
    distance += prices.distance(excess, 4 * EPSILON * np.abs(held) @ np.abs(theta))
    errors, moves = distance * factor.spreads, distance * prices.spreads
    rooms = np.minimum(upper - reached, reached - lower)[~is_held]
    may_bind = rooms <= np.abs(loose) @ np.minimum(errors, 1e100)
    may_lapse = (np.abs(constraints.prices[is_held]) <= moves) & (lower < upper)[is_held]
    return Reach(distance, errors, moves @ np.abs(held), int(may_bind.sum() + may_lapse.sum()))
