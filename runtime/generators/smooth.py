"""Smooth losses of products `left @ theta @ right`, and a few linear constraints."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from cse.runtime.core.arrays import EPSILON, SLACK, Array, Values
from cse.runtime.core.convex import Function, GeneratorTerm
from cse.runtime.core.layout import Layout
from cse.runtime.generators.formula import Formula
from cse.runtime.generators.regression import COUPLING, CURVATURE, DIRECTION, SLOPE, VALUE, Regression
from cse.runtime.native.callbacks import run_loss

INTERCEPT_STEPS = 100
# A total below this share of its value at theta = 0 has met the kink of its root.
VANISHED = 1e-9
# A loss has its last slope this far out, and its squares do not overflow.
FAR_ETA = 1e30


class Evaluation(NamedTuple):
    """A loss at `eta`, which includes the intercept. `terms` adds the sizes of what `value` is the sum of."""

    value: Values
    terms: float
    eta: Array
    slope: Array
    curvature: Array
    intercept: Array | None
    # What the value is a function of, if it is.
    total: float = np.inf


class LossOfProduct:
    """`outer` of the regression's total loss at `X @ theta @ right`, with the best intercept if it has one.

    Arrays like eta have a column for each row of X, as the compiled loss wants them.
    """

    def __init__(
        self, regression: Regression, right: Array | None = None, outer: Formula | None = None
    ) -> None:
        self.regression, self.outer, self.design = regression, outer, regression.design
        self.right = None if right is None else np.array(right, float).reshape(len(right), -1)
        self.intercept = np.zeros(regression.columns)

    @cached_property
    def left(self) -> Any:
        """A design is read in place if it can be, so `unscaled` is still to be applied."""
        matrix = self.design.matrix
        return matrix if scipy.sparse.issparse(matrix) else np.asarray(matrix, float)

    @cached_property
    def lengths(self) -> Array:
        """Of the columns of X."""
        left = self.left
        squares = (
            left.power(2).sum(axis=0) if scipy.sparse.issparse(left) else np.einsum("ij,ij->j", left, left)
        )
        if not np.isfinite(squares.sum()):
            self.design.require_finite()
        return self.design.unscaled(np.sqrt(squares))

    def image(self, theta: Array) -> Array:
        theta = self.design.unscaled(theta.reshape(self.left.shape[1], -1))
        used = np.flatnonzero(theta.any(axis=1))
        image = self.left[:, used] @ theta[used] if 16 * len(used) < len(theta) else self.left @ theta
        return np.ascontiguousarray(image.T if self.right is None else self.right.T @ image.T)

    def adjoint(self, slope: Array) -> Array:
        slope = slope if self.right is None else self.right @ slope
        return self.design.unscaled((slope @ self.left).T).ravel()

    def planes(self, eta: Array) -> Array:
        """With the rows' weights."""
        regression, weights = self.regression, self.design.weights
        out = np.zeros((regression.loss.planes, *eta.shape))
        run_loss(regression.loss.compiled.address, eta, *regression.arguments, out)
        if weights is not None:
            out[..., weights == 0] = 0.0
            out[:DIRECTION] *= weights
            out[COUPLING:] *= weights
        return out

    def total_at(self, image: Array) -> Evaluation:
        """Before `outer`."""
        offset, intercept = self.design.offset, None
        eta = image if offset is None else np.ascontiguousarray(image + offset.reshape(len(offset), -1).T)
        if self.design.has_intercept:
            planes, intercept = self._fit_intercept(eta), self.intercept
            eta = eta + intercept[:, None]
        else:
            planes = self.planes(eta)
        values = planes[VALUE]
        return Evaluation(
            values.sum(), np.abs(values).sum(), eta, planes[SLOPE], planes[CURVATURE], intercept
        )

    def at(self, image: Array, steepest: float = np.inf) -> Evaluation:
        """The slope of `outer` counts as `steepest` at most."""
        total = self.total_at(image)
        if self.outer is None:
            return total
        value, rate = self.outer.value(total.value), min(self.outer.slope(total.value), steepest)
        return Evaluation(
            value,
            abs(value) + rate * total.terms,
            total.eta,
            rate * total.slope,
            rate * total.curvature,
            total.intercept,
            total.value,
        )

    def _fit_intercept(self, eta: Array) -> Array:
        """Newton's method from the last intercept, within a reach that grows until a step fails."""
        planes, reach = self.planes(eta + self.intercept[:, None]), 1.0
        for _ in range(INTERCEPT_STEPS):
            slope, bends, moved = planes[SLOPE].sum(axis=1), planes[CURVATURE], eta + self.intercept[:, None]
            sizes = (np.abs(planes[SLOPE]) + np.abs(bends * moved)).sum(axis=1)
            if not np.any(np.abs(slope) > 16 * EPSILON * sizes.max()):
                break
            hessian = np.diag(bends.sum(axis=1) * (1 + 1e-9 * self.regression.loss.is_coupled))
            if self.regression.loss.is_coupled:
                hessian += (planes[DIRECTION] * planes[COUPLING, 0]) @ planes[DIRECTION].T
            floor = 1e-200 if self.regression.loss.is_quadratic else np.abs(slope).max() / reach
            hessian[np.diag_indices(len(slope))] = np.maximum(hessian.diagonal(), floor)
            step = np.linalg.solve(hessian, -slope)
            trial = self.planes(moved + step[:, None])
            if trial[VALUE].sum() <= planes[VALUE].sum() + 16 * EPSILON * np.abs(planes[VALUE]).sum():
                planes, self.intercept, reach = trial, self.intercept + step, 4 * reach
                if self.regression.loss.is_quadratic and not self.regression.loss.is_coupled:
                    break
            else:
                reach = np.abs(step).max() / 4
        if self.regression.loss.ignores_shifts:
            self.intercept = self.intercept - self.intercept.mean()
        return planes

    def rounding(self, point: Evaluation) -> Array:
        """How far rounding may move each entry of the gradient, as a matrix."""
        sizes = np.linalg.norm(point.slope, axis=1) + 0.03 * np.linalg.norm(
            point.curvature * point.eta, axis=1
        )
        return SLACK * np.outer(self.lengths, sizes if self.right is None else np.abs(self.right) @ sizes)

    @cached_property
    def least(self) -> float:
        """A lower bound at any eta, which may be -inf."""
        from cse.runtime.solvers.regression.saturation import saturated_loss

        by_row, weights = saturated_loss(self.regression), self.design.weights
        total: Values = by_row.sum() if weights is None else by_row[weights > 0] @ weights[weights > 0]
        if self.outer is None or total == -np.inf:
            return float(total)
        # The total is only approached, and a logarithm would magnify that. Below its domain, take the edge.
        total -= SLACK * np.abs(self.planes(np.zeros((self.regression.columns, len(by_row))))[VALUE]).sum()
        least = self.outer.value(total)
        return float(self.outer.value(np.zeros(())) if np.isnan(least) else least)

    def moved(self, direction: Array) -> Array:
        """The change in eta, or 0 where that is rounding."""
        image, size = self.image(direction), self.lengths @ np.abs(direction).reshape(len(self.lengths), -1)
        size = size if self.right is None else size @ np.abs(self.right)
        return np.where(np.abs(image) > SLACK * size[:, None], image, 0.0)


