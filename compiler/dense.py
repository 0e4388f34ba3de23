"""Typed expressions as NumPy code on whole arrays, for emitted modules and for the compiler's checks."""

import math
import pkgutil
from collections.abc import Callable
from typing import Any

import numpy as np

from cse.compiler.extensions import registry
from cse.dsl import program as ast
from cse.dsl.scalar_functions import SCALAR_FUNCTIONS, ScalarFunction
from cse.dsl.traversal import array_name, groups_along, range_checks, walk


def scalar_code(function: ScalarFunction) -> str:
    return f"{'functions' if function.is_variadic else 'np'}.{function.numpy}"


_FUNCTIONS = {
    **{name: scalar_code(function) for name, function in SCALAR_FUNCTIONS.items()},
    "trace": "np.trace",
    **{
        name: f"functions.{name}"
        for name in ("sum_squares", "norm", "logdet", "inv", "outer", "partial", "offdiagonal")
    },
    ast.LARGEST: "np.max",
    ast.HUBER: "functions.huber",
    ast.LOGSUMEXP: "functions.logsumexp",
    ast.HYPOT: "functions.hypot",
    ast.TRANSPOSE: "functions.transpose",
    "diag": "np.diag",
    "eig": "np.linalg.eigvalsh",
    "sv": "np.linalg.svdvals",
}
_WEIGHTS = "params._design.weights"


def evaluator(code: str, *indices: str) -> Callable[..., Any]:
    """`code` as a function of theta, params and the indices. It holds none of the user's text."""
    arguments = ", ".join(["theta", "params", *map(_index, indices)])
    return eval(
        f"lambda {arguments}: {code}", {"np": np, "functions": pkgutil.resolve_name("cse.runtime.functions")}
    )


def number_code(value: float) -> str:
    if math.isinf(value):
        return "np.inf" if value > 0 else "-np.inf"
    return repr(int(value)) if value.is_integer() and abs(value) < 1e15 else repr(value)


def size_code(size: ast.Size) -> str:
    if isinstance(size, int):
        return str(size)
    return f"params.{size}" if size.isidentifier() else f"getattr(params, {size!r})"


def _shape(shape: ast.Shape) -> str:
    return f"({', '.join(map(size_code, shape))}{',' if len(shape) == 1 else ''})"


def dense_code(node: ast.Expr, expand: bool = True) -> str:
    """Parameters are attributes of `params`. Without `expand`, a number in place of an array stays one."""
    text = _code(node, expand)
    return text[1:-1] if isinstance(node, ast.Binary) and node.operator in "+-*@" else text


def _code(node: ast.Expr, expand: bool) -> str:
    match node:
        case ast.Number(value=value):
            return number_code(value)
        case ast.Unknown("eta"):
            return "params._design.eta(theta, params._intercept)"
        case ast.Unknown("intercept"):
            return "params._intercept"
        case ast.Unknown():
            return "theta"
        case ast.PartValue(name):
            return f'params._summands["{name}"]'
        case ast.Given(name=name, rows=rows) if name == rows:
            return "params._design.total_weight"
        case ast.Given(name=name):
            return (
                f"functions.full(params.{name}, {_shape(node.shape)})"
                if node.shape and expand
                else size_code(name)
            )
        case ast.IndexValue(name=name):
            return _index(name)
        case ast.GroupSize(index=index, partition=partition):
            return f"np.sum(params.{partition} == {_index(index)})"
        case ast.Negate(operand=operand):
            return f"-{_code(operand, expand)}"
        case ast.Binary("/" | "^" as operator, left, right):
            return _binary(operator, dense_code(left, expand), dense_code(right, expand))
        case ast.Binary("@", left, right) if right.shape[0] == _rows(node):
            return _binary(
                "@", _code(left, expand), f"functions.weighted({dense_code(right)}, {_WEIGHTS}, {{0: None}})"
            )
        case ast.Binary(operator, left, right):
            return _binary(operator, _code(left, expand), _code(right, expand))
        case ast.LeastWeight(weights, space):
            where = f"{array_name(weights)!r}, {_shape(space.shape)}, {space.kind == 'symmetric'}"
            return f"functions.slope_weights({dense_code(weights)}, {where})[-1:].sum()"
        case ast.Call(ast.PADDED, (array,)):
            return f"functions.padded({dense_code(array)}, {_shape(node.shape)})"
        case ast.Call(ast.FACTOR, (matrix,)):
            return f"functions.factor({dense_code(matrix)}, {array_name(matrix)!r})"
        case ast.Call(function, arguments):
            name = _FUNCTIONS.get(function) or f"functions.resolve({registry.ATOMS[function].value!r})"
            first, *others = (dense_code(argument, expand) for argument in arguments)
            if weighing := _weighing(node):
                first = _weighted(first, arguments[0], *weighing)
            return f"{name}({', '.join((first, *others))})"
        case ast.Entry(array, subscripts):
            return f"functions.subarray({_code(array, True)}, {', '.join(map(_subscript, subscripts))})"
    assert isinstance(node, ast.Sum)
    rows = _rows(node)
    indices = [_index(index.name) for index in node.indices if index.size == rows and not index.partition]
    factors = "".join(f" * functions.weight({_WEIGHTS}, {index})" for index in indices)
    return (
        f"sum(np.sum({_weighted(dense_code(node.body), node.body, 'weighted', 1)}){factors} {_loops(node)})"
    )


