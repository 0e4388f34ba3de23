"""What a fit offers beyond its outputs, because of the structure of its program."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse

from cse.runtime.core.arrays import Array
from cse.runtime.core.layout import Blocks
from cse.runtime.core.program import CompiledProgram
from cse.runtime.core.signature import Params
from cse.runtime.core.solution import Solution
from cse.runtime.generators.spectral import Spectral
from cse.runtime.linear.factors import eigh, svd

# A component with less than this share of the largest weight is taken for the solver's error.
NEGLIGIBLE = 1e-3


class Findings:
    def __init__(self, program: CompiledProgram, solution: Solution, params: Params) -> None:
        self.program, self.solution, self.params = program, solution, params

    def offered(self) -> dict[str, Callable[[], Any]]:
        program = self.program
        reports = program.reports if program.original.model else ()
        offers: dict[str, Callable[[], Any]] = {name: partial(self._report, name) for name in reports}
        if not self._is_low_rank:
            return offers
        offers["rank"] = lambda: len(self._components[1])
        offers["component_weights"] = lambda: self._components[1]
        if program.signature.input.is_symmetric:
            offers["loadings"] = lambda: self._components[0]
            offers["explained_variance"] = lambda: self._components[3]
            offers["explained_variance_ratio"] = lambda: self._components[3] / self._total_variance()
        else:
            offers["left_vectors"] = lambda: self._components[0]
            offers["right_vectors"] = lambda: self._components[2]
            offers["singular_values"] = lambda: self._components[3]
            offers["biclusters"] = self._biclusters
        return offers

    def tables(self) -> list[str]:
        reports = self.program.reports
        return [
            name for name in self.offered() if name in (*reports, "loadings", "left_vectors", "right_vectors")
        ]

    def summary(self) -> dict[str, Any]:
        return {"rank": len(self._components[1])} if self._is_low_rank else {}

    def notes(self) -> tuple[str, ...]:
        program = self.program
        if not (self._is_low_rank and program.bounds_total and len(weights := self._components[1])):
            return ()
        cap = 1.0
        if program.original.model:
            generator = program.model_on(self.solution.parts[0].layout, self.params).generator
            cap = float(np.max(generator.formula.upper)) if isinstance(generator, Spectral) else cap
        asked = max(math.ceil(weights.sum() / max(weights.max(), cap) - 0.25), 1)
        if len(weights) <= asked:
            return ()
        excess = f"the solution has rank {len(weights)}, which exceeds k = {asked}"
        return (f"{excess}: its components share that weight",)

    @property
    def _is_low_rank(self) -> bool:
        return self.program.result == "components" and len(self.solution.x.shape) == 2

    def _report(self, name: str) -> Array:
        values = np.zeros(self.solution.x.shape[-1])
        for part in self.solution.parts:
            assert isinstance(part.layout, Blocks)
            generator = self.program.model_on(part.layout, self.params).generator
            values[part.layout.rows] = getattr(generator, name)(part.theta)
        return values

    def _total_variance(self) -> float:
        x = self.solution.x
        return float(
            x.take(Blocks.square(x.shape, np.arange(x.shape[0]), np.ones(x.shape[0], np.int64))).sum()
        )

    @cached_property
    def _pieces(self) -> list[tuple[Array, Array, Array]]:
        """The rows, columns and values of each connected piece of theta, apart so that ties cannot mix."""
        from scipy.sparse.csgraph import connected_components

        shape, symmetric = self.solution.x.shape, self.program.signature.input.is_symmetric
        pieces = []
        for part in self.solution.parts:
            nonzeros = part.nonzeros
            rows, columns = part.layout.coordinates(nonzeros.positions)
            theta = scipy.sparse.csr_array((nonzeros.values, (rows, columns)), shape)
            offset = 0 if symmetric else shape[0]
            graph = scipy.sparse.coo_array(
                (nonzeros.values, (rows, columns + offset)), (shape[1] + offset,) * 2
            )
            labels = connected_components(graph, directed=False)[1]
            for label in np.unique(labels[rows]):
                own_rows, own_columns = (
                    np.flatnonzero(labels[: shape[0]] == label),
                    np.flatnonzero(labels[offset:] == label),
                )
                pieces.append((own_rows, own_columns, theta[own_rows][:, own_columns].toarray()))
        return pieces

    def _biclusters(self) -> list[tuple[Array, Array]]:
        """The rows and columns that each component uses."""
        left, _, right, _ = self._components
        return [(np.flatnonzero(_large(u)), np.flatnonzero(_large(v))) for u, v in zip(left.T, right.T)]

    @cached_property
    def _components(self) -> tuple[Array, Array, Array, Array]:
        """Left vectors, weights in theta, right vectors, and the size of x along each, largest first."""
        x, symmetric = self.solution.x, self.program.signature.input.is_symmetric
        found = [(np.zeros((x.shape[0], 0)), np.zeros(0), np.zeros((x.shape[1], 0)), np.zeros(0))]
        factors = [_factor(theta, symmetric) for _, _, theta in self._pieces]
        floor = NEGLIGIBLE * max((weights.max() for _, weights, _ in factors), default=0.0)
        for (rows, columns, _), (u, weights, v) in zip(self._pieces, factors):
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
        return left[:, order], weights[order], right[:, order], sizes[order]


def _factor(theta: Array, symmetric: bool) -> tuple[Array, Array, Array]:
    if symmetric:
        weights, vectors = eigh(theta)
        return vectors[:, ::-1], weights[::-1], vectors[:, ::-1]
    left, weights, right = svd(theta)
    return left, weights, right.T


def _large(vector: Array) -> Array:
    return np.abs(vector) > NEGLIGIBLE * np.abs(vector).max()
