"""What the solvers need of a problem. `solvers.py` says which needs what."""

from collections.abc import Callable

from cse.compiler.forms.generators import Coupling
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
    kinds,
)
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.sets import Pieces
from cse.compiler.forms.symbols import INFINITY, ZERO, T, is_smooth
from cse.compiler.forms.term_patterns import ALL
from cse.compiler.planning.graph import GraphTerm
from cse.compiler.planning.problem import NormalProblem
from cse.compiler.planning.smooth import SmoothForm


def is_least_squares(problem: NormalProblem) -> bool:
    slope = problem.slope()
    plain = problem.terms == ["entrywise"] and problem.main.is_unconstrained
    return plain and slope is not None and bool(slope[0].is_positive) and slope[2] == 0


def is_log_det(problem: NormalProblem) -> bool:
    main, slope = problem.main, problem.slope()
    if problem.terms != ["spectral"] or slope is None or main.total:
        return False
    half_line = (main.lower.off, main.upper.off) in ((-INFINITY, ZERO), (ZERO, INFINITY))
    return half_line and slope[0] == 0 and bool(slope[2].is_negative) and problem.context.mirrored


def is_block_log_det(problem: NormalProblem) -> bool:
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


def is_fantope(problem: NormalProblem) -> bool:
    main = problem.main
    if problem.terms != ["spectral"] or main.total is None:
        return False
    spends = main.total[0] == main.total[1] or main.total[0] == -INFINITY
    return (
        spends and main.formula.off == 0 and main.lower.off == 0 and bool(main.upper.off.is_extended_positive)
    )


def is_floored(problem: NormalProblem) -> bool:
    main, slope = problem.main, problem.slope()
    if problem.terms not in (["spectral"], ["spectral", "entrywise"]) or slope is None or main.total:
        return False
    floor_only = main.lower.off != -INFINITY and main.upper.off == INFINITY and problem.context.mirrored
    return (
        floor_only and bool(slope[0].is_positive) and slope[1:] == (0, 0) and not main.lower.depends_on("c")
    )


def is_plain_atom(problem: NormalProblem) -> bool:
    term = problem.generator.couplings[0]
    return isinstance(term, Coupling) and (term.weight, term.factor) == (1, 1) and problem.is_box


def has_model(problem: NormalProblem) -> bool:
    return problem.has_projection and "opaque" not in problem.terms


def has_exact_terms(problem: NormalProblem) -> bool:
    """Whether the prox of the penalty must iterate, although that of each of its terms need not."""
    iterate = problem.has(Intersection | Stencil)
    return not (iterate or composes(problem.pieces))


def smooth_is(test: Callable[[ProgramContext, SmoothForm, Pieces], bool], problem: NormalProblem) -> bool:
    return problem.smooth is not None and test(problem.context, problem.smooth, problem.pieces)


def is_sparse_and_low_rank(problem: NormalProblem) -> bool:
    """A symmetric theta is the sum of a part in intervals and a semidefinite one."""
    total, *others = problem.pieces
    if others or not isinstance(total, Intersection) or problem.context.space.kind != "symmetric":
        return False
    members = [
        part.pieces if isinstance(part, Member) and not part.is_matrix else (part,) for part in total.parts
    ]
    pieces = sorted((piece for member in members for piece in member), key=lambda piece: piece.stage)
    if len(members) != 2 or kinds(pieces) != [Box, SpectralBox]:
        return False
    return isinstance(bound := pieces[1], SpectralBox) and (
        bound.lower.off.is_infinite or bound.upper.off.is_infinite
    )


def has_several_constraints(problem: NormalProblem) -> bool:
    """With no curvature beside them, splitting finds no feasible point of the dual."""
    form = problem.generator
    formulas = (*form.entrywise.formula, *form.spectral.formula)
    is_linear = not form.couplings and not any(formula.diff(T).has(T) for formula in formulas)
    return is_linear and len(problem.terms) > 1


def slows_splitting(problem: NormalProblem) -> bool:
    """Differences along several axes have a prox that iterates, within each step."""
    return has_several_constraints(problem) or sum(isinstance(piece, Chain) for piece in problem.pieces) > 1


def fuses(problem: NormalProblem) -> bool:
    return has_model(problem) and problem.has(RowDifferences)


def is_separable(problem: NormalProblem) -> bool:
    """Whether each term of the graph form adds over its entries."""
    return problem.graph is not None and all(
        isinstance(term, Box)
        or (isinstance(term, GraphTerm) and term.magnitude.kind == "entries" and term.kind != "budget")
        for term in problem.graph.terms
    )


def has_optional_differences(problem: NormalProblem) -> bool:
    """Plain least squares with several differences of a vector, of which parameters may leave only one."""
    context, pieces = problem.context, problem.pieces
    is_plain = has_model(problem) and is_least_squares(problem) and problem.main.formula.off == T**2 / 2
    # The solvers of a model leave constants out, and those of the graph form do not.
    has_constants = context.program.is_loss or problem.generator.constants
    are_differences = len(pieces) > 1 and all(isinstance(piece, Chain | Stencil) for piece in pieces)
    return is_plain and not has_constants and context.space.kind == "vector" and are_differences


def has_long_rows(problem: NormalProblem) -> bool:
    """Higher differences, or a matrix times a vector theta, on which splitting converges slowly.

    Least squares with second differences is one prox, which is quicker. Beyond them it loses its digits.
    """
    taps = [len(piece.taps) for piece in problem.pieces if isinstance(piece, Stencil)]
    is_one_prox = is_least_squares(problem) and len(problem.pieces) == 1 and max(taps, default=0) <= 3
    has_product = "couplings" in problem.terms and problem.context.space.kind == "vector"
    return has_product or (bool(taps) and not is_one_prox)
