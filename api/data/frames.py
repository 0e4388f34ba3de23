"""Which columns of a DataFrame are variables, and which one names the rows."""

import re
from collections.abc import Collection, Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from cse.data.naming import Labels, place
from cse.data.reading import USUAL, Reading, number
from cse.data.reading import find_column as find_column
from cse.errors import InputError

YES_NO = {"no": 0.0, "n": 0.0, "false": 0.0, "f": 0.0, "nay": 0.0}
YES_NO |= {"yes": 1.0, "y": 1.0, "true": 1.0, "t": 1.0, "yea": 1.0}

UNNAMED = re.compile(r"\s*|Unnamed: \d+(\.\d+)?|\.\.\.\d+")
ID_NAME = re.compile(r"(?i:(.*[ _.-])?id|id[ _.-].*|row[ _.]?names?|#)|.*[a-z]I[Dd]")
# These could also name a variable, so they count only over a first column of distinct whole numbers.
LIKELY_ID_NAME = re.compile(
    r"(?i)(index|idx|row|name|obs|observation|sample|subject|participant|patient|respondent|case|record)"
    r"([ _.-]?(id|no|nr|number))?"
)
SHORTEST_COUNTER = 10
ROW_NAME_FIX = "If it names the rows, make it the index (set_index, or --index-col on the command line)"
IDENTIFIER_FIX = (
    f"{ROW_NAME_FIX}, or leave it out with exclude= (--exclude). "
    "If it is a variable, name it in columns= (--columns)."
)


def labels(index: pd.Index) -> Labels:
    """The labels of an axis, or None for pandas' default numbering."""
    if index.name is None and index.dtype.kind in "iu" and index.equals(pd.RangeIndex(len(index))):
        return None
    return tuple(index.tolist())


def without_column(frame: pd.DataFrame, position: int) -> pd.DataFrame:
    return frame.iloc[:, np.delete(np.arange(frame.shape[1]), position)]


def in_order_of(series: pd.Series, index: pd.Index) -> pd.Series:
    """`series` in the order of `index` when both hold the same labels, otherwise as it is."""
    if labels(series.index) is not None and index.is_unique and len(series) == len(index):
        return series.reindex(index) if index.isin(series.index).all() else series
    return series


def transposed(frame: pd.DataFrame, reading: Reading) -> tuple[pd.DataFrame, Reading]:
    """Samples in rows, and the options left. `exclude` may also name columns of the table as it is given."""
    names = set(map(str, labels(frame.columns) or ()))
    before = Reading(exclude=tuple(name for name in reading.exclude if str(name) in names))
    after = tuple(name for name in reading.exclude if str(name) not in names)
    frame = chosen(frame, before)
    return frame.T.infer_objects(), replace(reading, exclude=after, transpose=False)


