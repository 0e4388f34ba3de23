"""What an answer leaves in doubt, in the norm of the log-determinant's own Hessian.

That norm is blind to units and to conditioning. The generator is self-concordant, so if the optimality
conditions miss by a small r in it, theta and z together lie within 2r of the solution's.
"""

import math

import numpy as np

from cse.runtime.core.arrays import EPSILON, Array
from cse.runtime.core.convex import ConvexSet
from cse.runtime.core.layout import Blocks
from cse.runtime.core.solution import BlockSolution
from cse.runtime.linear.factors import is_definite
from cse.runtime.sets.balls import Balls
from cse.runtime.solvers.block_logdet.generator import LogDets
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.doubt import NEAR, lost_structure, model_doubt, total_doubt, unsure_in
from cse.runtime.solvers.protocols import Doubt, Subproblem


def doubt(problem: Subproblem, answer: BlockSolution) -> Doubt:
    x, model = problem.read()
    generator = LogDets(model)
    return (
        local_doubt(x, model, generator, answer) if generator.weights.all() else model_doubt(problem, answer)
    )


def local_doubt(x: Array, model: Model, generator: LogDets, answer: BlockSolution) -> Doubt:
    """Each cell has its own step. The penalty is homogeneous, so that only rescales theta in its prox."""
    layout, terms = model.layout, [each for each in model.support.basic_sets() if not each.is_idle]
    assert isinstance(layout, Blocks)
    roots, diagonal = np.sqrt(generator.weights)[:, None], layout.diagonal.positions
    slopes = np.broadcast_to(generator.slope(answer.theta), layout.size)[diagonal]
    variances = (x[diagonal] - answer.z[diagonal] - slopes).reshape(len(roots), -1)
    precisions = -answer.theta[diagonal].reshape(variances.shape)
    if not min(variances.min(), precisions.min()) > 0:
        return total_doubt(layout)
    primal, dual = (_by_group(layout, terms, (own / roots).max(axis=0)) for own in (precisions, variances))
    steps = np.tile(_outer(layout, np.sqrt(primal / dual)), len(roots))
    points = [answer.theta / steps + answer.z]
    for term in terms:
        points.append(term.prox(points[-1], 1.0))
    theta = points[-1] * steps
    miss = _miss(layout, generator.weights, theta, x - generator.slope(theta) - (points[0] - points[-1]))
    miss += 4 * EPSILON * math.sqrt(layout.size) * float((precisions * variances / roots).max())
    if not miss < NEAR * roots.min():
        return total_doubt(layout)
    radius = np.tile(_outer(layout, np.sqrt(2 * miss * dual)), len(roots))
    if generator.has_more:  # z also takes up the change in the formula's slope
        radius *= 1 + 2 * np.max(generator.curvature(theta) * steps)
    unsure = sum(sum(unsure_in(model, term, v, 1.0, radius)) for term, v in zip(terms, points))
    return Doubt(unsure or lost_structure(model, terms, answer.theta, points[-1]), miss)


def _by_group(layout: Blocks, terms: list[ConvexSet], sizes: Array) -> Array:
    """The trace of a group's block bounds its eigenvalues."""
    for term in terms:
        if isinstance(term, Balls):
            groups = np.unique(term.cells[layout.diagonal.positions[: len(sizes)]], return_inverse=True)[1]
            return np.bincount(groups, sizes)[groups]
    return sizes


def _outer(layout: Blocks, sizes: Array) -> Array:
    """For each entry of one class, the product of its two variables' sizes."""
    by_variable = np.empty(layout.space[-1])
    by_variable[layout.rows] = sizes
    runs = (by_variable[run.rows] for run in layout.runs)
    return np.concatenate([(own[:, :, None] * own[:, None, :]).ravel() for own in runs])


def _miss(layout: Blocks, weights: Array, theta: Array, v: Array) -> float:
    """How far v is from the generator's slope at theta."""
    total = 0.0
    for precisions, covariances in zip(layout.matrices(-theta), layout.matrices(v)):
        if not is_definite(precisions):
            return math.inf
        misses = precisions @ covariances
        np.einsum("cbii->cbi", misses)[...] -= weights[:, None, None]
        total += float(np.einsum("cbij,cbji->c", misses, misses) @ (1 / weights))
    return math.sqrt(abs(total))
