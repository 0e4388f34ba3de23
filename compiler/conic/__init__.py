"""Typed programs lowered straight to cvxpy: the reference solver, and the fallback.

This module does not import cvxpy; `cse.compiler.conic.solve` does.
"""

from cse.dsl.diagnostics import Span, refusal
from cse.errors import SpecError


class NoConicForm(SpecError):
    """The program holds an expression that cannot be written for cvxpy."""


def no_form(span: Span, fix: str = "write it as a sum of standard convex functions") -> NoConicForm:
    return NoConicForm(str(refusal(span, f"`{span.text}` has no cvxpy form", fix)))
