"""The input x as reductions and solvers read it: a tile or a layout at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cse.errors import InputError
from cse.runtime.arrays import Array, frozen
from cse.runtime.jit import kernel, vector_kernel
from cse.runtime.layout import Blocks, Layout

# Inputs up to this size are copied, so that a fit outlives changes to the caller's array.
COPIED_ENTRIES = 1 << 18
TILE = 32


class Input:
    shape: tuple[int, ...]

    def take(self, at: Layout) -> Array:
        """The entries of a layout. It may be a view: do not write to it."""
        raise NotImplementedError

    def dense(self) -> Array:
        """All of x, as a new array."""
        raise NotImplementedError

    def require_unchanged(self) -> None:
        """Results that are built late may read x."""


class Dense(Input):
    """An array in memory. If `lopsided`, its triangles differ by rounding and the upper one counts."""

    def __init__(self, array: Array, lopsided: bool = False, checksum: float | None = None) -> None:
        self.array, self.shape, self.lopsided, self.checksum = array, array.shape, lopsided, checksum

    def take(self, at: Layout) -> Array:
        if not self.lopsided:
            return at.take(self.array)
        if not isinstance(at, Blocks):
            return at.take(self.dense())
        values = at.take(self.array)
        if at.rows is at.columns:
            values = values.copy() if at.is_whole else values
            _mirror(values, at.heights, at.classes)
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle owns its array, and another machine would round the checksum differently."""
        self.require_unchanged()
        return Dense, (self.array, self.lopsided)

    def require_unchanged(self) -> None:
        if self.checksum is not None and self.checksum != checksum(self.array):
            raise InputError(
                "x has changed since it was fitted, and a large x is not copied. "
                "Pass a copy, or read z and the reduced x before changing it."
            )

    def dense(self) -> Array:
        self.require_unchanged()
        array = np.array(self.array)
        if self.lopsided:
            _mirror(array.reshape(-1), np.array(self.shape[-1:]), array.size // self.shape[-1] ** 2)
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
    total = checksum(array)
    if not np.isfinite(total):
        require_all(name, array, np.isfinite(array), "the input must be finite", labels)
    asymmetry = require_symmetric(name, array, single, labels) if symmetric else 0.0
    if asymmetry > 1e-14 or (asymmetry and array.size <= COPIED_ENTRIES):
        return Dense((array + array.mT) / 2)
    if array.size <= COPIED_ENTRIES:
        return Dense(array.copy())
    return Dense(array, lopsided=asymmetry > 0, checksum=total)


def require_symmetric(name: str, array: Array, single: bool, labels: Sequence[Any] | None) -> float:
    """The largest relative difference between mirror entries, which must be at rounding level."""
    layers = frozen(array.reshape(-1, *array.shape[-2:]))
    worst, *position = _asymmetry(layers)
    if worst > (1e-5 if single else 1e-8):
        here = tuple(position[-array.ndim :])
        there = (*here[:-2], here[-1], here[-2])
        raise InputError(
            f"{name} must be symmetric, but {place(name, here, labels)} is {float(array[here])} "
            f"and {place(name, there, labels)} is {float(array[there])}"
        )
    return worst


def checksum(array: Array) -> float:
    return _total(frozen(array.reshape(-1)))


@vector_kernel
def _total(values: Array) -> float:
    total = 0.0
    for k in range(len(values)):
        total += values[k]
    return total


@kernel
def _asymmetry(layers: Array) -> tuple[float, int, int, int]:
    worst, where = 0.0, (0, 0, 0)
    size = layers.shape[1]
    roots = np.empty(size)
    for c in range(len(layers)):
        x = layers[c]
        for i in range(size):
            roots[i] = np.sqrt(abs(x[i, i])) if np.isfinite(x[i, i]) else 0.0
        for top in range(0, size, TILE):
            for left in range(top, size, TILE):
                for i in range(top, min(top + TILE, size)):
                    for j in range(left, min(left + TILE, size)):
                        # Equal infinities give NaN here, and pass.
                        if abs(x[i, j] - x[j, i]) > worst * roots[i] * roots[j]:
                            scale = max(abs(x[i, j]), abs(x[j, i]), roots[i] * roots[j])
                            relative = abs(x[i, j] - x[j, i]) / scale if scale < np.inf else np.inf
                            if relative > worst:
                                worst, where = relative, (c, i, j)
    return worst, where[0], where[1], where[2]


@kernel
def _mirror(values: Array, sizes: Array, classes: int) -> None:
    """Copy the upper triangle of each block to the lower."""
    start = 0
    for _ in range(classes):
        for size in sizes:
            for top in range(0, size, TILE):
                for left in range(0, top + 1, TILE):
                    for i in range(top, min(top + TILE, size)):
                        for j in range(left, min(left + TILE, i)):
                            values[start + i * size + j] = values[start + j * size + i]
            start += size * size
