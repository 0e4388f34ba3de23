"""The parts that theta is the sum of: their names and spaces."""

from cse.dsl.checks.declarations import Namespace
from cse.dsl.diagnostics import refusal
from cse.dsl.program import Expr, PartValue, Type
from cse.dsl.syntax import Syntax


def check_part_statements(estimator: Syntax) -> None:
    first, *others = estimator.every("part")
    if support := estimator.first("support"):
        fix = "Give this set to a part too: `part NAME support SET`. Or remove the parts."
        note = f"the first part is at {first.span.place}"
        raise refusal(support.span, "parts stand in place of the `support` statement", fix, (note,))
    if not others:
        fix = "Add another `part`, or write `support SET` alone."
        raise refusal(first.span, "`theta` is the sum of two or more parts, but there is only one", fix)


def declare_parts(statements: list[Syntax], space: Type, names: Namespace) -> dict[str, Expr]:
    """What each part's name stands for. `space` is theta's."""
    allowed = [space, Type("matrix", space.shape)] if space.kind == "symmetric" else [space]
    values: dict[str, Expr] = {}
    for statement in statements:
        name, written = statement.parts[0], statement.first("type")
        names.declare(name, "a part")
        own = names.types[name.word] = names.type(written, is_input=False) if written else space
        if written and own not in allowed:
            cause = f"`theta` is `{space}`, so a part of it cannot be `{own}`"
            fix = f"Write {' or '.join(f'`{each}`' for each in allowed)}, or leave the space out."
            raise refusal(written.span, cause, fix)
        values[name.word] = PartValue(name.word, shape=own.shape, span=name.span)
    return values
