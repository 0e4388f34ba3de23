"""The pairs of rows that a penalty joins."""

import weakref
from functools import cached_property
from itertools import pairwise

import numpy as np
import scipy.sparse

from cse.runtime.core.arrays import Array, Values
from cse.runtime.core.layout import Layout
from cse.runtime.core.memory import require_room

# Components with fewer rows are solved together.
LEAST_ROWS = 256
# By the id of a graph, while it lives: sparse matrices cannot be keys.
_cache: dict[int, "Edges"] = {}


class Edges(Layout):
    """The pairs i < j of a graph. Solvers see the rows in `order`, and each edge as `ends` there.

    `components` cuts the rows and the edges into ranges that are not connected to each other.
    """

    # The sets that fusion tries. It finds them once for a whole path.
    candidates: tuple[Array, ...] | None = None

    def __init__(self, graph: scipy.sparse.csr_array) -> None:
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        # Neighbours should share cache lines, and consecutive edges should not wait for each other's rows.
        size = graph.shape[0]
        self.order = reverse_cuthill_mckee(graph, symmetric_mode=True).astype(np.int64)
        upper = scipy.sparse.triu(graph[self.order][:, self.order], 1, format="csr")
        heads = np.repeat(np.arange(size), np.diff(upper.indptr))
        cuts = _cuts(size, heads, upper.indices)
        groups = (heads >> 5) + np.searchsorted(cuts, heads, side="right")
        sequence = np.argsort(groups * size + np.arange(upper.nnz) - upper.indptr[heads], kind="stable")
        self.ends = np.column_stack([heads[sequence], upper.indices[sequence]]).astype(np.uint32)
        self.components = [(slice(a, b), slice(upper.indptr[a], upper.indptr[b])) for a, b in pairwise(cuts)]
        self.space, self.size = graph.shape, upper.nnz
        self.weights, self.identity = upper.data[sequence], id(graph)

    @cached_property
    def index(self) -> tuple[Array, ...]:
        return tuple(np.sort(self.order[self.ends], axis=1).T)

    @cached_property
    def rank(self) -> Array:
        """Where each row stands in `order`."""
        return np.argsort(self.order)

    def read(self, parameter: Values, axes: str) -> Values:
        return self.weights if id(parameter) == self.identity else super().read(parameter, axes)


def _cuts(size: int, heads: Array, tails: Array) -> list[int]:
    """Positions that no edge crosses, at least LEAST_ROWS apart, from 0 to `size`."""
    crossing = np.cumsum(np.bincount(heads, minlength=size) - np.bincount(tails, minlength=size))
    free, cuts = np.flatnonzero(crossing == 0) + 1, [0]
    while cuts[-1] < size:
        cuts.append(int(free[np.searchsorted(free, min(cuts[-1] + LEAST_ROWS, size))]))
    return cuts


def edges_of(layout: Layout, graph: Values) -> Edges:
    """A number stands for the complete graph. A graph's edges are kept for the next step of a path."""
    size, width = layout.space[0], layout.size // layout.space[0]
    if not scipy.sparse.issparse(graph):
        require_room(8 + 2 * width, size * size, f"joining all pairs of {size:,} rows")
        return Edges(scipy.sparse.csr_array(np.ones((size, size))))
    if id(graph) not in _cache:
        require_room(8 + 2 * width, graph.nnz, f"a graph with {graph.nnz // 2:,} edges")
        _cache[id(graph)] = Edges(graph)
        weakref.finalize(graph, _cache.pop, id(graph), None)
    return _cache[id(graph)]
