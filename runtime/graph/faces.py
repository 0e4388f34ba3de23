"""Moving the unknowns onto a face: the kinks and bounds at which the proxes left the terms."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse

from cse.runtime.core.arrays import Array
from cse.runtime.graph.form import GraphForm
from cse.runtime.graph.linear_algebra import Inverse, factor, vstacked
from cse.runtime.linear.iterative import conjugate_gradients
from cse.runtime.native.union_find import connected

# More general equations than this, if they are dense or fill in, take conjugate gradients and no factor.
MOST_ROWS = 1500


def onto_face(form: GraphForm, u: Array, targets: Sequence[Array], held: Sequence[Array]) -> Array:
    """The nearest unknowns at which each term's `held` entries equal its target's.

    Zeros and ties between unknowns are exact. Any other equation holds to rounding.
    """
    size = form.size
    values, is_fixed = np.zeros(size), np.zeros(size, bool)
    ties, equations = [np.empty((2, 0), np.int64)], []
    for term, target, mask in zip(form.terms, targets, held):
        if not mask.any():
            continue
        wanted, rest = target - term.offset, mask.copy()
        rows, unknowns, slopes = term.map.simple_rows
        chosen = mask[rows]
        values[unknowns[chosen]], is_fixed[unknowns[chosen]] = (wanted[rows] / slopes)[chosen] + 0.0, True
        rest[rows] = False
        rows, *ends = term.map.differences
        chosen = mask[rows] & (wanted[rows] == 0)
        ties.append(np.array(ends)[:, chosen])
        rest[rows[chosen]] = False
        if rest.any():
            equations.append((term, np.flatnonzero(rest), wanted[rest]))
    pairs = np.hstack(ties)
    labels = connected(size, *pairs) if pairs.size else np.arange(size)
    counts = np.bincount(labels)
    levels, freedom = np.bincount(labels, u) / counts, 1 / counts
    levels[labels[is_fixed]], freedom[labels[is_fixed]] = values[is_fixed], 0.0
    u = levels[labels]
    if not equations:
        return u

    def allowed(move: Array) -> Array:
        return (np.bincount(labels, move) * freedom)[labels]

    def image(point: Array) -> Array:
        return np.concatenate([term.map(point)[rows] for term, rows, _ in equations])

    stops = np.cumsum([len(rows) for _, rows, _ in equations])

    def adjoint(y: Array) -> Array:
        pulls = (
            term.map.adjoint(np.bincount(rows, own, len(term.offset)))
            for (term, rows, _), own in zip(equations, np.split(y, stops[:-1]))
        )
        return sum(pulls, np.zeros(size))

    inverse: Inverse = np.copy
    if stops[-1] <= MOST_ROWS and not any(term.map.products for term, _, _ in equations):
        spread = scipy.sparse.csr_array((np.sqrt(freedom)[labels], labels, np.arange(size + 1)))
        matrix = vstacked([term.map.matrix[rows] for term, rows, _ in equations], size) @ spread
        inverse = factor(matrix @ matrix.T)
    wanted = np.concatenate([own for _, _, own in equations])
    for _ in range(2):
        y = conjugate_gradients(lambda y: image(allowed(adjoint(y))), inverse, wanted - image(u), 1e-8, 100)
        u = u + allowed(adjoint(y))
    return u
