"""Networks with signed edges, alone or side by side."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse

from cse.data.naming import label_text
from cse.errors import InputError
from cse.labels import is_pandas
from cse.plots.canvas import (
    LONGEST_KEY,
    MOST_NAMES,
    PANEL,
    edge_colours,
    legend,
    palette,
    plain,
    say,
    several_axes,
)
from cse.plots.captions import name_points
from cse.results.groups import node_groups
from cse.results.networks import Network
from cse.runtime.core.arrays import Array, largest
from cse.runtime.inputs.stored import numeric

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from scipy.sparse import csr_array

    from cse.fit import Fit

MOST_GROUPS, MOST_NAMED, HUBS, LONG_NAME = 20, 60, 15, 24


def layout(*fits: Fit) -> pd.DataFrame:
    """The x and y of each node, from the mean size of its edges in these fits. Pass it as `layout=`."""
    import pandas as pd

    from cse.plots.placement import place

    layers = _layers([fit.output.network() for fit in fits])
    return pd.DataFrame(place(_sizes(layers)), pd.Index(layers[0].nodes, tupleize_cols=False), ["x", "y"])


def network(fit: Fit, ax: Axes | None = None, *, of_class: Hashable | None = None, **options: Any) -> Axes:
    """The edges of a fit. A stack shows the class `of_class`, or else the mean of all.

    - `groups`: a group for each node, in order or by name, or "communities". Each group has a colour.
    - `layout`: the x and y of each node, in order or by name, or "circle".
    - `names`: True or False for all names or none, or how many hubs to name.
    - `colours`: of the positive and the negative edges; blue and red by default.
    - `minimum`: edges smaller than this in size are left out.
    - `limit`: the weight at which edges are widest; by default the largest.
    """
    whole = fit.output.network()
    chosen = whole if of_class is None else whole.of_class(of_class)
    return _draw(ax, whole.layers(), [chosen.adjacency()], [whole.caption(of_class)], **options)


def networks(
    *fits: Fit | Network,
    ax: Axes | Sequence[Axes] | None = None,
    titles: Sequence[Any] | None = None,
    difference: bool | Network = True,
    **options: Any,
) -> Axes:
    """Fits, or the classes of a stack, side by side on one layout and one scale. Returns the first axes.

    Two are followed by the first minus the second, or by the network given as `difference`, which may have a
    title too. `ax` lists axes for the panels, or is divided among them. The options are those of `network`.
    """
    wholes = [fit if isinstance(fit, Network) else fit.output.network() for fit in fits]
    layers = _layers(wholes)
    if titles is None:
        titles = [name for k, each in enumerate(wholes, 1) for name in each.classes or [f"network {k}"]]
        titles = [name if isinstance(name, str) else f"class {name}" for name in titles]
    weights, texts = [layer.adjacency() for layer in layers], list(map(str, titles))
    if difference and len(layers) == 2:
        weights.append(weights[0] - weights[1] if difference is True else difference.adjacency())
        texts += ["difference: {} \N{MINUS SIGN} {}".format(*texts)] if len(texts) == 2 else []
    if len(texts) != len(weights):
        raise InputError(f"titles needs a title for each of the {len(layers)} networks")
    return _draw(ax, layers, weights, texts, **options)


def _layers(wholes: Sequence[Network]) -> list[Network]:
    layers = [layer for whole in wholes for layer in whole.layers()]
    if not layers or any(other.nodes != layers[0].nodes for other in layers):
        raise InputError("a layout needs one or more fits with the same variables in the same order")
    return layers


def _sizes(layers: Sequence[Network]) -> csr_array:
    return sum((abs(layer.adjacency()) for layer in layers[1:]), abs(layers[0].adjacency()))


def _draw(
    room: Axes | Sequence[Axes] | None,
    layers: Sequence[Network],
    weights: Sequence[csr_array],
    titles: Sequence[str],
    *,
    groups: Any = None,
    layout: Any = None,
    names: bool | int | None = None,
    colours: Sequence[Any] | None = None,
    minimum: float = 0.0,
    limit: float | None = None,
) -> Axes:
    """A matrix of `weights` on each panel. `layers` decide the layout and the scale, which all share."""
    from cse.plots import marks

    if not (minimum >= 0 and (limit is None or 0 < limit < np.inf)):
        raise InputError(f"minimum must be at least 0 and limit above 0, but they are {minimum} and {limit}")
    first, sizes, inks = layers[0], _sizes(layers), edge_colours(colours)
    limit = limit or max(map(largest, [*(w.data for w in weights), *(n.weights for n in layers)])) or 1.0
    # In a large network the isolated nodes would crowd out the rest.
    strengths, size = sizes.sum(axis=1), len(first.nodes)
    is_placed = layout is not None and not isinstance(layout, str)
    shown = np.flatnonzero((strengths > 0) | (size <= MOST_NAMES) | is_placed)
    kinds = _groups(groups, layers, shown)
    places = _places(layout, first.nodes, sizes[shown][:, shown], kinds)
    distinct = list(dict.fromkeys(kinds[kinds != ""]))
    if len(distinct) > MOST_GROUPS or (isinstance(groups, str) and groups == "communities"):
        distinct.sort(key=lambda kind: -np.count_nonzero(kinds == kind))
    fills = dict(zip(distinct, palette(len(distinct))))

    labels = first.names(-1) if first.is_symmetric else first.names(0) + first.names(1)
    texts = np.array([*map(str, labels)])[shown]
    if names is None:
        names = len(shown) <= MOST_NAMED or HUBS
    elif not isinstance(names, int | np.integer | np.bool_) or names < 0:
        raise InputError(f"names is True, False or how many hubs to name, but it is {names!r:.60}")
    named = (
        np.arange(len(shown)) if names is True else np.argsort(-strengths[shown], kind="stable")[: int(names)]
    )
    # The fewer the nodes, the larger they are, and the longer the names that fit inside.
    letters = min(32 / np.sqrt(len(shown) or 1), 10)
    inside = names is True and all(len(text) <= letters for text in texts)
    # Names such as a questionnaire's sentences would hide the network, so numbers stand in for them.
    listed = []
    if names is True and len(shown) <= MOST_NAMED and max(map(len, texts), default=0) > LONG_NAME:
        listed = [(marks.text_key(), f"{number}: {text}") for number, text in enumerate(texts, 1)]
        texts, inside = np.arange(1, len(shown) + 1).astype(str), True
    radius, (width, height) = marks.node_radius(places, inside), PANEL if len(weights) > 1 else (7, 6.2)
    width += min(max((len(text) for _, text in listed), default=0), LONGEST_KEY) / 18 / min(len(weights), 3)
    panels = several_axes(room, len(weights), (width, max(height, 2 + len(listed) / 6)))

    edges = max(int(np.sum(np.abs(each.data) >= minimum)) for each in weights) // 2
    drawn, courses, strokes = [], [], marks.Strokes(limit, inks, len(shown), edges)
    for ax, whole, title in zip(panels, weights, titles):
        own = whole[shown][:, shown]
        own.data[np.abs(own.data) < minimum] = 0
        own.eliminate_zeros()
        drawn.append(own.data)
        courses.append(marks.draw_edges(ax, own, places, radius, strokes))
        marks.draw_nodes(
            ax, places, radius, [fills.get(kind, "0.9") for kind in kinds], texts.tolist() * inside
        )
        ax.set_title(title, fontsize=11, **plain([title]))
        notes = [f"{own.nnz // 2:,} edge{'s' * (own.nnz != 2)}" if own.nnz else "no edges"]
        if hidden := (whole.count_nonzero() - own.nnz) // 2:
            notes.append(f"{hidden:,} below {minimum:g} not shown")
        if len(shown) < size:
            notes.append(f"{size - len(shown):,} isolated nodes not shown")
        say(ax, "; ".join(notes), is_empty=not sizes.nnz and len(shown) != 1 and not is_placed)
        ax.margins(0.03 if inside else 0.06)  # with less, matplotlib only ever widens the limits
        ax.set_aspect("equal", adjustable="datalim")
        ax.set_axis_off()
        if not inside and len(named) < len(shown):
            marks.ring(ax, places[named], radius)
    keys = marks.edge_keys(np.concatenate(drawn), strokes)
    keys += [(marks.node_key(fills[kind]), kind) for kind in distinct[:MOST_GROUPS]]
    if len(distinct) > MOST_GROUPS:
        keys.append((marks.text_key(), f"and {len(distinct) - MOST_GROUPS:,} smaller groups"))
    legend(panels[-1], keys + listed, loc="center left", bbox_to_anchor=(1, 0.5))
    for ax, strong in zip(panels, courses) if len(named) and not inside else ():
        others = np.vstack([places, *strong * (len(shown) <= MOST_NAMED)])
        name_points(ax, texts[named], places[named], others, radius, size=9 if len(shown) <= 20 else 7)
    return panels[0]


def _groups(groups: Any, layers: Sequence[Network], shown: Array) -> Array:
    """The name of each shown node's group, or "" if it has none."""
    first = layers[0]
    if groups is None:
        sides = ["row"] * first.shape[0] + ["column"] * first.shape[1]
        groups = [""] * len(first.nodes) if first.is_symmetric else sides
    elif isinstance(groups, str) and groups == "communities":
        upper = scipy.sparse.triu(_sizes(layers)).tocoo()
        ends = upper.row, upper.col - (0 if first.is_symmetric else first.shape[0])
        labels = replace(first, coordinates=ends, weights=upper.data).communities().to_numpy()
        groups = [
            f"community {label}" * (count > 1)
            for label, count in zip(labels, np.bincount(labels)[labels].tolist())
        ]
    else:
        groups = node_groups(groups, first.nodes, blank="")
    return np.array([*map(label_text, groups)], object)[shown]


def _places(layout: Any, nodes: list[Hashable], sizes: csr_array, kinds: Array) -> Array:
    from cse.plots.placement import circle, place

    if layout is None and sizes.nnz:
        return place(sizes)
    if layout is None or (isinstance(layout, str) and layout == "circle"):
        return circle(kinds)
    if is_pandas(layout):
        is_named = type(layout.index).__name__ != "RangeIndex"
        layout = dict(zip(layout.index, layout.to_numpy())) if is_named else layout.to_numpy()
    if isinstance(layout, Mapping):
        if absent := [node for node in nodes if node not in layout]:
            raise InputError(f"layout has nothing for the node {absent[0]!r}")
        layout = [layout[node] for node in nodes]
    places = np.empty(0) if isinstance(layout, str) else numeric("layout", layout)
    if places.shape != (len(nodes), 2) or not np.isfinite(places).all():
        raise InputError(f'layout is "circle", or a finite x and y for each of the {len(nodes)} nodes')
    return places
