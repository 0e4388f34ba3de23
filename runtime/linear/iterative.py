"""Conjugate gradients, for a semidefinite map that is only applied. Kernels have their own loops."""

from collections.abc import Callable

import numpy as np

from cse.runtime.core.arrays import Array

Map = Callable[[Array], Array]


def conjugate_gradients(apply: Map, inverse: Map, b: Array, tol: float, limit: int) -> Array:
    """Solve `apply(u) = b`, preconditioned by `inverse`, until the residual falls by the factor `tol`."""
    u, residual = np.zeros(len(b)), b
    direction = inverse(residual)
    first = size = float(residual @ direction)
    for _ in range(limit):
        if not size > tol**2 * first:
            break
        image = apply(direction)
        if not (curvature := float(direction @ image)) > 0:
            break
        u += size / curvature * direction
        residual = residual - size / curvature * image
        preconditioned = inverse(residual)
        size, earlier = float(residual @ preconditioned), size
        direction = preconditioned + size / earlier * direction
    return u
