"""Samples in any container, as one checked table of floats."""

import sys
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np

from cse.data.naming import Labels, listing, place, places, refuse_repeated_columns
from cse.data.reading import USUAL, Reading, find_column
from cse.errors import InputError, suggestion


@dataclass(frozen=True, eq=False, slots=True)
class Table:
    """Samples in rows, with NaN for a missing value. `values` may be the caller's array: never write it."""

    values: np.ndarray
    columns: Labels = None
    rows: Labels = None
    spins: bool = False

    def take(self, positions: np.ndarray) -> "Table":
        """The rows at these integer positions, such as a resample."""
        rows = None if self.rows is None else tuple(map(self.rows.__getitem__, positions.tolist()))
        return Table(self.values.take(positions, axis=0), self.columns, rows, self.spins)

    def subset(self, chosen: np.ndarray) -> "Table":
        """The rows where `chosen` is true. Unnamed rows are named by their positions in this table."""
        positions = np.flatnonzero(chosen)
        part = self.take(positions)
        return replace(part, rows=tuple(positions.tolist())) if self.rows is None else part

    def frame(self) -> Any:
        import pandas as pd

        return pd.DataFrame(self.values, self.rows, self.columns and list(self.columns), copy=False)

    def first_cell(self, mask: np.ndarray) -> str:
        """Where `mask` is first true, for a message."""
        row, column = divmod(int(mask.argmax()), mask.shape[1])
        return f"{place('row', row, self.rows)}, {place('column', column, self.columns)}"


def as_table(
    data: Any, reading: Reading = USUAL, *, spins: bool = False, rows_are_input: bool = False
) -> Table:
    """Check samples and convert them. A `Table` counts as checked already.

    `spins` recodes two-valued columns to -1 and +1. `rows_are_input` says that the estimator takes the
    table itself, so that a symmetric one is no mistake.
    """
    if isinstance(data, Table) and reading != USUAL:
        data, reading = data.frame(), replace(reading, as_given=True)
    if isinstance(data, Table):
        if not spins or data.spins:
            return data
        if np.all((np.abs(data.values) == 1) | np.isnan(data.values)):
            # A resample of spins may hold a constant column, which recoding would refuse.
            return replace(data, spins=True)
        return _as_spins(data)
    if rows_are_input and hasattr(data, "toarray"):
        from cse.runtime.inputs.routes import as_array

        data = as_array("the data", data)
    table = (
        _from_frame(data, reading, spins, rows_are_input)
        if is_frame(data)
        else _from_array(data, reading, spins)
    )
    if table.values.size == 0:
        raise InputError("The data is empty: it has {} rows and {} columns.".format(*table.values.shape))
    infinite = np.isinf(table.values)
    if infinite.any():
        raise InputError(
            f"The data is infinite at {table.first_cell(infinite)}. Correct the value, or mark it as missing."
        )
    if not rows_are_input and is_symmetric(table.values):
        raise InputError(
            "The data is a square symmetric matrix, such as a covariance, and not samples in rows. "
            "Pass it as x, the first argument (--input on the command line)."
        )
    return _as_spins(table) if spins else table


