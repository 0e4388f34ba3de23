"""Every library estimator through every route, at three sizes. The baseline of each route is `fit(x)`.

That of `path` is a cold fit at each of its values, and that of `select` is its path.
"""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from harness import best_time, memory_of, report, samples

import cse
from cse.sklearn import Program

MATRIX, SMALL_MATRIX, VECTOR, ROWS = (10, 100, 450), (10, 50, 200), (10, 10**4, 10**6), (30, 500, 5000)
SERIES, SMALL_ROWS, FEATURES = (30, 3000, 10**5), (30, 100, 300), (10, 100, 400)
# The sizes, and the parameters. The first is the one that a path varies.
ESTIMATORS = {
    "graphical_lasso": (MATRIX, {"lam": 0.2}),
    "mtp2": (MATRIX, {"lam": 0.05}),
    "ising_logdet": (MATRIX, {"lam": 0.2}),
    "ising": ((5, 12, 18), {"lam": 0.05}),
    "sparse_covariance": (MATRIX, {"lam": 0.1, "eps": 0.01}),
    "sparse_correlation": (MATRIX, {"lam": 0.1}),
    "sparse_pca": (MATRIX, {"lam": 0.3, "k": 2}),
    "joint_graphical_lasso": (SMALL_MATRIX, {"lam": 0.2, "lam2": 0.1}),
    "fused_graphical_lasso": (SMALL_MATRIX, {"lam": 0.2, "lam2": 0.1}),
    "lasso": (VECTOR, {"lam": 0.5}),
    "nonnegative": (VECTOR, {}),
    "isotonic": (VECTOR, {}),
    "group_lasso": (VECTOR, {"lam": 1.5}),
    "sparse_group_lasso": (VECTOR, {"lam": 0.3, "lam2": 0.3}),
    "low_rank": (ROWS, {"lam": 10.0}),
    "sparse_svd": (ROWS, {"lam": 0.7, "k": 2}),
    "convex_clustering": (ROWS, {"gamma": 0.5}),
    "convex_clustering_l1": (ROWS, {"gamma": 0.2}),
    "convex_biclustering": (SMALL_ROWS, {"gamma": 0.5}),
    "latent_graphical_lasso": (SMALL_MATRIX, {"lam": 0.1, "mu": 1.0}),
    "hub_graphical_lasso": (SMALL_MATRIX, {"lam": 0.2, "lam2": 0.1, "lam3": 0.5}),
    "time_varying_graphical_lasso": (SMALL_MATRIX, {"lam": 0.2, "beta": 0.1}),
    "trend_filter": (SERIES, {"lam": 5.0}),
    "matrix_completion": (ROWS, {"lam": 10.0}),
    "robust_pca": (SMALL_ROWS, {"lam": 0.1}),
    "ising_pseudolikelihood": ((5, 20, 60), {"lam": 0.02}),
    "linear_regression": (FEATURES, {"lam": 0.05}),
    "logistic_regression": (FEATURES, {"lam": 0.02}),
    "poisson_regression": (FEATURES, {"lam": 0.02}),
    "multinomial_regression": (FEATURES, {"lam": 0.02}),
}
# Each regression's response, from the standardised returns of one more stock.
RESPONSES = {
    "linear_regression": lambda y: y,
    "logistic_regression": lambda y: y > 0,
    "poisson_regression": lambda y: np.floor(np.abs(y)),
    "multinomial_regression": lambda y: np.array(["down", "flat", "up"])[np.digitize(y, [-0.4, 0.4])],
}


def inputs(declared, size):
    """x, and the arguments that give it from samples."""
    if declared.kind == "vector":
        data = np.random.default_rng(0).standard_normal((4, size))
        return data.mean(axis=0), {"data": data, "statistic": "mean"}
    if declared.kind == "matrix":
        return (rows := samples("usps")[:size, ::8].copy()), {"data": rows}
    data = samples("stocks")[:, :size]
    if declared.of_spins:
        data = np.where(np.vstack([data > 0, data <= 0]), 1.0, -1.0)  # means of 0, as x alone supposes
        return np.cov(data, rowvar=False, bias=True), {"data": data}
    if declared.kind == "stack":
        halves = np.array_split(data, 2)
        return np.array([np.corrcoef(half, rowvar=False) for half in halves]), {"data": halves}
    return np.corrcoef(data, rowvar=False), {"data": data}


