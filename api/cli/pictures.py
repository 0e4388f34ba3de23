"""Pictures as files."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cse.data.writing import replacing
from cse.errors import DataWarning, InputError
from cse.request import DATA_OPTIONS
from cse.runtime.reductions.linkage import SingleLinkage

if TYPE_CHECKING:
    from cse.estimator import Estimator
    from cse.fit import Fit, Panel
    from cse.tree import Tree
    from cse.tuning.bootstrap import Bootstrap

FORMATS = ("png", "svg", "pdf")
PANEL_INCHES, DOTS_PER_INCH = (7.0, 6.0), 300


def check(file: str | os.PathLike[str], coming_folder: str | None = None, colours: Any = None) -> None:
    """Refuse a file that could not be written. `coming_folder` will have been made by then."""
    from cse.plots.canvas import edge_colours, matplotlib

    folder = Path(file).parent
    if Path(file).suffix[1:].lower() not in FORMATS:
        raise InputError(f"Cannot write {file}: the name of a picture ends in .{', .'.join(FORMATS)}.")
    if not os.path.isdir(folder) and os.path.abspath(folder) != os.path.abspath(coming_folder or "."):
        raise InputError(f"Cannot write {file}: there is no folder {folder}.")
    matplotlib("figure")
    edge_colours(colours)


@dataclass(frozen=True)
class Pictures:
    """What draws each choice of `--picture`. `arguments` gave the fit, and `style` is for its network."""

    estimator: "Estimator"
    arguments: Mapping[str, Any]
    fit: "Fit"
    style: Mapping[str, Any]

    def of_fit(self, picture: str = "network") -> list["Panel"]:
        from cse import plots
        from cse.results.arrays import NetworkFit

        fit, program = self.fit, self.estimator.program
        if picture == "loadings":
            return [partial(plots.loadings, fit)]
        if picture == "centrality":
            return [partial(plots.centrality, fit, **self._only("groups"))]
        if picture == "dendrogram" and program.result == "clusters":
            return [partial(self._over_level(self.estimator.path, "tol").dendrogram, cut=fit)]
        if picture == "dendrogram":
            tree = self._tree()
            return [partial(tree.plot, lam=fit.params[tree.over])]
        if picture == "network" and self.style:
            draw = fit.plot if isinstance(fit, NetworkFit) else partial(plots.network, fit)
            return [partial(draw, **self.style)]
        levels = list(program.levels.values())
        has_tree = isinstance(program.reducer, SingleLinkage) and levels and levels[0].growth != "unknown"
        panels = fit.panels(picture, lambda: self._tree().order if has_tree else None)
        if "colours" in self.style and not isinstance(fit, NetworkFit):
            raise InputError("--colours is for networks and their matrices")
        return [partial(draw, **self._only("colours")) for draw in panels]

    def of_selection(self, picture: str = "selection") -> list["Panel"]:
        return [self.fit.selection.plot] if picture == "selection" else self.of_fit(picture)

    def of_bootstrap(self, result: "Bootstrap", picture: str = "intervals") -> list["Panel"]:
        from cse import plots

        own: dict[str, Panel] = {
            "intervals": partial(plots.bootstrap, result, **self._only("colours")),
            "centrality": partial(plots.centrality, result),
            "case-dropping": partial(plots.case_dropping, result),
            "edge-differences": partial(plots.differences, result),
            "strength-differences": partial(plots.differences, result, measure="strength"),
        }
        return [own[picture]] if picture in own else self.of_fit(picture)

    def _only(self, name: str) -> dict[str, Any]:
        return {name: self.style[name]} if name in self.style else {}

    def _tree(self) -> "Tree":
        return self._over_level(self.estimator.tree)

    def _over_level(self, method: Callable[..., Any], *options: str) -> Any:
        """The estimator's `tree` or `path` for the data and the other parameters of the fit."""
        params, varied = self.fit.params, list(self.estimator.program.levels)[:1]
        scalars = {name: value for name, value in params.items() if isinstance(value, int | float)}
        wanted = {"x", *DATA_OPTIONS, *params, *options} - set(varied)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DataWarning)  # the fit has given them
            return method(
                **{name: value for name, value in {**self.arguments, **scalars}.items() if name in wanted}
            )


def save(panels: list["Panel"], file: str | os.PathLike[str]) -> None:
    """Write what each of `panels` draws when called with `ax=`."""
    from cse.plots.canvas import matplotlib, several_axes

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
