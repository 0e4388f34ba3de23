"""What the command line prints and writes for programs that cluster rows."""

from functools import partial
from typing import Any

import click
import numpy as np
import pandas as pd

from cse.cli import pictures
from cse.cli.commands import STOPPED_EARLY
from cse.clusters.paths import ClusterPath, count_of, row_names
from cse.data.writing import to_json, write_files
from cse.fit import Fit

SHOWN_LINES, SHOWN_NAMES = 10, 20


def label_files(fit: Fit) -> dict[str, pd.DataFrame]:
    return {"labels.csv": pd.DataFrame({"name": list(row_names(fit)), "cluster": fit.labels})}


def report_path(
    path: ClusterPath, clusters: int | None, out: str | None, as_json: bool, plot: str | None
) -> None:
    """`clusters` asks for a cut, and `plot` names a file for the dendrogram and the centroid paths."""
    cut = None if clusters is None else path.cut(clusters)
    summary = _summary(path, cut)
    if out is not None:
        write_files(out, {**_tables(path, cut), "summary.json": summary})
    if plot is not None:
        labels = None if cut is None else cut.labels
        pictures._save([partial(draw, labels=labels) for draw in (path.dendrogram, path.plot)], plot)
    click.echo(to_json(summary).rstrip() if as_json else _text(path, summary))
    if path.stop_reason or summary["status"] != "optimal":
        raise click.exceptions.Exit(STOPPED_EARLY)


def _summary(path: ClusterPath, cut: Fit | None) -> dict[str, Any]:
    statuses = [fit.status for fit in [*path, cut] if fit is not None]
    summary = {
        "estimator": path.estimator.name,
        "over": path.over,
        "status": next((status for status in statuses if status != "optimal"), "optimal"),
        "stop_reason": path.stop_reason,
        "fits": path.frame().to_dict("records"),
        "is_tree": path.is_tree,
        "splits": [vars(split) for split in path.splits],
    }
    if cut is not None:
        members: list[list[Any]] = [[] for _ in range(count_of(cut))]
        for name, label in zip(path.names, cut.labels):
            members[label].append(name)
        reported = {name: getattr(cut, name) for name in ("objective", "gap")}
        summary["cut"] = {
            "value": cut.params[path.over],
            "clusters": len(members),
            **reported,
            "members": members,
        }
    return summary


def _tables(path: ClusterPath, cut: Fit | None) -> dict[str, pd.DataFrame]:
    columns = [f"{path.over}={value!r}" for value in path.values.tolist()]
    steps = pd.DataFrame(path.labels.T, columns=columns)
    steps.insert(0, "name", list(path.names))
    merges = pd.DataFrame(path.linkage, columns=["left", "right", "height", "size"])
    tables = {
        "path.csv": path.frame(),
        "path_labels.csv": steps,
        "linkage.csv": merges.astype(dict.fromkeys(["left", "right", "size"], np.int64)),
    }
    if cut is not None:
        tables |= {f"{name}.csv": cut.frame(name) for name in cut._tables()} | label_files(cut)
    return tables


def _text(path: ClusterPath, summary: dict[str, Any]) -> str:
    formats = {path.over: "{:.6g}".format, "objective": "{:.11g}".format, "gap": "{:.2g}".format}
    lines = [path.frame().to_string(index=False, formatters=formats), ""]
    if path.stop_reason:
        lines.append(f"The path stopped early: {path.stop_reason}.")
    lines.append("The path is a tree." if path.is_tree else "The path is not a tree:")
    lines += [f"  {text}" for text in _first([str(split) for split in path.splits], SHOWN_LINES)]
    if cut := summary.get("cut"):
        lines.append(f"The cut at {path.over}={cut['value']:.6g}:")
        described = [
            f"{label} ({len(names)}): {', '.join(_first(list(map(str, names)), SHOWN_NAMES))}"
            for label, names in enumerate(cut["members"])
        ]
        lines += [f"  {text}" for text in _first(described, 3 * SHOWN_LINES)]
    return "\n".join(lines)


def _first(texts: list[str], most: int) -> list[str]:
    return texts if len(texts) <= most else [*texts[:most], f"and {len(texts) - most:,} more"]
