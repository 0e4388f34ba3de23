"""One table as the columns of a regression, and new rows read in the same way."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from cse.data.naming import Names, place
from cse.data.reading import Reading, find_columns
from cse.data.tables import Table, as_table, is_frame
from cse.errors import InputError
from cse.runtime.core.arrays import Array
from cse.runtime.inputs.designs import in_place


@dataclass(frozen=True)
class Schema:
    """How a regression read its table. `width` counts all the columns of an array that had some picked."""

    columns: Names = None
    statistic: str | None = None
    response: Any = None
    classes: Names = None
    # The column or columns that held the offset.
    offset: Any = None
    na_values: Names = None
    # For spins, the values that became -1 and +1 in each column.
    levels: Array | None = None
    width: int | None = None

    def read(self, rows: Any, count: int) -> Any:
        """New rows as a matrix with the `count` columns of the design."""
        reading, spins = Reading(na_values=self.na_values), self.levels is not None
        if is_frame(rows):
            from cse.data import frames

            if self.columns and (frames.labels(rows.columns) or set(self.columns) <= set(rows.columns)):
                rows = rows.iloc[:, self._places(rows.columns.tolist())]
            elif rows.shape[1] != count:
                rows = frames.with_row_names(rows)
            matrix: Any = frame_values(rows) if self.na_values is None else None
            matrix = frames.numbers(rows, reading, spins=spins) if matrix is None else matrix
        else:
            matrix = _masked(in_place("the new rows", rows), reading)
            if matrix.ndim != 2:
                raise InputError(
                    f"The new rows must be a table, but their shape is {matrix.shape}. "
                    "For a single row, pass row.reshape(1, -1) or table.iloc[[i]]."
                )
            if self.columns and matrix.shape[1] == self.width:
                matrix = matrix[:, list(self.columns)]
        if matrix.shape[1] != count:
            raise InputError(f"The new rows have {matrix.shape[1]} columns, but the design had {count}.")
        return self._spins(matrix.toarray() if issparse(matrix) else matrix) if spins else matrix

    def _places(self, names: list[Hashable]) -> Any:
        assert self.columns
        if tuple(names) == self.columns:
            return slice(None)
        try:
            places = find_columns(names, list(dict.fromkeys(self.columns)))
        except InputError as error:
            raise InputError(f"The new rows lack a column of the design. {error}") from None
        if [str(names[j]) for j in places] != list(map(str, self.columns)):
            raise InputError("Some columns share a name, so the new rows cannot be matched by name.")
        return places

    def _spins(self, values: Array) -> Array:
        assert self.levels is not None
        low, high = self.levels
        for row, j in np.argwhere((values != low) & (values != high))[:1]:
            raise InputError(
                f"The new rows hold {values[row, j]:g} at row {row}, {place('column', j, self.columns)}, "
                f"whose two values were {low[j]:g} and {high[j]:g}."
            )
        return np.where(values == high, 1.0, -1.0)


def frame_values(frame: Any) -> Any:
    """A DataFrame of numbers as an array, not copied if it has one type, or as a sparse matrix. Else None."""
    kinds = set(frame.dtypes)
    if all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in kinds):
        return frame.to_numpy(np.result_type(np.float32, *kinds))
    return in_place("the data", frame.sparse.to_coo()) if _is_sparse(frame) else None


def _is_sparse(frame: Any) -> bool:
    import pandas as pd

    kinds = set(frame.dtypes)
    return bool(kinds) and all(
        isinstance(kind, pd.SparseDtype) and kind == pd.SparseDtype(kind.subtype, kind.subtype.type(0))
        for kind in kinds
    )


def names_columns(value: Any, columns: Any, rows: int) -> bool:
    """Whether `value` is the name of a column or a list of names, and not a value for each row."""
    if isinstance(value, list | tuple) or is_frame(value, "Index"):
        if not len(value) or not all(isinstance(item, str | int) for item in value):
            return False
        are_known = len(set(value)) == len(value) and set(map(str, value)) <= set(map(str, columns))
        return (
            (are_known or len(value) != rows)
            if isinstance(value[0], str)
            else are_known and len(value) != rows
        )
    return isinstance(value, str | int | np.integer) and not isinstance(value, bool)


def split(data: Any, named: Mapping[str, Any], reading: Reading, spins: bool) -> tuple[Table, dict[str, Any]]:
    """The rest of the table, and a Series or DataFrame for each of `named`. A sparse table stays sparse."""
    if issparse(data) and spins:
        data = data.toarray()
    if isinstance(data, Table) and named:
        data, reading = data.frame(), replace(reading, as_given=True)
    if not (named or issparse(data) or is_frame(data)):
        return as_table(data, reading, spins=spins, rows_are_input=True, keeps_singles=not spins), {}
    import pandas as pd

    from cse.data import frames

    if issparse(data):
        data = in_place("the data", data)
    elif not is_frame(data):
        data = pd.DataFrame(data, copy=False)
    columns = list(range(data.shape[1])) if issparse(data) else data.columns.tolist()
    taken = {}
    used: list[int] = []
    for role, value in named.items():
        is_one = np.ndim(value) == 0
        try:
            places = find_columns(columns, [value] if is_one else list(value))
        except InputError as error:
            raise InputError(f"{role}: {error}") from None
        if len(places) != np.size(value):
            raise InputError(f"{role}: several columns have the name {value!r}. Give each its own name.")
        part = (
            pd.DataFrame(data[:, places].toarray(), columns=places)
            if issparse(data)
            else data.iloc[:, places]
        )
        taken[role], used = part.iloc[:, 0] if is_one else part, used + places
    reading = reading.without({str(columns[j]) for j in used})
    if issparse(data):
        kept = range(len(columns)) if reading.columns is None else find_columns(columns, reading.columns)
        dropped = {*used, *find_columns(columns, reading.exclude)}
        kept = [j for j in kept if j not in dropped]
        names = None if kept == columns else tuple(kept)
        return Table(_masked(data if names is None else data[:, kept], reading), names), taken
    rest = frames.without_column(data, used) if used else data
    if not spins and _is_sparse(rest):
        rest = frames.chosen(rest, reading)
        values = _masked(frame_values(rest), reading)
        return Table(values, tuple(rest.columns), frames.labels(rest.index)), taken
    table = as_table(rest, reading, spins=spins, rows_are_input=True)
    if not used:
        return table, taken
    return replace(table, columns=table.columns or tuple(range(table.values.shape[1]))), taken


def _masked(matrix: Any, reading: Reading) -> Any:
    if not reading.na_values:
        return matrix
    if not issparse(matrix):
        return reading.masked(matrix)
    if np.isnan(reading.masked(np.zeros(1))).any():
        raise InputError("0 cannot mean missing in a sparse matrix.")
    return type(matrix)((reading.masked(matrix.data), matrix.indices, matrix.indptr), matrix.shape)


def incomplete(values: Any) -> Array:
    """Which rows have a missing value."""
    rows = np.zeros(values.shape[0], bool)
    if issparse(values):
        rows[values.indices[np.isnan(values.data)]] = True
    elif np.isnan(values.min(initial=0)):
        rows = np.isnan(values.reshape(len(values), -1).min(axis=1))
    return rows
