"""The functions that work entry by entry, and all that the checker, the proofs and the printers know of them.

A new one needs a row here. It goes to a conic solver only as a constant, unless it is also given a form in
`compiler/conic/lowering.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from cse.dsl.program import HUBER, HYPOT


@dataclass(frozen=True)
class ScalarFunction:
    """`numpy` names a ufunc, which serves arrays and numba's scalars alike. `sympy` names its counterpart."""

    numpy: str
    sympy: str
    # It takes two or more arguments, and is folded over them.
    is_variadic: bool = False
    # In each argument. An even function increases with the absolute value.
    is_increasing: bool = False
    is_even: bool = False
    # The lower end of its domain.
    lowest: float = -np.inf
    keeps_zero: bool = False
    # The d for which f(s t) = s^d f(t) at all s > 0.
    degree: float | None = None
    # sympy may expand f(n t) into a polynomial of degree n in exp(t).
    is_exponential: bool = False

    def __call__(self, *values: Any) -> Any:
        ufunc = getattr(np, self.numpy)
        return reduce(ufunc, values) if self.is_variadic else ufunc(*values)


SCALAR_FUNCTIONS = {
    "exp": ScalarFunction("exp", "exp", is_increasing=True, is_exponential=True),
    "log": ScalarFunction("log", "log", is_increasing=True, lowest=0.0),
    "sqrt": ScalarFunction("sqrt", "sqrt", is_increasing=True, lowest=0.0, keeps_zero=True, degree=0.5),
    "abs": ScalarFunction("abs", "Abs", is_even=True, keeps_zero=True, degree=1),
    "cosh": ScalarFunction("cosh", "cosh", is_even=True, is_exponential=True),
    "sinh": ScalarFunction("sinh", "sinh", is_increasing=True, keeps_zero=True, is_exponential=True),
    "tanh": ScalarFunction("tanh", "tanh", is_increasing=True, keeps_zero=True, is_exponential=True),
    "max": ScalarFunction("maximum", "Max", is_variadic=True, is_increasing=True, degree=1),
    "min": ScalarFunction("minimum", "Min", is_variadic=True, is_increasing=True, degree=1),
}


def huber(residual: Any, delta: Any) -> Any:
    """Unlike the functions above it has a threshold, and no counterpart in numpy or sympy."""
    size = np.abs(residual)
    clipped = np.minimum(size, delta)
    return clipped * (size - clipped / 2)


def hypot(*values: Any) -> Any:
    return reduce(np.hypot, values, 0.0)


ENTRYWISE: dict[str, Callable[..., Any]] = {**SCALAR_FUNCTIONS, HUBER: huber, HYPOT: hypot}
