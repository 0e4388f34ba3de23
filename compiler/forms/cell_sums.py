"""Sets that are written with a sum over the entries of each cell, in a space with no mirror images."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import sympy

from cse.compiler.forms.pieces import Ball, Box, Piece, WeightedBall
from cse.compiler.forms.scalars import ProgramContext, leaves
from cse.compiler.forms.sublevels import solved
from cse.compiler.forms.symbols import (
    COORDINATE,
    INFINITY,
    ZERO,
    ByDiagonal,
    Formula,
    Interval,
    T,
    Unsupported,
    When,
    negated,
    printable,
)
from cse.compiler.forms.term_patterns import SINGLE, Cell, cell_of, match_pattern
from cse.compiler.forms.terms import Clause, as_sum, is_reference, locate, subscripts_of
from cse.dsl import program as ast


class CellSum(NamedTuple):
    """A clause that reads, on each cell, the sum of `term` over the entries for which `is_counted` holds.

    `outer(total)` is the clause's body at that sum, and it applies where `applies` holds.
    """

    cell: Cell
    term: Formula
    is_counted: Formula
    outer: Callable[[Formula], Formula]
    applies: Formula


def box_and_ball(context: ProgramContext, constraint: ast.Constraint) -> list[Piece]:
    """A bound on the distance from a box, as in `sum(max(abs(z[i]) - a, 0)^2) <= r^2`."""
    found = _cell_sum(context, Clause.of(constraint))
    order, unit, ends = _as_distance(context, found.term)
    reach = solved(context, found.outer(sympy.Abs(T) ** order), constraint.operator)[1]
    radius = _everywhere(When(found.applies, unit * reach, INFINITY))
    lower, upper = (_everywhere(When(found.is_counted, end, s * INFINITY)) for end, s in zip(ends, (-1, 1)))
    ball = Ball(found.cell, radius.map(negated), radius, float(order))
    return [Box((SINGLE,) * len(found.cell), lower, upper), ball]


def ball_of_root(context: ProgramContext, term: Clause) -> Piece:
    """The set of a penalty such as `sqrt(sum(theta[i,j]^2 for i != j))`."""
    found, length = _cell_sum(context, term), sympy.Dummy(positive=True)
    weight, slope = found.term / T**2, found.outer(length**2) / length
    if weight.has(T) or slope.has(length) or not context.is_nonnegative(weight):
        raise Unsupported
    radius = _everywhere(When(found.applies, slope, ZERO))
    weights = _everywhere(When(found.is_counted, sympy.sqrt(weight), ZERO)).off
    return WeightedBall(found.cell, radius.map(negated), radius, 2.0, weights)


def _everywhere(formula: Formula) -> ByDiagonal:
    return ByDiagonal.constant(printable(formula))


def _cell_sum(context: ProgramContext, outer: Clause) -> CellSum:
    leaf, total, is_root = _total_in(outer)
    places, summed = subscripts_of(leaves(total.body)[0]), [ast.Position(i.name) for i in total.indices]
    opened = tuple(ast.All() if place in summed else place for place in places)
    is_read_twice = any(place.index == each.index for place in opened for each in summed)
    if context.mirrored or is_read_twice or any(places.count(place) != 1 for place in summed):
        raise Unsupported
    inner = Clause.inside(total, outer.indices)
    is_counted, term = match_pattern(context, inner).at(context.coordinates)
    scope = locate(context, outer, opened, context.coordinates)

    def body(value: Formula) -> Formula:
        return context.formula(outer.body, scope, {leaf: sympy.sqrt(value) if is_root else value})

    return CellSum(cell_of(opened), term, is_counted, body, scope.test)


def _total_in(clause: Clause) -> tuple[ast.Expr, ast.Sum, bool]:
    """The one operand that varies, and the sum over single entries that it is, or is the root of."""
    leaf, *others = leaves(clause.body)
    is_root = isinstance(leaf, ast.Call) and leaf.function == "norm" and as_sum(leaf) is None
    if is_root and isinstance(leaf, ast.Call) and leaf.arguments[1] == ast.Number(2, span=leaf.span):
        total = as_sum(replace(leaf, function="sum_squares", arguments=leaf.arguments[:1]))
    else:
        total = as_sum(leaf)
    if others or total is None or clause.body.shape:
        raise Unsupported
    reference, *others = leaves(total.body)
    if others or not is_reference(reference) or total.body.shape != reference.shape:
        raise Unsupported
    return leaf, total, is_root


def _as_distance(context: ProgramContext, term: Formula) -> tuple[int, Formula, Interval]:
    """(order, unit, ends) if `term` is `(distance from t to the ends / unit) ^ order`.

    It is so if the interval on which it is at most s^order widens by `unit * s` on each side.
    """
    reach = sympy.Dummy(positive=True)
    for order in (2, 1) if context.is_nonnegative(term) else ():
        with suppress(Unsupported):
            lower, upper = solved(context, term - reach**order, "<=")
            units = {end.diff(reach) for end in (-lower, upper) if not end.is_infinite}
            lower, upper = (end.xreplace({reach: ZERO}) for end in (lower, upper))
            is_ordered = lower.is_infinite or upper.is_infinite or context.is_nonnegative(upper - lower)
            if len(units) == 1 and is_ordered:
                unit = units.pop()
                if unit.is_positive and not unit.has(reach, *COORDINATE.values()):
                    return order, unit, (lower, upper)
    raise Unsupported
