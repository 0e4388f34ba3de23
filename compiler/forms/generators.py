"""The normal form of a generator: entrywise, spectral, coupling and opaque terms."""

import operator
from dataclasses import dataclass, field, replace

import sympy

from cse.compiler.extensions import registry
from cse.compiler.forms.degrees import degree
from cse.compiler.forms.pieces import Bounded, Box, Piece, RowDifferences, SpectralBox
from cse.compiler.forms.scalars import IndexValues, ProgramContext, leaves
from cse.compiler.forms.sets import centred_piece, penalty_piece, polar_piece
from cse.compiler.forms.sublevels import natural_domain, solved
from cse.compiler.forms.symbols import (
    INFINITY,
    NOTHING,
    ONE,
    ZERO,
    ByDiagonal,
    Formula,
    Interval,
    T,
    Test,
    Unsupported,
    When,
    branches,
    is_smooth,
    mean,
    printable,
)
from cse.compiler.forms.term_patterns import TermPattern, match_pattern
from cse.compiler.forms.terms import (
    Clause,
    Coordinates,
    as_multiple,
    as_sum,
    is_reference,
    opened,
    regional,
    subscripts_of,
    terms,
)
from cse.dsl import program as ast
from cse.dsl.diagnostics import Span
from cse.dsl.traversal import reads_eta, varies

FREE = (-INFINITY, INFINITY)
POSITIVE = sympy.Symbol("positive t", positive=True)


@dataclass(frozen=True)
class SeparableTerm:
    """`formula` added over entries or over the spectrum, with bounds on each and on their total."""

    formula: ByDiagonal = NOTHING
    lower: ByDiagonal = field(default=ByDiagonal.constant(-INFINITY))
    upper: ByDiagonal = field(default=ByDiagonal.constant(INFINITY))
    total: Interval | None = None
    spans: tuple[Span, ...] = ()

    def __add__(self, other: "SeparableTerm") -> "SeparableTerm":
        total = self.total or other.total
        if self.total and other.total:
            total = sympy.Max(self.total[0], other.total[0]), sympy.Min(self.total[1], other.total[1])
        return SeparableTerm(
            self.formula.map(operator.add, other.formula),
            self.lower.map(sympy.Max, other.lower),
            self.upper.map(sympy.Min, other.upper),
            total,
            self.spans + other.spans,
        )

    @property
    def parts(self) -> tuple[ByDiagonal, ByDiagonal, ByDiagonal]:
        return self.formula, self.lower, self.upper

    @property
    def is_unconstrained(self) -> bool:
        return replace(self, formula=SeparableTerm().formula, spans=()) == SeparableTerm()

    @property
    def is_uniform(self) -> bool:
        return all(part.is_uniform for part in self.parts)


@dataclass(frozen=True)
class Coupling:
    """`weight * atom(factor * theta, arguments)` for a registered atom."""

    name: str
    weight: Formula
    factor: Formula
    arguments: tuple[ast.Expr, ...]


@dataclass(frozen=True)
class OfLinearMap:
    """A smooth formula added over the entries of `matrix @ theta`."""

    matrix: ast.Expr
    formula: Formula


@dataclass(frozen=True)
class Moved(Piece):
    """The region `piece` around `centre`."""

    piece: Piece
    centre: Formula


@dataclass(frozen=True)
class GeneratorForm:
    """The sum of all its fields. For the proofs, `clauses` has the source of all but the entrywise terms."""

    entrywise: SeparableTerm = field(default=SeparableTerm())
    spectral: SeparableTerm = field(default=SeparableTerm())
    couplings: tuple[Coupling | OfLinearMap, ...] = ()
    regions: tuple[Piece, ...] = ()
    norms: tuple[Piece, ...] = ()
    constants: tuple[Clause, ...] = ()
    opaque: tuple[Clause, ...] = ()
    clauses: tuple[tuple[Clause, str | None, str], ...] = ()


def normal_generator(context: ProgramContext, generator: ast.Generator) -> GeneratorForm:
    return form_of(context, terms(generator.formula), generator.constraints)


