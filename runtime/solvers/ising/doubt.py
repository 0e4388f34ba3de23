"""A proof of which couplings are 0, from the moments and their covariance on the face."""

import math
from collections.abc import Sequence

import numpy as np

from cse.runtime.core.arrays import EPSILON, Array
from cse.runtime.solvers.face_bounds import DRIFT
from cse.runtime.solvers.ising.likelihood import RIDGE
from cse.runtime.solvers.ising.states import SpinMoments, states
from cse.runtime.solvers.protocols import Doubt

# Of a moment.
ROUNDING = 32 * EPSILON


def doubt_at(point: SpinMoments, target: Array, lower: Array, upper: Array) -> Doubt:
    """Weights that move by d in all change no probability, and so no variance, by more than e^(2d)."""
    weights, z, has_kink = point.weights, target - point.mean, lower < upper
    on_face, identity = (weights != 0) | ~has_kink, np.eye(weights.shape[1])
    miss = z - np.where(weights > 0, upper, np.where(weights < 0, lower, np.clip(z, lower, upper)))
    hessians = np.where(on_face[:, None] & on_face[..., None], point.covariance + RIDGE * identity, identity)
    inverses, own = np.linalg.inv(hessians), miss * on_face
    spreads = np.sqrt(np.abs(np.einsum("bii->bi", inverses))) * on_face
    decrements = np.sqrt(np.abs(np.einsum("bi,bij,bj->b", own, inverses, own)))
    distances = DRIFT * (decrements + ROUNDING * np.linalg.norm(spreads, axis=1))[:, None]
    errors, room = distances * spreads, np.minimum(upper - z, z - lower)
    # No statistic has a variance above 1.
    is_unsure = np.where(on_face, np.abs(weights) <= errors, room <= distances + ROUNDING)
    is_unsure |= 2 * errors.sum(axis=1, keepdims=True) > math.log(DRIFT)
    worst = float(np.abs(miss).max(initial=0.0))
    return Doubt(int(np.sum(is_unsure & has_kink)), worst * (worst > ROUNDING))


def count_later(groups: Sequence[tuple[int, Array, Array, Array, Array]]) -> int:
    """From each group's number of bits, weights, target and intervals."""
    return sum(doubt_at(states(bits).moments(weights), *rest).count for bits, weights, *rest in groups)
