"""Whether a program treats the classes of a stack alike, or gives their order a meaning."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from cse.dsl import program as ast
from cse.dsl.traversal import positions, walk


def ordered_from(program: ast.TypedProgram) -> int | None:
    """The fewest classes for which their order may change the result. None if it never does."""
    if program.input.space.kind != "stack":
        return None
    size = program.input.space.shape[0]
    nodes = [*walk(program.generator), *walk(program.support)]
    if any(position.index is None for position in _positions(nodes, size)):
        return 2
    counts = [_ordered_from(node, size) for node in nodes if isinstance(node, ast.Sum | ast.Constraint)]
    return min(filter(None, counts), default=None)


def _ordered_from(owner: ast.Sum | ast.Constraint, size: ast.Size) -> int | None:
    names = {index.name for index in owner.indices if index.size == size}
    nodes = list(walk(owner))
    uses = sum(isinstance(node, ast.IndexValue) and node.name in names for node in nodes)
    is_ranked = False
    for node in nodes:
        match node:
            case ast.Condition(ast.IndexValue(a), operator, ast.IndexValue(b)) if {a, b} & names:
                uses -= len({a, b} & names)
                is_ranked |= operator not in ("==", "!=")
    if uses:
        return 2
    places = [position for position in _positions(nodes, size) if position.index in names]
    is_chain = any(position.offset for position in places)
    if not (is_chain or is_ranked):
        return None
    body = owner.body if isinstance(owner, ast.Sum) else (owner.left, owner.right)
    if len(places) != 2 or _spelt(body, {}) != _spelt(body, dict(zip(places, places[::-1]))):
        return 2
    # The two classes may change places, so all pairs have no order, and a chain of two has none.
    return 3 if is_chain else None


def _positions(nodes: list[ast.Node], size: ast.Size) -> set[ast.Position]:
    entries = (node for node in nodes if isinstance(node, ast.Entry))
    return {position for position, own in positions(entries) if own == size}


def _spelt(node: Any, swap: Mapping[ast.Position, ast.Position], is_even: bool = False) -> str:
    """Text that is the same for a + b and b + a, and for abs(a - b) and abs(b - a)."""
    match node:
        case ast.Position():
            return repr(swap.get(node, node))
        case ast.Binary(operator, left, right) if operator in ("+", "*") or (operator == "-" and is_even):
            return f"{operator}{sorted([_spelt(left, swap), _spelt(right, swap)])}"
        case ast.Binary("^", base, ast.Number(2)):
            return f"square({_spelt(base, swap, True)})"
        case ast.Call("abs" | "norm" | "sum_squares" as function, (first, *rest)):
            return f"{function}({_spelt(first, swap, True)}, {rest})"
        case tuple():
            return f"({','.join(_spelt(part, swap) for part in node)})"
    if is_dataclass(node):
        parts = tuple(getattr(node, field.name) for field in fields(node) if field.compare)
        return type(node).__name__ + _spelt(parts, swap)
    return repr(node)
