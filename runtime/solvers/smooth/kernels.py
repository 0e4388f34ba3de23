"""Loops over listed entries of theta, for the quadratic `trace(theta' S theta B) / 2`.

A `Listing` holds the rows and columns of the entries; in a symmetric theta each stands for its mirror image
too. B has no rows if it is the identity. The rows of a `table` hold the terms of each entry.
"""

from typing import NamedTuple

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import inlined, kernel, vector_kernel

# The entry's interval in C, its bounds, and its terms `RIDGE * t^2 / 2 + BARRIER * log|t|`.
LOW, HIGH, LOWER, UPPER, RIDGE, BARRIER = range(6)


class Listing(NamedTuple):
    rows: Array
    columns: Array
    width: int
    mirrored: bool


@inlined
def _add(left: Array, image: Array, i: int, j: int, value: float, mirrored: bool) -> None:
    for k in range(len(left)):
        image[j, k] += value * left[i, k]
    for k in range(len(left) if mirrored and i != j else 0):
        image[i, k] += value * left[j, k]


@inlined
def _read(image: Array, right: Array, i: int, j: int) -> float:
    """Entry [i, j] of S theta B."""
    total = 0.0 if len(right) else image[j, i]
    for k in range(len(right)):
        total += image[k, i] * right[j, k]
    return total


@vector_kernel
def spread(left: Array, entries: Listing, values: Array) -> Array:
    """The transpose of S theta."""
    image, (rows, columns, _, mirrored) = np.zeros((entries.width, len(left))), entries
    for a in range(len(values)):
        if values[a] != 0:
            _add(left, image, rows[a], columns[a], values[a], mirrored)
    return image


@vector_kernel
def apply(left: Array, right: Array, entries: Listing, values: Array) -> Array:
    """The gradient at the listed entries."""
    image, out, (rows, columns, _, mirrored) = spread(left, entries, values), np.zeros(len(values)), entries
    product = image.T.copy() if len(right) else image
    for a in range(len(values)):
        i, j, total = rows[a], columns[a], 0.0
        for _ in range(1 + mirrored):
            total += 0.0 if len(right) else image[j, i]
            for k in range(len(right)):
                total += product[i, k] * right[j, k]
            i, j = j, i
        out[a] = total / (1 + mirrored)
    return out


@inlined
def _minimiser(table: Array, a: int, bend: float, pull: float) -> float:
    """Of `bend * t^2 / 2 - pull * t` plus the entry's terms. It is infinite if there is none."""
    bend, barrier = bend + table[RIDGE, a], table[BARRIER, a]
    if barrier != 0:
        side = 1.0 if table[LOWER, a] >= 0 else -1.0
        pull = side * (pull - table[HIGH if side > 0 else LOW, a])
        root = np.sqrt(pull * pull - 4 * bend * barrier)
        t = side * (
            2 * barrier / (pull - root) if pull < 0 else (pull + root) / (2 * bend) if bend else np.inf
        )
    else:
        pull -= min(max(pull, table[LOW, a]), table[HIGH, a])
        t = pull / bend if pull != 0 else 0.0
    return min(max(t, table[LOWER, a]), table[UPPER, a])


@vector_kernel
def sweep(
    left: Array,
    right: Array,
    entries: Listing,
    table: Array,
    bends: Array,
    pulls: Array,
    theta: Array,
    count: int,
) -> None:
    """So many passes of coordinate descent, in place. `pulls` is minus the quadratic's first gradient."""
    image, (rows, columns, _, mirrored) = np.zeros((entries.width, len(left))), entries
    for _ in range(count):
        for a in range(len(theta)):
            i, j = rows[a], columns[a]
            change = _read(image, right, i, j)
            change = (change + _read(image, right, j, i)) / 2 if mirrored else change
            new = _minimiser(table, a, bends[a], pulls[a] - change + bends[a] * theta[a])
            if new != theta[a]:
                move, theta[a] = new - theta[a], new
                if not abs(new) < np.inf:
                    return
                _add(left, image, i, j, move, mirrored)


@kernel
def share_out(table: Array, pulls: Array, theta: Array) -> Array:
    """Split each pull into z, the slope of the logarithm and bounds, and a miss. The ridge takes its own."""
    out = np.empty((3, len(theta)))
    for a in range(len(theta)):
        t, low, high = theta[a], table[LOW, a], table[HIGH, a]
        own = table[BARRIER, a] / t if table[BARRIER, a] != 0 else 0.0
        pull = pulls[a] - table[RIDGE, a] * t - own
        z = high if t > 0 else low if t < 0 else min(max(pull, low), high)
        miss = pull - z
        is_held = (miss < 0 and t <= table[LOWER, a]) or (miss > 0 and t >= table[UPPER, a])
        out[0, a], out[1, a], out[2, a] = z, own + miss if is_held else own, 0.0 if is_held else miss
    return out
