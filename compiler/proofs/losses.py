"""What the regression solver must know of a loss: that it is smooth, how much it bends, and its slopes."""

import itertools
from dataclasses import dataclass
from typing import Literal

import sympy

from cse.compiler.forms.losses import RowLoss, RowTerm, response_entry
from cse.compiler.forms.ranges import range_of
from cse.compiler.forms.scalars import ProgramContext
from cse.compiler.forms.stable import clip, derivative, huber, second_derivative
from cse.compiler.forms.symbols import (
    COORDINATE,
    INFINITY,
    ZERO,
    ArrayEntry,
    Formula,
    ScalarParameter,
    T,
    When,
    branches,
    kinks_in,
    value_at,
)
from cse.compiler.proofs import calculus

# Each kink doubles the work of the proof.
MAX_KINKS = 4
# A sum of products, in which each factor stands for its largest value over the rows and columns.
CurvatureBound = tuple[tuple[Formula, ...], ...]


@dataclass(frozen=True)
class ResponseRange:
    """Bounds on each entry of the response, or on the total or the norm of each row."""

    of: Literal["entries", "totals", "norms"]
    lower: Formula
    upper: Formula


def is_smooth_loss(context: ProgramContext, loss: RowLoss) -> bool:
    """Whether it has a continuous slope and a finite curvature at every eta. The curvature may jump."""
    if not is_differentiable(context, loss.entry):
        return False
    if (row := loss.row) is None:
        return True
    if row.kind == "root":
        is_level = value_at(derivative(row.outer), ZERO) == 0
        return is_level and is_differentiable(context, row.outer, nonnegative=True)
    signs = {"positive": row.inner.is_positive, "nonnegative": context.is_nonnegative(row.inner)}
    known = {name: True for name, holds in signs.items() if holds and row.kind == "sum"}
    return is_differentiable(context, row.inner) and is_differentiable(context, row.outer, **known)


def is_differentiable(context: ProgramContext, formula: Formula, **signs: bool) -> bool:
    """`signs` is what is known of t."""
    t = sympy.Dummy(real=True, **signs)
    for part in formula.atoms(sympy.Pow, sympy.log):
        if part.has(T) and not _is_regular(context, part, part.args[0].xreplace({T: t})):
            return False
    if not all(context.is_nonnegative(part.args[1]) for part in formula.atoms(huber)):
        return False
    return len(kinks_in(formula)) <= MAX_KINKS and _slopes_meet(formula)


def _is_regular(context: ProgramContext, part: Formula, base: Formula) -> bool:
    """Whether a power or a logarithm stays clear of the points where it or its curvature has no value."""
    if base.is_positive or context.range(base)[0] > 0:
        return True
    if not part.is_Pow:
        return False
    if part.exp.is_integer and part.exp.is_nonnegative:
        return True
    return context.is_nonnegative(base) and context.range(part.exp)[0] >= 2


def _slopes_meet(formula: Formula) -> bool:
    """By induction: each side of a kink is smooth, and their slopes agree where the sides meet."""
    kinks = kinks_in(formula)
    if all(_is_flat_at(formula, kink) for kink in kinks):
        return True
    first, *others = branches(kinks[0])
    second = others[0] if len(others) == 1 else kinks[0].func(*others)
    sides = [formula.xreplace({kinks[0]: side}) for side in (first, second)]
    rate = (first - second).diff(T)
    if rate.has(T) or rate == 0:
        return False
    meeting = -value_at(first - second, ZERO) / rate
    jump = value_at(derivative(sides[0]) - derivative(sides[1]), meeting)
    return calculus.is_zero(jump) and all(map(_slopes_meet, sides))


def _is_flat_at(formula: Formula, kink: Formula) -> bool:
    """Whether the formula is level in the kink's value at the corner, like the square of a hinge."""
    corners = [ZERO] if isinstance(kink, sympy.Abs) else [side for side in kink.args if not side.has(T)]
    if not corners or len(kink.args) > 2:
        return False
    value = sympy.Dummy(real=True)
    slope = sympy.powsimp(formula.xreplace({kink: value}).diff(value), combine="exp")
    # A power of a kink is known to have an exponent of at least 2.
    vanishing = {p: ZERO for p in slope.atoms(sympy.Pow) if p.base == value and corners[0] == 0}
    return not any(p.exp.is_nonpositive for p in vanishing) and (
        slope.xreplace(vanishing).xreplace({value: corners[0]}) == 0
    )


def bends_upwards(context: ProgramContext, formula: Formula) -> bool:
    """Convexity from the curvature of the stable form."""
    bend = second_derivative(formula)
    return is_differentiable(context, formula) and (
        context.is_nonnegative(bend) or context.is_nonnegative(sympy.factor_terms(bend))
    )


def bends_downwards_somewhere(context: ProgramContext, formula: Formula) -> bool:
    """Looks for a counterexample at a few points, with all coefficients alike."""
    bend = second_derivative(formula)
    coefficients = bend.atoms(ArrayEntry, ScalarParameter)
    for guess, t in itertools.product((-1.0, 0.25, 1.0), (-3.0, -1.0, 1.0, 3.0)):
        ranges = {each.func if each.args else each: context.range(each) for each in coefficients}
        point = {
            key: (guess, guess) if low < guess < high else (low, high) for key, (low, high) in ranges.items()
        }
        if range_of(bend, {**point, T: (t, t)})[1] < -1e-9:
            return True
    return False


