"""The normal form of a loss of eta: for each row, a sum over its entries plus a function of one more sum."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import sympy

from cse.compiler.forms.scalars import ProgramContext, leaves
from cse.compiler.forms.stable import derivative, second_derivative, stable
from cse.compiler.forms.symbols import (
    COORDINATE,
    ZERO,
    Formula,
    RowTotal,
    T,
    Unsupported,
    printable,
    value_at,
)
from cse.compiler.forms.term_patterns import match_pattern
from cse.compiler.forms.terms import Clause, as_sum, is_reference, locate, subscripts_of, terms
from cse.dsl import program as ast
from cse.dsl.traversal import free_indices, reads, reads_eta, rewritten

TOTAL = sympy.Symbol("total", positive=True)


@dataclass(frozen=True)
class RowTerm:
    """`outer(t)`, where t is the row's "sum" of `inner`, its "logsumexp", or the "root" of that sum.

    Under a root, `inner` is a multiple of a square.
    """

    kind: Literal["sum", "logsumexp", "root"]
    inner: Formula
    outer: Formula


@dataclass(frozen=True)
class RowLoss:
    """Formulas in an entry t of eta, at row i and column j."""

    entry: Formula
    row: RowTerm | None = None


class UnsupportedTerm(Unsupported):
    def __init__(self, clause: Clause) -> None:
        self.clause = clause


def response_entry(context: ProgramContext) -> Formula:
    given = context.program.input
    return context.parameter(given.name, *on_rows(context).coordinates)


def row_loss(context: ProgramContext, clauses: list[Clause]) -> RowLoss:
    """The terms that read eta, less the product with the response if the program leaves that unsaid."""
    rows = on_rows(context)
    entry = ZERO if context.program.is_loss else -response_entry(context) * T
    inner, outer = None, ZERO
    for clause in clauses:
        try:
            if is_by_entry(clause):
                entry += entry_formula(rows, clause)
                continue
            summand, formula = _by_row(rows, clause)
            if inner not in (None, summand):
                raise Unsupported
        except Unsupported:
            raise UnsupportedTerm(clause) from None
        inner, outer = summand, outer + formula
    return RowLoss(stable(entry), None if inner is None else _row_term(context, inner, outer))


def constant_by_row(context: ProgramContext, clause: Clause) -> Formula | None:
    """A term of the response alone as a formula for each entry, so that it takes the rows' weights."""
    if reads(clause.body, context.program.input.name) and not (clause.indices or clause.conditions):
        with suppress(Unsupported):
            parts = terms(response_as_eta(context.program, clause.body))
            if all(map(is_by_entry, parts)):
                formula = sum(entry_formula(on_rows(context), part) for part in parts)
                return sympy.sympify(formula).xreplace({T: response_entry(context)})
    return None


def response_as_eta(program: ast.TypedProgram, formula: ast.Expr) -> ast.Expr:
    def rule(node: ast.Node) -> ast.Node:
        is_response = isinstance(node, ast.Given) and node.name == program.input.name
        return ast.Unknown("eta", shape=program.input.space.shape, span=node.span) if is_response else node

    return rewritten(formula, rule)


def is_by_entry(clause: Clause) -> bool:
    found = leaves(clause.body)
    return len(found) == 1 and is_reference(found[0])


def entry_formula(context: ProgramContext, clause: Clause) -> Formula:
    test, value = match_pattern(context, clause).at(context.coordinates)
    return printable(test * value)


def on_rows(context: ProgramContext) -> ProgramContext:
    """The same declarations, with eta in the place of theta."""
    return context.within(context.program.input.space)


def _by_row(rows: ProgramContext, clause: Clause) -> tuple[Formula, Formula]:
    """What is added along the row, and the term as a formula of that total."""
    found = leaves(clause.body)
    if len(found) != 1 or clause.body.shape or rows.axes != "ij":
        raise Unsupported
    total, value = as_total(found[0])
    own = tuple(index for index in clause.indices if index.name in free_indices(total))
    others = [index for index in clause.indices if index not in own]
    if len(own) != 1 or [(index.size, index.partition) for index in others] not in (
        [],
        [(rows.space.shape[1], None)],
    ):
        raise Unsupported
    summand = Clause.inside(total, own)
    places = tuple(ast.Position(index.name) for index in (*own, *others))
    if (
        not is_by_entry(summand)
        or not reads_eta(total)
        or subscripts_of(leaves(total.body)[0])[0] != places[0]
    ):
        raise Unsupported
    scope = locate(rows, clause, places, (COORDINATE["i"], COORDINATE["j"]))
    outer = scope.test * rows.formula(clause.body, scope, {found[0]: value})
    if others:  # as in `sum(y[i,c] * logsumexp(eta[i,:]))`
        weight, rest = outer.as_independent(TOTAL, as_Add=False)
        if rest.has(COORDINATE["j"]):
            raise Unsupported
        outer = rest * (
            RowTotal(weight) if weight.has(COORDINATE["j"]) else weight * rows.size(others[0].size)
        )
    return entry_formula(rows, summand), printable(outer)


def as_total(leaf: ast.Expr) -> tuple[ast.Sum, Formula]:
    """A sum, and `leaf` as a formula of it."""
    value = TOTAL
    match leaf:
        case ast.Call(ast.LOGSUMEXP, (inner,)):
            body = ast.Call("exp", (inner,), span=leaf.span, shape=inner.shape)
            leaf, value = ast.Sum(body, span=leaf.span), sympy.log(TOTAL)
        case ast.Call("norm", (inner, ast.Number(2))):
            leaf, value = ast.Call("sum_squares", (inner,), span=leaf.span), sympy.sqrt(TOTAL)
    if (total := as_sum(leaf)) is None:
        raise Unsupported
    return total, value


def _row_term(context: ProgramContext, inner: Formula, outer: Formula) -> RowTerm:
    factor, rest = inner.as_independent(T, as_Add=False)
    if isinstance(rest, sympy.exp) and context.is_nonnegative(factor):
        exponent = rest.args[0] + sympy.log(factor)
        return RowTerm("logsumexp", stable(exponent), stable(outer.xreplace({TOTAL: sympy.exp(T)})))
    if _is_square(context, inner):
        radius = sympy.Dummy(positive=True)
        return RowTerm("root", inner, stable(outer.xreplace({TOTAL: radius**2}).xreplace({radius: T})))
    return RowTerm("sum", stable(inner), stable(outer.xreplace({TOTAL: T})))


def _is_square(context: ProgramContext, formula: Formula) -> bool:
    if not formula.is_polynomial(T) or (bend := second_derivative(formula)).has(T) or bend == 0:
        return False
    gap = value_at(derivative(formula), ZERO) ** 2 - 2 * bend * value_at(formula, ZERO)
    return context.is_nonnegative(bend) and sympy.expand(gap) == 0
