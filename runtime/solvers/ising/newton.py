"""The solver for ising(theta, m) with a product of intervals: proximal Newton on exact moments."""

from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from cse.runtime.core.advice import Unbounded
from cse.runtime.core.arrays import SLACK, Array, Values, ratio
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import ROUNDINGS, BlockSolution, Certificate
from cse.runtime.sets.intervals import Intervals
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.ising.groups import BlockGroup
from cse.runtime.solvers.ising.likelihood import Likelihood
from cse.runtime.solvers.ising.model import VARIANCE_SLACK, Ising

USUAL_LIMIT = 200
# Steps that gain less than this for each variable are worth trying as certificates.
NEAR = 1e-3
# This many steps along which the model has no curvature, to rounding, are running away.
FLAT_STEPS = 10
# The least share of x that advice asks the penalty to cover.
LEAST_SHRINKAGE = 0.01


def solve(x: Array, model: Model, job: Job) -> BlockSolution:
    ising, intervals = model.generator, model.support
    assert isinstance(ising, Ising) and isinstance(intervals, Intervals)
    ising.require_varying(job.name)
    batch = IsingBatch(x, ising, intervals.bounds, job, np.zeros(len(x)), intervals.project(x))
    batch.fill_diagonal()
    likelihoods = [batch.likelihood(group) for group in ising.groups]
    certificates, iterations, stops = zip(*map(batch.fit, ising.groups, likelihoods))
    certificate = sum(certificates[1:], certificates[0])
    if stop := next(filter(None, stops), None):  # the fields are not yet the best for these couplings
        objective = ising.value(batch.theta) - float(x @ batch.theta) + intervals.value(batch.theta)
        gain = certificate.objective - objective
        certificate = replace(certificate, objective=objective, gap=certificate.gap - gain)
    return BlockSolution(model.layout, batch.theta, batch.z, certificate, max(iterations), stop)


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

    def fit(self, group: BlockGroup, likelihood: Likelihood) -> tuple[Certificate, int, str | None]:
        """No gap is finite until a positive tilt, or room in the intervals, shows that a fit exists."""
        blocks, size = group.means.shape
        point, bound = group.independent(), np.full(blocks, -np.inf)
        z = group.rows(self.z[group.below])
        flat_steps, exists, stop = np.zeros(blocks, int), np.zeros(blocks, bool), None
        for iteration in count(1):
            step = likelihood.step(point)
            if step.decrease.min() <= NEAR * size:
                found = likelihood.entropy_bound(point, step, exists)
                z[found > bound] = step.z[found > bound]
                bound = np.maximum(bound, found)
            flat_steps += step.variance < SLACK * np.vecdot(step.change, step.change)
            point = likelihood.advance(point, step)
            terms = likelihood.terms(point)
            objective, sizes = terms.sum(axis=0), np.abs(terms).sum(axis=0)
            if (objective - bound <= np.maximum(self.job.tol * size, ROUNDINGS * sizes)).all():
                break
            # No entropy is negative. And a step that gains nothing, yet empties a state, runs along a face.
            is_negative = objective + group.constant < 0
            is_lost = (is_negative | (step.decrease < SLACK) | (flat_steps >= FLAT_STEPS)) & np.isinf(bound)
            if (is_lost & ~exists & ~is_negative).any():
                exists |= likelihood.has_room(point, group.pairs, lambda: self.job.is_over)
            for block in np.flatnonzero(is_lost & ~exists & (is_negative | (not self.job.is_over)))[:1]:
                raise self._diverged(group, block, step.change[block])
            if stop := self.job.exhausted(iteration, USUAL_LIMIT):
                break
        group.write(self.theta, point.weights / 2)
        group.write(self.z, z)
        gap = float(np.maximum(objective - bound, 0.0).sum())
        certificate = Certificate(float(objective.sum()), gap, blocks * size, float(sizes.sum()))
        return certificate.shifted(blocks * group.constant), iteration, stop

    def _diverged(self, group: BlockGroup, block: int, direction: Array) -> Unbounded:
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
