"""A factor V of theta on a face of the Fantope, and the augmented Lagrangian there.

theta is V V'. A rectangular theta is twice the corner of such a matrix, so V holds both its sides.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.linear import factors
from cse.runtime.solvers.fantope import kernels

# Within these shares, a weight is at the cap and the sum of the weights at a bound.
AT_CAP, AT_TOTAL = 1e-14, 1e-12


@dataclass
class FactorBlock:
    """`rows` and `columns` say which rows of V it reads. They are the same if it is symmetric."""

    rows: slice
    columns: slice
    x: Array
    z: Array
    lower: Array
    upper: Array


class WeightBounds(NamedTuple):
    """Each eigenvalue of theta lies in [0, cap], and their sum in [least, most]."""

    cap: float
    least: float
    most: float

    def face(self, weights: Array) -> tuple[Array, bool]:
        """Which weights are at the cap, and whether their sum is at a bound."""
        total = weights.sum()
        room = min(abs(total - self.least), abs(total - self.most))
        return weights >= self.cap * (1 - AT_CAP), bool(room < AT_TOTAL * total)

    def support(self, values: Array) -> float:
        """The most that weights within the bounds can make of these eigenvalues."""
        values, filled = np.sort(values)[::-1], self.cap * np.arange(len(values))
        totals = np.where(values > 0, self.most, self.least)
        return float(np.minimum(np.maximum(totals - filled, 0), self.cap) @ values)


@dataclass
class Lagrangian:
    """theta is `multiple` times V V' on the blocks. An entry's multiplier has the `steps` of its two rows."""

    blocks: list[FactorBlock]
    spectrum: WeightBounds
    multiple: float
    steps: Array


class FactorPoint:
    """A feasible factor, and the augmented Lagrangian there."""

    def __init__(self, lagrangian: Lagrangian, vectors: Array, weights: Array) -> None:
        self.vectors, self.weights, self.factor = vectors, weights, vectors * np.sqrt(weights)
        self.is_full, self.is_tight = lagrangian.spectrum.face(weights)
        self.held = (self.is_full[:, None] | self.is_full) / (weights[:, None] + weights)
        self.shared = np.zeros(len(weights))
        if self.is_tight and not self.is_full.all():
            self.shared = ~self.is_full / math.sqrt(weights[~self.is_full].sum())
        self.value = self.move = 0.0
        self.duals: list[tuple[FactorBlock, Array]] = []
        right = lagrangian.multiple * self.factor
        for block in lagrangian.blocks:
            if np.count_nonzero(left := self.factor[block.rows]):
                dual = np.dot(left, right[block.columns].T)
                steps = lagrangian.steps[block.rows], lagrangian.steps[block.columns]
                value, move = kernels.shift(dual, block.x, block.z, block.lower, block.upper, *steps)
                self.value, self.move = self.value + value, self.move + move
                self.duals.append((block, dual))
        image = times(self.duals, self.factor)
        self.multipliers = self.normal(image)
        self.gradient = self.factor @ self.multipliers - image
        self.quotients = vectors.T @ image / np.sqrt(weights)

    @property
    def level(self) -> float:
        """The eigenvalues of x - z above this have full weight, and those below it none."""
        return float(np.linalg.eigvalsh(self.quotients)[0]) if self.is_tight and len(self.weights) else 0.0

    def align(self) -> None:
        """Turn the vectors of full weight, which theta leaves free, to eigenvectors of x - z."""
        if (full := self.is_full.sum()) > 1:
            turn = np.eye(len(self.weights))
            turn[:full, :full] = factors.eigh(self.quotients[:full, :full])[1]
            self.vectors, self.factor, self.gradient = (
                self.vectors @ turn,
                self.factor @ turn,
                self.gradient @ turn,
            )
            self.quotients, self.multipliers = (
                turn.T @ self.quotients @ turn,
                turn.T @ self.multipliers @ turn,
            )

    def normals(self) -> Array:
        """A basis of the directions that leave the face."""
        first, second = np.nonzero(self.held)
        first, second = first[first <= second], second[first <= second]
        normals, each = np.zeros((len(first) + self.shared.any(), *self.factor.shape)), np.arange(len(first))
        normals[each, :, first], normals[each, :, second] = self.factor.T[second], self.factor.T[first]
        normals[len(first) :] = self.factor * self.shared
        return normals

    def room(self, direction: Array, cap: float) -> float:
        """How far along the direction another weight reaches the cap, to first order."""
        if (partial := ~self.is_full).sum() <= self.is_tight:
            return math.inf
        inner, scale = (
            self.factor[:, partial].T @ direction[:, partial],
            (cap - self.weights[partial]) ** -0.5,
        )
        rise = np.linalg.eigvalsh((inner + inner.T) * np.outer(scale, scale))[-1]
        return 1 / float(rise) if rise > 0 else math.inf

    def unturned(self, direction: Array) -> Array:
        """Without the part that only turns the columns among themselves, and so leaves theta alone."""
        inner = self.factor.T @ direction
        return direction - self.factor @ ((inner - inner.T) / np.add.outer(self.weights, self.weights))

    def slope(self, direction: Array) -> float:
        """Multipliers between full and other columns only fix their turn, which `unturned` has changed."""
        between = self.multipliers * (self.is_full[:, None] != self.is_full)
        return float(np.vdot(self.gradient - self.factor @ between, direction))

    def normal(self, direction: Array) -> Array:
        """The S for which V S is the part of a direction that leaves the face."""
        kernels.keep_normal(normal := np.dot(self.factor.T, direction), self.held, self.shared)
        return normal

    def tangent(self, direction: Array) -> Array:
        return direction - np.dot(self.factor, self.normal(direction))


def times(matrices: list[tuple[FactorBlock, Array]], vectors: Array) -> Array:
    out = np.zeros(vectors.shape)
    for block, matrix in matrices:
        np.dot(matrix, vectors[block.columns], out[block.rows])
        if block.rows != block.columns:
            out[block.columns] = matrix.T @ vectors[block.rows]
    return out
