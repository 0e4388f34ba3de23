"""What the commands that fit print and write."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import click

from cse.cli.terminal import echo

if TYPE_CHECKING:
    import pandas as pd

    from cse.fit import Fit, Panel
    from cse.tuning.paths import Path

STOPPED_EARLY = 3


@dataclass(frozen=True)
class Report:
    """Where a command's results go, and the files that it reads, which they must not replace."""

    out: str | None
    as_json: bool
    # Each file of --plot, and its --picture if one is named.
    plots: dict[str, str | None]
    inputs: list[str]
    # What --predict read.
    new_rows: Any = None
    # What --groups read.
    groups: Any = None
    # The label of each variable, if the data file has them.
    labels: dict[Any, str] | None = None
    # The options of a network's picture, but for its groups.
    style: dict[str, Any] = field(default_factory=dict)

    @property
    def drawing(self) -> dict[str, Any]:
        return self.style | ({} if self.groups is None else {"groups": self.groups})

    def check(self) -> None:
        """Refuse a place that could not be written, before a long job starts."""
        from cse.data.writing import check_folder

        if self.out is not None:
            check_folder(self.out)
        for file in self.plots:
            from cse.cli import pictures

            pictures.check(file, self.out, self.style.get("colours"))

    def deliver(
        self,
        summary: dict[str, Any],
        text: str,
        files: Callable[[], dict[str, "pd.DataFrame | str"]],
        panels: Callable[..., list["Panel"]],
        is_complete: bool,
        fitted: "Fit | Path | None" = None,
    ) -> None:
        """Write, draw, print and set the exit code. Printing is last, since the reader may have left."""
        from cse.data.writing import to_json, write_files

        predictions = {}
        if self.new_rows is not None:
            from cse.cli.predictions import prediction_table

            predictions["predictions.csv"] = table = prediction_table(fitted, self.new_rows)
            if self.out is None:
                summary = summary | {"predictions": table.to_dict("records")}
                text += f"\n\n{table.to_string(index=False)}"
        if self.out is not None:
            write_files(self.out, self._node_files(fitted) | files() | predictions, summary, self.inputs)
        try:
            for file, picture in self.plots.items():
                from cse.cli import pictures

                pictures.save(panels(picture) if picture else panels(), file)
        finally:
            echo(to_json(summary).rstrip() if self.as_json else text)
        if not is_complete:
            raise click.exceptions.Exit(STOPPED_EARLY)

    def _node_files(self, fitted: "Fit | Path | None") -> dict[str, "pd.DataFrame"]:
        from cse.cli.networks import centrality_files
        from cse.results.arrays import NetworkFit

        files = centrality_files(fitted, self.groups) if isinstance(fitted, NetworkFit) else {}
        if self.labels:
            import pandas as pd

            files["variable_labels.csv"] = pd.DataFrame(self.labels.items(), columns=["variable", "label"])
        return files


def path_summary(path: "Path") -> dict[str, Any]:
    return {
        "estimator": path.program.name,
        "over": path.over,
        "status": next((fit.status for fit in path if fit.status != "optimal"), "optimal"),
        "stop_reason": path.stop_reason,
        "fits": path.frame().to_dict("records"),
    }


def path_text(path: "Path") -> str:
    """A line for each fit."""
    formats = {path.over: "{:.6g}".format, "objective": "{:.11g}".format, "gap": "{:.2g}".format}
    text = path.frame().to_string(index=False, formatters=formats)
    return f"{text}\nThe path stopped early: {path.stop_reason}." if path.stop_reason else text


def aligned_lines(context: dict[str, Any]) -> str:
    """A line for each fact that has a value."""

    def text(value: Any) -> str:
        if isinstance(value, tuple):
            return ", ".join(map(text, value))
        return format(value, ".8g" if isinstance(value, float) else "")

    return "\n".join(f"{name:<12}{text(value)}" for name, value in context.items() if value is not None)
