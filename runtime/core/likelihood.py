"""Likelihoods: what the criteria ask of a fit, without building its outputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from cse.errors import InputError
from cse.runtime.core.arrays import Array, Values
from cse.runtime.core.convex import GeneratorTerm
from cse.runtime.core.degrees_of_freedom import fused_count, fusing_terms
from cse.runtime.core.layout import Blocks, Layout, nowhere
from cse.runtime.core.problem import Problem
from cse.runtime.core.signature import Params
from cse.runtime.core.solution import Solution
from cse.runtime.inputs.stored import Input
from cse.runtime.reductions.reduction import Support
from cse.runtime.sets.intervals import Intervals

if TYPE_CHECKING:
    from cse.runtime.solvers.certificate import Model
    from cse.runtime.solvers.logdet.path_scorer import PathScorer


@dataclass(frozen=True, kw_only=True)
class LogLikelihood:
    """`solution` is always that of `problem`. `is_generator` says that A is the likelihood's term alone."""

    support: Support | None
    # Whether the degrees of freedom can be counted from the nonzeros.
    is_counted: bool = True
    may_fuse: bool = False
    is_generator: bool = False
    # A kernel that scores a whole path of one small problem.
    path_scorer: Callable[[Array, Callable[[float], Model], Sequence[float]], PathScorer | None] | None = None

    def deviance(self, problem: Problem, solution: Solution, sizes: Array) -> float:
        """Minus twice the log-likelihood, up to a constant, for `sizes` samples in each class."""
        raise NotImplementedError

    def held_out_loss(self, problem: Problem, solution: Solution, test: Problem) -> float:
        """The loss for each sample of `test`, which is the same problem posed on other rows."""
        raise NotImplementedError

    def degrees_of_freedom(self, problem: Problem, solution: Solution, nonzeros: int) -> int:
        """Of the `nonzeros` that count as edges, those that the penalty does not tie to others."""
        support = self.support if self.may_fuse else None
        if support and fusing_terms(support(_one_variable(problem.x.shape), problem.params)):
            return nonzeros - fused_count(support, problem, solution)
        return nonzeros


@dataclass(frozen=True, kw_only=True)
class GaussianLikelihood(LogLikelihood):
    """From `-weight * log|det theta| + slope * trace(theta)`, where x is `class_weight` times a covariance.

    `coefficients` gives those three. The precision matrix is theta times `class_weight / weight`, up to sign.
    """

    coefficients: Callable[[Layout, Params], tuple[Values, Values, Values]]

    def deviance(self, problem: Problem, solution: Solution, sizes: Array) -> float:
        return self.loss(problem, solution, problem.x, sizes)

    def held_out_loss(self, problem: Problem, solution: Solution, test: Problem) -> float:
        return self.loss(problem, solution, test.x, None)

    def loss(self, problem: Problem, solution: Solution, x: Input, sizes: Array | None) -> float:
        """tr(SK) - logdet K, added over the classes by their `sizes`, or else by their weights."""
        variable = _one_variable(x.shape)
        weight, slope, class_weights = self.coefficients(variable, problem.params)
        if self.is_generator and len(x.shape) == 2 and weight > 0:  # the solver has the determinant already
            loss = unpenalised(self.support, problem, solution, x) / weight + x.shape[-1] * math.log(weight)
            return float(loss if sizes is None else sizes[0] * loss)
        if not np.all(weight > 0):
            raise InputError(
                "with these parameters the log-determinant has no weight, so it is no likelihood"
            )
        losses = np.zeros(variable.classes) + x.shape[-1] * np.log(weight / class_weights)
        for block in solution.blocks:
            layout = block.layout
            assert isinstance(layout, Blocks)
            for own, theta in zip(layout.matrices(x.take(layout)), layout.matrices(block.theta)):
                linear = slope * np.einsum("cbii->c", theta) - np.einsum("cbij,cbij->c", own, theta)
                losses += linear / weight - np.linalg.slogdet(theta)[1].sum(axis=1)
        return float(np.sum(losses * (class_weights if sizes is None else sizes)))


@dataclass(frozen=True, kw_only=True)
class AtomLikelihood(LogLikelihood):
    """From a `term` of the generator that is `weight` times a log-partition function."""

    weight: Callable[[Params], float]
    term: Callable[[Layout, Params], GeneratorTerm]

    def deviance(self, problem: Problem, solution: Solution, sizes: Array) -> float:
        return 2 * float(sizes[0]) * self.held_out_loss(problem, solution, problem)

    def held_out_loss(self, problem: Problem, solution: Solution, test: Problem) -> float:
        if self.is_generator:
            return unpenalised(self.support, problem, solution, test.x) / self.weight(problem.params)
        blocks = ((block.layout, block.theta) for block in solution.blocks)
        loss = sum(
            self.term(on, problem.params).value(theta) - test.x.take(on) @ theta for on, theta in blocks
        )
        return float(loss) / self.weight(problem.params)


def unpenalised(support: Support | None, problem: Problem, solution: Solution, x: Input) -> float:
    """A(theta) - <x, theta>, from the objective. `x` may be other than the problem's."""
    loss, params = solution.objective, problem.params
    for block in solution.blocks:
        # <z, theta> is the penalty to within the gap. Intervals spare building a z that is not to hand.
        if callable(block.dual) and support and isinstance(support(nowhere(x.shape), params), Intervals):
            nonzeros = block.nonzeros
            loss -= support(block.layout.select(nonzeros.positions), params).value(nonzeros.values)
        else:
            loss -= block.z @ block.theta
        if x is not problem.x:
            if isinstance(block.primal, np.ndarray):
                layout, theta = block.layout, block.primal
            else:
                layout, theta = block.layout.select(block.primal.positions), block.primal.values
            loss += (problem.x.take(layout) - x.take(layout)) @ theta
    return float(loss)


@lru_cache(maxsize=16)
def _one_variable(shape: tuple[int, ...]) -> Blocks:
    """An entry for each class."""
    return Blocks.square(shape, np.zeros(1, np.int64), np.ones(1, np.int64))
