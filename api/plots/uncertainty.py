"""What the bootstrap says of edges, of their differences, and of fits to fewer rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cse.errors import InputError
from cse.options import require_count
from cse.plots.canvas import (
    POSITIVE,
    axes,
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
    require_count("most", most, 1)
    edges, noun = result.edges(), "coefficient" if result.has_coefficients else "edge"
    if not len(edges):
        return _empty(ax, f"no {noun}s in any resample")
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
    title = f"{doubtful:,} of the fit's {fitted:,} {noun}s are doubtful"
    ax.set_title(title + f"; the largest {most:,}" * int(doubtful > most), fontsize=10)
    line = matplotlib("lines").Line2D
    dots = [line([], [], ls="", marker="o", ms=4, color="0.3", mfc=fill) for fill in ("white", "0.3")]
    legend(ax, list(zip(dots, ("the interval reaches 0", "it does not"))), loc="lower right")
    return ax


def _empty(ax: Axes | None, note: str) -> Axes:
    say(ax := axes(ax), note, is_empty=True)
    ax.set_axis_off()
    return ax


def _intervals(ax: Axes, edges: pd.DataFrame, inks: Array, is_doubtful: Array, label: str) -> None:
    rows, width = np.arange(len(edges)), np.clip(330 / len(edges), 0.3, 3)
    many = {"rasterized": len(edges) > 5000}  # or the file would be huge
    ax.axvline(0, color="0.3", linewidth=0.6)
    ax.hlines(rows, edges["lower"], edges["upper"], colors=inks, linewidth=width, alpha=0.35, **many)
    fills = np.where(is_doubtful[:, None], 1.0, inks)
    size = (1.2 + width) ** 2
    ax.scatter(edges["weight"], rows, size, fills, edgecolors=inks, linewidths=width / 3.5, zorder=3, **many)
    ax.set(ylim=(-1 - len(edges) / 100, len(edges) * 1.01), xlabel=label)


def case_dropping(
    result: Bootstrap, ax: Axes | Sequence[Axes] | None = None, *, measures: Sequence[str] | None = None
) -> Axes:
    """A panel for each measure: how fits to fewer rows correlate with the fit to all, and the CS coefficient.

    The line is the mean correlation, and the band holds the bootstrap's `confidence` of them.
    """
    if (table := result.case_dropping) is None or (stability := result.stability) is None:
        raise InputError("this bootstrap dropped no cases; give it drop=, such as drop=[0.1, 0.3, 0.5, 0.7]")
    names = chosen_measures(measures, list(stability))
    panels = several_axes(ax, len(names), (2.6, 2.8), across=4)
    for panel, name in zip(panels, names):
        rows = table[table["measure"] == name]
        shares, band = 100 * rows["dropped"], (rows["lower"], rows["upper"])
        panel.fill_between(shares, *band, color=POSITIVE, alpha=0.2)
        panel.plot(shares, rows["correlation"], "o-", color=POSITIVE, markersize=4)
        panel.axhline(CORRELATION, color="0.3", linestyle=":", linewidth=1)
        panel.set(xlabel="rows dropped (%)", ylim=(min(0, table["lower"].min()), 1.03))
        if panel is panels[0] or (room := panel.get_subplotspec()) is None or room.is_first_col():
            panel.set_ylabel("correlation with the full fit")
        panel.set_title(f"{name.replace('_', ' ')}\nCS = {stability[name]:.2g}", fontsize=10)
        panel.spines[["top", "right"]].set_visible(False)
    return panels[0]


def differences(
    result: Bootstrap, ax: Axes | None = None, *, measure: str = "weight", most: int = 40, **options: Any
) -> Axes:
    """A dark cell for each two edges, or nodes, that differ. The options are those of `differences()`.

    Without `among`, the edges are the `most` largest.
    """
    import pandas as pd

    require_count("most", most, 1)
    if measure == "weight" and "among" not in options and np.count_nonzero(result.edges()["weight"]) > most:
        largest = result.edges().sort_values("weight", key=abs, kind="stable").tail(most)
        options["among"] = list(largest.loc[:, :"weight"].iloc[:, :-1].itertuples(index=False, name=None))
    table, ax = result.differences([measure], **options), axes(ax, (7.5, 7.5))
    ends, names = pd.concat([table["first"], table["second"]]).factorize()
    if not len(names):
        return _empty(ax, "nothing to compare")
    # What lies furthest above the others comes first.
    order = np.argsort(np.bincount(ends, np.append(-table["difference"], table["difference"])), kind="stable")
    first, second = np.argsort(order)[ends].reshape(2, -1)
    greys = np.ones((len(names), len(names)))
    greys[first, second] = greys[second, first] = np.where(table["significant"], 0.2, 0.85)
    ax.pcolormesh(
        *[np.arange(len(names))] * 2, greys, cmap="gray", vmin=0, vmax=1, ec="white", lw=15 / len(names)
    )
    ax.set(aspect="equal", ylim=(len(names) - 0.5, -0.5), frame_on=False)
    name_ticks(ax.yaxis, names[order])
    name_ticks(ax.xaxis, names[order], rotation=90)
    about = f"dark where the {100 * result.confidence:g}% interval of the difference excludes 0"
    ax.set_title(f"{measure.replace('_', ' ')}, from the largest down: {about}", fontsize=10)
    return ax
