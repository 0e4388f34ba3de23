"""Sparse principal components as a transformer."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.covariance import empirical_covariance
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from cse.runtime.core.arrays import Array
from cse.sklearn.common import (
    BadParameter,
    check_samples,
    library,
    named,
    require_numbers,
    sklearn_warnings,
    validated,
)


class SparsePCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The program `sparse_pca` on the covariance, with `k = n_components` and `lam = alpha`.

    This is a convex problem, and not the dictionary learning of scikit-learn's class of the same name:
    `alpha` is in the units of the covariance, and the rows of `components_` are orthonormal.
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        alpha: float = 0.1,
        tol: float | None = None,
        max_iter: int | None = None,
    ) -> None:
        self.n_components, self.alpha, self.tol, self.max_iter = n_components, alpha, tol, max_iter

    def fit(self, X: Any, y: Any = None) -> Self:
        require_numbers(self, "n_components", "alpha", "tol", "max_iter")
        X = validated(self, X, ensure_min_samples=2)
        check_samples(X, 'For a covariance, use cse.load("sparse_pca").fit(X).')
        if self.n_components not in range(1, X.shape[1] + 1):
            raise BadParameter(
                f"n_components must be from 1 to {X.shape[1]}, but it is {self.n_components!r}"
            )
        sample = named(self, empirical_covariance(X))
        with sklearn_warnings():
            fit = library("sparse_pca").fit(
                sample, lam=self.alpha, k=self.n_components, tol=self.tol, max_iter=self.max_iter
            )
        # A solution may have a rank above k. Those with most weight in it are the components.
        kept = np.sort(np.argsort(-fit.component_weights, kind="stable")[: int(self.n_components)])
        self.fit_, self.mean_, self.n_iter_ = fit, X.mean(axis=0), max(fit.iterations, 1)
        self.components_, self.n_components_ = fit.loadings[:, kept].T, len(kept)
        self.explained_variance_ = fit.explained_variance[kept] * len(X) / (len(X) - 1)
        self.explained_variance_ratio_ = fit.explained_variance_ratio[kept]
        return self

    def transform(self, X: Any) -> Array:
        check_is_fitted(self)
        return (validate_data(self, X, dtype=np.float64, reset=False) - self.mean_) @ self.components_.T

    def inverse_transform(self, X: Any) -> Array:
        check_is_fitted(self)
        return check_array(X) @ self.components_ + self.mean_

    @property
    def _n_features_out(self) -> int:
        return self.n_components_
