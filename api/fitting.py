"""One call of `fit`."""

import sys
import time
from typing import Any

from cse.backends import solve, warn_before
from cse.executors.adapters import as_executor, with_executor
from cse.fit import Fit, warned
from cse.request import read_request
from cse.results.kinds import make_fit
from cse.runtime.core.program import CompiledProgram
from cse.shared_reduction import SharedReduction


def fit(
    asked: CompiledProgram, x: Any, backend: str, progress: bool, executor: Any, arguments: dict[str, Any]
) -> Fit:
    started, reduction, executor = time.perf_counter(), None, as_executor(executor)

    def announce(news: str) -> None:
        print(f"{asked.name} [{time.perf_counter() - started:.2f} s] {news}", file=sys.stderr)

    if isinstance(x, SharedReduction):
        request, reduction = x.serve(asked, arguments, executor)
    else:
        options = ("backend", "progress", "executor")
        request = read_request(asked, x, arguments, options, stream=True, takes_variant=True)
    program = request.variant or asked
    warn_before(program, request, backend, stacklevel=4)
    problem = with_executor(request.problem, executor)
    if progress:
        announce(f"read an input of shape {problem.x.shape}")
        if problem.reduce and backend == "native":
            reduction = reduction or program.reduce(problem)
            announce(f"solving on {reduction}")
    solution = solve(program, problem, reduction if problem.reduce else None, backend)
    if progress:
        announce(f"{solution.status} after {solution.iterations} iterations, gap {solution.gap:.2g}")
    return warned(make_fit(program, request, solution), stacklevel=4)
