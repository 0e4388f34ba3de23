"""Spectral generators against ADMM with dense decompositions, and MTP2 against cvxpy with SCS."""

import warnings
from functools import partial

import numpy as np
from baselines import admm, split, time_to, water_fill
from harness import best_time, correlation, memory_of, report, samples

import cse

ACCURACY = 1e-4
FLOOR_ACCURACY = 1e-6
PCA_CASES = [("stocks", 0.3, 2), ("stocks", 0.5, 5), ("breastcancer", 0.5, 3), ("khan", 0.7, 3)]
PCA_CASES += [("usps", 0.3, 4), ("stocks", 0.15, 5)]
FLOOR_CASES = [(0.1, 0.01), (0.2, 1e-4), (0.3, 0.1), (0.1, 0.2)]


def race_fantope(case, estimator, x, blocks, lam, k):
    symmetric = x.shape[0] == x.shape[1]
    call = partial(estimator.fit, x, lam=lam, k=k, tol=ACCURACY)
    seconds, fit = best_time(call)
    assert fit.status == "optimal"
    # The baseline is held only to our objective plus the accuracy, which is looser than our certificate.
    target = fit.objective + ACCURACY * abs(fit.objective)

    def is_accurate(state):
        return (
            sum(lam * np.abs(theta).sum() - np.vdot(block, theta) for theta, block in zip(state[0], blocks))
            <= target
        )

    def start():
        return admm(
            blocks, [lam] * len(blocks), lambda values, _: water_fill(values, k, symmetric), symmetric
        )

    peer, steps = time_to(start, is_accurate, patience=60 * seconds + 10)
    report(
        case,
        seconds,
        peer,
        block=max(map(len, blocks)),
        rank=fit.rank,
        peak=memory_of(call),
        peer_steps=steps,
    )


def race_floor(x, lam, eps):
    estimator, thresholds = cse.load("sparse_covariance"), lam * (1 - np.eye(len(x)))
    seconds, fit = best_time(lambda: estimator.fit(x, lam=lam, eps=eps, tol=FLOOR_ACCURACY))

    def objective(theta):
        return np.sum((theta - x) ** 2) / 2 + np.sum(thresholds * np.abs(theta))

    def start():
        return admm([x], [thresholds], lambda values, rho: np.maximum(values * rho / (1 + rho), eps))

    target = objective(fit.theta) * (1 + FLOOR_ACCURACY)
    peer, steps = time_to(start, lambda state: objective(state[0][0]) <= target, patience=60)
    touching = np.sum(np.linalg.eigvalsh(fit.theta) < eps + 1e-3)
    report(f"sparse_covariance {lam} eps={eps}", seconds, peer, on_the_floor=touching, peer_steps=steps)


def race_mtp2():
    import cvxpy as cp

    mtp2, x = cse.load("mtp2"), correlation("stocks")
    seconds, fit = best_time(lambda: mtp2.fit(x))
    print(f"mtp2, all stocks: {seconds:.3g} s, {fit.status}, gap {fit.gap:.1e}")
    x = x[:100, :100]
    optimum = mtp2.fit(x, tol=1e-11).objective
    seconds, _ = best_time(lambda: mtp2.fit(x, tol=1e-6))

    def scs(eps):
        precision = cp.Variable(x.shape, symmetric=True)
        objective = cp.Minimize(cp.sum(cp.multiply(x, precision)) - cp.log_det(precision))
        return cp.Problem(objective, [cp.upper_tri(precision) <= 0]).solve(solver="SCS", eps=eps)

    for eps in 10.0 ** np.arange(-3, -9, -1):
        peer, value = best_time(lambda eps=eps: scs(eps), repeats=1)
        if abs(value - optimum) <= 1e-6 * len(x):
            break
    report("mtp2, 100 stocks", seconds, peer)


def main():
    warnings.simplefilter("ignore", cse.DataWarning)
    for name, lam, k in PCA_CASES:
        x = correlation(name)
        race_fantope(f"sparse_pca {name} {lam} k={k}", cse.load("sparse_pca"), x, split(x, lam, k), lam, k)
    x = samples("khan") - samples("khan").mean(axis=0)
    for lam in (1.0, 2.0):
        race_fantope(f"sparse_svd khan {lam} k=3", cse.load("sparse_svd"), x, [x], lam, 3)
    for lam, eps in FLOOR_CASES:
        race_floor(correlation("stocks"), lam, eps)
    race_mtp2()
