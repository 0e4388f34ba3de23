"""Checking the caller's design, offset and weights, and the x that a design stands for."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from cse.errors import InputError
from cse.runtime.core.arrays import Array
from cse.runtime.core.design import Design
from cse.runtime.core.layout import Layout
from cse.runtime.inputs.stored import Dense, Input, not_numbers, numeric, require_all


def design_of(
    name: str,
    matrix: Any,
    shape: tuple[int, ...],
    has_intercept: bool,
    labels: Sequence[Any] | None = None,
    offset: Any = None,
    sample_weight: Any = None,
) -> Design:
    """`shape` is that of eta. The matrix's entries are not read."""
    matrix = in_place(name, matrix)
    if matrix.ndim != 2:
        hint = f" For a single column, pass {name}.reshape(-1, 1)." if matrix.ndim == 1 else ""
        raise InputError(f"{name} must have a row for each sample, but its shape is {matrix.shape}.{hint}")
    if matrix.shape[0] != shape[0]:
        raise InputError(f"{name} has {matrix.shape[0]} rows, but the response has {shape[0]}")
    weights = row_weights(sample_weight, shape[0])
    return Design(matrix, has_intercept, None, by_row("offset", offset, shape), weights, name, labels)


def row_weights(sample_weight: Any, rows: int) -> Array | None:
    weights = by_row("sample_weight", sample_weight, (rows,))
    if weights is not None:
        require_all("sample_weight", weights, weights >= 0, "weights must not be negative", None)
        if not weights.any():
            raise InputError("sample_weight is 0 in every row")
    return weights


def in_place(name: str, value: Any) -> Any:
    """As `Design.matrix` is held, copied only if it is not so already."""
    if scipy.sparse.issparse(value):
        if value.dtype.kind not in "biuf" or value.ndim != 2:
            raise not_numbers(name)
        matrix = scipy.sparse.csc_array(value, dtype=np.float64)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return matrix
    if not isinstance(value, np.ndarray) or np.ma.isMaskedArray(value) or value.dtype.kind not in "biuf":
        return numeric(name, value)
    # Singles hold short integers exactly, in half the room.
    array = np.asarray(value, np.float32 if np.can_cast(value.dtype, np.float32) else np.float64)
    return array if array.flags.forc and array.flags.aligned else array.copy(order="K")


def by_row(name: str, value: Any, shape: tuple[int, ...]) -> Array | None:
    """A new array of this shape, from a number, a number for each row, or all its entries."""
    if value is None:
        return None
    array = numeric(name, value)
    if array.shape not in ((), shape[:1], (shape[0], 1), shape):
        raise InputError(
            f"{name} must have a value for each of {shape[0]} rows, but its shape is {array.shape}"
        )
    array = np.array(np.broadcast_to(array.T, shape[::-1]).T if array.ndim < 2 else array, order="C")
    if array.shape != shape:
        array = np.repeat(array, np.prod(shape[1:], dtype=int)).reshape(shape)
    require_all(name, array, np.isfinite(array), "it must be finite", None)
    return array


class Moments(Input):
    """X'y, in the shape of theta. No solver reads it, so it is computed only on demand."""

    def __init__(self, design: Design, y: Array, shape: tuple[int, ...], symmetric: bool) -> None:
        self.design, self.y, self.shape, self.symmetric = design, y, shape, symmetric

    @cached_property
    def stored(self) -> Dense:
        self.design.require_finite()
        moments = np.ascontiguousarray(self.design.moments(self.y))
        return Dense((moments + moments.T) / 2 if self.symmetric else moments)

    def take(self, layout: Layout) -> Array:
        return self.stored.take(layout)

    def dense(self) -> Array:
        return self.stored.dense()
