"""Reading tables, matrices and vectors from CSV, TSV, Excel, Parquet, NumPy, SPSS, Stata and SAS files."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd
import scipy.sparse

from cse.data import cell_grids, cells, frames, half_matrices
from cse.data.naming import only_count, unique
from cse.data.packages import PACKAGES, read_package_file
from cse.data.reading import find_column, find_columns
from cse.errors import InputError, suggestion

EXCEL = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
NUMPY = (".npy", ".npz")
COMPRESSED: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
# A larger .npy file is mapped into memory, not read.
READ_BYTES = 1 << 21
DELIMITER_NAMES = {"\\t": "\t", "tab": "\t", "space": " "}


@dataclass(frozen=True)
class FileOptions:
    """An option left at None is worked out from the file."""

    # These two take a name, or a position from 0.
    index_col: str | int | None = None
    sheet: str | int | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    # These columns stay as they are written, and never become the row names.
    keep: Collection[str] = ()
    # If false, a column under a heading stays a column, for `columns=` and `exclude=` to name.
    row_names: bool = True
    # Samples are in columns, so a row may hold words. The table is not turned.
    transposed: bool = False
    # The values are evenly spaced, so a line that is skipped would move all that follow it.
    series: bool = False
    # A symmetric matrix may be given as one triangle, and without its diagonal if it may hold correlations.
    symmetric: bool = False
    correlations: bool = False


def read_table(
    path: str | PathLike[str], *, sparse: bool = False, **options: Any
) -> pd.DataFrame | np.ndarray:
    """Read samples in rows, with `FileOptions`: a DataFrame, or an array if the file has no labels.

    With `sparse`, it may be a SciPy sparse matrix.
    """
    with _reading(path):
        data = _read(Path(path), FileOptions(**options))
        if scipy.sparse.issparse(data) and not sparse:
            raise InputError("The file holds a SciPy sparse matrix. Save samples as a dense array.")
        return data


def read_array(path: str | PathLike[str], ndim: int, *, numeric: bool = False, **options: Any) -> Any:
    """Read an input or a parameter with `ndim` axes, with `FileOptions`.

    The result is a DataFrame, a Series, an array or a SciPy sparse matrix. A vector may hold text,
    as a partition does, unless it must be `numeric`.
    """
    with _reading(path):
        data: Any = _read(Path(path), FileOptions(**options), vector=ndim == 1)
        if ndim == 1 and scipy.sparse.issparse(data) and (data.ndim == 1 or 1 in data.shape):
            data = data.toarray()
        if ndim == 1 and data.ndim == 2 and 1 in data.shape:
            return _vector(_as_floats(data) if numeric and isinstance(data, pd.DataFrame) else data)
        if data.ndim != ndim:
            wanted = {1: "one column or one row", 2: "a matrix"}.get(ndim, f"{ndim} axes, in a .npy file")
            fix = " If a column holds names, give --index-col." if ndim == 1 and data.ndim == 2 else ""
            raise InputError(f"Expected {wanted}, but found the shape {data.shape}.{fix}")
        return _matrix(data, options.get("symmetric", False)) if isinstance(data, pd.DataFrame) else data


@contextmanager
def _reading(path: str | PathLike[str]) -> Iterator[None]:
    """Turn each way in which reading fails into an InputError that names the file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except ImportError as error:
        raise InputError(
            f"Cannot read {path}: a package is missing. For .xlsx and Parquet, run "
            f"pip install 'cse-lang[tables]'. {str(error).splitlines()[0]}"
        ) from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error


@contextmanager
def _decoding(kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, KeyError, EOFError, SyntaxError, BadZipFile, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"The file is damaged, or is not {kind}.") from error


