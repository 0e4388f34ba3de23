"""Pooling: under `permutations`, an order cone lets adjacent violators be averaged."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cse.runtime.core.arrays import Array, read_only
from cse.runtime.core.layout import Layout, whole
from cse.runtime.core.problem import Problem
from cse.runtime.core.solution import BlockSolution
from cse.runtime.inputs.stored import Input
from cse.runtime.native.jit import kernel
from cse.runtime.reductions.reduction import Reducer, Reduction


@dataclass(frozen=True)
class Pooler(Reducer):
    direction: int = 1

    def reduce(self, problem: Problem) -> Reduction:
        return Pooling(self.kind, problem.x, self.direction)


class Pooling(Reduction):
    """Qx is already in order, and so is its unpenalised solution: the cone has nothing left to do."""

    def __init__(self, kind: str, source: Input, direction: int) -> None:
        super().__init__(kind, source, whole(source.shape), None)
        self.direction = direction
        values = source.take(self.layout)
        means, sizes = np.empty(len(values)), np.empty(len(values), np.int64)
        count = _pool(read_only(values), float(direction), means, sizes)
        self.means, self.sizes = means[:count].copy(), sizes[:count].copy()

    @property
    def labels(self) -> Array:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def x(self) -> Array:
        return np.repeat(self.means, self.sizes)

    def take(self, layout: Layout) -> Array:
        return self.x

    def lift(self, part: BlockSolution) -> BlockSolution:
        # Sorting leaves A as it is and cannot lower <Qx, theta>; averaging cannot raise A.
        theta = part.theta
        starts = np.cumsum(self.sizes) - self.sizes
        levels = theta[starts]
        is_level = np.array_equal(np.minimum.reduceat(theta, starts), np.maximum.reduceat(theta, starts))
        if not (is_level and np.all(self.direction * np.diff(levels) >= 0)):
            ordered = np.sort(self.direction * theta)
            levels = self.direction * np.maximum.accumulate(np.add.reduceat(ordered, starts) / self.sizes)
            theta = levels.repeat(self.sizes)
        return replace(part, primal=theta, dual=self.residual)

    def residual(self) -> Array:
        return self.source.dense() - self.x


@kernel
def _pool(x: Array, direction: float, means: Array, sizes: Array) -> int:
    """Pool adjacent violators, and return the number of pools. SciPy's version takes up to twice as long."""
    count = 0
    for k in range(len(x)):
        total, size = x[k], 1
        while count and direction * means[count - 1] * size > direction * total * sizes[count - 1]:
            count -= 1
            total += means[count]
            size += sizes[count]
        means[count], sizes[count] = total, size  # totals, until the end
        count += 1
    for pool in range(count):
        means[pool] /= sizes[pool]
    return count
