"""A regression at many levels, with no Python between one and the next."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.sparse

from cse.errors import NoSolutionError
from cse.runtime.core.arrays import Array
from cse.runtime.core.layout import Layout
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import BlockSolution, Certificate, Nonzeros
from cse.runtime.generators.regression import SLOPE, Regression
from cse.runtime.parallel.threads import ThreadPool, allowed, single_threaded_blas
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.drive import converge
from cse.runtime.solvers.regression import newton
from cse.runtime.solvers.regression import state as at
from cse.runtime.solvers.regression.solver import ProximalNewton, recount, started, workspace_for
from cse.runtime.solvers.regression.workspace import Workspace

# The kernel comes up for Ctrl-C and the clock after steps that would read the design's entries this often.
ENTRIES_PER_CALL = 1 << 29
# A path of so many levels, on a design of so many entries, is cut in two of about equal work: nearer the
# dense end if the Hessian is most of it, and nearer the middle if the scans are.
FORKED_LEVELS, FORKED_ENTRIES, CUTS = 30, 1 << 17, (0.72, 0.6)


@dataclass(frozen=True)
class Stretch:
    """Certified fits at consecutive levels. `losses` are above the saturated loss, so half the deviances."""

    theta: scipy.sparse.csr_array
    intercepts: Array | None
    losses: Array
    # The kernel's report, with the objectives as they were declared.
    report: Array
    scale: float
    layout: Layout
    model_at: Callable[[float], Model]
    levels: Array
    tol: float

    def solution(self, k: int) -> BlockSolution:
        own, row = slice(*self.theta.indptr[k : k + 2]), self.report[k].tolist()
        order = np.argsort(self.theta.indices[own])
        theta = Nonzeros(self.theta.indices[own][order].astype(np.int64), self.theta.data[own][order])
        certificate = Certificate(row[newton.OBJECTIVE], row[newton.GAP], self.scale, row[newton.TERMS])
        intercept = None if self.intercepts is None else self.intercepts[k].copy()
        again = partial(_started_at, self.model_at, float(self.levels[k]))
        iterations = int(row[newton.ITERATIONS])
        dual, undecided = partial(_dual_at, again, self.tol), partial(recount, again, theta)
        return BlockSolution(
            self.layout, theta, dual, certificate, iterations, intercept=intercept, undecided=undecided
        )


def along(model_at: Callable[[float], Model], values: Sequence[float], job: Job) -> Iterator[Stretch]:
    """For falling values of a level that moves only the bounds and the ridge, in a straight line.

    Ends early at a limit, or at a value that gives trouble, which the driver can then explain.
    """
    levels, model = np.array(values, float), model_at(values[0])
    regression, space = model.generator, workspace_for(model, job, is_path=True)
    assert isinstance(regression, Regression)
    last = model_at(values[-1])
    assert isinstance(last.generator, Regression)
    top, bottom = space.penalty(model.support, regression), space.penalty(last.support, last.generator)
    with np.errstate(invalid="ignore"):
        slope = np.where(top == bottom, 0.0, (top - bottom) / (levels[0] - levels[-1]))
    # Where a penalty vanishes there may be no solution.
    if np.any((bottom == 0) & (top != 0)):
        levels = levels[:-1]
    if np.any(bottom[at.LOWER] > 0) or np.any(bottom[at.UPPER] < 0):  # the kernel needs 0 in C
        return
    if not len(levels) or (job.max_iter or np.inf) < newton.STEPS_PER_VALUE or not np.isfinite(slope).all():
        return
    try:
        space.prepare(top, job)
    except NoSolutionError:
        return
    line = np.array([bottom - values[-1] * slope, slope])
    walk, (rows, width) = partial(_walk, model_at, model, line), space.regression.design.matrix.shape
    # Half a cache that is too small would cost more than a second thread gains.
    is_cramped = 0 < len(space.columns.cache) <= min(width, 4 * rows)
    if is_cramped or len(levels) < FORKED_LEVELS or _entries(space) * regression.columns < FORKED_ENTRIES:
        yield from walk(space, levels, job)
        return
    # The dense end starts cold on a second thread. It does so with one too, so that the fits are the same.
    is_scanned_most = width > 4 * rows and len(space.columns.coarse) and not space.cells.has_balls
    cut, later = int(len(levels) * CUTS[bool(is_scanned_most)]), replace(job, parent=job)
    rest = walk(space.forked(), levels[cut:], later)
    with ThreadPool(threads := allowed()) as pool, single_threaded_blas() if threads > 1 else nullcontext():
        future = pool.submit(list, rest) if threads > 1 else None
        try:
            for stretch in walk(space, levels[:cut], job):
                cut -= len(stretch.losses)
                yield stretch
            yield from () if cut else future.result() if future else rest
        finally:
            later.cancelled = True


def _entries(space: Workspace) -> int:
    """What a pass over the design costs, in dense entries."""
    matrix = space.regression.design.matrix
    return matrix.size * (8 if scipy.sparse.issparse(matrix) else 1)


def _walk(
    model_at: Callable[[float], Model], model: Model, line: Array, space: Workspace, levels: Array, job: Job
) -> Iterator[Stretch]:
    assert isinstance(model.generator, Regression)
    report = np.zeros((len(levels), newton.REPORTED + space.coefficients.responses))
    progress, positions, entries = np.zeros(3, np.int64), np.empty(1 << 14, np.int64), np.empty(1 << 14)
    budget, done, outcome = 1 + ENTRIES_PER_CALL // max(_entries(space), 1 << 16), 0, newton.PAUSED
    while outcome in (newton.PAUSED, newton.NEEDS_ROOM) and not job.is_over:
        arrays, results = (space.columns, space.rows, space.cells, space.work), (report, positions, entries)
        outcome = newton.walk(*arrays, line, levels, progress, results, budget, job.decides)
        stops = np.append(0, report[: progress[0], newton.STOP]).astype(np.int64)
        if outcome == newton.NEEDS_ROOM:
            space.make_room()
            if (needed := stops[-1] + 2 * space.work.counts[at.SIZE]) > len(entries):
                positions, entries = np.resize(positions, 3 * needed), np.resize(entries, 3 * needed)
        if (outcome == newton.NEEDS_ROOM and not job.is_over) or progress[0] == done:
            continue
        own, starts = slice(stops[done], stops[-1]), stops[done:] - stops[done]
        rows = report[done : progress[0]].copy()
        nonzeros = entries[own].copy(), positions[own].copy(), starts
        theta = scipy.sparse.csr_array(nonzeros, (len(rows), model.layout.size))
        fits = np.repeat(np.arange(len(rows)), np.diff(starts))
        intercepts = space.intercepts(rows[:, newton.REPORTED :], positions[own], entries[own], fits)
        losses = rows[:, newton.LOSS] - space.work.numbers[at.SATURATED] + space.restated.unexplained
        rows[:, newton.OBJECTIVE] += space.constant + model.generator.constant
        solved, done = levels[done : progress[0]], progress[0]
        yield Stretch(theta, intercepts, losses, rows, space.scale, model.layout, model_at, solved, job.tol)


def _started_at(model_at: Callable[[float], Model], level: float, job: Job) -> ProximalNewton:
    return started(model_at(level), job)


def _solved(again: Callable[[Job], ProximalNewton], job: Job) -> ProximalNewton:
    iterate = again(job)
    converge(iterate, job.tol, job.exhausted)
    return iterate


def _dual_at(again: Callable[[Job], ProximalNewton], tol: float) -> Array:
    return _solved(again, Job(tol)).certify(None).z


def null_dual(model: Model, job: Job) -> Array:
    """z at the fit of the coefficients that are free of any penalty but a ridge, with the others at 0."""
    regression, space = model.generator, workspace_for(model, job, is_path=True)
    assert isinstance(regression, Regression)
    penalty = space.penalty(model.support, regression)
    is_free = space.unpenalised(penalty, np.zeros(space.coefficients.count)).all(axis=0)
    penalty[: at.RIDGE] = np.where(is_free, 0.0, [[-np.inf], [np.inf], [0.0]])
    space.prepare(penalty, replace(job, tol=1e-14))
    space.begin()
    for _ in range(ProximalNewton.usual_limit):
        space.step()
        if space.is_optimal or job.is_over or not space.work.numbers[at.DECREASE]:
            break
    return space.dual(-space.rows.current[SLOPE]) - regression.slope


def screened(model: Model, job: Job) -> Array:
    """Flat like theta: False where it is proved to be 0, by the sphere around the solution's residual.

    With no bound on the curvature there is no sphere, and it is False outside the final working set.
    """
    space = _solved(partial(started, model), job).space
    is_working = space.cells.slots >= 0
    is_nonzero = is_working & (space.work.values[at.THETA, np.maximum(space.cells.slots, 0)] != 0)
    space.cells.bounds[...] = space.coefficients.bounds(model.support, space.source.slope)
    kept = space.kept(space.radius()) | is_nonzero if space.radius() < np.inf else is_working
    return space.coefficients.entries(kept)
