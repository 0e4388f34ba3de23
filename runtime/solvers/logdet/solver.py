"""The solver for `-weight * logdet(-theta) + slope * trace(theta)` with a product of intervals."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cse.errors import NoSolutionError
from cse.runtime.core.advice import Unbounded, most_involved, shrinkage_to_definite
from cse.runtime.core.arrays import Array
from cse.runtime.core.layout import Blocks, Layout, nowhere
from cse.runtime.core.problem import Job
from cse.runtime.core.solution import BlockSolution, Certificate, Nonzeros
from cse.runtime.inputs.stored import EntrySource
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.logdet import small
from cse.runtime.solvers.logdet.block import SINGULAR, BlockResult, Singular, solve_block
from cse.runtime.solvers.logdet.form import Block, StandardForm
from cse.runtime.solvers.logdet.formula_column import Formulas
from cse.runtime.solvers.logdet.warm_start import WarmStart
from cse.runtime.solvers.protocols import Subproblem

SMALL_SIZE = 128
# Deciding needs double precision anyway, so on a path the kernel's warm starts gain up to this size.
WARM_SIZE = 255
# The kernel's sweeps before a block goes to the full solver: for the gap, and for the edges too.
SMALL_SWEEPS, DECIDING_SWEEPS = 40, 100
# Blocks up to this size are solved even past the time limit: certifying an unfinished one takes longer.
HURRIED_SIZE = 32


@dataclass
class Batch:
    x: EntrySource
    layout: Blocks
    model_on: Callable[[Layout], Model]
    form: StandardForm
    job: Job
    # Of each class's log-determinant.
    weights: Array
    formulas: Formulas | None

    @property
    def tol(self) -> float:
        return self.job.tol / max(*self.weights.tolist(), 1.0)

    def entries(self, layer: int, number: int) -> slice:
        return slice(*(layer * self.layout.area + self.layout.starts[0][number : number + 2]))

    def solution(
        self,
        theta: Array | Nonzeros,
        dual: Array | Callable[[], Array],
        report: Array,
        stop: str | None,
        counts: list[int | Callable[[], int]],
    ) -> BlockSolution:
        """From a row of `report` for each block, and the `counts` of undecided entries that it lacks."""
        layout, form, size = self.layout, self.form, self.layout.variables
        objective, gap, terms, sweeps, count = small.totals(report, self.weights)
        certificate = Certificate(objective + size * form.constant, gap, size, terms)
        if form.side > 0 or form.slope:
            dual = partial(_restored, dual, layout, form)
        undecided = _total([count, *counts]) if counts else count
        return BlockSolution(layout, theta, dual, certificate, sweeps, stop, undecided=undecided)

    def block(self, layer: int, number: int) -> Block:
        layout, formulas = self.layout, self.formulas
        if formulas:
            first = layer * len(layout.rows) + layout.starts[1][number]
            place = self.entries(layer, number).start, first, layout.heights[number]
            formulas = formulas._replace(block=np.array(place, np.int64))
        return Block(self.x, self.model_on, self.form, layout.part(number, number + 1), layer, formulas)


def start(problem: Subproblem, job: Job, formulas: Formulas | None = None) -> BlockSolution:
    """Small blocks go to one kernel together. Large ones, and any that it fails on, go one by one."""
    layout, model_on = problem.layout, problem.model_on
    assert isinstance(layout, Blocks)
    is_small = layout.heights[0] <= (WARM_SIZE if job.decides and job.memory is not None else SMALL_SIZE)
    model = model_on(layout if is_small else nowhere(layout.space))
    form = StandardForm.of(model)
    weights = np.array(
        formulas.weights[:: len(layout.rows)] if formulas else [form.weight] * layout.classes, float
    )
    batch = Batch(problem.source, layout, model_on, form, job, weights, formulas)
    return _solve_small(batch, model) if is_small else _solve_large(batch)


def _restored(dual: Array | Callable[[], Array], layout: Blocks, form: StandardForm) -> Array:
    z = -form.side * (dual() if callable(dual) else dual)
    z[layout.diagonal.positions] -= form.slope
    return z


def small_sweeps(job: Job) -> int:
    usual = DECIDING_SWEEPS if job.decides else SMALL_SWEEPS
    return min(job.max_iter or usual, usual)


def _solve_small(batch: Batch, model: Model) -> BlockSolution:
    layout, form, job = batch.layout, batch.form, batch.job
    limit = small_sweeps(job)
    if layout.heights[0] > HURRIED_SIZE and job.is_over:
        limit = 0
    kept = job.recalled("log-det", layout)
    sizes = layout.heights if layout.classes == 1 else np.tile(layout.heights, layout.classes)
    trail = kept["trail"] = kept.get("trail") or WarmStart(sizes)
    entries = form.entries(batch.x.take(layout), model)
    diagonal = form.diagonal(model)
    answer, report = trail.solve(job.value, *entries, diagonal, batch.tol, job.decides, limit, batch.formulas)
    precision, z, stop, counts = answer[0], answer[1], None, []
    for number, gap in enumerate(report[:, small.GAP].tolist()):
        if gap == np.inf:
            place = divmod(number, len(layout.heights))
            nonzeros, found = _solve_one(batch, *place)
            precision[batch.entries(*place)], z[batch.entries(*place)] = 0, found.dual()
            precision[nonzeros.positions] = nonzeros.values
            report[number], stop = _row(found), stop or found.stop
            counts.append(found.undecided)
    small.write_theta(precision, form.side, batch.weights, theta := np.empty(layout.size))
    return batch.solution(theta, z, report, stop, counts)


def _solve_large(batch: Batch) -> BlockSolution:
    places = np.ndindex(batch.layout.classes, count := len(batch.layout.heights))
    nonzeros, answers = zip(*(_solve_one(batch, *place) for place in places))
    weights = batch.form.side * batch.weights.repeat(count)
    values = np.concatenate([weight * each.values for weight, each in zip(weights, nonzeros)])
    theta = Nonzeros(np.concatenate([each.positions for each in nonzeros]), values)
    stop = next((answer.stop for answer in answers if answer.stop), None)
    dual, report = partial(_joined, [each.dual for each in answers]), np.array([*map(_row, answers)], float)
    return batch.solution(theta, dual, report, stop, [each.undecided for each in answers])


def _row(found: BlockResult) -> tuple[float, ...]:
    """As the kernel reports a block."""
    return found.certificate.objective, found.certificate.gap, found.certificate.terms, found.sweeps, 0


def _total(counts: list[int | Callable[[], int]]) -> int | Callable[[], int]:
    return partial(_counted, counts) if any(map(callable, counts)) else _counted(counts)


def _counted(counts: list[int | Callable[[], int]]) -> int:
    return sum(count() if callable(count) else count for count in counts)


def _joined(duals: list[Callable[[], Array]]) -> Array:
    return duals[0]() if len(duals) == 1 else np.concatenate([dual() for dual in duals])


def _solve_one(batch: Batch, layer: int, number: int) -> tuple[Nonzeros, BlockResult]:
    """K among the batch's entries, and the answer with its certificate and z unscaled."""
    block = batch.block(layer, number)
    size, variances, roots, job = block.size, block.variances, block.roots, batch.job
    for j in np.flatnonzero(~((variances > 0) & (variances < np.inf)))[:1]:
        name = job.name(block.layout.rows[j])
        if variances[j] == np.inf:
            raise NoSolutionError(
                f"the problem is infeasible: the penalty forces theta to 0 for variable {name}."
            )
        raise NoSolutionError(
            f"the problem is unbounded: variable {name} has variance {block.own.x[j]:g}, "
            "and must have a positive one."
        )
    try:
        found = solve_block(block, job, batch.tol, quick=size > SMALL_SIZE)
    except Singular as failure:
        raise _unbounded(block, failure.args[0], job) from None
    rows, columns = found.places
    values, own = found.values * roots[rows] * roots[columns], np.arange(size)
    positions = np.concatenate([rows * size + columns, columns * size + rows, own * (size + 1)])
    return (
        Nonzeros(
            batch.entries(layer, number).start + positions,
            np.concatenate([values, values, found.pivots / variances]),
        ),
        replace(
            found,
            certificate=found.certificate.shifted(float(np.log(variances).sum())),
            dual=partial(_with_diagonal, found.dual, block.diagonal),
        ),
    )


