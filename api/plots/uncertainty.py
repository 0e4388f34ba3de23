"""What the bootstrap says of edges, and of fits to fewer rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cse.errors import InputError
from cse.plots.canvas import (
    INKS,
    axes,
    check_most,
    chosen_measures,
    edge_colours,
    legend,
    matplotlib,
    name_ticks,
    say,
    several_axes,
    shortened,
)
from cse.results.networks import edge_name
from cse.runtime.core.arrays import Array
from cse.tuning.bootstrap.stability import CORRELATION

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from cse.tuning.bootstrap import Bootstrap


def bootstrap(
    result: Bootstrap, ax: Axes | None = None, *, most: int = 40, colours: Sequence[Any] | None = None
) -> Axes:
    """The weight, interval and frequency of the `most` doubtful edges: the largest whose intervals reach 0.

    Any room left goes to the others, the least sure first. A new figure also has a panel of all the edges.
    """
    check_most(most)
    edges, signature = result.edges(), result.fit.output.program.signature
    noun = "coefficient" if signature.design and not signature.space.is_symmetric else "edge"
    weights, lower, upper = (edges[name].to_numpy() for name in ("weight", "lower", "upper"))
    margins = np.maximum(np.maximum(lower, -upper), 0)
    chosen = np.lexsort((-edges["frequency"], -np.abs(weights), margins, weights == 0))[:most]
    ranked = np.lexsort((lower + upper, weights))
    shown = ranked[np.isin(ranked, chosen)]
    positive, negative = edge_colours(colours)
    inks = matplotlib("colors").to_rgba_array([negative, "0.5", positive])[np.sign(weights).astype(int) + 1]
    label = f"{'weight' if noun == 'edge' else noun}, with its {100 * result.confidence:g}% interval"

    if ax is None and len(shown) < len(edges):
        overview, ax = several_axes(None, 2, (4.6, 6.4))
        _intervals(overview, edges.iloc[ranked], inks[ranked], margins[ranked] == 0, label)
        overview.set(yticks=[], ylabel=f"{noun}s, in order of weight")
        overview.set_title(f"all {len(edges):,} {noun}s of any resample", fontsize=10)
    ax = axes(ax, (6.4, np.clip(1.2 + 0.16 * len(shown), 3, 12)))
    _intervals(ax, edges.iloc[shown], inks[shown], margins[shown] == 0, label)
    ends = edges.iloc[shown, : edges.columns.get_indexer(["weight"])[0]].itertuples(index=False)
    name_ticks(ax.yaxis, [edge_name(*(shortened(end, 22) for end in edge)) for edge in ends])
    shares = ax.secondary_yaxis("right")
    name_ticks(shares.yaxis, [f"{share:.0%}" for share in edges["frequency"].iloc[shown]])
    shares.set_ylabel(f"resamples with the {noun}")
    doubtful, fitted = np.count_nonzero(weights[margins == 0]), np.count_nonzero(weights)
    ax.set_title(f"{doubtful:,} of the fit's {fitted:,} {noun}s are doubtful", fontsize=10)
    if len(edges):
        line = matplotlib("lines").Line2D
        dots = [line([], [], ls="", marker="o", ms=4, color="0.3", mfc=fill) for fill in ("white", "0.3")]
        legend(ax, list(zip(dots, ("the interval reaches 0", "it does not"))), loc="lower right")
    else:
        say(ax, f"no {noun}s in any resample", is_empty=True)
    return ax


def _intervals(ax: Axes, edges: pd.DataFrame, inks: Array, is_doubtful: Array, label: str) -> None:
    rows, width = np.arange(len(edges)), np.clip(330 / max(len(edges), 1), 0.3, 3)
    many = {"rasterized": len(edges) > 5000}  # or the file would be huge
    ax.axvline(0, color="0.3", linewidth=0.6)
    ax.hlines(rows, edges["lower"], edges["upper"], colors=inks, linewidth=width, alpha=0.35, **many)
    fills = np.where(is_doubtful[:, None], 1.0, inks)
    size = (1.2 + width) ** 2
    ax.scatter(edges["weight"], rows, size, fills, edgecolors=inks, linewidths=width / 3.5, zorder=3, **many)
    ax.set(ylim=(-1 - len(edges) / 100, len(edges) * 1.01), xlabel=label)


def case_dropping(
    result: Bootstrap, ax: Axes | None = None, *, measures: Sequence[str] | None = None
) -> Axes:
    """For each measure, how fits to fewer rows correlate with the fit to all, and its CS coefficient."""
    if (table := result.case_dropping) is None or (stability := result.stability) is None:
        raise InputError("this bootstrap dropped no cases; give it drop=, or --drop on the command line")
    ax, keys = axes(ax, (8, 4.4)), []
    for measure, marker, colour in zip(chosen_measures(measures, list(stability)), "osD^v<>P", INKS):
        rows = table[table["measure"] == measure]
        shares = 100 * rows["dropped"]
        ax.fill_between(shares, rows["lower"], rows["upper"], color=colour, alpha=0.12, linewidth=0)
        (line,) = ax.plot(shares, rows["correlation"], color=colour, marker=marker, markersize=4)
        keys.append((line, f"{measure.replace('_', ' ')} (CS = {stability[measure]:.2g})"))
    ax.axhline(CORRELATION, color="0.3", linestyle=":", linewidth=1)
    ax.set(xlabel="rows dropped (%)", ylabel="correlation with the fit to all rows")
    ax.set_ylim(min(0, ax.get_ylim()[0]), 1.02)
    ax.set_title(f"mean, and the middle {100 * result.confidence:g}% of resamples", fontsize=10)
    ax.spines[["top", "right"]].set_visible(False)
    legend(ax, keys, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax
