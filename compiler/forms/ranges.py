"""Interval arithmetic on formulas: what parameter bounds say about signs."""

import math
from collections.abc import Mapping

import numpy as np
import sympy

from cse.compiler.forms.stable import Stable
from cse.compiler.forms.symbols import DECLARED, ArrayEntry, Formula, RowTotal, Test, When

Range = tuple[float, float]
# By symbol, or for all entries of an array by the function that stands for it.
Ranges = Mapping[Formula, Range]
ANYTHING: Range = (-math.inf, math.inf)


def range_of(formula: Formula, known: Ranges) -> Range:
    with np.errstate(all="ignore"):
        low, high = _range(formula, known)
    return (-math.inf if math.isnan(low) else float(low), math.inf if math.isnan(high) else float(high))


def _range(formula: Formula, known: Ranges) -> Range:
    if formula.is_number:
        return (float(formula), float(formula)) if formula.is_extended_real else ANYTHING
    if formula.is_Symbol or isinstance(formula, ArrayEntry):
        key = formula if formula.is_Symbol else formula.func
        return known.get(key, (0.0, math.inf) if formula.is_nonnegative else ANYTHING)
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
    if isinstance(formula, Stable):
        return formula.values(*parts)
    if isinstance(formula, RowTotal):
        return (0.0, math.inf) if lows[0] >= 0 else ANYTHING
    if isinstance(formula, sympy.Heaviside):
        return (0.0, 1.0)
    if isinstance(formula, sympy.sign):
        return (np.sign(lows[0]), np.sign(highs[0]))
    function = DECLARED.get(formula.func)
    if function is None or not (function.is_increasing or function.is_even):
        return ANYTHING
    if function.is_even:
        lows, highs = zip(*map(_absolute, parts))
    return (function(*(max(low, function.lowest) for low in lows)), function(*highs))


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
