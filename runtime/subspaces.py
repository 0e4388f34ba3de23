"""Following the leading eigenvectors or singular vectors of a matrix that changes slowly."""

import numpy as np

from cse.runtime.arrays import Array, frozen
from cse.runtime.reductions.forest import link, new_forest

# Vectors carried beyond those in use, so that a rising one is seen in time.
SPARE = 3
# Up to this size a full decomposition is as quick.
DENSE_SIZE = 40


class Subspace:
    """Approximate leading `values`, in descending order, with their `left` and `right` vectors."""

    def __init__(self, left: Array, right: Array, symmetric: bool) -> None:
        self.left, self.right, self.symmetric = left, right, symmetric
        self.values = np.empty(0, left.dtype)
        self.random = np.random.default_rng(0)

    @classmethod
    def of(cls, matrix: Array, symmetric: bool, wanted: int) -> "Subspace":
        left, right = (np.empty((size, 0), matrix.dtype) for size in matrix.shape)
        subspace = cls(left, right, symmetric)
        for _ in range(1 if min(matrix.shape) <= DENSE_SIZE else 6):
            subspace.refresh(matrix, wanted)
        return subspace

    def refresh(self, matrix: Array, used: int, preconditioner: Array | None = None) -> None:
        """One block Krylov step, keeping a few more than `used` vectors."""
        count = min(used + SPARE + used // 4, *matrix.shape)
        if min(matrix.shape) <= max(DENSE_SIZE, 3 * count):
            self.left, self.values, self.right = self._decompose(matrix, min(matrix.shape))
            return
        missing = count - self.right.shape[1]
        right = self.right[:, :count]
        if missing > 0:
            right = np.hstack([right, self.random.standard_normal((len(right), missing), matrix.dtype)])
        image = matrix @ right
        if preconditioner is not None:
            image = preconditioner @ (image - right @ (right.T @ image))
        if self.symmetric:
            basis = _orthonormal(right, image)
            turn, self.values, _ = self._decompose(basis.T @ (matrix @ basis), count)
            self.left = self.right = basis @ turn
        else:
            basis = _orthonormal(self.left[:, :count], image)
            turn, self.values, self.right = self._decompose(basis.T @ matrix, count)
            self.left = basis @ turn

    def _decompose(self, matrix: Array, count: int) -> tuple[Array, Array, Array]:
        if self.symmetric:
            values, vectors = np.linalg.eigh(matrix)
            leading = np.ascontiguousarray(vectors[:, : -count - 1 : -1])
            return leading, values[: -count - 1 : -1], leading
        right, values, left = np.linalg.svd(matrix.T, full_matrices=False)
        return left[:count].T, values[:count], right[:, :count]


def connected(links: Array, symmetric: bool) -> Array:
    """The entries within the components of `links`. Zeroing the rest is an average of sign flips."""
    offset = 0 if symmetric else len(links)
    forest = new_forest(offset + links.shape[1])
    link(forest, frozen(links.astype(float)), 0, offset, 0.0, 0.0)
    return forest[0, : len(links), None] == forest[0, offset:]


def _orthonormal(*parts: Array) -> Array:
    # Not SciPy's: it has its own BLAS, and two pools of spinning threads slow each other tenfold.
    return np.linalg.qr(np.hstack(parts))[0]
