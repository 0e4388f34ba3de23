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
from cse.runtime.solvers.certificate import Model, dual_point, primal_point
from cse.runtime.solvers.protocols import Iterate, Restart, Subproblem

# Up to this size, full decompositions cost so little that splitting is faster.
SMALL_SIZE = 64
# A problem that needs more steps is left to splitting.
STEPS = 199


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


def start(problem: Subproblem, job: Job) -> "FloorAscent | BlockSolution | None":
    """If the floor binds, it declines all but one large block."""
    x, model = problem.read()
    layout = model.layout
    assert isinstance(layout, Blocks)
    require_squares(max(largest(x), 1.0))
    ascent = FloorAscent(x, model, job)
    is_above = _is_above(layout, ascent.theta, ascent.floor)
    if is_above and (answer := ascent.certify(None)).certificate.meets(job.tol):
        return replace(answer, iterations=1)
    is_one_large = len(layout.heights) * layout.classes == 1 and len(layout.rows) > SMALL_SIZE
    return ascent if is_one_large or job.is_over else None


class FloorAscent(Iterate[BlockSolution]):
    """Projected gradient steps on the multiplier, with the step lengths of Barzilai and Borwein (1988)."""

    starts_feasible = True

    def __init__(self, x: Array, model: Model, job: Job) -> None:
        assert isinstance(model.generator, Spectral) and isinstance(model.generator.formula, Quadratic)
        self.x, self.model, self.spectral, self.penalty = x, model, model.generator, model.penalty(job)
        self.a, self.floor = model.generator.formula.a, model.generator.formula.lower
        self.theta = self.penalty.prox(x / self.a, 1 / self.a)
        self.multiplier, self.trace, self.step = np.zeros(len(x)), 0.0, self.a

    def advance(self) -> float:
        x, a, floor, step, size = self.x, self.a, self.floor, self.step, self.model.layout.variables
        if not self.iterations:
            lowest = _lowest_vectors(self.theta.reshape(size, size), floor)
            self.subspace, self.preconditioner, self.used = lowest
        self.iterations += 1
        target, subspace = (self.multiplier - step * self.theta).reshape(size, size), self.subspace
        subspace.refresh(target, self.used, self.preconditioner)
        weights = subspace.values + step * floor
        self.used = int(np.sum(weights > 0))
        root = subspace.right[:, : self.used] * np.sqrt(weights[: self.used])
        multiplier, trace = (root @ root.T).reshape(-1), float(np.vdot(root, root))
        theta = self.penalty.prox((x + multiplier) / a, 1 / a)
        moved = multiplier - self.multiplier
        curvature = float(moved @ (theta - self.theta))
        self.step = float(np.clip(moved @ moved / curvature, a, 1e3 * a)) if curvature > 0 else 2 * step
        self.theta, self.multiplier, self.trace = theta, multiplier, trace

        # The gap is about the multiplier's trace times the violation, plus the slack that it pays for.
        within = subspace.right.T @ (theta.reshape(size, size) @ subspace.right)
        violation = floor - factors.factored(np.linalg.eigvalsh, within)[0]
        slack = abs(float(multiplier @ theta) - floor * trace)
        scale = float(x @ x - a * a * theta @ theta) / (2 * a) + floor * trace
        return 2 * float(max(violation, 0) * trace + slack) / (abs(scale) or 1.0)

    def certify(self, stop: str | None) -> BlockSolution:
        x, penalty, own = self.x, self.penalty, self.penalty.points[-1]
        priced = replace(self.model, generator=Priced(self.spectral, self.multiplier, self.trace))
        theta, terms = primal_point(priced, penalty, own)
        z, bound = dual_point(x, priced, penalty, own, x - sum(penalty.multipliers))
        certificate = self.model.certificate(x, theta, terms, bound)
        return BlockSolution(self.model.layout, theta, z, certificate, self.iterations)

    def patience(self, record_at: int, records: int) -> float:
        return STEPS - record_at

    def wait(self) -> int:
        return 2 + self.iterations // 4

    def restart(self, last: BlockSolution) -> Restart:
        return Restart((self.x + self.multiplier) / self.a, 1 / self.a)


def _is_above(layout: Blocks, theta: Array, floor: float) -> bool:
    return all(factors.is_definite(run - floor * np.eye(run.shape[-1])) for run in layout.matrices(theta))


def _lowest_vectors(theta: Array, floor: float) -> tuple[Subspace, Array, int]:
    """The eigenvectors, lowest first; a rough inverse of theta above the floor; how many lie below."""
    values, vectors = factors.eigh(theta)
    heights = np.maximum(values - floor, 0)
    root = vectors / np.sqrt(heights + 0.05 * np.abs(values - floor).mean())
    return Subspace(vectors, vectors, symmetric=True), root @ root.T, int(np.sum(values < floor))
