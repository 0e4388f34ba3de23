"""The input x as reductions and solvers read it: a tile or a layout at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from cse.errors import InputError
from cse.runtime.core.arrays import Array, largest, read_only
from cse.runtime.core.layout import Blocks, Layout, whole
from cse.runtime.core.memory import require_room, require_room_to_read
from cse.runtime.inputs.triangles import TILE, hashed, mirror, mirror_if_close, survey, worst_asymmetry
from cse.runtime.native.jit import vector_kernel
from cse.runtime.parallel.threads import in_chunks

# Inputs up to this size are copied, so that a fit outlives changes to the caller's array.
COPIED_ENTRIES = 1 << 18
# Sums of squares of numbers beyond this, or all below its reciprocal, leave the range of doubles.
LARGEST = 1e140
# Words that a checksum adds up before it hashes their sum.
RUN = 512


class EntrySource(Protocol):
    """Where a solver gets its part of x: an input, or a reduction of one."""

    def take(self, layout: Layout) -> Array: ...


class Excerpt:
    """The values on one layout, for a process that lacks the input. Square blocks can be read in parts."""

    def __init__(self, layout: Layout, values: Array) -> None:
        self.layout, self.values = layout, values

    def take(self, layout: Layout) -> Array:
        own = self.layout
        if not isinstance(own, Blocks) or (isinstance(layout, Blocks) and layout.size == own.size):
            return self.values
        row_starts, places = np.zeros((2, own.space[-1]), np.int64)
        row_starts[own.rows] = np.cumsum(widths := np.repeat(own.widths, own.heights)) - widths
        places[own.rows] = np.arange(len(own.rows)) - np.repeat(own.starts[1][:-1], own.heights)
        layers = self.values.reshape(own.classes, -1)
        if isinstance(layout, Blocks):
            return layers[:, row_starts[layout.rows, None] + places[layout.columns]].ravel()
        layer = layout.axis("c") if own.classes > 1 else 0
        return layers[layer, row_starts[layout.axis("i")] + places[layout.axis("j")]]


class Input:
    shape: tuple[int, ...]
    # The fewest rows worth reading at once.
    least_strip = 1

    def take(self, layout: Layout) -> Array:
        """The entries of a layout. It may be a view: do not write to it."""
        raise NotImplementedError

    def dense(self) -> Array:
        """All of x, as a new array."""
        raise NotImplementedError

    def diagonal(self) -> Array:
        """Of each class in turn."""
        return self.take(whole(self.shape).diagonal)

    def linked_pairs(self, lower: float, upper: float) -> tuple[Array, Array] | None:
        """Rows and columns of the pairs above the diagonal of a symmetric matrix outside [lower, upper].

        None if they cannot be listed without reading every entry.
        """
        return None

    def weighted(self, weights: Array) -> "Input":
        """With each class of a stack multiplied by its weight."""
        return Dense(self.dense() * np.reshape(weights, (-1, 1, 1)))

    def require_unchanged(self) -> None:
        """Refuse an x that the caller has changed, since results that are built lazily read it again."""

    def require_room(self, copies: float = 1.0, what: str = "x") -> None:
        """Room for dense arrays in the shape of x."""
        require_room(copies, math.prod(self.shape), f"{what} as a dense array of shape {self.shape}")


class Stored(Input):
    """An array. If the caller still owns it, `fingerprint` has the kind of checksum and its value."""

    def __init__(
        self, array: Array, asymmetric: bool = False, fingerprint: tuple[bool, int] | None = None
    ) -> None:
        self.array, self.shape, self.asymmetric, self.fingerprint = (
            array,
            array.shape,
            asymmetric,
            fingerprint,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle owns its array."""
        self.require_unchanged()
        return type(self), (self.array, self.asymmetric)

    def require_unchanged(self) -> None:
        if self.fingerprint is not None and self.fingerprint[1] != checksum(self.array, self.fingerprint[0]):
            raise InputError(
                "x has changed since it was fitted, and a large x is not copied. "
                "Pass a copy, or read z and the reduced x before changing it."
            )


