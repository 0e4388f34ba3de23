"""The tree traced by a sequence of partitions, and the places where they fail to nest."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from cse.data.naming import listing
from cse.runtime.core.arrays import Array
from cse.runtime.native.partitions import renumber, representatives

SHOWN_ROWS = 6


@dataclass(frozen=True)
class Split:
    """Rows that are one cluster at the value `fused_at`, and lie in several `parts` at `split_at`."""

    fused_at: float
    split_at: float
    parts: tuple[tuple[Hashable, ...], ...]

    def __str__(self) -> str:
        parts = " | ".join(listing(part, SHOWN_ROWS) for part in self.parts)
        return f"between {self.fused_at:.6g} and {self.split_at:.6g} a cluster splits into {parts}"


def common_refinement(one: Array, other: Array) -> Array:
    """Rows share a label when they do in both partitions."""
    return renumber(one.astype(np.int64) * len(one) + other)[0]


def broken_clusters(before: Array, after: Array) -> list[list[Array]]:
    """For each cluster of `before` that is not inside one of `after`, the rows of its parts."""
    broken = []
    for cluster in np.unique(before[after != after[representatives(before)]]):
        rows = np.flatnonzero(before == cluster)
        parts = renumber(after[rows])[0]
        broken.append([rows[parts == part] for part in range(parts.max() + 1)])
    return broken


def linkage(values: Sequence[float], partitions: Sequence[Array]) -> Array:
    """Rows join at the first of the rising `values` from which they stay together.

    Whatever is still apart at the end joins at twice the last value, since SciPy needs one root.
    """
    size = len(partitions[0])
    heights = [*values, 2 * values[-1] or 1.0]
    # Going down from the root, each partition cuts the clusters that last. Only their first rows are kept.
    lasting, firsts, parents = np.zeros(size, np.int64), [np.zeros(1, int)], []
    for labels in [*partitions[::-1], np.arange(size)]:
        finer = common_refinement(lasting, labels)
        rows = renumber(finer)[1]
        parents.append(firsts[-1][lasting[rows]])
        firsts.append(rows)
        lasting = finer
    merges: list[tuple[int, int, float, int]] = []
    nodes, counts = list(range(size)), [1] * size
    for height, rows, into in zip(heights, firsts[::-1], parents[::-1]):
        for row, parent in zip(rows[rows != into].tolist(), into[rows != into].tolist()):
            counts[parent] += counts[row]
            merges.append(
                (min(nodes[parent], nodes[row]), max(nodes[parent], nodes[row]), height, counts[parent])
            )
            nodes[parent] = size + len(merges) - 1
    return np.array(merges, np.float64).reshape(-1, 4)
