"""The values that indices take, and the entries of arrays that they select."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from cse.compiler.conic.designs import with_design
from cse.compiler.conic.limits import BYTES_PER_INDEX_VALUE, reserve
from cse.compiler.conic.values import Value
from cse.dsl import program as ast
from cse.dsl.traversal import children, groups_along, own_entries, range_checks, varies, walk
from cse.errors import InputError


@dataclass(frozen=True, eq=False)
class IndexGrid:
    """A batch of index values. An expression on a grid has a first axis with one row for each.

    Each group index has one size throughout a grid, so arrays are never ragged. `parents` gives each
    row's place in the enclosing grid, `cut` whether parameters are cut to the block, and `known` the
    expressions already lowered.
    """

    parents: np.ndarray = field(default_factory=lambda: np.zeros(1, dtype=int))
    indices: Mapping[str, np.ndarray] = field(default_factory=dict)
    cut: bool = True
    known: dict[ast.Expr, Value] = field(default_factory=dict)
    in_condition: bool = False

    def __len__(self) -> int:
        return len(self.parents)

    def select(self, rows: np.ndarray, **more: np.ndarray) -> IndexGrid:
        indices = {name: values[rows] for name, values in self.indices.items()}
        return IndexGrid(self.parents[rows], indices | more, self.cut)

    def at(self, subscript: ast.Position) -> np.ndarray:
        start = np.zeros(len(self), dtype=int) if subscript.index is None else self.indices[subscript.index]
        return start + subscript.offset


class Indexer:
    """Sizes, parameters, the design and the block being solved.

    `rows` is the size that counts a design's rows. `weights` has a positive number for each, if they differ.
    """

    def __init__(
        self, program: ast.TypedProgram, params: Mapping[str, Any], members: np.ndarray | None
    ) -> None:
        self.params = with_design(program, params)
        self.design: Any = self.params.get("_design")
        self.rows = program.design.type.shape[0] if program.design else None
        self.weights: Any = self.design.weights if self.design else None
        self.members = members
        self.space = program.space
        self.response = program.input.space
        self.types = program.types
        self._groups: dict[tuple[str, bool], tuple[np.ndarray, np.ndarray, np.ndarray]] = {}

    def length(self, size: ast.Size) -> int:
        if size == self.rows and self.weights is not None:
            return len(self.weights)
        return size if isinstance(size, int) else int(self.params[size])

    def number(self, name: str, grid: IndexGrid) -> float:
        """A scalar parameter or a size. Outside conditions, rows count by their weights."""
        if name == self.rows:
            is_count = grid.in_condition or name in self.space.shape
            return self.length(name) if is_count else self.design.total_weight
        return self.params[name]

    def entry_weights(self, node: ast.Expr, grid: IndexGrid) -> np.ndarray | None:
        """How often each entry of `node` counts in a total, if it has an axis of weighted rows."""
        if self.weights is None or self.rows is None:
            return None
        axes = {self.rows: self.weights[None]}
        for group in groups_along(node, self.rows):
            axes[f"size({group.index})"] = self.weights[self._members(group, grid)]
        weights = None
        for axis, size in enumerate(node.shape):
            if size in axes:
                along = np.expand_dims(axes[size], [1 + k for k in range(len(node.shape)) if k != axis])
                weights = along if weights is None else weights * along
        return weights

    def index_weights(self, owner: ast.Sum, grid: IndexGrid) -> Iterator[np.ndarray]:
        """A factor for each index of `owner` that runs over weighted rows."""
        for index in owner.indices if self.weights is not None else ():
            if index.size == self.rows and not index.partition:
                yield self.weights[grid.indices[index.name]]

    def _type(self, array: ast.Expr) -> ast.Type:
        if isinstance(array, ast.Unknown):
            return self.response if array.name == "eta" else self.space
        if isinstance(array, ast.Given):
            return self.types[array.name]
        return ast.Type(("vector", "matrix", "stack")[len(array.shape) - 1], array.shape)

    def _block_on(self, array: ast.Type, axis: int) -> np.ndarray | None:
        """The block's members if this axis runs over the variables."""
        over_classes = array.kind == "stack" and axis == 0
        return self.members if array.shape[axis] == self.space.shape[-1] and not over_classes else None

    def groups(self, partition: str, cut: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The entries in order of their group, and each group's start and size."""
        if (partition, cut) not in self._groups:
            labels = np.asarray(self.params[partition])
            block = self._block_on(self.types[partition], 0) if cut else None
            entries = np.arange(len(labels)) if block is None else block
            sizes = np.bincount(labels[entries], minlength=labels.max() + 1)
            ordered = entries[np.argsort(labels[entries], kind="stable")]
            self._groups[partition, cut] = ordered, np.cumsum(sizes) - sizes, sizes
        return self._groups[partition, cut]

    def _members(self, subscript: ast.Members, grid: IndexGrid) -> np.ndarray:
        ordered, starts, sizes = self.groups(subscript.partition, grid.cut)
        group = grid.indices[subscript.index]
        return ordered[starts[group, None] + np.arange(sizes[group[0]])]

    def coordinates(self, entry: ast.Entry, grid: IndexGrid) -> tuple[np.ndarray, ...]:
        """One array of coordinates for each axis, in the entry's shape. Unknowns count within the block."""
        array = self._type(entry.array)
        rank = sum(not isinstance(subscript, ast.Position) for subscript in entry.subscripts)
        coordinates, opened = [], 0
        for axis, subscript in enumerate(entry.subscripts):
            block = self._block_on(array, axis) if grid.cut else None
            length = self.length(array.shape[axis])
            shape = [1] * (rank + 1)
            if isinstance(subscript, ast.Position):
                along = grid.at(subscript)
                if ((along < 0) | (along >= length)).any():
                    raise InputError(f"`{entry.span.text}` is out of range: that axis has {length} entries.")
            else:
                if isinstance(subscript, ast.Members):
                    along = self._members(subscript, grid)
                else:
                    along = (np.arange(length) if block is None else block)[None]
                opened += 1
                shape[opened] = along.shape[1]
            if block is not None and isinstance(entry.array, ast.Unknown):
                along = np.searchsorted(block, along)
            shape[0] = len(along)
            coordinates.append(along.reshape(shape))
        extent = np.broadcast_shapes((len(grid),) + (1,) * rank, *(along.shape for along in coordinates))
        reserve(BYTES_PER_INDEX_VALUE * np.prod(extent, dtype=float), f"the entries of `{entry.span.text}`")
        return tuple(np.broadcast_to(along, extent) for along in coordinates)

    def look_up(self, name: str, coordinates: tuple[np.ndarray, ...]) -> np.ndarray:
        array, shape = self.params[name], coordinates[0].shape
        if sparse.issparse(array):
            return np.asarray(array[tuple(along.ravel() for along in coordinates)], float).reshape(shape)
        if np.ndim(array) == 0:
            return np.broadcast_to(float(array), shape)
        return np.asarray(array)[coordinates].astype(float)

    def grids(self, owner: ast.Sum | ast.Constraint, outer: IndexGrid) -> Iterator[IndexGrid]:
        """The index values of `owner` that keep its subscripts in range, before its conditions."""
        grid = replace(outer, parents=np.arange(len(outer)), known={})
        pending = {index.name: index for index in owner.indices}
        if edges := self._edges(owner):
            first, second, graph = edges
            if second not in pending:
                first, second = second, first
            if first in pending:
                grid = self._extend(grid, pending.pop(first), owner)
            del pending[second]
            neighbours = graph[grid.indices[first]].tocoo()
            grid = grid.select(neighbours.row, **{second: neighbours.col.astype(int)})
        for index in pending.values():
            grid = self._extend(grid, index, owner)
        grid = grid.select(self._in_range(owner, grid))

        partitions = [(index.name, index.partition) for index in owner.indices if index.partition]
        if partitions and len(grid):
            sizes = np.column_stack(
                [
                    self.groups(partition, cut)[2][grid.indices[name]]
                    for name, partition in partitions
                    for cut in (grid.cut, False)
                ]
            )
            distinct, kinds = np.unique(sizes, axis=0, return_inverse=True)
            for kind in np.flatnonzero(distinct.all(axis=1)):
                yield grid.select(kinds.ravel() == kind)
        elif len(grid):
            yield grid

    def _extend(self, grid: IndexGrid, index: ast.Index, owner: ast.Node) -> IndexGrid:
        values = np.arange(self.length(index.size))
        in_block = [block - at.offset for at, block in self._in_blocks(walk(owner)) if at.index == index.name]
        if in_block:
            values = np.intersect1d(values, np.concatenate(in_block))
        reserve(BYTES_PER_INDEX_VALUE * len(grid) * len(values), f"the indices of `{owner.span.text}`")
        rows = np.repeat(np.arange(len(grid)), len(values))
        return grid.select(rows, **{index.name: np.tile(values, len(grid))})

    def _in_range(self, owner: ast.Sum | ast.Constraint, grid: IndexGrid) -> np.ndarray:
        inside = np.ones(len(grid), dtype=bool)
        for position, size in set(range_checks(owner)):
            along = grid.at(position)
            inside &= (along >= 0) & (along < self.length(size))
        for position, block in self._in_blocks(set(own_entries(*children(owner)))):
            inside &= np.isin(grid.at(position), block)
        return inside

    def _in_blocks(self, nodes: Iterable[ast.Node]) -> Iterator[tuple[ast.Position, np.ndarray]]:
        """The subscripts of the unknown that must point into the block, each with the block's members."""
        for entry in nodes:
            if isinstance(entry, ast.Entry) and isinstance(entry.array, ast.Unknown):
                for axis, subscript in enumerate(entry.subscripts):
                    block = self._block_on(self.space, axis)
                    if isinstance(subscript, ast.Position) and block is not None:
                        yield subscript, block

    def _edges(self, owner: ast.Sum | ast.Constraint) -> tuple[str, str, sparse.csr_array] | None:
        """Two indices and a graph, if `owner` concerns only the pairs that the graph joins."""
        if isinstance(owner, ast.Sum):
            candidates = [self._graph_factors([owner.body])]
        else:
            candidates = [self._graph_factors(list(filter(varies, (owner.left, owner.right))))]
        candidates += [
            self._graph_factors([condition.left])
            for condition in owner.conditions
            if condition.operator in (">", "!=")
            and isinstance(condition.right, ast.Number)
            and condition.right.value == 0
        ]
        owned = {index.name for index in owner.indices}
        for factors in candidates:
            pairs = {pair for pair, _ in factors}
            if len(pairs) == 1 and owned & (pair := pairs.pop()):
                first, second = sorted(pair)
                graphs = [sparse.csr_array(self.params[name] != 0) for _, name in factors]
                return first, second, sum(graphs[1:], graphs[0])
        return None

    def _graph_factors(self, terms: Sequence[ast.Expr]) -> list[tuple[frozenset[str], str]]:
        """Pairs of indices and their graphs, away from whose edges all `terms` are zero; else none."""
        found = []
        for term in terms:
            match term:
                case ast.Entry(ast.Given(name), (ast.Position(str(i), 0), ast.Position(str(j), 0))) if (
                    i != j and sparse.issparse(self.params[name]) and self.types[name].kind != "matrix"
                ):
                    factors = [(frozenset((i, j)), name)]
                case ast.Binary("*", left, right):
                    factors = self._graph_factors([left]) or self._graph_factors([right])
                case ast.Binary("+" | "-", left, right):
                    factors = self._graph_factors([left, right])
                case ast.Binary("^", inner, ast.Number(exponent)) if exponent > 0:
                    factors = self._graph_factors([inner])
                case (
                    ast.Negate(inner)
                    | ast.Binary("/", inner, _)
                    | ast.Call("abs" | "sqrt" | "norm" | "sum_squares", (inner, *_))
                    | ast.Sum(inner, ())
                ):
                    factors = self._graph_factors([inner])
                case _:
                    factors = []
            if not factors:
                return []
            found += factors
        return found
