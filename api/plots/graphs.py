"""Networks with signed edges."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse

from cse.errors import InputError
from cse.labels import is_pandas
from cse.plots.canvas import MOST_NAMES, NEGATIVE, POSITIVE, axes, legend, palette
from cse.runtime.core.arrays import Array
from cse.runtime.inputs.stored import numeric

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from cse.fit import Fit

# Names up to this long are written inside their nodes.
SHORT_NAME = 3
MOST_GROUPS = 20


def layout(*fits: Fit) -> pd.DataFrame:
    """The x and y of each node, from the mean size of its edges in these fits. Pass it as `layout=`."""
    import pandas as pd

    from cse.plots.placement import place

    networks = [layer for fit in fits for layer in fit.output.network().layers()]
    if not networks or any(other.nodes != networks[0].nodes for other in networks):
        raise InputError("a layout needs one or more fits with the same variables in the same order")
    places = place(sum(abs(layer.adjacency()) for layer in networks))
    return pd.DataFrame(places, pd.Index(networks[0].nodes, tupleize_cols=False), ["x", "y"])


def network(
    fit: Fit,
    ax: Axes | None = None,
    *,
    groups: Any = None,
    layout: Any = None,
    of_class: Hashable | None = None,
    names: bool | None = None,
    limit: float | None = None,
) -> Axes:
    """Red edges are positive and blue ones negative; they are widest at `limit`, by default the largest.

    `groups` and `layout` give a colour and a place to each node, in order or by name. A stack shows the
    class `of_class`, or else the mean of all.
    """
    from cse.plots.placement import place

    whole = fit.output.network()
    chosen = whole if of_class is None else whole.of_class(of_class)
    nodes, weights = chosen.nodes, chosen.adjacency()
    sizes: Any = sum(abs(layer.adjacency()) for layer in whole.layers())
    # In a large network the isolated nodes would crowd out the rest.
    shown = np.flatnonzero((sizes.sum(axis=1) > 0) | (len(nodes) <= MOST_NAMES) | (layout is not None))
    if groups is None and not whole.is_symmetric:
        groups = ["row"] * whole.shape[0] + ["column"] * whole.shape[1]
    kinds = None if groups is None else _per_node("groups", groups, nodes)
    if layout is not None:
        places = numeric("layout", _per_node("layout", layout, nodes))
        if places.shape != (len(nodes), 2) or not np.isfinite(places).all():
            raise InputError("layout needs two finite numbers, x and y, for each node")
    else:
        places = place(sizes[shown][:, shown]) if len(shown) else np.empty((0, 2))

    ax = axes(ax)
    keys = _draw_edges(ax, weights[shown][:, shown], places, limit or np.abs(whole.weights).max(initial=0))
    texts = [*map(str, whole.names(-1) if whole.is_symmetric else whole.names(0) + whole.names(1))]
    named = len(shown) <= MOST_NAMES / 2 if names is None else names
    keys += _draw_nodes(
        ax, places, [texts[k] for k in shown] if named else [], kinds and [kinds[k] for k in shown]
    )
    legend(ax, keys, loc="center left", bbox_to_anchor=(1, 0.5))
    hidden = f"; {len(nodes) - len(shown):,} isolated nodes not shown" if len(shown) < len(nodes) else ""
    ax.set_title(whole.caption(of_class) + hidden, fontsize=10, parse_math=False)
    ax.margins(0.08)
    ax.set_aspect("equal", adjustable="datalim")
    ax.set_axis_off()
    return ax


def _per_node(what: str, values: Any, nodes: list[Hashable]) -> list[Any]:
    if is_pandas(values):
        labelled = type(values.index).__name__ != "RangeIndex"
        values = dict(zip(values.index, values.to_numpy())) if labelled else values.to_numpy()
    if isinstance(values, Mapping):
        if absent := [node for node in nodes if node not in values]:
            raise InputError(f"{what} has nothing for the node {absent[0]!r}")
        return [values[node] for node in nodes]
    if isinstance(values, str) or not isinstance(values, Collection) or len(values) != len(nodes):
        raise InputError(f"{what} needs a value for each of the {len(nodes)} nodes, in order or by name")
    return list(values)


def _draw_edges(
    ax: Axes, weights: scipy.sparse.csr_array, places: Array, limit: float
) -> list[tuple[Any, str]]:
    from matplotlib.collections import LineCollection
    from matplotlib.colors import to_rgba_array
    from matplotlib.lines import Line2D

    upper = scipy.sparse.triu(weights).tocoo()
    order = np.argsort(np.abs(upper.data), kind="stable")  # the strongest on top
    values, ends = upper.data[order], np.column_stack([upper.row, upper.col])[order]
    shares = np.minimum(np.abs(values) / (limit or 1.0), 1)
    colours = to_rgba_array([NEGATIVE, POSITIVE])[(values > 0).astype(int)]
    colours[:, 3] = 0.15 + 0.8 * np.sqrt(shares)
    widest = np.clip(24 / np.sqrt(len(places) or 1), 1, 5)
    ax.add_collection(
        LineCollection(places[ends], colors=colours, linewidths=0.2 + widest * shares, zorder=1)
    )
    signs = (POSITIVE, "positive", values > 0), (NEGATIVE, "negative", values < 0)
    return [(Line2D([], [], color=colour, linewidth=2), text) for colour, text, own in signs if own.any()]


def _draw_nodes(ax: Axes, places: Array, texts: list[str], kinds: list[Any] | None) -> list[tuple[Any, str]]:
    from matplotlib.lines import Line2D

    distinct = list(dict.fromkeys(map(str, kinds or ())))
    colours = dict(zip(distinct, palette(len(distinct))))
    inside = bool(texts) and max(map(len, texts)) <= SHORT_NAME
    width = np.clip((110 if inside else 70) / np.sqrt(len(places) or 1), 2.5, 22 if inside else 11)
    fills = [colours[str(kind)] for kind in kinds] if kinds else "0.92"
    ax.scatter(*places.T, s=width**2, facecolors=fills, edgecolors="0.25", linewidths=width / 25, zorder=2)
    for text, place in zip(texts, places):
        ax.annotate(
            text,
            place,
            (0, 0 if inside else -width / 2 - 1),
            textcoords="offset points",
            ha="center",
            va="center_baseline" if inside else "top",
            fontsize=0.4 * width if inside else 7,
            bbox=None
            if inside
            else {"boxstyle": "round,pad=0.1", "fc": "white", "ec": "none", "alpha": 0.75},
            parse_math=False,
        )
    dots = [Line2D([], [], ls="", marker="o", ms=8, mfc=c, mec="0.25", mew=0.6) for c in colours.values()]
    return list(zip(dots, distinct)) if len(distinct) <= MOST_GROUPS else []
