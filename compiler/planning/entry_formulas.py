"""A generator as a log-determinant plus a formula of the entries."""

import operator
from dataclasses import replace

import sympy

from cse.compiler.forms.generators import SeparableTerm
from cse.compiler.forms.symbols import INFINITY, ZERO, ByDiagonal, T
from cse.compiler.planning.problem import NormalProblem


def log_det_and_formula(problem: NormalProblem) -> tuple[NormalProblem, SeparableTerm] | None:
    """The problem with `-weight * logdet(-theta)` and a trace alone, and the terms in its entries.

    A sum of squares is a formula of the entries as well as of the spectrum, and goes to the former.
    """
    form, slope = problem.generator, problem.slope()
    spectral, entries = form.spectral, form.entrywise
    if problem.terms not in (["spectral"], ["spectral", "entrywise"]) or not problem.context.mirrored:
        return None
    if slope is None or not slope[2].is_negative or spectral.total or entries.total:
        return None
    if (spectral.lower.off, spectral.upper.off) != (-INFINITY, ZERO):
        return None
    square = ByDiagonal.constant(slope[0] * T**2 / 2)
    spectral = replace(spectral, formula=spectral.formula.map(lambda f, g: sympy.expand_mul(f - g), square))
    log_det = replace(problem, generator=replace(form, spectral=spectral, entrywise=SeparableTerm()))
    return log_det, replace(entries, formula=entries.formula.map(operator.add, square))
