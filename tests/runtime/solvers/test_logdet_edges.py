"""The edges of default log-det fits against Newton's method in NumPy, and against planted solutions."""

import pickle

import numpy as np
import pytest

import cse
from cse.runtime.solvers.logdet import margins
from cse.sklearn import GraphicalLasso

GLASSO = cse.load("graphical_lasso")
RIDGE = """
estimator ridge {
  input x : symmetric(p)
  param lam >= 0
  generator -logdet(-theta) + sum(theta[i,j]^2 for i != j) / 4
  symmetry switching
  support abs(z[i,j]) <= lam for i != j, z[i,i] == 0
}
"""


def correlation(p, n, seed=0):
    rng = np.random.default_rng(seed)
    samples = rng.normal(size=(n, p))
    samples[:, 1:] += 0.8 * samples[:, :-1] * rng.choice([-1, 1, 1], p - 1)
    return np.corrcoef(samples + 0.4 * rng.normal(size=(n, 1)), rowvar=False)


def require_exact_edges(x, lam, precision):
    """Newton's method on these edges must keep their signs, and leave every other pair within lam."""
    rows, columns = np.nonzero(np.triu(precision))
    off = ~np.eye(len(x), dtype=bool)
    signs, precision = np.sign(precision), precision.copy()
    for _ in range(3):
        w = np.linalg.inv(precision)
        hessian = w[rows][:, rows] * w[columns][:, columns] + w[rows][:, columns] * w[columns][:, rows]
        step = np.zeros_like(w)
        step[rows, columns] = np.linalg.solve(hessian, (w - x - lam * signs * off)[rows, columns])
        precision += step + step.T
    assert np.abs(step).max() < 1e-10
    assert np.array_equal(np.sign(precision), signs)
    assert (np.abs(np.linalg.inv(precision) - x) <= lam)[signs == 0].all()


def planted(p, margin, ridge=0.0, lam=0.1):
    """x and its solution. Three edges are as small as `margin`, and three zeros as near to entering."""
    rng, precision = np.random.default_rng(p), np.eye(p)
    precision += np.diag(rng.uniform(0.2, 0.4, p - 1) * rng.choice([-1, 1], p - 1), 1)
    z = np.triu(rng.uniform(-0.5, 0.5, (p, p)), 2) + np.sign(np.triu(precision, 1))
    for j in range(3):
        precision[3 * j, 3 * j + 2], z[3 * j, 3 * j + 2] = margin, 1
        z[3 * j, 3 * j + 3] = 1 - margin / lam
    edges = np.triu(precision, 1) + np.triu(precision, 1).T
    return np.linalg.inv(np.eye(p) + edges) - lam * (z + z.T) - ridge * edges, np.eye(p) + edges


@pytest.mark.parametrize(("p", "n", "lam"), [(12, 50, 0.05), (40, 30, 0.1), (150, 100, 0.25)])
@pytest.mark.filterwarnings("ignore:This estimator expects correlations")
@pytest.mark.parametrize("has_twins", [False, True])
def test_default_edges_are_exact_in_any_order_and_units(p, n, lam, has_twins):
    x, rng = correlation(p, n), np.random.default_rng(1)
    if has_twins:
        columns = np.r_[: p - 3, 0, 0, 5]
        x = x[np.ix_(columns, columns)]
    fit = GLASSO.fit(x, lam=lam)
    assert fit.undecided == 0
    require_exact_edges(x, lam, -fit.theta)
    order, scales = rng.permutation(p), 10 ** rng.uniform(-5, 5, p)
    units = np.outer(scales, scales)
    other = GLASSO.fit(x[np.ix_(order, order)] * units, lam=lam, weights=units, reduce=False)
    assert other.undecided == 0
    assert np.array_equal(other.theta != 0, fit.theta[np.ix_(order, order)] != 0)


