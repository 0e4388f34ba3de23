"""The statistics that turn samples into an estimator's input or a parameter."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cse.data import columns, pairwise
from cse.data.naming import place, places
from cse.data.tables import Table, two_valued
from cse.errors import InputError, suggestion
from cse.runtime.core.memory import require_room
from cse.runtime.core.problem import Job

MOMENTS = ("covariance", "second_moment")
RANK_CORRELATIONS = ("spearman", "kendall", "normal_scores")
CORRELATIONS = ("correlation", *RANK_CORRELATIONS)
NAMES = (*MOMENTS, *CORRELATIONS, "mean", "rows")
MISSING_RULES = ("error", "complete", "pairwise")

# A row is heavy at this multiple of the median row's variance, and at most so many count as a few.
HEAVY_ROW = 12
FEW_ROWS = 10
# Counts are uneven where the ninth decile of the rows' totals is this multiple of the first.
UNEVEN_TOTALS = 1.8


@dataclass(frozen=True, eq=False, slots=True)
class Summary:
    """A statistic's value, and what it was computed from.

    `n` is the number of rows used, or the mean number for a pair of columns with pairwise deletion.
    `scale` holds the columns' standard deviations (divisor n) if the statistic removed their units.
    """

    value: np.ndarray
    n: float
    scale: np.ndarray | None
    table: Table
    notes: tuple[str, ...]


def summarise(
    table: Table, name: str, *, missing: str = "error", isolate_constant: bool = False, job: Job | None = None
) -> Summary:
    """Compute the statistic `name`.

    A correlation with a constant column is refused, unless `isolate_constant` gives that column zero
    correlations and a scale of 1. Statistics that go pair by pair keep to the deadline of `job`.
    """
    _check_choice("statistic", name, NAMES)
    _check_choice("rule for missing values", missing, MISSING_RULES)
    table, present, notes = _usable_rows(table, name, missing)
    values = table.values
    if name == "rows":
        return Summary(values.copy(order="C"), len(values), None, table, notes)
    # Overflow and empty pairs leave infinities and NaNs, which are named below.
    with np.errstate(all="ignore"):
        if name == "mean":
            n = len(values) if present is None else float(present.sum(axis=0).mean())
            if present is not None:
                notes += (f"Each mean uses the values present; n is their mean count, {n:.1f}.",)
            return Summary(columns.centre(values, present)[1], n, None, table, notes)
        size, job = values.shape[1], job or Job(0)
        entries = int(1.2 * size * size) + _table_copies(name, present is not None) * values.size
        require_room(1, entries, f"the {name} matrix of {size:,} variables")
        if present is None:
            n = len(values)
            value, scale = _from_complete(values, name, job)
        else:
            value, scale, n = _from_pairs(table, present, name, job)
            notes += (f"Each pair of columns uses the rows it shares; n is the mean pair count, {n:.1f}.",)
    if scale is None:
        _check_range(table, value.diagonal())
        return Summary(value, n, None, table, notes)
    notes += _isolate(table, name, value, scale, isolate_constant, pairs=present is not None)
    link(name)(value, out=value)
    np.clip(value, -1, 1, out=value)
    np.fill_diagonal(value, 1)
    return Summary(value, n, scale, table, notes)


def factored(
    table: Table, name: str, *, missing: str = "error", isolate_constant: bool = False
) -> tuple[Summary, int] | None:
    """A summary whose value is an n x p matrix F, and d: the statistic is `link(name)(F.T @ F / d)`.

    F is new and stored by columns. None if it has no such form. `isolate_constant` is as for `summarise`.
    """
    _check_choice("statistic", name, NAMES)
    _check_choice("rule for missing values", missing, MISSING_RULES)
    table, present, notes = _usable_rows(table, name, missing)
    if name in ("kendall", "mean", "rows") or present is not None:
        return None
    root, scales = np.empty(table.values.shape, order="F"), []
    with np.errstate(all="ignore"):
        for strip in columns.strips(*table.values.shape):
            root[:, strip], divisor, spread = _root(table.values[:, strip], name)
            if spread is not None:
                scales.append(spread)
    scale = np.concatenate(scales) if scales else None
    if scale is None:
        _check_range(table, np.einsum("ij,ij->j", root, root))
    else:
        notes += _constant_columns(table, name, scale, isolate_constant)[1]
    return Summary(root, len(root), scale, table, notes), divisor


def link(name: str) -> Callable[..., np.ndarray]:
    """The odd, increasing function applied to each entry: a sine transform, or else the identity.

    It takes `out=`, like a NumPy ufunc.
    """
    _check_choice("statistic", name, NAMES)
    return {"spearman": _spearman_sine, "kendall": _kendall_sine}.get(name, _identity)


def advice(table: Table, name: str) -> tuple[str, ...]:
    """Notes on data that the statistic or a Gaussian model suits badly."""
    values = table.values
    if name not in MOMENTS + CORRELATIONS or table.spins or len(values) < 3:
        return ()
    if two_valued(values[:, :1]).all() and two_valued(values).all():
        return ("Every column takes only two values. The Ising model ('ising') is made for such data.",)
    return _composition(values) + (() if name in RANK_CORRELATIONS else _heavy_rows(table))


def _heavy_rows(table: Table) -> tuple[str, ...]:
    values = table.values
    shares = np.zeros(len(values))
    for strip in columns.strips(*values.shape):
        absent = np.isnan(values[:, strip])
        unit, _ = columns.standardise(values[:, strip], ~absent if absent.any() else None)
        shares += np.einsum("ij,ij->i", unit, unit)
    heavy = np.flatnonzero(shares > HEAVY_ROW * np.median(shares))
    heavy = heavy[np.argsort(-shares[heavy])[: min(FEW_ROWS, len(values) // 10)]]
    if shares[heavy].sum() <= shares.sum() / 2:
        return ()
    return (
        f"{shares[heavy].sum() / shares.sum():.0%} of the variance comes from {len(heavy)} of "
        f"{len(values)} rows: {places('row', np.sort(heavy), table.rows)}. Such rows can link unrelated "
        'variables. Check them, or use statistic="spearman" (--statistic spearman).',
    )


def _composition(values: np.ndarray) -> tuple[str, ...]:
    """A note on parts of a whole, or on counts that rise and fall with their row's total."""
    if values.shape[1] < 3 or len(values) < 10 or np.any(values[:10] < 0):
        return ()
    totals = values.sum(axis=1)
    totals = np.sort(totals[totals > 0])
    if len(totals) < 10:
        return ()
    low, high = totals[len(totals) // 10], totals[-1 - len(totals) // 10]
    fix = "which links unrelated variables. Consider centred log ratios of the rows in their place."
    if high - low <= 1e-6 * high or any(0.98 * whole < low and high < 1.02 * whole for whole in (1, 100)):
        note = f"The rows add up to {high:.3g}, as proportions do. One part rises only if others fall, {fix}"
    elif high > UNEVEN_TOTALS * low and not np.any(values[:10] % 1 > 0) and _are_counts(values):
        span = f"{totals[0]:g} to {totals[-1]:g}"
        note = f"The data looks like counts whose row totals vary widely ({span}), {fix}"
    else:
        return ()
    return (note,) if np.nanmin(values) >= 0 else ()


def _are_counts(values: np.ndarray) -> bool:
    """Ratings, marks and pixels share a top value; among mixed units one column makes up the total."""
    tops, sums = np.fmax.reduce(values), np.nansum(values[:1000], axis=0)
    top = tops.max()
    is_scale = (
        np.quantile(tops, 0.9) <= 10 or np.mean(tops == top) > 0.4 or 0.75 * top < tops.min() <= top <= 100
    )
    return len(tops) >= 5 and not is_scale and sums.max() < 0.75 * sums.sum()


def _identity(entries: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    return entries if out is None or out is entries else np.positive(entries, out=out)


def _kendall_sine(tau: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    return np.sin(np.multiply(tau, np.pi / 2, out=out), out=out)


def _spearman_sine(rho: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    # The divisor is 1/2 but for rounding; dividing by it maps 1 to exactly 1.
    return np.divide(np.sin(np.multiply(rho, np.pi / 6, out=out), out=out), np.sin(np.pi / 6), out=out)


def _check_choice(kind: str, name: str, known: tuple[str, ...]) -> None:
    if not isinstance(name, str) or name not in known:
        raise InputError(f"Unknown {kind}: {name!r}. {suggestion(str(name), known)}")


def _usable_rows(table: Table, name: str, missing: str) -> tuple[Table, np.ndarray | None, tuple[str, ...]]:
    """The rows to use, which of their cells are present (None if all are), and a note on rows left out."""
    absent = np.isnan(table.values)
    if not absent.any():
        return table, None, ()
    empty = np.flatnonzero(absent.all(axis=0))
    if empty.size:
        raise InputError(f"Every value is missing in {places('column', empty, table.columns)}.")
    if missing == "error" or (missing == "pairwise" and name == "rows"):
        fix = 'Use missing="complete" (--missing complete) to leave out incomplete rows'
        fix += "" if name == "rows" else ', or "pairwise" to use the rows that each pair of columns shares'
        raise InputError(
            f"The data lacks {np.count_nonzero(absent)} of its {absent.size} values, "
            f"first at {table.first_cell(absent)}. {fix}."
        )
    if missing == "pairwise":
        return table, ~absent, ()
    complete = ~absent.any(axis=1)
    if not complete.any():
        fix = "" if name == "rows" else ' Use missing="pairwise" (--missing pairwise).'
        raise InputError(f"No row of the data is complete.{fix}")
    note = f"Left out {np.count_nonzero(~complete)} of {len(complete)} rows for their missing values."
    return table.subset(complete), None, (note,)


def _root(values: np.ndarray, name: str) -> tuple[np.ndarray, int, np.ndarray | None]:
    """G, d and the scale, for the statistic G'G / d. Dividing last keeps the moments of integers exact."""
    if name == "second_moment":
        return values, len(values), None
    if name == "covariance":
        return columns.centre(values)[0], len(values), None
    unit, scale = columns.standardise(values)
    if name != "correlation":
        scores = columns.ranks(values) if name == "spearman" else columns.normal_scores(values)
        unit, _ = columns.standardise(scores)
    return unit, 1, scale


def _table_copies(name: str, has_gaps: bool) -> int:
    """How many arrays as large as the table a statistic holds at once."""
    ranks_all_at_once = name == "normal_scores" or (name == "spearman" and not has_gaps)
    return (9 if ranks_all_at_once else 1) + 3 * has_gaps


def _from_complete(values: np.ndarray, name: str, job: Job) -> tuple[np.ndarray, np.ndarray | None]:
    if name == "kendall":
        from cse.data.kendall import tau_b

        tau = pairwise.from_ranks(tau_b, values, np.empty((values.shape[1],) * 2), job)
        return tau, columns.standardise(values)[1]
    root, divisor, scale = _root(values, name)
    value = columns.gram(root)
    if divisor != 1:
        value /= divisor
    return value, scale


def _from_pairs(
    table: Table, present: np.ndarray, name: str, job: Job
) -> tuple[np.ndarray, np.ndarray | None, float]:
    values, weights = table.values, present.astype(np.float64)
    counts = columns.gram(weights)
    p = len(counts)
    if not counts.all():
        pair = places("column", divmod(int(counts.argmin()), p), table.columns)
        raise InputError(f"No row has a value in both of {pair}, so their {name} is unknown. Remove one.")
    n = float((counts.sum() - counts.trace()) / (p * (p - 1)) if p > 1 else counts[0, 0])
    if name in MOMENTS:
        moment = pairwise.covariance if name == "covariance" else pairwise.second_moment
        return moment(values, weights, counts, job), None, n
    if name == "kendall":
        from cse.data.kendall import tau_b

        value = pairwise.from_ranks(tau_b, values, counts, job)
    elif name == "spearman":
        from cse.data.spearman import rho

        value = pairwise.from_ranks(rho, values, counts, job)
    else:
        scores = values if name == "correlation" else columns.normal_scores(values)
        value = pairwise.correlation(scores, weights, counts, job)
    return value, columns.standardise(values, present)[1], n


def _check_range(table: Table, squares: np.ndarray) -> None:
    finite = np.isfinite(squares)
    if not finite.all():
        where = places("column", np.flatnonzero(~finite), table.columns)
        raise InputError(f"The values in {where} are too large for floating point. Use larger units.")


def _refuse_constant(table: Table, name: str, scale: np.ndarray) -> None:
    _check_range(table, scale)
    if len(table.values) < 2:
        raise InputError(f"The statistic '{name}' needs at least two rows, but there is one.")
    if not scale.all():
        where = places("column", np.flatnonzero(scale == 0), table.columns)
        raise InputError(
            f"The data is constant in {where}, and the statistic '{name}' divides by each column's spread. "
            "Leave constant columns out with exclude= (--exclude)."
        )


def _constant_columns(
    table: Table, name: str, scale: np.ndarray, allowed: bool
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Refuse them or, if `allowed`, give them a scale of 1 in place. Returns them, and a note."""
    if not allowed:
        _refuse_constant(table, name, scale)
    (constant,) = np.nonzero(scale == 0)
    if not len(constant):
        return constant, ()
    scale[constant] = 1
    return constant, (f"Constant, so given zero correlations: {places('column', constant, table.columns)}.",)


def _isolate(
    table: Table, name: str, value: np.ndarray, scale: np.ndarray, allowed: bool, pairs: bool
) -> tuple[str, ...]:
    """Refuse undefined correlations or, if `allowed`, set them to zero in place and say so."""
    constant, notes = _constant_columns(table, name, scale, allowed)
    if notes:
        value[constant] = value[:, constant] = 0
    if pairs and (undefined := np.isnan(value)).any():
        first, second = (
            place("column", j, table.columns) for j in divmod(int(undefined.argmax()), len(value))
        )
        cause = f"On the rows that {first} and {second} share, one of them is constant"
        if not allowed:
            raise InputError(
                f"{cause}, so their correlation is unknown. Leave one out with exclude= (--exclude)."
            )
        value[undefined] = 0
        notes += (f"{cause}. Every such pair was given zero correlation.",)
    return notes
