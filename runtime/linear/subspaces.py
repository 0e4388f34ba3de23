"""Following the leading eigenvectors or singular vectors of a matrix that changes slowly."""

import numpy as np

from cse.runtime.core.arrays import Array, read_only
from cse.runtime.linear import factors, jacobi
from cse.runtime.native.jit import vector_kernel
from cse.runtime.native.union_find import link, new_forest

# Vectors carried beyond those in use, so that a rising one is seen in time.
SPARE = 3
# Up to this size a full decomposition is as quick.
DENSE_SIZE = 40
# Up to this size and count, a step costs less in one kernel than through BLAS.
KERNEL_SIZE, KERNEL_COUNT = 128, 16
# A vector adds a direction if this share of its squared length is left.
NEW_DIRECTION = 1e-6
# A Gram matrix serves for the singular values within this factor of the largest.
GRAM_SPAN = 1e3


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
            subspace.follow(matrix, wanted)
        return subspace

    def follow(self, matrix: Array, used: int) -> None:
        """As `refresh`, for a matrix near the last. Even a small one is decomposed only approximately."""
        size, known = self.left.shape
        count = _count(used, size)
        count, is_small = (size if _is_dense(size, count) else count), size <= KERNEL_SIZE
        if not (self.symmetric and is_small and used <= KERNEL_COUNT and count <= known):
            return self.refresh(matrix, used)
        rows, self.values = self.left.T[:count].copy(), np.empty(count)
        jacobi.improve(matrix, rows, self.values, used + 1)
        self.left = self.right = rows.T

    def refresh(self, matrix: Array, used: int, preconditioner: Array | None = None) -> None:
        """One block Krylov step, keeping a few more than `used` vectors."""
        count = _count(used, min(matrix.shape))
        if _is_dense(min(matrix.shape), count):
            self.left, self.values, self.right = self._decompose(matrix, min(matrix.shape))
            return
        missing = count - self.right.shape[1]
        right = self.right[:, :count]
        if missing > 0:
            right = np.hstack([right, self.random.standard_normal((len(right), missing), matrix.dtype)])
        image = matrix @ right
        old = right if self.symmetric else self.left[:, :count]
        if missing <= 0 or preconditioner is not None:
            image -= old @ (old.T @ image)
        basis = _orthonormal(old, image if preconditioner is None else preconditioner @ image)
        if self.symmetric:
            rotation, self.values, _ = self._decompose(basis.T @ (matrix @ basis), count)
            self.left = self.right = basis @ rotation
        else:
            rows = basis.T @ matrix
            rotation, self.values, self.right = _by_gram(rows, count, used) or self._decompose(rows, count)
            self.left = basis @ rotation

    def _decompose(self, matrix: Array, count: int) -> tuple[Array, Array, Array]:
        if self.symmetric:
            values, vectors = factors.eigh(matrix)
            leading = np.ascontiguousarray(vectors[:, : -count - 1 : -1])
            return leading, values[: -count - 1 : -1], leading
        right, values, left = factors.svd(matrix.T)
        return left[:count].T, values[:count], right[:, :count]


def _count(used: int, size: int) -> int:
    return min(used + SPARE + used // 4, size)


def _is_dense(size: int, count: int) -> bool:
    return size <= max(DENSE_SIZE, 3 * count)


def _by_gram(rows: Array, count: int, used: int) -> tuple[Array, Array, Array] | None:
    """The leading singular triples at a third of the cost, if the `used` ones lose few digits that way."""
    if rows.dtype != np.float64 or not 1e-100 < abs(rows[0]).max() < 1e100:
        return None
    squares, vectors = factors.eigh(rows @ rows.T)
    squares, vectors = squares[: -count - 1 : -1], vectors[:, : -count - 1 : -1].copy()
    if squares[:used].min(initial=np.inf) * GRAM_SPAN**2 < squares[0] or not squares[-1] > 1e-13 * squares[0]:
        return None
    values = np.sqrt(squares)
    return vectors, values, rows.T @ (vectors / values)


def connected(links: Array, symmetric: bool) -> Array:
    """The entries within the components of `links`. Zeroing the rest is an average of sign flips."""
    offset = 0 if symmetric else len(links)
    forest = new_forest(offset + links.shape[1])
    link(forest, read_only(links.astype(float)), 0, offset, 0.0, 0.0)
    return forest[0, : len(links), None] == forest[0, offset:]


def _orthonormal(old: Array, new: Array) -> Array:
    """A basis of both. Householder's method is slow on so few columns, so it is kept for hard cases."""
    both = np.hstack([old, new])
    basis, rotation = both.astype(float), np.zeros((both.shape[1],) * 2)
    if (count := _gram_schmidt(basis.T @ basis, rotation)) >= new.shape[1]:
        return (basis @ rotation[:count].T).astype(both.dtype, copy=False)
    # Not SciPy's: it has its own BLAS, and two pools of spinning threads slow each other tenfold.
    return np.linalg.qr(both)[0]


@vector_kernel
def _gram_schmidt(gram: Array, rotation: Array) -> int:
    """Fill `rotation` with the coefficients of an orthonormal basis. Returns the size of that basis."""
    count, image = 0, np.empty(len(gram))
    for k in range(len(gram)):
        row, rest = rotation[count], gram[k, k]
        for j in range(k + 1):
            row[j] = j == k
        for earlier in range(count):
            image[earlier] = 0
            for j in range(k):
                image[earlier] += rotation[earlier, j] * gram[k, j]
            rest -= image[earlier] ** 2
            for j in range(k):
                row[j] -= image[earlier] * rotation[earlier, j]
        if rest > NEW_DIRECTION * gram[k, k]:
            for j in range(k + 1):
                row[j] /= np.sqrt(rest)
            count += 1
    return count
