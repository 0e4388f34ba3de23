"""Minimise `A(theta) - <x, theta> + h_C(theta)` with cvxpy, or the like with a design or a loss."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic
from typing import Any

import cvxpy as cp
import numpy as np

from cse.compiler.conic.backends import Answer, Caller, Target, choose_solvers, run, until
from cse.compiler.conic.designs import predictor, reserve_design
from cse.compiler.conic.evaluation import Evaluation
from cse.compiler.conic.indexing import Indexer
from cse.compiler.conic.limits import reserve_cones, reserve_entries, triangle
from cse.compiler.conic.lowering import Declared, Lowering
from cse.compiler.conic.model import ConicModel, mirrored
from cse.compiler.conic.support import support_function
from cse.compiler.conic.values import CONVEX, Leaf, Value, constant, entries_of, total
from cse.dsl import program as ast
from cse.dsl.traversal import varies, walk
from cse.errors import NoSolutionError

# A slope this small, relative to the input that it cancels, is rounding.
FLAT_SLOPE = 1e-9
# An objective that falls only logarithmically, as log-det does on a singular input, has no certificate
# of unboundedness. The solver stops at a huge theta, whose terms exceed the objective by this factor.
RUNAWAY = 1e6
# A constraint holds, as far as a conic solver can make it, if it misses by no more than this share.
FEASIBLE = 1e-7
# Seconds past its time limit in which a solver's last point may be valued.
VALUING_SECONDS = 1.0
# An entry this far below the largest may be what the solver has left of a zero.
DUST = 1e-9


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


@dataclass(frozen=True)
class Lowered:
    """The generator and the penalty each have a copy of theta, and z is the multiplier of their `tie`."""

    problem: cp.Problem
    copies: tuple[Leaf, Leaf]
    tie: cp.Constraint
    columns: np.ndarray
    cone_sides: list[int]
    intercept: Value | None = None
    summands: Mapping[str, Lowering] = field(default_factory=dict)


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
        _check_size(program, x, params, keep)
        return at_zero(0, "time_limit")
    try:
        with until(deadline):
            lowered = lower(program, x, params, keep=keep, members=members, declared=declared)
    except TimeoutError:
        return at_zero(0, "time_limit")
    with _quietly():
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
        with _quietly():
            moved = answer.made_feasible(deadline, zeros)
        return read(moved) if moved.value < np.inf else None

    is_certified = bool(target and outcome.meets(target))
    with _quietly():
        answer = _swept(outcome.primal, outcome.bounds[1], lowered, deadline) if is_certified else None
    found = read(answer or outcome.primal)
    slope = z if program.design or program.is_loss else x - z
    is_far = np.abs(slope * found.theta).sum() > RUNAWAY * max(1.0, abs(outcome.value))
    if is_far and not (outcome.stop or is_certified):
        raise NoSolutionError(
            f"The problem has no solution, or is too ill-conditioned for cvxpy: theta grew to "
            f"{np.abs(found.theta).max():.0e} along a direction in which the objective is almost flat."
        )
    return found


def _swept(answer: Answer, bound: float, lowered: Lowered, deadline: float) -> Answer | None:
    """The answer without the dust in theta and its parts, if that is feasible and at most doubles the gap."""
    leaves = [*lowered.copies, *(part.leaf for part in lowered.summands.values())]
    sizes = {
        leaf.variable.id: np.abs(np.ravel(answer.record.primal_vars[leaf.variable.id])) for leaf in leaves
    }
    largest = max(each.max() for each in sizes.values())
    # All of theta may be dust beside the solver's own unit.
    for floor in [np.inf] * bool(largest < np.sqrt(DUST)) + [DUST * largest]:
        zeros = {key: np.flatnonzero(each <= floor) for key, each in sizes.items()}
        if any(sizes[key][at].any() for key, at in zeros.items()):
            swept = answer.made_feasible(deadline, zeros)
            if swept.value - answer.value <= answer.value - bound:
                return swept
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


def evaluate(
    program: ast.TypedProgram,
    x: np.ndarray,
    params: Mapping[str, Any],
    theta: np.ndarray,
    *,
    intercept: np.ndarray | None = None,
    summands: Mapping[str, np.ndarray] | None = None,
    members: np.ndarray | None = None,
    declared: Declared | None = None,
    seconds: float = np.inf,
    slack: float = FEASIBLE,
    gap: float | None = None,
) -> float:
    """The objective at `theta`, which is infinite if that misses a constraint by more than `slack`.

    A term that is itself a minimum takes a conic solver. If that fails, or needs more `seconds`, this is NaN.
    With a `gap` to aim at, it is valued from above, at a feasible point.
    Given `summands` must add up to `theta`. Without them, theta is shared among its parts at the least cost.
    """
    point = Evaluation(_indexer(program, x, params, members), declared or {}, theta, summands)
    every_column, _ = _number_entries(x.shape, program.space.is_symmetric, None)
    with _quietly():
        if design := point.indexer.design:
            point.eta = constant(design.eta(theta, intercept))
        value = point.scalar(program.generator.formula)
        if not program.is_loss:
            value -= point.scalar(_pull(program)) if design else float(np.vdot(x, theta))
        for constraint in program.generator.constraints:
            point.require(constraint)
        if size := point.model.size:
            # The penalty is homogeneous, and a conic solver's tolerances suit numbers near 1.
            point.normalise()
            value += support_function(program.support, point, every_column) * size
        if point.model.violation > slack or not np.isfinite(value.offset).all():
            return np.inf
        constraints = point.model.all_constraints()
        if not value.terms and not constraints:
            return value.offset.item()
        unit = max((np.abs(weights.data).max() for weights in value.terms.values()), default=1.0)
        problem = cp.Problem(
            cp.Minimize(cp.sum((value.varying * (1 / unit)).expression(CONVEX))), constraints
        )
        solvers = choose_solvers(point.model.cone_sides, None)
        target = None if gap is None else lambda upper, lower: gap / unit
        try:
            outcome = run(problem, solvers, 1e-8, monotonic() + seconds, target=target)
        except NoSolutionError:
            return np.nan
    least = outcome.bounds[0] if target else outcome.value if outcome.converged else np.inf
    return value.offset.item() + unit * least if least < np.inf else np.nan


def loss_at(
    program: ast.TypedProgram,
    terms: list[ast.Expr],
    params: Mapping[str, Any],
    eta: np.ndarray,
    declared: Declared,
) -> float:
    """These terms of the generator at `eta`, less `<y, eta>` if the program leaves that unsaid."""
    weights = params["_design"].weights
    point = Evaluation(Indexer(program, params, None), declared, np.ones(1))
    point.eta = constant(eta if weights is None else eta[weights > 0])
    with _quietly():
        values = [point.scalar(term) for term in terms]
        values += [] if program.is_loss else [-point.scalar(_pull(program))]
    is_known = point.model.violation <= FEASIBLE and not any(value.terms for value in values)
    return sum(value.offset.item() for value in values) if is_known else np.inf


def lower(
    program: ast.TypedProgram,
    x: np.ndarray,
    params: Mapping[str, Any],
    *,
    keep: np.ndarray | None = None,
    members: np.ndarray | None = None,
    declared: Declared | None = None,
) -> Lowered:
    """The problem that `solve` hands to cvxpy. Every refusal for size comes from here."""
    _check_size(program, x, params, keep)
    every_column, columns = _number_entries(x.shape, program.space.is_symmetric, keep)
    with _quietly():
        model, indexer = ConicModel(), _indexer(program, x, params, members)
        generator, penalty = (
            Lowering(model, indexer, declared or {}, model.leaf(int(columns.max()) + 1), columns)
            for _ in range(2)
        )
        intercept = None
        if indexer.design:
            generator.eta, intercept = predictor(model, indexer.design, generator.unknown())
        loss = generator.scalar(program.generator.formula)
        for constraint in program.generator.constraints:
            generator.require(constraint)
        if not program.is_loss:
            loss = (
                loss - generator.scalar(_pull(program))
                if program.design
                else _tilted(loss, generator.leaf, columns, x)
            )
        objective = (loss + support_function(program.support, penalty, every_column)).expression(CONVEX)
        constraints = model.all_constraints()
        tie = generator.leaf.variable == penalty.leaf.variable
        constraints += [tie, *_pin_unused(generator.leaf, penalty.leaf)]
        problem = cp.Problem(cp.Minimize(cp.sum(objective)), constraints)
    return Lowered(
        problem, (generator.leaf, penalty.leaf), tie, columns, model.cone_sides, intercept, penalty.summands
    )


def _indexer(
    program: ast.TypedProgram, x: np.ndarray, params: Mapping[str, Any], members: np.ndarray | None
) -> Indexer:
    """Where the compiler split `-<x, theta>` off a loss, the input comes as `x` and not among `params`."""
    return Indexer(program, {program.input.name: x, **params}, members)


def _pull(program: ast.TypedProgram) -> ast.Expr:
    """`<y, eta>`."""
    shape, span = program.input.space.shape, program.input.span
    sides = (
        ast.Given(program.input.name, shape=shape, span=span),
        ast.Unknown("eta", shape=shape, span=span),
    )
    return ast.Sum(ast.Binary("*", *sides, shape=shape, span=span), span=span)


@contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


def _check_size(
    program: ast.TypedProgram, x: np.ndarray, params: Mapping[str, Any], keep: np.ndarray | None
) -> None:
    """Refuse what is plainly too large before building anything. Cones are counted again as they are made."""
    calls = {
        node.function
        for part in (program.generator, program.support)
        for node in walk(part)
        if isinstance(node, ast.Call) and varies(node) and node.arguments[0].shape == program.space.shape
    }
    if keep is None and x.ndim == 2 and "logdet" in calls:
        reserve_cones([2 * len(x)])
    if program.design:
        reserve_design(params["_design"], x[0].size)
    reserve_entries(x.size, x.size if keep is None else int(np.count_nonzero(keep)))


def _number_entries(
    shape: tuple[int, ...], symmetric: bool, keep: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The variable behind each entry, mirror entries sharing one; then the same with -1 for dropped ones."""
    if symmetric:
        classes = np.arange(np.prod(shape[:-2], dtype=int)).reshape(*shape[:-2], 1, 1)
        every_column = classes * triangle(shape[-1]) + mirrored(shape[-1])
    else:
        every_column = np.arange(np.prod(shape)).reshape(shape)
    if keep is None:
        return every_column, every_column
    live = np.ones(every_column.max() + 1, dtype=bool)
    live[every_column[~keep]] = False
    return every_column, np.where(live, np.cumsum(live) - 1, -1)[every_column]


