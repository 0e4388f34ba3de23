"""The extended Bayesian information criterion."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from cse.errors import InputError
from cse.runtime.arrays import Array
from cse.runtime.logdet.survey import Survey
from cse.runtime.solution import Solution
from cse.tuning.criteria.base import Criterion, Score
from cse.tuning.losses import Deviance, survey_of
from cse.tuning.sweep import Sweep

# Where only the best value is wanted, a first pass takes steps of this length.
STRIDE = 9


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

    def noise(self, score: Score) -> float:
        return self.sweep.request.problem.job.tol * self.p * float(self.sizes.sum())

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
