"""How shapes combine."""

from collections.abc import Sequence

from cse.dsl.checks.scope import Scope
from cse.dsl.diagnostics import Span
from cse.dsl.program import Expr, Shape


def describe(shape: Shape) -> str:
    if not shape:
        return "a number"
    noun = ("vector", "matrix", "stack")[len(shape) - 1]
    return f"a {noun}({', '.join(map(str, shape))})"


def common_shape(values: Sequence[Expr], span: Span, scope: Scope) -> Shape:
    """The shape of an entrywise combination of `values`."""
    widest = max((value.shape for value in values), key=len)
    allowed = [(), widest, widest[1:]] if scope.place == "output" and len(widest) == 3 else [(), widest]
    if all(value.shape in allowed for value in values):
        return widest
    first, second = widest, next(value.shape for value in values if value.shape not in allowed)
    if [value.shape for value in values].index(first) > [value.shape for value in values].index(second):
        first, second = second, first
    fix = (
        "Give them the same sizes, or index them, as in `weights[i] * theta[i,j]`. The matrix product is `@`."
    )
    raise scope.refuse(span, f"cannot combine {describe(first)} with {describe(second)} entry by entry", fix)


def product_shape(left: Expr, right: Expr, span: Span, scope: Scope) -> Shape:
    cause = f"cannot multiply {describe(left.shape)} by {describe(right.shape)} with `@`"
    if len(left.shape) != 2 or len(right.shape) not in (1, 2):
        fix = "`@` takes a matrix, then a vector or a matrix. For an inner product, write `sum(a * b)`."
        raise scope.refuse(span, cause, fix)
    if left.shape[1] != right.shape[0]:
        fix = f"The left side needs {right.shape[0]} columns, but it has {left.shape[1]}."
        raise scope.refuse(span, cause, fix)
    return (left.shape[0], *right.shape[1:])
