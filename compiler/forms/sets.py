"""Bring a set into normal form. `dual` and `polar` disappear here; index families are never unrolled."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import sympy

from cse.compiler.extensions import registry
from cse.compiler.forms.cell_sums import ball_of_root, box_and_ball
from cse.compiler.forms.notation import spelled
from cse.compiler.forms.pieces import (
    Ball,
    Bounded,
    Box,
    Chain,
    Clique,
    Intersection,
    Member,
    NormBall,
    Opaque,
    Piece,
    RegisteredSet,
    RowDifferences,
    SortedBall,
    SpectralBox,
    Stencil,
    WeightedBall,
)
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.sublevels import solved
from cse.compiler.forms.symbols import (
    COORDINATE,
    INFINITY,
    NOTHING,
    ONE,
    ZERO,
    ByDiagonal,
    Formula,
    Interval,
    ScalarConstant,
    T,
    Unsupported,
    When,
    assuming,
    by_cases,
    compare,
    mean,
    printable,
)
from cse.compiler.forms.term_patterns import ALL, SINGLE, Cell, TermPattern, join, match_pattern
from cse.compiler.forms.terms import Clause, Coordinates, entry_by_entry, regional, terms
from cse.dsl import program as ast
from cse.dsl.diagnostics import refusal
from cse.dsl.traversal import varies

Pieces = tuple[Piece, ...]


def normal_set(context: ProgramContext, node: ast.SetExpr) -> Pieces:
    return summed(context, _pieces(context, node))


def _pieces(context: ProgramContext, node: ast.SetExpr) -> Iterable[Piece]:
    match node:
        case ast.Minkowski(parts=parts):
            return [piece for part in parts for piece in _pieces(context, part)]
        case ast.Scaled(factor=factor, base=base):
            return [piece.times(context.formula(factor)) for piece in _pieces(context, base)]
        case ast.Constrained(constraints=constraints):
            return intersection(context, [or_opaque(context, c.span, _member, c) for c in constraints])
        case ast.Parts(parts=named):
            return _named_parts(context, named)
        case ast.Dual(penalty=penalty):
            return [
                or_opaque(context, term.span, penalty_piece, term)
                for term in terms(penalty)
                if varies(term.body)
            ]
        case ast.Polar(constraints=constraints):
            return [or_opaque(context, c.span, polar_piece, c) for c in constraints]
        case ast.Slope(weights):
            return _slope(context, weights)
    assert isinstance(node, ast.Registered)
    return [_declared(context, node)]


def _slope(context: ProgramContext, weights: ast.Expr) -> list[Piece]:
    """Every entry pays at least the least weight. That is a box, by which reductions screen."""
    if isinstance(weights, ast.Binary) and weights.operator == "*":
        level, rest = sorted((weights.left, weights.right), key=lambda side: len(side.shape))
        if rest.shape and not level.shape and context.is_nonnegative(factor := context.formula(level)):
            return [piece.times(factor) for piece in _slope(context, rest)]
    ball = SortedBall((ALL,) * len(context.axes), weights, ONE, above_least=not context.program.design)
    if not ball.above_least:
        return [ball]
    least = ast.LeastWeight(weights, context.space, span=weights.span)
    off = ScalarConstant.of(f"min({spelled(weights)})", least, nonnegative=True)
    bound = ByDiagonal(off, ZERO if context.mirrored else off)
    return [Box((SINGLE,) * len(context.axes), bound.map(operator.neg), bound), ball]


def _named_parts(context: ProgramContext, parts: tuple[ast.Part, ...]) -> Pieces:
    members = []
    for part in parts:
        is_matrix = context.mirrored and part.space.kind == "matrix"
        pieces = normal_set(context.within(part.space), part.support)
        if opaque := [piece for piece in pieces if isinstance(piece, Opaque)]:
            return (opaque[0],)
        members.append(Member.of(pieces, part.name, is_matrix))
    return (Intersection(join(*(member.cell for member in members)), tuple(members)),)


def _member(context: ProgramContext, constraint: ast.Constraint) -> Piece:
    """One constraint, as a piece or else as a sum of pieces."""
    with suppress(Unsupported):
        return constraint_piece(context, constraint)
    if not context.mirrored:
        return Member.of(summed(context, box_and_ball(context, constraint)))
    # The columns of a symmetric matrix overlap, but not those of a matrix.
    piece = _member(context.unmirrored(), constraint)
    if isinstance(piece, SpectralBox):  # there it would bound singular values
        raise Unsupported
    return Member.of(piece.pieces if isinstance(piece, Member) else (piece,), is_matrix=True)


def or_opaque(context: ProgramContext, span: ast.Span, convert: Callable[..., Piece], node: object) -> Piece:
    try:
        return convert(context, node)
    except Unsupported:
        return Opaque.at(span, context)


def _bounds(
    context: ProgramContext,
    pattern: TermPattern,
    interval: Callable[[Formula], Interval],
    elsewhere: Interval,
    merges: tuple[Callable[..., Formula], Callable[..., Formula]],
) -> tuple[ByDiagonal, ByDiagonal]:
    def end(side: int) -> ByDiagonal:
        def build(coordinates: Coordinates) -> Formula:
            test, formula = pattern.at(coordinates)
            bound = When(test, interval(formula)[side], elsewhere[side]) if test != 0 else elsewhere[side]
            return printable(bound)

        return regional(context, build, merges[side])

    return end(0), end(1)


def constraint_piece(context: ProgramContext, constraint: ast.Constraint) -> Piece:
    """The points that meet one constraint; entries that it does not mention are free."""
    piece, centre = centred_piece(context, constraint)
    if centre != 0:
        raise Unsupported
    return piece


def centred_piece(context: ProgramContext, constraint: ast.Constraint) -> tuple[Piece, Formula]:
    """The same as a piece and the point to which it is moved."""
    pattern = match_pattern(context, Clause.of(entry_by_entry(context, constraint)))
    lower, upper = _bounds(
        context,
        pattern,
        lambda f: solved(context, f, constraint.operator),
        (-INFINITY, INFINITY),
        (sympy.Max, sympy.Min),
    )
    centre = printable(pattern.centre)
    if pattern.kind == "entry" or (
        pattern.kind == "norm" and (pattern.order, pattern.scales) == (math.inf, 1)
    ):
        return Box((SINGLE,) * len(context.axes), lower, upper), centre
    if pattern.kind == "spectrum":
        return SpectralBox(pattern.cell, lower, upper), centre
    if pattern.kind == "norm" and pattern.order != math.inf:
        return _ball(pattern.cell, upper.map(operator.neg), upper, pattern.order, 1 / pattern.scales), centre
    raise Unsupported


def _ball(cell: Cell, lower: ByDiagonal, upper: ByDiagonal, order: float, weights: Formula) -> Piece:
    if weights in (1, -1):
        return Ball(cell, lower, upper, order)
    return WeightedBall(cell, lower, upper, order, printable(weights))


def penalty_piece(context: ProgramContext, term: Clause) -> Piece:
    """The set whose support function is one sublinear term."""
    try:
        pattern = match_pattern(context, term)
    except Unsupported:
        return ball_of_root(context, term)
    return _from_slopes(context, pattern, lambda f: (-f.xreplace({T: -ONE}), f.xreplace({T: ONE})))


def polar_piece(context: ProgramContext, constraint: ast.Constraint) -> Piece:
    def slopes(formula: Formula) -> Interval:
        lower, upper = solved(context, formula, constraint.operator)
        return slope_past(lower, -INFINITY), slope_past(upper, INFINITY)

    pattern = match_pattern(context, Clause.of(entry_by_entry(context, constraint)))
    if pattern.kind == "stencil":  # its prox keeps a cone's constraints less closely than rounding
        raise Unsupported
    return _from_slopes(context, pattern, slopes)


def slope_past(end: Formula, infinity: Formula) -> Formula:
    """An end of a cone's interval is 0, past which the penalty is infinite, or there is no end."""
    if isinstance(end, When):
        return When(end.args[0], *(slope_past(choice, infinity) for choice in end.args[1:]))
    if end not in (ZERO, infinity):
        raise Unsupported
    return infinity if end == 0 else ZERO


