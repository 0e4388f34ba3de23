"""Shrinking the spectrum of a matrix that changes slowly, when few values are left."""

import numpy as np

from cse.runtime.core.arrays import EPSILON, Array
from cse.runtime.linear import factors
from cse.runtime.linear.subspaces import DENSE_SIZE, GRAM_SPAN, SPARE, Subspace

# Vectors are followed while they are at most this share of all.
FOLLOWED_SHARE = 1 / 6
MOST_REFRESHES = 8


class Thresholder:
    """Lowers each eigenvalue, or singular value, by a level, and drops those that this takes below 0."""

    def __init__(self, symmetric: bool) -> None:
        self.symmetric, self.rank = symmetric, 0
        self.subspace: Subspace | None = None

    def reset(self) -> None:
        """Take a full decomposition next, in case a rising vector has been missed."""
        self.subspace = None

    def __call__(self, matrix: Array, level: float, accuracy: float) -> Array:
        """The answer is within about `accuracy`, in the Frobenius norm. Nothing proves that."""
        values, left, right = self.above(matrix, level, accuracy)
        if self.symmetric:
            root = left * np.sqrt(values - level)
            return root @ root.T
        return (left * (values - level)) @ right.T

    def above(self, matrix: Array, level: float, accuracy: float) -> tuple[Array, Array, Array]:
        """The values above the level, with their left and right vectors."""
        if self.subspace is None or not self._follow(self.subspace, matrix, level, accuracy):
            self.subspace = self._decomposed(np.asarray(matrix), level)
        found, rank = self.subspace, self.rank
        return found.values[:rank], found.left[:, :rank], found.right[:, :rank]

    def _follow(self, found: Subspace, matrix: Array, level: float, accuracy: float) -> bool:
        for _ in range(MOST_REFRESHES):
            if min(matrix.shape) <= DENSE_SIZE or self.rank + SPARE > FOLLOWED_SHARE * min(matrix.shape):
                break
            found.refresh(matrix, self.rank)
            rank = self.rank = int(np.sum(found.values > level))
            if rank == len(found.values):
                break
            misses = matrix @ found.right[:, :rank] - found.left[:, :rank] * found.values[:rank]
            weights = (found.values[:rank] - level) / (found.values[:rank] - found.values[-1])
            if np.linalg.norm(misses * weights) <= max(accuracy, 16 * EPSILON * np.linalg.norm(found.values)):
                return True
        return False

    def _decomposed(self, matrix: Array, level: float) -> Subspace:
        if self.symmetric:
            values, vectors = factors.eigh(matrix)
            left = right = vectors[:, ::-1].copy()
            values = values[::-1]
        else:
            left, values, right = _singular_above(matrix, level)
        found, self.rank = Subspace(left, right, self.symmetric), int(np.sum(values > level))
        found.values = values
        return found


def _singular_above(matrix: Array, level: float) -> tuple[Array, Array, Array]:
    """Left vectors, values and right vectors, of which those above the level are accurate."""
    if len(matrix) < matrix.shape[1]:
        return _singular_above(matrix.T, level)[::-1]
    gram = matrix.T @ matrix
    if gram.diagonal().max() <= (GRAM_SPAN * level) ** 2:
        squares, vectors = factors.eigh(gram)
        if squares[-1] <= (GRAM_SPAN * level) ** 2:
            used = int(np.sum(squares > level**2))
            count = min(used + used // 4 + SPARE, np.sum(squares > (level / GRAM_SPAN) ** 2))
            values, right = np.sqrt(squares[::-1][:count]), vectors[:, ::-1][:, :count].copy()
            return matrix @ (right / values), values, right
    left, values, right = factors.svd(matrix)
    return left, values, right.T
