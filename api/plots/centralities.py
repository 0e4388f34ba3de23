"""The centrality of each node, with its interval if there is a bootstrap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cse.fit import Fit, unshadowed
from cse.options import require_count
from cse.plots.canvas import chosen_measures, legend, name_ticks, several_axes
from cse.results.centrality import PATHS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from cse.tuning.bootstrap import Bootstrap

USUAL = ("strength", "expected_influence", *PATHS, "bridge_strength")
# For classes. People who confuse red and green can tell these apart.
INKS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#222222", "#d55e00", "#56b4e9", "#999999")


def centrality(
    result: Fit | Bootstrap,
    ax: Axes | Sequence[Axes] | None = None,
    *,
    measures: Sequence[str] | None = None,
    groups: Any = None,
    most: int = 40,
) -> Axes:
    """A panel for each measure, and a row for each of the `most` nodes that lead in the first.

    A bootstrap adds intervals, `groups` adds bridge strength, and each class of a stack has a colour.
    """
    require_count("most", most, 1)
    paths = measures is None or any(name in measures for name in PATHS)
    if isinstance(result, Fit):
        fit = unshadowed(result)
        table = fit.centrality(paths, groups=groups).melt(var_name="measure", value_name="estimate")
    else:
        fit, table = result.fit, result.centrality(paths, groups=groups)
    network, known = fit.output.network(), list(table["measure"].unique())
    names = chosen_measures(
        [name for name in USUAL if name in known] if measures is None else measures, known
    )
    classes, size = network.classes or [""], len(network.nodes)
    columns = [name for name in ("estimate", "lower", "upper") if name in table]
    # For each measure: classes by nodes by columns.
    values = [
        table.loc[table["measure"] == name, columns].to_numpy(float).reshape(len(classes), size, -1)
        for name in names
    ]
    shown = np.argsort(-values[0][..., 0].mean(axis=0), kind="stable")[:most]

    inches = max(2.0, 4 / len(names)), float(np.clip(1.2 + 0.17 * len(shown), 2.5, 22))
    panels, rows = several_axes(ax, len(names), inches, across=len(names)), np.arange(len(shown))
    shifts = (np.arange(len(classes)) - (len(classes) - 1) / 2) * 0.6 / len(classes)
    inks = np.resize(INKS, len(classes))
    for panel, name, own in zip(panels, names, values):
        dots = []
        for layer, shift, ink in zip(own[:, shown], shifts, inks):
            dots += panel.plot(layer[:, 0], rows + shift, "o", color=ink, markersize=4)
            if len(columns) > 1:
                panel.hlines(rows + shift, *layer[:, 1:].T, color=ink, alpha=0.4, linewidth=2)
        name_ticks(panel.yaxis, [network.nodes[k] for k in shown])
        panel.set(ylim=(len(shown) - 0.4, -0.6), xlabel=name.replace("_", " "), axisbelow=True)
        panel.tick_params(labelleft=panel is panels[0], axis="y")
        panel.tick_params(labelsize=8, axis="x")
        panel.locator_params(axis="x", nbins=4)
        panel.grid(color="0.92", linewidth=0.6)
        panel.spines[["top", "right"]].set_visible(False)
    legend(panels[-1], list(zip(dots, map(str, network.classes))), loc="center left", bbox_to_anchor=(1, 0.5))
    notes = [f"the first {len(shown):,} of {size:,} nodes"] * (len(shown) < size)
    notes += [] if isinstance(result, Fit) else [f"{100 * result.confidence:g}% bootstrap intervals"]
    panels[0].set_title("; ".join(notes), fontsize=10, loc="left")
    return panels[0]
