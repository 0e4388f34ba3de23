"""Which columns of a DataFrame are variables, and which one names the rows."""

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from cse.data.cells import ID_NAME, YES_NO, number
from cse.data.naming import Names, listing, place
from cse.data.reading import USUAL, Reading, find_columns
from cse.data.suspicions import ROW_NAME_FIX, identifier_error
from cse.errors import InputError

UNNAMED = re.compile(r"\s*|Unnamed: \d+(\.\d+)?|\.\.\.\d+")
# These could also name a variable, so they count only over a first column of distinct integers.
SAMPLE_NAME = re.compile(
    r"(?i)(index|idx|row|name|obs|observation|sample|subject|participant|patient|respondent|case|record)"
    r"([ _.-]?(id|no|nr|number))?"
)
DURATION = re.compile(
    r"(?i)-?(\d+ days?,? \+?)?\d+(:\d\d)+([.,]\d+)?|([\d.]+ ?(ms|s|sec|min|h|hours?|days?) ?)+"
)
# The keys in `attrs` under which pandas.read_spss keeps a file's labels.
VALUE_LABELS, VARIABLE_LABELS = "variable_value_labels", "column_names_to_labels"


def with_value_labels(column: pd.Series) -> pd.Series:
    """Codes that a file has labelled, as ordered categories. Codes with one label stay apart."""
    names = column.attrs.get(VALUE_LABELS, {}).get(column.name)
    if not names or is_ordered(column.dtype):
        return column
    coded = _with_codes(column, names).convert_dtypes().astype("category").cat.as_ordered()
    named = [names.get(code, code) for code in coded.cat.categories.tolist()]
    return coded.cat.rename_categories(named) if len(set(named)) == len(named) else coded


def _with_codes(column: pd.Series, names: Mapping[Any, str]) -> pd.Series:
    """pandas.read_spss puts labels in place of codes, in alphabetical order. This undoes it."""
    codes = {name: code for code, name in names.items()}
    if not codes or len(codes) < len(names) or column.dtype != "category" or is_ordered(column.dtype):
        return column
    return column.astype(object).map(lambda cell: codes.get(cell, cell))


def labels(index: pd.Index) -> Names:
    """The labels of an axis, or None for pandas' default numbering."""
    if index.name is None and index.dtype.kind in "iu" and index.equals(pd.RangeIndex(len(index))):
        return None
    return tuple(index.tolist())


def is_ordered(dtype: object) -> bool:
    return isinstance(dtype, pd.CategoricalDtype) and bool(dtype.ordered)


def without_column(frame: pd.DataFrame, position: int | list[int]) -> pd.DataFrame:
    return frame.iloc[:, np.delete(np.arange(frame.shape[1]), position)]


def transposed(frame: pd.DataFrame, reading: Reading) -> tuple[pd.DataFrame, Reading]:
    """Samples in rows, and the options left. `exclude` may also name columns of the table as it is given."""
    names = set(map(str, labels(frame.columns) or ()))
    before = Reading(exclude=tuple(name for name in reading.exclude if str(name) in names))
    after = tuple(name for name in reading.exclude if str(name) not in names)
    frame = chosen(frame, before)
    for j in text if len(text := _not_numeric(frame)) < frame.shape[1] / 2 and len(frame) > 1 else ():
        codes, cells = {code(each) for each in reading.na_values or ()}, frame.iloc[:, j].dropna().tolist()
        if cells and all(isinstance(c, str) and number(c) is None and code(c) not in codes for c in cells):
            raise InputError(
                f"The data's {place('column', j, labels(frame.columns))} holds text, "
                "so it is no sample. Leave it out with exclude= (--exclude)."
            )
    return frame.T.infer_objects(), replace(reading, exclude=after, transpose=False)


