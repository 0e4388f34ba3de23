"""Code for a formula of each entry that kernels can call."""

from itertools import combinations, islice

import sympy

from cse.compiler.emit.formulas import NumpyPrinter
from cse.compiler.emit.losses import LossCode
from cse.compiler.emit.writer import Writer, call, sequence
from cse.compiler.forms.generators import quadratic_slope
from cse.compiler.forms.losses import RowLoss
from cse.compiler.forms.stable import stable
from cse.compiler.forms.symbols import INFINITY, ZERO, Formula, T, branches, is_smooth, kinks_in

MOST_PIECES = 6


def compiled_code(
    writer: Writer, name: str, at: str, formula: Formula, lower: Formula, upper: Formula
) -> str:
    code, show = LossCode(RowLoss(stable(formula))), NumpyPrinter(at)
    code.write(writer, name, "The value, slope and curvature at each entry.")
    writer.statement(f"{name.upper()} = {call('Loss', name)}")
    lists = {"data": code.data, "constants": code.constants, "kinks": kinks(formula)}
    return call(
        "CompiledFormula",
        name.upper(),
        **{key: sequence(list(map(show, parts))) for key, parts in lists.items() if parts},
        lower=None if lower == -INFINITY else show(lower),
        upper=None if upper == INFINITY else show(upper),
        smooth=None if is_smooth(formula) else False,
    )


def kinks(formula: Formula) -> list[Formula]:
    """Where two lines or parabolas under an abs, a max or a min meet, but for 0. Bisection finds the rest."""
    found = set()
    for part in formula.atoms(sympy.Abs, sympy.Max, sympy.Min):
        for first, second in combinations(_pieces(part), 2):
            if (slope := quadratic_slope(first - second)) is None or slope[2] != 0:
                continue
            (a, b, _), c = slope, (first - second).xreplace({T: ZERO})
            if a == 0 and b != 0:
                found.add(sympy.cancel(-c / b))
            elif a != 0 and (square := sympy.factor(b**2 - 2 * a * c)).is_nonnegative:
                found |= {sympy.cancel((sign * sympy.sqrt(square) - b) / a) for sign in (1, -1)}
    # A divisor that may be 0 would raise an error in Python.
    return sorted((kink for kink in found if kink != 0 and sympy.denom(kink).is_nonzero), key=str)


def _pieces(formula: Formula) -> list[Formula]:
    """The smooth formulas of which parts of its graph may consist."""
    if not (inner := kinks_in(formula)):
        return [formula]
    outer = max(sorted(inner, key=str), key=sympy.count_ops)
    pieces = (piece for choice in branches(outer) for piece in _pieces(formula.xreplace({outer: choice})))
    return list(islice(pieces, MOST_PIECES))
