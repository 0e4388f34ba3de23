"""Vector estimators, with their certificates and theta built, against the obvious NumPy expression."""

import numpy as np
from harness import best_time, memory_of, report
from scipy.optimize import isotonic_regression

import cse

LAM, GROUP = 1.0, 10


def soft(x, lam):
    return np.sign(x) * np.maximum(np.abs(x) - lam, 0)


def shrunk(x, groups, radius):
    norms = np.sqrt(np.bincount(groups, x * x))
    return x * np.maximum(1 - radius / np.maximum(norms, 1e-300), 0)[groups]


def cases(size):
    random = np.random.default_rng(0)
    x, groups, weights = random.standard_normal(size), np.arange(size) // GROUP, random.uniform(size=size)
    rising = x + np.linspace(0, 3, size)
    yield "lasso", x, {"lam": LAM}, lambda: soft(x, LAM)
    yield "lasso", x, {"lam": LAM, "weights": weights}, lambda: soft(x, LAM * weights)
    yield "nonnegative", x, {}, lambda: np.maximum(x, 0)
    yield "group_lasso", x, {"lam": 3.0, "groups": groups}, lambda: shrunk(x, groups, 3.0)
    yield (
        "sparse_group_lasso",
        x,
        {"lam": 0.5, "lam2": 0.5, "groups": groups},
        lambda: shrunk(soft(x, 0.5), groups, 0.5 * np.sqrt(np.bincount(groups))),
    )
    yield "isotonic", rising, {}, lambda: isotonic_regression(rising).x


def race(name, x, arguments, expression):
    estimator, repeats = cse.load(name), 5 if len(x) > 10**5 else 100

    def solved():
        fit = estimator.fit(x, **arguments)
        return fit, fit.theta

    (seconds, (fit, theta)), (peer, expected) = best_time(solved, repeats), best_time(expression, repeats)
    assert fit.status == "optimal"
    case = f"{name}{' weighted' * ('weights' in arguments)} n={len(x):,}"
    report(case, seconds, peer, peak=memory_of(solved), error=f"{np.abs(theta - expected).max():.0e}")


def main():
    for size in (100, 10**5, 10**7):
        for case in cases(size):
            race(*case)
