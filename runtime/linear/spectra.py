"""Eigenvalues and singular values of the blocks of a layout."""

from collections.abc import Callable

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.core.layout import Blocks
from cse.runtime.core.memory import require_room
from cse.runtime.linear import factors

# The factors, LAPACK's workspace, and the matrices that are put together again.
COPIES = 8


def require_room_to_factor(layout: Blocks) -> None:
    require_room(COPIES, layout.size, f"decomposing a matrix of {layout.size:,} entries")


class Spectra:
    """The spectrum of all blocks as one vector, in the order of `layout.spectrum`."""

    def __init__(self, layout: Blocks, singular: bool) -> None:
        self.layout, self.singular = layout, singular

    def values(self, matrices: Array) -> Array:
        decompose = np.linalg.svdvals if self.singular else np.linalg.eigvalsh
        spectra = (factors.factored(decompose, run).ravel() for run in self.layout.matrices(matrices))
        return np.concatenate([np.empty(0), *spectra])

    def map(self, matrices: Array, rule: Callable[[Array], Array]) -> Array:
        """The matrices with the same vectors and `rule` applied to the whole spectrum."""
        runs = [self.factor(run) for run in self.layout.matrices(matrices)]
        spectrum = rule(np.concatenate([np.empty(0), *(values.ravel() for _, values, _ in runs)]))
        result, start = np.empty(len(matrices)), 0
        for run, (left, values, right) in zip(self.layout.matrices(result), runs):
            run[...] = self.compose(left, spectrum[start : start + values.size].reshape(values.shape), right)
            start += values.size
        return result

    def factor(self, matrices: Array) -> tuple[Array, Array, Array]:
        if self.singular:
            return factors.svd(matrices)
        values, vectors = factors.eigh(matrices)
        return vectors, values, vectors.mT

    def compose(self, left: Array, values: Array, right: Array) -> Array:
        used = (values != 0).reshape(-1, values.shape[-1]).any(axis=0)
        if not used.all():
            left, values, right = left[..., used], values[..., used], right[..., used, :]
        product = (left * values[..., None, :]) @ right
        return product if self.singular else (product + product.mT) / 2