@pytest.mark.parametrize("p", [12, 150])
@pytest.mark.parametrize("margin", [1e-5, 1e-9, 0.0])
@pytest.mark.parametrize("ridge", [0.0, 0.5])
def test_near_ties_are_decided_and_ties_are_counted_zeros(p, margin, ridge):
    x, precision = planted(p, margin, ridge)
    fit = (cse.compile(RIDGE) if ridge else GLASSO).fit(x, lam=0.1)
    assert fit.status == "optimal" and fit.undecided == (0 if margin else 6)
    assert np.array_equal(fit.theta != 0, precision != 0)


@pytest.mark.parametrize("p", [12, 150])
@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-7, 1e-12])
def test_with_a_tol_the_count_covers_every_wrong_edge(p, tol):
    x, precision = planted(p, 1e-9)
    fit = GLASSO.fit(x, lam=0.1, tol=tol)
    copy, wrong = pickle.loads(pickle.dumps(fit)), np.triu((fit.theta != 0) != (precision != 0)).sum()
    assert copy.undecided == fit.undecided >= wrong
    assert fit.undecided >= 6 if tol > 1e-12 else fit.undecided <= 6
    assert GLASSO.fit(planted(p, 0.02)[0], lam=0.1, tol=1e-9).undecided == 0


def test_the_dense_residual_is_the_norm_of_the_eigenvalues():
    x = correlation(20, 60)
    precision = -GLASSO.fit(x, lam=0.2).theta
    w, places = np.linalg.inv(precision) + 1e-4 * x, np.array(np.nonzero(np.tril(precision, -1)))
    entries = places, precision[tuple(places)], precision.diagonal().copy(), w.diagonal().copy()
    expected = np.linalg.norm(np.linalg.eigvals(precision @ w) - 1)
    assert margins.dense_residual(w, 0 * w, np.ones(20), *entries) == pytest.approx(expected)


@pytest.mark.parametrize("is_one_sided", [False, True])
def test_a_weighted_path_of_a_larger_block_has_the_edges_of_single_tight_fits(is_one_sided):
    x, estimator = correlation(150, 100), cse.load("mtp2") if is_one_sided else GLASSO
    weights = 1 + np.abs(correlation(150, 10, seed=1))
    path = estimator.path(x, lam=[0.17, 0.16, 0.15], weights=weights)
    for lam, fit in zip(path.values, path):
        tight = estimator.fit(x, lam=lam, weights=weights, tol=1e-14)
        assert fit.undecided == 0 and np.array_equal(fit.theta != 0, tight.theta != 0)


def test_paths_selection_and_scikit_learn_have_the_exact_edges():
    x = correlation(25, 60)
    path = GLASSO.path(x, lam=np.geomspace(0.5, 0.02, 30))
    for lam, fit in zip(path.values, path):
        assert fit.undecided == 0
        require_exact_edges(x, lam, -fit.theta)
    x, precision = planted(12, 1e-9)
    assert np.array_equal(
        GraphicalLasso(0.1, covariance="precomputed").fit(x).precision_ != 0, precision != 0
    )
    with pytest.warns(cse.DataWarning, match="end of the grid"):
        chosen = GLASSO.select(x, lam=[0.1002, 0.1001, 0.1], n=10**9)
    assert np.array_equal(chosen.theta != 0, precision != 0)


def test_stocks_have_the_same_edges_in_any_order_and_with_any_threads(shared, monkeypatch):
    x = np.corrcoef(np.diff(np.log(np.load(shared / "stocks.npz")["data"].astype(float)), axis=0).T)
    edges = GLASSO.fit(x, lam=0.3).theta != 0
    for count in (1, 2, 3):
        monkeypatch.setattr("cse.runtime.parallel.threads.allowed", lambda count=count: count)
        order = np.random.default_rng(count).permutation(len(x))
        fit = GLASSO.fit(x[np.ix_(order, order)], lam=0.3, reduce=count != 2)
        assert fit.undecided == 0 and np.array_equal(fit.theta != 0, edges[np.ix_(order, order)])
