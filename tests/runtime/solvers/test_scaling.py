"""Matrix scaling, against cvxpy."""

import cvxpy as cp
import numpy as np
import pytest

import cse

ENTROPY = "eps * sum(theta[i,j] * log(theta[i,j]))"
ROWS, COLUMNS = "sum(theta[i,j]) == a[i] for i", "sum(theta[i,j]) == b[j] for j"
RANDOM = np.random.default_rng(0)
X, K = RANDOM.random((2, 7, 5)) + 0.01
A, B = RANDOM.dirichlet(np.ones(7)), RANDOM.dirichlet(np.ones(5))


def compiled(statement, support="z == 0"):
    return cse.compile(f"""estimator e {{
      input x : matrix(n, d)   param K : matrix(n, d) > 0   param eps > 0
      param a : vector(n) >= 0   param b : vector(d) >= 0
      {statement}   symmetry none   support {support}
    }}""")


def transport():
    return compiled(f"loss sum(x * theta) + {ENTROPY} subject to {ROWS}, {COLUMNS}")


def programs():
    theta = cp.Variable(X.shape)
    entropy, pull = -0.1 * cp.sum(cp.entr(theta)), cp.sum(cp.multiply(X, theta))
    rows, columns = cp.sum(theta, axis=1), cp.sum(theta, axis=0)
    return {
        "generator": (
            f"generator {ENTROPY} subject to {ROWS}, {COLUMNS}",
            "z == 0",
            entropy - pull,
            [rows == A, columns == B],
        ),
        "divergence": (
            f"loss sum(x[i,j] * theta[i,j] + eps * (theta[i,j] * log(theta[i,j] / K[i,j]) - theta[i,j])) + 2 "
            f"subject to theta >= 0, {COLUMNS}, sum(theta[i,:]) == a[i]",
            "z == 0",
            pull + 0.1 * cp.sum(cp.rel_entr(theta, K) - theta) + 2,
            [rows == A, columns == B],
        ),
        "capacities": (
            f"generator {ENTROPY} subject to sum(theta[i,j]) <= 3 * a[i] for i, {COLUMNS}",
            "abs(z[i,j]) <= K[i,j]",
            entropy - pull + cp.sum(cp.multiply(K, theta)),
            [rows <= 3 * A, columns == B],
        ),
        "one side": (
            "loss sum(x * theta) + eps * sum(theta * log(theta)) subject to sum(theta[i,j]) >= b[j] for j",
            "z == 0",
            entropy + pull,
            [columns >= B],
        ),
    }, theta


@pytest.mark.parametrize("name", programs()[0])
def test_it_agrees_with_cvxpy(name):
    cases, theta = programs()
    statement, support, objective, constraints = cases[name]
    fit = compiled(statement, support).fit(X, K=K, a=A, b=B, eps=0.1)
    best = cp.Problem(cp.Minimize(objective), constraints).solve(solver="CLARABEL")
    assert (fit.solver, fit.status) == ("matrix scaling", "optimal")
    assert fit.objective == pytest.approx(best, abs=1e-7)
    theta.value = fit.theta
    assert objective.value == pytest.approx(fit.objective, abs=1e-12)
    assert max(np.max(each.violation()) for each in constraints) < 1e-12


def test_a_row_with_no_mass_is_zero():
    a = np.r_[0, A[1:] / A[1:].sum()]
    fit = transport().fit(X, K=K, a=a, b=B, eps=0.1)
    assert fit.status == "optimal" and not fit.theta[0].any()
    assert fit.theta[1:] == pytest.approx(transport().fit(X[1:], K=K[1:], a=a[1:], b=B, eps=0.1).theta)


def test_a_kernel_that_underflows_is_handed_over():
    fit, theta = transport().fit(X, K=K, a=A, b=B, eps=1e-6), cp.Variable(X.shape, nonneg=True)
    margins = [cp.sum(theta, axis=1) == A, cp.sum(theta, axis=0) == B]
    best = cp.Problem(cp.Minimize(cp.sum(cp.multiply(X, theta))), margins).solve(solver="CLARABEL")
    assert (fit.solver, fit.status) == ("interior point", "optimal")
    assert fit.objective == pytest.approx(best, abs=1e-5)


def test_margins_of_unequal_mass_are_refused():
    with pytest.raises(cse.NoSolutionError):
        transport().fit(X, K=K, a=A, b=2 * B, eps=0.1)


def test_a_sum_over_part_of_a_row_is_no_margin():
    fit = compiled(f"generator {ENTROPY} subject to sum(theta[i,j] for j > 0) == a[i] for i").fit(
        X, K=K, a=A, b=B, eps=0.5
    )
    assert fit.theta[:, 1:].sum(axis=1) == pytest.approx(A)
    assert fit.theta[:, 0] == pytest.approx(np.exp(2 * X[:, 0] - 1))
