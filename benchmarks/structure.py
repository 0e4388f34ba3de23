"""Zeros, ranks and fusions of default fits of real tables, against independent tight solutions.

`python benchmarks/structure.py [ESTIMATOR ...] [--seeds FIRST LAST]`. A size in the reference is zero below
1e-10 and nonzero above 1e-8. It cannot tell if one lies between, or if its iteration did not reach rounding.
"""

import argparse
import time
import warnings
from collections import Counter
from functools import cache

import numpy as np
import scipy.sparse
import structure_references as references
from harness import samples
from scipy.sparse.csgraph import connected_components
from sklearn import datasets

import cse

ZERO, NONZERO, SEEDS = 1e-10, 1e-8, (0, 39)
BUNDLED = ("wine", "breast_cancer", "diabetes", "digits")
TABLES = (
    *BUNDLED,
    *("stocks", "usps", "breastcancer", "khan", "sachs", "bfi", "authors", "lung", "spi", "amgut"),
    "presidential_speech",
)


@cache
def table(name):
    return getattr(datasets, f"load_{name}")().data if name in BUNDLED else samples(name)


def draw(rng, rows, columns, classes=1):
    """Part of some table, standardised, with sizes in these ranges. No column is nearly constant."""
    data = table(rng.choice(TABLES))
    data = data[rng.permutation(len(data))[: classes * rng.integers(*rows)]]
    groups = np.array_split(data, classes)
    varies = np.all([(own != np.median(own, axis=0)).mean(axis=0) > 0.3 for own in groups], axis=0)
    chosen = rng.permutation(np.flatnonzero(varies))[: rng.integers(*columns)]
    groups = [(own[:, chosen] - own[:, chosen].mean(axis=0)) / own[:, chosen].std(axis=0) for own in groups]
    return groups if classes > 1 else groups[0]


