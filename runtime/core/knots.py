"""Where a penalty on differences lets a vector bend, and the degrees of freedom that this leaves."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cse.runtime.core.arrays import EPSILON, Array, largest
from cse.runtime.core.layout import whole
from cse.runtime.core.likelihood import LogLikelihood
from cse.runtime.core.memory import require_room
from cse.runtime.core.problem import Problem
from cse.runtime.core.signature import Params
from cse.runtime.core.solution import Solution
from cse.runtime.reductions.reduction import Support
from cse.runtime.sets.differences import Chains
from cse.runtime.sets.stencils import Stencils


class Differences(NamedTuple):
    """`taps @ window` costs `upper` per unit above 0 and `-lower` per unit below, for each window."""

    taps: Array
    lower: Array
    upper: Array

    def of(self, values: Array) -> Array:
        return np.correlate(values, self.taps)

    def flat(self, theta: Array) -> Array:
        """The windows in which the penalty holds the difference at 0."""
        rounding = 64 * EPSILON * np.abs(self.taps).sum() * largest(theta)
        return (self.lower < self.upper) & (np.abs(self.of(theta)) <= rounding)


def differences_in(support: Support | None, size: int, params: Params) -> list[Differences]:
    """The terms of the penalty that these parameters switch on."""
    assert support
    found = []
    for term in support(whole((size,)), params).basic_sets():
        if isinstance(term, Chains):
            bounds = (np.broadcast_to(bound, size - 1) for bound in term.steps.bounds)
            found.append(Differences(np.array([-1.0, 1.0]), *bounds))
        elif isinstance(term, Stencils):
            found.append(Differences(term.taps, term.lower, term.upper))
    return [term for term in found if np.any(term.lower < term.upper)]


def knots_of(terms: list[Differences], theta: Array) -> Array:
    """The middle of each window whose difference is not held at 0; of a step, the entry after it."""
    places = [np.flatnonzero(~term.flat(theta)) + len(term.taps) // 2 for term in terms]
    return np.unique(np.concatenate(places)) if places else np.arange(len(theta))


def degrees_of_freedom(terms: list[Differences], theta: Array) -> int:
    """The dimension of the vectors that are flat wherever theta is (Tibshirani and Taylor, 2012)."""
    if len(terms) < 2:  # the windows of one stencil are independent
        return len(theta) - sum(int(term.flat(theta).sum()) for term in terms)
    require_room(3 * len(terms), len(theta) ** 2, "counting the freedom that several differences leave")
    rows = [np.apply_along_axis(term.of, 0, np.eye(len(theta)))[term.flat(theta)] for term in terms]
    return len(theta) - int(np.linalg.matrix_rank(np.vstack(rows)))


@dataclass(frozen=True, kw_only=True)
class TrendLikelihood(LogLikelihood):
    """Least squares with normal noise of unknown variance. `mask` names the parameter of observed cells."""

    mask: str | None = None

    def deviance(self, problem: Problem, solution: Solution, sizes: Array) -> float:
        """Infinite with more than half as much freedom as data, where the variance is not to be trusted."""
        seen = getattr(problem.params, self.mask) if self.mask else 1.0
        x, n = problem.x.dense(), float(sizes[0])
        if 2 * self.degrees_of_freedom(problem, solution, 0) > n:
            return math.inf
        squares = float(np.sum(seen * (x - solution.theta) ** 2))
        return n * math.log(max(squares / n, (EPSILON * largest(x)) ** 2, 1e-300))

    def degrees_of_freedom(self, problem: Problem, solution: Solution, nonzeros: int) -> int:
        theta = solution.theta
        return degrees_of_freedom(differences_in(self.support, len(theta), problem.params), theta)
