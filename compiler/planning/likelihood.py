"""The likelihood that a generator holds, whatever its scale, sign and other terms."""

from dataclasses import dataclass, replace

import sympy

from cse.compiler.extensions import registry
from cse.compiler.forms.degrees import degree
from cse.compiler.forms.generators import Coupling, quadratic_slope
from cse.compiler.forms.losses import RowLoss, UnsupportedTerm, response_as_eta, response_entry, row_loss
from cse.compiler.forms.pieces import Opaque, RowDifferences, SpectralBox
from cse.compiler.forms.stable import derivative, second_derivative
from cse.compiler.forms.symbols import COORDINATE, INFINITY, NOTHING, ONE, ZERO, ArrayEntry, Formula, T
from cse.compiler.planning.problem import NormalProblem
from cse.compiler.planning.regression import RegressionForm, loss_clauses
from cse.compiler.proofs.losses import is_smooth_loss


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


@dataclass(frozen=True)
class DesignTerms:
    """The terms in eta. The runtime's `DesignLikelihood` says what the facts mean."""

    smooth: RegressionForm | None
    weight: Formula
    degree: float | None
    is_pseudolikelihood: bool
    is_counted: bool


def design_terms(problem: NormalProblem) -> DesignTerms:
    context, program = problem.context, problem.context.program
    assert program.design
    smooth, weight, power = problem.regression, ONE, _degree_in_the_data(problem)
    try:
        loss = row_loss(context, loss_clauses(problem.generator))
    except UnsupportedTerm:
        pass
    else:
        weight = _weight(loss) if program.is_loss else ONE
        if smooth or is_smooth_loss(context, loss):
            smooth = smooth or RegressionForm(loss, None, NOTHING, NOTHING, NOTHING)
            y = response_entry(context)
            slope = sympy.expand_mul(derivative(loss.entry).xreplace({T: T + y}))
            # A smooth function of the residual is a square near its least value, unless it is another power.
            if _curvature(loss) is not None:
                weight, power = _weight(loss), 2
            elif loss.row is None and not slope.has(y):
                power = power or 2
    source, own = program.design.statistic, program.input.statistic
    is_own_design = source is not None and own is not None and source.name == own.name
    is_counted = not problem.has(Opaque | SpectralBox | RowDifferences)
    return DesignTerms(smooth, weight, power, context.mirrored and is_own_design, is_counted)


def _curvature(loss: RowLoss) -> Formula | None:
    """That of a quadratic loss."""
    curvature = second_derivative(loss.entry)
    return None if loss.row or curvature == 0 or curvature.has(T) else curvature


def _weight(loss: RowLoss) -> Formula:
    """The factor that all the terms share, such as the 1 / n of a mean."""
    formula = _curvature(loss) or loss.entry + (loss.row.outer if loss.row else ZERO)
    formula = sympy.factor_terms(formula)
    varying = T, *COORDINATE.values(), *formula.atoms(ArrayEntry)
    return abs(formula.as_independent(*varying, as_Add=False)[0])


def _degree_in_the_data(problem: NormalProblem) -> float | None:
    """The d for which scaling the response and eta by s scales a `loss` by s^d, if the syntax shows one."""
    program = problem.context.program
    degrees = {degree(response_as_eta(program, clause.body)) for clause in loss_clauses(problem.generator)}
    return degrees.pop() if program.is_loss and len(degrees) == 1 else None
