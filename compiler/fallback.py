"""cvxpy behind the interface of a runtime solver, for modules whose program no kernel covers."""

import pkgutil
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from cse.compiler import registry
from cse.dsl.diagnostics import Source


class ConicSolver:
    """Solves one layout. With `apart`, each of its blocks on its own."""

    def __init__(
        self,
        name: str,
        sources: tuple[tuple[Any, ...], ...],
        apart: bool,
        support: Callable[..., Any] | None = None,
    ) -> None:
        self.name, self.sources, self.apart, self.support = name, sources, apart, support

    @cached_property
    def program(self) -> Any:
        from cse.dsl.loader import reread

        return reread(tuple(Source(*fields) for fields in self.sources), registry.vocabulary())[self.name]

    def __call__(self, x: Any, at: Any, given: Any, job: Any) -> Any:
        dense, theta, z, kept = (np.zeros(at.space, kind) for kind in (float, float, float, bool))
        at.put(dense, x.take(at))
        at.put(kept, np.ones(at.size, bool))
        blocks = (
            [members for run in at.runs for members in run.rows] if self.apart and not at.is_whole else [None]
        )
        objective = 0.0
        for members in blocks:
            place: Any = ... if members is None else (..., *np.ix_(members, members))
            keep = kept if members is None and not at.is_whole else None
            answer = solve_conic(self.program, dense, given, job, keep=keep, members=members)
            theta[place], z[place] = answer.theta, answer.z
            objective += answer.objective
        uncertified = pkgutil.resolve_name("cse.runtime.solvers.certificate:uncertified")
        return uncertified(
            at, at.take(theta), at.take(z), objective, self.support and self.support(at, given)
        )


def solve_conic(program: Any, x: np.ndarray, given: Any, job: Any, **restriction: Any) -> Any:
    from cse.compiler.conic.solve import solve

    resolve = pkgutil.resolve_name("cse.runtime.functions:resolve")
    declarations: list[Any] = [*registry.SETS.values(), *registry.ATOMS.values()]
    declared = {
        each.name: each.cvxpy and resolve(each.cvxpy)
        for each in declarations
        if not getattr(each, "kernel", None)
    }
    seconds = max(job.deadline - time.time(), 1e-3) if np.isfinite(job.deadline) else None
    limits = {"tol": min(job.tol, 1e-8), "time_limit": seconds, "max_iter": job.max_iter}
    return solve(program, x, vars(given), declared=declared, **limits, **restriction)
