"""cvxpy behind the interface of a runtime solver, for modules whose program no kernel covers."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from cse.compiler.conic import limits
from cse.compiler.conic.evaluation import evaluate
from cse.compiler.conic.problem import lower
from cse.compiler.conic.repair import ROUNDING
from cse.compiler.conic.solve import ConicSolution, solve
from cse.compiler.extensions import registry
from cse.dsl.program import TypedProgram
from cse.errors import NoSolutionError
from cse.runtime.core import memory
from cse.runtime.core.arrays import Array, largest
from cse.runtime.core.convex import ConvexSet
from cse.runtime.core.layout import Blocks, Layout
from cse.runtime.core.problem import Job
from cse.runtime.core.signature import Params
from cse.runtime.core.solution import ROUNDINGS, BlockSolution, Certificate
from cse.runtime.functions import resolve
from cse.runtime.inputs.stored import EntrySource
from cse.runtime.parallel.threads import in_background
from cse.runtime.solvers.protocols import Subproblem

TIDYING_STEPS = (1e-2, 1e-4, 1e-6)
# Tidying may move theta by this share, and raise the objective by that one: a conic solver's accuracy.
LONGEST_MOVE, AS_GOOD = 1e-4, 1e-8
# `tol` cannot be relative to an optimum of 0, so it is relative to at least this share of the input's size.
LEAST_SCALE = 0.1
# How long past its time limit a solver has to hand over its last point.
GRACE_SECONDS = 1.0


@dataclass(frozen=True)
class ConicCall:
    """One call of cvxpy. `positions` places each entry of its `x` in the layout, or is -1."""

    answer: ConicSolution
    x: Array
    positions: Array
    # What `tol` is relative to, given the objective.
    scale: Callable[[float], float]
    members: Array | None = None


@dataclass
class ConicSolver:
    """Solves one layout. With `is_separable`, each of its blocks on its own."""

    name: str
    sources: tuple[tuple[Any, ...], ...]
    is_separable: bool
    support: Callable[[Layout, Params], ConvexSet] | None = None
    # Whether `tol` is relative to the number of variables, and not to the objective.
    per_variable: bool = False

    @cached_property
    def program(self) -> TypedProgram:
        return registry.program_of(self.name, self.sources)

    def __call__(self, problem: Subproblem, job: Job) -> BlockSolution:
        x, layout, params = problem.source, problem.layout, problem.params
        if self.is_separable and isinstance(layout, Blocks):
            pieces = list(self._block_by_block(x, layout, params, job))
        else:
            pieces = [self._together(x, layout, params, job)]
        part = _assembled(pieces, layout)
        if not self.support or part.stop not in (None, "uncertified") or part.certificate.objective == np.inf:
            return part
        theta, z, before = part.theta, part.z, part.certificate
        size = abs(before.objective) + float(np.abs(theta) @ (np.abs(z) + np.abs(x.take(layout))))
        for tidy in _tidied(theta, z, self.support(layout, params)):
            moved = [
                self._moved(piece, np.append(tidy, 0.0)[piece.positions], params, job) for piece in pieces
            ]
            if all(moved):
                tidied = _assembled([piece for piece in moved if piece], layout)
                after = tidied.certificate
                is_as_good = after.objective <= before.objective + AS_GOOD * size
                if after.meets(job.tol) or (is_as_good and not before.meets(job.tol)):
                    return tidied
        return part

    def _moved(self, piece: ConicCall, theta: Array, params: Params, job: Job) -> ConicCall | None:
        """The answer at `theta` or, if that breaks a constraint, at a feasible point with its zeros."""
        answer, aim = piece.answer, job.tol * piece.scale(piece.answer.objective) / 4
        value = np.inf
        if not answer.summands:  # they would no longer add up to theta
            where = {"members": piece.members, "intercept": answer.intercept}
            value = value_at(self.program, piece.x, params, theta, job, slack=ROUNDING, gap=aim, **where)
        moved = replace(answer, theta=theta, objective=value) if value < np.inf else None
        moved = moved or answer.with_zeros((theta == 0) | (answer.theta == 0))
        return replace(piece, answer=moved) if moved else None

    def _solve(
        self, x: Array, positions: Array, params: Params, job: Job, variables: int, **restriction: Any
    ) -> ConicCall:
        size = largest(np.ravel(vars(params).get(self.program.input.name, x))) or 1.0

        def scale(objective: float) -> float:
            return variables if self.per_variable else max(abs(objective), LEAST_SCALE * min(size, size**2))

        def target(upper: float, lower: float) -> float:
            return max(job.tol * scale(upper), ROUNDINGS * abs(upper)) / 2

        answer = solve_conic(self.program, x, params, job, target=target, **restriction)
        return ConicCall(answer, x, positions, scale, restriction.get("members"))

    def _block_by_block(
        self, x: EntrySource, layout: Blocks, params: Params, job: Job
    ) -> Iterator[ConicCall]:
        values, everywhere = x.take(layout), np.arange(layout.size)
        for run in layout.runs:
            for number, members in enumerate(run.rows):
                positions = run.view(everywhere, layout.classes)[:, number].reshape(
                    *layout.space[:-2], len(members), -1
                )
                block = values[positions]

                def corner(side: int, block: Array = block, members: Array = members) -> dict[str, Any]:
                    return {"x": block[..., :side, :side], "members": members[:side]}

                with self._sized(params, len(members), corner, is_total=False):
                    variables = block.size // len(members)
                    piece = self._solve(block, positions, params, job, variables, members=members)
                yield piece

    def _together(self, x: EntrySource, layout: Layout, params: Params, job: Job) -> ConicCall:
        with limits.within(memory.available()):
            limits.reserve_entries(math.prod(layout.space), 0)
        dense, positions = np.zeros(layout.space), np.full(layout.space, -1)
        layout.put(dense, x.take(layout))
        layout.put(positions, np.arange(layout.size))

        def corner(side: int) -> dict[str, Any]:
            keep = np.zeros(layout.space, bool)
            if self.program.space.kind in ("symmetric", "stack"):
                keep[..., :side, :side] = True
                np.einsum("...ii->...i", keep)[...] = True
            else:
                keep.flat[: side * side] = True
            return {"x": dense, "keep": keep}

        with self._sized(params, math.isqrt(layout.size), corner, is_total=True):
            keep = None if layout.is_whole else positions >= 0
            variables = layout.variables if self.per_variable and len(layout.space) > 1 else layout.size
            return self._solve(dense, positions, params, job, variables, keep=keep)

    @contextmanager
    def _sized(
        self, params: Params, side: int, corner: Callable[[int], dict[str, Any]], is_total: bool
    ) -> Iterator[None]:
        """Add to a refusal the side of a block that would fit, found by lowering smaller and smaller ones."""
        try:
            yield
        except limits.TooLarge as refusal:
            if self.program.design:  # no level makes a design smaller
                raise
            share = refusal.share
            while side := int(side * max(memory.USABLE * math.sqrt(share), 0.5)):
                try:
                    with limits.within(memory.USABLE * memory.available()):
                        lower(self.program, params=vars(params), declared=declared_forms(), **corner(side))
                    break
                except limits.TooLarge as again:
                    share = again.share
                except NoSolutionError:  # the dropped entries may not be 0, so no mask helps
                    side = 0
            error = memory.BlockTooLarge(str(refusal), limit=side)
            error.is_total = is_total
            raise error from None


def _assembled(pieces: list[ConicCall], layout: Layout) -> BlockSolution:
    answers = [piece.answer for piece in pieces]

    def flat(arrays: Iterable[Array]) -> Array:
        values = np.empty(layout.size)
        for piece, array in zip(pieces, arrays):
            values[piece.positions[piece.positions >= 0]] = array[piece.positions >= 0]
        return values

    total = Certificate(0.0, 0.0, 0.0, 0.0)
    for piece, answer in zip(pieces, answers):
        terms = abs(answer.objective) + abs(answer.bound) if answer.bound > -np.inf else 0.0
        total += Certificate(
            answer.objective, answer.objective - answer.bound, piece.scale(answer.objective), terms
        )
    stop = next(
        (answer.stop for answer in answers if answer.stop), "uncertified" if total.gap == np.inf else None
    )
    theta, z = flat(answer.theta for answer in answers), flat(answer.z for answer in answers)
    names = answers[0].summands or ()
    summands = {name: flat((answer.summands or {})[name] for answer in answers) for name in names} or None
    iterations = max(answer.iterations for answer in answers)
    return BlockSolution(
        layout, theta, z, total, iterations, stop, intercept=answers[0].intercept, summands=summands
    )


def _tidied(theta: Array, z: Array, support: ConvexSet) -> Iterator[Array]:
    """A prox step gives the penalty's exact zeros, but moves theta by its length times the error in z."""
    z = support.project(z)
    # If all of theta is rounding, a step of its own size finds nothing. A long one shows that z is inside C.
    step = (largest(theta) or 1.0) / (largest(z) or 1.0) / LONGEST_MOVE
    if not (tidy := support.prox(theta + step * z, step)).any():
        yield tidy
    for share in TIDYING_STEPS:
        step = share * (largest(theta) or 1.0) / (largest(z) or 1.0)
        tidy = support.prox(theta + step * z, step)
        if largest(tidy - theta) <= LONGEST_MOVE * largest(theta):
            yield tidy