def form_of(
    context: ProgramContext, summands: list[Clause], constraints: tuple[ast.Constraint, ...]
) -> GeneratorForm:
    form = GeneratorForm()
    sources: list[tuple[Clause, ast.Constraint | None]] = [(term, None) for term in summands]
    sources += [(Clause.of(constraint), constraint) for constraint in constraints]
    for clause, constraint in sources:
        try:
            if reads_eta(clause.body):  # only the regression solver looks into these
                raise Unsupported
            slot, value = _constraint(context, constraint) if constraint else _term(context, clause)
        except Unsupported:
            slot, value = "opaque", clause
        addition = replace(value, spans=(clause.span,)) if isinstance(value, SeparableTerm) else (value,)
        form = replace(form, **{slot: getattr(form, slot) + addition})
        if slot != "constants" and (
            slot != "entrywise" or (isinstance(value, SeparableTerm) and value.total)
        ):
            relation = constraint.operator if constraint else None
            form = replace(form, clauses=(*form.clauses, (clause, relation, slot)))
    return form


def _term(context: ProgramContext, term: Clause) -> tuple[str, object]:
    found = leaves(term.body)
    if not found:
        return "constants", term
    leaf = found[0]
    if len(found) == 1 and isinstance(leaf, ast.Call) and leaf.function in registry.ATOMS:
        return "couplings", _coupling(context, term, leaf)
    if len(found) == 1 and isinstance(leaf, ast.Binary):
        return "couplings", _composed(context, term, leaf)
    pattern = match_pattern(context, term)
    if pattern.kind in ("entry", "spectrum") or _is_squared_norm(context, pattern):
        return "spectral" if pattern.kind == "spectrum" else "entrywise", _scalar(context, pattern)
    piece = penalty_piece(context, term) if degree(term.body) == 1 else None
    if piece is None or isinstance(piece, RowDifferences):
        raise Unsupported
    return "norms", piece


def _is_squared_norm(context: ProgramContext, pattern: TermPattern) -> bool:
    """A multiple of a squared Euclidean norm is the same formula added over the entries."""
    if (pattern.kind, pattern.order, pattern.scales, pattern.centre) != ("norm", 2, 1, 0):
        return False
    _, formula = pattern.at(context.coordinates)
    return not (formula / T**2).has(T)


def _scalar(context: ProgramContext, pattern: TermPattern) -> SeparableTerm:
    singular = pattern.kind == "spectrum" and not context.mirrored

    def formula(coordinates: Coordinates) -> Formula:
        test, value = pattern.at(coordinates)
        if singular:
            value = value.xreplace({T: POSITIVE}).xreplace({POSITIVE: T})
        return printable(test * value)

    formulas = regional(context, formula, mean)
    domains = formulas.map(lambda part: natural_domain(context, part))
    # The bounds of a domain would have to apply only where the condition holds.
    if any(part.has(Test, When) and ends != FREE for part, ends in zip(formulas, domains)):
        raise Unsupported
    return SeparableTerm(formulas, domains.map(lambda ends: ends[0]), domains.map(lambda ends: ends[1]))


def _constraint(context: ProgramContext, constraint: ast.Constraint) -> tuple[str, object]:
    found = leaves(constraint.left, constraint.right)
    if len(found) == 1 and not constraint.indices and (slot := _totalled(context, found[0])):
        if constraint.conditions or Clause.of(constraint).body.shape:
            raise Unsupported
        total = as_sum(found[0])
        assert total is not None
        inner = leaves(total.body)[0]
        factor = ONE
        if isinstance(inner, ast.Call):
            factor = context.formula(
                inner.arguments[0], None, {as_multiple(inner.arguments[0], context): ONE}
            )
            factor = sympy.Abs(factor) if inner.function == "sv" else factor
        formula = context.formula(Clause.of(constraint).body, None, {found[0]: factor * T})
        return slot, SeparableTerm(total=solved(context, formula, constraint.operator))
    if len(found) == 2 and degree(Clause.of(constraint).body) == 1:  # an order is the penalty of its polar
        return "norms", polar_piece(context, constraint)
    piece, centre = centred_piece(context, constraint)
    if centre != 0:
        return "regions", Moved(piece.cell, piece, centre)
    if isinstance(piece, Box | SpectralBox):
        return "entrywise" if isinstance(piece, Box) else "spectral", SeparableTerm(
            lower=piece.lower, upper=piece.upper
        )
    assert isinstance(piece, Bounded)
    return "regions", piece


