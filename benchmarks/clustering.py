"""Paths of 50 convex clusterings, certified to 1e-4, against accelerated AMA in NumPy and SciPy."""

import time

import numpy as np
import scipy.sparse
from harness import best_time, peak_bytes, report, samples

import cse

ACCURACY = 1e-4


def authors():
    counts = samples("authors")
    return (counts - counts.mean(axis=0)) / counts.std(axis=0, ddof=1)


def usps():
    left, values, _ = np.linalg.svd(samples("usps") - samples("usps").mean(axis=0), full_matrices=False)
    return left[:, :10] * values[:10]


def moons(size=20_000):
    angles = np.linspace(0, np.pi, size // 2)
    arc = np.column_stack([np.cos(angles), np.sin(angles)])
    return np.vstack([arc, [1, 0.5] - arc]) + 0.1 * np.random.default_rng(0).standard_normal((size, 2))


CASES = [(authors, 0.5, 50), (usps, 0.1, 100), (moons, 0.005, 50)]


def ama(x, graph, gammas, seconds):
    """Dual projected gradient with momentum and warm starts. Returns the steps that it finished in time."""
    edges = scipy.sparse.triu(graph, 1).tocoo()
    count, deadline = edges.nnz, time.perf_counter() + seconds
    signs = (
        np.repeat([1.0, -1.0], count),
        (np.tile(np.arange(count), 2), np.concatenate([edges.row, edges.col])),
    )
    difference = scipy.sparse.csr_array(signs, shape=(count, len(x)))
    gather, degrees = difference.T.tocsr(), np.diff(graph.indptr)
    step, flows = 1 / (degrees[edges.row] + degrees[edges.col]).max(), np.zeros((count, x.shape[1]))
    for done, gamma in enumerate(gammas):
        radii, ahead = gamma * edges.data, flows
        for iteration in range(1, 10**9):
            trial = ahead + step * (difference @ (x - gather @ ahead))
            trial *= (radii / np.maximum(np.sqrt(np.einsum("ij,ij->i", trial, trial)), radii))[:, None]
            ahead, flows = trial + (iteration - 1) / (iteration + 2) * (trial - flows), trial
            if iteration % 10 == 0:
                u = x - gather @ flows
                primal = np.sum((x - u) ** 2) / 2 + radii @ np.linalg.norm(difference @ u, axis=1)
                if primal - np.sum(x * x - u * u) / 2 <= ACCURACY * primal:
                    break
                if time.perf_counter() > deadline:
                    return done
    return len(gammas)


def race(make, low, high, patience=100):
    """The baseline gets `patience` times our time. If it is cut short, the ratio is a lower bound."""
    clustering, x, gammas = cse.load("convex_clustering"), make(), np.geomspace(low, high, 50)
    graph = cse.neighbours(x, k=10, connect=False)
    seconds, path = best_time(lambda: clustering.path(x, w=graph, gamma=gammas, tol=ACCURACY))
    assert all(fit.status == "optimal" for fit in path)
    default, _ = best_time(lambda: clustering.path(x, w=graph, gamma=gammas), repeats=1)
    peer, done = best_time(lambda: ama(x, graph, gammas, patience * seconds), repeats=1)
    report(make.__name__, seconds, peer, peer_steps=f"{done} of 50", default_tol=f"{default:.3g} s")


def growth():
    clustering = cse.load("convex_clustering")
    for size in (20_000, 200_000):
        random = np.random.default_rng(0)
        x = 4 * random.standard_normal((20, 3))[random.integers(20, size=size)] + random.standard_normal(
            (size, 3)
        )

        def fit(x=x):
            return clustering.fit(x, gamma=0.2)

        seconds, result = best_time(fit, repeats=1)
        clusters, memory = result.labels.max() + 1, peak_bytes(fit) / 2**20
        print(
            f"{size:,} points: {seconds:.3g} s, {memory:.0f} MiB, {clusters:,} clusters, {result.status}",
            flush=True,
        )


def main():
    race(*CASES[0], patience=120)
    for case in CASES[1:]:
        race(*case, patience=33)
    growth()
