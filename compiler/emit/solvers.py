"""Code for a problem as solvers see it: its model, its solver, and what they leave out."""

from cse.compiler.emit.generators import generator_code
from cse.compiler.emit.objective_offset import doubtful_radii, omitted_by_cvxpy, omitted_values
from cse.compiler.emit.sets import set_code, values_code
from cse.compiler.emit.writer import Writer, call, sequence
from cse.compiler.planning.plan import Plan, scale_of
from cse.compiler.planning.solvers import CONIC, NormalProblem, choose


def formulation_code(writer: Writer, plan: Plan, problem: NormalProblem, prefix: str = "") -> str:
    solver, model, constant = choose(problem), None, None
    starts = [writer.kernel(each.kernel) for each in solver.chain]
    if solver is CONIC:
        support = "support" if problem.has_projection else None
        source = repr(plan.program.name), "SOURCES"
        starts = [call(starts[0], *source, support=support, is_separable=_is_apart(plan))]
    else:
        model = _write_model(writer, plan, problem, prefix)
    solvers = [
        call("Solver", f'"{each.name}"', start, **each.facts) for each, start in zip(solver.chain, starts)
    ]
    if parts := omitted_by_cvxpy(plan) if solver is CONIC else omitted_values(problem):
        constant, about = f"{prefix}constant", "The part of A that no solver sees."
        body = "params = problem.params", f"return float({' + '.join(parts)})"
        writer.function(f"{constant}(problem, reduction)", about, *body)
    is_separable = _is_apart(plan) or None
    return call("Formulation", sequence(solvers), model=model, is_separable=is_separable, constant=constant)


def _write_model(writer: Writer, plan: Plan, problem: NormalProblem, prefix: str) -> str:
    main, *extras = generator_code(writer, problem, prefix)
    support = set_code(problem.context, problem.pieces) if prefix else "support(layout, params)"
    scale = f'"{scale_of(plan.unreduced)}"'
    options = {
        "extras": sequence(extras) if extras else None,
        "mirrored": (problem.context.mirrored and not problem.is_vector) or None,
    }
    model = call("Model", "layout", main, support, scale=scale, **options)
    about = "The problem that the reduction leaves." if prefix else "The problem on the entries of `layout`."
    checks = [f"require_ordered(0, {values_code(radius)})" for radius in doubtful_radii(problem)]
    writer.function(f"{prefix}model(layout, params)", about, *checks, f"return {model}")
    return f"{prefix}model"


def _is_apart(plan: Plan) -> bool:
    # cvxpy sees the generator whole, so it would count a constant once for each block.
    return plan.rule.is_separable and not (
        plan.solver is CONIC and (omitted_values(plan.reduced) or not plan.reduced.context.mirrored)
    )
