"""Code for a problem as solvers see it: its model, its solver, and what they leave out."""

from cse.compiler.emit.entry_formulas import formula_model_code
from cse.compiler.emit.generators import generator_code
from cse.compiler.emit.graph import write_graph
from cse.compiler.emit.objective_offset import doubtful_radii, omitted_values, omitted_when_empty
from cse.compiler.emit.regression import regression_code
from cse.compiler.emit.scaling import scaling_code
from cse.compiler.emit.sets import everywhere, set_code, values_code
from cse.compiler.emit.smooth import write_smooth
from cse.compiler.emit.writer import Writer, call, sequence
from cse.compiler.planning.needs import has_model
from cse.compiler.planning.plan import Plan, scale_of
from cse.compiler.planning.problem import NormalProblem
from cse.compiler.planning.solvers import SCALING, SolverSpec, choose
from cse.compiler.planning.substitutions import Substitution
from cse.dsl.traversal import reads


def formulation_code(writer: Writer, plan: Plan, problem: NormalProblem, prefix: str = "") -> str:
    (solver, change), model, graph, constant = choose(problem), None, None, None
    scale = scale_of(plan.unreduced)
    if solver.reads == "model" or (has_model(problem) and not plan.program.design):
        model = _write_model(writer, problem, scale, prefix)
    if any(each.reads == "graph" for each in solver.chain):
        assert problem.graph
        built = write_graph(writer, problem.context, problem.graph)
        subtracts = not (plan.program.is_loss or plan.program.design)
        graph = "GRAPH"
        writer.statement(f"GRAPH = {call('GraphProblem', built, repr(scale), subtracts=subtracts)}")
    # Solvers that hand over to each other must agree on whether A has its constants.
    omits_constants = solver.reads == "model" or solver.chain[-1].reads == "model"
    smooth = write_smooth(writer, problem, not omits_constants) if solver.reads == "smooth" else None
    starts = [_start_code(writer, plan, problem, each) for each in solver.chain]
    if solver.compiles_formulas:
        starts[0] = call(starts[0], formula_model_code(writer, change.problem if change else problem, prefix))
    solvers = [
        call(
            "Solver",
            f'"{each.name}"',
            start,
            copies=each.copies or None,
            releases_gil=each.releases_gil or None,
            mixes_blas=(each.reads in ("smooth", "graph") and not each.releases_gil) or None,
            path=each.path and _path_solver_code(writer, each.path),
            doubt=each.doubt and writer.kernel(each.doubt),
        )
        for each, start in zip(solver.chain, starts)
    ]
    parts = omitted_values(problem) if omits_constants else omitted_when_empty(plan)
    if parts and not plan.program.design:
        constant, about = f"{prefix}constant", "The part of A that no solver sees."
        params, x = "problem.params", plan.program.input.name
        if not plan.is_loss and any(reads(term.body, x) for term in problem.generator.constants):
            params = f"problem.with_values(**{{{x!r}: problem.x.dense()}}).params"
        body = f"params = {params}", f"return float({' + '.join(parts)})"
        writer.function(f"{constant}(problem, reduction)", about, *body)
    # The graph form finds the blocks of each matrix by itself.
    is_separable = (_is_apart(plan) and solver.reads != "graph") or None
    return call(
        "Formulation",
        sequence(solvers),
        model=model,
        smooth=smooth,
        graph=graph,
        is_separable=is_separable,
        constant=constant,
        rescaled=change and _rescaled_code(writer, change, prefix),
    )


def _start_code(writer: Writer, plan: Plan, problem: NormalProblem, solver: SolverSpec) -> str:
    start = writer.kernel(solver.kernel)
    if solver.reads == "smooth":
        return call("partial", start, "smooth_model")
    if solver is SCALING:
        return call(start, scaling_code(writer, problem))
    if solver.reads != "text":
        return start if solver.reads == "model" else f"GRAPH.solved_by({start})"
    return call(
        start,
        repr(plan.program.name),
        "SOURCES",
        support="support" if problem.has_projection else None,
        is_separable=_is_apart(plan),
        per_variable=scale_of(plan.unreduced) == "variables" or None,
    )


def _path_solver_code(writer: Writer, module: str) -> str:
    return call("PathSolver", *(writer.kernel(f"{module}:{name}") for name in ("along", "null_dual")))


def _rescaled_code(writer: Writer, change: Substitution, prefix: str) -> str:
    scale, name = scale_of(change.problem), f"{prefix}rescaling"
    model = _write_model(writer, change.problem, scale, f"{prefix}rescaled_")
    parts = (
        everywhere(change.weight),
        everywhere(change.factor),
        *map(values_code, (change.slope, change.constant)),
    )
    about = f"The weight, factor, slope and constant that make A from the generator of `{model}`."
    writer.function(f"{name}(layout, params)", about, f"return {call('Rescaling', *parts)}")
    return call("RescaledModel", model, name, f'"{scale}"')


def _write_model(writer: Writer, problem: NormalProblem, scale: str, prefix: str) -> str:
    has_design = problem.context.program.design
    main, *extras = (
        [regression_code(writer, problem)] if has_design else generator_code(writer, problem, prefix)
    )
    support = set_code(problem.context, problem.pieces) if prefix else "support(layout, params)"
    options = {
        "extras": sequence(extras) if extras else None,
        "mirrored": (problem.context.mirrored and not problem.is_vector) or None,
    }
    model = call("Model", "layout", main, support, scale=f'"{scale}"', **options)
    about = f"The {prefix.replace('_', ' ')}problem on the entries of `layout`."
    checks = [f"require_ordered(0, {values_code(radius)})" for radius in doubtful_radii(problem)]
    writer.function(f"{prefix}model(layout, params)", about, *checks, f"return {model}")
    return f"{prefix}model"


def _is_apart(plan: Plan) -> bool:
    # cvxpy sees the generator whole, so it would count a constant once for each block.
    return plan.rule.is_separable and not (
        plan.solver.reads != "model" and (omitted_values(plan.reduced) or not plan.reduced.context.mirrored)
    )
