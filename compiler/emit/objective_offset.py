"""Code for the parts of the generator that no solver sees: constants, and terms on dropped entries."""

import sympy

from cse.compiler.dense import dense_code, holds_code
from cse.compiler.emit.sets import everywhere, values_code
from cse.compiler.forms.generators import Moved
from cse.compiler.forms.pieces import Bounded
from cse.compiler.forms.symbols import ZERO, ByDiagonal, negated, value_at
from cse.compiler.planning.plan import Plan, atoms_of
from cse.compiler.planning.problem import NormalProblem


def omitted_values(problem: NormalProblem) -> list[str]:
    form = problem.generator
    parts = [dense_code(term.total()) for term in form.constants]
    parts = [part for part in parts if part != "0"]
    # A mask never drops an entry at which the formula is undefined at 0.
    at_zero = form.entrywise.formula.map(lambda formula: value_at(formula, ZERO).xreplace({sympy.nan: ZERO}))
    if at_zero.off != 0 or at_zero.on != 0:
        off = "" if at_zero.is_uniform else f", lambda layout: {everywhere(at_zero.off)}"
        parts.append(f"left_out(reduction, lambda layout: {values_code(at_zero)}{off})")
    parts += _omitted_bounds(problem)
    # An outside atom sees the whole array, unless the mask is empty and no solver runs.
    if any(not atom.kernel for atom in atoms_of(problem)):
        value = " + ".join(dense_code(term.as_sum()) for term, _, slot in form.clauses if slot == "couplings")
        parts.append(_if_nothing_is_kept(_at_zero(value)))
    lost = value_at(form.spectral.formula.off, ZERO)
    if not problem.context.mirrored and lost not in (0, sympy.nan):
        kept = "np.minimum(reduction.layout.heights, reduction.layout.widths).sum()"
        parts.append(f"({everywhere(lost)}) * (min(problem.x.shape) - {kept})")
    return parts


def doubtful_radii(problem: NormalProblem) -> list[ByDiagonal]:
    """Those of the generator's balls that the parameters' bounds allow to be negative."""
    regions = [region.piece if isinstance(region, Moved) else region for region in problem.generator.regions]
    radii = [region.upper for region in regions if isinstance(region, Bounded)]
    return [radius for radius in radii if not problem.context.is_nonnegative(radius.off)]


def _omitted_bounds(problem: NormalProblem) -> list[str]:
    """Indicators for the bounds that 0 may break, such as a radius whose sign is not declared."""
    form, holds = problem.generator, problem.context.is_nonnegative
    radii = doubtful_radii(problem)
    if form.entrywise.lower.off == negated(form.entrywise.upper.off) and not holds(form.entrywise.upper.off):
        radii.append(form.entrywise.upper)
    parts = [f"left_out(reduction, lambda layout: indicator(0, {values_code(radius)}))" for radius in radii]
    caps = [scalar.total[1] for scalar in (form.entrywise, form.spectral) if scalar.total]
    if not problem.context.mirrored:
        caps.append((form.entrywise if problem.is_vector else form.spectral).upper.off)
    doubtful = [everywhere(cap) for cap in caps if not holds(cap)]
    return parts + [_if_nothing_is_kept(f"indicator(0, {cap})") for cap in doubtful]


def omitted_when_empty(plan: Plan) -> list[str]:
    """cvxpy and the graph form have all of A, unless the mask is empty and no solver runs."""
    if plan.rule.method not in ("entries", "rows and columns"):
        return []
    generator = plan.program.generator
    parts = [f"indicator(0, 0 if {holds_code(constraint)} else -1)" for constraint in generator.constraints]
    return [_if_nothing_is_kept(_at_zero(" + ".join([dense_code(generator.formula), *parts])))]


def _at_zero(code: str) -> str:
    return f"(lambda theta: {code})(np.zeros(problem.x.shape))"


def _if_nothing_is_kept(code: str) -> str:
    return f"(0 if reduction.layout.size else {code})"
