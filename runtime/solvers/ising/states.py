"""Sums over all states of a few spins, for several models of one size at a time.

A model is a row of weights, one for each pair of spins in the order (1, 0), (2, 0), (2, 1), ... The last
spin is held at +1. That loses nothing, as u and -u have one energy, and it makes the last weights fields.
Bit k of a state is set when spin k is -1.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.native.jit import vector_kernel

# The covariance of pair products needs moments of up to this many spins.
ORDER = 4
# Rarer states count as this rare, which keeps slow subnormal numbers out of the sums.
LEAST_ENERGY = -600.0


@dataclass(frozen=True)
class SpinMoments:
    """For each model: its weights, the log of its normaliser, and the law of its pair products."""

    weights: Array
    log_partition: Array
    mean: Array
    covariance: Array


class States:
    """The states of `bits` free spins."""

    def __init__(self, bits: int) -> None:
        self.bits = bits
        self.first, self.second = np.tril_indices(bits + 1, -1)
        self.masks = ((1 << self.first) | (1 << self.second)) & ((1 << bits) - 1)
        self.products = self.masks[:, None] ^ self.masks

    def moments(self, weights: Array) -> SpinMoments:
        table, top = self._energies(weights)
        np.exp(table, out=table)
        _transform(table, self.bits)
        total = table[:, :1]
        mean = table.take(self.masks, axis=1) / total
        covariance = table.take(self.products, axis=1) / total[:, None]
        covariance -= mean[:, :, None] * mean[:, None, :]
        return SpinMoments(weights, top + np.log(total[:, 0]), mean, covariance)

    def highest_energy(self, weights: Array) -> Array:
        return self._energies(weights)[1]

    def _energies(self, weights: Array) -> tuple[Array, Array]:
        """Each state's energy less the highest, and the highest."""
        table = np.empty((len(weights), 1 << self.bits))
        _fill_energies(np.ascontiguousarray(weights), self.bits, table)
        top = table.max(axis=1)
        _lower(table, top)
        return table, top


states = lru_cache(maxsize=None)(States)


@vector_kernel
def _fill_energies(weights: Array, bits: int, table: Array) -> None:
    """Each spin doubles the table, so all energies cost three additions a state."""
    fields = bits * (bits - 1) // 2
    for model in range(len(table)):
        row, weight = table[model], weights[model]
        row[0] = 0.0
        for k in range(bits):
            known, pull = row[: 1 << k], row[1 << k : 2 << k]
            couplings = k * (k - 1) // 2
            pull[0] = weight[fields + k]
            for j in range(k):
                pull[0] += weight[couplings + j]
            for j in range(k):
                flipped, change = pull[1 << j : 2 << j], 2 * weight[couplings + j]
                for state in range(len(flipped)):
                    flipped[state] = pull[state] - change
            for state in range(len(known)):
                known[state], pull[state] = known[state] + pull[state], known[state] - pull[state]


@vector_kernel
def _lower(table: Array, top: Array) -> None:
    for model in range(len(table)):
        row, highest = table[model], top[model]
        for state in range(len(row)):
            row[state] = max(row[state] - highest, LEAST_ENERGY)


@vector_kernel
def _transform(table: Array, bits: int) -> None:
    """The Walsh-Hadamard transform of each row, at the positions with up to ORDER bits set.

    Going depth first from the top bit keeps the work in cache. Leaving out the halves that hold no
    wanted position makes it at most ten passes at any size, nearly all on long vectors.
    """
    pending = np.empty((bits + 1, 3), np.int64)
    for model in range(len(table)):
        row = table[model]
        pending[0, 0], pending[0, 1], pending[0, 2] = 0, len(row) >> 1, 0
        waiting = 1
        while waiting:
            waiting -= 1
            start, half, order = pending[waiting, 0], pending[waiting, 1], pending[waiting, 2]
            while half:
                plus, minus = row[start : start + half], row[start + half : start + 2 * half]
                for state in range(half):
                    plus[state], minus[state] = plus[state] + minus[state], plus[state] - minus[state]
                if order < ORDER and half > 1:
                    later = pending[waiting]
                    later[0], later[1], later[2] = start + half, half >> 1, order + 1
                    waiting += 1
                half >>= 1
