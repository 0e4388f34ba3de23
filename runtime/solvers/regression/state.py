"""The arrays that the kernels share.

A *coefficient* is an entry of theta or an intercept, numbered `response * (p + 1) + feature`; the intercept
is feature p. A *slot* is a coefficient's place in the working set, where each cell's slots are adjacent.
Arrays shaped like eta have a column for each row of the design.
"""

from typing import NamedTuple

from cse.runtime.core.arrays import Array


class Columns(NamedTuple):
    """The design. Feature j is `(matrix[:, j] - centres[j]) * factors[j]`, whose length is `norms[j]`."""

    # The matrix is one of these three. A dense one has samples in rows if `by_rows`, and else in columns.
    double: Array
    single: Array
    sparse: tuple[Array, Array, Array]
    by_rows: bool
    centres: Array
    factors: Array
    norms: Array
    # A bound on the rounding in each feature's product with a unit vector.
    noise: Array
    # Every feature at unit length in 16 bits, and the working features exactly. Either may have no rows.
    coarse: Array
    cache: Array
    # The working features, and each feature's place among them or -1.
    features: Array
    places: Array


class Rows(NamedTuple):
    """The loss, less `tilt * eta`. `weights`, `offset` and `tilt` may be empty."""

    address: int
    data: Array
    constants: Array
    weights: Array
    offset: Array
    tilt: Array
    # The loss's planes at eta, at a trial point, and at the point where the Hessian was last taken.
    current: Array
    trial: Array
    frozen: Array
    vectors: Array


ETA, MOVE, POINT, RESIDUAL, TARGET, REFERENCE, BEST, SPARE = range(8)


class Cells(NamedTuple):
    """The set, by coefficient. Cell g is `members[starts[g] : starts[g + 1]]`, a box plus a ball."""

    members: Array
    starts: Array
    has_balls: bool
    # In a symmetric theta, the entry that each coefficient also stands for, or -1. Otherwise empty.
    twins: Array
    # Rows LOWER, UPPER and RADIUS; a radius is indexed by its cell.
    bounds: Array
    ridge: Array
    # X'r at the last scan, which is off by at most `doubt`.
    z: Array
    doubt: Array
    slots: Array
    # The cells outside the working set that z has left, and by how much.
    violators: Array
    excess: Array


LOWER, UPPER, RADIUS = range(3)


class Work(NamedTuple):
    """The working set. `hessian` has no rows if products with it go through the design instead."""

    values: Array
    indices: Array
    hessian: Array
    # The Cholesky factor for the slots in `indices[FACTORED]`. It may have no rows.
    factor: Array
    # For each response, the weighted Gram matrix of all the features, if those are few. Otherwise empty.
    grams: Array
    counts: Array
    numbers: Array


# The rows of `values`, after LOWER, UPPER and RADIUS.
RIDGE, THETA, START, PREVIOUS, Z, DIAGONAL, ALLOWED, LENGTH, MISS, FACE = range(3, 13)
STEP, STEP_IMAGE, SEARCH, IMAGE, TRIED, TRIED_IMAGE, SCRATCH, VALUE_ROWS = range(13, 21)
# The rows of `indices`. A slot's twin has the place and the response in the rows after its own.
COEFFICIENT, CELL, END, PLACE, TWIN_PLACE, RESPONSE, TWIN_RESPONSE, FACTORED, MARK, INDEX_ROWS = range(10)
# `counts`. BUILT slots are in the Hessian, and CACHED features in the cache. While the working set
# IS_CLOSED, all other cells are barred. IS_TIGHT asks for subproblems to be solved to rounding.
SIZE, FEATURES, CACHED, BUILT, RANK, VIOLATORS, IS_QUADRATIC, IS_TIGHT, IS_CLOSED, WASTED = range(10)
ITERATIONS, COUNTS = range(10, 12)
# `numbers`. TERMS adds the sizes of the objective's terms, and BOUND is the best dual value.
LOSS, PENALTY, TERMS, BOUND, SATURATED, SCALE, TOL, DAMPING, MOVED, DECREASE = range(10)
SLOPE_SIZE, LAST_VALUE, EARLIER_VALUE, NUMBERS = range(10, 14)