def _read(path: Path, options: FileOptions, vector: bool = False) -> pd.DataFrame | np.ndarray:
    suffix = path.suffix.lower()
    if options.decimal not in (None, ".", ","):
        raise InputError(f"The decimal mark is '.' or ',', not {options.decimal!r}.")
    if options.sheet is not None and suffix not in EXCEL:
        raise InputError("Only an Excel file has sheets. Leave out --sheet.")
    if suffix in PACKAGES:
        frame = read_package_file(path)
        find_columns(frame.columns.tolist(), list(options.keep))
        # As in a text file, whole numbers that label rows have no decimal point.
        return _indexed(
            frame.assign(**{name: frame[name].convert_dtypes() for name in options.keep}), options
        )
    if suffix in NUMPY + PARQUET:
        data = _read_numpy(path, options) if suffix in NUMPY else _read_parquet(path)
        if scipy.sparse.issparse(data):
            if options.index_col is not None:
                raise InputError("A SciPy sparse matrix has no column of names. Leave out --index-col.")
            return data
        if isinstance(data, np.ndarray) and (options.index_col is None or data.ndim != 2):
            return data
        return _indexed(pd.DataFrame(data), options)
    delimiter = None
    if suffix in EXCEL:
        rows = _sheet_rows(path, options.sheet, options.decimal)
    else:
        delimiter = DELIMITER_NAMES.get(options.delimiter or "", options.delimiter)
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise InputError(f"The delimiter is one character, 'tab' or 'space', not {delimiter!r}.")
        rows, delimiter = cell_grids.split_text(_read_text(path), delimiter, options.decimal)
    if options.symmetric:
        matrix = half_matrices.mirrored(rows, delimiter, options.decimal, options.correlations)
        if matrix is not None:
            return matrix
    header = options.header
    if vector and header is None and sum(any(row) for _, row in rows) == 1:
        header = False
    grid = cell_grids.find_table(rows, header)
    if options.series:
        cell_grids.refuse_blank_lines(grid)
    if grid.names is not None and not options.transposed:
        cell_grids.refuse_second_header(grid)
    if vector or options.symmetric or options.transposed:
        # These rows are not samples, so gaps are not counted.
        grid = replace(grid, numbers=list(range(len(grid.lines))))
    return _parse(grid, options, delimiter)


def _read_text(path: Path) -> str:
    from bs4.dammit import UnicodeDammit

    content, suffix = path.read_bytes(), path.suffix.lower()
    with _decoding(f"a {suffix} file"):
        if suffix in COMPRESSED:
            content = COMPRESSED[suffix].decompress(content)
        elif suffix == ".zip":
            content = _only_member(ZipFile(path))
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup if content else ""
    if text is None or "\0" in text.partition("\n")[0]:
        raise InputError("The file is not text. Save it as CSV, or end its name as its format requires.")
    return text


def _only_member(archive: ZipFile) -> bytes:
    with archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX/" not in name]
        if len(names) != 1:
            raise InputError(f"The archive holds {len(names)} files. Unpack it, and name the table's file.")
        try:
            return archive.read(names[0])
        except RuntimeError as error:  # a password, or an unknown method
            raise InputError(f"Cannot unpack it: {error}.") from error


