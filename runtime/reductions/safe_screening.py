"""Safe screening: with a design no group averages, so x stays whole and only theta is reduced."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from cse.runtime.core.layout import Layout, whole
from cse.runtime.core.problem import Job, Problem
from cse.runtime.core.signature import Params
from cse.runtime.reductions.reduction import Deferred, Reducer, Reduction
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.regression.paths import screened


@dataclass(frozen=True, kw_only=True)
class SafeScreening(Reducer):
    """The rule sharpens as the gap closes, so the solver applies it. The mask is worked out on demand."""

    model: Callable[[Layout, Params], Model]

    def reduce(self, problem: Problem) -> Reduction:
        mask = partial(self._mask, Problem(problem.x, problem.params, Job(problem.job.tol)))
        return Deferred(self.kind, problem.x, mask, False)

    def _mask(self, problem: Problem) -> Reduction:
        everything = whole(problem.x.shape)
        kept = screened(self.model(everything, problem.params), problem.job)
        return Reduction(self.kind, problem.x, everything.select(np.flatnonzero(kept)), None, False)
