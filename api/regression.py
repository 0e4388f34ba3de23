"""The response, design, offset and weights of one call, from arrays or from one table."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import issparse

from cse.data.designs import Schema, frame_values, incomplete, names_columns, split
from cse.data.naming import Names, place
from cse.data.reading import AS_GIVEN, USUAL, Reading
from cse.data.statistics import keeps_rows
from cse.data.summaries import require_rule
from cse.data.tables import Table, as_table, in_order_of, is_frame
from cse.errors import InputError
from cse.labels import is_pandas
from cse.runtime.core.arrays import Array
from cse.runtime.core.design import Design
from cse.runtime.core.signature import Signature
from cse.runtime.inputs.designs import design_of
from cse.runtime.inputs.routes import as_array
from cse.runtime.inputs.stored import numeric

# The solver adds up a column's squares before it divides by the scale.
LARGEST_ROOT = 1e154


@dataclass(frozen=True)
class Observations:
    """`kept` marks the rows left, if some were incomplete."""

    y: Any
    design: Design
    table: Table
    # The names along the axes of the input.
    axes: tuple[Names, ...]
    schema: Schema
    kept: Array | None = None

    def notes(self) -> tuple[str, ...]:
        if self.kept is None:
            return ()
        return (
            f"Left out {np.count_nonzero(~self.kept)} of {len(self.kept)} rows for their missing values.",
        )


def read_observations(
    signature: Signature,
    y: Any,
    given: Mapping[str, Any],
    data: Any = None,
    response: Any = None,
    statistic: str | None = None,
    missing: str | None = None,
    reading: Reading = USUAL,
) -> Observations:
    """`given` has the design by its name, and the options for rows."""
    assert signature.design
    declared, name = signature.input, signature.design.name
    by_row = {option: given[option] for option in signature.row_options if given.get(option) is not None}
    matrix = given.get(name)
    require_rule(missing := missing or "error")
    if y is not None and response is not None:
        raise InputError(
            f"pass either {declared.name} or response=, not both. "
            f"The first argument is {declared.name}, so a table goes in data="
        )
    if matrix is not None and data is not None:
        raise InputError(f"pass either {name} itself or a table as data=, not both")
    takes_table = keeps_rows(declared.statistic)
    if data is None and matrix is None and takes_table:
        data, y = y, None
    if data is not None:
        y = response if y is None else y
        return _from_table(signature, data, y, by_row, statistic, missing, reading)
    if y is None or matrix is None:
        arrays = f"{declared.name} and {name}="
        raise InputError(f"pass either {arrays}, or a table as data={' with response=' * (not takes_table)}")
    if statistic is not None or missing != "error" or reading != USUAL:
        raise InputError(
            "statistic=, missing=, columns=, exclude=, transpose= and na_values= describe a table: "
            "pass it as data=, with response="
        )
    return _from_arrays(signature, y, matrix, by_row)


def _from_arrays(signature: Signature, y: Any, matrix: Any, by_row: dict[str, Any]) -> Observations:
    table, index = Table(matrix), None
    if is_frame(matrix):
        from cse.data import frames

        index, values = matrix.index, frame_values(matrix)
        if values is None:
            table = as_table(matrix, AS_GIVEN, rows_are_input=True)
        else:
            table = Table(values, frames.labels(matrix.columns), frames.labels(matrix.index))
    elif is_pandas(y):
        index = y.index
    for option, value in by_row.items():
        if isinstance(value, str):
            raise InputError(f"{option}={value!r} names a column, so pass the table as data=, with response=")
    by_row = {option: _in_order(option, value, index, table) for option, value in by_row.items()}
    values, names, classes = _response(signature, _in_order("the response", y, index, table), AS_GIVEN)
    response = y.name if is_frame(y, "Series") else None
    schema = Schema(_matched_names(matrix, table), response=response, classes=classes)
    return _observations(signature, values, table, by_row, names, schema)


def _from_table(
    signature: Signature,
    data: Any,
    response: Any,
    by_row: dict[str, Any],
    statistic: str | None,
    missing: str,
    reading: Reading,
) -> Observations:
    declared, design = signature.input, signature.design
    assert design
    statistic = "features" if statistic in ("standardised", "standardized") else statistic or design.statistic
    if statistic not in ("features", "rows"):
        raise InputError(
            f"say how the table becomes {design.name}: statistic= (--statistic) is 'features', which "
            f"standardises its columns, or 'rows'. Or pass {design.name} itself (--design)"
        )
    takes_table = keeps_rows(declared.statistic)
    if takes_table and response is not None:
        raise InputError("this estimator takes the whole table, so it has no response= (--response)")
    if not takes_table and response is None:
        raise InputError("name the response with response= (--response): a column, several, or the values")
    if isinstance(data, Table) and data.weights is not None:
        by_row = {"sample_weight": data.weights} | by_row
    data, reading = _upright(data, reading)
    by_row = by_row if takes_table else by_row | {"response": response}
    columns = data.columns if is_frame(data) or isinstance(data, Table) else None
    rows, width = np.shape(data.values if isinstance(data, Table) else data)
    named = {
        role: value
        for role, value in by_row.items()
        if names_columns(value, range(width) if columns is None else columns, rows)
        and (role == "response" or not isinstance(value, Real))
    }
    table, taken = split(data, named, reading, design.of_spins)
    index = data.index if is_frame(data) else None
    by_row = {
        role: taken[role] if role in taken else _in_order(role, value, index, table)
        for role, value in by_row.items()
    }
    if takes_table:
        whole = as_table(table, spins=True) if declared.of_spins else table
        y, names, classes = as_array("the data", whole.values), table.columns, None
    else:
        if signature.is_probability and is_frame(by_row["response"], "Series"):
            from cse.data.frames import with_value_labels

            by_row["response"] = with_value_labels(by_row["response"])
        y, names, classes = _response(signature, by_row.pop("response"), reading)
        if is_pandas(response) and "response" not in named and not classes:
            _refuse_copy(response, y, table)
        y = _as_spins(y) if declared.of_spins else y
    by_row = {role: _numbers(role, value, reading) for role, value in by_row.items()}
    schema = Schema(
        _matched_names(data, table),
        statistic,
        named.get("response", response.name if is_frame(response, "Series") else None),
        classes,
        named.get("offset"),
        reading.na_values,
        table.levels,
        None if columns is not None else width,
    )
    kept = _complete_rows(table, {"the response": y, **by_row}, missing)
    if kept is not None:
        table, y = table.subset(kept), y[kept]
        by_row = {role: value[kept] if np.ndim(value) else value for role, value in by_row.items()}
    return replace(_observations(signature, y, table, by_row, names, schema), kept=kept)


def _observations(
    signature: Signature, y: Any, table: Table, by_row: dict[str, Any], names: Names, schema: Schema
) -> Observations:
    assert signature.design
    if np.ndim(y) != len(signature.input.shape):
        wanted = "a value" if len(signature.input.shape) == 1 else "a label or a row"
        raise InputError(f"the response must have {wanted} for each sample, but its shape is {np.shape(y)}")
    name, shape = signature.design.name, np.shape(y)
    design = design_of(name, table.values, shape, signature.has_intercept, table.columns, **by_row)
    if schema.statistic == "features":
        design = design.standardised()
        _require_usable_units(design, table.columns)
    return Observations(y, design, table, (table.rows, names)[: len(signature.input.shape)], schema)


def _require_usable_units(design: Design, names: Names) -> None:
    assert design.scale is not None
    widest = LARGEST_ROOT / design.matrix.shape[0] ** 0.5
    for j in np.flatnonzero((design.scale > widest) | (design.scale < 1 / LARGEST_ROOT))[:1]:
        raise InputError(
            f"The data's {place('column', int(j), names)} varies by about "
            f"{design.scale[j]:.0e}, so its squares are beyond double precision. Change its units."
        )


def _matched_names(given: Any, table: Table) -> Names:
    """New rows are matched to a DataFrame's columns by name, even if those are only numbered."""
    return table.columns or (tuple(range(table.values.shape[1])) if is_frame(given) else None)