def _from_slopes(
    context: ProgramContext, pattern: TermPattern, slopes: Callable[[Formula], Interval]
) -> Piece:
    """`slopes` gives the penalty's slope to the left and to the right of t = 0."""
    if pattern.kind == "pairs":
        return _pairs(context, pattern, slopes)
    if pattern.centre != 0 or (pattern.order == 1 and pattern.scales != 1):
        raise Unsupported
    lower, upper = _bounds(context, pattern, slopes, (ZERO, ZERO), (mean, mean))
    if pattern.kind == "entry" or (pattern.kind == "norm" and pattern.order == 1):
        return Box((SINGLE,) * len(context.axes), lower, upper)
    if pattern.kind == "spectrum":
        return SpectralBox(pattern.cell, lower, upper)
    if pattern.kind == "chain":
        return Chain(pattern.cell, lower, upper, pattern.axis)
    if pattern.kind == "stencil":
        return Stencil(pattern.cell, lower, upper, pattern.axis, pattern.taps)
    return _ball(pattern.cell, lower, upper, 2.0 if pattern.order == 2 else 1.0, pattern.scales)


def _pairs(context: ProgramContext, pattern: TermPattern, slopes: Callable[[Formula], Interval]) -> Piece:
    """Differences of all pairs along one axis."""
    number = context.axes.index(pattern.axis)
    first, second = (sympy.Symbol(name, integer=True, nonnegative=True) for name in ("first", "second"))
    ordered = {second: first + sympy.Dummy(integer=True, positive=True)}

    def weight(coordinates: Coordinates) -> Formula:
        total = ZERO
        for here, there in ((first, second), (second, first)):
            test, formula = pattern.at((*coordinates[:number], here, *coordinates[number + 1 :], there))
            lower, upper = slopes(formula)
            if lower != -upper or upper.is_infinite:
                raise Unsupported
            total += When(assuming(test, ordered), upper, ZERO)
        return printable(total)

    weights = regional(context, weight, mean)
    if pattern.order == 1 and not weights.off.has(first, second) and not weights.on.has(first, second):
        cell = tuple(ALL if axis == pattern.axis else SINGLE for axis in context.axes)
        return Clique(cell, weights.map(operator.neg), weights, pattern.axis)
    if context.mirrored or pattern.axis != "i" or weights.depends_on("j"):
        raise Unsupported
    formula = weights.off.xreplace({first: COORDINATE["i"], second: COORDINATE["j"]})
    edges = [
        name
        for name, declared in context.types.items()
        if declared.kind == "graph"
        and formula.xreplace({context.parameter(name, COORDINATE["i"], COORDINATE["j"]): ZERO}) == 0
    ]
    return RowDifferences((ALL,) * len(context.axes), formula, pattern.order, next(iter(edges), None))


