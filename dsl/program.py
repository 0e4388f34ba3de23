"""The typed program: what the checker returns and the compiler reads.

Names are resolved, named sets are inlined, comparison chains are split, and every index is
attached to the sum or constraint that owns it. Nodes compare and hash without their spans.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from cse.dsl.diagnostics import Source, Span

# A number, a name, or the text of a `SizeFormula`.
Size = str | int
Shape = tuple[Size, ...]
# What `max(v)`, `huber`, `logsumexp`, `hypot` and `transpose` become in a `Call`: names no atom can take.
LARGEST = "largest entry"
HUBER = "Huber function"
LOGSUMEXP = "log-sum-exp"
# Entry by entry, the Euclidean norm of the arguments, which are scalars or have the call's shape.
HYPOT = "Euclidean length"
# Of a matrix, or of each matrix of a stack.
TRANSPOSE = "matrix transpose"
# A square R with R'R = S, for a constant S. `quad_form(v, S)` becomes `sum_squares(R @ v)`.
FACTOR = "matrix factor"
# A named array with its last entries repeated, up to the call's shape. A condition keeps indices off them.
PADDED = "padded array"
SPELLINGS = {
    LARGEST: "max",
    HUBER: "huber",
    LOGSUMEXP: "logsumexp",
    HYPOT: "hypot",
    TRANSPOSE: "transpose",
    FACTOR: "factor",
}


@dataclass(frozen=True)
class Node:
    span: Span = field(compare=False, repr=False, kw_only=True)


AnyNode = TypeVar("AnyNode", bound=Node)


@dataclass(frozen=True)
class Expr(Node):
    """A value. An axis cut out by a group index `g` has the size `"size(g)"`."""

    shape: Shape = field(default=(), kw_only=True)


@dataclass(frozen=True)
class Number(Expr):
    value: float


@dataclass(frozen=True)
class Unknown(Expr):
    """With a design, `eta` has the input's shape, and in outputs `intercept` has that of one row of it."""

    name: Literal["theta", "z", "eta", "intercept"]


@dataclass(frozen=True)
class PartValue(Expr):
    """In an output, one of the parts that theta is the sum of."""

    name: str


