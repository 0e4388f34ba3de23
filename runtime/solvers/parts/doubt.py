"""What a log-determinant of a sparse part and a part of low rank leaves in doubt, in its Hessian's norm.

There the gap bounds the errors of theta and z, which proves each zero and that the rank is no higher. The
parts have no curvature of their own, so a nonzero or an eigenvalue stands if it clears the same bound.
"""

import numpy as np

from cse.runtime.core.arrays import SLACK, Array
from cse.runtime.core.solution import BlockSolution
from cse.runtime.generators.formula import Quadratic
from cse.runtime.generators.spectral import Spectral
from cse.runtime.linear.factors import factored
from cse.runtime.sets.intersections import SetIntersection
from cse.runtime.sets.intervals import Intervals
from cse.runtime.sets.spectral import SpectralIntervals
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.doubt import NEAR, gap_radius, lost_structure, model_doubt, total_doubt, unsure_in
from cse.runtime.solvers.protocols import Doubt, Subproblem


def doubt(problem: Subproblem, answer: BlockSolution) -> Doubt:
    x, model = problem.read()
    if not isinstance(model.support, SetIntersection) or not answer.summands or len(answer.summands) != 2:
        return model_doubt(problem, answer)
    pairs = zip(model.support.terms, answer.summands.values())
    (spectral, low), (box, sparse) = sorted(pairs, key=lambda pair: not pair[0].is_spectral)
    assert isinstance(spectral, SpectralIntervals) and isinstance(box, Intervals)
    if not model.layout.is_whole or (end := spectral.bounded_end) is None:
        return model_doubt(problem, answer)
    covariance, unit = covariance_at(model, x - answer.z)
    weight = abs(unit)
    error, size = gap_radius(answer.certificate, weight), len(covariance)
    if not error < NEAR:
        return total_doubt(model.layout)
    radius, spreads = 1.6 * error, np.sqrt(covariance.diagonal())
    steps = np.sqrt(np.abs(answer.theta[:: size + 1])) / spreads
    v = sparse * weight / np.outer(steps, steps).ravel() + answer.z
    count = sum(unsure_in(model, box, v, 1.0, np.outer(radius * weight * spreads, spreads).ravel()))
    # The part and the slack in its bound stay orthogonal when they are whitened in opposite ways.
    root = factored(np.linalg.cholesky, covariance)
    inverse, low = factored(np.linalg.inv, root), end[0] * low.reshape(size, size)
    slack = (end[1] * np.eye(size) - end[0] * answer.z.reshape(size, size)) / weight
    margins = factored(np.linalg.eigvalsh, root.T @ low @ root - inverse @ slack @ inverse.T)
    count += np.sum(np.abs(margins) <= radius)
    if not count:
        count = abs(np.linalg.matrix_rank(low, rtol=SLACK, hermitian=True) - np.sum(margins > 0))
        count += lost_structure(model, [box], sparse, box.prox(v, 1.0))
    return Doubt(int(count), error)


def covariance_at(model: Model, slope: Array) -> tuple[Array, float]:
    """The covariance that goes with this slope of the generator, and its weight, with the sign of theta."""
    assert isinstance(model.generator, Spectral) and isinstance(model.generator.formula, Quadratic)
    formula, size = model.generator.formula, model.layout.space[0]
    side = 1.0 if np.all(formula.lower >= 0) else -1.0
    return side * (formula.b * np.eye(size) - slope.reshape(size, size)) / -formula.c, side * -formula.c
