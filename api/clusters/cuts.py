"""Finding a level with a given number of clusters. A minimum size keeps outliers from counting as one."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cse.clusters.grids import DEEPEST, END_STRIDE, HIGHEST, STRIDE, first_guess
from cse.clusters.labels import is_fully_fused
from cse.errors import DataWarning, InputError
from cse.fit import Fit, warned
from cse.options import require_count
from cse.results.clusters import clustering
from cse.runtime.native.partitions import renumber
from cse.tuning.compact_solution import compacted
from cse.tuning.interruptible_loop import stops_as_errors
from cse.tuning.sweep import Sweep

# Merges this close together, relatively, count as simultaneous.
RESOLUTION = 1e-6


class PathPoint(NamedTuple):
    value: float
    clusters: int
    fit: Fit

    @classmethod
    def of(cls, value: float, fit: Fit) -> PathPoint:
        return cls(value, clustering(fit).n_clusters, fit)

    @property
    def is_fully_fused(self) -> bool:
        output = self.fit.output
        return self.value > 0 and is_fully_fused(output.program, output.params, output.solution)

    def large(self, min_size: int) -> int:
        """How many clusters have at least so many rows."""
        return int(np.count_nonzero(np.bincount(clustering(self.fit).labels) >= min_size))

    def most_large(self, min_size: int, until: PathPoint | None = None) -> int:
        """The most such clusters that merges can make, from here to the end or `until` a later point."""
        labels = clustering(self.fit).labels
        sizes = np.bincount(labels)
        into = clustering(until.fit).labels[renumber(labels)[1]] if until else np.zeros_like(sizes)
        return int((np.bincount(into, np.minimum(sizes, min_size)) // min_size).sum())


def between(low: PathPoint, high: PathPoint) -> float:
    return math.sqrt(low.value) * math.sqrt(high.value) or high.value / STRIDE


def require_level(sweep: Sweep) -> None:
    if sweep.over not in sweep.program.levels:
        raise InputError(f"{sweep.over} is not a level of the penalty, so a path over it traces no tree")


class CutSearch:
    """Goes down from full fusion, and fits only the levels that it needs. `known` ones are not fitted again.

    The number of large clusters rises as rows gather, and falls as clusters merge. The cut is on the falling
    side, where the fewest rows are left over.
    """

    def __init__(self, sweep: Sweep, known: Sequence[PathPoint] = (), resolution: float = RESOLUTION) -> None:
        require_level(sweep)
        self.sweep, self.resolution = sweep, resolution
        self.points: list[PathPoint] = []
        self._known = {point.value: point for point in known}
        self.scale = first_guess(sweep.program, sweep.problem_at(1.0), sweep.over)
        self.rows, self.lowest = sweep.request.problem.x.shape[0], max(sweep.levels.lowest, 0.0)
        self.highest = max(min(sweep.levels.highest, self.scale * HIGHEST), self.lowest)

    def visit(self, value: float) -> None:
        sweep, value = self.sweep, min(max(value, self.lowest), self.highest)
        if value not in self._known:
            fit = sweep.fit(value, compacted(sweep, value, sweep.solve(value)))
            self._known[value] = PathPoint.of(value, fit)
        self.points.append(self._known[value])
        self.points.sort(key=lambda point: point.value)

    def find(self, wanted: int, min_size: int) -> PathPoint | None:
        """A point with `wanted` large clusters, or more if the count skips it. None if it stays below."""
        points, stride = self.points, STRIDE
        if not points:
            self.visit(self.scale)
        while (top := points[-1]).most_large(min_size) >= wanted:
            if top.value >= self.highest or top.is_fully_fused:
                break
            self.visit(max(top.value * stride, self.scale))
            stride *= stride if points[-1].clusters == top.clusters else 1
        place, stride = len(points) - 1, STRIDE
        while (high := points[place]).large(min_size) < wanted:
            if place and self._may_hide(points[place - 1], high, wanted, min_size):
                self.visit(between(points[place - 1], high))
                place += 1
            elif place:
                place -= 1
            elif high.value > self.lowest and high.large(min_size):
                value = min(high.value / stride, self.scale)
                self.visit(value if value > self.scale * DEEPEST else 0.0)
                place, stride = 1, stride**2 if points[0].clusters == high.clusters else STRIDE
            else:
                return None
        first = place
        while first and points[first].large(min_size) == points[first - 1].large(min_size) == wanted:
            first -= 1
        return points[(first + place + 1) // 2]

    def found(self, wanted: int, min_size: int) -> PathPoint | None:
        """As `find`, but afresh, so that the level does not depend on a grid. A limit is an error.

        The known levels come second: one may lie in a stretch that is too short for the search to see.
        """
        with stops_as_errors():
            self.points = []
            if (point := self.find(wanted, min_size)) is None and len(self._known) > len(self.points):
                self.points = [self._known[value] for value in sorted(self._known)]
                return self.find(wanted, min_size)
            return point

    def _may_hide(self, low: PathPoint, high: PathPoint, wanted: int, min_size: int) -> bool:
        """Whether to look between two points, of which the higher has too few large clusters."""
        if low.large(min_size) == wanted or low.most_large(min_size, high) < wanted:
            return False
        ratio = 1 + self.resolution if low.large(min_size) > wanted else END_STRIDE
        return high.value > max(ratio * low.value, self.scale * DEEPEST)

    def cut(self, wanted: int, min_size: int) -> Fit:
        require_count("min_size", min_size, 1)
        over, rows = self.sweep.over, self.rows
        clusters = f"clusters of {min_size:,} or more rows"
        if wanted * min_size > rows:
            raise InputError(f"{rows:,} rows cannot make {wanted:,} {clusters}")
        if (point := self.found(wanted, min_size)) is None:
            most = max(each.large(min_size) for each in self.points)
            raise InputError(f"no level was found with {wanted} {clusters}, only {most}: lower min_size")
        if (count := point.large(min_size)) > wanted:
            cause = "never merge" if point is self.points[-1] else f"go to fewer than {wanted} at once"
            found = f"the {count} {clusters} at {over}={point.value:.6g} {cause}"
            warnings.warn(f"{found}, so all but the {wanted} largest join the nearest", DataWarning, 3)
        return warned(clustering(point.fit).keeping_largest(wanted))

    def exact_cut(self, wanted: int) -> Fit:
        """A fit with just so many clusters of any size, sought between and beyond the known levels."""
        self.points = points = [self._known[value] for value in sorted(self._known)]
        with stops_as_errors():
            point = self.find(wanted, 1)
        if point and point.clusters == wanted:
            return warned(point.fit)
        over, counts = self.sweep.over, [each.clusters for each in points]
        if point is None:
            cause = f"there are at most {max(counts)} clusters, even at {over}={points[0].value:g}"
        elif point is not points[-1]:
            after = next(each for each in points if each.value > point.value)
            cause = f"at {over}={after.value:.6g} it jumps from {point.clusters} to {after.clusters}"
        elif point.is_fully_fused:
            cause = f"the affinities leave {point.clusters} groups of rows with no link between them"
        else:
            cause = f"there are at least {min(counts)} clusters, up to {over}={point.value:g}"
        raise InputError(f"a count of {wanted} never occurs: {cause}")
