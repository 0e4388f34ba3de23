"""What the wrappers share."""

import functools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.exceptions import ConvergenceWarning as SklearnConvergenceWarning

from cse.errors import ConvergenceWarning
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


def named(model: Any, values: Array, square: bool = False) -> Any:
    """The values under the names of the features that `model` saw, so that its fit and errors use them."""
    names = getattr(model, "feature_names_in_", None)
    if names is None:
        return values
    import pandas as pd

    return pd.DataFrame(values, names if square else None, names)
