"""The nodes and edges of one network. Importing this needs matplotlib."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection, LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator
from scipy.spatial import KDTree

from cse.plots.canvas import Key, plain
from cse.plots.routes import route
from cse.runtime.core.arrays import Array

# An edge is strong from this share of the largest weight. Past MOST_BENT of them, bending only adds clutter.
STRONG, MOST_BENT = 0.2, 2000
# How far a strong edge stays from the centre of a third node, in radii.
CLEARANCE = 1.4
LARGEST_FONT = 11.0


@dataclass(frozen=True)
class Strokes:
    """The colour and the width of each weight. The more nodes and edges, the finer and fainter they are."""

    limit: float
    colours: Sequence[Any]
    nodes: int
    edges: int

    def __call__(self, values: Array) -> tuple[Array, Array]:
        shares = np.minimum(np.abs(values) / self.limit, 1)
        inks = to_rgba_array(self.colours)[(values < 0).astype(int)]
        faintest = np.clip(4 / np.sqrt(self.edges or 1), 0.05, 0.25)
        inks[:, 3] = faintest + (1 - faintest) * shares ** np.clip(np.log10(self.edges or 1) / 4, 0.6, 1)
        return inks, 0.25 + np.clip(36 / np.sqrt(self.nodes or 1), 1.5, 6) * shares


class NodeName(Text):
    """Text that grows and shrinks with the axes, as its node does."""

    height: float

    def draw(self, renderer: Any) -> None:
        (_, low), (_, high) = self.get_transform().transform([(0, 0), (0, self.height)])
        self.set_fontsize(float(np.clip((high - low) / renderer.points_to_pixels(1), 1, LARGEST_FONT)))
        super().draw(renderer)


def node_radius(places: Array, holds_names: bool) -> float:
    """In the units of the layout, so that an edge that clears a node does so at any size of figure."""
    if len(places) < 2 or not (extent := np.ptp(places, axis=0).max()):
        return 0.15
    root = np.sqrt(len(places))
    radius = extent * (min(0.19 / root, 0.07) if holds_names else min(0.14 / root, 0.025))
    nearest = KDTree(places).query(places, [2])[0].min()
    return float(np.clip(nearest / (2 * CLEARANCE if holds_names else 4), radius / 2, radius))


def draw_nodes(ax: Axes, places: Array, radius: float, fills: Any, texts: Sequence[str]) -> None:
    """Also sets the limits of the axes. `texts` go inside the nodes."""
    width = np.clip(4 / np.sqrt(len(places) or 1), 0.25, 0.8)
    _discs(ax, places, radius, facecolors=fills, edgecolors="0.25", linewidths=width)
    if len(places):
        margin = max(1.5 * radius, 0.5 * (len(places) == 1))
        ax.update_datalim([places.min(axis=0) - margin, places.max(axis=0) + margin])
    font = plain(texts)
    names = [
        NodeName(*at, text, ha="center", va="center_baseline", size=10, **font)
        for at, text in zip(places, texts)
    ]
    measure = text_to_path.get_text_width_height_descent
    widest = max((measure(name.get_text(), name.get_fontproperties(), False)[0] for name in names), default=0)
    for name in names:
        name.height = radius * min(1.0, 17 / max(widest, 1))
        name.set_in_layout(False)
        ax.add_artist(name)


def ring(ax: Axes, places: Array, radius: float) -> None:
    """A heavier outline, which tells the named nodes from their neighbours."""
    _discs(ax, places, radius, facecolors="none", edgecolors="black", linewidths=1.1)


def _discs(ax: Axes, places: Array, radius: float, **style: Any) -> None:
    discs = EllipseCollection(
        2 * radius,
        2 * radius,
        0,
        units="xy",
        offsets=places,
        offset_transform=ax.transData,
        zorder=2,
        **style,
    )
    ax.add_collection(discs, autolim=False)


def draw_edges(
    ax: Axes,
    weights: scipy.sparse.csr_array,
    places: Array,
    radius: float,
    strokes: Strokes,
) -> list[Array]:
    """Returns some points along each strong edge, for names to avoid."""
    upper = scipy.sparse.triu(weights).tocoo()
    order = np.argsort(np.abs(upper.data), kind="stable")  # the strongest on top
    values, ends = upper.data[order], np.column_stack([upper.row, upper.col])[order]
    courses, sizes = list(places[ends]), np.abs(values)
    # With few edges there is room to bend the weak ones too.
    is_strong = (sizes >= STRONG * sizes.max(initial=0)) | (
        np.arange(len(sizes))[::-1] < max(len(places), 40)
    )
    for k in np.flatnonzero(is_strong)[-MOST_BENT:]:
        courses[k] = route(places, ends[k, 0], ends[k, 1], CLEARANCE * radius)
    inks, widths = strokes(values)
    ax.add_collection(LineCollection(courses, colors=inks, linewidths=widths, zorder=1))
    return [np.linspace(start, stop, 12) for start, stop in places[ends[is_strong]]]


def edge_keys(values: Array, strokes: Strokes) -> list[Key]:
    """A sample of the edge for a few round weights of each sign that occurs."""
    samples = []
    for sign in (1, -1):
        if len(own := np.minimum(sign * values[sign * values > 0], strokes.limit)):
            steps = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, strokes.limit)
            steps = steps[(steps >= own.min()) & (steps <= own.max())]
            steps = (
                steps[sorted({0, len(steps) // 2, len(steps) - 1})]
                if len(steps)
                else [float(f"{own.max():.2g}")]
            )
            samples += [sign * step for step in steps]
    samples.sort(reverse=True)
    texts = ["\N{MINUS SIGN}" * int(value < 0) + f"{abs(value):.3g}" for value in samples]
    lines = (
        Line2D([], [], c=ink, lw=width, solid_capstyle="butt")
        for ink, width in zip(*strokes(np.array(samples)))
    )
    return list(zip(lines, texts))


def text_key() -> Line2D:
    return Line2D([], [], ls="")


def node_key(colour: Any) -> Line2D:
    return Line2D([], [], ls="", marker="o", ms=8, mfc=colour, mec="0.25", mew=0.6)
