"""Vectors beside their inputs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cse.errors import InputError
from cse.plots.canvas import POSITIVE, axes, legend, name_ticks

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
