"""What criteria read from a solution, without building its outputs."""

from collections.abc import Sequence

import numpy as np

from cse.data.statistics import keeps_rows
from cse.errors import InputError
from cse.runtime.core.arrays import Array
from cse.runtime.core.layout import Blocks, nowhere, whole
from cse.runtime.core.program import Level
from cse.runtime.core.solution import BlockSolution, Solution
from cse.runtime.generators.formula import Quadratic
from cse.runtime.generators.spectral import Spectral
from cse.runtime.inputs.stored import Input
from cse.runtime.reductions.linkage import SingleLinkage
from cse.runtime.sets.intervals import Intervals
from cse.runtime.solvers.logdet.path_scorer import PathScorer
from cse.tuning.resampling import advice_for_rows
from cse.tuning.sweep import Limits, Sweep

# With more variables, solving block by block beats a survey of the whole.
SMALL_SIZE = 50


def training_loss(sweep: Sweep, value: float, solution: Solution) -> float:
    """A(theta) - <x, theta>: the objective less the penalty."""
    return solution.objective - sum(_penalty(sweep, value, part) for part in solution.parts)


def _penalty(sweep: Sweep, value: float, part: BlockSolution) -> float:
    """<z, theta> is the penalty to within the gap. Intervals spare building a z that is not to hand."""
    program = sweep.program
    if callable(part.dual) and program.support and isinstance(program.reducer, SingleLinkage):
        given, nonzeros = sweep.problem_at(value).params, part.nonzeros
        if isinstance(program.support_on(nowhere(part.layout.space), given), Intervals):
            return program.support_on(part.layout.select(nonzeros.positions), given).value(nonzeros.values)
    return float(part.z @ part.theta)


def path_scorer_for(sweep: Sweep, values: Sequence[float]) -> PathScorer | None:
    """A quick route to the loss and the edges, for a small log-det problem with no limit to watch."""
    program, problem = sweep.program, sweep.request.problem
    if program.original.solver != "log-det" or len(problem.x.shape) != 2 or problem.x.shape[0] > SMALL_SIZE:
        return None
    if (
        sweep.backend != "native"
        or sweep.limits != Limits()
        or problem.job.max_iter
        or problem.job.deadline < np.inf
    ):
        return None
    if program.levels.get(sweep.over) != Level("affine") or sweep.varied.followers:
        return None
    layout = whole(problem.x.shape)
    return PathScorer.of(
        problem.x.take(layout), lambda value: program.model_on(layout, sweep.problem_at(value).params), values
    )


def inner(x: Input, solution: Solution) -> float:
    """<x, theta>, from x on the solution's blocks or its nonzeros."""
    total = 0.0
    for part in solution.parts:
        if isinstance(part.primal, np.ndarray):
            total += x.take(part.layout) @ part.primal
        else:
            total += x.take(part.layout.select(part.primal.positions)) @ part.primal.values
    return float(total)


def edge_codes(
    coordinates: tuple[Array, ...], shape: tuple[int, ...], symmetric: bool
) -> tuple[Array, Array]:
    """The flat position of each entry that counts as an edge, and which entries those are."""
    chosen = coordinates[-2] < coordinates[-1] if symmetric else np.ones(len(coordinates[0]), bool)
    return np.ravel_multi_index(coordinates, shape)[chosen], chosen


class Deviance:
    """Minus twice the log-likelihood, up to a constant, for `sizes` samples in each class."""

    def __init__(self, sweep: Sweep, sizes: Array) -> None:
        self.sweep, self.sizes = sweep, sizes
        self.one = Blocks.square(sweep.request.problem.x.shape, np.zeros(1, np.int64), np.ones(1, np.int64))

    @staticmethod
    def require_likelihood(sweep: Sweep) -> None:
        program = sweep.program
        if (
            program.scale != "variables"
            or not program.signature.input.is_symmetric
            or not program.original.model
        ):
            is_of_rows = keeps_rows(program.signature.input.statistic)
            advice = advice_for_rows(sweep.program) if is_of_rows else 'Use by="cv" or by="stars".'
            raise InputError(
                f"EBIC needs a log-determinant or Ising likelihood, which '{sweep.program.name}' "
                f"is not known to have. {advice}"
            )

    def _terms(self, value: float) -> tuple[Array, Array]:
        """For each class, the generator's multiple of a unit deviance, and its slope in the trace."""
        problem = self.sweep.problem_at(value)
        generator = self.sweep.program.model_on(self.one, problem.params).generator
        zeros = np.zeros(len(self.sizes))
        if not isinstance(generator, Spectral):  # a log-partition function
            return zeros + 0.5, zeros
        formula = generator.formula
        if isinstance(formula, Quadratic):
            return zeros - formula.c, zeros + formula.b
        return zeros + 1, zeros

    def per_loss(self, value: float) -> float:
        """With one class, the deviance is this multiple of the loss."""
        return float(self.sizes[0] / self._terms(value)[0][0])

    def __call__(self, value: float, solution: Solution) -> float:
        if len(self.sizes) == 1:
            return self.per_loss(value) * training_loss(self.sweep, value, solution)
        weights, slopes = self._terms(value)
        losses = np.zeros(len(self.sizes))
        for part in solution.parts:
            assert isinstance(part.layout, Blocks)
            for x, theta in zip(
                part.layout.matrices(solution.x.take(part.layout)), part.layout.matrices(part.theta)
            ):
                linear = slopes * np.einsum("cbii->c", theta) - np.einsum("cbij,cbij->c", x, theta)
                losses += linear / weights - np.linalg.slogdet(theta)[1].sum(axis=1)
        return float(self.sizes @ losses)
