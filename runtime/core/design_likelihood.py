"""What the criteria ask of the fits to a design, for a whole path at once."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from cse.runtime.core.arrays import Array
from cse.runtime.core.degrees_of_freedom import fused_count
from cse.runtime.core.design import Design
from cse.runtime.core.layout import Layout, whole
from cse.runtime.core.likelihood import LogLikelihood
from cse.runtime.core.problem import Problem
from cse.runtime.core.signature import Params
from cse.runtime.core.solution import Solution
from cse.runtime.generators.regression import CURVATURE, SLOPE, VALUE, Regression
from cse.runtime.native.callbacks import run_loss

# Fits are scored about this many entries of eta at a time.
SCORED_ENTRIES = 1 << 20


@dataclass(frozen=True, kw_only=True)
class DesignLikelihood(LogLikelihood):
    """From the terms in eta, which are `weight` times minus a log-likelihood.

    A smooth loss has `regression`, and any other has `total`, which adds it up over the rows at one eta.
    With a `degree`, the loss measures residuals of an unknown scale, and grows as that power of them.
    """

    regression: Callable[[Layout, Params], Regression] | None = None
    total: Callable[[Array, Params], float] | None = None
    weight: Callable[[Params], float] = lambda params: 1.0
    degree: float | None = None
    is_symmetric: bool = False
    # Each column is regressed on the others, with one coefficient for both directions of a pair.
    is_pseudolikelihood: bool = False

    def losses(self, problem: Problem, coefficients: Any, intercepts: Array | None) -> Array:
        """The loss over the rows of `problem`, less the saturated loss if it is smooth.

        `coefficients` is a CSR array with a flat row for each fit, in the units of the design's matrix.
        """
        params, shape = problem.params, problem.x.shape
        design: Design = params._design
        rows, columns = design.matrix.shape[0], math.prod(shape[1:])
        smooth = self.regression and self.regression(whole(shape), params)
        add_up = _smooth_totals(smooth) if smooth else partial(self._totals, problem)
        count, losses = max(SCORED_ENTRIES // (max(rows, 1000) * columns), 1), []
        for first in range(0, coefficients.shape[0], count):
            some = slice(first, first + count)
            etas = _products(design, coefficients[some] if coefficients.shape[0] > count else coefficients)
            etas += 0.0 if intercepts is None else intercepts[some, :, None]
            etas += 0.0 if design.offset is None else design.offset.T
            losses.append(add_up(etas))
        totals = np.concatenate(losses)
        return np.where(np.isnan(totals), np.inf, totals)

    def _totals(self, problem: Problem, etas: Array) -> Array:
        assert self.total
        return np.array([self.total(eta.T.reshape(-1, *problem.x.shape[1:]), problem.params) for eta in etas])

    def mean_deviances(self, problem: Problem, losses: Array) -> Array:
        """For each row. That of least squares is the mean squared error."""
        return 2 * losses / (self.weight(problem.params) * problem.params._design.total_weight)

    def deviances(self, problem: Problem, losses: Array, n: float) -> Array:
        """Minus twice the log-likelihood of n such rows, up to a constant, and at the best scale.

        A pseudolikelihood meets the evidence for a coupling in two conditionals. Where that coupling is 0,
        its score has twice the variance that the curvature implies, so half the deviance is chi-squared.
        """
        means, columns = self.mean_deviances(problem, losses), math.prod(problem.x.shape[1:])
        if self.degree:
            means = 2 * columns / self.degree * np.log(np.maximum(means / columns, np.finfo(float).tiny))
        return n * means / (1 + self.is_pseudolikelihood)

    def most_coefficients(self, problem: Problem) -> float:
        """How many a fit may have and still be judged by its deviance.

        With an unknown scale, that falls without end if there are enough columns to interpolate. Two sets of
        more than half as many columns as rows can then give the same fit, so neither is identified.
        """
        design, (features, *others) = problem.params._design, problem.x.shape
        rows = design.matrix.shape[0] if design.weights is None else np.count_nonzero(design.weights)
        if not self.degree or features + design.has_intercept - self.is_pseudolikelihood < rows:
            return math.inf
        return rows * math.prod(others) / (2 + 2 * self.is_symmetric)

    def degrees_of_freedom(self, problem: Problem, solution: Solution, nonzeros: int) -> int:
        if not self.may_fuse or not self.support:
            return nonzeros
        return nonzeros - fused_count(self.support, problem, solution, self.is_symmetric)


def _products(design: Design, coefficients: Any) -> Array:
    """X @ theta with the axes (fit, column, row), from one product with the columns that any fit uses."""
    (rows, features), fits = design.matrix.shape, coefficients.shape[0]
    columns = coefficients.shape[1] // features
    feature, column = np.divmod(coefficients.indices, columns)
    used, place = np.unique(feature, return_inverse=True)
    line = np.repeat(np.arange(fits) * columns, np.diff(coefficients.indptr)) + column
    if not isinstance(design.matrix, np.ndarray):
        left = scipy.sparse.csr_array((coefficients.data, (line, place)), (fits * columns, len(used)))
        return (left @ design.matrix[:, used].T).toarray().reshape(fits, columns, rows)
    dense = np.zeros((fits * columns, len(used)))
    dense[line, place] = coefficients.data
    strips = [dense @ design.matrix[strip][:, used].T for strip in design.strips(len(used))]
    return np.hstack(strips).reshape(fits, columns, rows)


def _smooth_totals(regression: Regression) -> Callable[[Array], Array]:
    """The loss sees the rows of all fits as one long table."""
    from cse.runtime.solvers.regression.saturation import saturated_loss

    loss, (data, constants), weights = regression.loss, regression.arguments, regression.design.weights
    least = 0.0 if loss.is_quadratic else saturated_loss(regression)
    least = np.where(np.isfinite(least), least, 0.0)

    def totals(etas: Array) -> Array:
        fits, columns, rows = etas.shape
        eta = np.ascontiguousarray(etas.transpose(1, 0, 2)).reshape(columns, -1)
        out = np.zeros((loss.planes, *eta.shape))
        run_loss(loss.compiled.address, eta, np.tile(data, fits), constants, out)
        values = out[VALUE]
        if loss.is_quadratic:  # no digits are lost to a response far from 0
            values = np.divide(out[SLOPE] ** 2, 2 * out[CURVATURE], out=values, where=out[CURVATURE] > 0)
        by_row = values.sum(axis=0).reshape(fits, rows) - least
        return by_row.sum(axis=1) if weights is None else by_row[:, weights > 0] @ weights[weights > 0]

    return totals
