"""Pictures as files."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cse import plots
from cse.data.writing import replacing
from cse.errors import InputError, suggestion
from cse.plots.canvas import matplotlib
from cse.request import DATA_OPTIONS

if TYPE_CHECKING:
    from cse.estimator import Estimator
    from cse.fit import Fit
    from cse.tree import Tree

PICTURES = ("network", "matrix", "dendrogram")
FORMATS = ("png", "svg", "pdf")
PANEL_INCHES, PANELS_ACROSS = (7.5, 6.0), 3


def check(file: str | os.PathLike[str]) -> None:
    """Refuse a file that could not be written, before a long job starts."""
    if Path(file).suffix[1:].lower() not in FORMATS:
        raise InputError(f"Cannot write {file}: the name of a picture ends in .{', .'.join(FORMATS)}.")
    if not Path(file).parent.is_dir():
        raise InputError(f"Cannot write {file}: there is no folder {Path(file).parent}.")
    matplotlib("figure")


def save(drawable: Any, file: str | os.PathLike[str]) -> None:
    """Write what `drawable.plot(ax=)` draws."""
    _save([drawable.plot], file)


def save_fit(
    estimator: "Estimator",
    arguments: Mapping[str, Any],
    fit: "Fit",
    picture: str,
    file: str | os.PathLike[str],
) -> None:
    """Write one of PICTURES, with a panel for each class. `arguments` are those that gave the fit."""
    if picture not in PICTURES:
        raise InputError(f"there is no picture {picture!r}. {suggestion(picture, PICTURES)}")
    check(file)
    traits = estimator.module.TRAITS
    if picture == "dendrogram":
        tree = _tree(estimator, arguments, fit)
        _save([partial(tree.plot, lam=fit.params[tree.over])], file)
    elif estimator.module.SIGNATURE.input.kind == "vector":
        _save([partial(plots.vector, fit)], file)
    else:
        draw = partial(plots.network, fit)
        if picture == "matrix":
            has_tree = traits["mask"] == "blocks" and traits["levels"]
            draw = partial(
                plots.matrix, fit, order=_tree(estimator, arguments, fit).order if has_tree else None
            )
        _save([partial(draw, of_class=name) for name in fit._network().classes] or [draw], file)


def _tree(estimator: "Estimator", arguments: Mapping[str, Any], fit: "Fit") -> "Tree":
    varied = estimator.module.TRAITS["levels"][:1]
    scalars = {name: value for name, value in fit.params.items() if isinstance(value, int | float)}
    wanted = {"x", *DATA_OPTIONS, *fit.params} - set(varied)
    return estimator.tree(
        **{name: value for name, value in {**arguments, **scalars}.items() if name in wanted}
    )


def _save(panels: list[Callable[..., Any]], file: str | os.PathLike[str]) -> None:
    check(file)
    across, down = min(len(panels), PANELS_ACROSS), -(-len(panels) // PANELS_ACROSS)
    inches = PANEL_INCHES[0] * across, PANEL_INCHES[1] * down
    figure = matplotlib("figure").Figure(inches, layout="constrained")
    for position, draw in enumerate(panels, 1):
        draw(ax=figure.add_subplot(down, across, position))
    with replacing(file) as staged:
        figure.savefig(staged, dpi=150)