@dataclass(eq=False)
class Smooth(GeneratorTerm):
    """The `losses`, plus `ridge * theta^2 / 2 + slope * theta` by entry, plus `constant`. It has no prox."""

    layout: Layout
    losses: tuple[LossOfProduct, ...]
    ridge: Values = 0.0
    slope: Values = 0.0
    constant: float = 0.0
    mirrored: bool = False
    # Whether the objective has `-<x, theta>`. A `loss` and a design leave no input to subtract.
    subtracts: bool = True

    def images(self, theta: Array) -> list[Array]:
        return [loss.image(theta) for loss in self.losses]

    def at(self, images: list[Array]) -> list[Evaluation]:
        return [loss.at(image) for loss, image in zip(self.losses, images)]

    def gradient(self, points: list[Evaluation]) -> Array:
        """Of the losses alone."""
        return self.symmetrised(sum(loss.adjoint(point.slope) for loss, point in zip(self.losses, points)))

    def symmetrised(self, values: Values) -> Array:
        if not self.mirrored:
            return values.ravel()
        matrix = values.reshape(self.layout.space)
        return ((matrix + matrix.T) / 2).ravel()

    def recession(self, direction: Array) -> float:
        if np.any(self.ridge * direction):
            return np.inf
        rises = 0.0
        for loss in self.losses:
            if (moved := loss.moved(direction)).any():
                held = loss.intercept
                rises, loss.intercept = rises + loss.at(FAR_ETA * moved).value / FAR_ETA, held
        return rises + float(np.sum(self.slope * direction))


class AffineBounds(Function):
    """`factors * (matrix @ theta) + at_zero` is at most 0 in each entry, or is 0."""

    def __init__(self, matrix: Array, factors: Values, at_zero: Values, is_equality: bool = False) -> None:
        self.matrix = np.asarray(matrix, float) * np.reshape(factors, (-1, 1))
        self.upper = -np.broadcast_to(at_zero, len(matrix)).astype(float)
        self.lower = self.upper if is_equality else np.full(len(matrix), -np.inf)

    def value(self, theta: Array) -> float:
        totals, slack = self.matrix @ theta, SLACK * (np.abs(self.matrix) @ np.abs(theta))
        return 0.0 if np.all((self.lower - slack <= totals) & (totals <= self.upper + slack)) else np.inf
