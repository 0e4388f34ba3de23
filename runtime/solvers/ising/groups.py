"""Blocks of one size, as rows of weights for the enumeration."""

import math
from collections.abc import Iterator

import numpy as np

from cse.runtime.core.arrays import Array, Values
from cse.runtime.core.layout import Blocks
from cse.runtime.core.memory import BlockTooLarge, require_room
from cse.runtime.solvers.ising.states import SpinMoments, states

LARGEST_BLOCK = 24
# Blocks are enumerated together while their tables stay in cache.
GROUP_ENTRIES = 1 << 16
OTHER_WAY = "The library's ising_pseudolikelihood takes any number of items."


def require_enumerable(size: int) -> None:
    if size > LARGEST_BLOCK:
        raise BlockTooLarge(
            f"a block of {size} variables is too large for the exact Ising model, which sums over all "
            f"2^{size} states; the limit is {LARGEST_BLOCK} variables. {OTHER_WAY}",
            LARGEST_BLOCK,
        )
    try:
        require_room(1.25, 1 << size, f"the exact Ising model on a block of {size} variables")
    except BlockTooLarge as error:  # its limit is the side of a square table
        raise BlockTooLarge(f"{error} {OTHER_WAY}", int(2 * math.log2(max(error.limit, 1)))) from None


class BlockGroup:
    """A row of weights holds a block's couplings, then its fields unless symmetry makes them all 0.

    `members` and `variables` say where the blocks' spins lie in the space and along the layout's diagonal.
    """

    def __init__(self, start: int, variables: Array, members: Array, means: Array) -> None:
        self.variables, self.members, self.means = variables, members, means
        count, size = means.shape
        self.has_fields = size == 1 or bool(means.any())
        self.states = states(size if self.has_fields else size - 1)
        self.pairs = size * (size - 1) // 2
        self.first, self.second = self.states.first[: self.pairs], self.states.second[: self.pairs]
        corners = start + size * size * np.arange(count)[:, None]
        self.below = corners + self.first * size + self.second
        self.above = corners + self.second * size + self.first
        # What the sum over half of the states leaves out of each log-partition function.
        self.constant = 0.0 if self.has_fields else math.log(2)

    def read(self, values: Values) -> Array:
        """The symmetric part of a flat vector, at each pair."""
        if np.ndim(values) == 0:
            return np.full(self.below.shape, float(values))
        return (values[self.below] + values[self.above]) / 2

    def write(self, values: Array, rows: Array) -> None:
        values[self.below] = values[self.above] = rows[:, : self.pairs]

    def rows(self, on_pairs: Values, on_fields: Values = 0.0) -> Array:
        rows = np.empty((len(self.means), len(self.states.masks)))
        rows[:, : self.pairs] = on_pairs
        if self.has_fields:
            rows[:, self.pairs :] = on_fields
        return rows

    def fields(self, weights: Array) -> Array:
        return weights[:, self.pairs :] if self.has_fields else np.zeros(self.means.shape)

    def target(self, covariances: Values) -> Array:
        """The moments that go with these covariances of the pairs."""
        return self.rows(covariances + self.means[:, self.first] * self.means[:, self.second], self.means)

    def independent(self) -> SpinMoments:
        return self.states.moments(self.rows(0.0, np.arctanh(self.means)))


def grouped(layout: Blocks, means: Array) -> Iterator[BlockGroup]:
    """`means` lies along the layout's diagonal."""
    for layer in range(layout.classes):
        first = layer * len(layout.rows)
        for run in layout.runs:
            count, size = run.rows.shape
            variables = np.arange(first, first + count * size).reshape(count, size)
            first += count * size
            stride = max(1, GROUP_ENTRIES // max(1 << size, math.comb(size + 1, 2) ** 2))
            for block in range(0, count, stride):
                chosen = slice(block, block + stride)
                start = layer * layout.area + run.start + block * size * size
                yield BlockGroup(start, variables[chosen], run.rows[chosen], means[variables[chosen]])
