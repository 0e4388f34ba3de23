"""Small array helpers that emitted modules and solvers share."""

from typing import Any

import numpy as np
import scipy.sparse

Array = np.ndarray
# A number stands for a constant array and is never expanded.
Values = Any

EPSILON = float(np.finfo(np.float64).eps)
# The relative error up to which an equality or a bound counts as holding to rounding.
SLACK = 1e-12


def times(left: Values, right: Values) -> Values:
    """A product in which 0 * inf is inf: an infinite weight forces a zero even at lam = 0."""
    if type(left) is type(right) is float or not (
        isinstance(left, np.ndarray) or isinstance(right, np.ndarray)
    ):
        product = float(left) * float(right)
        return product if product == product else float(left) + float(right)
    if any(type(side) is float and 0 < abs(side) < np.inf for side in (left, right)):
        return left * right
    with np.errstate(invalid="ignore"):
        products = left * right
    undefined = np.isnan(products)
    return np.where(undefined, left + right, products) if undefined.any() else products


def ratio(top: Values, bottom: Values) -> Values:
    """A quotient that is infinite, and silent, at a zero divisor."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.divide(top, bottom)


def pick(array: Values, *positions: Values) -> Values:
    """`array[positions]`. Positions out of range read some entry; the caller's condition discards it."""
    if np.ndim(array) == 0:
        return array
    inside = [np.clip(position, 0, size - 1) for position, size in zip(positions, array.shape)]
    if scipy.sparse.issparse(array):
        rows, columns = np.broadcast_arrays(*inside)
        return (array[rows.ravel(), columns.ravel()] if rows.size else np.empty(0)).reshape(rows.shape)
    return array[tuple(inside)]


def largest(values: Values) -> float:
    """The largest absolute value, without a temporary."""
    values = np.asarray(values)
    return float(max(values.max(initial=0.0), -values.min(initial=0.0)))


def as_vector(values: Values) -> Array:
    """A writable float vector for a kernel; a number becomes a vector of length 1."""
    if isinstance(values, (float, int)):
        return np.array([values], np.float64)
    return np.require(values, np.float64, ["C", "W"]).reshape(-1)


def as_bounds(lower: Values, upper: Values) -> tuple[Array, Array]:
    """Two vectors for a kernel, of one length. That is 1 if both bounds are numbers."""
    lower, upper = as_vector(lower), as_vector(upper)
    if len(lower) == len(upper):
        return lower, upper
    return (lower.repeat(len(upper)), upper) if len(lower) == 1 else (lower, upper.repeat(len(lower)))


def read_only(array: Array) -> Array:
    """A read-only view, so that a kernel compiles once whether or not the user's array is writable."""
    view = array.view()
    view.setflags(write=False)
    return view
