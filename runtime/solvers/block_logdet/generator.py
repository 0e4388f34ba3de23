"""The generator, as weighted log-determinants and a smooth formula of the entries."""

import numpy as np

from cse.runtime.core.arrays import Array, Values
from cse.runtime.core.layout import Blocks
from cse.runtime.generators.entrywise import Entrywise
from cse.runtime.generators.formula import Formula, Quadratic
from cse.runtime.generators.spectral import Spectral
from cse.runtime.solvers.certificate import Model


class LogDets:
    """`value`, `slope` and `curvature` are those of all but the log-determinants, if it `has_more`."""

    def __init__(self, model: Model) -> None:
        layout = model.layout
        assert isinstance(layout, Blocks) and isinstance(model.generator, Spectral)
        spectral = model.generator.formula
        assert isinstance(spectral, Quadratic)
        self.formula = next((each for each in model.extras if isinstance(each, Entrywise)), None)
        layers = layout.spectrum.axis("c") if len(layout.space) == 3 else np.zeros(layout.variables)
        firsts = np.unique(layers, return_index=True)[1]
        self.weights = np.broadcast_to(-spectral.c, layers.shape)[firsts] + 0.0
        # The squares of the eigenvalues add up to those of the entries.
        self.ridges = np.broadcast_to(spectral.a, layers.shape)[firsts] + 0.0
        self.has_more = bool(self.formula or self.ridges.any())
        self.offset = float((spectral.values(-np.ones(len(layers))) - spectral.a / 2).sum())

    def value(self, theta: Array) -> float:
        return float(self._ridge(theta) @ theta**2) / 2 + (self.formula.value(theta) if self.formula else 0.0)

    def slope(self, theta: Array) -> Values:
        if not self.has_more:
            return 0.0
        return self._ridge(theta) * theta + (self.formula.by_region(theta, _slope) if self.formula else 0.0)

    def curvature(self, theta: Array) -> Array:
        return self._ridge(theta) + (self.formula.by_region(theta, _curvature) if self.formula else 0.0)

    def _ridge(self, theta: Array) -> Array:
        return np.repeat(self.ridges, len(theta) // len(self.ridges))


def _slope(formula: Formula, t: Array) -> Array:
    slope = formula.a * t + formula.b if isinstance(formula, Quadratic) else formula.slope(t)
    return np.broadcast_to(slope, t.shape)


def _curvature(formula: Formula, t: Array) -> Array:
    return np.broadcast_to(formula.a if isinstance(formula, Quadratic) else formula.curvature(t), t.shape)
