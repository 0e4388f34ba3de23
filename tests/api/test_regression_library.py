"""The regressions minimise what glmnet does, and the pseudolikelihood is on the scale of `ising`."""

import itertools

import cvxpy as cp
import numpy as np
import pytest

import cse

RANDOM = np.random.default_rng(0)
N, P = 60, 5
X = RANDOM.normal(size=(N, P))
SIGNAL = 0.5 + X[:, 0] - X[:, 1] / 2 + RANDOM.normal(size=N)
# The response, and each row's negative log-likelihood.
FAMILIES = {
    "linear": (SIGNAL, lambda y, eta: (y - eta) ** 2 / 2),
    "logistic": (1.0 * (SIGNAL > 0), lambda y, eta: cp.logistic(eta) - cp.multiply(y, eta)),
    "poisson": (np.exp(SIGNAL / 2).round(), lambda y, eta: cp.exp(eta) - cp.multiply(y, eta)),
    "multinomial": (
        np.eye(3)[np.digitize(SIGNAL, [0, 1])],
        lambda y, eta: cp.log_sum_exp(eta, axis=1) - cp.sum(cp.multiply(y, eta), axis=1),
    ),
}


@pytest.mark.filterwarnings("ignore:.*uncertified")
@pytest.mark.parametrize("options", [{}, {"backend": "cvxpy"}], ids=["native", "cvxpy"])
@pytest.mark.parametrize("family", FAMILIES)
def test_levels_are_those_of_glmnet(family, options):
    (y, by_row), weights = FAMILIES[family], np.array([1, 0, 2, 1, 3])
    theta, intercept = cp.Variable((P, *y.shape[1:])), cp.Variable((1, *y.shape[1:]))
    penalty = 0.05 * cp.sum(weights @ cp.abs(theta)) + 0.1 * cp.sum_squares(theta) / 2
    mean = cp.sum(by_row(y, X @ theta + np.ones((N, 1)) @ intercept)) / N
    cp.Problem(cp.Minimize(mean + penalty)).solve(solver="CLARABEL")
    fit = cse.load(f"{family}_regression").fit(y, X=X, lam=0.05, lam2=0.1, weights=weights, **options)
    np.testing.assert_allclose(fit.theta, theta.value, atol=2e-4)
    np.testing.assert_array_equal(fit.theta == 0, np.abs(theta.value) < 1e-6)


def test_pseudolikelihood_recovers_an_exact_distribution():
    couplings, fields = np.array([[0, 0.6, 0], [0.6, 0, -0.3], [0, -0.3, 0]]), np.array([0.2, -0.8, 0.0])
    states = np.array(list(itertools.product([-1.0, 1.0], repeat=3)))
    shares = np.exp(np.sum(states @ couplings * states, axis=1) / 2 + states @ fields)
    shares /= shares.sum()
    means = shares @ states
    exact = cse.load("ising").fit((states.T * shares) @ states - np.outer(means, means), m=means, lam=0)
    pseudo = cse.load("ising_pseudolikelihood").fit(states, X=states, sample_weight=shares, lam=0)
    for fit in (exact, pseudo):
        np.testing.assert_allclose(fit.couplings, couplings, atol=1e-3)
        np.testing.assert_allclose(fit.fields, fields, atol=1e-3)
