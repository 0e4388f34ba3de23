"""Rays along which smooth losses fall without end. Each is checked, so a poor guess only costs time."""

from functools import partial

import numpy as np
import scipy.linalg
import scipy.sparse

from cse.runtime.core.arrays import SLACK, Array, Values, largest
from cse.runtime.core.problem import Job
from cse.runtime.generators.smooth import Smooth
from cse.runtime.linear.iterative import Map, conjugate_gradients
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.divergence import FALLS, falls_without_end, unbounded

# theta is tested as a ray each time that it has grown by this factor.
GROWTH = 100.0
CONJUGATE_STEPS = 500
# What is left of a guess below this share of its size is not worth a test.
FAINT = 1e-3
# Rays are followed from 0, so an entry that stays put is moved this far into its logarithm's domain.
OFF_POLE = 1e-100


class Rays:
    def __init__(self, x: Array, model: Model, job: Job) -> None:
        assert isinstance(model.generator, Smooth)
        self.x, self.smooth, self.model, self.job = x, model.generator, model, job
        self.tested = np.inf
        # The sign of each entry that has a term `-log|t|`, if the solver knows it, and 0 for the others.
        self.poles = np.zeros(len(x), int)

    def require_bounded(self, theta: Array, is_due: bool = False) -> None:
        """If it `is_due` or has grown, try theta as a ray, and then its part that moves no product."""
        size = largest(theta)
        self.tested = min(self.tested, size or np.inf)
        if np.all(self.smooth.ridge) or not 0 < size < np.inf or not (is_due or size > GROWTH * self.tested):
            return
        self.tested = size
        self._test(theta)
        matrix, guesses = theta.reshape(self.model.layout.space[0], -1), [theta]
        if matrix.shape[1] > 1 and not self.model.mirrored:  # one column may run away alone
            is_fastest = np.arange(matrix.shape[1]) == np.abs(matrix).max(axis=0).argmax()
            guesses.insert(0, (matrix * is_fastest).ravel())
        for guess in guesses:
            if project := self._projector(guess):
                self._test_null_space(guess, project)

    def search(self, pulls: Array, unabsorbed: Map, steps: int) -> None:
        """Move the `pulls` by slopes of the losses, to leave the least that the other terms cannot absorb.

        What is still left is the steepest ray. Unlike the fit, this accelerated descent is well conditioned.
        """
        if np.all(self.smooth.ridge) or not (project := self._projector(np.ones(len(pulls)))):
            return
        earlier, run, first = pulls, 0, largest(unabsorbed(pulls))
        for _ in range(steps):
            origin = pulls + run / (run + 3) * (pulls - earlier)
            if largest(left := unabsorbed(origin)) <= FAINT * first or self.job.is_over:
                return
            earlier, pulls = pulls, origin - project(left) / len(self.smooth.losses)
            run = 0 if left @ (pulls - earlier) > 0 else run + 1
        self._test_null_space(unabsorbed(pulls), project)

    def _test(self, direction: Array) -> None:
        has_logarithm = largest(direction * self.poles) > FAINT * largest(direction)
        direction = direction + OFF_POLE * largest(direction) * self.poles
        if falls_without_end(self.x, self.model, direction, has_logarithm):
            raise unbounded(self.x, self.model, self.job, direction, FALLS)

    def _test_null_space(self, guess: Array, project: Map) -> None:
        """Test what of the guess moves no product: on all entries, then on its nonzeros alone."""
        for kept in (np.True_, guess != 0):
            apply = partial(_restricted, project, kept)
            direction = guess - conjugate_gradients(apply, np.copy, apply(guess), 1e-15, CONJUGATE_STEPS)
            if not (size := largest(direction)) > FAINT * largest(guess):
                return
            self._test(np.where(np.abs(direction) > SLACK * size, direction, 0.0))
            if not direction[guess == 0].any():
                return

    def _projector(self, theta: Array) -> Map | None:
        """The sum of the projections on the row space of each product, among the nonzero rows of theta."""
        smooth, direction = self.smooth, theta.reshape(self.model.layout.space[0], -1)
        used, bases = np.flatnonzero(direction.any(axis=1)), []
        for loss in smooth.losses:
            if scipy.sparse.issparse(loss.left):
                return None
            left = loss.left[:, used] * loss.design.unscaled(np.ones(len(direction)))[used]
            right = None if loss.right is None else scipy.linalg.orth(loss.right)
            bases.append((scipy.linalg.orth(left.T), right))

        def project(values: Array) -> Array:
            rows, total = values.reshape(direction.shape)[used], np.zeros(direction.shape)
            for left, right in bases:
                part = left.T @ rows
                total[used] += left @ (part if right is None else part @ right @ right.T)
            return smooth.symmetrised(total)

        return project


def _restricted(project: Map, kept: Values, values: Array) -> Array:
    return kept * project(kept * values)
