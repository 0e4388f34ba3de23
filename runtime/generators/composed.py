"""A smooth formula added over the entries of `matrix @ theta`, as in regression."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy.linalg

from cse.runtime.core.arrays import EPSILON, SLACK, Array, largest
from cse.runtime.core.convex import FAR, MISSED, GeneratorTerm
from cse.runtime.generators.formula import Formula, Quadratic, Rule

NEWTON_STEPS = 100


class Composed(GeneratorTerm):
    """If theta is a matrix, all its `columns` are multiplied alike."""

    def __init__(self, matrix: Array, formula: Formula, columns: int = 1) -> None:
        self.matrix, self.formula, self.columns = matrix, formula, columns
        self.theta = np.zeros(matrix.shape[1] * columns)
        self.factors: dict[int, tuple[Array, bool]] = {}
        self.factored_step = 0.0

    def fitted(self, theta: Array) -> Array:
        return (self.matrix @ theta.reshape(-1, self.columns)).ravel()

    def at_fitted(self, rule: Rule, theta: Array) -> Array:
        """A derivative of the formula, with a row for each row of the matrix. It may be undefined at 0."""
        fitted = self.fitted(theta)
        values = np.broadcast_to(rule(np.where(fitted == 0, 1e-100, fitted)), fitted.shape)
        return values.reshape(-1, self.columns)

    def value(self, theta: Array) -> float:
        return float(self.formula.values(self.fitted(theta)).sum())

    def gradient(self, theta: Array) -> Array:
        return (self.matrix.T @ self.at_fitted(self.formula.slope, theta)).ravel()

    @np.errstate(all="ignore")
    def has_slope(self, theta: Array, slope: Array, size: float) -> bool:
        terms = np.abs(self.matrix.T) @ np.abs(self.at_fitted(self.formula.slope, theta))
        return largest(self.gradient(theta) - slope) <= MISSED * (size + largest(terms))

    def moved(self, direction: Array) -> Array:
        """The change in each fitted value, or 0 where that is rounding."""
        fitted = self.fitted(direction)
        sizes = (np.abs(self.matrix) @ np.abs(direction).reshape(-1, self.columns)).ravel()
        return np.where(np.abs(fitted) > SLACK * sizes, fitted, 0.0)

    def recession(self, direction: Array) -> float:
        moved = self.moved(direction)
        return float(np.where(moved == 0, 0.0, moved * self.formula.slope(FAR * np.sign(moved))).sum())

    def escapes(self, theta: Array) -> Iterator[Array]:
        """The part of theta, within its nonzeros, that moves only the rows that have levelled off."""
        for mask in self.formula.levelled(self.fitted(theta)):
            direction = theta.reshape(-1, self.columns).copy()
            for column, rows in zip(direction.T, mask.reshape(-1, self.columns).T):
                used = column != 0
                if (held := self.matrix[np.ix_(~rows, used)]).size:
                    column[used] -= np.linalg.lstsq(held, held @ column[used])[0]
            direction[np.abs(direction) < 1e3 * SLACK * largest(theta)] = 0
            if self.moved(direction)[mask].any():
                yield direction.ravel()

    def start(self, x: Array) -> tuple[Array, float]:
        return np.zeros(len(x)), self.matrix.shape[1] / (float(np.vdot(self.matrix, self.matrix)) or 1.0)

    @np.errstate(all="ignore")
    def prox(self, v: Array, step: float) -> Array:
        """Damped Newton steps from the last answer."""

        def gradient(theta: Array) -> Array:
            return step * self.gradient(theta) + theta - v

        theta, residual = self.theta, gradient(self.theta)
        for _ in range(NEWTON_STEPS):
            move, length, size = self.newton_step(theta, residual, step), 1.0, np.linalg.norm(residual)
            while length > 1e-30 and not np.linalg.norm(trial := gradient(theta - length * move)) < size:
                length = length / 2 if length * largest(move) > 1e-10 * largest(theta) else 0.0
            if length <= 1e-30:
                break
            theta, residual = theta - length * move, trial
            if largest(residual) <= 4 * EPSILON * (largest(v) + largest(theta)):
                break
        self.theta = theta
        return theta

    def newton_step(self, theta: Array, residual: Array, step: float) -> Array:
        """Solves (I + B'B) d = residual for each column, through the smaller side of B."""
        if step != self.factored_step or not isinstance(self.formula, Quadratic):
            self.factors, self.factored_step = {}, step
        weights = np.sqrt(step * np.maximum(self.at_fitted(self.formula.curvature, theta), 0))
        is_wide = self.matrix.shape[0] < self.matrix.shape[1]
        moves = []
        for column, (weight, target) in enumerate(zip(weights.T, residual.reshape(-1, self.columns).T)):
            if column not in self.factors:
                root = self.matrix * weight[:, None]
                gram = root @ root.T if is_wide else root.T @ root
                # The ridge outweighs rounding, which could make a huge singular matrix indefinite.
                ridge = 1 + 4 * EPSILON * np.trace(gram)
                self.factors[column] = scipy.linalg.cho_factor(gram + ridge * np.eye(len(gram)))
            solve = partial(scipy.linalg.cho_solve, self.factors[column], check_finite=False)
            if is_wide:
                moves.append(target - (weight * solve(weight * (self.matrix @ target))) @ self.matrix)
            else:
                moves.append(solve(target))
        return np.stack(moves, axis=1).ravel()
