"""Choosing and running a conic solver."""

from __future__ import annotations

from dataclasses import dataclass
from time import monotonic
from typing import Any

import cvxpy as cp
import numpy as np

from cse.compiler.conic.limits import MEMORY_LIMIT, interior_point_bytes, reserve, triangle
from cse.errors import InputError, NoSolutionError, suggestion

# Past this many operations for each factorisation of the semidefinite cones, SCS is the quicker.
INTERIOR_POINT_WORK = 2e9
# Near the solution the error in theta can be the square root of the gap, so aim well below `tol`.
CLARABEL_MARGIN = 1e-4
SMALLEST_TOLERANCE = 1e-13


@dataclass(frozen=True)
class Outcome:
    """`solution` is cvxpy's record, or None if a limit stopped the solver before it had a point."""

    solution: Any
    converged: bool
    iterations: int


def _clarabel_options(tol: float, seconds: float | None, max_iter: int | None) -> dict[str, Any]:
    aim = max(tol * CLARABEL_MARGIN, SMALLEST_TOLERANCE)
    return {
        "tol_gap_abs": aim,
        "tol_gap_rel": aim,
        "tol_feas": aim,
        "time_limit": seconds,
        "max_iter": max_iter,
    }


def _clarabel_report(raw: Any, tol: float) -> tuple[bool, int]:
    gap = abs(raw.obj_val - raw.obj_val_dual) / max(1.0, abs(raw.obj_val))
    return bool(np.max([gap, raw.r_prim, raw.r_dual]) <= max(tol, SMALLEST_TOLERANCE)), raw.iterations


def _scs_options(tol: float, seconds: float | None, max_iter: int | None) -> dict[str, Any]:
    return {"eps_abs": tol, "eps_rel": tol, "time_limit_secs": seconds, "max_iters": max_iter}


def _scs_report(raw: Any, tol: float) -> tuple[bool, int]:
    return raw["info"]["status"] == "solved", raw["info"]["iter"]


SOLVERS = {"CLARABEL": (_clarabel_options, _clarabel_report), "SCS": (_scs_options, _scs_report)}


def choose_solvers(cone_sides: list[int], solver: str | None) -> list[str]:
    """The solvers to try, in order."""
    memory = interior_point_bytes(cone_sides)
    if solver is not None:
        if solver.upper() not in SOLVERS:
            raise InputError(f"Unknown solver '{solver}'. {suggestion(solver.upper(), SOLVERS)}")
        if solver.upper() == "CLARABEL":
            reserve(memory, "Clarabel's semidefinite cones")
        return [solver.upper()]
    if memory > MEMORY_LIMIT:
        return ["SCS"]
    work = sum(triangle(side) ** 3 for side in cone_sides)
    return ["CLARABEL", "SCS"] if work <= INTERIOR_POINT_WORK else ["SCS", "CLARABEL"]


def run(
    problem: cp.Problem, solvers: list[str], tol: float, time_limit: float | None, max_iter: int | None
) -> Outcome:
    deadline = None if time_limit is None else monotonic() + time_limit
    for solver in solvers:
        make_options, report = SOLVERS[solver]
        try:
            data, chain, inverse = problem.get_problem_data(solver, solver_opts={})
            # SCS reads a limit of zero as no limit.
            seconds = None if deadline is None else max(deadline - monotonic(), 1e-6)
            options = {k: v for k, v in make_options(tol, seconds, max_iter).items() if v is not None}
            raw = chain.solve_via_data(problem, data, solver_opts=options)
            solution = chain.invert(raw, inverse)
        except cp.SolverError:
            continue
        converged, iterations = report(raw, tol)
        if solution.status == cp.UNBOUNDED:
            raise NoSolutionError("The problem has no solution: its objective is unbounded below.")
        if solution.status == cp.INFEASIBLE:
            raise NoSolutionError("The problem has no solution: its constraints cannot all hold.")
        if solution.status in cp.settings.SOLUTION_PRESENT:
            return Outcome(solution, converged, iterations)
        if (max_iter is not None and iterations >= max_iter) or (deadline and monotonic() >= deadline):
            return Outcome(None, False, iterations)
    raise NoSolutionError(
        f"{' and '.join(solvers)} found no solution: the problem is unbounded, infeasible or badly scaled."
    )
