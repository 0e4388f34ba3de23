"""ADMM on `theta = sum of shares`: each step takes one prox of the generator and one of every set.

The shares take turns, with Anderson acceleration. That is quick, but with more than two blocks it is not
sure to converge. So if it stalls they all move at once, which is (Boyd et al., 2011, section 7.3).
"""

import copy
from dataclasses import replace

import numpy as np
from numpy.linalg import norm

from cse.runtime.core.arrays import EPSILON, SLACK, Array, largest
from cse.runtime.core.convex import FAR
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import BlockSolution
from cse.runtime.generators.constraints import Inside
from cse.runtime.generators.entrywise import Entrywise
from cse.runtime.generators.formula import Kinked, Quadratic
from cse.runtime.inputs.stored import require_squares
from cse.runtime.sets.intersections import MatrixSet, in_theta
from cse.runtime.sets.spectral import FollowedIntervals, SpectralIntervals
from cse.runtime.solvers.anderson import Anderson
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.drive import PROGRESS
from cse.runtime.solvers.parts.shares import Forecast, Members, Split
from cse.runtime.solvers.protocols import Restart, Subproblem
from cse.runtime.solvers.splitting import Splitting, StepTuner

# A prox that follows a few vectors may be wrong by this share of the last residual.
INEXACT = 0.1
# Iterations before the first look for a runaway, and without progress before the shares move at once.
FIRST_LOOK, PATIENCE = 60, 300
# The step stays while the shares move between so many times as far as step * z does.
LEAST_RATIO, MOST_RATIO = 0.6, 8.0
SETTLING_STEPS, SETTLING_ROUND = 400, 10


def start(problem: Subproblem, job: Job) -> "Alternating":
    return Alternating(*problem.read(), job, problem.restart)


