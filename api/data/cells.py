"""How numbers and missing values are spelt in a file's cells."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from cse.data.writing import FORMULA
from cse.errors import InputError

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none", "missing", "\\n"}
    | {".", "?", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
)
TRUTH = {"true": 1.0, "false": 0.0}
SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}([{thousands}{SPACES}][0-9]{{3}})+"
    digits = rf"({whole})([{decimal}][0-9]*)?|[{decimal}][0-9]+"
    return re.compile(rf"[-+\N{{MINUS SIGN}}]?(({digits})(e[-+\N{{MINUS SIGN}}]?[0-9]+)?|inf|infinity)", re.I)


NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
AS_PYTHON = {
    decimal: str.maketrans(f"{decimal}\N{MINUS SIGN}", ".-", thousands + SPACES)
    for decimal, thousands in (".,", ",.")
}


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    return bool(NUMBER["."].fullmatch(cell) or NUMBER[","].fullmatch(cell))


def is_integer(cell: str) -> bool:
    """Whether the cell is an integer as Python would print it."""
    return bool(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", cell))


def is_text(cell: str) -> bool:
    return not (is_missing(cell) or is_number(cell))


def label(cell: str) -> str:
    """The cell, without the apostrophe that kept a spreadsheet from running it."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell[1:]) else cell


def decimal_mark(columns: Iterable[Sequence[str]], lines: Sequence[int], delimiter: str | None) -> str:
    """The decimal mark that the cells show. A cell like 1,234 shows neither."""
    shown: dict[str, str] = {}
    doubtful = None
    columns = list(columns)
    if delimiter != ";" and not any("," in "".join(column) for column in columns):
        return "."
    for column in columns:
        for line, cell in zip(lines, column):
            if "," in cell or "." in cell:
                marks = [mark for mark, pattern in NUMBER.items() if pattern.fullmatch(cell)]
                if len(marks) == 1 and marks[0] not in shown:
                    shown[marks[0]] = f"{cell!r} on line {line}"
                # Semicolons go with decimal commas, and other delimiters with points.
                elif len(marks) == 2 and not doubtful and ("," in cell) != (delimiter == ";"):
                    doubtful = f"{cell!r} on line {line}"
    if len(shown) == 2:
        raise InputError(
            f"The file mixes decimal points ({shown['.']}) and decimal commas ({shown[',']}). "
            "Use one mark throughout."
        )
    if doubtful and not shown:
        raise InputError(
            f"The number {doubtful} could have a decimal mark or a thousands separator. "
            "Name the decimal mark with --decimal . or --decimal ,"
        )
    return next(iter(shown), "," if delimiter == ";" else ".")


def parse_column(cells: Sequence[str], decimal: str) -> np.ndarray:
    """Floats if every cell is a number or missing. Otherwise objects: floats, and the other cells as text."""
    if decimal == "." and "_" not in "".join(cells):
        try:
            return np.array(cells, dtype=np.float64)
        except ValueError:
            pass  # Some cell is missing, grouped or text.
    parsed = {cell: _parse(cell, decimal) for cell in set(cells)}
    if any(isinstance(value, str) for value in parsed.values()):
        # Among words, "none" is a word.
        return np.array([cell if cell.lower() == "none" else parsed[cell] for cell in cells], dtype=object)
    return np.array([parsed[cell] for cell in cells], dtype=np.float64)


def parse_labels(cells: Sequence[str]) -> list[int] | list[str]:
    return [int(cell) for cell in cells] if all(map(is_integer, cells)) else [label(cell) for cell in cells]


def _parse(cell: str, decimal: str) -> float | str:
    if NUMBER[decimal].fullmatch(cell):
        return float(cell.translate(AS_PYTHON[decimal]))
    return np.nan if is_missing(cell) else TRUTH.get(cell.lower(), label(cell))
