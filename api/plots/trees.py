"""Dendrograms on the scale of the penalty."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cse.plots.canvas import axes, name_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from cse.tree import Tree


def dendrogram(tree: Tree, ax: Axes | None = None, lam: float | None = None) -> Axes:
    """The level falls with height. With `lam`, each block at that level has a colour."""
    size = len(tree.order)
    blocks = None if lam is None else tree.labels(lam)
    ax = axes(ax)
    finite = np.append(tree.knots[np.isfinite(tree.knots)], [] if lam is None else lam)
    base = finite.max() + 0.05 * (np.ptp(finite) or 1.0) if len(finite) else 1.0
    levels = np.concatenate([np.full(size, base), np.minimum(tree.knots, base)])
    places, leaves = np.argsort(tree.order).astype(float).tolist(), list(range(size))
    strokes: dict[int | None, list[tuple[float, float]]] = {}
    for k, (left, right) in enumerate(tree.linkage[:, :2].astype(int)):
        places.append((places[left] + places[right]) / 2)
        leaves.append(leaves[left])
        block = blocks[leaves[left]] if blocks is not None and tree.knots[k] > lam else None
        across = places[left], places[left], places[right], places[right], np.nan
        heights = levels[left], levels[size + k], levels[size + k], levels[right], np.nan
        strokes.setdefault(block, []).extend(zip(across, heights))
    for block, points in strokes.items():
        ax.plot(*zip(*points), color="0.25" if block is None else None, linewidth=0.9)
    if lam is not None:
        ax.axhline(lam, color="0.5", linestyle="--", linewidth=0.8)
    top = finite.min(initial=base - 1e-9)
    ax.set(xlim=(-1, size), ylim=(base, top - 0.05 * (base - top)), ylabel=tree.over)
    name_ticks(ax.xaxis, [tree.names[k] if tree.names else k for k in tree.order], rotation=90)
    return ax
