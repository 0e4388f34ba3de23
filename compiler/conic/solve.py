"""Minimise `A(theta) - <x, theta> + h_C(theta)` with cvxpy."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from cse.compiler.conic.backends import choose_solvers, run
from cse.compiler.conic.indexing import Indexer
from cse.compiler.conic.limits import reserve_cones, reserve_entries, triangle
from cse.compiler.conic.lowering import Declared, Lowering
from cse.compiler.conic.model import Model, mirrored
from cse.compiler.conic.support import support_function
from cse.compiler.conic.values import CONVEX, Leaf, Value, entries_of, total
from cse.dsl import program as tree
from cse.errors import NoSolutionError

# A slope this small, relative to the input that it cancels, is rounding.
FLAT_SLOPE = 1e-9
# An objective that falls only logarithmically, as log-det does on a singular input, has no certificate
# of unboundedness. The solver stops at a huge theta, whose terms exceed the objective by this factor.
RUNAWAY = 1e6


@dataclass(frozen=True)
class Answer:
    theta: np.ndarray
    z: np.ndarray
    objective: float
    converged: bool
    iterations: int


@dataclass(frozen=True)
class Lowered:
    """The generator and the penalty each have a copy of theta, and z is the multiplier of their `tie`."""

    problem: cp.Problem
    copies: tuple[Leaf, Leaf]
    tie: cp.Constraint
    columns: np.ndarray
    cone_sides: list[int]


def solve(
    program: tree.Program,
    x: np.ndarray,
    given: Mapping[str, Any],
    *,
    keep: np.ndarray | None = None,
    members: np.ndarray | None = None,
    declared: Declared | None = None,
    tol: float = 1e-8,
    time_limit: float | None = None,
    max_iter: int | None = None,
    solver: str | None = None,
) -> Answer:
    """Solve `program` for the input `x`, with the parameters and sizes in `given`.

    Where `keep` is False, theta is 0 and z is x: the lift that a valid reduction puts in C. `members`
    restricts a symmetric or stack problem to one diagonal block, and `x` is then that block. `declared`
    gives the cvxpy forms of registered sets and atoms. `solver` forces "CLARABEL" or "SCS". If a limit
    stops the solver before it has a point, theta is zero and the objective is infinite.
    """
    lowered = lower(program, x, given, keep=keep, members=members, declared=declared)
    with _quietly():
        outcome = run(lowered.problem, choose_solvers(lowered.cone_sides, solver), tol, time_limit, max_iter)
    columns, kept = lowered.columns, lowered.columns >= 0
    theta, z = np.zeros(x.shape), np.array(x, dtype=float)
    if outcome.solution is None:
        return Answer(theta, z, np.inf, False, outcome.iterations)
    values = np.ravel(outcome.solution.primal_vars[lowered.copies[0].variable.id])
    multipliers = np.ravel(outcome.solution.dual_vars[lowered.tie.id])
    values = _within_bounds(values, *lowered.copies)
    theta[kept] = values[columns[kept]]
    z[kept] = multipliers[columns[kept]] / np.bincount(columns[kept])[columns[kept]]
    if _is_mirrored(program):
        z = (z + z.swapaxes(-1, -2)) / 2
    least = float(outcome.solution.opt_val)
    if not outcome.interrupted and np.abs((x - z) * theta).sum() > RUNAWAY * max(1.0, abs(least)):
        raise NoSolutionError(
            f"The problem has no solution, or is too ill-conditioned for cvxpy: theta grew to "
            f"{np.abs(theta).max():.0e} along a direction in which the objective is almost flat."
        )
    return Answer(theta, z, least, outcome.converged, outcome.iterations)


def lower(
    program: tree.Program,
    x: np.ndarray,
    given: Mapping[str, Any],
    *,
    keep: np.ndarray | None = None,
    members: np.ndarray | None = None,
    declared: Declared | None = None,
) -> Lowered:
    """The problem that `solve` hands to cvxpy. Every refusal for size comes from here."""
    _check_size(program, x, keep)
    every_column, columns = _number_entries(x.shape, _is_mirrored(program), keep)
    with _quietly():
        model, indexer = Model(), Indexer(program, given, members)
        generator, penalty = (
            Lowering(model, indexer, declared or {}, model.leaf(int(columns.max()) + 1), columns)
            for _ in range(2)
        )
        loss = generator.scalar(program.generator.formula)
        for constraint in program.generator.constraints:
            generator.require(constraint)
        loss = _tilted(loss, generator.leaf, columns, x)
        objective = (loss + support_function(program.support, penalty, every_column)).expression(CONVEX)
        constraints = model.all_constraints()
        tie = generator.leaf.variable == penalty.leaf.variable
        constraints += [tie, *_pin_unused(generator.leaf, penalty.leaf)]
        problem = cp.Problem(cp.Minimize(cp.sum(objective)), constraints)
    return Lowered(problem, (generator.leaf, penalty.leaf), tie, columns, model.cone_sides)


@contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


def _is_mirrored(program: tree.Program) -> bool:
    return program.input.space.kind in ("symmetric", "stack")


def _check_size(program: tree.Program, x: np.ndarray, keep: np.ndarray | None) -> None:
    """Refuse what is plainly too large before building anything. Cones are counted again as they are made."""
    calls = {
        node.function
        for part in (program.generator, program.support)
        for node in tree.walk(part)
        if isinstance(node, tree.Call)
        and tree.varies(node)
        and node.arguments[0].shape == program.input.space.shape
    }
    if keep is None and x.ndim == 2 and "logdet" in calls:
        reserve_cones([2 * len(x)])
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
