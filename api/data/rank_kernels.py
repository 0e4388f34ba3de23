"""Rank correlations of column i with the columns from `left` to `right`, on the rows that each pair shares.

`codes` comes from `columns.rank_codes`, and `order` sorts the rows where column i is present. A pair gets NaN
if either column is constant on its rows.
"""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import kernel


@kernel
def kendall_tau_b(
    codes: Array, weights: Array, i: int, order: Array, left: int, right: int, tau: Array
) -> None:
    """Walk the rows in column i's order, a run of ties at a time, counting column j in a Fenwick tree."""
    first = codes[i]
    tree, counts = np.empty(len(first) + 1, weights.dtype), np.empty(len(first) + 1, weights.dtype)
    for j in range(left, right):
        second, top = codes[j], 0
        for code in second:
            top = max(top, code)
        for code in range(top + 1):
            tree[code] = counts[code] = 0
        seen = score = untied_first = untied_second = start = 0
        while start < len(order):
            stop = start
            while stop < len(order) and first[order[stop]] == first[order[start]]:
                code, weight = second[order[stop]], weights[order[stop]]
                stop += 1
                if code > 0:
                    below, node = 0, code - 1
                    while node > 0:
                        below += tree[node]
                        node &= node - 1
                    above = seen - below - counts[code]
                    score += weight * (below - above)
                    untied_first += weight * seen
            for k in range(start, stop):
                node, weight = second[order[k]], weights[order[k]]
                if node > 0:
                    untied_second += weight * (seen - counts[node])
                    counts[node] += weight
                    seen += weight
                    while node <= top:
                        tree[node] += weight
                        node += node & -node
            start = stop
        untied = float(untied_first) * float(untied_second)
        tau[i, j] = tau[j, i] = score / np.sqrt(untied) if untied > 0 else np.nan


@kernel
def spearman_rho(
    codes: Array, weights: Array, i: int, order: Array, left: int, right: int, out: Array
) -> None:
    """Each pair of columns is ranked afresh."""
    ranks = np.empty((2, codes.shape[1] + 1))
    for j in range(left, right):
        top = codes[i, order[-1]]
        for code in codes[j]:
            top = max(top, code)
        for code in range(top + 1):
            ranks[0, code] = ranks[1, code] = 0.0
        shared = 0
        for a, b, weight in zip(codes[i], codes[j], weights):
            if a > 0 and b > 0:
                ranks[0, a] += weight
                ranks[1, b] += weight
                shared += weight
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
        for a, b, weight in zip(codes[i], codes[j], weights):
            if a > 0 and b > 0:
                product += weight * ranks[0, a] * ranks[1, b]
        out[i, j] = out[j, i] = product / np.sqrt(squares) if squares > 0 else np.nan
