"""The regression solver as the driver sees it."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from cse.runtime.core.problem import Job
from cse.runtime.core.solution import BlockSolution, Nonzeros
from cse.runtime.generators.regression import Regression
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.deciding import decide
from cse.runtime.solvers.drive import converge
from cse.runtime.solvers.protocols import Doubt, Iterate, Subproblem
from cse.runtime.solvers.regression import newton
from cse.runtime.solvers.regression import state as at
from cse.runtime.solvers.regression.doubt import doubtful
from cse.runtime.solvers.regression.settling import is_settled
from cse.runtime.solvers.regression.workspace import Workspace

# Steps that may pass with no new low in the gap. From a cold start the working set takes several to fill.
PATIENCE = 40
# A gap below this share of `tol` is not worth one more step.
SHARP = 1e-3
# The `tol` at which a problem is solved again to count what an answer leaves in doubt.
RECOUNT_TOL = 1e-10


class ProximalNewton(Iterate[BlockSolution]):
    usual_limit = 1000
    starts_feasible = True

    def __init__(self, model: Model, regression: Regression, space: Workspace, job: Job) -> None:
        self.model, self.regression, self.space = model, regression, space
        space.prepare(space.penalty(model.support, regression), job)
        space.begin()
        self.screened_at, self.is_optimal, self.fell_at = math.inf, False, 0
        self.decides, self.extra, self.unsure = job.decides, 0, space.has_kink
        self.again: Callable[[Job], ProximalNewton | None] = partial(started, model)

    def advance(self) -> float:
        numbers, before = self.space.work.numbers, self.space.objective
        self.space.step(self.extra)
        fall = before - self.space.objective
        # With no bound below, a fall may have no end.
        if fall > numbers[at.TOL] * self.space.scale and numbers[at.BOUND] > -math.inf:
            self.fell_at = self.iterations
        self.iterations, self.residual = self.iterations + 1, abs(self.space.gap)
        # The error in theta is like the gap's root, and one step more all but squares a gap that is just met.
        was_optimal, self.is_optimal = self.is_optimal, self.space.is_optimal
        is_sharp = was_optimal or self.residual <= SHARP * numbers[at.TOL] * self.space.scale
        if self.is_optimal and self.decides and self.extra < newton.SETTLING_STEPS:
            space = self.space
            if not is_settled(space.columns, space.rows, space.cells, space.work):
                self.extra += 1
                return math.inf
        return 0.0 if self.is_optimal and is_sharp else math.inf

    def screen(self) -> None:
        """Later residuals are no further from the optimal one, so within twice the radius of this one.

        A cell that holds z over all that ball is barred for good, which spares the scans its products.
        """
        space, radius = self.space, 2 * self.space.radius()
        if len(space.columns.coarse) and radius < self.screened_at / 30:
            self.screened_at = radius
            space.bar_cells(radius)

    def certify(self, stop: str | None) -> BlockSolution:
        space, numbers = self.space, self.space.work.numbers
        theta, intercept = space.answer()
        certificate = space.certificate(
            space.objective, space.gap, numbers[at.TERMS], self.regression.constant
        )
        z = self.model.support.project(space.dual() - self.regression.slope)
        # A face too large for the solver to factor would cost more to prove than it did to find.
        is_due = self.decides and not stop and len(space.work.factor)
        later: int | Callable[[], int] | None = None if is_due else partial(recount, self.again, theta)
        if stop and not certificate.meets(numbers[at.TOL]):  # to solve again would break the limit
            later = int(np.count_nonzero(space.has_kink))
        return BlockSolution(
            self.model.layout, theta, z, certificate, self.iterations, intercept=intercept, undecided=later
        )

    def doubt(self, answer: BlockSolution) -> Doubt:
        space = self.space
        self.unsure, radius = doubtful(space) if space.has_kink.any() else (space.has_kink, 0.0)
        return Doubt(int(np.count_nonzero(self.unsure)), radius)

    def finish(self, answer: BlockSolution) -> BlockSolution:
        self.extra += 1
        self.advance()
        return self.certify(None)

    def patience(self, record_at: int, records: int) -> float:
        # Far from the solution the bound may stand still while the objective falls.
        return PATIENCE + max(self.fell_at - record_at, 0)


def workspace_for(model: Model, job: Job, is_path: bool = False) -> Workspace:
    """That of the last fit on a path, if only the penalty has changed since."""
    regression, memory = model.generator, {} if job.memory is None else job.memory
    assert isinstance(regression, Regression)
    if (space := memory.get("regression")) is None or not space.serves(regression):
        space = memory["regression"] = Workspace(model, regression, None, is_path or job.memory is not None)
    return space


def start(problem: Subproblem, job: Job) -> ProximalNewton:
    return started(problem.model_on(problem.layout), job)


def started(model: Model, job: Job) -> ProximalNewton:
    assert isinstance(model.generator, Regression)
    return ProximalNewton(model, model.generator, workspace_for(model, job), job)


def recount(again: Callable[[Job], ProximalNewton | None], theta: Nonzeros) -> int:
    """The coefficients whose sign in `theta` is not proved to be the solution's. It solves `again`."""
    iterate = again(job := Job(RECOUNT_TOL, decides=True))
    if iterate is None or (found := converge(iterate, job.tol, job.exhausted)[0]) is None:
        return len(theta.values)
    space, size = iterate.space, iterate.model.layout.size
    decide(iterate, found, iterate.doubt, job, size)
    signs, last = np.zeros(size), space.answer()[0]
    signs[theta.positions] = np.sign(theta.values)
    signs[last.positions] -= np.sign(last.values)
    differs = (space.coefficients.spread(signs, 0.0, 0.0) != 0) & space.has_kink
    return int(np.count_nonzero(iterate.unsure | differs))