def solve_conic(
    program: TypedProgram, x: Array, params: Params, job: Job, **restriction: Any
) -> ConicSolution:
    options: dict[str, Any] = {"tol": min(job.tol, 1e-8), "max_iter": job.max_iter}
    if np.isfinite(job.deadline):
        options |= {"time_limit": job.deadline - time.time(), "call": partial(_until, job.deadline)}
    with limits.within(memory.available()):
        return solve(program, x, vars(params), declared=declared_forms(), **options, **restriction)


def value_at(program: TypedProgram, x: Array, params: Params, theta: Array, job: Job, **where: Any) -> float:
    """The objective, straight from the program's text. NaN if a conic solver is needed for it and fails."""
    seconds = job.deadline - time.time()
    with limits.within(memory.available()):
        return evaluate(program, x, vars(params), theta, declared=declared_forms(), seconds=seconds, **where)


def _until(deadline: float, work: Callable[[], Any]) -> Any:
    """A solver that is late ends its step unheeded."""
    return in_background([work], timeout=max(deadline - time.time(), 0.0) + GRACE_SECONDS)[0]


def declared_forms() -> dict[str, Any]:
    declarations: list[registry.Set | registry.Atom] = [*registry.SETS.values()]
    declarations += [atom for atom in registry.ATOMS.values() if not atom.kernel]
    return {each.name: each.cvxpy and resolve(str(each.cvxpy)) for each in declarations}


def generator_slope(program: TypedProgram, eta: Array, theta: Array, params: Params) -> Array:
    """What a regression predicts, if it has no native loss."""
    from cse.compiler.conic.slopes import slope

    return slope(program, eta, theta, vars(params), declared_forms())
