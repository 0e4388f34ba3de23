"""The support and rank of default fits, against a long run of plain ADMM."""

import numpy as np
import pytest

import cse
from cse.runtime.solvers.fantope import face, finish

pytestmark = pytest.mark.filterwarnings("ignore:the solution has rank")


def table(seed, n=40, p=12):
    random = np.random.default_rng(seed)
    loadings = random.normal(size=(3, p)) * (random.random((3, p)) < 0.5)
    return random.normal(size=(n, 3)) @ loadings + random.normal(size=(n, p))


def capped(values, k, must_fill):
    knots = np.sort(np.concatenate([values, values - 1]))
    level = np.interp(-k, -np.clip(values - knots[:, None], 0, 1).sum(axis=1), knots)
    return np.clip(values - (level if must_fill else max(level, 0)), 0, 1)


def admm(x, lam, k, symmetric):
    sparse, dual = np.zeros(x.shape), np.zeros(x.shape)
    for _ in range(50_000):
        target = sparse - dual + x / 3
        left, values, right = np.linalg.svd(target + 100 * np.eye(len(x)) if symmetric else target, False)
        weights, last = capped(values, k, symmetric), sparse
        point = left * weights @ right
        held = np.clip(point + dual, -lam / 3, lam / 3)
        sparse, dual = point + dual - held, held
        if np.abs(sparse - point).max() + np.abs(sparse - last).max() < 1e-12:
            return sparse, np.sum(weights > 1e-8)
    raise AssertionError("the reference has not converged")


def assert_exact(fit, x, lam, k, symmetric=True):
    theta, rank = admm(x, lam, k, symmetric)
    assert fit.undecided == 0 and fit.rank == rank
    assert np.array_equal(fit.theta != 0, np.abs(theta) > 1e-9)
    assert fit.theta == pytest.approx(theta, abs=1e-7)


@pytest.mark.parametrize(
    ("seed", "lam", "k"), [(0, 0.1, 2), (1, 0.2, 3), (2, 0.3, 1), (3, 0.15, 4), (4, 0.3, 2)]
)
def test_sparse_pca_has_the_exact_support_in_any_order_and_units(seed, lam, k):
    x, pca = np.corrcoef(table(seed).T), cse.load("sparse_pca")
    fit = pca.fit(x, lam=lam, k=k)
    assert_exact(fit, x, lam, k)
    other = pca.fit(1e6 * x[::-1, ::-1], lam=1e6 * lam, k=k, reduce=False)
    assert np.array_equal(other.theta[::-1, ::-1] != 0, fit.theta != 0)


def test_weight_between_blocks_that_nearly_tie_is_settled_early(shared):
    prices = np.load(shared / "stocks.npz")["data"].astype(float)
    fit = cse.load("sparse_pca").fit(np.corrcoef(np.diff(np.log(prices), axis=0).T), lam=0.55, k=3)
    assert fit.undecided == 0 and fit.rank == 3 and fit.iterations < 300


@pytest.mark.parametrize(("least", "most", "expected"), [(2.5, 2.5, 4.5), (-np.inf, 2.5, 5), (1.5, 1.5, 4)])
def test_the_support_of_the_weights(least, most, expected):
    assert face.WeightBounds(1.0, least, most).support(np.array([-1.0, 2, -4, 3])) == expected


@pytest.mark.parametrize(("seed", "lam", "k"), [(0, 1.0, 1), (1, 1.5, 2), (2, 2.5, 3)])
def test_sparse_svd_has_the_exact_support(seed, lam, k):
    x = table(seed, 9, 7)
    assert_exact(cse.load("sparse_svd").fit(x, lam=lam, k=k), x, lam, k, symmetric=False)


def test_a_path_has_the_exact_supports():
    x = np.corrcoef(table(0).T)
    path = cse.load("sparse_pca").path(x, lam=[0.3, 0.1], k=2)
    for lam, fit in zip(path.values, path):
        assert_exact(fit, x, lam, 2)


def test_solutions_that_tie_are_counted():
    twins = np.kron(np.eye(2), [[1, 0.8], [0.8, 1]])
    assert cse.load("sparse_pca").fit(twins, lam=0.1, k=1).undecided > 0
    assert cse.load("sparse_pca").fit(twins, lam=0.1, k=2).undecided == 0


def test_a_finish_that_gives_up_on_many_partial_weights_still_meets_tol(monkeypatch):
    x = table(0, 9, 7)
    exact = cse.load("sparse_svd").fit(x, lam=1.0, k=2)
    monkeypatch.setattr(finish, "MANY_PARTIAL", -1)
    monkeypatch.setattr(finish, "TRIAL_WORK", 0)
    monkeypatch.setattr(finish, "NEAR", 0)
    monkeypatch.setattr(finish, "TRIAL_WORK_PER_ENTRY", 0)
    fit = cse.load("sparse_svd").fit(x, lam=1.0, k=2)
    assert fit.status == "optimal" and fit.undecided > exact.undecided == 0
    assert fit.objective == pytest.approx(exact.objective, rel=1e-3)


def test_the_slope_along_a_newton_step_is_the_lagrangians():
    random, x = np.random.default_rng(0), np.corrcoef(table(0).T)
    bound = np.full(x.shape, 0.2)
    block = face.FactorBlock(slice(0, 12), slice(0, 12), x, np.zeros(x.shape), -bound, bound)
    lagrangian = face.Lagrangian([block], face.WeightBounds(1, 2, 2), 1, np.ones(12))
    point = face.FactorPoint(
        lagrangian, np.linalg.qr(random.normal(size=(12, 3)))[0], np.array([1, 0.7, 0.3])
    )
    direction = point.unturned(point.tangent(random.normal(size=(12, 3))))
    sides = (np.linalg.svd(point.factor + step * direction, False) for step in (1e-6, -1e-6))
    ahead, behind = (face.FactorPoint(lagrangian, vectors, roots**2).value for vectors, roots, _ in sides)
    assert 2 * point.slope(direction) == pytest.approx((ahead - behind) / 2e-6, rel=1e-5)
