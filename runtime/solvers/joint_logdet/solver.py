"""The solver for a sum of log-determinants whose cells run across the stack."""

from collections.abc import Iterator

import numpy as np

from cse.runtime.core.arrays import EPSILON, Array, read_only
from cse.runtime.core.convex import ConvexSet
from cse.runtime.core.layout import Blocks
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import BlockSolution
from cse.runtime.generators.formula import Quadratic
from cse.runtime.generators.spectral import Spectral
from cse.runtime.linear import factors
from cse.runtime.linear.lapack import cholesky
from cse.runtime.sets.balls import EuclideanBalls
from cse.runtime.sets.combined import MinkowskiSum
from cse.runtime.sets.differences import Chains
from cse.runtime.sets.intervals import Intervals
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.divergence import no_variance, not_definite
from cse.runtime.solvers.joint_logdet import ascent
from cse.runtime.solvers.protocols import Iterate, Subproblem

# The kernel returns to check the time limit after reading about this many entries.
STRETCH_ENTRIES = 1 << 24


def start(problem: Subproblem, job: Job) -> "JointAscent":
    return JointAscent(*problem.read(), job)


class JointAscent(Iterate[BlockSolution]):
    """It breaks down if it has no definite start, and then leaves the problem to the next solver."""

    usual_limit = 300

    def __init__(self, x: Array, model: Model, job: Job) -> None:
        layout, generator = model.layout, model.generator
        assert isinstance(layout, Blocks) and isinstance(generator, Spectral)
        assert isinstance(generator.formula, Quadratic)
        self.x, self.model, self.layout, self.job = x, model, layout, job
        cells, layers = _cell_table(layout, model.support), layout.spectrum.axis("c")
        firsts = np.unique(layers, return_index=True)[1]
        self.weights = np.broadcast_to(-generator.formula.c, layers.shape)[firsts] + 0.0
        self.offset = float(generator.formula.values(-np.ones(len(layers))).sum())
        self.blocks = [
            JointBlock(x.reshape(layout.classes, -1)[:, start:stop], cells[start:stop], self.weights)
            for start, stop in zip(layout.starts[0], layout.starts[0][1:])
        ]
        for number, block in enumerate(self.blocks):
            for layer, k in np.argwhere(block.variances <= 0)[:1]:
                name = job.name(layout.rows[layout.starts[1][number] + k])
                raise no_variance(name, block.variances[layer, k], layer)
            for singular in block.singular_classes():
                raise not_definite(x, model, job, number, singular)

    def advance(self) -> float:
        self.iterations += 1
        self.residual = sum(block.sweep(self.job) for block in self.blocks)
        return self.residual / 2 / self.layout.variables

    def patience(self, record_at: int, records: int) -> float:
        return 25

    def certify(self, stop: str | None) -> BlockSolution | None:
        # With no time left for another solver, any feasible point is the answer.
        is_late = stop == "time_limit" and all(block.is_sound for block in self.blocks)
        if np.isnan(self.residual) and not is_late:
            return None
        thetas, duals, primal_logdets, dual_logdets = zip(*(block.answer(is_late) for block in self.blocks))
        theta, z, weights = np.hstack(thetas).ravel(), np.hstack(duals).ravel(), self.weights
        terms = self.offset - weights @ sum(primal_logdets), self.model.support.value(theta)
        bound = self.offset + weights @ (sum(dual_logdets) + len(self.layout.rows) * (1 - np.log(weights)))
        if not (np.isfinite(terms[0] + bound) or is_late):
            return None
        certificate = self.model.certificate(self.x, theta, terms, bound if np.isfinite(bound) else -np.inf)
        return BlockSolution(self.layout, theta, z, certificate, self.iterations)


