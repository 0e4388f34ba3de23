"""Code that builds a program's reducer."""

from cse.compiler.emit.interface import names_code
from cse.compiler.emit.sets import cells_code, piece_code, set_code
from cse.compiler.emit.writer import Writer, call
from cse.compiler.forms.pieces import RowDifferences
from cse.compiler.forms.term_patterns import ALL, SINGLE
from cse.compiler.planning.plan import Plan
from cse.compiler.proofs.reduction import order_direction
from cse.dsl.traversal import names_read


def reducer_code(writer: Writer, plan: Plan) -> str | None:
    rule, kind = plan.rule, f'"{plan.rule.kind}"'
    if rule.method == "none":
        return None
    tested_nodes = rule.screen.tested if rule.screen else (plan.program.support,)
    partitions = [tag for tag in rule.cell if tag not in (SINGLE, ALL)]
    reads = names_code(sorted({*names_read(*tested_nodes), *partitions}))
    if rule.method == "screening":
        screening = writer.kernel("cse.runtime.reductions.safe_screening:SafeScreening")
        reads = names_code(names_read(plan.program.support, plan.program.generator))
        return call(screening, kind, reads=reads, model="model")
    if rule.method == "pooling":
        return call("Pooler", kind, direction=order_direction(plan.unreduced.pieces))
    if rule.method == "fusion":
        return call("Fuser", kind, reads=reads, support="support")
    if rule.method == "diagonal" and plan.reduced.context.mirrored:
        return call("Diagonaliser", kind)
    tested = _write_cell_test(writer, plan)
    common = {"reads": reads, "reduces_input": None if rule.reduces_input else False, "keep": "keep"}
    grouped = rule.cell[-2:][0] != SINGLE
    if rule.method == "blocks":
        return call(
            "SingleLinkage", kind, **common, support=tested, tied=f'"{rule.cell[-1]}"' if grouped else None
        )
    if rule.method == "rows and columns":
        return call("BipartiteLinkage", kind, **common, support=tested, by_rows=not grouped)
    if rule.method == "diagonal":
        return call("Diagonaliser", kind, **common)
    is_one_pass = plan.solver.is_one_pass and plan.reduced is plan.unreduced
    fuses = plan.unreduced.has(RowDifferences)
    return call("Thresholding", kind, **common, defer=is_one_pass or None, fuses=fuses or None)


def _write_cell_test(writer: Writer, plan: Plan) -> str:
    """Returns the name of the function that builds the set under test."""
    rule, context = plan.rule, plan.reduced.context
    tests, tested = [], "screen" if rule.screen else "support"
    if rule.screen:
        about = "A cell may go when x lies in this set there."
        writer.function("screen(layout, params)", about, f"return {set_code(context, rule.screen.pieces)}")
    if rule.method == "diagonal":
        tests.append(f"{set_code(context, plan.reduced.pieces)}.outside(x)")
    else:
        outside = f"{tested}(layout, params).outside(x)"
        whole_cells = set(rule.cell) != {SINGLE} and rule.method != "blocks"
        tests.append(f"spread({outside}, {cells_code(context, rule.cell)})" if whole_cells else outside)
    if rule.box is not None:
        writer.function(
            "intervals(layout, params)",
            "The part of C that is a box.",
            f"return {piece_code(context, rule.box)}",
        )
        tests.append("intervals(layout, params).outside(x)")
    writer.function(
        "keep(x, layout, params)",
        "The entries that dual feasibility does not let go.",
        f"return {' & '.join(tests)}",
    )
    return tested
