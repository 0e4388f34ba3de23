"""What the commands that fit print and write."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from cse.cli.terminal import echo
from cse.errors import DataWarning, InputError

if TYPE_CHECKING:
    from cse.fit import Fit

STOPPED_EARLY = 3
# An output with more entries than this, under a tenth of them nonzero, is written as a list.
DENSE_ENTRIES = 5000**2


@dataclass(frozen=True)
class Report:
    """Where a command's results go, and the files that it reads, which they must not replace."""

    out: str | None
    as_json: bool
    plot: str | None
    inputs: list[str]

    def check(self) -> None:
        """Refuse a place that could not be written, before a long job starts."""
        from cse.data.writing import check_folder

        if self.out is not None:
            check_folder(self.out)
        if self.plot is not None:
            from cse.cli import pictures

            pictures.check(self.plot, coming_folder=self.out)

    def deliver(
        self,
        summary: dict[str, Any],
        text: str,
        files: Callable[[], dict[str, Any]],
        panels: Callable[[], list[Callable[..., Any]]],
        is_complete: bool,
    ) -> None:
        """Write, draw, print and set the exit code. Printing is last, since the reader may have left."""
        from cse.data.writing import to_json, write_files

        if self.out is not None:
            write_files(self.out, files(), summary, self.inputs)
        try:
            if self.plot is not None:
                from cse.cli import pictures

                pictures.save(panels(), self.plot)
        finally:
            echo(to_json(summary).rstrip() if self.as_json else text)
        if not is_complete:
            raise click.exceptions.Exit(STOPPED_EARLY)


def _output_file(fit: "Fit", name: str) -> tuple[str, Any]:
    if fit._is_blockwise(name) and (size := math.prod(shape := fit._shape(name))) > DENSE_ENTRIES:
        import numpy as np

        from cse.tuning.edges import edge_table

        coordinates, values = fit._triplets(name)
        if 10 * len(values) < size:
            codes = np.ravel_multi_index(coordinates, shape)
            order = np.argsort(codes)
            return f"{name}_nonzeros.csv", edge_table(codes[order], shape, fit._axes, value=values[order])
    return f"{name}.csv", fit.frame(name)


def fit_files(fit: "Fit") -> dict[str, Any]:
    summary = fit.summary()
    files: dict[str, Any] = dict(_output_file(fit, name) for name in fit._tables())
    if "edges" in summary or "blocks" in summary:
        files["edges.csv"] = fit.edges()
        try:
            files["network.graphml"] = fit.graphml()
        except InputError as error:
            warnings.warn(f"network.graphml is not written: {error}", DataWarning, 2)
    if fit._program.result == "clusters":
        import pandas as pd

        from cse.clusters.paths import row_names

        files["labels.csv"] = pd.DataFrame({"name": list(row_names(fit)), "cluster": fit.labels})
    return files


def path_summary(path: Any) -> dict[str, Any]:
    return {
        "estimator": path.program.name,
        "over": path.over,
        "status": next((fit.status for fit in path if fit.status != "optimal"), "optimal"),
        "stop_reason": path.stop_reason,
        "fits": path.frame().to_dict("records"),
    }


def path_text(path: Any) -> str:
    """A line for each fit."""
    formats = {path.over: "{:.6g}".format, "objective": "{:.11g}".format, "gap": "{:.2g}".format}
    text = path.frame().to_string(index=False, formatters=formats)
    return f"{text}\nThe path stopped early: {path.stop_reason}." if path.stop_reason else text


def aligned_lines(context: dict[str, Any]) -> str:
    """A line for each fact that has a value."""
    texts = {
        name: format(value, ".8g") if isinstance(value, float) else value for name, value in context.items()
    }
    return "\n".join(f"{name:<12}{text}" for name, text in texts.items() if text is not None)