def _cell_table(layout: Blocks, support: ConvexSet) -> Array:
    """A row for each entry of one class."""
    cells = np.zeros((layout.area, 4))
    for part in support.parts if isinstance(support, MinkowskiSum) else (support,):
        if isinstance(part, Intervals):
            cells[:, ascent.LOWER], cells[:, ascent.UPPER] = (
                b[: layout.area] if np.ndim(b) else b for b in part.bounds
            )
        elif isinstance(part, Chains) and layout.classes > 1:
            weight = part.steps.bounds[1]
            cells[:, ascent.FUSION] = weight[:: layout.classes - 1] if np.ndim(weight) else weight
        elif isinstance(part, EuclideanBalls):
            cells[:, ascent.RADIUS] = part.radii
    return cells


class JointBlock:
    def __init__(self, x: Array, cells: Array, weights: Array) -> None:
        size = round(len(cells) ** 0.5)
        self.x, self.cells = (
            read_only(np.ascontiguousarray(x).reshape(-1, size, size)),
            cells.reshape(size, size, 4),
        )
        self.weights, self.tolerance = weights, 3e-3
        self.diagonal = slice(None), np.arange(size), np.arange(size)
        self.v = self.x * (1 - ascent.largest_shrinkage(self.x, self.cells))
        self.variances = self.x[self.diagonal] - self.cells[..., ascent.LOWER].diagonal()
        self.v[self.diagonal] = self.variances
        self.is_sound = bool(np.all((self.variances > 0) & (self.variances < np.inf)))
        self.theta = self.diagonal_theta()

    def diagonal_theta(self) -> Array:
        theta = np.zeros(self.x.shape)
        theta[self.diagonal] = -self.weights[:, None] / np.where(self.is_sound, self.variances, 1.0)
        return theta

    def singular_classes(self) -> Iterator[int | None]:
        """Those that the cells plainly cannot make definite. None stands for their sum."""
        pairs = ~np.eye(len(self.cells), dtype=bool)
        *sizes_cost, fuses = (
            self.cells[..., k].any(where=pairs)
            for k in (ascent.LOWER, ascent.UPPER, ascent.RADIUS, ascent.FUSION)
        )
        if not self.is_sound or any(sizes_cost):
            return
        # Differences move x between classes and keep its total.
        for layer, v in enumerate([self.v.sum(axis=0)] if fuses else self.v):
            sizes = np.sqrt(v.diagonal())
            if factors.factored(np.linalg.eigvalsh, v / np.outer(sizes, sizes))[0] <= 16 * EPSILON * len(v):
                yield None if fuses else layer

    def sweep(self, job: Job) -> float:
        """The change. It is NaN on a breakdown, and infinite if the time ran out part of the way."""
        if not self.is_sound:
            return np.nan
        arguments = self.x, self.v, self.theta, self.cells, self.weights, self.tolerance
        change, stride = 0.0, 1 + STRETCH_ENTRIES // self.x.size
        for begin in range(0, len(self.cells), stride):
            if begin and job.is_over:
                return np.inf
            change += ascent.sweep(*arguments, begin, begin + stride)
            if np.isnan(change):
                return change
        self.tolerance = max(min(self.tolerance, 0.01 * np.sqrt(change / self.theta[..., 0].size)), 1e-15)
        return change

    def answer(self, is_last: bool) -> tuple[Array, Array, Array, Array]:
        """theta, each entry from the later column, and z; then the log-determinants of -theta and x - z.

        The last answer's theta is pulled toward the diagonal start until it is definite.
        """
        theta = np.tril(self.theta) + np.tril(self.theta, -1).mT
        logdets = _logdets(-theta)
        for share in (0.5, 0.0) if is_last else ():
            if np.isnan(logdets).any():
                theta = share * np.nan_to_num(theta) + (1 - share) * self.diagonal_theta()
                logdets = _logdets(-theta)
        z = self.x - self.v
        return theta.reshape(len(z), -1), z.reshape(len(z), -1), logdets, _logdets(self.v.copy())


def _logdets(stack: Array) -> Array:
    """NaN for a layer that is not definite. Overwrites the stack."""
    return np.array([factors.factored(cholesky, layer) for layer in stack])
