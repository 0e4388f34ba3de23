"""Choosing two parameters: a search along one of them, at each value of the other."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from cse.errors import InputError, LimitError, NoSolutionError
from cse.runtime.core.arrays import Array
from cse.runtime.reductions.links import LevelRange
from cse.tuning.criteria.base import Criterion, Verdict
from cse.tuning.grids import FEWEST_STEPS, second_grid
from cse.tuning.interruptible_loop import Stopped, Walk
from cse.tuning.search import Method, Search, Selection
from cse.tuning.sweep import Sweep


def search_for(sweep: Sweep, method: Method, executor: Any = None, progress: bool = False) -> Search:
    return (PairSearch if method.second else Search)(sweep, method, executor, progress)


class PairSearch(Search):
    """`lines` has a search for each value of the second parameter. This one stands for the best of them."""

    def __init__(self, sweep: Sweep, method: Method, executor: Any, progress: bool) -> None:
        assert method.second
        self._base, self.method, self._executor = sweep, method, executor
        self.second, given = method.second
        self._steps, steps = _both_steps(method)
        self._range = LevelRange.of(sweep.program, self.second, sweep.request.problem.params)
        self._seconds = second_grid(sweep, self.second, given, steps)
        for value in self._seconds if method.values is not None else ():  # before any long work
            sweep.with_fixed(self.second, value).checked(method.values)
        self._spare = len(self._seconds) * (given is None)
        self.lines: dict[float, Search] = {}
        self._stops: dict[float, Stopped] = {}
        walk = Walk(
            self._add_line, self._seconds, f"{sweep.program.name} by {method.by}" if progress else None
        )
        walk.attempt(self._goes_no_further)
        self.stop = walk.stop or next(iter(self._stops.values()), None)
        if self.stop and not self.lines:
            raise self.stop.error from None
        self.second_best, self.place = self._best_pair()
        line = self._line = self.lines[self.second_best]
        self.sweep, self.criterion = line.sweep, line.criterion
        self.values, self.scores = line.values, line.scores

    def _add_line(self, value: float) -> None:
        sweep, given = self._base.with_fixed(self.second, value), self.method.values
        steps = self._steps or (None if given is not None or sweep.path_solver else FEWEST_STEPS)
        method = replace(self.method, values=None if given is None else sweep.checked(given), steps=steps)
        if value > self._range.lowest and not sweep.program.is_intersection:
            method = replace(method, may_reach_lowest=True)
        try:
            line = Search(sweep, method, self._executor, like=next(iter(self.lines.values()), None))
        except (LimitError, NoSolutionError) as error:
            reason = "too_large" if isinstance(error, LimitError) else "no_solution"
            stop: Stopped | None = Stopped(
                "time_limit" if sweep.request.problem.job.is_over else reason, error
            )
        else:
            self.lines[value], stop = line, line.stop if line.verdict.stop_reason != "crossed" else None
            sweep.finish()
        if stop and stop.reason in ("time_limit", "interrupted"):
            raise stop
        if stop:
            self._stops[value] = stop

    def _best_pair(self) -> tuple[float, int]:
        """Of equal scores, that at the larger value. Lines that lost more folds have no comparable scores."""
        fewest = min((set(line.criterion.failures) for line in self.lines.values()), key=len)
        values = [
            value
            for value, line in sorted(self.lines.items(), reverse=True)
            if line.criterion.may_lose_draws or set(line.criterion.failures) == fewest
        ]
        number, place = self.lines[values[0]].criterion.best_pair(
            [self.lines[each].scores for each in values]
        )
        return values[number], place

    def _edge(self, best: float) -> tuple[float, float] | None:
        """`best` and its neighbour, if the score still improves toward this end of the second grid."""
        values = sorted({*self.lines, *self._stops})
        if len(values) < 2 or best in (*values[1:-1], self._range.lowest, self._range.highest):
            return None
        inner = values[1] if best == values[0] else values[-2]
        if inner in self.lines:
            own, other = self.lines[best], self.lines[inner]
            if not own.criterion.is_better(own.scores[own.place], other.scores[other.place]):
                return None
        return best, inner

    def _goes_no_further(self, done: list[None]) -> bool:
        """An automatic grid grows at an end that is best, at most to twice its length."""
        is_at_end = len(done) == len(self._seconds) and self._spare and self.lines
        if is_at_end and (edge := self._edge(self._best_pair()[0])):
            lowest = self._range.lowest
            end, inner = (each - lowest for each in edge)
            self._spare -= 1
            self._seconds.append(min(lowest + end * (end / inner if inner else 2), self._range.highest))
        return False

    @property
    def choice(self) -> tuple[float, float]:
        return self.best, self.second_best

    @property
    def chosen(self) -> str:
        return f"{super().chosen}, {self.second}={self.second_best:.6g}"

    @property
    def criteria(self) -> list[Criterion]:
        return [line.criterion for line in self.lines.values()]

    @cached_property
    def verdict(self) -> Verdict:
        by = self.method.by
        if self.stop:
            where = "".join(
                f"with {self.second}={k:g}, " for k, each in self._stops.items() if each is self.stop
            )
            doubt = (
                f"{self.chosen} is only the best so far, and not a choice by {by}: {where}{self.stop.cause}"
            )
            return Verdict(self.stop.reason, doubt)
        if not self._line.verdict.doubt and self._edge(self.second_best):
            beyond = f"a better pair than {self.chosen} may lie beyond"
            return Verdict(
                "end_of_grid", f"the score by {by} is best at the end of the grid of {self.second}; {beyond}"
            )
        return self._line.verdict

    def selection(self) -> Selection:
        seconds = sorted(self.lines, reverse=True)
        lines = [self.lines[value].selection() for value in seconds]
        own = super().selection()
        joined: dict[str, Any] = {
            name: _joined([getattr(line, name) for line in lines])
            for name in ("scores", "edges", "errors", "fold_scores")
            if getattr(own, name) is not None
        }
        pairs = [(first, second) for second, line in zip(seconds, lines) for first in line.values]
        return replace(own, over=(own.over, self.second), best=self.choice, values=np.array(pairs), **joined)


def _joined(arrays: list[Array]) -> Array:
    """A line that lost folds has fewer columns."""
    if arrays[0].ndim == 2:
        width = max(each.shape[1] for each in arrays)
        arrays = [
            np.pad(each, ((0, 0), (0, width - each.shape[1])), constant_values=math.nan) for each in arrays
        ]
    return np.concatenate(arrays)


def _both_steps(method: Method) -> tuple[Any, Any]:
    """One number serves each grid that is automatic."""
    assert method.second
    steps, are_automatic = method.steps, (method.values is None, method.second[1] is None)
    if isinstance(steps, list | tuple):
        if len(steps) != 2:
            raise InputError(
                f"steps is one number, or one for each of two parameters, but it is {steps!r:.60}"
            )
        return steps[0], steps[1]
    if not any(are_automatic):
        return steps, steps
    return steps if are_automatic[0] else None, steps if are_automatic[1] else None
