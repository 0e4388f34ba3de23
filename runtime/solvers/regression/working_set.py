"""Which cells the solver works on: scanning all the others, letting some in, and letting some go."""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import inlined, inner_kernel, vector_kernel
from cse.runtime.solvers.regression import state as at
from cse.runtime.solvers.regression.columns import COARSE_UNIT, all_products, coarse_dot, copy, dot, gather
from cse.runtime.solvers.regression.hessian import correlate
from cse.runtime.solvers.regression.quadratic import shrunk
from cse.runtime.solvers.regression.state import Cells, Columns, Rows, Work

# At least this many cells may enter at once, and as many as there are nonzeros.
ENTRANTS = 24
# Stretched by the first factor, z leaves the cells that are likely to enter. A zero cell may go once z,
# stretched by the second, still lies in it.
LIKELY, WELL_INSIDE = 1.01, 1.08
# The doubt about a product that later scans cannot carry over.
UNKNOWN = 1e150


@inlined
def _excess(cells: Cells, g: int, stretch: float, caution: float) -> float:
    """Positive if `stretch * z`, off by `caution` times its doubt, leaves cell g. It grows as a square."""
    squares = 0.0
    for position in range(cells.starts[g], cells.starts[g + 1]):
        c = np.uint64(cells.members[np.uint64(position)])
        z, doubt = stretch * cells.z[c], caution * cells.doubt[c]
        squares += max(z + doubt - cells.bounds[at.UPPER, c], cells.bounds[at.LOWER, c] - z + doubt, 0.0) ** 2
    return squares - cells.bounds[at.RADIUS, g] ** 2


@vector_kernel
def scan(columns: Columns, rows: Rows, cells: Cells, work: Work, residual: Array) -> None:
    """Bring z up to date with `residual`: exactly on the working set. It lists the violators."""
    z, doubt, width, size = cells.z, cells.doubt, len(columns.norms), work.counts[at.SIZE]
    coefficients, is_bounded = work.indices[at.COEFFICIENT], len(columns.coarse) > 0
    is_open = not work.counts[at.IS_CLOSED]
    if is_open and is_bounded:
        _carry_over(columns, rows, cells, residual)
    elif is_open:
        all_products(columns, residual, z.reshape(-1, width))
        for c in range(len(cells.twins)):
            z[c] += z[cells.twins[c]] if cells.twins[c] >= 0 else 0.0
    if len(columns.cache) or is_bounded or not is_open:
        correlate(columns, work, residual, work.values[at.Z])
        for a in range(size):
            z[coefficients[a]], doubt[coefficients[a]] = (
                work.values[at.Z, a],
                UNKNOWN * (is_bounded and not is_open),
            )
    count = _suspects(cells, 1.0, 1.0) if is_open else 0
    if is_open and is_bounded:
        count = _refine(columns, rows, cells, residual, count)
    _list_violators(columns, cells, work, count, 1.0)


@vector_kernel
def foresee(columns: Columns, cells: Cells, work: Work) -> None:
    """List the cells that are likely to enter under new bounds, from the last scan alone."""
    _list_violators(columns, cells, work, _suspects(cells, LIKELY, 0.0), LIKELY)


@inner_kernel
def _list_violators(columns: Columns, cells: Cells, work: Work, suspects: int, stretch: float) -> None:
    count = 0
    for g in cells.violators[:suspects]:
        first = cells.members[cells.starts[g]]
        excess = _excess(cells, g, stretch, 0.0) if cells.slots[first] < 0 else 0.0
        if excess > 0:
            length = columns.norms[first % len(columns.norms)]
            cells.violators[count], cells.excess[count] = g, np.sqrt(excess) / length if length > 0 else 0.0
            count += 1
    work.counts[at.VIOLATORS] = count


@inner_kernel
def _carry_over(columns: Columns, rows: Rows, cells: Cells, residual: Array) -> None:
    """Most of a residual is a multiple of the last one. By Cauchy-Schwarz the rest moves z only so far."""
    norms, size = columns.norms, residual.shape[1]
    for k in range(len(residual)):
        new, old = residual[k], rows.vectors[at.REFERENCE, k]
        squares, rest = dot(old, old, size), 0.0
        multiple = dot(new, old, size) / squares if squares > 0 else 0.0
        for i in range(size):
            rest += (new[i] - multiple * old[i]) ** 2
        reach = np.sqrt(rest) + 1e-14 * np.sqrt(dot(new, new, size))
        z, doubt = cells.z[k * len(norms) :], cells.doubt[k * len(norms) :]
        for j in range(len(norms)):
            z[j], doubt[j] = multiple * z[j], abs(multiple) * doubt[j] + reach * norms[j]
        copy(old, new, size)


