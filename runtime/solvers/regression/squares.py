"""Quadratic losses, as sums of squares that keep their digits, and on fewer rows where that saves time."""

from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from cse.runtime.core.arrays import Array
from cse.runtime.core.design import Design
from cse.runtime.generators.regression import CURVATURE, SLOPE, VALUE, Loss, Regression
from cse.runtime.parallel.threads import ThreadPool, allowed, single_threaded_blas

STRIP_ENTRIES = 1 << 17
# The Gram matrix costs about one pass over the design for every so many columns.
COLUMNS_PER_PASS = 24
# With a smaller pivot, the Gram matrix of unit columns has lost too many of the design's digits.
LEAST_PIVOT = 1e-8


def _squares(eta: Array, data: Array, constants: Array, out: Array) -> None:
    for k in range(eta.shape[0]):
        for i in range(eta.shape[1]):
            miss, weight = eta[k, i] - data[0, k, i], data[1, k, i]
            out[0, k, i], out[1, k, i], out[2, k, i] = weight * miss * miss / 2, weight * miss, weight


SQUARES = Loss(_squares, is_quadratic=True)


@dataclass(frozen=True)
class Restated:
    """The same problem as `regression`, but for constants and the intercept.

    The loss is `unexplained` more, of which the saturated model takes `floor` off. The true intercept is
    more by `level - centres @ theta`.
    """

    regression: Regression
    unexplained: float = 0.0
    floor: float = 0.0
    level: Array | None = None
    centres: Array | None = None


def as_squares(regression: Regression, tilt: Array | None, passes: int) -> Restated | None:
    """None if some row is not curved. `passes` says about how often a solver would read the design."""
    design, rows = regression.design, regression.design.matrix.shape[0]
    planes = regression.at(np.zeros((rows, regression.columns)))
    bend, slope = planes[CURVATURE], planes[SLOPE] - (0.0 if tilt is None else tilt)
    if not np.all(bend > 0):
        return None
    weights = 1.0 if design.weights is None else design.weights
    floor = float(np.sum(weights * (planes[VALUE] - slope**2 / (2 * bend))))
    target, bend = -slope / bend, bend * weights
    if design.offset is not None:
        target -= design.offset.reshape(rows, -1).T
    level = np.vecdot(bend, target) / bend.sum(axis=1) * design.has_intercept
    target -= level[:, None]
    plain = replace(design, offset=None, weights=None)
    squares = Regression(plain, SQUARES, regression.columns, (target.T, bend.T), curvature_bound=bend.max())
    restated, width = Restated(squares, 0.0, floor, level), design.matrix.shape[1]
    is_tall = (
        isinstance(design.matrix, np.ndarray) and 2 * width < rows and width <= passes * COLUMNS_PER_PASS
    )
    if not (is_tall and np.all(bend == bend[0])):
        return restated
    # After a call, the threads of BLAS would spin on the cores that the path needs.
    threads = allowed()
    with single_threaded_blas() if threads == 2 and width > 64 else nullcontext():
        return _compressed(restated, target, bend[0], threads if allowed() == 1 else 1) or restated


def _compressed(restated: Restated, target: Array, weights: Array, threads: int) -> Restated | None:
    """With R'R the weighted Gram matrix, R serves as the design. None if R would be inaccurate."""
    design = restated.regression.design
    matrix, (rows, width) = design.matrix, design.matrix.shape
    # Products are taken about a point near the means, and then moved to the means themselves.
    origin = matrix[:: 1 + rows // 64].mean(axis=0, dtype=float) * design.has_intercept
    origin = np.where(matrix[0] == matrix[rows // 2], matrix[0] * design.has_intercept, origin)
    count, roots = width + len(target) + 1, np.sqrt(weights) if np.any(weights != 1) else None

    def gram_of(start: int, stop: int) -> Array:
        """Of these rows of the design, the target and a column of ones."""
        height = max(STRIP_ENTRIES // width, 256)
        gram, strip = np.zeros((count, count)), np.empty((min(height, stop - start), count))
        for top in range(start, stop, height):
            own, part = slice(top, min(top + height, stop)), strip[: stop - top]
            np.subtract(matrix[own], origin, out=part[:, :width])
            part[:, width:-1], part[:, -1] = target.T[own], 1.0
            if roots is not None:
                part *= roots[own, None]
            gram += part.T @ part
        return gram

    halves = [0, rows // 2, rows] if matrix.size > 2 * STRIP_ENTRIES else [0, rows]
    with ThreadPool(threads) as pool:
        gram = np.sum(pool.map(gram_of, halves, halves[1:]), axis=0)
    means, raw = gram[:-1, -1] / gram[-1, -1] * design.has_intercept, gram.diagonal()[:width].copy()
    gram = gram[:-1, :-1] - np.outer(gram[-1, -1] * means, means)
    is_constant = raw == 0
    gram[np.flatnonzero(is_constant), np.flatnonzero(is_constant)] = 1.0
    factor, failed = scipy.linalg.lapack.dpotrf(gram[:width, :width])
    if failed or not np.all(factor.diagonal() ** 2 >= LEAST_PIVOT * raw) or np.isinf(raw).any():
        return None
    shorter = scipy.linalg.solve_triangular(factor, gram[:width, width:], trans="T", check_finite=False)
    factor[is_constant] = 0.0
    unexplained = max(float(gram.diagonal()[width:].sum() - np.vdot(shorter, shorter)) / 2, 0.0)
    small = Regression(
        Design(factor, scale=design.scale), SQUARES, len(target), (shorter, 1.0), curvature_bound=1.0
    )
    centres = design.unscaled(origin + means[:width])
    return replace(restated, regression=small, unexplained=unexplained, centres=centres)
