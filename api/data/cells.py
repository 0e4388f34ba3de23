"""How numbers, missing values and labels are spelt in cells."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from cse.errors import InputError

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none", "missing", "\\n"}
    | {".", "?", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
    | {"#null!", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#spill!", "#calc!", "#error!"}
)
TRUTH = {"true": 1.0, "false": 0.0}
YES_NO = TRUTH | dict.fromkeys(("yes", "y", "t", "yea"), 1.0) | dict.fromkeys(("no", "n", "f", "nay"), 0.0)
# The heading of an identifier. By its values alone, one that repeats or is unsorted looks like a count.
ID_NAME = re.compile(r"(?i:(.*[ _.-])?id|id[ _.-].*|row[ _.]?names?|#)|.*[a-z]I[Dd]")
SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
UNITS = "%$€£¥₹"
# A percentage or an amount of money: 2%, -$2.00, 2,00 €, or ($2.00) for a negative one.
_WITH_UNIT = re.compile(
    rf"(?P<sign>[-+\N{{MINUS SIGN}}(]?)(?:[{UNITS[1:]}]\s*(?P<after>.+)|(?P<before>.*\S)\s*[{UNITS}]\)?)"
)
# Text that a spreadsheet would run as a formula. Signed numbers are harmless.
_FORMULA = re.compile(r"(?![+-][\d.]+([eE][+-]?\d+)?\Z)[=+\-@\t\r]")
# A spreadsheet that splits at semicolons or tabs ignores our quotes, so a cell may start after these too.
_BREAK = r"(?<=[;\t\n])"
_INNER_FORMULA = re.compile(rf'{_BREAK}(?=[" ]*[=+\-@])')
_INNER_ESCAPE = r"(?=['\" ]*[=+\-@])"


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}([{thousands}{SPACES}][0-9]{{3}})+"
    digits = rf"({whole})([{decimal}][0-9]*)?|[{decimal}][0-9]+"
    return re.compile(rf"[-+\N{{MINUS SIGN}}]?(({digits})(e[-+\N{{MINUS SIGN}}]?[0-9]+)?|inf|infinity)", re.I)


NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
AS_PYTHON = {
    decimal: str.maketrans(f"{decimal}\N{MINUS SIGN}", ".-", thousands + SPACES)
    for decimal, thousands in (".,", ",.")
}


def number(cell: object) -> float | None:
    """The cell as Python reads it. Only a file's cells may have units or a decimal comma."""
    if isinstance(cell, complex) or (isinstance(cell, str) and "_" in cell):
        return None
    try:
        return float(cell)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return None


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    cell = _without_unit(cell)
    return bool(NUMBER["."].fullmatch(cell) or NUMBER[","].fullmatch(cell))


def unit(cell: str) -> str:
    """The percent or currency sign in the cell, if any."""
    return next((sign for sign in UNITS if sign in cell), "")


def _without_unit(cell: str) -> str:
    if cell[-1:].isdigit() and cell[:1].isdigit():
        return cell
    found = _WITH_UNIT.fullmatch(cell)
    if not found:
        return cell
    bare = found["sign"] + (found["after"] or found["before"] + ")" * cell.endswith(")"))
    return f"-{bare[1:-1]}" if bare[0] + bare[-1] == "()" else bare


def is_integer(cell: str) -> bool:
    """Whether the cell is an integer as Python would print it."""
    return bool(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", cell))


def is_text(cell: str) -> bool:
    return not (is_missing(cell) or is_number(cell))


def inert(text: str) -> str:
    """The text with apostrophes that keep a spreadsheet from running any part of it."""
    # The csv module may leave a carriage return unquoted, which would start a new row.
    cell = re.sub(r"\r\n?", "\n", text)
    if _FORMULA.match(text) or _INNER_FORMULA.search(cell):
        return "'" + re.sub(_BREAK + _INNER_ESCAPE, "'", cell)
    return cell


def label(cell: str) -> str:
    """The cell, without the apostrophes that `inert` adds."""
    if not cell.startswith("'"):
        return cell
    text, count = re.subn(f"{_BREAK}'{_INNER_ESCAPE}", "", cell[1:])
    return text if count or _FORMULA.match(text) else cell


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
                bare = _without_unit(cell)
                marks = [mark for mark, pattern in NUMBER.items() if pattern.fullmatch(bare)]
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
    if unit("".join(parsed)):
        units = {unit(cell) for cell, value in parsed.items() if isinstance(value, float) and abs(value) > 0}
        # Dollars beside euros are no variable, and 3 beside 2% may or may not be a percentage.
        if len(units if "%" in units else units - {""}) > 1:
            parsed |= {cell: label(cell) for cell in parsed if unit(cell)}
    if any(isinstance(value, str) for value in parsed.values()):
        # Among words, "none" is a word.
        return np.array([cell if cell.lower() == "none" else parsed[cell] for cell in cells], dtype=object)
    return np.array([parsed[cell] for cell in cells], dtype=np.float64)


def parse_labels(cells: Sequence[str]) -> list[int] | list[str]:
    return [int(cell) for cell in cells] if all(map(is_integer, cells)) else [label(cell) for cell in cells]


def _parse(cell: str, decimal: str) -> float | str:
    if NUMBER[decimal].fullmatch(bare := _without_unit(cell)):
        digits = bare.translate(AS_PYTHON[decimal])
        if "%" not in cell:
            return float(digits)
        return (
            float(digits) / 100 if "e" in digits.lower() or "i" in digits.lower() else float(f"{digits}e-2")
        )
    return np.nan if is_missing(cell) else TRUTH.get(cell.lower(), label(cell))
