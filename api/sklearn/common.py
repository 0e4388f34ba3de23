"""What the wrappers share."""

import functools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning as SklearnConvergenceWarning
from sklearn.utils.validation import validate_data

from cse.data.statistics import advice
from cse.data.tables import Table, is_frame, is_symmetric
from cse.errors import ConvergenceWarning, DataWarning, InputError
from cse.loading import load
from cse.runtime.arrays import Array

library = functools.cache(load)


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


def validated(model: Any, X: Any, **checks: Any) -> Array:
    """scikit-learn takes every column as a feature, so one of text or identifiers is refused by name."""
    if is_frame(X):
        from cse.data.frames import require_variables

        require_variables(X)
    return validate_data(model, X, dtype=np.float64, **checks)


def check_samples(X: Array, other_way: str) -> None:
    """What `data=` says of samples, for a model that forms their covariance itself."""
    if is_symmetric(X):
        raise InputError(f"X is a square symmetric matrix, and not samples in rows. {other_way}")
    for note in advice(Table(X), "covariance"):
        warnings.warn(f"{note} cse.sklearn.Program takes any program and statistic.", DataWarning, 3)


def named(model: Any, values: Array, square: bool = False) -> Any:
    """The values under the names of the features that `model` saw, so that its fit and errors use them."""
    names = getattr(model, "feature_names_in_", None)
    if names is None:
        return values
    import pandas as pd

    return pd.DataFrame(values, names if square else None, names)
