"""Matrices as images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cse.errors import InputError, LimitError
from cse.labels import is_pandas
from cse.plots.canvas import axes, edge_colours, matplotlib, name_ticks, plain, say
from cse.runtime.core.arrays import Array, largest
from cse.runtime.inputs.stored import numeric

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from scipy.sparse import csr_array

    from cse.fit import Fit

MOST_CELLS = 25_000_000


def heatmap(
    matrix: Any,
    order: Any = None,
    ax: Axes | None = None,
    limit: float | None = None,
    *,
    colours: Sequence[Any] | None = None,
) -> Axes:
    """Blue is positive, red negative and white exactly zero. `order` sorts the variables of a square matrix.

    `colours` replaces blue and red. They saturate at `limit`, by default the largest entry.
    """
    values = numeric("the matrix", matrix)
    if values.ndim != 2 or (order is not None and len(values) != values.shape[1]):
        raise InputError(
            f"heatmap takes a matrix, and a square one with order=, but got shape {values.shape}"
        )
    rows, columns = (np.arange(size) if order is None else np.asarray(order) for size in values.shape)
    ax, limit = axes(ax), limit or largest(np.nan_to_num(values)) or 1.0
    shown = np.ma.masked_equal(values[np.ix_(rows, columns)], 0)
    positive, negative = edge_colours(colours)
    scale = matplotlib("colors").LinearSegmentedColormap.from_list("signs", [negative, "0.94", positive])
    image = ax.imshow(shown, cmap=scale, vmin=-limit, vmax=limit, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, shrink=0.8)
    if is_pandas(matrix):
        name_ticks(ax.yaxis, matrix.index[rows])
        name_ticks(ax.xaxis, matrix.columns[columns], rotation=90)
    return ax


def matrix(
    fit: Fit,
    ax: Axes | None = None,
    *,
    order: Any = None,
    of_class: Any = None,
    colours: Sequence[Any] | None = None,
) -> Axes:
    """The weights of a fit's edges, with each block together. `order` may be the `order` of a tree.

    Without it, variables come in the single-linkage order of the weights themselves, and fused rows
    cluster by cluster.
    """
    whole = fit.output.network()
    network = whole if of_class is None else whole.of_class(of_class)
    if (cells := network.shape[-2] * network.shape[-1]) > MOST_CELLS:
        raise LimitError(f"a matrix of {cells:,} entries is too large to draw; plot the network instead")
    weights = network.adjacency()
    if order is None and fit.output.program.result == "clusters":
        order = np.append(np.argsort(fit.labels, kind="stable"), np.arange(len(fit.labels), weights.shape[0]))
    order = _linkage_order(abs(weights)) if order is None else np.asarray(order)
    if order.dtype.kind not in "iu" or not np.array_equal(np.sort(order), np.arange(weights.shape[0])):
        raise InputError(f"order must list each position from 0 to {weights.shape[0] - 1} once")
    offset = 0 if network.is_symmetric else network.shape[0]
    rows, columns = order[order < network.shape[-2]], order[order >= offset]
    ax = heatmap(weights[rows][:, columns].toarray(), ax=ax, limit=largest(whole.weights), colours=colours)
    for axis, positions, names, rotation in (
        (ax.yaxis, rows, network.names(-2), 0),
        (ax.xaxis, columns - offset, network.names(-1), 90),
    ):
        name_ticks(axis, [names[k] for k in positions], rotation)
    if not network.is_symmetric:
        ax.set_aspect("auto")
    if not weights.nnz:
        say(ax, "no edges", is_empty=True)
    ax.set_title(title := whole.caption(of_class), fontsize=10, **plain([title]))
    return ax


def _linkage_order(sizes: csr_array) -> Array:
    """Joining lists along the maximum spanning forest, strongest edge first, keeps every cluster together."""
    from scipy.sparse import safely_cast_index_arrays
    from scipy.sparse.csgraph import minimum_spanning_tree

    costs = -sizes.tocsr()
    costs.indices, costs.indptr = safely_cast_index_arrays(costs)  # older SciPy takes only 32 bits here
    forest = minimum_spanning_tree(costs).tocoo()
    owners = list(range(sizes.shape[0]))
    clusters = {node: [node] for node in owners}
    for k in np.argsort(forest.data, kind="stable"):
        joined = owners[forest.row[k]], owners[forest.col[k]]
        kept, added = sorted(joined, key=lambda owner: -len(clusters[owner]))
        for node in clusters[added]:
            owners[node] = kept
        clusters[kept] += clusters.pop(added)
    return np.concatenate(sorted(clusters.values(), key=len, reverse=True))
