"""scikit-learn's graphical lasso, on our solver. Parameters, scores and the other methods are inherited."""

import warnings
from collections.abc import Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn import covariance, get_config
from sklearn.covariance import EmpiricalCovariance, empirical_covariance, log_likelihood
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.parallel import Parallel, delayed

from cse.data.naming import places
from cse.errors import DataWarning, InputError, NoSolutionError
from cse.runtime.core.arrays import Array, largest
from cse.sklearn.common import (
    BadParameter,
    check_samples,
    feature_names,
    library,
    named,
    sklearn_warnings,
    uninterrupted,
    validated,
)

# A grid reaches this far below its top, and an extension this far below the last.
GRID_DEPTH = 0.01
DEFAULTS = covariance.GraphicalLasso()
PRECOMPUTED = 'For a covariance, use GraphicalLasso(covariance="precomputed").'


class GraphicalLasso(covariance.GraphicalLasso):
    """Minimises -logdet(K) + <S, K> + alpha * sum(abs(K[i,j]) for i != j) for the covariance S.

    `tol` bounds the true duality gap of that objective, and at its default the edges are exact too.
    `mode`, `enet_tol` and `eps` have no effect.
    `costs_` holds the last objective and gap alone, and `fit_` is the `cse.Fit`.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        self._validate_params()
        is_given = self.covariance == "precomputed"
        # A matrix in single precision need only be symmetric to that precision.
        dtype = [np.float64, np.float32] if is_given else np.float64
        X = validated(self, X, dtype, ensure_min_features=2, ensure_min_samples=2)
        if is_given:
            self.location_, sample = np.zeros(X.shape[1]), X.copy()
        else:
            check_samples(X, PRECOMPUTED)
            self.location_, sample = _moments(X, self.assume_centered)
        _solve(self, sample, self.alpha)
        return self


class GraphicalLassoCV(covariance.GraphicalLassoCV):
    """`GraphicalLasso` at the `alpha` of the best held-out likelihood, on scikit-learn's refined grids.

    Each fold is a warm-started path, solved to `tol`.
    """

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        self._validate_params()
        if params and not get_config()["enable_metadata_routing"]:
            raise InputError(f"passing {', '.join(params)} to fit needs enable_metadata_routing=True")
        X = validated(self, X, ensure_min_features=2, ensure_min_samples=2)
        check_samples(X, PRECOMPUTED)
        self.location_, sample = _moments(X, self.assume_centered)
        if len(constant := np.flatnonzero(np.ptp(X, axis=0) == 0)):
            where = places("column", constant, feature_names(self))
            raise NoSolutionError(f"X is constant in {where}, so no alpha has a solution")
        routed = process_routing(self, "fit", **params)["splitter"]["split"] if params else {}
        splits = list(check_cv(self.cv, y, classifier=False).split(X, y, **routed))
        tried, scores = self._search(sample, _folds(X, splits))
        # As in scikit-learn, a last row scores alpha = 0.
        unpenalised = [EmpiricalCovariance().fit(X[train]).score(X[test]) for train, test in splits]
        self.alpha_ = _best(scores)
        alphas = sorted(tried, reverse=True)
        table = np.array([*map(scores.get, alphas), unpenalised])
        with np.errstate(invalid="ignore"):
            self.cv_results_ = {
                "alphas": np.array([*alphas, 0.0]),
                **{f"split{k}_test_score": column for k, column in enumerate(table.T)},
                "mean_test_score": table.mean(axis=1),
                "std_test_score": table.std(axis=1),
            }
        _solve(self, sample, self.alpha_)
        return self

    def _search(self, sample: Array, folds: list[list[Array]]) -> tuple[list[float], dict[float, Array]]:
        """The alphas of every grid, repeats included, and the score of each fold at each."""
        if automatic := isinstance(self.alphas, Integral):
            top = largest(np.triu(sample, 1)) or 1.0
            grid = np.geomspace(GRID_DEPTH * top, top, self.alphas)[::-1]
        else:
            grid = np.array([alpha if isinstance(alpha, Real) else np.nan for alpha in self.alphas], float)
        if not len(grid) or not (grid > 0).all():
            raise BadParameter(f"alphas must be a count or positive numbers, not {self.alphas!r}")
        tried: list[float] = []
        scores: dict[float, Array] = {}
        options = _options(self, len(sample))
        with Parallel(n_jobs=self.n_jobs, prefer="threads") as parallel:
            for _ in range(self.n_refinements if automatic else 1):
                grid = _refined(scores, self.alphas) if scores else grid
                with sklearn_warnings():
                    found = parallel(delayed(_fold_scores)(*fold, grid.tolist(), options) for fold in folds)
                tried += grid.tolist()
                scores |= zip(grid.tolist(), np.transpose(found))
                if self.verbose:
                    print(f"[GraphicalLassoCV] best of {len(scores)} alphas: {_best(scores):.4g}")
        return tried, scores


def _moments(X: Array, assume_centered: bool) -> tuple[Array, Array]:
    location = np.zeros(X.shape[1]) if assume_centered else X.mean(axis=0)
    return location, empirical_covariance(X, assume_centered=assume_centered)


def _folds(X: Array, splits: list[tuple[Array, Array]]) -> list[list[Array]]:
    """Training and test covariances. As in scikit-learn, they are centred despite assume_centered.

    A column that is constant on the training rows is isolated there, with its variance from all the rows.
    """
    folds, isolated = [], 0
    for train, test in splits:
        sample, constant = empirical_covariance(X[train]), np.ptp(X[train], axis=0) == 0
        sample[constant] = sample[:, constant] = 0
        sample[constant, constant] = (X[:, constant] - X[0, constant]).var(axis=0)
        folds.append([sample, empirical_covariance(X[test])])
        isolated += sample[constant].any()
    if isolated:
        warnings.warn(f"a constant column was isolated in {isolated} of {len(folds)} folds", DataWarning, 3)
    return folds


def _options(model: GraphicalLasso | GraphicalLassoCV, size: int) -> dict[str, Any]:
    """scikit-learn's tol is for the whole gap, and ours for each variable."""
    return {"tol": min(model.tol / size, 1.0), "max_iter": max(model.max_iter, 1)}


