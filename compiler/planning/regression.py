"""Whether a problem suits the regression solver, and in what form."""

from dataclasses import dataclass, replace

from cse.compiler.forms.generators import GeneratorForm, quadratic_slope
from cse.compiler.forms.losses import RowLoss, UnsupportedTerm, constant_by_row, row_loss
from cse.compiler.forms.pieces import Ball, Box, Opaque
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.sets import Pieces, slope_past, summed
from cse.compiler.forms.stable import second_derivative
from cse.compiler.forms.symbols import INFINITY, ZERO, ByDiagonal, Unsupported, value_at
from cse.compiler.forms.term_patterns import SINGLE
from cse.compiler.forms.terms import Clause
from cse.compiler.proofs.claims import quoted
from cse.compiler.proofs.losses import CurvatureBound, curvature_bound, is_smooth_loss
from cse.dsl.traversal import reads_eta


@dataclass(frozen=True)
class RegressionForm:
    """The loss, plus `ridge * theta^2 / 2 + slope * theta + at_zero` by entry, plus the `constants`."""

    loss: RowLoss
    bound: CurvatureBound | None
    ridge: ByDiagonal
    slope: ByDiagonal
    at_zero: ByDiagonal
    constants: tuple[Clause, ...] = ()


class Unsuited(Exception):
    """Its text names the term or the set that the solver cannot take."""


def loss_clauses(form: GeneratorForm) -> list[Clause]:
    return [clause for clause, relation, _ in form.clauses if not relation and reads_eta(clause.body)]


def smooth_loss(context: ProgramContext, form: GeneratorForm) -> RowLoss:
    clauses = loss_clauses(form)
    try:
        loss = row_loss(context, clauses)
    except UnsupportedTerm as error:
        shape = "a formula of each entry of eta, nor of one sum along each row"
        raise Unsuited(f"{quoted(error.clause.span)} is neither {shape}") from None
    if not is_smooth_loss(context, loss):
        rough = [clause for clause in clauses if not is_smooth_loss(context, row_loss(context, [clause]))]
        spans = quoted(*(clause.span for clause in rough or clauses))
        raise Unsuited(f"{spans} is not proved to have a slope and a finite curvature at every eta")
    return loss


def with_design(
    context: ProgramContext, form: GeneratorForm, loss: RowLoss, pieces: Pieces
) -> tuple[RegressionForm, Pieces]:
    """The set takes over the signs that the generator asks of theta."""
    own = loss_clauses(form)
    for clause, _, _ in form.clauses:
        if clause not in own:
            raise Unsuited(f"{quoted(clause.span)} is not a ridge, a linear term or a sign of theta")
    if loss.row is None and second_derivative(loss.entry) == 0:
        raise Unsuited(f"{quoted(context.program.generator.formula.span)} is linear in eta")
    by_row = {clause: constant_by_row(context, clause) for clause in form.constants}
    loss = replace(loss, entry=loss.entry + sum(part for part in by_row.values() if part is not None))
    pieces = summed(context, [*pieces, signs(context, form)])
    constants = tuple(clause for clause, part in by_row.items() if part is None)
    return replace(_regression(context, form, loss, pieces), constants=constants), pieces


def _regression(
    context: ProgramContext, form: GeneratorForm, loss: RowLoss, pieces: Pieces
) -> RegressionForm:
    formula = form.entrywise.formula
    off, on = map(quadratic_slope, formula)
    if off is None or on is None or off[2] != 0 or on[2] != 0:
        raise Unsuited(f"{quoted(*form.entrywise.spans)} is more than a ridge and a linear term")
    ridge, slope = ByDiagonal(off[0], on[0]), ByDiagonal(off[1], on[1])
    require_cells(context, pieces, has_ridge=all(part.is_positive for part in ridge))
    at_zero = formula.map(lambda part: value_at(part, ZERO))
    return RegressionForm(loss, curvature_bound(context, loss), ridge, slope, at_zero)


def signs(context: ProgramContext, form: GeneratorForm) -> Box:
    """The set whose penalty keeps theta to the signs that the generator allows."""
    try:
        lower = form.entrywise.lower.map(lambda end: slope_past(end, -INFINITY))
        upper = form.entrywise.upper.map(lambda end: slope_past(end, INFINITY))
    except Unsupported:
        raise Unsuited(f"{quoted(*form.entrywise.spans)} bounds theta by something other than 0") from None
    return Box((SINGLE,) * len(context.axes), lower, upper)


def require_cells(context: ProgramContext, pieces: Pieces, has_ridge: bool) -> None:
    support = quoted(next((p.span for p in pieces if isinstance(p, Opaque)), context.program.support.span))
    others = [piece for piece in pieces if not isinstance(piece, Box)]
    if others and context.mirrored:
        raise Unsuited(f"{support} is not a box, which a symmetric theta needs")
    if len(others) > 1 or not all(isinstance(piece, Ball) and piece.order == 2 for piece in others):
        raise Unsuited(f"{support} is not a box, a Euclidean ball on each cell, or the sum of the two")
    if not has_ridge and not all(piece.holds_zero(context, diagonal=True) for piece in pieces):
        raise Unsuited(f"{support} is not known to hold 0, and no ridge is known to be positive")
