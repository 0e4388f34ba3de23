"""The published methods that the spectral solvers are raced against: ADMM with dense decompositions."""

import itertools
import time

import numpy as np
from scipy.sparse.csgraph import connected_components


def soft(v, threshold):
    return v - np.clip(v, -threshold, threshold)


def water_fill(values, k, exact):
    """clip(values - level, 0, 1), with a total of k, or of at most k."""
    knots = np.unique(np.concatenate([values, values - 1]))
    knots = knots[knots >= np.sort(values)[-min(k, len(values))] - 1]
    totals = np.clip(values - knots[:, None], 0, 1).sum(axis=1)
    level = np.interp(-k, -totals, knots)
    return np.clip(values - (level if exact else max(level, 0)), 0, 1)


def spectral_map(blocks, rule, symmetric):
    if symmetric:
        factors = [(vectors, values, vectors.T) for values, vectors in map(np.linalg.eigh, blocks)]
    else:
        factors = [np.linalg.svd(block, full_matrices=False) for block in blocks]
    spectra = [values for _, values, _ in factors]
    mapped = np.split(rule(np.concatenate(spectra)), np.cumsum([len(values) for values in spectra]))
    return [
        (left[:, new != 0] * new[new != 0]) @ right[new != 0]
        for (left, _, right), new in zip(factors, mapped)
    ]


def admm(blocks, thresholds, rule, symmetric=True):
    """Yields the spectral iterate and the sparse one. `rule(values, rho)` is the generator's prox."""
    rho = 1.0
    sparse, scaled = ([np.zeros_like(block) for block in blocks] for _ in range(2))
    while True:
        targets = [y - u + x / rho for y, u, x in zip(sparse, scaled, blocks)]
        point = spectral_map(targets, lambda values, rho=rho: rule(values, rho), symmetric)
        before, sparse = sparse, [soft(p + u, t / rho) for p, u, t in zip(point, scaled, thresholds)]
        scaled = [u + p - y for u, p, y in zip(scaled, point, sparse)]
        yield point, sparse
        primal = np.sqrt(sum(np.sum((p - y) ** 2) for p, y in zip(point, sparse)))
        dual = rho * np.sqrt(sum(np.sum((y - b) ** 2) for y, b in zip(sparse, before)))
        factor = 2.0 if primal > 10 * dual else 0.5 if dual > 10 * primal else 1.0
        rho, scaled = rho * factor, [u / factor for u in scaled]


def split(x, lam, k):
    """The single-linkage blocks of a correlation matrix. Lone variables are all alike, so k of them serve."""
    labels = connected_components(np.abs(x) > lam)[1]
    members = sorted((np.flatnonzero(labels == label) for label in range(labels.max() + 1)), key=len)
    lone = sum(len(block) == 1 for block in members)
    return [x[np.ix_(block, block)] for block in members[max(lone - k, 0) :]]


def time_to(start, is_accurate, patience):
    """The time that the steps themselves take to reach the accuracy. The baseline pays for no check.

    After `patience` seconds it is cut short, and the time is a lower bound.
    """
    states, seconds = start(), 0.0
    for step in itertools.count(1):
        started = time.perf_counter()
        state = next(states)
        seconds += time.perf_counter() - started
        if is_accurate(state):
            return seconds, step
        if seconds > patience:
            return seconds, f"{step} (cut short)"
