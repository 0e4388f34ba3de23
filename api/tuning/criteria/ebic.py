"""The extended Bayesian information criterion."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from cse.data.statistics import keeps_rows
from cse.data.weights import sample_size
from cse.errors import DataWarning, InputError
from cse.labels import aligned
from cse.runtime.core.arrays import Array
from cse.runtime.core.design_likelihood import DesignLikelihood
from cse.runtime.core.layout import whole
from cse.runtime.core.likelihood import GaussianLikelihood
from cse.runtime.core.parts import beyond_edges
from cse.runtime.core.solution import Solution
from cse.runtime.inputs.stored import Dense, Input
from cse.runtime.solvers.logdet.path_scorer import PathScorer
from cse.tuning.criteria.base import Criterion, Option, Score, Verdict
from cse.tuning.resampling import advice_for_rows
from cse.tuning.segments import Segment, segments
from cse.tuning.sweep import Limits, Sweep

# With more variables, solving block by block beats scoring the whole in one kernel.
SMALL_SIZE = 50
# With more variables the grid is short, and stops before the fits that lean on a negative eigenvalue.
DEFINITE_SIZE = 500


class Scored(NamedTuple):
    value: float
    score: Score
    status: str
    solution: Callable[[], Solution]


class Ebic(Criterion):
    name = "ebic"
    options = (
        Option("n", None, list, "EBIC: the number of samples behind --input, for each class."),
        Option("ebic_gamma", 0.5, float, "EBIC: how much more an edge costs with many variables."),
    )
    advice_if_empty = '. EBIC is strict with few samples: a lower ebic_gamma or by="cv" asks less of an edge'

    def __init__(self, sweep: Sweep, values: list[float], executor: Any, n: Any, ebic_gamma: Any) -> None:
        super().__init__(sweep, values, executor)
        if not isinstance(ebic_gamma, Real) or not 0 <= float(ebic_gamma) < math.inf:
            raise InputError(f"ebic_gamma must be a number of at least 0, but it is {ebic_gamma!r:.60}")
        program = sweep.program
        if not program.likelihood:
            is_of_rows = keeps_rows(program.signature.input.statistic)
            advice = advice_for_rows(program) if is_of_rows else 'Use by="cv" or by="stars".'
            raise InputError(
                f"EBIC needs a log-determinant or Ising likelihood, which '{program.name}' "
                f"is not known to have. {advice}"
            )
        if not program.likelihood.is_counted:
            raise InputError(
                f"EBIC counts nonzero coefficients, which do not measure the freedom that the set of "
                f"'{program.name}' leaves. Use by=\"cv\"."
            )
        shape = sweep.request.problem.x.shape
        self.sizes, self.p = _sample_sizes(sweep, n), shape[-1]
        self._likelihood, self._n = program.likelihood, float(self.sizes.sum())
        candidates = math.prod(shape) if program.signature.design or len(shape) == 1 else self.p**2
        self._per_edge = math.log(self._n) + 2 * float(ebic_gamma) * math.log(candidates)
        is_checked = isinstance(self._likelihood, GaussianLikelihood) and self.p <= DEFINITE_SIZE
        self._definite = _made_definite(sweep.request.problem.x) if is_checked else None
        self._scored: dict[float, list[float]] = {}
        self._ahead: Iterator[Scored] = iter(())
        self._least: tuple[float, Scored | None] = math.inf, None

    def score(self, value: float) -> Score:
        if self._scorer and value not in self._scored:
            coming = self.values[self.values.index(value) :]
            self._scored |= zip(coming, self._scorer.measure(coming, self.sweep.request.problem.job))
        if score := self._from_scorer(*self._scored.get(value, (math.nan, 0))):
            self.unjudged += 1
            return score
        if (found := next(self._ahead, None)) is None:
            coming = self.values[self.values.index(value) :] if self.sweep.path_solver else [value]
            self._ahead = self._along(self.sweep, coming)
            found = next(self._ahead)
        self.statuses.append(found.status)
        return self._noted(found)

    def _from_scorer(self, loss: float, edges: float) -> Score | None:
        return None if math.isnan(loss) else Score(self._n * loss + edges * self._per_edge, int(edges))

    def _along(self, sweep: Sweep, values: Sequence[float]) -> Iterator[Scored]:
        for segment in segments(sweep, values):
            scores = map(Score, self._scores(segment).tolist(), segment.edges)
            solutions = (partial(segment.solution, place) for place in range(len(segment.values)))
            yield from map(Scored, segment.values, scores, segment.statuses, solutions)

    def _scores(self, segment: Segment) -> Array:
        likelihood, problem = self._likelihood, self.sweep.problem_at(segment.values[0])
        free = np.array(segment.edges)
        for place in range(len(free)) if likelihood.may_fuse else ():
            own = self.sweep.problem_at(segment.values[place])
            free[place] = likelihood.degrees_of_freedom(own, segment.solution(place), int(free[place]))
        if not isinstance(likelihood, DesignLikelihood):
            solution, per_number = segment.solution(0), math.log(self._n)
            numbers, choices = beyond_edges(self.sweep.program.parts, solution)
            cost = numbers * per_number + choices * (self._per_edge - per_number) / 2
            if isinstance(likelihood, GaussianLikelihood) and self._definite is not None:
                deviance = likelihood.loss(problem, solution, self._definite, self.sizes)
            else:
                deviance = likelihood.deviance(problem, solution, self.sizes)
            return deviance + free * self._per_edge + cost
        if (losses := segment.losses) is None:
            coefficients = problem.params._design.unscaled_rows(segment.theta)
            losses = likelihood.losses(problem, coefficients, segment.intercepts)
        scores = likelihood.deviances(problem, losses, self._n) + free * self._per_edge
        return np.where(free <= likelihood.most_coefficients(problem), scores, np.inf)

    def _noted(self, found: Scored) -> Score:
        if found.score.score < self._least[0]:
            self._least = found.score.score, found
        return found.score

    def verdict(self, scores: Sequence[Score]) -> Verdict | None:
        best = self.best(scores)
        if all(each.score < math.inf for each in scores[max(best - 1, 0) : best + 2]):
            return None
        return Verdict(
            "end_of_grid",
            f"EBIC may still fall at {self.sweep.over}={self.values[best]:.6g}, but with so few rows it "
            'cannot judge denser fits. Use a higher ebic_gamma, or by="cv"',
        )

    def noise(self, score: Score) -> float:
        return self.sweep.request.problem.job.tol * self.p * self._n

    @cached_property
    def _scorer(self) -> PathScorer | None:
        """The quick route, for a small problem with no limit to watch, whose bounds move in a line."""
        sweep, build = self.sweep, self._likelihood.path_scorer
        x, job = sweep.request.problem.x, sweep.request.problem.job
        is_limited = sweep.limits != Limits() or job.max_iter or job.deadline < np.inf
        if not build or self.p > SMALL_SIZE or sweep.backend != "native" or is_limited or not sweep.is_affine:
            return None
        return None if self._definite else build(x.take(whole(x.shape)), sweep.model_at, self.values)

    def details(self, scores: Sequence[Score]) -> dict[str, Any]:
        return {"n": self._n}

    def warnings(self) -> list[Warning]:
        if self._definite:
            cause = "x has negative eigenvalues, as polychoric, rank and pairwise matrices of few rows may"
            return [
                DataWarning(f"{cause}. The fits use x as it is; EBIC scores them with those made positive")
            ]
        is_given = (
            self.sweep.is_symmetric
            and self.sweep.request.samples is None
            and not self.sweep.program.signature.design
        )
        if is_given and (self.sizes == (p := self.p)).all():
            return [DataWarning(f"n = {p} equals p = {p}; n is the number of samples, not of variables")]
        return []

    def solution_at(self, value: float) -> Solution | None:
        if (least := self._least[1]) and least.value == value:
            return least.solution()
        return None


def _made_definite(x: Input) -> Input | None:
    """x with the negative eigenvalues of its correlations negated, or None if it has none.

    Along a negative one the deviance falls without bound, so the densest fit would win. At 0 it still would.
    """
    matrices = x.take(whole(x.shape)).reshape(x.shape)
    diagonal = np.einsum("...ii->...i", matrices)
    sign = np.sign(diagonal.flat[0])  # with a positive theta, x is minus a covariance
    if not np.all(sign * diagonal > 0):
        return None
    spreads = np.sqrt(sign * diagonal)
    units = sign * spreads[..., :, None] * spreads[..., None, :]
    try:
        np.linalg.cholesky(matrices / units + 1e-5 * np.eye(x.shape[-1]))  # a singular x passes
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(matrices / units)
        return Dense(units * ((vectors * np.abs(values)[..., None, :]) @ vectors.swapaxes(-1, -2)))
    return None


def _sample_sizes(sweep: Sweep, n: Any) -> Array:
    shape, samples = sweep.request.problem.x.shape, sweep.request.samples
    if n is None and sweep.program.signature.design:
        n = sample_size(sweep.request.problem.params._design)
        if n < 2:
            raise InputError(f"EBIC needs two samples, but the rows count as {n:g}: pass n= (--n)")
    if n is None and sweep.program.result == "trend":
        n = int(sweep.program.signature.observed_cells(sweep.request.problem.params, shape).sum())
    if n is None and samples is None:
        raise InputError(
            f"EBIC needs the number of samples behind x, which has p = {shape[-1]} variables: "
            "pass n= (--n), or the samples as data="
        )
    classes = shape[0] if len(shape) == 3 else 1
    n = aligned("n", n, sweep.request.axes[:1]) if len(shape) == 3 else n
    sizes = np.atleast_1d([summary.n for summary in samples.summaries] if samples and n is None else n)
    if (
        sizes.dtype.kind not in "iuf"
        or sizes.shape != (classes,)
        or not np.all((sizes >= 1) & (sizes < np.inf))
    ):
        wanted = "a number" if classes == 1 else f"a list of {classes} numbers, one for each class,"
        raise InputError(f"n must be {wanted} of at least 1, but it is {n!r:.60}")
    return sizes.astype(float)


CRITERION = Ebic
