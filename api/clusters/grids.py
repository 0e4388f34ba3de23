"""The range of a penalty from no fusion to full fusion, found by a few scouting fits."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np

from cse.clusters.labels import cluster_labels, is_fully_fused, penalty
from cse.errors import InputError
from cse.runtime.core.arrays import Array, largest
from cse.runtime.core.problem import Problem
from cse.runtime.core.program import CompiledProgram
from cse.runtime.reductions.links import LevelRange

STEPS, MOST_SCOUTS = 50, 80
# Scouts narrow the place of each change to this ratio, and that of the first and last to the next.
STRIDE, END_STRIDE = 4.0, 1.25
# The ends move out by this ratio, so that they do not hang on a fit's tolerance.
MARGIN = 1.05
# How far scouts go: below their first value by rounding, and above it past the faintest affinity.
DEEPEST, HIGHEST = 1e-16, 1e130


def automatic_grid(program: CompiledProgram, problem: Problem, over: str, steps: int | None = None) -> Array:
    """Rising geometric steps. A long stretch in which nothing merges counts as a short one."""
    scouts = Scouts(program, problem, over)
    scouts.find_ends()
    while len(scouts.counts) < MOST_SCOUTS and not scouts.is_late and (value := scouts.next_between()):
        scouts.visit(value)
    marks = sorted({value for change in scouts.changes() for value in change}) or [scouts.start]
    marks[0], marks[-1] = scouts.clipped(marks[0] / MARGIN), scouts.clipped(marks[-1] * MARGIN)
    logs = np.log(marks)
    lengths = np.append(0, np.minimum(np.diff(logs), math.log(STRIDE * MARGIN)).cumsum())
    places = np.linspace(0, lengths[-1], steps or max(STEPS, 2 * len(marks)))
    return np.unique(np.clip(np.exp(np.interp(places, lengths, logs)), marks[0], marks[-1]))


def first_guess(program: CompiledProgram, problem: Problem, over: str) -> float:
    """The value at which the penalty of x itself equals its spread."""
    x = problem.x.dense()
    seen = program.signature.observed_cells(problem.params, x.shape)
    centred = seen * (x - x.sum(axis=0) / np.maximum(seen.sum(axis=0), 1))
    size = largest(centred) or 1.0
    cost = penalty(program, problem.with_values(**{over: 1.0}).params, centred / size)
    return size * float(np.sum((centred / size) ** 2)) / cost if 0 < cost < math.inf else size


class Scouts:
    """The number of clusters at each value tried, with those of the columns if they have any."""

    def __init__(self, program: CompiledProgram, problem: Problem, over: str) -> None:
        self.program, self.over = program, over
        self.problem = replace(problem, job=replace(problem.job, memory={}))
        self.levels = LevelRange.of(program, over, problem.params)
        if self.levels.highest <= 0:
            raise InputError(f"an automatic grid needs positive values of {over}: list its values")
        self.axes = (0, 1) if program.bicluster_graphs else (0,)
        self.counts: dict[float, int] = {}
        self.fully_fused: set[float] = set()
        self.is_late = False
        self.start = self.clipped(first_guess(program, problem, over))

    def clipped(self, value: float) -> float:
        return min(max(value, self.levels.lowest), self.levels.highest)

    def visit(self, value: float) -> None:
        problem = self.problem.with_values(**{self.over: value})
        solution = self.program.solve(problem)
        self.is_late = solution.status == "time_limit"
        self.counts[value] = sum(
            int(cluster_labels(self.program, problem.params, solution, axis).max()) + 1 for axis in self.axes
        )
        if is_fully_fused(self.program, problem.params, solution):
            self.fully_fused.add(value)

    def find_ends(self) -> None:
        """Stride down and then up, lengthening the stride for as long as nothing changes."""
        distinct = sum(np.unique(self.problem.x.dense(), axis=axis).shape[axis] for axis in self.axes)
        self.visit(self.start)
        for direction in (-1, 1):
            value, stride = self.start, STRIDE
            while not (self.counts[value] >= distinct if direction < 0 else value in self.fully_fused):
                onward = min(max(value * stride**direction, self.start * DEEPEST), self.start * HIGHEST)
                if (onward := self.clipped(onward)) == value or self.is_late:
                    break
                self.visit(onward)
                stride = min(stride**2, HIGHEST) if self.counts[onward] == self.counts[value] else STRIDE
                value = onward

    def changes(self) -> list[tuple[float, float]]:
        return [(a, b) for a, b in pairwise(sorted(self.counts)) if self.counts[a] != self.counts[b]]

    def next_between(self) -> float | None:
        """The middle of the change that is least well placed, if any needs it."""
        changes = self.changes()
        excess = {
            (low, high): high / low / (END_STRIDE if place in (0, len(changes) - 1) else STRIDE)
            for place, (low, high) in enumerate(changes)
        }
        if max(excess.values(), default=0) <= 1 + 1e-9:
            return None
        return math.prod(map(math.sqrt, max(excess, key=excess.__getitem__)))
