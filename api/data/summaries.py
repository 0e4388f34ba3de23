"""Table to statistic: the rule for missing values, the computation, and the check for constant columns."""

from dataclasses import dataclass

import numpy as np

from cse.data import columns
from cse.data.naming import place, places
from cse.data.statistics import SampleStatistic
from cse.data.tables import Table
from cse.data.weights import are_counts, counting_rows
from cse.errors import InputError, suggestion
from cse.runtime.core.arrays import Array
from cse.runtime.core.memory import require_room
from cse.runtime.core.problem import Job

MISSING_RULES = ("error", "complete", "pairwise")
# The rule for a program that takes the rows with their missing cells.
KEPT = "kept"
Notes = tuple[str, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Summary:
    """A statistic's value, and what it was computed from.

    `n` is the total weight of the rows used, or its mean for a pair of columns with pairwise deletion.
    `scale` holds the columns' standard deviations (divisor n) if the statistic removed their units.
    """

    value: Array
    n: float
    scale: Array | None
    table: Table
    notes: Notes


def summarise(
    table: Table,
    statistic: SampleStatistic,
    *,
    missing: str = "error",
    isolate_constant: bool = False,
    job: Job | None = None,
) -> Summary:
    """Statistics that go pair by pair keep to the deadline of `job`.

    A correlation with a constant column is refused, unless `isolate_constant` gives that column zero
    correlations and a scale of 1.
    """
    table, present, notes = _usable_rows(table, statistic, missing)
    values, job, scale = table.values, job or Job(0), None
    n, size = table.total_weight, values.shape[1]
    if statistic.is_of_pairs:
        entries = int(1.2 * size * size) + statistic.copies[present is not None] * values.size
        require_room(1, entries, f"the {statistic.name} matrix of {size:,} variables")
    # Overflow and empty pairs leave infinities and NaNs, which are named below.
    with np.errstate(all="ignore"):
        if present is not None:
            assert statistic.pairwise
            ones = present.astype(np.float64)
            counts, n, note = _counts(table, ones, statistic)
            value, notes = statistic.pairwise(table, ones, counts, job), (*notes, note)
        elif statistic.factor:
            factor, scale = statistic.factor(values, table.weights)
            value = columns.gram(factor)
            if scale is None:
                value /= n  # Dividing last keeps the moments of integers exact.
        else:
            assert statistic.complete
            value = statistic.complete(table, job)
        if statistic.has_scale and scale is None:
            scale = columns.standardise(values, present, table.weights)[1]
    if scale is not None:
        constant, note_on_constant = _constant_columns(table, statistic, scale, isolate_constant)
        if note_on_constant:
            value[constant] = value[:, constant] = 0
        notes += note_on_constant + (
            () if present is None else _unknown_pairs(table, value, isolate_constant)
        )
        np.clip(statistic.link(value, out=value), -1, 1, out=value)
        np.fill_diagonal(value, 1)
    elif statistic.is_of_pairs:
        _check_range(table, value.diagonal())
    return Summary(value, n, scale, table, notes)


def factored(
    table: Table, statistic: SampleStatistic, *, missing: str = "error", isolate_constant: bool = False
) -> Summary | None:
    """A summary whose value is the statistic's factor, new and stored by columns. None if it has none."""
    table, present, notes = _usable_rows(table, statistic, missing)
    if statistic.factor is None or present is not None:
        return None
    factor, scale = np.empty(table.values.shape, order="F"), np.empty(table.values.shape[1])
    with np.errstate(all="ignore"):
        for strip in columns.strips(len(factor), len(scale)):
            factor[:, strip], scale[strip] = statistic.factor(table.values[:, strip], table.weights)
    if not statistic.has_scale:
        _check_range(table, np.einsum("ij,ij->j", factor, factor))
        return Summary(factor, table.total_weight, None, table, notes)
    notes += _constant_columns(table, statistic, scale, isolate_constant)[1]
    return Summary(factor, table.total_weight, scale, table, notes)


def require_rule(missing: object) -> None:
    if not isinstance(missing, str) or missing not in MISSING_RULES:
        hint = suggestion(str(missing), MISSING_RULES)
        raise InputError(f"Unknown rule for missing values: {missing!r}. {hint}")


def _usable_rows(table: Table, statistic: SampleStatistic, missing: str) -> tuple[Table, Array | None, Notes]:
    """As `_present_rows`, with the table as the statistic takes it."""
    if table.weights is not None and statistic.keeps_rows:
        raise InputError(
            "sample_weight (--sample-weight) weighs the rows in a statistic of the columns, but "
            f"'{statistic.name}' keeps each row, and the program estimates something for it. Leave it out."
        )
    table, present, notes = _present_rows(table, statistic, missing)
    return statistic.prepared(counting_rows(table, are_counts(table.weights))), present, notes


def _present_rows(
    table: Table, statistic: SampleStatistic, missing: str
) -> tuple[Table, Array | None, Notes]:
    """The rows to use, which of their cells are present (None if all are), and a note on rows left out."""
    require_rule("error" if isinstance(missing, str) and missing == KEPT else missing)
    absent = np.isnan(table.values)
    if not absent.any():
        return table, None, ()
    empty = np.flatnonzero(absent.all(axis=0))
    if empty.size:
        raise InputError(f"Every value is missing in {places('column', empty, table.columns)}.")
    if missing == KEPT and statistic.keeps_rows:
        if (empty := np.flatnonzero(absent.all(axis=1))).size:
            raise InputError(
                f"Every value is missing in {places('row', empty, table.rows)}, so nothing can be estimated "
                "there. Leave such rows out."
            )
        return table, None, ()
    if missing == "pairwise" and statistic.pairwise:
        return table, ~absent, ()
    if missing != "complete":
        fix = 'Use missing="complete" (--missing complete) to leave out incomplete rows'
        fix += (
            ', or "pairwise" to use the rows that each pair of columns shares' if statistic.pairwise else ""
        )
        raise InputError(
            f"The data lacks {np.count_nonzero(absent)} of its {absent.size} values, "
            f"first at {table.first_cell(absent)}. {fix}."
        )
    complete = ~absent.any(axis=1)
    if not complete.any():
        fix = ' Use missing="pairwise" (--missing pairwise).' if statistic.pairwise else ""
        raise InputError(f"No row of the data is complete.{fix}")
    note = f"Left out {np.count_nonzero(~complete)} of {len(complete)} rows for their missing values."
    return table.subset(complete), None, (note,)


def _counts(table: Table, present: Array, statistic: SampleStatistic) -> tuple[Array, float, str]:
    """How many rows each entry of the statistic rests on, the mean of these, and a note."""
    if not statistic.is_of_pairs:
        counts = columns.counted(present, table.weights)
        n = float(counts.mean())
        return counts, n, f"Each {statistic.name} uses the values present; n is their mean count, {n:.1f}."
    weights, p = table.weights, present.shape[1]
    counts = columns.gram(present) if weights is None else (present.T * weights) @ present
    if not counts.all():
        pair = places("column", divmod(int(counts.argmin()), p), table.columns)
        raise InputError(
            f"No row has a value in both of {pair}, so their {statistic.name} is unknown. Remove one."
        )
    n = float((counts.sum() - counts.trace()) / (p * (p - 1)) if p > 1 else counts[0, 0])
    return counts, n, f"Each pair of columns uses the rows it shares; n is the mean pair count, {n:.1f}."


def _check_range(table: Table, squares: Array) -> None:
    finite = np.isfinite(squares)
    if not finite.all():
        where = places("column", np.flatnonzero(~finite), table.columns)
        raise InputError(f"The values in {where} are too large for floating point. Use larger units.")


def _constant_columns(
    table: Table, statistic: SampleStatistic, scale: Array, allowed: bool
) -> tuple[Array, Notes]:
    """Refuse them or, if `allowed`, give them a scale of 1 in place. Returns them, and a note."""
    if not allowed:
        _check_range(table, scale)
        if len(table.values) < 2:
            raise InputError(f"The statistic '{statistic.name}' needs at least two rows, but there is one.")
    (constant,) = np.nonzero(scale == 0)
    if not len(constant):
        return constant, ()
    where = places("column", constant, table.columns)
    if not (allowed or statistic.isolates_constant):
        raise InputError(
            f"The data is constant in {where}, and the statistic '{statistic.name}' divides by each column's "
            "spread. Leave constant columns out with exclude= (--exclude)."
        )
    scale[constant] = 1
    return constant, (f"Constant, so given zero correlations: {where}.",)


def _unknown_pairs(table: Table, value: Array, allowed: bool) -> Notes:
    """Refuse undefined correlations or, if `allowed`, set them to zero in place and say so."""
    if not (undefined := np.isnan(value)).any():
        return ()
    first, second = (place("column", j, table.columns) for j in divmod(int(undefined.argmax()), len(value)))
    cause = f"On the rows that {first} and {second} share, one of them is constant"
    if not allowed:
        raise InputError(
            f"{cause}, so their correlation is unknown. Leave one out with exclude= (--exclude)."
        )
    value[undefined] = 0
    return (f"{cause}. Every such pair was given zero correlation.",)
