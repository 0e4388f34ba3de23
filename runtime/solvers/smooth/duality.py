"""The dual bound of smooth losses.

At theta, Fenchel's equality gives the conjugate of each term at its own slope. Those slopes and z add up to x
but for a *miss*, which something must take up: rounding, a ridge, or a quadratic of full rank. Otherwise all
the slopes shrink toward 0, whose bound is the terms' least values, until what they leave of x lies in C.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cse.runtime.core.arrays import SLACK, Array, Values, largest
from cse.runtime.core.convex import GeneratorTerm
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import BlockSolution, Certificate
from cse.runtime.generators.smooth import Evaluation, Smooth
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.protocols import ModelBuilder, Subproblem
from cse.runtime.solvers.smooth.rays import Rays

# The slopes shrink by the first of these multiples of the miss, as a share of z, that is enough.
SHRINKAGES = (1.5, 8.0, 60.0, 1e3, np.inf)


def read(build: ModelBuilder, problem: Subproblem) -> tuple[Array, Model]:
    """What the objective subtracts the product of theta with, and the model."""
    layout, model = problem.layout, build(problem.layout, problem.params)
    assert isinstance(model.generator, Smooth)
    return problem.source.take(layout) if model.generator.subtracts else np.zeros(layout.size), model


class Subgradients(NamedTuple):
    """A member of C, if one is known; and the sum of the extras' slopes, with that of their conjugates."""

    z: Array | None
    others: Values
    conjugates: float


class SmoothCertifier:
    def __init__(self, x: Array, model: Model, job: Job) -> None:
        assert isinstance(model.generator, Smooth)
        self.smooth, self.model, self.job = model.generator, model, job
        self.x = x - self.smooth.slope
        # The losses' conjugate exceeds its tangent by at most this function of the miss.
        self.excess: Callable[[Array], float] = lambda miss: np.inf
        self.rays = Rays(x, model, job)

    @cached_property
    def least(self) -> float:
        """The terms' least values. Those that are no `GeneratorTerm` are norms or constraints."""
        zero = np.zeros(len(self.x))
        conjugates = [term.conjugate(zero) for term in self.model.extras if isinstance(term, GeneratorTerm)]
        losses = sum(loss.least for loss in self.smooth.losses)
        return losses - sum(np.inf if each is None else each for each in conjugates)

    @cached_property
    def deviance(self) -> float:
        """That of the intercept alone, or 0 if it is not known."""
        smooth = self.smooth
        points = smooth.at(smooth.images(np.zeros(len(self.x))))
        deviance = sum(point.value - loss.least for loss, point in zip(smooth.losses, points))
        return deviance if deviance < np.inf else 0.0

    def scale(self, objective: float) -> float:
        return (self.model.scale == "deviance" and self.deviance) or objective

    def certify(
        self, theta: Array, slopes: Subgradients, iterations: int, noise: Values = 0.0, rate: float = np.inf
    ) -> BlockSolution:
        """`noise` is the rounding in the slopes. `rate` caps the slope of a function of a total."""
        smooth, model = self.smooth, self.model
        points = [loss.at(loss.image(theta), rate) for loss in smooth.losses]
        losses, gradient = sum(point.value for point in points), smooth.gradient(points)
        ridge, tangent = smooth.ridge * theta, losses
        if rate < np.inf and (outer := smooth.losses[0].outer):
            # The capped slope is a share of the true one, and the rest is 0, whose bound is the least value.
            share = min(rate / outer.slope(np.asarray(points[0].total)), 1.0)
            tangent = share * losses + (1 - share) * smooth.losses[0].least
        values = [losses, float(ridge @ theta) / 2, -float(self.x @ theta), model.support.value(theta)]
        values += [each.value(theta) for each in model.extras]
        objective, z, bound = sum(values), slopes.z, -np.inf
        if z is None:
            z = model.support.project(self.x - gradient - ridge - slopes.others)
        else:
            noise = noise + self._rounding(points) + SLACK * np.abs(ridge + slopes.others)
            miss = self.x - gradient - ridge - slopes.others - z
            bound = tangent - float(gradient @ theta) - slopes.conjugates
            if np.any(smooth.ridge):
                is_curved = np.broadcast_to(smooth.ridge > 0, miss.shape)
                taken = miss * (is_curved & (np.abs(miss) > noise))
                ridge, miss = ridge + taken, miss - taken
                bound -= float(ridge @ (ridge / np.where(is_curved, smooth.ridge, 1.0))) / 2
            z, bound = self._closed(theta, z, gradient + ridge + slopes.others, miss, noise, bound)
        terms = (
            sum(map(abs, values)) + sum(point.terms for point in points) + np.abs(gradient) @ np.abs(theta)
        )
        whole = float(objective + smooth.constant)
        certificate = Certificate(
            whole, float(objective - bound), self.scale(whole), terms if terms < np.inf else 0.0
        )
        return BlockSolution(model.layout, theta, z, certificate, iterations, intercept=points[0].intercept)

    def _rounding(self, points: list[Evaluation]) -> Array:
        """Of each entry of z."""
        own = sum(loss.rounding(point) for loss, point in zip(self.smooth.losses, points))
        return self.smooth.symmetrised(own) + SLACK * np.abs(self.x)

    def _closed(
        self, theta: Array, z: Array, slopes: Array, miss: Array, noise: Array, bound: float
    ) -> tuple[Array, float]:
        """A member of C and a true bound, from the `bound` that would hold with no miss."""
        support = self.model.support
        if (excess := 0.0 if np.all(np.abs(miss) <= noise) else self.excess(miss)) < np.inf:
            return z, bound - float(miss @ theta) - excess
        share = largest(miss) / (largest(z) or largest(miss))
        for lost in dict.fromkeys(min(k * share, 1.0) for k in SHRINKAGES if self.least > -np.inf):
            left = self.x - (1 - lost) * slopes
            member = support.feasible_dual(support.project(left))
            if member is not None and np.all(np.abs(left - member) <= noise):
                return member, (1 - lost) * bound + lost * self.least - float((left - member) @ theta)
        return z, -np.inf
