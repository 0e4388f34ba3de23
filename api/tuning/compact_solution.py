"""What a path keeps of each solution."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cse.runtime.core.layout import Blocks
from cse.runtime.core.problem import Problem
from cse.runtime.core.program import CompiledProgram
from cse.runtime.core.solution import Certificate, Solution
from cse.runtime.reductions.reduction import Reduction
from cse.tuning.sweep import Sweep

# Parts with more entries than this keep only their nonzeros along a path.
KEPT_ENTRIES = 1 << 15
# The tolerance of a second fit for z: as a share of the gap that it must prove, and at least.
TIGHTER, TIGHTEST = 1e-2, 1e-14


def compacted(sweep: Sweep, value: float, solution: Solution) -> Solution:
    """Without the dense arrays of large blocks or of clusterings. Asking for z then fits again."""
    is_large = any(part.layout.size > KEPT_ENTRIES for part in solution.blocks)
    if not (sweep.program.result == "clusters" or (is_large and sweep.graph)) or sweep.backend == "cvxpy":
        return solution
    problem = sweep.problem_at(value)
    problem = replace(problem, job=replace(problem.job, memory=None, deadline=np.inf, executor=None))
    parts = []
    for place, part in enumerate(solution.blocks):
        if part.clusters is None and 2 * len((nonzeros := part.nonzeros).values) < part.layout.size:
            part = replace(part, primal=nonzeros)
        layout = (
            part.layout.part(0, len(part.layout.heights)) if isinstance(part.layout, Blocks) else part.layout
        )
        ask = partial(_solved_again, sweep.program, problem, solution.reduction, place)
        undecided = partial(ask, "undecided_count") if callable(part.undecided) else part.undecided
        dual = partial(ask, "z", None if part.clusters is not None or part.stop else part.certificate)
        parts.append(replace(part, layout=layout, dual=dual, undecided=undecided))
    return replace(solution, blocks=parts)


def _solved_again(
    program: CompiledProgram,
    problem: Problem,
    reduction: Reduction,
    place: int,
    name: str,
    promised: Certificate | None = None,
) -> Any:
    """The path's fit may have started warm. If this one's z does not prove that gap, a tighter one does."""
    problem.x.require_unchanged()
    block = program.solve(problem, reduction).blocks[place]
    found = block.certificate
    if promised and promised.scale and promised.objective - (found.objective - found.gap) > promised.error:
        tol = min(max(TIGHTER * promised.error / abs(promised.scale), TIGHTEST), problem.job.tol)
        block = program.solve(replace(problem, job=replace(problem.job, tol=tol)), reduction).blocks[place]
    return getattr(block, name)
