"""Estimators that are not in the library, against cvxpy models written by hand."""

import cvxpy as cp
import numpy as np
import pytest

import cse

RANDOM = np.random.default_rng(3)
X = RANDOM.normal(size=8)
PILOT = RANDOM.normal(size=8) * (np.arange(8) != 2)
S = np.corrcoef(RANDOM.normal(size=(12, 4)), rowvar=False)
pytestmark = pytest.mark.filterwarnings("ignore")


def denoiser(support, extra=""):
    return cse.compile(f"""estimator e {{ input x : vector(n) param lam >= 0 {extra}
        generator sum_squares(theta) / 2 symmetry signs support {support} }}""")


def least(objective, *constraints):
    return cp.Problem(cp.Minimize(objective), list(constraints)).solve(cp.CLARABEL)


def test_the_adaptive_lasso_is_native_and_keeps_the_pilots_zeros():
    estimator = denoiser("abs(z[i]) <= lam / abs(pilot[i])^power", "param pilot : vector(n) param power > 0")
    fit = estimator.fit(X, lam=0.2, pilot=PILOT, power=2)
    with np.errstate(divide="ignore"):
        expected = np.sign(X) * np.maximum(np.abs(X) - 0.2 / PILOT**2, 0)
    assert fit.solver == "closed form"
    np.testing.assert_allclose(fit.theta, expected)


@pytest.mark.parametrize(
    ("support", "penalty"),
    [
        ("dual(lam * norm(theta, 3))", lambda t: cp.pnorm(t, 3)),
        ("norm(z, 1.5) <= lam", lambda t: cp.pnorm(t, 3)),
        ("dual(lam * sum(abs(theta[i])^1.5 for i < 5)^(1 / 1.5))", lambda t: cp.pnorm(t[:5], 1.5)),
        ("dual(lam * sqrt(sum(4 * theta[i]^2 for i != 0)))", lambda t: 2 * cp.norm(t[1:])),
        ("dual(lam * (max(theta) - min(theta)))", lambda t: cp.max(t) - cp.min(t)),
    ],
)
def test_other_norms_and_the_range(support, penalty):
    theta = cp.Variable(8)
    best = least(cp.sum_squares(theta) / 2 - X @ theta + 0.7 * penalty(theta))
    assert denoiser(support).fit(X, lam=0.7).objective == pytest.approx(best, abs=1e-6)


@pytest.mark.parametrize("penalty", ["sum(theta^3)^(1/3)", "min(theta)", "sqrt(sum((abs(theta) - 1)^2))"])
def test_their_lookalikes_are_refused(penalty):
    with pytest.raises(cse.SpecError):
        denoiser(f"dual(lam * {penalty})")


@pytest.mark.parametrize("lam", [0.05, 0.45])
def test_a_bound_on_the_condition_number(lam):
    estimator = cse.compile("""estimator e { input x : symmetric(p) param lam >= 0
        generator -logdet(-theta) subject to max(eig(-theta)) <= 1.5 * min(eig(-theta))
        symmetry orthogonal support abs(z[i,j]) <= lam for i != j, z[i,i] == 0 }""")
    x, precision = S + np.diag([0, 0, 1, 3]), cp.Variable((4, 4), symmetric=True)
    penalty = lam * cp.sum(cp.multiply(1 - np.eye(4), cp.abs(precision)))
    bound = cp.lambda_max(precision) <= 1.5 * cp.lambda_min(precision)
    best = least(cp.trace(x @ precision) - cp.log_det(precision) + penalty, bound)
    assert estimator.fit(x, lam=lam).objective == pytest.approx(best, abs=1e-5)
