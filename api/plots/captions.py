"""Names beside points, clear of each other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cse.runtime.core.arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Lengths are in typographic points. A name further than NEAR from its point gets a line to it.
FONT_SIZE, PADDING, NEAR = 6, 1.0, 8.0
RADII = np.repeat(np.arange(2.0, 200.0, 4.0), 16)
ANGLES = np.pi / 4 + np.arange(len(RADII)) * np.pi / 8
LINE = {"arrowstyle": "-", "color": "0.6", "linewidth": 0.3, "shrinkA": 0, "shrinkB": 1}


def name_points(
    ax: Axes,
    names: Sequence[Any] | Array,
    points: Array,
    others: Array | None = None,
    radius: float = 0.0,
    size: float = FONT_SIZE,
) -> None:
    """Each name takes the nearest place on the axes that covers no point and no earlier name."""
    style = {"textcoords": "offset points", "ha": "center", "va": "center", "fontsize": size}
    ax.figure.draw_without_rendering()  # settles the limits and the layout
    unit = ax.figure.dpi / 72
    anchors, frame = ax.transData.transform(points) / unit, ax.bbox.get_points() / unit
    centres, halves = anchors, np.full(anchors.shape, PADDING)
    directions = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
    for name, point, anchor in zip(names, points, anchors):
        trial = ax.annotate(str(name), point, (0, 0), parse_math=False, **style)
        half = trial.get_window_extent().size / unit / 2 + PADDING / 2
        trial.remove()
        places = anchor + RADII[:, None] * directions + half * np.clip(2 * directions, -1, 1)
        covered = (np.abs(places[:, None] - centres) < half + halves).all(axis=2).sum(axis=1)
        outside = ((places - half < frame[0]) | (places + half > frame[1])).any(axis=1)
        best = np.argmin(2 * covered + outside)
        line = LINE if RADII[best] > NEAR else None
        offset = places[best] - anchor
        ax.annotate(str(name), point, offset, arrowprops=line, parse_math=False, in_layout=False, **style)
        centres, halves = np.vstack([centres, places[best]]), np.vstack([halves, half])
