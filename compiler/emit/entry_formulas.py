"""Code for the formulas of entries that the log-det kernels call."""

import sympy

from cse.compiler.emit.formulas import NumpyPrinter
from cse.compiler.emit.generators import generator_code
from cse.compiler.emit.losses import LossCode
from cse.compiler.emit.sets import set_code
from cse.compiler.emit.writer import Writer, call, sequence
from cse.compiler.forms.generators import is_smooth
from cse.compiler.forms.losses import RowLoss
from cse.compiler.forms.stable import stable
from cse.compiler.forms.symbols import INFINITY, Formula, T
from cse.compiler.planning.entry_formulas import log_det_and_formula
from cse.compiler.planning.problem import NormalProblem

MOST_LINES = 6


def formula_model_code(writer: Writer, problem: NormalProblem, prefix: str) -> str:
    parts = log_det_and_formula(problem)
    assert parts
    (log_det, entries), prefix = parts, f"{prefix}column_"
    regions = {
        region: _compiled(writer, f"{prefix}{region}", at, *(getattr(part, region) for part in entries.parts))
        for region, at in (("off", "layout"), ("on", "layout.diagonal"))
    }
    (generator,), support = generator_code(writer, log_det, prefix), set_code(problem.context, problem.pieces)
    model = call("FormulaModel", "layout", generator, support, scale='"variables"', **regions)
    about = "The log-determinant, and the compiled formulas off and on the diagonal."
    writer.function(f"{prefix}model(layout, params)", about, f"return {model}")
    return f"{prefix}model"


def _compiled(writer: Writer, name: str, at: str, formula: Formula, lower: Formula, upper: Formula) -> str:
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
    """Where two linear pieces under an abs, a max or a min meet, but for 0. Bisection finds the rest."""
    found = set()
    for part in formula.atoms(sympy.Abs, sympy.Max, sympy.Min):
        lines = _lines(part)
        for number, first in enumerate(lines):
            for second in lines[:number]:
                if (slope := (first - second).diff(T)) != 0:
                    found.add(sympy.cancel(-(first - second).xreplace({T: 0}) / slope))
    return sorted((kink for kink in found if kink != 0 and (kink.is_real or kink.is_finite)), key=str)


def _lines(formula: Formula) -> list[Formula]:
    """The straight lines of which parts of its graph may consist."""
    inner = [part for part in formula.atoms(sympy.Abs, sympy.Max, sympy.Min) if part.has(T)]
    if not inner:
        return [] if formula.diff(T).has(T) else [formula]
    outer = max(sorted(inner, key=str), key=sympy.count_ops)
    choices = (outer.args[0], -outer.args[0]) if isinstance(outer, sympy.Abs) else outer.args
    return [line for choice in choices for line in _lines(formula.xreplace({outer: choice}))][:MOST_LINES]
