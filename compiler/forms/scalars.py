"""From typed expressions to sympy formulas. No text is parsed on the way."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction

import sympy

from cse.compiler.forms.notation import spelled
from cse.compiler.forms.ranges import ANYTHING, Range, range_of
from cse.compiler.forms.stable import huber
from cse.compiler.forms.symbols import (
    AXES,
    COORDINATE,
    INFINITY,
    ONE,
    ConstantEntry,
    Formula,
    GroupSizeEntry,
    IndexedConstant,
    ParameterEntry,
    RowCount,
    ScalarConstant,
    ScalarParameter,
    Unsupported,
    compare,
    restricted_parts,
)
from cse.dsl import program as ast
from cse.dsl.diagnostics import refusal
from cse.dsl.scalar_functions import SCALAR_FUNCTIONS
from cse.dsl.traversal import free_indices, is_entrywise, operands, varies, walk

_ARITHMETIC: Mapping[str, Callable[..., Formula]] = {
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "/": lambda a, b: a / b,
    # An exact root of a very high order, as in 12^1.23456789, would take millions of digits.
    "^": lambda a, b: a ** (sympy.Float(b, 17) if b.is_Rational and b.q > 1000 else b),
}


def all_leaves(node: ast.Expr) -> list[ast.Expr]:
    """The outermost parts of `node` that are not entrywise arithmetic."""
    return [leaf for part in operands(node) for leaf in all_leaves(part)] if is_entrywise(node) else [node]


def leaves(*nodes: ast.Expr) -> list[ast.Expr]:
    """The distinct leaves that depend on theta or z."""
    return list(dict.fromkeys(part for node in nodes for part in all_leaves(node) if varies(part)))


@dataclass(frozen=True)
class IndexValues:
    """The values of indices, and the coordinates along array values. `test` is 1 where it applies."""

    indices: Mapping[str, Formula] = field(default_factory=dict)
    free: tuple[Formula, ...] = ()
    test: Formula = ONE


def anywhere(node: ast.Node) -> IndexValues:
    """A scope that knows nothing about the indices of `node`."""
    names = {name for part in walk(node) for name in free_indices(part)}
    indices = {name: sympy.Symbol(f"index {name}", integer=True, nonnegative=True) for name in names}
    return IndexValues(indices, tuple(COORDINATE.values()))


class ProgramContext:
    """What the declarations of a program say about its space, sizes and parameters."""

    def __init__(self, program: ast.TypedProgram, response: Range = ANYTHING) -> None:
        """The input's entries are taken to lie in `response`."""
        self.program, self.space, self.response = program, program.space, response
        # Whether entries [i, j] and [j, i] are one unknown.
        self.mirrored = self.space.is_symmetric
        self.types = {parameter.name: parameter.type for parameter in program.parameters}
        self.ranges: dict[Formula, Range] = {}
        self._symbols: dict[str, Formula] = {}
        for parameter in program.parameters:
            self._declare(parameter)
        if program.design or program.is_loss:
            self._declare_data(program.input.name, program.input.space, response)
        if program.design:
            self._declare_data(program.design.name, program.design.type, ANYTHING)

    @property
    def axes(self) -> str:
        return AXES[len(self.space.shape)]

    @property
    def coordinates(self) -> tuple[Formula, ...]:
        return tuple(COORDINATE[axis] for axis in self.axes)

    def within(self, space: ast.Type) -> "ProgramContext":
        """The same declarations, for an unknown in another space: a part of theta, or eta."""
        context = copy.copy(self)
        context.space, context.mirrored = space, space.is_symmetric
        return context

    def unmirrored(self) -> "ProgramContext":
        """For an array of theta's shape that need not be symmetric."""
        context = self.within(replace(self.space, kind="matrix") if self.axes == "ij" else self.space)
        context.mirrored = False
        return context

    def _declare_data(self, name: str, declared: ast.Type, values: Range) -> None:
        signs = {"nonnegative": True} if values[0] >= 0 else {}
        self.types[name], self._symbols[name] = declared, ParameterEntry.named(name, real=True, **signs)
        self.ranges[self._symbols[name]] = values

    def _declare(self, parameter: ast.Parameter) -> None:
        low, high = (0.0, math.inf) if parameter.type.kind in ("graph", "partition") else ANYTHING
        known = {"integer" if parameter.type.kind in ("int", "partition") else "real": True}
        for bound in parameter.bounds:
            least, most = self.range(self.formula(bound.limit))
            low, high = (max(low, least), high) if ">" in bound.operator else (low, min(high, most))
            if bound.operator == ">" and least >= 0:
                known["positive"] = True
            if bound.operator == "<" and most <= 0:
                known["negative"] = True
        signs = {"positive": low > 0, "nonnegative": low >= 0, "negative": high < 0, "nonpositive": high <= 0}
        known |= {name: True for name, holds in signs.items() if holds}
        if low > high or ("positive" in known and high <= 0) or ("negative" in known and low >= 0):
            raise refusal(
                parameter.span, f"no value of '{parameter.name}' meets all its bounds", "loosen a bound"
            )
        declare = ParameterEntry.named if parameter.type.shape else ScalarParameter
        symbol = self._symbols[parameter.name] = declare(parameter.name, **known)
        self.ranges[symbol] = (low, high)

    def range(self, formula: Formula) -> Range:
        return range_of(formula, self.ranges)

    def is_nonnegative(self, formula: Formula) -> bool:
        return bool(formula.is_extended_nonnegative) or self.range(formula)[0] >= 0

    def is_weight(self, node: ast.Expr) -> bool:
        """Whether `node` is a constant that is never negative, whatever its indices."""
        return not varies(node) and self.is_nonnegative(self.formula(node, anywhere(node)))

    def size(self, size: ast.Size) -> Formula:
        if isinstance(size, int):
            return sympy.Integer(size)
        symbol = ScalarParameter(size, integer=True, positive=True)
        self.ranges[symbol] = (1.0, math.inf)
        return symbol

    def parameter(self, name: str, *coordinates: Formula) -> Formula:
        if name not in self.types:
            return self.size(name)
        if not coordinates:
            return self._symbols[name]
        if self.types[name].is_symmetric:
            coordinates = (*coordinates[:-2], *sorted(coordinates[-2:], key=sympy.default_sort_key))
        return self._symbols[name](*coordinates)

    def formula(
        self,
        node: ast.Expr,
        scope: IndexValues | None = None,
        known: Mapping[ast.Expr, Formula] | None = None,
    ) -> Formula:
        """One entry of `node`, with the parts in `known` replaced."""
        scope, known = scope or IndexValues(), known or {}
        if node in known:
            return known[node]
        match node:
            case ast.Number(value=value):
                return INFINITY if math.isinf(value) else sympy.Rational(Fraction(repr(value)))
            case ast.Given(name=name, rows=rows) if name == rows:
                return RowCount(name, positive=True)
            case ast.Given(name=name):
                return self.parameter(name, *_last(scope.free, len(node.shape)))
            case ast.IndexValue(name=name):
                return _index(scope, name)
            case ast.GroupSize(index=index, partition=partition):
                return GroupSizeEntry.named("size", partition=partition, positive=True)(_index(scope, index))
            case ast.Entry(array, subscripts) if not varies(array) and not free_indices(array):
                free = iter(_last(scope.free, len(node.shape)))
                places = [
                    position(s, scope) if isinstance(s, ast.Position) else next(free) for s in subscripts
                ]
                return self.formula(array, IndexValues(free=tuple(places)))
            case ast.Negate(operand=operand):
                return -self.formula(operand, scope, known)
            case ast.Binary(operator=operator, left=left, right=right) if operator != "@":
                values = [self.formula(side, scope, known) for side in (left, right)]
                return self._applied(node, _ARITHMETIC[operator], values)
            case ast.Call(function=function, arguments=arguments) if function in SCALAR_FUNCTIONS:
                values = [self.formula(part, scope, known) for part in arguments]
                if isinstance(node, ast.RootOfWeight) and not self.is_nonnegative(values[0]):
                    cause = "if this is negative, the root of the sum of squares is not convex"
                    raise refusal(node.span, cause, "bound its parameters, as in `param w >= 0`")
                if function == "max" and values[1:] == [-values[0]]:
                    function, values = "abs", values[:1]
                return self._applied(node, getattr(sympy, SCALAR_FUNCTIONS[function].sympy), values)
            case ast.Call(ast.PADDED, (ast.Given(name),)):
                entry = self.formula(node.arguments[0], scope)
                signs = dict.fromkeys(
                    (s for s in ("positive", "nonnegative") if getattr(entry, f"is_{s}")), True
                )
                padded = ConstantEntry.named(name, node=node, real=True, **signs)
                self.ranges[padded] = self.range(entry)
                return padded(*_last(scope.free, len(node.shape)))
            case ast.Call(ast.HUBER, arguments):
                return self._applied(node, huber, [self.formula(part, scope, known) for part in arguments])
            case ast.Call(ast.HYPOT, arguments):
                return self._applied(node, _hypot, [self.formula(part, scope, known) for part in arguments])
        return self._constant(node, scope)

    def _applied(self, node: ast.Expr, rule: Callable[..., Formula], values: list[Formula]) -> Formula:
        """sympy works over the complex numbers, where sqrt(t)^2 is t for every t."""
        if not varies(node):
            return rule(*values)
        try:
            result = rule(*values)
        except ValueError:
            raise refusal(node.span, "this has no real value", "check its logarithms and roots") from None
        parts = [part for value in values for part in restricted_parts(value)]
        if not restricted_parts(result) and not all(map(self.is_nonnegative, parts)):
            fix = "simplify it, and state the bound as a constraint"
            raise refusal(node.span, "a root or logarithm cancels here, which hides a bound", fix)
        return result

    def _constant(self, node: ast.Expr, scope: IndexValues) -> Formula:
        """A value such as `norm(w)`, which the algebra does not look into."""
        if varies(node):
            raise Unsupported
        match node:
            case ast.Sum(entries) | ast.Call(ast.LARGEST, (entries,)):
                nonnegative = self.is_weight(entries)
            case _:
                nonnegative = isinstance(node, ast.Call) and node.function in ("norm", "sum_squares", "sv")
        known = {"real": True, **({"nonnegative": True} if nonnegative else {})}
        if outer := [_index(scope, name) for name in sorted(free_indices(node))]:
            return IndexedConstant.named(spelled(node), node=node, **known)(*outer, *scope.free)
        if node.shape:
            return ConstantEntry.named(spelled(node), node=node, **known)(*_last(scope.free, len(node.shape)))
        return ScalarConstant.of(spelled(node), node, **known)


def _hypot(*sides: Formula) -> Formula:
    return sympy.sqrt(sum(side**2 for side in sides))


def position(subscript: ast.Position, scope: IndexValues) -> Formula:
    return sympy.Integer(subscript.offset) + (_index(scope, subscript.index) if subscript.index else 0)


def in_range(value: Formula, size: Formula) -> Formula:
    return compare(0, "<=", value) * compare(value, "<", size)


def _index(scope: IndexValues, name: str) -> Formula:
    if name not in scope.indices:
        raise Unsupported
    return scope.indices[name]


def _last(free: tuple[Formula, ...], count: int) -> tuple[Formula, ...]:
    if count > len(free):
        raise Unsupported
    return free[len(free) - count :]
