"""Which values of x let a cell go, where C itself has no test.

A mask passes dual feasibility when putting x in place of z, on the entries that it drops, keeps z in C. The
screen of a set is a set with a cell test, in which such x lie. A set that the masks map into itself has the
screen {0}. The screen of a sum is the sum of the screens, and that of an intersection is their intersection.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import product

import sympy

from cse.compiler.effort import limited_effort
from cse.compiler.extensions import registry
from cse.compiler.forms.degrees import degree
from cse.compiler.forms.pieces import Bounded, Box, Member, Piece, RegisteredSet, SpectralBox
from cse.compiler.forms.scalars import ProgramContext, anywhere, leaves
from cse.compiler.forms.sets import (
    Pieces,
    constraint_piece,
    intersection,
    normal_set,
    or_opaque,
    penalty_piece,
    summed,
)
from cse.compiler.forms.symbols import COORDINATE, INFINITY, ByDiagonal, Formula, Unsupported
from cse.compiler.forms.term_patterns import ALL, SINGLE, Cell, join
from cse.compiler.forms.terms import Clause, Coordinates, is_matrix, is_reference, regional, terms
from cse.compiler.proofs.invariance import FIXED, CellFlips, clause_reason, flip_key
from cse.compiler.proofs.separability import lies_in_one_block
from cse.dsl import program as ast
from cse.dsl.diagnostics import Span
from cse.dsl.limits import MAX_PROOF_STEPS
from cse.dsl.traversal import children, varies
from cse.errors import SpecError


@dataclass(frozen=True)
class Screen:
    """A cell may go when x lies there in the sum of `pieces`, which comes from the nodes in `tested`."""

    pieces: Pieces = ()
    tested: tuple[ast.Node, ...] = ()
    # The terms that no mask raises, the bounds that an entry can leave alone, and what ties blocks together.
    absorbed: tuple[Span, ...] = ()
    flat: tuple[Span, ...] = ()
    ties: tuple[Span, ...] = ()
    is_intersection: bool = False

    def __add__(self, other: "Screen") -> "Screen":
        return Screen(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values())))


def best_screen(context: ProgramContext, masks: registry.Masks) -> tuple[Cell, Screen] | None:
    """The one that tests most of C, on the finest cells that serve."""
    found = []
    with _modest_effort(context):
        for cell in _cells(context, masks):
            if screen := _screen_on(context, masks, cell):
                own = join(*(piece.cell for piece in screen.pieces))
                # Linkage cuts its blocks along the cells that it tests.
                if masks != "rows and columns" or own == cell:
                    found.append((own if masks == "blocks" else cell, screen))
    return max(found, key=lambda pair: len(pair[1].tested), default=None)


def entry_screen(context: ProgramContext) -> Box | None:
    """The intervals in which an entry may go alone, under `signs`."""
    with _modest_effort(context):
        match _screen_on(context, "entries", (SINGLE,) * len(context.axes)):
            case Screen(pieces=(Box() as box,)):
                return box
    return None


@contextmanager
def _modest_effort(context: ProgramContext) -> Iterator[None]:
    """A program is valid with no reduction, so a search that takes long is given up, and not refused."""
    with suppress(SpecError), limited_effort(context.program, MAX_PROOF_STEPS // 4):
        yield


def _screen_on(context: ProgramContext, masks: registry.Masks, cell: Cell) -> Screen | None:
    """For masks that drop whole cells of this kind. None if only x = 0 would pass."""
    screen = _of_set(context, CellFlips.of(context, masks, cell), context.program.support)
    if screen is None or _is_origin(screen):
        return None
    return replace(screen, pieces=summed(context, screen.pieces))


def _cells(context: ProgramContext, masks: registry.Masks) -> list[Cell]:
    """All that a mask can drop, finest first."""
    partitions = {name: kind.shape[0] for name, kind in context.types.items() if kind.kind == "partition"}
    tags = [
        [SINGLE, *(name for name, length in partitions.items() if length == size), ALL]
        for size in context.space.shape
    ]
    cells = [cell for cell in product(*tags) if not context.mirrored or cell[-1] == cell[-2]]
    if masks == "blocks":
        return [cell for cell in cells if cell[-1] != ALL and set(cell[:-2]) <= {ALL}]
    return sorted((cell for cell in cells if set(cell) != {ALL}), key=lambda cell: -cell.count(SINGLE))


def _is_origin(screen: Screen) -> bool:
    return all(isinstance(p, Bounded) and p.lower.off == 0 and p.upper.off == 0 for p in screen.pieces)


def _of_set(context: ProgramContext, flips: CellFlips, node: ast.SetExpr) -> Screen | None:
    match node:
        case ast.Minkowski(parts=parts):
            return _total(_of_set(context, flips, part) for part in parts)
        case ast.Scaled(factor=factor, base=base):
            if not (screen := _of_set(context, flips, base)) or not screen.pieces:
                return screen
            pieces = tuple(piece.times(context.formula(factor)) for piece in screen.pieces)
            return replace(screen, pieces=pieces, tested=(*screen.tested, factor))
        case ast.Dual(penalty=penalty):
            return _total(_of_term(context, flips, t) for t in terms(penalty) if varies(t.body))
        case ast.Parts(parts=named):
            return _meet(context, flips, [(part.span, _of_part(context, flips, part)) for part in named])
        case ast.Polar(constraints=(_, _, *_) as constraints):
            return _total([_of_set(context, flips, _alone(node, each)) for each in constraints])
    if screen := _of_pieces(context, flips, normal_set(context, node), node):
        return screen
    match node:
        case ast.Polar(constraints=(constraint,)):
            return _if_invariant(context, flips, Clause.of(constraint), constraint.operator)
        case ast.Constrained(constraints=(constraint,)):
            return _of_constraint(context, flips, constraint)
        case ast.Constrained(constraints=constraints):
            screens = [(each.span, _of_set(context, flips, _alone(node, each))) for each in constraints]
            return _meet(context, flips, screens)
    return None


def _alone(node: ast.Polar | ast.Constrained, constraint: ast.Constraint) -> ast.SetExpr:
    return replace(node, constraints=(constraint,), span=constraint.span)


def _total(screens: Iterable[Screen | None]) -> Screen | None:
    total = Screen()
    for screen in screens:
        if screen is None:
            return None
        total += screen
    return total


def _meet(
    context: ProgramContext, flips: CellFlips, members: Sequence[tuple[Span, Screen | None]]
) -> Screen | None:
    """Each screen must hold 0, so that they have a point in common."""
    total, drops_diagonal = _total([screen for _, screen in members]), flips.method != "blocks"
    if total is None or not all(piece.holds_zero(context, drops_diagonal) for piece in total.pieces):
        return None
    screens = [screen for _, screen in members if screen]
    if any(map(_is_origin, screens)):
        return Screen(absorbed=tuple(span for span, _ in members), ties=total.ties)
    sums = [summed(context, screen.pieces) for screen in screens]
    if not drops_diagonal:
        sums = [tuple(map(_free_on_the_diagonal, pieces)) for pieces in sums]
    pieces = intersection(context, [each[0] if len(each) == 1 else Member.of(each) for each in sums])
    return replace(total, pieces=pieces, is_intersection=True)


def _free_on_the_diagonal(piece: Piece) -> Piece:
    if not isinstance(piece, Box):
        return piece
    return replace(piece, lower=replace(piece.lower, on=-INFINITY), upper=replace(piece.upper, on=INFINITY))


def _of_part(context: ProgramContext, flips: CellFlips, part: ast.Part) -> Screen | None:
    if not (context.mirrored and part.space.kind == "matrix"):
        return _of_set(context, flips, part.support)
    # Its cells overlap those of its transpose, so only single entries go, each with its mirror image.
    own = context.unmirrored()
    screen = _of_set(own, replace(flips, cell=(SINGLE,) * len(flips.cell)), part.support)
    if screen is None or not screen.pieces:
        return screen
    box, *others = summed(own, screen.pieces)
    if others or not isinstance(box, Box):
        return None

    def mirrored(bound: Formula, merge: Formula) -> ByDiagonal:
        def at(coordinates: Coordinates) -> Formula:
            return bound.xreplace({COORDINATE[axis]: at for axis, at in zip(context.axes, coordinates)})

        return regional(context, at, merge)

    box = Box(box.cell, mirrored(box.lower.off, sympy.Max), mirrored(box.upper.off, sympy.Min))
    return replace(screen, pieces=(box,))


def _of_pieces(context: ProgramContext, flips: CellFlips, pieces: Pieces, node: ast.Node) -> Screen | None:
    def screen(piece: Piece) -> Screen | None:
        if piece.has_cell_test and join(piece.cell, flips.cell) == flips.cell:
            return Screen((piece,), (node,))
        claims = registry.SETS[piece.name].invariant_under if isinstance(piece, RegisteredSet) else ()
        is_pinched = isinstance(piece, SpectralBox) and flips.method != "entries"
        if (
            is_pinched
            or piece.is_closed_under_zeroing()
            or registry.implied(flips, context.space.kind, claims)
        ):
            adds = is_pinched or SINGLE in piece.cell[-2:]
            return Screen(absorbed=(node.span,), ties=() if adds else (node.span,))
        return None

    return _total([screen(piece) for piece in pieces])


def _of_term(context: ProgramContext, flips: CellFlips, term: Clause) -> Screen | None:
    piece = or_opaque(context, term.span, penalty_piece, term)
    screen = _of_pieces(context, flips, (piece,), term.as_sum()) or _if_invariant(context, flips, term, None)
    if screen:
        return screen
    # A mask leaves each of these formulas as it is, or sends it to its least value, 0.
    with suppress(Unsupported):
        if all(
            degree(core.body) and len({flip_key(context, flips, each) for each in leaves(core.body)}) == 1
            for core in _cores(context, term)
        ):
            return Screen(absorbed=(term.span,), ties=() if lies_in_one_block(term) else (term.span,))
    return None


def _of_constraint(context: ProgramContext, flips: CellFlips, constraint: ast.Constraint) -> Screen | None:
    if flips.method == "blocks" and _reads_only_diagonal(context, flips, constraint):
        free = Box((SINGLE,) * len(flips.cell), *map(ByDiagonal.constant, (-INFINITY, INFINITY)))
        return Screen((free,), ties=(constraint.span,))
    flat = _where_flat(context, flips, constraint)
    return flat or _if_invariant(context, flips, Clause.of(constraint), constraint.operator)


def _reads_only_diagonal(context: ProgramContext, flips: CellFlips, node: ast.Node) -> bool:
    match node:
        case ast.Call("diag" | "trace", (inner,)) if is_reference(inner):
            return is_matrix(inner)
        case ast.Unknown() | ast.Entry() if is_reference(node):
            return flip_key(context, flips, node) == FIXED
    return all(_reads_only_diagonal(context, flips, child) for child in children(node))


def _if_invariant(
    context: ProgramContext, flips: CellFlips, clause: Clause, operator: str | None
) -> Screen | None:
    if clause_reason(context, flips, clause, operator) is None:
        return None
    adds = lies_in_one_block(clause) and all(map(degree, leaves(clause.body)))
    return Screen(absorbed=(clause.span,), ties=() if adds else (clause.span,))


def _where_flat(context: ProgramContext, flips: CellFlips, constraint: ast.Constraint) -> Screen | None:
    """An entry may go where its own term of the bounded sum or norm is at its least value, 0."""
    clause = Clause.of(constraint)
    if constraint.operator != "<=" or any(map(is_reference, leaves(clause.body))):
        return None
    try:
        flat = [
            ast.Constraint(
                core.body,
                "<=",
                ast.Number(0.0, span=core.span),
                core.indices,
                core.conditions,
                span=core.span,
            )
            for core in _cores(context, clause)
        ]
        box, *_ = intersection(context, [constraint_piece(context, each) for each in flat])
    except Unsupported:
        return None
    if not isinstance(box, Box) or not box.holds_zero(context, flips.method != "blocks"):
        return None
    # A sum of sums could count the dropped entries, as through the exponential of an inner one.
    is_shallow = all(all(map(is_reference, leaves(_inside(leaf)))) for leaf in leaves(clause.body))
    ties = () if is_shallow and lies_in_one_block(clause) else (clause.span,)
    return Screen((box,), tuple(flat), flat=(clause.span,), ties=ties)


def _cores(context: ProgramContext, clause: Clause, is_inner: bool = False) -> Iterator[Clause]:
    """The nonnegative formulas of entries with which the clause rises, through sums, norms and maxima."""
    body, found = clause.body, leaves(clause.body)
    if all(map(is_reference, found)):
        entries = {leaf: sympy.Dummy(real=True) for leaf in found}
        if not context.is_nonnegative(context.formula(body, anywhere(body), entries)):
            raise Unsupported
        yield clause
        return
    symbols = {leaf: sympy.Dummy(positive=True) for leaf in found}
    formula = context.formula(body, anywhere(body), symbols)
    if is_inner and not context.is_nonnegative(formula):  # the level above took this to be so
        raise Unsupported
    for leaf, symbol in symbols.items():
        inner = replace(clause, body=_inside(leaf))
        if isinstance(leaf, ast.Sum):
            if {index.name for index in leaf.indices} & {index.name for index in clause.indices}:
                raise Unsupported
            indices, conditions = clause.indices + leaf.indices, clause.conditions + leaf.conditions
            inner = replace(inner, indices=indices, conditions=conditions)
        if not context.is_nonnegative(formula.diff(symbol)):
            raise Unsupported
        yield from _cores(context, inner, is_inner=True)


def _inside(leaf: ast.Expr) -> ast.Expr:
    """What a sum, a norm or a maximum rises with."""
    match leaf:
        case ast.Sum(body) | ast.Call(ast.LARGEST, (body,)):
            return body
        case ast.Call("norm" | "sum_squares", (inner, *_)):
            return ast.Call("abs", (inner,), span=inner.span, shape=inner.shape)
    raise Unsupported
