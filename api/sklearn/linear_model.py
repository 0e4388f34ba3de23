"""scikit-learn's lasso and elastic net, on our solver. Parameters, `predict` and `score` are inherited."""

import functools
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn import get_config, linear_model
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import column_or_1d

from cse.errors import InputError
from cse.estimator import Estimator
from cse.loading import compile
from cse.runtime.core.arrays import Array
from cse.runtime.core.design import Design
from cse.runtime.inputs.routes import as_array
from cse.runtime.solvers.regression.solver import ProximalNewton
from cse.sklearn.common import (
    BadParameter,
    row_weights,
    sklearn_warnings,
    uninterrupted,
    validated,
)

TEMPLATE = """estimator elastic_net {{
  input  y : vector(n) from response
  design X : matrix(n, p) from rows {intercept}
  param  alpha >= 0
  param  l1_ratio >= 0 <= 1

  generator sum_squares(eta) / 2 + n * alpha * (1 - l1_ratio) * sum_squares(theta) / 2
  support   {side} <= n * alpha * l1_ratio
}}"""
DEFAULT_TOL = linear_model.ElasticNet().tol
# Neighbouring alphas differ so little in error that the default tol would choose between them by chance.
FOLD_TOL = 1e-7
# scikit-learn's grid where no alpha gives a nonzero coefficient.
LEAST_ALPHA = np.finfo(float).resolution


class _SingleAlpha:
    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        model: Any = self
        X, y, weights = _checked(model, X, y, sample_weight)
        with sklearn_warnings():
            _solve(model, X, y, weights, model.alpha, model.l1_ratio)
        return self


class _CrossValidated:
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        model: Any = self
        is_routed = get_config()["enable_metadata_routing"]
        if params and not is_routed:
            raise InputError(f"passing {', '.join(params)} to fit needs enable_metadata_routing=True")
        X, y, weights = _checked(model, X, y, sample_weight)
        if y.ndim > 1 and y.shape[1] > 1:
            raise InputError(f"For multi-task outputs, use scikit-learn's MultiTask{type(self).__name__}")
        y, ratios = column_or_1d(y, warn=True), _ratios(model)
        grids, is_automatic = _grids(model, X, y, weights, ratios)
        routed = process_routing(model, "fit", sample_weight=weights, **params) if is_routed else None
        folds = list(check_cv(model.cv).split(X, y, **(routed["splitter"]["split"] if routed else {})))
        with sklearn_warnings():
            by_fold = Parallel(n_jobs=model.n_jobs, verbose=model.verbose, prefer="threads")(
                delayed(_test_errors)(model, X, y, weights, *fold, ratios, grids) for fold in folds
            )
            errors = np.stack(by_fold, axis=-1)
            row, column = np.unravel_index(errors.mean(axis=-1).argmin(), grids.shape)
            _solve(model, X, y, weights, float(grids[row, column]), ratios[row])
        model.alpha_, model.mse_path_ = grids[row, column], errors.squeeze()
        model.alphas_ = grids if is_automatic and len(ratios) > 1 else grids[0]
        if isinstance(model, linear_model.ElasticNetCV):
            model.l1_ratio_ = ratios[row]
        return self


class ElasticNet(_SingleAlpha, linear_model.ElasticNet):
    """Minimises `|y - Xw|^2 / (2 n) + alpha * l1_ratio * |w|_1 + alpha * (1 - l1_ratio) * |w|^2 / 2`.

    `precompute`, `copy_X`, `warm_start`, `selection` and `random_state` have no effect.
    """


class Lasso(_SingleAlpha, linear_model.Lasso):
    """`ElasticNet` with `l1_ratio=1`."""


class ElasticNetCV(_CrossValidated, linear_model.ElasticNetCV):
    """`ElasticNet` at the `alpha` and `l1_ratio` of the least held-out error, on scikit-learn's grids."""


class LassoCV(_CrossValidated, linear_model.LassoCV):
    """`ElasticNetCV` with `l1_ratio=1`."""


@functools.cache
def _program(has_intercept: bool, is_positive: bool) -> Estimator:
    return compile(
        TEMPLATE.format(
            intercept="with intercept" if has_intercept else "",
            side="z[j]" if is_positive else "abs(z[j])",
        )
    )


def _posed(model: Any, ratio: float) -> tuple[Estimator, dict[str, Any]]:
    options = {"l1_ratio": ratio, "tol": max(model.tol, np.finfo(float).tiny), "max_iter": model.max_iter}
    return _program(bool(model.fit_intercept), bool(model.positive)), options


