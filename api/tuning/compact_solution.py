"""What a path keeps of each solution."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cse.runtime.core.layout import Blocks
from cse.runtime.core.problem import Problem
from cse.runtime.core.program import CompiledProgram
from cse.runtime.core.solution import Solution
from cse.runtime.reductions.reduction import Reduction
from cse.tuning.sweep import Sweep

# Parts with more entries than this keep only their nonzeros along a path.
KEPT_ENTRIES = 1 << 15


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
        parts.append(replace(part, layout=layout, dual=partial(ask, "z"), undecided=undecided))
    return replace(solution, blocks=parts)


def _solved_again(
    program: CompiledProgram, problem: Problem, reduction: Reduction, place: int, name: str
) -> Any:
    problem.x.require_unchanged()
    return getattr(program.solve(problem, reduction).blocks[place], name)
