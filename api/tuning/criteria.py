"""EBIC, cross-validation and StARS: a score for each value, and the best of the scores so far."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np

from cse.errors import InputError, suggestion
from cse.runtime.arrays import Array
from cse.runtime.inputs import Dense
from cse.runtime.logdet.survey import Survey
from cse.runtime.solution import Solution
from cse.runtime.workers import gathered
from cse.tuning.losses import Deviance, edge_codes, inner, survey_of, training_loss
from cse.tuning.options import require_count, require_share
from cse.tuning.resampling import Resampler, Rows, checked_rows, generator, has_constant_column
from cse.tuning.sweep import Screen, Sweep
from cse.tuning.walks import Stopped

# Where only the best value is wanted, a first pass takes steps of this length.
STRIDE = 9


class Score(NamedTuple):
    """`edges` is a mean over folds or subsamples. `detail` is the criterion's own."""

    score: float
    edges: float
    detail: Any = None


class Criterion:
    """Scores the `values` in turn. The caller may add more."""

    options: ClassVar[tuple[str, ...]]

    def __init__(self, sweep: Sweep, values: list[float]) -> None:
        self.sweep, self.values = sweep, values
        self.statuses: list[str] = []
        self.isolated = 0

    def score(self, value: float) -> Score:
        raise NotImplementedError

    def best(self, scores: Sequence[Score]) -> int:
        return min(range(len(scores)), key=lambda place: scores[place].score)

    def has_turned(self, scores: Sequence[Score]) -> bool:
        """Whether the score has risen at each of the last few steps."""
        last = [each.score for each in scores[-self.patience - 1 :]]
        return len(last) > self.patience and all(a < b for a, b in pairwise(last))

    def contenders(self) -> list[float]:
        """The stretch of the values that holds the best, if that is quicker to find than all scores."""
        return self.values

    @property
    def patience(self) -> int:
        return 5 if len(self.values) >= 50 else 3

    def solution_at(self, value: float) -> Solution | None:
        """The solution on all the data at the best value, if it is to hand."""
        return None


class Ebic(Criterion):
    options = ("n", "ebic_gamma")

    def __init__(
        self, sweep: Sweep, values: list[float], _: Any, n: Any = None, ebic_gamma: Any = 0.5
    ) -> None:
        super().__init__(sweep, values)
        if not isinstance(ebic_gamma, Real) or not 0 <= float(ebic_gamma) < math.inf:
            raise InputError(f"ebic_gamma must be a number of at least 0, but it is {ebic_gamma!r:.60}")
        Deviance.require_likelihood(sweep)
        self.sizes, self.p = _sample_sizes(sweep, n), sweep.request.problem.x.shape[-1]
        self._deviance = Deviance(sweep, self.sizes)
        self._per_edge = math.log(self.sizes.sum()) + 4 * float(ebic_gamma) * math.log(self.p)
        self._least: tuple[float, Solution | None] = math.inf, None

    def score(self, value: float) -> Score:
        solution = None
        if self._survey and (found := self._survey.measure(value)):
            deviance, edges = self._per_loss * found[0], found[1]
        else:
            solution = self.sweep.solve(value)
            deviance, edges = self._deviance(value, solution), self.sweep.edge_count(solution)
        self.statuses.append(solution.status if solution else "optimal")
        score = deviance + edges * self._per_edge
        if score < self._least[0]:
            self._least = score, solution
        return Score(score, edges)

    @cached_property
    def _survey(self) -> Survey | None:
        return survey_of(self.sweep, self.values)

    @cached_property
    def _per_loss(self) -> float:
        return self._deviance.per_loss(self.values[0])

    def contenders(self) -> list[float]:
        """Between two values, the deviance is at least the denser one's, and few edges leave."""
        if self._survey is None or self.sweep.ascends or len(self.values) < 4 * STRIDE:
            return self.values
        places = [*range(0, len(self.values) - 1, STRIDE), len(self.values) - 1]
        found = [self._survey.measure(self.values[place]) for place in places]
        self._survey.trail.known.clear()
        if None in found:
            return self.values
        losses, edges = np.array(found).T
        deviances, lasting = self._per_loss * losses, 0.97 * np.minimum(edges[:-1], edges[1:]) - 2
        least = np.min(deviances + self._per_edge * edges)
        (possible,) = np.nonzero(deviances[1:] + self._per_edge * lasting <= least)
        return (
            self.values[places[possible[0]] : places[possible[-1] + 1] + 1] if len(possible) else self.values
        )

    def has_turned(self, scores: Sequence[Score]) -> bool:
        """The first edges are shrunk too much to pay their way, so a rise counts only well past the best."""
        return (
            super().has_turned(scores) and scores[-1].edges > 1.5 * scores[self.best(scores)].edges + self.p
        )

    def solution_at(self, value: float) -> Solution | None:
        if self._least[1] is None:
            self.sweep.solve(value)  # a warm start finds the weakest edges, as it did for the score
        return self._least[1]


