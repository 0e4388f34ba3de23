"""From wide samples to a certified fit, against corrcoef, SciPy's components and glassoFast on each block."""

import warnings

import numpy as np
from harness import best_time, peak_bytes, report, samples
from logdet import ACCURACY, glassofast, objective
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.stats import rankdata

import cse

MIB = 2**20


def race(name, statistic, lam):
    """The peer is charged for its largest block only."""
    glasso, data = cse.load("graphical_lasso"), samples(name)

    def fit():
        return glasso.fit(data=data, statistic=statistic, lam=lam, diagonal=1, tol=ACCURACY)

    def split():
        x = np.corrcoef(rankdata(data, axis=0) if statistic == "spearman" else data, rowvar=False)
        if statistic == "spearman":
            x = 2 * np.sin(x * (np.pi / 6), out=x)
        labels = connected_components(csr_array((x > lam) | (x < -lam)))[1]
        members = np.flatnonzero(labels == np.bincount(labels).argmax())
        return x[np.ix_(members, members)]

    (seconds, result), (splitting, block) = best_time(fit), best_time(split, repeats=1)
    assert result.status == "optimal" and np.bincount(result.labels).max() == len(block)
    optimum = objective(block, -glasso.fit(block, lam=lam, diagonal=1, tol=1e-9).theta, lam, 1)
    memory = f"{peak_bytes(fit) / MIB:.0f} MiB against {peak_bytes(split) / MIB:.0f}"
    report(
        f"{name} {statistic} {lam}",
        seconds,
        splitting + glassofast(block, lam, 1, optimum),
        block=len(block),
        peak=memory,
    )


def synthetic(size):
    random, glasso = np.random.default_rng(0), cse.load("graphical_lasso")
    data = random.standard_normal((200, size)) + 1.5 * random.standard_normal((200, size // 20)).repeat(
        20, axis=1
    )
    results = []
    seconds, peak = best_time(
        lambda: peak_bytes(lambda: results.append(glasso.fit(data=data, lam=0.5))), repeats=1
    )
    print(
        f"p = {size:,}: {seconds:.3g} s, {peak / MIB:.0f} MiB beyond the data, {results[0].status}",
        flush=True,
    )


def main():
    warnings.simplefilter("ignore", cse.DataWarning)
    for case in (
        ("gordon", "correlation", 0.7),
        ("gordon", "correlation", 0.6),
        ("chowdary", "spearman", 0.85),
    ):
        race(*case)
    for size in (20_000, 200_000):
        synthetic(size)
