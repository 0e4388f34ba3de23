"""The sympy vocabulary of normal forms: formulas in an entry `t` and its coordinates c, i, j."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import sympy
from sympy.core.function import AppliedUndef

from cse.dsl import program as ast
from cse.dsl.scalar_functions import SCALAR_FUNCTIONS

Formula = Any
Interval = tuple[Formula, Formula]
T = sympy.Symbol("t", real=True)
COORDINATE = {axis: sympy.Symbol(axis, integer=True, nonnegative=True) for axis in "cij"}
AXES = {1: "i", 2: "ij", 3: "cij"}
ZERO, ONE, INFINITY = sympy.S.Zero, sympy.S.One, sympy.oo
# Each test can triple the cases of a formula.
MOST_TESTS = 5
# The language's scalar functions, by their sympy counterparts.
DECLARED = {getattr(sympy, function.sympy): function for function in SCALAR_FUNCTIONS.values()}


class ScalarParameter(sympy.Symbol):
    """A scalar parameter or a size."""


class RowCount(ScalarParameter):
    """The number of a design's rows, used as a value. It counts their weights."""


class ScalarConstant(sympy.Symbol):
    """The value of `node`, such as `norm(w)`, about which the algebra knows only the sign."""

    node: ast.Expr

    @classmethod
    def of(cls, name: str, node: ast.Expr, **assumptions: bool) -> Formula:
        symbol = sympy.Symbol.__xnew__(cls, name, **assumptions)  # sympy's cache goes by the name alone
        symbol.node = node
        return symbol

    def _hashable_content(self) -> tuple[object, ...]:
        return (*super()._hashable_content(), repr(self.node))


class ArrayEntry(AppliedUndef):
    """An entry of an array, at the coordinates that are its arguments. The subclass says which array."""

    @classmethod
    def named(cls, name: str, **facts: object) -> Formula:
        """`facts` are sympy's assumptions, and the attributes of the subclass."""
        return sympy.Function(name, bases=(cls,), **facts)

    def _eval_Abs(self) -> Formula:
        """sympy drops `abs` only where such a function is strictly positive."""
        return self if self.is_nonnegative else -self if self.is_nonpositive else None


class ParameterEntry(ArrayEntry):
    """Of an array parameter."""


class GroupSizeEntry(ArrayEntry):
    """Of the sizes of the groups of `partition`."""

    partition: str


class ConstantEntry(ArrayEntry):
    """Of the value of `node`, such as `B @ w`."""

    node: ast.Expr


class IndexedConstant(ConstantEntry):
    """Of a value that also reads indices, such as `norm(w[g])`. Proofs can use it, but it has no code."""


class RowTotal(sympy.Function):
    """Its argument added over the columns j of row i."""

    is_real = True

    def _eval_is_nonnegative(self) -> bool | None:
        return self.args[0].is_nonnegative or None


class Unsupported(Exception):
    """The expression is outside the normal forms, so it stays opaque."""


class Test(sympy.Function):
    """1 where its argument compares with 0 as `operator` says, else 0."""

    operator = ""
    fact = ""
    is_integer = is_nonnegative = True

    @classmethod
    def eval(cls, difference: Formula) -> Formula:
        known = getattr(difference, cls.fact)
        if known is not None:
            return ONE if known else ZERO
        if cls.operator in ("==", "!=") and difference.could_extract_minus_sign():
            return cls(-difference)
        return None

    @property
    def sides(self) -> tuple[Formula, Formula]:
        """The two formulas that it compares, with no minus signs."""
        difference = self.args[0]
        left = sympy.Add(*(p for p in sympy.Add.make_args(difference) if not p.could_extract_minus_sign()))
        return left, left - difference


class Less(Test):
    operator, fact = "<", "is_extended_negative"


class AtMost(Test):
    operator, fact = "<=", "is_extended_nonpositive"


class Equal(Test):
    operator, fact = "==", "is_zero"


class Unequal(Test):
    operator, fact = "!=", "is_extended_nonzero"


def compare(left: Formula, operator: str, right: Formula) -> Formula:
    if operator in (">", ">="):
        return compare(right, operator.replace(">", "<"), left)
    return {"<": Less, "<=": AtMost, "==": Equal, "!=": Unequal}[operator](left - right)


class When(sympy.Function):
    """`When(test, a, b)` is a where the product of tests is 1, else b. Either may be infinite."""

    is_extended_real = True

    @classmethod
    def eval(cls, test: Formula, chosen: Formula, otherwise: Formula) -> Formula:
        if test == 1 or chosen == otherwise:
            return chosen
        return otherwise if test == 0 else None

    def _eval_derivative(self, variable: Formula) -> Formula:
        return When(self.args[0], *(choice.diff(variable) for choice in self.args[1:]))


