"""Choosing and running a conic solver."""

from __future__ import annotations

import inspect
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic
from types import FrameType
from typing import Any

import cvxpy as cp
import numpy as np

from cse.compiler.conic.attainment import is_unattained
from cse.compiler.conic.limits import interior_point_bytes, reserve, room, triangle
from cse.compiler.conic.model import infeasible
from cse.errors import InputError, NoSolutionError, suggestion

SOLVERS = ("CLARABEL", "SCS")
# Past this many operations for each factorisation of the semidefinite cones, SCS is the quicker.
INTERIOR_POINT_WORK = 2e8
SMALLEST_TOLERANCE = 1e-13
SCS_ITERATIONS = 100_000
# SCS handles Ctrl-C itself, and cvxpy reports that as a solver's failure.
SCS_INTERRUPTED = -5
# Makes the solver's call. It may raise TimeoutError, since solvers look at the clock only between steps.
Caller = Callable[[Callable[[], Any]], Any]


@dataclass(frozen=True)
class Outcome:
    """`solution` is cvxpy's record, or None if there is no point. `stop` names the limit that ended it."""

    solution: Any
    converged: bool
    stop: str | None
    iterations: int


@contextmanager
def until(deadline: float) -> Iterator[None]:
    """Raises TimeoutError in cvxpy's own code, which can take longer to build a problem than to solve it."""

    def watch(frame: FrameType, *_: object) -> None:
        if monotonic() >= deadline and frame.f_globals.get("__name__", "").startswith("cvxpy."):
            code = frame.f_code
            # Python drops an error in a generator or an object that it is discarding.
            if not (code.co_flags & inspect.CO_GENERATOR or code.co_name.startswith(("__", "<"))):
                raise TimeoutError

    if is_free := deadline < np.inf and sys.gettrace() is None:  # a debugger keeps the hook
        sys.settrace(watch)
    try:
        yield
    finally:
        if is_free:
            sys.settrace(None)


def choose_solvers(cone_sides: list[int], solver: str | None) -> list[str]:
    """The solvers to try, in order."""
    memory = interior_point_bytes(cone_sides)
    if solver is not None:
        if solver.upper() not in SOLVERS:
            raise InputError(f"Unknown solver '{solver}'. {suggestion(solver.upper(), SOLVERS)}")
        if solver.upper() == "CLARABEL":
            reserve(memory, "Clarabel's semidefinite cones")
        return [solver.upper()]
    if memory > room():
        return ["SCS"]
    work = sum(triangle(side) ** 3 for side in cone_sides)
    return ["CLARABEL", "SCS"] if work <= INTERIOR_POINT_WORK else ["SCS", "CLARABEL"]


def run(
    problem: cp.Problem,
    solvers: list[str],
    tol: float,
    deadline: float,
    max_iter: int | None = None,
    call: Caller = operator.call,
) -> Outcome:
    tol = max(tol, SMALLEST_TOLERANCE)
    inaccurate = None
    for solver in solvers:
        if inaccurate and solver == "SCS":
            break  # It would take far longer to get as close as an interior-point method has.
        for settings in _settings(solver, tol):
            try:
                outcome = _attempt(problem, solver, settings, tol, deadline, max_iter, call)
            except cp.SolverError:
                continue
            except TimeoutError:
                outcome = Outcome(None, False, "time_limit", 0)
            if outcome.converged:
                return outcome
            if outcome.stop:
                return replace(inaccurate or outcome, stop=outcome.stop)
            if outcome.solution is not None:
                inaccurate = outcome
    if inaccurate:
        return inaccurate
    raise NoSolutionError(
        f"{' and '.join(solvers)} found no solution: the problem is unbounded, infeasible or badly scaled."
    )


def _settings(solver: str, tol: float) -> list[dict[str, float]]:
    if solver == "SCS":
        return [{"eps_abs": tol, "eps_rel": tol, "max_iters": SCS_ITERATIONS}]
    # The error in theta can be the square root of the gap, so first aim well below `tol`.
    # If that overshoots and loses accuracy, aim at `tol` itself with shorter steps.
    return [
        {"tol_gap_abs": aim, "tol_gap_rel": aim, "tol_feas": aim, "max_step_fraction": step}
        for aim, step in ((max(tol * 1e-4, SMALLEST_TOLERANCE), 0.99), (tol, 0.8))
    ]


def _attempt(
    problem: cp.Problem,
    solver: str,
    settings: dict[str, float],
    tol: float,
    deadline: float,
    max_iter: int | None,
    call: Caller,
) -> Outcome:
    if monotonic() >= deadline:
        raise TimeoutError
    with until(deadline):
        data, chain, inverse = problem.get_problem_data(solver, solver_opts={})
    seconds, steps = ("time_limit_secs", "max_iters") if solver == "SCS" else ("time_limit", "max_iter")
    if deadline < np.inf:
        # SCS reads a limit of zero as no limit.
        settings[seconds] = max(deadline - monotonic(), 1e-6)
    if max_iter is not None:
        settings[steps] = max_iter
    raw = call(partial(chain.solve_via_data, problem, data, solver_opts=settings))
    if solver == "SCS" and raw["info"]["status_val"] == SCS_INTERRUPTED:
        raise KeyboardInterrupt
    solution = chain.invert(raw, inverse)
    if solution.status == cp.UNBOUNDED:
        raise NoSolutionError("The problem has no solution: its objective is unbounded below.")
    if solution.status == cp.INFEASIBLE:
        raise infeasible()

    if solver == "SCS":
        accurate, iterations = solution.status == cp.OPTIMAL, raw["info"]["iter"]
    else:
        gap = abs(raw.obj_val - raw.obj_val_dual) / max(1.0, abs(raw.obj_val))
        accurate, iterations = bool(np.max([gap, raw.r_prim, raw.r_dual]) <= tol), raw.iterations
    present = solution.status in cp.settings.SOLUTION_PRESENT
    stop = "time_limit" if monotonic() >= deadline else None
    stop = "max_iter" if max_iter is not None and iterations >= max_iter else stop
    converged = present and accurate
    if present and (converged or not stop):
        slacks, prices = (raw["s"], raw["y"]) if solver == "SCS" else (raw.s, raw.z)
        if is_unattained(data, np.asarray(slacks), np.asarray(prices)):
            raise NoSolutionError("the objective has no minimum: it never stops falling as theta grows.")
    return Outcome(solution if present else None, converged, None if converged else stop, iterations)
