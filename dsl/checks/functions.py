"""The signatures of the built-in functions and of registered atoms."""

import math

from cse.dsl.checks.arithmetic import check_arithmetic, constant
from cse.dsl.checks.matrices import is_symmetric, quadratic_form, trace_of_product, transpose
from cse.dsl.checks.scope import Scope
from cse.dsl.checks.shapes import common_shape, describe
from cse.dsl.diagnostics import Span
from cse.dsl.program import HUBER, HYPOT, LARGEST, LOGSUMEXP, Binary, Call, Expr, Negate, Number, Shape, Sum
from cse.dsl.scalar_functions import SCALAR_FUNCTIONS
from cse.dsl.traversal import varies
from cse.dsl.words import FUNCTIONS, OUTPUT_FUNCTIONS

_COUNTS = {"norm": (1, 2), "ising": (1, 2), "outer": (2,), "huber": (2,), "quad_form": (2,)}


def check_count(name: str, found: int, allowed: tuple[int, ...], span: Span, scope: Scope) -> None:
    if found not in allowed:
        wanted = f"{' or '.join(map(str, allowed))} argument{'' if allowed == (1,) else 's'}"
        fix = "Add the missing arguments." if found < min(allowed) else "Remove the extra arguments."
        if name in scope.vocabulary.sets and name not in scope.sets:
            fix += " `arguments=` in its `cse.Set` says how many, and `theta` is not one of them."
        raise scope.refuse(span, f"`{name}` takes {wanted}, not {found}", fix)


def apply(name: str, arguments: tuple[Expr, ...], span: Span, scope: Scope) -> Expr:
    if name not in FUNCTIONS and name in scope.vocabulary.atoms:
        return _atom(name, arguments, span, scope)
    if name in OUTPUT_FUNCTIONS and scope.place != "output":
        spectral = " For the trace of an inverse, write `sum(1 / eig(M))` subject to `eig(M) >= 0`."
        fix = "Move it to an `output` statement." + (spectral if name == "inv" else "")
        raise scope.refuse(span, f"`{name}` can be used only in an output", fix)
    if name == "hypot":
        return _hypot(arguments, span, scope)
    if name not in SCALAR_FUNCTIONS or not SCALAR_FUNCTIONS[name].is_variadic:
        check_count(name, len(arguments), _COUNTS.get(name, (1,)), span, scope)
    elif len(arguments) < 2:
        return _extreme(name, arguments, span, scope)

    if name in SCALAR_FUNCTIONS:
        call = Call(name, arguments, shape=common_shape(arguments, span, scope), span=span)
        check_arithmetic(call, scope)
        return call
    if name == "huber":
        return _huber(arguments, span, scope)
    if name == "transpose":
        return transpose(arguments[0], span, scope)
    if name == "quad_form":
        return quadratic_form(arguments[0], arguments[1], span, scope)
    if name == "trace" and _is_square_product(arguments[0]):
        return trace_of_product(arguments[0], span, scope)
    if name == "logsumexp":
        if not arguments[0].shape:
            fix = "Give it a whole array or a slice, as in `sum(logsumexp(eta[i,:]))`."
            raise scope.refuse(span, "this is the `logsumexp` of a single number", fix)
        return Call(LOGSUMEXP, arguments, span=span)
    if name == "norm":
        return _norm(arguments, span, scope)
    if name == "sum_squares" and not arguments[0].shape:
        square = Binary("^", arguments[0], Number(2.0, span=span), span=span)
        check_arithmetic(square, scope)
        return square
    return Call(name, arguments, shape=_result_shape(name, arguments, span, scope), span=span)


def _is_square_product(value: Expr) -> bool:
    return isinstance(value, Binary) and value.operator == "@" and value.shape[1:] == value.shape[:1]


def _hypot(arguments: tuple[Expr, ...], span: Span, scope: Scope) -> Call:
    if len(arguments) < 2:
        fix = "It works entry by entry. For the length of one array, write `norm(a)`."
        raise scope.refuse(span, f"`hypot` takes two or more arguments, not {len(arguments)}", fix)
    call = Call(HYPOT, arguments, shape=common_shape(arguments, span, scope), span=span)
    check_arithmetic(call, scope)
    return call


def _huber(arguments: tuple[Expr, ...], span: Span, scope: Scope) -> Call:
    delta = arguments[1]
    if varies(delta) and scope.place != "output":
        fix = "Write `huber(r, delta)` with the residual first, and a number or a parameter as `delta`."
        raise scope.refuse(delta.span, "the threshold of `huber` must be a constant", fix)
    if (value := constant(delta)) is not None and not 0 < value < math.inf:
        fix = "Use a number above 0. For no threshold, write `r^2 / 2`."
        raise scope.refuse(delta.span, "the threshold of `huber` must be positive and finite", fix)
    call = Call(HUBER, arguments, shape=common_shape(arguments, span, scope), span=span)
    check_arithmetic(call, scope)
    return call