class Alternating(Splitting):
    """The rows of its state are the `free` shares, the last share plus step * z, and one for each extra term.

    If all shares are free, the row after them is step * z alone.
    """

    def __init__(self, x: Array, model: Model, job: Job, restart: Restart | None) -> None:
        require_squares(max(largest(x), 1.0))
        self.x, self.model, self.job, self.members = x, model, job, Members(model)
        for term in (model.support, *model.extras):
            term.stop_when(lambda: job.is_over)
        self.kept = job.recalled("alternating", model.layout)
        self.sets = [FollowedIntervals.of(each) for each in self.members.sets]
        self.followed = [each for each in self.sets if isinstance(each, FollowedIntervals)]
        self.free, self.at_once = len(self.sets) - (not isinstance(self.sets[-1], MatrixSet)), False
        rows, warm = self.free + 1 + len(model.extras), self.kept.pop("start", None)
        if warm and len(warm[0]) == rows and not restart:
            self.state, self.step = warm
        else:
            point, self.step, *_ = restart or _first_guess(x, self.members)
            shares = self.members.at(restart)[: self.free]
            last = point - sum(map(in_theta, self.sets, shares))
            self.state = np.array([*shares, last, *[point] * len(model.extras)])
        self.tuner = StepTuner(x, self.step)
        self.forecast = Forecast(0.03 if model.generator.unattained_edge else 1.0)
        self.best: BlockSolution | None = None
        self.change, self.record, self.record_at = np.inf, np.inf, 0
        self.look_at, self.tune_at, self.settle_by = FIRST_LOOK, 3, np.inf

    def advance(self) -> float:
        if self.iterations:
            self._move_state()
        self.iterations += 1
        self._take_turns()
        if self.iterations == 1:
            self.accelerator = Anderson.sized_for(self.image)
        estimate = self.forecast.gap(self.change / (float(norm(self.image)) or 1.0))
        if self.iterations < self.look_at:
            return estimate
        self.look_at += self.look_at // 2  # only a certificate shows a runaway
        return 0.0

    def _take_turns(self) -> None:
        state, step, free, extras = self.state, self.step, self.free, self.model.extras
        for each in self.followed:
            each.accuracy = INEXACT * self.change
        last = [each.prox(state[free], step) for each in self.sets[free:]]
        held = state[free] - last[0] if last else state[free]
        self.theta, self.multiplier = self.members.total([*state[:free], *last]), held / step
        self.points = [term.prox(row, step) for term, row in zip(extras, state[free + 1 :])]
        self.pulls = [row - point for row, point in zip(state[free + 1 :], self.points)]
        rest = held - self.theta
        self.reflected = step * self.x - rest
        if extras:
            self.reflected = (self.reflected + sum(self.points) - sum(self.pulls)) / (1 + len(extras))
        self.own = self.model.generator.prox(self.reflected, step / (1 + len(extras)))
        rest += self.own
        self.image = image = np.empty_like(state)
        count, shared = (free, rest / free) if self.at_once else (1, rest)
        for k, region in enumerate(self.sets[:free]):
            image[k] = region.prox(state[k] + shared, step / count)
            rest -= in_theta(region, image[k] - state[k])
        np.add(rest, last[0] if last else 0.0, out=image[free])
        for k, pull in enumerate(self.pulls):
            image[free + 1 + k] = self.own + pull
        self.shares, self.difference = [*image[:free], *last], (image - state).ravel()
        self.change = float(norm(self.difference))

    def _move_state(self) -> None:
        if self.change < PROGRESS * self.record:
            self.record, self.record_at = self.change, self.iterations
        if self.free and not self.at_once and self.iterations > 2 * self.record_at + PATIENCE:
            self.free, self.at_once = len(self.sets), True
            self._restart(self.step)
            self.accelerator = Anderson.sized_for(self.state)
        elif (factor := self._step_factor()) != 1:
            self._restart(factor * self.step)
        else:
            self._accelerate()

    def _accelerate(self) -> None:
        self.state = self.accelerator.next(self.image, self.difference)

    def _step_factor(self) -> float:
        """Where z drifts toward a bound while the shares stand still, a shorter step gets it there sooner."""
        if self.iterations < self.tune_at:
            self.marks = self.shares, self.multiplier
            return 1.0
        self.tune_at = self.iterations + 2 + self.iterations // 16
        moved = norm([norm(new - old) for new, old in zip(self.shares, self.marks[0])])
        turned = self.step * norm(self.multiplier - self.marks[1])
        if LEAST_RATIO * turned <= moved <= MOST_RATIO * turned or moved + turned <= 1e-13 * norm(self.state):
            return 1.0
        balance = np.sqrt(LEAST_RATIO * MOST_RATIO) * max(turned, EPSILON * moved)
        return float(np.clip((moved / balance) ** 0.8, 1 / 4, 4))

    def _restart(self, step: float) -> None:
        """From the last shares and multipliers, with another step."""
        last = step * self.multiplier + sum(self.shares[self.free :])
        others = (point + step / self.step * pull for point, pull in zip(self.points, self.pulls))
        self.state, self.step = np.array([*self.shares[: self.free], last, *others]), step
        self.accelerator.reset()

    def wait(self) -> int:
        return 1 + self.iterations // 16

    def _current(self) -> BlockSolution:
        members = self.members
        split = members.split(self.shares)
        is_exact = np.isfinite(split.terms[0])
        split = split if is_exact else members.absorbing(split, self.own)
        z, bound = self._dual_bound()
        answer = members.answer(self.x, split, z, bound, self._hidden_size(split.theta))
        if not self.forecast.learn(answer.certificate):
            for each in self.followed:
                each.reset()
        if members.names and not is_exact and answer.certificate.meets(self.job.tol):
            settled = members.answer(self.x, self._settled() or split, z, bound)
            # If that costs too much, go on for as long again.
            self.settle_by = min(self.settle_by, 2 * self.iterations)
            if settled.certificate.meets(self.job.tol) or self.iterations < self.settle_by:
                answer = settled
        return replace(answer, iterations=self.iterations)

    def _settled(self) -> Split | None:
        """Shares that are proxes, with exact zeros and rank, and whose sum meets the generator's constraints.

        The sum misses by step times the change in z, so the step is cut when that is slow to fall. Cutting
        it sooner would let in entries and vectors of the size of that miss.
        """
        trial, before = copy.copy(self), self.change
        trial.accelerator = Anderson.sized_for(self.state)
        for count in range(1, SETTLING_STEPS):
            if trial.change <= SLACK * norm(trial.theta):
                split = self.members.split(trial.shares)
                if np.isfinite(sum(split.terms)):
                    return split
            if self.job.is_over:
                break
            if count % SETTLING_ROUND == 0 and trial.change > 0.3 * before:
                trial._restart(trial.step / 4)
            else:
                trial._accelerate()
            trial._take_turns()
            before = before if count % SETTLING_ROUND else trial.change
        return None

    def _dual_bound(self) -> tuple[Array, float]:
        x, model, step, conjugates = self.x, self.model, self.step, 0.0
        for term, point, pull in zip(model.extras, self.points, self.pulls):
            x = x - pull / step
            conjugates += term.conjugate_at_slope(point, pull / step, largest(self.x))
        moved = self.reflected - self.own
        moved[np.abs(moved) <= 4 * EPSILON * np.abs(self.own)] = 0  # where the generator is flat
        slope = moved * ((1 + len(model.extras)) / step)
        z = self.multiplier
        # Shrinking z into a set costs a share of the whole objective, so in a hard problem project first.
        for region in self.members.sets[:-1] if self.iterations > FIRST_LOOK else ():
            z = region.project(z) if isinstance(region, SpectralIntervals) else z
        z, bound = self.members.dual_bound(x, z, self.own, slope)
        return z, bound - conjugates if np.isfinite(conjugates) and not self._is_drowned(z) else -np.inf


def _first_guess(x: Array, members: Members) -> tuple[Array, float]:
    """A generator with no curvature has no step of its own, so take the size of theta over that of z."""
    generator = members.model.generator
    formula = generator.formula if isinstance(generator, Entrywise) else None
    is_linear = isinstance(formula, Quadratic) and not (np.any(formula.a) or np.any(formula.c))
    if is_linear or isinstance(formula, Kinked) or isinstance(generator, Inside):
        centre = generator.prox(np.zeros(len(x)), FAR)
        for region in reversed(members.sets) if largest(centre) < np.sqrt(FAR) else ():
            if 0 < (cost := region.value(centre)) < np.inf:
                return np.zeros(len(x)), float(centre @ centre) / cost
    return generator.start(x)
