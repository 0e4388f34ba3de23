"""Least squares with no eigenvalue below a floor.

For a multiplier L of the floor, positive semidefinite and of low rank, theta is one prox of the penalty
at x + L. Projected gradient steps on L need only the few eigenvectors that touch the floor.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from cse.runtime.core.arrays import Array, largest
from cse.runtime.core.convex import GeneratorTerm
from cse.runtime.core.layout import Blocks
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import BlockSolution
from cse.runtime.generators.formula import Quadratic
from cse.runtime.generators.spectral import Spectral
from cse.runtime.inputs.stored import require_squares
from cse.runtime.linear import factors
from cse.runtime.linear.subspaces import Subspace
from cse.runtime.sets.combined import MinkowskiSum
from cse.runtime.solvers import splitting
from cse.runtime.solvers.certificate import Model, dual_point, primal_point

SMALL_SIZE = 64
STEPS = 200


class Priced(GeneratorTerm):
    """The generator as the certificate needs it, with one decomposition, to restore feasibility."""

    def __init__(self, spectral: Spectral, multiplier: Array, trace: float) -> None:
        assert isinstance(spectral.formula, Quadratic)
        self.spectral, self.formula = spectral, spectral.formula
        self.multiplier, self.trace = multiplier, trace
        self.offset = spectral.layout.variables * float(self.formula.value(np.zeros(())))

    def candidates(self, sparse: Array, own: Array, to_domain: Callable[[Array], Array]) -> Iterator[Array]:
        yield self.spectral.pull_inside(sparse, to_domain)

    def value(self, theta: Array) -> float:
        return self.formula.a * float(theta @ theta) / 2 + self.offset

    def conjugate(self, y: Array) -> float:
        """Weak duality for the floor."""
        shifted = y + self.multiplier
        return float(shifted @ shifted) / (2 * self.formula.a) - self.formula.lower * self.trace - self.offset


def solve(x: Array, model: Model, job: Job) -> BlockSolution:
    layout, generator, penalty = model.layout, model.generator, model.penalty(job)
    assert (
        isinstance(layout, Blocks)
        and isinstance(generator, Spectral)
        and isinstance(generator.formula, Quadratic)
    )
    require_squares(max(largest(x), 1.0))
    a, floor = generator.formula.a, generator.formula.lower
    theta = penalty.prox(x / a, 1 / a)
    if _is_above(layout, theta, floor) and (
        part := _certified(x, model, penalty, np.zeros(len(x)), 0.0, 1)
    ).certificate.meets(job.tol):
        return part
    size = len(layout.rows)
    if job.is_over:
        return replace(_certified(x, model, penalty, np.zeros(len(x)), 0.0, 0), stop="time_limit")
    if len(layout.heights) * layout.classes > 1 or size <= SMALL_SIZE:
        return splitting.solve(x, model, job)

    subspace, preconditioner, used = _lowest_vectors(theta.reshape(size, size), floor)
    multiplier, step, next_certificate = np.zeros(len(x)), a, 0
    for iteration in range(1, STEPS):
        target = (multiplier - step * theta).reshape(size, size)
        subspace.refresh(target, used, preconditioner)
        weights = subspace.values + step * floor
        used = int(np.sum(weights > 0))
        root = subspace.right[:, :used] * np.sqrt(weights[:used])
        before, multiplier = (theta, multiplier), (root @ root.T).reshape(-1)
        theta = penalty.prox((x + multiplier) / a, 1 / a)

        # The gap is about the multiplier's trace times the violation, plus the slack that it pays for.
        trace, stop = float(np.vdot(root, root)), job.exhausted(iteration, STEPS)
        within = subspace.right.T @ (theta.reshape(size, size) @ subspace.right)
        violation = floor - factors.factored(np.linalg.eigvalsh, within)[0]
        slack = abs(float(multiplier @ theta) - floor * trace)
        scale = float(x @ x - a * a * theta @ theta) / (2 * a) + floor * trace
        if stop or (
            max(violation, 0) * trace + slack <= job.tol * abs(scale) / 2 and iteration >= next_certificate
        ):
            part = _certified(x, model, penalty, multiplier, trace, iteration)
            if part.certificate.meets(job.tol):
                return part
            if stop:
                return replace(part, stop=stop)
            next_certificate = iteration + 2 + iteration // 4
        moved = multiplier - before[1]
        curvature = float(moved @ (theta - before[0]))
        step = float(np.clip(moved @ moved / curvature, a, 1e3 * a)) if curvature > 0 else 2 * step
    return splitting.solve(x, model, job, ((x + multiplier) / a, 1 / a))


def _is_above(layout: Blocks, theta: Array, floor: float) -> bool:
    return all(factors.is_definite(run - floor * np.eye(run.shape[-1])) for run in layout.matrices(theta))


def _lowest_vectors(theta: Array, floor: float) -> tuple[Subspace, Array, int]:
    """The eigenvectors, lowest first; a rough inverse of theta above the floor; how many lie below."""
    values, vectors = factors.eigh(theta)
    heights = np.maximum(values - floor, 0)
    root = vectors / np.sqrt(heights + 0.05 * np.abs(values - floor).mean())
    return Subspace(vectors, vectors, symmetric=True), root @ root.T, int(np.sum(values < floor))


def _certified(
    x: Array, model: Model, penalty: MinkowskiSum, multiplier: Array, trace: float, iteration: int
) -> BlockSolution:
    assert isinstance(model.generator, Spectral)
    priced = replace(model, generator=Priced(model.generator, multiplier, trace))
    own = penalty.points[-1]
    theta, terms = primal_point(priced, penalty, own)
    z, bound = dual_point(x, priced, penalty, own, x - sum(penalty.multipliers))
    return BlockSolution(model.layout, theta, z, model.certificate(x, theta, terms, bound), iteration)
