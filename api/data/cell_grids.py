"""Where the table lies in a text file or a sheet: its delimiter, title, header and rows."""

import csv
import io
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

from cse.data.cells import ID_NAME, YES_NO, is_integer, is_missing, is_number, is_text, label, unit
from cse.errors import InputError

Row = tuple[int, list[str]]  # The line number and the cells.

# In order of preference, when several split the file equally well.
DELIMITERS = ("\t", ";", "|", ",", " ")
SAMPLE_ROWS = 50
SAMPLE_CELLS = 200
# A number with more characters than this was written by a program, not typed.
TYPED_LENGTH = 10
USUAL_HEADING = re.compile(
    r"(?i)(group|label|class|cluster|block|sector|type|variable|value|gene|index|row|name|sample|subject)(s|es)?"
)
HEADER_FIX = "Say which with --header or --no-header."


@dataclass(frozen=True)
class CellGrid:
    """A rectangle of cells, column by column, with each row's line in the file and number in the table."""

    names: list[str] | None
    columns: list[tuple[str, ...]]
    lines: list[int]
    numbers: list[int]


def split_text(text: str, delimiter: str | None, decimal: str | None) -> tuple[list[Row], str]:
    """The rows of a delimited file, and its delimiter."""
    text = io.StringIO(text, newline=None).read()
    if declared := re.match(r'"?sep=(.)"?[,;]*$', text, re.MULTILINE):
        delimiter, text = delimiter or declared[1], text[declared.end() :]
    delimiter = delimiter or _find_delimiter(text, decimal)
    return list(_rows(text, delimiter)), delimiter


def find_table(rows: list[Row], header: bool | None) -> CellGrid:
    """Drop blank rows, titles and empty margins, check that a rectangle is left, and split off its header."""
    filled = [row for row in rows if any(row[1]) and not _is_ornament(row[1])]
    if not filled:
        raise InputError("The file is empty.")
    titles = _count_titles(filled, header)
    body = filled[titles:]
    width = min(_usual_width(cells for _, cells in body), max(_used(cells) for _, cells in body))
    if body[0][1][0] == "#" and _used(body[0][1]) == width + 1:
        # The comment sign of a NumPy header, split off by a space.
        body[0] = (body[0][0], body[0][1][1:])
    if width == 1:
        # Here a row with one empty cell is a missing value, and dropping it would shift a vector.
        start = next((line for line, cells in body if is_number(cells[0])), body[-1][0])
        body = sorted(body + [row for row in rows if row[1] == [""] and start < row[0] < body[-1][0]])
    if header is not False and _omits_corner(body, width):
        body[0], header = (body[0][0], ["", *body[0][1]]), True
    for line, cells in body:
        if len(cells) < width or _used(cells) > width:
            model = next(other for other, its in body if len(its) >= width >= _used(its))
            is_stepped = len({len(its) for _, its in body}) >= max(len(body) - 1, 3)
            raise InputError(
                f"Line {line} has {len(cells)} cells, but line {model} has {width}. "
                "Correct the line or, if the cells were split wrongly, give --delimiter."
                + " A triangle of a symmetric matrix goes to --input, with nothing below it."
                * is_stepped
            )
    lines = [line for line, _ in body]
    columns = [column for column in zip(*(cells[:width] for _, cells in body)) if any(column)]
    if not (_has_header(columns, lines[0]) if header is None else header):
        return CellGrid(None, columns, lines, _row_numbers(rows, lines, lines[0] - 1))
    if len(lines) == 1:
        raise InputError("The file has a header but no rows. If its one line is data, give --no-header.")
    # NumPy writes its header as a comment.
    names = [label(column[0].removeprefix("# ") if j == 0 else column[0]) for j, column in enumerate(columns)]
    return CellGrid(
        names, [column[1:] for column in columns], lines[1:], _row_numbers(rows, lines[1:], lines[0])
    )


