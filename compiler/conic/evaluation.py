"""The objective at a given theta: the lowering, run on numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from cse.compiler.conic.indexing import Indexer, IndexGrid
from cse.compiler.conic.lowering import Declared, Lowering
from cse.compiler.conic.model import ConicModel
from cse.compiler.conic.values import CvxpyValue, Leaf, Value, constant
from cse.dsl import program as ast
from cse.dsl.diagnostics import Span
from cse.dsl.traversal import varies


class Tolerant(ConicModel):
    """Records by how much numbers break a constraint, relative to `size`, instead of refusing them."""

    def __init__(self, size: float) -> None:
        super().__init__()
        self.size, self.violation = size, 0.0

    def record(self, excess: np.ndarray, size: np.ndarray | float = 0.0) -> None:
        shares = np.where(excess <= 0, 0.0, excess / (self.size + size))
        self.violation = max(self.violation, np.nan_to_num(shares, nan=np.inf).max(initial=0.0))

    def nonpositive(self, value: Value) -> None:
        live = value.counts > 0
        self.record(value.offset.ravel()[~live])
        super().nonpositive(value.take(np.flatnonzero(live)))

    def _check_bounds(self, leaf: Leaf) -> None:
        self.record(leaf.lower - leaf.upper)
        np.minimum(leaf.lower, leaf.upper, out=leaf.lower)


class Evaluation(Lowering):
    """Only what is itself a minimum, such as the penalty of an intersection, still has variables."""

    model: Tolerant

    def __init__(
        self,
        indexer: Indexer,
        declared: Declared,
        theta: np.ndarray,
        parts: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.parts = dict(parts or {})
        model = Tolerant(max(float(np.abs(each).max()) for each in (theta, *self.parts.values())))
        super().__init__(model, indexer, declared, Leaf(0), np.arange(theta.size).reshape(theta.shape))
        self.theta = theta

    def normalise(self) -> None:
        """Divide theta and its parts by their size."""
        size, self.model.size = self.model.size, 1.0
        self.theta, self.parts = self.theta / size, {name: part / size for name, part in self.parts.items()}

    def summand(self, part: ast.Part, every_column: np.ndarray) -> Lowering:
        if not self.parts:
            return super().summand(part, every_column)
        own = Evaluation(self.indexer, self.declared, self.parts[part.name])
        own.model = self.model
        return own

    def unknown(self, coordinates: tuple[np.ndarray, ...] = ()) -> Value:
        return constant(self.theta[coordinates])

    def varies(self, node: ast.Expr) -> bool:
        return False

    def spectra(self, node: ast.Expr) -> set[ast.Expr]:
        return set()

    def require(self, constraint: ast.Constraint) -> None:
        for grid in self._grids(constraint, IndexGrid()):
            left, right = (
                self.value(side, grid).offset.reshape(len(grid), -1)
                for side in (constraint.left, constraint.right)
            )
            excess = np.abs(left - right) if constraint.operator == "==" else left - right
            self.model.record(excess, np.abs(left) + np.abs(right))

    def declared_form(self, name: str, array: Value, constants: Sequence[Value], span: Span) -> Value:
        value = super().declared_form(name, array, constants, span)
        (atom,) = value.terms
        assert isinstance(atom, CvxpyValue)
        return value if atom.expression.variables() else constant(atom.expression.value)

    def _multiply(self, node: ast.Binary, left: Value, right: Value) -> Value:
        if varies(node.left) and varies(node.right):  # t * log(t) is 0 at 0
            a, b = left.offset, right.offset
            return constant(np.where((a == 0) | (b == 0), 0.0, a * b))
        return super()._multiply(node, left, right)
