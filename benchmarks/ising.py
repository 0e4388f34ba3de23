"""A whole Ising fit against one enumeration: NumPy computing all energies by matrix product."""

import numpy as np
from harness import best_time, report, samples
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

import cse

ACCURACY = 1e-7
CASES = [("ability", lam) for lam in (0, 0.01, 0.05, 0.1, 0.2)]


def energies(states, theta):
    return np.einsum("si,si->s", states @ theta, states)


def objective(spins, states, theta, lam):
    """The penalised likelihood at the best fields. It shares no code with the solver."""
    means, coupled = spins.mean(axis=0), energies(states, theta)

    def loss(fields):
        total = coupled + states @ fields
        return logsumexp(total) - fields @ means, softmax(total) @ states - means

    best = minimize(loss, np.zeros(len(means)), jac=True, options={"gtol": 1e-8}).fun
    return best - energies(spins, theta).mean() + lam * np.abs(theta).sum()


def race(case, table, lam):
    ising, size = cse.load("ising"), table.shape[1]
    spins = np.where(table > table.min(axis=0), 1.0, -1.0)
    states = 1.0 - 2 * (np.arange(2**size)[:, None] >> np.arange(size) & 1)

    def fit(tol=ACCURACY):
        return ising.fit(data=table, lam=lam, tol=tol)

    optimum = objective(spins, states, fit(1e-12).theta, lam)
    seconds, result = best_time(fit)
    error = (objective(spins, states, result.theta, lam) - optimum) / size
    assert result.status == "optimal" and error <= ACCURACY
    enumeration, _ = best_time(lambda: energies(states, result.theta))
    cost = f"{seconds / enumeration:.1f}"
    report(case, seconds, enumeration, enumerations=cost, steps=result.iterations, error=f"{error:.0e}")


def main():
    for name, lam in CASES:
        race(f"{name} {lam}", samples(name), lam)
