"""The mean response of new rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cse.data.designs import Schema
from cse.data.reading import Reading, find_columns
from cse.data.tables import Table, in_order_of, is_frame
from cse.errors import InputError, suggestion
from cse.labels import is_pandas
from cse.results.outputs import FitOutput
from cse.runtime.core.arrays import Array
from cse.runtime.core.design import Design
from cse.runtime.core.layout import whole
from cse.runtime.core.signature import Params, converted
from cse.runtime.generators.regression import SLOPE, Regression
from cse.runtime.inputs.designs import design_of


def predicted(output: FitOutput, schema: Schema, rows: Any, offset: Any, given: Mapping[str, Any]) -> Array:
    program, theta, fitted = output.program, output.solution.theta, output.params._design
    if program.signature.slope_reads_input:
        name = program.signature.input.name
        raise InputError(
            f"the generator's slope depends on the response {name}, which new rows lack. To predict eta, "
            f"write the data term as a `loss`, with `- sum({name} * eta)` in it"
        )
    matrix = schema.read(rows, len(theta))
    shape = (matrix.shape[0], *theta.shape[1:])
    if not shape[0]:
        return np.empty(shape)
    if offset is None and fitted.offset is not None and schema.offset is None:
        raise InputError("the fit has an offset, so the new rows need one too: pass offset=")
    design = design_of(
        fitted.name, matrix, shape, fitted.has_intercept, schema.columns, _offset(offset, rows, schema)
    )
    design.require_finite()
    # Formulas that use the number of rows keep the fit's.
    design = replace(design, scale=fitted.scale, weights=np.full(shape[0], fitted.total_weight / shape[0]))
    eta = design.eta(theta, output.params._intercept)
    params = _for_rows(output, design, shape, given)
    if program.signature.is_loss:
        return eta
    if not program.original.model:
        from cse.compiler.extensions import registry
        from cse.conic.fallback import generator_slope

        return generator_slope(registry.program_of(program.name, program.sources), eta, theta, params)
    loss = program.model_on(whole(theta.shape), params).generator
    assert isinstance(loss, Regression)
    return np.array(loss.at(eta)[SLOPE].T.reshape(shape), order="C")


def _offset(offset: Any, rows: Any, schema: Schema) -> Any:
    """With none given, it comes from the column or columns that held the fit's."""
    first = offset[0] if isinstance(offset, list | tuple) and offset else offset
    if isinstance(first, str) or (offset is None and (offset := schema.offset) is not None):
        import pandas as pd

        from cse.data.responses import numbers

        if isinstance(rows, np.ndarray) and rows.shape[1] == schema.width:
            rows = pd.DataFrame(rows, copy=False)
        if not is_frame(rows):
            raise InputError(
                f"the offset is the column {offset!r}, but the new rows have no names: pass offset="
            )
        try:
            places = find_columns(rows.columns.tolist(), np.atleast_1d(offset).tolist())
        except InputError as error:
            raise InputError(f"The new rows lack the offset. {error}") from None
        return numbers(rows.iloc[:, places], Reading(na_values=schema.na_values, as_given=True))
    if is_pandas(offset) and is_frame(rows):
        from cse.data.frames import labels

        return in_order_of(offset, rows.index, Table(np.empty(0), rows=labels(rows.index)), "offset")
    return offset


def _for_rows(output: FitOutput, design: Design, shape: tuple[int, ...], given: Mapping[str, Any]) -> Params:
    """The fit's parameters on the new rows, with a response of 0: the loss is then the generator alone."""
    signature = output.program.signature
    size = signature.input.shape[0]
    own = {"_design": design, signature.input.name: np.zeros(shape), str(size): shape[0]}
    params = Params(**vars(output.params) | own)
    by_row = {each.name: each for each in signature.parameters if size in each.shape}
    for name in given.keys() - by_row.keys():
        raise InputError(f"predict takes no '{name}'. {suggestion(name, ['offset', *by_row])}")
    for name, declared in by_row.items():
        if name in given:
            setattr(params, name, converted(declared, given[name], params, None))
        elif np.ndim(getattr(params, name)) and not signature.is_loss:
            raise InputError(f"{name} has a value for each row, so the new rows need it too: pass {name}=")
    return params
