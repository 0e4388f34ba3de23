"""Default fits go on until their structure is decided, on the solvers that take any model."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from conic_programs import correlation, normal

import cse

pytestmark = pytest.mark.filterwarnings("ignore")
X = 2 * normal(12)


def program(generator, support, space="vector(n)", more=""):
    text = f"input x : {space} param lam >= 0 {more} generator {generator} symmetry none support {support}"
    return cse.compile(f"estimator e {{ {text} }}")


@pytest.mark.parametrize("margin", [1e-3, 1e-6, 1e-9, -1e-9, -1e-6])
def test_splitting_tells_a_weak_group_from_none(margin):
    estimator = program("sum(cosh(theta))", "norm(z[i,:]) <= lam", "matrix(n, d)")
    x = normal(6, 3)
    lam = np.linalg.norm(x[2]) * (1 - margin)
    fit = estimator.fit(x, lam=lam)
    assert (fit.solver, fit.undecided) == ("splitting", 0)
    assert np.array_equal(fit.theta.any(axis=1), np.linalg.norm(x, axis=1) > lam)


def test_a_tie_is_counted():
    estimator = program("sum(cosh(theta))", "norm(z[i,:]) <= lam", "matrix(n, d)")
    fit = estimator.fit([[3.0, 4.0], [6.0, 1.0], [1.0, 1.0]], lam=5)
    assert (fit.status, fit.undecided) == ("optimal", 1)
    assert program("sum_squares(theta) / 2", "abs(z) <= lam").fit([1.0, 2.0, 3.0], lam=2).undecided == 1


def test_a_given_tol_asks_only_for_the_gap_and_still_counts():
    estimator = program("sum(cosh(theta))", "norm(z[i,:]) <= lam", "matrix(n, d)")
    x = normal(6, 3)
    lam = np.linalg.norm(x[2]) * (1 - 1e-7)
    loose, default = estimator.fit(x, lam=lam, tol=1e-2), estimator.fit(x, lam=lam)
    assert loose.undecided > 0 == default.undecided
    assert loose.iterations < default.iterations


@pytest.mark.parametrize("seed", range(4))
def test_the_fusions_of_total_variation(seed):
    penalty = "sum(abs(theta[i+1,j] - theta[i,j])) + sum(abs(theta[i,j+1] - theta[i,j]))"
    x = normal(8, 7, seed=seed)
    fit = program("sum_squares(theta) / 2", f"dual(lam * ({penalty}))", "matrix(n, d)").fit(x, lam=0.3)
    theta = cp.Variable(x.shape)
    total = sum(cp.sum(cp.abs(cp.diff(theta, axis=axis))) for axis in (0, 1))
    tight = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-13)
    cp.Problem(cp.Minimize(cp.sum_squares(theta - x) / 2 + 0.3 * total)).solve(cp.CLARABEL, **tight)
    assert fit.undecided == 0
    for axis in (0, 1):
        assert np.array_equal(
            np.diff(fit.theta, axis=axis) == 0, np.abs(np.diff(theta.value, axis=axis)) < 1e-7
        )


@pytest.mark.parametrize("margin", [1e-2, 1e-4, -1e-4])
def test_the_graph_form_tells_a_weak_entry_from_none(margin):
    """Entry 3 meets no map, so it is a soft threshold."""
    estimator = program(
        "sum_squares(theta) / 2 + norm(A @ theta - 1) + sum(abs(A @ theta))",
        "abs(z) <= lam",
        more="param A : matrix(r, n)",
    )
    A = normal(4, 12, seed=1) * (np.arange(12) != 3)
    fit = estimator.fit(X, A=A, lam=abs(X[3]) * (1 - margin))
    assert (fit.solver, fit.undecided) == ("ADMM", 0)
    assert (fit.theta[3] != 0) == (margin > 0)


def test_a_spectral_generator_has_the_support_of_a_tight_fit():
    estimator = program("sum(exp(eig(theta)))", "abs(z[i,j]) <= lam for i != j, z[i,i] == 0", "symmetric(p)")
    for fit in estimator.path(x := correlation(10), lam=[0.3, 0.2, 0.1]):
        assert fit.undecided == 0
        assert np.array_equal(fit.theta != 0, estimator.fit(x, lam=fit.params["lam"], tol=1e-15).theta != 0)


@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"time_limit": 1e-9}])
@pytest.mark.parametrize(
    ("generator", "support"),
    [
        ("sum(exp(eig(theta)))", "abs(z[i,j]) <= lam for i != j, z[i,i] == 0"),
        ("sum(cosh(theta))", "norm(z[i,:]) <= 11 * lam"),
        ("sum_squares(theta) / 2 subject to eig(theta) >= 0.9", "abs(z[i,j]) <= lam for i != j, z[i,i] == 0"),
    ],
)
def test_a_fit_that_is_cut_short_does_not_claim_its_structure(generator, support, limit):
    fit = program(generator, support, "symmetric(p)").fit(correlation(10), lam=0.1, **limit)
    assert fit.status in limit and fit.undecided > 0


def test_the_summary_of_a_default_fit_shows_its_ties():
    lasso, x = program("sum_squares(theta) / 2", "abs(z) <= lam"), [1.0, 2.0, 3.0]
    tied = lasso.fit(x, lam=2)
    assert tied.summary()["undecided"] == 1
    assert "undecided  1" in repr(tied)
    assert "undecided" not in lasso.fit(x, lam=1.5).summary() | lasso.fit(x, lam=2, tol=1e-3).summary()


def test_an_output_called_undecided_wins():
    text = "input x : vector(n) generator sum_squares(theta) / 2 symmetry none support abs(z) <= 2"
    fit = cse.compile(f"estimator e {{ {text} output undecided = 2 * theta }}").fit([1.0, 2.0, 3.0])
    assert (fit.undecided.tolist(), fit.summary()["undecided"]) == ([0, 0, 2], 1)


def test_a_fit_with_a_sum_of_penalties_pickles():
    fit = cse.load("sparse_group_lasso").fit(X, lam=0.5, lam2=0.2, groups=np.arange(12) // 3)
    restored = pickle.loads(pickle.dumps(fit))
    assert np.array_equal(restored.theta, fit.theta) and restored.undecided == 0
