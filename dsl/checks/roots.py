"""The square root of a sum of squares, as the `hypot` or `norm` that it is."""

from dataclasses import replace

from cse.dsl.checks.arithmetic import constant
from cse.dsl.diagnostics import Span
from cse.dsl.program import HYPOT, Binary, Call, Expr, Number, RootOfWeight, Sum
from cse.dsl.traversal import varies


def as_length(node: Expr) -> Expr:
    """`node`, respelled if it is such a root. With one square that varies, it stays a scalar formula."""
    match node:
        case Call("sqrt", (total,)):
            pass
        case Binary("^", total, exponent) if constant(exponent) == 0.5:
            pass
        case _:
            return node
    sides = _sides(total, node.span)
    if sides is None or (sum(map(varies, sides)) < 2 and not isinstance(total, Sum | Call)):
        return node
    return _length(sides, node.span) if varies(node) else node


def _length(sides: list[Expr], span: Span) -> Expr:
    if len(sides) == 1:
        return sides[0]
    return Call(HYPOT, tuple(sides), shape=max((side.shape for side in sides), key=len), span=span)


def _sides(total: Expr, span: Span) -> list[Expr] | None:
    """Values whose squares add up to `total`."""

    def root(weight: Expr) -> Expr:
        return RootOfWeight("sqrt", (weight,), shape=weight.shape, span=weight.span)

    def scaled(inner: Expr, factor: Expr) -> list[Expr] | None:
        assert isinstance(total, Binary)
        sides = _sides(inner, span)
        return sides and [
            replace(total, left=side, right=root(factor), shape=side.shape or factor.shape) for side in sides
        ]

    two = Number(2.0, span=span)
    match total:
        case Binary("^", base, Number(2)):
            return [base]
        case _ if not varies(total):
            return [root(total)]
        case Binary("+", left, right):
            first, second = _sides(left, span), _sides(right, span)
            return first and second and first + second
        case Binary("*", left, right) if left == right:
            return [left]
        case Binary("*" | "/", inner, factor) if not varies(factor):
            return scaled(inner, factor)
        case Binary("*", factor, inner) if not varies(factor):
            return scaled(inner, factor)
        case Call("sum_squares", (inner,)):
            return [Call("norm", (inner, two), span=span)]
        case Sum(body, indices, conditions) if sides := _sides(body, span):
            length = _length(sides, span)
            if length.shape and not indices and not conditions:
                return [Call("norm", (length, two), span=span)]
            squares = Binary("^", length, two, shape=length.shape, span=span)
            return [Call("sqrt", (total if len(sides) == 1 else replace(total, body=squares),), span=span)]
    return None
