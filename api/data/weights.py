"""Weights of rows. Whole ones count copies of a row; any others are survey weights, of which ratios count."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from cse.data.naming import place
from cse.data.reading import Reading, find_column
from cse.data.tables import Table, as_table, in_order_of, is_frame
from cse.errors import InputError
from cse.runtime.core.arrays import Array
from cse.runtime.core.design import Design
from cse.runtime.inputs.designs import row_weights

# A resample lists the copies that it draws.
MOST_COPIES = 10**7


def weighted_table(data: Any, reading: Reading, sample_weight: Any = None, **form: bool) -> Table:
    """As `as_table`, with the weights or the name of their column."""
    if sample_weight is None:
        return as_table(data, reading, **form)
    from cse.data import frames

    if reading.transpose and is_frame(data):
        data, reading = frames.transposed(data, reading)
    if is_column := isinstance(sample_weight, str):
        data, reading, sample_weight = column_apart(data, reading, sample_weight, "weight")
    table = as_table(data, reading, **form)
    if is_frame(sample_weight) and sample_weight.shape[1] == 1:
        sample_weight = sample_weight.iloc[:, 0]
    if is_frame(sample_weight, "Series"):
        if is_frame(data) and not is_column:
            sample_weight = in_order_of(sample_weight, data.index, table, "sample_weight")
        codes = Reading(na_values=reading.na_values if is_column else None)
        name, sample_weight = sample_weight.name, _numbers(sample_weight, codes)
        is_also_variable = reading.columns is None and name in (columns := table.columns or ())
        if is_also_variable and np.array_equal(table.values[:, columns.index(name)], sample_weight):
            raise InputError(
                f"The weights are also the column {name!r} of the data, where they would be a variable. "
                "Give its name as sample_weight=, or leave it out with exclude=."
            )
    return replace(table, weights=row_weights(sample_weight, len(table.values)))


def _numbers(column: Any, reading: Reading) -> Array:
    from cse.data import frames

    try:
        weights = frames.numbers(column.to_frame(), reading)[:, 0]
    except InputError as error:
        raise InputError(f"sample_weight must hold numbers. {error}") from None
    for row in np.flatnonzero(np.isnan(weights))[:1]:
        where = place("row", row, frames.labels(column.index))
        raise InputError(f"sample_weight is missing at {where}. A weight of 0 leaves a row out.")
    return weights


def column_apart(data: Any, reading: Reading, name: Any, role: str) -> tuple[Any, Reading, Any]:
    """The rest of the table, the options for it, and the column that gives each row its `role`."""
    from cse.data import frames

    if isinstance(data, Table) and data.columns is not None:
        data, reading = data.frame(), replace(reading, as_given=True)
    if not is_frame(data):
        raise InputError(
            f"Each row's {role} is given as the column {name!r}, but the data has no column names. "
            f"Give a {role} for each row."
        )
    column = find_column(data.columns.tolist(), name)
    return frames.without_column(data, column), reading.without({str(name)}), data.iloc[:, column]


def are_counts(weights: Array | None) -> bool:
    return weights is not None and bool(np.all(weights == np.rint(weights)))


def counting_rows(table: Table, are_copies: bool) -> Table:
    """Without the rows of weight 0. Survey weights are scaled to add up to Kish's effective sample size."""
    if table.weights is None:
        return table
    if not table.weights.any():
        raise InputError("sample_weight is 0 in every row")
    table = table if table.weights.all() else table.subset(table.weights > 0)
    assert table.weights is not None
    weights = table.weights if are_copies else _effective(table.weights)
    return replace(table, weights=None if np.all(weights == 1) else weights)


def _effective(weights: Array) -> Array:
    shares = weights / weights.max()
    return shares * (shares.sum() / (shares @ shares))


def sample_size(design: Design) -> float:
    """The n of a regression, by the same rule as that of a table."""
    if design.weights is None or are_counts(design.weights):
        return design.total_weight
    return float(_effective(design.weights).sum())


class Copies:
    """What a resample draws: the rows, each listed as often as its weight if all the weights are whole."""

    def __init__(self, rows: int, weights: Array | None) -> None:
        self.row_count, self._weights = rows, weights if are_counts(weights) else None
        self.size = rows if self._weights is None else int(self._weights.sum())

    def require_few(self) -> None:
        if self.size > max(MOST_COPIES, self.row_count):
            raise InputError(
                f"Whole weights count as copies of a row, and {self.size:,} copies are too many to list; "
                f"the limit is {MOST_COPIES:,}. If they are survey weights, divide them by their mean."
            )

    @cached_property
    def rows(self) -> Array:
        """The row of each copy."""
        self.require_few()
        return np.arange(self.row_count).repeat(1 if self._weights is None else self._weights.astype(int))

    def of(self, rows: Array) -> Array:
        """The positions of all the copies of these rows."""
        if self._weights is None:
            return rows
        counts, ends = self._weights[rows].astype(int), self._weights.cumsum().astype(int)[rows]
        return np.repeat(ends - counts.cumsum(), counts) + np.arange(counts.sum())

    def drawn(self, positions: Array) -> tuple[Array, Array | None]:
        """The rows of these copies, and how many each has among them; or None if rows keep their weights."""
        if self._weights is None:
            return positions, None
        counts = np.bincount(self.rows[positions])
        return np.flatnonzero(counts), counts[counts > 0].astype(float)

    def take(self, table: Table, positions: Array) -> Table:
        rows, counts = self.drawn(positions)
        return table.take(rows) if counts is None else replace(table.take(rows), weights=counts)
