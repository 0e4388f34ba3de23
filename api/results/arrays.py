"""Fits of vectors, matrices and networks."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse

from cse.errors import DataWarning, InputError
from cse.fit import Fit, Panel
from cse.results.networks import entry_table
from cse.runtime.core.arrays import Array, largest, pick
from cse.runtime.core.layout import Blocks
from cse.runtime.core.parts import sparse_sum
from cse.runtime.solvers.certificate import DUST

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# A longer sequence of networks is drawn by its changes.
MOST_NETWORKS = 6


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
        from cse.plots import matrix, network, networks

        classes = self.output.network().classes
        if picture == "network":
            return [partial(networks if classes else network, self)]
        draw = partial(matrix, self, order=order())
        return [partial(draw, of_class=name) for name in classes] or [draw]

    def files(self) -> dict[str, pd.DataFrame | str]:
        files = super().files()
        if not {"edges", "blocks"}.isdisjoint(self._blocks() | self.counts()):
            files["edges.csv"] = self.edges()
            try:
                files["network.graphml"] = self.graphml()
            except InputError as error:
                warnings.warn(f"network.graphml is not written: {error}", DataWarning, 2)
        return files


class NetworkFit(MatrixFit):
    """A symmetric matrix, or a stack of them."""

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw `cse.plots.network`. With no `ax` or `of_class`, the classes of a stack go side by side."""
        from cse.plots import network, networks

        if len(self.output.solution.x.shape) == 3 and ax is None and "of_class" not in options:
            return networks(self, **options)
        return network(self, ax, **options)

    def counts(self) -> dict[str, int]:
        blocks = sparse_sum(self.output.program.parts, self.output.solution).blocks
        places = (block.layout.coordinates(block.nonzeros.positions) for block in blocks)
        return {"edges": sum(int(np.sum(rows < columns)) for *_, rows, columns in places)}


class NetworkSequenceFit(NetworkFit):
    """A stack whose order has a meaning, such as time."""

    def changes(self) -> pd.DataFrame:
        """A row for each edge whose entry of theta differs from that in the class before.

        `before` and `after` are its weights, which for partial correlations also move with the diagonal.
        """
        places, network = self._steps[0], self.output.network()
        (step, source, target), shape = places[:, places[1] < places[2]], network.shape
        weights = scipy.sparse.csr_array(
            (network.weights, (network.coordinates[0], network.ends[0] * shape[1] + network.ends[1])),
            (shape[0], shape[1] ** 2),
        )
        before, after = (pick(weights, step - back, source * shape[1] + target) for back in (1, 0))
        return entry_table((step, source, target), network.axes, before=before, after=after)

    def deviations(self) -> pd.DataFrame:
        """For each class but the first: theta's distance from the one before, and the edges that changed."""
        import pandas as pd

        ((step, source, target), moves), classes = self._steps, self.output.network().classes
        columns = {
            "deviation": np.sqrt(np.bincount(step, moves**2, len(classes))),
            "changed": np.bincount(step[source < target], minlength=len(classes)),
        }
        return pd.DataFrame(columns, pd.Index(classes, name="class", tupleize_cols=False)).iloc[1:]

    @cached_property
    def _steps(self) -> tuple[Array, Array]:
        """The coordinates of the entries of theta that differ from those in the class before, and by what."""
        (layer, source, target), values = self.output.triplets("theta")
        m, p, _ = self.output.shape("theta")
        theta = scipy.sparse.csr_array((values, (layer, source.astype(np.int64) * p + target)), (m, p * p))
        moves = (theta[1:] - theta[:-1]).sorted_indices().tocoo()
        moved = np.abs(moves.data) > DUST * largest(values)
        return np.array([moves.row + 1, *np.divmod(moves.col, p)], np.int64)[:, moved], moves.data[moved]

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw `cse.plots.network`, or with many classes and no options `cse.plots.changes`."""
        from cse.plots import changes, network

        if self.output.shape("theta")[0] <= MOST_NETWORKS:
            return super().plot(ax, **options)
        return network(self, ax, **options) if options else changes(self, ax)

    def panels(self, picture: str, order: Callable[[], Array | None]) -> list[Panel]:
        is_long = self.output.shape("theta")[0] > MOST_NETWORKS
        return (
            [self.plot, partial(super().plot)]
            if is_long and picture != "matrix"
            else super().panels(picture, order)
        )

    def files(self) -> dict[str, pd.DataFrame | str]:
        own = {"changes.csv": self.changes(), "deviations.csv": self.deviations().reset_index()}
        return own | super().files()  # an output of such a name keeps its file


class IsingFit(NetworkFit):
    ARRAYS = WRITTEN = ("fields",)

    @cached_property
    def fields(self) -> Array:
        """The single-spin terms of the log-probability."""
        from cse.runtime.generators.constraints import Rescaled
        from cse.runtime.solvers.ising.model import Ising

        output = self.output
        fields = np.zeros(output.solution.x.shape[-1])
        for part in output.solution.blocks:
            generator, theta = output.program.model_on(part.layout, output.params).generator, part.theta
            if isinstance(generator, Rescaled):
                theta, generator = generator.factor * theta, generator.inner
            assert isinstance(part.layout, Blocks) and isinstance(generator, Ising)
            fields[part.layout.rows] = generator.fields(theta)
        return fields