def _refuse_copy(response: Any, y: Array, table: Table) -> None:
    """`response=table["y"]` leaves that column among the features, where it would explain itself."""
    names = [response.name] if response.ndim == 1 else list(response.columns)
    for name, values in zip(names, y.reshape(len(y), -1).T):
        if name in (columns := table.columns or ()):
            own = as_array("the data", table.values[:, [columns.index(name)]])[:, 0]
            if np.array_equal(own, values, equal_nan=True):
                raise InputError(
                    f"The response is also the column {name!r} of the data, where it would predict itself. "
                    "Give its name as response=, or leave it out with exclude=."
                )


def _upright(data: Any, reading: Reading) -> tuple[Any, Reading]:
    """Samples in rows, so that columns can be named."""
    if is_frame(data) and reading.transpose:
        from cse.data import frames

        return frames.transposed(data, reading)
    if not (is_frame(data) or isinstance(data, Table) or (hasattr(data, "shape") and data.ndim == 2)):
        data = as_table(data, AS_GIVEN, rows_are_input=True).values
    if reading.transpose and not isinstance(data, Table):
        return data.T, replace(reading, transpose=False)
    return data, reading


def _in_order(role: str, value: Any, index: Any, table: Table) -> Any:
    """A Series or DataFrame for the table's rows."""
    return in_order_of(value, index, table, role) if is_pandas(value) and index is not None else value


