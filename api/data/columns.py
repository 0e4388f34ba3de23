"""Centring, scaling and ranking of columns, safe in any units. `weights` are those of the rows."""

import math
from typing import Literal

import numpy as np

# Between these, a sum of squares has lost nothing to underflow or overflow.
SAFE_SQUARES = (1e-280, 1e280)
STRIP_ENTRIES = 1 << 17


def strips(rows: int, columns: int, multiple: int = 64) -> list[slice]:
    """Columns a few at a time, so that work on them needs no copy of the table."""
    width = multiple * max(STRIP_ENTRIES // (multiple * rows), 1)
    return [slice(left, left + width) for left in range(0, columns, width)]


def extremes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's lowest and highest value, missing ones aside."""
    n, p = values.shape
    fold = min(1024 // p, math.isqrt(n))
    if not values.flags.c_contiguous or fold < 2 or n < 256:
        return np.fmin.reduce(values), np.fmax.reduce(values)
    # NumPy is slow on short rows, so many are laid side by side.
    folded = values[: n - n % fold].reshape(-1, fold * p)
    low, high = (
        pick.reduce(np.vstack([pick.reduce(folded).reshape(fold, p), values[-fold:]]))
        for pick in (np.fmin, np.fmax)
    )
    return low, high


def rooted(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Rows times the roots of their weights, so that inner products of columns are weighted sums."""
    return values if weights is None else values * np.sqrt(weights)[:, None]


def counted(present: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """The total weight of each column's values."""
    return present.sum(axis=0) if weights is None else weights @ present


def centre(
    values: np.ndarray, present: np.ndarray | None = None, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The centred columns, with 0 where a value is not present, and the means.

    Subtracting one of each column's own values first keeps the digits under a huge mean, and leaves a
    constant column exactly zero.
    """
    origin = values[0] if present is None else values[present.argmax(axis=0), np.arange(values.shape[1])]
    centred = values - origin
    each = np.ones(len(values)) if weights is None else weights
    if present is None:
        offset = each @ centred / (len(values) if weights is None else weights.sum())
        centred -= offset
    else:
        absent = ~present
        centred[absent] = 0
        offset = each @ centred / counted(present, weights)
        centred -= offset
        centred[absent] = 0
    return centred, origin + offset


def standardise(
    values: np.ndarray, present: np.ndarray | None = None, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The centred, rooted columns at unit length, and the standard deviations. A constant one is all zero."""
    centred = rooted(centre(values, present, weights)[0], weights)
    squares = np.einsum("ij,ij->j", centred, centred)
    units = np.ones_like(squares)
    unsafe = ~((SAFE_SQUARES[0] < squares) & (squares < SAFE_SQUARES[1]))
    if unsafe.any():
        largest = np.abs(centred[:, unsafe]).max(axis=0)
        units[unsafe] = np.where(largest > 0, largest, 1)
        centred /= units
        squares = np.einsum("ij,ij->j", centred, centred)
    lengths = np.sqrt(squares)
    centred /= np.where(lengths > 0, lengths, 1)
    total = len(values) if weights is None else weights.sum()
    counts = total if present is None else counted(present, weights)
    return centred, lengths / np.sqrt(counts) * units


def ranks(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Each value's average rank in its column, from 1. Missing values stay missing."""
    if weights is None:
        return _ranked(values, "average")
    result = np.empty(values.shape, order="F")
    for j, codes in enumerate(rank_codes(values)):
        totals = np.bincount(codes, weights)[1:]
        result[:, j] = np.append(np.nan, np.cumsum(totals) - (totals - 1) / 2)[codes]
    return result


def _ranked(values: np.ndarray, method: Literal["average", "dense"]) -> np.ndarray:
    import pandas as pd

    return pd.DataFrame(values, copy=False).rank(method=method).to_numpy()


def rank_codes(values: np.ndarray) -> np.ndarray:
    """One row for each column: its distinct values numbered in order from 1, and 0 for a missing one."""
    return np.ascontiguousarray(np.nan_to_num(_ranked(values, "dense")).T, dtype=np.int64)


def normal_scores(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    from scipy.special import ndtri

    return ndtri(ranks(values, weights) / (counted(~np.isnan(values), weights) + 1))


def gram(columns: np.ndarray) -> np.ndarray:
    """`columns.T @ columns`, exactly symmetric: given one contiguous array NumPy calls syrk and mirrors."""
    if not (columns.flags.forc and columns.flags.aligned):
        columns = columns.copy()
    return columns.T @ columns
