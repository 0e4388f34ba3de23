"""Kendall's tau-b for every pair of columns, in n log n steps a pair."""

import numpy as np

from cse.data.columns import rank_codes
from cse.runtime.jit import kernel


def tau_b(values: np.ndarray) -> np.ndarray:
    """Each pair uses the rows where both are present, and gets NaN if either is constant there."""
    codes = rank_codes(values)
    levels = codes.max(axis=1)
    tau = np.eye(len(codes))
    tree, counts = np.empty((2, levels.max() + 1), dtype=np.int64)
    # One call for each column lets Ctrl-C through.
    for i in range(1, len(codes)):
        order = np.argsort(codes[i])[np.count_nonzero(codes[i] == 0) :]
        _against_earlier(codes, levels, i, order, tree, counts, tau)
    return tau


@kernel
def _against_earlier(
    codes: np.ndarray,
    levels: np.ndarray,
    i: int,
    order: np.ndarray,
    tree: np.ndarray,
    counts: np.ndarray,
    tau: np.ndarray,
) -> None:
    """Walk the rows in column i's order, a run of ties at a time, counting column j in a Fenwick tree."""
    first = codes[i]
    for j in range(i):
        second, top = codes[j], levels[j]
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
