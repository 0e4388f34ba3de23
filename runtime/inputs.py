"""The input x as reductions and solvers read it: a tile or a layout at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cse.errors import InputError
from cse.runtime.arrays import Array, frozen
from cse.runtime.layout import Blocks, Layout
from cse.runtime.triangles import mirror, survey, worst_asymmetry

# Inputs up to this size are copied, so that a fit outlives changes to the caller's array.
COPIED_ENTRIES = 1 << 18


class Input:
    shape: tuple[int, ...]
    # The fewest rows worth reading at once.
    least_strip = 1

    def take(self, at: Layout) -> Array:
        """The entries of a layout. It may be a view: do not write to it."""
        raise NotImplementedError

    def dense(self) -> Array:
        """All of x, as a new array."""
        raise NotImplementedError

    def linked_pairs(self, lower: float, upper: float) -> tuple[Array, Array] | None:
        """Rows and columns of the pairs above the diagonal of a symmetric matrix outside [lower, upper].

        None if they cannot be listed without reading every entry.
        """
        return None

    def weighted(self, weights: Array) -> "Input":
        """With each class of a stack multiplied by its weight."""
        return Dense(self.dense() * np.reshape(weights, (-1, 1, 1)))

    def require_unchanged(self) -> None:
        """Results that are built late may read x."""


class Dense(Input):
    """An array in memory. If `lopsided`, its triangles differ by rounding and the upper one counts.

    An array that the caller still owns has a `seal`: whether it is symmetric, and its checksum.
    """

    def __init__(self, array: Array, lopsided: bool = False, seal: tuple[bool, int] | None = None) -> None:
        self.array, self.shape, self.lopsided, self.seal = array, array.shape, lopsided, seal

    def take(self, at: Layout) -> Array:
        if not self.lopsided:
            return at.take(self.array)
        if not isinstance(at, Blocks):
            return at.take(self.dense())
        values = at.take(self.array)
        if at.rows is at.columns:
            values = values.copy() if at.is_whole else values
            mirror(values, at.heights, at.classes)
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle owns its array."""
        self.require_unchanged()
        return Dense, (self.array, self.lopsided)

    def require_unchanged(self) -> None:
        if self.seal is not None and self.seal[1] != checksum(self.array, self.seal[0]):
            raise InputError(
                "x has changed since it was fitted, and a large x is not copied. "
                "Pass a copy, or read z and the reduced x before changing it."
            )

    def dense(self) -> Array:
        self.require_unchanged()
        array = np.array(self.array)
        if self.lopsided:
            mirror(array.reshape(-1), np.array(self.shape[-1:]), array.size // self.shape[-1] ** 2)
        return array


def numeric(name: str, value: Any) -> Array:
    """`value` as a C-ordered array of doubles, copied only if it is not one already."""
    try:
        array = np.asarray(value.filled(np.nan) if isinstance(value, np.ma.MaskedArray) else value)
        if array.dtype.kind in "biufO":
            return np.asarray(array, np.float64, order="C")
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} must be a rectangular array of real numbers")


def place(name: str, position: Sequence[int], labels: Sequence[Any] | None) -> str:
    """Such as `x[0, 2] (age, income)`."""
    text = f"{name}[{', '.join(map(str, position))}]"
    return f"{text} ({', '.join(str(labels[k]) for k in position[-2:])})" if labels else text


def require_all(name: str, array: Array, valid: Array, rule: str, labels: Sequence[Any] | None) -> None:
    if not valid.all():
        position = tuple(np.argwhere(~valid)[0])
        raise InputError(f"{place(name, position, labels)} is {array[position]:g}, but {rule}")


def checked_input(
    name: str, array: Array, symmetric: bool, single: bool, labels: Sequence[Any] | None
) -> Dense:
    """Refuse NaN, infinity and asymmetry beyond rounding, which is coarser for `single` precision."""
    lopsided, doubtful, total = survey(array) if symmetric else (False, True, None)
    with np.errstate(all="ignore"):
        if doubtful and not np.isfinite(array.sum()):
            require_all(name, array, np.isfinite(array), "the input must be finite", labels)
    is_small = array.size <= COPIED_ENTRIES
    if lopsided and (is_small or doubtful):
        if doubtful:
            require_symmetric(name, array, single, labels)
        return Dense(array / 2 + array.mT / 2)
    if is_small:
        return Dense(array.copy())
    return Dense(array, lopsided, (symmetric, checksum(array, False) if total is None else total))


def require_symmetric(name: str, array: Array, single: bool, labels: Sequence[Any] | None) -> float:
    """The largest relative difference between mirror entries, which must be at rounding level."""
    layers = frozen(array.reshape(-1, *array.shape[-2:]))
    worst, *position = worst_asymmetry(layers)
    if worst > (1e-5 if single else 1e-8):
        here = tuple(position[-array.ndim :])
        there = (*here[:-2], here[-1], here[-2])
        raise InputError(
            f"{name} must be symmetric, but {place(name, here, labels)} is {float(array[here])} "
            f"and {place(name, there, labels)} is {float(array[there])}"
        )
    return worst


def checksum(array: Array, symmetric: bool) -> int:
    return survey(array)[2] if symmetric else int(array.view(np.int64).sum())
