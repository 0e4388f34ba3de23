"""How far the minimiser on a face lies from a point of it, from the Hessian and the gradient there.

If that minimiser keeps every sign, and leaves the dual value of every zero inside its cell, it is the only
solution, and has the point's support.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from cse.runtime.core.arrays import Array

# A smaller pivot of a Hessian with a unit diagonal marks a dependent column.
DEPENDENT = 1e-13
# A smaller entry of a null vector is rounding.
INVOLVED = 1e-6
# Within the tiny distances that matter, a smooth term's curvature is taken to change by at most this factor.
DRIFT = 2.0


class FaceBounds(NamedTuple):
    """`distance` is in the Hessian's norm. An entry that a flat direction moves has an infinite error."""

    distance: float
    errors: Array


def face_bounds(hessian: Array, miss: Array, noise: Array) -> FaceBounds:
    """`miss` is the gradient on the face, and `noise` its rounding. The Hessian is overwritten."""
    errors, lapack = np.full(len(miss), np.inf), scipy.linalg.lapack
    if not (diagonal := hessian.diagonal()).any():
        return FaceBounds(0.0, errors)
    units = 1 / np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
    hessian *= units
    hessian *= units[:, None]
    factor, pivots, rank, _ = lapack.dpstrf(hessian.T, DEPENDENT * len(miss) ** 0.5, overwrite_a=True)
    kept, inverse = pivots[:rank] - 1, lapack.dtrtri(np.triu(factor[:rank, :rank]), overwrite_c=True)[0]
    spreads = units[kept] * np.sqrt(np.einsum("ij,ij->i", inverse, inverse))
    solved, rounding = np.einsum("i,ij->j", (units * miss)[kept], inverse), noise[kept] * spreads
    distance = DRIFT * float(np.sqrt(solved @ solved) + np.sqrt(rounding @ rounding))
    errors[kept] = distance * spreads
    if rank < len(miss):
        errors[kept[np.abs(inverse @ factor[:rank, rank:]).max(axis=1) > INVOLVED]] = np.inf
    return FaceBounds(distance, errors)
