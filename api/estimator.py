"""A compiled estimator."""

from __future__ import annotations

import warnings
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, Any

from cse import store
from cse.errors import DataWarning, FallbackWarning, InputError, LimitError, NoSolutionError, suggestion

if TYPE_CHECKING:
    from cse.fit import Fit
    from cse.runtime.problem import Problem
    from cse.runtime.reductions.reduction import Reduction
    from cse.runtime.solution import Solution

BACKENDS = ("native", "cvxpy")


class Estimator:
    """Made by `cse.load` or `cse.compile`. Methods import the runtime themselves: a proof needs none of it."""

    def __init__(self, artefact: store.Artefact) -> None:
        self.artefact = artefact
        self.name, self.description, self.source = artefact.name, artefact.description, artefact.module

    def explain(self) -> str:
        """The proof: each check and its reason, the rule, and the solver."""
        return self.artefact.proof

    @cached_property
    def module(self) -> ModuleType:
        """`source`, imported."""
        return store.import_text(self.name, self.source)

    def reduce(self, x: Any = None, **arguments: Any) -> Reduction:
        """The reduction for this input, without solving: `.kind`, `.labels` and `.x`."""
        from cse.request import read_request

        return self.module.reduce(read_request(self.module, x, arguments).problem)

    def fit(self, x: Any = None, *, backend: str = "native", progress: bool = False, **arguments: Any) -> Fit:
        """Solve for the input `x`, or for samples in the rows of `data=`. Parameters are passed by name.

        Options: tol, max_iter, time_limit, reduce, backend, progress, and for samples statistic, missing
        and classes.
        """
        from cse.fit import Fit
        from cse.request import read_request

        if backend not in BACKENDS:
            raise InputError(f"there is no backend {backend!r}. {suggestion(str(backend), BACKENDS)}")
        request = read_request(self.module, x, arguments, ("backend", "progress"))
        for note in request.samples.notes if request.samples else ():
            warnings.warn(note, DataWarning, stacklevel=2)
        if backend == "cvxpy":
            from cse.reference import solve_reference

            solution = solve_reference(self, request.problem)
        else:
            if self.module.TRAITS["solver"] == "cvxpy":
                message = f"no native solver covers '{self.name}', so cvxpy runs; explain() says why"
                warnings.warn(message, FallbackWarning, stacklevel=2)
            solution = self.solve(request.problem)
        return Fit(self, request, solution)._warned()

    def solve(self, problem: Problem, reduction: Reduction | None = None) -> Solution:
        from cse.runtime.advice import advised
        from cse.runtime.reductions.reduction import no_reduction

        module = self.module
        try:
            return module.run(
                problem, reduction or (module.reduce(problem) if problem.reduce else no_reduction(problem.x))
            )
        except (LimitError, NoSolutionError) as error:
            if not module.TRAITS["levels"] or not hasattr(module, "support"):
                raise
            raise advised(error, module.TRAITS["levels"][0], problem, module) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return Estimator, (self.artefact,)

    def __repr__(self) -> str:
        return f"<Estimator {self.name}>"
