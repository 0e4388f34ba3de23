"""Evaluating scalar formulas, and refusing constants that are undefined or absurdly large."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cse.dsl.checks.scope import Scope
from cse.dsl.limits import MAX_EXPONENT, MAX_INTEGER
from cse.dsl.program import Binary, Call, Expr, Number
from cse.dsl.scalar_functions import ENTRYWISE
from cse.dsl.syntax import Syntax
from cse.dsl.traversal import is_entrywise, operands, varies

RELATIONS = {
    "<": np.less,
    "<=": np.less_equal,
    "==": np.equal,
    "!=": np.not_equal,
    ">=": np.greater_equal,
    ">": np.greater,
}
_OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.float_power}


def evaluate(node: Expr, leaf: Callable[[Expr], Any]) -> Any:
    """The value of `node`, or None if `leaf`, which values all but arithmetic, gives None for a part."""
    if isinstance(node, Number):
        return node.value
    if not is_entrywise(node):
        return leaf(node)
    values = []
    for operand in operands(node):
        values.append(evaluate(operand, leaf))
        if values[-1] is None:
            return None
    with np.errstate(all="ignore"):
        if isinstance(node, Binary):
            return _OPERATORS[node.operator](*values)
        return ENTRYWISE[node.function](*values) if isinstance(node, Call) else -values[0]


def constant(node: Expr) -> float | None:
    """The value of a formula made of numbers alone."""
    value = evaluate(node, lambda _: None)
    return None if value is None else float(value)


def number(node: Syntax, scope: Scope) -> Number:
    value = float(node.word)
    if math.isinf(value):
        raise scope.refuse(
            node.span, "this number is too large", "Numbers end near 1e308. For infinity, write `inf`."
        )
    if value == 0 and node.word.lower().partition("e")[0].strip("0."):
        raise scope.refuse(node.span, "this number is too small to tell from zero", "Write `0`, or rescale.")
    return Number(value, span=node.span)


def whole(value: float) -> bool:
    return abs(value) <= MAX_INTEGER and value == int(value)


def check_arithmetic(node: Expr, scope: Scope) -> None:
    """Check one entrywise operation whose operands have passed."""
    values = [constant(operand) for operand in operands(node)]
    if isinstance(node, Binary) and node.operator == "/" and values[1] == 0:
        raise scope.refuse(node.right.span, "this divides by zero", "For infinity, write `inf`.")
    if isinstance(node, Binary) and node.operator == "^" and _exponent(node) > MAX_EXPONENT:
        cause = f"this power is beyond the limit of {MAX_EXPONENT} on exponents"
        raise scope.refuse(node.span, cause, "Use a smaller exponent. Those of nested powers multiply.")
    is_sum = isinstance(node, Binary) and node.operator in ("+", "-")
    if is_sum and varies(node) and any(math.isinf(operand or 0) for operand in values):
        raise scope.refuse(node.span, "this is infinite everywhere", "Use `inf` only as a bound or a weight.")
    value = constant(node)
    if value is None:
        return
    if math.isnan(value):
        raise scope.refuse(
            node.span, "this constant is not a real number", "Check its signs and its uses of `inf`."
        )
    if math.isinf(value) and not any(math.isinf(operand or 0) for operand in values):
        raise scope.refuse(node.span, "this constant is infinite or too large", "For infinity, write `inf`.")


def _exponent(node: Expr) -> float:
    inner = max((_exponent(operand) for operand in operands(node)), default=1.0)
    if isinstance(node, Binary) and node.operator == "^":
        return inner * max(1.0, abs(constant(node.right) or 1.0))
    return inner
