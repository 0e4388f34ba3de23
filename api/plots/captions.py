"""Names beside points, clear of each other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cse.plots.canvas import plain, wrapped
from cse.runtime.core.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Lengths are in typographic points. A name further than NEAR from its point gets a line to it.
FONT_SIZE, PADDING, NEAR = 6, 1.0, 4.0
RADII = np.repeat(np.arange(2.0, 200.0, 4.0), 16)
ANGLES = np.pi / 4 + np.arange(len(RADII)) * np.pi / 8
LINE = {"arrowstyle": "-", "color": "0.2", "linewidth": 0.4, "shrinkA": 0}
BACKING = {"boxstyle": "round,pad=0.1", "fc": "white", "ec": "none", "alpha": 0.8}


def name_points(
    ax: Axes,
    names: Sequence[Any] | Array,
    points: Array,
    others: Array | None = None,
    radius: float = 0.0,
    size: float = FONT_SIZE,
) -> None:
    """Each name takes the nearest place on the axes that covers no point and no earlier name.

    It avoids `others` too where it can. `radius` is that of the points, in the units of the data.
    """
    style = {"textcoords": "offset points", "ha": "center", "va": "center", "fontsize": size, **plain(names)}
    ax.figure.draw_without_rendering()  # settles the limits and the layout
    unit = ax.figure.dpi / 72
    anchors, frame = ax.transData.transform(points) / unit, ax.bbox.get_points() / unit
    reach = np.ptp(ax.transData.transform([(0, 0), (0, radius)])[:, 1]) / unit
    others = anchors if others is None else ax.transData.transform(others) / unit
    centres, halves = (
        np.vstack([anchors, others]),
        np.full((len(anchors) + len(others), 2), max(0.8 * reach, PADDING)),
    )
    # In a crowd, a name would rather hide a few unnamed points than stray far from its own.
    costs = np.repeat([30.0, 0.5], [len(anchors), len(others)])
    directions = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
    for name, point, anchor in zip(map(wrapped, names), points, anchors):
        trial = ax.annotate(name, point, (0, 0), **style)
        half = trial.get_window_extent().size / unit / 2 + PADDING / 2
        trial.remove()
        places = anchor + (RADII[:, None] + reach) * directions + half * np.clip(2 * directions, -1, 1)
        covered = (np.abs(places[:, None] - centres) < half + halves).all(axis=2) @ costs
        outside = ((places - half < frame[0]) | (places + half > frame[1])).any(axis=1)
        best = np.argmin(covered + 15 * outside + RADII / 30)
        line = LINE | {"shrinkB": reach} if RADII[best] > NEAR else None
        offset = places[best] - anchor
        ax.annotate(name, point, offset, arrowprops=line, bbox=BACKING, in_layout=False, **style)
        centres, halves = np.vstack([centres, places[best]]), np.vstack([halves, half])
        costs = np.append(costs, 60)
