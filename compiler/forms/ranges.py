"""Interval arithmetic on formulas: what parameter bounds say about signs."""

import math
from collections.abc import Mapping

import numpy as np
import sympy
from sympy.core.function import AppliedUndef

from cse.compiler.forms.symbols import Formula, Test, When

Range = tuple[float, float]
# By the name of a symbol or of an array parameter.
Ranges = Mapping[str, Range]
ANYTHING: Range = (-math.inf, math.inf)

_INCREASING = {sympy.exp: np.exp, sympy.sinh: np.sinh, sympy.tanh: np.tanh, sympy.sign: np.sign}


def range_of(formula: Formula, known: Ranges) -> Range:
    with np.errstate(all="ignore"):
        low, high = _range(formula, known)
    return (-math.inf if math.isnan(low) else float(low), math.inf if math.isnan(high) else float(high))


def _range(formula: Formula, known: Ranges) -> Range:
    if formula.is_number:
        return (float(formula), float(formula)) if formula.is_extended_real else ANYTHING
    if formula.is_Symbol or isinstance(formula, AppliedUndef):
        return known.get(formula.name, (0.0, math.inf) if formula.is_nonnegative else ANYTHING)
    if isinstance(formula, Test):
        return (0.0, 1.0)
    parts = [range_of(part, known) for part in formula.args]
    lows, highs = zip(*parts)
    if formula.is_Add:
        return (sum(lows), sum(highs))
    if formula.is_Mul:
        product = (1.0, 1.0)
        for part in parts:
            product = _product(product, part)
        return product
    if formula.is_Pow:
        return _power(parts[0], parts[1])
    if isinstance(formula, When):
        return (min(lows[1:]), max(highs[1:]))
    if isinstance(formula, sympy.Max | sympy.Min):
        pick = max if isinstance(formula, sympy.Max) else min
        return (pick(lows), pick(highs))
    low, high = parts[0]
    if isinstance(formula, sympy.Abs | sympy.cosh):
        low, high = _absolute(parts[0])
        return (np.cosh(low), np.cosh(high)) if isinstance(formula, sympy.cosh) else (low, high)
    if isinstance(formula, sympy.log):
        return (np.log(max(low, 0.0)), np.log(high))
    rule = _INCREASING.get(formula.func)
    return ANYTHING if rule is None else (rule(low), rule(high))


def _product(first: Range, second: Range) -> Range:
    corners = [a * b if a and b else 0.0 for a in first for b in second]
    return (min(corners), max(corners))


def _absolute(values: Range) -> Range:
    return (max(values[0], -values[1], 0.0), max(values[1], -values[0]))


def _power(base: Range, exponent: Range) -> Range:
    power = exponent[0]
    whole = power == exponent[1] and float(power).is_integer()
    if whole and power % 2 == 0:
        base = _absolute(base)
    elif whole and base[0] < 0:
        if base[1] <= 0:
            low, high = _power(_absolute(base), exponent)
            return (-high, -low)
        return (np.power(base[0], power), np.power(base[1], power)) if power > 0 else ANYTHING
    corners = [np.power(max(b, 0.0) + 0.0, e) for b in base for e in exponent]
    return (min(corners), max(corners))