class Dense(Stored):
    """C-ordered doubles. If `asymmetric`, the triangles differ by rounding and the upper one counts."""

    def take(self, layout: Layout) -> Array:
        if not self.asymmetric:
            return layout.take(self.array)
        if not isinstance(layout, Blocks):
            *layer, rows, columns = layout.index
            return self.array[(*layer, np.minimum(rows, columns), np.maximum(rows, columns))]
        values = layout.take(self.array)
        if layout.rows is layout.columns:
            values = values.copy() if layout.is_whole else values
            mirror(values, layout.heights, layout.classes)
        return values

    def diagonal(self) -> Array:
        return self.array.diagonal(0, -2, -1).ravel()

    def dense(self) -> Array:
        self.require_room()
        self.require_unchanged()
        return _copied(self.array, self.asymmetric)


def _copied(array: Array, asymmetric: bool) -> Array:
    copy = np.array(array)
    if asymmetric:
        mirror(copy.reshape(-1), np.array(copy.shape[-1:]), copy.size // copy.shape[-1] ** 2)
    return copy


class Strided(Stored):
    """A matrix in either precision and any order. If `asymmetric`, the mean of its triangles counts."""

    least_strip = 16  # a cache line of a column

    def take(self, layout: Layout) -> Array:
        require_room_to_read(1 + 2 * self.asymmetric, layout)
        values = np.asarray(layout.take(self.array), np.float64)
        return (
            values / 2 + np.asarray(layout.take(self.array.T), np.float64) / 2 if self.asymmetric else values
        )

    def dense(self) -> Array:
        self.require_room(1 + self.asymmetric)
        self.require_unchanged()
        array = np.array(self.array, np.float64, order="C")
        if self.asymmetric:
            array /= 2
            array += array.T
        return array


def not_numbers(name: str) -> InputError:
    return InputError(f"{name} must be a rectangular array of real numbers")


def numeric(name: str, value: Any) -> Array:
    """`value` as a C-ordered array of doubles, copied only if it is not one already."""
    try:
        array = np.asarray(value.filled(np.nan) if isinstance(value, np.ma.MaskedArray) else value)
        if array.dtype.kind in "biufO":
            return np.asarray(array, np.float64, order="C")
    except (TypeError, ValueError):
        pass
    raise not_numbers(name)


def place(name: str, position: Sequence[int], labels: Sequence[Any] | None) -> str:
    """Such as `x[0, 2] (age, income)`."""
    text = f"{name}[{', '.join(map(str, position))}]"
    return f"{text} ({', '.join(str(labels[k]) for k in position[-2:])})" if labels else text


@dataclass
class Subject:
    """Names an array in errors. `single` precision allows more rounding. `layer` is its place in a stack."""

    name: str
    labels: Sequence[Any] | None
    single: bool = False
    layer: tuple[int, ...] = ()

    def place(self, position: Sequence[int]) -> str:
        return place(self.name, (*self.layer, *position), self.labels)

    def invalid(self, position: Sequence[int], value: float, rule: str) -> InputError:
        return InputError(f"{self.place(position)} is {value:g}, but {rule}")

    def require_rounding(self, difference: float, array: Any, here: tuple[int, ...]) -> None:
        """The relative difference between an entry and its mirror image must be at rounding level."""
        if difference > (1e-5 if self.single else 1e-8):
            there = (*here[:-2], here[-1], here[-2])
            raise InputError(
                f"{self.name} must be symmetric, but {self.place(here)} is {float(array[here])} "
                f"and {self.place(there)} is {float(array[there])}"
            )


def require_all(name: str, array: Array, valid: Array, rule: str, labels: Sequence[Any] | None) -> None:
    if not valid.all():
        position = tuple(np.argwhere(~valid)[0])
        raise Subject(name, labels).invalid(position, array[position], rule)


def checked_input(subject: Subject, array: Array, symmetric: bool) -> Dense:
    """Refuse NaN, infinity and asymmetry beyond rounding in C-ordered doubles."""
    if (
        symmetric
        and array.size <= TILE * TILE
        and mirror_if_close((copy := array.copy()).ravel(), array.shape[-1])
    ):
        return Dense(copy)
    asymmetric, suspect, fingerprint = _inspected(subject, array, array, symmetric)
    is_small = array.size <= COPIED_ENTRIES
    if asymmetric and suspect:
        return Dense(array / 2 + array.mT / 2)
    return Dense(_copied(array, asymmetric)) if is_small else Dense(array, asymmetric, fingerprint)


def checked_in_place(subject: Subject, matrix: Array, symmetric: bool) -> Stored:
    """The same for a matrix that must not be copied."""
    by_rows = matrix.T if symmetric and abs(matrix.strides[0]) < abs(matrix.strides[1]) else matrix
    asymmetric, suspect, fingerprint = _inspected(subject, matrix, by_rows, symmetric)
    is_dense = by_rows.dtype == np.float64 and by_rows.flags.c_contiguous and not (asymmetric and suspect)
    return (Dense if is_dense else Strided)(by_rows, asymmetric, fingerprint)


def _inspected(
    subject: Subject, array: Array, by_rows: Array, symmetric: bool
) -> tuple[bool, bool, tuple[bool, int]]:
    """Refuse bad entries. Returns as `survey` does, with a fingerprint. `by_rows` may be the transpose."""
    asymmetric, suspect, total = survey(by_rows) if symmetric else (False, *_scanned(array))
    if suspect and symmetric:
        _require_finite(subject, array)
        if asymmetric:
            require_symmetric(subject, array)
    elif suspect and not 1 / LARGEST <= (size := largest(array)) <= LARGEST:
        _require_finite(subject, array)
        require_squares(size)
    return asymmetric, suspect, (symmetric, total)


def require_squares(size: float) -> None:
    """`size` is that of the largest entry."""
    if size > LARGEST or 0 < size < 1 / LARGEST:
        raise InputError(
            f"the input has entries of size {size:.1g}, whose squares double precision cannot add up. "
            "Rescale it, and the penalty with it."
        )


@np.errstate(all="ignore")
def _require_finite(subject: Subject, array: Array) -> None:
    if np.isfinite(array.sum(dtype=np.float64)):
        return
    for line in np.argwhere(~np.isfinite(array.sum(axis=-1, dtype=np.float64))):
        for last in np.flatnonzero(~np.isfinite(array[tuple(line)]))[:1]:
            raise subject.invalid((*line, last), array[(*line, last)], "the input must be finite")


def require_symmetric(subject: Subject, array: Array) -> float:
    """The largest relative difference between mirror entries, which must be at rounding level."""
    worst, *position = worst_asymmetry(read_only(array.reshape(-1, *array.shape[-2:])))
    subject.require_rounding(worst, array, tuple(position[-array.ndim :]))
    return worst


def checksum(array: Array, symmetric: bool) -> int:
    return survey(array)[2] if symmetric else _scanned(array)[1]


def _scanned(array: Array) -> tuple[bool, int]:
    """Whether an entry may be non-finite or extreme, and a checksum. A small array is not scanned."""
    if array.size <= COPIED_ENTRIES:
        return True, 0
    by_rows = array.T if array.flags.f_contiguous else array
    found: list[tuple[float, int]] = []
    for line in [by_rows.reshape(-1)] if by_rows.flags.c_contiguous else by_rows:
        values = read_only(np.ascontiguousarray(line))
        scan = partial(_scan, values, values.view(f"i{array.itemsize}"), len(found) * len(line))
        found += in_chunks(scan, len(line))
    squares, total = map(sum, zip(*found))
    return not array.size / LARGEST**2 <= squares <= LARGEST**2, total


@vector_kernel
def _scan(values: Array, words: Array, offset: int, start: int, stop: int) -> tuple[float, int]:
    squares, checksum = 0.0, np.uint64(0)
    for first in range(start, stop, RUN):
        total = 0
        for k in range(np.uint64(first), np.uint64(min(first + RUN, stop))):
            squares, total = squares + np.float64(values[k]) ** 2, total + words[k]
        checksum += hashed(total, words[first], offset + first)
    return squares, int(checksum)
