"""Layouts: which entries of the space a flat vector holds.

A reduction yields a layout for the range of Q. Emitted modules build the generator and the set *on*
a layout, so one description serves the whole space, a tile being screened and a batch of blocks.
The axes are called i (vector), ij (matrices) and cij (stacks).
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse

from cse.runtime.core.arrays import Array, Values, pick, read_only
from cse.runtime.native.jit import kernel

AXES = {1: "i", 2: "ij", 3: "cij"}


class Layout:
    """`size` entries of an array of shape `space`."""

    space: tuple[int, ...]
    size: int
    # Under fusion, a label for each row: the solution is known to be the same where they are.
    fused: Array | None = None

    @property
    def index(self) -> tuple[Array, ...]:
        """For each axis, the coordinate of each entry."""
        raise NotImplementedError

    def take(self, array: Any) -> Array:
        """The entries of a whole array, which may be a CSR matrix. It may be a view: do not write to it."""
        return pick(array, *self.index) if scipy.sparse.issparse(array) else array[self.index]

    def put(self, array: Array, values: Array) -> None:
        array[self.index] = values

    def coordinates(self, positions: Array) -> tuple[Array, ...]:
        return tuple(axis[positions] for axis in self.index)

    @property
    def is_whole(self) -> bool:
        """Whether the flat vector is the array itself."""
        return self.size == math.prod(self.space)

    def axis(self, name: str) -> Array:
        return self.index[AXES[len(self.space)].index(name)]

    def read(self, parameter: Values, axes: str) -> Values:
        """A parameter at each entry: `read(w, "ij")` is w[i, j]. A function gives these itself."""
        if isinstance(parameter, (float, int)):
            return parameter
        if callable(parameter):
            return parameter(self)
        if axes == AXES[len(self.space)] and np.ndim(parameter):
            return self.take(parameter)
        return pick(parameter, *map(self.axis, axes))

    def select(self, positions: Array) -> Subset:
        return Subset(self.space, self.coordinates(positions), positions)

    @cached_property
    def diagonal(self) -> Subset:
        return self.select(np.flatnonzero(self.axis("i") == self.axis("j")))

    @cached_property
    def off_diagonal(self) -> Subset:
        return self.select(np.flatnonzero(self.axis("i") != self.axis("j")))

    def by_diagonal(self, off: Values, on: Values) -> Array:
        """`off` at each entry, but `on`, which is given on `self.diagonal`, there."""
        values = np.full(self.size, off, float)
        values[self.diagonal.positions] = on
        return values

    def cells(self, *keys: Array) -> Array:
        """Number the entries so that those which agree in every key share a number."""
        if not keys or not self.size:
            return np.zeros(self.size, np.int64)
        numbers = np.ravel_multi_index(keys, [int(key.max()) + 1 for key in keys])
        return numbers if numbers.max() < 2 * self.size else np.unique(numbers, return_inverse=True)[1]

    def lines(self, axis: str) -> Array:
        """Positions, one row for each line along `axis`. The layout must hold whole lines."""
        along = AXES[len(self.space)].index(axis)
        others = [coordinate for number, coordinate in enumerate(self.index) if number != along]
        return np.lexsort([self.index[along], *others]).reshape(-1, self.space[along])

    def fibres(self) -> Array:
        """Cell numbers that join the entries [:, i, j] of a stack."""
        return self.cells(self.axis("i"), self.axis("j"))

    @property
    def variables(self) -> int:
        """The number of diagonal entries, which is the scale of a log-likelihood."""
        return self.diagonal.size


class Subset(Layout):
    """Entries listed by their coordinates. `positions` says where they lie in the layout they came from."""

    def __init__(self, space: tuple[int, ...], index: tuple[Array, ...], positions: Array) -> None:
        self.space, self._index, self.positions, self.size = space, index, positions, len(positions)

    @property
    def index(self) -> tuple[Array, ...]:
        return self._index


class Vector(Layout):
    """A whole vector."""

    def __init__(self, size: int) -> None:
        self.space, self.size = (size,), size

    @cached_property
    def index(self) -> tuple[Array, ...]:
        return (np.arange(self.size),)

    def take(self, array: Any) -> Array:
        return array

    def put(self, array: Array, values: Array) -> None:
        array[:] = values

    def coordinates(self, positions: Array) -> tuple[Array, ...]:
        return (positions,)

    def lines(self, axis: str) -> Array:
        return self.index[0][None]


@dataclass(frozen=True)
class Run:
    """Consecutive blocks of one shape: where they lie, and the rows and columns of each."""

    start: int
    rows: Array
    columns: Array

    def view(self, values: Array, classes: int) -> Array:
        """Shape (classes, blocks, height, width)."""
        shape = (*self.rows.shape, self.columns.shape[1])
        return values.reshape(classes, -1)[:, self.start : self.start + math.prod(shape)].reshape(-1, *shape)


class Blocks(Layout):
    """Dense blocks one after another, and in a stack all of them again for each class.

    `rows` and `columns` list the members of all blocks; `heights` and `widths` cut them up. A block
    that holds everything lists its members in order.
    """

    def __init__(
        self, space: tuple[int, ...], rows: Array, heights: Array, columns: Array, widths: Array
    ) -> None:
        self.space, self.rows, self.heights, self.columns, self.widths = space, rows, heights, columns, widths
        self.classes = space[0] if len(space) == 3 else 1
        self.area = len(rows) * len(columns) if len(heights) == 1 else int(heights.dot(widths))
        self.size = self.classes * self.area

    @classmethod
    def square(cls, space: tuple[int, ...], members: Array, sizes: Array) -> Blocks:
        return cls(space, members, sizes, members, sizes)

    @classmethod
    def tile(cls, space: tuple[int, ...], rows: Array, columns: Array) -> Blocks:
        return cls(space, rows, np.array([len(rows)]), columns, np.array([len(columns)]))

    @cached_property
    def starts(self) -> tuple[Array, Array, Array]:
        """Where each block starts among the values, the rows and the columns, and where the last ends."""
        ends = np.zeros((3, len(self.heights) + 1), np.int64)
        np.cumsum([self.heights * self.widths, self.heights, self.widths], axis=1, out=ends[:, 1:])
        return ends[0], ends[1], ends[2]

    @cached_property
    def runs(self) -> list[Run]:
        values, rows, columns = self.starts
        changes = (np.diff(self.heights, prepend=-1) != 0) | (np.diff(self.widths, prepend=-1) != 0)
        edges = [*np.flatnonzero(changes), len(self.heights)]
        return [
            Run(
                int(values[first]),
                self.rows[rows[first] : rows[stop]].reshape(stop - first, -1),
                self.columns[columns[first] : columns[stop]].reshape(stop - first, -1),
            )
            for first, stop in pairwise(edges)
        ]

    def matrices(self, values: Array) -> Iterator[Array]:
        return (run.view(values, self.classes) for run in self.runs)

    def part(self, first: int, stop: int) -> Blocks:
        """The blocks from `first` up to `stop`."""
        _, rows, columns = self.starts
        members, heights = self.rows[rows[first] : rows[stop]], self.heights[first:stop]
        if self.rows is self.columns:
            return Blocks.square(self.space, members, heights)
        others = self.columns[columns[first] : columns[stop]]
        return Blocks(self.space, members, heights, others, self.widths[first:stop])

    @cached_property
    def index(self) -> tuple[Array, ...]:
        return self.coordinates(np.arange(self.size))

    def coordinates(self, positions: Array) -> tuple[Array, ...]:
        values, rows, columns = self.starts
        layer, within = np.divmod(positions, max(self.area, 1))
        block = np.searchsorted(values, within, side="right") - 1
        row, column = np.divmod(within - values[block], self.widths[block])
        index = layer, self.rows[rows[block] + row], self.columns[columns[block] + column]
        return index[-len(self.space) :]

    @cached_property
    def diagonal(self) -> Subset:
        if self.rows is self.columns:
            values, rows, _ = self.starts
            block = np.repeat(np.arange(len(self.heights)), self.heights)
            positions = values[block] + (np.arange(len(block)) - rows[block]) * (self.heights[block] + 1)
        else:  # a tile
            _, row, column = np.intersect1d(self.rows, self.columns, return_indices=True)
            positions = row * len(self.columns) + column
        return self.select((self.area * np.arange(self.classes)[:, None] + positions).ravel())

    @cached_property
    def spectrum(self) -> Subset:
        """One entry for each eigenvalue or singular value, run by run. Only its class means anything."""
        counts = [len(run.rows) * min(run.rows.shape[1], run.columns.shape[1]) for run in self.runs]
        layers = np.repeat(np.tile(np.arange(self.classes), len(counts)), np.repeat(counts, self.classes))
        return self.select(layers * self.area)

    @property
    def variables(self) -> int:
        return self.classes * len(self.rows)

    def lines(self, axis: str) -> Array:
        if axis == "c":
            return np.arange(self.size).reshape(self.classes, -1).T.copy()
        return super().lines(axis)

    def fibres(self) -> Array:
        return np.tile(np.arange(self.area), self.classes)

    def read(self, parameter: Values, axes: str) -> Values:
        if axes == "ij" and self.classes > 1 and np.ndim(parameter):
            return np.tile(self.take(parameter), self.classes)
        return super().read(parameter, axes)

    def take(self, array: Any) -> Array:
        if type(array) is not np.ndarray and scipy.sparse.issparse(array):
            values, slots = np.zeros(self.area), np.empty(array.shape[1], np.int64)
            blocks = self.rows, self.heights, self.columns, self.widths
            _scatter(array.indptr, array.indices, array.data, *blocks, slots, values)
            return values
        if self.is_whole:
            return np.asarray(array, np.float64).ravel()
        layers = read_only(array.reshape(-1, *self.space[-2:]))
        values = np.empty(len(layers) * self.area)
        _gather(layers, self.rows, self.heights, self.columns, self.widths, values)
        return values

    def put(self, array: Array, values: Array) -> None:
        for run in self.runs:
            array[..., run.rows[:, :, None], run.columns[:, None, :]] = run.view(values, self.classes)


@lru_cache(maxsize=16)
def nowhere(space: tuple[int, ...]) -> Layout:
    """No entries: enough to see which bounds of a set are plain numbers."""
    nothing = np.empty(0, np.int64)
    return Subset(space, (nothing,) * len(space), nothing)


def whole(space: tuple[int, ...]) -> Layout:
    if len(space) == 1:
        return Vector(space[0])
    rows = np.arange(space[-2])
    return Blocks.tile(space, rows, rows if space[-1] == space[-2] else np.arange(space[-1]))


def symmetrised(layout: Layout, values: Array) -> Array:
    if isinstance(layout, Blocks):
        result = np.empty(len(values))
        for mean, matrices in zip(layout.matrices(result), layout.matrices(values)):
            np.add(matrices, matrices.mT, out=mean)
        return result / 2
    *layers, rows, columns = layout.index
    mirror = np.empty(layout.size, np.int64)
    mirror[np.lexsort([columns, rows, *layers])] = np.lexsort([rows, columns, *layers])
    return (values + values[mirror]) / 2


@kernel
def _gather(layers: Array, rows: Array, heights: Array, columns: Array, widths: Array, out: Array) -> None:
    position = 0
    for layer in range(len(layers)):
        top = left = 0
        for block in range(len(heights)):
            for i in range(top, top + heights[block]):
                source = layers[layer, rows[i]]
                picks, target = columns[left : left + widths[block]], out[position:]
                for j in range(len(picks)):
                    target[j] = source[np.uint64(picks[j])]
                position += len(picks)
            top += heights[block]
            left += widths[block]


@kernel
def _scatter(
    starts: Array,
    indices: Array,
    data: Array,
    rows: Array,
    heights: Array,
    columns: Array,
    widths: Array,
    slots: Array,
    out: Array,
) -> None:
    """`slots` starts as garbage, so that no call costs a whole row. Each is checked against `columns`."""
    position = top = left = 0
    for block in range(len(heights)):
        width = widths[block]
        for j in range(width):
            slots[columns[left + j]] = j
        for i in range(top, top + heights[block]):
            for k in range(starts[rows[i]], starts[rows[i] + 1]):
                j = slots[indices[k]]
                if 0 <= j < width and columns[left + j] == indices[k]:
                    out[position + j] = data[k]
            position += width
        top += heights[block]
        left += width
