"""The tables of nodes and of resamples that --out writes, and the groups of --groups."""

import os
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from cse.errors import DataWarning, Error, InputError, LimitError

if TYPE_CHECKING:
    import pandas as pd

    from cse.fit import Fit
    from cse.runtime.core.signature import Signature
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


def check_groups(signature: "Signature", arguments: dict[str, Any], groups: Any, needs_all: bool) -> None:
    """Refuse groups that do not match the variables, before a long job starts."""
    import numpy as np

    from cse.data.reading import READING_OPTIONS, Reading
    from cse.data.tables import as_table
    from cse.labels import labelled_input
    from cse.request import data_options
    from cse.results.groups import node_groups

    given = arguments["data" if "data" in arguments else signature.design.name if signature.design else "x"]
    first = given[0] if isinstance(given, list) else given
    options = {name: arguments.get(name) for name in data_options(signature)} | {
        "offset": arguments.get("offset")
    }
    try:
        if "data" in arguments or signature.design:
            reading = Reading.of(**{name: options.get(name) for name in READING_OPTIONS})
            roles = (options.get(name) for name in ("classes", "sample_weight", "offset"))
            apart = (name for role in roles if isinstance(role, str | list) for name in np.atleast_1d(role))
            reading = replace(reading, exclude=(*reading.exclude, *apart), as_given=True)
            table = as_table(first, reading, ranked=True, rows_are_input=True)
            nodes = table.columns or range(table.values.shape[1])
        else:
            nodes = labelled_input(signature.input, given).axes[-1] or range(first.shape[-1])
    except Error:  # the fit says what is wrong with the data
        return
    node_groups(groups, nodes, blank=None if needs_all else "")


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
