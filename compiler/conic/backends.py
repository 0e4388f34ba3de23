"""Choosing and running a conic solver."""

from __future__ import annotations

import inspect
import operator
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from time import monotonic
from types import FrameType, SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np

from cse.compiler.conic.attainment import is_unattained
from cse.compiler.conic.bounds import ConicProblem, Point
from cse.compiler.conic.limits import interior_point_bytes, reserve, room, triangle
from cse.compiler.conic.model import infeasible
from cse.errors import InputError, NoSolutionError, suggestion

SOLVERS = ("CLARABEL", "SCS")
# What each calls its variables, slacks and multipliers.
FIELDS = {"CLARABEL": "xsz", "SCS": "xsy"}
# Past this many operations for each factorisation of the semidefinite cones, SCS is the quicker.
INTERIOR_POINT_WORK = 2e8
SMALLEST_TOLERANCE = 1e-13
# With costs above this, a solver can take its first large multipliers for a proof that there is no solution.
HIGH_COST = 1e4
SCS_ITERATIONS = 100_000
# SCS handles Ctrl-C itself, and cvxpy reports that as a solver's failure.
SCS_INTERRUPTED = -5
# Makes the solver's call. It may raise TimeoutError, since solvers look at the clock only between steps.
Caller = Callable[[Callable[[], Any]], Any]
# The gap to reach, given an upper and a lower bound on the optimum.
Target = Callable[[float, float], float]


@dataclass(frozen=True)
class Answer:
    """A solver's point. `value` is a checked bound on the optimum, or infinite."""

    data: dict[str, Any]
    solver: str
    point: Point
    # Gives cvxpy's record of a point. Its value is the constant that the data leave out.
    invert: Callable[[Point], Any]
    value: float = np.inf

    @cached_property
    def record(self) -> Any:
        return self.invert(self.point)

    def made_feasible(self, deadline: float, zeros: Mapping[int, np.ndarray] | None = None) -> Answer:
        """`zeros` lists, by the id of a variable, the entries that must be exactly 0."""
        starts = self.data["param_prob"].var_id_to_col
        fixed = np.concatenate([np.zeros(0, int), *(starts[key] + at for key, at in (zeros or {}).items())])
        point, value = ConicProblem(self.data, self.solver).upper_bound(self.point, deadline, fixed)
        return replace(self, point=point, value=value + self.record.opt_val)

    def made_dual_feasible(self, deadline: float) -> Answer:
        point, value = ConicProblem(self.data, self.solver).lower_bound(self.point, deadline)
        return replace(self, point=point, value=value + self.record.opt_val)


@dataclass(frozen=True)
class Outcome:
    """The answers to read the variables and the multipliers from, if the solver has a point.

    `value` and `converged` are the solver's word. `stop` names the limit that ended it.
    """

    primal: Answer | None
    dual: Answer | None
    value: float
    converged: bool
    stop: str | None
    iterations: int

    @property
    def bounds(self) -> tuple[float, float]:
        """The optimum lies below the first and above the second."""
        return (self.primal.value, self.dual.value) if self.primal and self.dual else (np.inf, -np.inf)

    def meets(self, target: Target) -> bool:
        upper, lower = self.bounds
        return upper - lower < np.inf and upper - lower <= target(upper, lower)

    def checked(self, deadline: float) -> Outcome:
        assert self.primal and self.dual
        primal, dual = self.primal.made_feasible(deadline), self.dual.made_dual_feasible(deadline)
        return replace(self, primal=primal, dual=dual)

    def best_with(self, earlier: Outcome) -> Outcome:
        """Each bound from whichever has the better one, and otherwise what has converged."""
        if not (self.primal and self.dual):
            return replace(earlier, stop=self.stop)
        best = earlier if earlier.converged or self.stop or np.isnan(self.value) else self
        (upper, lower), (old_upper, old_lower) = self.bounds, earlier.bounds
        primal = best if upper == old_upper else self if upper < old_upper else earlier
        dual = best if lower == old_lower else self if lower > old_lower else earlier
        return replace(best, primal=primal.primal, dual=dual.dual, stop=self.stop)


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
    target: Target | None = None,
) -> Outcome:
    """With a `target`, check each answer and go on until the true gap meets it."""
    tol = max(tol, SMALLEST_TOLERANCE)
    best: Outcome | None = None
    for solver in solvers:
        if best and np.isfinite(best.value) and solver == "SCS":
            break  # It would take far longer to get as close as an interior-point method has.
        for settings in _settings(solver, tol, is_checked=bool(target)):
            try:
                outcome = _attempt(problem, solver, settings, tol, deadline, max_iter, call, bool(target))
            except cp.SolverError:
                continue
            except NoSolutionError:
                if best and np.isfinite(best.bounds).all():  # which proves the solver wrong
                    continue
                raise
            except TimeoutError:
                outcome = Outcome(None, None, np.nan, False, "time_limit", 0)
            if target and outcome.primal and outcome.stop != "time_limit":
                with suppress(TimeoutError):
                    outcome = call(partial(outcome.checked, deadline))
            if outcome.stop or np.isfinite([outcome.value, *outcome.bounds]).any():
                best = outcome.best_with(best) if best else outcome
                if best.meets(target) if target else best.converged:
                    return replace(best, stop=None)
                if best.stop:
                    return best
            if solver == "SCS" and not outcome.converged:
                break
    if best and (np.isfinite(best.value) or np.isfinite(best.bounds).all()):
        return best
    raise NoSolutionError(
        f"{' and '.join(solvers)} found no solution: the problem is unbounded, infeasible or badly scaled."
    )


