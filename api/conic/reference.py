"""The cvxpy backend: the unreduced program, lowered straight from its text."""

from dataclasses import replace
from typing import Any

import numpy as np

from cse.compiler.extensions import registry
from cse.conic.fallback import solve_conic
from cse.runtime.core.arrays import largest
from cse.runtime.core.problem import Problem
from cse.runtime.core.program import CompiledProgram
from cse.runtime.core.solution import Solution
from cse.runtime.reductions.reduction import no_reduction
from cse.runtime.solvers import splitting
from cse.runtime.solvers.certificate import uncertified

POLISHING_STEPS = 100
# With no dual bound by then there may be no solution, and showing that takes longer.
DOUBTING_STEPS = 2000


def conic_answer(program: CompiledProgram, problem: Problem) -> Any:
    source = registry.program_of(program.name, program.sources)
    return solve_conic(source, problem.x.dense(), problem.params, problem.job)


def solve_reference(program: CompiledProgram, problem: Problem) -> Solution:
    """cvxpy's answer. A few splitting steps give it exact zeros and a gap, if they confirm its objective."""
    answer, reduction, program = conic_answer(program, problem), no_reduction(problem.x), program
    layout, theta, z = reduction.layout, answer.theta.ravel(), answer.z.ravel()
    part = uncertified(layout, theta, z, answer.objective, answer.iterations, answer.stop)
    if program.original.model and not answer.stop:
        x = problem.x.take(layout)
        step = (largest(theta) or 1.0) / (largest(x) or 1.0)
        constant = program.original.constant(problem, reduction) if program.original.constant else 0.0
        for steps in (POLISHING_STEPS, DOUBTING_STEPS):
            job = replace(problem.job, max_iter=steps)
            polished = splitting.solve(
                x, program.model_on(layout, problem.params), job, (theta + step * z, step)
            )
            if polished.certificate.gap < np.inf or job.is_over:
                break
        certificate = polished.certificate.shifted(constant)
        allowance = 1e-6 * (certificate.terms + abs(certificate.scale))
        if abs(certificate.objective - answer.objective) <= allowance < np.inf or (
            not answer.converged and certificate.objective < answer.objective
        ):
            part = replace(polished, certificate=certificate)
    if program.result == "clusters":
        from cse.runtime.solvers.clustering.solver import clustered

        part = clustered(part, program.support_on(layout, problem.params))
    return Solution(problem.x, reduction, [part], part.certificate, part.stop or "optimal", "cvxpy")
