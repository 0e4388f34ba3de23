"""An input that is a matrix of inner products, computed where it is needed and never stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.core.layout import Blocks, Layout, whole
from cse.runtime.core.memory import require_room_to_read
from cse.runtime.inputs.stored import Input
from cse.runtime.inputs.triangles import mirror

PAIRS_AT_ONCE = 4096


@dataclass(frozen=True)
class Factor:
    """Entry [i, j] is `weight * link(vectors[i] @ vectors[j] / divisor)`, for an increasing `link`."""

    vectors: Array
    divisor: float
    link: Callable[..., Array]
    is_correlation: bool
    weight: float = 1.0

    def finish(self, products: Array) -> Array:
        """Turn inner products into entries, in place."""
        if self.divisor != 1:
            products /= self.divisor
        if self.is_correlation:
            np.clip(self.link(products, out=products), -1, 1, out=products)
        if self.weight != 1:
            products *= self.weight
        return products

    def pairs(self, rows: Array, columns: Array) -> Array:
        products = np.empty(len(rows))
        for start in range(0, len(rows), PAIRS_AT_ONCE):
            part = slice(start, start + PAIRS_AT_ONCE)
            products[part] = np.einsum("ij,ij->i", self.vectors[rows[part]], self.vectors[columns[part]])
        return self.finish(products)


class Gram(Input):
    least_strip = 64

    def __init__(self, factors: Sequence[Factor], stacked: bool) -> None:
        size = len(factors[0].vectors)
        self.factors, self.shape = factors, (len(factors), size, size) if stacked else (size, size)

    def weighted(self, weights: Array) -> Input:
        each = np.broadcast_to(weights, len(self.factors))
        factors = [replace(f, weight=f.weight * float(w)) for f, w in zip(self.factors, each)]
        return Gram(factors, stacked=True)

    def dense(self) -> Array:
        return self.take(whole(self.shape)).reshape(self.shape)

    def take(self, layout: Layout) -> Array:
        require_room_to_read(1.1, layout)
        values = np.empty(layout.size)
        if isinstance(layout, Blocks):
            self._fill_blocks(layout, values)
        else:
            layers = layout.axis("c") if len(self.shape) == 3 else np.zeros(layout.size, int)
            for layer, factor in enumerate(self.factors):
                own = layers == layer
                values[own] = factor.pairs(layout.axis("i")[own], layout.axis("j")[own])
        if self.factors[0].is_correlation:
            weights = np.array([factor.weight for factor in self.factors])
            diagonal = layout.diagonal
            values[diagonal.positions] = weights[diagonal.axis("c") if len(self.shape) == 3 else 0]
        return values

    def _fill_blocks(self, layout: Blocks, values: Array) -> None:
        is_square = layout.rows is layout.columns
        for run, matrices in zip(layout.runs, layout.matrices(values)):
            for factor, products in zip(self.factors, matrices):
                left = factor.vectors[run.rows]
                np.matmul(left, (left if is_square else factor.vectors[run.columns]).mT, out=products)
                factor.finish(products)
        if is_square:
            mirror(values, layout.heights, layout.classes)