def _settings(solver: str, tol: float, is_checked: bool) -> list[dict[str, float]]:
    if solver == "SCS":
        aims = [tol, tol * 1e-2, tol * 1e-4] if is_checked else [tol]
        return [{"eps_abs": aim, "eps_rel": aim, "max_iters": SCS_ITERATIONS} for aim in aims]
    # The error in theta can be the square root of the gap, so first aim well below `tol`.
    # If that overshoots and loses accuracy, aim at `tol` itself with shorter steps.
    tries = [(max(tol * 1e-4, SMALLEST_TOLERANCE), 0.99), (tol, 0.8)]
    # Clarabel's tolerances are absolute for a small objective, so last let it go as far as it can.
    tries += [(1e-30, 0.9), (1e-30, 0.5)] * is_checked
    return [
        {"tol_gap_abs": aim, "tol_gap_rel": aim, "tol_feas": aim, "max_step_fraction": step}
        for aim, step in tries
    ]


def _attempt(
    problem: cp.Problem,
    solver: str,
    settings: dict[str, float],
    tol: float,
    deadline: float,
    max_iter: int | None,
    call: Caller,
    is_checked: bool,
    unit: float = 1.0,
) -> Outcome:
    """The solver sees the objective divided by `unit`."""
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
    shown = data | {key: data[key] / unit for key in ("c", "P") if key in data}
    raw = call(
        partial(chain.solve_via_data, problem, shown, warm_start=solver == "SCS", solver_opts=settings)
    )
    if solver == "SCS" and raw["info"]["status_val"] == SCS_INTERRUPTED:
        raise KeyboardInterrupt
    solution = chain.invert(raw, inverse)
    if solution.status in (cp.UNBOUNDED, cp.INFEASIBLE) and (cost := np.abs(shown["c"]).max()) > HIGH_COST:
        return _attempt(problem, solver, settings, tol, deadline, max_iter, call, is_checked, cost)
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
    point = Point(*(np.asarray(raw[key] if solver == "SCS" else getattr(raw, key)) for key in FIELDS[solver]))
    point = replace(point, y=unit * point.y)
    # Where Clarabel breaks down, its last point is often its best. Only a check can tell.
    if not (present or (is_checked and solver == "CLARABEL" and np.isfinite(point.x).all())):
        return Outcome(None, None, np.nan, False, stop, iterations)
    if present and (converged or not stop) and is_unattained(data, point.s, point.y):
        raise NoSolutionError("the objective has no minimum: it never stops falling as theta grows.")

    def invert(point: Point) -> Any:
        if solver == "SCS":
            return chain.invert({"x": point.x, "y": point.y, "info": raw["info"] | {"pobj": 0.0}}, inverse)
        known = {name: getattr(raw, name) for name in ("solve_time", "iterations")} | {"status": "Solved"}
        return chain.invert(SimpleNamespace(x=point.x, z=point.y, obj_val=0.0, **known), inverse)

    primal, dual = (Answer(data, solver, point, invert, unchecked) for unchecked in (np.inf, -np.inf))
    value = float(unit * solution.opt_val + (1 - unit) * primal.record.opt_val) if present else np.nan
    return Outcome(primal, dual, value, converged, None if converged else stop, iterations)
