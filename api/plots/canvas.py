"""Axes, and the marks that pictures share. Call `axes` before importing anything from matplotlib."""

from __future__ import annotations

import importlib
import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cse.errors import Error, InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from cse.runtime.core.arrays import Array

# More names than this do not fit along an axis.
MOST_NAMES, LONGEST_NAME, LONGEST_KEY = 120, 48, 72
POSITIVE, NEGATIVE = "#1f5fb4", "#cc2f27"
# The inches of each of several panels, and how many share a row.
PANEL, ACROSS = (4.8, 4.8), 3

# A mark in a legend, and its text.
Key = tuple[Any, str]


def axes(ax: Axes | None, inches: tuple[float, float] | None = None) -> Axes:
    return matplotlib("pyplot").subplots(figsize=inches, layout="constrained")[1] if ax is None else ax


def several_axes(
    ax: Axes | Sequence[Axes] | None, count: int, inches: tuple[float, float] = PANEL, across: int = ACROSS
) -> list[Axes]:
    """The axes given; or so many in the room of `ax`; or so many on a new figure, each of these inches."""
    if np.ndim(given := np.array(ax, object)):
        if given.size != count:
            raise InputError(f"this picture has {count} panels, but ax lists {given.size} axes")
        return list(given.flat)
    down = -(-count // across)
    across = -(-count // down)
    first = axes(given.item(), (inches[0] * across + 1, inches[1] * down))
    if count == 1:
        return [first]
    if (room := first.get_subplotspec()) is None:
        raise InputError(f"this picture has {count} panels, so ax must be a subplot or list {count} axes")
    grid = room.subgridspec(down, across)
    first.set_subplotspec(grid[0])
    return [first, *(first.figure.add_subplot(grid[k]) for k in range(1, count))]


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
    tab20 = [maps.tab20(2 * k % 20 + k // 10 % 2) for k in range(20)]
    return [*tab20, *maps.tab20b.colors, *["0.94"] * count][:count]


def edge_colours(colours: Sequence[Any] | None) -> Sequence[Any]:
    """The colours of what is positive and of what is negative."""
    if colours is None:
        return POSITIVE, NEGATIVE
    if (
        isinstance(colours, str)
        or len(colours) != 2
        or not all(map(matplotlib("colors").is_color_like, colours))
    ):
        raise InputError(
            f"colours needs two, for positive and negative, such as green and #aa3377, but it is {colours!r}"
        )
    return list(colours)


def chosen_measures(wanted: Sequence[str] | None, known: Sequence[str]) -> list[str]:
    chosen = list(known if wanted is None else [wanted] if isinstance(wanted, str) else wanted)
    if not chosen or not set(chosen) <= set(known):
        raise InputError(f"measures must be among {', '.join(known)}, but they are {chosen}")
    return chosen


def plain(texts: Iterable[Any]) -> dict[str, Any]:
    """The options under which matplotlib writes these texts as they are, in any script that has a font."""
    fonts = matplotlib("font_manager")
    families = list(fonts.FontProperties().get_family())
    missing = {
        ord(letter) for text in texts for letter in str(text) if letter.isprintable() and ord(letter) > 127
    }
    if missing:
        missing -= fonts.get_font(fonts.findfont(fonts.FontProperties())).get_charmap().keys()
    for font in sorted(fonts.fontManager.ttflist, key=lambda font: font.name) if missing else ():
        is_plain = font.style == "normal" and font.weight == 400 and not font.name.startswith("Last Resort")
        if missing and is_plain and (found := missing & fonts.get_font(font.fname).get_charmap().keys()):
            families.append(font.name)
            missing -= found
    return {"parse_math": False, "fontfamily": families}


def shortened(name: Any, longest: int = LONGEST_NAME) -> str:
    """A long name loses its middle, since names that are alike tend to differ at one end."""
    text, half = str(name), longest // 2
    return text if len(text) <= longest else f"{text[:half]}\N{HORIZONTAL ELLIPSIS}{text[1 - half :]}"


def wrapped(name: Any) -> str:
    return textwrap.fill(shortened(name), LONGEST_NAME // 2 + 4)


def say(ax: Axes, note: str, is_empty: bool = False) -> None:
    """A note under the axes, or in their middle if they hold nothing else."""
    place, size = ((0.5, 0.5), 11) if is_empty else ((0.5, 0), 8)
    ax.annotate(note, place, xycoords="axes fraction", ha="center", va="top", fontsize=size, color="0.35")


def legend(ax: Axes, keys: Sequence[Key], **placing: Any) -> None:
    """The texts are set afterwards, since matplotlib hides labels that start with an underscore."""
    if keys:
        marks, texts = zip(*keys)
        box, font = ax.legend(marks, [" "] * len(keys), frameon=False, fontsize=8, **placing), plain(texts)
        for label, text in zip(box.get_texts(), texts):
            label.set(text=shortened(text, LONGEST_KEY), **font)


def name_ticks(axis: Any, names: Sequence[Any], rotation: float = 0) -> None:
    shown = names if len(names) <= MOST_NAMES else ()
    size = min(9.0, 360 / max(len(names), 1))
    axis.set_ticks(
        range(len(shown)), list(map(shortened, shown)), rotation=rotation, fontsize=size, **plain(shown)
    )
    axis.set_tick_params(length=0)


def label_curves(ax: Axes, over: str, values: Array, measure: str) -> None:
    """For curves along the rising `values` of a parameter. A wide range gets a logarithmic axis."""
    if values[-1] > 10 * values[0] > 0:
        ax.set_xscale("log")
    ax.set(xlabel=over, ylabel=measure)
    ax.spines[["top", "right"]].set_visible(False)