def _sample_sizes(sweep: Sweep, n: Any) -> Array:
    shape, samples = sweep.request.problem.x.shape, sweep.request.samples
    if n is None and samples is None:
        raise InputError(
            f"EBIC needs the number of samples behind x, which has p = {shape[-1]} variables: "
            "pass n= (--n), or the samples as data="
        )
    classes = shape[0] if len(shape) == 3 else 1
    sizes = np.atleast_1d([summary.n for summary in samples.summaries] if samples and n is None else n)
    if (
        sizes.dtype.kind not in "iuf"
        or sizes.shape != (classes,)
        or not np.all((sizes >= 1) & (sizes < np.inf))
    ):
        wanted = "a number" if classes == 1 else f"a list of {classes} numbers, one for each class,"
        raise InputError(f"n must be {wanted} of at least 1, but it is {n!r:.60}")
    return sizes.astype(float)


@dataclass(frozen=True)
class Stretch:
    """What one set of rows gave at some consecutive values."""

    results: list[Any]
    statuses: list[str]
    stop: Stopped | None
    has_constant_column: bool
    screen: Screen | None


def _walked(sweep: Sweep, values: Sequence[float], measure: Callable[[float, Solution], Any]) -> Stretch:
    results, statuses, stop = [], [], None
    try:
        for value in values:
            solution = sweep.solve(value)
            results.append(measure(value, solution))
            statuses.append(solution.status)
    except Stopped as stopped:
        stop = stopped
    return Stretch(results, statuses, stop, has_constant_column(sweep.request), sweep.screen)


