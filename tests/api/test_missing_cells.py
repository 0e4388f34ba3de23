"""Fits from the observed cells alone, against cvxpy and scikit-learn."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from published.case import differences
from sklearn.metrics.pairwise import nan_euclidean_distances

import cse
from cse.cli.commands import main

GROUPS = np.arange(36) % 3


def blobs(share=0.1):
    random = np.random.default_rng(0)
    x = 4 * random.standard_normal((3, 8))[GROUPS] + 0.4 * random.standard_normal((36, 8))
    return np.where(random.random(x.shape) < share, np.nan, x)


def assert_solves(fit, x, penalty, loss=lambda seen, fitted: cp.sum_squares(fitted) / 2 - seen @ fitted):
    theta, cells = cp.Variable(x.shape), np.nonzero(~np.isnan(x))
    problem = cp.Problem(cp.Minimize(loss(x[cells], theta[cells]) + penalty(theta)))
    optimum = problem.solve(solver="CLARABEL")
    slack = 1e-7 * max(abs(optimum), 1)
    assert fit.status == "optimal"
    assert fit.objective - fit.gap <= optimum + slack <= fit.objective + 2 * slack
    theta.value = fit.theta
    assert problem.objective.value == pytest.approx(fit.objective, abs=slack)


@pytest.mark.parametrize("name, order", [("convex_clustering", 2), ("convex_clustering_l1", 1)])
def test_clustering_uses_the_observed_cells(name, order):
    x = blobs()
    fit = cse.load(name).fit(x, gamma=0.3)
    pairs = differences(cse.neighbours(x))
    assert_solves(fit, x, lambda theta: 0.3 * cp.sum(cp.norm(pairs @ theta, order, axis=1)))
    assert np.array_equal(pickle.loads(pickle.dumps(fit)).labels, fit.labels)


@pytest.mark.parametrize("name", ["convex_clustering", "convex_clustering_l1", "convex_biclustering"])
def test_a_path_with_missing_cells_finds_the_groups(name):
    path = cse.load(name).path(blobs(), steps=8)
    assert path.n_clusters[0] == 36 and path.n_clusters[-1] == 1
    assert np.array_equal(path.cut(3).labels, GROUPS)


def test_the_clusterer_and_the_conic_backend_take_missing_cells():
    assert np.array_equal(cse.sklearn.ConvexClustering(3).fit_predict(blobs()), GROUPS)
    assert np.array_equal(cse.load("convex_clustering").fit(blobs(), gamma=1, backend="cvxpy").labels, GROUPS)


def test_complete_rows_keep_their_solver_and_reduction():
    fit = cse.load("convex_clustering").fit(blobs(0), gamma=0.3)
    assert fit.solver == "flows" and list(fit.params) == ["gamma", "w"]


def test_neighbours_by_shared_columns():
    x = blobs()
    squares = nan_euclidean_distances(x, squared=True) + np.diag(np.full(len(x), np.inf))
    near = squares <= np.sort(squares)[:, [2]]
    near |= near.T
    expected = near * np.exp(-squares / (2 * squares[near].mean()))
    np.testing.assert_allclose(cse.neighbours(x, 3, connect=False).toarray(), expected)
    bridges = (cse.neighbours(x, 3).toarray() > 0) & ~near
    assert bridges.sum() == 4 and bridges.flat[np.where(GROUPS[:, None] == GROUPS, np.inf, squares).argmin()]


@pytest.mark.parametrize(
    "term, factor",
    [
        ("generator sum(theta[i,j]^2) / 2 symmetry none", None),
        ("loss sum_squares(x - theta) / 2", 0.5),
        ("loss sum((theta[i,j] - x[i,j])^2)", 1.0),
    ],
)
def test_any_least_squares_program_takes_missing_cells(term, factor):
    text = f"estimator e {{ input x : matrix(n, d) param lam >= 0 {term} support sv(z) <= lam }}"
    x = blobs()
    loss = {"loss": lambda seen, fitted: factor * cp.sum_squares(seen - fitted)} if factor else {}
    assert_solves(cse.compile(text).fit(x, lam=2), x, lambda theta: 2 * cp.normNuc(theta), **loss)


def test_a_program_may_name_the_observed_cells_itself():
    estimator = cse.compile(
        """estimator e {
          input x : matrix(n, d) from rows
          param seen : matrix(n, d) from observed
          loss sum(abs(seen * theta - x))
          support sv(z) <= 3
        }"""
    )
    x = blobs()
    fit = estimator.fit(x)
    assert_solves(fit, x, lambda theta: 3 * cp.normNuc(theta), lambda seen, fitted: cp.norm1(seen - fitted))
    hidden = estimator.fit(blobs(0), seen=~np.isnan(x))
    assert hidden.objective == pytest.approx(fit.objective)
    with pytest.raises(cse.InputError, match="0 or 1"):
        estimator.fit(x, seen=0.5)


def test_observed_needs_the_data_itself():
    text = (
        "estimator e { input x : %s param m : %s from observed loss sum_squares(theta - x) support z == 0 }"
    )
    with pytest.raises(cse.SpecError, match="the data itself"):
        cse.compile(text % ("vector(p) from mean", "vector(p)"))
    with pytest.raises(cse.SpecError, match=r"matrix\(n, d\)"):
        cse.compile(text % ("matrix(n, d)", "vector(n)"))


@pytest.mark.parametrize("name, level", [("convex_clustering", "gamma"), ("matrix_completion", "lam")])
def test_refusals_and_other_rules(name, level):
    def fit(x, **options):
        return cse.load(name).fit(x, **{level: 1.0}, **options)

    for side, place in (("row", np.s_[4]), ("column", np.s_[:, 4])):
        x = blobs()
        x[place] = np.nan
        with pytest.raises(cse.InputError, match=f"Every value is missing in {side} 4"):
            fit(x)
    with pytest.raises(cse.InputError, match="lacks"):
        fit(blobs(), missing="error")
    with pytest.warns(cse.DataWarning, match="Left out"):
        assert len(fit(blobs(), missing="complete").theta) == np.isfinite(blobs()).all(axis=1).sum()


def test_rows_that_share_no_column_are_refused():
    x = np.array([[1, np.nan], [2, np.nan], [np.nan, 3], [np.nan, 5]])
    with pytest.raises(cse.InputError, match="share no row or column"):
        cse.load("convex_clustering").fit(x, gamma=1)


def test_a_missing_value_of_a_vector_is_refused_on_request():
    text = "estimator e { input x : vector(n) param m : vector(n) from observed %s support z == 0 }"
    with pytest.raises(cse.InputError, match=r"x\[1\] is nan"):
        cse.compile(text % "loss sum_squares(m * theta - x)").fit([1, np.nan], missing="error")


def test_a_penalty_that_ties_no_cells_refuses_missing_ones():
    with pytest.raises(cse.InputError, match="finite"):
        cse.load("lasso").fit([1.0, np.nan], lam=1)


def test_empty_cells_of_a_file_are_completed(tmp_path):
    x = blobs()
    pd.DataFrame(x, columns=list("abcdefgh")).to_csv(tmp_path / "x.csv", index=False)
    options = ["--data", tmp_path / "x.csv", "--set", "lam=1", "--out", tmp_path / "out"]
    result = CliRunner().invoke(main, ["fit", "matrix_completion", *map(str, options)])
    assert result.exit_code == 0, result.output
    completed = pd.read_csv(tmp_path / "out" / "completed.csv")[list("abcdefgh")].to_numpy()
    np.testing.assert_allclose(completed[~np.isnan(x)], x[~np.isnan(x)])
    assert np.abs(completed - blobs(0))[np.isnan(x)].mean() < 0.5 * np.nanmean(np.abs(x))
