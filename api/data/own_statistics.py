"""A function of the user's as a statistic: what it is given, and the checks on what it returns."""

import inspect
import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cse.data.naming import Names, listing, place
from cse.data.statistics import STATISTICS, SampleStatistic
from cse.data.tables import Table, is_frame
from cse.data.weights import Copies, are_counts
from cse.errors import InputError
from cse.labels import is_pandas
from cse.runtime.core.arrays import Array
from cse.runtime.inputs.routes import as_array


def own_statistic(function: Callable[..., Any], kind: str, takes_frame: bool) -> SampleStatistic:
    """For an input of this kind. A matrix is a new table, whose rows the program then takes."""
    name = getattr(function, "__name__", type(function).__name__)
    own = _OwnFunction(function, name, takes_frame, 1 if kind == "vector" else 2)
    if kind == "matrix":
        return replace(STATISTICS["rows"], name=name, prepare=own.table, is_ranked=True)
    axes: Any = ("columns",) * own.ndim
    return SampleStatistic(name, (kind,), axes, complete=own.value, pairwise=own.value, is_ranked=True)


@dataclass(frozen=True)
class _OwnFunction:
    function: Callable[..., Any]
    name: str
    takes_frame: bool
    ndim: int

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process cannot import a lambda, or a function of a notebook."""
        import cloudpickle

        return _restored, (cloudpickle.dumps(self.function), self.name, self.takes_frame, self.ndim)

    def value(self, table: Table, *_: Any) -> Array:
        result, shape = self._call(table), table.values.shape[1:] * self.ndim
        values = self._numbers(result)
        if values.shape != shape:
            raise self._fault(f"has shape {values.shape}, but {shape[0]} columns need the shape {shape}")
        for axis, labels in enumerate(result.axes if is_pandas(result) else ()):
            values = values.take(self._order(labels, table.columns), axis)
        for index in np.argwhere(~np.isfinite(values))[:1]:
            raise self._fault(f"is {values[tuple(index)]} at {_entry(index, table.columns)}")
        if self.ndim == 1:
            return values.copy()
        spread = np.sqrt(np.abs(values.diagonal()))
        slack = 1e-6 * (np.abs(values) + np.outer(spread, spread))
        for index in np.argwhere(np.abs(values - values.T) > slack)[:1]:
            raise self._fault(f"is not symmetric at {_entry(index, table.columns)}")
        return (values + values.T) / 2

    def table(self, table: Table) -> Table:
        result = self._call(table)
        values = self._numbers(result)
        if values.ndim != 2:
            raise self._fault(f"must be a matrix, but has shape {values.shape}")
        made = Table(values)
        if is_frame(result):
            from cse.data.frames import labels

            made = Table(values, labels(result.columns), labels(result.index))
        rows = made.rows or (table.rows if len(values) == len(table.values) else None)
        columns = made.columns or (table.columns if values.shape[1] == table.values.shape[1] else None)
        return Table(values, columns, rows, transform=self.function)

    def _call(self, table: Table) -> Any:
        """The function gets copies, so it may write in them."""
        options = {}
        if (weights := table.weights) is not None:
            if _takes_weights(self.function):
                options["sample_weight"] = weights.copy()
            elif are_counts(weights):
                table = table.take(Copies(len(weights), weights).rows)
            else:
                raise InputError(
                    f"With weights that are not whole, the statistic '{self.name}' needs a parameter named "
                    "sample_weight, to which they are passed."
                )
        return self.function((table.frame() if self.takes_frame else table.values).copy(), **options)

    def _numbers(self, result: Any) -> Array:
        if result is None:
            raise self._fault("is None; the function must return x")
        return as_array(f"the result of the statistic '{self.name}'", result)

    def _order(self, labels: Any, columns: Names) -> Array:
        """Where each of the table's columns is among the result's labels."""
        from cse.data import frames

        if columns is None or frames.labels(labels) in (None, columns):
            return np.arange(len(labels))
        if not labels.is_unique or set(labels) != set(columns):
            raise self._fault(f"is labelled {listing([repr(each) for each in labels])}, unlike the columns")
        return labels.get_indexer(list(columns))

    def _fault(self, cause: str) -> InputError:
        return InputError(f"The result of the statistic '{self.name}' {cause}.")


def _restored(function: bytes, *others: Any) -> _OwnFunction:
    return _OwnFunction(pickle.loads(function), *others)


def _entry(index: Array, columns: Names) -> str:
    return " and ".join(place("column", int(j), columns) for j in index)


def _takes_weights(function: Callable[..., Any]) -> bool:
    try:
        return "sample_weight" in inspect.signature(function).parameters
    except ValueError:  # a built-in with no signature
        return False
