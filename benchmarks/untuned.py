"""The graphical lasso against glassoFast on other shapes of input, and on one thread against two."""

import numpy as np
import scipy.linalg
from harness import best_time, correlation, report, report_mean
from logdet import race
from sklearn import datasets
from threadpoolctl import threadpool_limits

import cse


def sampled(precision, count, seed=0):
    noise = np.random.default_rng(seed).standard_normal((len(precision), count))
    return np.corrcoef(scipy.linalg.solve_triangular(scipy.linalg.cholesky(precision), noise))


def from_graph(adjacency, count):
    """Samples of a Gaussian model on this graph, a little way from singular."""
    adjacency = adjacency + adjacency.T
    return sampled(np.eye(len(adjacency)) - 0.95 * adjacency / np.linalg.eigvalsh(adjacency)[-1], count)


def factors(size, count, noise, groups=1):
    """Each group of variables is one factor, and a little noise."""
    random = np.random.default_rng(1)
    common = random.standard_normal((groups, count)).repeat(size // groups, axis=0)
    return np.corrcoef(common + noise * random.standard_normal((size, count)))


def bundled(load):
    data = load().data
    return np.corrcoef(data[:, data.std(axis=0) > 0], rowvar=False)


def cases():
    """A name, x, and the values of lam."""
    yield "stocks 100-400", correlation("stocks", slice(100, 400)), (0.02, 0.2)
    yield "khan, even genes", correlation("khan", slice(0, None, 2)), (0.3, 0.6)
    yield "golub 2000-3500", correlation("golub", slice(2000, 3500)), (0.45,)
    yield "colon 0-100", correlation("colon", slice(100)), (0.001, 0.01)
    yield "usps", correlation("usps"), (0.001, 0.3)
    yield "lung", correlation("lung"), (0.05,)
    yield "collinear, 0.96", factors(200, 400, 0.2), (0.01, 0.3)
    yield "collinear, 0.998", factors(60, 200, 0.05), (0.001, 0.1)
    yield "collinear, 5 factors", factors(300, 100, 0.2, 5), (0.05,)
    yield "chain", from_graph(np.eye(1000, k=1), 500), (0.2,)
    yield "hubs", from_graph(np.kron(np.eye(20), np.eye(40)[:, :1] * (np.arange(40) > 0)), 500), (0.1,)
    line, eye = np.eye(32, k=1), np.eye(32)
    yield "grid", from_graph(np.kron(line, eye) + np.kron(eye, line), 500), (0.12,)
    yield "dense", sampled(np.eye(300), 600), (0.005,)
    yield "tiny blocks", factors(6000, 400, 0.6, 2000), (0.4,)


def small_cases():
    """Of 10 to 61 variables, where the cost of a call counts."""
    for name in ("diabetes", "wine", "breast_cancer", "digits"):
        yield name, bundled(getattr(datasets, f"load_{name}")), (0.01, 0.2)
    yield "bfi", correlation("bfi"), (0.04, 0.15)


def two_threads(name, lam):
    glasso, x = cse.load("graphical_lasso"), correlation(name)
    times = []
    for count in (2, 1):
        with threadpool_limits(count):
            times.append(best_time(lambda: glasso.fit(x, lam=lam, diagonal=1))[0])
    report(f"{name} {lam}, one thread", *times)


def race_all(title, cases, chosen):
    glasso, ratios = cse.load("graphical_lasso"), []
    for name, x, levels in cases:
        for lam in levels if not chosen or title in chosen or name.startswith(chosen) else ():
            assert glasso.fit(x, lam=lam).status == "optimal"
            ratios.append(race(f"{name} {lam}", x, lam, diagonal=0, patience=3))
    if ratios:
        print(f"{title} inputs:", end=" ")
        report_mean(ratios)


def main(*chosen):
    race_all("large", cases(), chosen)
    race_all("small", small_cases(), chosen)
    two_threads("khan", 0.5)
    two_threads("golub", 0.6)
