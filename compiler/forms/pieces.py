"""The normal form of a set: a Minkowski sum of pieces, each a product over its cells."""

from dataclasses import dataclass, replace

from cse.compiler.extensions import registry
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.symbols import ONE, ByDiagonal, Formula, scaled
from cse.compiler.forms.term_patterns import ALL, Cell
from cse.dsl import program as ast
from cse.dsl.diagnostics import Span


@dataclass(frozen=True)
class Piece:
    cell: Cell

    @property
    def declaration(self) -> registry.Set | None:
        """The registered set that gives this kind of piece its kernel and its invariances."""
        return registry.SETS.get(_DECLARATIONS.get(type(self), ""))

    def times(self, factor: Formula) -> "Piece":
        raise NotImplementedError

    def holds_zero(self, context: ProgramContext, diagonal: bool) -> bool:
        """Whether 0 is provably in every cell, leaving the diagonal aside unless asked."""
        return True


@dataclass(frozen=True)
class Bounded(Piece):
    lower: ByDiagonal
    upper: ByDiagonal

    def times(self, factor: Formula) -> Piece:
        factors = ByDiagonal.constant(factor)
        return replace(self, lower=self.lower.map(scaled, factors), upper=self.upper.map(scaled, factors))

    def holds_zero(self, context: ProgramContext, diagonal: bool) -> bool:
        margins = [-self.lower.off, self.upper.off, *([-self.lower.on, self.upper.on] if diagonal else [])]
        return all(map(context.is_nonnegative, margins))


@dataclass(frozen=True)
class Box(Bounded):
    """An interval for each entry."""


@dataclass(frozen=True)
class SpectralBox(Bounded):
    """An interval for each eigenvalue, or in a rectangular matrix each singular value."""


@dataclass(frozen=True)
class Chain(Bounded):
    """The image of a box under differences of neighbours along `axis`."""

    axis: str


@dataclass(frozen=True)
class Ball(Bounded):
    """A ball of the 1-norm or the 2-norm on each cell, with radius `upper`."""

    order: float

    @property
    def declaration(self) -> registry.Set:
        return registry.SETS["Euclidean balls" if self.order == 2 else "1-norm balls"]

    def holds_zero(self, context: ProgramContext, diagonal: bool) -> bool:
        return True


@dataclass(frozen=True)
class WeightedBall(Bounded):
    """A ball for `z / weights`."""

    order: float
    weights: Formula

    def holds_zero(self, context: ProgramContext, diagonal: bool) -> bool:
        return True


@dataclass(frozen=True)
class Stencil(Bounded):
    """The image of a box under the differences `taps @ window` along `axis`."""

    axis: str
    taps: tuple[Formula, ...]


@dataclass(frozen=True)
class Clique(Bounded):
    """Every pair along `axis` costs `upper` times their distance."""

    axis: str


@dataclass(frozen=True)
class RowDifferences(Piece):
    """Rows i < j cost `weight` times the `order`-norm of their difference; with `graph`, only its edges."""

    weight: Formula
    order: float
    graph: str | None

    def times(self, factor: Formula) -> Piece:
        return replace(self, weight=factor * self.weight)


@dataclass(frozen=True)
class Intersection(Piece):
    """An intersection."""

    parts: tuple[Piece, ...]

    def times(self, factor: Formula) -> Piece:
        return replace(self, parts=tuple(part.times(factor) for part in self.parts))

    def holds_zero(self, context: ProgramContext, diagonal: bool) -> bool:
        return all(part.holds_zero(context, diagonal) for part in self.parts)


@dataclass(frozen=True)
class RegisteredSet(Piece):
    """A registered set, whose traits are taken on trust."""

    name: str
    arguments: tuple[ast.Expr, ...]
    contains_zero: bool
    closed_under_zeroing: bool
    factor: Formula = ONE

    @property
    def declaration(self) -> registry.Set:
        return registry.SETS[self.name]

    def times(self, factor: Formula) -> Piece:
        return replace(self, factor=factor * self.factor)

    def holds_zero(self, context: ProgramContext, diagonal: bool) -> bool:
        return self.contains_zero


@dataclass(frozen=True)
class Opaque(Piece):
    """Convex, but with no projection that the compiler knows."""

    span: Span

    @classmethod
    def at(cls, span: Span, context: ProgramContext) -> "Opaque":
        return cls((ALL,) * len(context.axes), span)

    def times(self, factor: Formula) -> Piece:
        return self

    def holds_zero(self, context: ProgramContext, diagonal: bool) -> bool:
        return False


_DECLARATIONS: dict[type, str] = {
    Box: "a box",
    SpectralBox: "a spectral box",
    WeightedBall: "weighted balls",
    Chain: "flows along chains",
    Clique: "flows between all pairs",
    Stencil: "flows through a stencil",
    Intersection: "an intersection",
}


def is_zeroable(piece: Piece) -> bool:
    """Whether zeroing any entries of a member gives a member."""
    if isinstance(piece, RegisteredSet):
        return piece.closed_under_zeroing
    return piece.declaration is not None and "signs" in piece.declaration.invariant_under
