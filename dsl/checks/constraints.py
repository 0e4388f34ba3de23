"""Constraints on `theta` or `z`."""

import math
from dataclasses import replace

from cse.dsl.checks.arithmetic import constant
from cse.dsl.checks.expressions import conditions, expression, subject
from cse.dsl.checks.indices import close_indices, open_indices
from cse.dsl.checks.scope import Scope, measure
from cse.dsl.checks.shapes import common_shape
from cse.dsl.checks.short_axes import with_padding
from cse.dsl.program import All, Constraint, Entry, Expr, GroupSize, IndexValue, Number
from cse.dsl.syntax import Syntax
from cse.dsl.traversal import varies, walk


def constraints(clauses: tuple[Syntax, ...], scope: Scope) -> tuple[Constraint, ...]:
    return tuple(constraint for clause in clauses for constraint in _clause(clause.bare, scope))


def _clause(clause: Syntax, scope: Scope) -> list[Constraint]:
    inner, slots = open_indices(clause, scope)
    claim = subject(clause).bare
    if claim.kind == "free":
        links = [_free(claim, inner)]
    elif claim.kind == "comparison":
        sides = [expression(side, inner) for side in claim.parts[::2]]
        links = [_link(*link, clause, inner) for link in zip(sides, claim.parts[1::2], sides[1:])]
    else:
        fix = "Compare it with `<=`, `>=` or `==`. Conditions after `for` are joined with `and`, not commas."
        raise scope.refuse(claim.span, "expected a constraint, but this compares nothing", fix)

    unknown = "z" if scope.place == "constraint" else "theta"
    if not all(varies(link) for link in links):
        fix = (
            "Put bounds on parameters in their `param` statement, and join conditions with `and`, not commas."
        )
        raise scope.refuse(clause.span, f"this constraint does not involve `{unknown}`", fix)
    tests = conditions(clause, inner)
    indices = close_indices(slots, scope)
    result = []
    for link in links:
        link = replace(link, conditions=tests, span=clause.span)
        if len(links) > 1:
            scope.budget.spend(measure(link, clause.span), clause.span)
        used = _indices_used(link)
        own = tuple(index for index in indices if index.name in used)
        result.append(with_padding(replace(link, indices=own), scope))
    return result


def _free(claim: Syntax, scope: Scope) -> Constraint:
    if scope.place != "constraint":
        fix = "Remove it: `theta` is free wherever nothing constrains it."
        raise scope.refuse(claim.span, "`free` applies only to entries of `z`", fix)
    return Constraint(
        expression(claim.parts[0], scope), "<=", Number(math.inf, span=claim.span), span=claim.span
    )


def _link(left: Expr, relation: Syntax, right: Expr, clause: Syntax, scope: Scope) -> Constraint:
    word = relation.word
    if word not in ("<=", ">=", "==") and (varies(left) or varies(right)):
        if word == "!=":
            fix = "Use `<=`, `>=` or `==`. To skip values of an index, write `for i != j`."
            raise scope.refuse(relation.span, "a constraint with `!=` does not give a convex set", fix)
        cause = f"a constraint cannot be strict: with `{word}` the optimum may not be attained"
        raise scope.refuse(relation.span, cause, f"Write `{word}=`.")
    common_shape((left, right), clause.span, scope)
    if word == ">=":
        left, right = right, left
    low, high = constant(left), constant(right)
    if low == math.inf or high == -math.inf or (word == "==" and (low == -math.inf or high == math.inf)):
        raise scope.refuse(
            clause.span, "no finite value meets this constraint", "For no bound, write `<= inf`."
        )
    return Constraint(left, "==" if word == "==" else "<=", right, span=clause.span)


def _indices_used(constraint: Constraint) -> set[str | None]:
    used: set[str | None] = set()
    for node in walk(constraint):
        match node:
            case IndexValue(name) | GroupSize(name):
                used.add(name)
            case Entry(_, subscripts):
                used |= {subscript.index for subscript in subscripts if not isinstance(subscript, All)}
    return used
