"""The solver for a sum of log-determinants whose cells run across the stack."""

import numpy as np

from cse.errors import NoSolutionError
from cse.runtime.arrays import EPSILON, Array, frozen
from cse.runtime.convex import Set
from cse.runtime.generators.formula import Quadratic
from cse.runtime.generators.spectral import Spectral
from cse.runtime.lapack import cholesky
from cse.runtime.layout import Blocks
from cse.runtime.problem import Job
from cse.runtime.sets.balls import EuclideanBalls
from cse.runtime.sets.combined import Sum
from cse.runtime.sets.differences import Chains
from cse.runtime.sets.intervals import Intervals
from cse.runtime.solution import Part
from cse.runtime.solvers import splitting
from cse.runtime.solvers.certificate import Model
from cse.runtime.stacks import ascent

USUAL_LIMIT = 300


def solve(x: Array, model: Model, job: Job) -> Part:
    """Whatever gives the ascent trouble, such as having no definite start, goes to general splitting."""
    at, generator = model.at, model.generator
    assert (
        isinstance(at, Blocks)
        and isinstance(generator, Spectral)
        and isinstance(generator.formula, Quadratic)
    )
    cells = _cell_table(at, model.support)
    layers = at.spectrum.axis("c")
    weights = (
        np.broadcast_to(-generator.formula.c, layers.shape)[np.unique(layers, return_index=True)[1]] + 0.0
    )
    offset = float(generator.formula.values(-np.ones(len(layers))).sum())
    blocks = [
        Block(x.reshape(at.classes, -1)[:, start:stop], cells[start:stop], weights)
        for start, stop in zip(at.starts[0], at.starts[0][1:])
    ]
    for block, first, last in zip(blocks, at.starts[1], at.starts[1][1:]):
        block.require_solution(at.rows[first:last])
    forecast, record, record_sweep = 0.5, np.inf, 0
    for sweeps in range(1, 1 << 62):
        change = sum(block.sweep() for block in blocks)
        stop = job.exhausted(sweeps, USUAL_LIMIT)
        if change < 0.7 * record:
            record, record_sweep = change, sweeps
        if np.isnan(change) or sweeps > record_sweep + 25:
            return splitting.solve(x, model, job)
        if stop or forecast * change <= job.tol * at.variables:
            thetas, duals, primal_logdets, dual_logdets = zip(*(block.answer() for block in blocks))
            theta, z = np.hstack(thetas).ravel(), np.hstack(duals).ravel()
            terms = offset - weights @ sum(primal_logdets), model.support.value(theta)
            bound = offset + weights @ (sum(dual_logdets) + len(at.rows) * (1 - np.log(weights)))
            if np.isfinite(terms[0] + bound):
                certificate = model.certificate(x, theta, terms, bound)
                if certificate.meets(job.tol) or stop:
                    return Part(
                        at, theta, z, certificate, sweeps, None if certificate.meets(job.tol) else stop
                    )
                forecast = certificate.gap / max(change, 1e-200)
            elif stop:
                return splitting.solve(x, model, job)
    raise AssertionError("unreachable")


def _cell_table(at: Blocks, support: Set) -> Array:
    """A row for each entry of one class."""
    cells = np.zeros((at.area, 4))
    for part in support.parts if isinstance(support, Sum) else (support,):
        if isinstance(part, Intervals):
            cells[:, ascent.LOWER], cells[:, ascent.UPPER] = (
                b[: at.area] if np.ndim(b) else b for b in part.bounds
            )
        elif isinstance(part, Chains) and at.classes > 1:
            weight = part.steps.bounds[1]
            cells[:, ascent.FUSION] = weight[:: at.classes - 1] if np.ndim(weight) else weight
        elif isinstance(part, EuclideanBalls):
            cells[:, ascent.RADIUS] = part.radii
    return cells


class Block:
    def __init__(self, x: Array, cells: Array, weights: Array) -> None:
        size = round(len(cells) ** 0.5)
        self.x, self.cells = (
            frozen(np.ascontiguousarray(x).reshape(-1, size, size)),
            cells.reshape(size, size, 4),
        )
        self.weights, self.tolerance = weights, 3e-3
        self.diagonal = slice(None), np.arange(size), np.arange(size)
        self.v = self.x * (1 - ascent.largest_shrinkage(self.x, self.cells))
        self.v[self.diagonal] = variances = self.x[self.diagonal] - self.cells[..., ascent.LOWER].diagonal()
        self.is_sound = bool(np.all((variances > 0) & (variances < np.inf)))
        self.theta = np.zeros(self.x.shape)
        self.theta[self.diagonal] = -weights[:, None] / np.where(self.is_sound, variances, 1.0)

    def require_solution(self, members: Array) -> None:
        """Refuse an input that the cells cannot make definite, where that is plain from the start."""
        variances = self.v[self.diagonal]
        for layer, k in np.argwhere(variances <= 0)[:1]:
            raise NoSolutionError(
                f"the problem is unbounded: variable {members[k]} has no variance in class {layer}, "
                "so its precision grows without end. Drop it, or penalise the diagonal."
            )
        pairs = ~np.eye(len(members), dtype=bool)
        *sizes_cost, fuses = (
            self.cells[..., k].any(where=pairs)
            for k in (ascent.LOWER, ascent.UPPER, ascent.RADIUS, ascent.FUSION)
        )
        if not self.is_sound or any(sizes_cost):
            return
        # Differences move x between classes and keep its total.
        for layer, v in enumerate([self.v.sum(axis=0)] if fuses else self.v):
            sizes = np.sqrt(v.diagonal())
            if np.linalg.eigvalsh(v / np.outer(sizes, sizes))[0] <= 16 * EPSILON * len(v):
                subject = "the sum of the classes" if fuses else f"class {layer}"
                raise NoSolutionError(
                    f"the problem is unbounded: {subject} is not positive definite, "
                    "and nothing penalises the size of its entries."
                )

    def sweep(self) -> float:
        if not self.is_sound:
            return np.nan
        change = ascent.sweep(self.x, self.v, self.theta, self.cells, self.weights, self.tolerance)
        self.tolerance = max(min(self.tolerance, 0.01 * np.sqrt(change / self.theta[..., 0].size)), 1e-15)
        return change

    def answer(self) -> tuple[Array, Array, Array, Array]:
        """theta, each entry from the later column, and z; then the log-determinants of -theta and x - z."""
        theta = np.tril(self.theta) + np.tril(self.theta, -1).mT
        logdets = np.array(
            [[cholesky(sign * layer) for layer in stack] for sign, stack in ((-1, theta), (1, self.v))]
        )
        return (
            theta.reshape(len(theta), -1),
            (self.x - self.v).reshape(len(theta), -1),
            logdets[0],
            logdets[1],
        )
