"""A symmetric matrix of which a file holds one triangle, ragged or padded with missing cells."""

from itertools import chain

import numpy as np
import pandas as pd

from cse.data import cells
from cse.data.cell_grids import Row
from cse.data.naming import only_count, unique
from cse.errors import InputError

# Rounding can lift a covariance a little above the product of its standard deviations.
LARGEST_RATIO = 1.1


def mirrored(
    rows: list[Row], delimiter: str | None, decimal: str | None, correlations: bool
) -> pd.DataFrame | np.ndarray | None:
    """The whole matrix, or None if the rows hold no triangle. Only `correlations` may lack the diagonal."""
    rows = [row for row in rows if any(row[1])]
    margin = min((next(j for j, cell in enumerate(row) if cell) for _, row in rows), default=0)
    table = [row[margin:] for _, row in rows]
    for labelled in (True, False):
        if (found := _steps(table, labelled)) is None:
            continue
        start, steps = found
        lower, size = len(steps[0]) < len(steps[-1]), max(map(len, steps))
        labels = [row[0] for row in table[start:]] if labelled else []
        header = [cell for cell in table[start - 1] if cell] if start else []
        if labelled and len(header) > size and table[start - 1][0] and header[0] not in labels:
            del header[0]  # the corner
        header = header if len(header) in (size, size + 1) else []
        is_headed = set(labels) & set(header) and not cells.is_number(table[start - 1][0])
        if not (is_headed or all(map(cells.is_text, labels))):
            continue
        if not _is_aligned([row[labelled:] for row in table[start:]], steps, lower):
            continue
        if not header and size > 2 and len(steps[0]) == size and only_count(steps[0]):
            raise InputError(f"Line {rows[start][0]} could be a header or data. Name the variables in words.")
        if any(cells.is_number(cell) for row in table[: start - bool(header)] for cell in row[1:]):
            return None
        names = _names(*((header, labels) if lower else (labels, header)), default=labels or header)
        written = list(chain.from_iterable(steps))
        lines = [line for (line, _), step in zip(rows[start:], steps) for _ in step]
        values = cells.parse_column(written, decimal or cells.decimal_mark([written], lines, delimiter))
        if values.dtype != np.float64:
            return None
        matrix = _symmetric(values, size, lower, diagonal=True)
        lacks_diagonal = len(names or steps) > size
        # Without a header the size is in doubt: a name with no numbers may be a title or a footnote.
        if not header and lacks_diagonal == labelled:
            lacks_diagonal = correlations and _lacks_diagonal(matrix)
            names = names if lacks_diagonal else [name for name, step in zip(names, steps) if step]
        if lacks_diagonal:
            if not correlations or np.abs(values).max() > 1:
                raise InputError("The triangle has no diagonal, which only correlations may leave out.")
            matrix = _symmetric(values, size + 1, lower, diagonal=False)
        index = pd.Index(unique([cells.label(name) for name in names]))
        return pd.DataFrame(matrix, index, index) if names else matrix
    return None


def _steps(table: list[list[str]], labelled: bool) -> tuple[int, list[list[str]]] | None:
    """Where the last rows start to have one number more, or fewer, than the row above; and their numbers."""
    steps: list[list[str]] = []
    for row in reversed(table):
        step = [cell for cell in row[labelled:] if not cells.is_missing(cell)]
        if (labelled and not row[0]) or not all(map(cells.is_number, step)):
            break
        if steps:
            is_lower = len(steps[0]) > 1
            if len(step) != len(steps[-1]) + (-1 if is_lower else 1):
                break
        steps.append(step)
    sizes = list(map(len, steps))
    return (len(table) - len(steps), steps[::-1]) if sizes and min(sizes) <= 1 < max(sizes) else None


def _is_aligned(rows: list[list[str]], steps: list[list[str]], lower: bool) -> bool:
    """Whether each number is in its column, unlike those of a square with gaps."""
    if lower or rows == steps:
        return all(row[: len(step)] == step for row, step in zip(rows, steps))
    end = max(j + 1 for j, cell in enumerate(rows[0]) if not cells.is_missing(cell))
    return all(row[end - len(step) : end] == step for row, step in zip(rows, steps))


def _names(first: list[str], last: list[str], default: list[str]) -> list[str]:
    """Without a diagonal, one axis may lack the last name and the other the first."""
    if first == last or not set(first) & set(last):
        return default
    names = list(dict.fromkeys(first + last))
    if names[-len(last) :] != last or len(names) > min(len(first), len(last)) + 1:
        raise InputError("The triangle's rows and columns must have the same names, in the same order.")
    return names


def _symmetric(values: np.ndarray, size: int, lower: bool, diagonal: bool) -> np.ndarray:
    i, j = np.tril_indices(size, diagonal - 1) if lower else np.triu_indices(size, 1 - diagonal)
    matrix = np.eye(size)
    matrix[i, j] = matrix[j, i] = values
    return matrix


def _lacks_diagonal(matrix: np.ndarray) -> bool:
    """Whether the longest diagonal of the triangle holds correlations and not variances."""
    edge = matrix.diagonal()
    if np.abs(matrix).max() > 1 or (edge == 1).all():
        return False
    if (edge < 0).any() or (matrix**2 > LARGEST_RATIO**2 * np.outer(edge, edge)).any():
        return True
    raise InputError(
        "The triangle could hold covariances with their diagonal, or correlations without it. "
        "Add a header that names every variable."
    )
