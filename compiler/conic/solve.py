"""Minimise `A(theta) - <x, theta> + h_C(theta)` with cvxpy, or the like with a design or a loss."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic
from typing import Any

import numpy as np

from cse.compiler.conic.backends import Answer, Caller, Target, choose_solvers, run, until
from cse.compiler.conic.evaluation import evaluate
from cse.compiler.conic.lowering import Declared, Lowering
from cse.compiler.conic.problem import Lowered, check_size, lower, quietly
from cse.compiler.conic.values import Leaf, Value
from cse.dsl import program as ast
from cse.errors import NoSolutionError

# An objective that falls only logarithmically, as log-det does on a singular input, has no certificate
# of unboundedness. The solver stops at a huge theta, whose terms exceed the objective by this factor.
RUNAWAY = 1e6
# Seconds past its time limit in which a solver's last point may be valued.
VALUING_SECONDS = 1.0
# An entry this far below the largest may be what the solver has left of a zero.
NEGLIGIBLE = 1e-9


@dataclass(frozen=True)
class ConicSolution:
    """`objective` is the value at `theta`. `stop` names the limit that ended the solver, if one did."""

    theta: np.ndarray
    z: np.ndarray
    objective: float
    converged: bool
    iterations: int
    stop: str | None = None
    intercept: np.ndarray | None = None
    # The parts that theta is the sum of, by name.
    summands: dict[str, np.ndarray] | None = None
    # A checked bound below the optimum. It is finite only if theta is feasible and z is in C, to rounding.
    bound: float = -np.inf
    # A feasible point nearby that is exactly 0 where a mask is true, if one is found.
    with_zeros: Callable[[np.ndarray], ConicSolution | None] = lambda mask: None


def solve(
    program: ast.TypedProgram,
    x: np.ndarray,
    params: Mapping[str, Any],
    *,
    keep: np.ndarray | None = None,
    members: np.ndarray | None = None,
    declared: Declared | None = None,
    tol: float = 1e-8,
    time_limit: float | None = None,
    max_iter: int | None = None,
    solver: str | None = None,
    call: Caller = operator.call,
    target: Target | None = None,
) -> ConicSolution:
    """Solve `program` for the input `x`, with the parameters and sizes in `params`.

    Where `keep` is False, theta is 0 and z is x: the lift that a valid reduction puts in C. `members`
    restricts a symmetric or stack problem to one diagonal block, and `x` is then that block. `declared`
    gives the cvxpy forms of registered sets and atoms. `solver` forces "CLARABEL" or "SCS". If a limit
    stops the solver before it has a point, theta is zero. A `target` for the gap asks for a certificate.

    With a design or a loss, data in `params` come first, and `x` then gives only theta's shape and the lift.
    """
    deadline = np.inf if time_limit is None else monotonic() + time_limit

    value = partial(evaluate, program, x, params, members=members, declared=declared)

    def at_zero(iterations: int, stop: str | None) -> ConicSolution:
        zero = np.zeros(x.shape)
        level = np.zeros(x.shape[1:]).ravel() if program.design and program.design.has_intercept else None
        objective = _or_inf(value(zero, intercept=level, seconds=VALUING_SECONDS))
        parts = program.parts
        summands = {part.name: zero.copy() for part in parts} or None
        return ConicSolution(zero, x.astype(float), objective, False, iterations, stop, level, summands)

    if monotonic() >= deadline:
        check_size(program, x, params, keep)
        return at_zero(0, "time_limit")
    try:
        with until(deadline):
            lowered = lower(program, x, params, keep=keep, members=members, declared=declared)
    except TimeoutError:
        return at_zero(0, "time_limit")
    with quietly():
        solvers = choose_solvers(lowered.cone_sides, solver)
        outcome = run(lowered.problem, solvers, tol, deadline, max_iter, call, target)
    if outcome.primal is None or outcome.dual is None:
        return at_zero(outcome.iterations, outcome.stop)
    columns, kept = lowered.columns, lowered.columns >= 0
    z, multipliers = np.array(x, dtype=float), np.ravel(outcome.dual.record.dual_vars[lowered.tie.id])
    z[kept] = multipliers[columns[kept]] / np.bincount(columns[kept])[columns[kept]]
    if program.space.is_symmetric:
        z = (z + z.swapaxes(-1, -2)) / 2

    def read(answer: Answer) -> ConicSolution:
        record = answer.record
        values = _within_bounds(np.ravel(record.primal_vars[lowered.copies[0].variable.id]), *lowered.copies)
        theta = np.append(values, 0.0)[columns]
        intercept = _solved(lowered.intercept, record) if lowered.intercept else None
        summands = {name: _summand(part, record) for name, part in lowered.summands.items()} or None
        at_theta = partial(value, theta, intercept=intercept, summands=summands)
        is_feasible = answer.value < np.inf
        if is_feasible or (outcome.converged and not target):
            # The conic figure stands in where theta is a rounding outside a domain, or a term is a minimum.
            objective = at_theta(seconds=0.0, slack=np.inf)
            if not np.isfinite(objective):
                objective = answer.value if is_feasible else outcome.value
        else:
            seconds = max(deadline - monotonic(), VALUING_SECONDS)
            objective = at_theta(seconds=seconds) if np.isfinite(theta).all() else np.nan
            if np.isnan(objective) and outcome.stop:
                return at_zero(outcome.iterations, outcome.stop)
        ending = outcome.converged, outcome.iterations, outcome.stop
        found = ConicSolution(theta, z, _or_inf(objective), *ending, intercept, summands)
        if not is_feasible:
            return found
        return replace(found, bound=outcome.bounds[1], with_zeros=partial(with_zeros, answer))

    def with_zeros(answer: Answer, mask: np.ndarray) -> ConicSolution | None:
        zeros = {leaf.variable.id: columns[mask & kept] for leaf in lowered.copies}
        with quietly():
            moved = answer.made_feasible(deadline, zeros)
        return read(moved) if moved.value < np.inf else None

    is_certified = bool(target and outcome.meets(target))
    with quietly():
        answer = (
            _with_exact_zeros(outcome.primal, outcome.bounds[1], lowered, deadline) if is_certified else None
        )
    found = read(answer or outcome.primal)
    slope = z if program.design or program.is_loss else x - z
    is_far = np.abs(slope * found.theta).sum() > RUNAWAY * max(1.0, abs(outcome.value))
    if is_far and not (outcome.stop or is_certified):
        raise NoSolutionError(
            f"The problem has no solution, or is too ill-conditioned for cvxpy: theta grew to "
            f"{np.abs(found.theta).max():.0e} along a direction in which the objective is almost flat."
        )
    return found


def _with_exact_zeros(answer: Answer, bound: float, lowered: Lowered, deadline: float) -> Answer | None:
    """The answer with 0 for each negligible entry, if that is feasible and at most doubles the gap."""
    leaves = [*lowered.copies, *(part.leaf for part in lowered.summands.values())]
    sizes = {
        leaf.variable.id: np.abs(np.ravel(answer.record.primal_vars[leaf.variable.id])) for leaf in leaves
    }
    largest = max(each.max() for each in sizes.values())
    # All of theta may be negligible beside the solver's own unit.
    for floor in [np.inf] * bool(largest < np.sqrt(NEGLIGIBLE)) + [NEGLIGIBLE * largest]:
        zeros = {key: np.flatnonzero(each <= floor) for key, each in sizes.items()}
        if any(sizes[key][at].any() for key, at in zeros.items()):
            cleaned = answer.made_feasible(deadline, zeros)
            if cleaned.value - answer.value <= answer.value - bound:
                return cleaned
    return None


def _solved(value: Value, solution: Any) -> np.ndarray:
    """The entries of an affine value at the solver's point, flattened."""
    leaves = {leaf: weights for leaf, weights in value.terms.items() if isinstance(leaf, Leaf)}
    parts = (weights @ np.ravel(solution.primal_vars[leaf.variable.id]) for leaf, weights in leaves.items())
    return sum(parts, value.offset.ravel())


def _summand(part: Lowering, solution: Any) -> np.ndarray:
    values = _within_bounds(np.ravel(solution.primal_vars[part.leaf.variable.id]), part.leaf)
    return np.append(values, 0.0)[part.columns]  # a dropped entry has the column -1


def _or_inf(objective: float) -> float:
    return np.inf if np.isnan(objective) else objective


def _within_bounds(values: np.ndarray, *leaves: Leaf) -> np.ndarray:
    """Make bounds on single entries, and so forced zeros, hold exactly."""
    for leaf in leaves:
        values = np.clip(values[: leaf.size], leaf.lower, leaf.upper)
    return values
