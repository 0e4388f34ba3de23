"""cvxpy behind the interface of a runtime solver, for modules whose program no kernel covers."""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from cse.compiler.conic import limits
from cse.compiler.conic.solve import Answer, evaluate, lower, solve
from cse.compiler.extensions import registry
from cse.dsl.program import Program
from cse.errors import NoSolutionError
from cse.runtime.core import memory
from cse.runtime.core.arrays import Array, largest
from cse.runtime.core.convex import Set
from cse.runtime.core.layout import Blocks, Layout
from cse.runtime.core.problem import Job
from cse.runtime.core.signature import Given
from cse.runtime.core.solution import Part
from cse.runtime.functions import resolve
from cse.runtime.parallel.threads import ABANDONED
from cse.runtime.solvers.certificate import uncertified

TIDYING_STEPS = (1e-2, 1e-4, 1e-6)
# Tidying may move theta by this share, and raise the objective by that one: a conic solver's accuracy.
LONGEST_MOVE, AS_GOOD = 1e-4, 1e-8
# How long past its time limit a solver has to hand over its last point.
GRACE_SECONDS = 1.0


@dataclass(frozen=True)
class Piece:
    """One call of cvxpy. `positions` places each entry of its `x` in the layout, or is -1."""

    answer: Answer
    x: Array
    positions: Array
    members: Array | None = None


@dataclass
class ConicSolver:
    """Solves one layout. With `apart`, each of its blocks on its own."""

    name: str
    sources: tuple[tuple[Any, ...], ...]
    apart: bool
    support: Callable[[Layout, Given], Set] | None = None

    @cached_property
    def program(self) -> Program:
        return registry.program_of(self.name, self.sources)

    def __call__(self, x: Any, at: Layout, given: Given, job: Job) -> Part:
        if self.apart and isinstance(at, Blocks):
            pieces = list(self._block_by_block(x, at, given, job))
        else:
            pieces = [self._together(x, at, given, job)]
        theta, z = np.empty(at.size), np.empty(at.size)
        for piece in pieces:
            kept = piece.positions >= 0
            theta[piece.positions[kept]], z[piece.positions[kept]] = (
                piece.answer.theta[kept],
                piece.answer.z[kept],
            )
        answers = [piece.answer for piece in pieces]
        objective = sum(answer.objective for answer in answers)
        stop = next((answer.stop for answer in answers if answer.stop), None)
        if self.support and not stop and np.isfinite(objective):
            size = abs(objective) + float(np.abs(theta) @ (np.abs(z) + np.abs(x.take(at))))
            for tidy in _tidied(theta, z, self.support(at, given)):
                value = sum(
                    value_at(self.program, p.x, given, np.append(tidy, 0.0)[p.positions], job, p.members)
                    for p in pieces
                )
                if value <= objective + AS_GOOD * size:
                    theta, objective = tidy, value
                    break
        return uncertified(at, theta, z, objective, max(answer.iterations for answer in answers), stop)

    def _block_by_block(self, x: Any, at: Blocks, given: Given, job: Job) -> Iterator[Piece]:
        values, everywhere = x.take(at), np.arange(at.size)
        for run in at.runs:
            for number, members in enumerate(run.rows):
                positions = run.view(everywhere, at.classes)[:, number].reshape(
                    *at.space[:-2], len(members), -1
                )
                block = values[positions]

                def corner(side: int, block: Array = block, members: Array = members) -> dict[str, Any]:
                    return {"x": block[..., :side, :side], "members": members[:side]}

                with self._sized(given, len(members), corner, is_total=False):
                    answer = solve_conic(self.program, block, given, job, members=members)
                yield Piece(answer, block, positions, members)

    def _together(self, x: Any, at: Layout, given: Given, job: Job) -> Piece:
        with limits.within(memory.available()):
            limits.reserve_entries(math.prod(at.space), 0)
        dense, positions = np.zeros(at.space), np.full(at.space, -1)
        at.put(dense, x.take(at))
        at.put(positions, np.arange(at.size))

        def corner(side: int) -> dict[str, Any]:
            keep = np.zeros(at.space, bool)
            if self.program.input.space.kind in ("symmetric", "stack"):
                keep[..., :side, :side] = True
                np.einsum("...ii->...i", keep)[...] = True
            else:
                keep.flat[: side * side] = True
            return {"x": dense, "keep": keep}

        with self._sized(given, math.isqrt(at.size), corner, is_total=True):
            answer = solve_conic(
                self.program, dense, given, job, keep=None if at.is_whole else positions >= 0
            )
        return Piece(answer, dense, positions)

    @contextmanager
    def _sized(
        self, given: Given, side: int, corner: Callable[[int], dict[str, Any]], is_total: bool
    ) -> Iterator[None]:
        """Add to a refusal the side of a block that would fit, found by lowering smaller and smaller ones."""
        try:
            yield
        except limits.TooLarge as refusal:
            share = refusal.share
            while side := int(side * max(memory.USABLE * math.sqrt(share), 0.5)):
                try:
                    with limits.within(memory.USABLE * memory.available()):
                        lower(self.program, given=vars(given), declared=_declared_forms(), **corner(side))
                    break
                except limits.TooLarge as again:
                    share = again.share
                except NoSolutionError:  # the dropped entries may not be 0, so no mask helps
                    side = 0
            error = memory.BlockTooLarge(str(refusal), limit=side)
            error.is_total = is_total
            raise error from None


def _tidied(theta: Array, z: Array, support: Set) -> Iterator[Array]:
    """A prox step gives the penalty's exact zeros, but moves theta by its length times the error in z."""
    z = support.project(z)
    for share in TIDYING_STEPS:
        step = share * (largest(theta) or 1.0) / (largest(z) or 1.0)
        tidy = support.prox(theta + step * z, step)
        if largest(tidy - theta) <= LONGEST_MOVE * largest(theta):
            yield tidy


def solve_conic(program: Program, x: Array, given: Given, job: Job, **restriction: Any) -> Answer:
    options: dict[str, Any] = {"tol": min(job.tol, 1e-8), "max_iter": job.max_iter}
    if np.isfinite(job.deadline):
        options |= {"time_limit": job.deadline - time.time(), "call": partial(_until, job.deadline)}
    with limits.within(memory.available()):
        return solve(program, x, vars(given), declared=_declared_forms(), **options, **restriction)


def value_at(
    program: Program, x: Array, given: Given, theta: Array, job: Job, members: Array | None = None
) -> float:
    """The objective, straight from the program's text. NaN if a conic solver is needed for it and fails."""
    seconds = job.deadline - time.time()
    with limits.within(memory.available()):
        return evaluate(
            program, x, vars(given), theta, members=members, declared=_declared_forms(), seconds=seconds
        )


def _until(deadline: float, work: Callable[[], Any]) -> Any:
    """A solver that is late ends its step unheeded."""
    helper = ThreadPoolExecutor(1, ABANDONED)
    try:
        return helper.submit(work).result(max(deadline - time.time(), 0.0) + GRACE_SECONDS)
    finally:
        helper.shutdown(wait=False)


def _declared_forms() -> dict[str, Any]:
    declarations: list[Any] = [*registry.SETS.values(), *registry.ATOMS.values()]
    return {each.name: each.cvxpy and resolve(each.cvxpy) for each in declarations if not each.kernel}
