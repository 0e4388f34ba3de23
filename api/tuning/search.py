"""Choosing a parameter along a path."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cse.data.weights import sample_size
from cse.errors import ConvergenceWarning, DataWarning, LimitError
from cse.fit import Fit, warned
from cse.runtime.core.arrays import Array
from cse.runtime.core.solution import Solution
from cse.store import Versioned
from cse.tuning.criteria import CRITERIA
from cse.tuning.criteria.base import Criterion, Score, Verdict
from cse.tuning.grids import grid_of
from cse.tuning.interruptible_loop import Stopped, Walk, stops_as_errors
from cse.tuning.paths import warn_of_inexact
from cse.tuning.sweep import Sweep

if TYPE_CHECKING:
    import pandas as pd

# A search goes on from the short grid of a large x, so many values at a time, up to this default max_edges.
FURTHER_STEPS, MOST_EDGES = 3, 50_000


@dataclass(frozen=True)
class Method:
    """A criterion with its options, and the values to try if the grid is not automatic.

    In a choice over two parameters, `second` is the name of the other and any values given for it.
    """

    by: str
    options: dict[str, Any]
    values: Array | None
    steps: Any
    second: tuple[str, Any] | None = None
    # Whether another penalty holds the fit, so that an automatic grid may go on to the lowest level itself.
    may_reach_lowest: bool = False


@dataclass(eq=False, repr=False)
class Selection(Versioned):
    """The scores behind a choice, from sparse to dense. `best` is the value chosen.

    Over two parameters, `over`, `best` and each of the `values` are pairs.
    `settled` is False if a limit or the end of the grid may have decided it, or StARS stopped at a spike.
    """

    by: str
    over: Any
    values: Array
    scores: Array
    edges: Array
    best: Any
    stop_reason: str | None
    settled: bool
    n: float
    p: int
    isolated: int = 0
    errors: Array | None = None
    fold_scores: Array | None = None
    threshold: float | None = None
    frequencies: pd.DataFrame | None = None
    failures: dict[int, str] = field(default_factory=dict)

    def frame(self) -> pd.DataFrame:
        """A row for each value scored."""
        import pandas as pd

        errors = {} if self.errors is None else {"error": self.errors}
        columns = {**self._by_name(self.values.T), "score": self.scores, **errors, "edges": self.edges}
        return pd.DataFrame({**columns, "best": self._is_best})

    def _by_name(self, values: Any) -> dict[str, Any]:
        return {self.over: values} if isinstance(self.over, str) else dict(zip(self.over, values))

    @property
    def _is_best(self) -> Array:
        return (self.values == self.best).reshape(len(self.values), -1).all(axis=1)

    @property
    def chosen(self) -> str:
        """The choice as text."""
        return ", ".join(f"{name}={value:.6g}" for name, value in self._by_name(self.best).items())

    def summary(self) -> dict[str, Any]:
        score = float(self.scores[self._is_best][0])
        context = {name: getattr(self, name) for name in ("by", "over", "best", "n", "p")}
        return context | {
            "score": score,
            "steps": len(self.values),
            "stop_reason": self.stop_reason,
            "settled": self.settled,
        }

    def plot(self, ax: Any = None) -> Any:
        """Draw the scores, and mark the best. Returns the axes."""
        from cse import plots

        return plots.selection(self, ax=ax)

    def __repr__(self) -> str:
        doubt = "" if self.settled else f", not settled ({self.stop_reason})"
        return f"<Selection by {self.by}: {self.chosen}, n={self.n:g}, p={self.p}{doubt}>"


class Search:
    """A walk along the whole grid. It ends early only if the criterion has seen enough.

    With `like`, it uses the folds or subsamples of that search.
    """

    def __init__(
        self,
        sweep: Sweep,
        method: Method,
        executor: Any = None,
        progress: bool = False,
        like: Search | None = None,
    ) -> None:
        self.sweep, self.method = sweep, method
        self.values: list[float] = []
        sweep.expected = self.values
        self.criterion = CRITERIA[method.by](sweep, self.values, executor, **method.options)
        if like:
            self.criterion.draw_like(like.criterion)
        grid = grid_of(sweep, method.values, method.steps)
        self.values += sweep.in_order(grid.values).tolist()
        self._rest = list(grid.rest)
        self.stop: Stopped | None = None
        may_extend = method.values is None and not sweep.ascends and self.criterion.extends_grid
        self._spare, self._batch = may_extend * len(self.values), max(len(self.values) // 10, 1)
        title = f"{sweep.program.name} by {method.by}" if progress else None
        walk = Walk(self.criterion.score, self.values, title)
        self.scores: list[Score] = walk.run(self._is_enough)
        self.stop = walk.stop or self.stop
        self.place = self.criterion.best(self.scores)

    @property
    def best(self) -> float:
        return self.values[self.place]

    @property
    def choice(self) -> Any:
        """The value chosen, or the pair."""
        return self.best

    @property
    def chosen(self) -> str:
        return f"{self.sweep.over}={self.best:.6g}"

    @property
    def criteria(self) -> list[Criterion]:
        return [self.criterion]

    def _is_enough(self, scores: Sequence[Score]) -> bool:
        if self.criterion.has_seen_enough(scores):
            return True
        if len(scores) < len(self.values):
            return False
        if self._rest and self.sweep.limits.max_edges is None and scores[-1].edges > MOST_EDGES:
            past = f"at {self.sweep.over}={self.values[-1]:g} the fit has {scores[-1].edges:,.0f} edges"
            advice = f"past the default max_edges of {MOST_EDGES:,}. Raise max_edges (--max-edges) to go on"
            self.stop = Stopped("max_edges", LimitError(f"{past}, {advice}"))
        elif self._rest:
            self.values += self._rest[:FURTHER_STEPS]
            del self._rest[:FURTHER_STEPS]
        elif self._spare > 0 and len(scores) > 1 and self._ends_lowest(scores):
            lowest = self.sweep.levels.lowest
            ratio = (self.values[-1] - lowest) / (self.values[-2] - lowest)
            more = lowest + (self.values[-1] - lowest) * ratio ** np.arange(1, self._batch + 1)
            self._spare -= self._batch
            self.values += more[more > lowest].tolist()
            if self._spare <= 0 and self.method.may_reach_lowest:
                self.values.append(lowest)
        return False

    def _ends_lowest(self, scores: Sequence[Score]) -> bool:
        """An automatic grid along which nothing changes has nothing beyond it."""
        is_idle = scores[0].edges == scores[-1].edges and self.criterion.is_lowest(scores, 0)
        return self.criterion.is_lowest(scores, -1) and not (is_idle and self.method.values is None)

    @cached_property
    def verdict(self) -> Verdict:
        criterion, scores, sweep, by = self.criterion, self.scores, self.sweep, self.method.by
        chosen, own = self.chosen, criterion.verdict(scores)
        # Below a level with no solution there is none, so a best value short of it is a choice.
        is_spent = (
            self.stop and self.stop.reason == "no_solution" and not own and not self._ends_lowest(scores)
        )
        if self.stop and not is_spent and not (own and own.stop_reason == "crossed"):
            cause = self.stop.cause + criterion.advice_if_unsettled
            return Verdict(
                self.stop.reason, f"{chosen} is only the best so far, and not a choice by {by}: {cause}"
            )
        if own and own.doubt:
            return own
        at_end = Verdict(
            "end_of_grid",
            f"the score by {by} is best at the end of the grid; a better value than {chosen} may lie beyond",
        )
        may_start_late = self.method.values is not None and scores[0].edges
        if may_start_late and (self.place == 0 or (not own and criterion.is_lowest(scores, 0))):
            return at_end
        if own:
            return own
        is_at_bound = self.values[-1] == (sweep.levels.highest if sweep.ascends else sweep.levels.lowest)
        return Verdict(None) if is_at_bound or not self._ends_lowest(scores) else at_end

    def solution(self) -> Solution:
        """On all the data, at the best value, whatever the limits."""
        self.sweep.finish()
        with stops_as_errors():
            return self.criterion.solution_at(self.best) or self.sweep.solve(self.best)

    def selection(self) -> Selection:
        request, scores = self.sweep.request, self.scores
        design = request.problem.params._design if self.sweep.program.signature.design else None
        samples = request.samples
        n = sample_size(design) if design else samples.n if samples else request.problem.x.shape[0]
        details: dict[str, Any] = {"n": n} | self.criterion.details(scores)
        return Selection(
            by=self.method.by,
            over=self.sweep.over,
            values=np.array(self.values[: len(scores)]),
            scores=np.array([each.score for each in scores]),
            edges=np.array([each.edges for each in scores]),
            best=self.best,
            stop_reason=self.verdict.stop_reason,
            settled=not self.verdict.doubt,
            p=request.problem.x.shape[0 if design else -1],
            **details,
        )

    def fit(self) -> Fit:
        """The chosen fit, with warnings about the choice."""
        fit, selection = self.sweep.fit(self.best, self.solution()), self.selection()
        fit.selection = selection
        statuses = [status for each in self.criteria for status in each.statuses]
        warn_of_inexact(statuses, sum(each.unjudged for each in self.criteria))
        for warning in self.criterion.warnings():
            warnings.warn(warning, stacklevel=4)
        if self.verdict.doubt:
            warnings.warn(self.verdict.doubt, ConvergenceWarning if self.stop else DataWarning, 4)
        may_be_empty = selection.p == 1 or self.sweep.program.result == "trend"  # a polynomial is an answer
        if not may_be_empty and not self.sweep.edge_count(self.best, fit.output.solution):
            chosen = f"the fit chosen by {selection.by}, at {self.chosen}"
            message = f"{chosen}, has no {self.sweep.counted}"
            warnings.warn(message + self.criterion.advice_if_empty, DataWarning, 4)
        return warned(fit)
