"""What the command line prints and writes for programs that cluster rows."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cse.cli.reports import Report, path_summary, path_text
from cse.clusters.paths import ClusterPath
from cse.data.naming import listing
from cse.results.clusters import ClusterFit, clustering

SHOWN_LINES, SHOWN_NAMES = 10, 20


def report_path(path: ClusterPath, clusters: int | None, min_size: int | None, report: Report) -> None:
    """`clusters` asks for a cut."""
    cut = None if clusters is None else clustering(path.cut(clusters, min_size))
    summary, labels = _summary(path, cut), None if cut is None else cut.labels
    beside = cut.plot if cut and path.program.bicluster_graphs else partial(path.plot, labels=labels)
    report.deliver(
        summary,
        _text(path, summary),
        lambda: _tables(path, cut),
        lambda: [partial(path.dendrogram, cut=cut), beside],
        summary["status"] == "optimal" and not path.stop_reason,
    )


def _summary(path: ClusterPath, cut: ClusterFit | None) -> dict[str, Any]:
    summary = path_summary(path) | {"is_tree": path.is_tree, "splits": [vars(split) for split in path.splits]}
    if cut is not None:
        if summary["status"] == "optimal":
            summary["status"] = cut.status
        members: list[list[Any]] = [[] for _ in range(cut.n_clusters)]
        for name, label in zip(path.names, cut.labels):
            members[label].append(name)
        summary["cut"] = {
            "value": cut.params[path.over],
            "clusters": len(members),
            "objective": cut.objective,
            "gap": cut.gap,
            "joined": int(cut.joined.sum()),
            "members": members,
        }
    return summary


def _tables(path: ClusterPath, cut: ClusterFit | None) -> dict[str, pd.DataFrame | str]:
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
        tables |= cut.files()
    return tables


def _text(path: ClusterPath, summary: dict[str, Any]) -> str:
    lines = [path_text(path), "", "The path is a tree." if path.is_tree else "The path is not a tree:"]
    lines += [f"  {text}" for text in _first([str(split) for split in path.splits], SHOWN_LINES)]
    if cut := summary.get("cut"):
        joined = f", with {cut['joined']:,} of the rows joined to the nearest cluster" * bool(cut["joined"])
        lines.append(f"The cut at {path.over}={cut['value']:.6g}{joined}:")
        described = [
            f"{label} ({len(names)}): {listing(names, SHOWN_NAMES)}"
            for label, names in enumerate(cut["members"])
        ]
        lines += [f"  {text}" for text in _first(described, 3 * SHOWN_LINES)]
    return "\n".join(lines)


def _first(texts: list[str], most: int) -> list[str]:
    return texts if len(texts) <= most else [*texts[:most], f"and {len(texts) - most:,} more"]
