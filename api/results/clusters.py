"""Fits that fuse the rows of x into clusters."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from cse.clusters.labels import cluster_labels
from cse.fit import Fit, Panel, outputs_first, unshadowed
from cse.results.arrays import MatrixFit, VectorFit
from cse.runtime.core.arrays import Array
from cse.runtime.core.memory import require_room
from cse.runtime.native.partitions import renumber

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class ClusterFit(Fit):
    """`labels` has the cluster of each row."""

    # After a cut with a minimum size: for each fused cluster, the one that it has joined, or itself.
    _joins: Array | None = None

    @property
    def labels(self) -> Array:
        return self.fused_labels if self._joins is None else renumber(self._joins[self.fused_labels])[0]

    @property
    def fused_labels(self) -> Array:
        """The rows that share a centroid, before any small cluster has joined another."""
        return self.output.solution.labels

    @property
    def joined(self) -> Array:
        """Whether each row's own cluster was too small, and has joined another."""
        fused = self.fused_labels
        return fused != (fused if self._joins is None else self._joins[fused])

    def keeping_largest(self, count: int) -> Fit:
        """The same solution, in which each other cluster joins the one of these with the nearest centroid."""
        from scipy.cluster.vq import vq

        kept = np.argsort(-np.bincount(self.fused_labels), kind="stable")[:count]
        centres, fit = self._fused_centers - self._fused_centers[kept[0]], copy.copy(self)
        fit._joins = kept[vq(centres, centres[kept])[0]]
        fit._joins[kept] = kept
        return outputs_first(fit)

    @property
    def n_clusters(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def row_names(self) -> Sequence[Hashable]:
        """The rows' names, or else their numbers."""
        return self.output.axes[0] or range(len(self.labels))

    @property
    def cluster_centers(self) -> Array:
        """A row of theta for each cluster."""
        if self._joins is None:
            return self._fused_centers
        return self._fused_centers[self._joins[self.fused_labels[renumber(self.labels)[1]]]]

    @property
    def _fused_centers(self) -> Array:
        part, firsts = self.output.solution.blocks[0], renumber(self.fused_labels)[1]
        rows = self.theta[firsts] if part.clusters is None else np.array(part.primal)
        return rows.reshape(len(firsts), -1)

    def counts(self) -> dict[str, int]:
        joined = {} if self._joins is None else {"joined": int(self.joined.sum())}
        return {"clusters": self.n_clusters} | joined | super().counts()

    def files(self) -> dict[str, pd.DataFrame | str]:
        import pandas as pd

        labels = pd.DataFrame({"name": list(self.row_names), "cluster": self.labels})
        if self._joins is not None:
            labels["joined"] = self.joined
        return super().files() | {"labels.csv": labels}


class MatrixClusterFit(ClusterFit, MatrixFit):
    pass


class VectorClusterFit(ClusterFit, VectorFit):
    """Each row is a single number."""


class BiclusterFit(MatrixClusterFit):
    """`labels` has the cluster of each row, and `column_labels` that of each column."""

    @property
    def fused_labels(self) -> Array:
        return self._labels[0]

    @property
    def column_labels(self) -> Array:
        return self._labels[1]

    @cached_property
    def _labels(self) -> list[Array]:
        output = self.output
        return [cluster_labels(output.program, output.params, output.solution, axis) for axis in (0, 1)]

    @property
    def _fused_centers(self) -> Array:
        return self.theta[renumber(self.fused_labels)[1]]

    @property
    def orders(self) -> tuple[Array, Array]:
        """The rows and the columns, cluster by cluster, with similar clusters side by side."""
        return _order(self.theta, self.labels), _order(self.theta.T, self.column_labels)

    def counts(self) -> dict[str, int]:
        return {"clusters": self.n_clusters, "column_clusters": int(self.column_labels.max()) + 1}

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw `cse.plots.table`."""
        from cse.plots import table

        return table(self, ax, **options)

    def panels(self, picture: str, order: Callable[[], Array | None]) -> list[Panel]:
        return [partial(self.plot, values="data"), self.plot]

    def files(self) -> dict[str, pd.DataFrame | str]:
        import pandas as pd

        names = list(self.names or range(len(self.column_labels)))
        labels = pd.DataFrame({"name": names, "cluster": self.column_labels})
        return super().files() | {"column_labels.csv": labels}


def _order(rows: Array, labels: Array) -> Array:
    from scipy.cluster.hierarchy import leaves_list, linkage

    if (count := labels.max() + 1) < 3:
        return np.argsort(labels, kind="stable")
    require_room(1, count**2, f"putting {count:,} clusters in order")
    leaves = leaves_list(linkage(rows[renumber(labels)[1]], "average"))
    return np.argsort(np.argsort(leaves)[labels], kind="stable")


def clustering(fit: Fit) -> ClusterFit:
    """A fit of a program that fuses rows, with all the members of its class."""
    assert isinstance(fit, ClusterFit)
    return unshadowed(fit)
