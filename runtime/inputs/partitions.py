"""Numbering the groups of a long vector without sorting it."""

import numpy as np

from cse.runtime.core.arrays import Array, by_first_appearance, frozen
from cse.runtime.inputs.stored import COPIED_ENTRIES
from cse.runtime.native.jit import kernel


def numbered(labels: Array) -> Array:
    """As `by_first_appearance`."""
    if labels.dtype.kind in "iu" and len(labels) > COPIED_ENTRIES:
        numbers, names = np.empty(len(labels), np.int64), np.zeros(2 * len(labels), np.int64)
        if _renumber(frozen(np.ascontiguousarray(labels, np.int64)), names, numbers):
            return numbers
    return by_first_appearance(labels)


@kernel
def _renumber(labels: Array, names: Array, numbers: Array) -> bool:
    """False if a label is no place in `names`."""
    count = 0
    for k in range(len(labels)):
        label = np.uint64(labels[k])
        if label >= np.uint64(len(names)):
            return False
        if not names[label]:
            count += 1
            names[label] = count
        numbers[k] = names[label] - 1
    return True
