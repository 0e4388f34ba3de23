"""One block of any size and any conditioning."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.linalg
import scipy.sparse

from cse.errors import LimitError
from cse.runtime.core.arrays import EPSILON, Array
from cse.runtime.core.memory import require_room
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import Certificate
from cse.runtime.linear import factors, sparse_cholesky
from cse.runtime.parallel import threads
from cse.runtime.solvers.deciding import decide
from cse.runtime.solvers.drive import PROGRESS, STALLED, converge
from cse.runtime.solvers.logdet import margins, sparse, steps
from cse.runtime.solvers.logdet.form import Block
from cse.runtime.solvers.logdet.history import History
from cse.runtime.solvers.logdet.polish import polished
from cse.runtime.solvers.logdet.state import Precision, State
from cse.runtime.solvers.protocols import Doubt, Iterate

USUAL_LIMIT = 3000
# Scaled to a unit diagonal, a best W with a smaller eigenvalue than this counts as singular.
SINGULAR = 1e-10
# Scale factors that differ by this power of ten would overflow single precision.
SINGLE_RANGE = 15
# Beyond this, rounding in the precision can decide the gap.
ROUNDED_PIVOT = 1e4
# Up to this size, dense factorisations cost little.
DENSE_SIZE = 1500
# They are also used once more than one in this many entries of K is nonzero: the residual costs as much.
SPARSENESS = 11
# The gap, and its bound from the residual, as multiples of the change expected of the next sweep.
EXACT_FORECAST, BOUND_FORECAST = 0.8, 2.0
# The radius as a multiple of its estimate, until a certificate shows better.
RADIUS_FORECAST = 2.0
# Beyond this size, a factorisation may be worth the threads of BLAS.
QUIET_SIZE = 4000
# With fewer columns of W for each thread, synchronising costs more than the threads gain.
COLUMNS_PER_SHARE, MOST_SHARES = 128, 8
# Single precision gains nothing once a sweep moves W by this share of the pivots, each to the power 1.5.
SINGLE_FLOOR = 5e-8
# Deciding takes enough sweeps to repay tuning the relaxation. A fall as slow as STUCK_FALL is rounding.
EARLY_SWEEPS, STUCK_FALL, MOST_RELAXATION = 5, 0.8, 1.7


class Singular(Exception):
    """No W within the bounds is positive definite. Its argument is the best one found."""


@dataclass(frozen=True)
class BlockResult:
    """The scaled precision: its diagonal, and its entries below. `dual` builds z off the diagonal."""

    pivots: Array
    places: Array
    values: Array
    dual: Callable[[], Array]
    certificate: Certificate
    sweeps: int = 0
    undecided: int | Callable[[], int] = 0
    # What `undecided` was counted with, if it is known.
    radius: float = np.inf
    stop: str | None = None


def solve_block(block: Block, job: Job, tol: float, quick: bool) -> BlockResult:
    """If `quick`, first in single precision from an unchecked start, which nearly always serves."""
    size = block.size
    if not block.formulas and _is_pinned(block):
        return _inverted(block)
    quick = quick and np.ptp(np.log10(block.roots)) < SINGLE_RANGE
    stages = [(np.float32, True), (np.float64, True), (np.float64, False)][not quick :]
    history = History(block, job)
    guess = history.guess() if quick else None
    is_warm = guess is not None
    shares = min(size // COLUMNS_PER_SHARE, MOST_SHARES)
    shares, state = min(shares, threads.allowed()) if shares > 1 else 1, None
    # After each call BLAS threads spin for a tenth of a second, on the cores that ours need.
    quiet = threads.single_threaded_blas if shares > 1 else nullcontext
    with threads.ThreadPool(shares) as pool, quiet() if size <= QUIET_SIZE else nullcontext():
        while stages:
            precision, relaxed = stages.pop(0)
            # A large block that has come this far has a definite W, and a dense check would cost p^3.
            is_checked = precision is np.float64 and not (size > DENSE_SIZE and state and state.is_sound)
            _require_room(block, precision, 2 * is_checked)
            with quiet():
                state = State(
                    block, precision, guess or state, pool, shares if relaxed and not is_checked else 1
                )
            if is_checked and block.formulas:
                _raise_diagonal(state)
            elif is_checked:
                _make_definite(state, job)
            ascent = BlockAscent(state, job, tol, relaxed, is_warm)
            answer, stop = converge(ascent, tol, job.exhausted)
            if answer and not stop and job.decides and not ascent.is_spent:
                answer, _ = decide(ascent, answer, ascent.doubt, replace(job, tol=tol), size * size)
            state = ascent.state
            if answer and not stop and history.is_kept:
                history.keep(state.solved())
            if answer and stop != STALLED:
                return replace(answer, stop=stop) if stop else answer
            if guess and not state.is_sound:  # the guess was not positive definite
                stages.insert(0, (precision, relaxed))
            guess = None
        assert state is not None
        return replace(_best_effort(state, STALLED), stop=STALLED)


def _require_room(block: Block, precision: type, more: float = 0.0) -> None:
    copies = (0.55 if precision is np.float32 else 1.05) * (2 if block.has_constant_bounds else 4)
    require_room(copies + more, block.size**2, f"a block of {block.size:,} variables")


class BlockAscent(Iterate[BlockResult]):
    """Sweeps in one precision, as in the graphical lasso of Friedman, Hastie and Tibshirani (2008)."""

    usual_limit, starts_feasible = USUAL_LIMIT, True

    def __init__(self, state: State, job: Job, tol: float, relaxed: bool, is_warm: bool) -> None:
        self.state, self.job, self.tol, self.relaxed = state, job, tol, relaxed
        self.iterations = state.sweeps
        # A path counts later by fitting again from a cold start, which would give another answer.
        self.counts = job.decides or is_warm
        # The radius as a multiple of its estimate, and whether more sweeps would gain nothing.
        self.calibration, self.is_spent = RADIUS_FORECAST, False

    def advance(self) -> float:
        state = self.state
        relaxation = state.control[steps.RELAXATION]
        self.residual = state.sweep(self.relaxed, self.job) if state.is_sound else np.nan
        self.iterations = state.sweeps
        if self.job.decides and self.iterations > EARLY_SWEEPS and self.residual < np.inf:
            self._tune(relaxation)
        if not self.residual < np.inf:
            return np.inf if state.is_sound else np.nan
        forecast = EXACT_FORECAST if _is_dense(state) else BOUND_FORECAST
        return float(forecast * state.control[steps.NEXT_CHANGE] / state.size)

    def _tune(self, relaxation: float) -> None:
        """The error falls by `relaxation - 1` at best. If it falls more slowly, more would gain."""
        control = self.state.control
        fall = np.sqrt(control[steps.NEXT_CHANGE] / (self.residual or 1.0))
        if fall < STUCK_FALL:
            raised = min(relaxation + (fall - (relaxation - 1)) / 2, MOST_RELAXATION)
            control[steps.RELAXATION] = max(control[steps.RELAXATION], raised)

    def patience(self, record_at: int, records: int) -> float:
        return 4 if self.state.is_single else 60 + 15 * records

    def certify(self, stop: str | None) -> BlockResult | None:
        if self.job.decides and not stop:
            stop = self._sweep_until_clear()
        state = self.state
        if stop and stop != STALLED:
            return _best_effort(state, stop) if state.is_sound else None
        if not self.residual < np.inf:
            return None
        answer = _certify(state, self.tol, counts=self.counts)
        is_short = not answer.certificate.meets(self.tol) or (self.job.decides and answer.undecided)
        if is_short and _is_rounded(state, self.residual):
            return _certify(state, self.tol, polishes=True, counts=self.counts)
        return answer

    def doubt(self, answer: BlockResult) -> Doubt:
        return Doubt(answer.undecided() if callable(answer.undecided) else answer.undecided, answer.radius)

    def finish(self, answer: BlockResult) -> BlockResult | None:
        """The forecast was too hopeful. Correct it, and go on."""
        if self.is_spent or not answer.radius < np.inf:
            return None
        self.calibration = 1.2 * answer.radius / self._estimated_radius
        return self.certify(None)

    @property
    def _estimated_radius(self) -> float:
        return float(np.sqrt(self.state.pivots.mean() * self.state.control[steps.NEXT_CHANGE] + EPSILON**2))

    def _sweep_until_clear(self) -> str | None:
        """A certificate costs several sweeps, so none is tried while the forecast leaves a doubt."""
        record, record_at = self.residual, self.iterations
        while self.residual < np.inf and not self.is_spent:
            state = self.state
            (places, values), floor = (
                state.edges(),
                state.is_single * SINGLE_FLOOR * np.sum(state.pivots**1.5),
            )
            radius = self.calibration * max(self._estimated_radius, floor / 3)
            if not (
                state.faint_edges(places, values, state.pivots, radius) or state.tight_zeros(places, radius)
            ):
                break
            if stop := self.job.exhausted(self.iterations, USUAL_LIMIT):
                return stop
            if self.residual < PROGRESS * record:
                record, record_at = self.residual, self.iterations
            is_stuck = self.iterations > record_at + (1 if state.is_single else 60 + record_at // 4)
            if state.is_single and (is_stuck or state.control[steps.NEXT_CHANGE] < floor**2):
                self._double_precision()
                record_at = self.iterations
            elif is_stuck or state.is_at_rest:
                self.is_spent = True
            if not self.is_spent:
                self.advance()
        return None

    def _double_precision(self) -> None:
        state = self.state
        try:
            _require_room(state.block, np.float64, -1.0)
        except LimitError:  # the gap is met, so the doubts are only counted
            self.is_spent = True
        else:
            self.state = State(state.block, np.float64, state, state.pool, state.workers)


def _certify(
    state: State,
    tol: float,
    stop: str | None = None,
    dense: bool = False,
    polishes: bool = False,
    counts: bool = False,
) -> BlockResult:
    """If it `counts` what is undecided, it needs the residual, which then often bounds the gap as well."""
    block, size, pivots = state.block, state.size, state.pivots.copy()
    found = state.precision()
    places, values, bounds, diagonal, extra, _ = found
    if polishes and not block.formulas:
        values, pivots = polished(state.w[:size, :size], places, values, pivots)
    terms = 2 * values * bounds
    linear, sizes = pivots @ diagonal + terms.sum(), pivots @ diagonal + np.abs(terms).sum() + abs(extra)
    dual = partial(_dual, block, state.w, places, values)
    found, precision, residual = found._replace(values=values), None, np.inf
    is_full = counts and _is_dense(state) and _has_many_edges(state)
    if is_full:  # a dense residual costs little more, and conditioning does not loosen it
        x, z = _dense_pair(state, found)
        residual = margins.dense_residual(x, z, block.roots, places, values, pivots, diagonal)
    if counts or not (dense or _is_dense(state)):
        precision = sparse.by_rows(places, values, pivots)
        residual = residual if is_full else state.residual(precision, found)
    gap = residual**2 / (2 * (1 - residual)) if residual < 1 else np.inf
    if dense or (_is_dense(state) and not gap <= tol * size):
        x, z = _dense_pair(state, found)
        logdet, of_w = steps.dense_logdets(
            x, z, block.roots, places, values, pivots, diagonal, np.empty_like(z)
        )
        gap = linear - logdet - of_w - size
    else:
        assert precision is not None
        is_final = stop or Certificate(0.0, gap, size, sizes).meets(tol)
        logdet = sparse_cholesky.logdet(precision) if is_final else 0.0
    certificate = Certificate(linear + extra - logdet, np.inf if np.isnan(gap + logdet) else gap, size, sizes)
    if counts:
        doubt = _doubt(state, found, pivots, certificate, residual)
        return BlockResult(pivots, places, values, dual, certificate, state.sweeps, *doubt)
    later = partial(_count_later, block, state.w, found, pivots, certificate)
    return BlockResult(pivots, places, values, dual, certificate, state.sweeps, later)


def _dense_pair(state: State, found: Precision) -> tuple[Array, Array]:
    """x, and z off the diagonal."""
    (x, *limits), z = state.block.whole(), np.zeros((state.size, state.size))
    steps.write_dual(x, *limits, state.block.roots, state.w, found.places, found.values, z)
    if found.slopes is not None:
        z[tuple(found.places)] = z[tuple(found.places[::-1])] = found.slopes
    return x, z


def _doubt(state: State, found: Precision, pivots: Array, certificate: Certificate, residual: float) -> Doubt:
    residual = min(residual + margins.rounding(pivots), margins.residual_of(certificate.error))
    radius = margins.radius_of(residual) if certificate.gap < np.inf else np.inf
    faint = state.faint_edges(found.places, found.values, pivots, radius)
    return Doubt(faint + state.tight_zeros(found.places, min(radius, 1e30)), radius)


def _count_later(block: Block, w: Array, found: Precision, pivots: Array, certificate: Certificate) -> int:
    """Only W was kept, so the bounds are read again."""
    _require_room(block, w.dtype.type)
    with threads.ThreadPool(1) as pool:
        state = State(block, w.dtype.type, None, pool, 1)
        state.w = w
        residual = state.residual(sparse.by_rows(found.places, found.values, pivots), found)
        return _doubt(state, found, pivots, certificate, residual).count


def _is_rounded(state: State, change: float) -> bool:
    """Whether the sweeps are at rest, with a precision so large that only its rounding may be left."""
    is_large = state.pivots.max() > ROUNDED_PIVOT
    return not state.is_single and state.size <= DENSE_SIZE and is_large and change < 1e-10 * state.size


def _is_dense(state: State) -> bool:
    """Two factorisations give the gap itself, where the residual gives a bound that conditioning loosens."""
    return state.size <= DENSE_SIZE and (_has_many_edges(state) or not state.is_single)


def _has_many_edges(state: State) -> bool:
    return state.size**2 < SPARSENESS * len(state.members)


def _best_effort(state: State, stop: str) -> BlockResult:
    """A feasible point and a true gap, however early."""
    answer = _certify(state, 0.0, stop, polishes=_is_rounded(state, 0.0) and stop == STALLED)
    if np.isnan(answer.certificate.objective):  # not positive definite yet, but its diagonal is
        state.forget_regressions()
        answer = _certify(state, 0.0, stop)
    if answer.certificate.gap == np.inf and state.size <= 4000:
        return _certify(state, 0.0, stop, dense=True)
    return answer


def _make_definite(state: State, job: Job) -> None:
    """Raise the diagonal until W is positive definite, then lower it again as the ascent makes room."""
    square = state.w[: state.size, : state.size]
    least = _least_eigenvalue(square)
    surplus = 0.0 if least > 1e-4 else 0.1 - least
    least += surplus
    while surplus > 0 and not job.exhausted(state.sweeps, USUAL_LIMIT):
        np.fill_diagonal(square, 1 + surplus)
        state.tighten(1e-4 * least)
        for _ in range(50):
            is_moving = state.sweep(False, job) * state.pivots.max() > 0.02 * state.size**0.5
            if not is_moving or job.exhausted(state.sweeps, USUAL_LIMIT):
                break
        least = _least_eigenvalue(square)
        if not state.is_sound or least < SINGULAR / 10 or _ceiling(state) < SINGULAR:
            raise Singular(square)
        lowered = surplus if least > 1.2 * surplus else 0.8 * least
        surplus, least = surplus - lowered, least - lowered
    np.fill_diagonal(square, 1)
    state.tighten(max(1e-3 * least, 1e-15))


def _raise_diagonal(state: State) -> None:
    """With formulas W need not start within its intervals: each column's update brings it in."""
    square = state.w[: state.size, : state.size]
    if (least := _least_eigenvalue(square)) < SINGULAR:
        square[np.diag_indices(state.size)] += 0.1 - least
    state.tighten(max(1e-3 * least, 1e-6))


