"""Centring, scaling and ranking of columns, safe in any units."""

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


def centre(values: np.ndarray, present: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The centred columns, with 0 where a value is not present, and the means.

    Subtracting one of each column's own values first keeps the digits under a huge mean, and leaves a
    constant column exactly zero.
    """
    origin = values[0] if present is None else values[present.argmax(axis=0), np.arange(values.shape[1])]
    centred = values - origin
    if present is None:
        offset = np.ones(len(values)) @ centred / len(values)
        centred -= offset
    else:
        absent = ~present
        centred[absent] = 0
        offset = centred.sum(axis=0) / present.sum(axis=0)
        centred -= offset
        centred[absent] = 0
    return centred, origin + offset


def standardise(values: np.ndarray, present: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The centred columns at unit length, and the standard deviations. A constant column is all zero."""
    centred, _ = centre(values, present)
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
    counts = len(values) if present is None else present.sum(axis=0)
    return centred, lengths / np.sqrt(counts) * units


def ranks(values: np.ndarray, method: Literal["average", "dense"] = "average") -> np.ndarray:
    """Each value's rank in its column, from 1. Missing values stay missing."""
    import pandas as pd

    return pd.DataFrame(values, copy=False).rank(method=method).to_numpy()


def rank_codes(values: np.ndarray) -> np.ndarray:
    """One row for each column: its distinct values numbered in order from 1, and 0 for a missing one."""
    return np.ascontiguousarray(np.nan_to_num(ranks(values, "dense")).T, dtype=np.int64)


def normal_scores(values: np.ndarray) -> np.ndarray:
    from scipy.special import ndtri

    return ndtri(ranks(values) / (np.count_nonzero(~np.isnan(values), axis=0) + 1))


def gram(columns: np.ndarray) -> np.ndarray:
    """`columns.T @ columns`, exactly symmetric: given one contiguous array NumPy calls syrk and mirrors."""
    if not (columns.flags.forc and columns.flags.aligned):
        columns = columns.copy()
    return columns.T @ columns
