"""The module for a plan. The same plan always gives the same text."""

import textwrap

from cse.compiler.emit.generators import generator_code
from cse.compiler.emit.interface import program_code, write_outputs, write_signature, write_traits
from cse.compiler.emit.omitted import doubtful_radii, omitted_by_cvxpy, omitted_values
from cse.compiler.emit.sets import cells_code, piece_code, set_code, values_code
from cse.compiler.emit.writer import Writer, call, sequence
from cse.compiler.forms.readings import SINGLE
from cse.compiler.plan import Plan, scale_of
from cse.compiler.proofs.reduction import order_direction
from cse.compiler.solvers import Reduced, Solver, choose


def emit(plan: Plan) -> str:
    writer = Writer()
    write_signature(writer, plan.program)
    write_traits(writer, plan)
    _write_support(writer, plan)
    _write_reduction(writer, plan)
    _write_solver(writer, plan, plan.unreduced, choose(plan.unreduced), "")
    if plan.reduced is not plan.unreduced:
        _write_solver(writer, plan, plan.reduced, plan.solver, "reduced_")
    _write_driver(writer, plan)
    write_outputs(writer, plan.program)
    return writer.text(_header(plan))


def _header(plan: Plan) -> str:
    program = plan.program
    rows = {
        "A": program.generator.span.text.removeprefix("generator "),
        "C": program.support.span.text,
        "Reduction": f"{plan.rule.kind}: {plan.rule.statement}",
        "Solver": f"{plan.solver.name}: {plan.solver.method}",
    }
    table = [
        textwrap.fill(text, 100, initial_indent=f"{name:<11}", subsequent_indent=" " * 11)
        for name, text in rows.items()
    ]
    title = f"{program.name}: {program.description}" if program.description else program.name
    aim = "Written by the cse compiler. `solve` minimises A(theta) - <x, theta> + h_C(theta)."
    return "\n".join([title, "", aim, "", *table])


def _write_support(writer: Writer, plan: Plan) -> None:
    if plan.unreduced.has_projection:
        about = f"C on the entries `at` (line {plan.program.support.span.line})."
        writer.function(
            "support(at, given)", about, f"return {set_code(plan.unreduced.facts, plan.unreduced.pieces)}"
        )


def _write_cell_test(writer: Writer, plan: Plan) -> str:
    """Returns the name of the function that builds the set under test."""
    rule, facts = plan.rule, plan.reduced.facts
    tests = []
    if rule.method == "diagonal":
        tests.append(f"{set_code(facts, plan.reduced.pieces)}.outside(x)")
    elif rule.tests_cells:
        outside = "support(at, given).outside(x)"
        whole_cells = set(rule.cell) != {SINGLE} and rule.method != "blocks"
        tests.append(f"spread({outside}, {cells_code(facts, rule.cell)})" if whole_cells else outside)
    if rule.box is not None:
        writer.function(
            "intervals(at, given)", "The part of C that is a box.", f"return {piece_code(facts, rule.box)}"
        )
        tests.append("intervals(at, given).outside(x)")
    writer.function(
        "keep(x, at, given)",
        "The entries that dual feasibility does not let go.",
        f"return {' & '.join(tests)}",
    )
    return "support" if rule.tests_cells else "intervals"


def _write_reduction(writer: Writer, plan: Plan) -> None:
    rule, mirrored = plan.rule, plan.reduced.facts.mirrored
    kind, forgets = f'"{rule.kind}"', None if rule.forgets else False
    known = (kind, "problem.x", "problem.given")
    if rule.method == "none":
        built = "no_reduction(problem.x)"
    elif rule.method == "pooling":
        built = call("Pooling", kind, "problem.x", direction=order_direction(plan.unreduced.pieces))
    elif rule.method == "fusion":
        built = call("fusion", *known, "support")
    elif rule.method == "diagonal" and mirrored:
        built = call("Diagonalisation", *known, keep="None")
    else:
        tested = _write_cell_test(writer, plan)
        grouped = rule.tests_cells and rule.cell[-2:][0] != SINGLE
        tied = f"problem.given.{rule.cell[-1]}" if grouped else None
        is_one_pass = plan.solver.name == "closed form" and plan.reduced is plan.unreduced
        if rule.method == "blocks":
            linking = call("Rule", kind, "problem.x", tested, "keep", forgets=forgets, tied=tied)
            writer.function("rule(problem)", "What links variables, at any parameters.", f"return {linking}")
        built = {
            "diagonal": call("Diagonalisation", *known, "keep"),
            "entries": call("thresholding", *known, "keep", forgets=forgets, defer=is_one_pass or None),
            "blocks": "single_linkage(rule(problem), problem.given, problem.job)",
            "rows and columns": call(
                "bipartite_linkage", *known, tested, "keep", forgets=forgets, by_rows=not grouped
            ),
        }[rule.method]
    writer.function("reduce(problem)", f"{rule.statement[0].upper()}{rule.statement[1:]}.", f"return {built}")


