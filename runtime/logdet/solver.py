"""The solver for `-weight * logdet(-theta) + slope * trace(theta)` with a product of intervals."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cse.errors import NoSolutionError
from cse.runtime.advice import Unbounded
from cse.runtime.arrays import Array, as_vector, frozen
from cse.runtime.generators.formula import Quadratic
from cse.runtime.generators.spectral import Spectral
from cse.runtime.layout import Blocks
from cse.runtime.logdet import small
from cse.runtime.logdet.block import SINGULAR, Answer, Block, Singular, solve_block
from cse.runtime.logdet.warm import Trail
from cse.runtime.problem import Job
from cse.runtime.sets.intervals import Intervals
from cse.runtime.solution import Certificate, Nonzeros, Part
from cse.runtime.solvers.certificate import Model

SMALL_SIZE = 128
SMALL_SWEEPS = 40


@dataclass(frozen=True)
class Batch:
    """The standard form: minimise -logdet(K) + <x, K> + h(-K). `diagonal` is where z must then lie there."""

    at: Blocks
    x: Array
    lower: Array
    upper: Array
    diagonal: Array
    sizes: Array

    def blocks(self) -> Iterator[tuple[slice, slice]]:
        """Where each block's entries and variables lie."""
        offset = first = 0
        for size in self.sizes.tolist():
            yield slice(offset, offset + size * size), slice(first, first + size)
            offset, first = offset + size * size, first + size


@dataclass(frozen=True)
class Form:
    """theta is `side * weight * K`. Its objective is `weight` times K's, and `constant` for each variable."""

    side: float
    weight: float
    slope: float
    constant: float


def standard_form(x: Array, model: Model) -> tuple[Batch, Form]:
    at, generator, intervals = model.at, model.generator, model.support
    assert isinstance(at, Blocks) and isinstance(generator, Spectral) and isinstance(intervals, Intervals)
    formula = generator.formula
    assert isinstance(formula, Quadratic)
    # `side` is the sign of theta. For -logdet(theta), x and z change sign.
    side, weight = (1.0 if formula.lower == 0 else -1.0), -formula.c
    lower, upper = map(as_vector, intervals.off_diagonal)
    if len(lower) != len(upper):
        lower, upper = map(as_vector, np.broadcast_arrays(lower, upper))
    on_diagonal = intervals.diagonal or [
        b[at.diagonal.positions] if len(b) > 1 else b for b in (lower, upper)
    ]
    diagonal = as_vector(on_diagonal[side > 0] + formula.b)
    if side > 0:
        x, lower, upper, diagonal = -x, -upper, -lower, -diagonal
    sizes = at.heights if at.classes == 1 else np.tile(at.heights, at.classes)
    constant = float(formula.value(side)) - formula.b * side - weight * math.log(weight)  # type: ignore[arg-type]
    return Batch(at, frozen(x), lower, upper, diagonal, sizes), Form(side, weight, formula.b, constant)


def solve(x: Array, model: Model, job: Job) -> Part:
    batch, form = standard_form(x, model)
    at, side, weight = batch.at, form.side, form.weight
    part = (_solve_small if batch.sizes[0] <= SMALL_SIZE else _solve_large)(
        batch, job, job.tol / max(weight, 1.0), side * weight
    )
    count, found = at.variables, part.certificate
    certificate = Certificate(
        weight * found.objective + count * form.constant, weight * found.gap, count, weight * found.terms
    )
    dual = part.dual if side < 0 and not form.slope else partial(_restored, part, -side, form.slope)
    return Part(at, part.primal, dual, certificate, part.iterations, part.stop)


def _restored(part: Part, sign: float, slope: float) -> Array:
    z = sign * part.z
    z[part.at.diagonal.positions] -= slope
    return z


def _solve_small(batch: Batch, job: Job, tol: float, factor: float) -> Part:
    limit = min(job.max_iter or SMALL_SWEEPS, SMALL_SWEEPS)
    kept = job.recalled("log-det", batch.at)
    trail = kept["trail"] = kept.get("trail") or Trail(batch.sizes)
    answer, report = trail.solve(job.value, batch.x, batch.lower, batch.upper, batch.diagonal, tol, limit)
    precision, z = answer
    stop = None
    if report[:, small.GAP].max() == np.inf:
        for row, (entries, variables) in zip(report, batch.blocks()):
            if row[small.GAP] == np.inf:
                nonzeros, dual, found = _solve_one(batch, entries, variables, job, tol)
                precision[entries], z[entries] = 0, dual()
                precision[nonzeros.positions] = nonzeros.values
                row[:] = (
                    found.certificate.objective,
                    found.certificate.gap,
                    found.certificate.terms,
                    found.sweeps,
                )
                stop = stop or found.stop
    objective, gap, terms, _ = report.sum(axis=0).tolist()
    theta = precision * factor + 0.0
    return Part(
        batch.at, theta, z, Certificate(objective, gap, 0.0, terms), int(report[:, small.SWEEPS].max()), stop
    )


