"""Convex clustering as a clusterer."""

import math
import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin

from cse.clusters.cuts import CutSearch, PathPoint
from cse.clusters.nearest import neighbours
from cse.clusters.paths import ClusterPath
from cse.errors import DataWarning, InputError
from cse.estimator import Estimator
from cse.fit import Fit
from cse.results.clusters import clustering
from cse.sklearn.common import (
    BadParameter,
    as_samples,
    library,
    require_numbers,
    sklearn_warnings,
    uninterrupted,
    validated,
)
from cse.tuning.paths import Path
from cse.tuning.sweep_arguments import open_sweep

PROGRAMS = {"l2": "convex_clustering", "l1": "convex_clustering_l1"}


class ConvexClustering(ClusterMixin, BaseEstimator):
    """Convex clustering on the graph of each row's `n_neighbors` nearest.

    It fits at `gamma` if that is given, and otherwise where the path has `n_clusters` of at least
    `min_size` rows; smaller clusters join the nearest. By default that size is a tenth of the average
    cluster's, halved until there are enough clusters.
    """

    # For models pickled before there was such a parameter.
    min_size: int | None = None
    min_size_: int

    def __init__(
        self,
        n_clusters: int = 2,
        *,
        min_size: int | None = None,
        gamma: float | None = None,
        n_neighbors: int = 10,
        norm: str = "l2",
        tol: float | None = None,
        max_iter: int | None = None,
    ) -> None:
        self.n_clusters, self.gamma, self.n_neighbors, self.norm = n_clusters, gamma, n_neighbors, norm
        self.min_size, self.tol, self.max_iter = min_size, tol, max_iter

    def fit(self, X: Any, y: Any = None) -> Self:
        require_numbers(self, "gamma", "n_neighbors", "tol", "max_iter")
        X = validated(self, X, ensure_min_samples=2, ensure_all_finite="allow-nan")
        if self.norm not in list(PROGRAMS):
            raise BadParameter(f"norm must be 'l2' or 'l1', but it is {self.norm!r}")
        if self.gamma is None and not (
            isinstance(self.n_clusters, Integral) and 1 <= self.n_clusters <= len(X)
        ):
            raise BadParameter(f"n_clusters must be from 1 to {len(X)}, but it is {self.n_clusters!r}")
        if not (self.min_size is None or (isinstance(self.min_size, Integral) and self.min_size >= 1)):
            raise BadParameter(f"min_size must be a whole number of at least 1, but it is {self.min_size!r}")
        estimator, rows = library(PROGRAMS[self.norm]), as_samples(self, X, rows_are_input=True)
        options = {"w": neighbours(X, self.n_neighbors), "tol": self.tol, "max_iter": self.max_iter}
        with sklearn_warnings():
            if self.gamma is None:
                fit, self.min_size_ = self._cut(estimator, rows, options)
            else:
                fit, self.min_size_ = estimator.fit(rows, gamma=self.gamma, **options), self.min_size or 1
                if self.min_size_ > 1:
                    if not (large := PathPoint.of(self.gamma, fit).large(self.min_size_)):
                        cause = f"at gamma={self.gamma:g} no cluster has {self.min_size_:,} rows"
                        raise BadParameter(f"{cause}: raise gamma or lower min_size")
                    fit = clustering(fit).keeping_largest(large)
        self.fit_, self.gamma_, self.n_iter_ = fit, float(fit.params["gamma"]), max(fit.iterations, 1)
        self.labels_, self.cluster_centers_ = np.array(fit.labels), clustering(fit).cluster_centers
        self.n_clusters_ = len(self.cluster_centers_)
        return self

    def _cut(self, estimator: Estimator, rows: Any, options: dict[str, Any]) -> tuple[Fit, int]:
        """The fit, and the minimum size behind it."""
        search = CutSearch(open_sweep(estimator.program, rows, options, (), None)[0])
        size = self.min_size or math.ceil(search.rows / (10 * self.n_clusters))
        while not self.min_size and size > 1 and not search.found(self.n_clusters, size):
            if (size := math.ceil(size / 2)) == 1:
                cause = f"no level was found with {self.n_clusters} clusters of 2 or more rows"
                warnings.warn(f"{cause}, so single rows count as clusters", DataWarning, stacklevel=3)
        if size > 1:
            return search.cut(self.n_clusters, size), size
        return _nearest_cut(uninterrupted(estimator.path(rows, **options)), self.n_clusters), 1

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _nearest_cut(path: Path, wanted: int) -> Fit:
    assert isinstance(path, ClusterPath)
    try:
        return path.cut(n_clusters=wanted)
    except InputError as error:
        nearest = np.abs(path.n_clusters - wanted).argmin()
        warnings.warn(f"{error}; taking {path.n_clusters[nearest]} instead", DataWarning, stacklevel=4)
        return path[nearest]
