"""An atom that an extension declares."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from cse.errors import LimitError
from cse.runtime.core.arrays import EPSILON, Array, largest
from cse.runtime.core.convex import MISSED, GeneratorTerm
from cse.runtime.core.embedding import Embedding
from cse.runtime.core.layout import Layout

GRADIENT_STEPS = 20_000
LINE_STEPS = 60
MEMORY = 10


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
        """L-BFGS from the last answer, down to rounding: the certificate needs its slope."""

        def residual(theta: Array) -> Array:
            with np.errstate(all="ignore"):
                return step * self.embedding.array(self._gradient, theta) + theta - v

        theta, waited = self.theta, 0
        current = residual(theta)
        least = largest(current)
        history: deque[tuple[Array, Array]] = deque(maxlen=MEMORY)
        for _ in range(GRADIENT_STEPS):
            size = largest(v) + largest(theta)
            if least <= 8 * EPSILON * size or (waited > 5 and least <= 1e-10 * size):
                return self.theta
            move, following = _line_search(residual, theta, current, -_newton_step(current, history))
            if move @ (following - current) > 0:
                history.append((move, following - current))
            elif history:
                history.clear()
            elif least > 1e-10 * size:
                break
            theta, current, waited = theta + move, following, waited + 1
            if largest(current) < least:
                self.theta, least, waited = theta, largest(current), 0
        raise LimitError("an atom's gradient is too ill-conditioned to stand in for a prox; declare its prox")


def _newton_step(gradient: Array, history: deque[tuple[Array, Array]]) -> Array:
    """The two-loop recursion, over past moves and the changes that they made to the gradient."""
    result, shares = gradient.copy(), []
    for move, change in reversed(history):
        shares.append((move @ result) / (move @ change))
        result -= shares[-1] * change
    if history:
        move, change = history[-1]
        result *= (move @ change) / (change @ change)
    for move, change in history:
        result += (shares.pop() - (change @ result) / (move @ change)) * move
    return result


def _line_search(
    gradient: Callable[[Array], Array], theta: Array, current: Array, direction: Array
) -> tuple[Array, Array]:
    """A move that lowers a convex function, and the gradient after it.

    Values would drown in rounding, so this reads slopes alone, and stops just short of where they turn.
    """
    start = float(current @ direction)
    low, low_slope, high, length, best = 0.0, start, np.inf, 1.0, current
    for _ in range(LINE_STEPS):
        following = gradient(theta + length * direction)
        with np.errstate(all="ignore"):
            slope = float(following @ direction)
        if slope <= 0:
            low, low_slope, best = length, slope, following
            if slope >= 0.9 * start:
                break
            length = min(4 * length, (length + high) / 2)
        else:
            share = low_slope / (low_slope - slope) if np.isfinite(slope) else 0.0
            high, length = length, low + (length - low) * max(0.95 * share, 0.1)
    return low * direction, best
