"""The table of a network's nodes that --out writes, and the groups of --groups."""

import os
import warnings
from typing import TYPE_CHECKING, Any

from cse.errors import DataWarning, Error, InputError

if TYPE_CHECKING:
    import pandas as pd

    from cse.fit import Fit

# Past these sizes a column would take more than a second or two, which --out does not spend unasked.
WRITTEN_VISITS, WRITTEN_EDGES, WRITTEN_BLOCK = 5e7, 30_000, 3000**2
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
    from cse.results.centrality import visits

    output, network = fit.output, fit.output.network()
    has_paths = sum(visits(each.links, len(each.nodes)) for each in network.layers()) <= WRITTEN_VISITS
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
    if left_out:
        message = f"centrality.csv leaves out {', '.join(left_out)}, since the network is large"
        warnings.warn(f"{message}. In Python, centrality() and communities() give them.", DataWarning, 2)
    return {"centrality.csv": table.reset_index()}
