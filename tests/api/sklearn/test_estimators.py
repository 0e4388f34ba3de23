"""The scikit-learn estimators, against scikit-learn's own checks and answers."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context, covariance, decomposition
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.utils.estimator_checks import check_estimator

import cse
from cse.sklearn import ConvexClustering, GraphicalLasso, GraphicalLassoCV, Program, SparsePCA
from cse.tuning.interruptible_loop import Walk

TIGHT = {"tol": 1e-9, "enet_tol": 1e-12, "max_iter": 2000}


def samples(n=80, p=6):
    noise = np.random.default_rng(0).normal(size=(n, p))
    return (noise + 0.6 * np.roll(noise, 1, axis=1)) * np.linspace(1, 2, p) + 3


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning", "ignore::cse.errors.DataWarning")
@pytest.mark.parametrize(
    "model",
    [
        GraphicalLasso(),
        GraphicalLassoCV(),
        SparsePCA(),
        ConvexClustering(),
        Program("graphical_lasso", {"lam": 0.1}),
        Program("low_rank", {"lam": 0.1}),
    ],
    ids=repr,
)
def test_check_estimator(model):
    assert "passed" in {result["status"] for result in check_estimator(model)}


@pytest.mark.parametrize("options", [{}, {"assume_centered": True}, {"covariance": "precomputed"}], ids=str)
def test_graphical_lasso_is_scikit_learns(options):
    X = np.cov(samples().T) if "covariance" in options else samples()
    ours, theirs = (c(0.3, **TIGHT, **options).fit(X) for c in (GraphicalLasso, covariance.GraphicalLasso))
    assert ours.get_params() == theirs.get_params() and set(vars(theirs)) <= set(vars(ours))
    for name in ("precision_", "covariance_", "location_"):
        assert np.allclose(getattr(ours, name), getattr(theirs, name), atol=1e-3)
    assert ours.costs_[-1][0] == pytest.approx(theirs.costs_[-1][0])
    assert ours.score(X) == pytest.approx(theirs.score(X), rel=1e-4)


def test_tol_bounds_the_error_of_the_objective():
    X = samples(15, 30)
    loose, tight = GraphicalLasso(0.05, tol=1e-2).fit(X), GraphicalLasso(0.05, **TIGHT).fit(X)
    (cost, gap), least = loose.costs_[-1], tight.costs_[-1][0]
    assert -1e-9 <= cost - least <= gap + 1e-9 and gap <= 1e-2


def test_the_ends_of_alpha():
    S = covariance.empirical_covariance(samples())
    assert np.allclose(GraphicalLasso(0, tol=1e-12).fit(samples()).precision_, np.linalg.inv(S), atol=1e-5)
    assert np.allclose(GraphicalLasso(np.inf).fit(samples()).covariance_, np.diag(np.diag(S)))


def test_stopping_early_gives_scikit_learns_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error", ConvergenceWarning)
        with pytest.raises(ConvergenceWarning, match="max_iter"):
            GraphicalLasso(0.01, max_iter=1, tol=1e-12).fit(samples(15, 30))


@pytest.mark.parametrize(
    "options", [{}, {"alphas": [0.05, 0.5, 0.2], "cv": 3, "n_jobs": 2, "assume_centered": True}], ids=str
)
def test_cross_validation_is_scikit_learns(options):
    ours = GraphicalLassoCV(**TIGHT, **options).fit(samples())
    theirs = covariance.GraphicalLassoCV(**TIGHT, **{**options, "n_jobs": None}).fit(samples())
    assert ours.alpha_ == pytest.approx(theirs.alpha_) and set(vars(theirs)) <= set(vars(ours))
    assert ours.cv_results_.keys() == theirs.cv_results_.keys()
    for name, values in theirs.cv_results_.items():
        assert np.allclose(ours.cv_results_[name], values, atol=1e-3), name
    assert np.allclose(ours.precision_, theirs.precision_, atol=1e-3)


def test_groups_reach_the_splitter():
    groups = np.arange(80) % 3
    folds = list(GroupKFold(3).split(samples(), groups=groups))
    with config_context(enable_metadata_routing=True):
        routed = GraphicalLassoCV(cv=GroupKFold(3)).fit(samples(), groups=groups)
    assert routed.alpha_ == GraphicalLassoCV(cv=folds).fit(samples()).alpha_


def test_refusals():
    table = pd.DataFrame(samples(), columns=list("abcdef")).assign(c=1.0)
    with pytest.raises(cse.NoSolutionError, match=r"\(c\)"):
        GraphicalLasso().fit(table)
    with pytest.raises(cse.NoSolutionError, match="constant"):
        GraphicalLassoCV().fit(table)
    with pytest.raises(ValueError, match="alphas"):
        GraphicalLassoCV(alphas=[0.1, -1]).fit(samples())
    with pytest.raises(cse.InputError, match="Did you mean 'lam'"):
        Program("graphical_lasso").set_params(params__lamm=0.1).fit(samples())


def test_sparse_pca_without_a_penalty_is_pca():
    ours, theirs = SparsePCA(2, alpha=0, tol=1e-10).fit(samples()), decomposition.PCA(2).fit(samples())
    assert np.allclose(ours.transform(samples()), theirs.transform(samples()), atol=1e-3)
    assert np.allclose(ours.explained_variance_, theirs.explained_variance_)
    assert np.allclose(ours.explained_variance_ratio_, theirs.explained_variance_ratio_)


def test_sparse_pca_drops_noise():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(200, 8)) + np.outer(rng.normal(size=200), [2, 2, 2, 0, 0, 0, 0, 0])
    assert np.flatnonzero(SparsePCA(1, alpha=0.6).fit(X).components_).tolist() == [0, 1, 2]


@pytest.mark.parametrize("norm", ["l2", "l1"])
def test_clustering_finds_blobs(norm):
    X, truth = make_blobs(45, centers=[[0, 0], [8, 0], [0, 12]], random_state=0)
    model = ConvexClustering(3, norm=norm).fit(X)
    assert adjusted_rand_score(truth, model.labels_) == 1
    assert np.array_equal(model.cluster_centers_[model.labels_], model.fit_.centroids)
    assert np.array_equal(ConvexClustering(gamma=model.gamma_, norm=norm).fit_predict(X), model.labels_)


def test_a_count_of_clusters_that_never_occurs():
    square = [[0, 0], [0, 1], [1, 0], [1, 1]]
    with pytest.warns(cse.DataWarning, match="never occurs"):
        assert ConvexClustering(3).fit(square).n_clusters_ == 4
    with pytest.raises(cse.InputError, match="n_clusters"):
        ConvexClustering(5).fit(square)


def test_a_program_scores_held_out_rows():
    train, test = samples()[:50], samples()[50:]
    model = Program("graphical_lasso", {"lam": 0.2, "tol": 1e-12}).fit(train)
    scaled = (test - train.mean(0)) / model.fit_.params["sd"]
    expected = np.linalg.slogdet(-model.theta_)[1] + np.vdot(scaled.T @ scaled / 30, model.theta_)
    assert model.score(test) == pytest.approx(expected, abs=1e-6)


def test_a_search_over_a_program_agrees_with_select():
    grid, glasso = [0.5, 0.2, 0.05, 0.01, 0.001], cse.load("graphical_lasso")
    search = GridSearchCV(Program(glasso), {"params__lam": grid}, cv=4).fit(samples())
    chosen = glasso.select(data=samples(), by="cv", cv=4, lam=grid).selection
    assert np.allclose(-search.cv_results_["mean_test_score"], chosen.scores, atol=1e-3)
    selecting = Program(glasso, {"lam": grid, "cv": 4}, by="cv").fit(samples())
    assert selecting.score(samples()) == pytest.approx(search.score(samples()), abs=1e-3)


def test_a_stack_takes_its_classes_from_y():
    X, y = samples(), np.arange(80) % 2
    model = Program("joint_graphical_lasso", {"lam": 0.1, "lam2": 0.05}).fit(X, y)
    assert model.precision_.shape == (2, 6, 6)
    assert model.score(X[::-1], y[::-1]) == pytest.approx(model.score(X, y))
    assert model.score(X, y) > model.score(X, 1 - y)


@pytest.mark.parametrize("common", [0, 30])
def test_no_penalty_gives_the_inverse_at_the_default_tol(common):
    random = np.random.default_rng(0)
    X = random.normal(size=(1000, 100)) + common * random.normal(size=(1000, 1))
    ours, theirs = GraphicalLasso(0).fit(X), covariance.GraphicalLasso(0).fit(X)
    np.testing.assert_allclose(ours.precision_, theirs.precision_, rtol=0, atol=1e-9)
    np.testing.assert_allclose(ours.covariance_, theirs.covariance_, rtol=1e-12)
    with pytest.raises(cse.NoSolutionError):
        GraphicalLasso(0).fit(X[:50])


@pytest.mark.parametrize(("alphas", "rows"), [([0.1, 0.1, 0.2], 4), (3, 13), (5, 21)])
def test_cv_results_has_a_row_for_every_alpha_of_every_grid(alphas, rows):
    for seed in range(6):
        X = samples() + np.random.default_rng(seed).normal(size=(80, 6))
        assert {len(column) for column in GraphicalLassoCV(alphas=alphas).fit(X).cv_results_.values()} == {
            rows
        }


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
@pytest.mark.parametrize(
    "model",
    [
        GraphicalLasso(),
        GraphicalLassoCV(),
        SparsePCA(),
        ConvexClustering(gamma=0.1),
        Program("graphical_lasso", {"lam": 0.1}),
        Program("graphical_lasso", by="cv"),
        Program("joint_graphical_lasso", {"lam": 0.1, "lam2": 0.05}),
        Program("low_rank", {"lam": 0.1}),
    ],
    ids=repr,
)
def test_every_column_is_taken_as_given(model):
    table, y = pd.DataFrame(samples(), columns=["Id", *"abcde"]).assign(Id=range(80)), np.arange(80) % 2
    table.loc[[3, 40, 41], ["a", "b"]] = -99
    theta = model.fit(table, y).fit_.theta
    assert theta.shape[-1] == 6 and "Id" in model.fit_.frame("theta").columns
    np.testing.assert_allclose(theta, model.fit(table.to_numpy(), y).fit_.theta, atol=1e-3)
    with pytest.raises(cse.InputError, match=r"'e'.* is not numeric"):
        model.fit(table.assign(e=[f"s{row}" for row in range(80)]), y)


@pytest.mark.parametrize(
    "model",
    [
        GraphicalLassoCV(alphas=["0.1", "0.2"]),
        GraphicalLassoCV(alphas=[0.1, None]),
        SparsePCA(alpha="0.1"),
        SparsePCA("2"),
        ConvexClustering(gamma="1"),
        ConvexClustering("2"),
        ConvexClustering(norm=2),
    ],
    ids=repr,
)
def test_a_parameter_of_the_wrong_type_is_a_type_error(model):
    with pytest.raises(TypeError, match=r"^(alphas?|n_components|gamma|n_clusters|norm) must") as caught:
        model.fit(samples())
    assert isinstance(caught.value, cse.InputError)


@pytest.mark.parametrize("form", [np.asarray, lambda S: pd.DataFrame(S, [*"abcdef"], [*"abcdef"])])
@pytest.mark.parametrize("alpha", [0, 0.1])
def test_single_precision_need_only_be_symmetric_to_its_rounding(form, alpha):
    S = np.cov(samples().T).astype(np.float32)
    model = GraphicalLasso(alpha, covariance="precomputed", tol=1e-10)
    expected = model.fit(S.astype(float)).precision_
    S[0, 1] = np.nextafter(S[0, 1], np.float32(9))
    np.testing.assert_allclose(model.fit(form(S)).precision_, expected, atol=1e-4)
    S[0, 1] += 0.01
    with pytest.raises(cse.InputError, match="symmetric"):
        model.fit(form(S))


@pytest.mark.parametrize(
    "model",
    [GraphicalLassoCV(), ConvexClustering(min_size=1), Program("graphical_lasso", by="ebic")],
    ids=repr,
)
def test_ctrl_c_leaves_no_model_chosen_from_part_of_a_grid(model, monkeypatch):
    calls = itertools.count()

    def attempt(walk, *arguments, usual=Walk.attempt):
        def step(value, usual=walk.step):
            if next(calls) == 2:
                raise KeyboardInterrupt
            return usual(value)

        walk.step = step
        return usual(walk, *arguments)

    monkeypatch.setattr(Walk, "attempt", attempt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(samples())


@pytest.mark.filterwarnings("error")
def test_cross_validation_takes_features_in_unequal_units_without_a_note():
    X = np.random.default_rng(0).normal(size=(60, 3)) * [1, 3, 20]
    assert GraphicalLassoCV(alphas=[1, 0.5], cv=2).fit(X).alpha_ in (1, 0.5)
