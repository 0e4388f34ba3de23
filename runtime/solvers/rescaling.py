"""Solving in other variables, in which the generator has the form that a solver wants."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cse.runtime.core.advice import Unbounded
from cse.runtime.core.arrays import Array, Values
from cse.runtime.core.layout import Layout
from cse.runtime.core.problem import Job
from cse.runtime.core.signature import Params
from cse.runtime.core.solution import BlockSolution, Certificate, Nonzeros
from cse.runtime.inputs.stored import EntrySource
from cse.runtime.solvers.certificate import Scale
from cse.runtime.solvers.drive import drive
from cse.runtime.solvers.protocols import ModelBuilder, Solver


@dataclass(frozen=True)
class Rescaling:
    """On one layout, A(theta) is `weight * A0(factor * theta)`, plus `slope * theta + constant` by entry."""

    weight: float = 1.0
    factor: float = 1.0
    slope: Values = 0.0
    constant: Values = 0.0


@dataclass(frozen=True)
class RescaledSource:
    source: EntrySource
    rescaling: Callable[[Layout, Params], Rescaling]
    params: Params

    def take(self, layout: Layout) -> Array:
        change = self.rescaling(layout, self.params)
        return (self.source.take(layout) - change.slope) / (change.weight * change.factor)


@dataclass(frozen=True)
class RescaledModel:
    """`model` has the generator A0, and C divided by `weight * factor`."""

    model: ModelBuilder
    rescaling: Callable[[Layout, Params], Rescaling]
    scale: Scale

    def drive(
        self, solvers: Sequence[Solver], source: EntrySource, layout: Layout, params: Params, job: Job
    ) -> BlockSolution:
        change = self.rescaling(layout, params)
        weight, factor = float(change.weight), float(change.factor)
        # Every scale but the number of variables grows with the objective.
        growth = 1.0 if self.scale == "variables" else weight
        if weight > growth:
            job = replace(job, tol=job.tol / weight, parent=job)
        rescaled = RescaledSource(source, self.rescaling, params)
        try:
            answer = drive(solvers, self.model, rescaled, layout, params, job)
        except Unbounded as error:
            error.z = None if error.z is None else weight * factor * error.z
            raise
        found, primal = answer.certificate, answer.primal
        certificate = Certificate(
            weight * found.objective, weight * found.gap, growth * found.scale, weight * found.terms
        ).shifted(float(np.broadcast_to(change.constant, layout.size).sum()))
        if isinstance(primal, Nonzeros):
            primal = Nonzeros(primal.positions, primal.values / factor)
        else:
            primal = primal / factor + 0.0  # no negative zeros
        dual = partial(_scaled, answer.dual, weight * factor)
        summands = answer.summands and {name: values / factor for name, values in answer.summands.items()}
        return replace(answer, primal=primal, dual=dual, certificate=certificate, summands=summands)


def _scaled(dual: Array | Callable[[], Array], unit: float) -> Array:
    return unit * (dual() if callable(dual) else dual)
