"""Cross-validation, and its folds of rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cse.data.weights import Copies
from cse.errors import InputError
from cse.options import require_count, require_flag
from cse.runtime.core.arrays import Array
from cse.runtime.core.design_likelihood import DesignLikelihood
from cse.runtime.core.likelihood import unpenalised
from cse.runtime.core.problem import Problem
from cse.tuning.criteria.base import SEED, Option, Score
from cse.tuning.criteria.draws import Draws, Leg, Resampled, walked
from cse.tuning.criteria.entries import folds_of_entries
from cse.tuning.resampling import (
    DesignResampler,
    Rows,
    TableResampler,
    can_hold_out_entries,
    copies_at,
    resampler_along,
)
from cse.tuning.segments import Segment
from cse.tuning.sweep import Sweep


class CrossValidation(Resampled):
    """A score's detail is the loss of each fold."""

    name = "cv"
    options = (
        Option("cv", 5, int, "Cross-validation: the number of folds."),
        Option("one_se", False, bool, "Cross-validation: the sparsest fit within one standard error."),
        SEED,
    )

    def __init__(
        self, sweep: Sweep, values: list[float], executor: Any, cv: Any, one_se: Any, seed: Any
    ) -> None:
        require_flag("one_se", one_se)
        require_count("seed", seed, 0)
        samples = sweep.request.samples
        is_the_data = samples.statistic.keeps_rows if samples else not sweep.is_symmetric
        by_entries = can_hold_out_entries(sweep.program) and is_the_data
        draws = folds_of_entries(sweep, cv, seed) if by_entries else _folds_of_rows(sweep, cv)
        if len(draws.items) < 1 + one_se:
            raise InputError(f"cv gives {len(draws.items)} folds, which is too few")
        super().__init__(sweep, values, executor, draws)
        self._one_se = one_se

    def details(self, scores: Sequence[Score]) -> dict[str, Any]:
        losses = np.array([each.detail for each in scores])
        return super().details(scores) | {"fold_scores": losses, "errors": standard_errors(losses)}

    def noise(self, score: Score) -> float:
        """Theta is right to about the root of tol, and its error meets what differs between folds."""
        tol = self.draws.job.tol
        return math.sqrt(tol) * float(score.detail.std()) + tol * abs(score.score)

    def score(self, value: float) -> Score:
        losses, edges = zip(*self.next_results())
        return Score(sum(losses) / len(losses), sum(edges) / len(edges), np.array(losses))

    def best(self, scores: Sequence[Score]) -> int:
        least = super().best(scores)
        if self._one_se:
            ceiling = scores[least].score + standard_errors(scores[least].detail)
            within = [place for place, each in enumerate(scores) if each.score <= ceiling]
            least = min(within, key=lambda place: scores[place].edges) if self.sweep.ascends else within[0]
        if not self.sweep.program.bicluster_graphs:
            return least
        # The same clusters give the same score. All the cells fuse a little later than those of a fold.
        ties = [place for place, each in enumerate(scores) if each.score == scores[least].score]
        return ties[len(ties) // 2]

    def best_pair(self, lines: Sequence[Sequence[Score]]) -> tuple[int, int]:
        number, place = super().best_pair(lines)
        if not self._one_se:
            return number, place
        ceiling = lines[number][place].score + standard_errors(lines[number][place].detail)
        return min(
            (each.edges, each.score, (number, place))
            for number, line in enumerate(lines)
            for place, each in enumerate(line)
            if each.score <= ceiling
        )[2]

    def is_better(self, first: Score, second: Score) -> bool:
        return not self._one_se and super().is_better(first, second)


def _test_losses(resampler: TableResampler, fold: tuple[Rows, Rows], *leg: Any) -> Leg:
    def measure_on(sweep: Sweep) -> Callable[[Segment], list[tuple[float, int]]]:
        program, held_out = sweep.program, resampler.held_out(sweep.request, fold[1])

        def measure(segment: Segment) -> list[tuple[float, int]]:
            problem, solution = sweep.problem_at(segment.values[0]), segment.solution(0)
            if program.likelihood:
                test = Problem(held_out, problem.params, problem.job, problem.reduce)
                loss = program.likelihood.held_out_loss(problem, solution, test)
            else:
                loss = unpenalised(program.support, problem, solution, held_out)
            return [(loss, sweep.edge_count(segment.values[0], solution))]

        return measure

    return walked(measure_on, resampler, fold[0], *leg)


def _test_deviances(resampler: DesignResampler, fold: tuple[Rows, Rows], *leg: Any) -> Leg:
    def measure_on(sweep: Sweep) -> Callable[[Segment], Iterable[tuple[float, int]]]:
        likelihood, design = sweep.program.likelihood, sweep.request.problem.params._design
        assert isinstance(likelihood, DesignLikelihood)
        test = resampler.held_out(fold[1])

        def measure(segment: Segment) -> Iterable[tuple[float, int]]:
            problem = replace(test, params=sweep.varied.params_at(test.params, segment.values[0]))
            losses = likelihood.losses(problem, design.unscaled_rows(segment.theta), segment.intercepts)
            return zip(likelihood.mean_deviances(problem, losses).tolist(), segment.edges)

        return measure

    return walked(measure_on, resampler, fold[0], *leg)


def _folds_of_rows(sweep: Sweep, cv: Any) -> Draws:
    resampler = resampler_along(sweep, "cross-validation")
    cv = list(cv) if isinstance(cv, Iterable) and not isinstance(cv, str) else cv
    if isinstance(resampler, DesignResampler):
        matrix, response = resampler.problem.params._design.matrix, resampler.response
        classes = _classes(response)
        folds = _folds(cv, resampler.copies[0], matrix, response if classes is None else classes, classes)
        return Draws(_test_deviances, resampler, resampler.job, [([train], [test]) for train, test in folds])
    assert isinstance(resampler, TableResampler)
    by_class = [_folds(cv, copies, table.values) for copies, table in zip(resampler.copies, resampler.tables)]
    return Draws(_test_losses, resampler, resampler.job, [tuple(zip(*fold)) for fold in zip(*by_class)])


def standard_errors(losses: Array) -> Array:
    """Of the means over the last axis."""
    folds = losses.shape[-1]
    return losses.std(axis=-1, ddof=1) / np.sqrt(folds) if folds > 1 else np.full(losses.shape[:-1], np.nan)


def _classes(response: Array) -> Array | None:
    """The class of each row, if the response is a label: two values, or indicator columns."""
    columns = response.reshape(len(response), -1)
    is_high = columns == columns.max()
    if not np.all(is_high | (columns == columns.min())):
        return None
    if columns.shape[1] == 1:
        return is_high[:, 0].astype(int)
    return is_high.argmax(axis=1) if np.all(is_high.sum(axis=1) == 1) else None


def _stratified(classes: Array, count: int) -> Array:
    """The fold of each row. Each class is cut into runs, in scikit-learn's proportions."""
    firsts = np.unique(classes, return_index=True)[1]
    order = np.concatenate([np.flatnonzero(classes == label) for label in classes[np.sort(firsts)]])
    dealt, folds = np.arange(len(classes)) % count, np.empty(len(classes), int)
    for label in classes[firsts]:
        folds[classes == label] = np.sort(dealt[classes[order] == label])
    return folds


def _folds(
    cv: Any, copies: Copies, values: Any, response: Array | None = None, classes: Array | None = None
) -> list[tuple[Array, Array]]:
    size, given = copies.size, (values,) if response is None else (values, response)
    if isinstance(cv, list) or (hasattr(cv, "split") and not isinstance(cv, str)):
        try:
            pairs = [(train, test) for train, test in (cv if isinstance(cv, list) else cv.split(*given))]
        except (TypeError, ValueError) as error:
            raise InputError(f"cv must give pairs of training and test rows: {error}") from None
        return [(copies_at("cv", train, copies), copies_at("cv", test, copies)) for train, test in pairs]
    require_count("cv", cv, 2)
    if cv > size or size - math.ceil(size / cv) < 2:
        raise InputError(f"{size} rows are too few for {cv} folds")
    rows = np.arange(size)
    if classes is not None:
        folds = _stratified(classes[copies.rows], cv)
        return [(rows[folds != fold], rows[folds == fold]) for fold in range(cv)]
    return [(np.delete(rows, test), test) for test in np.array_split(rows, cv)]


CRITERION = CrossValidation
