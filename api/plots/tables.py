"""A fitted table as a heat map, and a trend through its data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np

from cse.errors import InputError, LimitError
from cse.fit import unshadowed
from cse.plots.canvas import POSITIVE, axes, legend, matplotlib, name_ticks
from cse.plots.matrices import MOST_CELLS
from cse.runtime.core.arrays import Array, largest

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from cse.fit import Fit
    from cse.results.clusters import BiclusterFit
    from cse.results.tables import TrendFit
    from cse.tuning.paths import Path

# More marks than this would hide what they mark.
MOST_MARKS, MOST_TRENDS, MOST_TICKS = 60, 7, 8


def table(fit: Fit, ax: Axes | None = None, *, values: Literal["fit", "data"] = "fit") -> Axes:
    """Theta, or the data with its missing cells in black, on one scale. Clusters are put together."""
    fit = unshadowed(fit)
    data = fit.output.data
    if data.ndim != 2 or values not in ("fit", "data"):
        raise InputError('table draws the fit of a matrix, with values="fit" or values="data"')
    if data.size > MOST_CELLS:
        raise LimitError(f"a matrix of {data.size:,} entries is too large to draw")
    low, high = np.nanquantile(data, [0.005, 0.995])
    limit = largest(np.array([low, high]))
    scale = ("RdBu", -limit, limit) if low < 0 < high else ("viridis", low, high)
    clustered = cast("BiclusterFit", fit) if fit.output.program.bicluster_graphs else None
    orders = clustered.orders if clustered else tuple(map(np.arange, data.shape))
    ax, shown = axes(ax), (data if values == "data" else fit.theta)[np.ix_(*orders)]
    colours = matplotlib("cm").ScalarMappable(cmap=scale[0]).get_cmap().with_extremes(bad="black")
    image = ax.imshow(shown, colours, vmin=scale[1], vmax=scale[2], aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, shrink=0.8)
    for axis, names, order, rotation in zip((ax.yaxis, ax.xaxis), fit.output.axes, orders, (0, 90)):
        name_ticks(axis, [names[k] if names else k for k in order], rotation)
    if clustered:
        for draw, labels, order in zip(
            (ax.axhline, ax.axvline), (fit.labels, clustered.column_labels), orders
        ):
            for place in np.flatnonzero(np.diff(labels[order])) if labels.max() < MOST_MARKS else ():
                draw(place + 0.5, color="0.1", linewidth=0.5)
    counts = ", ".join(f"{name.replace('_', ' ')}: {count}" for name, count in fit.counts().items())
    ax.set_title("data" if values == "data" else f"fit ({counts})", fontsize=10)
    return ax


def trend(fit: Fit, ax: Axes | None = None) -> Axes:
    """The data as dots, the trend as a line, and a ring at each knot."""
    if fit.output.program.result != "trend":
        raise InputError("this fit is not a trend: its penalty is not on the differences of a vector")
    ax, keys = _with_data(fit, ax)
    keys.append((ax.plot(fit.theta, color=POSITIVE, linewidth=1.5)[0], "trend"))
    if 0 < len(knots := cast("TrendFit", unshadowed(fit)).knots) <= MOST_MARKS:
        (rings,) = ax.plot(knots, fit.theta[knots], "o", color="0.1", fillstyle="none", markersize=5)
        keys.append((rings, "knots"))
    legend(ax, keys)
    return ax


def trends(path: Path, ax: Axes | None = None) -> Axes:
    """The data, and the trends at a few values spread along a path."""
    order = np.argsort(path.values)
    shown = order[np.unique(np.linspace(0, len(order) - 1, MOST_TRENDS).round().astype(int))]
    ax, keys = _with_data(path[0], ax)
    for place, colour in zip(shown, matplotlib("cm").viridis(np.linspace(0.9, 0, len(shown)))):
        (line,) = ax.plot(path[place].theta, color=colour, linewidth=1.2)
        keys.append((line, f"{path.over} = {path.values[place]:.3g}"))
    legend(ax, keys)
    return ax


def _with_data(fit: Fit, ax: Axes | None) -> tuple[Axes, list[tuple[Any, str]]]:
    ax, data = axes(ax), fit.output.data
    (dots,) = ax.plot(data, ".", color="0.65", markersize=np.clip(1000 / len(data), 2, 7))
    if names := fit.output.axes[0]:
        places: Array = np.unique(np.linspace(0, len(data) - 1, MOST_TICKS).round().astype(int))
        texts = [str(names[k]).removesuffix(" 00:00:00") for k in places]
        ax.set_xticks(places, texts, rotation=30, ha="right", fontsize=8, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax, [(dots, "data")]
