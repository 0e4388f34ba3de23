"""Least squares with a sum of penalties: block coordinate ascent on the dual, one prox of each in turn.

This is Dykstra's algorithm with momentum (Chambolle and Pock, 2015), restarted whenever the dual falls.
"""

import math
from collections.abc import Iterator

import numpy as np

from cse.runtime.core.arrays import EPSILON, Array, largest
from cse.runtime.core.convex import ConvexSet
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import BlockSolution
from cse.runtime.generators.entrywise import Entrywise
from cse.runtime.generators.formula import Quadratic
from cse.runtime.native.union_find import connected
from cse.runtime.sets.flows import Flows
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.clustering.solver import clustered
from cse.runtime.solvers.doubt import count_of, of_each_term
from cse.runtime.solvers.protocols import Doubt, Iterate, Restart, Subproblem


def start(problem: Subproblem, job: Job) -> "Dykstra":
    return Dykstra(*problem.read(), job)


class Dykstra(Iterate[BlockSolution]):
    """theta is `target` less the sum of the `shares`, each of which is `step` times a point of its set."""

    def __init__(self, x: Array, model: Model, job: Job) -> None:
        generator = model.generator
        assert isinstance(generator, Entrywise) and isinstance(generator.formula, Quadratic)
        self.x, self.model, self.job, self.generator = x, model, job, generator
        self.step = 1 / float(generator.formula.a)
        self.target = (x - generator.formula.b) * self.step
        self.terms = [term for term in model.penalty(job).terms if isinstance(term, ConvexSet)]
        self.kept = job.recalled("dykstra", model.layout)
        self.shares: list[Array] = self.kept.pop("shares", [])
        if len(self.shares) != len(self.terms):  # a term whose level is 0 has no share
            self.shares = [np.zeros(len(x)) for _ in self.terms]
        self.earlier, self.theta, self.streak = self.shares, self.target, 0
        self.points: list[Array] = []

    def advance(self) -> float:
        momentum = max(self.streak - 1, 0) / (self.streak + 2)
        # The first share is found afresh from the others.
        guesses = [new + momentum * (new - old) for new, old in zip(self.shares[1:], self.earlier[1:])]
        theta = self.target - sum(guesses)
        self.earlier, self.shares, self.points = self.shares, [], []
        for term, guess in zip(self.terms, [None, *guesses]):
            released = theta if guess is None else theta + guess
            theta = term.prox(released, self.step)
            self.points.append(theta)
            self.shares.append(released - theta)
        self.iterations += 1
        # The dual is a constant less the squared norm of theta. The gap is at least what a step gains.
        gain = float((self.theta - theta) @ (self.theta + theta))
        dual = float((self.target - theta) @ (self.target + theta))
        self.theta, self.streak = theta, 0 if gain < 0 and momentum else self.streak + 1
        self.residual = abs(gain)
        return self.residual / abs(dual) if dual else 0.0

    def patience(self, record_at: int, records: int) -> float:
        return 200 + 2 * record_at

    def wait(self) -> int:
        return min(3 + self.iterations // 12, 50)

    def certify(self, stop: str | None) -> BlockSolution | None:
        x, model, z = self.x, self.model, np.zeros(len(self.x))
        for term, share in zip(self.terms, self.shares):
            if (member := term.feasible_dual(share / self.step)) is None:
                return None
            z += member
        z = model.symmetrised(z)
        bound, answers = -self.generator.conjugate(x - z), []
        for candidate in self._candidates():
            theta = model.symmetrised(model.support.to_domain(candidate))
            terms = self.generator.value(theta), model.support.value(theta)
            certificate = model.certificate(x, theta, terms, bound)
            answers.append(BlockSolution(model.layout, theta, z, certificate, self.iterations))
            if certificate.meets(self.job.tol):
                self.kept["shares"] = self.shares
                break
            if not stop:
                break
        best = min(answers, key=lambda answer: answer.certificate.objective)
        return clustered(best, model.support) if any(isinstance(p, Flows) for p in self.terms) else best

    def doubt(self, answer: BlockSolution) -> Doubt:
        """The gap bounds the distances of both theta and the shares' sum from the solution's."""
        theta, radius = answer.theta, 2 * math.sqrt(2 * answer.certificate.error * self.step)
        # If each share is a subgradient at theta itself, what they leave of the target bounds them better.
        rounding = 64 * EPSILON * float(np.abs(self.target) @ np.abs(theta))
        pairs = zip(self.terms, self.shares)
        if all(self.step * term.value(theta) - share @ theta <= rounding for term, share in pairs):
            radius = min(
                radius, 2 * float(np.linalg.norm(theta - self.theta)) + 16 * EPSILON * largest(self.target)
            )
        inputs = [point + share for point, share in zip(self.points, self.shares)]
        unsure = of_each_term(self.model, self.terms, inputs, answer, self.step, radius, has_one_dual=False)
        return Doubt(count_of(unsure, False, answer.certificate), radius)

    def _candidates(self) -> Iterator[Array]:
        """theta with the zeros and ties that any prox gave it; then, as a last resort, theta itself.

        Once those are the solution's, the mean of theta over each set of tied entries is exact.
        """
        pairs = [pair for term, point in zip(self.terms, self.points) for pair in term.ties(point)]
        labels = np.arange(len(self.x))
        if pairs:
            labels = connected(len(labels), *map(np.concatenate, zip(*pairs)))
        means = np.bincount(labels, self.theta) / np.bincount(labels)
        means[labels[~np.all(self.points, axis=0)]] = 0
        yield means[labels]
        yield self.theta

    def restart(self, last: BlockSolution) -> Restart:
        return Restart(self.theta + self.step * last.z, self.step)
