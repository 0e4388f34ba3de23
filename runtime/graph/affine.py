"""Affine functions of the unknowns, as emitted code builds them with ordinary arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from cse.runtime.core.arrays import Array, Values


@dataclass(frozen=True, eq=False)
class Variable:
    """Its entries are `basis @ u[start:]`. The basis is orthonormal, and ties mirror images together."""

    start: int
    basis: Any

    @property
    def size(self) -> int:
        return self.basis.shape[0]

    @property
    def unknowns(self) -> slice:
        return slice(self.start, self.start + self.basis.shape[1])


@dataclass(frozen=True, eq=False)
class Product:
    """`left @ inner @ right`, without the offset of the matrix `inner`. A missing factor is the identity."""

    left: Any
    inner: Affine
    right: Any

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.inner.shape
        return (
            rows if self.left is None else self.left.shape[0],
            columns if self.right is None else self.right.shape[1],
        )

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def apply(self, values: Array) -> Array:
        return between(self.left, values.reshape(self.inner.shape), self.right).ravel()

    def adjoint(self, values: Array) -> Array:
        left, right = (None if factor is None else factor.T for factor in (self.left, self.right))
        return between(left, values.reshape(self.shape), right).ravel()


Source = Variable | Product


@dataclass(frozen=True, eq=False)
class Affine:
    """A vector: `offset` plus each sparse block times its source. With a `shape` it is a whole array."""

    blocks: Mapping[Source, Any]
    offset: Array
    shape: tuple[int, ...] = ()

    # NumPy leaves arithmetic with an array on the left to this class.
    __array_ufunc__ = None

    @classmethod
    def of(cls, source: Source) -> Affine:
        return cls({source: scipy.sparse.eye_array(source.size, format="csr")}, np.zeros(source.size))

    def __len__(self) -> int:
        return len(self.offset)

    def _each(self, rule: Callable[[Any], Any], offset: Array) -> Affine:
        return Affine({source: rule(block) for source, block in self.blocks.items()}, offset)

    def __add__(self, other: Affine | Values) -> Affine:
        if not isinstance(other, Affine):
            return Affine(self.blocks, self.offset + other)
        blocks = dict(self.blocks)
        for source, block in other.blocks.items():
            blocks[source] = blocks[source] + block if source in blocks else block
        return Affine(blocks, self.offset + other.offset)

    def __mul__(self, factor: Values) -> Affine:
        if np.ndim(factor):
            return self.mapped(scipy.sparse.diags_array(np.asarray(factor, float), format="csr"))
        return self._each(lambda block: block * float(factor), self.offset * factor)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Affine:
        return self * -1.0

    def __sub__(self, other: Affine | Values) -> Affine:
        return self + -other

    def __rsub__(self, other: Values) -> Affine:
        return -self + other

    def __truediv__(self, divisor: Values) -> Affine:
        return self * (1 / np.asarray(divisor, float))

    def mapped(self, matrix: Any) -> Affine:
        return self._each(lambda block: (matrix @ block).tocsr(), matrix @ self.offset)

    def take(self, rows: Array) -> Affine:
        if not len(rows):  # arithmetic on empty sparse blocks costs as much as on small ones
            return Affine({}, np.empty(0))
        if len(rows) == len(self) and np.array_equal(rows, np.arange(len(self))):
            return Affine(self.blocks, self.offset)
        return self._each(lambda block: block[rows], self.offset[rows])

    def shaped(self, *shape: int) -> Affine:
        return replace(self, shape=shape)

    def at(self, *coordinates: Array) -> Affine:
        return self.take(np.asarray(np.ravel_multi_index(coordinates, self.shape)))

    def varies(self) -> Array:
        """Which entries depend on the unknowns."""
        counts = (abs(block) @ np.ones(block.shape[1]) for block in self.blocks.values())
        return sum(counts, np.zeros(len(self))) > 0


def between(left: Any, matrix: Array, right: Any) -> Array:
    matrix = matrix if left is None else left @ matrix
    return matrix if right is None else matrix @ right


def product(left: Any, array: Affine, right: Any) -> Affine:
    """`left @ array @ right` for constant factors, of which either may be None or a vector."""
    is_vector = len(array.shape) == 1
    shape = array.shape if left is None else (*left.shape[:-1], *array.shape[1:])
    shape = shape if right is None else (*shape[:-1], *right.shape[1:])
    if is_vector:
        array = array.shaped(1, len(array)) if left is None else array.shaped(len(array), 1)
    left = left if left is None or left.ndim == 2 else left[None]
    right = right if right is None or right.ndim == 2 else right[:, None]
    source = Product(left, array, right)
    return (Affine.of(source) + source.apply(array.offset)).shaped(*shape)


def stacked(pieces: Sequence[Affine | Values], length: int) -> Affine:
    """One after another. Each has this length, or is a number."""
    affine = [
        piece if isinstance(piece, Affine) else Affine({}, np.full(length, piece, float)) for piece in pieces
    ]
    blocks = {
        source: scipy.sparse.vstack(
            [piece.blocks.get(source, scipy.sparse.csr_array((len(piece), source.size))) for piece in affine],
            format="csr",
        )
        for source in dict.fromkeys(source for piece in affine for source in piece.blocks)
    }
    return Affine(blocks, np.concatenate([piece.offset for piece in affine]))
