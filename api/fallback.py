"""cvxpy behind the interface of a runtime solver, for modules whose program no kernel covers."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cse.compiler import registry
from cse.compiler.conic import limits
from cse.compiler.conic.solve import Answer, lower, solve
from cse.dsl.diagnostics import Source
from cse.dsl.loader import reread
from cse.dsl.program import Program
from cse.errors import NoSolutionError
from cse.runtime import memory
from cse.runtime.arrays import Array
from cse.runtime.convex import Set
from cse.runtime.functions import resolve
from cse.runtime.layout import Blocks, Layout
from cse.runtime.problem import Job
from cse.runtime.signature import Given
from cse.runtime.solution import Part
from cse.runtime.solvers.certificate import uncertified


@dataclass
class ConicSolver:
    """Solves one layout. With `apart`, each of its blocks on its own."""

    name: str
    sources: tuple[tuple[Any, ...], ...]
    apart: bool
    support: Callable[[Layout, Given], Set] | None = None

    @cached_property
    def program(self) -> Program:
        return reread(tuple(Source(*fields) for fields in self.sources), registry.vocabulary())[self.name]

    def __call__(self, x: Any, at: Layout, given: Given, job: Job) -> Part:
        if self.apart and isinstance(at, Blocks):
            theta, z, objective = self._block_by_block(x, at, given, job)
        else:
            theta, z, objective = self._together(x, at, given, job)
        return uncertified(at, theta, z, objective, self.support(at, given) if self.support else None)

    def _block_by_block(self, x: Any, at: Blocks, given: Given, job: Job) -> tuple[Array, Array, float]:
        values, theta, z, objective = x.take(at), np.empty(at.size), np.empty(at.size), 0.0
        for run in at.runs:
            inputs, thetas, duals = (run.view(array, at.classes) for array in (values, theta, z))
            for number, members in enumerate(run.rows):
                block = inputs[:, number].reshape(*at.space[:-2], len(members), -1)

                def corner(side: int, block: Array = block, members: Array = members) -> dict[str, Any]:
                    return {"x": block[..., :side, :side], "members": members[:side]}

                with self._sized(given, len(members), corner, is_total=False):
                    answer = solve_conic(self.program, block, given, job, members=members)
                thetas[:, number], duals[:, number] = answer.theta, answer.z
                objective += answer.objective
        return theta, z, objective

    def _together(self, x: Any, at: Layout, given: Given, job: Job) -> tuple[Array, Array, float]:
        with limits.within(memory.available()):
            limits.reserve_entries(math.prod(at.space), 0)
        dense, kept = np.zeros(at.space), np.zeros(at.space, bool)
        at.put(dense, x.take(at))
        at.put(kept, np.ones(at.size, bool))

        def corner(side: int) -> dict[str, Any]:
            keep = np.zeros(at.space, bool)
            if self.program.input.space.kind in ("symmetric", "stack"):
                keep[..., :side, :side] = True
                np.einsum("...ii->...i", keep)[...] = True
            else:
                keep.flat[: side * side] = True
            return {"x": dense, "keep": keep}

        with self._sized(given, math.isqrt(at.size), corner, is_total=True):
            answer = solve_conic(self.program, dense, given, job, keep=None if at.is_whole else kept)
        return at.take(answer.theta), at.take(answer.z), answer.objective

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


def solve_conic(program: Program, x: Array, given: Given, job: Job, **restriction: Any) -> Answer:
    seconds = max(job.deadline - time.time(), 1e-3) if np.isfinite(job.deadline) else None
    stops: dict[str, Any] = {"tol": min(job.tol, 1e-8), "time_limit": seconds, "max_iter": job.max_iter}
    with limits.within(memory.available()):
        return solve(program, x, vars(given), declared=_declared_forms(), **stops, **restriction)


def _declared_forms() -> dict[str, Any]:
    declarations: list[Any] = [*registry.SETS.values(), *registry.ATOMS.values()]
    return {each.name: each.cvxpy and resolve(each.cvxpy) for each in declarations if not each.kernel}
