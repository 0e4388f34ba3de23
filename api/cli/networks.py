"""The tables of nodes and of resamples that --out writes, and the groups of --groups."""

import os
import warnings
from typing import TYPE_CHECKING, Any

from cse.errors import DataWarning, Error, InputError, LimitError

if TYPE_CHECKING:
    import pandas as pd

    from cse.fit import Fit
    from cse.tuning.bootstrap import Bootstrap

# Past these sizes a column or a table would take seconds, which --out does not spend unasked.
WRITTEN_VISITS, WRITTEN_EDGES, WRITTEN_BLOCK = 5e7, 30_000, 3000**2
WRITTEN_DRAWS, WRITTEN_PAIRS, RESAMPLED_VISITS = 2_000_000, 100_000, 5e8
COMMUNITIES = "communities"


def groups_file(texts: list[str] | None) -> str | None:
    is_file = texts and len(texts) == 1 and texts != [COMMUNITIES]
    return os.path.expanduser(texts[0].removeprefix("@")) if texts and is_file else None


def read_groups(texts: list[str] | None) -> Any:
    """A file has a row for each variable's name and group. A header names no node, so does no harm."""
    from cse.data.files import read_table

    if (path := groups_file(texts)) is None:
        return COMMUNITIES if texts == [COMMUNITIES] else texts
    import pandas as pd

    table = pd.DataFrame(read_table(path, header=False, keep=(0, 1)))
    if table.shape[1] != 2:
        raise InputError(f"{path}: --groups needs two columns, the variable and its group")
    return table.set_index(table.columns[0]).iloc[:, 0]


def centrality_files(fit: "Fit", groups: Any) -> dict[str, "pd.DataFrame"]:
    output, network = fit.output, fit.output.network()
    has_paths = network.visits() <= WRITTEN_VISITS
    table = network.centrality(has_paths, groups)
    left_out = [] if has_paths else ["closeness", "betweenness"]
    if output.has_predictability:
        if output.largest_block <= WRITTEN_BLOCK:
            table["predictability"] = output.predictability().ravel()
        else:
            left_out.append("predictability")
    if len(network.weights) > WRITTEN_EDGES:
        left_out.append("community")
    else:
        try:
            table["community"] = network.communities().tolist() * len(network.layers())
        except Error as error:
            warnings.warn(f"centrality.csv has no column community: {error}", DataWarning, 2)
    _warn_of(left_out)
    return {"centrality.csv": table.reset_index()}


def bootstrap_files(result: "Bootstrap") -> dict[str, "pd.DataFrame"]:
    from cse.results.networks import edge_name

    files, left_out = {}, []
    if result.resamples * len(result.edges()) <= WRITTEN_DRAWS:
        names = [edge_name(*edge) if isinstance(edge, tuple) else edge for edge in result.draws]
        files["draws.csv"] = result.draws.set_axis(names, axis=1).reset_index(allow_duplicates=True)
    else:
        left_out.append("draws.csv")
    wanted = {"differences.csv": ["weight"]}
    if result.has_nodes:
        has_paths = result.visits() <= RESAMPLED_VISITS
        left_out += [] if has_paths else ["intervals for closeness and betweenness"]
        files["centrality_intervals.csv"] = table = result.centrality(has_paths)
        wanted["centrality_differences.csv"] = list(table["measure"].unique())
    for name, measures in wanted.items():
        try:
            files[name] = result.differences(measures, max_pairs=WRITTEN_PAIRS)
        except LimitError:
            left_out.append(name)
    _warn_of(left_out)
    return files


def _warn_of(left_out: list[str]) -> None:
    if left_out:
        message = (
            f"the fit is large, so --out leaves out {', '.join(left_out)}. Ask for what you need in Python"
        )
        warnings.warn(message, DataWarning, 3)
