"""The range of a penalty on differences, from a polynomial to a knot at most points."""

import math

import numpy as np

from cse.runtime.core.arrays import Array, largest
from cse.runtime.core.knots import differences_in
from cse.tuning.sweep import Sweep

# A trend with few knots is far above one with many, and more so the higher its order.
LOWEST_SHARE, HAIR = 0.01, 1 + 1e-6


def level_range(sweep: Sweep) -> tuple[float, float] | None:
    """The highest and lowest useful level, if that multiplies all the differences of one order."""
    x, support = sweep.request.problem.x.dense(), sweep.program.support
    if not sweep.is_affine or sweep.levels.lowest != 0 or sweep.levels.highest < 1:
        return None
    params = sweep.problem_at(1.0).params
    if len(terms := differences_in(support, len(x), params)) != 1:
        return None
    (term,), order = terms, len(terms[0].taps) - 1
    plain = np.array([(-1) ** k * math.comb(order, k) for k in range(order + 1)])
    if differences_in(support, len(x), sweep.problem_at(0.0).params) or np.any(
        term.taps != term.taps[0] * plain
    ):
        return None
    if not np.all((term.lower < 0) & (term.upper > 0)):
        return None
    seen = sweep.program.signature.observed_cells(params, x.shape)
    flows = _residuals(x, seen, order - 1)
    for _ in range(order):
        flows = np.cumsum(flows)[:-1]
    flows /= term.taps[0]
    top = HAIR * largest(np.maximum(flows / term.upper, flows / term.lower)) or 1.0
    # A difference of x vanishes at about the level at which its own flow could cancel it.
    rough = np.abs(term.of(x[seen])) if seen.sum() > order else np.zeros(1)
    noise = (np.median(rough) or rough.mean()) / (term.taps @ term.taps) / np.mean(term.upper)
    return top, float(np.clip(noise, top * 1e-14, top * LOWEST_SHARE))


def _residuals(x: Array, seen: Array, degree: int) -> Array:
    """From the polynomial of least squares; 0 in missing cells."""
    basis = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(x)), degree)
    return seen * (x - basis @ np.linalg.lstsq(basis[seen], x[seen])[0])
