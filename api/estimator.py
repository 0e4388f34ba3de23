"""A compiled estimator."""

from __future__ import annotations

import sys
import time
import warnings
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, Any

from cse import store
from cse.errors import FallbackWarning, InputError, LimitError, NoSolutionError, suggestion

if TYPE_CHECKING:
    from cse.collection import SharedReduction
    from cse.fit import Fit
    from cse.request import Request
    from cse.runtime.problem import Problem
    from cse.runtime.reductions.reduction import Reduction
    from cse.runtime.solution import Solution
    from cse.tree import Tree
    from cse.tuning.bootstrap import Bootstrap
    from cse.tuning.paths import Path
    from cse.verification import Report

BACKENDS = ("native", "cvxpy")


class Estimator:
    """Made by `cse.load` or `cse.compile`. Methods import the runtime late: a proof needs none of it."""

    def __init__(self, artefact: store.Artefact) -> None:
        self.artefact = artefact
        self.name, self.description, self.source = artefact.name, artefact.description, artefact.module

    def explain(self) -> str:
        """The proof: each check and its reason, the rule, and the solver."""
        from cse.display import Text

        return Text(self.artefact.proof)

    @cached_property
    def module(self) -> ModuleType:
        """`source`, imported."""
        return store.import_text(self.name, self.source)

    def reduce(self, x: Any = None, *, executor: Any = None, **arguments: Any) -> SharedReduction:
        """The reduction for this input, without solving: `.kind`, `.labels` and `.x`. `fit` accepts it."""
        from cse.collection import SharedReduction

        return SharedReduction(self, x, arguments, executor)

    def tree(self, x: Any = None, *, over: str | None = None, executor: Any = None, **arguments: Any) -> Tree:
        """The blocks at every value of the parameter `over`, by default the first level of the set."""
        from cse.tree import grow

        return grow(self, x, over, arguments | {"executor": executor})

    def verify(self, trials: int = 8, seed: int = 0) -> Report:
        """Compare reduced, unreduced and cvxpy solutions of random problems. True if all agree."""
        from cse.verification import verify

        return verify(self, trials, seed)

    def fit(
        self,
        x: Any = None,
        *,
        backend: str = "native",
        progress: bool = False,
        executor: Any = None,
        **arguments: Any,
    ) -> Fit:
        """Solve for the input `x`, a reduction of it, or samples in the rows of `data=`.

        Parameters are passed by name. Options: tol, max_iter, time_limit, reduce, backend, progress,
        executor, and for samples statistic, missing, classes, columns, exclude, transpose and na_values.
        """
        from cse.collection import SharedReduction
        from cse.fit import Fit
        from cse.request import read_request
        from cse.tuning.executors import as_executor, with_executor

        started, reduction, executor = time.perf_counter(), None, as_executor(executor)

        def announce(news: str) -> None:
            print(f"{self.name} [{time.perf_counter() - started:.2f} s] {news}", file=sys.stderr)

        if isinstance(x, SharedReduction):
            request, reduction = x.serve(self, arguments, executor)
        else:
            request = read_request(
                self.module, x, arguments, ("backend", "progress", "executor"), stream=True
            )
        self.warn_before(request, backend, stacklevel=3)
        problem = with_executor(request.problem, executor)
        if progress:
            announce(f"read an input of shape {problem.x.shape}")
            if problem.reduce and backend == "native":
                reduction = reduction or self.module.reduce(problem)
                announce(f"solving on {reduction}")
        solution = self.solve(problem, reduction if problem.reduce else None, backend)
        if progress:
            announce(f"{solution.status} after {solution.iterations} iterations, gap {solution.gap:.2g}")
        return Fit(self, request, solution)._warned()

    def path(
        self,
        x: Any = None,
        *,
        steps: int | None = None,
        progress: bool = False,
        executor: Any = None,
        **arguments: Any,
    ) -> Path:
        """Fits along the parameter given as a list, or along an automatic grid of `steps` values for `over`.

        Takes the options of `fit`. `max_block`, `max_edges` and `time_limit` end the path early.
        """
        from cse.tuning.paths import trace

        return trace(self, x, steps, progress, executor, arguments)

    def select(
        self,
        x: Any = None,
        *,
        by: str = "ebic",
        progress: bool = False,
        executor: Any = None,
        **arguments: Any,
    ) -> Fit:
        """The fit on a path that is best by "ebic", "cv" or "stars". Its `.selection` has the scores.

        Takes the options of `path`; for EBIC n and ebic_gamma; for cross-validation cv and one_se; and for
        StARS subsamples, subsample_size, stars_threshold, stars_scale and seed.
        """
        from cse.tuning.selection import select

        return select(self, x, by, progress, executor, arguments)

    def bootstrap(
        self,
        x: Any = None,
        *,
        by: str | None = None,
        progress: bool = False,
        executor: Any = None,
        **arguments: Any,
    ) -> Bootstrap:
        """Intervals and inclusion frequencies from resamples of the rows of `data=`.

        Options: resamples, seed, confidence and drop. With `by`, each resample makes its own choice as
        `select` does, unless reselect=False.
        """
        from cse.tuning.bootstrap import bootstrap

        return bootstrap(self, x, by, progress, executor, arguments)

    def warn_before(self, request: Request, backend: str, stacklevel: int) -> None:
        """Check the backend, and give the warnings that need no solution."""
        if backend not in BACKENDS:
            raise InputError(f"there is no backend {backend!r}. {suggestion(str(backend), BACKENDS)}")
        request.warn(stacklevel)
        if backend == "native" and self.module.TRAITS["solver"] == "cvxpy":
            message = f"no native solver covers '{self.name}', so cvxpy runs; explain() says why"
            warnings.warn(message, FallbackWarning, stacklevel)

    def solve(
        self, problem: Problem, reduction: Reduction | None = None, backend: str = "native"
    ) -> Solution:
        from cse.runtime.parallel.interrupts import plain_interrupts

        with plain_interrupts():
            return self._solve(problem, reduction, backend)

    def _solve(self, problem: Problem, reduction: Reduction | None, backend: str) -> Solution:
        module = self.module
        if backend == "cvxpy":
            from cse.reference import solve_reference

            return solve_reference(self, problem)
        if reduction is None:
            from cse.runtime.reductions.reduction import no_reduction

            reduction = module.reduce(problem) if problem.reduce else no_reduction(problem.x)
        try:
            return module.run(problem, reduction)
        except (LimitError, NoSolutionError) as error:
            from cse.runtime.advice import advised

            if not module.TRAITS["levels"] or not hasattr(module, "support"):
                raise
            raise advised(error, module.TRAITS["levels"][0], problem, module) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.artefact, store.runtime_digest())

    def __repr__(self) -> str:
        return f"<Estimator {self.name}>"


def _restored(artefact: store.Artefact, runtime: str) -> Estimator:
    """Pickles name this function. Under another runtime, the program is compiled again."""
    if runtime == store.runtime_digest():
        return Estimator(artefact)
    from cse.loading import recompiled

    return recompiled(artefact)
