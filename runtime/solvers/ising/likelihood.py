"""Proximal Newton steps on penalised likelihoods, and the dual bound that each step yields."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cse.runtime.core.arrays import EPSILON, SLACK, Array, Values
from cse.runtime.parallel.threads import interruptibly
from cse.runtime.solvers.ising import quadratic
from cse.runtime.solvers.ising.states import SpinMoments, States

# Just above the rounding error of a covariance matrix, so that it can be factorised.
RIDGE = 2e-14
# A tilt may take this share of any state's probability. On the boundary it must take all of some.
DEEPEST_TILT = 0.5
# (1 + e) log(1 + e) <= e + DIVERGENCE * e^2 for all e >= -DEEPEST_TILT.
DIVERGENCE = 0.62
# A first trial changes no weight by more than this, or than the largest weight.
REACH = 2.0
HALVINGS = 40
SUFFICIENT_DECREASE = 0.1
SMOOTH_STEPS = 500
# With so many spins one subproblem can take a second.
SLOW_BITS = 19
# A search for room narrows each interval by this much at most, and takes so many steps.
MARGIN, ROOM_STEPS = 1e-9, 30


@dataclass(frozen=True)
class NewtonStep:
    """A Newton step, with its multiplier `z` in the intervals.

    To first order it lowers the objective by `decrease` and moves the model's moments by `shift`.
    """

    change: Array
    z: Array
    decrease: Array
    shift: Array

    @property
    def variance(self) -> Array:
        """Of the change in energy, under the model."""
        return np.vecdot(self.change, self.shift)


@dataclass(frozen=True)
class Likelihood:
    """`log Z(w) - target @ w + h(w - centre) + stiffness @ (w - centre)^2 / 2`, a row for each model.

    h is the support function of the intervals from `lower` to `upper`.
    """

    states: States
    target: Array
    lower: Array
    upper: Array
    centre: Values = 0.0
    stiffness: Values = 0.0

    def terms(self, point: SpinMoments) -> Array:
        offset = point.weights - self.centre
        penalty = self._support(offset) + np.vecdot(self.stiffness * offset, offset) / 2
        return np.array([point.log_partition, -np.vecdot(self.target, point.weights), penalty])

    def step(self, point: SpinMoments, damping: Values = 0.0) -> NewtonStep:
        offset = point.weights - self.centre
        gradient = point.mean - self.target + self.stiffness * offset
        hessian = point.covariance.copy()
        np.einsum("bii->bi", hessian)[...] += self.stiffness + damping + RIDGE
        slope, moved = gradient.copy(), offset.copy()
        subproblem = hessian, slope, self.lower, self.upper, moved
        if self.states.bits < SLOW_BITS:
            quadratic.minimise(*subproblem)
        else:
            interruptibly(quadratic.minimise, *subproblem)
        change, z = moved - offset, np.clip(-slope, self.lower, self.upper)
        z = self._bounds_met(moved, z)
        # Entry by entry the penalty's change is z * change + slack, in which nothing large cancels.
        slack = (self._bounds_met(offset, z) - z) * offset
        decrease = (slack - (gradient + z) * change).sum(axis=1)
        return NewtonStep(change, z, decrease, np.vecdot(point.covariance, change[:, None, :]))

    def advance(self, point: SpinMoments, step: NewtonStep) -> SpinMoments:
        """Backtrack until every objective falls, to rounding."""
        terms = self.terms(point)
        ceiling = terms.sum(axis=0) + 16 * EPSILON * (np.abs(terms).sum(axis=0) + _sizes(point.weights))
        reach = np.abs(point.weights).max(axis=1, initial=REACH)
        length = reach / np.maximum(np.abs(step.change).max(axis=1), reach)
        for _ in range(HALVINGS):
            trial = self.states.moments(point.weights + length[:, None] * step.change)
            fell = self.terms(trial).sum(axis=0) <= ceiling - SUFFICIENT_DECREASE * length * step.decrease
            if fell.all():
                return trial
            length[~fell] /= 2
        return self.states.moments(point.weights + (fell * length)[:, None] * step.change)

    def minimiser(self, point: SpinMoments) -> SpinMoments:
        """To rounding, when one is known to exist and each interval is a point or the whole line."""
        is_free = self.lower == self.upper
        for _ in range(SMOOTH_STEPS):
            gradient = point.mean - self.target + self.stiffness * (point.weights - self.centre)
            error = np.abs(gradient * is_free).max(axis=1, keepdims=True)
            if error.max() <= 8 * EPSILON:
                break
            # Far away a few states hold all the mass and the Hessian is singular.
            step = self.step(point, damping=error / (100 + _sizes(point.weights)[:, None]))
            point = self.advance(point, step)
            if step.decrease.max() <= EPSILON:
                break
        return point

    def entropy_bound(self, point: SpinMoments, step: NewtonStep, exists: Values = False) -> Array:
        """At most the entropy of a positive distribution with moments `target - z`, or -inf if none is found.

        It is the model q tilted to q' = q (1 + change @ (T - E T)), where T is the pair products. The entropy
        of q' is its cross-entropy with q less their divergence, which the variance of the tilt bounds.
        Where a solution is known to exist, a tilt of negligible variance may be cut off where it is too deep.
        """
        moments = self.target - step.z
        is_valid = np.abs(point.mean + step.shift - moments).max(axis=1) <= SLACK
        average = np.vecdot(step.change, point.mean)
        depth = average + _sizes(step.change)
        if (is_valid & (depth > DEEPEST_TILT)).any():
            depth = average + self.states.highest_energy(-step.change)
        cross_entropy = point.log_partition - np.vecdot(point.weights, moments)
        bound = cross_entropy - DIVERGENCE * step.variance
        # Cutting moves no moment by more than the variance.
        cut = np.where(
            exists & (step.variance <= SLACK), bound - step.variance * _sizes(point.weights), -np.inf
        )
        return np.where(is_valid, np.where(depth <= DEEPEST_TILT, bound, cut), -np.inf)

    def has_room(self, point: SpinMoments, pairs: int, is_over: Callable[[], bool]) -> Array:
        """Whether some model's pairs lie strictly inside their intervals. Then a solution exists.

        A little of the independent model, which gives every state some probability, can be mixed in.
        """
        margin = np.minimum((self.upper - self.lower) / 4, MARGIN)
        narrow = replace(self, lower=self.lower + margin, upper=self.upper - margin)
        is_wide, found = (margin[:, :pairs] > 2 * SLACK).all(axis=1), np.zeros(len(margin), bool)
        for _ in range(ROOM_STEPS):
            if (found == is_wide).all() or is_over():
                break
            point = narrow.advance(point, narrow.step(point))
            z = self.target - point.mean
            miss = np.abs(z - np.clip(z, narrow.lower, narrow.upper))
            found |= is_wide & (miss <= np.maximum(margin / 2, SLACK)).all(axis=1)
        return found

    def _bounds_met(self, offset: Array, at_zero: Values) -> Array:
        return np.where(offset > 0, self.upper, np.where(offset < 0, self.lower, at_zero))

    def _support(self, offset: Array) -> Array:
        return np.vecdot(self._bounds_met(offset, 0.0), offset)


def _sizes(rows: Array) -> Array:
    return np.abs(rows).sum(axis=1)
