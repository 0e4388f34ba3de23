"""The loss's Hessian on the working set, at the frozen weights: products with it, and its Cholesky factor."""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.generators.regression import COUPLING, CURVATURE, DIRECTION
from cse.runtime.linear.lapack import cholesky
from cse.runtime.native.jit import inlined, inner_kernel, vector_kernel
from cse.runtime.solvers.regression import state as at
from cse.runtime.solvers.regression.columns import (
    add_multiple,
    combine,
    copy,
    dot,
    fill,
    gather,
    is_sparse,
    products,
    weighted_grams,
)
from cse.runtime.solvers.regression.state import Columns, Rows, Work

# Weighted columns are multiplied in batches of about this many entries.
BATCH_ENTRIES = 1 << 19
# A pivot below this share of its diagonal marks a dependent column, and is raised to the next share. A step
# then runs far along the null direction if that lowers the penalty, until a coefficient reaches 0.
DEPENDENT, RAISED = 1e-13, 1e-10
# With more new slots than this, and than old ones, LAPACK factors them all afresh.
MANY_SLOTS = 96


@vector_kernel
def predict(columns: Columns, work: Work, coefficients: Array, out: Array) -> None:
    """The design times these values of the slots."""
    indices, weights = work.indices, np.zeros((len(out), work.counts[at.FEATURES]))
    for a in range(work.counts[at.SIZE]):
        weights[indices[at.RESPONSE, a], indices[at.PLACE, a]] = coefficients[a]
        if indices[at.TWIN_PLACE, a] >= 0:
            weights[indices[at.TWIN_RESPONSE, a], indices[at.TWIN_PLACE, a]] = coefficients[a]
    combine(columns, weights, out)


@vector_kernel
def correlate(columns: Columns, work: Work, vectors: Array, out: Array) -> None:
    """The adjoint of `predict`."""
    indices, found = work.indices, products(columns, work.counts[at.FEATURES], vectors)
    for a in range(work.counts[at.SIZE]):
        out[a] = found[indices[at.RESPONSE, a], indices[at.PLACE, a]]
        if indices[at.TWIN_PLACE, a] >= 0:
            out[a] += found[indices[at.TWIN_RESPONSE, a], indices[at.TWIN_PLACE, a]]


@vector_kernel
def weigh(planes: Array, move: Array, out: Array) -> None:
    """Each row's Hessian times its part of `move`."""
    responses, size = move.shape
    along = np.zeros(size if len(planes) > COUPLING else 0)
    for k in range(responses):
        for i in range(len(along)):
            along[i] += planes[COUPLING, 0, i] * planes[DIRECTION, k, i] * move[k, i]
    for k in range(responses):
        for i in range(size):
            out[k, i] = planes[CURVATURE, k, i] * move[k, i]
        for i in range(len(along)):
            out[k, i] += along[i] * planes[DIRECTION, k, i]


@vector_kernel
def apply(columns: Columns, rows: Rows, work: Work, step: Array, out: Array) -> None:
    size = work.counts[at.SIZE]
    if len(work.hessian):
        fill(out, 0.0, size)
        for a in range(size):
            if step[a] != 0:
                add_multiple(out, step[a], work.hessian[a], size)
    else:
        predict(columns, work, step, rows.vectors[at.MOVE])
        weigh(rows.frozen, rows.vectors[at.MOVE], rows.vectors[at.SPARE])
        correlate(columns, work, rows.vectors[at.SPARE], out)


@inlined
def _weight(planes: Array, k: int, other: int, i: int) -> float:
    own = planes[CURVATURE, k, i] if k == other else 0.0
    if len(planes) > COUPLING:
        own += planes[COUPLING, 0, i] * planes[DIRECTION, k, i] * planes[DIRECTION, other, i]
    return own


@inlined
def _feature(columns: Columns, place: int, scratch: Array) -> Array:
    if len(columns.cache):
        return columns.cache[place]
    gather(columns, columns.features[place], scratch)
    return scratch


@vector_kernel
def extend(columns: Columns, rows: Rows, work: Work) -> None:
    """Add the slots that the Hessian lacks. Without a matrix, only its diagonal is needed."""
    first, size, hessian, diagonal = (
        work.counts[at.BUILT],
        work.counts[at.SIZE],
        work.hessian,
        work.values[at.DIAGONAL],
    )
    work.counts[at.BUILT] = size
    if not len(hessian):
        for a in range(first, size):
            diagonal[a] = _diagonal(columns, rows, work, a)
        return
    for a in range(first, size):
        fill(hessian[a], 0.0, a + 1)
    if len(work.grams):
        _look_up(columns, rows, work, first)
    for response in range(rows.frozen.shape[1] if first < size and not len(work.grams) else 0):
        _add_response(columns, rows, work, first, response)
    for top in range(0, size, 16):  # a strip of rows at a time stays in the cache
        for a in range(max(first, top), size):
            for b in range(top, min(top + 16, a)):
                hessian[b, a] = hessian[a, b]
    for a in range(first, size):
        diagonal[a] = hessian[a, a]


