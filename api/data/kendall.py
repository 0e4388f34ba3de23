"""Kendall's tau-b for every pair of columns, in n log n steps a pair."""

import numpy as np

from cse.runtime.native.jit import kernel


@kernel
def tau_b(codes: np.ndarray, i: int, order: np.ndarray, left: int, right: int, tau: np.ndarray) -> None:
    """For `pairwise.from_ranks`. A pair gets NaN if either column is constant on the shared rows.

    Walk the rows in column i's order, a run of ties at a time, counting column j in a Fenwick tree.
    """
    first = codes[i]
    tree, counts = np.empty(len(first) + 1, np.int64), np.empty(len(first) + 1, np.int64)
    for j in range(left, right):
        second, top = codes[j], 0
        for code in second:
            top = max(top, code)
        for code in range(top + 1):
            tree[code] = counts[code] = 0
        seen = score = untied_first = tied_second = start = 0
        while start < len(order):
            stop = start
            while stop < len(order) and first[order[stop]] == first[order[start]]:
                code = second[order[stop]]
                stop += 1
                if code > 0:
                    below, node = 0, code - 1
                    while node > 0:
                        below += tree[node]
                        node &= node - 1
                    above = seen - below - counts[code]
                    score += below - above
                    untied_first += seen
            for k in range(start, stop):
                node = second[order[k]]
                if node > 0:
                    tied_second += counts[node]
                    counts[node] += 1
                    seen += 1
                    while node <= top:
                        tree[node] += 1
                        node += node & -node
            start = stop
        untied = float(untied_first) * float(seen * (seen - 1) // 2 - tied_second)
        tau[i, j] = tau[j, i] = score / np.sqrt(untied) if untied > 0 else np.nan
