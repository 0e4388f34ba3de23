"""Each solver declares what it needs; the first whose needs are met is chosen."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from cse.compiler.extensions import registry
from cse.compiler.forms.generators import Coupling, is_smooth
from cse.compiler.forms.pieces import (
    Ball,
    Box,
    Chain,
    Clique,
    Intersection,
    Member,
    Piece,
    RowDifferences,
    SpectralBox,
    Stencil,
    composes,
)
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.sets import Pieces
from cse.compiler.forms.symbols import INFINITY, ZERO, T
from cse.compiler.forms.term_patterns import ALL
from cse.compiler.planning.entry_formulas import log_det_and_formula
from cse.compiler.planning.graph import GraphTerm
from cse.compiler.planning.normal_form import Substitution, substitutions
from cse.compiler.planning.problem import NormalProblem
from cse.compiler.planning.scaling import matrix_scaling
from cse.compiler.planning.smooth import SmoothForm, is_quadratic, is_regression


@dataclass(frozen=True)
class SolverSpec:
    """`kernel` is the "module:function" of a runtime `Solver`'s `start`, and it has the same facts.

    If the solver may decline or stall, `then` takes over.
    """

    name: str
    method: str
    kernel: str
    needs: Callable[[NormalProblem], bool]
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


def _is_least_squares(problem: NormalProblem) -> bool:
    slope = problem.slope()
    plain = problem.terms == ["entrywise"] and problem.main.is_unconstrained
    return plain and slope is not None and bool(slope[0].is_positive) and slope[2] == 0


def _is_log_det(problem: NormalProblem) -> bool:
    main, slope = problem.main, problem.slope()
    if problem.terms != ["spectral"] or slope is None or main.total:
        return False
    half_line = (main.lower.off, main.upper.off) in ((-INFINITY, ZERO), (ZERO, INFINITY))
    return half_line and slope[0] == 0 and bool(slope[2].is_negative) and problem.context.mirrored


def _is_block_log_det(problem: NormalProblem) -> bool:
    """Log-determinants and a smooth formula of the entries, with cells that span classes or groups."""
    main, slope, entrywise = problem.main, problem.slope("ij"), problem.generator.entrywise
    if problem.terms not in (["spectral"], ["spectral", "entrywise"]) or slope is None or main.total:
        return False

    def fits(piece: Piece) -> bool:
        if isinstance(piece, Ball):
            return piece.cell[-1] == piece.cell[-2] != ALL
        is_across = isinstance(piece, Chain | Clique) and piece.axis == "c"
        return (is_across or isinstance(piece, Box)) and piece.holds_zero(problem.context, is_across)

    barrier = (main.lower.off, main.upper.off, slope[1]) == (-INFINITY, 0, 0) and slope[2] != 0
    barrier &= problem.context.is_nonnegative(-slope[2])
    is_smooth_beside = entrywise.is_unconstrained and all(map(is_smooth, entrywise.formula))
    # A linear term is better taken out of x.
    is_smooth_beside &= not entrywise.spans or any(f.diff(T, 2) != 0 for f in entrywise.formula)
    is_one_prox = composes(problem.pieces) and sum(isinstance(piece, Ball) for piece in problem.pieces) <= 1
    return bool(barrier and problem.context.mirrored and is_smooth_beside and is_one_prox) and all(
        map(fits, problem.pieces)
    )


def _is_fantope(problem: NormalProblem) -> bool:
    main = problem.main
    if problem.terms != ["spectral"] or main.total is None:
        return False
    spends = main.total[0] == main.total[1] or main.total[0] == -INFINITY
    return (
        spends and main.formula.off == 0 and main.lower.off == 0 and bool(main.upper.off.is_extended_positive)
    )


def _is_floored(problem: NormalProblem) -> bool:
    main, slope = problem.main, problem.slope()
    if problem.terms not in (["spectral"], ["spectral", "entrywise"]) or slope is None or main.total:
        return False
    floor_only = main.lower.off != -INFINITY and main.upper.off == INFINITY and problem.context.mirrored
    return (
        floor_only and bool(slope[0].is_positive) and slope[1:] == (0, 0) and not main.lower.depends_on("c")
    )


def _atom_solvers(problem: NormalProblem) -> list[SolverSpec]:
    """The solver that an atom declares for itself, if the atom is the whole generator."""
    term = problem.generator.couplings[0] if problem.terms == ["couplings"] else None
    declared = registry.ATOMS[term.name].solver if isinstance(term, Coupling) else None
    return [SolverSpec(*declared, needs=_is_plain_atom)] if declared else []


def _is_plain_atom(problem: NormalProblem) -> bool:
    term = problem.generator.couplings[0]
    return isinstance(term, Coupling) and (term.weight, term.factor) == (1, 1) and problem.is_box


def has_model(problem: NormalProblem) -> bool:
    return problem.has_projection and "opaque" not in problem.terms


def _has_exact_terms(problem: NormalProblem) -> bool:
    """Whether the prox of the penalty must iterate, although that of each of its terms need not."""
    iterate = any(isinstance(piece, Intersection | Stencil) for piece in problem.pieces)
    return not (iterate or composes(problem.pieces))


def _smooth_is(test: Callable[[ProgramContext, SmoothForm, Pieces], bool], problem: NormalProblem) -> bool:
    return problem.smooth is not None and test(problem.context, problem.smooth, problem.pieces)


def _is_sparse_and_low_rank(problem: NormalProblem) -> bool:
    """A symmetric theta is the sum of a part in intervals and a semidefinite one."""
    total, *others = problem.pieces
    if others or not isinstance(total, Intersection) or problem.context.space.kind != "symmetric":
        return False
    members = [
        part.pieces if isinstance(part, Member) and not part.is_matrix else (part,) for part in total.parts
    ]
    pieces = sorted((piece for member in members for piece in member), key=lambda piece: piece.stage)
    if len(members) != 2 or [type(piece) for piece in pieces] != [Box, SpectralBox]:
        return False
    return isinstance(bound := pieces[1], SpectralBox) and (
        bound.lower.off.is_infinite or bound.upper.off.is_infinite
    )


def _has_several_constraints(problem: NormalProblem) -> bool:
    """With no curvature beside them, splitting finds no feasible point of the dual."""
    form = problem.generator
    formulas = (*form.entrywise.formula, *form.spectral.formula)
    is_linear = not form.couplings and not any(formula.diff(T).has(T) for formula in formulas)
    return is_linear and len(problem.terms) > 1


def _slows_splitting(problem: NormalProblem) -> bool:
    """Differences along several axes have a prox that iterates, within each step."""
    return _has_several_constraints(problem) or sum(isinstance(piece, Chain) for piece in problem.pieces) > 1


def _fuses(problem: NormalProblem) -> bool:
    return has_model(problem) and any(isinstance(piece, RowDifferences) for piece in problem.pieces)


def _is_separable(problem: NormalProblem) -> bool:
    """Whether each term of the graph form adds over its entries."""
    return problem.graph is not None and all(
        isinstance(term, Box)
        or (isinstance(term, GraphTerm) and term.magnitude.kind == "entries" and term.kind != "budget")
        for term in problem.graph.terms
    )


def _has_long_rows(problem: NormalProblem) -> bool:
    """Higher differences, or a matrix times a vector theta, on which splitting converges slowly.

    Least squares with second differences is one prox, which is quicker. Beyond them it loses its digits.
    """
    taps = [len(piece.taps) for piece in problem.pieces if isinstance(piece, Stencil)]
    is_one_prox = _is_least_squares(problem) and len(problem.pieces) == 1 and max(taps, default=0) <= 3
    has_product = "couplings" in problem.terms and problem.context.space.kind == "vector"
    return has_product or (bool(taps) and not is_one_prox)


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
    _is_separable,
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
    has_model,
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
    lambda problem: has_model(problem) and [type(piece) for piece in problem.pieces] == [Intersection],
    copies=60,
)
# For smooth losses of products with theta. Each that suits a problem hands over to the next.
SMOOTH_SOLVERS = [
    SolverSpec(
        REGRESSION.name,
        REGRESSION.method,
        "cse.runtime.solvers.regression.moments:start",
        lambda problem: (
            _smooth_is(is_regression, problem)
            and (problem.context.axes == "i" or not _smooth_is(is_quadratic, problem))
        ),
        reads="smooth",
    ),
    SolverSpec(
        "coordinate descent",
        "sweeps and Newton steps on a working set of entries, with the Gram matrices of the products",
        "cse.runtime.solvers.smooth.descent:start",
        lambda problem: _smooth_is(is_quadratic, problem),
        copies=20,
        reads="smooth",
    ),
    SolverSpec(
        "proximal gradient",
        "accelerated steps along the gradient of the losses, each followed by the prox of the other terms",
        "cse.runtime.solvers.smooth.gradient:start",
        lambda problem: not _smooth_is(is_quadratic, problem),
        copies=20,
        reads="smooth",
    ),
]
CLOSED_FORM = SolverSpec(
    "closed form",
    "for least squares the solution is one prox of the penalty",
    "cse.runtime.solvers.direct:least_squares",
    lambda problem: (
        has_model(problem) and _is_least_squares(problem) and not isinstance(problem.pieces[0], Intersection)
    ),
    then=SPLITTING,
    is_one_pass=True,
)
LOCAL_DOUBT = "cse.runtime.solvers.block_logdet.doubt:doubt"
LATENT_DOUBT = "cse.runtime.solvers.parts.doubt:doubt"
SOLVERS = [
    SolverSpec(
        "log-det with low rank",
        "proximal gradient on the part in intervals, with the part of low rank minimised out",
        "cse.runtime.solvers.parts.profiled:start",
        lambda problem: _is_log_det(problem) and _is_sparse_and_low_rank(problem),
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
            _fuses(problem)
            and len(problem.pieces) == 1
            and _is_least_squares(problem)
            and problem.main.formula.off == T**2 / 2
        ),
    ),
    SolverSpec(
        "dual ascent",
        "accelerated Dykstra steps, each one prox of every term of the penalty in turn",
        "cse.runtime.solvers.dykstra:start",
        lambda problem: has_model(problem) and _is_least_squares(problem) and _has_exact_terms(problem),
        copies=24,
        then=SPLITTING,
    ),
    SolverSpec(
        "splitting with flows",
        "accelerated Douglas-Rachford, with dual ascent on flows for the prox of the penalty",
        "cse.runtime.solvers.clustering.solver:any_generator",
        _fuses,
        is_general=True,
    ),
    replace(INTERIOR, needs=lambda problem: _has_long_rows(problem) and _is_separable(problem)),
    replace(
        CLOSED_FORM,
        name="banded Newton",
        method="for least squares the solution is one prox of the penalty, found by steps on a banded system",
        needs=lambda problem: (
            CLOSED_FORM.needs(problem) and any(isinstance(p, Stencil) for p in problem.pieces)
        ),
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
        lambda problem: _is_log_det(problem) and problem.is_box,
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
        _is_block_log_det,
        copies=17,
        then=replace(SPLITTING, doubt=LOCAL_DOUBT),
        doubt=LOCAL_DOUBT,
    ),
    SolverSpec(
        "low-rank splitting",
        "Douglas-Rachford that follows a few vectors in each block, with one water level for all blocks",
        "cse.runtime.solvers.fantope.low_rank:start",
        lambda problem: _is_fantope(problem) and problem.is_box,
        copies=13,
        then=SPLITTING,
    ),
    SolverSpec(
        "eigenvalue floor",
        "the penalty's prox if that is feasible, else gradient steps on the floor's low-rank multiplier",
        "cse.runtime.solvers.eigenvalue_floor:start",
        lambda problem: (
            has_model(problem) and _is_floored(problem) and not isinstance(problem.pieces[0], Intersection)
        ),
        copies=19,
        then=SPLITTING,
    ),
    SCALING,
    replace(
        BY_PARTS,
        name="splitting with low rank",
        method="accelerated ADMM, with a prox of the penalty that follows the few leading vectors",
        needs=lambda problem: (
            has_model(problem) and [type(piece) for piece in problem.pieces] == [SpectralBox]
        ),
        copies=26,
    ),
    replace(INTERIOR, needs=lambda problem: _slows_splitting(problem) and _is_separable(problem)),
    replace(ADMM, needs=lambda problem: _has_several_constraints(problem) and problem.graph is not None),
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
            solver = replace(each, then=solver) if each.needs(problem) else solver
        return solver, None
    if problem.context.program.design:
        return next(solver for solver in (REGRESSION, INTERIOR, ADMM, CONIC) if solver.needs(problem)), None
    changes = [None, *substitutions(problem)]
    return next(
        (solver, change)
        for solver in [*_atom_solvers(problem), *SOLVERS]
        for change in changes
        if solver.needs(change.problem if change else problem)
    )
