"""The values of indices at which a term or a constraint applies."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse

from cse.errors import InputError
from cse.runtime.core.arrays import Array, Values
from cse.runtime.core.memory import require_room

# The arrays that each point ends up in: its indices, a row of a map, and a solver's iterates.
COPIES = 24


@dataclass(frozen=True, eq=False)
class Points:
    """A table with a row for each point and a column for each index. An axis of an array is an index too.

    Inner sums extend the points of the sum around them: `parents` has each one's row among those, and
    `weights` how often it counts in that row's total. To begin with there is one point.
    """

    columns: Mapping[str, Array] = field(default_factory=dict)
    parents: Array = field(default_factory=lambda: np.zeros(1, np.int64))
    outer: int = 1
    weights: Values = 1.0

    def __len__(self) -> int:
        return len(self.parents)

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]

    def inner(self) -> Points:
        return Points(self.columns, np.arange(len(self)), len(self))

    def select(self, rows: Array, **more: Array) -> Points:
        columns = {name: values[rows] for name, values in self.columns.items()}
        weights = self.weights[rows] if np.ndim(self.weights) else self.weights
        return Points(columns | more, self.parents[rows], self.outer, weights)

    def where(self, test: Values) -> Points:
        return self if np.all(test) else self.select(np.flatnonzero(np.broadcast_to(test, len(self))))

    def over(self, name: str, size: int) -> Points:
        self._require_room(len(self) * size)
        rows, values = np.divmod(np.arange(len(self) * size), size)
        return self.select(rows, **{name: values})

    def along(self, name: str, links: Any, start: str) -> Points:
        """`name` runs over the columns in which row `start` of `links` has entries."""
        links = scipy.sparse.csr_array(links)
        self._require_room(int(np.diff(links.indptr)[self[start]].sum()))
        reached = links[self[start]].tocoo()
        return self.select(reached.row, **{name: reached.col.astype(np.int64)})

    def within(self, name: str, labels: Array, group: str) -> Points:
        """`name` runs over the members of the group."""
        return self.along(name, totalling(labels, labels.max() + 1), group)

    def weighted(self, weights: Array | None, name: str) -> Points:
        """For an index over a design's rows."""
        if weights is None:
            return self
        return replace(self, weights=self.weights * weights[self[name]]).where(weights[self[name]] > 0)

    def total(self, values: Any) -> Any:
        """For each outer point, the sum over those within it. `values` may be affine."""
        if isinstance(values, np.ndarray | float | int):
            return np.bincount(self.parents, self.spread(values * self.weights), self.outer)
        return values.mapped(totalling(self.parents, self.outer, self.weights))

    def spread(self, values: Values) -> Array:
        return np.broadcast_to(np.asarray(values, float), len(self))

    def fixed(self, position: int, size: int) -> Array:
        if len(self) and not 0 <= position < size:
            raise InputError(f"the program reads position {position} of an axis of size {size}")
        return np.full(len(self), position)

    def _require_room(self, count: int) -> None:
        require_room(COPIES + len(self.columns), count, f"a term with {count:,} entries")


def totalling(cells: Array, count: int, weights: Values = 1.0) -> Any:
    """The matrix that adds up the entries of each cell."""
    size = len(cells)
    values = np.array(np.broadcast_to(weights, size), float)
    return scipy.sparse.csc_array((values, cells, np.arange(size + 1)), (count, size)).tocsr()
