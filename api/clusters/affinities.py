"""Affinities between all pairs of rows. Each function gives a dense symmetric matrix with a zero diagonal."""

from collections.abc import Set
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import cophenet, is_valid_linkage
from scipy.spatial.distance import pdist, squareform

from cse.clusters.nearest import FAINTEST, kernel, neighbours, points_of
from cse.errors import InputError
from cse.options import require_count
from cse.runtime.core.arrays import Array
from cse.runtime.core.memory import require_room
from cse.runtime.native.partitions import renumber

__all__ = ["from_tree", "gaussian", "neighbours", "unit"]


def gaussian(x: Any, scale: float | None = None) -> Array:
    """exp(-d^2 / (2 scale^2)). By default scale^2 is the mean of d^2 over all pairs."""
    if scale is not None and not (isinstance(scale, Real) and 0 < scale < np.inf):
        raise InputError(f"scale must be a positive number, but it is {scale!r}")
    points = points_of(x)
    _require_room(len(points))
    squares = pdist(points / (scale or np.abs(points).max() or 1.0), "sqeuclidean")
    if scale is None and squares.any():
        squares /= squares.mean()
    return squareform(kernel(squares / 2))


def unit(n: int) -> Array:
    """1 between any two of `n` rows."""
    require_count("n, the number of rows,", n, 1)
    _require_room(n)
    return 1 - np.eye(n)


def from_tree(tree: Any, epsilon: float) -> Array:
    """Chi and Steinerberger's affinities: 1 inside the finest folders, times `epsilon` for each level up.

    `tree` is a list of nested partitions, each a label for every row or a list of folders of row numbers;
    the leaves and the root may be left out. Or it is a SciPy linkage, with a level for each distinct height.
    """
    if not (isinstance(epsilon, Real) and 0 < epsilon <= 1):
        raise InputError(f"epsilon must be above 0 and at most 1, but it is {epsilon!r}")
    is_linkage = isinstance(tree, np.ndarray) and tree.dtype.kind == "f" and tree.shape[1:] == (4,)
    levels = _levels_of_linkage(tree) if is_linkage else _levels_of_partitions(tree)
    weights = float(epsilon) ** levels
    if weights.min(initial=1) < FAINTEST:
        raise InputError(
            f"with {levels.max() + 1} levels, epsilon={epsilon:g} gives affinities below {FAINTEST:g}: "
            f"use fewer levels, or an epsilon above {FAINTEST ** (1 / levels.max()):.3g}"
        )
    return squareform(weights)


def _require_room(size: int) -> None:
    require_room(3, size * size, f"an affinity for each pair of {size:,} rows (cse.neighbours is sparse)")


def _levels_of_linkage(linkage: Array) -> Array:
    linkage = np.array(linkage, np.float64)
    if not is_valid_linkage(linkage) or np.isnan(linkage).any():
        raise InputError("the tree is not a valid SciPy linkage matrix")
    size = len(linkage) + 1
    _require_room(size)
    heights = np.concatenate([np.zeros(size), linkage[:, 2]])
    # Centroid linkage can put a folder above its parent.
    for node, children in enumerate(linkage[:, :2].astype(int), size):
        heights[node] = max(heights[node], *heights[children])
    linkage[:, 2] = np.unique(heights[size:], return_inverse=True)[1]
    return cophenet(linkage).astype(int)


def _levels_of_partitions(tree: Any) -> Array:
    """For each pair, how many partitions other than the leaves keep it apart."""
    if not np.iterable(tree) or isinstance(tree, str) or not (given := list(tree)):
        raise InputError("the tree must be a list of nested partitions, or a SciPy linkage matrix")
    partitions = [_labels(partition, level) for level, partition in enumerate(given)]
    size = len(partitions[0])
    _require_room(size)
    for level, labels in enumerate(partitions):
        if len(labels) != size:
            raise InputError(f"partition {level} has {len(labels)} rows, but partition 0 has {size}")
    order = sorted(range(len(partitions)), key=lambda level: -partitions[level].max())
    levels, before = np.zeros(size * (size - 1) // 2, int), order[0]
    for level in order:
        labels, finer = partitions[level], partitions[before]
        leader = np.unique(finer, return_index=True)[1][finer]
        for row in np.flatnonzero(labels != labels[leader])[:1]:
            raise InputError(
                f"the partitions are not nested: rows {leader[row]} and {row} share a folder "
                f"in partition {before}, but not in partition {level}"
            )
        if labels.max() < size - 1:
            levels += pdist(labels[:, None], "hamming") > 0
        before = level
    return levels


def _labels(partition: Any, level: int) -> Array:
    if not np.iterable(partition) or isinstance(partition, str) or not (items := list(partition)):
        raise InputError(f"partition {level} must be a label for each row, or a list of folders")
    are_folders = [isinstance(item, list | tuple | range | Set | np.ndarray) for item in items]
    if not any(are_folders):
        return renumber(np.array(items).astype(str))[0]
    rows: list[Any] = [row for folder in items for row in folder] if all(are_folders) else [None]
    if not rows or not all(isinstance(row, Integral) for row in rows) or sorted(rows) != [*range(len(rows))]:
        raise InputError(f"the folders of partition {level} must hold each row number once, counting from 0")
    return renumber(np.repeat(np.arange(len(items)), list(map(len, items)))[np.argsort(rows)])[0]
