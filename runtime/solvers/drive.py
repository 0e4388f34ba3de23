"""The driver: limits, stalls, hand-overs from solver to solver, and the status."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from cse.errors import LimitError
from cse.runtime.core.layout import Layout
from cse.runtime.core.memory import require_room_to_solve
from cse.runtime.core.problem import Job, Problem
from cse.runtime.core.signature import Params
from cse.runtime.core.solution import BlockSolution, Certificate, Solution
from cse.runtime.inputs.stored import EntrySource
from cse.runtime.parallel.threads import one_blas_pool
from cse.runtime.reductions.reduction import Reduction
from cse.runtime.solvers.deciding import decide
from cse.runtime.solvers.doubt import model_doubt, relative_radius
from cse.runtime.solvers.protocols import Answer, Doubt, Iterate, ModelBuilder, Solver, Subproblem

STALLED = "stalled"
# A residual is a record low if it is below this share of the last one.
PROGRESS = 0.7
# A gap this many times its estimate says nothing about later estimates.
WILD_MISS = 1e6


def converge(
    iterate: Iterate[Answer], tol: float, exhausted: Callable[[int, int], str | None]
) -> tuple[Answer | None, str | None]:
    """Advance until a certificate meets `tol`. Returns the last answer, and why it falls short if it does.

    `exhausted` is `Job.exhausted`, or the budget of an inner problem.
    """
    record, record_at, records = math.inf, iterate.iterations, 0
    calibration, due = 1.0, 0
    stop = exhausted(iterate.iterations, iterate.usual_limit) if iterate.starts_feasible else None
    while True:
        estimate = math.inf if stop else iterate.advance()
        done = iterate.iterations
        stop = stop or exhausted(done, iterate.usual_limit)
        if iterate.residual < PROGRESS * record:
            record, record_at, records = iterate.residual, done, records + 1
        if not stop and (math.isnan(estimate) or done > record_at + iterate.patience(record_at, records)):
            stop = STALLED
        if not stop and (done < due or calibration * estimate > tol):
            iterate.screen()
            continue
        answer = iterate.certify(stop)
        if answer and answer.certificate.meets(tol):
            return answer, None
        if stop:
            return answer, stop
        if wait := iterate.wait():
            due = done + wait
        elif answer:
            gap, expected = answer.certificate.gap, estimate * abs(answer.certificate.scale)
            calibration = gap / expected if gap < WILD_MISS * expected else min(10 * calibration, 1e100)


def drive(
    solvers: Sequence[Solver],
    model: ModelBuilder | None,
    source: EntrySource,
    layout: Layout,
    params: Params,
    job: Job,
) -> BlockSolution:
    """Solve on one layout. A solver that declines, stalls or has no answer hands over to the next.

    If the next does no better, or has no room, the stalled answer stands.
    """
    problem, best = Subproblem(source, layout, model, params), None
    for position, solver in enumerate(solvers):
        try:
            answer = (one_blas_pool()(_attempt) if solver.mixes_blas else _attempt)(solver, problem, job)
        except LimitError:
            if best is None or best.certificate.gap == math.inf:
                raise
            continue
        if answer is None:
            continue
        answer = replace(answer, solver=position) if position else answer
        if best is None or not answer.stop or answer.certificate.gap <= best.certificate.gap:
            best = answer
        if answer.stop != STALLED:
            return best if best is answer or answer.stop == "uncertified" else replace(best, stop=answer.stop)
    assert best, "the last solver always answers"
    return best


def _attempt(solver: Solver, problem: Subproblem, job: Job) -> BlockSolution | None:
    """One solver's answer, with a `stop` if it falls short. After a stall, `problem` has the restart."""
    if solver.copies:
        require_room_to_solve(solver.copies, problem.layout)
    started = solver.start(problem, job)
    doubt_of = partial(solver.doubt or model_doubt, problem)
    if not isinstance(started, Iterate):
        answer = started
        if answer and not answer.stop and not answer.certificate.meets(job.tol):
            is_late = job.is_over and math.isfinite(answer.certificate.objective)
            answer = replace(answer, stop="time_limit" if is_late else STALLED)
    else:
        answer, stop = converge(started, job.tol, job.exhausted)
        if answer and stop == STALLED:
            problem.restart = started.restart(answer)
        if answer and stop:
            answer = replace(answer, stop=stop)
        elif answer and job.decides and not callable(answer.undecided):
            answer, count = decide(
                started,
                answer,
                lambda each: started.doubt(each) or _known(each) or doubt_of(each),
                job,
                problem.layout.size,
            )
            answer = replace(answer, undecided=count)
    if answer and answer.undecided is None:  # nobody may ask
        return replace(answer, undecided=partial(_count, doubt_of, answer))
    return answer


def _known(answer: BlockSolution) -> Doubt | None:
    """If its solver counted as it certified, the gap measures progress."""
    return (
        Doubt(answer.undecided, relative_radius(answer.certificate))
        if isinstance(answer.undecided, int)
        else None
    )


def _count(doubt_of: Callable[[BlockSolution], Doubt], answer: BlockSolution) -> int:
    return doubt_of(answer).count


def conclude(
    solvers: Sequence[Solver],
    solve_all: Callable[[Job], list[BlockSolution]],
    problem: Problem,
    reduction: Reduction,
    constant: float = 0.0,
) -> Solution:
    """Add up the blocks' certificates and the `constant` that solvers leave out of A, and judge the sum."""
    job = problem.job
    blocks = solve_all(job)
    total = _total(blocks, constant)
    is_optimal = total.meets(job.tol)
    sizes = 0.0 if is_optimal else sum(abs(block.certificate.scale) for block in blocks)
    if sizes and not any(block.stop for block in blocks):
        # The blocks' objectives cancel, so each must do better than its own size asks.
        blocks = solve_all(replace(job, tol=job.tol * abs(total.scale) / (2 * sizes)))
        total = _total(blocks, constant)
        is_optimal = total.meets(job.tol)
    status = "optimal" if is_optimal else _worst_stop(blocks)
    name = solvers[0].name
    if len(solvers) > 1 and blocks:
        name = " and ".join([solvers[k].name for k in sorted({block.solver for block in blocks})])
    return Solution(problem.x, reduction, blocks, total, status, name)


def _total(blocks: list[BlockSolution], constant: float) -> Certificate:
    if len(blocks) == 1 and not constant:
        return blocks[0].certificate
    return sum((block.certificate for block in blocks), Certificate(constant, 0.0, 0.0, abs(constant)))


def _worst_stop(blocks: list[BlockSolution]) -> str:
    stops = (block.stop for block in blocks if block.stop)
    return min(stops, key=lambda stop: stop == "uncertified", default=STALLED)
