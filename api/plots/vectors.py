"""Vectors beside their inputs, and the coefficients of a regression."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cse.errors import InputError
from cse.options import require_count
from cse.plots.canvas import NEGATIVE, POSITIVE, axes, legend, name_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from cse.fit import Fit


def vector(fit: Fit, ax: Axes | None = None) -> Axes:
    """Each entry of x as a ring, and of theta as a dot."""
    if fit.theta.ndim != 1:
        raise InputError("this fit is not a vector; draw its network or its matrix")
    ax, x, places = axes(ax), fit.output.solution.x.dense(), np.arange(len(fit.theta))
    ax.axhline(0, color="0.8", linewidth=0.8)
    ax.vlines(places, x, fit.theta, color="0.8", linewidth=0.8)
    (rings,) = ax.plot(places, x, "o", color="0.5", fillstyle="none", markersize=5)
    (dots,) = ax.plot(places, fit.theta, "o", color=POSITIVE, markersize=4)
    legend(ax, [(rings, "input"), (dots, "theta")])
    if names := fit.output.axes[0]:
        name_ticks(ax.xaxis, names, rotation=90)
    return ax


def coefficients(fit: Fit, ax: Axes | None = None, *, most: int = 40) -> Axes:
    """A bar for each of the `most` largest entries of theta, whose scale makes the columns comparable."""
    if not fit.output.program.signature.design:
        raise InputError("this fit is not a regression, so it has no coefficients")
    require_count("most", most, 1)
    coordinates, values = fit.output.triplets("theta")
    largest = np.argsort(-np.abs(values), kind="stable")[:most]
    shown = largest[np.argsort(values[largest], kind="stable")]
    names = [
        [labels[k] if labels else k for k in axis[shown]]
        for labels, axis in zip(fit.output.axes, coordinates)
    ]
    ax = axes(ax)
    ax.axvline(0, color="0.3", linewidth=0.6)
    ax.barh(range(len(shown)), values[shown], color=[POSITIVE if v > 0 else NEGATIVE for v in values[shown]])
    name_ticks(ax.yaxis, [": ".join(map(str, entry)) for entry in zip(*names)])
    is_standardised = fit.output.params._design.scale is not None
    ax.set(xlabel="coefficient" + " per standard deviation" * is_standardised, ylim=(-1, len(shown)))
    ax.spines[["top", "right"]].set_visible(False)
    if not 0 < len(values) <= most:
        ax.set_title(f"the largest {most:,} of {len(values):,}" if len(values) else "all are 0", fontsize=10)
    return ax
