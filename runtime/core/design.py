"""The design of a regression: `eta = X @ theta + intercept + offset`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.core.memory import require_room
from cse.runtime.inputs.deviations import deviations
from cse.runtime.inputs.routes import stays_sparse
from cse.runtime.inputs.stored import Subject

STRIP_ENTRIES = 1 << 18


@dataclass(frozen=True, eq=False)
class Design:
    """`matrix` is read in place: a contiguous array of floats in either order, or a CSC array of doubles.

    X is `matrix / scale`. It is never centred, since an intercept absorbs the means. `offset` has the shape
    of eta, and `weights` has a number for each row. `name` is the program's, and `labels` name the columns.
    """

    matrix: Any
    has_intercept: bool = False
    scale: Array | None = None
    offset: Array | None = None
    weights: Array | None = None
    name: str = "X"
    labels: Sequence[Any] | None = None

    @property
    def total_weight(self) -> float:
        return self.matrix.shape[0] if self.weights is None else float(self.weights.sum())

    @cached_property
    def values(self) -> Any:
        """X itself, in doubles, held as a parameter of its size would be."""
        self.require_finite()
        matrix, scale = self.matrix, np.ones(self.matrix.shape[1]) if self.scale is None else self.scale
        if stays_sparse(matrix):
            return matrix.multiply(1 / scale).tocsr()
        require_room(1, matrix.shape[0] * matrix.shape[1], f"{self.name} as an array of doubles")
        return np.divide(matrix if isinstance(matrix, np.ndarray) else matrix.toarray(), scale, order="C")

    def take(self, rows: Array) -> "Design":
        """These rows, by their integer positions, on the same scale."""
        offset, weights = (None if each is None else each[rows] for each in (self.offset, self.weights))
        matrix = self.matrix[rows]
        if not isinstance(matrix, np.ndarray):
            matrix.sort_indices()
        return replace(self, matrix=matrix, offset=offset, weights=weights)

    def standardised(self) -> "Design":
        """Scaled by the columns' own standard deviations."""
        scale = deviations(self.matrix, self.weights)
        if not np.isfinite(scale).all():
            self.require_finite()
        return replace(self, scale=scale)

    def require_finite(self) -> None:
        """Binding does not read the matrix, so whoever reads it first calls this."""
        matrix = self.matrix
        if isinstance(matrix, np.ndarray):
            for rows in self.strips(matrix.shape[1]):
                if not (finite := np.isfinite(matrix[rows])).all():
                    row, column = np.argwhere(~finite)[0]
                    self._refuse(rows.start + row, column)
        else:
            for k in np.flatnonzero(~np.isfinite(matrix.data))[:1]:
                self._refuse(matrix.indices[k], np.searchsorted(matrix.indptr, k, "right") - 1)

    def _refuse(self, row: int, column: int) -> None:
        named = f" (column {self.labels[column]!r})" if self.labels else ""
        rule = f"the design must be finite{named}"
        raise Subject(self.name, None).invalid((row, column), self.matrix[row, column], rule)

    def strips(self, width: int) -> Iterator[slice]:
        rows = self.matrix.shape[0]
        height = 1 + STRIP_ENTRIES // (1 + width) if isinstance(self.matrix, np.ndarray) else rows
        return (slice(top, top + height) for top in range(0, rows, height))

    def _strip(self, rows: slice) -> Any:
        """A sparse matrix is one strip, which slicing would copy."""
        return self.matrix[rows] if isinstance(self.matrix, np.ndarray) else self.matrix

    def moments(self, y: Array) -> Array:
        """X'y, with the rows' weights."""
        y = y if self.weights is None else (y.T * self.weights).T
        strips = self.strips(self.matrix.shape[1])
        return self.unscaled(np.asarray(sum(self._strip(rows).T @ y[rows] for rows in strips)))

    def unscaled(self, values: Array) -> Array:
        """Each row of `values` over its column's scale. For theta, the coefficients of `matrix`."""
        return values if self.scale is None else (values.T / self.scale).T

    def unscaled_rows(self, thetas: Any) -> Any:
        """As `unscaled`, for a CSR array with a flat theta in each row."""
        if self.scale is None:
            return thetas
        values = thetas.data / self.scale[thetas.indices // (thetas.shape[1] // len(self.scale))]
        return type(thetas)((values, thetas.indices, thetas.indptr), thetas.shape)

    def eta(self, theta: Array, intercept: Array | None) -> Array:
        """Reads only the columns that theta uses, a strip of rows at a time."""
        used = np.flatnonzero(theta.reshape(len(theta), -1).any(axis=1))
        coefficients = self.unscaled(theta)[used]
        strips = [self._strip(rows)[:, used] @ coefficients for rows in self.strips(len(used))]
        eta = np.concatenate(strips) + (0.0 if intercept is None else intercept)
        return eta if self.offset is None else eta + self.offset
