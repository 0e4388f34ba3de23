"""Least squares with a sum of penalties whose proxes do not compose, against cvxpy."""

from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest

import cse

ROWS, COLUMNS = 7, 5
GRAPH = np.eye(ROWS, k=1) + np.eye(ROWS, k=3) / 2
DOWN, ACROSS = "sum(abs(theta[i+1,j] - theta[i,j]))", "sum(abs(theta[i,j+1] - theta[i,j]))"
# No two of these compose.
TERMS = {
    DOWN: lambda t: cp.sum(cp.abs(cp.diff(t, axis=0))),
    "sum(max(theta[i,j] - theta[i,j+1], 0))": lambda t: cp.sum(cp.neg(cp.diff(t, axis=1))),
    "sum(abs(theta[i,j] - theta[i,k]) for j < k) / 3": lambda t: (
        sum(cp.norm1(t[:, j] - t[:, k]) for j, k in combinations(range(COLUMNS), 2)) / 3
    ),
    "sum(w[i,j] * norm(theta[i,:] - theta[j,:]) for i < j)": lambda t: sum(
        GRAPH[i, j] * cp.norm(t[i] - t[j]) for i, j in np.argwhere(GRAPH)
    ),
    "sum(norm(theta[:,j], inf))": lambda t: cp.sum(cp.max(cp.abs(t), axis=0)),
    "sum(sv(theta))": cp.normNuc,
}


def least_squares(support, generator="sum_squares(theta) / 2"):
    return cse.compile(
        f"""estimator e {{
          input x : matrix(n, d)
          param lam >= 0
          param w : graph(n)
          generator {generator}
          symmetry none
          support {support}
        }}"""
    )


@pytest.mark.parametrize("seed", range(12))
def test_sums_agree_with_cvxpy(seed):
    random = np.random.default_rng(seed)
    chosen = [str(text) for text in random.choice(list(TERMS), 2 + seed % 3, replace=False)]
    x, theta, lam = (
        random.standard_normal((ROWS, COLUMNS)),
        cp.Variable((ROWS, COLUMNS)),
        cp.Parameter(nonneg=True),
    )
    generator, loss = "sum_squares(theta) / 2", cp.sum_squares(theta) / 2
    if seed % 2:
        generator, loss = "2 * sum((theta[i,j] - 0.3)^2)", 2 * cp.sum_squares(theta - 0.3)
    objective = loss - cp.sum(cp.multiply(x, theta)) + lam * sum(TERMS[text](theta) for text in chosen)
    estimator = least_squares(f"dual(lam * ({' + '.join(chosen)}))", generator)
    levels = [0.9, 0.3, 0.05]
    for lam.value, fit in zip(levels, estimator.path(x, lam=levels, w=GRAPH + GRAPH.T, tol=1e-11)):
        assert (fit.solver, fit.status) == ("dual ascent", "optimal")
        assert fit.objective == pytest.approx(cp.Problem(cp.Minimize(objective)).solve("CLARABEL"), abs=1e-5)
        assert np.allclose(fit.theta, theta.value, atol=3e-3)
        theta.value = fit.theta
        assert objective.value == pytest.approx(fit.objective, abs=1e-9)


def test_fusions_and_zeros_are_exact():
    x = np.kron([[3.0, 0], [0, -2]], np.ones((6, 6))) + np.random.default_rng(0).normal(0, 0.1, (12, 12))
    estimator = least_squares(f"dual(lam * ({DOWN} + {ACROSS}) + 0.3 * sum(abs(theta)))")
    fit = estimator.fit(x, lam=0.5, w=np.zeros((12, 12)))
    first, last = x[:6, :6].mean() - 0.3 - 0.5 / 3, x[6:, 6:].mean() + 0.3 + 0.5 / 3
    assert (
        fit.solver == "dual ascent" and len(np.unique(fit.theta)) == 3 and np.count_nonzero(fit.theta) == 72
    )
    assert np.allclose(fit.theta, np.kron(np.diag([first, last]), np.ones((6, 6))), atol=1e-4)


def test_orders_on_both_axes_hold_exactly():
    x, theta = np.random.default_rng(1).standard_normal((9, 8)) + np.arange(8) / 4, cp.Variable((9, 8))
    estimator = least_squares("polar(theta[i,j] <= theta[i+1,j], theta[i,j] <= theta[i,j+1])")
    fit = estimator.fit(x, lam=0, w=np.zeros((9, 9)), tol=1e-12)
    orders = [cp.diff(theta, axis=axis) >= 0 for axis in (0, 1)]
    cp.Problem(cp.Minimize(cp.sum_squares(theta - x)), orders).solve("CLARABEL")
    assert (fit.solver, fit.status) == ("dual ascent", "optimal") and np.allclose(
        fit.theta, theta.value, atol=1e-3
    )
    assert min(np.diff(fit.theta, axis=axis).min() for axis in (0, 1)) >= 0


def test_an_early_stop_has_a_true_gap():
    x, estimator = (
        np.random.default_rng(2).standard_normal((30, 30)),
        least_squares(f"dual({DOWN} + {ACROSS})"),
    )
    arguments = {"x": x, "lam": 0, "w": np.zeros((30, 30))}
    with pytest.warns(cse.ConvergenceWarning):
        early = estimator.fit(**arguments, max_iter=3)
    assert 0 < early.objective - estimator.fit(**arguments).objective <= early.gap < np.inf


def test_levels_of_zero_leave_fewer_terms():
    x = np.random.default_rng(0).standard_normal((ROWS, COLUMNS))
    both = least_squares(f"dual(lam * {DOWN} + 0.2 * {ACROSS})")
    alone = least_squares(f"dual(lam * {ACROSS})").fit(x, lam=0.2, w=GRAPH + GRAPH.T)
    assert np.allclose(both.fit(x, lam=0, w=GRAPH + GRAPH.T).theta, alone.theta)
    assert np.allclose(list(both.path(x, lam=[0.3, 0], w=GRAPH + GRAPH.T))[-1].theta, alone.theta)
    assert np.allclose(
        least_squares(f"dual(lam * ({DOWN} + {ACROSS}))").fit(x, lam=0, w=GRAPH + GRAPH.T).theta, x
    )
