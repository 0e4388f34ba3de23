"""Convexity and monotonicity of a formula in one variable, from its derivatives."""

import math
from collections.abc import Iterator
from itertools import pairwise

import sympy

from cse.compiler.forms.ranges import Range, Ranges, range_of
from cse.compiler.forms.symbols import DECLARED, ZERO, Formula, T, branches, is_kink, kinks_in, value_at

# Past these sizes sympy is not asked, and the claim stays unproved.
MAX_OPERATIONS = 120
MAX_DEGREE = 120
MAX_PIECES = 16


def is_convex(formula: Formula, domain: Range, known: Ranges) -> bool:
    """The second derivative is never negative, and the slope never drops at a kink."""
    pieces = _pieces(formula, domain, known) or _pieces(
        _in_units_of_its_kinks(formula, domain), domain, known
    )
    if not pieces or not all(_never_negative(piece.diff(T, 2), span, known) for span, piece in pieces):
        return False
    for ((_, kink), left), (_, right) in pairwise(pieces):
        before, after = (value_at(side.diff(T), sympy.Rational(kink)) for side in (left, right))
        if (after - before).has(sympy.nan) or range_of(sympy.expand(after - before), known)[0] < 0:
            return False
    return True


def _in_units_of_its_kinks(formula: Formula, domain: Range) -> Formula:
    """Rescale t by the one positive parameter that places the kinks, as in Huber's function."""
    units = {
        symbol for part in formula.atoms(sympy.Abs, sympy.Max, sympy.Min) for symbol in part.free_symbols
    }
    units.discard(T)
    if formula.has(sympy.oo, -sympy.oo):  # expanding could subtract one infinity from another
        return formula
    if len(units) != 1 or not (unit := units.pop()).is_positive or set(domain) - {0, math.inf, -math.inf}:
        return formula
    return formula.xreplace({T: unit * T}).replace(
        is_kink, lambda kink: unit * kink.func(*(sympy.expand(part / unit) for part in kink.args))
    )


def is_increasing(formula: Formula, domain: Range, known: Ranges) -> bool:
    pieces = _pieces(formula, domain, known)
    return bool(pieces) and all(_never_negative(piece.diff(T), span, known) for span, piece in pieces)


def is_zero(formula: Formula) -> bool:
    if formula == 0:
        return True
    if not _is_tractable(formula):
        return False
    return sympy.expand(formula) == 0 or sympy.simplify(formula) == 0 or _flat_and_zero(formula)


def _flat_and_zero(formula: Formula) -> bool:
    """Settles identities among logarithms, such as log(1 + exp(t)) - t - log(1 + exp(-t))."""
    if formula.has(sympy.Abs, sympy.Max, sympy.Min) or value_at(formula, ZERO) != 0:
        return False
    return sympy.cancel(formula.diff(T).rewrite(sympy.exp)) == 0


def _is_tractable(formula: Formula) -> bool:
    return sympy.count_ops(formula) <= MAX_OPERATIONS and _degree(formula) <= MAX_DEGREE


