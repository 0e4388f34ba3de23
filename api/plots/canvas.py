"""The one place where matplotlib is imported."""

from collections.abc import Sequence
from typing import Any

from cse.errors import Error

# More names than this do not fit along an axis.
MOST_NAMES = 120


def axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ImportError:
        raise Error("plots need matplotlib: pip install 'cse-lang[plot]'") from None
    return plt.subplots(layout="constrained")[1]


def name_ticks(axis: Any, names: Sequence[Any], rotation: float = 0) -> None:
    shown = names if len(names) <= MOST_NAMES else ()
    size = min(9.0, 360 / max(len(names), 1))
    axis.set_ticks(
        range(len(shown)), list(map(str, shown)), rotation=rotation, fontsize=size, parse_math=False
    )
    axis.set_tick_params(length=0)