def _read_numpy(path: Path, options: FileOptions) -> pd.DataFrame | np.ndarray:
    with path.open("rb") as file, _decoding("a NumPy file of plain arrays (pickled objects are never read)"):
        if path.suffix.lower() == ".npy" and path.stat().st_size > READ_BYTES:
            return np.lib.format.open_memmap(path, mode="r")
        stored = np.load(file, allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return stored
        if "data" not in stored and len(stored) != 1:
            raise InputError(f"Expected an array named 'data', but found: {', '.join(stored) or 'none'}.")
        if "indptr" in stored or ("format" in stored and "shape" in stored):
            return _read_sparse(path)
        data = stored["data" if "data" in stored else stored.files[0]]
        names = stored["columns"].astype(str) if "columns" in stored and options.header is not False else None
        kept = {name: stored[name] for name in options.keep if name in stored}
    if data.ndim not in (1, 2) or (names is None and not kept):
        return data
    data = np.atleast_2d(data)
    if names is not None and names.shape != data.shape[1:]:
        raise InputError(f"'columns' has {names.size} names, but 'data' has {data.shape[1]} columns.")
    for name, column in kept.items():
        if column.shape != data.shape[:1]:
            raise InputError(f"{name!r} has {column.size} values, but 'data' has {len(data)} rows.")
    columns = None if names is None else unique([n or f"column {j}" for j, n in enumerate(names.tolist())])
    return pd.DataFrame(data, columns=columns, copy=False).assign(**kept)


def _read_sparse(path: Path) -> Any:
    with _decoding("a SciPy sparse matrix"):
        matrix = scipy.sparse.load_npz(path)
        if matrix.format in ("csr", "csc", "bsr"):  # SciPy trusts the indices of compressed formats
            matrix.check_format(full_check=True)
    return matrix


def _read_parquet(path: Path) -> pd.DataFrame:
    # pandas would fetch a path that looks like a URL; an open file is always local.
    with path.open("rb") as file, _decoding("a Parquet file"):
        return pd.read_parquet(file)


def _sheet_rows(path: Path, sheet: str | int | None, decimal: str | None) -> list[cell_grids.Row]:
    with path.open("rb") as file, _decoding("an Excel file"), pd.ExcelFile(file) as book:
        names = [str(name) for name in book.sheet_names]
        if sheet is not None:
            if (name := _by_name_or_position(names, str(sheet))) not in names:
                raise InputError(f"There is no sheet {sheet!r}. {suggestion(name, names)}")
            names = [name]
        sheets = pd.read_excel(book, names, header=None, dtype=object, na_filter=False)
    filled = {name: frame for name, frame in sheets.items() if not frame.empty}
    # A sheet without a single number is a cover or notes, if another has some.
    tables = {
        name: frame
        for name, frame in filled.items()
        if any(cells.is_number(str(cell)) for cell in frame.to_numpy().flat)
    } or filled
    if len(tables) > 1:
        raise InputError(f"Several sheets hold data: {', '.join(map(repr, tables))}. Pick one with --sheet.")
    rows = next(iter(tables.values())).to_numpy().tolist() if tables else []
    return [(line, [_as_typed(cell, decimal) for cell in row]) for line, row in enumerate(rows, 1)]


def _as_typed(cell: object, decimal: str | None) -> str:
    return str(cell).replace(".", decimal or ".") if isinstance(cell, float) else str(cell).strip()


def _by_name_or_position(names: list[Any], choice: Any) -> Any:
    """The name at the position `choice`, if that is no name itself; otherwise `choice`."""
    is_position = choice not in names and cells.is_integer(str(choice)) and 0 <= int(choice) < len(names)
    return names[int(choice)] if is_position else choice


def _parse(
    grid: cell_grids.CellGrid, options: FileOptions, delimiter: str | None
) -> pd.DataFrame | np.ndarray:
    names: list[Any] = list(range(len(grid.columns)))
    if grid.names is not None:
        names = unique([name or f"Unnamed: {j}" for j, name in enumerate(grid.names)])
    parsed: dict[int, Any] = {}
    for j in (find_column(names, name) for name in options.keep):
        written = zip(grid.columns[j], cells.parse_labels(grid.columns[j]))
        parsed[j] = [None if cell.upper() in ("", "NA", "NAN") else label for cell, label in written]
    if options.index_col is not None:
        j = find_column(names, _by_name_or_position(names, options.index_col))
        parsed[j] = cells.parse_labels(grid.columns[j])
    elif grid.names is not None and len(names) > 1 and not grid.names[0] and all(grid.columns[0]):
        parsed[0] = cells.parse_labels(grid.columns[0])
    rest = {j: column for j, column in enumerate(grid.columns) if j not in parsed}
    decimal = options.decimal or cells.decimal_mark(rest.values(), grid.lines, delimiter)
    parsed |= {j: cells.parse_column(column, decimal) for j, column in rest.items()}
    frame = pd.DataFrame({name: parsed[j] for j, name in enumerate(names)})
    _refuse_total(frame, grid)
    if grid.numbers[-1] >= len(frame):
        frame.index = pd.Index(grid.numbers)
    elif grid.names is None and len(rest) == len(names) and (frame.dtypes == np.float64).all():
        return frame.to_numpy(copy=True)
    if grid.names is not None:
        return _indexed(frame, options)
    frame = _indexed(frame, replace(options, row_names=True))
    return frame.set_axis(range(frame.shape[1]), axis=1).rename_axis(index=None)


def _refuse_total(frame: pd.DataFrame, grid: cell_grids.CellGrid) -> None:
    """Refuse a last row of sums that is named as one. `suspicions` needs more rows to tell by values."""
    name = grid.columns[0][-1]
    if "total" in name.lower() and name not in frame:
        values = frame.select_dtypes(float).to_numpy()
        if values.size and np.allclose(values[-1], np.nansum(values[:-1], axis=0), rtol=0.01):
            raise InputError(f"Line {grid.lines[-1]} holds the totals of the lines above it. Remove it.")


def _indexed(frame: pd.DataFrame, options: FileOptions) -> pd.DataFrame:
    names = frame.columns.tolist()
    find_columns(names, list(options.keep))
    if options.index_col is not None:
        frame = frame.set_index(names[find_column(names, _by_name_or_position(names, options.index_col))])
    return frames.with_row_names(frame, options.keep) if options.row_names else frame


def _vector(data: pd.DataFrame | np.ndarray) -> pd.Series | np.ndarray:
    if isinstance(data, np.ndarray):
        return data.ravel()
    return data.iloc[:, 0] if data.shape[1] == 1 else data.iloc[0].rename(None)


def _as_floats(frame: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(frames.numbers(frame), index=frame.index, columns=frame.columns)


def _matrix(frame: pd.DataFrame, symmetric: bool) -> pd.DataFrame:
    """The frame as floats. A square one gets the same labels on both axes, unless they plainly differ."""
    frame = _as_floats(frame)
    if frame.shape[0] != frame.shape[1]:
        return frame
    rows, columns = frame.index.astype(str), frame.columns.astype(str)
    if frames.labels(frame.columns) is None:
        has_gaps = frame.index.dtype.kind == "i" and not symmetric
        return frame if has_gaps else frame.set_axis(frame.index, axis=1)
    if set(rows) == set(columns):
        return frame.iloc[rows.get_indexer(columns)].set_axis(frame.columns)
    return frame.set_axis(frame.columns) if only_count(rows.tolist()) else frame
