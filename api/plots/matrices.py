"""Matrices as images."""

from typing import Any

import numpy as np

from cse.errors import InputError
from cse.labels import is_pandas
from cse.plots.canvas import axes, name_ticks
from cse.runtime.arrays import largest
from cse.runtime.inputs import numeric


def heatmap(matrix: Any, order: Any = None, ax: Any = None, limit: float | None = None) -> Any:
    """Red is positive, blue negative and white exactly zero. `order` sorts the variables of a square matrix.

    Colours saturate at `limit`, by default the largest entry.
    """
    values = numeric("the matrix", matrix)
    if values.ndim != 2 or (order is not None and len(values) != values.shape[1]):
        raise InputError(
            f"heatmap takes a matrix, and a square one with order=, but got shape {values.shape}"
        )
    rows, columns = (np.arange(size) if order is None else np.asarray(order) for size in values.shape)
    ax, limit = axes(ax), limit or largest(np.nan_to_num(values)) or 1.0
    shown = np.ma.masked_equal(values[np.ix_(rows, columns)], 0)
    image = ax.imshow(shown, cmap="coolwarm", vmin=-limit, vmax=limit, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, shrink=0.8)
    if is_pandas(matrix):
        name_ticks(ax.yaxis, matrix.index[rows])
        name_ticks(ax.xaxis, matrix.columns[columns], rotation=90)
    return ax
