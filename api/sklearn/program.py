"""Any program as an estimator."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from cse.data.statistics import STATISTICS, keeps_rows
from cse.data.tables import Table, is_frame
from cse.errors import InputError, SpecError
from cse.estimator import Estimator
from cse.fit import Fit, unshadowed
from cse.loading import load
from cse.request import read_request
from cse.results.regression import RegressionFit
from cse.runtime.core.arrays import Array
from cse.runtime.core.signature import Signature
from cse.samples import tables_of
from cse.sklearn.common import (
    as_samples,
    feature_names,
    row_weights,
    sklearn_warnings,
    uninterrupted,
    validated,
)
from cse.sklearn.responses import (
    as_classes,
    as_numbers,
    deviance_explained,
    has_deviance,
    mean_deviance,
    role_of,
)
from cse.tuning.resampling import TableResampler, resampler_of

NESTED = "params__"


class _WeightedIfPossible:
    """scikit-learn reads the signature of `fit` to learn whether an estimator takes weights."""

    def __init__(self, fit: Callable[..., Any]) -> None:
        def unweighted(self: "Program", X: Any, y: Any = None, **others: Any) -> Any:
            return fit(self, X, y, **others)

        unweighted.__name__ = fit.__name__
        self.weighted, self.unweighted = fit, unweighted

    def __get__(self, model: "Program | None", owner: type) -> Callable[..., Any]:
        fit = self.unweighted if model and not model._has_loss() else self.weighted
        return fit.__get__(model, owner)


class Program(BaseEstimator):
    """A library name, a path or a compiled estimator, fitted to the samples in the rows of X.

    `params` holds its parameters and the options of its `fit`; a search names them as `params__lam`. With
    `by`, it selects instead. For a stack, `y` is the class of each row. Fitting sets `theta_`, each output
    under its name and an underscore, and `fit_`. A program with a design takes `y` as its response, and is
    a classifier if that stands for classes and otherwise a regressor.
    """

    _fit: Fit

    def __init__(
        self,
        program: str | PathLike[str] | Estimator,
        params: Mapping[str, Any] | None = None,
        *,
        statistic: str | Callable[..., Any] | None = None,
        missing: str = "error",
        by: str | None = None,
    ) -> None:
        self.program, self.params = program, params
        self.statistic, self.missing, self.by = statistic, missing, by

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        nested = self.params if deep and isinstance(self.params, Mapping) else {}
        return super().get_params(deep) | {NESTED + name: value for name, value in nested.items()}

    def set_params(self, **params: Any) -> Self:
        nested = {
            name.removeprefix(NESTED): params.pop(name) for name in [*params] if name.startswith(NESTED)
        }
        super().set_params(**params)
        if "program" in params:  # what kind of estimator this is follows the new program
            self.__dict__.pop("_fit", None)
        if nested:
            self.params = {**(self.params or {}), **nested}
        return self

    def _signature(self) -> Signature | None:
        """None while `program` cannot be loaded, which is for `fit` to report."""
        if "_fit" in vars(self):
            return self._fit.output.program.signature
        try:
            return self._estimator().program.signature
        except SpecError:
            return None

    def _has_design(self) -> bool:
        return bool((signature := self._signature()) and signature.design)

    def _is_classifier(self) -> bool:
        return role_of(self._signature()) == "classifier"

    def _has_probabilities(self) -> bool:
        return bool((signature := self._signature()) and signature.is_probability and role_of(signature))

    def _has_loss(self) -> bool:
        """An estimate for each training row says nothing of other rows."""
        signature = self._signature()
        usual = signature and signature.input.statistic
        return bool(signature and signature.design) or not (keeps_rows(self.statistic) or keeps_rows(usual))

    @_WeightedIfPossible
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        estimator = self._estimator()
        signature = estimator.program.signature
        for name in [name for name in vars(self) if name.endswith("_") or name == "_fit"]:
            delattr(self, name)
        samples: dict[str, Any] = {"statistic": self.statistic, "missing": self.missing}
        if signature.design:
            samples |= self._observations(signature, X, y, sample_weight)
        else:
            samples["data"] = self._table(X, reset=True)
            if sample_weight is not None:
                samples["sample_weight"] = np.array(row_weights(sample_weight, X))
        if signature.input.kind == "stack":
            samples["classes"] = _classes(y)
        if repeated := samples.keys() & (self.params or {}):
            raise InputError(f"{min(repeated)} does not go in params; pass it to Program or its fit")
        arguments = {**samples, **(self.params or {})}
        with sklearn_warnings():
            fit = estimator.fit(**arguments) if self.by is None else estimator.select(by=self.by, **arguments)
            if self.by is not None:
                uninterrupted(fit.selection)
        if isinstance(own := unshadowed(fit), RegressionFit):
            self.coef_, self.intercept_ = own.coefficients.T, own.intercept
            if role_of(signature) == "classifier":
                self.coef_, self.intercept_ = np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)
        else:
            self.labels_, self._samples = fit.labels, samples
        for name in (*estimator.program.outputs, "theta"):
            setattr(self, f"{name}_", getattr(fit, name))
        self.fit_ = self._fit = fit
        return self

    def _observations(self, signature: Signature, X: Any, y: Any, sample_weight: Any) -> dict[str, Any]:
        assert signature.design
        X, role = self._values(X, reset=True), role_of(signature)
        rows: dict[str, Any] = {
            "data": Table(X, feature_names(self)),
            "statistic": self.statistic or signature.design.statistic or "rows",
            "sample_weight": row_weights(sample_weight, X),
        }
        if role and y is None:
            raise InputError("a regression requires y to be passed, but the target y is None")
        if role == "classifier":
            self.classes_, rows["response"] = as_classes(signature, y, rows["sample_weight"])
        elif role:
            rows["response"] = as_numbers(signature, y)
        return rows

    @property
    def _regression(self) -> RegressionFit:
        check_is_fitted(self)
        fit = unshadowed(self._fit)
        assert isinstance(fit, RegressionFit)
        return fit

    @available_if(_has_design)
    def predict(self, X: Any) -> Array:
        """A classifier's likeliest label, and otherwise what the fit predicts."""
        means = self._regression.predict(self._values(X, reset=False))
        if not self._is_classifier():
            return means
        middle = 0.5 if self._has_probabilities() else 0.0
        return self.classes_[means.argmax(axis=1) if means.ndim == 2 else (means > middle).astype(int)]

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Array:
        """A column for each of `classes_`."""
        means = self._regression.predict(self._values(X, reset=False))
        return means if means.ndim == 2 else np.column_stack([1 - means, means])

    @available_if(_is_classifier)
    def decision_function(self, X: Any) -> Array:
        """eta. With two classes it is one number, which rises with the second."""
        fit = self._regression
        eta = self._values(X, reset=False) @ fit.coefficients + fit.intercept
        return eta[:, 1] - eta[:, 0] if eta.shape[1:] == (2,) else eta

    @available_if(_has_loss)
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy for a classifier, and R^2 or the share of deviance explained for a regressor.

        With a design and no response it is minus the mean deviance. With no design it is
        <x, theta> - A(theta) for the x of these rows, centred and scaled as the training rows were.
        """
        check_is_fitted(self)
        signature = self._fit.output.program.signature
        if not signature.design:
            return self._score_of_samples(X, y, row_weights(sample_weight, X))
        fit, role = self._regression, role_of(signature)
        if role == "classifier":
            return accuracy_score(y, self.predict(X), sample_weight=sample_weight)
        if role and not has_deviance(fit):
            return r2_score(y, self.predict(X), sample_weight=sample_weight)
        X = self._values(X, reset=False)
        weights = row_weights(sample_weight, X)
        if role:
            return deviance_explained(fit, X, as_numbers(signature, y), weights)
        rows = {"data": Table(X), "statistic": "rows", "missing": self.missing, "sample_weight": weights}
        return -mean_deviance(fit, rows)

    def _score_of_samples(self, X: Any, y: Any, weights: Array | None) -> float:
        fit, program = self._fit, self._fit.output.program
        training = read_request(program, None, self._samples | fit.params)
        resampler = resampler_of(program, training, {}, "native", "a score")
        assert isinstance(resampler, TableResampler)
        classes = _classes(y) if "classes" in self._samples else None
        names, tables = tables_of(
            program.signature.input,
            self._table(X, reset=False),
            classes,
            resampler.recipe.statistic,
            sample_weight=weights,
        )
        if names is not None:
            if set(names) != set(wanted := resampler.recipe.classes or ()):
                raise InputError(f"a score needs rows of just the classes fitted, {wanted}, but got {names}")
            tables = [tables[names.index(name)] for name in wanted]
        resampler = replace(resampler, tables=tables)
        held_out = resampler.held_out(training, list(map(np.arange, resampler.sizes))).dense()
        # <z, theta> is the penalty, to within the gap.
        return float(np.vdot(held_out - training.problem.x.dense() + fit.z, fit.theta)) - fit.objective

    def _estimator(self) -> Estimator:
        return self.program if isinstance(self.program, Estimator) else load(self.program)

    def _values(self, X: Any, reset: bool) -> Any:
        return validated(
            self,
            X,
            reset=reset,
            copy=reset,
            accept_sparse=self._has_design() and "csc",
            ensure_min_samples=2 if reset else 1,
            ensure_all_finite=True if self.missing == "error" else "allow-nan",
        )

    def _table(self, X: Any, reset: bool) -> Any:
        signature, ordered = self._signature(), None
        name = self.statistic or (signature and signature.input.statistic)
        if is_frame(X) and isinstance(name, str) and name in STATISTICS and STATISTICS[name].is_ranked:
            from cse.data import frames

            # scikit-learn would refuse ordered words, and put ordered numbers in their own order.
            if (ordered := np.array([frames.is_ordered(dtype) for dtype in X.dtypes])).any():
                X = type(X)(frames.numbers(X, ranked=True), X.index, X.columns)
        table = as_samples(self, self._values(X, reset), rows_are_input=not self._has_loss())
        return replace(table, ordered=ordered)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags, signature = super().__sklearn_tags__(), self._signature()
        tags.input_tags.allow_nan = self.missing != "error"
        tags.input_tags.sparse = bool(signature and signature.design)
        if signature and (role := role_of(signature)):
            tags.estimator_type, tags.target_tags.required = role, True
            is_matrix = signature.input.kind != "vector"
            if role == "classifier":
                tags.classifier_tags = ClassifierTags(multi_class=is_matrix)
            else:
                tags.regressor_tags = RegressorTags()
                tags.target_tags.single_output, tags.target_tags.multi_output = not is_matrix, is_matrix
        return tags


def _classes(y: Any) -> Any:
    if y is None:
        raise InputError("a stack requires y to be passed, but the target y is None; give each row's class")
    return y.copy() if getattr(getattr(y, "dtype", None), "ordered", False) else np.array(y)
