"""One block of any size and any conditioning."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.linalg
import scipy.sparse

from cse.runtime.arrays import EPSILON, Array
from cse.runtime.lapack import cholesky
from cse.runtime.logdet import sparse, steps
from cse.runtime.logdet.ascent import sweep
from cse.runtime.memory import require_room
from cse.runtime.problem import Job
from cse.runtime.simd import LANES, aligned
from cse.runtime.solution import Certificate

USUAL_LIMIT = 3000
# Scaled to a unit diagonal, a best W with a smaller eigenvalue than this counts as singular.
SINGULAR = 1e-10
# Scale factors beyond this power of ten would overflow single precision.
SINGLE_RANGE = 15


class Singular(Exception):
    """No W within the bounds is positive definite. Its argument is the best one found."""


@dataclass(frozen=True)
class Block:
    """As in `steps`."""

    x: Array
    lower: Array
    upper: Array
    roots: Array


@dataclass(frozen=True)
class Answer:
    """The scaled precision: its diagonal, and its entries below. `dual` builds z off the diagonal."""

    pivots: Array
    places: Array
    values: Array
    dual: Callable[[], Array]
    certificate: Certificate
    sweeps: int = 0
    stop: str | None = None


def solve_block(block: Block, job: Job, tol: float, quick: bool) -> Answer:
    """If `quick`, first in single precision from an unchecked start, which nearly always serves."""
    size = len(block.x)
    if np.array_equal(block.lower, block.upper):
        return _inverted(block)
    ascent = None
    quick = quick and np.abs(np.log10(block.roots)).max() < SINGLE_RANGE
    for precision, relaxation in [
        (np.float32, steps.RELAXATION),
        (np.float64, steps.RELAXATION),
        (np.float64, 1.0),
    ][not quick :]:
        require_room(1.5 if precision is np.float32 else 5, size * size, f"a block of {size:,} variables")
        ascent = Ascent(block, precision, ascent)
        if precision is np.float64:
            ascent.make_definite(job)
        answer = ascent.run(job, tol, relaxation)
        if answer is not None:
            return answer
    assert ascent is not None
    return ascent.best_effort("stalled")


class Ascent:
    starts: Array
    members: Array
    weights: Array
    tolerance: float
    sweeps: int

    def __init__(self, block: Block, precision: type, earlier: "Ascent | None") -> None:
        self.block, self.size, self.is_single = block, len(block.x), precision is np.float32
        height = -(-self.size // LANES) * LANES
        self.w, self.s = (_zeros(height, height, precision) for _ in range(2))
        self.low, self.high = (_zeros(len(block.lower), height, precision) for _ in range(2))
        steps.scale_block(block.x, block.lower, block.upper, block.roots, self.s, self.low, self.high, self.w)
        self.forget_regressions()
        self.sweeps = earlier.sweeps if earlier else 0
        if earlier is not None and earlier.is_sound:
            self.w[:] = earlier.w
            self.starts, self.members, self.weights = earlier.starts, earlier.members, earlier.weights
            self.tolerance = earlier.tolerance

    def forget_regressions(self) -> None:
        self.starts, self.members, self.weights = (
            np.zeros(self.size + 1, np.int64),
            np.empty(0, np.int64),
            np.empty(0),
        )
        self.pivots, self.tolerance, self.is_sound = np.ones(self.size), steps.FIRST_TOLERANCE, True

    def sweep(self, relaxation: float) -> float:
        state = self.starts, self.members, self.weights, self.pivots
        self.members, self.weights, change = sweep(
            self.w, self.s, self.low, self.high, self.block.roots, *state, self.tolerance, relaxation
        )
        self.sweeps += 1
        if np.isnan(change):
            self.forget_regressions()
            self.is_sound = False
        else:
            self.tolerance = steps.next_tolerance(
                self.tolerance, change, self.pivots, 2e-7 if self.is_single else 1e-15
            )
        return change

    def run(self, job: Job, tol: float, relaxation: float) -> Answer | None:
        """None if W broke down, or if progress ceased."""
        forecast, record, record_sweep = steps.GAP_PER_CHANGE, np.inf, self.sweeps
        patience = 6 if self.is_single else 60
        while self.is_sound and self.sweeps <= record_sweep + patience:
            if stop := job.exhausted(self.sweeps, USUAL_LIMIT):
                return self.best_effort(stop)
            change = self.sweep(relaxation if self.sweeps else 1.0)
            if change < 0.7 * record:
                record, record_sweep = change, self.sweeps
            if forecast * change <= tol * self.size or (
                self.is_sound and self.sweeps > record_sweep + patience
            ):
                answer = self.certify(tol)
                if answer.certificate.meets(tol):
                    return answer
                gap = answer.certificate.gap
                forecast = gap / change if gap < 1e6 * change else 10 * forecast
        return None

    def certify(self, tol: float, stop: str | None = None) -> Answer:
        block, size = self.block, self.size
        arrays = block.x, block.lower, block.upper, block.roots
        places, values, linear, terms = steps.read_precision(
            *arrays, self.starts, self.members, self.weights, self.pivots
        )
        if self.is_single:
            precision = _by_rows(places, values, self.pivots)
            rows = precision.indptr, precision.indices, precision.data
            rounding = sparse.rounding_norm(*arrays, self.w, self.s, self.low, self.high)
            residual = sparse.residual_norm(self.w, *rows) + rounding * abs(precision).sum(axis=1).max()
            gap = residual**2 / (2 * (1 - residual)) if residual < 1 else np.inf
            is_final = stop or Certificate(0.0, gap, size, terms).meets(tol)
            logdet = _logdet(*rows) if is_final else 0.0
        else:
            logdet, of_w = steps.dense_logdets(self.w, places, values, self.pivots, np.empty((size, size)))
            gap = linear - logdet - of_w - size
        certificate = Certificate(linear - logdet, np.inf if np.isnan(gap + logdet) else gap, size, terms)
        dual = partial(_dual, block, self.w, places, values)
        return Answer(self.pivots.copy(), places, values, dual, certificate, self.sweeps, stop)

    def best_effort(self, stop: str) -> Answer:
        """A feasible point and a true gap, however early."""
        answer = self.certify(0.0, stop)
        if np.isnan(answer.certificate.objective):  # not positive definite yet, but its diagonal is
            self.forget_regressions()
            answer = self.certify(0.0, stop)
        # A sweep that broke down leaves W in pieces, so the bound comes from z itself.
        if not self.is_single or (answer.certificate.gap == np.inf and self.size <= 4000):
            scaled = (self.block.x - answer.dual()) * np.outer(self.block.roots, self.block.roots)
            np.fill_diagonal(scaled, 1)
            gap = answer.certificate.objective - cholesky(scaled) - self.size
            return replace(
                answer, certificate=replace(answer.certificate, gap=np.inf if np.isnan(gap) else gap)
            )
        return answer

    def make_definite(self, job: Job) -> None:
        """Raise the diagonal until W is positive definite, then lower it again as the ascent makes room."""
        square = self.w[: self.size, : self.size]
        least = _least_eigenvalue(square)
        surplus = 0.0 if least > 1e-4 else 0.1 - least
        least += surplus
        while surplus > 0 and not job.exhausted(self.sweeps, USUAL_LIMIT):
            np.fill_diagonal(square, 1 + surplus)
            self.tolerance = min(self.tolerance, 1e-4 * least)
            for _ in range(50):
                is_moving = self.sweep(1.0) * self.pivots.max() > 0.02 * self.size**0.5
                if not is_moving or job.exhausted(self.sweeps, USUAL_LIMIT):
                    break
            least = _least_eigenvalue(square)
            # For any W within the bounds, its least eigenvalue times tr K is at most <K, W>.
            certificate = self.certify(0.0).certificate
            if (
                not self.is_sound
                or least < SINGULAR / 10
                or (certificate.gap < np.inf and self.ceiling() < SINGULAR)
            ):
                raise Singular(square)
            lowered = surplus if least > 1.2 * surplus else 0.8 * least
            surplus, least = surplus - lowered, least - lowered
        np.fill_diagonal(square, 1)
        self.tolerance = min(self.tolerance, max(1e-3 * least, 1e-15))

    def ceiling(self) -> float:
        block = self.block
        state = self.starts, self.members, self.weights, self.pivots
        return (
            steps.read_precision(block.x, block.lower, block.upper, block.roots, *state)[2]
            / self.pivots.sum()
        )


def _zeros(height: int, size: int, precision: type) -> Array:
    """Rows start on cache lines, an odd number of them apart."""
    return aligned(np.zeros(height * (size | LANES) + LANES, precision), height, size | LANES)


def _least_eigenvalue(matrix: Array) -> float:
    return float(scipy.linalg.eigh(matrix, eigvals_only=True, subset_by_index=(0, 0))[0])


def _by_rows(places: Array, values: Array, diagonal: Array) -> scipy.sparse.csr_array:
    own = np.arange(len(diagonal))
    rows, columns = np.concatenate([places[0], places[1], own]), np.concatenate([places[1], places[0], own])
    return scipy.sparse.csr_array((np.concatenate([values, values, diagonal]), (rows, columns)))


def _logdet(starts: Array, members: Array, values: Array) -> float:
    order, ends, patterns = sparse.elimination_order(starts, members)
    left = len(starts) - 1 - len(order)
    return sparse.sparse_logdet(starts, members, values, order, ends, patterns, np.zeros((left, left)))


def _dual(block: Block, w: Array, places: Array, values: Array) -> Array:
    z = np.zeros(block.x.shape)
    steps.write_dual(block.x, block.lower, block.upper, block.roots, w, places, values, z)
    return z


def _inverted(block: Block) -> Answer:
    """With every interval a single point, W is known."""
    size = len(block.x)
    w = (block.x - block.lower) * np.outer(block.roots, block.roots)
    np.fill_diagonal(w, 1)
    if _least_eigenvalue(w) <= 4 * size * EPSILON:
        raise Singular(w)
    inverse = scipy.linalg.cho_solve(scipy.linalg.cho_factor(w), np.eye(size))
    inverse = (inverse + inverse.T) / 2
    places = np.array(np.nonzero(np.tril(inverse, -1)))
    values, pivots = inverse[tuple(places)], inverse.diagonal().copy()
    logdet, of_w = steps.dense_logdets(w, places, values, pivots, np.empty((size, size)))
    linear = float(np.vdot(inverse, w))
    if np.isnan(logdet + of_w):
        raise Singular(w)
    certificate = Certificate(
        linear - logdet, linear - logdet - of_w - size, size, float(np.abs(inverse * w).sum())
    )
    return Answer(pivots, places, values, partial(np.full, (size, size), block.lower), certificate)
