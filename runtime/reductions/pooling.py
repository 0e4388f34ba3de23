"""Pooling: under `permutations`, an order cone lets adjacent violators be averaged."""

from dataclasses import dataclass, replace

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.core.layout import Layout, whole
from cse.runtime.core.problem import Problem
from cse.runtime.core.solution import BlockSolution
from cse.runtime.inputs.stored import Input
from cse.runtime.reductions.reduction import Reducer, Reduction


@dataclass(frozen=True)
class Pooler(Reducer):
    direction: int = 1

    def reduce(self, problem: Problem) -> Reduction:
        return Pooling(self.kind, problem.x, self.direction)


class Pooling(Reduction):
    """Qx is already in order, and so is its unpenalised solution: the cone has nothing left to do."""

    def __init__(self, kind: str, source: Input, direction: int) -> None:
        from scipy.optimize import isotonic_regression  # slow to import

        super().__init__(kind, source, whole(source.shape), None)
        pooled = isotonic_regression(source.take(self.layout), increasing=direction > 0)
        self.x, self.direction = np.ascontiguousarray(pooled.x), direction
        self.starts = pooled.blocks[:-1].copy()  # the view would keep an array as long as x
        self.sizes = pooled.blocks[1:] - self.starts

    @property
    def labels(self) -> Array:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def take(self, layout: Layout) -> Array:
        return self.x

    def lift(self, block: BlockSolution) -> BlockSolution:
        # Sorting leaves A as it is and cannot lower <Qx, theta>; averaging cannot raise A.
        theta, starts = block.theta, self.starts
        levels = theta[starts]
        is_level = (np.minimum.reduceat(theta, starts) == np.maximum.reduceat(theta, starts)).all()
        if not (is_level and (self.direction * (levels[1:] - levels[:-1]) >= 0).all()):
            ordered = np.sort(self.direction * theta)
            levels = self.direction * np.maximum.accumulate(np.add.reduceat(ordered, starts) / self.sizes)
            theta = levels.repeat(self.sizes)
        return replace(block, primal=theta, dual=self.residual)

    def residual(self) -> Array:
        return self.source.dense() - self.x
