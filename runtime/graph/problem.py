"""The graph form as an emitted module offers it to solvers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from cse.errors import LimitError
from cse.runtime.core.layout import Layout
from cse.runtime.core.problem import Job
from cse.runtime.core.signature import Params
from cse.runtime.core.solution import BlockSolution
from cse.runtime.graph.certificate import Certifier
from cse.runtime.graph.form import GraphBuilder
from cse.runtime.graph.systems import NormalEquations
from cse.runtime.solvers.certificate import Scale
from cse.runtime.solvers.protocols import Iterate, Subproblem

Started = Iterate[BlockSolution] | BlockSolution | None
# A solver of the graph form starts from its certifier, which holds the form.
GraphSolver = Callable[[Certifier, Job], Started]


@dataclass(frozen=True)
class GraphProblem:
    """If it `subtracts`, the objective has `-<x, theta>` beside what is built."""

    build: Callable[[Layout, Params], GraphBuilder]
    scale: Scale
    subtracts: bool = True

    def solved_by(self, solver: GraphSolver) -> Callable[[Subproblem, Job], Started]:
        return partial(self._start, solver)

    def _start(self, solver: GraphSolver, problem: Subproblem, job: Job) -> Started:
        """Declines a linear objective, and a form that does not fit: cvxpy may take it block by block."""
        x = problem.source.take(problem.layout) if self.subtracts else np.zeros(problem.layout.size)
        try:
            form = self.build(problem.layout, problem.params).finish(x)
            return (
                solver(Certifier(form, NormalEquations(form), self.scale, x, job), job)
                if form.terms
                else None
            )
        except LimitError:
            return None
