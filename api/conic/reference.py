"""The cvxpy backend: the unreduced program, lowered straight from its text."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cse.compiler.extensions import registry
from cse.conic.fallback import ConicSolver, solve_conic
from cse.runtime.core.arrays import largest
from cse.runtime.core.problem import Job, Problem
from cse.runtime.core.program import CompiledProgram
from cse.runtime.core.solution import BlockSolution, Solution
from cse.runtime.reductions.reduction import no_reduction
from cse.runtime.sets.intersections import SetIntersection
from cse.runtime.solvers.certificate import uncertified
from cse.runtime.solvers.drive import conclude, converge, drive
from cse.runtime.solvers.parts.alternating import Alternating
from cse.runtime.solvers.protocols import Restart, Solver, Subproblem
from cse.runtime.solvers.splitting import Splitting

POLISHING_STEPS = 100
# With no dual bound by then there may be no solution, and showing that takes longer.
DOUBTING_STEPS = 2000


def conic_answer(program: CompiledProgram, problem: Problem) -> Any:
    source = registry.program_of(program.name, program.sources)
    return solve_conic(source, problem.x.dense(), problem.params, problem.job)


def solve_reference(program: CompiledProgram, problem: Problem) -> Solution:
    reduction = no_reduction(problem.x)
    constant = program.original.constant
    offset = constant(problem, reduction) if constant and program.original.model else 0.0
    solvers = [Solver("cvxpy", partial(_polished_answer, program, problem, offset))]
    solve = partial(drive, solvers, program.original.model, problem.x, reduction.layout, problem.params)
    return conclude(solvers, lambda job: [solve(job)], problem, reduction)


def _polished_answer(
    program: CompiledProgram, problem: Problem, constant: float, whole: Subproblem, job: Job
) -> BlockSolution:
    """cvxpy's answer. A few splitting steps give it exact zeros and a smaller gap, if they confirm it."""
    # Splitting has no step for a design, and gives a certificate of its own to all else that has a model.
    polishes = program.original.model and not program.signature.design
    conic, layout = ConicSolver(program.name, program.sources, False, program.support), whole.layout
    part = None if polishes else conic(whole, job)
    if part is None:
        answer = conic_answer(program, problem)
        theta, z = answer.theta.ravel(), answer.z.ravel()
        part = uncertified(layout, theta, z, answer.objective, answer.iterations, answer.stop)
        summands = {name: values.ravel() for name, values in (answer.summands or {}).items()}
        part = replace(part, summands=summands or None)
    if polishes and not answer.stop:
        x = problem.x.take(layout)
        step = (largest(theta) or 1.0) / (largest(x) or 1.0)
        shares = list(summands.values()) or None
        for steps in (POLISHING_STEPS, DOUBTING_STEPS):
            brief = replace(job, max_iter=steps)
            model = whole.model_on(layout)
            method = Alternating if isinstance(model.support, SetIntersection) else Splitting
            splitting = method(x, model, brief, Restart(theta + step * z, step, shares))
            polished, stop = converge(splitting, job.tol, brief.exhausted)
            if job.is_over or (polished and polished.certificate.gap < np.inf):
                break
        assert polished is not None
        certificate = polished.certificate.shifted(constant)
        allowance = 1e-6 * (certificate.terms + abs(certificate.scale))
        if abs(certificate.objective - answer.objective) <= allowance < np.inf or (
            not answer.converged and certificate.objective < answer.objective
        ):
            part = replace(polished, certificate=certificate, stop=stop)
        if not part.certificate.meets(job.tol) and not job.is_over:
            part = min(part, conic(whole, job), key=lambda each: each.certificate.gap)
    if program.result == "clusters" and not program.bicluster_graphs:
        from cse.runtime.solvers.clustering.solver import clustered

        part = clustered(part, program.support_on(layout, problem.params))
    return part
