"""Fits that fuse the rows of x into clusters."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from cse.fit import Fit, unshadowed
from cse.results.arrays import MatrixFit, VectorFit
from cse.runtime.core.arrays import Array
from cse.runtime.native.partitions import renumber

if TYPE_CHECKING:
    import pandas as pd


class ClusterFit(Fit):
    """`labels` has the cluster of each row."""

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
        part = self.output.solution.parts[0]
        rows = self.theta[renumber(self.labels)[1]] if part.clusters is None else np.array(part.primal)
        return rows.reshape(self.n_clusters, -1)

    def counts(self) -> dict[str, int]:
        return {"clusters": self.n_clusters} | super().counts()

    def files(self) -> dict[str, pd.DataFrame | str]:
        import pandas as pd

        labels = pd.DataFrame({"name": list(self.row_names), "cluster": self.labels})
        return super().files() | {"labels.csv": labels}


class MatrixClusterFit(ClusterFit, MatrixFit):
    pass


class VectorClusterFit(ClusterFit, VectorFit):
    """Each row is a single number."""


def clustering(fit: Fit) -> ClusterFit:
    """A fit of a program that fuses rows, with all the members of its class."""
    assert isinstance(fit, ClusterFit)
    return unshadowed(fit)