def _response(signature: Signature, y: Any, reading: Reading) -> tuple[Array, Names, Names]:
    """As `responses.coded`. Plain numbers of the right shape need no pandas."""
    ndim = len(signature.input.shape)
    if issparse(y):
        y = as_array("the response", y)
    if not is_pandas(y) and not is_frame(y, "Categorical"):
        try:
            array = y if isinstance(y, np.ndarray) else np.asarray(y)
        except ValueError:
            raise InputError("the response must have the same number of values in each row") from None
        if array.ndim not in (1, 2):
            raise InputError(
                f"the response must have a value for each sample, but its shape is {array.shape}"
            )
        if array.dtype.kind in "biuf" and array.ndim == ndim:
            return reading.masked(numeric("the response", array)), None, None
        y = y if array.ndim == 1 else array
    import pandas as pd

    from cse.data.responses import coded

    if not is_pandas(y):
        y = pd.Series(y, name=signature.input.name) if np.ndim(y) == 1 else pd.DataFrame(y)
    return coded(y, ndim == 2, reading)


def _as_spins(y: Array) -> Array:
    return as_table(Table(y.reshape(len(y), -1)), spins=True).values.reshape(y.shape)


def _numbers(role: str, value: Any, reading: Reading) -> Array:
    if not is_pandas(value):
        return numeric(role, value)
    from cse.data.responses import numbers

    return numbers(value if value.ndim == 2 else value.to_frame(), reading).reshape(value.shape)


def _complete_rows(table: Table, others: Mapping[str, Array], missing: str) -> Array | None:
    """None if they all are."""
    rows = table.values.shape[0]
    for role, values in others.items():
        if values.ndim and len(values) != rows:
            raise InputError(f"{role} has {len(values)} values, but the data has {rows} rows")
    lacking = {"the data": incomplete(table.values)}
    lacking |= {role: incomplete(values) for role, values in others.items() if values.ndim}
    absent = np.any(list(lacking.values()), axis=0)
    if not absent.any():
        return None
    if missing != "complete":
        row = int(absent.argmax())
        role = next(role for role in lacking if lacking[role][row])
        if role == "the data":
            cells = as_array(role, table.values[[row]])
            role = place("column", int(np.isnan(cells).argmax()), table.columns)
        raise InputError(
            f"Values are missing in {np.count_nonzero(absent)} of {rows} rows, first at "
            f'{place("row", row, table.rows)}, in {role}. Use missing="complete" (--missing complete) to '
            "leave out incomplete rows."
        )
    if absent.all():
        raise InputError("No row of the data is complete.")
    return ~absent