def between(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def correlation(rng, columns=(8, 36), rows=(40, 400)):
    return np.corrcoef(draw(rng, rows, columns), rowvar=False)


def level(rng, x, low=0.03, high=0.8):
    return between(rng, low, high) * np.abs(np.triu(x, 1)).max()


def network(rng):
    x = correlation(rng)
    return x, {"lam": level(rng, x)}


def stack(rng, second="lam2"):
    x = np.array([np.corrcoef(own.T) for own in draw(rng, (30, 150), (6, 22), rng.integers(2, 4))])
    return x, {"lam": level(rng, x, high=0.5), second: level(rng, x, 0.01, 0.2)}


def latent(rng):
    x = correlation(rng, (8, 26))
    lam = level(rng, x, 0.05, 0.4)
    return x, {"lam": lam, "mu": lam * between(rng, 1.5, 6)}


def covariance(rng):
    x = correlation(rng, rows=(12, 60))
    return x, {"lam": level(rng, x, high=0.4), "eps": between(rng, 0.02, 0.6)}


def components(rng):
    x = correlation(rng, (8, 22))
    return x, {"lam": level(rng, x, 0.1, 0.7), "k": int(rng.integers(1, 4))}


def singular_vectors(rng):
    return draw(rng, (12, 22), (6, 14)), {"lam": between(rng, 0.1, 1.2), "k": int(rng.integers(1, 4))}


def clusters(rng):
    x = draw(rng, (25, 70), (2, 8))
    return x, {"gamma": between(rng, 0.1, 3), "w": cse.neighbours(x, k=5)}


def biclusters(rng):
    x = draw(rng, (15, 30), (6, 12))
    return x, {"gamma": between(rng, 0.5, 5), "w": cse.neighbours(x, k=4), "v": cse.neighbours(x.T, k=3)}


def regression(response):
    """The first column gives the response."""

    def case(rng):
        data = draw(rng, (40, 200), (10, 60))
        y, X = response(data[:, 0]), data[:, 1:]
        top = np.abs(X.T @ (y - y.mean(axis=0))).max() / len(y)
        return y, {"X": X, "lam": top * between(rng, 0.03, 0.8)}

    return case


def quantile(column, count):
    return np.argsort(np.argsort(column, kind="stable")) * count // len(column)


def spins(rng, columns):
    """Each column is cut at its median."""
    return 2.0 * np.apply_along_axis(quantile, 0, draw(rng, (80, 300), columns), 2) - 1


def ising(rng):
    own = spins(rng, (5, 11))
    x = own.T @ own / len(own)
    return x, {"lam": level(rng, x, 0.1)}


def pseudolikelihood(rng):
    own = spins(rng, (6, 25))
    return own, {"X": own, "lam": level(rng, np.cov(own.T), 0.1)}


CASES = {
    "graphical_lasso": network,
    "mtp2": network,
    "joint_graphical_lasso": stack,
    "fused_graphical_lasso": stack,
    "time_varying_graphical_lasso": lambda rng: stack(rng, "beta"),
    "latent_graphical_lasso": latent,
    "sparse_covariance": covariance,
    "sparse_pca": components,
    "sparse_svd": singular_vectors,
    "convex_clustering": clusters,
    "convex_biclustering": biclusters,
    "linear_regression": regression(lambda column: column),
    "logistic_regression": regression(lambda column: 1.0 * quantile(column, 2)),
    "poisson_regression": regression(lambda column: 1.0 * quantile(column, 6)),
    "multinomial_regression": regression(lambda column: np.eye(3)[quantile(column, 3)]),
    "ising": ising,
    "ising_pseudolikelihood": pseudolikelihood,
}


def same_clusters(labels, graph, is_apart):
    edges = scipy.sparse.triu(graph, 1).tocoo()
    fused = scipy.sparse.coo_array(
        (np.ones(edges.nnz)[~is_apart], np.array(edges.coords)[:, ~is_apart]), graph.shape
    )
    own = connected_components(fused, directed=False)[1]
    return np.array_equal(own[:, None] == own, labels[:, None] == labels)


def agrees(fit, params, kind, is_nonzero):
    """The fit's structure is read as it stands, with no threshold."""
    if kind == "entries":
        return np.array_equal((fit.direct if "direct" in fit.outputs else fit.theta) != 0, is_nonzero)
    if kind == "changes":
        return np.array_equal(np.triu(np.diff(fit.theta, axis=0), 1) != 0, np.triu(is_nonzero, 1))
    if kind == "rank":
        return fit.rank == is_nonzero.sum()
    if kind == "links":
        return same_clusters(fit.labels, params["w"], is_nonzero)
    return same_clusters(fit.column_labels, params["v"], is_nonzero)


def case(name, seed):
    return CASES[name](np.random.default_rng([seed, *name.encode()]))


def compare(name, x, params, fit):
    """The kinds of structure that differ, or None if the reference cannot tell."""
    try:
        sizes = {kind: np.abs(own) for kind, own in getattr(references, name)(x, **params).items()}
    except references.Unsettled:
        return None
    if any(np.any((own > ZERO) & (own < NONZERO)) for own in sizes.values()):
        return None
    return [kind for kind, own in sizes.items() if not agrees(fit, params, kind, own > ZERO)]


def run(name, seeds):
    estimator, seconds = cse.load(name), []
    undecided, unclear, wrong = [], [], []
    for seed in seeds:
        x, params = case(name, seed)
        started = time.process_time()
        with warnings.catch_warnings(action="ignore", category=cse.DataWarning):
            fit = estimator.fit(x, **params)
        seconds.append(time.process_time() - started)
        if fit.undecided:
            undecided.append(seed)
        elif (kinds := compare(name, x, params, fit)) is None:
            unclear.append(seed)
        elif kinds:
            wrong.append(f"{seed} ({', '.join(kinds)})")
    found = {"undecided": undecided, "reference cannot tell": unclear, "DIFFER": wrong}
    counts = Counter({"fits": len(seeds)} | {title: len(own) for title, own in found.items()})
    listed = "".join(f"  {title}: {' '.join(map(str, own))}" for title, own in found.items() if own)
    show(name, counts, f"  median {1000 * np.median(seconds):.1f} ms{listed}")
    return counts


def show(name, counts, more=""):
    decided = f"decided {1 - counts['undecided'] / counts['fits']:6.1%}"
    rest = f"differ {counts['DIFFER']}  reference cannot tell {counts['reference cannot tell']}"
    print(f"{name:<29} fits {counts['fits']:3}  {decided}  {rest}{more}", flush=True)


def main(names=(), seeds=SEEDS):
    show("all", sum((run(name, range(seeds[0], seeds[1] + 1)) for name in names or CASES), Counter()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="ESTIMATOR", help=", ".join(CASES))
    parser.add_argument("--seeds", nargs=2, type=int, default=SEEDS, metavar=("FIRST", "LAST"))
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(CASES):
        parser.error(f"there are no cases for {', '.join(sorted(unknown))}")
    main(arguments.names, arguments.seeds)
