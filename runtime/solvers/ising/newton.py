"""The solver for ising(theta, m) with a product of intervals: proximal Newton on exact moments."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cse.runtime.core.advice import Unbounded
from cse.runtime.core.arrays import SLACK, Array, Values, ratio
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import ROUNDINGS, BlockSolution, Certificate
from cse.runtime.sets.intervals import Intervals
from cse.runtime.solvers.deciding import decide
from cse.runtime.solvers.drive import converge
from cse.runtime.solvers.ising.doubt import count_later, doubt_at
from cse.runtime.solvers.ising.groups import BlockGroup
from cse.runtime.solvers.ising.likelihood import Likelihood, NewtonStep
from cse.runtime.solvers.ising.model import VARIANCE_SLACK, Ising
from cse.runtime.solvers.protocols import Doubt, Iterate, Subproblem

# The dual bound is computed once a step lowers the objective by less than this for each variable.
NEAR = 1e-3
# After this many steps with no curvature, to rounding, the solver checks whether a fit exists.
FLAT_STEPS = 10
# The least share of x that advice asks the penalty to cover.
LEAST_SHRINKAGE = 0.01


def start(problem: Subproblem, job: Job) -> BlockSolution:
    x, model = problem.read()
    ising, intervals = model.generator, model.support
    assert isinstance(ising, Ising) and isinstance(intervals, Intervals)
    ising.require_varying(job.name)
    batch = IsingBatch(x, ising, intervals.bounds, job, np.zeros(len(x)), intervals.project(x))
    batch.fill_diagonal()
    newtons = [Newton(batch, group) for group in ising.groups]
    stops = [converge(newton, job.tol, job.exhausted)[1] for newton in newtons]
    is_due = job.decides and not any(stops)
    count = sum(decide(each, each, each.doubt, job, len(x))[1] for each in newtons if is_due)
    later = partial(
        count_later, [(each.group.states.bits, each.point.weights, *each.posed) for each in newtons]
    )
    certificate = sum((newton.certificate for newton in newtons[1:]), newtons[0].certificate)
    if stop := next(filter(None, stops), None):  # the fields are not yet the best for these couplings
        objective = ising.value(batch.theta) - float(x @ batch.theta) + intervals.value(batch.theta)
        gain = certificate.objective - objective
        certificate = replace(certificate, objective=objective, gap=certificate.gap - gain)
    iterations = max(newton.iterations for newton in newtons)
    return BlockSolution(
        model.layout,
        batch.theta,
        batch.z,
        certificate,
        iterations,
        stop,
        undecided=count if is_due else later,
    )


@dataclass(frozen=True)
class IsingBatch:
    """The problem on some blocks. `theta` and `z` are filled in group by group."""

    x: Array
    ising: Ising
    bounds: tuple[Values, Values]
    job: Job
    theta: Array
    z: Array

    def fill_diagonal(self) -> None:
        """The objective is linear there, so theta is 0 or the problem is unbounded."""
        ising, diagonal = self.ising, self.ising.layout.diagonal
        needed = self.x[diagonal.positions] - ising.variances
        z = np.clip(needed, *(b[diagonal.positions] if np.ndim(b) else b for b in self.bounds))
        for k in np.flatnonzero(np.abs(z - needed) > VARIANCE_SLACK)[:1]:
            message = (
                f"the problem is unbounded, as the data are not spins: x gives variable "
                f"{self.job.name(ising.members[k])} the variance {self.x[diagonal.positions[k]]:.12g}, but a "
                f"variable that is -1 or +1 with mean {ising.means[k]:.12g} has {ising.variances[k]:.12g}. "
                "Pass two-valued samples, or their covariance (divisor n) with their means."
            )
            raise Unbounded(message, diagonal, needed)
        self.z[diagonal.positions] = z

    def likelihood(self, group: BlockGroup) -> Likelihood:
        """Refuses at once a pair that is on the boundary by itself, which is the usual way to have no fit."""
        lower, upper = (group.rows(group.read(bound)) for bound in self.bounds)
        target = group.target(group.read(self.x))
        first, second = group.means[:, group.first], group.means[:, group.second]
        too_alike = (target - upper)[:, : group.pairs] >= 1 - np.abs(first - second) - SLACK
        too_unlike = (target - lower)[:, : group.pairs] <= np.abs(first + second) - 1 + SLACK
        for block, pair in np.argwhere(too_alike | too_unlike)[:1]:
            names = self._names(group.members[block, [group.second[pair], group.first[pair]]])
            raise self._unbounded(
                group, block, f"variables {names} never take one of their four joint values"
            )
        return Likelihood(group.states, target, lower, upper)

    def diverged(self, group: BlockGroup, block: int, direction: Array) -> Unbounded:
        speeds = np.abs(direction[: group.pairs])
        growing = speeds >= 0.3 * speeds.max(initial=0.0)
        names = self._names(group.members[block, np.union1d(group.first[growing], group.second[growing])])
        return self._unbounded(group, block, f"some joint values of variables {names} can never occur")

    def _unbounded(self, group: BlockGroup, block: int, cause: str) -> Unbounded:
        """Shrinking x toward independence leads inside, so ask for twice what the set allows."""
        message = (
            f"the Ising model has no fit: {cause}. To rounding, no distribution that gives every state a "
            "positive probability has moments within the penalty's reach of x, so the couplings diverge."
        )
        positions = group.below[block]
        x = self.x[positions]
        allowed = ratio(np.clip(x, *(group.read(bound)[block] for bound in self.bounds)), x)[x != 0]
        share = allowed.min(initial=1.0)
        if share >= 1:
            return Unbounded(message)
        return Unbounded(
            message, self.ising.layout.select(positions), x * np.clip(2 * share, LEAST_SHRINKAGE, 1)
        )

    def _names(self, variables: Array) -> str:
        return ", ".join(map(self.job.name, variables))


class Newton(Iterate["Newton"]):
    """On the blocks of one size. It is its own answer, and writes theta and z to the batch.

    No gap is finite until a positive tilt, or room in the intervals, shows that a fit exists.
    """

    usual_limit = 200

    def __init__(self, batch: IsingBatch, group: BlockGroup) -> None:
        self.batch, self.group, self.likelihood = batch, group, batch.likelihood(group)
        self.posed = self.likelihood.target, self.likelihood.lower, self.likelihood.upper
        self.blocks, self.size = group.means.shape
        self.point, self.bound = group.independent(), np.full(self.blocks, -np.inf)
        self.z = group.rows(batch.z[group.below])
        self.flat_steps, self.exists = np.zeros(self.blocks, int), np.zeros(self.blocks, bool)

    def advance(self) -> float:
        """The largest gap of a block, beyond rounding."""
        self.iterations += 1
        step = self.likelihood.step(self.point)
        if step.decrease.min() <= NEAR * self.size:
            found = self.likelihood.entropy_bound(self.point, step, self.exists)
            self.z[found > self.bound] = step.z[found > self.bound]
            self.bound = np.maximum(self.bound, found)
        self.flat_steps += step.variance < SLACK * np.vecdot(step.change, step.change)
        self.point = self.likelihood.advance(self.point, step)
        terms = self.likelihood.terms(self.point)
        self.objective, self.sizes = terms.sum(axis=0), np.abs(terms).sum(axis=0)
        gaps = self.objective - self.bound
        if not np.isfinite(gaps).all():
            self._require_fit(step)
            return np.inf
        return float(gaps.max(where=gaps > ROUNDINGS * self.sizes, initial=0.0)) / self.size

    def _require_fit(self, step: NewtonStep) -> None:
        """A fit cannot exist if the entropy is negative, and may not if steps gain nothing or are flat."""
        job, is_negative = self.batch.job, self.objective + self.group.constant < 0
        is_idle = (step.decrease < SLACK) | (self.flat_steps >= FLAT_STEPS)
        is_lost = (is_negative | is_idle) & np.isinf(self.bound)
        if (is_lost & ~self.exists & ~is_negative).any():
            self.exists |= self.likelihood.has_room(self.point, self.group.pairs, lambda: job.is_over)
        for block in np.flatnonzero(is_lost & ~self.exists & (is_negative | (not job.is_over)))[:1]:
            raise self.batch.diverged(self.group, block, step.change[block])

    def certify(self, stop: str | None) -> "Newton":
        self.group.write(self.batch.theta, self.point.weights / 2)
        self.group.write(self.batch.z, self.z)
        gap, variables = float(np.maximum(self.objective - self.bound, 0.0).sum()), self.blocks * self.size
        certificate = Certificate(float(self.objective.sum()), gap, variables, float(self.sizes.sum()))
        self.certificate = certificate.shifted(self.blocks * self.group.constant)
        return self

    def doubt(self, answer: "Newton") -> Doubt:
        return doubt_at(self.point, *self.posed)

    def finish(self, answer: "Newton") -> "Newton":
        self.advance()
        return self.certify(None)
