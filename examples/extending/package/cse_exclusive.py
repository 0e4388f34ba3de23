"""The exclusive lasso: entries compete within each group, at a cost of norm(theta[g], 1)^2 / 2."""

import numba
import numpy as np

import cse


def value(theta, groups):
    return np.sum(np.bincount(groups, np.abs(theta)) ** 2) / 2


def conjugate(y, groups):
    tops = np.zeros(groups.max() + 1)
    np.maximum.at(tops, groups, np.abs(y))
    return tops @ tops / 2


@numba.njit
def prox(v, step, groups):
    """Soft thresholding at `step` times what is left of the group."""
    totals, counts = np.zeros(groups.max() + 1), np.zeros(groups.max() + 1)
    levels = np.zeros(groups.max() + 1)
    for i in np.argsort(-np.abs(v)):
        g = groups[i]
        if abs(v[i]) > levels[g]:
            totals[g] += abs(v[i])
            counts[g] += 1
            levels[g] = step * totals[g] / (1 + step * counts[g])
    return np.sign(v) * np.maximum(np.abs(v) - levels[groups], 0.0)


EXCLUSIVE = cse.Atom(
    "exclusive",
    value,
    prox=prox,
    conjugate=conjugate,
    arguments=1,
    spaces=("vector",),
    invariant_under=("signs",),
)
