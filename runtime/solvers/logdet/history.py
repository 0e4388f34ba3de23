"""Warm starts for large blocks along a path. Blocks merge and split, so answers are matched by variable."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.core.problem import Job
from cse.runtime.native.jit import vector_kernel
from cse.runtime.solvers.logdet.form import Block
from cse.runtime.solvers.logdet.rows import Matrices

# A guess goes at most this many times as far as the last step of the path did.
LONGEST_REACH = 1.5
# After a step of this share of the value, a cold start is as quick.
LONGEST_STEP = 0.5
# Beyond this size, two more copies of W would be a burden on memory.
LARGEST_KEPT = 6000


class Solved(NamedTuple):
    """One block's answer: its variables, W in single precision, the regressions, and their relaxation."""

    variables: Array
    w: Array
    starts: Array
    counts: Array
    members: Array
    weights: Array
    relaxation: float


@dataclass(frozen=True)
class Share:
    """The variables that a block has in common with an earlier one: their places here, and there."""

    solved: Solved
    own: Array
    theirs: Array


@dataclass(frozen=True)
class Guess:
    """W on the line through the last two answers, `reach` steps on, with the last regressions."""

    newer: list[Share]
    older: list[Share]
    reach: float

    def write_rows(self, matrices: Matrices, top: int, bottom: int) -> None:
        for shares, weight in ((self.newer, 1.0), (self.older, -self.reach)):
            for each in shares:
                _move_toward(matrices[0], each.own, each.solved.w, each.theirs, weight, top, bottom)
        _clip(matrices, top, bottom)

    def regressions(self, size: int) -> tuple[Array, Array, Array, Array]:
        """`starts`, `counts`, `members` and `weights`."""
        (starts, counts), filled = np.zeros((2, size), np.int64), 0
        members, weights = [], []
        for each in self.newer:
            solved, places = each.solved, np.full(len(each.solved.variables), -1)
            places[each.theirs] = each.own
            renumbered = places[solved.members]
            is_kept, begins = renumbered >= 0, solved.starts[each.theirs]
            ends = np.concatenate([[0], is_kept.cumsum()])
            starts[each.own], filled = filled + ends[begins], filled + ends[-1]
            counts[each.own] = ends[begins + solved.counts[each.theirs]] - ends[begins]
            members.append(renumbered[is_kept])
            weights.append(solved.weights[is_kept])
        return starts, counts, np.concatenate(members), np.concatenate(weights)


class History:
    """What the large blocks of a path left at its last two values, as one block sees it."""

    def __init__(self, block: Block, job: Job) -> None:
        self.block, self.value = block, job.value
        memory = {} if job.memory is None or block.formulas or block.size > LARGEST_KEPT else job.memory
        self.steps: dict[float, dict[int, Solved]] = memory.setdefault(("large log-det", block.layer), {})
        # Blocks that run at once write only under the present value, and read only the others.
        earlier = [value for value in list(self.steps) if value != job.value]
        for value in earlier[:-2]:
            self.steps.pop(value, None)
        self.earlier, self.is_kept = earlier[-2:], memory is job.memory

    def guess(self) -> Guess | None:
        """None unless the last value is near, and most of the variables were in large blocks there."""
        if not self.earlier:
            return None
        before, last = self.earlier[0], self.earlier[-1]
        is_near = abs(self.value - last) < LONGEST_STEP * max(abs(self.value), abs(last))
        newer = self._shares(last) if is_near else []
        if 2 * sum(len(each.own) for each in newer) < self.block.size:
            return None
        reach = (self.value - last) / (last - before) if last != before else np.inf
        if not abs(reach) <= LONGEST_REACH:
            return Guess(newer, [], 0.0)
        return Guess(newer, self._shares(before), reach)

    def keep(self, solved: Solved) -> None:
        self.steps.setdefault(self.value, {})[int(solved.variables[0])] = solved

    def _shares(self, value: float) -> list[Share]:
        shares = [
            Share(solved, *np.intersect1d(self.block.layout.rows, solved.variables, True, True)[1:])
            for _, solved in sorted(self.steps.get(value, {}).items())
        ]
        return [each for each in shares if len(each.own)]


@vector_kernel
def _move_toward(
    w: Array, own: Array, other: Array, theirs: Array, weight: float, top: int, bottom: int
) -> None:
    """In these rows. Runs of variables that follow each other in both blocks are moved as slices."""
    runs, count, step = np.zeros(len(own) + 1, np.int64), 0, w.dtype.type(weight)
    for k in range(1, len(own) + 1):
        if k == len(own) or own[k] != own[k - 1] + 1 or theirs[k] != theirs[k - 1] + 1:
            runs[count + 1], count = k, count + 1
    for i in range(len(own)):
        j, row = np.uint64(own[i]), np.uint64(theirs[i])
        for run in range(count if top <= own[i] < bottom else 0):
            here, there = np.uint64(own[runs[run]]), np.uint64(theirs[runs[run]])
            for m in range(np.uint64(runs[run + 1] - runs[run])):
                w[j, here + m] += step * (other[row, there + m] - w[j, here + m])


@vector_kernel
def _clip(matrices: Matrices, top: int, bottom: int) -> None:
    w, s, low, high, factors = matrices
    for j in range(top, bottom):
        scaled, start, downs, ups = s[j], w[j], low[j % len(low)], high[j % len(low)]
        factor = s.dtype.type(factors[j])
        for k in range(len(factors)):
            start[k] = min(max(start[k], scaled[k] - factor * ups[k]), scaled[k] - factor * downs[k])
        w[j, j] = 1