def _checked(model: Any, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Array, Array | None]:
    model._validate_params()
    X, y = validated(
        model, X, [np.float64, np.float32], y=y, accept_sparse="csc", multi_output=True, y_numeric=True
    )
    weights = None if isinstance(sample_weight, Real) else row_weights(sample_weight, X)
    return X, as_array("y", y), weights


def _solve(model: Any, X: Any, y: Array, weights: Array | None, alpha: float, ratio: float) -> None:
    """Each target on its own. The attributes have scikit-learn's shapes, and X's precision."""
    estimator, options = _posed(model, ratio)
    if model.tol == DEFAULT_TOL:  # as with no tol, the support is decided
        options["tol"] = None
    found = []
    for target in y.reshape(len(y), -1).T:
        fit: Any = estimator.fit(target, X=X, sample_weight=weights, alpha=alpha, **options)
        found.append((fit.theta, fit.intercept, fit.gap, max(fit.iterations, 1)))
    thetas, intercepts, gaps, steps = zip(*found)
    own = 0 if len(found) == 1 else slice(None)
    model.coef_, model.n_iter_ = np.array(thetas, X.dtype)[own], list(steps)[own]
    model.dual_gap_ = np.divide(gaps, len(y) if weights is None else weights.sum()).astype(X.dtype)[own]
    model.intercept_ = np.array(intercepts, X.dtype).reshape(y.shape[1:])[()] if model.fit_intercept else 0.0


def _numbers(name: str, given: Any, most: float) -> Array:
    values = np.array([each if isinstance(each, Real) else np.nan for each in np.atleast_1d(given)], float)
    if not len(values) or not np.all(np.isfinite(values) & (values >= 0) & (values <= most)):
        raise BadParameter(f"{name} must be finite numbers from 0 to {most:g}, but it is {given!r:.60}")
    return values


def _ratios(model: Any) -> Array:
    return _numbers("l1_ratio", getattr(model, "l1_ratio", 1), 1)


def _grids(model: Any, X: Any, y: Array, weights: Array | None, ratios: Array) -> tuple[Array, bool]:
    """A row of falling alphas for each ratio, and whether they come from the data."""
    alphas = model.alphas
    if alphas is None or isinstance(alphas, str):  # before scikit-learn 1.9, the count may be n_alphas
        alphas = model.n_alphas if isinstance(model.n_alphas, Integral) else 100
    if not isinstance(alphas, Integral):
        return np.tile(np.sort(_numbers("alphas", alphas, np.inf))[::-1], (len(ratios), 1)), False
    if not ratios.all():
        raise BadParameter("Automatic alpha grid generation is not supported for l1_ratio=0. Pass alphas=.")
    residual = y - np.average(y, weights=weights) if model.fit_intercept else y
    shares = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    slopes, means = Design(X).moments(np.column_stack([shares * residual, shares])).T
    if model.fit_intercept:  # the residual's mean is 0 only to rounding, which a column far from 0 magnifies
        slopes = slopes - means * (shares @ residual)
    tops = (slopes if model.positive else np.abs(slopes)).max() / ratios
    falling = np.geomspace(1, model.eps, int(alphas))
    grids = np.where(tops[:, None] > LEAST_ALPHA, np.outer(tops, falling), LEAST_ALPHA)
    return grids, True


def _test_errors(
    model: Any, X: Any, y: Array, weights: Array | None, train: Any, test: Any, ratios: Array, grids: Array
) -> Array:
    """The mean squared error on one fold, shaped like `grids`."""
    fitted, held_out = (None, None) if weights is None else (weights[train], weights[test])
    if held_out is not None and not held_out.any():
        raise InputError("sample_weight is 0 in every test row of a fold")
    rows, new_rows, errors = X[train], X[test], []
    for ratio, grid in zip(ratios, grids):
        estimator, options = _posed(model, ratio)
        if model.max_iter >= ProximalNewton.usual_limit:  # a path with a limit goes one value at a time
            options["max_iter"] = None
        options["tol"] = min(options["tol"], FOLD_TOL)
        path = uninterrupted(estimator.path(y[train], X=rows, sample_weight=fitted, alpha=grid, **options))
        if len(path) < len(grid):  # a fit of its own gives the reason
            path.at(grid[len(path)])
        used = np.unique(path.coefficients.indices)
        misses = path.coefficients[:, used].toarray() @ new_rows[:, used].T
        misses -= y[test]
        if path.intercepts is not None:
            misses += path.intercepts[:, None]
        errors.append(np.average(np.square(misses, out=misses), axis=1, weights=held_out))
    return np.array(errors)
