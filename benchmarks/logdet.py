"""The graphical lasso against glassoFast, at an objective within 1e-7 per variable of the optimum."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from harness import best_time, correlation, peak_bytes, report, report_mean, run_r
from scipy.sparse.csgraph import connected_components

import cse

ACCURACY = 1e-7
# More than R needs to start, and to read and write the matrices.
START_SECONDS = 4
CASES = [
    ("stocks", 0.1),
    ("stocks", 0.3),
    ("usps", 0.02),
    ("breastcancer", 0.3),
    ("khan", 0.7),
    ("khan", 0.5),
    ("colon", 0.85),
    ("golub", 0.65),
]
# The data, and the ends of 30 values of lam.
PATHS = [("stocks", 0.5, 0.05), ("usps", 0.3, 0.03), ("breastcancer", 0.6, 0.3)]


def objective(x, precision, lam, diagonal):
    """Scores both sides, and shares no code with either."""
    precision = (precision + precision.T) / 2
    _, labels = connected_components(precision != 0)
    logdet = 0.0
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        try:
            logdet += 2 * np.log(np.diag(np.linalg.cholesky(precision[np.ix_(members, members)]))).sum()
        except np.linalg.LinAlgError:
            return np.inf
    penalty = np.abs(precision).sum() - (1 - diagonal) * np.trace(precision)
    return -logdet + np.vdot(x, precision) + lam * penalty


def glassofast(x, lam, diagonal, optimum, patience=60):
    """Its best time at the loosest threshold that reaches the accuracy. `patience` if it takes longer."""
    with tempfile.TemporaryDirectory() as folder:
        x.tofile(Path(folder, "x"))
        script = "glassofast.R", folder, len(x), lam, diagonal
        for threshold in 10 ** np.arange(-1, -12, -0.5):
            try:
                seconds = float(run_r(*script, threshold, 1, timeout=patience + START_SECONDS))
            except subprocess.TimeoutExpired:
                return patience
            precision = np.fromfile(Path(folder, "precision")).reshape(x.shape)
            if objective(x, precision, lam, diagonal) <= optimum + ACCURACY * len(x):
                break
        return min(seconds, float(run_r(*script, threshold, 200 if seconds < 0.01 else 2)))


def race(case, x, lam, diagonal=1, patience=60):
    glasso = cse.load("graphical_lasso")

    def fit(tol=ACCURACY):
        return glasso.fit(x, lam=lam, diagonal=diagonal, tol=tol)

    optimum = objective(x, -fit(1e-10).theta, lam, diagonal)
    seconds, result = best_time(fit, repeats=200 if len(x) < 100 else 3)
    error = (objective(x, -result.theta, lam, diagonal) - optimum) / len(x)
    assert result.status == "optimal" and error <= ACCURACY
    largest = np.bincount(result.labels).max()
    copies = peak_bytes(fit) / (8 * largest**2)
    peer = glassofast(x, lam, diagonal, optimum, patience)
    case += " (peer cut short)" * (peer == patience)
    return report(case, seconds, peer, block=largest, error=f"{error:.0e}", peak_copies=f"{copies:.1f}")


def path_against_cold_fits(name, first, last, tol):
    glasso, x, levels = cse.load("graphical_lasso"), correlation(name), np.geomspace(first, last, 30)
    seconds, path = best_time(lambda: glasso.path(x, lam=levels, tol=tol))
    cold, fits = best_time(lambda: [glasso.fit(x, lam=lam, tol=tol) for lam in levels])
    assert all(abs(a.objective - b.objective) <= a.gap + b.gap for a, b in zip(path, fits, strict=True))
    report(f"{name} path, tol={tol}, cold fits", seconds, cold)


def main():
    report_mean([race(f"{name} {lam}", correlation(name), lam) for name, lam in CASES])
    for case in PATHS:
        for tol in (ACCURACY, None):
            path_against_cold_fits(*case, tol)
