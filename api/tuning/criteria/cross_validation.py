"""Cross-validation, and its folds of rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from cse.errors import InputError
from cse.runtime.core.arrays import Array
from cse.runtime.core.likelihood import unpenalised
from cse.runtime.core.problem import Problem
from cse.runtime.core.solution import Solution
from cse.tuning.criteria.base import SEED, Option, Score
from cse.tuning.criteria.draws import Draws, Resampled, Stretch, walked
from cse.tuning.criteria.entries import folds_of_entries
from cse.tuning.options import require_count
from cse.tuning.resampling import Resampler, Rows, can_hold_out_entries, checked_rows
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
        if not isinstance(one_se, bool | np.bool_):
            raise InputError(f"one_se must be True or False, but it is {one_se!r:.60}")
        require_count("seed", seed, 0)
        samples = sweep.request.samples
        by_entries = samples and samples.statistic.keeps_rows and can_hold_out_entries(sweep.program)
        draws = folds_of_entries(sweep, cv, seed) if by_entries else _folds_of_rows(sweep, cv)
        if len(draws.items) < 1 + one_se:
            raise InputError(f"cv gives {len(draws.items)} folds, which is too few")
        super().__init__(sweep, values, executor, draws)
        self._one_se = one_se

    def details(self, scores: Sequence[Score]) -> dict[str, Any]:
        losses = np.array([each.detail for each in scores])
        errors = np.array([standard_error(row) for row in losses])
        return super().details(scores) | {"fold_scores": losses, "errors": errors}

    def noise(self, score: Score) -> float:
        """Theta is right to about the root of tol, and its error meets what differs between folds."""
        tol = self.draws.job.tol
        return math.sqrt(tol) * float(score.detail.std()) + tol * abs(score.score)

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


def _test_losses(resampler: Resampler, fold: tuple[Rows, Rows], *stretch: Any) -> Stretch:
    def measure_on(sweep: Sweep) -> Callable[[float, Solution], tuple[float, int]]:
        program, held_out = sweep.program, resampler.held_out(sweep.request, fold[1])

        def measure(value: float, solution: Solution) -> tuple[float, int]:
            problem = sweep.problem_at(value)
            if program.likelihood:
                test = Problem(held_out, problem.params, problem.job, problem.reduce)
                loss = program.likelihood.held_out_loss(problem, solution, test)
            else:
                loss = unpenalised(program.support, problem, solution, held_out)
            return loss, sweep.edge_count(solution)

        return measure

    return walked(measure_on, resampler, fold[0], *stretch)


def _folds_of_rows(sweep: Sweep, cv: Any) -> Draws:
    resampler = Resampler.along(sweep, "cross-validation")
    cv = list(cv) if isinstance(cv, Iterable) and not isinstance(cv, str) else cv
    by_class = [_folds(cv, table.values) for table in resampler.tables]
    return Draws(_test_losses, resampler, resampler.job, [tuple(zip(*fold)) for fold in zip(*by_class)])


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


CRITERION = CrossValidation
