"""Values and the `for` clauses of sums and constraints."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from cse.dsl.checks.arithmetic import check_arithmetic, number
from cse.dsl.checks.functions import apply, check_count
from cse.dsl.checks.indices import close_indices, entry, open_indices
from cse.dsl.checks.roots import as_length
from cse.dsl.checks.scope import Scope, measure
from cse.dsl.checks.shapes import common_shape, describe, product_shape
from cse.dsl.checks.short_axes import with_padding
from cse.dsl.program import (
    Binary,
    Condition,
    Expr,
    Given,
    GroupSize,
    IndexValue,
    Negate,
    Number,
    PartValue,
    Sum,
    Unknown,
)
from cse.dsl.syntax import Syntax
from cse.dsl.traversal import varies
from cse.dsl.words import FUNCTIONS, RESERVED_VALUES, SOFT_FUNCTIONS
from cse.errors import SpecError, suggestion

# For each place: its name in messages, the unknown that it may use, and what to do instead of another.
# Functions that people bring from R and NumPy.
_SPELLINGS = {
    "mean": "Divide a sum by its size, as in `sum(...) / n`.",
    "diff": "Shift an index, as in `sum(abs(theta[i+1] - theta[i]))`.",
    "t": "Write `transpose(M)`.",
}
_PLACES = {
    "declaration": ("a bound or default", None, "Use numbers, sizes and earlier scalar parameters."),
    "generator": (
        "the generator",
        "theta",
        "The generator is a function of `theta`; `z` belongs in the support.",
    ),
    "constraint": (
        "the constraints of a set",
        "z",
        "Constrain `z`. For a penalty on `theta` write `dual(...)`, and for a cone of `theta`, `polar(...)`.",
    ),
    "dual": ("`dual`", "theta", "`dual` takes the penalty, a function of `theta`."),
    "polar": ("`polar`", "theta", "`polar` takes constraints on `theta`."),
    "constant": ("a factor or argument of a set", None, "Use numbers, sizes and parameters."),
    "condition": ("a condition", None, "Conditions compare indices, sizes and parameters."),
    "output": ("an output", "theta", "Outputs are functions of `theta`. A fit already offers `z`."),
}


def expression(node: Syntax, scope: Scope) -> Expr:
    with scope.budget.descend(node.span):
        match node.kind:
            case "number":
                return number(node, scope)
            case "name":
                return _name(node, scope)
            case "parentheses":
                return expression(node.parts[0], scope)
            case "unary":
                operand = expression(node.parts[1], scope)
                return (
                    operand
                    if node.parts[0].word == "+"
                    else Negate(operand, shape=operand.shape, span=node.span)
                )
            case "binary" | "call":
                value = _binary(node, scope) if node.kind == "binary" else _call(node, scope)
                return value if scope.place == "output" else as_length(value)
            case "entry":
                # A condition may compare labels, as in `groups[i] == groups[j]`.
                read = argument if scope.place == "condition" else expression
                return entry(read(node.parts[0], scope), node, scope)
    raise _not_a_value(node, scope)


def scalar(node: Syntax, scope: Scope, role: str, fix: str) -> Expr:
    value = expression(node, scope)
    if value.shape:
        raise scope.refuse(node.span, f"{role} must be a number, but this is {describe(value.shape)}", fix)
    return value


def argument(node: Syntax, scope: Scope) -> Expr:
    """A value or a partition."""
    value = scope.values.get(node.word)
    if value and scope.is_partition(value):
        return replace(value, span=node.span)
    return expression(node, scope)


def subject(clause: Syntax) -> Syntax:
    """`clause` without its `for` part."""
    return clause.parts[0] if clause.kind == "quantified" else clause


def conditions(clause: Syntax, scope: Scope) -> tuple[Condition, ...]:
    written = clause.parts[1:] if clause.kind == "quantified" else ()
    scope = replace(scope, place="condition")
    return tuple(condition for node in written for condition in _conditions(node.bare, scope))


def _conditions(node: Syntax, scope: Scope) -> Iterator[Condition]:
    if node.kind == "membership" or node.word in scope.indices:
        return
    if node.kind != "comparison":
        expression(node, scope)
        fix = "Write a comparison such as `i != j`, a bare index, or `g in groups`."
        raise scope.refuse(node.span, "this is not a condition", fix)
    sides = [scalar(side, scope, "each side of a condition", "Index it.") for side in node.parts[::2]]
    for left, relation, right in zip(sides, node.parts[1::2], sides[1:]):
        operator: Any = relation.word
        yield Condition(left, operator, right, span=node.span)


def _name(node: Syntax, scope: Scope) -> Expr:
    word, span = node.word, node.span
    place, unknown, fix = _PLACES[scope.place]
    if word == "inf":
        return Number(math.inf, span=span)
    if word in RESERVED_VALUES:
        if word != unknown:
            raise scope.refuse(span, f"`{word}` cannot appear in {place}", fix)
        return Unknown("z" if word == "z" else "theta", shape=scope.space.shape, span=span)
    if word in scope.indices:
        return IndexValue(scope.indices[word].name, span=span)
    if word not in scope.values:
        raise _undeclared(node, scope)
    value = scope.values[word]
    if isinstance(value, Given) and value.name == scope.hidden_input and scope.place != "output":
        fix = (
            f"The objective already subtracts <{word}, theta>. Pass other data as a parameter, "
            "or write the whole data term as a `loss` in place of the generator."
        )
        raise scope.refuse(span, f"the input `{word}` can be used only in an output", fix)
    if isinstance(value, Unknown) and value.name == "intercept" and scope.place != "output":
        fix = "It is part of `eta`, and is never penalised."
        raise scope.refuse(span, "`intercept` can be used only in an output", fix)
    if isinstance(value, Unknown) and value.name == "eta" and scope.place not in ("generator", "output"):
        raise scope.refuse(span, f"`eta` cannot appear in {place}", "Use it in the generator or the loss.")
    if isinstance(value, PartValue) and scope.place != "output":
        fix = "In a part's own set, `theta` and `z` mean that part. Elsewhere `theta` is the sum of them all."
        raise scope.refuse(span, f"the part `{word}` can be named only in an output", fix)
    if scope.is_partition(value):
        cause = f"`{word}` is a partition, not a value"
        raise scope.refuse(span, cause, f"Run over its groups with `for g in {word}`.")
    if scope.place == "condition" and varies(value):
        raise scope.refuse(span, f"`{word}` depends on `theta`, so it cannot appear in {place}", fix)
    if isinstance(value, Given) and not value.shape and scope.place in ("condition", "declaration"):
        value = replace(value, rows=None)
    scope.budget.spend(measure(value, span) - 1, span)
    return replace(value, span=span) if isinstance(value, Given | Unknown | PartValue) else value


def _undeclared(node: Syntax, scope: Scope) -> SpecError:
    word, span = node.word, node.span
    place, unknown, fix = _PLACES[scope.place]
    if word in scope.sets or word in scope.vocabulary.sets:
        return _not_a_value(node, scope)
    if word in scope.types and scope.calls:
        cause = f"a named set cannot see the estimator's `{word}`"
        return scope.refuse(span, cause, f"Add `{word}` to the set's arguments.")
    if word in scope.types:
        return scope.refuse(span, f"`{word}` cannot appear in {place}", fix)
    if word in ("eta", "intercept") and not scope.calls and scope.place != "declaration":
        declare = "design X : matrix(n, p)" + (" with intercept" if word == "intercept" else "")
        other = "" if "eta" in scope.values else f" Or declare it with `param {word}`."
        return scope.refuse(span, f"`{word}` is not declared", f"It comes with `{declare}`.{other}")
    if word in (*FUNCTIONS, *SOFT_FUNCTIONS):
        return scope.refuse(span, f"`{word}` is a function, not a value", f"Call it: `{word}(...)`.")
    if word == "beta" and unknown == "theta":
        fix = "The unknown is always called `theta`. For a parameter, add `param beta`."
        return scope.refuse(span, "`beta` is not declared", fix)
    known = [name for name in (*scope.values, *scope.indices, unknown) if name]
    declare = "add it to the set's arguments" if scope.calls else f"declare it with `param {word}`"
    notes = ["a name is an index only if it also appears in brackets"] if scope.place == "condition" else []
    fix = f"{suggestion(word, known)} Or {declare}." if known else f"To use it, {declare}."
    return scope.refuse(span, f"`{word}` is not declared", fix, *notes)


def _not_a_value(node: Syntax, scope: Scope) -> SpecError:
    if node.kind == "quantified":
        fix = "To add over indices, write `sum(... for ...)`."
        return scope.refuse(node.span, "`for` belongs to a sum or a constraint", fix)
    if node.kind in ("comparison", "free"):
        fix = "Constraints go after `subject to`, in a set, or in `polar(...)`."
        return scope.refuse(node.span, "expected a value, but this is a constraint", fix)
    fix = "Sets go in the support, where they can be added to sets and scaled by numbers."
    return scope.refuse(node.span, "expected a value, but this is a set", fix)


def _binary(node: Syntax, scope: Scope) -> Expr:
    left, right = expression(node.parts[0], scope), expression(node.parts[2], scope)
    operator: Any = node.parts[1].word
    if operator == "@":
        return Binary("@", left, right, shape=product_shape(left, right, node.span, scope), span=node.span)
    value = Binary(operator, left, right, shape=common_shape((left, right), node.span, scope), span=node.span)
    check_arithmetic(value, scope)
    return value


def _call(node: Syntax, scope: Scope) -> Expr:
    name, *written = node.parts
    if name.word == "sum":
        return _sum(node, scope)
    if name.word == "size":
        check_count("size", len(written), (1,), node.span, scope)
        slot = scope.indices.get(written[0].word)
        if slot is None or slot.partition is None:
            fix = "Write `size(g)` in a sum or constraint that ends with `for g in groups`."
            raise scope.refuse(written[0].span, "`size` takes an index that runs over groups", fix)
        return GroupSize(slot.name, slot.partition, span=node.span)
    known = scope.functions()
    if name.word in known:
        check = argument if name.word in scope.vocabulary.atoms else expression
        return apply(name.word, tuple(check(part, scope) for part in written), node.span, scope)
    if name.word in scope.set_names():
        raise _not_a_value(node, scope)
    if name.word in scope.values or name.word in RESERVED_VALUES:
        fix = f"Index with brackets, as in `{name.word}[i]`, and multiply with `*`."
        raise scope.refuse(name.span, f"`{name.word}` is not a function", fix)
    fix = _SPELLINGS.get(name.word) or suggestion(name.word, known)
    raise scope.refuse(name.span, f"there is no function `{name.word}`", fix)


def _sum(node: Syntax, scope: Scope) -> Sum:
    if len(node.parts) != 2:
        fix = "Write `sum(TERM)` or `sum(TERM for CONDITION)`, and join conditions with `and`."
        raise scope.refuse(node.span, f"`sum` takes 1 argument, not {len(node.parts) - 1}", fix)
    clause = node.parts[1]
    inner, slots = open_indices(clause, scope, is_sum=True)
    body = expression(subject(clause), inner)
    tests = conditions(clause, inner)
    return with_padding(Sum(body, close_indices(slots, scope), tests, span=node.span), scope)
