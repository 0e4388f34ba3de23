"""Which columns of a DataFrame are variables, and which one names the rows."""

import re
from collections.abc import Collection, Hashable, Sequence
from difflib import get_close_matches

import numpy as np
import pandas as pd

from cse.data.naming import Labels, listing, place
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


def labels(index: pd.Index) -> Labels:
    """The labels of an axis, or None for pandas' default numbering."""
    if index.name is None and index.dtype.kind in "iu" and index.equals(pd.RangeIndex(len(index))):
        return None
    return tuple(index.tolist())


def find_column(columns: Sequence[Hashable], name: Hashable) -> int:
    if name in columns:
        return columns.index(name)
    nearest = get_close_matches(str(name), [str(column) for column in columns], n=1)
    known = f"The columns are {listing([repr(column) for column in columns])}."
    raise InputError(f"There is no column {name!r}. {f'Did you mean {nearest[0]!r}?' if nearest else known}")


def without_column(frame: pd.DataFrame, position: int) -> pd.DataFrame:
    return frame.iloc[:, np.delete(np.arange(frame.shape[1]), position)]


def in_order_of(series: pd.Series, index: pd.Index) -> pd.Series:
    """`series` in the order of `index` when both hold the same labels, otherwise as it is."""
    if labels(series.index) is not None and index.is_unique and len(series) == len(index):
        return series.reindex(index) if index.isin(series.index).all() else series
    return series


def with_row_names(frame: pd.DataFrame, keep: Collection[Hashable] = ()) -> pd.DataFrame:
    """`frame`, with the column that plainly names its rows as the index. Any other ID column is refused."""
    columns = tuple(frame.columns.tolist())
    if len(columns) < 2 or frame.empty:
        return frame
    free = [j for j, name in enumerate(columns) if name not in keep]
    identifiers = [j for j in free if _is_identifier(frame, j, columns[j])]
    if frame.index.name is None and frame.index.dtype.kind in "iu":
        text = [j for j in _not_numeric(frame) if columns[j] not in keep]
        plain = text if len(text) == 1 else [j for j in text if j == 0 and len(frame) > 1]
        chosen = next((j for j in identifiers + plain if _names_rows(frame.iloc[:, j], j in identifiers)), -1)
        if chosen >= 0:
            identifiers = [j for j in identifiers if j != chosen]
            names = frame.iloc[:, chosen]
            index = pd.Index(names.astype(np.int64) if names.dtype.kind == "f" else names)
            index = index.rename(None) if UNNAMED.fullmatch(str(index.name)) else index
            frame = without_column(frame, chosen).set_axis(index)
    if identifiers:
        j = identifiers[0]
        problem = "has no name" if UNNAMED.fullmatch(str(columns[j])) else "looks like an identifier"
        raise InputError(
            f"The data's {place('column', j, columns)} {problem}. {ROW_NAME_FIX}. "
            "If it is a variable, rename it; otherwise remove it."
        )
    return frame


def require_variables(frame: pd.DataFrame) -> None:
    """Refuse names, identifiers and text, for a caller that takes every column as a variable."""
    if (kept := with_row_names(frame)) is not frame:
        j = int(frame.columns.isin(kept.columns).argmin())
        raise InputError(
            f"The data's {place('column', j, labels(frame.columns))} names the rows. Make it the index "
            "(set_index) or remove it. If it is a variable, rename it."
        )
    for j in _not_numeric(frame):
        _converted(frame, j, spins=False)


def refuse_counter(frame: pd.DataFrame) -> None:
    """Refuse a first column that counts the rows, since its name does not say whether it is a variable."""
    if len(frame) < SHORTEST_COUNTER or frame.shape[1] < 2 or frame.iloc[:, 0].dtype.kind not in "iuf":
        return
    first = frame.iloc[:, 0].to_numpy(dtype=np.float64, na_value=np.nan)
    if first[0] in (0, 1) and np.array_equal(first, first[0] + np.arange(len(first))):
        raise InputError(
            f"The data's {place('column', 0, labels(frame.columns))} counts the rows. {ROW_NAME_FIX}. "
            "If it is a variable, move it from the first position."
        )


def numbers(frame: pd.DataFrame, *, spins: bool = False) -> np.ndarray:
    """The cells as floats. With `spins`, no and yes become 0 and 1."""
    others = _not_numeric(frame)
    if not others:
        return frame.to_numpy(dtype=np.float64, na_value=np.nan)
    values = np.empty(frame.shape)
    numeric = np.delete(np.arange(frame.shape[1]), others)
    values[:, numeric] = frame.iloc[:, numeric].to_numpy(dtype=np.float64, na_value=np.nan)
    for j in others:
        values[:, j] = _converted(frame, j, spins)
    return values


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
    return named_as_id or all(_number(cell) is None and _word(cell) not in ("yes", "no") for cell in column)


def _number(cell: object) -> float | None:
    if isinstance(cell, complex) or (isinstance(cell, str) and "_" in cell):
        return None
    try:
        return float(cell)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return None


def _word(cell: object) -> str:
    return str(cell).strip().lower()


def _converted(frame: pd.DataFrame, position: int, spins: bool) -> list[float | None]:
    column = frame.iloc[:, position]
    cells = [np.nan if absent else cell for cell, absent in zip(column.tolist(), column.isna().tolist())]
    values = [_number(cell) for cell in cells]
    text = [i for i, value in enumerate(values) if value is None]
    if not text:
        return values
    where = place("column", position, labels(frame.columns))
    found = f"{cells[text[0]]!r} at {place('row', text[0], labels(frame.index))}"
    if len(text) < column.count():
        raise InputError(
            f"The data's {where} holds {found}, which is not a number. Correct it, or mark it as missing."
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
        f"{ROW_NAME_FIX}. Otherwise code it as numbers or remove it."
    )
