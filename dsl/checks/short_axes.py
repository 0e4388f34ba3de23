"""An index over n values may also pick from a parameter with n - 1, as a weight for each difference has.

Later stages need one size for each index. So the parameter is padded, and a condition skips the padding.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from cse.dsl.checks.scope import Scope
from cse.dsl.program import (
    PADDED,
    AnyNode,
    Binary,
    Call,
    Condition,
    Constraint,
    Entry,
    Given,
    IndexValue,
    Number,
    Position,
    Size,
    Sum,
)
from cse.dsl.traversal import with_children


def shortfall(size: Size) -> tuple[Size, int]:
    """`n - 2` as n and 2. Any other size falls short of itself by 0."""
    found = re.fullmatch(r"([A-Za-z]\w*) - (\d+)", str(size))
    return (found[1], int(found[2])) if found else (size, 0)


def with_padding(owner: AnyNode, scope: Scope) -> AnyNode:
    """A sum or a constraint, in which each of its indices has one size."""
    assert isinstance(owner, Sum | Constraint)
    return _padded(owner, {index.name: index.size for index in owner.indices}, [], scope)


def _padded(node: AnyNode, sizes: Mapping[str, Size], tests: list[Condition], scope: Scope) -> AnyNode:
    """`tests` gathers the conditions for the innermost sum or constraint around `node`."""
    if isinstance(node, Sum | Constraint):
        own: list[Condition] = []
        owner = with_children(node, lambda child: _padded(child, sizes, own, scope))
        return replace(owner, conditions=(*dict.fromkeys(own), *owner.conditions))
    node = with_children(node, lambda child: _padded(child, sizes, tests, scope))
    if not isinstance(node, Entry):
        return node
    shape, span = list(node.array.shape), node.span
    for axis, place in enumerate(node.subscripts):
        if isinstance(place, Position) and place.index and sizes.get(place.index, shape[axis]) != shape[axis]:
            shape[axis], missing = shortfall(shape[axis])
            index = IndexValue(place.index, span=span)
            reach = Binary("+", index, Number(float(place.offset + missing), span=span), span=span)
            tests.append(Condition(reach, "<", Given(str(shape[axis]), span=span), span=span))
    if tuple(shape) == node.array.shape:
        return node
    named = (
        node.array.arguments[0]
        if isinstance(node.array, Call) and node.array.function == PADDED
        else node.array
    )
    if not isinstance(named, Given) or scope.is_partition(named):
        cause = "only a parameter may be shorter than the other axes of its index"
        raise scope.refuse(span, cause, "Use another index here, or the whole array without subscripts.")
    return replace(node, array=Call(PADDED, (named,), shape=tuple(shape), span=span))
