"""Positive homogeneity, read off the syntax."""

from cse.dsl import program as ast
from cse.dsl.checks.arithmetic import constant
from cse.dsl.scalar_functions import SCALAR_FUNCTIONS
from cse.dsl.traversal import varies

_KEEP_DEGREE = ("trace", "diag", "eig", "sv", ast.LARGEST, ast.HYPOT, ast.TRANSPOSE)


def degree(node: ast.Expr) -> float | None:
    """The d for which scaling theta by s > 0 scales `node` by s^d, if the syntax shows one."""
    if not varies(node):
        return 0.0
    match node:
        case ast.Unknown():
            return 1.0
        case (
            ast.Entry(array=inner)
            | ast.Negate(operand=inner)
            | ast.Sum(body=inner)
            | ast.Call("norm", (inner, _))
        ):
            return degree(inner)
        case ast.Binary("+" | "-", left, right):
            return _common(left, right)
        case ast.Binary("*" | "@" | "/" as operator, left, right):
            first, second = degree(left), degree(right)
            return (
                None if first is None or second is None else first + (-second if operator == "/" else second)
            )
        case ast.Binary("^", inner, exponent) if (power := constant(exponent)) is not None:
            return _times(degree(inner), power)
        case ast.Call("sum_squares", (inner,)):
            return _times(degree(inner), 2)
        case ast.Call(function, arguments) if function in SCALAR_FUNCTIONS:
            own = SCALAR_FUNCTIONS[function].degree
            return None if own is None else _times(_common(*arguments), own)
        case ast.Call(function, arguments) if function in _KEEP_DEGREE:
            return _common(*arguments)
    return None


def _common(*nodes: ast.Expr) -> float | None:
    degrees = {degree(node) for node in nodes if not (isinstance(node, ast.Number) and node.value == 0)}
    return degrees.pop() if len(degrees) == 1 else None


def _times(inner: float | None, factor: float) -> float | None:
    return None if inner is None else round(inner * factor, 12)
