"""Any program as an estimator."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from cse.data.statistics import keeps_rows
from cse.errors import InputError
from cse.estimator import Estimator
from cse.loading import load
from cse.request import read_request
from cse.samples import tables_of
from cse.sklearn.common import as_samples, sklearn_warnings, uninterrupted, validated
from cse.tuning.resampling import TableResampler, resampler_of

NESTED = "params__"


class Program(BaseEstimator):
    """A library name, a path or a compiled estimator, fitted to the samples in the rows of X.

    `params` holds its parameters and the options of its `fit`; a search names them as `params__lam`. With
    `by`, it selects instead. For a stack, `y` is the class of each row. Fitting sets `theta_`, each output
    under its name and an underscore, and `fit_`.
    """

    def __init__(
        self,
        program: str | PathLike[str] | Estimator,
        params: Mapping[str, Any] | None = None,
        *,
        statistic: str | None = None,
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
        if nested:
            self.params = {**(self.params or {}), **nested}
        return self

    def fit(self, X: Any, y: Any = None) -> Self:
        estimator = self._estimator()
        samples = {"data": self._table(X, reset=True), "statistic": self.statistic, "missing": self.missing}
        if estimator.program.signature.input.kind == "stack":
            samples["classes"] = _classes(y)
        if repeated := samples.keys() & (self.params or {}):
            raise InputError(f"{min(repeated)} does not go in params; pass it to Program or its fit")
        arguments = {**samples, **(self.params or {})}
        with sklearn_warnings():
            fit = estimator.fit(**arguments) if self.by is None else estimator.select(by=self.by, **arguments)
            if self.by is not None:
                uninterrupted(fit.selection)
        for name in (*estimator.program.outputs, "theta", "labels"):
            setattr(self, f"{name}_", getattr(fit, name))
        self.fit_ = self._fit = fit
        self._samples = samples
        return self

    def _has_loss(self) -> bool:
        """An estimate for each training row says nothing of other rows."""
        return not keeps_rows(self.statistic or self._estimator().program.signature.input.statistic)

    @available_if(_has_loss)
    def score(self, X: Any, y: Any = None) -> float:
        """<x, theta> - A(theta) for the x of these rows, centred and scaled as the training rows were."""
        check_is_fitted(self)
        fit, program = self._fit, self._fit.output.program
        training = read_request(program, None, self._samples | fit.params)
        resampler = resampler_of(program, training, {}, "native", "a score")
        assert isinstance(resampler, TableResampler)
        classes = _classes(y) if "classes" in self._samples else None
        names, tables = tables_of(
            program.signature.input, self._table(X, reset=False), classes, resampler.recipe.statistic
        )
        if names is not None:
            if set(names) != set(wanted := resampler.recipe.classes or ()):
                raise InputError(f"a score needs rows of just the classes fitted, {wanted}, but got {names}")
            tables = [tables[names.index(name)] for name in wanted]
        rows = [np.arange(len(table.values)) for table in tables]
        held_out = replace(resampler, tables=tables).held_out(training, rows).dense()
        # <z, theta> is the penalty, to within the gap.
        return float(np.vdot(held_out - training.problem.x.dense() + fit.z, fit.theta)) - fit.objective

    def _estimator(self) -> Estimator:
        return self.program if isinstance(self.program, Estimator) else load(self.program)

    def _table(self, X: Any, reset: bool) -> Any:
        values = validated(
            self,
            X,
            reset=reset,
            copy=reset,
            ensure_min_samples=2 if reset else 1,
            ensure_all_finite=True if self.missing == "error" else "allow-nan",
        )
        return as_samples(self, values, rows_are_input=not self._has_loss())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "error"
        return tags


def _classes(y: Any) -> Any:
    if y is None:
        raise InputError("a stack requires y to be passed, but the target y is None; give each row's class")
    return y.copy() if getattr(getattr(y, "dtype", None), "ordered", False) else np.array(y)
