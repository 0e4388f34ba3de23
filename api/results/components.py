"""Fits of low rank, which come apart into components."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.sparse

from cse.data.designs import Schema
from cse.data.naming import place
from cse.errors import InputError
from cse.results.arrays import MatrixFit, NetworkFit
from cse.results.bases import ZERO, sparse_turn
from cse.runtime.core.arrays import Array
from cse.runtime.core.layout import Blocks, whole
from cse.runtime.linear.factors import eigh, svd
from cse.runtime.solvers.doubt import relative_radius

if TYPE_CHECKING:
    import pandas as pd

    from cse.request import Request
    from cse.runtime.core.program import CompiledProgram
    from cse.runtime.core.solution import Solution

# Where the rank is undecided, a weight below a share of the largest counts as the solver's error. The share
# follows the gap between these ends, or less if the gap allows. Weights within `TIED` are then equal.
NEGLIGIBLE, ROUGH, TIED = 1e-5, 1e-3, 1e-4


class Factors(NamedTuple):
    """theta is left @ diag(weights) @ right.T. `sizes` has u'xv for each component, largest first."""

    left: Array
    weights: Array
    right: Array
    sizes: Array


class LowRankFit(MatrixFit):
    def __init__(self, program: CompiledProgram, request: Request, solution: Solution) -> None:
        super().__init__(program, request, solution)
        self._centre: Array | float = 0.0
        self._scale: Array | float = 1.0
        self._is_recoded, self._transform = False, None
        if samples := request.samples:
            statistic, summary = samples.statistic, samples.summaries[0]
            self._is_recoded = statistic.is_ranked or summary.table.spins
            self._transform = None if self._is_recoded else summary.table.transform
            if statistic.held_out:
                self._centre = summary.table.means()
            if summary.scale is not None:
                self._scale = np.where(summary.scale > 0, summary.scale, 1.0)

    def scores(self, rows: Any) -> Array:
        """A column for each component. Columns are matched by name, and centred and scaled as `data=` was."""
        if self._is_recoded:
            raise InputError(
                "scores need a fit of the values themselves, and not of their ranks, spins or your function"
            )
        vectors = self.factors.right
        values, used = Schema(self.names).read(rows, len(vectors)), np.flatnonzero(vectors.any(axis=1))
        used = np.arange(len(vectors)) if self._transform else used
        values = values.tocsc()[:, used].toarray() if scipy.sparse.issparse(values) else values[:, used]
        for row, j in np.argwhere(~np.isfinite(values))[:1]:
            column = place("column", int(used[j]), self.names)
            raise InputError(f"The new rows have a missing or infinite value at row {row}, {column}.")
        values = self._transform(values) if self._transform else values
        centre, scale = (np.broadcast_to(each, len(vectors))[used] for each in (self._centre, self._scale))
        return (values - centre) / scale @ vectors[used]

    def files(self) -> dict[str, pd.DataFrame | str]:
        import pandas as pd

        columns = {name: getattr(self, name) for name in self.ARRAYS if name not in ("rank", *self.WRITTEN)}
        return {"components.csv": pd.DataFrame(columns).reset_index(names="component")} | super().files()

    @property
    def rank(self) -> int:
        return len(self.factors.weights)

    @property
    def component_weights(self) -> Array:
        """The weight of each component in theta."""
        return self.factors.weights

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
        graph = scipy.sparse.coo_array((values, (rows, columns + offset)), (shape[1] + offset,) * 2)
        labels = connected_components(graph, directed=False)[1]
        for label in np.unique(labels[rows]):
            has_row, has_column = labels[: shape[0]] == label, labels[offset:] == label
            theta, own = np.zeros((has_row.sum(), has_column.sum())), has_row[rows]
            theta[has_row.cumsum()[rows[own]] - 1, has_column.cumsum()[columns[own]] - 1] = values[own]
            yield has_row.nonzero()[0], has_column.nonzero()[0], theta

    def _resolution(self) -> tuple[float, float]:
        """As shares of the largest weight: the least that counts, and the least difference between two."""
        solution = self.output.solution
        # Not `self.undecided`, which works out a count that an explicit `tol` has left for later.
        if all(part.undecided == 0 for part in solution.blocks):
            return ZERO, ZERO
        gap = self.gap / (abs(solution.certificate.scale) or 1.0)
        share = min(max(100 * gap, NEGLIGIBLE), ROUGH, relative_radius(solution.certificate))
        return share, max(share, TIED)

    @cached_property
    def factors(self) -> Factors:
        x, symmetric = self.output.solution.x, self.output.program.signature.input.is_symmetric
        found = [(np.zeros((x.shape[0], 0)), np.zeros(0), np.zeros((x.shape[1], 0)), np.zeros(0))]
        pieces = list(self._pieces())
        factored = [_factor(theta, symmetric) for _, _, theta in pieces]
        top = max((weights.max() for _, weights, _ in factored), default=0.0)
        least, apart = (share * top for share in self._resolution())
        for (rows, columns, theta), (u, weights, v) in zip(pieces, factored):
            u, v, weights = (each[..., weights > least] for each in (u, v, weights))
            block = x.take(Blocks.tile(x.shape, rows, columns)).reshape(len(rows), -1)
            breaks = np.flatnonzero(-np.diff(weights) > apart) + 1
            for tied in np.split(np.arange(len(weights)), breaks):
                if len(tied) > 1:
                    inner = u[:, tied].T @ block @ v[:, tied]
                    sides = u[:, tied] if symmetric else np.vstack([u[:, tied], v[:, tied]]) / math.sqrt(2)
                    turn = sparse_turn(sides, inner + inner.T, not theta.all())
                    u[:, tied], v[:, tied] = u[:, tied] @ turn, v[:, tied] @ turn
                    weights[tied] = weights[tied] @ turn**2
            left, right = np.zeros((x.shape[0], len(weights))), np.zeros((x.shape[1], len(weights)))
            left[rows], right[columns] = (np.where(np.abs(side) > ZERO, side, 0.0) for side in (u, v))
            found.append((left, weights, right, np.einsum("ik,ik->k", u, block @ v)))
        return self._arranged(Factors(*(np.concatenate(parts, axis=-1) for parts in zip(*found))))

    def _arranged(self, factors: Factors) -> Factors:
        """Largest first, each with its largest loading positive. Names settle ties, so order does not."""
        left, weights, right, sizes = factors
        by_name = (
            np.argsort(list(map(str, self.names)), kind="stable") if self.names else np.arange(len(right))
        )
        peaks = (np.abs(right[by_name]) >= np.abs(right).max(axis=0) - ZERO).argmax(axis=0)
        signs = np.sign(right[by_name[peaks], np.arange(len(weights))])
        order = np.argsort(-sizes)
        is_lower = -np.diff(sizes[order], prepend=sizes[order][:1]) > ZERO * np.abs(sizes[order])
        order = order[np.lexsort((peaks[order], np.cumsum(is_lower)))]
        left, right = ((side * signs + 0.0)[:, order] for side in (left, right))
        return Factors(left, weights[order], right, sizes[order])


