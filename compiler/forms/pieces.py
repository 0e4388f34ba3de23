"""The normal form of a set: a Minkowski sum of pieces, each a product over its cells.

A kind of piece states here all that the proofs and the emitter know of it. `sets.py` finds it in a program.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar

from cse.compiler.extensions import registry
from cse.compiler.forms.construction import LAYOUT, CellLabels, Construct, ValuesOn
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.symbols import ONE, ByDiagonal, Formula, Interval, ScalarParameter, negated, scaled
from cse.compiler.forms.term_patterns import ALL, Cell, join
from cse.dsl import program as ast
from cse.dsl.diagnostics import Span
from cse.dsl.traversal import array_name, names_read


@dataclass(frozen=True)
class Piece:
    cell: Cell

    # The proxes of a sum are applied in order of this number.
    stage: ClassVar[int]
    # Whether a reduction can test that one cell of x lies in the set.
    has_cell_test: ClassVar[bool] = True

    def times(self, factor: Formula) -> "Piece":
        raise NotImplementedError

    def construct(self, context: ProgramContext) -> Construct:
        raise NotImplementedError

    def holds_zero(self, context: ProgramContext, diagonal: bool) -> bool:
        """Whether 0 is provably in every cell, leaving the diagonal aside unless asked."""
        return True

    def is_closed_under_zeroing(self) -> bool:
        """Whether zeroing any entries of a member gives a member."""
        return False

    def may_follow(self, earlier: "Piece") -> bool:
        """Whether the prox of the sum of the two is that of `earlier` and then that of this piece."""
        return False

    def intervals(self, level: Formula) -> list[Interval] | None:
        """Intervals with which the piece grows, if it depends on `level` through them alone."""
        return None


@dataclass(frozen=True)
class Bounded(Piece):
    lower: ByDiagonal
    upper: ByDiagonal

    @property
    def is_uniform(self) -> bool:
        return self.lower.is_uniform and self.upper.is_uniform

    def times(self, factor: Formula) -> Piece:
        factors = ByDiagonal.constant(factor)
        return replace(self, lower=self.lower.map(scaled, factors), upper=self.upper.map(scaled, factors))

    def holds_zero(self, context: ProgramContext, diagonal: bool) -> bool:
        margins = [-self.lower.off, self.upper.off, *([-self.lower.on, self.upper.on] if diagonal else [])]
        return all(map(context.is_nonnegative, margins))

    def intervals(self, level: Formula) -> list[Interval] | None:
        return list(zip(self.lower, self.upper))


@dataclass(frozen=True)
class Stencil(Bounded):
    """The image of a box under the differences `taps @ window` along `axis`."""

    axis: str
    taps: tuple[Formula, ...]
    stage = 0

    def construct(self, context: ProgramContext) -> Construct:
        return Construct("Stencils", LAYOUT, self.axis, self.taps, self.lower, self.upper)


@dataclass(frozen=True)
class Chain(Bounded):
    """The image of a box under differences of neighbours along `axis`."""

    axis: str
    stage = 10

    def construct(self, context: ProgramContext) -> Construct:
        return Construct("Chains", LAYOUT, self.axis, self.lower, self.upper)


@dataclass(frozen=True)
class Clique(Bounded):
    """Every pair along `axis` costs `upper` times their distance."""

    axis: str
    stage = 20

    def construct(self, context: ProgramContext) -> Construct:
        return Construct("Cliques", LAYOUT, self.axis, self.upper)


@dataclass(frozen=True)
class RowDifferences(Piece):
    """Rows i < j cost `weight` times the `order`-norm of their difference; with `graph`, only its edges."""

    weight: Formula
    order: float
    graph: str | None
    stage, has_cell_test = 30, False

    def times(self, factor: Formula) -> Piece:
        return replace(self, weight=factor * self.weight)

    def construct(self, context: ProgramContext) -> Construct:
        edges = Construct("edges_of", LAYOUT, ScalarParameter(self.graph) if self.graph else 1.0)
        return Construct("Flows", LAYOUT, edges, ValuesOn("edges", self.weight), self.order)

    def intervals(self, level: Formula) -> list[Interval] | None:
        return [(negated(self.weight), self.weight)]


@dataclass(frozen=True)
class RegisteredSet(Piece):
    """A set declared from Python, whose claims are taken on trust."""

    name: str
    arguments: tuple[ast.Expr, ...]
    contains_zero: bool
    ignores_signs: bool
    factor: Formula = ONE
    stage = 40

    def times(self, factor: Formula) -> Piece:
        return replace(self, factor=factor * self.factor)

    def construct(self, context: ProgramContext) -> Construct:
        declared = registry.SETS[self.name]
        kernels = {"support": declared.support, "projection": declared.projection, "prox": declared.prox}
        factor = None if self.factor == 1 else self.factor
        return Construct("DeclaredSet", LAYOUT, self.arguments, factor=factor, **kernels)

    def holds_zero(self, context: ProgramContext, diagonal: bool) -> bool:
        return self.contains_zero

    def is_closed_under_zeroing(self) -> bool:
        return self.ignores_signs


@dataclass(frozen=True)
class Box(Bounded):
    """An interval for each entry."""

    stage = 50

    def construct(self, context: ProgramContext) -> Construct:
        on = ValuesOn("diagonal", self.lower.on), ValuesOn("diagonal", self.upper.on)
        return Construct(
            "Intervals", LAYOUT, self.lower.off, self.upper.off, diagonal=None if self.is_uniform else on
        )

    def may_follow(self, earlier: Piece) -> bool:
        """One interval for a whole line keeps the order of its entries."""
        return isinstance(earlier, Chain | Clique) and not (
            self.lower.depends_on(earlier.axis) or self.upper.depends_on(earlier.axis)
        )


@dataclass(frozen=True)
class SortedBall(Piece):
    """`factor * slope(weights)`. With `above_least`, a box beside it takes the least weight off all."""

    weights: ast.Expr
    factor: Formula
    above_least: bool
    stage, has_cell_test = 55, False

    def times(self, factor: Formula) -> Piece:
        return replace(self, factor=factor * self.factor)

    def construct(self, context: ProgramContext) -> Construct:
        options = {"is_symmetric": context.mirrored or None, "above_least": self.above_least or None}
        name = array_name(self.weights)
        return Construct("SortedL1Ball", LAYOUT, self.weights, name, self.factor, **options)

    def is_closed_under_zeroing(self) -> bool:
        return True

    def may_follow(self, earlier: Piece) -> bool:
        """Its prox keeps signs and zeros, which is all that a box needs."""
        return isinstance(earlier, Box)

    def intervals(self, level: Formula) -> list[Interval] | None:
        return None if level.name in names_read(self.weights) else [(negated(self.factor), self.factor)]


@dataclass(frozen=True)
class NormBall(Bounded):
    """A ball of the 1-norm or the 2-norm on each cell, with radius `upper`."""

    order: float

    def holds_zero(self, context: ProgramContext, diagonal: bool) -> bool:
        return True

    def is_closed_under_zeroing(self) -> bool:
        return True

    def may_follow(self, earlier: Piece) -> bool:
        """Shrinking keeps signs, which is all that a box needs."""
        return isinstance(earlier, Box)


@dataclass(frozen=True)
class WeightedBall(NormBall):
    """A ball for `z / weights`."""

    weights: Formula
    stage = 60

    def construct(self, context: ProgramContext) -> Construct:
        return Construct(
            "WeightedBalls", CellLabels(self.cell), self.upper, self.weights, order=int(self.order)
        )

    def intervals(self, level: Formula) -> list[Interval] | None:
        return None if self.weights.has(level) else super().intervals(level)


@dataclass(frozen=True)
class Ball(NormBall):
    stage = 70

    def construct(self, context: ProgramContext) -> Construct:
        name = "EuclideanBalls" if self.order == 2 else "CrossPolytopes"
        return Construct(name, CellLabels(self.cell), self.upper)

    def may_follow(self, earlier: Piece) -> bool:
        """A Euclidean ball keeps the direction of each cell, and so of all cells within it."""
        is_nested = join(earlier.cell, self.cell) == self.cell
        keeps_direction = (
            self.order == 2 and is_nested and not isinstance(earlier, Intersection | Member | RowDifferences)
        )
        return keeps_direction or super().may_follow(earlier)


@dataclass(frozen=True)
class SpectralBox(Bounded):
    """An interval for each eigenvalue, or in a rectangular matrix each singular value."""

    stage, has_cell_test = 80, False

    def construct(self, context: ProgramContext) -> Construct:
        bounds = ValuesOn("spectrum", self.lower.off), ValuesOn("spectrum", self.upper.off)
        return Construct("SpectralIntervals", LAYOUT, *bounds, singular=not context.mirrored)


@dataclass(frozen=True)
class Member(Piece):
    """The sum of `pieces`, as one set of an intersection. With a `name` it is the set of a part of theta.

    With `is_matrix`, the pieces are sets of matrices that need not be symmetric, and this is their
    symmetric members. Its share of theta is the mean of such a matrix and its transpose.
    """

    pieces: tuple[Piece, ...]
    name: str | None = None
    is_matrix: bool = False
    stage = 85

    @classmethod
    def of(cls, pieces: tuple[Piece, ...], name: str | None = None, is_matrix: bool = False) -> "Member":
        cell = join(*(piece.cell for piece in pieces))
        # Mirror images tie a cell to its transpose, and so rows to columns.
        return cls((*cell[:-2], ALL, ALL) if is_matrix else cell, pieces, name, is_matrix)

    @property
    def has_cell_test(self) -> bool:  # type: ignore[override]
        return not self.is_matrix and all(piece.has_cell_test for piece in self.pieces)

    def own(self, context: ProgramContext) -> ProgramContext:
        """The context of its pieces."""
        return context.unmirrored() if self.is_matrix else context

    def times(self, factor: Formula) -> Piece:
        return replace(self, pieces=tuple(piece.times(factor) for piece in self.pieces))

    def construct(self, context: ProgramContext) -> Construct:
        total, *others = (piece.construct(self.own(context)) for piece in self.pieces)
        if others:
            total = Construct("MinkowskiSum", total, *others, composes=composes(self.pieces) or None)
        return Construct("MatrixSet", LAYOUT, total) if self.is_matrix else total

    def holds_zero(self, context: ProgramContext, diagonal: bool) -> bool:
        return all(piece.holds_zero(self.own(context), diagonal) for piece in self.pieces)


@dataclass(frozen=True)
class Intersection(Piece):
    """Theta is a sum with one term for each of `parts`. The parts of a program are all named `Member`s."""

    parts: tuple[Piece, ...]
    stage = 90

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(part.name for part in self.parts if isinstance(part, Member) and part.name)

    @property
    def has_cell_test(self) -> bool:  # type: ignore[override]
        return all(part.has_cell_test for part in self.parts)

    def times(self, factor: Formula) -> Piece:
        return replace(self, parts=tuple(part.times(factor) for part in self.parts))

    def construct(self, context: ProgramContext) -> Construct:
        members = (part.construct(context) for part in self.parts)
        return Construct("SetIntersection", *members, names=self.names or None)

    def holds_zero(self, context: ProgramContext, diagonal: bool) -> bool:
        return all(part.holds_zero(context, diagonal) for part in self.parts)


@dataclass(frozen=True)
class Opaque(Piece):
    """Convex, but with no projection that the compiler knows."""

    span: Span
    stage, has_cell_test = 100, False

    @classmethod
    def at(cls, span: Span, context: ProgramContext) -> "Opaque":
        return cls((ALL,) * len(context.axes), span)

    def times(self, factor: Formula) -> Piece:
        return self

    def holds_zero(self, context: ProgramContext, diagonal: bool) -> bool:
        return False


def composes(pieces: tuple[Piece, ...]) -> bool:
    """Whether the prox of the sum is each piece's prox in turn."""
    return all(later.may_follow(earlier) for k, later in enumerate(pieces) for earlier in pieces[:k])


def kinds(pieces: Iterable[Piece]) -> list[type[Piece]]:
    return [type(piece) for piece in pieces]
