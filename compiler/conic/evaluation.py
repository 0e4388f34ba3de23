"""The objective at a given theta: the lowering, run on numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from time import monotonic
from typing import Any

import cvxpy as cp
import numpy as np

from cse.compiler.conic.backends import choose_solvers, run
from cse.compiler.conic.indexing import Indexer, IndexGrid
from cse.compiler.conic.lowering import Declared, Lowering
from cse.compiler.conic.model import ConicModel
from cse.compiler.conic.problem import indexer_for, number_entries, quietly, response_term
from cse.compiler.conic.support import support_function
from cse.compiler.conic.values import CONVEX, CvxpyValue, Leaf, Value, constant
from cse.dsl import program as ast
from cse.dsl.diagnostics import Span
from cse.dsl.traversal import varies
from cse.errors import NoSolutionError

# A constraint holds, as far as a conic solver can make it, if it misses by no more than this share.
FEASIBLE = 1e-7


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


def evaluate(
    program: ast.TypedProgram,
    x: np.ndarray,
    params: Mapping[str, Any],
    theta: np.ndarray,
    *,
    intercept: np.ndarray | None = None,
    summands: Mapping[str, np.ndarray] | None = None,
    members: np.ndarray | None = None,
    declared: Declared | None = None,
    seconds: float = np.inf,
    slack: float = FEASIBLE,
    gap: float | None = None,
) -> float:
    """The objective at `theta`, which is infinite if that misses a constraint by more than `slack`.

    A term that is itself a minimum takes a conic solver. If that fails, or needs more `seconds`, this is NaN.
    With a `gap` to aim at, it is valued from above, at a feasible point.
    Given `summands` must add up to `theta`. Without them, theta is shared among its parts at the least cost.
    """
    point = Evaluation(indexer_for(program, x, params, members), declared or {}, theta, summands)
    every_column, _ = number_entries(x.shape, program.space.is_symmetric, None)
    with quietly():
        if design := point.indexer.design:
            point.eta = constant(design.eta(theta, intercept))
        value = point.scalar(program.generator.formula)
        if not program.is_loss:
            value -= point.scalar(response_term(program)) if design else float(np.vdot(x, theta))
        for constraint in program.generator.constraints:
            point.require(constraint)
        if size := point.model.size:
            # The penalty is homogeneous, and a conic solver's tolerances suit numbers near 1.
            point.normalise()
            value += support_function(program.support, point, every_column) * size
        if point.model.violation > slack or not np.isfinite(value.offset).all():
            return np.inf
        constraints = point.model.all_constraints()
        if not value.terms and not constraints:
            return value.offset.item()
        unit = max((np.abs(weights.data).max() for weights in value.terms.values()), default=1.0)
        problem = cp.Problem(
            cp.Minimize(cp.sum((value.varying * (1 / unit)).expression(CONVEX))), constraints
        )
        solvers = choose_solvers(point.model.cone_sides, None)
        target = None if gap is None else lambda upper, lower: gap / unit
        try:
            outcome = run(problem, solvers, 1e-8, monotonic() + seconds, target=target)
        except NoSolutionError:
            return np.nan
    least = outcome.bounds[0] if target else outcome.value if outcome.converged else np.inf
    return value.offset.item() + unit * least if least < np.inf else np.nan


def loss_at(
    program: ast.TypedProgram,
    terms: list[ast.Expr],
    params: Mapping[str, Any],
    eta: np.ndarray,
    declared: Declared,
) -> float:
    """These terms of the generator at `eta`, less `<y, eta>` if the program leaves that unsaid."""
    weights = params["_design"].weights
    point = Evaluation(Indexer(program, params, None), declared, np.ones(1))
    point.eta = constant(eta if weights is None else eta[weights > 0])
    with quietly():
        values = [point.scalar(term) for term in terms]
        values += [] if program.is_loss else [-point.scalar(response_term(program))]
    is_known = point.model.violation <= FEASIBLE and not any(value.terms for value in values)
    return sum(value.offset.item() for value in values) if is_known else np.inf
