"""Partitions, each given as a label for every item."""

import numpy as np

from cse.runtime.core.arrays import Array, read_only
from cse.runtime.native.jit import kernel


def renumber(labels: Array) -> tuple[Array, Array]:
    """The labels as 0, 1, ... in order of first appearance, and the first item of each part."""
    size = len(labels)
    numbers, firsts, seen = np.empty(size, np.int64), np.empty(size, np.int64), np.zeros(2 * size, np.int64)
    if labels.dtype.kind in "iu":  # small integers need no sorting
        count = renumber_into(read_only(np.ascontiguousarray(labels, np.int64)), seen, numbers, firsts)
        if count >= 0:
            return numbers, firsts[:count]
    return renumber(np.unique(labels, return_inverse=True)[1])


def representatives(labels: Array) -> Array:
    """For each item, the first item of its part."""
    numbers, firsts = renumber(labels)
    return firsts[numbers]


def refines(fine: Array, coarse: Array) -> bool:
    return np.array_equal(coarse, coarse[representatives(fine)])


@kernel
def renumber_into(labels: Array, seen: Array, numbers: Array, firsts: Array) -> int:
    """Returns the number of parts, or -1 if a label is not an index of `seen`, which starts as zeros."""
    count = 0
    for k in range(len(labels)):
        label = np.uint64(labels[k])
        if label >= np.uint64(len(seen)):
            return -1
        if not seen[label]:
            firsts[count], count = k, count + 1
            seen[label] = count
        numbers[k] = seen[label] - 1
    return count
