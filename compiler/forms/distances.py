"""A bound on the distance from a box, as in `sum(max(abs(z[i]) - a, 0)^2) <= r^2`, is a box plus a ball."""

from contextlib import suppress
from dataclasses import replace

import sympy

from cse.compiler.forms.pieces import Ball, Box, Piece
from cse.compiler.forms.scalars import ProgramContext, leaves
from cse.compiler.forms.sublevels import solved
from cse.compiler.forms.symbols import (
    COORDINATE,
    INFINITY,
    ByDiagonal,
    Formula,
    IndexedConstant,
    Interval,
    T,
    Unsupported,
    When,
)
from cse.compiler.forms.term_patterns import ALL, SINGLE, match_pattern
from cse.compiler.forms.terms import Clause, as_sum, is_reference, locate, subscripts_of
from cse.dsl import program as ast


def box_and_ball(context: ProgramContext, constraint: ast.Constraint) -> list[Piece]:
    """In a space with no mirror images. Entries that the sum skips are free."""
    outer = Clause.of(constraint)
    leaf, total, is_root = _total_in(outer)
    reference = leaves(total.body)[0]
    places, summed = subscripts_of(reference), [ast.Position(index.name) for index in total.indices]
    opened = tuple(ast.All() if place in summed else place for place in places)
    if any(places.count(place) != 1 for place in summed) or any(
        place.index == each.index for place in opened for each in summed
    ):
        raise Unsupported
    inner = Clause(
        total.body,
        constraint.span,
        outer.indices + total.indices,
        total.conditions,
        tuple(ast.own_entries(total.body, *total.conditions)),
    )
    coordinates = tuple(COORDINATE[axis] for axis in context.axes)
    is_counted, term = match_pattern(context, inner).at(coordinates)
    order, unit, ends = _as_distance(context, term)
    if is_root and order != 2:
        raise Unsupported
    scope = locate(context, outer, opened, coordinates)
    bounded = context.formula(outer.body, scope, {leaf: sympy.Abs(T) ** (1 if is_root else order)})
    radius = When(scope.test, unit * solved(context, bounded, constraint.operator)[1], INFINITY)
    lower, upper = (When(is_counted, end, side * INFINITY) for end, side in zip(ends, (-1, 1)))
    if any(formula.atoms(IndexedConstant) for formula in (radius, lower, upper)):
        raise Unsupported
    cell = tuple(
        ALL if isinstance(place, ast.All) else place.partition if isinstance(place, ast.Members) else SINGLE
        for place in opened
    )
    return [
        Box((SINGLE,) * len(cell), ByDiagonal.constant(lower), ByDiagonal.constant(upper)),
        Ball(cell, ByDiagonal.constant(-radius), ByDiagonal.constant(radius), float(order)),
    ]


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
            lower, upper = (end.xreplace({reach: sympy.S.Zero}) for end in (lower, upper))
            is_ordered = lower.is_infinite or upper.is_infinite or context.is_nonnegative(upper - lower)
            if len(units) == 1 and is_ordered:
                unit = units.pop()
                if unit.is_positive and not unit.has(reach, *COORDINATE.values()):
                    return order, unit, (lower, upper)
    raise Unsupported
