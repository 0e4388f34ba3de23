"""Notes on samples that a statistic or a Gaussian model suits badly."""

import numpy as np

from cse.data import columns
from cse.data.naming import places
from cse.data.tables import Table, two_valued

# A row is heavy at this multiple of the median row's variance, and at most so many count as a few.
HEAVY_ROW = 12
FEW_ROWS = 10
# Counts are uneven where the ninth decile of the rows' totals is this multiple of the first.
UNEVEN_TOTALS = 1.8


def on_ranks(table: Table, also_outliers: bool = False) -> tuple[str, ...]:
    values = table.values
    if table.spins or len(values) < 3:
        return ()
    may_be_binary = len({cell for cell in values[:10, 0].tolist() if cell == cell}) <= 2
    if may_be_binary and two_valued(values[:, :1]).all() and two_valued(values).all():
        from cse.runtime.solvers.ising.groups import LARGEST_BLOCK

        name = "ising" if values.shape[1] <= LARGEST_BLOCK else "ising_pseudolikelihood"
        return (
            f"Every column takes only two values. The Ising model ('{name}') is made for such data, and "
            'statistic="polychoric" (--statistic polychoric) gives their tetrachoric correlations.',
        )
    return _composition(values) + (_heavy_rows(table) if also_outliers else ())


def on_values(table: Table) -> tuple[str, ...]:
    return on_ranks(table, also_outliers=True)


def on_log_ratios(table: Table) -> tuple[str, ...]:
    if not len(empty := np.flatnonzero(~table.values.any(axis=1))):
        return on_values(table)
    note = f"No counts, or only equal ones, in {places('row', empty, table.rows)}. Leave out empty samples."
    return (note, *on_values(table))


def _heavy_rows(table: Table) -> tuple[str, ...]:
    values = table.values
    shares = np.zeros(len(values))
    for strip in columns.strips(*values.shape):
        absent = np.isnan(values[:, strip])
        unit, _ = columns.standardise(values[:, strip], ~absent if absent.any() else None)
        shares += np.einsum("ij,ij->i", unit, unit)
    if FEW_ROWS * shares.max() <= shares.sum() / 2:
        return ()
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
    fix = 'which links unrelated variables. Consider centred log ratios of counts, statistic="clr".'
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