def chosen(frame: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    """The variables, indexed by the rows' names. A column named in `columns` is a variable."""
    if reading.exclude:
        frame = without_column(frame, find_columns(frame.columns.tolist(), reading.exclude))
    if reading.columns is not None:
        wanted = reading.without(set(map(str, reading.exclude))).columns or ()
        positions = find_columns(frame.columns.tolist(), wanted)
        if len(set(positions)) < len(positions):
            raise InputError("columns= (--columns) names a column twice.")
        return frame.iloc[:, positions].set_axis(with_row_names(frame, set(frame.columns[positions])).index)
    frame = with_row_names(frame)
    columns = tuple(frame.columns.tolist())
    for j in _suspects(columns) if len(columns) > 1 and len(frame) else ():
        if _is_identifier(frame, j, name := columns[j]):
            problem = "has no name" if UNNAMED.fullmatch(str(name)) else "looks like an identifier"
            raise identifier_error(j, columns, problem)
    return frame


def with_row_names(frame: pd.DataFrame, keep: Collection[Hashable] = ()) -> pd.DataFrame:
    """`frame`, with the column that plainly names its rows, if there is one, as the index."""
    columns = tuple(frame.columns.tolist())
    if len(columns) < 2 or frame.empty or frame.index.name is not None or frame.index.dtype.kind not in "iu":
        return frame
    identifiers = [
        j for j in _suspects(columns) if columns[j] not in keep and _is_identifier(frame, j, columns[j])
    ]
    text = [j for j in _not_numeric(frame) if columns[j] not in keep and frame.dtypes.iloc[j].kind != "m"]
    plain = text if len(text) == 1 else [j for j in text if j == 0 and len(frame) > 1]
    for j in identifiers + plain:
        if _names_rows(names := frame.iloc[:, j], j in identifiers):
            index = pd.Index(names.astype(np.int64) if names.dtype.kind == "f" else names)
            index = index.rename(None) if UNNAMED.fullmatch(str(index.name)) else index
            return without_column(frame, j).set_axis(index)
    return frame


def numbers(
    frame: pd.DataFrame, reading: Reading = USUAL, *, spins: bool = False, ranked: bool = False
) -> np.ndarray:
    """The cells as floats, and durations in seconds.

    With `spins` or `ranked`, no and yes become 0 and 1, and ordered categories become their places.
    """
    others = _not_numeric(frame)
    if not others:
        return reading.masked(frame.to_numpy(dtype=np.float64, na_value=np.nan))
    values = np.empty(frame.shape)
    numeric = np.delete(np.arange(frame.shape[1]), others)
    values[:, numeric] = reading.masked(frame.iloc[:, numeric].to_numpy(dtype=np.float64, na_value=np.nan))
    codes = {code(each) for each in reading.na_values or ()}
    names, shared = labels(frame.columns), _shared_words(frame, codes) if spins and not len(numeric) else []
    # pandas would copy the attrs for each column.
    value_labels, frame = frame.attrs.get(VALUE_LABELS, {}), pd.DataFrame(frame)
    for j in others:
        column = _with_codes(frame.iloc[:, j], value_labels.get(frame.columns[j], {}))
        if codes:
            column = column.mask(np.array([code(cell) in codes for cell in column], dtype=bool))
        if (spins or ranked) and is_ordered(column.dtype):
            values[:, j] = column.cat.codes.where(column.notna())
        else:
            values[:, j] = _converted(column, place("column", j, names), spins, ranked, shared)
    return values


def _shared_words(frame: pd.DataFrame, codes: Collection[float | str]) -> list[str]:
    """The two words that fill the table, if it holds nothing else. Swapping them would change no edge."""
    cells = frame.to_numpy(dtype=object).ravel()
    found = set(map(str, cells[pd.notna(cells)]))
    words = sorted({word(cell) for cell in found if code(cell) not in codes})
    return words if len(words) == 2 else []


def code(cell: object) -> float | str:
    return str(cell).strip() if (value := number(cell)) is None else value


def _not_numeric(frame: pd.DataFrame) -> list[int]:
    return [j for j, dtype in enumerate(frame.dtypes.tolist()) if dtype.kind not in "biuf"]


@lru_cache(maxsize=2)
def _suspects(columns: tuple[Hashable, ...]) -> tuple[int, ...]:
    """The only columns that could be identifiers. Thousands of names are slow to read twice."""
    names = ((j, name) for j, name in enumerate(columns) if isinstance(name, str))
    return tuple(j for j, name in names if j == 0 or UNNAMED.fullmatch(name) or ID_NAME.fullmatch(name))


def _is_identifier(frame: pd.DataFrame, position: int, name: Hashable) -> bool:
    if not isinstance(name, str):
        return False
    if UNNAMED.fullmatch(name):
        return True
    if not ID_NAME.fullmatch(name):
        first = frame.iloc[:, 0] if position == 0 and SAMPLE_NAME.fullmatch(name) else None
        return first is not None and first.dtype.kind in "iuf" and _names_rows(first, named_as_id=True)
    column = frame.iloc[:, position]
    return column.dtype.kind != "f" or _is_whole(column.dropna())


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
    if not named_as_id and all(
        isinstance(cell, timedelta) or DURATION.fullmatch(str(cell)) for cell in column
    ):
        return False
    # A column of numbers with a typing error must not pass for names.
    return named_as_id or all(number(cell) is None and word(cell) not in ("yes", "no") for cell in column)


def word(cell: object) -> str:
    return str(cell).strip().lower()


def _converted(
    column: pd.Series, where: str, spins: bool, ranked: bool, shared: Sequence[str]
) -> list[float | None]:
    cells = [np.nan if absent else cell for cell, absent in zip(column.tolist(), column.isna().tolist())]
    values = [cell.total_seconds() if isinstance(cell, timedelta) else number(cell) for cell in cells]
    text = [i for i, value in enumerate(values) if value is None]
    if not text:
        return values
    found = f"{cells[text[0]]!r} at {place('row', text[0], labels(column.index))}"
    if len(text) < column.count():
        raise InputError(
            f"The data's {where} holds {found}, which is not a number. "
            "Correct it, or mark it as missing with na_values= (--na-values)."
        )
    words = {i: word(cells[i]) for i in text}
    levels = sorted(set(words.values()))
    if (spins or ranked) and set(levels) <= YES_NO.keys():
        return [YES_NO[words[i]] if i in words else np.nan for i in range(len(cells))]
    if shared:
        return [shared.index(words[i]) if i in words else np.nan for i in range(len(cells))]
    if spins and len(levels) == 2:
        raise InputError(
            f"The data's {where} holds {listing([repr(level) for level in levels])}, and which of them is +1 "
            "decides the sign of its edges. Code it as 0 and 1, as no and yes, or as an ordered category."
        )
    if is_ordered(column.dtype):
        raise InputError(
            f"The data's {where} holds ordered categories, which have ranks but no values. Code it as "
            'numbers, or use statistic="polychoric" or "spearman" (--statistic).'
        )
    coding = "numbers or as ordered categories" if ranked else "numbers"
    raise InputError(
        f"The data's {where} is not {'two-valued' if spins else 'numeric'}: it holds {found}. "
        f"{ROW_NAME_FIX}. Otherwise code it as {coding}, or leave it out with exclude= (--exclude)."
    )
