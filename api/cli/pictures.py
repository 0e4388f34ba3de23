"""Pictures as files."""

import os
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cse.data.writing import replacing
from cse.errors import DataWarning, InputError
from cse.plots.canvas import matplotlib, several_axes
from cse.plots.components import loadings
from cse.request import DATA_OPTIONS
from cse.runtime.reductions.linkage import SingleLinkage

if TYPE_CHECKING:
    from cse.estimator import Estimator
    from cse.fit import Fit, Panel
    from cse.tree import Tree

FORMATS = ("png", "svg", "pdf")
PANEL_INCHES, DOTS_PER_INCH = (7.0, 6.0), 300


def check(file: str | os.PathLike[str], coming_folder: str | None = None) -> None:
    """Refuse a file that could not be written. `coming_folder` will have been made by then."""
    folder = Path(file).parent
    if Path(file).suffix[1:].lower() not in FORMATS:
        raise InputError(f"Cannot write {file}: the name of a picture ends in .{', .'.join(FORMATS)}.")
    if not os.path.isdir(folder) and os.path.abspath(folder) != os.path.abspath(coming_folder or "."):
        raise InputError(f"Cannot write {file}: there is no folder {folder}.")
    matplotlib("figure")


def fit_panels(
    estimator: "Estimator", arguments: Mapping[str, Any], fit: "Fit", picture: str
) -> list["Panel"]:
    """What draws one of the pictures of `--picture`, for each class. `arguments` gave the fit."""
    if picture == "loadings":
        return [partial(loadings, fit)]
    if picture == "dendrogram":
        tree = _tree(estimator, arguments, fit)
        return [partial(tree.plot, lam=fit.params[tree.over])]
    levels = list(estimator.program.levels.values())
    has_tree = (
        isinstance(estimator.program.reducer, SingleLinkage) and levels and levels[0].growth != "unknown"
    )
    return fit.panels(picture, lambda: _tree(estimator, arguments, fit).order if has_tree else None)


def _tree(estimator: "Estimator", arguments: Mapping[str, Any], fit: "Fit") -> "Tree":
    varied = list(estimator.program.levels)[:1]
    scalars = {name: value for name, value in fit.params.items() if isinstance(value, int | float)}
    wanted = {"x", *DATA_OPTIONS, *fit.params} - set(varied)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # the fit has given them
        return estimator.tree(
            **{name: value for name, value in {**arguments, **scalars}.items() if name in wanted}
        )


def save(panels: list["Panel"], file: str | os.PathLike[str]) -> None:
    """Write what each of `panels` draws when called with `ax=`."""
    check(file)
    pyplot = matplotlib("pyplot")
    pyplot.switch_backend("agg")  # no window opens
    # A picture on its own chooses the size of its figure.
    rooms = several_axes(None, len(panels), PANEL_INCHES) if len(panels) > 1 else [None]
    drawn = [draw(ax=ax) for draw, ax in zip(panels, rooms)]
    figure: Any = drawn[0].figure
    # Journals ask for TrueType fonts, and in an SVG file the text can then be edited.
    with replacing(file) as staged, pyplot.rc_context({"pdf.fonttype": 42, "svg.fonttype": "none"}):
        figure.savefig(staged, dpi=DOTS_PER_INCH)
    pyplot.close(figure)