@vector_kernel
def _look_up(columns: Columns, rows: Rows, work: Work, first: int) -> None:
    """The new slots' entries, from the Gram matrices."""
    indices, features = work.indices, columns.features
    if first == 0:
        weighted_grams(columns, rows.frozen[CURVATURE], work.grams)
    for a in range(first, work.counts[at.SIZE]):
        for side in range(1 + (indices[at.TWIN_PLACE, a] >= 0)):
            response = indices[at.RESPONSE + side, a]
            source = work.grams[response, features[indices[at.PLACE + side, a]]]
            for other in range(2):
                places, responses = indices[at.PLACE + other], indices[at.RESPONSE + other]
                for b in range(a + 1):
                    if responses[b] == response and places[b] >= 0:
                        work.hessian[a, b] += source[features[places[b]]]


@vector_kernel
def _add_response(columns: Columns, rows: Rows, work: Work, first: int, response: int) -> None:
    """Add the terms in which the older slot belongs to this column of eta, below the diagonal."""
    indices, planes, size, length = work.indices, rows.frozen, work.counts[at.SIZE], rows.frozen.shape[2]
    # The entries of theta, as slot and side, that reach this response; and those that it is made of.
    sources, targets = np.empty((2, 2 * size), np.int64), np.empty((2, size), np.int64)
    count = owned = 0
    for a in range(size):
        for side in range(1 + (indices[at.TWIN_PLACE, a] >= 0)):
            is_own = indices[at.RESPONSE + side, a] == response
            if is_own:
                targets[0, owned], targets[1, owned] = a, indices[at.PLACE + side, a]
                owned += 1
            if a >= first and (is_own or len(planes) > COUPLING):
                sources[0, count], sources[1, count] = a, side
                count += 1
    height = max(1, min(count, 64, BATCH_ENTRIES // length + 4))
    batch, reached, needed = np.empty((height, length)), 0, 0
    for top in range(0, count if owned else 0, height):
        taken = min(height, count - top)
        for q in range(taken):
            a, side = sources[0, top + q], sources[1, top + q]
            feature, k = (
                _feature(columns, indices[at.PLACE + side, a], batch[q]),
                indices[at.RESPONSE + side, a],
            )
            for i in range(length):
                batch[q, i] = feature[i] * _weight(planes, k, response, i)
        while reached < owned and targets[0, reached] <= sources[0, top + taken - 1]:
            reached, needed = reached + 1, max(needed, targets[1, reached] + 1)
        found = products(columns, needed, batch[:taken])
        for q in range(taken):
            a = sources[0, top + q]
            for entry in range(reached):
                if targets[0, entry] <= a:
                    work.hessian[a, targets[0, entry]] += found[q, targets[1, entry]]


@inlined
def _diagonal(columns: Columns, rows: Rows, work: Work, a: int) -> float:
    indices, planes, total = work.indices, rows.frozen, 0.0
    for side in range(1 + (indices[at.TWIN_PLACE, a] >= 0)):
        place, k = indices[at.PLACE + side, a], indices[at.RESPONSE + side, a]
        j, (data, members, starts) = columns.features[place], columns.sparse
        if is_sparse(columns) and j + 1 < len(starts):
            for entry in range(starts[j], starts[j + 1]):
                total += (data[entry] * columns.factors[j]) ** 2 * _weight(planes, k, k, members[entry])
        else:
            feature = _feature(columns, place, rows.vectors[at.SPARE, 0])
            for i in range(len(feature)):
                total += feature[i] ** 2 * _weight(planes, k, k, i)
    return total


@inlined
def ball_curvature(values: Array, a: int) -> float:
    """A norm's curvature across its own direction."""
    return values[at.RADIUS, a] / values[at.LENGTH, a] if values[at.LENGTH, a] > 0 else 0.0


@vector_kernel
def update_factor(work: Work) -> None:
    """Make the factor that of the face: drop the slots that have left it, and append those that are new."""
    values, indices, factor, rank = work.values, work.indices, work.factor, work.counts[at.RANK]
    order, marks, size = indices[at.FACTORED], indices[at.MARK], work.counts[at.SIZE]
    leaving = 0
    for position in range(rank):
        leaving += values[at.FACE, order[position]] == 0
    rank = 0 if 4 * leaving > rank else rank
    for position in range(rank - 1, -1, -1):
        if values[at.FACE, order[position]] == 0:
            _delete(factor, order, position, rank, values[at.SCRATCH], values[at.TRIED])
            rank -= 1
    for a in range(size):
        marks[a] = values[at.FACE, a] != 0
    for position in range(rank):
        marks[order[position]] = 0
    stop = rank
    for a in range(size):
        if marks[a]:
            order[stop] = a
            stop += 1
    work.counts[at.RANK] = stop
    if stop - rank > max(MANY_SLOTS, rank):
        square = np.empty((stop, stop))
        for position in range(stop):
            _face_row(work, 0, position, square[position])
            square[position, position] *= 1 + DEPENDENT
        if not np.isnan(cholesky(square)):
            for position in range(stop):
                copy(factor[position], square[position], position + 1)
            return
    for position in range(rank, stop):
        row = factor[position]
        _face_row(work, rank, position, row)
        row[position] *= 1 + DEPENDENT  # as above: on a singular face, rounding would grow from row to row
        _forward(factor, row, position)
        pivot = row[position] - dot(row, row, position)
        row[position] = np.sqrt(
            pivot if pivot > DEPENDENT * row[position] else max(RAISED * row[position], -pivot)
        )


@inner_kernel
def _face_row(work: Work, first: int, position: int, out: Array) -> None:
    """The objective's Hessian, between the slot at this position of the factor and those up to it.

    A ball's terms off the diagonal count from `first` on; older ones were taken at another theta.
    """
    values, order, cells = work.values, work.indices[at.FACTORED], work.indices[at.CELL]
    a = order[position]
    source, bend = work.hessian[a], ball_curvature(values, a)
    for earlier in range(position + 1):
        out[earlier] = source[order[earlier]]
    out[position] += values[at.RIDGE, a] + bend
    for earlier in range(first, position + 1 if bend else 0):
        if cells[order[earlier]] == cells[a]:
            out[earlier] -= (
                bend * values[at.THETA, a] * values[at.THETA, order[earlier]] / values[at.LENGTH, a] ** 2
            )


@inner_kernel
def _delete(factor: Array, order: Array, position: int, rank: int, cosines: Array, sines: Array) -> None:
    """Remove a row, and restore the triangle by Givens rotations."""
    for i in range(position, rank - 1):
        source, target = factor[i + 1], factor[i]
        copy(target, source, position)
        carried = source[position]
        for k in range(position, i):
            following = source[k + 1]
            target[k], carried = (
                cosines[k] * carried + sines[k] * following,
                cosines[k] * following - sines[k] * carried,
            )
        target[i] = np.sqrt(carried**2 + source[i + 1] ** 2)
        cosines[i], sines[i], order[i] = carried / target[i], source[i + 1] / target[i], order[i + 1]


@inner_kernel
def _forward(factor: Array, vector: Array, size: int) -> None:
    """Four rows at a time, so that their products overlap."""
    for i in range(0, size - 3, 4):
        first, second, third, fourth = factor[i], factor[i + 1], factor[i + 2], factor[i + 3]
        a = b = c = d = 0.0
        for k in range(i):
            known = vector[k]
            a, b, c, d = (
                a + first[k] * known,
                b + second[k] * known,
                c + third[k] * known,
                d + fourth[k] * known,
            )
        a = (vector[i] - a) / first[i]
        b = (vector[i + 1] - b - second[i] * a) / second[i + 1]
        c = (vector[i + 2] - c - third[i] * a - third[i + 1] * b) / third[i + 2]
        d = (vector[i + 3] - d - fourth[i] * a - fourth[i + 1] * b - fourth[i + 2] * c) / fourth[i + 3]
        vector[i], vector[i + 1], vector[i + 2], vector[i + 3] = a, b, c, d
    for i in range(size - size % 4, size):
        vector[i] = (vector[i] - dot(factor[i], vector, i)) / factor[i, i]


@inner_kernel
def solve_factored(work: Work, right: Array, out: Array) -> None:
    factor, order, rank, vector = (
        work.factor,
        work.indices[at.FACTORED],
        work.counts[at.RANK],
        work.values[at.SCRATCH],
    )
    for position in range(rank):
        vector[position] = right[order[position]]
    _forward(factor, vector, rank)
    fill(out, 0.0, work.counts[at.SIZE])
    for i in range(rank - 1, -1, -1):
        out[order[i]] = solved = vector[i] / factor[i, i]
        add_multiple(vector, -solved, factor[i], i)
