"""Going on from a small gap until every zero, rank and fusion is decided."""

import math
from collections.abc import Callable

from cse.runtime.core.problem import Job
from cse.runtime.core.solution import ROUNDINGS
from cse.runtime.solvers.protocols import Answer, Doubt, Iterate

# A round that leaves the radius above this share of the least so far has gained nothing.
GAIN = 0.5
# So many such rounds in a row show that only rounding is left.
IDLE_ROUNDS = 3
LEAST_STEPS = 4
# Plain steps end after as many again as met `tol`, or so many, once they have visited so many entries.
# They go on while each round halves the count.
MOST_STEPS, SMALL_WORK = 200, 5_000_000


def decide(
    iterate: Iterate[Answer], answer: Answer, doubt_of: Callable[[Answer], Doubt], job: Job, size: int
) -> tuple[Answer, int]:
    """From an answer that meets `tol`, the one that leaves least undecided, and how much that is.

    Each round is the solver's finish if it has one that gains, and otherwise more of its own steps, on `size`
    entries.
    """
    doubt, idle, may_finish = doubt_of(answer), 0, True
    limit = max(iterate.iterations + min(iterate.iterations, MOST_STEPS), SMALL_WORK // max(size, 1))
    before = doubt.count
    while doubt.count and doubt.radius and idle < IDLE_ROUNDS:
        if job.exhausted(iterate.iterations, iterate.usual_limit):
            break
        closer = iterate.finish(answer) if may_finish else None
        is_finish = closer is not None
        if not is_finish and iterate.iterations >= limit and 2 * doubt.count > before:
            break
        before = doubt.count
        closer = closer or _advanced(iterate, job, doubt.count)
        has_gained = False
        if closer and closer.certificate.meets(job.tol):
            found = doubt_of(closer)
            has_gained = found.radius < GAIN * doubt.radius
            if found.radius < doubt.radius or not found.count:
                answer, doubt = closer, found
        idle, may_finish = 0 if has_gained else idle + 1, has_gained or not is_finish
    return answer, doubt.count


def _advanced(iterate: Iterate[Answer], job: Job, count: int) -> Answer | None:
    """After a third as many steps again, or up to as many again while the estimated gap is too large.

    The count falls about as the square root of the gap does.
    """
    least, goal = max(LEAST_STEPS, iterate.iterations // 3), None
    for taken in range(1, 3 * least + 1):
        if math.isnan(estimate := iterate.advance()):
            return None
        goal = goal or max(estimate / (2 * count) ** 2, ROUNDINGS)
        is_enough = taken >= least and not goal < estimate < math.inf
        if is_enough or job.exhausted(iterate.iterations, iterate.usual_limit):
            break
    return iterate.certify(None)
