"""Transposes, which values are symmetric, and the products that are quadratic forms."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Protocol

from cse.dsl.checks.scope import Scope
from cse.dsl.checks.shapes import describe
from cse.dsl.diagnostics import Span
from cse.dsl.program import (
    FACTOR,
    TRANSPOSE,
    Binary,
    Call,
    Entry,
    Expr,
    Given,
    Negate,
    PartValue,
    Position,
    Sum,
    Type,
    Unknown,
)
from cse.dsl.traversal import is_entrywise, operands, varies


class Typed(Protocol):
    """The types of theta and of the named arrays."""

    @property
    def space(self) -> Type: ...

    @property
    def types(self) -> Mapping[str, Type]: ...


def is_symmetric(value: Expr, scope: Typed) -> bool:
    """Whether `value` is a symmetric matrix, or a stack of them, whatever the data."""
    return len(value.shape) > 1 and _key(value, False, scope) == _key(value, True, scope)


def _key(value: Expr, flipped: bool, scope: Typed) -> Hashable:
    """`value`, or its transpose, with the transposes moved inwards and without the order of terms."""
    match value:
        case _ if not value.shape:
            return value
        case Call(function, (inner,)) if function == TRANSPOSE:
            return _key(inner, not flipped, scope)
        case Call("inv" | "offdiagonal" | "partial" as function, (inner,)):
            return function, _key(inner, flipped, scope)
        case Call("outer", arguments):
            return "outer", arguments[::-1] if flipped else arguments
        case Binary("@"):
            factors = list(_factors(value, "@"))
            return tuple(_key(factor, flipped, scope) for factor in (factors[::-1] if flipped else factors))
        case Binary("+" | "-") | Negate():
            terms = Counter((sign, _key(term, flipped, scope)) for sign, term in _terms(value, 1))
            return "+", frozenset(terms.items())
        case Binary("*"):
            return "*", frozenset(
                Counter(_key(each, flipped, scope) for each in _factors(value, "*")).items()
            )
        case Binary(name) | Call(name) if is_entrywise(value):
            return name, *(_key(part, flipped, scope) for part in operands(value))
    return value, flipped and not _is_declared_symmetric(value, scope)


def _is_declared_symmetric(value: Expr, scope: Typed) -> bool:
    match value:
        case Unknown(name):
            return name in ("theta", "z") and scope.space.is_symmetric
        case Given(name) | PartValue(name):
            return scope.types[name].is_symmetric
        case Entry(array, (*_, row, column)):
            return is_symmetric(array, scope) and row == column and not isinstance(row, Position)
    return False


def _factors(value: Expr, operator: str) -> Iterator[Expr]:
    if isinstance(value, Binary) and value.operator == operator:
        yield from _factors(value.left, operator)
        yield from _factors(value.right, operator)
    else:
        yield value


def _terms(value: Expr, sign: int) -> Iterator[tuple[int, Expr]]:
    match value:
        case Negate(operand):
            yield from _terms(operand, -sign)
        case Binary("+" | "-" as operator, left, right):
            yield from _terms(left, sign)
            yield from _terms(right, sign if operator == "+" else -sign)
        case _:
            yield sign, value


def transpose(value: Expr, span: Span, scope: Scope) -> Expr:
    if len(value.shape) < 2:
        fix = "A vector has no orientation: write `sum(a * b)` for a'b, and `quad_form(v, S)` for v'Sv."
        raise scope.refuse(span, f"`transpose` needs a matrix, but this is {describe(value.shape)}", fix)
    if isinstance(value, Call) and value.function == TRANSPOSE:
        return value.arguments[0]
    if is_symmetric(value, scope):
        return value
    *classes, rows, columns = value.shape
    return Call(TRANSPOSE, (value,), shape=(*classes, columns, rows), span=span)


def quadratic_form(value: Expr, matrix: Expr, span: Span, scope: Scope) -> Expr:
    """v'Sv, added over the columns of v. A factor of S shows that it is convex."""
    if (
        (varies(matrix) and scope.place != "output")
        or len(matrix.shape) != 2
        or not is_symmetric(matrix, scope)
    ):
        fix = "Write `quad_form(theta, S)`, and declare `param S : symmetric(p)`."
        raise scope.refuse(
            span, "the second argument of `quad_form` must be a constant symmetric matrix", fix
        )
    if len(value.shape) not in (1, 2) or value.shape[0] != matrix.shape[0]:
        cause = f"cannot take `quad_form` of {describe(value.shape)} and {describe(matrix.shape)}"
        raise scope.refuse(span, cause, f"Give it a vector, or a matrix, with {matrix.shape[0]} rows.")
    if scope.place == "output" or not varies(value):
        return _inner_product(value, _product([matrix, value], span), span)
    factor = Call(FACTOR, (matrix,), shape=matrix.shape, span=matrix.span)
    return Call("sum_squares", (_product([factor, value], span),), span=span)


def trace_of_product(product: Expr, span: Span, scope: Scope) -> Expr:
    """tr(V'V) and tr(V'SV) as sums of squares, and any other as an inner product."""
    factors = list(_factors(product, "@"))
    half = len(factors) // 2
    if varies(product) and scope.place != "output":
        # A trace keeps its value when its factors are rotated.
        for turned in (factors[start:] + factors[:start] for start in range(len(factors))):
            left, right = _product(turned[:half], span), _product(turned[-half:], span)
            if varies(right) and _key(left, True, scope) == _key(right, False, scope):
                if len(factors) == 2 * half:
                    return Call("sum_squares", (right,), span=span)
                if not varies(turned[half]) and is_symmetric(turned[half], scope):
                    return quadratic_form(right, turned[half], span, scope)
    last = max(range(len(factors)), key=lambda place: varies(factors[place]))
    others = _product(factors[last + 1 :] + factors[:last], span)
    return _inner_product(transpose(others, span, scope), factors[last], span)


def _product(factors: Sequence[Expr], span: Span) -> Expr:
    return reduce(lambda a, b: Binary("@", a, b, shape=(a.shape[0], *b.shape[1:]), span=span), factors)


def _inner_product(left: Expr, right: Expr, span: Span) -> Expr:
    return Sum(Binary("*", left, right, shape=right.shape, span=span), span=span)
