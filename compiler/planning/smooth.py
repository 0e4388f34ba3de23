"""Whether a generator is smooth losses of products plus terms with a prox, and which solvers that suits."""

from dataclasses import dataclass, replace

import sympy

from cse.compiler.forms.generators import GeneratorForm, SeparableTerm, form_of, quadratic_slope
from cse.compiler.forms.pieces import Box, Intersection, Opaque, RowDifferences, Stencil, kinds
from cse.compiler.forms.products import (
    ProductLoss,
    as_eta,
    formula_of_product,
    on_product,
    product_losses,
    products_in,
    with_products,
)
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.sets import Pieces
from cse.compiler.forms.stable import derivative, second_derivative
from cse.compiler.forms.sublevels import natural_domain
from cse.compiler.forms.symbols import (
    NOTHING,
    ONE,
    ZERO,
    ByDiagonal,
    Formula,
    T,
    Unsupported,
    printable,
    value_at,
)
from cse.compiler.forms.term_patterns import match_pattern
from cse.compiler.forms.terms import Clause, terms
from cse.compiler.planning.regression import Unsuited, require_cells, signs
from cse.compiler.proofs.losses import is_differentiable, is_smooth_loss
from cse.dsl import program as ast
from cse.dsl.traversal import reads_eta


@dataclass(frozen=True)
class LinearBounds:
    """`slope * t + at_zero` is 0, or at most 0, for each entry t of `matrix @ theta`.

    With no matrix, that holds for its total over the entries of theta, plus the `constants`.
    """

    matrix: ast.Expr | None
    slope: Formula
    at_zero: Formula
    is_equality: bool
    constants: tuple[Clause, ...] = ()


@dataclass(frozen=True)
class SmoothForm:
    """The losses, plus `ridge * theta^2 / 2 + slope * theta + at_zero` by entry, plus the `rest`."""

    losses: tuple[ProductLoss, ...]
    rest: GeneratorForm
    bounds: tuple[LinearBounds, ...]
    ridge: ByDiagonal = NOTHING
    slope: ByDiagonal = NOTHING
    at_zero: ByDiagonal = NOTHING
    # More of the rest: terms of the entries that pass a test.
    restricted: tuple[tuple[Formula, SeparableTerm], ...] = ()


def smooth_form(context: ProgramContext, pieces: Pieces) -> SmoothForm | None:
    generator = with_products(context.program.generator)
    # The prox of these is a problem of its own, which would be solved at every step.
    if any(isinstance(piece, Opaque | RowDifferences | Intersection | Stencil) for piece in pieces):
        return None
    try:
        losses = product_losses(context, generator.formula)
        if not losses or not all(_is_smooth(context, loss) for loss in losses):
            return None
        summands = terms(as_eta(generator.formula, *products_in(generator.formula)))
        linear = [each for each in generator.constraints if form_of(context, [], (each,)).opaque]
        others = tuple(each for each in generator.constraints if each not in linear)
        rest = form_of(context, [each for each in summands if not reads_eta(each.body)], others)
        bounds = tuple(_linear_bounds(context, each) for each in linear)
        some = [_on_some_entries(context, clause) for clause in rest.opaque]
    except Unsupported:
        return None
    if rest.couplings or not _suits_design(context, losses) or not any(map(_is_curved, losses)):
        return None
    # Beside a penalty, the prox of a spectral term would take many factorisations.
    if rest.spectral.spans and not all(isinstance(p, Box) and p.lower == p.upper for p in pieces):
        return None
    form, entrywise = _less_ridge(SmoothForm(tuple(losses), rest, bounds), rest.entrywise)
    form = replace(form, rest=replace(rest, entrywise=entrywise, opaque=()))
    for test, term in some:
        form, term = _less_ridge(form, term, test)
        form = replace(form, restricted=(*form.restricted, (test, term)))
    return form if not bounds or is_quadratic(context, form, pieces) else None


def _is_smooth(context: ProgramContext, term: ProductLoss) -> bool:
    """A root of a sum of squares counts, though it has a kink where they all vanish."""
    own, loss = on_product(context, term.product), term.loss
    if term.outer is None:
        return is_smooth_loss(own, loss)
    is_positive = loss.row is None and own.is_nonnegative(loss.entry)
    signs = {"positive": True} if is_positive else {}
    slope = derivative(term.outer).xreplace({T: sympy.Dummy(real=True, **signs)})
    return (
        is_smooth_loss(own, loss)
        and is_differentiable(own, term.outer, **signs)
        and own.is_nonnegative(slope)
    )


def _suits_design(context: ProgramContext, losses: list[ProductLoss]) -> bool:
    """One loss owns the intercept, and no other has rows that a fit might weight."""
    design = context.program.design
    return not design or [design.type.shape[0] in loss.product.shape for loss in losses] == [
        not (loss.product.left or loss.product.right) and not k for k, loss in enumerate(losses)
    ]