class Resampled(Criterion):
    """Each draw of rows takes a tenth of the grid at a time, from a cold start.

    So no draw holds its matrix while others work, and the executor makes no difference to the result.
    A draw keeps only its tree from one stretch to the next.
    """

    draws: list[Any]
    work: Callable[..., Stretch]

    def __init__(self, sweep: Sweep, values: list[float], executor: Any, purpose: str) -> None:
        super().__init__(sweep, values)
        self.resampler, self._executor = Resampler.along(sweep, purpose), executor
        self._first = self._done = self._end = 0
        self._stretches: list[Stretch] = []

    def next_results(self) -> list[Any]:
        """Each draw's result at the next value."""
        if self._done == self._end:
            values = self.values[self._done : self._done + max(2, len(self.values) // 10)]
            self._first, self._end = self._done, self._done + len(values)
            coming = self.values[self._done :]
            screens = [stretch.screen for stretch in self._stretches] or [None] * len(self.draws)
            tasks = [(draw, values, coming, screen) for draw, screen in zip(self.draws, screens)]
            self._stretches = gathered(self._executor, self.work, tasks, (self.resampler,))
            self.isolated = sum(stretch.has_constant_column for stretch in self._stretches)
        place = self._done - self._first
        for stretch in self._stretches:
            if stretch.stop and len(stretch.results) <= place:
                raise stretch.stop
        self._done += 1
        self.statuses += [stretch.statuses[place] for stretch in self._stretches]
        return [stretch.results[place] for stretch in self._stretches]


def _test_losses(
    resampler: Resampler,
    fold: tuple[Rows, Rows],
    values: Sequence[float],
    coming: Sequence[float],
    screen: Screen | None,
) -> Stretch:
    sweep = resampler.sweep(fold[0], coming, screen)
    x, held_out = sweep.request.problem.x, resampler.held_out_input(sweep.request, fold[1])
    difference = Dense(x.array - held_out.dense()) if isinstance(x, Dense) and not sweep.is_large else None

    def measure(value: float, solution: Solution) -> tuple[float, int]:
        shift = inner(difference, solution) if difference else inner(x, solution) - inner(held_out, solution)
        return training_loss(sweep, value, solution) + shift, sweep.edge_count(solution)

    return _walked(sweep, values, measure)


class CrossValidation(Resampled):
    """A score's detail is the loss of each fold."""

    options = ("cv", "one_se")
    work = staticmethod(_test_losses)

    def __init__(
        self, sweep: Sweep, values: list[float], executor: Any, cv: Any = 5, one_se: Any = False
    ) -> None:
        super().__init__(sweep, values, executor, "cross-validation")
        if not isinstance(one_se, bool | np.bool_):
            raise InputError(f"one_se must be True or False, but it is {one_se!r:.60}")
        cv = list(cv) if isinstance(cv, Iterable) and not isinstance(cv, str) else cv
        by_class = [_folds(cv, table.values) for table in self.resampler.tables]
        self.draws, self._one_se = [tuple(zip(*fold)) for fold in zip(*by_class)], one_se
        if len(self.draws) < 1 + one_se:
            raise InputError(f"cv gives {len(self.draws)} folds, which is too few")

    def score(self, value: float) -> Score:
        losses, edges = np.array(self.next_results()).T
        return Score(float(losses.mean()), float(edges.mean()), losses)

    def best(self, scores: Sequence[Score]) -> int:
        least = super().best(scores)
        if not self._one_se:
            return least
        ceiling = scores[least].score + standard_error(scores[least].detail)
        within = [place for place, each in enumerate(scores) if each.score <= ceiling]
        return min(within, key=lambda place: scores[place].edges) if self.sweep.ascends else within[0]


def standard_error(losses: Array) -> float:
    return float(losses.std(ddof=1) / np.sqrt(len(losses))) if len(losses) > 1 else math.nan


def _folds(cv: Any, values: Array) -> list[tuple[Array, Array]]:
    size = len(values)
    if isinstance(cv, list) or (hasattr(cv, "split") and not isinstance(cv, str)):
        try:
            pairs = [(train, test) for train, test in (cv if isinstance(cv, list) else cv.split(values))]
        except (TypeError, ValueError) as error:
            raise InputError(f"cv must give pairs of training and test rows: {error}") from None
        return [(checked_rows("cv", train, size), checked_rows("cv", test, size)) for train, test in pairs]
    require_count("cv", cv, 2)
    if cv > size or size - math.ceil(size / cv) < 2:
        raise InputError(f"{size} rows are too few for {cv} folds")
    rows = np.arange(size)
    return [(np.delete(rows, test), test) for test in np.array_split(rows, cv)]


def _edge_sets(
    resampler: Resampler, rows: Rows, values: Sequence[float], coming: Sequence[float], screen: Screen | None
) -> Stretch:
    symmetric = resampler.estimator.module.SIGNATURE.input.is_symmetric

    def measure(_: float, solution: Solution) -> Array:
        places = (part.at.coordinates(part.nonzeros.positions) for part in solution.parts)
        return np.concatenate(
            [np.empty(0, int), *(edge_codes(at, solution.x.shape, symmetric)[0] for at in places)]
        )

    return _walked(resampler.sweep(rows, coming, screen), values, measure)


class Stars(Resampled):
    """A score's detail is the flat position and the frequency of each edge seen."""

    options = ("subsamples", "subsample_size", "stars_threshold", "stars_scale", "seed")
    work = staticmethod(_edge_sets)
    SCALES = ("pairs", "edges")

    def __init__(
        self,
        sweep: Sweep,
        values: list[float],
        executor: Any,
        subsamples: Any = 20,
        subsample_size: int | None = None,
        stars_threshold: float = 0.1,
        stars_scale: str = "pairs",
        seed: int = 0,
    ) -> None:
        super().__init__(sweep, values, executor, "StARS")
        require_share("stars_threshold", stars_threshold)
        require_count("seed", seed, 0)
        if stars_scale not in self.SCALES:
            raise InputError(
                f"there is no stars_scale {stars_scale!r}. {suggestion(str(stars_scale), self.SCALES)}"
            )
        self.threshold, self.scale, sizes = stars_threshold, stars_scale, self.resampler.sizes
        if isinstance(subsamples, Iterable) and not isinstance(subsamples, str):
            self.draws = [[checked_rows("subsamples", rows, size) for size in sizes] for rows in subsamples]
            require_count("the number of subsamples", len(self.draws), 2)
            return
        require_count("subsamples", subsamples, 2)
        if subsample_size is not None:
            require_count("subsample_size", subsample_size, 2)
            if subsample_size >= min(sizes):
                raise InputError(
                    f"subsample_size must be below the {min(sizes)} rows, but it is {subsample_size}"
                )
        counts = [subsample_size or int(10 * math.sqrt(n) if n > 144 else 0.8 * n) for n in sizes]
        if min(counts) < 2:
            raise InputError(f"{min(sizes)} rows are too few to subsample")
        self.draws = [
            [random.choice(size, count, replace=False) for size, count in zip(sizes, counts)]
            for random in (generator(seed, draw) for draw in range(subsamples))
        ]

    def score(self, value: float) -> Score:
        codes, counts = np.unique(np.concatenate(self.next_results()), return_counts=True)
        frequencies, shape = counts / len(self.draws), self.sweep.request.problem.x.shape
        variance, edges = float(frequencies @ (1 - frequencies)), float(frequencies.sum())
        variables = math.prod(shape[:-1]) if len(shape) > 1 else shape[0]
        pairs = variables * (shape[-1] - 1) // 2 if len(shape) > 1 else variables
        instability = (
            4 * variance / max(pairs, 1) if self.scale == "pairs" else variance / max(edges, variables)
        )
        return Score(instability, edges, (codes, frequencies))

    def has_turned(self, scores: Sequence[Score]) -> bool:
        return scores[-1].score >= self.threshold

    def best(self, scores: Sequence[Score]) -> int:
        return max(len(scores) - 1 - self.has_turned(scores), 0)


CRITERIA: dict[str, Any] = {"ebic": Ebic, "cv": CrossValidation, "stars": Stars}
