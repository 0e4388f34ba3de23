"""Split sums into terms, and read each term as a rule for the entry at given coordinates."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import sympy

from cse.compiler.forms.scalars import (
    IndexValues,
    ProgramContext,
    all_leaves,
    anywhere,
    in_range,
    leaves,
    position,
)
from cse.compiler.forms.symbols import ONE, ByDiagonal, Formula, T, Unsupported, When, assuming, compare
from cse.dsl import program as ast
from cse.dsl.diagnostics import Span
from cse.dsl.traversal import own_entries, positions, range_checks, varies

Coordinates = tuple[Formula, ...]


@dataclass(frozen=True)
class Clause:
    """`body` for all values of `indices` that meet the conditions and keep `entries` in range.

    In a sum it is a term, added over all its entries; in a constraint it is compared with 0.
    """

    body: ast.Expr
    span: Span
    indices: tuple[ast.Index, ...] = ()
    conditions: tuple[ast.Condition, ...] = ()
    entries: tuple[ast.Entry, ...] = ()

    @classmethod
    def of(cls, constraint: ast.Constraint) -> "Clause":
        left, right = constraint.left, constraint.right
        body = ast.Binary("-", left, right, span=constraint.span, shape=left.shape or right.shape)
        entries = tuple(own_entries(body, *constraint.conditions))
        return cls(body, constraint.span, constraint.indices, constraint.conditions, entries)

    @classmethod
    def inside(cls, total: ast.Sum, outer: tuple[ast.Index, ...] = ()) -> "Clause":
        """The body of a sum, over these `outer` indices too."""
        entries = tuple(own_entries(total.body, *total.conditions))
        return cls(total.body, total.span, outer + total.indices, total.conditions, entries)

    def as_sum(self) -> ast.Sum:
        return ast.Sum(self.body, self.indices, self.conditions, span=self.span)

    def total(self) -> ast.Expr:
        """Its value. It also skips the indices that put the other terms of its sum out of range."""
        span, tests = self.span, []
        own = set(range_checks(self.as_sum()))
        for place, size in dict.fromkeys(positions(self.entries)):
            if place.index and place.offset and (place, size) not in own:
                index, offset = ast.IndexValue(place.index, span=span), float(place.offset)
                at = ast.Binary("+", index, ast.Number(offset, span=span), span=span)
                end = (
                    ast.Given(size, span=span) if isinstance(size, str) else ast.Number(size + 0.0, span=span)
                )
                low, high = (at, end) if offset > 0 else (ast.Number(-1.0, span=span), at)
                tests.append(ast.Condition(low, "<", high, span=span))
        if not (self.indices or self.conditions or self.body.shape):
            return self.body
        return ast.Sum(self.body, self.indices, (*tests, *self.conditions), span=span)


def terms(formula: ast.Expr) -> list[Clause]:
    return list(_split(Clause(formula, formula.span), lambda body: body, top=True))


def _split(clause: Clause, wrap: Callable[[ast.Expr], ast.Expr], top: bool = False) -> Iterator[Clause]:
    """`wrap` puts back the constant factors passed on the way down."""
    node = clause.body

    def descend(child: ast.Expr, around: Callable[[ast.Expr], ast.Expr], top: bool = top) -> Iterator[Clause]:
        return _split(replace(clause, body=child), lambda body: wrap(around(body)), top)

    def negated(body: ast.Expr) -> ast.Expr:
        return ast.Negate(body, span=body.span, shape=body.shape)

    found = leaves(node)
    if top and isinstance(node, ast.Binary) and node.operator in "+-":
        yield from _split(replace(clause, body=node.left, span=node.left.span), wrap, True)
        sign = (lambda body: wrap(negated(body))) if node.operator == "-" else wrap
        yield from _split(replace(clause, body=node.right, span=node.right.span), sign, True)
    elif not found or (all(is_reference(leaf) for leaf in found) and len(found) == 1):
        yield replace(clause, body=wrap(node))
    elif isinstance(node, ast.Negate):
        yield from descend(node.operand, negated)
    elif isinstance(node, ast.Binary) and node.operator in "+-" and node.left.shape == node.right.shape:
        yield from descend(node.left, lambda body: body)
        yield from descend(node.right, negated if node.operator == "-" else lambda body: body)
    elif isinstance(node, ast.Binary) and node.operator in "*/" and _is_factor(node.right):
        yield from descend(node.left, lambda body: replace(node, left=body, shape=body.shape))
    elif isinstance(node, ast.Binary) and node.operator == "*" and _is_factor(node.left):
        yield from descend(node.right, lambda body: replace(node, right=body, shape=body.shape))
    elif (total := as_sum(node)) is not None and not _shadows(total, clause):
        inner = Clause(
            total.body,
            clause.span,
            clause.indices + total.indices,
            clause.conditions + total.conditions,
            clause.entries + tuple(own_entries(total.body, *total.conditions)),
        )
        yield from _split(inner, wrap)
    else:
        yield replace(clause, body=wrap(node))


def _is_factor(node: ast.Expr) -> bool:
    return not node.shape and not varies(node)


def _shadows(total: ast.Sum, clause: Clause) -> bool:
    return bool({index.name for index in total.indices} & {index.name for index in clause.indices})


def as_sum(node: ast.Expr) -> ast.Sum | None:
    """`node` as a sum, if it is one under another name."""

    def call(function: str, argument: ast.Expr, shape: ast.Shape | None = None) -> ast.Expr:
        return ast.Call(function, (argument,), span=node.span, shape=shape or argument.shape)

    body: ast.Expr
    match node:
        case ast.Sum():
            return node
        case ast.Call("sum_squares", (inner,)) | ast.Binary(
            "^", ast.Call("norm", (inner, ast.Number(2))), ast.Number(2)
        ):
            body = ast.Binary("^", inner, ast.Number(2.0, span=node.span), span=node.span, shape=inner.shape)
        case ast.Call("norm", (inner, ast.Number(1))):
            body = call("abs", inner)
        case ast.Call("trace", (inner,)):
            body = call("diag", inner, inner.shape[:1])
        case ast.Call("logdet", (inner,)):
            body = call("log", call("eig", inner, inner.shape[:1]))
        case _:
            return None
    return ast.Sum(body, span=node.span)


def as_norm(node: ast.Expr) -> tuple[ast.Expr, float, int] | None:
    """(v, order, power) if `node` is norm(v, order)^power."""
    if isinstance(node, ast.Call) and node.function == "norm":
        order = node.arguments[1]
        assert isinstance(order, ast.Number)
        return node.arguments[0], order.value, 1
    match node:
        case ast.Call(ast.LARGEST, (ast.Call("abs", (inner,)),)):
            return inner, math.inf, 1
    total = as_sum(node)
    if total is None or total.conditions:
        return None
    match total.body:
        case ast.Call("abs", (inner,)):
            order_and_power = 1.0, 1
        case ast.Binary("^", inner, ast.Number(2)):
            order_and_power = 2.0, 2
        case ast.Binary("*", inner, other) if inner == other:
            order_and_power = 2.0, 2
        case _:
            return None
    whole = opened(inner, total.indices)
    return None if whole is None else (whole, *order_and_power)


def entry_by_entry(context: ProgramContext, constraint: ast.Constraint) -> ast.Constraint:
    """An upper bound on `max(v)` or `norm(v, inf)` as the same bound on each entry."""
    body = Clause.of(constraint).body
    match leaves(body):
        case [ast.Call(ast.LARGEST, (entries,)) as leaf]:
            pass
        case [ast.Call("norm", (inner, ast.Number(math.inf))) as leaf]:
            entries = ast.Call("abs", (inner,), span=inner.span, shape=inner.shape)
        case _:
            return constraint
    slope = context.formula(body, anywhere(body), {leaf: T}).diff(T)
    if constraint.operator != "<=" or body.shape or slope.has(T) or not context.is_nonnegative(slope):
        return constraint

    def spread(node: ast.Expr) -> ast.Expr:
        match node:
            case ast.Negate(operand) if varies(node):
                return replace(node, operand=spread(operand), shape=entries.shape)
            case ast.Binary(_, left, right) if varies(node):
                return replace(node, left=spread(left), right=spread(right), shape=entries.shape)
        return entries if node == leaf else node

    return replace(constraint, left=spread(constraint.left), right=spread(constraint.right))


def opened(node: ast.Expr, indices: tuple[ast.Index, ...]) -> ast.Expr | None:
    """`theta[i, j]` as `theta[:, j]`, when it is summed over i."""
    if not indices:
        return node
    summed = [ast.Position(index.name) for index in indices]
    if not isinstance(node, ast.Entry) or any(node.subscripts.count(place) != 1 for place in summed):
        return None
    subscripts = tuple(ast.All() if place in summed else place for place in node.subscripts)
    if {place.index for place in subscripts} & {index.name for index in indices}:
        return None
    shape = tuple(
        size for size, place in zip(node.array.shape, subscripts) if not isinstance(place, ast.Position)
    )
    return replace(node, subscripts=subscripts, shape=shape)


def is_reference(node: ast.Expr) -> bool:
    return isinstance(node.array if isinstance(node, ast.Entry) else node, ast.Unknown)


def subscripts_of(reference: ast.Expr) -> tuple[ast.Subscript, ...]:
    return reference.subscripts if isinstance(reference, ast.Entry) else (ast.All(),) * len(reference.shape)


def as_multiple(node: ast.Expr, context: ProgramContext) -> ast.Expr:
    """The reference of which `node` is a scalar multiple."""
    found = leaves(node)
    arrays = [part for part in all_leaves(node) if part.shape and not varies(part)]
    if len(found) != 1 or not is_reference(found[0]) or arrays:
        raise Unsupported
    symbol = sympy.Dummy(real=True)
    if (context.formula(node, anywhere(node), {found[0]: symbol}) / symbol).has(symbol):
        raise Unsupported
    return found[0]


def is_matrix(reference: ast.Expr) -> bool:
    """Whether it is all of theta, or all of one class."""
    subscripts = subscripts_of(reference)
    return len(reference.shape) == 2 and subscripts[-2:] == (ast.All(), ast.All())


def locate(
    context: ProgramContext,
    clause: Clause,
    subscripts: tuple[ast.Subscript, ...],
    coordinates: Coordinates,
    bound: dict[str, Formula] | None = None,
) -> IndexValues:
    """The values of the clause's indices at which these subscripts point to the entry at `coordinates`."""
    indices, free, test = dict(bound or {}), [], ONE
    for subscript, coordinate in zip(subscripts, coordinates):
        if not isinstance(subscript, ast.Position):
            free.append(coordinate)
        if isinstance(subscript, ast.All):
            continue
        if isinstance(subscript, ast.Members):
            value = context.parameter(subscript.partition, coordinate)
        else:
            value = coordinate - subscript.offset
        test *= compare(indices.setdefault(subscript.index, value) if subscript.index else 0, "==", value)
    if any(index.name not in indices for index in clause.indices):
        raise Unsupported
    scope = IndexValues(indices, tuple(free))
    reached = [(indices[index.name], index.size) for index in clause.indices if not index.partition]
    reached += [(position(place, scope), size) for place, size in positions(clause.entries) if place.index]
    for value, size in set(reached):
        offset, _ = value.as_coeff_Add()
        if offset:
            test *= in_range(value, context.size(size)) if offset > 0 else compare(0, "<=", value)
    for condition in clause.conditions:
        test *= compare(
            context.formula(condition.left, scope),
            condition.operator,
            context.formula(condition.right, scope),
        )
    return replace(scope, test=test)


def regional(
    context: ProgramContext,
    build: Callable[[Coordinates], Formula],
    merge: Callable[[Formula, Formula], Formula],
) -> ByDiagonal:
    """A rule for each entry. In a symmetric matrix, `merge` joins the rules for [i, j] and [j, i]."""
    coordinates = context.coordinates
    if not context.mirrored:
        return ByDiagonal.constant(build(coordinates))
    *lead, i, j = coordinates
    both = build((*lead, i, j)), build((*lead, j, i))
    gap = sympy.Dummy(integer=True, positive=True)
    above, below = (
        merge(*(assuming(rule, order) for rule in both)) for order in ({j: i + gap}, {i: j + gap})
    )
    return ByDiagonal(When(compare(i, "<", j), above, below), build((*lead, i, i)))
