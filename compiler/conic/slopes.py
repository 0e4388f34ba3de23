"""The slope of a regression's generator in eta, by cvxpy's own derivatives."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from cse.compiler.conic.indexing import Indexer
from cse.compiler.conic.lowering import Declared, Lowering
from cse.compiler.conic.model import ConicModel
from cse.compiler.conic.values import CONVEX, Leaf, Value, constant, entries_of
from cse.dsl import program as ast
from cse.dsl.diagnostics import Span
from cse.dsl.scalar_functions import huber
from cse.errors import InputError


class NearEta(Lowering):
    """The leaf is eta, which has its value already, and theta is numbers."""

    def __init__(self, indexer: Indexer, declared: Declared, eta: np.ndarray, theta: np.ndarray) -> None:
        super().__init__(ConicModel(), indexer, declared, Leaf(eta.size), np.arange(eta.size))
        self.leaf.variable.value = eta.ravel()
        self.eta, self.theta = entries_of(self.leaf).reshape(*eta.shape), theta

    def unknown(self, coordinates: tuple[np.ndarray, ...] = ()) -> Value:
        return constant(self.theta[coordinates])

    def _huber(self, residual: Value, delta: Value, span: Span) -> Value:
        """Its tangent, since its conic form has variables of its own."""
        here = np.reshape(np.asarray(residual.expression().value), residual.shape)
        return (residual - here) * np.clip(here, -delta.offset, delta.offset) + huber(here, delta.offset)


def slope(
    program: ast.TypedProgram,
    eta: np.ndarray,
    theta: np.ndarray,
    params: Mapping[str, Any],
    declared: Declared,
) -> np.ndarray:
    """For one unit of each row's weight, which must be positive."""
    lowering = NearEta(Indexer(program, params, None), declared, eta, theta)
    variable, weights = lowering.leaf.variable, lowering.indexer.weights
    with np.errstate(all="ignore"):
        generator = lowering.scalar(program.generator.formula).expression(CONVEX)
        is_formula = all(each is variable for each in generator.variables())
        gradient = generator.grad.get(variable, np.zeros(eta.size)) if is_formula else None
    if gradient is None:
        raise InputError("the generator has no known slope at these rows, so there is no mean to predict")
    slopes = np.reshape(gradient.toarray() if sparse.issparse(gradient) else gradient, eta.shape)
    return slopes if weights is None else (slopes.T / weights).T