def _with_diagonal(dual: Callable[[], Array], diagonal: Array) -> Array:
    z = dual()
    np.fill_diagonal(z, diagonal)
    return z.reshape(-1)


def _unbounded(block: Block, best: Array, job: Job) -> Unbounded:
    """Shrinking x toward its diagonal makes it definite; the z that does so shows what the set lacks."""
    (x, lower, upper), roots, names = block.whole(), block.roots, list(map(job.name, block.layout.rows))
    correlation = x * np.outer(roots, roots)
    np.fill_diagonal(correlation, 1)
    eigenvalues = np.linalg.eigvalsh(correlation)
    involved = most_involved(np.linalg.eigh(np.nan_to_num(best))[1][:, 0], names)
    pairs = np.flatnonzero(~np.eye(len(x), dtype=bool))
    z = x.flat[pairs] * shrinkage_to_definite(eigenvalues[0])
    cause = (
        f"Scaled to a unit diagonal, x has the smallest eigenvalue {eigenvalues[0]:.3g}. "
        f"The variables most involved are {involved}."
    )
    # The least correlation that the bounds leave each pair. A singular x has many other null vectors.
    least = np.triu(np.abs(x - np.clip(x, lower, upper)) * np.outer(roots, roots), 1)
    i, j = np.unravel_index(least.argmax(), least.shape)
    if least[i, j] > 1 - SINGULAR:
        cause = f"Variables {names[i]} and {names[j]} have a correlation of {correlation[i, j]:.6g}."
    message = (
        "the problem is unbounded: no matrix within the penalty's reach of x is positive definite "
        f"beyond rounding. {cause}"
    )
    return Unbounded(message, block.layout.select(block.layer * x.size + pairs), z)
