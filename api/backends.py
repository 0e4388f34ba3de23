"""Solving a checked problem with the program's own solvers, or with cvxpy."""

import warnings

from cse.errors import FallbackWarning
from cse.options import require_among
from cse.request import Request
from cse.runtime.core.problem import Problem
from cse.runtime.core.program import CompiledProgram
from cse.runtime.core.solution import Solution
from cse.runtime.reductions.reduction import Reduction

BACKENDS = ("native", "cvxpy")


def warn_before(program: CompiledProgram, request: Request, backend: str, stacklevel: int) -> None:
    """Check the backend, and give the warnings that need no solution."""
    require_among("backend", backend, BACKENDS)
    request.warn(stacklevel)
    if backend == "native" and not program.is_native:
        cause = program.fallback_cause or "all its terms"
        message = f"no native solver takes {cause} in '{program.name}', so cvxpy runs, which is slower"
        warnings.warn(f"{message}; explain() says more", FallbackWarning, stacklevel)


def solve(
    program: CompiledProgram, problem: Problem, reduction: Reduction | None = None, backend: str = "native"
) -> Solution:
    if backend == "native":
        return program.solve(problem, reduction)
    from cse.conic.reference import solve_reference

    return solve_reference(program, problem)
