"""Spearman's rho with missing values, where each pair of columns is ranked afresh on the rows it shares."""

import numpy as np

from cse.data.columns import rank_codes
from cse.runtime.jit import kernel


def pairwise_rho(values: np.ndarray) -> np.ndarray:
    """A pair gets NaN if either column is constant on the shared rows."""
    codes = rank_codes(values)
    rho = np.eye(len(codes))
    ranks = np.empty((2, codes.max() + 1))
    for i in range(1, len(codes)):
        _against_earlier(codes, i, ranks, rho)
    return rho


@kernel
def _against_earlier(codes: np.ndarray, i: int, ranks: np.ndarray, rho: np.ndarray) -> None:
    for j in range(i):
        for code in range(ranks.shape[1]):
            ranks[0, code] = ranks[1, code] = 0.0
        shared = 0
        for a, b in zip(codes[i], codes[j]):
            if a > 0 and b > 0:
                ranks[0, a] += 1
                ranks[1, b] += 1
                shared += 1
        # Turn each value's count into its average rank, less the mean rank.
        squares = 1.0
        for side in range(2):
            below = total = 0.0
            for code in range(ranks.shape[1]):
                count = ranks[side, code]
                ranks[side, code] = below + (count - shared) / 2
                total += count * ranks[side, code] ** 2
                below += count
            squares *= total
        product = 0.0
        for a, b in zip(codes[i], codes[j]):
            if a > 0 and b > 0:
                product += ranks[0, a] * ranks[1, b]
        rho[i, j] = rho[j, i] = product / np.sqrt(squares) if squares > 0 else np.nan
