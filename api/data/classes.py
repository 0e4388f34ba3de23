"""Samples in several classes, as one table for each."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, time, timedelta
from typing import Any

import numpy as np

from cse.data.cells import number
from cse.data.naming import listing, places
from cse.data.reading import USUAL, Reading
from cse.data.tables import Table, in_order_of, is_frame
from cse.data.weights import column_apart, weighted_table
from cse.errors import InputError, suggestion

Classes = tuple[tuple[Hashable, ...], list[Table]]
ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([ T]\d\d:[\d:.]+)?)?")


def split_classes(
    data: Any,
    classes: Any = None,
    reading: Reading = USUAL,
    ordered_from: int | None = None,
    sample_weight: Any = None,
    **form: bool,
) -> Classes:
    """The names of the classes, and a table for each with the same columns in the same order.

    `data` is a list or dict of tables, or one table with `classes`: a column's name, or a label for each row.
    With `ordered_from` classes or more, the labels must have an order. `form` is as for `as_table`.
    """
    if classes is not None:
        return _split_table(data, classes, reading, ordered_from, sample_weight, form)
    if isinstance(data, Mapping):
        names, parts = tuple(data), list(data.values())
    elif isinstance(data, list | tuple) or (isinstance(data, np.ndarray) and data.ndim == 3):
        names, parts = tuple(range(len(data))), list(data)
    else:
        raise InputError(
            "This estimator takes several classes of samples. Give a list or dict of tables, or one table "
            "and its classes: the name of a column, or a label for each row."
        )
    if not parts:
        raise InputError("The data holds no classes.")
    tables = []
    for name, part, weights in zip(names, parts, _weights_by_class(sample_weight, names)):
        with in_class(name):
            tables.append(weighted_table(part, reading, weights, **form))
    first = next((k for k, table in enumerate(tables) if table.columns is not None), 0)
    return names, [_aligned(table, name, tables[first], names[first]) for name, table in zip(names, tables)]


def _weights_by_class(given: Any, names: tuple[Hashable, ...]) -> Sequence[Any]:
    if given is None or isinstance(given, str):
        return [given] * len(names)
    if isinstance(given, Mapping) and set(given) == set(names):
        return [given[name] for name in names]
    if isinstance(given, list | tuple) and len(given) == len(names):
        return given
    raise InputError(
        f"With a table for each class, sample_weight names a column, or is a list or dict with the weights "
        f"of each of the {len(names)} tables."
    )


@contextmanager
def in_class(name: Hashable) -> Iterator[None]:
    """Name the class, if there is one, in an error."""
    try:
        yield
    except InputError as error:
        if name is None:
            raise
        raise InputError(f"Class {name!r}: {error}") from None


def _split_table(
    data: Any,
    classes: Any,
    reading: Reading,
    ordered_from: int | None,
    sample_weight: Any,
    form: dict[str, bool],
) -> Classes:
    import pandas as pd

    from cse.data import frames

    if reading.transpose and is_frame(data):
        data, reading = frames.transposed(data, reading)
    if is_column := not pd.api.types.is_list_like(classes):
        data, reading, classes = column_apart(data, reading, classes, "label")
    table = weighted_table(data, reading, sample_weight, **form)
    classes = pd.Series(classes) if isinstance(classes, Mapping) else classes
    if isinstance(classes, pd.Series) and is_frame(data) and not is_column:
        classes = in_order_of(classes, data.index, table)
    if (shape := np.asarray(classes, dtype=object).shape) != (len(table.values),):
        raise InputError(
            f"The classes need one label for each of {len(table.values)} rows, but have shape {shape}."
        )
    classes = frames.with_value_labels(classes) if isinstance(classes, pd.Series) else pd.Series(classes)
    codes, found = pd.factorize(classes)
    if (codes < 0).any():
        raise InputError(f"The class is missing for {places('row', np.flatnonzero(codes < 0), table.rows)}.")
    names = found.tolist()
    keys = found.codes.tolist() if frames.is_ordered(found.dtype) else sort_keys(names)
    if keys is None and ordered_from and len(names) >= ordered_from:
        raise InputError(
            f"The result depends on the order of the classes, but their labels have none: "
            f"{listing([repr(name) for name in names])}. Label them with numbers or with dates such as "
            "2024-03-31, make the labels a pandas.Categorical(..., ordered=True), or pass data= as a dict of "
            "tables in order."
        )
    order = sorted(range(len(names)), key=keys and keys.__getitem__)
    return tuple(names[k] for k in order), [table.subset(codes == k) for k in order]


def sort_keys(names: Sequence[Any]) -> Any:
    """None unless the labels are all numbers or all times. A file gives them as text."""
    import pandas as pd

    if None not in (numbers := list(map(number, names))):
        return numbers
    if len(set(map(type, names))) > 1:
        return None
    if isinstance(names[0], str):
        return names if all(map(ISO_DATE.fullmatch, names)) else None
    return names if isinstance(names[0], date | time | timedelta | pd.Period | pd.Interval) else None


def _aligned(table: Table, name: Hashable, model: Table, model_name: Hashable) -> Table:
    """`table` with the columns of `model`, matched by label, or by position where it has no labels."""
    if table.columns is not None and model.columns is not None and table.columns != model.columns:
        for columns in (table.columns, model.columns):
            if repeated := [column for column, count in Counter(columns).items() if count > 1]:
                where = listing([str(j) for j, other in enumerate(columns) if other == repeated[0]])
                raise InputError(f"Columns {where} share the name {repeated[0]!r}. Give each its own name.")
        positions = {column: j for j, column in enumerate(table.columns)}
        wanted = set(model.columns)
        spare = [column for column in table.columns if column not in wanted]
        for column in model.columns:
            if column not in positions:
                hint = f" {suggestion(str(column), map(str, spare))}" if spare else ""
                raise InputError(f"Class {name!r} lacks the column {column!r} of class {model_name!r}.{hint}")
        if spare:
            raise InputError(f"Class {model_name!r} lacks the column {spare[0]!r} of class {name!r}.")
        order = [positions[column] for column in model.columns]
        ordered = None if table.ordered is None else table.ordered[order]
        table = replace(table, values=table.values[:, order], ordered=ordered)
    if table.values.shape[1] != model.values.shape[1]:
        raise InputError(
            f"Class {name!r} has {table.values.shape[1]} columns, "
            f"but class {model_name!r} has {model.values.shape[1]}."
        )
    return replace(table, columns=model.columns)
