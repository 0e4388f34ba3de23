"""Long vectors, which are solved in one pass and screened only on request, against NumPy."""

import numpy as np
import pytest

import cse

SIZE = 1_200_000
SHIFTED = """estimator shifted {
  input x : vector(n)
  generator 2 * sum_squares(theta) + 1
  symmetry  signs
  support   -0.5 <= z[i] <= 1
}"""


def soft(x, lam):
    return np.sign(x) * np.maximum(np.abs(x) - lam, 0)


@pytest.fixture(scope="module")
def x():
    return np.random.default_rng(0).standard_normal(SIZE)


def test_weighted_lasso(x):
    weights = np.random.default_rng(1).choice([0, 0.5, np.inf], SIZE)
    fit, theta = cse.load("lasso").fit(x, lam=2, weights=weights), soft(x, 2 * weights)
    assert np.array_equal(fit.theta, theta) and np.array_equal(fit.z, np.clip(x, -2 * weights, 2 * weights))
    assert fit.objective == pytest.approx(-theta @ theta / 2) and 0 <= fit.gap < 1e-12 * theta @ theta
    assert np.array_equal(fit.reduction.x, np.where(theta != 0, x, 0))
    assert np.array_equal(fit.labels == 0, theta != 0)


@pytest.mark.parametrize("names", [np.arange(50_000)[::-1], np.arange(50_000) * -1000])
def test_groups_in_any_order(x, names):
    groups = np.random.default_rng(2).integers(len(names), size=SIZE)
    fit = cse.load("sparse_group_lasso").fit(x, lam=0.5, lam2=0.6, groups=names[groups])
    rest = soft(x, 0.5)
    factors = 1 - 0.6 * np.sqrt(np.bincount(groups) / np.bincount(groups, rest**2))
    np.testing.assert_allclose(fit.theta, rest * np.maximum(factors, 0)[groups], atol=1e-14)
    np.testing.assert_allclose(fit.z, x - fit.theta, atol=1e-14)
    assert fit.objective == pytest.approx(-fit.theta @ fit.theta / 2) and abs(fit.gap) < 1e-8


def test_curvature_and_a_constant(x):
    fit, theta = cse.compile(SHIFTED).fit(x), (x - np.clip(x, -0.5, 1)) / 4
    assert np.array_equal(fit.theta, theta) and fit.objective == pytest.approx(
        1 - 2 * theta @ theta, abs=1e-7
    )


def test_a_long_vector_is_checked(x):
    spoilt = x.copy()
    fit = cse.load("nonnegative").fit(spoilt)
    spoilt[-7] = np.nan
    with pytest.raises(cse.InputError, match=rf"x\[{SIZE - 7}\] is nan"):
        cse.load("nonnegative").fit(spoilt)
    with pytest.raises(cse.InputError, match="has changed"):
        _ = fit.labels
