"""Problems that need no iteration."""

import numpy as np

from cse.errors import NoSolutionError
from cse.runtime.core.arrays import Array
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import BlockSolution
from cse.runtime.generators.entrywise import Entrywise
from cse.runtime.generators.formula import Formula, Quadratic
from cse.runtime.sets.intervals import Intervals
from cse.runtime.sets.stencils import Stencils
from cse.runtime.solvers import shrinkage
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.protocols import Subproblem


def least_squares(problem: Subproblem, job: Job) -> BlockSolution | None:
    """For `a * theta^2 / 2 + b * theta` the solution is one prox of the penalty."""
    return _one_prox(*problem.read(), job)


def low_differences(problem: Subproblem, job: Job) -> BlockSolution | None:
    """Declines unless just one term is on, of at most second differences, and its knots come out exact."""
    x, model = problem.read()
    term, *others = model.penalty(job).terms
    if others or (isinstance(term, Stencils) and term.width > 3):
        return None
    answer = _one_prox(x, model, job)
    return None if answer and isinstance(term, Stencils) and not term.has_knots_of(answer.theta) else answer


def _one_prox(x: Array, model: Model, job: Job) -> BlockSolution | None:
    generator = model.generator
    assert isinstance(generator, Entrywise) and isinstance(generator.formula, Quadratic)
    if (answer := shrinkage.solve(x, model, generator.formula)) and answer.certificate.meets(job.tol):
        return answer
    penalty = model.penalty(job)
    a, b = generator.formula.a, generator.formula.b
    centred = x - b if np.any(b) else x
    # On a path, the search for knots starts from those of the last level.
    stencils = [term for term in penalty.terms if isinstance(term, Stencils)]
    kept = job.recalled("stencils", model.layout) if stencils else {}
    for stencil, last in zip(stencils, kept.get("sides", ())):
        stencil.sides = last if len(last) == len(stencil.sides) else stencil.sides
    penalty.prox(centred / a if a != 1 else centred, 1 / a)
    kept["sides"] = [stencil.sides for stencil in stencils]
    theta, z = penalty.sparsest(), penalty.feasible_dual(x)
    if z is None:
        return None
    terms = generator.value(theta), penalty.value(theta)
    certificate = model.certificate(x, theta, terms, -generator.conjugate(x - z))
    return BlockSolution(model.layout, theta, z, certificate)


def entry_by_entry(problem: Subproblem, job: Job) -> BlockSolution:
    """A scalar formula with an interval: z is the point of the interval that best lets theta be 0."""
    x, model = problem.read()
    generator, intervals = model.generator, model.support
    assert isinstance(generator, Entrywise) and isinstance(intervals, Intervals)

    def nearest_slope_at_zero(formula: Formula, y: Array) -> Array:
        return np.clip(y, *formula.slopes_at_zero(len(y)))

    wanted = x - generator.by_region(x - intervals.project(x), nearest_slope_at_zero)
    z = intervals.project(wanted)
    _refuse_where(~np.isfinite(z), model, "infeasible: the generator and the penalty allow no common value")
    minimiser = generator.argmin(x - z)
    theta = np.where(z == wanted, 0.0, minimiser)
    _refuse_where(~np.isfinite(theta), model, "unbounded: the objective has no minimum")
    bound = generator.value(theta) - float((x - z) @ theta)
    if np.isfinite(minimiser).all():
        bound = generator.value(minimiser) - float((x - z) @ minimiser)
    terms = generator.value(theta), intervals.value(theta)
    _refuse_where(np.full(len(x), not np.isfinite(terms[0])), model, "infeasible: the generator is infinite")
    return BlockSolution(model.layout, theta, z, model.certificate(x, theta, terms, bound))


def _refuse_where(failed: Array, model: Model, reason: str) -> None:
    if failed.any():
        entry = ", ".join(str(axis[0]) for axis in model.layout.coordinates(np.flatnonzero(failed)[:1]))
        raise NoSolutionError(f"the problem is {reason} at theta[{entry}].")
