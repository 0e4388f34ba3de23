"""A basis of a subspace that keeps the zeros of its projection."""

import numpy as np

from cse.runtime.core.arrays import Array

# An entry of a unit vector below this is what rounding has left of a zero.
ZERO = 1e-9


def sparse_turn(vectors: Array, variances: Array, has_zeros: bool) -> Array:
    """The rotation of orthonormal `vectors` to a sparse basis. `variances` is the data's form on them.

    Each column of the projection lies in the subspace, so the sparsest one is taken out first. If none has a
    zero, the basis diagonalises `variances`, unless the solution `has_zeros` that other vectors help to make.
    """
    from scipy.sparse.csgraph import connected_components

    lengths = np.linalg.norm(vectors, axis=1)
    rows = vectors[lengths > ZERO]
    directions = rows / lengths[lengths > ZERO, None]
    used = (sizes := np.abs(directions @ rows.T)) > ZERO
    if vectors.shape[1] < 2 or (used.all() and not has_zeros):
        return np.linalg.eigh(variances)[1]
    count, labels = connected_components(used, directed=False)
    parts = []
    if count > 1:
        spans = [np.linalg.svd(rows[labels == label], full_matrices=False) for label in range(count)]
        parts = [turn[values > ZERO**0.5].T for _, values, turn in spans]
    if sum(part.shape[1] for part in parts) != vectors.shape[1]:
        counts = used.sum(axis=1)
        best = directions[np.lexsort((sizes.sum(axis=1), counts))[0]]
        if used.all():  # a subspace has room for one zero less than its dimension
            faintest = directions[np.argsort(np.abs(directions @ best))[: len(best) - 1]]
            best = best - np.linalg.pinv(faintest, ZERO**0.5) @ (faintest @ best)
        parts = np.split(np.linalg.svd(best[:, None])[0], [1], axis=1)
    return np.hstack(
        [part @ sparse_turn(rows @ part, part.T @ variances @ part, has_zeros) for part in parts]
    )
