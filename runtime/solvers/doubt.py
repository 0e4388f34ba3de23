"""Which zeros, ranks and fusions an answer leaves in doubt, from its model alone.

The solution is the penalty's prox at `theta + step * z`. So its structure is decided once that point is known
more closely than it lies to a place where the prox changes its structure.
"""

import math
from collections.abc import Sequence

import numpy as np

from cse.runtime.core.arrays import EPSILON, SLACK, Array, Values, largest
from cse.runtime.core.convex import ConvexSet, Function, Unsure
from cse.runtime.core.layout import Layout
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import BlockSolution, Certificate
from cse.runtime.sets.intersections import SetIntersection
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.protocols import Doubt, Subproblem

# How many calls of a prox that iterates are spent on sharing z out among its terms.
SHARINGS = 4
# Bounds in the norm of a log-determinant's Hessian hold up to this distance.
NEAR = 0.1
# Near a constraint, once the gap is rounding, a margin must be this many times the residual.
CLEARANCE = 1e3


def model_doubt(problem: Subproblem, answer: BlockSolution) -> Doubt:
    theta, share = answer.theta, relative_radius(answer.certificate)
    if problem.build is None:
        return Doubt(int(np.sum((theta != 0) & (np.abs(theta) <= share * largest(theta)))), share)
    (x, model), z = problem.read(), answer.z
    penalty = model.penalty(Job(0.0))
    curvatures = None if model.extras else model.generator.curvatures(theta, answer.certificate.error)
    is_smooth = curvatures is not None and curvatures[1] < math.inf
    if curvatures:
        step = 1 / math.sqrt(math.prod(curvatures)) if is_smooth else 1 / curvatures[0]
    else:
        step = (largest(theta) or 1.0) / (largest(z) or 1.0)
    v = theta + step * z
    rounding = 16 * EPSILON * (largest(v) + step * largest(x))
    if isinstance(model.support, SetIntersection) and answer.summands:
        shares = zip(model.support.terms, answer.summands.values())
        radius = share * largest(v) + rounding
        unsure = [unsure_in(model, each, own + step * z, step, radius) for each, own in shares]
        return Doubt(sum(map(sum, unsure)), radius)
    for _ in range(1 if penalty.composes else SHARINGS):
        own = penalty.prox(v, step)
    if not (answer.iterations or answer.stop):  # a closed form
        radius = rounding
    elif curvatures:
        radius = rounding + _radius(x, model, answer, step, curvatures, own if penalty.composes else None)
    else:
        radius = rounding + share * (largest(v) or step * largest(x))
    inputs = [point + step * multiplier for point, multiplier in zip(penalty.points, penalty.multipliers)]
    unsure = of_each_term(model, penalty.terms, inputs, answer, step, radius, penalty.composes)
    if penalty.composes:  # A point made feasible can lose a zero that the prox has.
        unsure.append(Unsure(nonzeros=lost_structure(model, penalty.terms, theta, own)))
    if not model.extras and not is_smooth:
        unsure.append(unsure_in(model, model.generator, theta + step * (x - z), step, radius))
    has_one_dual = penalty.composes and not isinstance(model.support, SetIntersection)
    return Doubt(count_of(unsure, has_one_dual, answer.certificate), radius)


def total_doubt(layout: Layout) -> Doubt:
    """Every entry, with mirror pairs once."""
    return Doubt(layout.size // 2 + 1, math.inf)


def relative_radius(certificate: Certificate) -> float:
    """With no curvature to go by, the error is taken to be at most the square root of the relative gap."""
    size = max(abs(certificate.scale), certificate.terms * EPSILON) or 1.0
    return math.sqrt(EPSILON if certificate.meets(0.0) else min(max(certificate.gap / size, EPSILON), 1.0))


def gap_radius(certificate: Certificate, curvature: float) -> float:
    """The distance that the gap allows. A gap that is only rounding counts as one rounding of its terms."""
    gap = EPSILON * certificate.terms if certificate.meets(0.0) else certificate.gap
    return math.sqrt(2 * gap / curvature)


def count_of(unsure: list[Unsure], has_one_dual: bool, certificate: Certificate) -> int:
    """Where several terms could hold a zero, the multipliers found may sit on an edge that others avoid.

    Such a zero stands once the gap is rounding.
    """
    is_exact = not has_one_dual and certificate.meets(0.0)
    return sum(each.nonzeros + (0 if is_exact else each.zeros) for each in unsure)


def _radius(
    x: Array,
    model: Model,
    answer: BlockSolution,
    step: float,
    curvatures: tuple[float, float],
    own: Array | None,
) -> float:
    """How far `theta + step * z` is from the solution's. `own` is the penalty's exact prox there.

    Near a constraint the gap bounds theta alone, and z must be as far inside its cell.
    """
    (least, most), theta = curvatures, answer.theta
    by_gap = math.sqrt(2 * answer.certificate.error / least)
    if is_smooth := most < math.inf:
        by_gap *= 1 + step * math.sqrt(least * most)
    if own is None or not (is_smooth or answer.certificate.meets(0.0)):
        return by_gap
    # Both proxes give exact subgradients, whose sum misses x by their distance over the step.
    miss = float(np.linalg.norm(model.generator.prox(theta + step * (x - answer.z), step) - own))
    if not is_smooth:
        return min(by_gap, CLEARANCE * miss)
    primal = (most + 1 / step) * miss / least
    return min(by_gap, primal + miss + step * most * (primal + miss))


def of_each_term(
    model: Model,
    terms: Sequence[Function],
    inputs: Sequence[Array],
    answer: BlockSolution,
    step: float,
    radius: float,
    has_one_dual: bool,
) -> list[Unsure]:
    """From the input of each term's prox. Proxes shorten distances, so the radius serves for each in turn."""
    if not has_one_dual and answer.certificate.meets(0.0):
        # Only faint nonzeros are left to count, and theta itself shows those.
        inputs, step = [answer.theta] * len(terms), step * SLACK
    return [unsure_in(model, term, v, step, radius) for term, v in zip(terms, inputs)]


def lost_structure(model: Model, terms: Sequence[Function], theta: Array, own: Array) -> int:
    """How many zeros and fusions of the prox `own` are not in theta."""
    lost = np.count_nonzero((own == 0) & (theta != 0))
    for first, second in (pair for term in terms if isinstance(term, ConvexSet) for pair in term.ties(own)):
        lost += np.count_nonzero(theta[first] != theta[second])
    return (int(lost) + model.mirrored) // (1 + model.mirrored)


def unsure_in(model: Model, term: Function, v: Array, step: float, radius: Values) -> Unsure:
    """An entry and its mirror image count once."""
    unsure = term.unsure(v, step, radius)
    return (
        Unsure(*((count + 1) // 2 for count in unsure)) if model.mirrored and not term.is_spectral else unsure
    )
