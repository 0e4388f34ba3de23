"""An atom that an extension declares."""

from typing import Any

import numpy as np

from cse.errors import LimitError
from cse.runtime.core.arrays import EPSILON, Array, largest
from cse.runtime.core.convex import MISSED, GeneratorTerm
from cse.runtime.core.embedding import Embedding
from cse.runtime.core.layout import Layout

GRADIENT_STEPS = 20_000


class DeclaredAtom(GeneratorTerm):
    """Each function is given by its address, which `functions.resolve` imports."""

    def __init__(
        self,
        layout: Layout,
        arguments: tuple[Any, ...],
        value: str,
        separable: bool = False,
        prox: str | None = None,
        gradient: str | None = None,
        conjugate: str | None = None,
    ) -> None:
        self.embedding = Embedding(layout, arguments, separable)
        self._value, self._prox, self._gradient, self._conjugate = value, prox, str(gradient), conjugate
        self.theta = np.zeros(layout.size)

    def value(self, theta: Array) -> float:
        return self.embedding.number(self._value, theta)

    def conjugate(self, y: Array) -> float | None:
        return self.embedding.number(self._conjugate, y) if self._conjugate else None

    def has_slope(self, theta: Array, slope: Array, size: float) -> bool:
        if self._prox:
            return True
        gradient = self.embedding.array(self._gradient, theta)
        return largest(gradient - slope) <= MISSED * size

    def prox(self, v: Array, step: float) -> Array:
        return self.embedding.array(self._prox, v, step) if self._prox else self._descend(v, step)

    def _descend(self, v: Array, step: float) -> Array:
        """Barzilai-Borwein steps from the last answer, down to rounding: the certificate needs its slope."""

        def residual(theta: Array) -> Array:
            with np.errstate(all="ignore"):
                return step * self.embedding.array(self._gradient, theta) + theta - v

        theta, length, waited = self.theta, 1.0, 0
        current = residual(theta)
        least = largest(current)
        for _ in range(GRADIENT_STEPS):
            size = largest(v) + largest(theta)
            if least <= 8 * EPSILON * size or (waited > 20 and least <= 1e-10 * size):
                return self.theta
            following = residual(theta - length * current)
            if not largest(following) <= 1e3 * least:
                length, waited = length / 4, waited + 1
                continue
            curvature = float(current @ (current - following))
            theta = theta - length * current
            length = min(length * float(current @ current) / curvature, 1.0) if curvature > 0 else length
            current, waited = following, waited + 1
            if largest(current) < least:
                self.theta, least, waited = theta, largest(current), 0
        raise LimitError("an atom's gradient is too ill-conditioned to stand in for a prox; declare its prox")