def _declared(context: ProgramContext, node: ast.Registered) -> Piece:
    declaration = registry.SETS[node.name]
    count = len(context.axes)
    if context.space.kind not in declaration.spaces:
        spaces = " or ".join(declaration.spaces)
        raise refusal(
            node.span, f"'{node.name}' is not a set of this space", f"give the estimator a {spaces} input"
        )
    cells: dict[str, Cell] = {
        "entries": (SINGLE,) * count,
        "fibres": (ALL, SINGLE, SINGLE),
        "rows": (SINGLE, ALL),
    }
    cell = cells.get(declaration.cells, (ALL,) * count)
    if declaration.cells == "groups":
        names = [a.name for a in node.arguments if isinstance(a, ast.Given) and a.name in context.types]
        partitions = [name for name in names if context.types[name].kind == "partition"]
        if not partitions:
            raise refusal(
                node.span, f"the cells of '{node.name}' are groups", "pass it a partition parameter"
            )
        cell = (partitions[0],)
    signed = "signs" in declaration.invariant_under or (
        "orthogonal" in declaration.invariant_under and context.space.kind == "vector"
    )
    return RegisteredSet(cell, node.name, node.arguments, declaration.contains_zero or signed, signed)


def _merged(
    pieces: Iterable[Piece], lower: Callable[..., Formula], upper: Callable[..., Formula]
) -> list[Piece]:
    """Join the pieces that differ only in their bounds, and put all in the order in which they compose."""
    families: dict[object, Piece] = {}
    for number, piece in enumerate(pieces):
        if not isinstance(piece, Bounded):
            families[number] = piece
            continue
        key = replace(piece, lower=NOTHING, upper=NOTHING)
        if isinstance(other := families.get(key), Bounded):
            piece = replace(
                piece, lower=piece.lower.map(lower, other.lower), upper=piece.upper.map(upper, other.upper)
            )
        families[key] = piece

    def rank(piece: Piece) -> tuple[float, ...]:
        coarseness = sum(0 if tag == SINGLE else 2 if tag == ALL else 1 for tag in piece.cell)
        return piece.stage, piece.order if isinstance(piece, NormBall | RowDifferences) else 0, coarseness

    return sorted(families.values(), key=rank)


