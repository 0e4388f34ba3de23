"""Code for a log-determinant plus formulas of the entries, as the log-det kernels take it."""

from cse.compiler.emit.compiled_formulas import compiled_code
from cse.compiler.emit.generators import generator_code
from cse.compiler.emit.sets import on_diagonal, set_code
from cse.compiler.emit.writer import Writer, call
from cse.compiler.planning.entry_formulas import log_det_and_formula
from cse.compiler.planning.problem import NormalProblem


def formula_model_code(writer: Writer, problem: NormalProblem, prefix: str) -> str:
    found = log_det_and_formula(problem)
    assert found
    log_det, entries, prefix = found.plain, found.entries, f"{prefix}column_"
    regions = {
        region: compiled_code(
            writer, f"{prefix}{region}", at, *(getattr(part, region) for part in entries.parts)
        )
        for region, at in (("off", "layout"), ("on", "layout.diagonal"))
    }
    (generator,), support = generator_code(writer, log_det, prefix), set_code(problem.context, problem.pieces)
    model = call(
        "FormulaModel",
        "layout",
        generator,
        support,
        scale='"variables"',
        weight=on_diagonal(found.weight),
        **regions,
    )
    about = "The log-determinant, and the compiled formulas off and on the diagonal."
    writer.function(f"{prefix}model(layout, params)", about, f"return {model}")
    return f"{prefix}model"
