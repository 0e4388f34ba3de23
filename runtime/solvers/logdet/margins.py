"""Which entries of K may be zero in the solution and not in the answer, or the other way round.

Let K be definite, W within its bounds and on them wherever K has an entry, and e at least the Frobenius norm
of the eigenvalues of K W - I. By self-concordance, K and W each lie within `e / (1 - e)` of the solution in
their own local norm. So an entry of either M is off by at most that times `sqrt((M_jj M_kk + M_jk^2) / 2)`,
whatever the units. An edge is sure if it is larger, and a zero if W is further inside its bounds.
"""

import numpy as np

from cse.runtime.core.arrays import EPSILON, Array
from cse.runtime.native.jit import kernel, vector_kernel
from cse.runtime.native.simd import LANES, exceeding_bits, load, lowest_bit, smaller
from cse.runtime.solvers.logdet.rows import Matrices
from cse.runtime.solvers.logdet.steps import CHANGE, EARLIER_CHANGE

# Once the sweeps are at rest, a partial correlation below so many roundings is a tie, and becomes 0.
TIE_ROUNDINGS, LARGEST_TIE = 8, 1e-9


@kernel
def radius_of(residual: float) -> float:
    """A little more than `e / (1 - e)`, as the diagonal of the stored W may be off by as much."""
    return residual / (1 - 3 * residual) if residual < 0.3 else np.inf


@kernel
def residual_of(gap: float) -> float:
    """The gap is at least `e^2 / (2 (1 + e))`."""
    return gap + np.sqrt(gap * (gap + 2))


@kernel
def rounding(pivots: Array) -> float:
    """What double precision leaves of the residual."""
    largest = 0.0
    for pivot in pivots:
        largest = max(largest, pivot)
    return 16 * EPSILON * len(pivots) * largest


@kernel
def is_at_rest(control: Array, pivots: Array) -> bool:
    """For two sweeps, since W may stand still while the columns are solved only roughly."""
    return not max(control[CHANGE], control[EARLIER_CHANGE]) > rounding(pivots) ** 2


@kernel
def without_ties(matrices: Matrices, places: Array, values: Array, pivots: Array) -> tuple[Array, Array]:
    """Beside a steep formula a tiny entry may hold W outside the interval of a zero. Then it stays."""
    w, s, low, high, factors = matrices
    tie, count = min(TIE_ROUNDINGS * rounding(pivots), LARGEST_TIE), 0
    for entry in range(len(values)):
        j, k = places[0, entry], places[1, entry]
        z, row = s[j, k] - w[j, k], j % len(low)
        excess = max(z - factors[j] * high[row, k], factors[j] * low[row, k] - z)
        places[0, count], places[1, count], values[count] = j, k, values[entry]
        count += excess > tie or values[entry] ** 2 > tie * tie * pivots[j] * pivots[k]
    return places[:, :count], values[:count]


@kernel
def faint_edges(matrices: Matrices, places: Array, values: Array, pivots: Array, radius: float) -> int:
    """An entry whose interval is a point has no kink at 0, and so nothing to decide."""
    _, _, low, high, _ = matrices
    count = 0
    for entry in range(len(values)):
        j, k, square = places[0, entry], places[1, entry], values[entry] ** 2
        if not 2 * square > radius * radius * (pivots[j] * pivots[k] + square):
            count += low[j % len(low), k] < high[j % len(low), k]
    return count


@vector_kernel
def tight_zeros(
    matrices: Matrices, places: Array, radius: float, is_unit: bool, top: int, bottom: int
) -> int:
    """In these rows, below the diagonal. If that `is_unit` in the solution too, W has less room to move."""
    w, s, low, high, factors = matrices
    first, following = np.full(len(factors), -1), np.empty(places.shape[1], np.int64)
    for entry in range(len(following)):
        following[entry], first[places[0, entry]] = first[places[0, entry]], entry
    largest, last_edge = 0.0, np.full(len(factors), -1)
    for j in range(bottom):
        largest = max(largest, w[j, j])
    count, slack = 0, 4 * np.finfo(w.dtype).eps
    for j in range(top, bottom):
        entry, row = first[j], j % len(low)
        while entry >= 0:
            last_edge[places[1, entry]], entry = j, following[entry]
        for start in range(0, j, LANES):
            centre = load(s, j, start)
            z = centre - load(w, j, start)
            room = smaller(load(high, row, start) * factors[j] - z, z - load(low, row, start) * factors[j])
            bits = exceeding_bits((centre * centre + 2 * largest) * slack + radius * largest, room)
            while bits:
                k, bits = start + lowest_bit(bits), bits & (bits - 1)
                if k < j and last_edge[k] != j and low[row, k] < high[row, k]:
                    own = np.float64(s[j, k]) - w[j, k]
                    inside = min(factors[j] * high[row, k] - own, own - factors[j] * low[row, k])
                    inside -= slack * (abs(s[j, k]) + abs(w[j, k]))
                    square = np.float64(w[j, k]) ** 2
                    reach = np.sqrt((w[j, j] * w[k, k] + square) / 2)
                    if is_unit:  # from the local norm of the 2 x 2 block
                        reach = (1 - square + slack) / np.sqrt(2 * (1 + square))
                    count += not inside > radius * reach
    return count


@kernel
def eigenvalue_norm(trace: float, squares: float, pivots: Array) -> float:
    """From tr(E E), which may cancel, and tr(E' E), which is many times larger if W is ill-conditioned."""
    return np.sqrt(min(squares, abs(trace) + 2 * rounding(pivots) * np.sqrt(squares)))


@vector_kernel
def dense_residual(
    x: Array, z: Array, roots: Array, places: Array, values: Array, pivots: Array, diagonal: Array
) -> float:
    """e for the W that z and `diagonal` give. The gap would lose a small one in rounding."""
    size, trace, squares = len(x), 0.0, 0.0
    w, product = np.empty((size, size)), np.empty((size, size))
    for j in range(size):
        for k in range(size):
            w[j, k] = (x[j, k] - z[j, k]) * roots[j] * roots[k]
        w[j, j] = diagonal[j]
        for k in range(size):
            product[j, k] = pivots[j] * w[j, k]
        product[j, j] -= 1
    for entry in range(len(values)):
        for side in range(2):
            target, source, value = product[places[side, entry]], w[places[1 - side, entry]], values[entry]
            for k in range(size):
                target[k] += value * source[k]
    for j in range(size):
        for k in range(size):
            trace, squares = trace + product[j, k] * product[k, j], squares + product[j, k] ** 2
    return eigenvalue_norm(trace, squares, pivots) + rounding(pivots)
