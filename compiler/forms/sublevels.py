"""Solve `lower <= formula(t) <= upper` for t, by undoing one operation at a time."""

import sympy

from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.symbols import (
    INFINITY,
    ZERO,
    Formula,
    Interval,
    T,
    Unsupported,
    When,
    compare,
    negated,
    restricted_parts,
    scaled,
)


def solved(context: ProgramContext, formula: Formula, operator: str) -> Interval:
    """The t for which `formula <= 0`, or `formula == 0`."""
    if formula == -INFINITY:
        return -INFINITY, INFINITY
    return undone(context, formula, ZERO if operator == "==" else -INFINITY, ZERO)


def undone(context: ProgramContext, formula: Formula, lower: Formula, upper: Formula) -> Interval:
    if formula == T:
        return lower, upper
    if not formula.has(T):
        raise Unsupported
    shift, rest = formula.as_independent(T, as_Add=True)
    if shift != 0:
        return undone(context, rest, *(end if end.is_infinite else end - shift for end in (lower, upper)))
    factor, rest = (sympy.collect(formula, T) if formula.is_Add else formula).as_independent(T, as_Add=False)
    if factor != 1 and context.is_nonnegative(factor):
        return undone(
            context,
            rest,
            negated(_divided(context, negated(lower), factor)),
            _divided(context, upper, factor),
        )
    if factor != 1 and context.is_nonnegative(-factor):
        return undone(
            context,
            rest,
            negated(_divided(context, upper, -factor)),
            _divided(context, negated(lower), -factor),
        )
    inner = formula.args[0]
    if isinstance(formula, sympy.log) and upper == INFINITY:
        return undone(context, inner, sympy.exp(lower), upper)
    if lower != -INFINITY:
        raise Unsupported
    if isinstance(formula, sympy.Abs):
        return undone(context, inner, negated(upper), upper)
    if isinstance(formula, sympy.exp) and context.range(upper)[1] > 0:
        return undone(context, inner, lower, sympy.log(upper))
    if isinstance(formula, sympy.Max):
        binding = [part for part in formula.args if part.has(T) or not context.is_nonnegative(upper - part)]
        lows, highs = zip(*(undone(context, part, lower, upper) for part in binding))
        return sympy.Max(*lows), sympy.Min(*highs)
    if formula.is_Pow and formula.exp.is_positive and (formula.exp.is_even or inner.is_nonnegative):
        if not context.is_nonnegative(upper):
            raise Unsupported
        return undone(context, sympy.Abs(inner), lower, upper ** (1 / formula.exp))
    raise Unsupported


def _divided(context: ProgramContext, bound: Formula, factor: Formula) -> Formula:
    """The largest t with `factor * t <= bound`. Where the factor is 0, any t will do, or none."""
    quotient = scaled(bound, 1 / factor)
    if bound.is_infinite or factor.is_positive or context.range(factor)[0] > 0:
        return quotient
    return When(compare(factor, "==", ZERO) * compare(ZERO, "<=", bound), INFINITY, quotient)


def natural_domain(context: ProgramContext, formula: Formula) -> Interval:
    """Where the logarithms and fractional powers of a formula in t are defined, with the boundary."""
    lower, upper = -INFINITY, INFINITY
    for inner in restricted_parts(formula):
        if inner.has(T) and not context.is_nonnegative(inner):
            low, high = undone(context, inner, ZERO, INFINITY)
            lower, upper = sympy.Max(lower, low), sympy.Min(upper, high)
    return lower, upper
