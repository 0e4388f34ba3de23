"""Axes, and the marks that pictures share. Call `axes` before importing anything from matplotlib."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cse.errors import Error

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# More names than this do not fit along an axis.
MOST_NAMES = 120
POSITIVE, NEGATIVE = "#c0392b", "#2b62b8"


def axes(ax: Axes | None) -> Axes:
    return matplotlib("pyplot").subplots(layout="constrained")[1] if ax is None else ax


def side_by_side(count: int) -> list[Axes]:
    figure = matplotlib("pyplot").figure(figsize=(5 * count, 4.8), layout="constrained")
    return [figure.add_subplot(1, count, place + 1) for place in range(count)]


def matplotlib(module: str) -> Any:
    try:
        return importlib.import_module(f"matplotlib.{module}")
    except ImportError:
        raise Error("plots need matplotlib: pip install 'cse-lang[plot]'") from None


def palette(count: int) -> list[Any]:
    """Colours light enough to write on."""
    maps = matplotlib("cm")
    if count <= maps.Set2.N:
        return list(maps.Set2.colors[:count])
    return [maps.tab20(2 * k % 20 + k // 10 % 2) for k in range(count)]


def legend(ax: Axes, keys: Sequence[tuple[Any, str]], **placing: Any) -> None:
    """The texts are set afterwards, since matplotlib hides labels that start with an underscore."""
    if keys:
        box = ax.legend([mark for mark, _ in keys], [" "] * len(keys), frameon=False, fontsize=8, **placing)
        for label, (_, text) in zip(box.get_texts(), keys):
            label.set(text=text, parse_math=False)


def name_ticks(axis: Any, names: Sequence[Any], rotation: float = 0) -> None:
    shown = names if len(names) <= MOST_NAMES else ()
    size = min(9.0, 360 / max(len(names), 1))
    axis.set_ticks(
        range(len(shown)), list(map(str, shown)), rotation=rotation, fontsize=size, parse_math=False
    )
    axis.set_tick_params(length=0)
