"""Code for the generator of a regression, and for the check of its response."""

from cse.compiler.emit.formulas import NumpyPrinter
from cse.compiler.emit.losses import LossCode
from cse.compiler.emit.sets import values_code
from cse.compiler.emit.writer import Writer, call, sequence
from cse.compiler.forms.losses import RowLoss
from cse.compiler.forms.notation import PRODUCT
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.symbols import COORDINATE, ZERO, ArrayEntry, ByDiagonal, Formula
from cse.compiler.forms.terms import Clause
from cse.compiler.planning.problem import NormalProblem
from cse.compiler.planning.regression import loss_clauses
from cse.compiler.proofs.losses import CurvatureBound
from cse.dsl.traversal import reads

on_entries = NumpyPrinter("entries")


def regression_code(writer: Writer, problem: NormalProblem) -> str:
    form, program = problem.regression, problem.context.program
    assert form
    built = call(
        "Regression",
        "params._design",
        "LOSS",
        columns="layout.space[1]" if problem.context.axes == "ij" else 1,
        **loss_code(writer, problem, form.loss, "LOSS"),
        ridge=unless_zero(form.ridge),
        slope=unless_zero(form.slope),
        constant=constant_code(problem.context, form.constants, form.at_zero),
        curvature_bound=bound_code(form.bound),
    )
    body = [f"entries = whole(params.{program.input.name}.shape)"] if "entries." in built else []
    writer.function(
        "regression(layout, params)",
        "The loss on the rows, and the terms in theta.",
        *body,
        f"return {built}",
    )
    return "regression(layout, params)"


def loss_code(writer: Writer, problem: NormalProblem, loss: RowLoss, name: str) -> dict[str, str | None]:
    """Writes the `Loss` of this name, and returns the arguments that a `Regression` passes it."""
    code, line = LossCode(loss), problem.context.program.generator.span.line
    code.write(writer, name.lower(), f"The value, slope and curvature of the loss (line {line}).")
    facts = {"is_coupled": bool(loss.row) or None, "is_quadratic": code.is_quadratic or None}
    # A slope whose total is the same at every eta is flat along the ones, once the response has that total.
    facts["ignores_shifts"] = any(r.of == "totals" and r.lower == r.upper for r in problem.ranges) or None
    writer.statement(f"{name} = {call('Loss', name.lower(), **facts)}")
    return {
        "data": sequence(list(map(on_entries, code.data))),
        "constants": sequence(list(map(on_entries, code.constants))) if code.constants else None,
    }


def constant_code(context: ProgramContext, terms: tuple[Clause, ...], at_zero: ByDiagonal) -> str | None:
    """The total of these terms, and of `at_zero` over the entries of theta."""
    # Through a formula, where the number of rows stands for their total weight.
    constants = [on_entries(context.formula(term.total())) for term in terms]
    if each := unless_zero(at_zero):
        constants.append(f"np.broadcast_to({each}, layout.size).sum()")
    return f"float({' + '.join(constants)})" if constants else None


def unless_zero(values: ByDiagonal) -> str | None:
    return None if set(values) == {ZERO} else values_code(values)


def bound_code(bound: CurvatureBound | None) -> str | None:
    def largest(factor: Formula) -> str:
        is_array = factor.has(ArrayEntry, *COORDINATE.values())
        return f"float(np.max({on_entries(factor)}))" if is_array else on_entries(factor, PRODUCT)

    if bound is None:
        return None
    return " + ".join(" * ".join(largest(f) for f in product if f != 1) or "1" for product in bound) or "0"


def is_probability(problem: NormalProblem) -> bool:
    is_vector = len(problem.context.program.input.space.shape) == 1
    wanted = ("entries", 0, 1) if is_vector else ("totals", 1, 1)
    return any((each.of, each.lower, each.upper) == wanted for each in problem.ranges)


def slope_reads_input(problem: NormalProblem) -> bool:
    program = problem.context.program
    if program.is_loss or not program.design:
        return False
    return any(reads(clause.body, program.input.name) for clause in loss_clauses(problem.generator))


def check_code(writer: Writer, problem: NormalProblem) -> str | None:
    if not problem.ranges:
        return None
    name = problem.context.program.input.name
    lines = []
    for each in problem.ranges:
        on = on_entries if each.of == "entries" else NumpyPrinter("rows")
        require = writer.kernel(f"cse.runtime.generators.response:require_{each.of}_within")
        lines.append(call(require, f'"{name}"', f"params.{name}", on(each.lower), on(each.upper)))
    layouts = {"entries": f"params.{name}.shape", "rows": f"params.{name}.shape[:1]"}
    head = [f"{at} = whole({shape})" for at, shape in layouts.items() if f"{at}." in "".join(lines)]
    writer.function("check(params)", "Refuses a response that the loss cannot fit.", *head, *lines)
    return "check"