def _rows(node: ast.Expr) -> ast.Size | None:
    """The size of the axes whose entries count by the rows' weights."""
    for part in walk(node):
        match part:
            case ast.Given(rows=rows) if rows:
                return rows
            case ast.Unknown("eta"):
                return part.shape[0]
    return None


def _weighing(call: ast.Call) -> tuple[str, float] | None:
    """How a function of all entries takes weights: by a factor or its logarithm, and to what power."""
    match call.function, call.arguments[1:]:
        case "norm", (ast.Number(order),):
            return "weighted", 1 / order
        case "sum_squares", ():
            return "weighted", 0.5
        case ast.LARGEST | ast.LOGSUMEXP, ():
            return "log_weighted", float(call.function == ast.LOGSUMEXP)
    return None


def _weighted(code: str, array: ast.Expr, function: str, power: float) -> str:
    if not array.shape or (rows := _rows(array)) is None:
        return code
    places: dict[ast.Size, ast.Subscript] = {rows: ast.All()}
    places |= {f"size({group.index})": group for group in groups_along(array, rows)}
    axes = [f"{axis}: {_subscript(places[size])}" for axis, size in enumerate(array.shape) if size in places]
    return (
        f"functions.{function}({code}, {_WEIGHTS}, {{{', '.join(axes)}}}, {number_code(float(power))})"
        if axes
        else code
    )


def holds_code(constraint: ast.Constraint) -> str:
    left, right = constraint.left, constraint.right
    excess = f"({dense_code(left)}) - ({dense_code(right)})"
    miss = f"np.abs({excess})" if constraint.operator == "==" else excess
    return f"all(np.all({miss} <= 1e-9) {_loops(constraint)})"


def entries_code(node: ast.Expr, axes: str) -> str:
    """An entrywise output on `layout`. `axes` names the axes that the node's own are the last of."""
    match node:
        case ast.Given(name=name) if node.shape:
            return f'layout.read(params.{name}, "{axes[-len(node.shape) :]}")'
        case ast.Negate(operand=operand):
            return f"-{entries_code(operand, axes)}"
        case ast.Binary(operator, left, right):
            return _binary(operator, entries_code(left, axes), entries_code(right, axes))
        case ast.Call("outer", (left, right)):
            return _binary("*", entries_code(left, axes[:-1]), entries_code(right, axes[:-2] + axes[-1]))
        case ast.Call("partial" | "offdiagonal" as function, (inner,)):
            return f"functions.{function}_at({entries_code(inner, axes)}, layout)"
        case ast.Call(function, (inner,)):
            return f"{_FUNCTIONS[function]}({entries_code(inner, axes)})"
    return _code(node, False)


def function_code(node: ast.Expr, operands: list[str]) -> str:
    """An entrywise operation, given the code of its operands."""
    if isinstance(node, ast.Binary):
        return _binary(node.operator, *operands)
    assert isinstance(node, ast.Call)
    return f"{_FUNCTIONS[node.function]}({', '.join(operands)})"


def _binary(operator: str, left: str, right: str) -> str:
    function = {"/": "np.divide", "^": "np.float_power"}.get(operator)
    return f"{function}({left}, {right})" if function else f"({left} {operator} {right})"


def _loops(owner: ast.Sum | ast.Constraint) -> str:
    """The clauses of a comprehension over the index values that count."""
    loops = [f"for {_index(index.name)} in range({size_code(index.size)})" for index in owner.indices]
    shifted = [(place, size) for place, size in range_checks(owner) if place.offset and place.index]
    tests = [f"0 <= {_subscript(place)} < {size_code(size)}" for place, size in shifted]
    tests += [
        f"{dense_code(test.left)} {test.operator} {dense_code(test.right)}" for test in owner.conditions
    ]
    return " ".join([*(loops or ["for _ in [0]"]), *(f"if {test}" for test in tests)])


def _index(name: str) -> str:
    # No name of ours ends in an underscore, so a program's cannot hide one.
    return f"{name}_"


def _subscript(place: ast.Subscript) -> str:
    if isinstance(place, ast.All):
        return "None"
    if isinstance(place, ast.Members):
        return f"params.{place.partition} == {_index(place.index)}"
    if place.index is None:
        return str(place.offset)
    return _index(place.index) + (f" {place.offset:+d}" if place.offset else "")
