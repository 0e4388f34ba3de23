"""Each solver declares what it needs; the first whose needs are met is chosen."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from cse.compiler.extensions import registry
from cse.compiler.forms.generators import Coupling
from cse.compiler.forms.pieces import Intersection, SpectralBox, Stencil, kinds
from cse.compiler.forms.symbols import T
from cse.compiler.planning import needs
from cse.compiler.planning.entry_formulas import log_det_and_formula
from cse.compiler.planning.problem import NormalProblem
from cse.compiler.planning.scaling import matrix_scaling
from cse.compiler.planning.smooth import is_quadratic, is_regression
from cse.compiler.planning.substitutions import Substitution, substitutions


@dataclass(frozen=True)
class SolverSpec:
    """`kernel` is the "module:function" of a runtime `Solver`'s `start`, and it has the same facts.

    If the solver may decline or stall, `then` takes over.
    """

    name: str
    method: str
    kernel: str
    takes: Callable[[NormalProblem], bool]
    copies: int = 0
    releases_gil: bool = False
    then: "SolverSpec | None" = None
    is_one_pass: bool = False
    # The module that has the functions of its `PathSolver`.
    path: str | None = None
    # The "module:function" of its own bound on what an answer leaves in doubt.
    doubt: str | None = None
    # Whether `kernel` is a class, to be given the model in which the formulas of entries are compiled.
    compiles_formulas: bool = False
    # What it is given: the model built from the normal forms, the smooth or the graph form, or the text.
    reads: Literal["model", "smooth", "graph", "text"] = "model"

    # Whether it takes what is left of a kind of problem, so that `explain()` says what would be faster.
    is_general: bool = False

    @property
    def chain(self) -> list["SolverSpec"]:
        return [self, *(self.then.chain if self.then else ())]


def _atom_solvers(problem: NormalProblem) -> list[SolverSpec]:
    """The solver that an atom declares for itself, if the atom is the whole generator."""
    term = problem.generator.couplings[0] if problem.terms == ["couplings"] else None
    declared = registry.ATOMS[term.name].solver if isinstance(term, Coupling) else None
    return [SolverSpec(*declared, takes=needs.is_plain_atom)] if declared else []


CONIC = SolverSpec(
    "cvxpy",
    "a general conic solver takes the problem as it is written",
    "cse.conic.fallback:ConicSolver",
    lambda problem: True,
    reads="text",
)
ADMM = SolverSpec(
    "ADMM",
    "each term is a simple function of a linear map, and gets its own prox; one factorisation ties them",
    "cse.runtime.graph.admm:start",
    lambda problem: problem.graph is not None,
    then=CONIC,
    reads="graph",
)
INTERIOR = SolverSpec(
    "interior point",
    "each term adds over the entries of a linear map: predictor-corrector steps, then a solve on their face",
    "cse.runtime.graph.interior:start",
    needs.is_separable,
    then=ADMM,
    reads="graph",
)
SCALING = SolverSpec(
    "matrix scaling",
    "an entropy with bounds on the sums of rows and columns is solved by scaling each in turn",
    "cse.runtime.solvers.scaling:Scaling",
    lambda problem: matrix_scaling(problem) is not None,
    copies=4,
    then=INTERIOR,
    reads="graph",
)
SPLITTING = SolverSpec(
    "splitting",
    "accelerated Douglas-Rachford between the prox of the generator and that of the penalty",
    "cse.runtime.solvers.splitting:start",
    needs.has_model,
    copies=26,
)
REGRESSION = SolverSpec(
    "proximal Newton",
    "Newton steps on a working set of cells, with the loss's slope and curvature compiled from its formula",
    "cse.runtime.solvers.regression.solver:start",
    lambda problem: problem.regression is not None,
    releases_gil=True,
    path="cse.runtime.solvers.regression.paths",
)
BY_PARTS = SolverSpec(
    "splitting by parts",
    "accelerated ADMM, with one prox of the generator and one of each set in a step",
    "cse.runtime.solvers.parts.alternating:start",
    lambda problem: needs.has_model(problem) and kinds(problem.pieces) == [Intersection],
    copies=60,
)
# For smooth losses of products with theta. Each that suits a problem hands over to the next.
SMOOTH_SOLVERS = [
    SolverSpec(
        REGRESSION.name,
        REGRESSION.method,
        "cse.runtime.solvers.regression.moments:start",
        lambda problem: (
            needs.smooth_is(is_regression, problem)
            and (problem.context.axes == "i" or not needs.smooth_is(is_quadratic, problem))
        ),
        reads="smooth",
    ),
    SolverSpec(
        "coordinate descent",
        "sweeps and Newton steps on a working set of entries, with the Gram matrices of the products",
        "cse.runtime.solvers.smooth.descent:start",
        lambda problem: needs.smooth_is(is_quadratic, problem),
        copies=20,
        reads="smooth",
    ),
    SolverSpec(
        "proximal gradient",
        "accelerated steps along the gradient of the losses, each followed by the prox of the other terms",
        "cse.runtime.solvers.smooth.gradient:start",
        lambda problem: not needs.smooth_is(is_quadratic, problem),
        copies=20,
        reads="smooth",
    ),
]
CLOSED_FORM = SolverSpec(
    "closed form",
    "for least squares the solution is one prox of the penalty",
    "cse.runtime.solvers.direct:least_squares",
    lambda problem: (
        needs.has_model(problem)
        and needs.is_least_squares(problem)
        and not isinstance(problem.pieces[0], Intersection)
    ),
    then=SPLITTING,
    is_one_pass=True,
)
ONE_PROX = SolverSpec(
    "one prox",
    "first or second differences alone take one prox of the penalty, and others an interior-point method",
    "cse.runtime.solvers.direct:low_differences",
    needs.has_optional_differences,
)
LOCAL_DOUBT = "cse.runtime.solvers.block_logdet.doubt:doubt"
LATENT_DOUBT = "cse.runtime.solvers.parts.doubt:doubt"
SOLVERS = [
    SolverSpec(
        "log-det with low rank",
        "proximal gradient on the part in intervals, with the part of low rank minimised out",
        "cse.runtime.solvers.parts.profiled:start",
        lambda problem: needs.is_log_det(problem) and needs.is_sparse_and_low_rank(problem),
        copies=30,
        then=replace(BY_PARTS, doubt=LATENT_DOUBT),
        doubt=LATENT_DOUBT,
    ),
    BY_PARTS,
    SolverSpec(
        "flows",
        "dual ascent on the flow along each edge, with coarse steps across large clusters",
        "cse.runtime.solvers.clustering.solver:least_squares",
        lambda problem: (
            needs.fuses(problem)
            and len(problem.pieces) == 1
            and needs.is_least_squares(problem)
            and problem.main.formula.off == T**2 / 2
        ),
    ),
    SolverSpec(
        "dual ascent",
        "accelerated Dykstra steps, each one prox of every term of the penalty in turn",
        "cse.runtime.solvers.dykstra:start",
        lambda problem: (
            needs.has_model(problem) and needs.is_least_squares(problem) and needs.has_exact_terms(problem)
        ),
        copies=24,
        then=SPLITTING,
    ),
    SolverSpec(
        "splitting with flows",
        "accelerated Douglas-Rachford, with dual ascent on flows for the prox of the penalty",
        "cse.runtime.solvers.clustering.solver:any_generator",
        needs.fuses,
        is_general=True,
    ),
    replace(INTERIOR, takes=lambda problem: needs.has_long_rows(problem) and needs.is_separable(problem)),
    replace(
        CLOSED_FORM,
        name="banded Newton",
        method="for least squares the solution is one prox of the penalty, found by steps on a banded system",
        takes=lambda problem: CLOSED_FORM.takes(problem) and problem.has(Stencil),
    ),
    CLOSED_FORM,
    SolverSpec(
        "entry by entry",
        "each entry solves one equation, in closed form or by safeguarded Newton steps",
        "cse.runtime.solvers.direct:entry_by_entry",
        lambda problem: problem.terms == ["entrywise"] and problem.is_box and not problem.main.total,
    ),
    SolverSpec(
        "log-det",
        "block coordinate ascent on x - z, each entry in its own interval",
        "cse.runtime.solvers.logdet.solver:start",
        lambda problem: needs.is_log_det(problem) and problem.is_box,
        releases_gil=True,
    ),
    SolverSpec(
        "log-det with formulas",
        "block coordinate ascent on x - z, with Newton steps and the compiled prox of each entry's formula",
        "cse.runtime.solvers.logdet.formula_solver:FormulaSolver",
        lambda problem: log_det_and_formula(problem) is not None and problem.is_box,
        releases_gil=True,
        then=SPLITTING,
        compiles_formulas=True,
    ),
    SolverSpec(
        "block log-det",
        "block coordinate ascent on x - z, one column or one group's columns of all classes at a time",
        "cse.runtime.solvers.block_logdet.solver:start",
        needs.is_block_log_det,
        copies=17,
        then=replace(SPLITTING, doubt=LOCAL_DOUBT),
        doubt=LOCAL_DOUBT,
    ),
    SolverSpec(
        "low-rank splitting",
        "Douglas-Rachford that follows a few vectors in each block, with one water level for all blocks",
        "cse.runtime.solvers.fantope.low_rank:start",
        lambda problem: needs.is_fantope(problem) and problem.is_box,
        copies=13,
        then=SPLITTING,
    ),
    SolverSpec(
        "eigenvalue floor",
        "the penalty's prox if that is feasible, else gradient steps on the floor's low-rank multiplier",
        "cse.runtime.solvers.eigenvalue_floor:start",
        lambda problem: (
            needs.has_model(problem)
            and needs.is_floored(problem)
            and not isinstance(problem.pieces[0], Intersection)
        ),
        copies=19,
        then=SPLITTING,
    ),
    SCALING,
    replace(
        BY_PARTS,
        name="splitting with low rank",
        method="accelerated ADMM, with a prox of the penalty that follows the few leading vectors",
        takes=lambda problem: needs.has_model(problem) and kinds(problem.pieces) == [SpectralBox],
        copies=26,
    ),
    replace(INTERIOR, takes=lambda problem: needs.slows_splitting(problem) and needs.is_separable(problem)),
    replace(ADMM, takes=lambda problem: needs.has_several_constraints(problem) and problem.graph is not None),
    SPLITTING,
    INTERIOR,
    ADMM,
    CONIC,
]


def choose(problem: NormalProblem) -> tuple[SolverSpec, Substitution | None]:
    """The first solver that takes the problem, as it is written or after a change of variables."""
    if problem.smooth:
        solver = choose(replace(problem, smooth=None))[0]
        for each in reversed(SMOOTH_SOLVERS):
            solver = replace(each, then=solver) if each.takes(problem) else solver
        return solver, None
    if problem.context.program.design:
        return next(solver for solver in (REGRESSION, INTERIOR, ADMM, CONIC) if solver.takes(problem)), None
    changes = [None, *substitutions(problem)]
    solver, change = next(
        (solver, change)
        for solver in [*_atom_solvers(problem), *SOLVERS]
        for change in changes
        if solver.takes(change.problem if change else problem)
    )
    if solver.kernel == INTERIOR.kernel and not change and ONE_PROX.takes(problem):
        return replace(ONE_PROX, then=solver), None
    return solver, change
