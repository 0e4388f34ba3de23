"""The module for a plan. The same plan always gives the same text."""

import textwrap

from cse.compiler.emit.interface import (
    levels_code,
    names_code,
    outputs_code,
    parts_code,
    signature_code,
    sources_code,
)
from cse.compiler.emit.likelihood import likelihood_code, trend_code
from cse.compiler.emit.reducers import reducer_code
from cse.compiler.emit.sets import everywhere, set_code
from cse.compiler.emit.solvers import formulation_code
from cse.compiler.emit.writer import Writer, call
from cse.compiler.forms.fusions import bicluster_graphs
from cse.compiler.forms.pieces import (
    Chain,
    Intersection,
    Member,
    Piece,
    RowDifferences,
    SpectralBox,
    Stencil,
    kinds,
)
from cse.compiler.forms.symbols import INFINITY
from cse.compiler.planning.masking import is_maskable, observed_slope, predicts_input
from cse.compiler.planning.plan import Plan, atoms_of, objective_text, scale_of


def emit(plan: Plan, fallback_cause: str | None = None) -> str:
    writer, program, problem = Writer(), plan.program, plan.unreduced
    writer.statement(f"SOURCES = {sources_code(program)}")
    scale = scale_of(problem)
    is_low_rank = scale == "linear" and bool(problem.generator.spectral.spans)
    # With no curvature, the last digits of a problem in a spectrum come slowly.
    is_flat = is_low_rank or (scale == "linear" and any(map(_is_spectral_part, problem.pieces)))
    fuses = problem.has(RowDifferences)
    is_semidefinite = plan.solver.reads == "graph" and problem.graph and problem.graph.is_semidefinite
    kind, graphs = _result_kind(plan, is_low_rank), bicluster_graphs(program)
    built = call(
        "CompiledProgram",
        name=f'"{program.name}"',
        signature=signature_code(writer, plan),
        tol=1e-9 if scale == "deviance" else 1e-5 if is_flat else 1e-6 if fuses or is_semidefinite else 1e-8,
        support=_write_support(writer, plan),
        likelihood=trend_code(writer, program) if kind == "trend" else likelihood_code(writer, problem),
        levels=levels_code(plan),
        reducer=reducer_code(writer, plan),
        original=formulation_code(writer, plan, problem),
        reduced=None if plan.reduced is problem else formulation_code(writer, plan, plan.reduced, "reduced_"),
        outputs=outputs_code(program),
        is_intersection=kinds(problem.pieces) == [Intersection] or None,
        parts=parts_code(problem.context),
        result=f'"{kind}"',
        bicluster_graphs=names_code(graphs) if graphs and kind == "clusters" else None,
        is_maskable=is_maskable(problem) or None,
        predicts_input=predicts_input(problem) or None,
        spectrum_bounds=_bounds_code(plan) if is_low_rank else None,
        least_squares=_least_squares_code(plan, scale),
        fallback_cause=repr(fallback_cause) if fallback_cause and plan.solver.reads == "text" else None,
        module="__name__",
        sources="SOURCES",
    )
    writer.statement(f"PROGRAM = {built}")
    writer.function(
        "solve(x, /, **arguments)",
        "Takes the parameters, and tol, max_iter, time_limit and reduce.\n\n"
        "The result has theta, z, objective, gap, status and reduction.",
        "return PROGRAM.solve(PROGRAM.pose(x, arguments))",
    )
    return writer.text(_header(plan))


def _is_spectral_part(piece: Piece) -> bool:
    members = piece.parts if isinstance(piece, Intersection) and piece.names else ()
    return any(
        isinstance(each, SpectralBox) for part in members if isinstance(part, Member) for each in part.pieces
    )


def _result_kind(plan: Plan, is_low_rank: bool) -> str:
    problem, space = plan.unreduced, plan.program.space.kind
    if plan.program.design:
        return "regression"
    pieces, is_masked = {type(piece) for piece in problem.pieces}, plan.program.mask is not None
    is_whole, is_squares = plan.rule.method == "none", scale_of(problem) == "least squares"
    if plan.rule.method == "fusion" or (is_masked and is_whole and pieces == {RowDifferences}):
        return "clusters"
    if bicluster_graphs(plan.program):
        return "clusters"
    if is_masked and pieces == {SpectralBox}:
        return "completion"
    bounds = [
        bound.off for p in problem.pieces if isinstance(p, Chain | Stencil) for bound in (p.lower, p.upper)
    ]
    is_order = any(bound.has(INFINITY, -INFINITY) for bound in bounds)
    if space == "vector" and is_squares and pieces <= {Chain, Stencil} and not is_order:
        return "trend"
    if is_low_rank and space != "stack":
        return "components" if space == "symmetric" else "singular vectors"
    if plan.solver.reads == "model" and (own := [atom.result for atom in atoms_of(problem) if atom.result]):
        return own[0]
    return space if space in ("vector", "matrix") else "network"


def _bounds_code(plan: Plan) -> str | None:
    spectral = plan.unreduced.generator.spectral
    if spectral.total is None or plan.program.space.kind == "stack":
        return None
    return f"lambda params: ({everywhere(spectral.total[1])}, {everywhere(spectral.upper.off)})"


def _least_squares_code(plan: Plan, scale: str) -> str | None:
    if scale == "least squares":
        return "lambda params: (1, 0)"
    slope, terms = observed_slope(plan.unreduced), plan.unreduced.terms
    if scale != "objective" or plan.program.design or not slope or {"couplings", "opaque"} & {*terms}:
        return None
    a, b, c = slope
    # In the spectrum, a linear term shifts no entry alike.
    is_line = a.is_positive and c == 0 and (b == 0 or "spectral" not in terms)
    return f"lambda params: ({everywhere(a)}, {everywhere(b)})" if is_line else None


def _header(plan: Plan) -> str:
    program = plan.program
    rows = {
        "Loss" if program.is_loss else "A": program.generator.span.text.partition(" ")[2],
        "C": program.support.span.text,
        "Reduction": f"{plan.rule.kind}: {'; '.join(plan.rule.statements)}",
        "Solver": f"{plan.solver.name}: {plan.solver.method}",
    }
    table = [
        textwrap.fill(text, 100, initial_indent=f"{name:<11}", subsequent_indent=" " * 11)
        for name, text in rows.items()
    ]
    title = f"{program.name}: {program.description}" if program.description else program.name
    aim = textwrap.fill(f"Written by the cse compiler. `solve` minimises {objective_text(program)}.", 100)
    return "\n".join([title, "", aim, "", *table])


def _write_support(writer: Writer, plan: Plan) -> str | None:
    if not plan.unreduced.has_projection:
        return None
    about = f"C on the entries of `layout` (line {plan.program.support.span.line})."
    writer.function(
        "support(layout, params)", about, f"return {set_code(plan.unreduced.context, plan.unreduced.pieces)}"
    )
    return "support"
