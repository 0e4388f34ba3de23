"""A generator as a log-determinant plus a formula of the entries."""

import operator
from dataclasses import dataclass, replace

import sympy

from cse.compiler.forms.generators import SeparableTerm
from cse.compiler.forms.symbols import INFINITY, ONE, ZERO, ByDiagonal, Formula, T
from cse.compiler.planning.problem import NormalProblem


@dataclass(frozen=True)
class WeightedLogDet:
    """A is `weight` times the generator of `plain`, which is `-logdet(-theta)`, plus `entries`."""

    weight: Formula
    plain: NormalProblem
    entries: SeparableTerm


def log_det_and_formula(problem: NormalProblem) -> WeightedLogDet | None:
    """A trace and a sum of squares are formulas of the spectrum, but here they count as those of entries."""
    form, slope = problem.generator, problem.slope("ij")
    spectral, entries = form.spectral, form.entrywise
    if problem.terms not in (["spectral"], ["spectral", "entrywise"]) or not problem.context.mirrored:
        return None
    if slope is None or slope[2] == 0 or not problem.context.is_nonnegative(-slope[2]):
        return None
    if (spectral.lower.off, spectral.upper.off) != (-INFINITY, ZERO) or spectral.total or entries.total:
        return None
    (a, b, c), at_one = slope, spectral.formula.off.xreplace({T: -ONE})
    moved = ByDiagonal(a * T**2 / 2, a * T**2 / 2 + b * T + sympy.expand_mul(at_one - a / 2 + b))
    spectral = replace(spectral, formula=ByDiagonal.constant(-sympy.log(-T)))
    plain = replace(problem, generator=replace(form, spectral=spectral, entrywise=SeparableTerm()))
    return WeightedLogDet(-c, plain, replace(entries, formula=entries.formula.map(operator.add, moved)))
