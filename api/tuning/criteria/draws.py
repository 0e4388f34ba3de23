"""Criteria that walk the grid on several draws from the data."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from cse.errors import InputError, NoSolutionError
from cse.runtime.core.problem import Job, OutOfTime
from cse.runtime.parallel.workers import gathered
from cse.tuning.criteria.base import Criterion, Score
from cse.tuning.interruptible_loop import Stopped
from cse.tuning.resampling import Resampler, Rows, draw_warnings, has_constant_column
from cse.tuning.segments import Segment, segments
from cse.tuning.sweep import Screen, Sweep


@dataclass(frozen=True)
class Leg:
    """What one draw gave at some consecutive values. `kept` is handed to its next leg."""

    results: list[Any]
    statuses: list[str]
    stop: Stopped | None
    has_constant_column: bool = False
    kept: Any = None


def leg_of(steps: Iterable[tuple[Iterable[Any], Iterable[str]]]) -> Leg:
    """Each step gives the results and the statuses at one or more values."""
    results: list[Any] = []
    statuses: list[str] = []
    try:
        for more_results, more_statuses in steps:
            results += more_results
            statuses += more_statuses
    except Stopped as stop:
        return Leg(results, statuses, stop)
    return Leg(results, statuses, None)


def walked(
    measure_on: Callable[[Sweep], Callable[[Segment], Iterable[Any]]],
    resampler: Resampler,
    rows: Rows,
    values: Sequence[float],
    coming: Sequence[float],
    screen: Screen | None,
) -> Leg:
    """Measure the fits to these rows. They keep only their tree."""
    try:
        sweep = resampler.sweep(rows, coming, screen)
        measure = measure_on(sweep)
    except (InputError, NoSolutionError) as error:  # such as a column with no value in these rows
        return Leg([], [], Stopped("no_solution", error))
    except OutOfTime as error:
        return Leg([], [], Stopped("time_limit", error))
    leg = leg_of((measure(segment), segment.statuses) for segment in segments(sweep, values))
    return replace(leg, has_constant_column=has_constant_column(sweep.request), kept=sweep.screen)


class Draws(NamedTuple):
    """`work(source, item, values, coming, kept)` gives one `Leg`. `job` is the source's."""

    work: Callable[..., Leg]
    source: Any
    job: Job
    items: list[Any]


class Resampled(Criterion):
    """Each draw takes a tenth of the grid at a time, from a cold start.

    So no draw holds its matrix while others work, and the executor makes no difference to the result. A
    solver that fits many values in one call gets them all, unless a limit may end the search on the way.
    """

    def __init__(self, sweep: Sweep, values: list[float], executor: Any, draws: Draws) -> None:
        super().__init__(sweep, values, executor)
        self.draws, self.isolated = draws, 0
        self._first = self._done = self._end = 0
        self._legs: dict[int, Leg] = {}

    def draw_like(self, other: Criterion) -> None:
        assert isinstance(other, Resampled)
        self.draws = self.draws._replace(items=other.draws.items)

    def next_results(self) -> list[Any]:
        """The result at the next value of each draw that has not failed."""
        if self._done == self._end:
            self._walk_on()
        place = self._done - self._first
        stops = {k: each.stop for k, each in self._legs.items() if each.stop and len(each.results) <= place}
        have_most_left = 2 * (len(self._legs) - len(stops)) > len(self.draws.items)
        for stop in stops.values():
            if stop.reason != "no_solution" or not have_most_left or (self._done and not self.may_lose_draws):
                raise stop
        for number, stop in stops.items():
            self.failures[number] = str(stop.error)
            del self._legs[number]
        self._done += 1
        self.statuses += [leg.statuses[place] for leg in self._legs.values()]
        return [leg.results[place] for leg in self._legs.values()]

    def details(self, scores: Sequence[Score]) -> dict[str, Any]:
        return {"isolated": self.isolated, "failures": self.failures}

    def warnings(self) -> list[Warning]:
        return draw_warnings(self.failures, self.isolated, f"{len(self.draws.items)} draws of rows")

    def _walk_on(self) -> None:
        draws, coming = self.draws, self.values[self._done :]
        is_limited = draws.job.deadline < math.inf or self.sweep.limits.max_edges is not None
        values = (
            coming if self.sweep.path_solver and not is_limited else coming[: max(2, len(self.values) // 10)]
        )
        self._first, self._end = self._done, self._done + len(values)
        kept = {k: each.kept for k, each in self._legs.items()} or dict.fromkeys(range(len(draws.items)))
        tasks = [(draws.items[number], values, coming, own) for number, own in kept.items()]
        try:
            self._legs = dict(zip(kept, gathered(self.executor, draws.work, tasks, (draws.source,))))
        except BaseException:
            draws.job.cancelled = True  # stops the threads that have started
            raise
        self.isolated = sum(leg.has_constant_column for leg in self._legs.values())
