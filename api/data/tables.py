"""Samples in any container, as one checked table of floats."""

import sys
from collections.abc import Callable, Sized
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
from scipy.sparse import issparse

from cse.data import suspicions
from cse.data.columns import centre, extremes
from cse.data.naming import Names, listing, place, places
from cse.data.reading import USUAL, Reading
from cse.errors import InputError
from cse.runtime.inputs.routes import as_array


@dataclass(frozen=True, eq=False, slots=True)
class Table:
    """Samples in rows, with NaN for a missing value. `values` may be the caller's array: never write it."""

    values: np.ndarray
    columns: Names = None
    rows: Names = None
    spins: bool = False
    # The values that became -1 and +1 in each column.
    levels: np.ndarray | None = None
    # How much each row counts, if not once.
    weights: np.ndarray | None = None
    # Which columns were ordered categories, if they were read as ranks.
    ordered: np.ndarray | None = None
    # What a statistic has done to the rows already, such as taking log ratios.
    transform: Callable[[np.ndarray], np.ndarray] | None = None

    @property
    def total_weight(self) -> float:
        return len(self.values) if self.weights is None else float(self.weights.sum())

    def means(self) -> np.ndarray:
        return centre(self.values, ~np.isnan(self.values), self.weights)[1]

    def take(self, positions: np.ndarray) -> "Table":
        """The rows at these integer positions, such as a resample."""
        rows = None if self.rows is None else tuple(map(self.rows.__getitem__, positions.tolist()))
        weights = None if self.weights is None else self.weights[positions]
        return replace(self, values=self.values[positions], rows=rows, weights=weights)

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
    data: Any,
    reading: Reading = USUAL,
    *,
    spins: bool = False,
    ranked: bool = False,
    rows_are_input: bool = False,
    keeps_singles: bool = False,
) -> Table:
    """Check samples and convert them. A `Table` counts as checked already.

    `spins` recodes two-valued columns to -1 and +1. `ranked` says that only the order of values counts.
    `rows_are_input` says that the estimator takes the table itself, so that a symmetric one is no mistake.
    `keeps_singles` leaves an array in single precision, and puts short integers in it.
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
    if rows_are_input and issparse(data):
        data = as_array("the data", data)
    if is_frame(data):
        table = _from_frame(data, reading, spins, ranked)
    else:
        table = _from_array(data, reading, spins, ranked, keeps_singles)
    values = table.values
    if values.size == 0:
        raise InputError("The data is empty: it has {} rows and {} columns.".format(*values.shape))
    low, high = extremes(values)
    if np.isinf(low).any() or np.isinf(high).any():
        where = table.first_cell(np.isinf(values))
        raise InputError(
            f"The data is infinite at {where}. Correct the value, or mark it as missing with "
            "na_values= (--na-values)."
        )
    if not rows_are_input:
        suspicions.refuse_matrix(values, approximate=not reading.as_given)
    if not reading.as_given:
        with np.errstate(all="ignore"):
            if reading.columns is None and is_frame(data):
                suspicions.refuse_identifiers(values, table.columns)
            suspicions.refuse_summary_row(values, table.rows)
            if reading.na_values != ():
                suspicions.refuse_missing_codes(values, table.columns, low, high)
                if is_frame(data) and data.attrs:
                    from cse.data.frames import VALUE_LABELS

                    suspicions.refuse_codes_off_scale(values, table.columns, data.attrs.get(VALUE_LABELS, {}))
    return _as_spins(table) if spins else table


def two_valued(values: np.ndarray) -> np.ndarray:
    """Which columns hold exactly two values, missing ones aside."""
    low, high = extremes(values)
    return (low < high) & ~((low < values) & (values < high)).any(axis=0)


def is_frame(data: object, kind: str = "DataFrame") -> bool:
    # This must not import pandas, which is slow, and which another thread may be halfway through importing.
    return isinstance(data, getattr(sys.modules.get("pandas"), kind, ()))


def in_order_of(classes: Any, index: Any, table: Table, what: str = "the classes") -> Any:
    """A Series' labels for these rows. It goes by position only where one side has no names to match."""
    import pandas as pd

    from cse.data.frames import labels

    if classes.index.equals(index):
        return classes
    for rows in (index, pd.Index(table.rows or index)):
        if classes.index.is_unique and rows.isin(classes.index).all():
            if labels(classes.index) is None and len(classes) != len(rows) and labels(rows) is None:
                break
            return classes.reindex(rows)
    if labels(classes.index) is not None and table.rows is not None:
        absent = np.flatnonzero(~pd.Index(table.rows).isin(classes.index))
        problem = f"lacks {places('row', absent, table.rows)}" if absent.size else "repeats a row"
        raise InputError(
            f"The index of {what} {problem}. To match them by position, "
            f"pass {what.removeprefix('the ')}.to_numpy()."
        )
    return classes


def _from_frame(frame: Any, reading: Reading, spins: bool, ranked: bool) -> Table:
    from cse.data import frames

    if reading.transpose:
        frame, reading = frames.transposed(frame, reading)
    frame = frames.chosen(frame, reading)
    values = frames.numbers(frame, reading, spins=spins, ranked=ranked)
    ordered = np.array([frames.is_ordered(dtype) for dtype in frame.dtypes]) if ranked else None
    return Table(values, frames.labels(frame.columns), frames.labels(frame.index), ordered=ordered)


def _from_array(data: Any, reading: Reading, spins: bool, ranked: bool, keeps_singles: bool) -> Table:
    if isinstance(data, str | PathLike):
        raise InputError("The data is a path, not a table. Read it first, with cse.data.files.read_table.")
    if issparse(data):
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
    precision = np.float32 if keeps_singles and np.can_cast(array.dtype, np.float32) else np.float64
    cells = array.astype(precision, copy=False) if numeric else np.asarray(data, dtype=object)
    if type(data) is not np.ndarray and np.ma.isMaskedArray(data):
        cells = np.where(np.ma.getmaskarray(data), np.nan, cells)
    if numeric and reading.columns is None and not reading.exclude:
        return Table(reading.masked(cells.T if reading.transpose else cells))
    import pandas as pd

    # Chosen columns are named by their positions in the array.
    return _from_frame(pd.DataFrame(cells, copy=False), reading, spins, ranked)


def _uneven_rows(rows: Any) -> str:
    lengths = [len(row) if isinstance(row, Sized) else 1 for row in rows]
    for position, length in enumerate(lengths):
        if length != lengths[0]:
            return f"Row {position} of the data has {length} values, but row 0 has {lengths[0]}."
    return "The data must be one table, with a single number in each cell."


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
    return replace(table, values=recoded, spins=True, levels=np.array(extremes(values)))