def assuming(formula: Formula, substitution: dict[Formula, Formula]) -> Formula:
    """Decide the tests that `substitution` decides, and change nothing else."""

    def decide(test: Formula) -> Formula:
        outcome = test.func(test.args[0].xreplace(substitution))
        return outcome if outcome.is_Integer else test

    return formula.replace(lambda part: isinstance(part, Test), decide)


def by_cases(rule: Callable[..., Formula], *formulas: Formula) -> Formula:
    """`rule` applied to the formulas at each outcome of their tests."""
    tests = sorted(sympy.Tuple(*formulas).atoms(Test), key=sympy.default_sort_key)
    if not tests:
        return rule(*formulas)
    if len(tests) > MOST_TESTS:
        raise Unsupported
    difference = tests[0].args[0]

    def case(sign: Formula) -> Formula:
        signs = {difference: sign, -difference: -sign}
        outcomes = {test: test.func(signs[test.args[0]]) for test in tests if test.args[0] in signs}
        return by_cases(rule, *(formula.xreplace(outcomes) for formula in formulas))

    return When(Unequal(difference), When(Less(difference), case(-ONE), case(ONE)), case(ZERO))


def scaled(bound: Formula, factor: Formula) -> Formula:
    """`bound` times a factor that is not negative. Infinite bounds stay so, even at a factor of 0."""
    if bound.is_infinite:
        return bound
    if isinstance(bound, When):
        return When(bound.args[0], *(scaled(choice, factor) for choice in bound.args[1:]))
    if isinstance(bound, sympy.Min | sympy.Max | sympy.Add) and bound.has(INFINITY, -INFINITY):
        return bound.func(*(scaled(part, factor) for part in bound.args))
    return factor * bound


def printable(formula: Formula) -> Formula:
    """`formula`, unless it holds a constant for which there is no code."""
    if formula.atoms(IndexedConstant):
        raise Unsupported
    return formula


def value_at(formula: Formula, t: Formula) -> Formula:
    """The formula at a point, or NaN if it has no finite real value there."""
    try:
        value = formula.xreplace({T: t})
    except ValueError:  # a maximum of numbers that are not real
        return sympy.nan
    is_unreal = value.has(sympy.nan, sympy.zoo, sympy.I, INFINITY, -INFINITY) or value.is_real is False
    return sympy.nan if is_unreal else value


def is_kink(part: Formula) -> bool:
    return isinstance(part, sympy.Abs | sympy.Max | sympy.Min) and part.has(T)


def kinks_in(formula: Formula) -> list[Formula]:
    """Its absolute values, maxima and minima of t, innermost first."""
    return list(dict.fromkeys(filter(is_kink, sympy.postorder_traversal(formula))))


def is_smooth(formula: Formula) -> bool:
    return not any(map(is_kink, formula.atoms(sympy.Abs, sympy.Max, sympy.Min)))


def branches(kink: Formula) -> tuple[Formula, ...]:
    """The formulas that it is the largest or the least of."""
    return kink.args if len(kink.args) > 1 else (kink.args[0], -kink.args[0])


def restricted_parts(formula: Formula) -> list[Formula]:
    """The arguments of logarithms and fractional powers, which may not be negative."""
    parts = formula.atoms(sympy.log, sympy.Pow)
    return [part.args[0] for part in parts if not (part.is_Pow and part.exp.is_integer)]


def negated(bound: Formula) -> Formula:
    """Minus a bound, with the sign taken inside its choices, so that mirror images compare equal."""
    if isinstance(bound, When):
        return When(bound.args[0], *map(negated, bound.args[1:]))
    if isinstance(bound, sympy.Max | sympy.Min):
        return (sympy.Min if isinstance(bound, sympy.Max) else sympy.Max)(*map(negated, bound.args))
    return -bound


@dataclass(frozen=True)
class ByDiagonal:
    """A formula off the diagonal and one on it. In a space with no mirror they are the same."""

    off: Formula
    on: Formula

    @classmethod
    def constant(cls, formula: Formula) -> "ByDiagonal":
        return cls(formula, formula)

    def __iter__(self) -> Iterator[Formula]:
        return iter((self.off, self.on))

    def map(self, rule: Callable[..., Formula], *others: "ByDiagonal") -> "ByDiagonal":
        return ByDiagonal(*map(rule, self, *others))

    def depends_on(self, axes: str) -> bool:
        return any(part.has(*(COORDINATE[axis] for axis in axes)) for part in self)

    @property
    def is_uniform(self) -> bool:
        """Whether the first formula serves the diagonal too."""
        return self.on in (self.off, self.off.xreplace({COORDINATE["j"]: COORDINATE["i"]}))


NOTHING = ByDiagonal.constant(ZERO)


def mean(first: Formula, second: Formula) -> Formula:
    return first if first == second else scaled(first, sympy.S.Half) + scaled(second, sympy.S.Half)