def _extreme(name: str, arguments: tuple[Expr, ...], span: Span, scope: Scope) -> Expr:
    if not arguments or not arguments[0].shape:
        fix = f"Write `{name}(theta)` over all entries, or `{name}(theta[i], 0)` entry by entry."
        raise scope.refuse(span, f"`{name}` takes one array, or two or more arguments", fix)
    if name == "max":
        return Call(LARGEST, arguments, span=span)
    opposite = Negate(arguments[0], shape=arguments[0].shape, span=span)
    return Negate(Call(LARGEST, (opposite,), span=span), span=span)


def _norm(arguments: tuple[Expr, ...], span: Span, scope: Scope) -> Expr:
    value = arguments[0]
    order = constant(arguments[1]) if len(arguments) == 2 else 2.0
    if order is None or order < 1:
        fix = "Write it in the program, as in `norm(theta, 3)`. The nuclear norm is `sum(sv(theta))`."
        raise scope.refuse(arguments[1].span, "the order of a norm is a number of at least 1, or `inf`", fix)
    if value.shape and order not in (1, 2, math.inf):
        sizes = Call("abs", (value,), shape=value.shape, span=span)
        powers = Binary("^", sizes, arguments[1], shape=value.shape, span=span)
        check_arithmetic(powers, scope)
        root = Binary("/", Number(1.0, span=span), arguments[1], span=span)
        return Binary("^", Sum(powers, span=span), root, span=span)
    if value.shape:
        return Call("norm", (value, Number(order, span=arguments[-1].span)), span=span)
    # With a partition at hand, the norm of one entry is nearly always a forgotten `for g in groups`.
    if (partitions := scope.partitions()) and not any(slot.partition for slot in scope.indices.values()):
        index = next(iter(scope.indices), "g")
        fix = f"For a group, add `for {index} in {partitions[0]}`. For one entry, write `abs(...)`."
        raise scope.refuse(span, "this is the norm of a single number", fix)
    return Call("abs", (value,), span=span)


def _result_shape(name: str, arguments: tuple[Expr, ...], span: Span, scope: Scope) -> Shape:
    value, shape = arguments[0], arguments[0].shape
    if name == "sum_squares":
        return ()
    if name == "outer":
        other = arguments[1].shape
        if len(shape) not in (1, 2) or len(other) != len(shape) or shape[:-1] != other[:-1]:
            cause = f"cannot take `outer` of {describe(shape)} and {describe(other)}"
            raise scope.refuse(span, cause, "Give it two vectors, or two matrices with a row for each class.")
        return (*shape, other[-1])
    if len(shape) not in ((2, 3) if name in OUTPUT_FUNCTIONS else (2,)):
        fix = (
            "Take one class at a time, as in `theta[c,:,:]`."
            if len(shape) == 3
            else "Give it a whole matrix."
        )
        raise scope.refuse(value.span, f"`{name}` needs a matrix, but this is {describe(shape)}", fix)
    if name == "sv":
        rows, columns = shape
        if isinstance(rows, int) and isinstance(columns, int):
            return (min(rows, columns),)
        return (rows if rows == columns else f"min({', '.join(sorted(map(str, shape)))})",)
    if name == "inv":
        if shape[-1] != shape[-2]:
            cause = f"`inv` needs a square matrix, but this is {describe(shape)}"
            raise scope.refuse(value.span, cause, "Give both axes one size.")
        return shape
    if not is_symmetric(value, scope):
        hint = "Or write `sum(M[i,i])`." if name in ("trace", "diag") else "`sv` takes any matrix."
        cause = f"`{name}` needs a symmetric matrix, but this is {describe(shape)} that need not be symmetric"
        raise scope.refuse(
            value.span, cause, f"Declare its arrays as `symmetric(p)`, or add its `transpose`. {hint}"
        )
    if name == "ising" and len(arguments) == 2 and (varies(arguments[1]) or arguments[1].shape != shape[:1]):
        cause = f"the means in `ising` must be a constant vector({shape[0]})"
        fix = f"Declare `param m : vector({shape[0]}) >= -1 <= 1` and write `ising(theta, m)`."
        raise scope.refuse(arguments[1].span, cause, fix)
    return {"diag": shape[:1], "eig": shape[:1], "partial": shape, "offdiagonal": shape}.get(name, ())


def _atom(name: str, arguments: tuple[Expr, ...], span: Span, scope: Scope) -> Call:
    check_count(name, len(arguments), (scope.vocabulary.atoms[name],), span, scope)
    if not arguments or not arguments[0].shape or not varies(arguments[0]) or scope.place == "constraint":
        cause = f"the first argument of `{name}` must be an array that depends on `theta`"
        raise scope.refuse(span, cause, f"For example: `{name}(theta{', ...' if arguments[1:] else ''})`.")
    for argument in arguments[1:]:
        if varies(argument):
            cause = f"only the first argument of `{name}` may depend on `theta`"
            raise scope.refuse(argument.span, cause, "Use numbers and parameters here.")
    return Call(name, arguments, span=span)
