"""Formulas of the entries beside the log-determinant: setting them up, and their part in the certificate.

Where K has an entry, x - W is put on a subgradient of the formula plus the penalty. Fenchel's equality then
gives the conjugate, and the gap is that of the log-determinant alone. Where K is 0, the subgradients form an
interval, which the kernels take for the bounds on z.
"""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.generators import compiled
from cse.runtime.generators.compiled import CHUNK, LEFT, LOW, RIGHT, THETA, Penalised
from cse.runtime.generators.regression import VALUE
from cse.runtime.native.jit import kernel
from cse.runtime.solvers.logdet.formula_column import Formulas, new_benches


@kernel
def solve_alone(on: Penalised, weights: Array, roots: Array, alone: Array) -> bool:
    """Each variable as a block of its own. That scales the problem. False if one has no solution."""
    bench = compiled.new_bench(on, np.int64(1))
    for j in range(len(roots)):
        compiled.read(on, j, bench, np.int64(0))
        weight = weights[j]
        guess = weight / bench[LOW, 0, 0] if -np.inf < bench[LOW, 0, 0] < 0 else -1.0
        bench[THETA, 0, 0] = compiled.snapped(guess, bench, 0, on.first_data)
        if not (
            weight > 0 > bench[THETA, 0, 0] and bench[compiled.LOWER, 0, 0] <= bench[compiled.UPPER, 0, 0]
        ):
            return False
        theta = compiled.prox(on, bench, 0.0, 0.0, weight, 0.0)
        if not -1e100 < theta < 0:
            return False
        roots[j], alone[j] = np.sqrt(-theta / weight), bench[VALUE, 0, 0] / weight - 1
    return True


@kernel
def start_rows(w: Array, s: Array, excess: float, top: int, bottom: int) -> None:
    """W starts as x shrunk toward its diagonal. It may leave the intervals, so it stays semidefinite."""
    for j in range(top, bottom):
        for k in range(len(s)):
            w[j, k] = (1 - 1 / excess) * s[j, k]
        w[j, j] = 1


@kernel
def settle(
    formulas: Formulas, w: Array, s: Array, places: Array, values: Array, pivots: Array
) -> tuple[Array, Array, float]:
    """The unscaled x - W at `places`, and the diagonal of W, each on the subgradient nearest to `w`.

    Last, what the objective has beyond <K, W> - logdet K and the formula's values at 0 off the diagonal.
    """
    off, on, weights, all_roots, _, (origin, first, size) = formulas
    weight = weights[first]
    roots, slopes, diagonal, extra = all_roots[first:], np.empty(len(values)), np.empty(size), 0.0
    bench = compiled.new_bench(off, min(len(values), CHUNK))
    for begin in range(0, len(values), CHUNK):
        count = min(CHUNK, len(values) - begin)
        for m in range(count):
            compiled.read(off, origin + places[0, begin + m] * size + places[1, begin + m], bench, m)
            bench[THETA, 0, m] = 0
        compiled.evaluate(off, bench, count, count < 0)
        for m in range(count):
            j, k = places[0, begin + m], places[1, begin + m]
            extra -= 2 * compiled.value_at_zero(bench, m)
            theta = -weight * roots[j] * roots[k] * values[begin + m]
            bench[THETA, 0, m] = compiled.snapped(theta, bench, m, off.first_data)
        compiled.evaluate(off, bench, count, count < 0)
        for m in range(count):
            j, k = places[0, begin + m], places[1, begin + m]
            slope = (np.float64(s[j, k]) - w[j, k]) / (roots[j] * roots[k])
            slopes[begin + m] = slope = min(max(slope, bench[LEFT, 0, m]), bench[RIGHT, 0, m])
            extra += 2 * (bench[VALUE, 0, m] - slope * bench[THETA, 0, m])
    bench = compiled.new_bench(on, size)
    for j in range(size):
        compiled.read(on, first + j, bench, j)
        bench[THETA, 0, j] = compiled.snapped(-weight * roots[j] ** 2 * pivots[j], bench, j, on.first_data)
    compiled.evaluate(on, bench, size, size < 0)
    for j in range(size):
        slope = min(max(-w[j, j] / roots[j] ** 2, bench[LEFT, 0, j]), bench[RIGHT, 0, j])
        diagonal[j] = -slope * roots[j] ** 2
        extra += bench[VALUE, 0, j] - slope * bench[THETA, 0, j]
    return slopes, diagonal, extra / weight


@kernel
def snap(formulas: Formulas, positions: Array, variables: Array, theta: Array) -> None:
    """Unscaling rounds. Put theta, which is given at `positions`, back on its bounds and kinks.

    `variables` is -1 off the diagonal.
    """
    _, _, off, on = new_benches(formulas, np.int64(1))
    for m in range(len(positions)):
        if variables[m] >= 0:
            compiled.read(formulas.on, variables[m], on, np.int64(0))
            theta[m] = compiled.snapped(theta[m], on, 0, formulas.on.first_data)
        else:
            compiled.read(formulas.off, positions[m], off, np.int64(0))
            theta[m] = compiled.snapped(theta[m], off, 0, formulas.off.first_data)
