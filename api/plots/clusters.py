"""Pictures of a path of clusterings."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.cluster.hierarchy import leaves_list

from cse.clusters import hierarchy
from cse.errors import InputError
from cse.plots.canvas import axes, legend, matplotlib, name_ticks
from cse.plots.captions import name_points
from cse.results.clusters import ClusterFit, clustering
from cse.runtime.core.arrays import Array
from cse.runtime.native.partitions import renumber

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from cse.clusters.paths import ClusterPath
    from cse.fit import Fit

MIXED, GREY, COLOURS = -1, "0.35", 9
# With more rows than this, names would hide the paths.
MOST_NAMED_POINTS = 60


def dendrogram(path: ClusterPath, ax: Axes | None = None, labels: Any = None, cut: Fit | None = None) -> Axes:
    """Heights are values of the penalty. Clusters that the path never joins are left apart."""
    linkage, size, values = path.linkage, len(path.names), path.values
    if cut is not None:
        if (
            not isinstance(cut, ClusterFit)
            or len(clustering(cut).labels) != size
            or path.over not in clustering(cut).params
        ):
            raise InputError("cut must be a fit to the rows of this path, such as path.cut(3)")
        cut = clustering(cut)
        # The cut may lie between the path's values, or beyond them.
        partitions = {step.value: clustering(step.fit).labels for step in path.points}
        partitions[cut.params[path.over]] = cut.fused_labels
        values = np.array(sorted(partitions))
        linkage = hierarchy.linkage(values.tolist(), [partitions[value] for value in values])
        labels = cut.labels if labels is None else labels
    groups = _groups(labels, size).tolist()
    ax = axes(ax)
    order = leaves_list(linkage) if size > 1 else np.zeros(1, int)
    last, positive = values.max(), values[values > 0]
    is_wide = len(positive) > 0 and last > 8 * positive.min()
    base = positive.min() / 1.5 if is_wide else 0.0
    top = 1.5 * last if is_wide else 1.1 * last or 1.0

    heights = [base] * size + np.maximum(linkage[:, 2], base).tolist()
    # The leftmost and rightmost branches of each node: simultaneous merges share one bar.
    spans = [(place, place) for place in np.argsort(order).astype(float).tolist()]
    strokes, tints = [], []
    for node, children in enumerate(linkage[:, :2].astype(int).tolist(), size):
        groups.append(groups[children[0]] if groups[children[0]] == groups[children[1]] else MIXED)
        ends = []
        for child in children:
            if child >= size and heights[child] == heights[node]:
                ends += spans[child]
                continue
            ends.append(sum(spans[child]) / 2)
            strokes.append([(ends[-1], heights[child]), (ends[-1], min(heights[node], top))])
            tints.append(groups[child])
        spans.append((min(ends), max(ends)))
        if heights[node] <= max(last, base):
            strokes.append([(min(ends), heights[node]), (max(ends), heights[node])])
            tints.append(groups[node])
    _draw(ax, strokes, np.array(tints, int), 1.0)
    ax.set(yscale="log" if is_wide else "linear", xlim=(-1, size), ylim=(base, top), ylabel=path.over)
    name_ticks(ax.xaxis, [path.names[row] for row in order], rotation=90)
    if is_wide:
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter(matplotlib("ticker").LogFormatter())
    if labels is not None:
        _colour_leaves(ax, np.array(groups)[order])
    if cut is not None:
        level = cut.params[path.over]
        keys = [
            (ax.axhline(level, color="0.1", linestyle="--", linewidth=1), f"cut: {path.over} = {level:.4g}")
        ]
        names, firsts, counts = np.unique(
            np.asarray(labels).astype(str), return_index=True, return_counts=True
        )
        for name, row, count in zip(names, firsts, counts) if len(names) <= COLOURS else ():
            patch = matplotlib("patches").Patch(color=_colours(np.array([groups[row]]))[0])
            keys.append((patch, f"{name} ({count:,})"))
        ax.tick_params(axis="x", labelsize=min(9, 270 / size))  # the legend takes some of the width
        legend(ax, keys, loc="upper left", bbox_to_anchor=(1, 1))
    if path.splits:
        ax.set_title("Not a tree: only the merges that last are shown", fontsize=10)
    return ax


def _colour_leaves(ax: Axes, groups: Array) -> None:
    """A band under the tree, which shows the cluster of rows too many to tell apart."""
    band = ax.inset_axes((0, -0.03, 1, 0.025))
    band.imshow(_colours(groups)[None], aspect="auto", interpolation="nearest")
    band.set_xlim(ax.get_xlim())
    band.set_axis_off()
    ax.tick_params(axis="x", pad=14)


def centroid_paths(path: ClusterPath, ax: Axes | None = None, labels: Any = None) -> Axes:
    """Each row's centroid as the penalty grows. More than two columns are shown by principal components."""
    size, program = len(path.names), path.program
    groups = _groups(labels, size)
    ax = axes(ax)
    stages = [(step.value, step.fit.labels, clustering(step.fit).cluster_centers) for step in path.points]
    if program.least_squares and not program.signature.mask:  # with no penalty, theta predicts x exactly
        (a, b), x = program.least_squares(path[0].output.params), path[0].output.solution.x.dense()
        stages.insert(0, (0.0, np.arange(size), (x.reshape(size, -1) - b) / a))
    first = stages[0][2][stages[0][1]]
    named = path[0].output.axes
    columns = (named[1:] and named[-1]) or [f"column {k}" for k in range(first.shape[1])]
    centre, directions, titles = np.zeros(first.shape[1]), np.eye(2), [*columns, path.over][:2]
    if first.shape[1] > 2:
        centre, titles = first.mean(axis=0), ["first principal component", "second principal component"]
        leading = np.linalg.svd(first - centre, full_matrices=False)[2][:2]
        directions = np.resize(leading, (2, first.shape[1]))

    def placed(value: float, centroids: Array) -> Array:
        if centroids.shape[1] == 1:
            return np.column_stack([centroids, np.full(len(centroids), value)])
        return (centroids - centre) @ directions.T

    points = placed(stages[0][0], first)
    before, earlier = np.arange(size), points
    strokes, tints = [], []
    for value, after, centroids in stages:
        later, together = placed(value, centroids), hierarchy.common_refinement(before, after)
        rows = renumber(together)[1]
        strokes.append(np.stack([earlier[before[rows]], later[after[rows]]], axis=1))
        is_mixed = np.bincount(together, groups != groups[rows][together]) > 0
        tints.append(np.where(is_mixed, MIXED, groups[rows]))
        before, earlier = after, later
    _draw(ax, np.concatenate(strokes), np.concatenate(tints), 0.9 if size < 1000 else 0.3)
    ax.scatter(*points.T, s=np.clip(2000 / size, 1, 16), c=_colours(groups), linewidths=0, zorder=3)
    ax.set_xlabel(str(titles[0]), parse_math=False)
    ax.set_ylabel(str(titles[1]), parse_math=False)
    if first.shape[1] > 1:
        ax.set_aspect("equal", adjustable="datalim")
    if size <= MOST_NAMED_POINTS and not isinstance(path.names, range):
        name_points(ax, path.names, points)
    return ax


def _groups(labels: Any, size: int) -> Array:
    if labels is None:
        return np.full(size, MIXED)
    if np.shape(labels) != (size,):
        raise InputError(
            f"labels must hold one label for each of {size} rows, but its shape is {np.shape(labels)}"
        )
    return renumber(np.asarray(labels).astype(str))[0]


def _colours(groups: Array) -> Array:
    bright = np.delete(matplotlib("cm").tab10(np.arange(10)), 7, axis=0)  # the eighth is grey
    return np.where(groups[:, None] == MIXED, matplotlib("colors").to_rgba(GREY), bright[groups % COLOURS])


def _draw(ax: Axes, strokes: Any, groups: Array, width: float) -> None:
    ax.add_collection(
        matplotlib("collections").LineCollection(strokes, colors=_colours(groups), linewidths=width)
    )
