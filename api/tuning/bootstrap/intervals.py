"""Percentile intervals for measures, and for their differences.

A sparse array of `values` has a row for all the data and then one for each resample.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from cse.runtime.core.arrays import Array

# Quantiles are taken over about this many values at a time.
TILE_ENTRIES = 1 << 20


def intervals(values: Any, confidence: float) -> dict[str, Array]:
    """For each column."""
    rows = values.T.tocsr()
    return _tiled(lambda some: rows[some].toarray(), rows.shape, confidence)


def difference_intervals(values: Any, first: Array, second: Array, confidence: float) -> dict[str, Array]:
    """For each column in `first`, less that in `second`."""
    rows = values.T.toarray(order="C")
    return _tiled(
        lambda some: rows[first[some]] - rows[second[some]], (len(first), rows.shape[1]), confidence
    )


def _tiled(tile: Callable[[slice], Array], shape: tuple[int, int], confidence: float) -> dict[str, Array]:
    found, height = np.empty((3, shape[0])), TILE_ENTRIES // shape[1] + 1
    for start in range(0, shape[0], height):
        rows = tile(some := slice(start, start + height))
        found[0, some] = rows[:, 0]
        found[1:, some] = np.quantile(rows[:, 1:], [(1 - confidence) / 2, (1 + confidence) / 2], axis=1)
    return dict(zip(("estimate", "lower", "upper"), found))