class ComponentsFit(LowRankFit, NetworkFit):
    """Principal components of a symmetric x."""

    ARRAYS = ("rank", "component_weights", "loadings", "explained_variance", "explained_variance_ratio")
    WRITTEN = ("loadings",)

    @property
    def loadings(self) -> Array:
        """A column for each component."""
        return self.factors.left

    @property
    def explained_variance(self) -> Array:
        """The variance of x along each component, largest first."""
        return self.factors.sizes

    @property
    def explained_variance_ratio(self) -> Array:
        x = self.output.solution.x
        return self.factors.sizes / x.take(whole(x.shape).diagonal).sum()


class SingularVectorsFit(LowRankFit):
    """Pairs of singular vectors of a rectangular x."""

    ARRAYS = ("rank", "component_weights", "left_vectors", "right_vectors", "singular_values")
    WRITTEN = ("left_vectors", "right_vectors")

    @property
    def left_vectors(self) -> Array:
        return self.factors.left

    @property
    def right_vectors(self) -> Array:
        return self.factors.right

    @property
    def singular_values(self) -> Array:
        return self.factors.sizes

    @cached_property
    def biclusters(self) -> list[tuple[Array, Array]]:
        """The rows and columns that each component uses."""
        pairs = zip(self.left_vectors.T, self.right_vectors.T)
        return [(np.flatnonzero(u), np.flatnonzero(v)) for u, v in pairs]


def _factor(theta: Array, symmetric: bool) -> tuple[Array, Array, Array]:
    if symmetric:
        weights, vectors = eigh(theta)
        return vectors[:, ::-1], weights[::-1], vectors[:, ::-1]
    left, weights, right = svd(theta)
    return left, weights, right.T
