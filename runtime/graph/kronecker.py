"""Normal equations of maps that act on the rows or the columns of a matrix, by one basis for each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from cse.runtime.core.arrays import Array, Values
from cse.runtime.graph.affine import Product, between
from cse.runtime.graph.form import GraphForm, Term
from cse.runtime.graph.linear_algebra import RIDGE, Inverse, dense, is_diagonal
from cse.runtime.linear import factors


class Grams(NamedTuple):
    """L'L takes theta to `factor * left @ theta @ right`, or near it. None is the identity."""

    left: Array | None
    right: Array | None
    factor: float


def grams_of(term: Term, form: GraphForm) -> Grams | None:
    (source, block), *others = term.map.affine.blocks.items()
    height, width = form.layout.space
    if others or np.square(np.diff(block.indptr), dtype=float).sum() > 20 * (block.shape[1] + block.shape[0]):
        return None
    gram = scipy.sparse.csr_array(block.T @ block)
    selects = is_diagonal(gram)
    if isinstance(source, Product):
        inner: Any = source.inner.blocks.get(form.variables[0])
        is_plain = len(source.inner.blocks) == 1 and source.inner.shape == (height, width)
        if not (selects and is_plain and inner is not None and is_diagonal(inner)):
            return None
        left = None if source.left is None else dense(source.left.T @ source.left)
        right = None if source.right is None else dense(source.right @ source.right.T)
        return Grams(left, right, gram.diagonal().mean() * np.mean(inner.diagonal() ** 2))
    if selects:
        return Grams(None, None, gram.diagonal().mean())
    left, right = gram[::width][:, ::width], gram[:width][:, :width]
    if not (scipy.sparse.kron(left, scipy.sparse.eye_array(width)) != gram).nnz:
        return Grams(left.toarray(), None, 1.0)
    is_right = not (scipy.sparse.kron(scipy.sparse.eye_array(height), right) != gram).nnz
    return Grams(None, right.toarray(), 1.0) if is_right else None


class Kronecker:
    """One basis for the rows of theta and one for its columns, in which the Gram matrices are diagonal.

    They are exactly so if each side has one Gram matrix, and otherwise this is a preconditioner.
    """

    def __init__(self, form: GraphForm, grams: Sequence[Grams]) -> None:
        self.basis, self.shape = form.variables[0].basis, form.layout.space
        self.is_symmetric = self.basis.shape[0] != self.basis.shape[1]
        sides: list[Any] = [[each[side] for each in grams if each[side] is not None] for side in (0, 1)]
        if self.is_symmetric:
            self.left = self.right = _eigenvectors(sides[0] + sides[1])
        else:
            self.left, self.right = map(_eigenvectors, sides)
        self.spectra = [
            (
                each.factor * _along(self.left, each.left, self.shape[0]),
                _along(self.right, each.right, self.shape[1]),
            )
            for each in grams
        ]

    def inverse(self, weights: Sequence[Values]) -> Inverse:
        values: Any = sum(np.mean(weight) * np.outer(*pair) for weight, pair in zip(weights, self.spectra))
        values = (values + values.T) / 2 if self.is_symmetric else values
        values = np.maximum(values, RIDGE * values.max())
        back = [None if vectors is None else vectors.T for vectors in (self.left, self.right)]

        def inverse(b: Array) -> Array:
            rotated = between(back[0], b.reshape(self.shape), self.right)
            return between(self.left, rotated / values, back[1]).ravel()

        return (lambda b: inverse(self.basis @ b) @ self.basis) if self.is_symmetric else inverse


def _eigenvectors(grams: Sequence[Array]) -> Array | None:
    return (
        factors.eigh(np.sum([gram / (np.trace(gram) or 1.0) for gram in grams], axis=0))[1] if grams else None
    )


def _along(vectors: Array | None, gram: Array | None, side: int) -> Array:
    return np.ones(side) if gram is None else np.maximum(np.sum(vectors * (gram @ vectors), axis=0), 0.0)
