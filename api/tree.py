"""The blocks of a single-linkage reduction at every level of the penalty."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from cse.data.naming import Names
from cse.errors import InputError, suggestion
from cse.executors.adapters import with_executor
from cse.options import require_count
from cse.partial_request import partial_request
from cse.runtime.core.arrays import Array
from cse.runtime.core.program import CompiledProgram
from cse.runtime.native.union_find import connected, kruskal
from cse.runtime.parallel.interrupts import plain_interrupts
from cse.runtime.reductions.linkage import SingleLinkage
from cse.runtime.reductions.links import LevelRange, LinkGraph
from cse.runtime.reductions.tree import spanning_tree
from cse.store import Versioned

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class Tree(Versioned):
    """The maximum spanning tree of link strengths. `knots` are its p - 1 strengths, in descending order."""

    def __init__(self, first: Array, second: Array, knots: Array, levels: LevelRange, names: Names) -> None:
        self._first, self._second, self._range = first, second, (levels.lowest, levels.highest)
        self.knots, self.over, self.names = knots, levels.name, names

    def edges(self) -> pd.DataFrame:
        """A row of source, target and weight (the strength) for each edge, strongest first."""
        import pandas as pd

        names = pd.Index(self.names or range(len(self.knots) + 1), tupleize_cols=False)
        return pd.DataFrame(
            {"source": names[self._first], "target": names[self._second], "weight": self.knots}
        )

    def labels(self, lam: float) -> Array:
        """The block of each variable at this level, as `reduce` numbers them."""
        lowest, highest = self._range
        if not (isinstance(lam, Real) and lowest <= lam <= highest):
            raise InputError(
                f"{self.over} must be a number from {lowest:g} to {highest:g}, but it is {lam!r}"
            )
        linked = (self.knots > lam) | (self.knots == np.inf)
        return connected(len(self.knots) + 1, self._first[linked], self._second[linked])

    def lam_for(self, max_block: int) -> float:
        """The smallest level at which no block has more than `max_block` variables."""
        require_count("max_block", max_block, 1)
        too_large = self.linkage[:, 3] > max_block
        level = float(self.knots[too_large].max(initial=self._range[0]))
        if level == np.inf:
            size = int(self.linkage[self.knots == np.inf, 3].max())
            raise InputError(
                f"no {self.over} gives blocks of {max_block}: {size} variables always stay linked"
            )
        return level

    @cached_property
    def linkage(self) -> Array:
        """SciPy's linkage matrix. The height of row k is the top finite knot minus `knots[k]`."""
        size = len(self.knots) + 1
        top = self.knots[self.knots < np.inf].max(initial=self._range[0])
        rows, clusters = np.empty((size - 1, 4)), list(range(size))
        for k, root, other, count in kruskal(size, self._first, self._second)[0].tolist():
            rows[k] = *sorted((clusters[root], clusters[other])), max(top - self.knots[k], 0.0), count
            clusters[root] = size + k
        return rows

    @cached_property
    def order(self) -> Array:
        """The leaves from left to right. In this order every block, at every level, is contiguous."""
        from scipy.cluster.hierarchy import leaves_list

        return leaves_list(self.linkage).astype(np.int64) if len(self.knots) else np.zeros(1, np.int64)

    def plot(self, ax: Axes | None = None, lam: float | None = None) -> Axes:
        """Draw the dendrogram, and colour the blocks at `lam` if it is given. Returns the axes."""
        from cse.plots import dendrogram

        return dendrogram(self, ax=ax, lam=lam)

    def __repr__(self) -> str:
        span = f", knots from {self.knots[0]:.4g} to {self.knots[-1]:.4g}" if len(self.knots) else ""
        return f"<Tree over {self.over}: {len(self.knots) + 1:,} variables{span}>"


def grow(program: CompiledProgram, x: Any, over: str | None, arguments: Mapping[str, Any]) -> Tree:
    reducer, arguments = program.reducer, dict(arguments)
    if not isinstance(reducer, SingleLinkage):
        raise InputError(
            f"a tree needs a reduction to blocks of variables, but that of '{program.name}' is {reducer.kind}"
        )
    executor, over = arguments.pop("executor", None), _varied(program, over)
    if arguments.get(over) is not None:
        raise InputError(f"the tree covers every {over}, so leave it out, or vary another with over=")
    growth, its_set = program.levels[over].growth, f"the set of '{program.name}'"
    if growth == "unknown":
        raise InputError(
            f"{its_set} does not grow with {over}, as far as can be proved, so its blocks form no tree. "
            "If it does, declare the signs of its parameters."
        )
    with plain_interrupts():
        request = partial_request(program, x, arguments, varied=over)
        problem = with_executor(request.problem, executor)
        levels = LevelRange.of(program, over, problem.params)
        edges = spanning_tree(LinkGraph(reducer, problem.x, levels), problem.job)
        tree = Tree(*edges, levels, request.axes[-1])
    for level in _checkpoints(tree.knots, levels) if growth == "declared" else ():
        if not np.array_equal(
            tree.labels(level), reducer.reduce(problem.with_values(**{over: level})).labels
        ):
            raise InputError(f"{its_set} does not grow with {over}, so its blocks form no tree")
    return tree


def _varied(program: CompiledProgram, over: str | None) -> str:
    if not program.levels:
        raise InputError(f"the set of '{program.name}' has no real parameter for a tree to vary")
    if over is not None and over not in program.levels:
        raise InputError(f"{over!r} is not a level of the set. {suggestion(str(over), program.levels)}")
    return over or next(iter(program.levels))


def _checkpoints(knots: Array, levels: LevelRange) -> list[float]:
    """Where a registered set would show that it shrinks: between the middle knots, and far above."""
    distinct = np.unique([levels.lowest, *knots[knots < np.inf]])
    # Knots that differ only by rounding have no level safely between them.
    wide = np.flatnonzero(np.diff(distinct) > 1e-9 * np.abs(distinct[1:]))
    middle = distinct[wide[len(wide) // 2] if len(wide) else 0 :][:2].mean()
    return [float(min(level, levels.highest)) for level in (middle, 1e6 * (abs(distinct[-1]) + 1))]
