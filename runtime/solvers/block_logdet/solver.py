"""The solver for `sum(-weights[c] * logdet(-theta[c]))`, with cells that span classes or groups.

A smooth formula of the entries may stand beside it. Each sweep sees its quadratic model at the last theta.
"""

from collections.abc import Iterator

import numpy as np

from cse.runtime.core.arrays import EPSILON, Array
from cse.runtime.core.layout import Blocks
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import BlockSolution
from cse.runtime.generators.formula import Quadratic
from cse.runtime.linear import factors
from cse.runtime.linear.lapack import cholesky
from cse.runtime.solvers.block_logdet import cells
from cse.runtime.solvers.block_logdet.block import PanelBlock
from cse.runtime.solvers.block_logdet.doubt import local_doubt
from cse.runtime.solvers.block_logdet.generator import LogDets
from cse.runtime.solvers.block_logdet.numbers import Bundle, Pieces
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.divergence import no_variance, not_definite
from cse.runtime.solvers.protocols import Doubt, Iterate, Subproblem

# A projected step of this length, in units of the least variance, takes z to the face that theta asks for.
NUDGE = 0.1
# Of n links, the weakest is about this size over n. While each sweep cuts the change to the share QUICK, it
# is cheaper to sweep on to that accuracy than to find that the structure is not yet decided.
USUAL_MARGIN, QUICK = 3e-3, 0.5


def start(problem: Subproblem, job: Job) -> "PanelAscent | None":
    """A class whose log-determinant has a weight of 0 is left to the next solver."""
    x, model = problem.read()
    generator = LogDets(model)
    return PanelAscent(x, model, generator, job) if np.all(generator.weights > 0) else None


