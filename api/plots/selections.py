"""The scores behind a choice of one parameter or of two."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cse.plots.canvas import NEGATIVE, POSITIVE, axes, label_curves, legend, matplotlib

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from cse.runtime.core.arrays import Array
    from cse.tuning.search import Selection

SCORES = {"ebic": "EBIC", "cv": "held-out loss", "stars": "instability", "gap": "gap statistic"}
# Worse scores than this quantile share one colour, so that those near the best can be told apart.
SHADED_SHARE = 0.75


def selection(selection: Selection, ax: Axes | None = None) -> Axes:
    """The score of each value or pair, with any standard errors, and the choice."""
    verdict = "chosen" if selection.settled else "not settled; best so far"
    draw = _curve if isinstance(selection.over, str) else _heatmap
    return draw(selection, axes(ax), verdict)


def _curve(selection: Selection, ax: Axes, verdict: str) -> Axes:
    order = np.argsort(selection.values)
    values, scores = np.asarray(selection.values)[order], np.asarray(selection.scores, float)[order]
    scores[~np.isfinite(scores)] = np.nan
    ax.plot(values, scores, ".-", color=POSITIVE, linewidth=1, markersize=4)
    keys = []
    if selection.errors is not None:
        errors = np.asarray(selection.errors, float)[order]
        band = ax.fill_between(values, scores - errors, scores + errors, color=POSITIVE, alpha=0.15, lw=0)
        keys.append((band, "one standard error"))
    if selection.threshold is not None:
        keys.append((ax.axhline(selection.threshold, color="0.4", linestyle=":", linewidth=1), "threshold"))
    line = ax.axvline(selection.best, color=NEGATIVE, linestyle="--", linewidth=1)
    legend(ax, [*keys, (line, f"{verdict}: {selection.over} = {selection.best:.4g}")])
    label_curves(ax, selection.over, values, SCORES.get(selection.by, selection.by))
    if selection.by == "gap":
        ax.set(xscale="linear", xticks=values[:: 1 + len(values) // 25], xlabel="number of clusters")
    return ax


def _heatmap(selection: Selection, ax: Axes, verdict: str) -> Axes:
    """A row for each value of the second parameter, and a star on the pair chosen."""
    (firsts, seconds), scores = selection.values.T, np.ma.masked_invalid(selection.scores)
    rows, known = np.unique(seconds), scores.compressed() if scores.count() else np.zeros(1)
    top = np.quantile(known, SHADED_SHARE) if selection.threshold is None else known.max()
    norm = matplotlib("colors").Normalize(known.min(), top if top > known.min() else known.max())
    least = firsts[firsts > 0].min(initial=np.inf)
    if firsts.max() > 5 * least:
        decade = 10 ** np.floor(np.log10(least))  # so that no label crowds that of 0
        near_zero: dict[str, Any] = {} if firsts.min() > 0 else {"linthresh": decade, "linscale": 0.5}
        ax.set_xscale("symlog" if near_zero else "log", **near_zero)
    scale = ax.xaxis.get_transform()
    for row, value in enumerate(rows):
        own = np.flatnonzero(seconds == value)
        own = own[np.argsort(firsts[own])]
        ends = scale.inverted().transform(_ends(scale.transform(firsts[own])))
        ends = ends.clip(0 if firsts.min() >= 0 else -np.inf)
        cells = ax.pcolormesh(ends, [row - 0.5, row + 0.5], scores[own][None], norm=norm, cmap="viridis_r")
    extend = "max" if known.max() > norm.vmax else "neither"
    ax.figure.colorbar(cells, ax=ax, label=SCORES.get(selection.by, selection.by), extend=extend)
    first, second = selection.best
    (star,) = ax.plot(first, np.searchsorted(rows, second), "*", color="white", mec="black", markersize=14)
    star.set_clip_on(False)
    legend(ax, [(star, f"{verdict}: {selection.chosen}")], loc="lower left", bbox_to_anchor=(0, 1))
    ax.set_yticks(range(len(rows)), [f"{value:.3g}" for value in rows])
    ax.set(xlabel=selection.over[0], ylabel=selection.over[1])
    return ax


def _ends(centres: Array) -> Array:
    """Of cells that meet halfway between their centres."""
    halves = np.diff(centres) / 2 if len(centres) > 1 else np.abs(centres) / 20 + (centres == 0)
    return np.concatenate([centres[:1] - halves[0], centres[:-1] + halves, centres[-1:] + halves[-1]])
