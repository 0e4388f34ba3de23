"""The response of a regression as numbers: labels become 0 and 1, or indicator columns."""

from typing import Any

import numpy as np
import pandas as pd

from cse.data import frames
from cse.data.cells import YES_NO, number
from cse.data.classes import sort_keys
from cse.data.naming import MOST_LISTED, Names, listing
from cse.data.reading import Reading
from cse.data.tables import as_table
from cse.errors import InputError
from cse.runtime.core.arrays import Array
from cse.runtime.core.memory import require_room

# Up to this many labels are taken for classes however few the rows are.
FEW_CLASSES = 10


def coded(response: Any, is_matrix: bool, reading: Reading) -> tuple[Array, Names, Names]:
    """A Series or DataFrame as numbers with NaN where missing, their columns' names, and the classes."""
    if response.ndim == 2 and not is_matrix:
        if response.shape[1] != 1:
            raise InputError(f"This estimator takes one response, but there are {response.shape[1]}.")
        response = response.iloc[:, 0]
    if response.ndim == 2:
        return numbers(response, reading), frames.labels(response.columns), None
    if not is_matrix and response.dtype.kind in "biufm":
        return numbers(response.to_frame(), reading)[:, 0], None, None
    codes, classes = _classes(response, reading)
    are_numbers = [number(label) is not None for label in classes]
    is_category = isinstance(response.dtype, pd.CategoricalDtype) and len(classes) == 2
    if not is_matrix and {frames.word(label) for label in classes} <= YES_NO.keys():
        answers = np.array([*(YES_NO[frames.word(label)] for label in classes), np.nan])
        names = dict(zip(answers.tolist(), classes))
        return answers[codes], None, (names.get(0, "no"), names.get(1, "yes"))
    if not is_matrix and any(are_numbers) and not is_category:
        return numbers(response.astype(object).to_frame(), reading)[:, 0], None, None
    _require_classes(classes, int(np.sum(codes >= 0)), is_matrix)
    if not is_matrix:
        return np.where(codes < 0, np.nan, codes), None, classes
    require_room(2, len(codes) * len(classes), f"a column for each of {len(classes):,} classes")
    return np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(len(classes))), classes, classes


def numbers(frame: pd.DataFrame, reading: Reading) -> Array:
    """Columns that the caller has named, so none is taken for an identifier."""
    named = Reading(
        tuple(dict.fromkeys(frame.columns)), na_values=reading.na_values, as_given=reading.as_given
    )
    return as_table(frame, named, rows_are_input=True).values


def _classes(labels: pd.Series, reading: Reading) -> tuple[Array, tuple[Any, ...]]:
    """Each row's class or -1, and the classes in the order of a category, numbers, dates or else text."""
    codes, found = pd.factorize(labels)
    names = list(map(_plain, found.tolist()))
    absent = {"", *map(frames.code, reading.na_values or ())}
    present = list(dict.fromkeys(name for name in names if frames.code(name) not in absent))
    if not present:
        raise InputError("Every value of the response is missing.")
    if isinstance(found.dtype, pd.CategoricalDtype):
        keys: Any = list(map(dict(zip(names, found.codes)).get, present))
    else:
        keys = sort_keys(present) or [(str(name).casefold(), str(name)) for name in present]
    classes = tuple(present[k] for k in sorted(range(len(present)), key=keys.__getitem__))
    places = {name: k for k, name in enumerate(classes)}
    return np.array([*(places.get(name, -1) for name in names), -1])[codes], classes


def _plain(label: Any) -> Any:
    """A file's cell may have spaces around it, and its whole numbers are read as floats."""
    if isinstance(label, float) and label.is_integer():
        return int(label)
    return label.strip() if isinstance(label, str) else label


def _require_classes(classes: tuple[Any, ...], rows: int, is_matrix: bool) -> None:
    found = listing([repr(label) for label in classes[:MOST_LISTED]], count=len(classes))
    if len(classes) == 1:
        raise InputError(f"The response has only the label {found}, but it needs two.")
    if not is_matrix and len(classes) > 2:
        raise InputError(
            f"The response has {len(classes)} labels, but this estimator takes numbers or two labels: "
            f"{found}. For more classes, use multinomial_regression."
        )
    if len(classes) > max(FEW_CLASSES, rows / 2):
        raise InputError(
            f"The response has {len(classes)} different values in {rows} rows, too many for classes: "
            f"{found}. If it is a measurement, give a list of columns, or a matrix."
        )
