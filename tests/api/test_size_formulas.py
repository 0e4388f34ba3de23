"""Sizes such as `n - 1`."""

import cvxpy as cp
import numpy as np
import pytest
from conic_programs import minimum, normal

import cse
from cse.errors import InputError, SpecError

pytestmark = pytest.mark.filterwarnings("ignore:.*cvxpy")


def denoiser(space="vector(n)", size="n", support="z == 0"):
    return cse.compile(f"""estimator e {{ input x : {space} param lam default 1 param w : vector({size})
      generator sum_squares(theta) / 2 symmetry signs support {support} }}""")


DIFFERENCES = """estimator e { input x : vector(n) param D : matrix(n - 1, n)
  param w : vector(n-1) >= 0 default 1
  generator sum_squares(theta) / 2 + sum(w * (D @ theta)^2) / 2 symmetry none support z == 0 }"""


def test_a_size_may_be_a_formula():
    x, differences = normal(5), np.diff(np.eye(5), axis=0)
    for options in ({"tol": 1e-12}, {"backend": "cvxpy"}):
        fit = cse.compile(DIFFERENCES).fit(x, D=differences, **options)
        np.testing.assert_allclose(fit.theta + differences.T @ differences @ fit.theta, x, atol=1e-4)


def test_a_formula_is_checked_against_the_data():
    with pytest.raises(InputError, match=r"D must have shape \(n - 1 = 4, n = 5\)"):
        cse.compile(DIFFERENCES).fit(normal(5), D=np.eye(5))
    with pytest.raises(InputError, match="with n = 1, the size n - 1 is 0"):
        cse.compile(DIFFERENCES).fit([1.0], D=1)
    with pytest.raises(InputError, match=r"with n = 3, the size n / 2 is 1\.5"):
        denoiser(size="n / 2").fit(normal(3), w=1)
    with pytest.raises(InputError, match=r"with m = 2, the size 2 \* m of x must be 4, but it is 3"):
        denoiser("vector(2 * m)", "m").fit(normal(3), w=[1, 1])


@pytest.mark.parametrize(
    ("size", "message"),
    [("n * k", "`k` is not the size of any array"), ("n + lam", "`lam` is not"), ("exp(n)", "a size is")],
)
def test_a_formula_reads_only_sizes(size, message):
    with pytest.raises(SpecError, match=message):
        denoiser(size=size)


@pytest.mark.parametrize(
    ("space", "size", "penalty", "written"),
    [
        ("vector(n)", "vector(n - 1)", "sum(w[i] * abs(theta[i+1] - theta[i]))", cp.diff),
        ("vector(n)", "vector(n - 1)", "sum(abs(theta[i] - theta[i-1]) * w[i-1])", cp.diff),
        ("vector(n)", "vector(n - 1)", "sum(w[i] * abs(theta[i]))", lambda t: t[:-1]),
        (
            "vector(n)",
            "vector(n - 2)",
            "sum(w[i] * abs(theta[i+2] - 2 * theta[i+1] + theta[i]))",
            lambda t: cp.diff(t, 2),
        ),
        ("vector(n)", "vector(n - 1)", "sum(w[i] * abs(theta[i+1] + theta[0]))", lambda t: t[1:] + t[0]),
        (
            "matrix(n, d)",
            "matrix(n - 1, d - 1)",
            "sum(sum(w[i,j] * abs(theta[i,j])) for i)",
            lambda t: t[:-1, :-1],
        ),
    ],
)
def test_weights_may_be_fewer_than_the_values_of_their_index(space, size, penalty, written):
    x = normal(6) if space == "vector(n)" else normal(4, 3)
    t = cp.Variable(x.shape)
    w = np.abs(normal(*written(t).shape, seed=1)) / 2
    cost = cp.sum(cp.multiply(w, cp.abs(written(t))))
    least = minimum(cp.sum_squares(t - x) / 2 + cost) - (x**2).sum() / 2
    estimator = cse.compile(f"""estimator e {{ input x : {space} param w : {size} >= 0
      generator sum_squares(theta) / 2 symmetry signs support dual({penalty}) output cost = {penalty} }}""")
    for options in ({}, {"backend": "cvxpy"}):
        fit = estimator.fit(x, w=w, **options)
        assert fit.objective == pytest.approx(least, abs=1e-6)
        assert fit.cost == pytest.approx(cost.value, abs=1e-3)


def test_short_weights_leave_the_last_entry_unmentioned():
    with pytest.raises(SpecError, match="no constraint mentions"):
        denoiser(size="n - 1", support="abs(z[i]) <= w[i]")