def chosen(frame: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    """The variables, indexed by the rows' names. A column named in `columns` is a variable."""
    if reading.exclude:
        frame = frame.iloc[:, Reading(exclude=reading.exclude).positions(frame.columns.tolist())]
    if reading.columns is not None:
        left_out = set(map(str, reading.exclude))
        wanted = Reading(tuple(name for name in reading.columns if str(name) not in left_out))
        positions = wanted.positions(frame.columns.tolist())
        return frame.iloc[:, positions].set_axis(with_row_names(frame, set(frame.columns[positions])).index)
    frame = with_row_names(frame)
    columns = tuple(frame.columns.tolist())
    for j, name in enumerate(columns if len(columns) > 1 and len(frame) else ()):
        if _is_identifier(frame, j, name):
            problem = "has no name" if UNNAMED.fullmatch(str(name)) else "looks like an identifier"
            raise InputError(f"The data's {place('column', j, columns)} {problem}. {IDENTIFIER_FIX}")
    return frame


def with_row_names(frame: pd.DataFrame, keep: Collection[Hashable] = ()) -> pd.DataFrame:
    """`frame`, with the column that plainly names its rows, if there is one, as the index."""
    columns = frame.columns.tolist()
    if len(columns) < 2 or frame.empty or frame.index.name is not None or frame.index.dtype.kind not in "iu":
        return frame
    identifiers = [j for j, name in enumerate(columns) if name not in keep and _is_identifier(frame, j, name)]
    text = [j for j in _not_numeric(frame) if columns[j] not in keep]
    plain = text if len(text) == 1 else [j for j in text if j == 0 and len(frame) > 1]
    for j in identifiers + plain:
        if _names_rows(names := frame.iloc[:, j], j in identifiers):
            index = pd.Index(names.astype(np.int64) if names.dtype.kind == "f" else names)
            index = index.rename(None) if UNNAMED.fullmatch(str(index.name)) else index
            return without_column(frame, j).set_axis(index)
    return frame


def refuse_counter(frame: pd.DataFrame) -> None:
    """Refuse a first column that counts the rows, since its name does not say whether it is a variable."""
    if len(frame) < SHORTEST_COUNTER or frame.shape[1] < 2 or frame.iloc[:, 0].dtype.kind not in "iuf":
        return
    first = frame.iloc[:, 0].to_numpy(dtype=np.float64, na_value=np.nan)
    if first[0] in (0, 1) and np.array_equal(first, first[0] + np.arange(len(first))):
        raise InputError(
            f"The data's {place('column', 0, labels(frame.columns))} counts the rows. {IDENTIFIER_FIX}"
        )


def numbers(frame: pd.DataFrame, reading: Reading = USUAL, *, spins: bool = False) -> np.ndarray:
    """The cells as floats. With `spins`, no and yes become 0 and 1."""
    others = _not_numeric(frame)
    if not others:
        return reading.masked(frame.to_numpy(dtype=np.float64, na_value=np.nan))
    values = np.empty(frame.shape)
    numeric = np.delete(np.arange(frame.shape[1]), others)
    values[:, numeric] = reading.masked(frame.iloc[:, numeric].to_numpy(dtype=np.float64, na_value=np.nan))
    codes = {_code(code) for code in reading.na_values or ()}
    for j in others:
        column = frame.iloc[:, j]
        if codes:
            column = column.mask(np.array([_code(cell) in codes for cell in column], dtype=bool))
        values[:, j] = _converted(column, place("column", j, labels(frame.columns)), spins)
    return values


def _code(cell: object) -> float | str:
    return str(cell).strip() if (value := number(cell)) is None else value


def _not_numeric(frame: pd.DataFrame) -> list[int]:
    return [j for j, dtype in enumerate(frame.dtypes.tolist()) if dtype.kind not in "biuf"]


def _is_identifier(frame: pd.DataFrame, position: int, name: Hashable) -> bool:
    if not isinstance(name, str):
        return False
    if UNNAMED.fullmatch(name):
        return True
    if ID_NAME.fullmatch(name):
        column = frame.iloc[:, position]
        return column.dtype.kind != "f" or _is_whole(column.dropna())
    return position == 0 and bool(LIKELY_ID_NAME.fullmatch(name)) and _names_rows(frame.iloc[:, 0], True)


def _is_whole(column: pd.Series) -> bool:
    return bool(((column == column.round()) & (column.abs() < 2**53)).all())


def _names_rows(column: pd.Series, named_as_id: bool) -> bool:
    if column.dtype.kind in "bc" or column.hasnans:
        return False
    if column.dtype.kind == "O" and not all(isinstance(cell, Hashable) for cell in column):
        return False
    if not column.is_unique:
        return False
    if column.dtype.kind == "f":
        return _is_whole(column)
    # A column of numbers with a typing error must not pass for names.
    return named_as_id or all(number(cell) is None and _word(cell) not in ("yes", "no") for cell in column)


def _word(cell: object) -> str:
    return str(cell).strip().lower()


def _converted(column: pd.Series, where: str, spins: bool) -> list[float | None]:
    cells = [np.nan if absent else cell for cell, absent in zip(column.tolist(), column.isna().tolist())]
    values = [number(cell) for cell in cells]
    text = [i for i, value in enumerate(values) if value is None]
    if not text:
        return values
    found = f"{cells[text[0]]!r} at {place('row', text[0], labels(column.index))}"
    if len(text) < column.count():
        raise InputError(
            f"The data's {where} holds {found}, which is not a number. "
            "Correct it, or mark it as missing with na_values= (--na-values)."
        )
    words = {i: _word(cells[i]) for i in text}
    levels = sorted(set(words.values()))
    if spins and set(levels) <= YES_NO.keys():
        return [YES_NO[words[i]] if i in words else np.nan for i in range(len(cells))]
    if spins and len(levels) == 2:
        if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
            return column.cat.codes.where(column.notna()).tolist()
        return [levels.index(words[i]) if i in words else np.nan for i in range(len(cells))]
    raise InputError(
        f"The data's {where} is not {'two-valued' if spins else 'numeric'}: it holds {found}. "
        f"{ROW_NAME_FIX}. Otherwise code it as numbers, or leave it out with exclude= (--exclude)."
    )
