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


class Option(NamedTuple):
    """A keyword of `select` and `bootstrap`, and an option of their commands.

    `kind` is what the command line reads: int, float, bool, list (of numbers), or a tuple of words.
    """

    name: str
    default: Any
    kind: type | tuple[str, ...]
    help: str


class Verdict(NamedTuple):
    """`doubt` says why the choice is not settled."""

    stop_reason: str | None
    doubt: str | None = None


SEED = Option("seed", 0, int, "Seeds folds of entries, subsamples and resamples.")


def lowest(scores: Sequence[Score]) -> int:
    numbers = [each.score for each in scores]
    return numbers.index(min(numbers))


class Criterion:
    """Scores the `values` in turn; the search may add more. A subclass also takes its `options` by name."""

    name: ClassVar[str]
    options: ClassVar[tuple[Option, ...]] = ()
    # Whether an automatic grid goes on while its last score is the lowest.
    extends_grid: ClassVar[bool] = True
    # Whether scores stay comparable when a draw drops out part of the way along.
    may_lose_draws: ClassVar[bool] = False
    advice_if_empty = advice_if_unsettled = ""

    def __init__(self, sweep: Sweep, values: list[float], executor: Any) -> None:
        self.sweep, self.values, self.executor = sweep, values, executor
        self.statuses: list[str] = []
        # Scores from a kernel that met tol by itself. They come with no fit, and so with no status.
        self.unjudged = 0
        # Why each fold or subsample was left out, by its number.
        self.failures: dict[int, str] = {}

    def score(self, value: float) -> Score:
        raise NotImplementedError

    def best(self, scores: Sequence[Score]) -> int:
        return lowest(scores)

    def best_pair(self, lines: Sequence[Sequence[Score]]) -> tuple[int, int]:
        """The line and the place in it, given a line of scores for each value of a second parameter."""
        places = [(number, place) for number, line in enumerate(lines) for place in range(len(line))]
        return places[lowest([score for line in lines for score in line])]

    def is_better(self, first: Score, second: Score) -> bool:
        """Of the best scores on two such lines, by more than the solver's tolerance explains."""
        return first.score + self.noise(first) < second.score

    def draw_like(self, other: Criterion) -> None:
        """Use the folds or subsamples of `other`."""

    def has_seen_enough(self, scores: Sequence[Score]) -> bool:
        """Whether the rest of the grid can be skipped."""
        return False

    def verdict(self, scores: Sequence[Score]) -> Verdict | None:
        """For a rule other than the lowest score: "crossed" if no later score can change its choice."""
        return None

    def details(self, scores: Sequence[Score]) -> dict[str, Any]:
        """Its own fields of `Selection`."""
        return {}

    def warnings(self) -> list[Warning]:
        return []

    def is_lowest(self, scores: Sequence[Score], place: int) -> bool:
        """Whether no score is below this one by more than the solver's tolerance explains."""
        least = scores[lowest(scores)]
        return scores[place].score <= least.score + self.noise(least)

    def noise(self, score: Score) -> float:
        """About how far a score may be from that of an exact solution."""
        return 0.0

    def solution_at(self, value: float) -> Solution | None:
        """The solution on all the data at the best value, if it is to hand."""
        return None
