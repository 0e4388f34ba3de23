"""Choosing the number of clusters by the gap statistic of Tibshirani, Walther and Hastie (2001)."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.cluster.vq import kmeans, vq

from cse.clusters.cuts import CutSearch
from cse.clusters.nearest import neighbours
from cse.errors import ConvergenceWarning, DataWarning, InputError
from cse.fit import Fit, warned
from cse.options import require_count, take_options
from cse.results.clusters import ClusterFit, clustering
from cse.runtime.core.arrays import SLACK, Array, largest
from cse.runtime.core.program import CompiledProgram
from cse.runtime.native.partitions import renumber
from cse.tuning.grids import grid_of
from cse.tuning.interruptible_loop import Walk
from cse.tuning.paths import warn_of_inexact
from cse.tuning.search import Selection
from cse.tuning.sweep_arguments import open_sweep

if TYPE_CHECKING:
    import pandas as pd

OPTIONS = ("min_size", "max_clusters", "references", "seed", "steps")
# A count that lasts for less than this share of the level is scored as one that is skipped.
RESOLUTION = 1e-2
# The shape of uniform noise is clear from so many rows.
MOST_REFERENCE_ROWS = 1000
# An outlier is so many times as far from the middle of its cluster as the median row.
FAR = 5


@dataclass(eq=False, repr=False, kw_only=True)
class ClusterSelection(Selection):
    """`values` are numbers of clusters, `levels` the penalty at each, and the scores are better if higher."""

    levels: Array
    min_size: int

    def frame(self) -> pd.DataFrame:
        table = super().frame().drop(columns="edges")
        table.insert(1, "level", self.levels)
        return table

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"min_size": self.min_size}


def select_clusters(
    program: CompiledProgram, x: Any, progress: bool, executor: Any, arguments: Mapping[str, Any]
) -> Fit:
    """The cut with the fewest clusters whose gap is within two standard errors of the greatest."""
    if program.result != "clusters":
        raise InputError(f"by=\"gap\" is for programs that fuse rows, which '{program.name}' does not")
    arguments = dict(arguments)
    given = take_options(program, arguments, OPTIONS)
    for name, value in given.items():
        require_count(name, value, {"references": 2, "seed": 0}.get(name, 1))
    sweep, values = open_sweep(program, x, arguments, (*OPTIONS, "by"), executor)
    search = CutSearch(sweep, resolution=RESOLUTION)
    rows = search.rows
    min_size = given.get("min_size", min(max(math.ceil(rows / 50), 2), rows))
    most = given.get("max_clusters", 20)
    if min_size > rows:
        raise InputError(f"{rows:,} rows cannot make a cluster of {min_size:,}")
    if values is not None or "steps" in given:
        grid = Walk(
            search.visit, sweep.in_order(grid_of(sweep, values, given.get("steps")).values).tolist(), None
        )
        grid.run()
        if grid.stop_reason == "interrupted":
            raise KeyboardInterrupt
    title = f"{program.name} by gap" if progress else None
    walk = Walk(lambda count: search.find(count, min_size), range(1, min(most, max(rows - 1, 1)) + 1), title)
    points = [point for point in walk.run(lambda found: found[-1] is None) if point]
    sweep.finish()
    if not points:
        raise InputError(f"no level has a cluster of {min_size:,} or more rows: lower min_size")

    cuts = [clustering(point.fit).keeping_largest(count) for count, point in enumerate(points, 1)]
    data = _filled(cuts[0].output.data.reshape(rows, -1))
    kept = ~_outliers(data, list(map(clustering, cuts)))
    partitions = [clustering(cut).labels[kept] for cut in cuts]
    gaps, errors = gap_statistic(data[kept], partitions, given.get("references", 20), given.get("seed", 0))
    best = int(np.argmax(gaps >= gaps.max() - 2 * errors[gaps.argmax()])) + 1
    reason = walk.stop_reason or ("max_clusters" if 1 < most == gaps.argmax() + 1 else None)
    counts, fit = np.arange(1, len(cuts) + 1), cuts[best - 1]
    fit.selection = ClusterSelection(
        *("gap", "n_clusters", counts, gaps, counts, best, reason, reason is None, rows, data.shape[1]),
        errors=errors,
        levels=np.array([point.value for point in points]),
        min_size=min_size,
    )
    warn_of_inexact([point.fit.status for point in search.points])
    if walk.stop:
        warnings.warn(f"n_clusters={best} is only the best so far: {walk.stop.cause}", ConvergenceWarning, 3)
    elif reason:
        warnings.warn(f"the gap is greatest at max_clusters={most}; more may be better", DataWarning, 3)
    return warned(fit)


def gap_statistic(rows: Array, partitions: list[Array], references: int, seed: int) -> tuple[Array, Array]:
    """The gaps of partitions into 1, 2, ... clusters, and their standard errors.

    Each reference is uniform in the box of the rows' principal components. k-means clusters it, starting
    from Ward's tree: that costs far less than a path, and leaves less scatter, so it errs towards
    fewer clusters.
    """
    if not (size := largest(centred := rows - rows.mean(axis=0))):
        return np.zeros(len(partitions)), np.zeros(len(partitions))
    left, lengths, _ = np.linalg.svd(centred / size, full_matrices=False)
    rows, random = left * lengths, np.random.default_rng(seed)
    expected = np.empty((references, len(partitions)))
    for logs in expected:
        noise = np.ptp(rows, axis=0) * random.random((min(len(rows), MOST_REFERENCE_ROWS), len(lengths)))
        tree = ward(noise)
        for place in range(len(logs)):
            labels = fcluster(tree, place + 1, "maxclust")
            if place:
                start = _centres(np.mean, noise, labels)[renumber(labels)[1]]
                labels = vq(noise, kmeans(noise, start, thresh=1e-3 * noise.std())[0])[0]
            logs[place] = _log_scatter(noise, labels)
    gaps = expected.mean(axis=0) - [_log_scatter(rows, labels) for labels in partitions]
    return gaps, expected.std(axis=0) * math.sqrt(1 + 1 / references)


def _centres(average: Callable[..., Array], rows: Array, labels: Array) -> Array:
    """For each row, the mean or median of its cluster."""
    names, places = np.unique(labels, return_inverse=True)
    return np.array([average(rows[labels == name], axis=0) for name in names])[places]


def _log_scatter(rows: Array, labels: Array) -> float:
    """Of the mean squared distance to the mean of a row's cluster. Scatter below rounding is all the same."""
    residuals = rows - _centres(np.mean, rows, labels)
    return math.log(max(np.sum(residuals**2) / len(rows), SLACK**2))


def _outliers(rows: Array, cuts: list[ClusterFit]) -> Array:
    """Rows that no cut puts near the middle of a cluster. A few would swamp the scatter of all the rest."""
    distances = [np.linalg.norm(rows - _centres(np.median, rows, cut.labels), axis=1) for cut in cuts]
    usual = _centres(np.median, distances[-1], cuts[-1].labels)
    return cuts[-1].joined & (np.min(distances, axis=0) > FAR * usual)


def _filled(rows: Array) -> Array:
    """A missing cell takes the mean of the row's neighbours, or else of the column."""
    if (seen := ~np.isnan(rows)).all():
        return rows
    graph, means = neighbours(rows) > 0, np.nanmean(rows, axis=0)
    shifts = (graph @ np.where(seen, rows - means, 0)) / np.maximum(graph @ seen.astype(float), 1)
    return np.where(seen, rows, means + shifts)
