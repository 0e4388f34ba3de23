"""Warm starts for small blocks along a path."""

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import kernel
from cse.runtime.solvers.logdet import small
from cse.runtime.solvers.logdet.formula_column import Formulas

# The tolerance of the first sweep from a guess. It may be the last too.
CLOSENESS = 5e-8


class WarmStart:
    """The last two answers for blocks of these `sizes`, from which the next is guessed."""

    def __init__(self, sizes: Array) -> None:
        self.sizes = sizes
        self.known: list[tuple[float, Array]] = []

    def solve(
        self,
        value: float,
        x: Array,
        lower: Array,
        upper: Array,
        diagonal: Array,
        tol: float,
        decides: bool,
        limit: int,
        formulas: Formulas | None,
    ) -> tuple[Array, Array]:
        """The answer and the report of `small.solve_blocks`. A guess that gives trouble is given up."""
        gathers = small.needs_active_sets(self.sizes, formulas)
        arguments, report = (
            (x, lower, upper, diagonal, self.sizes, tol, decides, limit, formulas, gathers),
            np.zeros((len(self.sizes), small.REPORT_WIDTH)),
        )
        if self.known:
            answer = guess(*self.known[0], *self.known[-1], float(value))
            small.solve_blocks(*arguments, CLOSENESS, answer, report)
        if not self.known or np.inf in report[:, small.GAP].tolist():
            answer = np.zeros((2, len(x)))
            small.solve_blocks(*arguments, 0.0, answer, report)
        self.known = [*self.known[-1:], (float(value), answer)]
        return answer, report


@kernel
def guess(before: float, older: Array, last: float, newer: Array, value: float) -> Array:
    """On the line through the last two answers. Or the last, with z scaled, which keeps x - z definite."""
    answer, reach, scale = np.empty(newer.shape), (value - last) / (last - before), 1.0
    if not abs(reach) <= 1.5:
        reach, scale = 0.0, value / last if 0 <= value < last else 1.0
    for k in range(newer.shape[1]):
        answer[0, k] = newer[0, k] + reach * (newer[0, k] - older[0, k])
        answer[1, k] = scale * (newer[1, k] + reach * (newer[1, k] - older[1, k]))
    return answer