def _tilted(generator: Value, leaf: Leaf, columns: np.ndarray, x: np.ndarray) -> Value:
    """`A(theta) - <x, theta>`. Slopes that cancel up to rounding cancel exactly, or it would be unbounded."""
    pull = total(entries_of(leaf, columns) * x)
    loss = generator - pull
    if leaf not in pull.terms or leaf not in loss.terms:
        return loss
    slopes = loss.terms[leaf].toarray().ravel()
    flat = np.abs(slopes) <= FLAT_SLOPE * np.abs(pull.terms[leaf].toarray().ravel())
    return loss - total(entries_of(leaf) * np.where(flat, slopes, 0.0))


def _pin_unused(generator: Leaf, penalty: Leaf) -> list[cp.Constraint]:
    """Fix at zero the entries that nothing depends on, such as the diagonal of an Ising model."""
    unused = ~generator.used & ~penalty.used
    generator.lower[unused] = generator.upper[unused] = 0.0
    return [generator.variable[np.flatnonzero(unused)] == 0] if unused.any() else []


def _within_bounds(values: np.ndarray, *leaves: Leaf) -> np.ndarray:
    """Make bounds on single entries, and so forced zeros, hold exactly."""
    for leaf in leaves:
        values = np.clip(values[: leaf.size], leaf.lower, leaf.upper)
    return values