def curvature_bound(context: ProgramContext, loss: RowLoss) -> CurvatureBound | None:
    """No eigenvalue of a row's Hessian is larger, at any eta."""

    def bend(formula: Formula) -> Formula:
        return _upper(context, second_derivative(formula))

    products: list[tuple[Formula, ...]] = [(bend(loss.entry),)]
    if (row := loss.row) and row.kind == "root":
        products.append((bend(row.inner) / 2, bend(row.outer)))
    elif row and row.kind == "logsumexp" and not (rate := derivative(row.inner)).has(T):
        # diag(p) - p p' has no eigenvalue above 1/2, and p p' none above 1.
        products.append((rate**2, _size(context, derivative(row.outer)) / 2 + bend(row.outer)))
    elif row:
        return None
    if any(factor.has(INFINITY, sympy.nan, sympy.zoo) for product in products for factor in product):
        return None
    return tuple(product for product in products if ZERO not in product)


def _upper(context: ProgramContext, formula: Formula) -> Formula:
    """A formula without t that is never below this one, nor below 0."""
    if formula.is_Add and formula.has(T):
        return sympy.Add(*(_upper(context, part) for part in formula.args))
    # sympy does not see that (a - t) (t - a) is minus a square.
    factors = sympy.Mul.make_args(formula)
    flips = [part.is_Add and part.could_extract_minus_sign() for part in factors]
    aligned = sympy.Mul(*(-part if flip else part for part, flip in zip(factors, flips)))
    if context.is_nonnegative(aligned if sum(flips) % 2 else -aligned):
        return ZERO
    factor, rest = formula.as_independent(T, as_Add=False)
    if rest.is_Add and context.is_nonnegative(factor):
        return factor * _upper(context, rest)
    return _size(context, formula)


def _size(context: ProgramContext, formula: Formula) -> Formula:
    """A formula without t that is never below the size of this one."""
    if not formula.has(T):
        return formula if context.is_nonnegative(formula) else sympy.Abs(formula)
    if formula.is_Add or formula.is_Mul:
        return formula.func(*(_size(context, part) for part in formula.args))
    if isinstance(formula, When):
        return sympy.Max(*(_size(context, part) for part in formula.args[1:]))
    if isinstance(formula, clip):
        return formula.args[1]
    if formula.is_Pow and formula.exp.is_positive and not formula.exp.has(T):
        return _size(context, formula.base) ** formula.exp
    if formula.is_Pow and formula.exp.is_negative and not formula.exp.has(T):
        floor, rest = formula.base.as_independent(T, as_Add=True)
        if floor.is_positive and context.is_nonnegative(rest):
            return floor**formula.exp
    largest = max(map(abs, context.range(formula)))
    return INFINITY if largest == INFINITY else sympy.Rational(largest)


def response_ranges(context: ProgramContext, loss: RowLoss) -> tuple[ResponseRange, ...]:
    """The closed range of the slope of A, where the loss is a multiple of `A(eta) - y * eta`."""
    y = sympy.Dummy(real=True)
    slope = derivative(loss.entry).xreplace({response_entry(context): y})
    factor = -slope.diff(y)
    if factor == 0 or factor.has(T, y) or not context.is_nonnegative(factor):
        return ()
    slope = sympy.expand_mul(slope.xreplace({y: ZERO}) / factor, deep=False)
    ranges = [ResponseRange("entries", *_ends(slope))]
    if loss.row:
        is_plain = slope == 0 and not sympy.Tuple(loss.row.inner, loss.row.outer).has(
            response_entry(context).func
        )
        ranges = _row_ranges(loss.row, factor) if is_plain else []
    return tuple(each for each in ranges if (each.lower, each.upper) != (-INFINITY, INFINITY))


def _row_ranges(row: RowTerm, factor: Formula) -> list[ResponseRange]:
    rate = derivative(row.inner)
    if row.kind == "root":
        rate = sympy.sqrt(rate / (2 * T))
    if row.kind == "sum" or not rate.is_positive or (rate / factor).has(T, COORDINATE["j"]):
        return []
    lower, upper = _ends(derivative(row.outer) * rate / factor)
    if row.kind == "root":
        return [ResponseRange("norms", -INFINITY, upper)]
    return [ResponseRange("entries", ZERO, INFINITY), ResponseRange("totals", lower, upper)]


def _ends(slope: Formula) -> tuple[Formula, Formula]:
    """The limits of an increasing formula. One that is not found counts as infinite."""
    return _limit(slope, -INFINITY), _limit(slope, INFINITY)


def _limit(slope: Formula, end: Formula) -> Formula:
    # A finite shift does not change where t ends up.
    shifts = [
        part for part in slope.atoms(sympy.Add) if (rate := part.diff(T)).is_nonzero and not rate.has(T)
    ]
    far = {part: end * sympy.sign(part.diff(T)) for part in shifts}
    try:
        value = slope.xreplace({**far, T: end})
    except ValueError:
        return end
    is_algebraic = all(isinstance(part, ArrayEntry) for part in slope.atoms(sympy.Function))
    if value.has(sympy.nan) and is_algebraic and not slope.is_polynomial(T) and not slope.atoms(ArrayEntry):
        try:
            value = sympy.limit(slope, T, end)
        except (NotImplementedError, ValueError):
            return end
    return end if value.has(T, sympy.nan, sympy.zoo, INFINITY, -INFINITY, sympy.I) else value
