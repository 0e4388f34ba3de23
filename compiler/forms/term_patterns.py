"""What a clause is a formula *of*: an entry, the spectrum, a norm, or a difference."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import sympy

from cse.compiler.forms.scalars import IndexValues, ProgramContext, all_leaves, anywhere, leaves
from cse.compiler.forms.symbols import COORDINATE, ONE, ZERO, Formula, T, Unsupported, When, assuming, compare
from cse.compiler.forms.terms import (
    Clause,
    Coordinates,
    as_multiple,
    as_norm,
    is_matrix,
    is_reference,
    locate,
    subscripts_of,
)
from cse.dsl import program as ast

# For each axis of the space: SINGLE, ALL, or the partition whose groups a cell spans.
# The two start with a space, so that no partition has their names.
Cell = tuple[str, ...]
SINGLE, ALL = " one", " all"
# The banded factorisation costs the square of a stencil's width for each entry.
WIDEST_STENCIL = 64


@dataclass(frozen=True)
class TermPattern:
    """`at(coordinates)` gives a test for where the clause applies, and its body as a formula in t.

    For "pairs" there is one more coordinate: the other end of the pair along `axis`. A "norm" is that
    of `scales * (entries - centre)`, and a "stencil" is `taps` times a window of entries.
    """

    kind: Literal["entry", "spectrum", "norm", "chain", "pairs", "stencil"]
    at: Callable[[Coordinates], tuple[Formula, Formula]]
    cell: Cell
    order: float = 1.0
    axis: str = ""
    scales: Formula = ONE
    centre: Formula = ZERO
    taps: tuple[Formula, ...] = ()


def match_pattern(context: ProgramContext, clause: Clause) -> TermPattern:
    found = leaves(clause.body)
    if len(found) > 1 and all(map(is_reference, found)):
        if len(found) == 2:
            with suppress(Unsupported):
                pattern = _difference(
                    context, clause, found, lambda scope, known: context.formula(clause.body, scope, known)
                )
                if pattern.kind == "chain":  # neighbours with unequal coefficients are a stencil
                    pattern.at(context.coordinates)
                return pattern
        return _stencil(context, clause, found)
    if len(found) != 1:
        raise Unsupported
    leaf = found[0]
    if is_reference(leaf):
        return _placed(context, clause, "entry", leaf, lambda scope: {leaf: T}, (SINGLE,) * len(context.axes))
    if isinstance(leaf, ast.Call) and leaf.function == "diag":
        return _diagonal(context, clause, leaf)
    if isinstance(leaf, ast.Call) and leaf.function in ("eig", "sv"):
        return _spectrum(context, clause, leaf)
    if (norm := as_norm(leaf)) is not None and not clause.body.shape:
        return _norm(context, clause, leaf, *norm)
    raise Unsupported


def _placed(
    context: ProgramContext,
    clause: Clause,
    kind: Literal["entry", "spectrum", "norm"],
    reference: ast.Expr,
    known: Callable[[IndexValues], dict[ast.Expr, Formula]],
    cell: Cell,
) -> TermPattern:
    if clause.body.shape and not leaves(clause.body)[0].shape:
        raise Unsupported

    def at(coordinates: Coordinates) -> tuple[Formula, Formula]:
        scope = locate(context, clause, subscripts_of(reference), coordinates)
        return scope.test, context.formula(clause.body, scope, known(scope))

    return TermPattern(kind, at, cell)


def _diagonal(context: ProgramContext, clause: Clause, leaf: ast.Call) -> TermPattern:
    inner = leaves(leaf.arguments[0])
    if len(inner) != 1 or not is_reference(inner[0]) or not is_matrix(inner[0]):
        raise Unsupported

    def at(coordinates: Coordinates) -> tuple[Formula, Formula]:
        scope = locate(context, clause, subscripts_of(inner[0]), coordinates)
        entry = context.formula(leaf.arguments[0], scope, {inner[0]: T})
        test = scope.test * compare(coordinates[-2], "==", coordinates[-1])
        return test, context.formula(clause.body, replace(scope, free=scope.free[:1]), {leaf: entry})

    return TermPattern("entry", at, (SINGLE,) * len(context.axes))


def _spectrum(context: ProgramContext, clause: Clause, leaf: ast.Call) -> TermPattern:
    reference = as_multiple(leaf.arguments[0], context)
    if not is_matrix(reference) or any(part.shape and part != leaf for part in all_leaves(clause.body)):
        raise Unsupported

    def known(scope: IndexValues) -> dict[ast.Expr, Formula]:
        factor = context.formula(leaf.arguments[0], scope, {reference: ONE})
        return {leaf: factor * T if leaf.function == "eig" else sympy.Abs(factor * T)}

    return _placed(context, clause, "spectrum", reference, known, (SINGLE, ALL, ALL)[-len(context.axes) :])


def _norm(
    context: ProgramContext, clause: Clause, leaf: ast.Expr, inner: ast.Expr, order: float, power: int
) -> TermPattern:
    """Here t stands for any number whose size is the norm."""
    found = leaves(inner)
    if (
        len(found) == 2
        and all(map(is_reference, found))
        and not any(part.shape and part not in found for part in all_leaves(inner))
    ):

        def of_difference(scope: IndexValues, known: dict[ast.Expr, Formula]) -> Formula:
            difference = sympy.expand(context.formula(inner, scope, known))
            if (difference / T).has(T):
                raise Unsupported
            return context.formula(clause.body, scope, {leaf: sympy.Abs(difference) ** power})

        pattern = _difference(context, clause, found, of_difference)
        if (
            pattern.kind != "pairs"
            or context.space.kind != "matrix"
            or found[0].shape != context.space.shape[1:]
        ):
            raise Unsupported
        return replace(pattern, order=order, cell=(ALL, ALL))
    if len(found) != 1 or not is_reference(reference := found[0]) or inner.shape != reference.shape:
        raise Unsupported
    cell = cell_of(subscripts_of(reference))
    if context.mirrored and cell[-1] != cell[-2]:  # rows of a symmetric matrix overlap
        raise Unsupported

    try:
        as_multiple(inner, context)
    except Unsupported:
        scales, centre = _affine(context, clause, inner, reference)
        pattern = _placed(context, clause, "norm", reference, lambda _: {leaf: sympy.Abs(T) ** power}, cell)
        return replace(pattern, order=order, scales=scales, centre=centre)

    def known(scope: IndexValues) -> dict[ast.Expr, Formula]:
        return {leaf: sympy.Abs(context.formula(inner, scope, {reference: T})) ** power}

    return replace(_placed(context, clause, "norm", reference, known, cell), order=order)


def _affine(
    context: ProgramContext, clause: Clause, inner: ast.Expr, reference: ast.Expr
) -> tuple[Formula, Formula]:
    """`inner` as `scale * (entry - centre)`. Mirror images in a symmetric matrix must agree."""

    def at(axes: str) -> tuple[Formula, Formula]:
        scope = locate(context, clause, subscripts_of(reference), tuple(COORDINATE[axis] for axis in axes))
        formula = context.formula(inner, scope, {reference: T})
        scale = formula.diff(T)
        if not formula.is_polynomial(T) or scale.has(T) or scale == 0:
            raise Unsupported
        centre = sympy.cancel(-formula.xreplace({T: ZERO}) / scale)
        if not sympy.denom(centre).is_nonzero:
            raise Unsupported
        return When(scope.test, scale, ONE), When(scope.test, centre, ZERO)

    if context.mirrored and at(context.axes) != at(context.axes.replace("ij", "ji")):
        raise Unsupported
    return at(context.axes)


def _stencil(context: ProgramContext, clause: Clause, ends: list[ast.Expr]) -> TermPattern:
    """References at fixed distances along one axis, in one sum with constant coefficients."""
    differing = [
        number for number, column in enumerate(zip(*map(subscripts_of, ends))) if len(set(column)) > 1
    ]
    if len(differing) != 1 or (context.mirrored and context.axes[differing[0]] != "c"):
        raise Unsupported
    places: list[Any] = [subscripts_of(end)[differing[0]] for end in ends]
    if not all(isinstance(p, ast.Position) and p.index and p.index == places[0].index for p in places):
        raise Unsupported
    offsets = {end: place.offset for end, place in zip(ends, places)}
    first, *others = ends = sorted(ends, key=offsets.__getitem__)
    if offsets[ends[-1]] - offsets[first] >= WIDEST_STENCIL:
        raise Unsupported
    symbols = {end: sympy.Dummy(real=True) for end in ends}
    sums = context.formula(clause.body, anywhere(clause.body), symbols).atoms(sympy.Add)
    slopes = [[total.diff(symbol) for symbol in symbols.values()] for total in sorted(sums, key=str)]
    found = next((row for row in slopes if all(slope.is_Rational and slope != 0 for slope in row)), None)
    if found is None:
        raise Unsupported
    taps = {end: slope / found[-1] for end, slope in zip(ends, found)}
    known = {**symbols, first: (T - sum(taps[end] * symbols[end] for end in others)) / taps[first]}

    def at(coordinates: Coordinates) -> tuple[Formula, Formula]:
        scope = locate(context, clause, subscripts_of(first), coordinates)
        formula = context.formula(clause.body, scope, known)
        if formula.has(*symbols.values()):
            raise Unsupported
        return scope.test, formula

    axis, by_offset = context.axes[differing[0]], {offsets[end]: tap for end, tap in taps.items()}
    window = tuple(by_offset.get(offset, ZERO) for offset in range(min(by_offset), max(by_offset) + 1))
    cell = tuple(ALL if name == axis else SINGLE for name in context.axes)
    return TermPattern("stencil", at, cell, axis=axis, taps=window)


def _difference(
    context: ProgramContext,
    clause: Clause,
    ends: list[ast.Expr],
    body: Callable[[IndexValues, dict[ast.Expr, Formula]], Formula],
) -> TermPattern:
    """Two references that differ along one axis; t is the later one minus the earlier."""
    first, second = map(subscripts_of, ends)
    differing = [number for number, (a, b) in enumerate(zip(first, second)) if a != b]
    if len(differing) != 1 or (context.mirrored and context.axes[differing[0]] != "c"):
        raise Unsupported
    number = differing[0]
    here, there = first[number], second[number]
    if not (isinstance(here, ast.Position) and isinstance(there, ast.Position)):
        raise Unsupported
    is_chain = here.index == there.index and abs(here.offset - there.offset) == 1
    if not is_chain and not (here.index and there.index and here.offset == there.offset == 0):
        raise Unsupported
    if here.offset > there.offset:
        ends, first = ends[::-1], second
    axis, base = context.axes[number], sympy.Dummy(real=True)
    # A step's first entry is never the last of its line.
    inside = {context.size(context.space.shape[number]): COORDINATE[axis] + 2 + sympy.Dummy(nonnegative=True)}

    def at(coordinates: Coordinates) -> tuple[Formula, Formula]:
        other = {} if is_chain else {str(there.index): coordinates[-1]}
        scope = locate(context, clause, first, coordinates, other)
        formula = body(scope, {ends[0]: base, ends[1]: base + T})
        formula = formula if not formula.has(base) else sympy.expand(formula, multinomial=False)
        if formula.has(base):
            raise Unsupported
        symbolic = isinstance(context.space.shape[number], str)
        return (assuming(scope.test, inside) if is_chain and symbolic else scope.test), formula

    cell = tuple(ALL if name == axis else SINGLE for name in context.axes)
    return TermPattern("chain" if is_chain else "pairs", at, cell, axis=axis)


def join(*cells: Cell) -> Cell:
    """The smallest cell that is a union of cells of each kind."""
    spans = [set(tags) - {SINGLE} for tags in zip(*cells)]
    return tuple(SINGLE if not tags else tags.pop() if len(tags) == 1 else ALL for tags in spans)


def cell_of(subscripts: tuple[ast.Subscript, ...]) -> Cell:
    return tuple(
        ALL if isinstance(place, ast.All) else place.partition if isinstance(place, ast.Members) else SINGLE
        for place in subscripts
    )