def summed(context: ProgramContext, pieces: Iterable[Piece]) -> Pieces:
    origin = Box((SINGLE,) * len(context.axes), NOTHING, NOTHING)
    pieces = list(pieces)
    boxes = [piece for piece in pieces if isinstance(piece, Box)]
    merged = _merged(pieces, operator.add, operator.add)
    for summand in boxes if len(boxes) > 1 else ():
        merged = [_empty_with(context, each, summand) if isinstance(each, Box) else each for each in merged]
    return tuple(piece for piece in merged if piece != origin) or (origin,)


def _empty_with(context: ProgramContext, total: Box, summand: Box) -> Box:
    """Adding up bounds can hide that one interval is empty, which makes the whole sum so."""

    def guarded(empty: Formula, bound: Formula, lower: Formula, upper: Formula) -> Formula:
        is_sure = context.is_nonnegative(-lower) and context.is_nonnegative(upper)
        if is_sure or lower == -INFINITY or upper == INFINITY or context.is_nonnegative(upper - lower):
            return bound
        return When(compare(lower, "<=", upper), bound, empty)

    return replace(
        total,
        lower=total.lower.map(partial(guarded, INFINITY), summand.lower, summand.upper),
        upper=total.upper.map(partial(guarded, -INFINITY), summand.lower, summand.upper),
    )


def intersection(context: ProgramContext, pieces: Iterable[Piece]) -> Pieces:
    parts = _merged(pieces, sympy.Max, sympy.Min)
    last = parts[-1]
    if isinstance(last, Opaque) or (len(parts) == 1 and not isinstance(last, Member)):
        return (last,)
    if len(parts) == 1 and isinstance(last, Member) and not last.is_matrix:
        return last.pieces
    if all(isinstance(part, Box | Ball) for part in parts):
        with suppress(Unsupported):
            return _as_summands(context, [part for part in parts if isinstance(part, Bounded)])
    return (Intersection(join(*(part.cell for part in parts)), tuple(parts)),)


def _as_summands(context: ProgramContext, parts: Sequence[Bounded]) -> Pieces:
    """A box and balls that never bind the same entry are a sum.

    A ball is 0 where it does not bind, and the box is 0 where a ball does.
    """
    free = Box((SINGLE,) * len(context.axes), ByDiagonal.constant(-INFINITY), ByDiagonal.constant(INFINITY))
    box, *balls = parts if isinstance(parts[0], Box) else (free, *parts)

    def end(side: int, lower: Formula, upper: Formula, *radii: Formula) -> Formula:
        binding = sum(radius != INFINITY for radius in radii)
        if binding + ((lower, upper) != (-INFINITY, INFINITY)) > 1:
            raise Unsupported
        return ZERO if binding else (lower, upper)[side]

    lower, upper = (
        box.lower.map(partial(by_cases, partial(end, side)), box.upper, *(ball.upper for ball in balls))
        for side in (0, 1)
    )
    summands = [replace(box, lower=lower, upper=upper)]
    for ball in balls:
        radius = ball.upper.map(partial(by_cases, lambda bound: ZERO if bound == INFINITY else bound))
        summands.append(replace(ball, lower=radius.map(operator.neg), upper=radius))
    return summed(context, summands)