def _row_numbers(rows: list[Row], lines: list[int], header_line: int) -> list[int]:
    """A row of empty cells is skipped but counted, so that later rows keep their numbers."""
    blank = [line for line, cells in rows if len(cells) > 1 and (line > lines[0] or not any(cells))]
    counted = sorted({*lines, *(line for line in blank if line > header_line)})
    return [bisect_left(counted, line) for line in lines]


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    lines = (line.strip(" \n") + "\n" for line in io.StringIO(text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            # A remark may span lines, but these would be rows of the table.
            swallowed = cells[-1].split("\n")[1:] if cells else []
            if any(part.count(delimiter) >= max(len(cells) - 1, 1) for part in swallowed):
                raise csv.Error("a quotation mark is not closed")
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"Line {line} cannot be split into cells: {error}.") from None


def _find_delimiter(text: str, decimal: str | None) -> str:
    """The delimiter that splits the first rows into the largest share of numbers."""
    shares = {}
    for delimiter in DELIMITERS:
        if delimiter not in text:
            continue
        try:
            sample = list(islice((cells for _, cells in _rows(text, delimiter) if any(cells)), SAMPLE_ROWS))
        except InputError:
            continue  # A long line split by the wrong delimiter is one oversized cell.
        body = sample[len(sample) // 2 :]  # below any titles
        if not body or _usual_width(body) < 2:
            continue
        if delimiter == decimal == "," and is_number(",".join(sample[-1])):
            continue
        cells = [cell for row in body for cell in row[:SAMPLE_CELLS]]
        values = [is_number(cell) or cell.lower() in YES_NO for cell in cells if not is_missing(cell)]
        share = sum(values) / max(len(values), 1)
        # Spaces also occur inside labels, but not after a closing quotation mark.
        if delimiter != " " or share > 0.5 or re.search(r'^"[^"\n]*" +[^\s,;|]', text, re.MULTILINE):
            shares[delimiter] = share
    return max(shares, key=shares.__getitem__, default="\t" if decimal == "," else ",")


def _is_ornament(cells: list[str]) -> bool:
    """Whether a row is a rule of dashes or a code fence. A single dash is a missing value."""
    return cells[0].startswith("```") or (len(cells) > 1 and not any(cell.strip("-=") for cell in cells))


def _usual_width(rows: Iterable[Sequence[str]]) -> int:
    return Counter(map(len, rows)).most_common(1)[0][0]


def _used(cells: Sequence[str]) -> int:
    """The length without trailing empty cells."""
    return next((j + 1 for j in reversed(range(len(cells))) if cells[j]), 0)


def _count_titles(rows: list[Row], header: bool | None) -> int:
    """How many of the first rows are titles or comments."""
    sample = [[cell for cell in cells if cell] for _, cells in rows[:SAMPLE_ROWS]]
    full = max(map(len, sample[len(sample) // 2 :]))
    lone = 0
    for k, (cells, below) in enumerate(pairwise(sample)):
        comment = cells[0].startswith("#") and (below[0].startswith("#") or not any(map(is_number, below)))
        is_heading = len(cells) >= max(full - 1, min(full, 2)) and not any(map(is_number, cells))
        # A header with an empty corner is no title, even above a row of units.
        has_corner = not rows[k][1][0] and len(cells) == full - 1 > 1
        if is_heading and (has_corner or any(map(is_number, below))):
            return k
        if full == 1:
            is_title = " " in cells[0] and is_number(sample[-1][0])
        else:
            is_title = len(cells) < full and (full > 2 or bool(rows[k][1][0]))
        if not comment and not (is_title and is_text(cells[0])):
            break
        if full == 2 and len(rows[k][1]) == 1 and all(map(is_number, below)) and not cells[0].startswith("#"):
            if header:
                return k
            if header is None:
                raise InputError(
                    f"Line {rows[k][0]} has one cell and line {rows[k + 1][0]} has two. For one column with "
                    "decimal commas give --decimal , and otherwise --no-header for a title above two "
                    "columns, or --header for a heading above row names and values."
                )
        if lone == k and (comment or len(cells) == 1):
            lone += 1
    return lone


def _omits_corner(rows: list[Row], width: int) -> bool:
    """Whether the header has no cell above a column of row names, as R writes it."""
    first, names = rows[0][1], [cells[0] for _, cells in rows[1:]]
    return (
        len(first) == width - 1
        and not any(map(is_number, first))
        and len(set(names)) == len(names)
        and all(is_text(name) or is_integer(name) for name in names)
    )


def refuse_blank_lines(grid: CellGrid) -> None:
    """A spreadsheet saves an empty cell of a single column as a blank line. Even spacing is only layout."""
    steps = [after - before for before, after in pairwise(grid.lines)]
    if len(grid.columns) == 1 and len(set(steps)) > 1:
        line = grid.lines[steps.index(max(steps)) + 1] - 1
        raise InputError(f"Line {line} is blank. Write NA there if a value is missing, or else remove it.")


def refuse_second_header(grid: CellGrid) -> None:
    row = [column[0] for column in grid.columns]
    if any(map(is_number, row)):
        return
    words = [c[0] for c in grid.columns if is_text(c[0]) and any(map(is_number, c[1:SAMPLE_ROWS]))]
    if len(words) > 1 or (words and not all(row)):
        raise InputError(
            f"Line {grid.lines[0]} ({_opening(words)}) has words above numbers, as a row of units or a "
            "second header has. Remove it, or merge it with the header."
        )


def _opening(cells: Sequence[str]) -> str:
    return ", ".join(cells[:4]) + (", ..." if len(cells) > 4 else "")


def _has_header(columns: list[tuple[str, ...]], line: int) -> bool:
    first = [column[0] for column in columns]
    if len(columns[0]) == 1:
        return len(set(first)) == len(first) and all(map(is_text, first))
    words: list[tuple[str, ...]] = []
    numeric: list[tuple[str, ...]] = []
    for column in columns:
        below = [cell for cell in column[1:SAMPLE_ROWS] if not is_missing(cell)]
        (words if 2 * sum(map(is_text, below)) > len(below) else numeric).append(column)
    # Quantiles are headed 5%, 50% and so on.
    headings = [
        c[0] for c in numeric if is_text(c[0]) or ("%" in c[0] and not unit("".join(c[1:SAMPLE_ROWS])))
    ]
    fractions = [cell for cell in first if is_number(cell) and not is_integer(cell) and not unit(cell)]
    if headings and len(headings) <= len(fractions):
        raise InputError(
            f"Line {line} could be a header, or data with {headings[0]!r} in place of a number. {HEADER_FIX}"
        )
    if headings:
        return True
    verdict = _numbers_are_header(columns, numeric) if numeric else _words_are_header(words)
    if verdict is None:
        raise InputError(f"Line {line} ({_opening(first)}) could be a header or data. {HEADER_FIX}")
    return verdict


def _is_usual_heading(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in (USUAL_HEADING, ID_NAME))


def _words_are_header(columns: list[tuple[str, ...]]) -> bool | None:
    """Whether the first row of a table of words is a header, or None if that is unclear."""
    if any(column[0] in column[1:] for column in columns) and not _is_usual_heading(columns[0][0]):
        return False
    if len(columns) > 2 or any(_is_usual_heading(column[0]) for column in columns):
        return True
    if all(column[1].lower() in YES_NO for column in columns):
        return not all(column[0].lower() in YES_NO for column in columns)
    return None if all(len(column[0]) in map(len, column[1:]) for column in columns) else True


def _numbers_are_header(columns: list[tuple[str, ...]], numeric: list[tuple[str, ...]]) -> bool | None:
    """Whether a first row with numbers above numbers is a header, or None if that is unclear."""
    corner, *rest = (column[0] for column in columns)
    names = columns[0][1:]
    if rest and all(rest) and (_is_usual_heading(corner) or not corner) and corner not in names:
        counted = names == tuple(map(str, range(len(names))))
        if corner or counted or names == tuple(rest) or all(map(is_text, names)):
            return True
    if not all(is_integer(column[0]) for column in numeric):
        return False
    first = [int(column[0]) for column in numeric]
    numbered = first == list(range(len(first)))
    below = [cell for column in numeric[:SAMPLE_CELLS] for cell in column[1:SAMPLE_ROWS] if is_number(cell)]
    if first == [0] and not rest and below and not any(map(is_integer, below)):
        # pandas heads an unnamed column with 0, and would write the value as 0.0.
        return None if max(map(len, below)) > TYPED_LENGTH else False
    if len(first) < (2 if numbered else 3) or len(set(first)) < len(first):
        return False
    if len(names) > 1 and sum(map(is_integer, below)) < len(below) / 10:
        return True if numbered else None
    if numbered and len(first) > 3:
        return None
    # Years or codes above counts: rising, and far from anything below them.
    largest = max((abs(int(cell)) for cell in below if is_integer(cell)), default=max(first))
    return None if first == sorted(first) and first[0] > 2 * largest and len(names) > 2 else False
