"""The standard form: minimise -logdet(K) + <x, K> + h(-K), with an interval for each entry of z."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cse.runtime.core.arrays import Array, Values, as_bounds, as_vector, read_only
from cse.runtime.core.layout import Blocks, Layout, Subset
from cse.runtime.generators import compiled
from cse.runtime.generators.formula import Quadratic
from cse.runtime.generators.spectral import Spectral
from cse.runtime.inputs.stored import EntrySource
from cse.runtime.sets.intervals import Intervals
from cse.runtime.solvers.certificate import Model
from cse.runtime.solvers.logdet.formula_column import Formulas


class Entries(NamedTuple):
    """Of x, and the bounds on z off the diagonal. A constant bound has one entry."""

    x: Array
    lower: Array
    upper: Array


@dataclass(kw_only=True)
class FormulaModel(Model):
    """A is `weight` times the generator, which is `-logdet(-theta)`, plus formulas off and on the diagonal.

    `off` is given on the whole layout, and the others on its diagonal. `weight` may vary with the class.
    """

    weight: Values
    off: compiled.CompiledFormula
    on: compiled.CompiledFormula


@dataclass
class StandardForm:
    """theta is `side * weight * K`. Its objective is `weight` times K's, and `constant` for each variable."""

    side: float
    weight: float
    slope: float
    constant: float

    @classmethod
    def of(cls, model: Model) -> "StandardForm":
        assert isinstance(model.generator, Spectral) and isinstance(model.generator.formula, Quadratic)
        formula = model.generator.formula
        side, weight = (1.0 if formula.lower == 0 else -1.0), -formula.c
        at_one = float(formula.value(side))  # type: ignore[arg-type]
        return cls(side, weight, formula.b, at_one - formula.b * side - weight * math.log(weight))

    def entries(self, x: Array, model: Model) -> Entries:
        """For -logdet(theta), x and z change sign. A formula widens the bounds by its slopes at 0."""
        assert isinstance(model.support, Intervals)
        if isinstance(model, FormulaModel):
            lower, upper, _ = compiled.at_zero(model.off.plus(*model.support.off_diagonal), len(x))
            return Entries(read_only(x), lower, upper)
        lower, upper = as_bounds(*model.support.off_diagonal)
        return (
            Entries(read_only(-x), -upper, -lower) if self.side > 0 else Entries(read_only(x), lower, upper)
        )

    def diagonal(self, model: Model) -> Array:
        """Where z must lie on the diagonal."""
        assert isinstance(model.support, Intervals)
        bound = (model.support.diagonal or model.support.off_diagonal)[self.side > 0]
        if model.support.diagonal is None and np.ndim(bound):
            bound = bound[model.layout.diagonal.positions]
        return as_vector(-self.side * (bound + self.slope))


class Block:
    """One block of one class, which is read a part at a time. `roots` scales x - z to a unit diagonal."""

    def __init__(
        self,
        source: EntrySource,
        model_on: Callable[[Layout], Model],
        form: StandardForm,
        layout: Blocks,
        layer: int,
        formulas: Formulas | None = None,
    ) -> None:
        self.source, self.model_on, self.form, self.layout, self.layer = source, model_on, form, layout, layer
        self.size = len(layout.rows)
        on_diagonal = self._subset(np.arange(self.size), np.arange(self.size))
        model = model_on(on_diagonal)
        self.own, self.diagonal = form.entries(source.take(on_diagonal), model), form.diagonal(model)
        self.variances, self.formulas = self.own.x - self.diagonal, formulas
        if formulas:
            self.variances = formulas.roots[formulas.block[1] :][: self.size] ** -2
        self.has_constant_bounds = len(self.own.lower) < self.size
        with np.errstate(all="ignore"):
            self.roots = 1 / np.sqrt(self.variances)

    def strip(self, top: int, bottom: int) -> Entries:
        """These rows, from the diagonal on, as matrices."""
        is_all = (top, bottom) == (0, self.size)
        tile = (
            self.layout
            if is_all
            else Blocks.tile(self.layout.space, self.layout.rows[top:bottom], self.layout.rows[top:])
        )
        x, *bounds = self._read(tile)
        shape = tile.classes, bottom - top, -1
        bounds = [
            b.reshape(1, 1) if self.has_constant_bounds else b.reshape(shape)[self.layer] for b in bounds
        ]
        return Entries(x.reshape(shape)[self.layer], *bounds)

    def whole(self) -> Entries:
        return self.strip(0, self.size)

    def scaled_pairs(self, rows: Array, columns: Array) -> Entries:
        x, lower, upper = self._read(self._subset(columns, rows))
        units = self.roots[rows] * self.roots[columns]
        return Entries(x * units, lower * units, upper * units)

    def _subset(self, rows: Array, columns: Array) -> Subset:
        index = np.full(len(rows), self.layer), self.layout.rows[rows], self.layout.rows[columns]
        return Subset(self.layout.space, index[-len(self.layout.space) :], rows)

    def _read(self, layout: Layout) -> Entries:
        return self.form.entries(self.source.take(layout), self.model_on(layout))
