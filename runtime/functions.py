"""The language's functions on whole arrays. Those for outputs also take batches of blocks."""

from __future__ import annotations

import functools
import hashlib
import math
import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse

from cse.errors import InputError, SpecError
from cse.runtime.core.arrays import EPSILON, Array, Values

if TYPE_CHECKING:
    from cse.runtime.core.layout import Layout

# Registered functions by address, which serves even those that no import can reach.
KERNELS: dict[str, Callable[..., Any]] = {}

# Negative eigenvalues this small beside the largest are a covariance's rounding, as in single precision.
SEMIDEFINITE = 1e-6
# The last factor, under the digest of its matrix. Each block of a fit, and each fit of a path, asks for it.
_last_factor: tuple[bytes, Array] = b"", np.zeros(0)


def resolve(address: str) -> Callable[..., Any]:
    """The function at "module:name"."""
    try:
        return KERNELS.get(address) or pkgutil.resolve_name(address)
    except (ImportError, AttributeError, ValueError):
        raise SpecError(
            f"this program needs the extension function {address}, which cannot be imported"
        ) from None


def full(value: Values, shape: tuple[int, ...]) -> Array:
    if not scipy.sparse.issparse(value):
        return np.broadcast_to(value, shape)
    from cse.runtime.core.memory import require_room  # the compiler imports this module, and needs no numba

    require_room(1, math.prod(shape), f"the program reads a sparse parameter of shape {shape} whole, which")
    return value.toarray()


def padded(array: Array, shape: tuple[int, ...]) -> Array:
    return np.pad(array, [(0, wanted - length) for wanted, length in zip(shape, array.shape)], mode="edge")


def subarray(array: Array, *subscripts: Any) -> Values:
    """Index each axis on its own, by a position, a mask, or None for all of it."""
    for axis, subscript in reversed(list(enumerate(subscripts))):
        if isinstance(subscript, int) and not 0 <= subscript < array.shape[axis]:
            raise InputError(f"the program reads position {subscript} of an axis of size {array.shape[axis]}")
        if subscript is not None:
            array = array[(slice(None),) * axis + (subscript,)]
    return array


def maximum(*values: Values) -> Values:
    return functools.reduce(np.maximum, values)


def minimum(*values: Values) -> Values:
    return functools.reduce(np.minimum, values)


def huber(residual: Values, delta: Values) -> Values:
    return scipy.special.huber(delta, residual)


def hypot(*values: Values) -> Values:
    return functools.reduce(np.hypot, values)


def transpose(matrices: Array) -> Array:
    return matrices.mT


def factor(matrix: Array, name: str) -> Array:
    """A square R for which R'R is the symmetric `matrix`."""
    global _last_factor
    matrix = np.ascontiguousarray(matrix, float)
    key, (last, root) = hashlib.sha256(matrix.data).digest(), _last_factor
    if key == last:
        return root
    try:
        root = np.linalg.cholesky(matrix).T
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(matrix)
        if not values[0] >= -SEMIDEFINITE * values[-1]:
            raise InputError(
                f"{name} must be positive semidefinite for its quadratic form to be convex, "
                f"but its eigenvalues run from {values[0]:.3g} to {values[-1]:.3g}"
            ) from None
        # The root of a zero's rounding would be far above rounding.
        root = (vectors * np.sqrt(np.where(values > len(values) * EPSILON * values[-1], values, 0.0))).T
    _last_factor = key, root
    return root


def slope_weights(weights: Values, name: str, shape: tuple[int, ...], is_symmetric: bool) -> Array:
    """A weight for each entry that `slope` ranks in a theta of this shape."""
    count = shape[0] * (shape[0] - 1) // 2 if is_symmetric else math.prod(shape)
    if np.ndim(weights) and len(weights) != count:
        ranked = "pairs i < j" if is_symmetric else "entries of theta"
        raise InputError(
            f"slope needs a weight for each of the {count} {ranked}, but {name} has {len(weights)}"
        )
    weights = np.broadcast_to(np.asarray(weights, float), count)
    for k in np.flatnonzero(~(weights >= 0) | np.isinf(weights))[:1]:
        raise InputError(
            f"the weights of slope must be finite and not negative, but {name} is {weights[k]:g} at {k}"
        )
    for k in np.flatnonzero(weights[1:] > weights[:-1])[:1]:
        raise InputError(
            f"the weights of slope must not increase, but {name} rises from {weights[k]} to {weights[k + 1]} "
            f"at {k + 1}. Sort them with the largest first."
        )
    return weights