def _finite(alpha: float, *samples: Array) -> float:
    """Any alpha above every entry gives the same answer as an infinite one."""
    return alpha if alpha < np.inf else 2 * max(map(largest, samples))


def _solve(model: GraphicalLasso | GraphicalLassoCV, sample: Array, alpha: float) -> None:
    estimator, x, options = library("graphical_lasso"), named(model, sample), _options(model, len(sample))
    solve = partial(estimator.fit, x, lam=_finite(alpha, sample), progress=bool(model.verbose))
    with sklearn_warnings():
        if model.tol != DEFAULTS.tol:
            fit = solve(**options)
        else:  # With no tol the edges are decided, which may take more sweeps than the gap does.
            fit = solve(max_iter=None if model.max_iter == DEFAULTS.max_iter else options["max_iter"])
            if fit.status == "optimal" and fit.gap > model.tol:
                fit = solve(**options)
    model.fit_, model.precision_, model.covariance_ = fit, fit.precision, fit.covariance
    if alpha == 0:  # the fit has shown that there is an inverse, but is only within tol of it
        model.covariance_ = (sample.astype(float) + sample.T) / 2
        precision = np.linalg.inv(model.covariance_)
        model.precision_ = (precision + precision.T) / 2
    # scikit-learn's cost counts the Gaussian constant twice.
    model.costs_ = [(fit.objective + 2 * len(sample) * np.log(2 * np.pi), fit.gap)]
    model.n_iter_ = max(fit.iterations, 1)


def _fold_scores(train: Array, test: Array, alphas: Sequence[float], options: dict[str, Any]) -> list[float]:
    """Minus infinity where the training rows have no solution."""
    levels = [_finite(alpha, train) for alpha in alphas]
    try:
        path = uninterrupted(library("graphical_lasso").path(named(None, train), lam=levels, **options))
    except NoSolutionError:
        return [-np.inf] * len(alphas)
    scores = {level: log_likelihood(test, -fit.theta) for level, fit in zip(path.values.tolist(), path)}
    return [scores.get(level, -np.inf) for level in levels]


def _best(scores: dict[float, Array]) -> float:
    """The smallest of the alphas with the best mean score."""
    best = max(sorted(scores), key=lambda alpha: scores[alpha].mean())
    if scores[best].mean() == -np.inf:
        raise NoSolutionError("no alpha has a solution in every fold; is a column constant?")
    return best


def _refined(scores: dict[float, Array], count: int) -> Array:
    """New alphas between the neighbours of the best, or below it if it is the smallest."""
    alphas = sorted(scores, reverse=True)
    place = alphas.index(_best(scores))
    if place == len(alphas) - 1:
        upper, lower = alphas[place], GRID_DEPTH * alphas[place]
    else:
        upper, lower = alphas[max(place - 1, 0)], alphas[place + 1]
    return np.geomspace(upper, lower, count + 2)[1:-1]
