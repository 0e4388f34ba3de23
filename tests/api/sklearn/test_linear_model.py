"""The lasso and the elastic net, against scikit-learn's own checks and answers."""

import numpy as np
import pytest
import scipy.sparse
from sklearn import config_context, linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupKFold
from sklearn.utils.estimator_checks import check_estimator

import cse.sklearn
from cse.sklearn import ElasticNet, ElasticNetCV, Lasso, LassoCV

TIGHT = {"tol": 1e-13, "max_iter": 100_000}


def table(n=60, p=12):
    random = np.random.default_rng(0)
    X = (random.normal(size=(n, p)) + 1) * (random.random((n, p)) < 0.6)
    return X, X[:, :3] @ [2, -1, 1] + 3 + random.normal(size=n), random.integers(0, 4, n)


def assert_alike(name, options, X, y, atol=1e-5, **metadata):
    ours = getattr(cse.sklearn, name)(**options, tol=1e-11).fit(X, y, **metadata)
    theirs = getattr(linear_model, name)(**options, **TIGHT).fit(X, y, **metadata)
    assert vars(ours).keys() == vars(theirs).keys()
    for attribute, value in vars(theirs).items():
        if attribute.endswith("_"):
            assert np.shape(getattr(ours, attribute)) == np.shape(value), attribute
            assert attribute == "n_iter_" or np.allclose(getattr(ours, attribute), value, atol=atol), (
                attribute
            )
    assert np.allclose(ours.predict(X), theirs.predict(X), atol=10 * atol)
    return ours


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "model", [Lasso(), ElasticNet(), LassoCV(alphas=5), ElasticNetCV(alphas=5)], ids=repr
)
def test_check_estimator(model):
    assert "passed" in {result["status"] for result in check_estimator(model)}


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"positive": True}], ids=str)
@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("Lasso", {"alpha": 0.05}),
        ("ElasticNet", {"alpha": 0.05, "l1_ratio": 0.3}),
        ("LassoCV", {"alphas": 12}),
        ("ElasticNetCV", {"alphas": 6, "eps": 0.01, "l1_ratio": [0.2, 1], "cv": 3}),
    ],
)
def test_answers_are_scikit_learns(name, own, options, is_weighted, form):
    X, y, weights = table()
    assert_alike(name, own | options, form(X), y, sample_weight=weights if is_weighted else None)


def test_a_wide_table_in_threads_on_a_given_grid():
    X, y, _ = table(30, 80)
    assert_alike("ElasticNetCV", {"alphas": [0.1, 1, 0.03, 0.1], "l1_ratio": [0, 0.5, 1], "n_jobs": 2}, X, y)


@pytest.mark.parametrize("targets", [1, 3])
def test_several_targets(targets):
    X, y, _ = table()
    model = assert_alike("ElasticNet", {"alpha": 0.1}, X, np.column_stack([y, -y, X[:, 5]])[:, :targets])
    assert np.array_equal(model.sparse_coef_.toarray(), np.atleast_2d(model.coef_))


def test_single_precision_stays_single():
    X, y, _ = table()
    single, double = (LassoCV(alphas=10).fit(X.astype(kind), y) for kind in (np.float32, float))
    assert single.coef_.dtype == single.intercept_.dtype == np.float32
    assert np.allclose(single.coef_, double.coef_, atol=1e-3)


def test_every_column_is_taken_as_given():
    X, y, _ = table()
    X[:, 0], X[:, 4], X[::7, 5] = np.arange(len(X)), 1, -999
    assert_alike("Lasso", {"alpha": 0.1}, X, y)


def test_no_penalty_is_least_squares():
    X, y, _ = table()
    assert np.allclose(Lasso(0).fit(X, y).coef_, linear_model.LinearRegression().fit(X, y).coef_)


def test_a_constant_response():
    assert_alike("LassoCV", {"alphas": 4}, table()[0], np.full(60, 2.0))


def test_groups_reach_the_splitter():
    X, y, _ = table()
    with config_context(enable_metadata_routing=True):
        assert_alike("LassoCV", {"alphas": 5, "cv": GroupKFold(3)}, X, y, groups=np.arange(60) % 6)


def test_a_fit_that_stops_short_warns_and_bounds_its_error():
    X, y, _ = table(40, 300)
    with pytest.warns(ConvergenceWarning):
        short = Lasso(0.01, max_iter=1).fit(X, y)
    high, low = (
        np.mean((y - each.predict(X)) ** 2) / 2 + 0.01 * np.abs(each.coef_).sum()
        for each in (short, Lasso(0.01, tol=1e-12).fit(X, y))
    )
    assert 0 < high - low <= short.dual_gap_


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (LassoCV(alphas=[0.1, -1]), "alphas"),
        (LassoCV(alphas=[]), "alphas"),
        (ElasticNetCV(l1_ratio=[0.5, 2]), "l1_ratio"),
        (ElasticNetCV(l1_ratio=0), "l1_ratio=0"),
    ],
)
def test_bad_parameters_are_named(model, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(*table()[:2])


def test_the_path_of_a_fold_takes_one_call(monkeypatch):
    monkeypatch.delattr("cse.tuning.sweep.Sweep.solve")
    X, y, _ = table(40, 8)
    assert ElasticNetCV(alphas=5).fit(X, y).mse_path_.shape == (5, 5)
