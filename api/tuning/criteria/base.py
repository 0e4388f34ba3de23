"""What every criterion does: a score for each value, and the best of the scores so far."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from cse.runtime.core.solution import Solution
from cse.tuning.sweep import Sweep


class Score(NamedTuple):
    """`edges` is a mean over folds or subsamples. `detail` is the criterion's own."""

    score: float
    edges: float
    detail: Any = None


def lowest(scores: Sequence[Score]) -> int:
    numbers = [each.score for each in scores]
    return numbers.index(min(numbers))


class Criterion:
    """Scores the `values` in turn. The caller may add more."""

    options: ClassVar[tuple[str, ...]]
    advice_if_empty: ClassVar[str] = ""

    def __init__(self, sweep: Sweep, values: list[float]) -> None:
        self.sweep, self.values = sweep, values
        self.statuses: list[str] = []
        self.isolated = 0
        self.failures: dict[int, str] = {}

    def score(self, value: float) -> Score:
        raise NotImplementedError

    def best(self, scores: Sequence[Score]) -> int:
        return lowest(scores)

    def is_lowest(self, scores: Sequence[Score], place: int) -> bool:
        """Whether no score is below this one by more than the solver's tolerance explains."""
        least = scores[lowest(scores)]
        return scores[place].score <= least.score + self.noise(least)

    def noise(self, score: Score) -> float:
        """About how far a score may be from that of an exact solution."""
        return 0.0

    def sharpen(self, scores: list[Score]) -> None:
        """Replace the scores that the solver's tolerance could put in the wrong order."""

    def solution_at(self, value: float) -> Solution | None:
        """The solution on all the data at the best value, if it is to hand."""
        return None
