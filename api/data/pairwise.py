"""Moments of each pair of columns over the rows where both are present, with that pair's own means.

`weights` is 1 where a value is present and 0 elsewhere, and `counts` is its Gram matrix.
"""

import numpy as np

from cse.data.columns import centre, gram, standardise

# Below this share of its sum of squares, a pair's spread has lost too many digits to cancellation.
CANCELLED = 1e-4


def second_moment(values: np.ndarray, weights: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return gram(np.where(weights, values, 0.0)) / counts


def covariance(values: np.ndarray, weights: np.ndarray, counts: np.ndarray) -> np.ndarray:
    centred, _ = centre(values, weights > 0)
    means = centred.T @ weights / counts
    return gram(centred) / counts - means * means.T


def correlation(values: np.ndarray, weights: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A pair gets NaN if either column is constant on the shared rows."""
    present = weights > 0
    unit, sd = standardise(values, present)
    sums, squares = unit.T @ weights, np.square(unit).T @ weights
    spreads = squares - sums * sums / counts
    result = (gram(unit) - sums * sums.T / counts) / np.sqrt(spreads * spreads.T)
    doubtful = (spreads <= CANCELLED * squares) & (sd > 0) & (sd > 0)[:, None]
    for i, j in np.argwhere(np.triu(doubtful | doubtful.T, 1)):
        pair, pair_sd = standardise(values[:, [i, j]][present[:, i] & present[:, j]])
        result[i, j] = result[j, i] = pair[:, 0] @ pair[:, 1] if pair_sd.all() else np.nan
    return result
