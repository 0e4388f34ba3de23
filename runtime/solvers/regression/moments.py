"""The regression solver for `A(X @ theta) - <x, theta>`, where no response is given.

What a response y with `X'y = x` accounts for becomes part of the loss, and the rest of x moves C. Finding y
takes a Gram matrix. Without it, the gap is finite only once the optimality conditions hold to rounding.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from cse.errors import NoSolutionError
from cse.runtime.core.arrays import EPSILON, Array, Values
from cse.runtime.core.convex import ConvexSet
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import BlockSolution
from cse.runtime.generators.regression import SLOPE, Regression
from cse.runtime.sets.intervals import Intervals
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.protocols import ModelBuilder, Subproblem
from cse.runtime.solvers.regression import state as at
from cse.runtime.solvers.regression.solver import ProximalNewton
from cse.runtime.solvers.regression.squares import COLUMNS_PER_PASS
from cse.runtime.solvers.regression.workspace import PASSES, Workspace
from cse.runtime.solvers.smooth import kernels
from cse.runtime.solvers.smooth.descent import entry_table
from cse.runtime.solvers.smooth.duality import SmoothCertifier, read

# With no bound below, a fall of the objective counts as progress for only so many steps.
UNBOUNDED_STEPS = 100
# A set that holds neither this number nor its opposite leaves some direction unpenalised.
SMALL = 1e-100


class NewtonFromMoments(ProximalNewton):
    def __init__(
        self, certifier: SmoothCertifier, regression: Regression, space: Workspace, is_moved: bool
    ) -> None:
        """If it `is_moved`, C does not hold what the response leaves of x."""
        model = certifier.model
        super().__init__(replace(model, support=_with_signs(model)), regression, space, certifier.job)
        self.certifier, self.support, self.is_moved = certifier, model.support, is_moved
        self.is_spread = space.cells.has_balls or bool(np.any(regression.ridge))

    def advance(self) -> float:
        space, before = self.space, self.space.objective
        estimate = super().advance()
        if self.is_moved:  # the loss no longer says how much there is to gain
            space.work.numbers[at.SCALE] = abs(space.objective + space.constant)
            if before - space.objective > 1e-6 * space.scale and self.iterations < UNBOUNDED_STEPS:
                self.fell_at = self.iterations
            # A solution needs no more nonzeros than eta has entries, unless a ball or a ridge spreads them.
            if len((nonzeros := space.answer()[0]).values) > space.rows.vectors[at.ETA].size:
                theta = np.bincount(nonzeros.positions, nonzeros.values, self.model.layout.size)
                self.certifier.rays.require_bounded(theta, is_due=not self.is_spread)
        return estimate

    def certify(self, stop: str | None) -> BlockSolution:
        answer = super().certify(stop)
        return (
            answer
            if self.support is self.model.support
            else replace(answer, dual=self.support.project(answer.z))
        )


def _with_signs(model: Model) -> ConvexSet:
    """The set takes over the signs that the generator asks of theta."""
    if not model.extras:
        return model.support
    table = entry_table(model, 0.0)
    lower = np.where(table[kernels.LOWER] == 0, -np.inf, table[kernels.LOW])
    return Intervals(model.layout, lower, np.where(table[kernels.UPPER] == 0, np.inf, table[kernels.HIGH]))


def start(build: ModelBuilder, problem: Subproblem, job: Job) -> ProximalNewton | None:
    """Declines if there seems to be no solution, or if it could not tell."""
    x, model = read(build, problem)
    certifier, memory = SmoothCertifier(x, model, job), {} if job.memory is None else job.memory
    smooth = certifier.smooth
    regression = replace(smooth.losses[0].regression, ridge=smooth.ridge, constant=smooth.constant)
    x, support, is_flat = certifier.x, model.support, np.asarray(smooth.ridge) == 0
    # A loss that levels off may have no minimum along a direction that is not penalised.
    may_level_off = not regression.loss.is_quadratic and any(
        np.any(support.outside(np.full(len(x), side)) & is_flat) for side in (-SMALL, SMALL)
    )
    try:
        known = memory.get("moments")
        if known is None or not (np.array_equal(known[0], x) and known[1].serves(regression)):
            shape, is_path = regression.design.matrix.shape, job.memory is not None
            response, rest = np.zeros((regression.columns, shape[0])), x
            if x.any() and (may_level_off or min(shape) <= PASSES[is_path] * COLUMNS_PER_PASS):
                response, rest = _response(regression, x)
            known = memory["moments"] = x, Workspace(model, regression, response, is_path), rest
        is_beyond = support.outside(known[2])
        if may_level_off and np.any(is_beyond & is_flat):
            return None
        regression = replace(regression, slope=-known[2])
        iterate = NewtonFromMoments(certifier, regression, known[1], bool(is_beyond.any()))
        iterate.again = partial(start, build, problem)
        return iterate
    except NoSolutionError:
        return None


def _response(regression: Regression, x: Array) -> tuple[Array, Values]:
    """The y nearest the slope at 0 whose X'y is nearest x, and what it leaves of x beyond rounding."""
    matrix = regression.design.matrix
    regression.design.require_finite()
    response = regression.at(np.zeros((len(matrix), regression.columns)))[SLOPE].T
    x = x.reshape(matrix.shape[1], -1)
    lengths = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))[:, None]
    units = 1 / np.where(lengths > 0, lengths, np.inf)
    scaled, is_wide = matrix * units.T, len(matrix) < len(x)
    gram = scaled @ scaled.T if is_wide else scaled.T @ scaled
    inverse = np.linalg.pinv(gram, len(gram) * EPSILON, hermitian=True)
    for _ in range(3):  # refinement wins back the digits that the Gram matrix loses
        rest = units * (x - matrix.T @ response)
        response = response + (inverse @ (scaled @ rest) if is_wide else scaled @ (inverse @ rest))
    rest = x - matrix.T @ response
    rest[np.abs(rest) <= 1e-13 * lengths * np.linalg.norm(response)] = 0
    return np.array(response.T, order="C"), rest.ravel()
