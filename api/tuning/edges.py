"""Edges as flat positions in x, and as rows of a table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from cse.data.naming import Names
from cse.results.networks import entry_table
from cse.runtime.core.arrays import Array

if TYPE_CHECKING:
    import pandas as pd


def edge_codes(
    coordinates: tuple[Array, ...], shape: tuple[int, ...], symmetric: bool
) -> tuple[Array, Array]:
    """The flat position of each entry that counts as an edge, and which entries those are."""
    chosen = coordinates[-2] < coordinates[-1] if symmetric else np.ones(len(coordinates[0]), bool)
    return np.ravel_multi_index(coordinates, shape)[chosen], chosen


def edge_table(codes: Array, shape: tuple[int, ...], axes: Sequence[Names], **columns: Array) -> pd.DataFrame:
    """A row for each flat position in x, by name where there are names."""
    return entry_table(np.unravel_index(codes, shape), axes, **columns)
