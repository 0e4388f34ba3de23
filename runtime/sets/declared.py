"""A set that an extension declares."""

from typing import Any

import numpy as np

from cse.runtime.core.arrays import EPSILON, Array
from cse.runtime.core.convex import ConvexSet
from cse.runtime.core.embedding import Embedding
from cse.runtime.core.layout import Layout

# Scaling by 0 keeps a cone; this is as near as a projection can get.
SMALLEST_STEP = 1e-100


class DeclaredSet(ConvexSet):
    """`factor` times the set. The functions are given by address."""

    def __init__(
        self,
        layout: Layout,
        arguments: tuple[Any, ...],
        support: str,
        projection: str | None = None,
        prox: str | None = None,
        factor: float = 1.0,
    ) -> None:
        self.embedding, self.factor = Embedding(layout, arguments), max(factor, SMALLEST_STEP)
        self._support, self._projection, self._prox = support, str(projection), prox

    def value(self, theta: Array) -> float:
        return self.factor * self.embedding.number(self._support, theta)

    def prox(self, v: Array, step: float) -> Array:
        step = max(step * self.factor, SMALLEST_STEP)
        if self._prox:
            return self.embedding.array(self._prox, v, step)
        scaled = v / step
        rest = scaled - self.embedding.array(self._projection, scaled)
        return step * np.where(np.abs(rest) <= 4 * EPSILON * np.abs(scaled), 0.0, rest)

    def to_domain(self, theta: Array) -> Array:
        return theta if np.isfinite(self.value(theta)) else self.prox(theta, SMALLEST_STEP)
