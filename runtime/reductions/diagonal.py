"""Under `orthogonal`, a spectral set factors in the basis of x, and leaves a vector problem."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.core.layout import Blocks, Layout, Vector, whole
from cse.runtime.core.problem import Problem
from cse.runtime.core.signature import Params
from cse.runtime.core.solution import BlockSolution
from cse.runtime.inputs.stored import Input
from cse.runtime.linear.spectra import Spectra, require_room_to_factor
from cse.runtime.reductions.reduction import CellTest, Reducer, Reduction


class Diagonalisation(Reduction):
    """The reduced problem lives on the spectrum of x. `keep` tests singular values; eigenvalues all stay."""

    def __init__(self, kind: str, source: Input, params: Params, keep: CellTest | None) -> None:
        self.everything = whole(source.shape)
        assert isinstance(self.everything, Blocks)
        require_room_to_factor(self.everything)
        self.spectra = Spectra(self.everything, singular=keep is not None)
        matrix = source.take(self.everything).reshape(source.shape)
        self.left, self.spectrum, self.right = self.spectra.factor(matrix)
        layout: Layout = Vector(len(self.spectrum))
        if keep is not None:
            layout = layout.select(np.flatnonzero(keep(self.spectrum, layout, params)))
        super().__init__(kind, source, layout, np.zeros(source.shape[0], int))

    def compose(self, values: Array, rest: Array | float) -> Array:
        spectrum = np.full(len(self.spectrum), rest)
        self.layout.put(spectrum, values)
        return self.spectra.compose(self.left, spectrum, self.right)

    @cached_property
    def x(self) -> Array:
        return self.compose(self.take(self.layout), 0.0)

    def take(self, layout: Layout) -> Array:
        return layout.take(self.spectrum)

    def lift(self, block: BlockSolution) -> BlockSolution:
        theta, z = self.compose(block.theta, 0.0), self.compose(block.z, self.spectrum)
        return replace(block, layout=self.everything, primal=theta.ravel(), dual=z.ravel())


@dataclass(frozen=True)
class Diagonaliser(Reducer):
    keep: CellTest | None = None

    def reduce(self, problem: Problem) -> Reduction:
        return Diagonalisation(self.kind, problem.x, problem.params, self.keep)

    def serves(self, shared: Reduction, own: Reduction, problem: Problem) -> bool:
        return own.layout.size <= shared.layout.size
