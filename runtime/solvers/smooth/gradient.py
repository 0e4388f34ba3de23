"""Accelerated proximal gradient (Beck and Teboulle, 2009), restarted as by O'Donoghue and Candès (2015)."""

import math

import numpy as np

from cse.runtime.core.arrays import EPSILON, Array, largest
from cse.runtime.core.convex import ConvexSet
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import BlockSolution
from cse.runtime.generators.smooth import VANISHED, Evaluation
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.divergence import UNATTAINED, unbounded
from cse.runtime.solvers.protocols import Iterate, ModelBuilder, Restart, Subproblem
from cse.runtime.solvers.smooth.duality import SmoothCertifier, Subgradients, read

# The step grows by this factor until it fails, so it follows the curvature on the face that theta is on.
LONGER, TRIALS = 1.1, 60
# Rows that keep less than this share of their curvature may be running away.
LEVELLED = 1e-6


def start(build: ModelBuilder, problem: Subproblem, job: Job) -> "ProximalGradient":
    return ProximalGradient(*read(build, problem), job)


class ProximalGradient(Iterate[BlockSolution]):
    """Products are linear in theta, so a step takes one product and one adjoint."""

    @np.errstate(all="ignore")
    def __init__(self, x: Array, model: Model, job: Job) -> None:
        self.model, self.job, self.certifier = model, job, SmoothCertifier(x, model, job)
        self.smooth, self.x, self.penalty = self.certifier.smooth, self.certifier.x, model.penalty(job)
        self.kept = job.recalled("proximal gradient", model.layout)
        self._require_intercept()
        lengths = [largest(loss.lengths) for loss in self.smooth.losses]
        self.at_zero = self.smooth.at(self.smooth.images(np.zeros(len(x))))
        bend = sum(length**2 * point.curvature.mean() for length, point in zip(lengths, self.at_zero))
        bend += largest(self.smooth.ridge)
        first = np.zeros(len(x)), 1 / bend if 0 < bend < np.inf else 1.0
        self.theta, self.step = self.kept.get("start", first)
        self.images, self.taken = self.smooth.images(self.theta), self.step
        self.earlier, self.momentum, self.marks = (self.theta, self.images), 1.0, [self.theta] * 2

    def _require_intercept(self) -> None:
        """The regression solver's set-up refuses an intercept that grows without end."""
        loss = self.smooth.losses[0]
        if loss.design.has_intercept and not loss.regression.loss.is_quadratic and "start" not in self.kept:
            from cse.runtime.solvers.regression.workspace import Workspace

            Workspace(
                Model(self.model.layout, self.smooth, ConvexSet(), "deviance"), loss.regression, None, False
            )

    @np.errstate(all="ignore")
    def advance(self) -> float:
        smooth, (before, earlier) = self.smooth, self.earlier
        self.iterations += 1
        momentum = (1 + math.sqrt(1 + 4 * self.momentum**2)) / 2
        reach = (self.momentum - 1) / momentum
        origin = self.theta + reach * (self.theta - before)
        points = smooth.at([now + reach * (now - was) for now, was in zip(self.images, earlier)])
        pull = self.x - smooth.gradient(points) - smooth.ridge * origin
        if not np.isfinite(pull).all():
            return np.nan
        for _ in range(TRIALS):
            theta, self.taken = self.penalty.prox(origin + self.step * pull, self.step), self.step
            move, images = theta - origin, smooth.images(theta)
            length, reached = float(move @ move), smooth.at(images)
            bend = _bend(points, reached) + float(move @ (smooth.ridge * move))
            if self.step * bend <= length or largest(move) <= 8 * EPSILON * largest(theta):
                break
            self.step = min(max(0.8 * length / bend, self.step / 10), self.step / 1.5)
        else:
            return np.nan
        self.momentum = 1.0 if move @ (theta - self.theta) < 0 else momentum
        self.earlier, self.theta, self.images = (self.theta, self.images), theta, images
        self.residual = math.sqrt(length) / self.step
        self.step *= LONGER if self.step * bend < 0.7 * length else 1.0
        if not self.iterations & (self.iterations - 1):
            self.marks = [self.marks[1], theta]
        self.certifier.rays.require_bounded(theta)
        if any(now.total < VANISHED * first.total for now, first in zip(reached, self.at_zero)):
            return np.nan
        # The gap is seldom below the miss times theta, and the objective has about the size of these terms.
        size = sum(point.terms for point in reached) + abs(float(pull @ theta)) + abs(float(self.x @ theta))
        return 0.3 * float(np.abs(move) @ np.abs(theta)) / self.taken / (size or 1.0)

    def patience(self, record_at: int, records: int) -> float:
        return 500 + record_at / 2

    def wait(self) -> int:
        return min(4 + self.iterations // 16, 50)

    @np.errstate(all="ignore")
    def certify(self, stop: str | None) -> BlockSolution:
        penalty = self.penalty
        if not penalty.multipliers:
            penalty.prox(self.theta, self.step)
        size = largest(self.x) + largest(self.theta) / self.taken
        z = penalty.feasible_dual(self.x)
        slopes = Subgradients(z if z is None else self.model.symmetrised(z), *penalty.extra_slopes(size))
        theta = self.model.symmetrised(penalty.sparsest())
        answer = self.certifier.certify(theta, slopes, self.iterations, 64 * EPSILON * size)
        if (is_close := answer.certificate.meets(self.job.tol)) or stop:
            self._require_attained(theta)
        if is_close:
            self.kept["start"] = theta, self.taken
        elif stop:
            self.certifier.rays.require_bounded(theta, is_due=True)
        return answer

    def _require_attained(self, theta: Array) -> None:
        """A gap also closes on an infimum that no theta reaches, as with separable classes.

        Rows then keep losing their curvature, and the objective stays as low far along theta's way.
        """
        smooth, direction = self.smooth, theta - self.marks[0]
        stages = zip(smooth.at(self.images), smooth.at(smooth.images(self.marks[0])), self.at_zero)
        curvatures = ([point.curvature for point in points] for points in stages)
        if not any(
            np.any((now > 0) & (now < np.minimum(was / 1.5, LEVELLED * first)))
            for now, was, first in curvatures
        ):
            return
        nothing = Subgradients(None, 0.0, 0.0)
        here, beyond = (
            self.certifier.certify(theta + k * direction, nothing, 0).certificate for k in (0, 10)
        )
        if beyond.objective <= here.objective + 1e-9 * abs(here.scale):
            raise unbounded(self.x, self.model, self.job, direction, UNATTAINED)

    def restart(self, last: BlockSolution) -> Restart | None:
        point = last.theta + self.taken * last.z
        return Restart(point, self.taken) if np.isfinite(point).all() else None


def _bend(origins: list[Evaluation], ends: list[Evaluation]) -> float:
    """The move times the change in the gradient. Unlike a change in value, it keeps its digits."""
    total = sum(np.vdot(end.slope - origin.slope, end.eta - origin.eta) for origin, end in zip(origins, ends))
    return float(total) if np.isfinite(total + sum(end.value for end in ends)) else np.inf
