"""The likelihood that a generator holds, whatever its scale, sign and other terms."""

from dataclasses import dataclass, replace

import sympy

from cse.compiler.extensions import registry
from cse.compiler.forms.generators import Coupling, quadratic_slope
from cse.compiler.forms.symbols import COORDINATE, INFINITY, ONE, ZERO, Formula, T
from cse.compiler.planning.problem import NormalProblem


@dataclass(frozen=True)
class LogDetTerms:
    """`-weight * log|det theta| + slope * trace(theta)`. The trace only shifts the covariance.

    `is_generator` says that A has no other term, and `is_free` that it has no more than constants besides.
    """

    weight: Formula
    slope: Formula
    is_generator: bool
    is_free: bool


def likelihood_of(problem: NormalProblem) -> Coupling | LogDetTerms | None:
    """An opaque term might hide more of the likelihood, and an opaque set its degrees of freedom."""
    form = problem.generator
    if not problem.context.mirrored or form.opaque or not problem.has_projection:
        return None
    atoms = [t for t in form.couplings if isinstance(t, Coupling) and registry.ATOMS[t.name].is_likelihood]
    if not atoms:
        return _log_det_terms(problem)
    if any(replace(atom, weight=atoms[0].weight) != atoms[0] for atom in atoms):
        return None
    return replace(atoms[0], weight=sum(atom.weight for atom in atoms))


def _log_det_terms(problem: NormalProblem) -> LogDetTerms | None:
    form, spectral = problem.generator, problem.generator.spectral
    slope, weight, has_more = _coefficients(spectral.formula.off)
    if weight == 0:
        return None
    # Beside other entrywise terms, a trace is not merged into the spectral formula.
    off, on = (_coefficients(part)[0] for part in (form.entrywise.formula.off, form.entrywise.formula.on))
    trace = on if off == 0 and not on.has(COORDINATE["i"], COORDINATE["j"]) else ZERO
    is_alone = problem.terms == ["spectral"] and not has_more
    at_one = spectral.formula.off.replace(sympy.log, lambda inner: sympy.log(abs(inner))).xreplace({T: ONE})
    is_half_line = (spectral.lower.off, spectral.upper.off) in ((-INFINITY, ZERO), (ZERO, INFINITY))
    return LogDetTerms(
        weight,
        slope + trace,
        is_generator=is_alone and not form.constants and sympy.expand(at_one - slope) == 0,
        is_free=is_alone and is_half_line and not spectral.total,
    )


def _coefficients(formula: Formula) -> tuple[Formula, Formula, bool]:
    """Of t and of -log|t|, and whether any other term depends on t."""
    slopes = [quadratic_slope(term) for term in sympy.Add.make_args(sympy.expand_mul(formula))]
    a, b, c = (sympy.Add(*(slope[k] for slope in slopes if slope)) for k in range(3))
    return b, -c, a != 0 or None in slopes