def logsumexp(values: Values) -> float:
    return float(scipy.special.logsumexp(values))


def weight(weights: Array | None, row: int) -> float:
    return 1.0 if weights is None else weights[row]


def weighted(
    values: Values, weights: Array | None, axes: dict[int, Array | None], power: float = 1
) -> Values:
    """Each entry times a power of its row's weight. `axes` has a mask of the rows on each, or None."""
    if weights is None:
        return values
    factors = np.where(weights > 0, weights**power, 0.0)
    for axis, rows in axes.items():
        values = np.moveaxis(np.moveaxis(values, axis, -1) * subarray(factors, rows), -1, axis)
    return values


def log_weighted(
    values: Values, weights: Array | None, axes: dict[int, Array | None], power: float
) -> Values:
    with np.errstate(divide="ignore"):
        return values + np.log(weighted(np.ones(np.shape(values)), weights, axes, power))


def sum_squares(values: Values) -> float:
    return float(np.vdot(values, values))


def norm(values: Values, order: float) -> float:
    return float(np.linalg.norm(np.ravel(values), order))


def logdet(matrix: Array) -> float:
    eigenvalues = np.linalg.eigvalsh(matrix)
    return float(np.log(eigenvalues).sum()) if eigenvalues.min() > 0 else -np.inf


def outer(left: Values, right: Values) -> Values:
    left, right = np.atleast_1d(left, right)
    return left[..., :, None] * right[..., None, :]


def inv(matrices: Array) -> Array:
    """The inverse, exactly symmetric if the matrices are."""
    try:
        inverse = np.linalg.inv(matrices)
    except np.linalg.LinAlgError:
        raise InputError("this output inverts a matrix that is singular at the solution") from None
    return (inverse + inverse.mT) / 2 if np.array_equal(matrices, matrices.mT) else inverse


def partial(precisions: Array) -> Array:
    """Partial correlations, with a zero diagonal."""
    roots = np.sqrt(np.diagonal(precisions, axis1=-2, axis2=-1))
    return offdiagonal(np.where(precisions != 0, precisions / -outer(roots, roots), 0.0))


def offdiagonal(matrices: Array) -> Array:
    return np.where(np.eye(matrices.shape[-1], dtype=bool), 0.0, matrices)


def partial_at(precisions: Array, layout: Layout) -> Array:
    """`partial` on entries outside which the matrix is 0."""
    diagonal, roots = layout.diagonal, np.zeros(layout.space[:-1])
    roots[diagonal.index[:-1]] = np.sqrt(precisions[diagonal.positions])
    *layer, rows, columns = layout.index
    scales = roots[(*layer, rows)] * roots[(*layer, columns)]
    return offdiagonal_at(np.where(precisions != 0, precisions / -scales, 0.0), layout)


def offdiagonal_at(values: Array, layout: Layout) -> Array:
    return layout.by_diagonal(values, 0.0)


def log_cosh(t: Values) -> Values:
    return np.where(
        np.abs(t) < 20, np.log1p(2 * np.sinh(np.clip(t, -20, 20) / 2) ** 2), np.abs(t) - np.log(2)
    )


def softplus(t: Values) -> Values:
    return np.logaddexp(0.0, t)


def logistic(t: Values) -> Values:
    return np.exp(-softplus(-t))


def logistic_slope(t: Values) -> Values:
    return logistic(t) * logistic(-t)


def clip(t: Values, delta: Values) -> Values:
    return np.clip(t, -delta, delta)


def unclipped(t: Values, delta: Values) -> Values:
    return 1.0 * (np.abs(t) <= delta)
