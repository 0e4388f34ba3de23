"""Convex clustering as a clusterer."""

import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin

from cse.clusters.nearest import neighbours
from cse.clusters.paths import ClusterPath
from cse.errors import DataWarning, InputError
from cse.fit import Fit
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

PROGRAMS = {"l2": "convex_clustering", "l1": "convex_clustering_l1"}


class ConvexClustering(ClusterMixin, BaseEstimator):
    """Convex clustering on the graph of each row's `n_neighbors` nearest.

    It fits at `gamma` if that is given, and otherwise where the path has `n_clusters`. Many clusters can
    merge at once; if that skips the count, it warns and takes the nearest on the path.
    """

    def __init__(
        self,
        n_clusters: int = 2,
        *,
        gamma: float | None = None,
        n_neighbors: int = 10,
        norm: str = "l2",
        tol: float | None = None,
        max_iter: int | None = None,
    ) -> None:
        self.n_clusters, self.gamma, self.n_neighbors, self.norm = n_clusters, gamma, n_neighbors, norm
        self.tol, self.max_iter = tol, max_iter

    def fit(self, X: Any, y: Any = None) -> Self:
        require_numbers(self, "gamma", "n_neighbors", "tol", "max_iter")
        X = validated(self, X, ensure_min_samples=2, ensure_all_finite="allow-nan")
        if self.norm not in list(PROGRAMS):
            raise BadParameter(f"norm must be 'l2' or 'l1', but it is {self.norm!r}")
        if self.gamma is None and not (
            isinstance(self.n_clusters, Integral) and 1 <= self.n_clusters <= len(X)
        ):
            raise BadParameter(f"n_clusters must be from 1 to {len(X)}, but it is {self.n_clusters!r}")
        estimator, rows = library(PROGRAMS[self.norm]), as_samples(self, X, rows_are_input=True)
        options = {"w": neighbours(X, self.n_neighbors), "tol": self.tol, "max_iter": self.max_iter}
        with sklearn_warnings():
            if self.gamma is None:
                fit = _cut(uninterrupted(estimator.path(rows, **options)), self.n_clusters)
            else:
                fit = estimator.fit(rows, gamma=self.gamma, **options)
        self.fit_, self.gamma_, self.n_iter_ = fit, float(fit.params["gamma"]), max(fit.iterations, 1)
        _, firsts, self.labels_ = np.unique(fit.labels, return_index=True, return_inverse=True)
        self.cluster_centers_, self.n_clusters_ = fit.theta[firsts], len(firsts)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _cut(path: Path, wanted: int) -> Fit:
    assert isinstance(path, ClusterPath)
    try:
        return path.cut(n_clusters=wanted)
    except InputError as error:
        nearest = np.abs(path.n_clusters - wanted).argmin()
        warnings.warn(f"{error}; taking {path.n_clusters[nearest]} instead", DataWarning, stacklevel=3)
        return path[nearest]
