"""The design of a regression: `eta = X @ theta + intercept + offset`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cse.runtime.core.arrays import Array


@dataclass(frozen=True, eq=False)
class Design:
    """`matrix` is read in place: a contiguous array of floats in either order, or a CSC array of doubles.

    X is `matrix / scale`. It is never centred, since an intercept absorbs the means. `offset` has the shape
    of eta, and `weights` has a number for each row.
    """

    matrix: Any
    has_intercept: bool = False
    scale: Array | None = None
    offset: Array | None = None
    weights: Array | None = None

    @property
    def total_weight(self) -> float:
        return self.matrix.shape[0] if self.weights is None else float(self.weights.sum())

    def unscaled(self, values: Array) -> Array:
        """Each row of `values` over its column's scale. For theta, the coefficients of `matrix`."""
        return values if self.scale is None else (values.T / self.scale).T

    def eta(self, theta: Array, intercept: Array | None) -> Array:
        """Reads only the columns that theta uses, a strip of rows at a time."""
        used = np.flatnonzero(theta.reshape(len(theta), -1).any(axis=1))
        coefficients, rows = self.unscaled(theta)[used], self.matrix.shape[0]
        height = 1 + (1 << 18) // (1 + len(used)) if isinstance(self.matrix, np.ndarray) else rows
        strips = [self.matrix[top : top + height][:, used] @ coefficients for top in range(0, rows, height)]
        eta = np.concatenate(strips) + (0.0 if intercept is None else intercept)
        return eta if self.offset is None else eta + self.offset