def _ceiling(state: State) -> float:
    """For a definite K and any W within the bounds, its least eigenvalue times tr K is at most <K, W>."""
    places, values, bounds, *_ = state.precision()
    is_definite = not np.isnan(sparse_cholesky.logdet(sparse.by_rows(places, values, state.pivots)))
    return 1 + 2 * (values @ bounds) / state.pivots.sum() if is_definite else np.inf


def _least_eigenvalue(matrix: Array) -> float:
    least = partial(scipy.linalg.eigh, eigvals_only=True, subset_by_index=(0, 0))
    return float(factors.factored(least, matrix)[0])


def _dual(block: Block, w: Array, places: Array, values: Array) -> Array:
    require_room(2, block.size**2, f"z on a block of {block.size:,} variables")
    z = np.zeros((block.size, block.size))
    steps.write_dual(*block.whole(), block.roots, w, places, values, z)
    return z


def _is_pinned(block: Block) -> bool:
    """Whether every interval off the diagonal is a single point."""
    if block.has_constant_bounds:
        return np.array_equal(block.own.lower, block.own.upper)
    rows = (block.strip(top, top + 1) for top in range(block.size - 1))
    return all(np.array_equal(row.lower[0, 1:], row.upper[0, 1:]) for row in rows)


def _inverted(block: Block) -> BlockResult:
    size = block.size
    require_room(6, size * size, f"the inverse of a block of {size:,} variables")
    x, lower, _ = block.whole()
    z = np.full((size, size), lower)
    w = (x - z) * np.outer(block.roots, block.roots)
    np.fill_diagonal(w, 1)
    if _least_eigenvalue(w) <= 4 * size * EPSILON:
        raise Singular(w)
    inverse = scipy.linalg.cho_solve(scipy.linalg.cho_factor(w), np.eye(size))
    inverse = (inverse + inverse.T) / 2
    places = np.array(np.nonzero(np.tril(inverse, -1)))
    values, pivots = inverse[tuple(places)], inverse.diagonal().copy()
    logdet, of_w = steps.dense_logdets(
        x, z, block.roots, places, values, pivots, np.ones(size), np.empty((size, size))
    )
    linear = float(np.vdot(inverse, w))
    if np.isnan(logdet + of_w):
        raise Singular(w)
    certificate = Certificate(
        linear - logdet, linear - logdet - of_w - size, size, float(np.abs(inverse * w).sum())
    )
    return BlockResult(pivots, places, values, z.copy, certificate)