@vector_kernel
def _suspects(cells: Cells, stretch: float, caution: float) -> int:
    """List the cells that z may have left."""
    total, count, z, doubt = len(cells.starts) - 1, 0, cells.z, cells.doubt
    words = np.zeros(total // 8 + 1, np.uint64)
    flags, lower, upper = words.view(np.uint8), cells.bounds[at.LOWER], cells.bounds[at.UPPER]
    if cells.has_balls:
        for g in range(total):
            flags[g] = _excess(cells, g, stretch, caution) > 0
    else:
        for c in range(total):
            value, margin = stretch * z[c], caution * doubt[c]
            flags[c] = (value + margin > upper[c]) | (value - margin < lower[c])
    for word in range(len(words)):
        if words[word]:
            for bit in range(8):
                cells.violators[np.uint64(count)] = 8 * word + bit
                count += flags[np.uint64(8 * word + bit)]
    return count


@vector_kernel
def _refine(columns: Columns, rows: Rows, cells: Cells, residual: Array, count: int) -> int:
    """Multiply the suspects in 16 bits, and exactly the close calls. Returns how many may violate."""
    (responses, size), width = residual.shape, len(columns.norms)
    units, lengths = np.zeros((responses, columns.coarse.shape[1]), np.float32), np.empty((2, responses))
    for k in range(responses):
        length, spread = np.sqrt(dot(residual[k], residual[k], size)), 0.0
        for i in range(size if length > 0 else 0):
            units[k, i] = residual[k, i] / length
            spread += abs(residual[k, i])
        # Each entry of a column is off by half a unit, and each term of the sum by a rounding of a float.
        lengths[0, k], lengths[1, k] = (
            length / COARSE_UNIT,
            0.51 * spread / COARSE_UNIT + 1e-8 * (size + 99) * length,
        )
    z, doubt, suspects, kept = cells.z, cells.doubt, cells.violators, 0
    if cells.has_balls or responses > 1:
        for g in suspects[:count]:
            for position in range(cells.starts[g], cells.starts[g + 1]):
                c = cells.members[position]
                k = c // width if responses > 1 else 0
                if doubt[c] > 0 and c - k * width < width - 1:
                    _estimate(columns, cells, units, lengths, k, c - k * width)
            suspects[kept] = g
            kept += _excess(cells, g, 1.0, 1.0) > 0
    else:  # the same, in a loop so plain that the processor overlaps its turns
        lower, upper = cells.bounds[at.LOWER], cells.bounds[at.UPPER]
        for position in range(count):
            j = np.uint64(suspects[position])
            if doubt[j] > 0 and j < np.uint64(width - 1):
                _estimate(columns, cells, units, lengths, np.uint64(0), j)
            suspects[np.uint64(kept)] = j
            kept += (z[j] + doubt[j] > upper[j]) | (z[j] - doubt[j] < lower[j])
    column = rows.vectors[at.SPARE, 0]
    for g in suspects[:kept]:
        is_sure = _excess(cells, g, 1.0, -30.0) > 0
        for c in cells.members[cells.starts[g] : cells.starts[g + 1]]:
            if is_sure:  # the far end of its range gives a true dual bound, and nearly as good a one
                z[c], doubt[c] = z[c] + np.copysign(doubt[c], z[c]), 2 * doubt[c]
            elif doubt[c] > 0:
                gather(columns, c % width, column)
                z[c], doubt[c] = dot(column, residual[c // width], size), 0.0
    return kept


@inlined
def _estimate(columns: Columns, cells: Cells, units: Array, lengths: Array, k: int, j: int) -> None:
    c, norm = np.uint64(k) * np.uint64(len(columns.norms)) + np.uint64(j), columns.norms[j]
    cells.z[c] = coarse_dot(columns.coarse, np.int64(j), units, np.int64(k)) * lengths[0, k] * norm
    cells.doubt[c] = lengths[1, k] * norm


@inlined
def _place(columns: Columns, work: Work, j: int) -> int:
    if columns.places[j] < 0:
        columns.places[j], columns.features[work.counts[at.FEATURES]] = work.counts[at.FEATURES], j
        work.counts[at.FEATURES] += 1
    return columns.places[j]


@inner_kernel
def load_bounds(cells: Cells, work: Work, first: int) -> None:
    for a in range(first, work.counts[at.SIZE]):
        c, values = work.indices[at.COEFFICIENT, a], work.values
        values[at.LOWER, a], values[at.UPPER, a] = cells.bounds[at.LOWER, c], cells.bounds[at.UPPER, c]
        values[at.RADIUS, a], values[at.RIDGE, a] = (
            cells.bounds[at.RADIUS, work.indices[at.CELL, a]],
            cells.ridge[c],
        )


@vector_kernel
def enter(columns: Columns, cells: Cells, work: Work, chosen: Array) -> None:
    indices, width, first = work.indices, len(columns.norms), work.counts[at.SIZE]
    a = first
    for g in chosen:
        members = cells.members[cells.starts[g] : cells.starts[g + 1]]
        stop = a + len(members)
        for c in members if cells.slots[members[0]] < 0 else members[:0]:
            twin = cells.twins[c] if len(cells.twins) else -1
            indices[at.COEFFICIENT, a], indices[at.CELL, a], indices[at.END, a], cells.slots[c] = (
                c,
                g,
                stop,
                a,
            )
            indices[at.PLACE, a], indices[at.RESPONSE, a] = _place(columns, work, c % width), c // width
            indices[at.TWIN_PLACE, a] = _place(columns, work, twin % width) if twin >= 0 else -1
            indices[at.TWIN_RESPONSE, a] = twin // width
            work.values[at.THETA, a] = work.values[at.PREVIOUS, a] = 0.0
            a += 1
    work.counts[at.SIZE] = a
    load_bounds(cells, work, first)


@inlined
def nonzero_count(work: Work) -> int:
    count = 0
    for a in range(work.counts[at.SIZE]):
        count += work.values[at.THETA, a] != 0
    return count


@vector_kernel
def admit(columns: Columns, cells: Cells, work: Work) -> None:
    """Let in the worst violators, about doubling the nonzeros at most."""
    count = work.counts[at.VIOLATORS]
    violators, excess = cells.violators[:count], cells.excess
    most = max(ENTRANTS, nonzero_count(work) * (len(cells.starts) - 1) // len(cells.members))
    if count > most:
        low, high = 0.0, excess[:count].max()
        for _ in range(30):  # bisection stands in for a sort, which is slow to compile
            middle, above = (low + high) / 2, 0
            for position in range(count):
                above += excess[position] >= middle
            low, high = (middle, high) if above >= most else (low, middle)
        count = 0
        for position in range(len(violators)):
            if excess[position] >= low and count < 4 * most:
                violators[count] = violators[position]
                count += 1
    enter(columns, cells, work, violators[:count])
    work.counts[at.VIOLATORS] = 0


@vector_kernel
def evict(columns: Columns, cells: Cells, work: Work) -> None:
    """Once they are a third of the working set, let go the zero cells that hold both 0 and z with room."""
    values, indices, counts, size = work.values, work.indices, work.counts, work.counts[at.SIZE]
    if 3 * (size - nonzero_count(work)) < size + 3 * ENTRANTS:
        return
    kept, count, first = np.empty(size, np.int64), 0, 0
    while first < size:
        stop = indices[at.END, first]
        stays = _excess(cells, indices[at.CELL, first], WELL_INSIDE, 1.0) > 0
        for a in range(first, stop):
            lower, upper = values[at.LOWER, a], values[at.UPPER, a]
            is_free = lower == upper and values[at.RADIUS, a] == 0
            stays |= values[at.THETA, a] != 0 or is_free or shrunk(0.0, lower, upper) != 0
        for a in range(first, stop if stays else first):
            kept[count] = a
            count += 1
        first = stop
    if 4 * count > 3 * size:
        return
    for a in range(size):
        cells.slots[indices[at.COEFFICIENT, a]] = -1
    used = np.zeros(counts[at.FEATURES], np.bool_)
    for a in range(count):
        old = kept[a]
        for row in range(at.DIAGONAL + 1):
            values[row, a] = values[row, old]
        for row in range(at.FACTORED):
            indices[row, a] = indices[row, old]
        indices[at.END, a] -= old - a
        cells.slots[indices[at.COEFFICIENT, a]] = a
        used[indices[at.PLACE, a]] = used[max(indices[at.TWIN_PLACE, a], 0)] = True
    features, cached = columns.features[: len(used)].copy(), min(counts[at.CACHED], len(columns.cache))
    counts[at.BUILT] = counts[at.RANK] = counts[at.FEATURES] = counts[at.CACHED] = 0
    counts[at.SIZE] = count
    for place in range(len(used)):
        columns.places[features[place]] = -1
        if used[place]:
            lower = _place(columns, work, features[place])
            if place < cached:
                copy(columns.cache[lower], columns.cache[place], columns.cache.shape[1] * (lower < place))
                counts[at.CACHED] = lower + 1
    for a in range(count):
        for row in range(at.PLACE, at.PLACE + 1 + (indices[at.TWIN_PLACE, a] >= 0)):
            indices[row, a] = columns.places[features[indices[row, a]]]


@vector_kernel
def screen(columns: Columns, cells: Cells, z: Array, doubt: Array, radius: float) -> Array:
    """The cells that stay: those which z may leave when the residual behind it moves by `radius`."""
    width, stays = len(columns.norms), np.zeros(len(cells.starts) - 1, np.bool_)
    for g in range(len(stays)):
        outside = reach = 0.0
        for c in cells.members[cells.starts[g] : cells.starts[g + 1]]:
            twin = cells.twins[c] if len(cells.twins) else -1
            spread = radius * np.hypot(
                columns.norms[c % width], columns.norms[twin % width] if twin >= 0 else 0.0
            )
            beyond = (
                max(z[c] - cells.bounds[at.UPPER, c], cells.bounds[at.LOWER, c] - z[c]) + doubt[c] + spread
            )
            outside, reach = outside + max(beyond, 0.0) ** 2, max(reach, 1.0 * (beyond >= 0))
        stays[g] = reach > 0 and np.sqrt(outside) >= cells.bounds[at.RADIUS, g]
    return stays
