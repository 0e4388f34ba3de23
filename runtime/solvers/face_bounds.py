"""How far the minimiser on a face lies from a point of it, from the Hessian and the gradient there.

If that minimiser keeps every sign, and leaves the dual value of every zero inside its cell, it is the only
solution, and has the point's support.
"""

import numpy as np
import scipy.linalg

from cse.runtime.core.arrays import Array

# A smaller pivot of a Hessian with a unit diagonal marks a dependent column.
DEPENDENT = 1e-13
# A smaller entry of a null vector is rounding.
INVOLVED = 1e-6
# Within the tiny distances that matter, a smooth term's curvature is taken to change by at most this factor.
DRIFT = 2.0


class FaceHessian:
    """`spreads` bound the entries of a unit step in its norm. A flat direction makes them infinite."""

    def __init__(self, hessian: Array) -> None:
        """It is overwritten."""
        diagonal, lapack = hessian.diagonal(), scipy.linalg.lapack
        self.spreads = np.full(len(diagonal), np.inf)
        self.kept, self.inverse, self.finite = np.empty(0, int), np.empty((0, 0)), np.empty(0)
        if not diagonal.any():
            return
        units = 1 / np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
        hessian *= units
        hessian *= units[:, None]
        factor, pivots, rank, _ = lapack.dpstrf(hessian.T, DEPENDENT * len(units) ** 0.5, overwrite_a=True)
        self.kept = pivots[:rank] - 1
        self.inverse = lapack.dtrtri(np.triu(factor[:rank, :rank]), overwrite_c=True)[0]
        is_flat = np.abs(self.inverse @ factor[:rank, rank:]).max(axis=1, initial=0.0) > INVOLVED
        self.inverse *= units[self.kept, None]
        self.finite = np.sqrt(np.einsum("ij,ij->i", self.inverse, self.inverse))
        self.spreads[self.kept] = np.where(is_flat, np.inf, self.finite)

    def whitened(self, gradients: Array) -> Array:
        """Their products are those that the inverse of the Hessian gives."""
        return np.einsum("...i,ij->...j", gradients[..., self.kept], self.inverse)

    def distance(self, miss: Array, noise: Array) -> float:
        """From the minimiser, in this norm, given the gradient and its rounding. It is never 0."""
        solved, rounding = self.whitened(miss), noise[self.kept] * self.finite
        return DRIFT * float(np.sqrt(solved @ solved) + np.sqrt(rounding @ rounding)) + 1e-300
