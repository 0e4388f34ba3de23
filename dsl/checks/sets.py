"""Set expressions, with named sets written out."""

from dataclasses import replace

from cse.dsl.checks.arithmetic import check_arithmetic, constant
from cse.dsl.checks.constraints import constraints
from cse.dsl.checks.expressions import argument, expression, scalar
from cse.dsl.checks.functions import check_count
from cse.dsl.checks.scope import Scope, measure
from cse.dsl.checks.shapes import describe
from cse.dsl.program import (
    Binary,
    Constrained,
    Dual,
    Minkowski,
    Number,
    Polar,
    Registered,
    Scaled,
    SetExpr,
    Slope,
)
from cse.dsl.syntax import Syntax
from cse.errors import SpecError, suggestion

_FORMS = "Write constraints on `z` such as `{ abs(z[i]) <= lam }`, or give the penalty as `dual(...)`."


def whole_set(clauses: Syntax, scope: Scope) -> SetExpr:
    """A support, or the body of a named set: one set, or constraints without their braces."""
    first, *others = clauses.parts
    if not others and first.bare.kind not in ("comparison", "quantified", "free"):
        return _set(first, scope)
    for clause in clauses.parts:
        if _is_set(clause, scope):
            fix = "Add sets with `+`. For an intersection, list all the constraints in one pair of braces."
            raise scope.refuse(clause.span, "a set cannot be listed among constraints", fix)
    return _constrained(clauses, scope)


def _constrained(node: Syntax, scope: Scope) -> Constrained:
    return Constrained(constraints(node.parts, replace(scope, place="constraint")), span=node.span)


def _set(node: Syntax, scope: Scope) -> SetExpr:
    node = node.bare
    with scope.budget.descend(node.span):
        if not _is_set(node, scope):
            raise _not_a_set(node, scope)
        if node.kind == "braces":
            return _constrained(node, scope)
        if node.kind in ("binary", "unary"):
            return _combination(node, scope)
        return _call(node, scope)


def _is_set(node: Syntax, scope: Scope) -> bool:
    node = node.bare
    if node.kind in ("binary", "unary"):
        return any(_is_set(part, scope) for part in node.parts)
    name = node.callee or (node.word if node.word not in scope.values else "")
    return node.kind == "braces" or name in scope.set_names()


def _not_a_set(node: Syntax, scope: Scope) -> SpecError:
    if node.kind in ("comparison", "quantified", "free"):
        return scope.refuse(node.span, "constraints need braces when sets are combined", "Write `{ ... }`.")
    for part in node.walk():
        if part.callee and part.callee not in scope.functions():
            known = scope.set_names()
            return scope.refuse(
                part.parts[0].span, f"there is no set `{part.callee}`", suggestion(part.callee, known)
            )
    return scope.refuse(node.span, "expected a set, but this is not one", _FORMS)


def _combination(node: Syntax, scope: Scope) -> SetExpr:
    operator = node.parts[-2]
    if node.kind == "unary" or operator.word not in ("+", "*", "/"):
        fix = "Sets can be added with `+` and scaled by a non-negative number with `*`."
        raise scope.refuse(operator.span, f"`{operator.word}` cannot be applied to a set here", fix)
    left, _, right = node.parts
    if operator.word == "+":
        terms = (_set(left, scope), _set(right, scope))
        parts = (part for term in terms for part in (term.parts if isinstance(term, Minkowski) else (term,)))
        return Minkowski(tuple(parts), span=node.span)
    written, base = (left, right) if operator.word == "*" and _is_set(right, scope) else (right, left)
    fix = "Put weights inside the set, as in `abs(z[i]) <= weights[i]`."
    factor = scalar(written, replace(scope, place="constant"), "the factor of a set", fix)
    if operator.word == "/":
        factor = Binary("/", Number(1.0, span=operator.span), factor, span=node.span)
        check_arithmetic(factor, scope)
    if (constant(factor) or 0) < 0:
        raise scope.refuse(written.span, "a set cannot be scaled by a negative number", "Use a factor >= 0.")
    return Scaled(factor, _set(base, scope), span=node.span)


def _call(node: Syntax, scope: Scope) -> SetExpr:
    name, written = node.callee or node.word, node.parts[1:]
    if name == "dual":
        check_count(name, len(written), (1,), node.span, scope)
        fix = "Add its entries with `sum(...)`, or take a `norm`."
        return Dual(scalar(written[0], replace(scope, place="dual"), "a penalty", fix), span=node.span)
    if name == "polar":
        if not written:
            raise scope.refuse(
                node.span, "`polar` needs a constraint", "For example: `polar(theta[i] >= 0)`."
            )
        return Polar(constraints(written, replace(scope, place="polar")), span=node.span)

    definition = scope.sets.get(name)
    if definition is None and name not in scope.vocabulary.sets:
        return _slope(node, scope)
    count = len(definition.formals) if definition else scope.vocabulary.sets[name]
    check_count(name, len(written), (count,), node.span, scope)
    arguments = tuple(argument(part, replace(scope, place="constant")) for part in written)
    for part, value in zip(written, arguments):
        measure(value, part.span)
    if definition is None:
        return Registered(name, arguments, span=node.span)
    values = dict(zip(definition.formals, arguments))
    inner = replace(scope, values=values, sets=definition.visible, calls=(*scope.calls, node))
    return whole_set(definition.body, inner)


def _slope(node: Syntax, scope: Scope) -> Slope:
    check_count("slope", len(node.parts[1:]), (1,), node.span, scope)
    if scope.space.kind == "stack":
        cause = "`slope` ranks the entries of a vector or a matrix, but this is a stack"
        raise scope.refuse(node.span, cause, "Register a set from Python to rank them as you need.")
    weights = expression(node.parts[1], replace(scope, place="constant"))
    measure(weights, node.span)
    if len(weights.shape) > 1:
        cause = f"the weights of `slope` are a vector, but this is {describe(weights.shape)}"
        rows, columns = scope.space.shape[0], scope.space.shape[-1]
        counts = {"vector": rows, "matrix": f"{rows} * {columns}", "symmetric": f"{rows} * ({rows} - 1) / 2"}
        fix = f"Declare them as `vector({counts[scope.space.kind]})`, with the largest first."
        raise scope.refuse(node.parts[1].span, cause, fix)
    return Slope(weights, span=node.span)