class PanelAscent(Iterate[BlockSolution]):
    """It breaks down if it has no definite start, and then leaves the problem to the next solver."""

    usual_limit = 1000

    def __init__(self, x: Array, model: Model, generator: LogDets, job: Job) -> None:
        layout = model.layout
        assert isinstance(layout, Blocks)
        self.x, self.model, self.layout, self.job, self.generator = x, model, layout, job, generator
        self.weights, self.has_more = generator.weights, generator.has_more
        self.bundles = Bundle.all_of(layout)
        pieces = Pieces.of(layout, model.support)
        if self.has_more:
            pieces.numbers[cells.RIDGE] = 0.0
        self.blocks = [
            PanelBlock(own, pieces.on(bundle), self.weights)
            for own, bundle in zip(self._split(x), self.bundles)
        ]
        for bundle, block in zip(self.bundles, self.blocks if not self.has_more else ()):
            self._require_bounded(bundle, block)
        self.is_sound = all(block.is_sound for block in self.blocks)

    def _split(self, values: Array) -> Iterator[Array]:
        return (bundle.matrices(values.reshape(self.layout.classes, -1)) for bundle in self.bundles)

    def _joined(self, blocks: list[Array]) -> Array:
        rows = [bundle.flattened(block) for bundle, block in zip(self.bundles, blocks)]
        return (rows[0] if len(rows) == 1 else np.hstack(rows)).ravel()

    @np.errstate(all="ignore")
    def _quadratic_model(self, theta: Array) -> tuple[Array, Array]:
        """x less the linear term of the formula's model, and the model's curvature."""
        ridge = self.generator.curvature(theta)
        if not self.generator.formula:
            return self.x, ridge
        return self.x - self.generator.slope(theta) + ridge * theta, ridge

    def _require_bounded(self, bundle: Bundle, block: PanelBlock) -> None:
        """Refuse a block that the cells plainly cannot make definite."""
        given, own = block.pieces.numbers, np.eye(block.size, dtype=bool)

        def costs(where: Array | bool, *kinds: int) -> bool:
            return any(np.any((given[kind] != 0) & where) for kind in kinds if kind in given)

        differences = (cells.PAIRS,) if cells.PAIRS in given else (cells.FALL, cells.RISE)
        for layer, k in np.argwhere(block.variances <= 0)[:1]:
            if not (block.grouping.bases or costs(own, cells.RADIUS, *differences)):
                name = self.job.name(self.layout.rows[bundle.rows][block.grouping.order[k]])
                raise no_variance(name, block.variances[layer, k], layer if block.classes > 1 else None)
        if not block.is_sound or costs(~own, cells.LOWER, cells.UPPER) or costs(True, cells.RADIUS):
            return
        # Differences move x between classes and keep its total.
        fuses, stack = costs(True, *differences), block.v()
        for layer, v in enumerate([stack.sum(axis=0)] if fuses else stack):
            sizes = np.sqrt(v.diagonal())
            correlation = v / np.outer(sizes, sizes)
            if factors.factored(np.linalg.eigvalsh, correlation)[0] <= 16 * EPSILON * len(v):
                number = bundle.owners[np.abs(factors.eigh(correlation)[1][:, 0]).argmax()]
                raise not_definite(self.x, self.model, self.job, number, None if fuses else layer)

    def advance(self) -> float:
        if not self.is_sound:
            return np.nan
        regions = self.generator.formula.regions if self.generator.formula else ()
        is_known = self.iterations and all(isinstance(formula, Quadratic) for _, formula in regions)
        if self.has_more and not is_known:
            model = self._quadratic_model(self._joined([block.theta() for block in self.blocks]))
            for block, x, ridge in zip(self.blocks, *map(self._split, model)):
                block.set_quadratic(x, ridge)
        self.iterations += 1
        before, self.residual = self.residual, sum(block.sweep(self.job) for block in self.blocks)
        if not self.residual < np.inf:
            return self.residual
        forecast = sum(block.forecast for block in self.blocks)
        if self.job.decides and self.residual < QUICK * before:
            links = sum(int(block.iterates.marks.sum()) for block in self.blocks) * self.layout.classes
            if forecast * links**2 > USUAL_MARGIN**2 * self.weights.min():
                return np.inf
        return forecast / self.layout.variables

    def patience(self, record_at: int, records: int) -> float:
        return 25

    def certify(self, stop: str | None) -> BlockSolution | None:
        # With no time left for another solver, any feasible point is the answer.
        is_late = stop == "time_limit"
        if not self.is_sound or (np.isnan(self.residual) and not is_late):
            return None
        for share in (1.0, 0.5, 0.0) if is_late else (1.0,):
            theta = self._joined([block.theta(share) for block in self.blocks])
            if np.isfinite(value := self.generator.offset - self._logdet(-theta)):
                break
        x, bound, support, weights = self.x, self.generator.offset, self.model.support, self.weights
        if self.has_more:
            # The formula's slope is its part of the dual point, where Fenchel's equality gives its conjugate.
            slope, extra = self.generator.slope(theta), self.generator.value(theta)
            x, value, bound = x - slope, value + extra, bound + extra - float(np.dot(slope, theta))
        z = theta * (NUDGE * min((block.variances**2 / weights[:, None]).min() for block in self.blocks))
        z += x
        z -= self._joined([block.v() for block in self.blocks])
        z = support.project(z)
        if any(block.grouping.spans_groups for block in self.blocks):
            z = self.model.symmetrised(z)
        bound += self._logdet(x - z) + len(self.layout.rows) * weights @ (1 - np.log(weights))
        if not (np.isfinite(value + bound) or is_late):
            return None
        terms = value, support.value(theta)
        certificate = self.model.certificate(self.x, theta, terms, bound if np.isfinite(bound) else -np.inf)
        return BlockSolution(self.layout, theta, z, certificate, self.iterations)

    def doubt(self, answer: BlockSolution) -> Doubt:
        return local_doubt(self.x, self.model, self.generator, answer)

    def _logdet(self, values: Array) -> float:
        """The weighted sum over the classes, or NaN if one is not definite. Overwrites `values`."""
        layers = (zip(self.weights, block) for block in self._split(values))
        return sum(weight * factors.factored(cholesky, layer) for each in layers for weight, layer in each)
