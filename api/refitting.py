"""The unpenalised solution with the zeros of a fit."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from cse.compiling import unpenalised
from cse.errors import InputError, NoSolutionError
from cse.results.outputs import FitOutput
from cse.runtime.core.arrays import Array
from cse.runtime.core.layout import Blocks, Layout
from cse.runtime.core.likelihood import GaussianLikelihood
from cse.runtime.core.problem import Job, Problem
from cse.runtime.core.program import CompiledProgram
from cse.runtime.core.solution import Solution
from cse.runtime.parallel.interrupts import plain_interrupts
from cse.runtime.reductions.reduction import BlockReduction


def usual_tol(program: CompiledProgram) -> float:
    """A refit is read for its values, and a plain log-determinant gains digits cheaply."""
    is_plain = isinstance(program.likelihood, GaussianLikelihood) and program.likelihood.is_generator
    return program.tol * (1e-4 if is_plain else 1)


@plain_interrupts()
def refitted(output: FitOutput, job: Job) -> Solution:
    old, signature = output.solution, output.program.signature
    if output.program.result in ("clusters", "trend"):
        raise InputError(f"refit() keeps the zeros of theta, but '{output.program.name}' fuses its entries")
    program, (coordinates, _) = unpenalised(output.program), output.triplets("theta")
    if signature.design:
        _require_rows(output, coordinates)
    old.x.require_unchanged()
    # The fit's blocks hold its nonzeros, so they serve again, and x is read nowhere else.
    has_blocks = isinstance(old.reduction, BlockReduction) and type(program.reducer) is type(
        output.program.reducer
    )
    zeros: Any
    if has_blocks and program.original.model and not (program.original.graph or program.original.smooth):
        zeros = partial(_bounds_on, _layers(coordinates, old.x.shape))
    else:
        old.x.require_room(1, "the pattern of zeros")
        zeros = np.full(old.x.shape, np.inf)
        zeros[coordinates] = 0
    added = (each.name for each in program.signature.parameters[-2:])
    problem = Problem(old.x, output.params, job).with_values(**dict(zip(added, (0.0, zeros))))
    try:
        return program.run(problem, old.reduction if has_blocks else program.reduce(problem))
    except NoSolutionError as error:
        raise NoSolutionError(
            "with no penalty there is no minimum on this support: the samples are too few for it, or it "
            f"fits some of them perfectly. Refit a sparser fit. In detail: {error}"
        ) from None


def _bounds_on(layers: list[Any], layout: Layout) -> Array:
    """Of z: 0 where `layers`, one for each class, have an entry, and else inf. No array is as large as x."""
    if isinstance(layout, Blocks):
        kept = np.concatenate([layout.take(layer) for layer in layers])
    else:
        each = np.array([layout.read(layer, "ij") for layer in layers])
        kept = each[layout.axis("c"), np.arange(layout.size)] if len(layers) > 1 else each[0]
    return np.where(kept, 0.0, np.inf)


def _layers(coordinates: tuple[Array, ...], shape: tuple[int, ...]) -> list[Any]:
    *classes, rows, columns = coordinates
    owns = [classes[0] == each for each in range(shape[0])] if classes else [np.ones(len(rows), bool)]
    return [
        scipy.sparse.csr_array((np.ones(own.sum()), (rows[own], columns[own])), shape[-2:]) for own in owns
    ]


def _require_rows(output: FitOutput, coordinates: tuple[Array, ...]) -> None:
    signature, design = output.program.signature, output.params._design
    if getattr(output.params, signature.input.name) is None:
        raise InputError("a pickled regression does not hold its design, so call refit() before pickling")
    rows = design.matrix.shape[0] if design.weights is None else np.count_nonzero(design.weights)
    counts = np.bincount(coordinates[1]) if len(coordinates) > 1 else np.array([len(coordinates[0])])
    if (count := counts.max(initial=0) + signature.has_intercept) > rows:
        raise NoSolutionError(
            f"with no penalty, {rows:,} rows are too few to determine {count:,} coefficients. "
            "Refit a sparser fit"
        )
