"""A smooth formula added over the entries of `matrix @ theta`, as in regression."""

import numpy as np
import scipy.linalg

from cse.runtime.arrays import EPSILON, Array, largest
from cse.runtime.convex import Generator
from cse.runtime.generators.formula import Formula, Quadratic


class Composed(Generator):
    def __init__(self, matrix: Array, formula: Formula) -> None:
        self.matrix, self.formula = matrix, formula
        self.theta = np.zeros(matrix.shape[1])
        self.factor: tuple[float, tuple[Array, bool]] | None = None

    def value(self, theta: Array) -> float:
        return float(self.formula.values(self.matrix @ theta).sum())

    def start(self, x: Array) -> tuple[Array, float]:
        return np.zeros(len(x)), len(x) / (float(np.vdot(self.matrix, self.matrix)) or 1.0)

    def prox(self, v: Array, step: float) -> Array:
        """Damped Newton steps from the last answer."""

        def gradient(theta: Array) -> Array:
            with np.errstate(all="ignore"):
                fitted = self.matrix @ theta
                slopes = self.formula.slope(np.where(fitted == 0, 1e-300, fitted))
            return step * (np.broadcast_to(slopes, fitted.shape) @ self.matrix) + theta - v

        theta, residual = self.theta, gradient(self.theta)
        for _ in range(100):
            move, length = self.newton_step(theta, residual, step), 1.0
            while length > 1e-10 and not np.linalg.norm(
                trial := gradient(theta - length * move)
            ) < np.linalg.norm(residual):
                length = length / 2 if largest(move) > 1e-10 * largest(theta) else 0.0
            if length <= 1e-10:
                break
            theta, residual = theta - length * move, trial
            if largest(residual) <= 4 * EPSILON * (largest(v) + largest(theta)):
                break
        self.theta = theta
        return theta

    def newton_step(self, theta: Array, residual: Array, step: float) -> Array:
        """Solves (I + B'B) d = residual, through the smaller side of B."""
        fitted = self.matrix @ theta
        with np.errstate(all="ignore"):
            curvatures = np.broadcast_to(
                self.formula.curvature(np.where(fitted == 0, 1e-100, fitted)), fitted.shape
            )
        root = self.matrix * np.sqrt(step * np.maximum(curvatures, 0))[:, None]
        is_wide = root.shape[0] < root.shape[1]
        if self.factor is None or self.factor[0] != step or not isinstance(self.formula, Quadratic):
            gram = root @ root.T if is_wide else root.T @ root
            self.factor = step, scipy.linalg.cho_factor(gram + np.eye(len(gram)))
        if is_wide:
            return residual - scipy.linalg.cho_solve(self.factor[1], root @ residual) @ root
        return scipy.linalg.cho_solve(self.factor[1], residual)