def _solve_large(batch: Batch, job: Job, tol: float, factor: float) -> Part:
    nonzeros, duals, answers = zip(*(_solve_one(batch, *place, job, tol) for place in batch.blocks()))
    theta = Nonzeros(
        np.concatenate([n.positions for n in nonzeros]), factor * np.concatenate([n.values for n in nonzeros])
    )
    certificate = sum((answer.certificate for answer in answers[1:]), answers[0].certificate)
    stop = next((answer.stop for answer in answers if answer.stop), None)
    return Part(
        batch.at, theta, partial(_joined, duals), certificate, max(answer.sweeps for answer in answers), stop
    )


def _joined(duals: tuple[Callable[[], Array], ...]) -> Array:
    return duals[0]() if len(duals) == 1 else np.concatenate([dual() for dual in duals])


def _solve_one(
    batch: Batch, entries: slice, variables: slice, job: Job, tol: float
) -> tuple[Nonzeros, Callable[[], Array], Answer]:
    size = variables.stop - variables.start
    x = batch.x[entries].reshape(size, size)
    lower, upper = (
        b[entries].reshape(size, size) if len(b) > 1 else b.reshape(1, 1) for b in (batch.lower, batch.upper)
    )
    diagonal = batch.diagonal[variables] if len(batch.diagonal) > 1 else batch.diagonal
    names = np.tile(batch.at.rows, batch.at.classes)[variables]
    variances = x.diagonal() - diagonal
    for j in np.flatnonzero(~((variances > 0) & (variances < np.inf)))[:1]:
        if variances[j] == np.inf:
            raise NoSolutionError(
                f"the problem is infeasible: the penalty forces theta to 0 for variable {job.name(names[j])}."
            )
        raise NoSolutionError(
            f"the problem is unbounded: variable {job.name(names[j])} has variance {x[j, j]:g}, "
            "and must have a positive one."
        )
    roots = 1 / np.sqrt(variances)
    block = Block(x, lower, upper, roots)
    try:
        found = solve_block(block, job, tol, quick=size > SMALL_SIZE)
    except Singular as failure:
        raise _unbounded(
            batch, entries, block, diagonal, failure.args[0], list(map(job.name, names))
        ) from None
    rows, columns = found.places
    values, own = found.values * roots[rows] * roots[columns], np.arange(size)
    positions = entries.start + np.concatenate(
        [rows * size + columns, columns * size + rows, own * (size + 1)]
    )
    nonzeros = Nonzeros(positions, np.concatenate([values, values, found.pivots / variances]))
    found = replace(found, certificate=found.certificate.shifted(float(np.log(variances).sum())))
    return nonzeros, partial(_with_diagonal, found.dual, diagonal), found


def _with_diagonal(dual: Callable[[], Array], diagonal: Array) -> Array:
    z = dual()
    np.fill_diagonal(z, diagonal)
    return z.reshape(-1)


def _unbounded(
    batch: Batch, entries: slice, block: Block, diagonal: Array, best: Array, names: list[str]
) -> Unbounded:
    """Shrinking x toward its diagonal makes it definite; the z that does so shows what the set lacks."""
    x, roots = block.x, block.roots
    correlation = x * np.outer(roots, roots)
    np.fill_diagonal(correlation, 1)
    eigenvalues = np.linalg.eigvalsh(correlation)
    loadings = np.abs(np.linalg.eigh(np.nan_to_num(best))[1][:, 0])
    involved = [names[j] for j in np.argsort(-loadings)[:5] if loadings[j] > 0.3 * loadings.max()]
    z = x * (max(-eigenvalues[0], 0) + 0.01) / (1.01 + max(-eigenvalues[0], 0))
    np.fill_diagonal(z, diagonal)
    cause = (
        f"Scaled to a unit diagonal, x has the smallest eigenvalue {eigenvalues[0]:.3g}. "
        f"The variables most involved are {', '.join(involved)}."
    )
    # The least correlation that the bounds leave each pair. A singular x has many other null vectors.
    least = np.triu(np.abs(x - np.clip(x, block.lower, block.upper)) * np.outer(roots, roots), 1)
    i, j = np.unravel_index(least.argmax(), least.shape)
    if least[i, j] > 1 - SINGULAR:
        cause = f"Variables {names[i]} and {names[j]} have a correlation of {correlation[i, j]:.6g}."
    message = (
        "the problem is unbounded: no matrix within the penalty's reach of x is positive definite "
        f"beyond rounding. {cause}"
    )
    return Unbounded(message, batch.at.select(np.arange(entries.start, entries.stop)), z.reshape(-1))
