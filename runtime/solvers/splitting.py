"""Accelerated Douglas-Rachford splitting: any generator with a prox, any set with a projection."""

from itertools import count

import numpy as np

from cse.errors import NoSolutionError
from cse.runtime.core.arrays import EPSILON, Array, largest
from cse.runtime.core.convex import MISSED
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import BlockSolution
from cse.runtime.inputs.stored import require_squares
from cse.runtime.solvers.anderson import Anderson
from cse.runtime.solvers.certificate import Model, Unattained, dual_point, primal_point
from cse.runtime.solvers.divergence import falls_without_end, require_attained, unbounded

USUAL_LIMIT = 20_000
RELAXATION = 1.6
# Iterates that grow by this factor with no certificate in sight are running away.
RUNAWAY = 1e13
# From this growth on, an iterate is worth trying as a proof of that.
SUSPECT = 1e3
NEGLIGIBLE = 1e-9
HISTORY_ENTRIES = 1 << 25
FALLS = "the problem is unbounded: the objective keeps falling as theta grows"
INFEASIBLE = "the problem is infeasible: no theta meets both the generator and the penalty."


def solve(x: Array, model: Model, job: Job, start: tuple[Array, float] | None = None) -> BlockSolution:
    """`start` is the first state, theta + step * z, and the first step."""
    require_squares(max(largest(x), 1.0))
    generator, penalty = model.generator, model.penalty(job)
    kept = job.recalled("splitting", model.layout)
    state, step = start or kept.pop("start", None) or generator.start(x)
    accelerator = Anderson(len(x), int(np.clip(HISTORY_ENTRIES // len(x), 2, 12)))
    tuner = StepTuner(x, step)
    best: BlockSolution | None = None
    next_check = 1
    for iteration in count(1):
        theta = penalty.prox(state, step)
        multiplier = (state - theta) / step
        reflected = theta + step * (x - multiplier)
        own = generator.prox(reflected, step)
        stop = job.exhausted(iteration, USUAL_LIMIT)
        if iteration >= next_check or stop:
            next_check = iteration + min(4 + iteration // 8, 25)
            point, terms = primal_point(model, penalty, own)
            try:
                z, bound = dual_point(x, model, penalty, own, (reflected - own) / step)
            except Unattained as error:
                raise unbounded(x, model, job, theta, str(error)) from None
            # The multiplier is a difference of iterates, and can drown in their rounding.
            if EPSILON * largest(state) > MISSED * step * (tuner.data_size + largest(multiplier)):
                bound = -np.inf
            # At theta = 0 the objective may have no size. Rounding in x - z is still that of the data.
            is_zero = largest(point) <= NEGLIGIBLE * tuner.theta_size
            hidden = tuner.theta_size * tuner.data_size if is_zero else 0.0
            part = BlockSolution(
                model.layout, point, z, model.certificate(x, point, terms, bound, hidden), iteration
            )
            is_large = largest(point) > SUSPECT * tuner.theta_size and np.isfinite(part.certificate.objective)
            if is_large and falls_without_end(x, model, point):
                raise unbounded(x, model, job, point, FALLS)
            if stop or part.certificate.meets(job.tol):
                require_attained(x, model, job, point)
            if part.certificate.meets(job.tol):
                if job.memory is not None and theta.any():
                    kept["start"] = state, step
                return part
            if best is None or not best.certificate.gap < part.certificate.gap:
                best = part
            if stop:
                return BlockSolution(model.layout, best.primal, best.dual, best.certificate, iteration, stop)
            if not np.isfinite(best.certificate.gap):
                if not largest(theta) < RUNAWAY * max(tuner.theta_size, 1.0):
                    raise unbounded(x, model, job, theta, FALLS)
                if not largest(multiplier) < RUNAWAY * max(tuner.data_size, 1.0):
                    raise NoSolutionError(INFEASIBLE)
        if (tuned := tuner.update(iteration, theta, multiplier, step)) != step:
            state, step = theta + tuned * multiplier, tuned
            accelerator.reset()
        else:
            residual = RELAXATION * (own - theta)
            state = accelerator.next(state + residual, residual)
    raise AssertionError("unreachable")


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
