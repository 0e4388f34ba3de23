"""Which expressions are affine, or become so when each maximum in them is replaced by a bound on it."""

import math
from collections.abc import Iterable

from cse.compiler.forms.scalars import ProgramContext, anywhere
from cse.compiler.forms.terms import as_sum
from cse.dsl import program as ast
from cse.dsl.traversal import free_indices, is_entrywise, is_ragged, operands, varies

AFFINE, CONVEX, CONCAVE = 0, 1, -1


def convexity(context: ProgramContext, node: ast.Expr) -> int | None:
    """AFFINE, as for a constant, CONVEX or CONCAVE. None if the graph form cannot hold it."""
    if not varies(node):
        return AFFINE if _is_computable(node) else None
    match node:
        case ast.Unknown() | ast.Entry(ast.Unknown()):
            return AFFINE
        case ast.Negate(inner):
            return _signed(convexity(context, inner), -1)
        case ast.Binary("+" | "-" as operator, left, right):
            return _common(
                [convexity(context, left), _signed(convexity(context, right), 1 if operator == "+" else -1)]
            )
        case ast.Binary("*" | "/" | "@" as operator, left, right):
            factor, inner = (left, right) if varies(right) else (right, left)
            if varies(factor) or not _is_computable(factor) or (operator == "/" and inner is right):
                return None
            shape = convexity(context, inner)
            if shape == AFFINE or shape is None:
                return shape
            value = context.formula(factor, anywhere(factor))
            sign = 1 if context.is_nonnegative(value) else -1 if context.is_nonnegative(-value) else None
            return None if sign is None or operator == "@" else shape * sign
        case ast.Entry(inner) | ast.Call("diag" | ast.TRANSPOSE, (inner,)):
            return convexity(context, inner)
        case ast.Call(ast.LARGEST, (inner,)) if (matrix := eigenvalues_of(inner)) is not None:
            return CONVEX if convexity(context, matrix) == AFFINE and not is_ragged(matrix) else None
        case ast.Call("max" | ast.LARGEST, arguments):
            return _common([CONVEX, *(convexity(context, each) for each in arguments)])
        case ast.Call("min", arguments):
            return _common([CONCAVE, *(convexity(context, each) for each in arguments)])
        case ast.Call("abs", (inner,)) | ast.Call("norm", (inner, ast.Number(math.inf))):
            return CONVEX if convexity(context, inner) == AFFINE else None
    total = as_sum(node)
    return None if total is None else convexity(context, total.body)


def eigenvalues_of(node: ast.Expr) -> ast.Expr | None:
    """The matrix whose eigenvalues these are."""
    match node:
        case ast.Call("eig", (matrix,)):
            return matrix
        case ast.Negate(inner) if (found := eigenvalues_of(inner)) is not None:
            return ast.Negate(found, span=node.span, shape=found.shape)
    return None


def _is_computable(node: ast.Expr) -> bool:
    """Whether a constant can be worked out for all values of its indices at once."""
    if not free_indices(node) or isinstance(node, ast.IndexValue | ast.GroupSize):
        return True
    if (total := as_sum(node)) is not None:
        return _is_computable(total.body)
    match node:
        case ast.Call("norm", (inner, ast.Number(2))) | ast.Entry(inner) | ast.Call("diag", (inner,)):
            return _is_computable(inner)
    is_simple = is_entrywise(node) or isinstance(node, ast.Binary)
    return is_simple and all(map(_is_computable, operands(node)))


def _signed(shape: int | None, sign: int) -> int | None:
    return None if shape is None else shape * sign


def _common(shapes: Iterable[int | None]) -> int | None:
    curved = set(shapes) - {AFFINE}
    return AFFINE if not curved else curved.pop() if len(curved) == 1 else None
