"""The two tables that are compared."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cse.data.classes import split_classes
from cse.data.naming import listing
from cse.data.reading import READING_OPTIONS, Reading
from cse.data.tables import Table
from cse.data.weights import Copies, are_counts
from cse.errors import InputError
from cse.request import data_options
from cse.runtime.core.arrays import Array
from cse.runtime.core.signature import Signature
from cse.samples import chosen_statistic, counting_tables, warn_of

# Fewer rows can be dealt out in too few ways for any p to fall below 0.05.
LEAST_ROWS, LEAST_PAIRS = 4, 6


@dataclass(frozen=True)
class Groups:
    """If they are `paired`, the rows at one position belong together."""

    tables: Mapping[Hashable, Table]
    paired: bool

    @property
    def sizes(self) -> list[int]:
        return list(map(_size, self.tables.values()))

    def pooled(self) -> Table:
        first, second = self.tables.values()
        is_weighted = first.weights is not None or second.weights is not None
        weights = np.concatenate([_weights(first), _weights(second)]) if is_weighted else None
        return replace(first, values=np.vstack([first.values, second.values]), rows=None, weights=weights)


def take_groups(signature: Signature, arguments: dict[str, Any], paired: bool) -> Groups:
    """Move the data, and the options that say how to read it, out of `arguments`."""
    declared, options = signature.input, data_options(signature)
    data, classes = arguments.pop("data", None), arguments.pop("classes", None)
    if data is None or declared.name in arguments:
        raise InputError("compare deals out rows anew, so it needs samples: pass data= (--data)")
    if classes is None and not isinstance(data, Mapping | list | tuple) and np.ndim(data) != 3:
        raise InputError(
            "compare needs two groups: name the column that tells them apart with classes= (--classes), "
            "or pass data= as a dict of two tables (--data twice)"
        )
    if classes is not None and isinstance(data, Mapping):
        raise InputError("give either one table with classes=, or a dict of two tables without it")
    reading = Reading.of(**{name: arguments.pop(name, None) for name in READING_OPTIONS if name in options})
    weights = arguments.pop("sample_weight", None) if "sample_weight" in options else None
    name = None if signature.design else arguments.get("statistic") or declared.statistic
    statistic = chosen_statistic(name or "rows", declared.kind, data)
    form = {"spins": declared.of_spins, "ranked": statistic.is_ranked}
    names, tables = split_classes(data, classes, reading, None, weights, **form)
    if len(names) != 2:
        found = listing([repr(name) for name in names])
        raise InputError(f"compare needs exactly two groups, but the data has {len(names)}: {found}")
    if paired:
        tables = _matched(names, *tables)
    tables, least = _usable(tables, paired, arguments.get("missing")), LEAST_PAIRS if paired else LEAST_ROWS
    are_copies = all(are_counts(table.weights) for table in tables)
    if paired and are_copies and not np.array_equal(_weights(tables[0]), _weights(tables[1])):
        raise InputError("whole weights count copies of a pair, so partners need the same sample_weight")
    for label, size in zip(names, map(_size, tables)):
        if size < least:
            raise InputError(
                f"group {label!r} has too few usable rows to compare: {size}, where it needs {least}"
            )
    if not signature.design:
        tables = counting_tables(
            names, tables, arguments.get("missing") == "pairwise" and statistic.is_of_pairs
        )
    if statistic.settle:  # or else a group might settle it otherwise than the permutations do
        arguments["statistic"] = statistic.settled_on(tables)
    return Groups(dict(zip(names, tables)), paired)


def _weights(table: Table) -> Array:
    return np.ones(len(table.values)) if table.weights is None else table.weights


def _size(table: Table) -> int:
    return Copies(len(table.values), table.weights).size


def _matched(names: tuple[Hashable, ...], first: Table, second: Table) -> list[Table]:
    """By the names of the rows if the tables share any, and otherwise by position."""
    if len(first.values) != len(second.values):
        raise InputError(
            f"paired groups need a row each for every pair, but {names[0]!r} has {len(first.values):,} rows "
            f"and {names[1]!r} has {len(second.values):,}"
        )
    own, other = (table.rows or tuple(range(len(table.values))) for table in (first, second))
    positions = {row: k for k, row in enumerate(other)}
    lone = [row for row, count in Counter(own).items() if count > 1 or row not in positions]
    if not lone:
        return [first, second.take(np.array([positions[row] for row in own]))]
    if first.rows and second.rows and own != other and not positions.keys().isdisjoint(own):
        raise InputError(
            f"paired rows are matched by name, but the row {lone[0]!r} of {names[0]!r} has no single "
            f"partner in {names[1]!r}. To match them by position, drop the names of the rows"
        )
    return [first, second]


def _usable(tables: list[Table], paired: bool, missing: Any) -> list[Table]:
    """Rows that do not count go first, so that every permutation has groups of the same sizes."""
    whole = [~np.isnan(table.values).any(axis=1) | (missing != "complete") for table in tables]
    counted = whole[0] & whole[1] if paired else np.concatenate(whole)
    if not counted.all():
        units = "pairs" if paired else "rows"
        warn_of((f"Left out {np.sum(~counted)} of {len(counted)} {units} for their missing values.",), 5)
    kept = [own & (_weights(table) > 0) for own, table in zip(whole, tables)]
    return [table.subset(kept[0] & kept[1] if paired else own) for table, own in zip(tables, kept)]
