"""What the wrappers share."""

import functools
import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning as SklearnConvergenceWarning
from sklearn.utils.validation import _check_sample_weight, validate_data

from cse.data import advice
from cse.data.reading import AS_GIVEN
from cse.data.suspicions import is_symmetric
from cse.data.tables import Table, as_table, is_frame
from cse.errors import ConvergenceWarning, DataWarning, InputError
from cse.labels import Labelled
from cse.loading import load
from cse.runtime.core.arrays import Array

if TYPE_CHECKING:
    from cse.tuning.paths import Path
    from cse.tuning.search import Selection

Stoppable = TypeVar("Stoppable", "Path", "Selection")
library = functools.cache(load)


class BadParameter(InputError, TypeError):
    """Both a ValueError and a TypeError, as scikit-learn's error for a parameter is."""


class NotConverged(ConvergenceWarning, SklearnConvergenceWarning):
    """A filter for either package's warning catches this one."""


@contextmanager
def sklearn_warnings() -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    for warning in caught:
        category = NotConverged if warning.category is ConvergenceWarning else warning.category
        warnings.warn(str(warning.message), category, stacklevel=4)


def require_numbers(model: BaseEstimator, *names: str) -> None:
    """These parameters must be numbers or, where that is their default, None."""
    defaults = inspect.signature(type(model)).parameters
    for name in names:
        value = getattr(model, name)
        if not (isinstance(value, Real) or value is defaults[name].default):
            raise BadParameter(f"{name} must be a number, but it is {value!r:.60}")


def validated(model: BaseEstimator, X: Any, dtype: Any = np.float64, **checks: Any) -> Any:
    """scikit-learn takes every column as a feature. It refuses text, but does not say where that is."""
    try:
        return validate_data(model, X, dtype=dtype, **checks)
    except ValueError:
        if is_frame(X):
            from cse.data.frames import numbers

            numbers(X)
        raise


def row_weights(sample_weight: Any, X: Any) -> Array | None:
    """By position, and refused in scikit-learn's words."""
    return None if sample_weight is None else _check_sample_weight(sample_weight, X, dtype=np.float64)


def as_samples(model: BaseEstimator, X: Array, rows_are_input: bool) -> Table:
    """Every row and column as given, under the names of the features that `model` saw."""
    return replace(as_table(X, AS_GIVEN, rows_are_input=rows_are_input), columns=feature_names(model))


def feature_names(model: BaseEstimator | None) -> tuple[str, ...] | None:
    return tuple(getattr(model, "feature_names_in_", ())) or None


def check_samples(X: Array, other_way: str) -> None:
    """What `data=` says of samples, for a model that forms their covariance itself."""
    if is_symmetric(X):
        raise InputError(f"X is a square symmetric matrix, and not samples in rows. {other_way}")
    for note in advice.on_values(Table(X)):
        warnings.warn(f"{note} cse.sklearn.Program takes any program and statistic.", DataWarning, 3)


def named(model: BaseEstimator | None, matrix: Array) -> Labelled:
    """A square matrix as given, under the names of the features, so that the fit and its errors use them."""
    return Labelled(matrix, (feature_names(model),) * 2)


def uninterrupted(result: Stoppable) -> Stoppable:
    """A path or a selection keeps what it has at Ctrl-C, but a model must not be chosen from that."""
    if result.stop_reason == "interrupted":
        raise KeyboardInterrupt
    return result
