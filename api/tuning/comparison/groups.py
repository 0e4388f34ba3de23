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
from cse.data.statistics import statistic_named
from cse.data.tables import Table
from cse.errors import InputError
from cse.request import data_options
from cse.runtime.core.signature import Signature
from cse.samples import warn_of

# Fewer rows can be dealt out in too few ways for any p to fall below 0.05.
LEAST_ROWS, LEAST_PAIRS = 4, 6


@dataclass(frozen=True)
class Groups:
    """If they are `paired`, the rows at one position belong together."""

    tables: Mapping[Hashable, Table]
    paired: bool

    @property
    def sizes(self) -> list[int]:
        return [len(table.values) for table in self.tables.values()]

    def pooled(self) -> Table:
        first, second = self.tables.values()
        return replace(first, values=np.vstack([first.values, second.values]), rows=None)


def take_groups(signature: Signature, arguments: dict[str, Any], paired: bool) -> Groups:
    """Move the data, and the options that say how to read it, out of `arguments`."""
    declared, options = signature.input, data_options(signature)
    data, classes = arguments.pop("data", None), arguments.pop("classes", None)
    if data is None:
        raise InputError("compare deals out rows anew, so it needs samples: pass data= (--data)")
    if classes is None and not isinstance(data, Mapping | list | tuple) and np.ndim(data) != 3:
        raise InputError(
            "compare needs two groups: name the column that tells them apart with classes= (--classes), "
            "or pass data= as a dict of two tables (--data twice)"
        )
    reading = Reading.of(**{name: arguments.pop(name, None) for name in READING_OPTIONS if name in options})
    statistic = arguments.get("statistic") or declared.statistic
    is_ranked = bool(statistic and not signature.design and statistic_named(statistic).is_ranked)
    names, tables = split_classes(data, classes, reading, spins=declared.of_spins, ranked=is_ranked)
    if len(names) != 2:
        found = listing([repr(name) for name in names])
        raise InputError(f"compare needs exactly two groups, but the data has {len(names)}: {found}")
    if paired:
        tables = _matched(names, *tables)
    if arguments.get("missing") == "complete":
        tables = _complete(tables, paired)
    groups, least = Groups(dict(zip(names, tables)), paired), LEAST_PAIRS if paired else LEAST_ROWS
    for name, size in zip(names, groups.sizes):
        if size < least:
            raise InputError(
                f"group {name!r} has too few usable rows for a permutation test: {size}, and it needs {least}"
            )
    return groups


def _matched(names: tuple[Hashable, ...], first: Table, second: Table) -> list[Table]:
    """By the names of the rows if the tables share any, and otherwise by position."""
    if len(first.values) != len(second.values):
        raise InputError(
            f"paired groups need a row each for every pair, but {names[0]!r} has {len(first.values):,} rows "
            f"and {names[1]!r} has {len(second.values):,}"
        )
    if first.rows is None or second.rows is None or first.rows == second.rows:
        return [first, second]
    positions = {row: k for k, row in enumerate(second.rows)}
    if positions.keys().isdisjoint(first.rows):
        return [first, second]
    for row, count in Counter(first.rows).items():
        if count > 1 or row not in positions:
            raise InputError(
                f"paired rows are matched by name, but the row {row!r} of {names[0]!r} has no single "
                f"partner in {names[1]!r}. To match them by position, drop the names of the rows"
            )
    return [first, second.take(np.array([positions[row] for row in first.rows]))]


def _complete(tables: list[Table], paired: bool) -> list[Table]:
    """Incomplete rows go first, so that every permutation has groups of the same sizes."""
    kept = [~np.isnan(table.values).any(axis=1) for table in tables]
    counted = kept[0] & kept[1] if paired else np.concatenate(kept)
    if not counted.all():
        units = "pairs" if paired else "rows"
        warn_of((f"Left out {np.sum(~counted)} of {len(counted)} {units} for their missing values.",), 5)
    return [table.subset(counted if paired else own) for table, own in zip(tables, kept)]
