"""Walking and rewriting the nodes of a typed program, and what they read."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, replace
from typing import Any

from cse.dsl.program import (
    AnyNode,
    Binary,
    Call,
    Constraint,
    Entry,
    Expr,
    Given,
    GroupSize,
    IndexValue,
    Members,
    Negate,
    Node,
    PartValue,
    Position,
    Size,
    Sum,
    Unknown,
)
from cse.dsl.scalar_functions import ENTRYWISE


def children(node: Node) -> Iterator[Node]:
    for member in fields(node):
        value = getattr(node, member.name)
        for child in value if isinstance(value, tuple) else (value,):
            if isinstance(child, Node):
                yield child


def with_children(node: AnyNode, change: Callable[[Any], Node]) -> AnyNode:
    def changed(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(changed, value))
        return change(value) if isinstance(value, Node) else value

    return replace(node, **{member.name: changed(getattr(node, member.name)) for member in fields(node)})


def rewritten(node: Any, rule: Callable[[Node], Node]) -> Any:
    """`rule` applied to every node, children first."""
    return rule(with_children(node, lambda child: rewritten(child, rule)))


def walk(node: Node) -> Iterator[Node]:
    """`node` and everything beneath it, parents first."""
    yield node
    for child in children(node):
        yield from walk(child)


def is_entrywise(node: object) -> bool:
    """Whether `node` is an operation that works entry by entry."""
    if isinstance(node, Binary):
        return node.operator != "@"
    return isinstance(node, Negate) or (isinstance(node, Call) and node.function in ENTRYWISE)


def operands(node: Expr) -> list[Expr]:
    return [child for child in children(node) if isinstance(child, Expr)]


def varies(node: Node) -> bool:
    """Whether `node` depends on theta or z."""
    return any(isinstance(part, Unknown | PartValue) for part in walk(node))


def reads(node: Node, name: str) -> bool:
    return any(isinstance(part, Given) and part.name == name for part in walk(node))


def reads_eta(node: Node) -> bool:
    return any(isinstance(part, Unknown) and part.name == "eta" for part in walk(node))


def names_read(*nodes: Node) -> list[str]:
    """The parameters and sizes that the nodes' values depend on, in alphabetical order."""
    names: set[Size | None] = set()
    for part in (part for node in nodes for part in walk(node)):
        if isinstance(part, Given):
            names |= {part.name, *part.shape}
        elif isinstance(part, Sum | Constraint):
            names |= {name for index in part.indices for name in (index.size, index.partition)}
    return sorted(name for name in names if isinstance(name, str) and name.isidentifier())


def array_name(array: Expr) -> str:
    """For messages about the values of a constant array."""
    if isinstance(array, Given):
        return array.name
    names = dict.fromkeys(part.name for part in walk(array) if isinstance(part, Given))
    return f"the array made from {' and '.join(names) or 'numbers'}"


def is_ragged(array: Expr) -> bool:
    """Whether its shape changes from group to group."""
    return any(str(size).startswith("size(") for size in array.shape)


def own_entries(*nodes: Node) -> Iterator[Entry]:
    """The subscripted arrays that are not inside an inner sum."""
    for node in nodes:
        if isinstance(node, Entry):
            yield node
        if not isinstance(node, Sum):
            yield from own_entries(*children(node))


def groups_along(node: Node, size: Size) -> Iterator[Members]:
    """The groups that `node`, outside inner sums, cuts from axes of this size."""
    for entry in own_entries(node):
        for subscript, length in zip(entry.subscripts, entry.array.shape):
            if isinstance(subscript, Members) and length == size:
                yield subscript


def positions(entries: Iterable[Entry]) -> Iterator[tuple[Position, Size]]:
    """Each subscript that picks one position, with the size of its axis."""
    for entry in entries:
        for subscript, size in zip(entry.subscripts, entry.array.shape):
            if isinstance(subscript, Position):
                yield subscript, size


def range_checks(owner: Sum | Constraint) -> Iterator[tuple[Position, Size]]:
    """`owner` skips the values of its indices that put one of these positions outside `range(size)`."""
    return positions(own_entries(*children(owner)))


def free_indices(node: Node) -> set[str]:
    """The indices that `node` reads and that no sum within it binds."""
    match node:
        case IndexValue(name) | GroupSize(name):
            return {name}
        case Entry(array, subscripts):
            return {place.index for place in subscripts if place.index} | free_indices(array)
    bound = {index.name for index in node.indices} if isinstance(node, Sum | Constraint) else set()
    return {name for child in children(node) for name in free_indices(child)} - bound