def _write_solver(writer: Writer, plan: Plan, problem: Reduced, solver: Solver, prefix: str) -> None:
    kernel = writer.kernel(solver.kernel)
    if solver.name == "cvxpy":
        support = "support" if problem.has_projection else None
        built = call(kernel, *program_code(plan.program), support=support, apart=_is_apart(plan))
        writer.statement(f"{prefix}solve_part = {built}")
        return
    main, *extras = generator_code(writer, problem, prefix)
    support = set_code(problem.facts, problem.pieces) if prefix else "support(at, given)"
    scale = f'"{scale_of(plan.unreduced)}"'
    options = {
        "extras": sequence(extras) if extras else None,
        "mirrored": (problem.facts.mirrored and not problem.is_vector) or None,
    }
    model = call("Model", "at", main, support, scale=scale, **options)
    about = "The problem that the reduction leaves." if prefix else "The problem on the entries `at`."
    checks = [f"require_ordered(0, {values_code(radius)})" for radius in doubtful_radii(problem)]
    writer.function(f"{prefix}model(at, given)", about, *checks, f"return {model}")
    about = f"{solver.method[0].upper()}{solver.method[1:]}."
    posed = f"x, at, {prefix}model, given" if solver.reads else f"x.take(at), {prefix}model(at, given)"
    guard = [f"require_room_to_solve({solver.copies}, at)"] if solver.copies else []
    writer.function(f"{prefix}solve_part(x, at, given, job)", about, *guard, f"return {kernel}({posed}, job)")


def _is_apart(plan: Plan) -> bool:
    # cvxpy sees the generator whole, so it would count a constant once for each block.
    return plan.rule.apart and not (
        plan.solver.name == "cvxpy" and (omitted_values(plan.reduced) or not plan.reduced.facts.mirrored)
    )


def _write_driver(writer: Writer, plan: Plan) -> None:
    def solved(problem: Reduced, solver: Solver, prefix: str) -> str:
        constant = None
        if parts := omitted_by_cvxpy(plan) if solver.name == "cvxpy" else omitted_values(problem):
            constant, about = f"{prefix}constant(problem, reduction)", "The part of A that no solver sees."
            writer.function(constant, about, "given = problem.given", f"return float({' + '.join(parts)})")
        arguments = f"{prefix}solve_part", "problem", "reduction", f'"{solver.name}"'
        return "return " + call("solve_reduced", *arguments, apart=_is_apart(plan), constant=constant)

    body = [solved(plan.unreduced, choose(plan.unreduced), "")]
    if plan.reduced is not plan.unreduced:
        body = [
            "if problem.reduce:",
            textwrap.indent(solved(plan.reduced, plan.solver, "reduced_"), "    "),
            *body,
        ]
    writer.function(
        "run(problem, reduction)", "Solve on the range of Q, and certify the original problem.", *body
    )

    solve = "return run(problem, reduce(problem) if problem.reduce else no_reduction(problem.x))"
    writer.function(
        "solve(x, /, **arguments)",
        "Takes the parameters, and tol, max_iter, time_limit and reduce.\n\n"
        "The result has theta, z, objective, gap, status and reduction.",
        'problem = pose(SIGNATURE, x, arguments, TRAITS["tol"])',
        solve,
    )
