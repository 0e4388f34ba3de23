"""Paths of fusion programs: their clusters, their tree, and the places where they are no tree."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from cse.backends import solve
from cse.clusters import hierarchy
from cse.clusters.cuts import CutSearch, PathPoint, require_level
from cse.clusters.labels import cluster_labels
from cse.errors import InputError
from cse.fit import Fit
from cse.options import require_count
from cse.results.clusters import clustering
from cse.runtime.core.arrays import Array
from cse.tuning.paths import Path

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class ClusterPath(Path):
    """A path whose fits cluster the rows. The tree reads it by rising penalty, in whatever order it came."""

    @property
    def names(self) -> Sequence[Hashable]:
        """The rows' names, or else their numbers."""
        return clustering(self[0]).row_names

    @property
    def labels(self) -> Array:
        """A row of cluster labels for each fit."""
        return np.array([fit.labels for fit in self])

    @property
    def n_clusters(self) -> Array:
        return np.array([clustering(fit).n_clusters for fit in self])

    @cached_property
    def points(self) -> list[PathPoint]:
        """The fits by rising value, each value once."""
        fits = dict(zip(self.values.tolist(), self))
        return [PathPoint.of(value, fits[value]) for value in sorted(fits)]

    @cached_property
    def linkage(self) -> Array:
        """A SciPy linkage matrix. Rows join at the first value of the path from which they stay together.

        Clusters that are still apart at the end join at twice the last value.
        """
        require_level(self.sweep)
        steps = self.points
        return hierarchy.linkage([step.value for step in steps], [step.fit.labels for step in steps])

    @cached_property
    def splits(self) -> tuple[hierarchy.Split, ...]:
        """Each cluster that comes apart between one value of the path and the next.

        With an explicit `tol` a fit may fuse rows early, so both fits of a seeming split are then decided.
        """
        require_level(self.sweep)
        names, exact = self.names, cache(self._exact_labels)
        return tuple(
            hierarchy.Split(low.value, high.value, tuple(tuple(names[row] for row in part) for part in parts))
            for low, high in pairwise(self.points)
            if hierarchy.broken_clusters(low.fit.labels, high.fit.labels)
            for parts in hierarchy.broken_clusters(exact(low), exact(high))
        )

    def _exact_labels(self, step: PathPoint) -> Array:
        problem = self.sweep.problem_at(step.value)
        if problem.job.decides:
            return step.fit.labels
        job = replace(problem.job, decides=True, memory=None)
        solution = solve(self.program, replace(problem, job=job), None, self.sweep.backend)
        return cluster_labels(self.program, problem.params, solution)

    @property
    def is_tree(self) -> bool:
        """Whether the clusters only merge, at the values of this path."""
        return not self.splits

    def cut(self, n_clusters: int, min_size: int | None = None) -> Fit:
        """A fit with this many clusters, found between or beyond the path's values if it has none.

        With `min_size`, only clusters of at least so many rows count, and each other joins the nearest.
        Raises `InputError` if the count never occurs.
        """
        require_count("n_clusters", n_clusters, 1)
        require_level(self.sweep)
        if min_size is not None:
            return CutSearch(self.sweep, self.points).cut(n_clusters, min_size)
        if n_clusters > len(self.names):
            raise InputError(f"{len(self.names):,} rows cannot make {n_clusters:,} clusters")
        if hits := [point.fit for point in self.points if point.clusters == n_clusters]:
            return hits[len(hits) // 2]
        return CutSearch(self.sweep, self.points).exact_cut(n_clusters)

    def frame(self) -> pd.DataFrame:
        """A row for each fit."""
        table = super().frame().drop(columns="nonzeros")
        table.insert(1, "clusters", self.n_clusters, allow_duplicates=True)
        if self.program.bicluster_graphs:
            counts = [clustering(fit).counts()["column_clusters"] for fit in self]
            table.insert(2, "column_clusters", counts, allow_duplicates=True)
        return table

    def dendrogram(self, ax: Axes | None = None, labels: Any = None, cut: Fit | None = None) -> Axes:
        """Draw `linkage`, with a line at the fit `cut` and colours for its clusters or for `labels`."""
        from cse.plots.clusters import dendrogram

        return dendrogram(self, ax, labels, cut)

    def plot(self, ax: Axes | None = None, labels: Any = None) -> Axes:
        """Draw the paths of the centroids, with a colour for each of `labels`. Returns the axes."""
        from cse.plots.clusters import centroid_paths

        return centroid_paths(self, ax, labels)
