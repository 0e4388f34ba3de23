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


def bare_products(data):
    """The upper triangle in single precision, tile by tile, with nothing done to it."""
    vectors, tile = np.array(data.T, np.float32, order="C"), np.empty(1024 * 2048, np.float32)
    for top in range(0, len(vectors), 1024):
        for left in range(top, len(vectors), 2048):
            rows, columns = vectors[top : top + 1024], vectors[left : left + 2048]
            np.matmul(rows, columns.T, out=tile[: len(rows) * len(columns)].reshape(len(rows), -1))


def block_data(size):
    """200 samples of blocks of 20 variables."""
    random = np.random.default_rng(0)
    factors = random.standard_normal((200, size // 20))
    return random.standard_normal((200, size)) + 1.5 * factors.repeat(20, axis=1)


def many_blocks(size):
    glasso, data = cse.load("graphical_lasso"), block_data(size)
    screening, _ = best_time(lambda: glasso.reduce(data=data, lam=0.5).labels)
    seconds, result = best_time(lambda: glasso.fit(data=data, lam=0.5))
    peak = peak_bytes(lambda: glasso.fit(data=data, lam=0.5)) + data.nbytes
    assert result.status == "optimal"
    report(
        f"screening p = {size:,}, bare products",
        screening,
        best_time(lambda: bare_products(data))[0],
        whole_fit=f"{seconds:.3g} s",
        peak_with_data=f"{peak / MIB:.0f} MiB",
    )


def one_block(side):
    """A field on a square grid, in which neighbours share noise."""
    noise, glasso = (
        np.random.default_rng(0).standard_normal((200, side + 1, side + 1)),
        cse.load("graphical_lasso"),
    )
    data = (noise[:, 1:, 1:] + noise[:, :-1, 1:] + noise[:, 1:, :-1] + noise[:, :-1, :-1]).reshape(200, -1)
    seconds, result = best_time(lambda: glasso.fit(data=data, lam=0.3), repeats=1)
    summary, size = result.summary(), side * side
    assert summary["status"] == "optimal" and summary["blocks"] == [size]
    del result
    copies = peak_bytes(lambda: glasso.fit(data=data, lam=0.3)) / (8 * size**2)
    print(f"one block of {size:,}: {seconds:.3g} s, {summary['edges']:,} edges, {copies:.2f} dense copies")


def main():
    warnings.simplefilter("ignore", cse.DataWarning)
    for case in (
        ("gordon", "correlation", 0.7),
        ("gordon", "correlation", 0.6),
        ("chowdary", "spearman", 0.85),
    ):
        race(*case)
    for size in (20_000, 200_000):
        many_blocks(size)
    one_block(142)
