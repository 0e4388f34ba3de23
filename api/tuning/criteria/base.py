"""What every criterion does: a score for each value, and the best of the scores so far."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

from cse.runtime.solution import Solution
from cse.tuning.sweep import Sweep


class Score(NamedTuple):
    """`edges` is a mean over folds or subsamples. `detail` is the criterion's own."""

    score: float
    edges: float
    detail: Any = None


class Criterion:
    """Scores the `values` in turn. The caller may add more."""

    options: ClassVar[tuple[str, ...]]
    # Whether to stop at the turn even where the whole grid is small enough to score.
    always_stops: ClassVar[bool] = False

    def __init__(self, sweep: Sweep, values: list[float]) -> None:
        self.sweep, self.values = sweep, values
        self.statuses: list[str] = []
        self.isolated = 0
        self.failures: dict[int, str] = {}

    def score(self, value: float) -> Score:
        raise NotImplementedError

    def best(self, scores: Sequence[Score]) -> int:
        return min(range(len(scores)), key=lambda place: scores[place].score)

    def has_turned(self, scores: Sequence[Score]) -> bool:
        """Whether the score has risen at each of the last few steps."""
        last = [each.score for each in scores[-self.patience - 1 :]]
        rises = len(last) > self.patience and all(a < b for a, b in pairwise(last))
        return rises and not self.is_lowest(scores, -1)

    def is_lowest(self, scores: Sequence[Score], place: int) -> bool:
        """Whether no score is below this one by more than the solver's tolerance explains."""
        least = min(scores, key=lambda each: each.score)
        return scores[place].score <= least.score + self.noise(least)

    def noise(self, score: Score) -> float:
        """About how far a score may be from that of an exact solution."""
        return 0.0

    def contenders(self) -> list[float]:
        """The stretch of the values that holds the best, if that is quicker to find than all scores."""
        return self.values

    @property
    def patience(self) -> int:
        return 5 if len(self.values) >= 50 else 3

    def solution_at(self, value: float) -> Solution | None:
        """The solution on all the data at the best value, if it is to hand."""
        return None
