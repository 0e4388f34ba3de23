"""A separable term of the graph form, as the rows that the interior-point method works on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cse.runtime.core.arrays import SLACK, Array, Values
from cse.runtime.generators.formula import Formula, Quadratic
from cse.runtime.graph.form import Term
from cse.runtime.graph.functions import Curve, Interval, Kink


@dataclass(frozen=True)
class BoundedRows:
    """Each row has a variable t within bounds, and may have a formula of t.

    On a primal row t is `w = matrix @ u + offset`, and the formula's slope less the bounds' prices is the
    multiplier y. On a dual row they change places: t is y, and the formula is the conjugate. So a kink is a
    dual row with no formula, and an equality is one with no bounds either.
    """

    matrix: Any
    offset: Array
    is_dual: bool
    lower: Values = -np.inf
    upper: Values = np.inf
    formula: Formula | None = None
    # The term's own w less that of these rows.
    shift: Values = 0.0


def rows_of(term: Term) -> list[BoundedRows]:
    """Rows whose functions add up to the term's. The last has its kinks."""
    outer, matrix, offset = term.outer, term.map.matrix, term.offset
    if isinstance(outer, Kink):
        return [BoundedRows(matrix, offset, True, outer.lower, outer.upper)]
    if isinstance(outer, Interval) and outer.is_equality:
        return [BoundedRows(matrix, offset - outer.lower, True, shift=outer.lower)]
    if isinstance(outer, Interval):
        return [BoundedRows(matrix, offset, False, outer.lower, outer.upper)]
    assert isinstance(outer, Curve)
    formula, kinks = outer.formula, []
    if formula.smooth and isinstance(formula, Quadratic):
        return [BoundedRows(matrix, offset, False, formula.lower, formula.upper, formula)]
    least, most = outer.slopes(len(offset))
    left, right = formula.slopes_at_zero(len(offset))
    has_kink = np.isfinite(right - left) & (right - left > SLACK * (np.abs(left) + np.abs(right) + SLACK))
    if has_kink.any():
        # Where there is no kink, the slopes differ by too little to matter to the search.
        half = np.where(has_kink, right - left, SLACK * (right - left)[has_kink].min()) / 2
        formula, least, most = _without_kink(formula, half), least + half, most - half
        kinks = [BoundedRows(matrix, offset, True, -half, half)]
    # Where a slope levels off, Newton's steps overshoot. Its limit is a bound on y, which a barrier handles.
    if formula.is_free and np.all(np.isfinite(least) | np.isfinite(most)) and np.all(least < most):
        return [BoundedRows(matrix, offset, True, least, most, _conjugate(formula)), *kinks]
    return [BoundedRows(matrix, offset, False, formula.lower, formula.upper, formula), *kinks]


def _without_kink(formula: Formula, half: Array) -> Formula:
    return Formula(
        value=lambda t: formula.value(t) - half * np.abs(t),
        slope=lambda t: formula.slope(t) - half * np.sign(t),
        curvature=formula.curvature,
        lower=formula.lower,
        upper=formula.upper,
        smooth=False,
    )


def _conjugate(formula: Formula) -> Formula:
    last = [np.empty(0), np.empty(0)]

    def slope(y: Array) -> Array:
        if not np.array_equal(y, last[0]):
            last[:] = y.copy(), formula.argmin(y, 0.0)
        return last[1]

    return Formula(
        value=lambda y: y * slope(y) - formula.value(slope(y)),
        slope=slope,
        curvature=lambda y: 1 / np.asarray(formula.curvature(slope(y)), float),
    )
