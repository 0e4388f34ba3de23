"""Criteria that walk the grid on several draws from the data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from cse.errors import InputError, NoSolutionError
from cse.runtime.core.problem import Job, OutOfTime
from cse.runtime.core.solution import Solution
from cse.runtime.parallel.workers import gathered
from cse.tuning.criteria.base import Criterion, Score
from cse.tuning.interruptible_loop import Stopped
from cse.tuning.resampling import Resampler, Rows, draw_warnings, has_constant_column
from cse.tuning.sweep import Screen, Sweep


@dataclass(frozen=True)
class Stretch:
    """What one draw gave at some consecutive values. `kept` is handed to its next stretch."""

    results: list[Any]
    statuses: list[str]
    stop: Stopped | None
    has_constant_column: bool = False
    kept: Any = None


def stretch_of(step: Callable[[float], tuple[Any, str]], values: Sequence[float]) -> Stretch:
    """`step` gives a result and a status."""
    results, statuses = [], []
    try:
        for result, status in map(step, values):
            results.append(result)
            statuses.append(status)
    except Stopped as stop:
        return Stretch(results, statuses, stop)
    return Stretch(results, statuses, None)


def walked(
    measure_on: Callable[[Sweep], Callable[[float, Solution], Any]],
    resampler: Resampler,
    rows: Rows,
    values: Sequence[float],
    coming: Sequence[float],
    screen: Screen | None,
) -> Stretch:
    """Measure the fits to these rows. They keep only their tree."""
    try:
        sweep = resampler.sweep(rows, coming, screen)
        measure = measure_on(sweep)
    except (InputError, NoSolutionError) as error:  # such as a column with no value in these rows
        return Stretch([], [], Stopped("no_solution", error))
    except OutOfTime as error:
        return Stretch([], [], Stopped("time_limit", error))
    stretch = stretch_of(lambda value: (measure(value, fit := sweep.solve(value)), fit.status), values)
    return replace(stretch, has_constant_column=has_constant_column(sweep.request), kept=sweep.screen)


class Draws(NamedTuple):
    """`work(source, item, values, coming, kept)` gives one `Stretch`. `job` is the source's."""

    work: Callable[..., Stretch]
    source: Any
    job: Job
    items: list[Any]


class Resampled(Criterion):
    """Each draw takes a tenth of the grid at a time, from a cold start.

    So no draw holds its matrix while others work, and the executor makes no difference to the result.
    """

    # Whether scores stay comparable when a draw drops out part of the way along.
    may_lose_draws: ClassVar[bool] = False

    def __init__(self, sweep: Sweep, values: list[float], executor: Any, draws: Draws) -> None:
        super().__init__(sweep, values, executor)
        self.draws, self.isolated = draws, 0
        self.failures: dict[int, str] = {}
        self._first = self._done = self._end = 0
        self._stretches: dict[int, Stretch] = {}

    def next_results(self) -> list[Any]:
        """The result at the next value of each draw that has not failed."""
        if self._done == self._end:
            self._walk_on()
        place = self._done - self._first
        stops = {
            k: each.stop for k, each in self._stretches.items() if each.stop and len(each.results) <= place
        }
        have_most_left = 2 * (len(self._stretches) - len(stops)) > len(self.draws.items)
        for stop in stops.values():
            if stop.reason != "no_solution" or not have_most_left or (self._done and not self.may_lose_draws):
                raise stop
        for number, stop in stops.items():
            self.failures[number] = str(stop.error)
            del self._stretches[number]
        self._done += 1
        self.statuses += [stretch.statuses[place] for stretch in self._stretches.values()]
        return [stretch.results[place] for stretch in self._stretches.values()]

    def details(self, scores: Sequence[Score]) -> dict[str, Any]:
        return {"isolated": self.isolated, "failures": self.failures}

    def warnings(self) -> list[Warning]:
        return draw_warnings(self.failures, self.isolated, f"{len(self.draws.items)} draws of rows")

    def _walk_on(self) -> None:
        draws, coming = self.draws, self.values[self._done :]
        values = coming[: max(2, len(self.values) // 10)]
        self._first, self._end = self._done, self._done + len(values)
        kept = {k: each.kept for k, each in self._stretches.items()} or dict.fromkeys(range(len(draws.items)))
        tasks = [(draws.items[number], values, coming, own) for number, own in kept.items()]
        try:
            self._stretches = dict(zip(kept, gathered(self.executor, draws.work, tasks, (draws.source,))))
        except BaseException:
            draws.job.cancelled = True  # stops the threads that have started
            raise
        self.isolated = sum(stretch.has_constant_column for stretch in self._stretches.values())
