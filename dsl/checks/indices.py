"""Which sum or constraint owns an index, and what a subscript selects."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from cse.dsl.checks.arithmetic import whole
from cse.dsl.checks.definitions import check_word
from cse.dsl.checks.scope import Scope, Slot
from cse.dsl.checks.shapes import describe
from cse.dsl.checks.short_axes import shortfall
from cse.dsl.diagnostics import Span
from cse.dsl.limits import MAX_INDICES, MAX_INTEGER
from cse.dsl.program import (
    TRANSPOSE,
    All,
    Binary,
    Call,
    Entry,
    Expr,
    Given,
    Index,
    Members,
    Negate,
    Number,
    Position,
    Shape,
    Size,
    Subscript,
    Sum,
    Unknown,
)
from cse.dsl.syntax import Syntax
from cse.dsl.traversal import is_entrywise, is_ragged, operands, walk
from cse.dsl.words import RESERVED_VALUES
from cse.errors import SpecError, suggestion


def open_indices(clause: Syntax, scope: Scope, is_sum: bool = False) -> tuple[Scope, list[Slot]]:
    """The scope inside a sum or constraint, and the indices that it owns."""
    candidates = _index_names(clause) - {*scope.values, *scope.indices, *RESERVED_VALUES}
    slots: dict[str, Slot] = {}
    names = [name for name in _names_outside_sums(clause) if name.word in candidates]
    if is_sum and not names and isinstance(scope.values.get("eta"), Unknown):
        # With no index of its own, the outer sum of `sum(log(sum(exp(eta[i,:]))))` runs over the rows.
        rows = [
            e.parts[1]
            for e in clause.walk()
            if e.kind == "entry" and e.parts[2:] and e.parts[0].word == "eta"
        ]
        names = [name for row in rows for name in row.walk() if name.kind == "name"]
    for name in names:
        if name.word in candidates and name.word not in slots:
            check_word(name)
            if len(scope.indices) + len(slots) == MAX_INDICES:
                cause = f"more than {MAX_INDICES} indices are in use at once"
                raise scope.refuse(name.span, cause, "Split this into several sums or constraints.")
            slots[name.word] = Slot(_fresh(name.word, candidates, scope), name.span)
    for membership in clause.every("membership"):
        _bind_group(membership, slots, scope)
    return replace(scope, indices={**scope.indices, **slots}), list(slots.values())


def close_indices(slots: list[Slot], scope: Scope) -> tuple[Index, ...]:
    indices = []
    for slot in slots:
        if slot.size is None:
            cause = f"the index `{slot.first_use.text}` runs over no axis"
            raise scope.refuse(slot.first_use, cause, "Use it as a subscript of an array.")
        indices.append(Index(slot.name, slot.size, slot.partition))
    return tuple(indices)


def entry(array: Expr, node: Syntax, scope: Scope) -> Expr:
    """The part of `array` that the subscripts of `node` select."""
    written, *parts = node.parts
    if not array.shape and scope.calls and not any(part.kind == "all" for part in parts):
        for part in parts:
            _position(part, scope)
        return array  # A number passed to a named set stands for a constant array.
    if len(parts) != len(array.shape):
        example = ("", "[i]", "[i,j]", "[c,i,j]")[len(array.shape)]
        wanted = ("no subscripts", "one subscript", "two subscripts", "three subscripts")[len(array.shape)]
        cause = f"`{written.span.text}` is {describe(array.shape)}, so it takes {wanted}"
        hint = "; `:` stands for a whole axis" if array.shape else ", or declare it as an array"
        raise scope.refuse(node.span, cause, f"Write `{written.span.text}{example}`{hint}.")
    _check_indexable(array, node.span, scope)
    subscripts = tuple(_subscript(part, size, scope) for part, size in zip(parts, array.shape))
    if all(isinstance(subscript, All) for subscript in subscripts):
        return array
    shape: Shape = tuple(
        f"size({subscript.index})" if isinstance(subscript, Members) else size
        for subscript, size in zip(subscripts, array.shape)
        if not isinstance(subscript, Position)
    )
    return _select(array, subscripts, shape, node.span, scope)


def unowned(name: Syntax, scope: Scope) -> SpecError:
    cause = f"the index `{name.word}` belongs to no sum or constraint"
    return scope.refuse(name.span, cause, "Put the term inside `sum(...)`, or write `:` for a whole axis.")


def _index_names(clause: Syntax) -> set[str]:
    """The names that stand in brackets, or before `in`, anywhere in `clause`."""
    names = set()
    for node in clause.walk():
        if node.kind == "entry":
            names |= {leaf.word for part in node.parts[1:] for leaf in part.walk() if leaf.kind == "name"}
        elif node.kind == "membership":
            names.add(node.parts[0].word)
    return names


def _names_outside_sums(node: Syntax) -> Iterator[Syntax]:
    if node.kind == "name":
        yield node
    elif node.callee != "sum":
        for part in node.parts[1:] if node.callee else node.parts:
            yield from _names_outside_sums(part)


def _fresh(word: str, siblings: set[str], scope: Scope) -> str:
    """A name for an index that captures nothing in the values that may be inlined under it."""
    sums = (part for value in scope.values.values() for part in walk(value) if isinstance(part, Sum))
    taken = {*scope.types, *(slot.name for slot in scope.indices.values())}
    taken |= {index.name for total in sums for index in total.indices}
    if word not in taken:
        return word
    return next(name for number in count(1) if (name := f"{word}_{number}") not in taken | siblings)


def _bind_group(membership: Syntax, slots: dict[str, Slot], scope: Scope) -> None:
    index, name = membership.parts
    partition = scope.values.get(name.word)
    if not isinstance(partition, Given) or not scope.is_partition(partition):
        known = scope.partitions()
        fix = suggestion(name.word, known) if known else f"Declare `param {name.word} : partition(n, m)`."
        fix = "Pass a partition to the set as an argument." if scope.calls and not known else fix
        raise scope.refuse(name.span, f"`{name.word}` is not a partition", fix)
    slot = slots.get(index.word)
    if slot is None or slot.partition:
        cause = f"`{index.word}` is already in use, so it cannot name the groups here"
        fix = f"Choose another name, or put `{membership.span.text}` on the outer sum or constraint."
        raise scope.refuse(index.span, cause, fix)
    slot.partition, slot.size, slot.sized_at = partition.name, scope.types[partition.name].groups, index.span


def _subscript(node: Syntax, size: Size, scope: Scope) -> Subscript:
    if node.kind == "all":
        return All()
    slot, offset = _position(node, scope)
    if slot is None:
        if offset < 0 or (isinstance(size, int) and offset >= size):
            fix = "Positions start at 0 and do not wrap. For the last entry, write `for i == n - 1`."
            raise scope.refuse(node.span, f"position {offset} is outside an axis of size {size}", fix)
        return Position(None, offset)
    if slot.partition and scope.types[slot.partition].shape == (size,):
        if offset:
            cause = "a group of entries cannot be shifted"
            raise scope.refuse(
                node.span, cause, "Use a second group index: `for h in groups and h == g + 1`."
            )
        return Members(slot.name, slot.partition)
    if slot.size is None:
        slot.size, slot.sized_at = size, node.span
    if not slot.partition and slot.size != size and shortfall(slot.size)[0] == shortfall(size)[0]:
        slot.size = shortfall(size)[0]
        return Position(slot.name, offset)
    if slot.size == size:
        return Position(slot.name, offset)
    word = slot.first_use.text
    if slot.partition:
        entries = scope.types[slot.partition].shape[0]
        cause = f"`{word}` is one of {slot.size} groups of {entries} entries, but this axis has size {size}"
        raise scope.refuse(node.span, cause, f"Declare the partition as `partition({size}, {slot.size})`.")
    cause = f"the index `{word}` runs over both {slot.size} and {size} values"
    fix = f"Use another index for this axis, or give both one size. For groups, add `for {word} in ...`."
    note = f"it runs over {slot.size} values at {(slot.sized_at or slot.first_use).place}"
    raise scope.refuse(node.span, cause, fix, note)


def _position(node: Syntax, scope: Scope) -> tuple[Slot | None, int]:
    """A subscript as an index plus a whole number."""
    node = node.bare
    value = scope.values.get(node.word)
    if node.kind == "number" or isinstance(value, Number):
        position = value.value if isinstance(value, Number) else float(node.word)
        if whole(position):
            return None, int(position)
    elif node.kind == "name" and node.word in scope.indices:
        return scope.indices[node.word], 0
    elif node.kind == "name" and (value or node.word in RESERVED_VALUES):
        cause = f"`{node.word}` is already declared, so it cannot be an index"
        fix = "Choose an unused name. To pick a position, write a condition such as `for i == n - 1`."
        raise scope.refuse(node.span, cause, fix)
    elif node.kind == "name":
        raise unowned(node, scope)
    elif node.kind in ("unary", "binary") and node.parts[-2].word in ("+", "-"):
        left, start = _position(node.parts[0], scope) if node.kind == "binary" else (None, 0)
        right, step = _position(node.parts[-1], scope)
        if node.parts[-2].word == "+" and not (left and right):
            return left or right, start + step
        if not right:
            return left, start - step
    cause = f"a subscript is an index, a whole number up to {MAX_INTEGER:,}, their sum, or `:`"
    raise scope.refuse(
        node.span, cause, "For other patterns use a condition, as in `theta[j] for j == 2 * i`."
    )


def _check_indexable(array: Expr, span: Span, scope: Scope) -> None:
    if isinstance(array, Call) and array.function in ("eig", "sv"):
        cause = f"`{array.function}` cannot be indexed"
        fix = f"Use all the values at once, as in `{array.span.text} <= 1`, or add them with `sum`."
        raise scope.refuse(span, cause, fix)
    if is_ragged(array):
        raise scope.refuse(
            span, "a group cannot be indexed further", "Use the whole group, as in `norm(z[g])`."
        )


def _select(array: Expr, subscripts: tuple[Subscript, ...], shape: Shape, span: Span, scope: Scope) -> Expr:
    """Move the subscripts inwards, to the named arrays or as far as they go."""
    if not array.shape:
        return array
    _check_indexable(array, span, scope)
    match array:
        case Entry(named, earlier):
            later = iter(subscripts)
            merged = tuple(next(later) if isinstance(subscript, All) else subscript for subscript in earlier)
            return Entry(named, merged, shape=shape, span=span)
        case Call("diag", (matrix,)) if not shape:
            return _select(matrix, subscripts * 2, shape, span, scope)
        case Call(function, (matrix,)) if function == TRANSPOSE and len(matrix.shape) == 2 and len(shape) < 2:
            return _select(matrix, subscripts[::-1], shape, span, scope)
    if not is_entrywise(array) or any(part.shape not in ((), array.shape) for part in operands(array)):
        return Entry(array, subscripts, shape=shape, span=span)
    parts = [_select(part, subscripts, shape, span, scope) for part in operands(array)]
    match array:
        case Binary(operator):
            return Binary(operator, parts[0], parts[1], shape=shape, span=span)
        case Call(function):
            return Call(function, tuple(parts), shape=shape, span=span)
    return Negate(parts[0], shape=shape, span=span)
