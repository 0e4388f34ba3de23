"""Correlations of ordinal columns, each taken as a normal variable that was cut at thresholds."""

import numpy as np

from cse.data import columns, pairwise
from cse.data.naming import places
from cse.data.tables import Table
from cse.runtime.core.arrays import Array
from cse.runtime.core.memory import require_room
from cse.runtime.core.problem import Job

# A column of more distinct integers than this is taken as continuous.
MOST_INTEGERS = 7


def ordinal_columns(tables: list[Table]) -> Array:
    """Which columns are ordered categories or hold few distinct integers, in all the classes together."""
    found = np.ones(tables[0].values.shape[1], bool)
    for table in tables:
        found &= False if table.ordered is None else table.ordered
    for j in np.flatnonzero(~found):
        levels = np.unique(np.concatenate([table.values[:, j] for table in tables]))
        levels = levels[~np.isnan(levels)]
        found[j] = len(levels) <= MOST_INTEGERS and not (levels % 1).any()
    return found


def note_on_others(ordinal: Array, table: Table) -> tuple[str, ...]:
    """A stray code or an imputed mean makes an item continuous, which must not go unseen."""
    if ordinal.all():
        return ()
    return (
        f"Taken as continuous: {places('column', np.flatnonzero(~ordinal), table.columns)}. A column is "
        f"ordinal if it holds ordered categories, or at most {MOST_INTEGERS} distinct integers.",
    )


def correlation(ordinal: Array, table: Table, present: Array | None, out: Array, job: Job) -> Array:
    """With the arguments that `cse.data.pairwise` describes, and no `present` if every value is present."""
    from scipy.special import ndtri

    from cse.data import polychoric_kernels as kernels

    items, others = np.flatnonzero(ordinal), np.flatnonzero(~ordinal)
    values = table.values
    weights = np.ones(len(values)) if table.weights is None else table.weights
    codes = np.zeros((len(items), len(values)), np.uint32)
    levels = np.array([kernels.number_levels(values[:, j].copy(), own) for j, own in zip(items, codes)], int)
    most = int(levels.max(initial=1))
    require_room(6, most * most, f"the cross-table of columns with {most:,} levels")
    totals = np.array([np.bincount(own, weights, most + 1) for own in codes]).reshape(-1, most + 1)
    totals[:, 0] = 0
    below = totals.cumsum(axis=1)
    shares, cuts = totals[:, 1:] / below[:, -1:], ndtri(below / below[:, -1:]).clip(-kernels.FAR, kernels.FAR)

    width = max(pairwise.RANK_STEPS // (len(values) + 64 * most * most), 1)
    stretches = ((i, left) for i in range(len(items)) for left in range(0, i, width))
    for i, left in pairwise.in_time(job, stretches):
        partners = items[left : min(left + width, i)]
        found = np.empty(len(partners))
        kernels.polychorics(codes, levels, shares, cuts, weights, i, left, found)
        out[items[i], partners] = out[partners, items[i]] = found

    if len(others):
        measured, block = Table(values[:, others], weights=table.weights), np.ix_(others, others)
        known = ~np.isnan(measured.values)
        unit, spread = columns.standardise(measured.values, known, table.weights)
        if present is None:
            out[block] = columns.gram(unit)
        else:
            out[block] = pairwise.correlation(measured, present[:, others], out[block], job)
        centred, _ = columns.centre(measured.values, known, table.weights)
        scores = np.where(known, centred / spread, np.nan).T.copy()
        for i, j in pairwise.in_time(job, np.ndindex(len(items), len(others))):
            rho = kernels.polyserial(codes[i], cuts[i], scores[j], weights)
            out[items[i], others[j]] = out[others[j], items[i]] = rho
    np.fill_diagonal(out, 1)
    return out


def of_complete_rows(ordinal: Array, table: Table, job: Job) -> Array:
    return correlation(ordinal, table, None, np.empty((len(ordinal),) * 2), job)
