"""A smooth loss of `eta`, whose arithmetic the compiler writes, plus a ridge."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cse.runtime.core.arrays import Array, Values
from cse.runtime.core.convex import GeneratorTerm
from cse.runtime.core.design import Design
from cse.runtime.native.callbacks import callback, run_loss

# The planes that a loss fills in. A row's Hessian is diag(CURVATURE) + COUPLING * DIRECTION DIRECTION'.
VALUE, SLOPE, CURVATURE, DIRECTION, COUPLING = range(5)


@dataclass(frozen=True)
class Loss:
    """`function(eta, data, constants, out)` is compiled on first use. Its arrays have a column for each row.

    eta has shape (k, n). `data` (m, k, n) holds the response and any array parameters, and `constants` the
    scalar ones. It fills `out[VALUE]`, `out[SLOPE]` and `out[CURVATURE]`, which are shaped like eta; values
    only count through their sum over k. If it `is_coupled`, it also fills `out[DIRECTION]` and
    `out[COUPLING, 0]`. The loss includes `-y * eta`.
    """

    function: Callable[[Array, Array, Array, Array], None]
    is_coupled: bool = False
    # Its curvature does not depend on eta.
    is_quadratic: bool = False
    # Adding one number to a whole row of eta changes nothing, as for a softmax.
    ignores_shifts: bool = False

    @cached_property
    def compiled(self) -> Any:
        return callback(self.function)

    @property
    def planes(self) -> int:
        return 5 if self.is_coupled else 3

    def __reduce__(self) -> tuple[Any, ...]:
        return Loss, (self.function, self.is_coupled, self.is_quadratic, self.ignores_shifts)


@dataclass(eq=False)
class Regression(GeneratorTerm):
    """The loss over the rows, plus `ridge * theta^2 / 2 + slope * theta` by entry, plus `constant`.

    Each of `data` is a number or has the shape of eta. `ridge` and `slope` are numbers or flat like theta.
    No eigenvalue of a row's Hessian exceeds `curvature_bound`.
    """

    design: Design
    loss: Loss
    columns: int
    data: tuple[Values, ...]
    constants: tuple[float, ...] = ()
    ridge: Values = 0.0
    slope: Values = 0.0
    constant: float = 0.0
    curvature_bound: float = math.inf

    @cached_property
    def arguments(self) -> tuple[Array, Array]:
        """`data` and `constants` as the loss takes them."""
        rows = self.design.matrix.shape[0]
        data = np.empty((len(self.data), self.columns, rows))
        for plane, values in zip(data, self.data):
            plane[...] = np.reshape(values, (rows, -1)).T if np.ndim(values) else values
        return data, np.array(self.constants, float)

    def at(self, eta: Array) -> Array:
        """The loss's planes, without the rows' weights. eta has a row for each sample."""
        eta = np.array(np.reshape(eta, (-1, self.columns)).T, float, order="C")
        out = np.zeros((self.loss.planes, *eta.shape))
        run_loss(self.loss.compiled.address, eta, *self.arguments, out)
        return out
