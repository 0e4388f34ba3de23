"""Making a large precision agree with its nearly singular W.

Each column of K comes from its own regression, with its own rounding. Where W is large the columns must
cancel, so errors of 1e-16 K^2 spoil the gap. Conjugate gradients remove just those directions first.
"""

import numpy as np

from cse.runtime.core.arrays import Array

STEPS = 300
# Stop when the squared gradient of the gap is this small.
SMALL = 1e-16


def polished(w: Array, places: Array, values: Array, pivots: Array) -> tuple[Array, Array]:
    """The values and pivots that, on the same pattern, bring K W nearer the identity."""
    precision = np.diag(pivots)
    precision[tuple(places)] = precision[tuple(places[::-1])] = values
    pattern = precision != 0

    def sandwiched(matrix: Array) -> Array:
        product = w @ matrix @ w
        return (product + product.T) / 2 * pattern

    residual = w * pattern - sandwiched(precision)
    direction, norm, correction = residual.copy(), np.vdot(residual, residual), np.zeros_like(w)
    # Below this, the residual is only rounding.
    noise = max(SMALL, (1e-16 * pivots.sum()) ** 2 * np.count_nonzero(pattern))
    for _ in range(STEPS):
        image = sandwiched(direction)
        if not (norm > noise and (curvature := np.vdot(direction, image)) > 0):
            break
        correction += norm / curvature * direction
        residual -= norm / curvature * image
        earlier, norm = norm, np.vdot(residual, residual)
        direction = residual + norm / earlier * direction
    precision += correction
    moved = precision[tuple(places)]
    return np.where(moved * values > 0, moved, values), precision.diagonal().copy()
