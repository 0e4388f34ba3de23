"""One spanning tree that gives the blocks at many values of a parameter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from cse.runtime.arrays import Array
from cse.runtime.layout import Blocks
from cse.runtime.problem import Job
from cse.runtime.reductions.linkage import Rule
from cse.runtime.reductions.links import Levels
from cse.runtime.reductions.tree import spanning_tree
from cse.tree import Tree

# The growth of a set is tried on about this many rows.
TRIED_ROWS = 4


@dataclass(frozen=True)
class Screen:
    """A tree that gives the blocks at `values`, or with None at any. No tree says that none serves."""

    tree: Tree | None
    values: frozenset[float] | None = None

    def covers(self, value: float) -> bool:
        return self.values is None or value in self.values


def even_screen(rule: Rule, levels: Levels, job: Job) -> Screen:
    """For every value, where the set grows evenly."""
    return Screen(Tree(*spanning_tree(rule, levels, job), levels, None))


def stepped_screen(
    rule: Rule, levels: Levels, job: Job, values: Sequence[float], labels_at: Callable[[float], Array]
) -> Screen:
    """For these values alone. `labels_at` gives the blocks without a tree."""
    steps, top = np.unique(values), max(values)
    if not _is_nested(rule, levels, steps):
        return Screen(None)
    levels = replace(levels, lowest=float(steps[0]), steps=steps)
    tree = Tree(*spanning_tree(rule, levels, job), levels, None)
    # A cell that shrinks, on rows that were not tried, links at the top what the tree does not.
    if not np.array_equal(tree.labels(top), labels_at(top)):
        return Screen(None)
    return Screen(tree, frozenset(steps.tolist()))


@np.errstate(all="ignore")
def _is_nested(rule: Rule, levels: Levels, steps: Array) -> bool:
    """Whether, on a few rows of x, each of these rising levels keeps no more than the one before."""
    x, size = rule.source, rule.source.shape[-1]
    groups = np.arange(size) if rule.tied is None else rule.tied
    rows = np.flatnonzero(np.isin(groups, groups[:: max(size // TRIED_ROWS, 1)]))
    tile = Blocks.tile(x.shape, rows, np.arange(size))
    values, off_diagonal = x.take(tile), tile.by_diagonal(1, 0) == 1
    kept = (rule.keep(values, tile, levels.at(step)) & off_diagonal for step in steps)
    return not any((higher & ~lower).any() for lower, higher in pairwise(kept))