def _totalled(context: ProgramContext, leaf: ast.Expr) -> str | None:
    """Which values `leaf` is the plain total of, if any."""
    total = as_sum(leaf)
    if total is None or total.conditions or context.space.kind == "stack":
        return None
    diagonals = [(ast.Position(index.name),) * 2 for index in total.indices]
    if context.mirrored and is_reference(total.body) and diagonals == [subscripts_of(total.body)]:
        return "spectral"
    body = opened(total.body, total.indices)
    match body:
        case ast.Call("abs", (ast.Call("sv") as inner,)):
            body = inner
    if isinstance(body, ast.Call) and body.function in (("eig", "diag") if context.mirrored else ("sv",)):
        reference = as_multiple(body.arguments[0], context)
        return "spectral" if isinstance(reference, ast.Unknown) else None
    is_whole = isinstance(body, ast.Unknown | ast.Entry) and set(subscripts_of(body)) == {ast.All()}
    return "entrywise" if is_whole else None


def _coupling(context: ProgramContext, term: Clause, leaf: ast.Call) -> Coupling:
    reference = as_multiple(leaf.arguments[0], context)
    if term.indices or term.conditions or term.body.shape or not isinstance(reference, ast.Unknown):
        raise Unsupported
    weight = context.formula(term.body, None, {leaf: T}) / T
    factor = context.formula(leaf.arguments[0], None, {reference: ONE})
    if weight.has(T) or not weight.is_positive or not factor.is_nonzero:
        raise Unsupported
    return Coupling(leaf.function, weight, factor, leaf.arguments[1:])


def _composed(context: ProgramContext, term: Clause, leaf: ast.Binary) -> OfLinearMap:
    if term.indices or term.conditions or not isinstance(leaf.right, ast.Unknown) or context.mirrored:
        raise Unsupported
    formula = printable(context.formula(term.body, IndexValues(free=context.coordinates), {leaf: T}))
    if varies(leaf.left) or not is_smooth(formula) or natural_domain(context, formula) != FREE:
        raise Unsupported
    return OfLinearMap(leaf.left, formula)


def quadratic_slope(formula: Formula) -> tuple[Formula, Formula, Formula] | None:
    """(a, b, c) if the derivative is `a * t + b + c / t`."""
    if not is_smooth(formula) or any(
        p.exp.is_number and abs(p.exp) > 2 and p.has(T) for p in formula.atoms(sympy.Pow)
    ):
        return None
    coefficients = {T: ZERO, ONE: ZERO, 1 / T: ZERO}
    for term in sympy.Add.make_args(sympy.expand(formula.diff(T))):
        coefficient, power = term.as_independent(T, as_Add=False)
        if term != 0 and power not in coefficients:
            return None
        coefficients[power if term != 0 else ONE] += coefficient
    a, b, c = coefficients.values()
    return a, b, c


def one_kink(formula: Formula) -> tuple[Formula, Formula, Formula] | None:
    """(centre, left, right) if the derivative is `left` below the centre and `right` above it."""
    kinks = [part for part in formula.atoms(sympy.Abs, sympy.Max) if part.has(T)]
    if len(kinks) != 1 or len((kink := kinks[0]).args) > 2:
        return None
    first, second = branches(kink)
    rise = sympy.expand((first - second).diff(T))
    slopes = [formula.xreplace({kink: side}).diff(T) for side in (second, first)]
    if any(part.has(T) for part in (rise, *slopes)) or not (rise.is_positive or rise.is_negative):
        return None
    left, right = slopes if rise.is_positive else slopes[::-1]
    return sympy.cancel((second - first).xreplace({T: ZERO}) / rise), left, right


def as_spectral(entrywise: SeparableTerm) -> SeparableTerm | None:
    """The entrywise terms as a formula of the spectrum: a Frobenius norm and a trace are both."""
    off, on = quadratic_slope(entrywise.formula.off), quadratic_slope(entrywise.formula.on)
    if off is None or on is None or not entrywise.is_unconstrained or entrywise.formula.depends_on("ij"):
        return None
    if off[1:] != (0, 0) or on[0] != off[0] or on[2] != 0 or entrywise.formula.off.xreplace({T: ZERO}) != 0:
        return None
    return replace(entrywise, formula=ByDiagonal.constant(entrywise.formula.on))