def two_valued(values: np.ndarray) -> np.ndarray:
    """Which columns hold exactly two values, missing ones aside."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    return (low < high) & ~((low < values) & (values < high)).any(axis=0)


def split_classes(
    data: Any, classes: Any = None, reading: Reading = USUAL, *, spins: bool = False
) -> tuple[tuple[Hashable, ...], list[Table]]:
    """The names of the classes, and a table for each with the same columns in the same order.

    `data` is a list or dict of tables, or one table with `classes`: a column's name, or a label for each row.
    """
    if classes is not None:
        return _split_table(data, classes, reading, spins)
    if isinstance(data, Mapping):
        names, parts = tuple(data), list(data.values())
    elif isinstance(data, list | tuple) or (isinstance(data, np.ndarray) and data.ndim == 3):
        names, parts = tuple(range(len(data))), list(data)
    else:
        raise InputError(
            "This estimator takes several classes of samples. Give a list or dict of tables, or one table "
            "and its classes: the name of a column, or a label for each row."
        )
    if not parts:
        raise InputError("The data holds no classes.")
    tables = []
    for name, part in zip(names, parts):
        try:
            tables.append(as_table(part, reading, spins=spins))
        except InputError as error:
            raise InputError(f"Class {name!r}: {error}") from None
    first = next((k for k, table in enumerate(tables) if table.columns is not None), 0)
    return names, [_aligned(table, name, tables[first], names[first]) for name, table in zip(names, tables)]


def is_frame(data: Any) -> bool:
    pandas = sys.modules.get("pandas")
    # Another thread may be halfway through importing pandas.
    return isinstance(data, getattr(pandas, "DataFrame", ()))


def _from_frame(frame: Any, reading: Reading, spins: bool, rows_are_input: bool) -> Table:
    from cse.data import frames

    if reading.transpose:
        frame, reading = frames.transposed(frame, reading)
    frame = frames.chosen(frame, reading)
    if not rows_are_input and reading.columns is None and not reading.as_given:
        frames.refuse_counter(frame)
    values = frames.numbers(frame, reading, spins=spins)
    return Table(values, frames.labels(frame.columns), frames.labels(frame.index))


def _from_array(data: Any, reading: Reading, spins: bool) -> Table:
    if isinstance(data, str | PathLike):
        raise InputError("The data is a path, not a table. Read it first, with cse.data.files.read_table.")
    if hasattr(data, "toarray"):
        raise InputError("The data is a sparse matrix. Pass data.toarray().")
    try:
        array = np.asarray(data)
    except ValueError:
        raise InputError(_uneven_rows(data)) from None
    if array.ndim == 0:
        raise InputError(f"The data must be an array or a DataFrame, not {type(data).__name__}.")
    if array.ndim != 2:
        hint = " For a single variable, pass data.reshape(-1, 1)." if array.ndim == 1 else ""
        raise InputError(
            f"The data must be a table with samples in rows, but its shape is {array.shape}.{hint}"
        )
    if array.dtype.kind not in "biufOUT":
        raise InputError(f"The data must hold real numbers, not {array.dtype}.")
    numeric = array.dtype.kind in "biuf"
    cells = array.astype(np.float64, copy=False) if numeric else np.asarray(data, dtype=object)
    if type(data) is not np.ndarray and np.ma.isMaskedArray(data):
        cells = np.where(np.ma.getmaskarray(data), np.nan, cells)
    if numeric and reading.columns is None and not reading.exclude:
        return Table(reading.masked(cells.T if reading.transpose else cells))
    import pandas as pd

    # Chosen columns are named by their positions in the array.
    return _from_frame(pd.DataFrame(cells, copy=False), reading, spins, rows_are_input=True)


def _uneven_rows(rows: Any) -> str:
    lengths = [len(row) if hasattr(row, "__len__") else 1 for row in rows]
    for position, length in enumerate(lengths):
        if length != lengths[0]:
            return f"Row {position} of the data has {length} values, but row 0 has {lengths[0]}."
    return "The data must be one table, with a single number in each cell."


def is_symmetric(values: np.ndarray) -> bool:
    n, p = values.shape
    if n != p or p < 2:
        return False
    rounding = 1e-12 * np.fmin.reduce(np.abs(values.diagonal()), initial=np.finfo(float).max)
    return all(
        np.allclose(row, column, rtol=1e-6, atol=rounding, equal_nan=True)
        for row, column in zip(values, values.T)
    )


def _as_spins(table: Table) -> Table:
    values = table.values
    refused = np.flatnonzero(~two_valued(values))
    if refused.size:
        first = int(refused[0])
        levels = np.unique(values[~np.isnan(values[:, first]), first])
        found = listing([f"{level:g}" for level in levels]) or "no values"
        message = f"Spins take exactly two values, but {place('column', first, table.columns)} "
        message += f"is constant at {found}." if levels.size == 1 else f"holds {found}."
        if refused.size > 1:
            message += f" Also not two-valued: {places('column', refused[1:], table.columns)}."
        if levels.tolist() == [-1, 0, 1]:
            message += " If 0 means absent, give na_values=[0] (--na-values 0)."
        raise InputError(message)
    recoded = np.where(values == np.fmax.reduce(values), 1.0, -1.0)
    recoded[np.isnan(values)] = np.nan
    return replace(table, values=recoded, spins=True)


def _split_table(
    data: Any, classes: Any, reading: Reading, spins: bool
) -> tuple[tuple[Hashable, ...], list[Table]]:
    import pandas as pd

    from cse.data import frames

    if reading.transpose and is_frame(data):
        data, reading = frames.transposed(data, reading)
    if not pd.api.types.is_list_like(classes):
        if isinstance(data, Table) and data.columns is not None:
            data = data.frame()
        if not is_frame(data):
            raise InputError(
                f"The classes are given as the column {classes!r}, but the data has no column names. "
                "Give a label for each row."
            )
        column = find_column(data.columns.tolist(), classes)
        # The options may list the column of classes too.
        columns, exclude = (
            names and tuple(name for name in names if str(name) != str(classes))
            for names in (reading.columns, reading.exclude)
        )
        reading = replace(reading, columns=columns, exclude=exclude or ())
        data, classes = frames.without_column(data, column), data.iloc[:, column]
    elif isinstance(classes, pd.Series) and is_frame(data):
        classes = frames.in_order_of(classes, data.index)
    table = as_table(data, reading, spins=spins)
    labels = np.asarray(classes, dtype=object)
    if labels.shape != (len(table.values),):
        raise InputError(
            f"The classes need one label for each of {len(table.values)} rows, but have shape {labels.shape}."
        )
    codes, names = pd.factorize(labels)
    if (codes < 0).any():
        raise InputError(f"The class is missing for {places('row', np.flatnonzero(codes < 0), table.rows)}.")
    return tuple(names.tolist()), [table.subset(codes == k) for k in range(len(names))]


def _aligned(table: Table, name: Hashable, model: Table, model_name: Hashable) -> Table:
    """`table` with the columns of `model`, matched by label, or by position where it has no labels."""
    if table.columns is not None and model.columns is not None and table.columns != model.columns:
        refuse_repeated_columns(table.columns)
        refuse_repeated_columns(model.columns)
        positions = {column: j for j, column in enumerate(table.columns)}
        wanted = set(model.columns)
        spare = [column for column in table.columns if column not in wanted]
        for column in model.columns:
            if column not in positions:
                hint = f" {suggestion(str(column), map(str, spare))}" if spare else ""
                raise InputError(f"Class {name!r} lacks the column {column!r} of class {model_name!r}.{hint}")
        if spare:
            raise InputError(f"Class {model_name!r} lacks the column {spare[0]!r} of class {name!r}.")
        table = replace(table, values=table.values[:, [positions[column] for column in model.columns]])
    if table.values.shape[1] != model.values.shape[1]:
        raise InputError(
            f"Class {name!r} has {table.values.shape[1]} columns, "
            f"but class {model_name!r} has {model.values.shape[1]}."
        )
    return replace(table, columns=model.columns)
