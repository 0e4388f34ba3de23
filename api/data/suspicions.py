"""Signs in a table's values that it holds something other than samples.

Each check asks for a pattern that real samples are very unlikely to show, and most tables are cleared by a
few rows or one column.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from cse.data.columns import counted, strips
from cse.data.naming import Names, listing, place, places
from cse.errors import InputError

ROW_NAME_FIX = "If it names the rows, make it the index (set_index, or --index-col on the command line)"
DECIMAL_NINES = [99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99]
WHOLE_NINES = 10.0 ** np.arange(1, 16) - 1
NINES = np.sort([*DECIMAL_NINES, *np.array(DECIMAL_NINES, np.float32), *WHOLE_NINES])
# Fewer rows than this are too few to show a pattern, or to correlate two columns.
FEWEST_ROWS = 10
# Checks start with this many rows or columns, and read the rest only if those look suspect.
FIRST_LOOK = 50
# So many of the last rows are checked for being a summary of those above.
FOOTER_ROWS = 4
# With so few rows, counting repeats in all of them is quicker than a first look.
SHORT_TABLE = 255
# A column whose range is at most this has no outlying code.
SHORT_SCALE = 3
# The standard deviation and the variance are tried with the divisors n - 1 and n.
SUMMARIES = ("mean", "sum", *(["standard deviation", "variance"] * 2), "standard error")


def refuse_matrix(values: np.ndarray, approximate: bool) -> None:
    """Refuse a symmetric matrix. With `approximate`, also one triangle of it, or one with typing errors."""
    fix = "Pass it as x, the first argument (--input on the command line)"
    if is_symmetric(values):
        raise InputError(
            f"The data is a square symmetric matrix, such as a covariance, and not samples in rows. {fix}."
        )
    if (
        approximate
        and values.shape[0] == values.shape[1]
        and (form := _matrix_form(values[:FIRST_LOOK, :FIRST_LOOK]))
    ):
        raise InputError(
            f"The data is a {form} matrix, such as one of correlations, and not samples in rows. {fix}, "
            "with the same numbers in both triangles."
        )


def is_symmetric(values: np.ndarray) -> bool:
    n, p = values.shape
    if n != p or p < 2:
        return False
    rounding = 1e-12 * np.fmin.reduce(np.abs(values.diagonal()), initial=np.finfo(float).max)
    return all(
        np.allclose(row, column, rtol=1e-6, atol=rounding, equal_nan=True)
        for row, column in zip(values, values.T)
    )


@np.errstate(all="ignore")
def _matrix_form(values: np.ndarray) -> str | None:
    if len(values) < 3:
        return None
    pairs, diagonal = np.triu_indices(len(values), 1), values.diagonal()
    upper, lower = values[pairs], values.T[pairs]
    filled = sorted(np.mean(np.abs(half) > 0) for half in (upper, lower))
    sizes = np.abs(np.nan_to_num([upper, lower]))
    has_unit_diagonal = np.all(diagonal == 1) or np.isnan(diagonal).all()
    are_correlations = has_unit_diagonal and sizes.max() <= 1 and np.any(sizes % 1)
    if filled[0] == 0 and (are_correlations or (filled[1] > 0.5 and len(values) > 3)):
        return "triangular"
    mirrored = np.mean((sizes[0] > 0) & (np.abs(upper - lower) <= 0.05 * sizes[0]))
    is_varied = len(np.unique(upper)) > max(len(values), 4)  # ratings are often equal by chance
    is_bounded = np.all(diagonal > 0) and np.all(sizes < np.sqrt(diagonal[pairs[0]] * diagonal[pairs[1]]))
    return "nearly symmetric" if are_correlations or (is_bounded and is_varied and mirrored > 0.5) else None


def identifier_error(position: int, columns: Names, sign: str) -> InputError:
    return InputError(
        f"The data's {place('column', position, columns)} {sign}. {ROW_NAME_FIX}, or leave it out with "
        "exclude= (--exclude). If it is a variable, name it in columns= (--columns)."
    )


def refuse_identifiers(values: np.ndarray, columns: Names) -> None:
    """Refuse distinct integers that rise in a labelled first column, or lie too close to have no ties."""
    n, p = values.shape
    if n < FEWEST_ROWS or p < 2:
        return
    head = np.sort(values[:FIRST_LOOK], axis=0)
    is_whole = np.all(head == np.rint(head), axis=0)
    whole = np.flatnonzero(is_whole & np.all(head[1:] > head[:-1], axis=0))
    is_first = bool(columns) and 0 in whole[:1]
    if is_first and np.all(np.diff(values[:, 0]) > 0) and not np.any(values[:, 0] % 1):
        raise identifier_error(0, columns, "holds increasing, distinct integers, as an identifier does")
    # Many columns of distinct integers are ranks or large counts, not identifiers.
    for j in whole.tolist() if len(whole) <= min(3, p / 2) else ():
        column = np.sort(values[:, j])
        if np.all(column == np.rint(column)) and np.all(np.diff(column) > 0):
            chance_of_no_tie = np.exp(np.log1p(-np.arange(n) / (column[-1] - column[0] + 1)).sum())
            if chance_of_no_tie * is_whole.sum() < 1e-3:
                raise identifier_error(
                    j, columns, "gives each row an integer of its own, as an identifier does"
                )


def refuse_summary_row(values: np.ndarray, rows: Names) -> None:
    """Refuse one of the last few rows that is the mean, sum or spread of those above, to its last digit."""
    n, p = values.shape
    count = min(FOOTER_ROWS, n - 5)
    if count < 1 or p < 2:
        return
    # For each row and summary that fit so far, the chance that a sample would.
    chances: dict[tuple[int, str], float] | None = None
    for j in range(p - 1, -1, -max(p // FIRST_LOOK, 1)):
        column = np.ascontiguousarray(values[:, j])
        found = {(n - count + k, name): chance for k, name, chance in _summaries(column, count)}
        blank = [row for row in range(n - count, n) if math.isnan(column[row])]
        found |= {(row, name): 1.0 for row in blank for name in SUMMARIES}
        chances = found if chances is None else {k: c * found[k] for k, c in chances.items() if k in found}
        if not chances:
            return
    for (row, name), chance in sorted((chances or {}).items()):
        if chance < 2e-4:
            raise InputError(
                f"The data's {place('row', row, rows)} is the {name} of the rows above it, and would count "
                f"as a sample. Remove it from the file, or pass data[:{row - n}]. If it is a sample, move "
                "it to the top."
            )


def _summaries(column: np.ndarray, count: int) -> Iterator[tuple[int, str, float]]:
    """Which of the last `count` cells are summaries of those above, and the chance that a sample fits too."""
    body = column[:-count]
    total = float(body.sum())
    if math.isnan(total):
        body = body[~np.isnan(body)]
        total = float(body.sum())
    n = len(body)
    if n < 2:
        yield from ((k, name, 1.0) for k in range(count) for name in SUMMARIES)
        return
    mean = total / n
    centred = body - mean
    squares = float(centred @ centred)
    for k, cell in enumerate(column[-count:].tolist()):
        if math.isnan(cell):
            continue
        variance = squares / (n - 1)
        sd = math.sqrt(variance)
        expected = (mean, mean * n, sd, variance, math.sqrt(squares / n), squares / n, sd / math.sqrt(n))
        digits, _, exponent = repr(cell).removesuffix(".0").partition("e")
        decimals = len(digits.partition(".")[2]) - int(exponent or 0)
        slack = max(0.501 * 10.0**-decimals, 1e-6 * max(abs(cell), sd))
        for name, value in zip(SUMMARIES, expected):
            if abs(cell - value) <= slack:
                chance = 2 * slack / max(sd, abs(cell - mean), 2 * slack) if sd else 1.0
                seen = 0.0 if chance == 1 else np.count_nonzero(np.abs(body - value) <= slack) / n
                yield k, name, max(seen, chance)
        n, step = n + 1, cell - mean
        mean += step / n
        squares += step * (cell - mean)


def refuse_codes_off_scale(values: np.ndarray, columns: Names, value_labels: dict[Any, Any]) -> None:
    """A scale is a run of codes with a label at each end. A labelled code apart from it may be no answer."""
    for j, name in enumerate(columns or ()):
        if len(labels := value_labels.get(name, {})) < 3:
            continue
        codes = np.union1d(values[~np.isnan(values[:, j]), j], [c for c in labels if not isinstance(c, str)])
        runs = np.split(codes, np.flatnonzero(np.diff(codes) != 1) + 1)
        scale = max(runs, key=len)
        if len(scale) < 2 or scale[0] not in labels or scale[-1] not in labels:
            continue
        apart = np.setdiff1d(values[~np.isnan(values[:, j]), j], scale).tolist()
        if apart and all(code in labels for code in apart):
            named = listing([f"{code:g} ({labels[code]!r})" for code in apart])
            listed = ",".join(f"{code:g}" for code in apart)
            raise InputError(
                f"The data's {place('column', j, columns)} has a scale from {scale[0]:g} to {scale[-1]:g}, "
                f"but also holds {named}. If that means missing, give na_values=[{listed}] "
                f"(--na-values={listed}). If it is an answer, give na_values=[] (--na-values=)."
            )


def refuse_missing_codes(values: np.ndarray, columns: Names, low: np.ndarray, high: np.ndarray) -> None:
    """Refuse a repeated value far outside the rest, if it is all nines or recurs so in several columns."""
    found: dict[float, list[int]] = {}
    span = high - low
    for edge in (low, high) if (span > SHORT_SCALE).any() else ():
        is_nines = NINES.take(NINES.searchsorted(np.abs(edge)), mode="clip") == np.abs(edge)
        # A floor at or above 0 is a real zero, a pseudocount or a limit of detection.
        is_whole = (edge == np.rint(edge)) & (edge < 0 if edge is low else edge != 0)
        suspects = np.flatnonzero((is_nines | is_whole) & (span > SHORT_SCALE))
        if not suspects.size:
            continue
        # Negative nines are far from any column that is otherwise never negative.
        to_zero = np.where(is_nines & (edge < 0) & (len(values) >= 2 * FEWEST_ROWS), -edge, np.inf)
        least, likely = np.minimum(span / 2, to_zero), suspects
        if len(values) <= SHORT_TABLE and suspects.size > FIRST_LOOK:
            repeats = np.add.reduce((values == edge).view(np.uint8), dtype=np.uint8)
            likely = suspects[(is_nines | (repeats > 1))[suspects]]
        gaps, counts = _gaps_and_counts(values, edge, likely, least)
        if not counts.any():
            continue
        # The gap to the rest, in units of their range. A column with two values has no rest.
        rest = span - gaps
        far = np.divide(gaps, rest, out=np.zeros_like(gaps), where=rest > 0)
        is_far = np.where(is_nines, far >= 1, (far > np.where(edge < 0, 1.5, 3)) & (counts > 1))
        is_far |= (gaps >= to_zero) & (rest > 0) & (counts > 1)
        long_tails = None
        for code in np.unique(edge[is_far]).tolist():
            apart = np.flatnonzero(is_far & (edge == code))
            if is_nines[apart[0]]:
                is_repeated = counts[apart].max() > 1
                if not is_repeated and code != 9 and len(apart) > 1:
                    # Once in each of several columns is no sign where other columns have long tails too.
                    if long_tails is None:
                        tails = _gaps_and_counts(values, edge, suspects[~is_nines[suspects]], least)[0]
                        long_tails = np.count_nonzero((span - tails <= tails) & (tails < span))
                    is_repeated = len(apart) > 1 + long_tails
            else:
                is_repeated = len(apart) >= min(3, max(len(edge), 2))
            is_plain = code < 0 or (is_nines[apart[0]] and code != 9 and far[apart].max() >= 5)
            # In a table of counts the same number is an ordinary value of other columns.
            if is_repeated and (is_plain or _columns_with(values, code, low, high) < 2 * len(apart)):
                cells = values[:, apart]
                for each in np.unique(cells[np.abs(cells - code) < gaps[apart]]).tolist():
                    found.setdefault(each, []).extend(apart.tolist())
    if found:
        codes = [f"{code:.0f}" if code.is_integer() else f"{code:g}" for code in found]
        where = places("column", sorted(set().union(*found.values())), columns)
        raise InputError(
            f"The data repeats {listing(codes)} far outside the other values of {where}, as a code for "
            f"missing values would. If it is one, give na_values=[{', '.join(codes)}] "
            f"(--na-values={','.join(codes)}). If the values are real, give na_values=[] (--na-values=)."
        )


def _gaps_and_counts(
    values: np.ndarray, codes: np.ndarray, columns: np.ndarray, least: np.ndarray
) -> np.ndarray:
    """The gap and the count of each column's code. Both are 0 where a first look finds less than `least`."""
    columns = columns[_gaps(values[:FIRST_LOOK, columns], codes[columns]) >= least[columns]]
    found = np.zeros((2, len(codes)))
    for strip in strips(len(values), len(columns), 1):
        cells, own = values[:, columns[strip]], codes[columns[strip]]
        found[:, columns[strip]] = _gaps(cells, own), np.count_nonzero(cells == own, axis=0)
    return found


