"""Warm starts for small blocks along a path."""

import numpy as np

from cse.runtime.arrays import Array
from cse.runtime.logdet import small

# The tolerance of the first sweep from a guess. It may be the last too, and must not miss a new edge.
CLOSENESS = 5e-8


class Trail:
    """The last two answers for blocks of these `sizes`, from which the next is guessed."""

    def __init__(self, sizes: Array) -> None:
        self.sizes, self.entries = sizes, int(sizes.dot(sizes))
        self.known: list[tuple[float, Array]] = []

    def solve(
        self, value: float, x: Array, lower: Array, upper: Array, diagonal: Array, tol: float, limit: int
    ) -> tuple[Array, Array]:
        """The answer and the report of `small.solve_blocks`. A guess that gives trouble is given up."""
        arguments, report = (
            (x, lower, upper, diagonal, self.sizes, tol, limit),
            np.zeros((len(self.sizes), 4)),
        )
        answer = self._guess(value)
        if answer is not None:
            small.solve_blocks(*arguments, CLOSENESS, answer, report)
        if answer is None or np.inf in report[:, small.GAP].tolist():
            answer = np.zeros((2, self.entries))
            small.solve_blocks(*arguments, 0.0, answer, report)
        self.known = [*self.known[-1:], (value, answer)]
        return answer, report

    def _guess(self, value: float) -> Array | None:
        """On the line through the last two. Or the last, with z scaled, which keeps x - z definite."""
        if not self.known:
            return None
        (before, older), (last, newer) = self.known[0], self.known[-1]
        if before != last and abs(reach := (value - last) / (last - before)) <= 1.5:
            return newer + reach * (newer - older)
        guess = newer.copy()
        guess[1] *= value / last if 0 <= value < last else 1.0
        return guess