def _degree(formula: Formula) -> float:
    """A bound on how large expanding the formula could get."""
    degrees = [_degree(part) for part in formula.args]
    if formula.is_Pow and formula.exp.is_number:
        return degrees[0] * max(1.0, abs(float(formula.exp))) * (len(formula.base.args) // 2 or 1)
    if formula.func in DECLARED and DECLARED[formula.func].is_exponential:
        return max([*degrees, *(float(max(abs(n.p), n.q)) for n in formula.atoms(sympy.Rational))])
    return sum(degrees) if formula.is_Mul else max(degrees, default=float(not formula.is_number))


def _pieces(formula: Formula, domain: Range, known: Ranges) -> list[tuple[Range, Formula]]:
    """Smooth formulas with no pole inside their ranges, from left to right; empty if they cannot be found."""
    if not _is_tractable(formula):
        return []
    pieces, pending = [], [(domain, formula)]
    while pending:
        span, piece = pending.pop()
        ranges = {**known, T: span}
        kinks = kinks_in(piece)
        if not kinks:
            if any(_may_vanish(base, span, known) for base in _singular_bases(piece, known)):
                return []
            pieces.append((span, piece))
            continue
        first, *others = branches(kinks[0])
        pick = sympy.Min if isinstance(kinks[0], sympy.Min) else sympy.Max
        lead = (first - others[0]) * (-1 if pick is sympy.Min else 1)
        low, high = range_of(lead, ranges)
        if low >= 0 or high <= 0:
            chosen = pick(first if low >= 0 else others[0], *others[1:])
            pending.append((span, piece.xreplace({kinks[0]: chosen})))
            continue
        slope = lead.diff(T)
        root = sympy.nan if slope.has(T) or slope == 0 else -value_at(lead, ZERO) / slope
        if (
            not root.is_Rational
            or not span[0] < float(root) < span[1]
            or len(pieces) + len(pending) > MAX_PIECES
        ):
            return []
        pending += [((float(root), span[1]), piece), ((span[0], float(root)), piece)]
    return pieces


def _singular_bases(formula: Formula, known: Ranges) -> Iterator[Formula]:
    """The parts at whose zeros the formula or its slope may jump."""
    for part in formula.atoms(sympy.Pow, sympy.log):
        is_safe = part.is_Pow and range_of(part.exp, known)[0] >= 0 and _is_smooth_power(part.exp, known)
        if part.args[0].has(T) and not is_safe:
            yield part.args[0]


def _is_smooth_power(exponent: Formula, known: Ranges) -> bool:
    return bool(exponent.is_integer) or range_of(exponent, known)[0] >= 1


def _may_vanish(base: Formula, span: Range, known: Ranges) -> bool:
    """Whether a base might be 0 strictly inside the range."""
    low, high = range_of(base, {**known, T: span})
    if low > 0 or high < 0 or base.is_nonzero:
        return False
    if low < 0 < high:
        return True
    slopes = range_of(base.diff(T), {**known, T: span})
    bends = range_of(base.diff(T, 2), {**known, T: span})
    return slopes[0] < 0 < slopes[1] and not (low >= 0 and bends[1] <= 0)


def _never_negative(formula: Formula, span: Range, known: Ranges) -> bool:
    halves = [(span[0], 0.0), (0.0, span[1])] if span[0] < 0 < span[1] else [span]
    return all(
        any(_sign(form, where, known) == 1 for form, where in _forms(formula, half)) for half in halves
    )


def _forms(formula: Formula, span: Range) -> Iterator[tuple[Formula, Range]]:
    """The same function written in ways whose sign may be easier to see."""
    yield formula, span
    if sympy.count_ops(formula) > 8 * MAX_OPERATIONS:
        return
    yield sympy.factor(formula), span
    grown = sympy.Dummy(positive=True)
    rational = formula.rewrite(sympy.exp).subs(sympy.exp(T), grown)
    if rational.has(grown) and not rational.has(T):
        ends = [math.exp(min(end, 700)) if end < math.inf else end for end in span]
        if span[1] <= 700 or span[1] == math.inf:
            yield sympy.factor(rational).xreplace({grown: T}), (ends[0], ends[1])


def _sign(formula: Formula, span: Range, known: Ranges) -> int | None:
    """1 if never negative, -1 if never positive."""
    low, high = range_of(formula, {**known, T: span})
    if low >= 0 or high <= 0:
        return 1 if low >= 0 else -1
    if formula.is_Mul:
        signs = [_sign(factor, span, known) for factor in formula.args]
        return None if None in signs else math.prod(sign for sign in signs if sign)
    if formula.is_Pow and formula.exp.is_odd:
        return _sign(formula.base, span, known)
    if not formula.is_polynomial(T) or (polynomial := sympy.Poly(formula, T)).domain not in (
        sympy.ZZ,
        sympy.QQ,
    ):
        return None
    ends = [None if math.isinf(end) else sympy.Rational(end) for end in span]
    on_ends = sum(end is not None and polynomial.eval(end) == 0 for end in ends)
    if polynomial.count_roots(*ends) > on_ends:
        return None
    inside = sympy.Rational((max(span[0], min(span[1], 0) - 1) + min(span[1], max(span[0], 0) + 1)) / 2)
    return 1 if polynomial.eval(inside) > 0 else -1