def _gaps(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """How far each column's code is from the rest. Surveys use 77, 88, 97 and 98 together with 99."""
    distance = np.abs(values - codes)
    is_rest = distance > 0
    if (has_neighbours := np.isin(np.abs(codes), WHOLE_NINES) & (codes != 9)).any():
        for step in (1, 2, np.abs(codes) / 9, 2 * np.abs(codes) / 9):
            is_rest &= distance != step * has_neighbours
    return np.where(is_rest, distance, np.inf).min(axis=0)


def _columns_with(values: np.ndarray, code: float, low: np.ndarray, high: np.ndarray) -> int:
    reach = np.flatnonzero((low <= code) & (code <= high))
    return sum(
        int(np.any(values[:, reach[strip]] == code, axis=0).sum())
        for strip in strips(len(values), len(reach), 1)
    )


def refuse_thin_pairs(values: np.ndarray, columns: Names, weights: np.ndarray | None) -> None:
    """For pairwise deletion: refuse two columns that share a handful of many rows, yet count as the rest."""
    n, present = len(values) if weights is None else weights.sum(), ~np.isnan(values)
    least, counts = min(FEWEST_ROWS, n / 4), counted(present, weights)
    thin = np.flatnonzero(counts + counts.min() - n < least)
    if len(thin) < 2 or not counts.all():
        return
    ones = present[:, thin].astype(np.float32)
    weighted = ones if weights is None else ones * weights[:, None]
    for strip in strips(len(thin), len(thin)):
        shared = weighted[:, strip].T @ ones
        np.fill_diagonal(shared[:, strip], np.inf)
        i, j = np.unravel_index(shared.argmin(), shared.shape)
        if shared[i, j] < least:
            first, second = (place("column", int(k), columns) for k in (thin[strip][i], thin[j]))
            raise InputError(
                f"The data's {first} and {second} share {shared[i, j]:.0f} of its {n:.0f} rows, too few "
                "to tell how they are related. Leave one out with exclude= (--exclude)."
            )
