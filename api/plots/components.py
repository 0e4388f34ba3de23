"""The loadings of sparse components."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cse.errors import InputError
from cse.fit import unshadowed
from cse.options import require_count
from cse.plots.canvas import name_ticks
from cse.plots.matrices import heatmap

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def loadings(fit: Any, ax: Axes | None = None, *, most: int = 60) -> Axes:
    """A column for each component, and a row for each of the `most` variables that load most. 0 is white."""
    if not (fit := unshadowed(fit)).output.program.has_components:
        raise InputError("this fit has no components; draw its network or its matrix")
    require_count("most", most, 1)
    values, sizes = fit.factors.right, fit.factors.sizes
    if not fit.rank:
        raise InputError("theta is 0, so there are no loadings to draw; use a smaller penalty")
    peaks, homes = np.abs(values).max(axis=1), np.abs(values).argmax(axis=1)
    used = np.argsort(-peaks, kind="stable")[: np.count_nonzero(peaks)]
    shown = used[:most][np.argsort(homes[used[:most]], kind="stable")]
    ax = heatmap(values[shown], ax=ax)
    name_ticks(ax.yaxis, [fit.names[k] if fit.names else k for k in shown])
    name_ticks(ax.xaxis, [f"{k}\n{size:.3g}" for k, size in enumerate(sizes)])
    is_symmetric = fit.output.program.signature.input.is_symmetric
    ax.set(aspect="auto", xlabel="component, and its " + ("variance" if is_symmetric else "singular value"))
    title = f"loadings: {len(used):,} of {len(values):,} variables are used"
    ax.set_title(title + f"; the largest {most:,}" * (len(used) > most), fontsize=10)
    return ax
