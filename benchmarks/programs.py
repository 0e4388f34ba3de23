"""Users' own programs, and library ones with no other peer, at p = 100 against cvxpy's best free solver."""

import warnings
from pathlib import Path

import cvxpy as cp
import numpy as np
from harness import best_time, correlation, memory_of, report, samples

import cse

ACCURACY, P = 1e-6, 100
OWN = Path(__file__).parent / "programs.cse"
GROUPS = np.arange(P) // 5
OFF = 1 - np.eye(P)
DISTANCE = np.abs(np.subtract.outer(np.arange(P), np.arange(P)))


def l1(weights, variable):
    return cp.sum(cp.multiply(weights, cp.abs(variable)))


def gaussian(x, precision):
    return cp.sum(cp.multiply(x, precision)) - cp.log_det(precision)


def squares(x, theta):
    return cp.sum_squares(theta) / 2 - cp.sum(cp.multiply(x, theta))


def matrix_models(x, lam):
    """For each name, the objective and the constraints as a cvxpy user would write them."""
    k, low, eye = cp.Variable((P, P), symmetric=True), cp.Variable((P, P), PSD=True), np.eye(P)
    return {
        "elastic_precision": (gaussian(x, k) + cp.sum_squares(k) / 4 + l1(lam * OFF, k), []),
        "banded_precision": (gaussian(x, k) + l1(lam * OFF * (1 + DISTANCE / P), k), []),
        "precision_less_factors": (gaussian(x, k - low) + l1(lam * OFF, k) + 10 * lam * cp.trace(low), []),
        "confined_covariance": (squares(x, k) + l1(lam * OFF, k), [k >> 0.3 * eye, k << 6 * eye]),
        "sparse_correlation": (squares(x, k) + l1(lam * OFF, k), [k >> 1e-4 * eye, cp.diag(k) == 1]),
        "ising_logdet": (gaussian(x, k) + cp.trace(k) / 3 + l1(lam * OFF, k), []),
    }


def vector_models(x, lam):
    t = cp.Variable(P)
    norms = cp.sum(cp.norm(cp.reshape(t, (-1, 5), order="C"), axis=1))
    return {
        "quartic_groups": (cp.sum_squares(t) + cp.sum(t**4) - x @ t + lam * norms, []),
        "sparse_steps": (squares(x, t) + lam * (cp.norm1(t) + cp.norm1(cp.diff(t))), []),
    }


def best_solver(objective, constraints, optimum, scale, interior):
    """The least time, set-up included, of any solver and tolerance whose value is accurate."""
    runs = [("SCS", {"eps": eps}) for eps in 10.0 ** np.arange(-3, -10, -1)] + [("CLARABEL", {})] * interior
    times = {}
    for solver, options in runs:
        if solver not in times:

            def solve(solver=solver, options=options):
                return cp.Problem(cp.Minimize(objective), constraints).solve(solver=solver, **options)

            seconds, value = best_time(solve, repeats=3 if interior else 1)
            if abs(value - optimum) <= ACCURACY * scale:
                times[solver] = seconds
    return min((seconds, solver) for solver, seconds in times.items())


def race(name, x, lam, objective, constraints):
    is_own = f"estimator {name} " in OWN.read_text()
    estimator = cse.load(OWN, name=name) if is_own else cse.load(name)
    arguments = {"lam": lam} | ({"groups": GROUPS} if "groups" in name else {})
    optimum = estimator.fit(x, tol=1e-10, **arguments).objective

    def fit():
        return estimator.fit(x, tol=ACCURACY, **arguments)

    seconds, result = best_time(fit, repeats=5)
    assert result.status == "optimal" and result.solver != "cvxpy"
    # An interior-point method needs minutes and gigabytes for a cone of this size.
    peer, solver = best_solver(objective, constraints, optimum, max(P, abs(optimum)), interior=x.ndim == 1)
    report(name, seconds, peer, peak=memory_of(fit), gap=f"{result.gap:.0e}", peer_solver=solver)


def main():
    warnings.simplefilter("ignore", UserWarning)
    matrix, vector = correlation("stocks", slice(200, 300)), samples("khan")[0, :P]
    for x, lam, models in ((matrix, 0.15, matrix_models), (vector, 0.3, vector_models)):
        for name, model in models(x, lam).items():
            race(name, x, lam, *model)
