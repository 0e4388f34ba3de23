"""The groups of a network's nodes, in the forms that people write them."""

from collections.abc import Hashable, Mapping, Sequence
from numbers import Integral
from typing import Any

from cse.data.naming import label_text
from cse.errors import InputError


def node_groups(groups: Any, nodes: Sequence[Hashable], blank: Hashable = None) -> list[Hashable]:
    """The group of each node, from groups in order or by node, or from lists of members or their positions.

    Names that are not nodes are ignored, so one codebook serves any choice of columns.
    A missing value becomes `blank`, or without that is refused.
    """
    import pandas as pd
    from pandas.api.types import is_list_like

    if isinstance(groups, pd.DataFrame) and groups.shape[1] == 1:
        groups = groups.iloc[:, 0]
    if not is_list_like(groups) or isinstance(groups, pd.DataFrame | set | frozenset):
        raise InputError(
            f"groups must give each node's group, or each group's members, but is {groups!r:.60}"
        )
    is_named = isinstance(groups, Mapping) or (
        isinstance(groups, pd.Series) and not groups.index.equals(pd.RangeIndex(len(groups)))
    )
    pairs = list(groups.items() if is_named else enumerate(groups))
    # A tuple for each node is a label, as from two columns of a codebook.
    if len(pairs) == len(nodes) and (not is_named or pairs[0][0] in nodes):
        pairs = [(node, str(group) if isinstance(group, tuple) else group) for node, group in pairs]
    if pairs and all(is_list_like(members) for _, members in pairs):
        pairs = [(member, group) for group, members in pairs for member in members]
        if {label_text(member) for member, _ in pairs}.isdisjoint(map(label_text, nodes)):
            nodes = range(len(nodes)) if all(isinstance(member, Integral) for member, _ in pairs) else nodes
    elif any(is_list_like(group) for _, group in pairs):
        raise InputError(
            "groups mixes lists of members with single values; put every group's members in a list"
        )
    elif not is_named:
        if len(pairs) != len(nodes):
            raise InputError(f"groups has {len(pairs)} entries, but there are {len(nodes)} nodes")
        if len({*map(label_text, nodes)}) < len(nodes):
            nodes = range(len(nodes))
        pairs = [(node, group) for node, (_, group) in zip(nodes, pairs)]
    known: dict[str, Any] = {label_text(node): None for node in nodes}
    for node, group in pairs:
        group = blank if pd.isna(group) else group
        if (name := label_text(node)) in known and group is not None:
            if known[name] not in (None, group):
                raise InputError(f"groups puts {node!r} in both {known[name]!r} and {group!r}")
            known[name] = group
    if lacking := [name for name, group in known.items() if group is None]:
        raise InputError(
            f"groups gives no group to {lacking[0]!r} ({len(lacking)} of {len(nodes)} nodes lack one)"
        )
    return [known[label_text(node)] for node in nodes]
