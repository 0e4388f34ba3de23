"""Accelerated Douglas-Rachford splitting: any generator with a prox, any set with a projection.

Lions and Mercier (1979), with Anderson acceleration.
"""

from dataclasses import replace

import numpy as np

from cse.errors import NoSolutionError
from cse.runtime.core.arrays import EPSILON, Array, largest
from cse.runtime.core.convex import MISSED
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import BlockSolution
from cse.runtime.inputs.stored import require_squares
from cse.runtime.solvers.anderson import Anderson
from cse.runtime.solvers.certificate import Model, Unattained, dual_point, primal_point
from cse.runtime.solvers.divergence import FALLS, falls_without_end, require_attained, unbounded
from cse.runtime.solvers.protocols import Iterate, Restart, Subproblem

# Each step goes this many times as far as the plain iteration would.
RELAXATION = 1.6
# Iterates that have grown by this factor, with no finite gap yet, show that there is no solution.
RUNAWAY = 1e13
# An iterate that has grown by this factor is tested as a direction in which the objective falls forever.
SUSPECT = 1e3
# A theta below this share of its usual size counts as 0.
NEGLIGIBLE = 1e-9
INFEASIBLE = "the problem is infeasible: no theta meets both the generator and the penalty."


def start(problem: Subproblem, job: Job) -> "Splitting":
    return Splitting(*problem.read(), job, problem.restart)


class Splitting(Iterate[BlockSolution]):
    """Its state is theta + step * z. It has no estimate of the gap, so it certifies at growing intervals."""

    state: Array
    step: float

    def __init__(self, x: Array, model: Model, job: Job, restart: Restart | None) -> None:
        require_squares(max(largest(x), 1.0))
        self.x, self.model, self.job, self.penalty = x, model, job, model.penalty(job)
        self.kept = job.recalled("splitting", model.layout)
        self.state, self.step, *_ = restart or self.kept.pop("start", None) or model.generator.start(x)
        self.accelerator = Anderson(len(x), 12)
        self.tuner = StepTuner(x, self.step)
        self.best: BlockSolution | None = None

    def advance(self) -> float:
        if self.iterations:
            self._move_state()
        self.iterations += 1
        self.theta: Array = self.penalty.prox(self.state, self.step)
        self.multiplier: Array = (self.state - self.theta) / self.step
        self.reflected = self.theta + self.step * (self.x - self.multiplier)
        self.own: Array = self.model.generator.prox(self.reflected, self.step)
        return 0.0

    def _move_state(self) -> None:
        if (tuned := self.tuner.update(self.iterations, self.theta, self.multiplier, self.step)) != self.step:
            self.state, self.step = self.theta + tuned * self.multiplier, tuned
            self.accelerator.reset()
        else:
            residual = RELAXATION * (self.own - self.theta)
            self.state = self.accelerator.next(self.state + residual, residual)

    def wait(self) -> int:
        return min(4 + self.iterations // 8, 25)

    def certify(self, stop: str | None) -> BlockSolution:
        """The best answer so far. Refuses a problem that the iterates show to have no solution."""
        x, model, job, tuner = self.x, self.model, self.job, self.tuner
        try:
            answer = self._current()
        except Unattained as error:
            raise unbounded(x, model, job, self.theta, str(error)) from None
        is_large = largest(answer.theta) > SUSPECT * tuner.theta_size
        if (
            is_large
            and np.isfinite(answer.certificate.objective)
            and falls_without_end(x, model, answer.theta)
        ):
            raise unbounded(x, model, job, answer.theta, FALLS)
        is_close = answer.certificate.meets(job.tol)
        if stop or is_close:
            require_attained(x, model, job, answer.theta)
        if is_close:
            if job.memory is not None and self.theta.any():
                self.kept["start"] = self.state, self.step
            return answer
        if self.best is None or not self.best.certificate.gap < answer.certificate.gap:
            self.best = answer
        if not stop and not np.isfinite(self.best.certificate.gap):
            if not largest(self.theta) < RUNAWAY * max(tuner.theta_size, 1.0):
                raise unbounded(x, model, job, self.theta, FALLS)
            if not largest(self.multiplier) < RUNAWAY * max(tuner.data_size, 1.0):
                raise NoSolutionError(INFEASIBLE)
        return replace(self.best, iterations=self.iterations)

    def _current(self) -> BlockSolution:
        x, model = self.x, self.model
        point, terms = primal_point(model, self.penalty, self.own)
        z, bound = dual_point(x, model, self.penalty, self.own, (self.reflected - self.own) / self.step)
        bound = -np.inf if self._is_drowned(self.multiplier) else bound
        certificate = model.certificate(x, point, terms, bound, self._hidden_size(point))
        return BlockSolution(model.layout, point, z, certificate, self.iterations)

    def _is_drowned(self, multiplier: Array) -> bool:
        """A multiplier is a difference of iterates, and can be lost in their rounding."""
        size = self.step * (self.tuner.data_size + largest(multiplier))
        return EPSILON * largest(self.state) > MISSED * size

    def _hidden_size(self, theta: Array) -> float:
        """At theta = 0 the objective may have no size, but rounding in x - z is still that of the data."""
        tuner, is_barrier = self.tuner, self.model.scale == "variables"  # whose theta is never 0
        is_zero = not is_barrier and largest(theta) <= NEGLIGIBLE * tuner.theta_size
        return tuner.theta_size * tuner.data_size if is_zero else 0.0


class StepTuner:
    """Keeps the step near the ratio of the distances that theta and its multiplier travel."""

    def __init__(self, x: Array, step: float) -> None:
        self.data_size = largest(x) or 1.0
        self.theta_size = step * self.data_size
        self.due = 2
        self.marks: tuple[Array, Array] | None = None

    def update(self, iteration: int, theta: Array, multiplier: Array, step: float) -> float:
        if iteration < self.due:
            return step
        self.due = iteration + 6 + iteration // 8
        marks, self.marks = self.marks, (theta, multiplier)
        if marks is None:
            return step
        primal, dual = np.linalg.norm(theta - marks[0]), step * np.linalg.norm(multiplier - marks[1])
        if primal + dual <= 1e-13 * (np.linalg.norm(theta) + step * np.linalg.norm(multiplier)):
            return step
        factor = np.sqrt(np.clip(primal / max(dual, 1e-2 * primal, 1e-300), 1e-2, 1e2))
        return step if 0.6 < factor < 1.7 else step * float(factor)
