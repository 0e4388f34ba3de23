"""Entrywise functions, and the convex compositions of them that cvxpy's rules would refuse.

A composition is recognised from the atoms of its argument, not from its spelling: the logarithm of any
positive combination of exponentials is a log-sum-exp, and the root of one of squares is a norm.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse, special

from cse.compiler.conic import no_form
from cse.compiler.conic.values import (
    CONCAVE,
    CONVEX,
    EITHER,
    ConicAtom,
    Leaf,
    Value,
    checked,
    constant,
    entries_of,
    joined,
)
from cse.dsl.diagnostics import Span

# For each function: its numbers, its cvxpy atom, and the curvature that its argument must have.
ENTRYWISE: dict[str, tuple[Callable[..., Any], Callable[..., Any], int]] = {
    "abs": (np.abs, cp.abs, EITHER),
    "entropy": (special.entr, cp.entr, EITHER),
    "exp": (np.exp, cp.exp, CONVEX),
    "log": (np.log, cp.log, CONCAVE),
    "positive": (lambda t: np.maximum(t, 0), cp.pos, CONVEX),
}
ROUNDING = 1e-12
LARGE = 30.0


@dataclass(eq=False)
class Applied(ConicAtom):
    """A function of each entry of a vector, or of each row of a matrix."""

    function: str
    argument: Value
    span: Span
    exponent: float = 1.0

    def __post_init__(self) -> None:
        self.size = self.argument.shape[0]

    @property
    def is_even(self) -> bool:
        """Whether this is `abs(argument) ^ exponent`, with no restriction on the sign."""
        return self.function == "abs" or (
            self.function == "power" and self.exponent > 0 and self.exponent % 2 == 0
        )

    @property
    def is_odd(self) -> bool:
        return self.function == "power" and self.exponent > 0 and self.exponent % 2 == 1

    @property
    def _is_ratio(self) -> bool:
        """Whether second-order cones give the power exactly. For any other, cvxpy must use power cones."""
        ratio = Fraction(self.exponent).limit_denominator(32)
        return abs(ratio) <= 16 and abs(ratio - self.exponent) <= 2 * np.spacing(abs(self.exponent))

    def combine(self, weights: sparse.csr_array, curvature: int) -> cp.Expression:
        used = np.unique(weights.indices)
        argument = self.argument[used]
        if self.function in ENTRYWISE:
            _, atom, needs = ENTRYWISE[self.function]
            expression = atom(argument.expression(needs))
        elif self.function == "power":
            expression = self._power(argument, concave=curvature * weights.sum() < 0)
        elif self.function == "norm":
            expression = self._norms(_with_known_signs(argument, self.span).shaped())
        else:
            rowwise = {"max": cp.max, "log_sum_exp": cp.log_sum_exp}[self.function]
            expression = rowwise(argument.shaped(CONVEX), axis=1)
        return checked(weights[:, used] @ expression, curvature, self.span)

    def _power(self, base: Value, concave: bool) -> cp.Expression:
        if self.exponent % 2 == 1 and concave:
            # An odd power is concave only on negative numbers, so that is where a convex program keeps it.
            return -self._power(-base, concave=False)
        if self.is_odd and not _never_below_zero(base):  # cvxpy would add that bound unasked
            raise no_form(self.span, "bound the base of an odd power, or write `abs(t)^3` or `max(t, 0)^3`")
        argument = base.expression(CONCAVE if self.exponent < 1 else EITHER)
        if self.is_even and self.exponent != 2:
            argument = cp.abs(argument)
        # A power's cones compare its base with 1, so a large base would cost the solver its accuracy.
        if self.exponent != 2 and (unit := _data_size(base)) > LARGE:
            return cp.power(argument / unit, self.exponent, approx=self._is_ratio) * unit**self.exponent
        return cp.power(argument, self.exponent, approx=self._is_ratio)

    def _norms(self, rows: cp.Expression) -> cp.Expression:
        if self.exponent == 2:
            return cp.norm(rows, 2, axis=1)
        return cp.hstack(
            [cp.pnorm(rows[row], self.exponent, approx=self._is_ratio) for row in range(rows.shape[0])]
        )


def _data_size(value: Value) -> float:
    """The typical size of the constants in `value`, also within functions that keep their unit."""
    sizes = [float(np.abs(value.offset).mean())]
    for atom, weights in value.terms.items():
        if isinstance(atom, Applied) and atom.function in ("abs", "positive", "norm", "max"):
            sizes.append(_data_size(atom.argument) * float(abs(weights).sum()) / value.size)
    return max(sizes)


def _with_known_signs(value: Value, span: Span) -> Value:
    """cvxpy has one sign for a whole array. Beside convex sizes, affine entries must be sizes too."""
    if value.is_affine:
        return value
    curved = Value(value.offset, {atom: w for atom, w in value.terms.items() if not isinstance(atom, Leaf)})
    is_affine = curved.counts.reshape(value.shape) == 0
    return entrywise("abs", value * is_affine, span) + value * ~is_affine


def _never_below_zero(value: Value) -> bool:
    least = value.offset.ravel()
    for atom, weights in value.terms.items():
        low, high = np.full(atom.size, -np.inf), np.full(atom.size, np.inf)
        if isinstance(atom, Leaf):
            low, high = atom.lower, atom.upper
        elif isinstance(atom, Applied) and atom.function in ("abs", "exp", "positive", "norm", "power"):
            low = low if atom.is_odd else np.zeros(atom.size)
        found = weights.tocoo()
        ends = found.data * np.where(found.data > 0, low[found.col], high[found.col])
        least = least + np.bincount(found.row, ends, value.size)
    return bool((least >= -ROUNDING).all())


def entrywise(function: str, value: Value, span: Span, exponent: float = 1.0) -> Value:
    powers = _positive_combination(value, "power") if function in ("abs", "positive") else []
    if len(powers) == 1 and powers[0].is_odd and value.counts.max() == 1 and not value.offset.any():
        # These functions commute with an odd power, which is convex only when it comes last.
        (inner,) = powers
        raised = power(entrywise(function, inner.argument, span), inner.exponent, span)
        return raised.mapped_by(value.terms[inner]).reshape(*value.shape)
    live = value.counts > 0
    numbers = value.offset**exponent if function == "power" else ENTRYWISE[function][0](value.offset)
    if not live.any():
        return constant(numbers)
    atom = Applied(function, value.take(np.flatnonzero(live)), span, exponent)
    columns = np.where(live, np.cumsum(live) - 1, -1).reshape(value.shape)
    return entries_of(atom, columns) + np.where(columns < 0, numbers, 0.0)


def row_maxima(rows: Value, span: Span) -> Value:
    rows = rows.reshape(rows.shape[0], -1)
    if not rows.terms:
        return constant(rows.offset.max(axis=1))
    return entries_of(Applied("max", rows, span))


def row_log_sum_exp(rows: Value, span: Span) -> Value:
    rows = rows.reshape(rows.shape[0], -1)
    if not rows.terms:
        return constant(special.logsumexp(rows.offset, axis=1))
    return entries_of(Applied("log_sum_exp", rows, span))


def maximum(left: Value, right: Value, span: Span) -> Value:
    if not left.terms:
        left, right = right, left
    if not left.terms:
        return constant(np.maximum(left.offset, right.offset))
    if not right.terms:
        binds = right.offset > -np.inf
        floor = np.where(binds, right.offset, 0.0)
        return entrywise("positive", (left - floor) * binds, span) + floor + left * ~binds
    shape = np.broadcast_shapes(left.shape, right.shape)
    pairs = joined([left.spread(shape), right.spread(shape)]).reshape(2, -1).transposed()
    return row_maxima(pairs, span).reshape(*shape)


def _positive_combination(value: Value, function: str) -> list[Applied]:
    """The atoms of `value` if it is a non-negative combination of 1 and of this function; else none."""
    atoms = [atom for atom in value.terms if isinstance(atom, Applied) and atom.function == function]
    if len(atoms) < len(value.terms) or (value.offset < 0).any():
        return []
    if any(value.terms[atom].data.min() < 0 for atom in atoms):
        return []
    return atoms if len({atom.exponent for atom in atoms}) == 1 else []


def _over_summands(
    value: Value,
    atoms: list[Applied],
    function: str,
    span: Span,
    absorb: Callable[[Value, np.ndarray], Value],
    unit: float,
) -> Value:
    """Apply a function of rows to the summands of each entry. Constant entries become zero.

    `absorb` moves a summand's weight into its argument; `unit` is the argument at which it equals 1.
    """
    offset = value.offset.ravel()
    shifted = np.flatnonzero((offset > 0) & (value.counts > 0))
    owners = [shifted]
    summands = [absorb(constant(np.full(len(shifted), unit)), offset[shifted])]
    for atom in atoms:
        weights = value.terms[atom].tocoo()
        owners.append(weights.row)
        summands.append(absorb(atom.argument.take(weights.col), weights.data))
    owner, arguments = np.concatenate(owners), joined(summands)
    order = np.argsort(owner, kind="stable")
    lengths = np.bincount(owner, minlength=value.size)
    starts = np.cumsum(lengths) - lengths
    result = constant(np.zeros(value.size))
    for length in np.unique(lengths[lengths > 0]):
        entries = np.flatnonzero(lengths == length)
        rows = arguments.take(order[starts[entries, None] + np.arange(length)])
        result += entries_of(Applied(function, rows, span, atoms[0].exponent)).added_into(entries, value.size)
    return result.reshape(*value.shape)


def _where_constant(value: Value, numbers: np.ndarray) -> np.ndarray:
    return np.where(value.counts.reshape(value.shape) > 0, 0.0, numbers)


def logarithm(value: Value, span: Span) -> Value:
    if atoms := _positive_combination(value, "exp"):
        result = _over_summands(value, atoms, "log_sum_exp", span, lambda t, w: t + np.log(w), unit=0.0)
        return result + _where_constant(value, np.log(value.offset))
    return entrywise("log", value, span)


def power(value: Value, exponent: float, span: Span) -> Value:
    if exponent == 0:
        return constant(np.ones(value.shape))
    if exponent == 1:
        return value
    if exponent < 1 and _positive_combination(value, "exp"):
        return entrywise("exp", logarithm(value, span) * exponent, span)
    atoms = _positive_combination(value, "power")
    if 0 < exponent < 1 and atoms and (order := atoms[0].exponent) * exponent > 1 - ROUNDING:
        norms = _over_summands(value, atoms, "norm", span, lambda t, w: t * w ** (1 / order), unit=1.0)
        norms += _where_constant(value, value.offset ** (1 / order))
        return power(norms, round(order * exponent, 12), span)
    return entrywise("power", value, span, exponent)


def _in_terms_of(value: Value, base: Value, span: Span) -> tuple[np.ndarray, np.ndarray]:
    """The slope and intercept with which each entry of `value` follows the same entry of `base`."""
    if not base.is_affine:
        raise no_form(span)

    def inner(left: Value, right: Value) -> np.ndarray:
        shared = [atom for atom in left.terms if atom in right.terms]
        return sum(((left.terms[a] * right.terms[a]).sum(axis=1) for a in shared), np.zeros(left.size))

    slope = inner(value, base) / inner(base, base)
    rest = value - base * slope
    if (inner(rest, rest) > ROUNDING**2 * inner(value, value)).any():
        raise no_form(span)
    return slope, np.where(np.abs(rest.offset) > ROUNDING * np.abs(value.offset), rest.offset, 0.0)


def product(left: Value, right: Value, span: Span) -> Value:
    """An affine value times powers and logarithms of the same quantity, such as `t * (log(t) - 1)`."""
    if not left.is_affine or (right.is_affine and not np.isfinite(left.offset).all()):
        left, right = right, left
    if not left.is_affine:
        raise no_form(span)
    shape = np.broadcast_shapes(left.shape, right.shape)
    left, right = left.spread(shape).reshape(-1), right.spread(shape).reshape(-1)
    vanishes = (left.counts == 0) & (left.offset == 0)
    result = left * np.where(vanishes, 0.0, right.offset)

    linear = Value(np.zeros(right.size), {a: w for a, w in right.terms.items() if not isinstance(a, Applied)})
    rows = np.flatnonzero(linear.counts)
    base = linear.take(rows)
    slope, intercept = _in_terms_of(left.take(rows), base, span)
    result += (power(base, 2, span) * slope + base * intercept).added_into(rows, right.size)

    for atom, weights in right.terms.items():
        if not isinstance(atom, Applied):
            continue
        if atom.function not in ("log", "power"):
            raise no_form(span)
        found = weights.tocoo()
        base = atom.argument.take(found.col)
        slope, intercept = _in_terms_of(left.take(found.row), base, span)
        if atom.function == "log":
            raised = -entrywise("entropy", base, span)
        else:
            raised = power(base, atom.exponent + 1, span)
        part = raised * slope + entries_of(atom, found.col) * intercept
        result += (part * found.data).added_into(found.row, right.size)
    return result.reshape(*shape)


def plainer_bounds(value: Value) -> list[Value]:
    """Vectors that are at most zero exactly when the vector `value` is, or none if it is plain already.

    Removing a power also keeps the multipliers finite when the bound is zero.
    """
    atom = next(iter(value.terms))
    if len(value.terms) > 1 or not isinstance(atom, Applied) or value.terms[atom].data.min() < 0:
        return []
    weights = value.terms[atom]
    if (value.offset > 0).any():
        return []
    if weights.nnz > value.size:
        squares = atom.function == "power" and atom.exponent == 2
        return [power(value.varying, 0.5, atom.span) - np.sqrt(-value.offset)] if squares else []
    if atom.function not in ("abs", "power") or atom.exponent < 1:
        return []
    base = atom.argument.take(weights.indices)
    radius = (-value.offset / weights.data) ** (1 / atom.exponent)
    if atom.is_even and base.is_affine:
        return [base - radius, -base - radius]
    return [base - radius] if _positive_combination(base, "abs") else []
