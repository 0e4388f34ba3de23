"""Fits of vectors, matrices and networks."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from cse.errors import DataWarning, InputError
from cse.fit import Fit, Panel
from cse.runtime.core.arrays import Array
from cse.runtime.core.layout import Blocks

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class VectorFit(Fit):
    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw `cse.plots.vector`."""
        from cse.plots import vector

        return vector(self, ax, **options)

    def path_files(self) -> dict[str, pd.DataFrame]:
        return {"theta.csv": self.frame("theta").reset_index(names="variable")}


class MatrixFit(Fit):
    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw `cse.plots.matrix`."""
        from cse.plots import matrix

        return matrix(self, ax, **options)

    def panels(self, picture: str, order: Callable[[], Array | None]) -> list[Panel]:
        from cse.plots import matrix, network

        draw = partial(matrix, self, order=order()) if picture == "matrix" else partial(network, self)
        return [partial(draw, of_class=name) for name in self.output.network().classes] or [draw]

    def files(self) -> dict[str, pd.DataFrame | str]:
        files = super().files()
        if not {"edges", "blocks"}.isdisjoint(self.summary()):
            files["edges.csv"] = self.edges()
            try:
                files["network.graphml"] = self.graphml()
            except InputError as error:
                warnings.warn(f"network.graphml is not written: {error}", DataWarning, 2)
        return files


class NetworkFit(MatrixFit):
    """A symmetric matrix, or a stack of them."""

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw `cse.plots.network`."""
        from cse.plots import network

        return network(self, ax, **options)

    def counts(self) -> dict[str, int]:
        coordinates, _ = self.output.triplets("theta")
        return {"edges": int(np.sum(coordinates[-2] < coordinates[-1]))}


class IsingFit(NetworkFit):
    ARRAYS = WRITTEN = ("fields",)

    @cached_property
    def fields(self) -> Array:
        """The single-spin terms of the log-probability."""
        from cse.runtime.generators.constraints import Rescaled
        from cse.runtime.solvers.ising.model import Ising

        output = self.output
        fields = np.zeros(output.solution.x.shape[-1])
        for part in output.solution.parts:
            generator, theta = output.program.model_on(part.layout, output.params).generator, part.theta
            if isinstance(generator, Rescaled):
                theta, generator = generator.factor * theta, generator.inner
            assert isinstance(part.layout, Blocks) and isinstance(generator, Ising)
            fields[part.layout.rows] = generator.fields(theta)
        return fields
