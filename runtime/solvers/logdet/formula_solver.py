"""The solver for a log-determinant plus a convex formula of the entries, with a product of intervals."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.core.layout import Layout
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import BlockSolution, Nonzeros
from cse.runtime.generators import compiled
from cse.runtime.sets.intervals import Intervals
from cse.runtime.solvers.logdet import formula_steps, solver
from cse.runtime.solvers.logdet.form import FormulaModel, StandardForm
from cse.runtime.solvers.logdet.formula_column import Formulas
from cse.runtime.solvers.protocols import ModelBuilder, Subproblem


@dataclass(frozen=True)
class FormulaSolver:
    """`build` gives a `FormulaModel`. A problem that may have no solution is left to the next solver."""

    build: ModelBuilder

    def __call__(self, problem: Subproblem, job: Job) -> BlockSolution | None:
        layout, problem = problem.layout, replace(problem, build=self.build)
        model = problem.model_on(layout)
        assert isinstance(model, FormulaModel) and isinstance(model.support, Intervals)
        form, off = StandardForm.of(model), model.off.plus(*model.support.off_diagonal)
        on = model.on.plus(form.diagonal(model) - problem.source.take(layout.diagonal), 0.0)
        (weights, roots, alone), at_zero = np.empty((3, layout.variables)), compiled.at_zero(off, layout.size)
        weights[:] = model.weight
        left, right, values = at_zero if at_zero.shape[1] == 1 else _off_diagonal(at_zero, layout)
        if np.isnan(left + values).any() or not formula_steps.solve_alone(on, weights, roots, alone):
            return None
        formulas = Formulas(off, on, weights, roots, alone, np.zeros(3, np.int64))
        part = solver.start(problem, job, formulas)
        # A fit that ends early can have zeros where the formula allows none.
        if part.stop and ((left == np.inf) | (right == -np.inf)).any():
            return None
        if part.stop == "max_iter" and not job.max_iter:  # slow where K is nearly singular, unlike splitting
            return None
        constant = float(values.sum()) * (layout.size - layout.variables if len(values) == 1 else 1)
        constant -= float(weights @ np.log(weights))
        if model.off.has_edges or model.on.has_edges:
            part = replace(part, primal=_snapped(part, formulas))
        slopes = compiled.at_zero(model.off.plus(0.0, 0.0), layout.size)
        # A fit can be pickled, so this holds nothing of the program's module.
        dual = partial(_dual, part, model.support, slopes[:2])
        return replace(part, dual=dual, certificate=part.certificate.shifted(constant))


def _off_diagonal(rows: Array, layout: Layout) -> Array:
    rows[:, layout.diagonal.positions] = 0
    return rows


def _snapped(part: BlockSolution, formulas: Formulas) -> Array | Nonzeros:
    found, diagonal = part.nonzeros, part.layout.diagonal.positions
    variables = np.searchsorted(diagonal, found.positions)
    variables[diagonal[variables] != found.positions] = -1
    formula_steps.snap(formulas, found.positions, variables, found.values)
    if isinstance(part.primal, Nonzeros):
        return found
    part.primal[found.positions] = found.values
    return part.primal


def _dual(part: BlockSolution, support: Intervals, slopes_at_zero: Array) -> Array:
    """The kernels' z includes the formula's slope."""
    (lower, upper), (left, right), theta = support.bounds, slopes_at_zero, part.theta
    with np.errstate(invalid="ignore"):
        z = np.clip(part.z - np.clip(0.0, left, right), lower, upper)
    return np.where(theta > 0, upper, np.where(theta < 0, lower, z))
