"""Spearman's rho with missing values, where each pair of columns is ranked afresh on the rows it shares."""

import numpy as np

from cse.runtime.native.jit import kernel


@kernel
def rho(codes: np.ndarray, i: int, order: np.ndarray, left: int, right: int, out: np.ndarray) -> None:
    """For `pairwise.from_ranks`. A pair gets NaN if either column is constant on the shared rows."""
    ranks = np.empty((2, codes.shape[1] + 1))
    for j in range(left, right):
        top = codes[i, order[-1]]
        for code in codes[j]:
            top = max(top, code)
        for code in range(top + 1):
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
            for code in range(top + 1):
                count = ranks[side, code]
                ranks[side, code] = below + (count - shared) / 2
                total += count * ranks[side, code] ** 2
                below += count
            squares *= total
        product = 0.0
        for a, b in zip(codes[i], codes[j]):
            if a > 0 and b > 0:
                product += ranks[0, a] * ranks[1, b]
        out[i, j] = out[j, i] = product / np.sqrt(squares) if squares > 0 else np.nan
