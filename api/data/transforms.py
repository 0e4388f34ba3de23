"""Changes that a statistic makes to the table first. Each is recorded, so that new rows can follow."""

from dataclasses import replace
from functools import partial

import numpy as np

from cse.data import columns
from cse.data.tables import Table
from cse.errors import InputError
from cse.runtime.core.arrays import Array


def log_ratios(table: Table, unseen: Array | None = None) -> Table:
    """`unseen` marks the columns that have no count in any row of the data."""
    values = table.values
    if values.shape[1] < 2:
        raise InputError("The statistic 'clr' compares the columns of each row, so it needs at least two.")
    if values.min() < 0:
        raise InputError(
            f"The statistic 'clr' takes counts, but the data is negative at {table.first_cell(values < 0)}. "
            'If it holds logarithms already, use statistic="correlation" (--statistic correlation).'
        )
    totals = values.sum(axis=1)
    are_small = 2 * np.count_nonzero(values >= 1) < np.count_nonzero(values)
    are_shares = are_small or values.max() <= 1 or np.all(np.abs(totals[totals > 0] - 100) < 2)
    if are_shares and np.any(values % 1):
        raise InputError(
            "The statistic 'clr' adds 1 to every count, which would swamp these proportions. Give the "
            "counts, or multiply each row by its number of reads."
        )
    transform = _centred_logs if unseen is None else partial(_without_unseen, unseen)
    return replace(table, values=transform(values), transform=transform)


def _without_unseen(unseen: Array, counts: Array) -> Array:
    """The log ratio of such a column would be minus the row's mean, which links it to all the others."""
    ratios = np.zeros_like(counts)
    ratios[:, ~unseen] = _centred_logs(counts[:, ~unseen])
    return ratios


def _centred_logs(counts: Array) -> Array:
    logs = np.log1p(counts)
    logs -= logs[:, :1].copy()  # equal columns then give exactly 0
    logs -= logs.mean(axis=1, keepdims=True)
    return logs


def standardised(table: Table) -> Table:
    """A constant column becomes 0, and missing cells stay missing."""
    scale = columns.standardise(table.values, ~np.isnan(table.values))[1]
    transform = partial(_in_units, table.means(), np.where(scale > 0, scale, 1))
    return replace(table, values=transform(table.values), transform=transform)


def _in_units(means: Array, scale: Array, values: Array) -> Array:
    return (values - means) / scale