@dataclass(frozen=True)
class Given(Expr):
    """A parameter, a size or the design; also the input, in an output or with a design or a `loss`.

    With a design, `rows` is the size that counts its rows, which a fit may weight. As a value in a
    condition or a declaration that size is a plain count, and has no `rows`.
    """

    name: str
    rows: Size | None = field(default=None, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class IndexValue(Expr):
    """An index used as a number, as in `for i < j`."""

    name: str


@dataclass(frozen=True)
class GroupSize(Expr):
    """`size(g)`."""

    index: str
    partition: str


@dataclass(frozen=True)
class Negate(Expr):
    operand: Expr


@dataclass(frozen=True)
class Binary(Expr):
    """Except for `@`, the operands have one shape, or one is a scalar.

    In outputs a stack also combines with one matrix, class by class.
    """

    operator: Literal["+", "-", "*", "/", "^", "@"]
    left: Expr
    right: Expr


@dataclass(frozen=True)
class Call(Expr):
    """A function. `norm` always has two arguments; the second is the Number 1, 2 or inf."""

    function: str
    arguments: tuple[Expr, ...]


@dataclass(frozen=True)
class RootOfWeight(Call):
    """The `sqrt` of a square's weight, which the checker took. The weight must be proved not negative."""


@dataclass(frozen=True)
class Position:
    """The subscript `index + offset`, or the fixed position `offset` when there is no index."""

    index: str | None
    offset: int = 0


@dataclass(frozen=True)
class Members:
    """The subscript `g` on an axis that `partition` labels: all entries of that group."""

    index: str
    partition: str


@dataclass(frozen=True)
class All:
    """The subscript `:`."""

    index = None


Subscript = Position | Members | All


@dataclass(frozen=True)
class Entry(Expr):
    """Part of an array, with one subscript for each axis.

    Subscripts move inwards where they can, so `array` is a name, or a formula that mixes entries, like `@`.
    """

    array: Expr
    subscripts: tuple[Subscript, ...]


@dataclass(frozen=True)
class Index:
    """An index over `range(size)`. A group index counts the groups of its `partition`."""

    name: str
    size: Size
    partition: str | None = None


@dataclass(frozen=True)
class Condition(Node):
    """A comparison of scalars that involves neither theta nor z."""

    left: Expr
    operator: Literal["<", "<=", "==", "!=", ">=", ">"]
    right: Expr


@dataclass(frozen=True)
class Sum(Expr):
    """The total over `indices` and over all entries of `body`.

    Index values that fail a condition are skipped. So are those that put a subscript out of range,
    where the subscript belongs to the innermost sum or constraint around it.
    """

    body: Expr
    indices: tuple[Index, ...] = ()
    conditions: tuple[Condition, ...] = ()


@dataclass(frozen=True)
class Constraint(Node):
    """Holds for all values of `indices` and all entries.

    `a >= b` is stored as `b <= a`, and `z[i,i] free` as `z[i,i] <= inf`.
    """

    left: Expr
    operator: Literal["<=", "=="]
    right: Expr
    indices: tuple[Index, ...] = ()
    conditions: tuple[Condition, ...] = ()


@dataclass(frozen=True)
class SetExpr(Node):
    pass


@dataclass(frozen=True)
class Constrained(SetExpr):
    constraints: tuple[Constraint, ...]


@dataclass(frozen=True)
class Minkowski(SetExpr):
    parts: tuple[SetExpr, ...]


@dataclass(frozen=True)
class Scaled(SetExpr):
    factor: Expr
    base: SetExpr


@dataclass(frozen=True)
class Dual(SetExpr):
    penalty: Expr


@dataclass(frozen=True)
class Polar(SetExpr):
    constraints: tuple[Constraint, ...]


@dataclass(frozen=True)
class Slope(SetExpr):
    """The k-th largest size in theta pays the k-th weight.

    In a symmetric matrix the pairs i < j are ranked, both triangles pay, and the diagonal is not penalised.
    """

    weights: Expr


@dataclass(frozen=True)
class LeastWeight(Expr):
    """Of `slope(weights)` in `space`. The normal form makes it, and its code checks all the weights."""

    weights: Expr
    space: Type


@dataclass(frozen=True)
class Registered(SetExpr):
    """A set declared from Python."""

    name: str
    arguments: tuple[Expr, ...]


@dataclass(frozen=True)
class Type:
    """Shapes: vector (n,), symmetric and graph (p, p), matrix (n, d), stack (m, p, p), partition (n,)."""

    kind: Literal["real", "int", "vector", "symmetric", "matrix", "stack", "partition", "graph"]
    shape: Shape = ()
    groups: Size | None = None

    @property
    def is_symmetric(self) -> bool:
        """In its last two axes."""
        return self.kind in ("symmetric", "stack", "graph")

    def __str__(self) -> str:
        """As a program writes it."""
        if self.kind == "stack":
            return f"stack({self.shape[0]}, symmetric({self.shape[1]}))"
        sizes = self.shape[:1] if self.is_symmetric else (*self.shape, *filter(None, [self.groups]))
        return f"{self.kind}({', '.join(map(str, sizes))})" if sizes else self.kind


@dataclass(frozen=True)
class Part(Node):
    """A summand of theta. In `support`, theta and z mean this part, and have its `space`."""

    name: str
    space: Type
    support: SetExpr


@dataclass(frozen=True)
class Parts(SetExpr):
    """Theta is the sum of the parts and each pays its own penalty, so the set is the intersection of theirs.

    Parts have theta's shape. A `matrix` part of a symmetric theta counts as its mean with its transpose.
    """

    parts: tuple[Part, ...]


@dataclass(frozen=True)
class SizeFormula(Node):
    """A size made from named ones. Shapes hold its `text`, and so does a fit's list of sizes."""

    text: str
    value: Expr


@dataclass(frozen=True)
class Statistic:
    name: str
    of_spins: bool = False


@dataclass(frozen=True)
class Bound(Node):
    operator: Literal["<", "<=", ">=", ">"]
    limit: Expr


@dataclass(frozen=True)
class InputStatement(Node):
    """`weighted_by` names a vector parameter that multiplies each class of a stack."""

    name: str
    space: Type
    statistic: Statistic | None = None
    weighted_by: str | None = None


@dataclass(frozen=True)
class DesignStatement(Node):
    """The matrix in `eta = X @ theta + intercept`."""

    name: str
    type: Type
    statistic: Statistic | None = None
    has_intercept: bool = False


@dataclass(frozen=True)
class Parameter(Node):
    """Bounds and defaults are scalars that use sizes and earlier scalar parameters."""

    name: str
    type: Type
    bounds: tuple[Bound, ...] = ()
    default: Expr | None = None
    statistic: Statistic | None = None


@dataclass(frozen=True)
class Generator(Node):
    formula: Expr
    constraints: tuple[Constraint, ...] = ()


@dataclass(frozen=True)
class Symmetry(Node):
    group: str


@dataclass(frozen=True)
class OutputStatement(Node):
    name: str
    value: Expr


@dataclass(frozen=True)
class TypedProgram(Node):
    """One estimator. `sources` holds its own file first, then every file that it imports.

    `space` is the type of theta and z. The objective subtracts the inner product of the input with theta, or
    with eta if there is a design, unless `is_loss`: then `generator` is the whole data term.
    """

    name: str
    description: str
    input: InputStatement
    parameters: tuple[Parameter, ...]
    generator: Generator
    symmetry: Symmetry
    support: SetExpr
    outputs: tuple[OutputStatement, ...]
    sources: tuple[Source, ...] = field(compare=False, repr=False)
    space: Type
    design: DesignStatement | None = None
    is_loss: bool = False
    size_formulas: tuple[SizeFormula, ...] = ()

    @property
    def types(self) -> dict[str, Type]:
        """Those of the parameters, the input and the design, by name."""
        design = {self.design.name: self.design.type} if self.design else {}
        return (
            {each.name: each.type for each in self.parameters} | {self.input.name: self.input.space} | design
        )

    @property
    def mask(self) -> str | None:
        """The parameter that says which cells were observed."""
        return next((p.name for p in self.parameters if p.statistic and p.statistic.name == "observed"), None)

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.support.parts if isinstance(self.support, Parts) else ()

    @property
    def supports(self) -> list[tuple[SetExpr, Type]]:
        """The support or each part's set, with the type that theta and z have in it."""
        return [(part.support, part.space) for part in self.parts] or [(self.support, self.space)]


@dataclass(frozen=True)
class Vocabulary:
    """The names that the compiler and its extensions offer to programs.

    `groups` gives the kinds of space that each acts on. `sets` and `atoms` give argument counts; an
    atom maps an array that depends on theta, then constants, to a scalar.
    """

    groups: Mapping[str, tuple[str, ...]]
    sets: Mapping[str, int] = field(default_factory=dict)
    atoms: Mapping[str, int] = field(default_factory=dict)
