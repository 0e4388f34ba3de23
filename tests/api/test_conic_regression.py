"""Programs with a design or a loss on cvxpy, through the public interface."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

import cse

pytestmark = pytest.mark.filterwarnings("ignore:.*(cvxpy|uncertified)")
RANDOM = np.random.default_rng(0)
N, P = 41, 5
X = RANDOM.normal(size=(N, P))
Y = 3 + 2 * X[:, 0] + RANDOM.standard_t(2, N)
QUANTILE = """estimator quantile_regression {
  input  y : vector(n) from response
  design X : matrix(n, p) from features with intercept
  param  lam >= 0
  param  tau > 0 < 1 default 0.5
  loss    sum(max(tau * (y - eta), (tau - 1) * (y - eta)))
  support abs(z[j]) <= n * lam
}"""


@pytest.mark.parametrize("held", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("lam", [0.1, 5.0])
def test_quantile_regression_is_a_linear_program(held, lam):
    fit = cse.compile(QUANTILE).fit(Y, X=held(X), lam=lam, tau=0.3)
    columns = np.c_[X, np.ones(N), np.eye(N)]
    costs = np.r_[np.full(P, N * lam), 0, np.full(N, 0.3), np.full(P, N * lam), 0, np.full(N, 0.7)]
    best = linprog(costs, A_eq=np.c_[columns, -columns], b_eq=Y)
    *theta, intercept = np.subtract(*best.x.reshape(2, -1))[: P + 1]
    np.testing.assert_allclose([*fit.theta, fit.intercept], [*theta, intercept], atol=1e-6)
    assert (fit.theta == 0).tolist() == [value == 0 for value in theta]
    assert fit.objective == pytest.approx(best.fun, rel=1e-8)


def test_quantile_regression_verifies():
    assert cse.compile(QUANTILE).verify(3)


def test_outputs_count_rows_by_their_weights():
    outputs = [
        "sum_squares(y - eta) / n",
        "norm(y - eta, 1) + norm(X, inf) + norm(X[:,0])",
        "max(y) + logsumexp(eta) + sum(huber(y - eta, 1))",
        "sum(X[i,j] * eta[i] for y[i] > 3)",
        "sum(norm(y[g]) for g in parts)",
    ]
    statements = " ".join(f"output value{k} = {formula}" for k, formula in enumerate(outputs))
    estimator = cse.compile(QUANTILE.removesuffix("}") + f"param parts : partition(n, m) {statements} }}")
    counts, parts = np.arange(N) % 4, np.arange(N) % 3
    counts[Y.argmax()] = 0
    rows = np.repeat(np.arange(N), counts)
    weighted = estimator.fit(Y, X=X, lam=0.1, tau=0.31, parts=parts, sample_weight=counts)
    repeated = estimator.fit(Y[rows], X=X[rows], lam=0.1, tau=0.31, parts=parts[rows])
    for k in range(len(outputs)):
        assert getattr(weighted, f"value{k}") == pytest.approx(getattr(repeated, f"value{k}"), rel=1e-6)


@pytest.mark.parametrize(
    "term",
    [
        "sum_squares(y - theta) / 2 symmetry signs",
        "sum(huber(y - theta, 1))",
        "sum_squares(y - theta) / 2 + sum(huber(theta, 2) + huber(theta - 1, 0.5))",
        "norm(y - theta, 3)",
    ],
)
def test_a_loss_without_a_design_agrees_on_every_route(term):
    estimator = cse.compile(
        f"estimator e {{ input y : vector(n) param lam >= 0 loss {term} support abs(z) <= lam }}"
    )
    assert estimator.verify(2)
    objectives = [estimator.fit(Y, lam=0.05, **route).objective for route in ({}, {"backend": "cvxpy"})]
    assert objectives[0] == pytest.approx(objectives[1], rel=1e-7)
