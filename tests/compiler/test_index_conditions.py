"""Conditions, shifted subscripts and sizes that are formulas, against answers worked out by hand."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import logsumexp

import cse

X = np.array([3.0, -2.0, 0.5, 4.0, -1.5, 2.0])


def program(parameters, generator, support):
    return cse.compile(
        f"estimator e {{ input x : vector(n) {parameters} generator {generator} symmetry none "
        f"support {support} }}"
    )


@pytest.mark.filterwarnings("ignore::cse.errors.FallbackWarning")
@pytest.mark.parametrize(
    ("summary", "of_rows", "limit"),
    [
        ("norm(W[i,:], inf)", np.max, 0.5),
        ("max(W[i,:])", np.max, 0.5),
        ("logsumexp(W[i,:])", logsumexp, 1.6),
        ("norm(W[i,:])", np.linalg.norm, 0.8),
    ],
)
def test_a_condition_on_a_whole_row(summary, of_rows, limit):
    W = np.full((6, 3), 0.4)
    W[::2, 0] = 0.9
    penalty = f"dual(sum(abs(theta[i]) for {summary} > {limit}))"
    fit = program("param W : matrix(n, k)", "sum_squares(theta) / 2", penalty).fit(X, W=W)
    levels = 1.0 * (of_rows(W, axis=1) > limit)
    np.testing.assert_allclose(fit.theta, X - np.clip(X, -levels, levels), atol=1e-5)


@pytest.mark.parametrize(
    ("term", "curvature", "constant"),
    [
        ("sum(5 + sum_squares(theta) for n > 10)", [0, 0, 0, 0, 0, 0], 0),
        ("sum(5 + sum_squares(theta) for n < 10)", [2, 2, 2, 2, 2, 2], 5),
        ("sum(theta[i]^2 + theta[i + 1]^2 + 5)", [2, 4, 4, 4, 4, 2], 25),
        ("sum(theta[i]^2 + theta[i - 2]^2 + i)", [2, 2, 4, 4, 2, 2], 14),
    ],
)
def test_a_constant_is_skipped_with_the_rest_of_its_sum(term, curvature, constant):
    fit = program("", f"sum_squares(theta) / 2 + {term}", "z == 0").fit(X)
    assert fit.objective == pytest.approx(constant - np.sum(X**2 / (1 + np.array(curvature))) / 2)


def test_a_product_whose_size_is_a_formula():
    random = np.random.default_rng(0)
    D, b = random.normal(size=(12, 6)), random.normal(size=12)
    declared = "param D : matrix(2 * n, n) param b : vector(2 * n)"
    fit = program(declared, "sum_squares(D @ theta - b) / 2", "abs(z) <= 1").fit(X, D=D, b=b)
    theta = cp.Variable(6)
    least = cp.Problem(cp.Minimize(cp.sum_squares(D @ theta - b) / 2 - X @ theta + cp.norm1(theta))).solve()
    assert fit.objective == pytest.approx(least, rel=1e-5)


@pytest.mark.parametrize(
    "term", ["loss sum((theta - x)[i]^2) / 2", "generator sum((2 * theta)[i]^2) / 8 symmetry none"]
)
def test_missing_cells_where_a_formula_has_the_subscript(term):
    penalty = "dual(sum(abs(theta[i + 1] - theta[i])) / 2)"
    estimator = cse.compile(f"estimator e {{ input x : vector(n) {term} support {penalty} }}")
    theta = estimator.fit(np.where(np.arange(6) == 2, np.nan, X)).theta
    np.testing.assert_allclose(np.delete(theta, 2), [2.5, -1, 3, -0.5, 1.5], atol=1e-5)


def test_the_largest_of_some_weights_is_a_weight():
    W, penalty = np.arange(18.0).reshape(6, 3) / 10, "dual(max(W) * norm(theta, 1))"
    fit = program("param W : matrix(n, k) >= 0", "sum_squares(theta) / 2", penalty).fit(X, W=W)
    np.testing.assert_allclose(fit.theta, X - np.clip(X, -1.7, 1.7), atol=1e-8)