def command_line(name, x, parameters):
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "input.npy"), x)
        command = [sys.executable, "-m", "cse", "fit", name, "--input", str(Path(folder, "input.npy"))]
        for key, value in parameters.items():
            np.save(Path(folder, f"{key}.npy"), value)
            command += ["--set", f"{key}={f'@{folder}/{key}.npy' if np.ndim(value) else value}"]
        return best_time(lambda: subprocess.run(command, check=True, capture_output=True), repeats=2)[0]


def timed(case, call, baseline=None):
    """Report one route, warmed up, and return its time."""
    call()
    seconds, result = best_time(call, budget=1)
    fits = list(result) if hasattr(result, "__len__") else [getattr(result, "fit_", result)]
    assert all(fit.status == "optimal" for fit in fits), case
    gap = f"{max(fit.gap for fit in fits):.0e}"
    report(case, seconds, baseline or seconds, peak=memory_of(call), gap=gap)
    return seconds


def run_design(name, size, parameters):
    """A design comes as `data=`, so that is the baseline."""
    estimator, case, data = cse.load(name), f"{name} {size:,}", samples("stocks")
    data = (data - data.mean(axis=0)) / data.std(axis=0)
    table = (data[:, :size], RESPONSES[name](data[:, -1])) if name in RESPONSES else (data[:, :size] > 0,)
    sampled = dict(zip(("data", "response"), table))
    plain = timed(f"{case} data=", lambda: estimator.fit(**sampled, **parameters))
    timed(f"{case} sklearn", lambda: Program(name, parameters).fit(*table), plain)
    levels = parameters["lam"] * np.geomspace(2, 1, 5)
    cold, _ = best_time(lambda: [estimator.fit(**sampled, lam=level) for level in levels], budget=1)
    walk = timed(f"{case} path", lambda: estimator.path(**sampled, lam=levels), cold)
    timed(f"{case} select", lambda: estimator.select(by="cv", cv=2, **sampled, lam=levels), walk)


def run(name, size, parameters):
    estimator = cse.load(name)
    if estimator.program.signature.design:
        return run_design(name, size, parameters)
    declared, case = estimator.program.signature.input, f"{name} {size:,}"
    x, sampled = inputs(declared, size)
    if "group" in name:
        parameters = parameters | {"groups": np.arange(size) // 5}
    plain = timed(f"{case} fit(x)", lambda: estimator.fit(x, **parameters))
    timed(f"{case} data=", lambda: estimator.fit(**sampled, **parameters), plain)
    graph = {"w": cse.neighbours(x)} if "clustering" in name else {}
    graph |= {"v": cse.neighbours(x.T)} if estimator.program.bicluster_graphs else {}
    timed(f"{case} module", lambda: estimator.module.solve(x, **parameters, **graph), plain)
    data, program = sampled["data"], Program(name, parameters, statistic=sampled.get("statistic"))
    is_stack = declared.kind == "stack"
    table = (np.vstack(data), np.repeat([0, 1], [*map(len, data)])) if is_stack else (data,)
    timed(f"{case} sklearn", lambda: program.fit(*table), plain)
    report(f"{case} command", command_line(name, x, parameters), plain)
    if parameters:
        over, level = next(iter(parameters.items()))
        levels = level * np.geomspace(2, 1, 5)
        cold, _ = best_time(lambda: [estimator.fit(x, **parameters | {over: v}) for v in levels], budget=1)
        varied = parameters | {over: levels}
        walk = timed(f"{case} path", lambda: estimator.path(x, **varied), cold)
        if declared.kind != "matrix":
            given = {"x": x} if estimator.program.result == "trend" else sampled
            timed(f"{case} select", lambda: estimator.select(by="cv", cv=2, **given, **varied), walk)


def main(*chosen):
    warnings.simplefilter("ignore", UserWarning)
    for name, (sizes, parameters) in ESTIMATORS.items():
        for size in sizes if not chosen or name in chosen else ():
            run(name, size, parameters)