def _linear_bounds(context: ProgramContext, constraint: ast.Constraint) -> LinearBounds:
    clause, matrix = Clause.of(constraint), None
    constants: tuple[Clause, ...] = ()
    if reads_eta(constraint) or context.axes != "i":
        raise Unsupported
    if products_in(constraint):
        product, formula = formula_of_product(context, constraint)
        matrix = product.left
    else:
        form = form_of(context, terms(clause.body), ())
        if clause.indices or clause.conditions or clause.body.shape or form.clauses:
            raise Unsupported
        formula, constants = form.entrywise.formula.off, form.constants
    slope = quadratic_slope(formula)
    if slope is None or slope[0] != 0 or slope[2] != 0:
        raise Unsupported
    return LinearBounds(matrix, slope[1], value_at(formula, ZERO), constraint.operator == "==", constants)


def _on_some_entries(context: ProgramContext, clause: Clause) -> tuple[Formula, SeparableTerm]:
    """A formula whose domain binds only where a test holds, as the logarithm of a matrix's diagonal does."""
    pattern = match_pattern(context, clause)
    if pattern.kind != "entry" or context.mirrored:
        raise Unsupported
    test, formula = map(printable, pattern.at(context.coordinates))
    own, lower, upper = map(ByDiagonal.constant, (formula, *natural_domain(context, formula)))
    return test, SeparableTerm(own, lower, upper, spans=(clause.span,))


def _less_ridge(
    form: SmoothForm, term: SeparableTerm, test: Formula = ONE
) -> tuple[SmoothForm, SeparableTerm]:
    """The form takes over the term's ridge and slope, if it has at most a logarithm besides."""
    off, on = map(quadratic_slope, term.formula)
    if off is None or on is None:
        return form, term
    ridge, slope, barrier = map(ByDiagonal, off, on)
    left = term.formula.map(lambda f, a, b: sympy.expand(f - a * T**2 / 2 - b * T), ridge, slope)
    at_zero = left.map(lambda f, c: value_at(f, ZERO) if c == 0 else ZERO, barrier)
    term = replace(term, formula=left.map(lambda f, c: ZERO if c == 0 else f, barrier))
    ridge, slope, at_zero = (
        held.map(lambda old, new: old + test * new, more)
        for held, more in ((form.ridge, ridge), (form.slope, slope), (form.at_zero, at_zero))
    )
    is_nothing = term.formula == NOTHING and term.is_unconstrained
    return replace(form, ridge=ridge, slope=slope, at_zero=at_zero), SeparableTerm() if is_nothing else term


def _is_separable(rest: GeneratorForm) -> bool:
    return not (rest.spectral.spans or rest.norms or rest.regions)


def _is_curved(term: ProductLoss) -> bool:
    return bool(term.loss.row) or term.outer is not None or second_derivative(term.loss.entry) != 0


def is_quadratic(context: ProgramContext, form: SmoothForm, pieces: Pieces) -> bool:
    """Whether Gram matrices hold the losses, and each entry has a minimum in closed form."""
    first, *others = form.losses
    entrywise = form.rest.entrywise
    if first.outer is not None:  # a tangent must lie above it
        bend = second_derivative(first.outer).xreplace({T: sympy.Dummy(positive=True)})
        if others or not context.is_nonnegative(-bend):
            return False
    return (
        kinds(pieces) == [Box]
        and _is_separable(form.rest)
        and all(map(quadratic_slope, entrywise.formula))
        and all(quadratic_slope(term.formula.off) for _, term in form.restricted)
        and (context.axes == "i" or not entrywise.total)
        and all(term.outer is None and term.product.right == first.product.right for term in others)
        and not any(term.loss.row or second_derivative(term.loss.entry).has(T) for term in form.losses)
        and not any(
            ByDiagonal.constant(second_derivative(term.loss.entry)).depends_on("j") for term in form.losses
        )
    )


def is_regression(context: ProgramContext, form: SmoothForm, pieces: Pieces) -> bool:
    """Whether it is one loss of `X @ theta`, with nothing that the regression solver would refuse."""
    (term, *others), entrywise = form.losses, form.rest.entrywise
    if others or term.product.right or term.outer is not None or form.bounds or entrywise.total:
        return False
    if (
        context.program.design
        or not _is_separable(form.rest)
        or entrywise.formula != NOTHING
        or form.restricted
    ):
        return False
    try:
        signs(context, form.rest)
        require_cells(context, pieces, has_ridge=all(part.is_positive for part in form.ridge))
    except Unsuited:
        return False
    return entrywise.is_unconstrained or kinds(pieces) == [Box]
