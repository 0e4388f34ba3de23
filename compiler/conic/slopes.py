"""The slope of a regression's generator in eta, by cvxpy's own derivatives."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from cse.compiler.conic.indexing import Indexer, IndexGrid
from cse.compiler.conic.lowering import Declared, Lowering
from cse.compiler.conic.model import ConicModel
from cse.compiler.conic.values import CONVEX, Leaf, Value, constant, entries_of
from cse.dsl import program as tree
from cse.errors import InputError


class InEta(Lowering):
    """The leaf is eta, and theta is numbers."""

    def __init__(self, indexer: Indexer, declared: Declared, eta: np.ndarray, theta: np.ndarray) -> None:
        super().__init__(
            ConicModel(), indexer, declared, Leaf(eta.size), np.arange(eta.size).reshape(eta.shape)
        )
        self.theta = theta

    def _lower(self, node: tree.Expr, grid: IndexGrid) -> Value:
        if not (isinstance(node, tree.Entry) and isinstance(node.array, tree.Unknown)):
            return super()._lower(node, grid)
        place = self.indexer.coordinates(node, grid)
        return (
            entries_of(self.leaf, self.columns[place])
            if node.array.name == "eta"
            else constant(self.theta[place])
        )


def slope(
    program: tree.Program, eta: np.ndarray, theta: np.ndarray, params: Mapping[str, Any], declared: Declared
) -> np.ndarray:
    lowering = InEta(Indexer(program, params, None), declared, eta, theta)
    generator, variable = (
        lowering.scalar(program.generator.formula).expression(CONVEX),
        lowering.leaf.variable,
    )
    variable.value = eta.ravel()
    with np.errstate(all="ignore"):
        is_formula = all(each is variable for each in generator.variables())
        gradient = generator.grad.get(variable, np.zeros(eta.size)) if is_formula else None
    if gradient is None:
        raise InputError("the generator has no known slope at these rows, so there is no mean to predict")
    return np.reshape(gradient.toarray() if sparse.issparse(gradient) else gradient, eta.shape)
