"""Fits of low rank, which come apart into components."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse

from cse.results.arrays import MatrixFit, NetworkFit
from cse.runtime.core.arrays import Array
from cse.runtime.core.layout import Blocks, whole
from cse.runtime.linear.factors import eigh, svd

# A component with less than this share of the largest weight is taken for the solver's error.
NEGLIGIBLE = 1e-3


class Factors(NamedTuple):
    """theta is left @ diag(weights) @ right.T. `sizes` has u'xv for each component, largest first."""

    left: Array
    weights: Array
    right: Array
    sizes: Array


class LowRankFit(MatrixFit):
    @property
    def rank(self) -> int:
        return len(self._factors.weights)

    @property
    def component_weights(self) -> Array:
        """The weight of each component in theta."""
        return self._factors.weights

    def counts(self) -> dict[str, int]:
        return super().counts() | {"rank": self.rank}

    def caveats(self) -> tuple[str, ...]:
        if (bounds := self.output.program.spectrum_bounds) is None:
            return ()
        total, cap = bounds(self.output.params)
        if not (0 < total < math.inf and cap > 0):
            return ()
        # The fewest components that can carry the total. Rounding in the ratio must not add one.
        k = max(math.ceil(total / cap * (1 - 1e-12)), 1)
        excess = f"the solution has rank {self.rank}, which exceeds k = {k}"
        return (f"{excess}: its components share that weight",) if self.rank > k else ()

    def _pieces(self) -> Iterator[tuple[Array, Array, Array]]:
        """The rows, columns and values of each connected piece of theta, apart so that ties cannot mix."""
        from scipy.sparse.csgraph import connected_components

        shape = self.output.solution.x.shape
        offset = 0 if self.output.program.signature.input.is_symmetric else shape[0]
        (rows, columns), values = self.output.triplets("theta")
        theta = scipy.sparse.csr_array((values, (rows, columns)), shape)
        graph = scipy.sparse.coo_array((values, (rows, columns + offset)), (shape[1] + offset,) * 2)
        labels = connected_components(graph, directed=False)[1]
        for label in np.unique(labels[rows]):
            own_rows = np.flatnonzero(labels[: shape[0]] == label)
            own_columns = np.flatnonzero(labels[offset:] == label)
            yield own_rows, own_columns, theta[own_rows][:, own_columns].toarray()

    @cached_property
    def _factors(self) -> Factors:
        x, symmetric = self.output.solution.x, self.output.program.signature.input.is_symmetric
        found = [(np.zeros((x.shape[0], 0)), np.zeros(0), np.zeros((x.shape[1], 0)), np.zeros(0))]
        pieces = list(self._pieces())
        factors = [_factor(theta, symmetric) for _, _, theta in pieces]
        floor = NEGLIGIBLE * max((weights.max() for _, weights, _ in factors), default=0.0)
        for (rows, columns, _), (u, weights, v) in zip(pieces, factors):
            u, v, weights = u[:, weights > floor], v[:, weights > floor], weights[weights > floor]
            block = x.take(Blocks.tile(x.shape, rows, columns)).reshape(len(rows), -1)
            # Equal weights leave the basis free; the one that diagonalises x is the natural choice.
            for tied in np.split(np.arange(len(weights)), np.flatnonzero(-np.diff(weights) > floor) + 1):
                if len(tied) > 1:
                    inner = u[:, tied].T @ block @ v[:, tied]
                    turn = np.linalg.eigh(inner + inner.T)[1]
                    u[:, tied], v[:, tied] = u[:, tied] @ turn, v[:, tied] @ turn
            signs = np.sign(v[np.abs(v).argmax(axis=0), np.arange(len(weights))])
            left, right = np.zeros((x.shape[0], len(weights))), np.zeros((x.shape[1], len(weights)))
            left[rows], right[columns] = u * signs, v * signs
            found.append((left, weights, right, np.einsum("ik,ik->k", u, block @ v)))
        left, weights, right, sizes = (np.concatenate(parts, axis=-1) for parts in zip(*found))
        order = np.argsort(-sizes, kind="stable")
        return Factors(left[:, order], weights[order], right[:, order], sizes[order])


class ComponentsFit(LowRankFit, NetworkFit):
    """Principal components of a symmetric x."""

    ARRAYS = ("rank", "component_weights", "loadings", "explained_variance", "explained_variance_ratio")
    WRITTEN = ("loadings",)

    @property
    def loadings(self) -> Array:
        """A column for each component."""
        return self._factors.left

    @property
    def explained_variance(self) -> Array:
        """The variance of x along each component, largest first."""
        return self._factors.sizes

    @property
    def explained_variance_ratio(self) -> Array:
        x = self.output.solution.x
        return self._factors.sizes / x.take(whole(x.shape).diagonal).sum()


class SingularVectorsFit(LowRankFit):
    """Pairs of singular vectors of a rectangular x."""

    ARRAYS = ("rank", "component_weights", "left_vectors", "right_vectors", "singular_values")
    WRITTEN = ("left_vectors", "right_vectors")

    @property
    def left_vectors(self) -> Array:
        return self._factors.left

    @property
    def right_vectors(self) -> Array:
        return self._factors.right

    @property
    def singular_values(self) -> Array:
        return self._factors.sizes

    @cached_property
    def biclusters(self) -> list[tuple[Array, Array]]:
        """The rows and columns that each component uses."""
        pairs = zip(self.left_vectors.T, self.right_vectors.T)
        return [(np.flatnonzero(_large(u)), np.flatnonzero(_large(v))) for u, v in pairs]


def _factor(theta: Array, symmetric: bool) -> tuple[Array, Array, Array]:
    if symmetric:
        weights, vectors = eigh(theta)
        return vectors[:, ::-1], weights[::-1], vectors[:, ::-1]
    left, weights, right = svd(theta)
    return left, weights, right.T


def _large(vector: Array) -> Array:
    return np.abs(vector) > NEGLIGIBLE * np.abs(vector).max()
