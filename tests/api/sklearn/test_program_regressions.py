"""Programs with a design as scikit-learn's regressors and classifiers."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import config_context, linear_model
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import cse
from cse.sklearn import Program

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(90, 5)) * [1, 2, 1, 3, 1] + 1
SIGNAL = X[:, 0] - X[:, 1] / 2 + RANDOM.normal(size=90)
WEIGHTS = RANDOM.integers(1, 4, 90)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning", "ignore::cse.errors.DataWarning")
@pytest.mark.parametrize("name", ["linear_regression", "logistic_regression", "multinomial_regression"])
def test_check_estimator(name):
    model = Program(cse.load(name), {"lam": 0.01, "lam2": 0.01, "tol": 1e-12})
    # These want seven digits of the predictions, which is more than any gap can vouch for.
    exact = [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")]
    excused = dict.fromkeys(exact if is_classifier(model) else [], "accurate to the root of tol")
    assert "passed" in {result["status"] for result in check_estimator(model, expected_failed_checks=excused)}


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_least_squares_is_the_lasso(form):
    ours = Program("linear_regression", {"lam": 0.1}, statistic="rows").fit(form(X), SIGNAL, WEIGHTS)
    theirs = linear_model.Lasso(0.1, tol=1e-12).fit(X, SIGNAL, WEIGHTS)
    assert is_regressor(ours) and not hasattr(ours, "predict_proba")
    assert np.allclose(ours.coef_, theirs.coef_, atol=1e-4)
    assert ours.score(form(X), SIGNAL, WEIGHTS) == pytest.approx(theirs.score(X, SIGNAL, WEIGHTS), abs=1e-5)


def test_features_are_standardised_and_taken_as_given():
    table = pd.DataFrame(X, columns=["Id", *"abcd"]).assign(Id=range(90))
    table.loc[[3, 40, 41], ["a", "b"]] = -99
    ours = Program("linear_regression", {"lam": 0.1}).fit(table, SIGNAL)
    theirs = make_pipeline(StandardScaler(), linear_model.Lasso(0.1, tol=1e-12)).fit(table, SIGNAL)
    assert np.allclose(pickle.loads(pickle.dumps(ours)).predict(table), theirs.predict(table), atol=1e-3)


def test_counts_score_the_deviance_explained():
    counts = np.round(np.exp(SIGNAL / 2))
    ours = Program("poisson_regression", {"lam": 0, "lam2": 0.1}, statistic="rows").fit(X[:60], counts[:60])
    theirs = linear_model.PoissonRegressor(alpha=0.1, tol=1e-10).fit(X[:60], counts[:60])
    rows = X[60:], counts[60:], WEIGHTS[60:]
    assert ours.score(*rows) == pytest.approx(theirs.score(*rows), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("logistic_regression", [2, 1]),
        ("logistic_regression", ["yes", "no"]),
        ("multinomial_regression", ["b", "C", "a"]),
    ],
)
def test_classifiers_are_scikit_learns(name, labels):
    y = np.array(labels)[np.digitize(SIGNAL, [0, 1.5][: len(labels) - 1])]
    ours = Program(name, {"lam": 0, "lam2": 1 / 90}, statistic="rows")
    assert is_classifier(ours)
    theirs = linear_model.LogisticRegression(C=90 / WEIGHTS.sum(), tol=1e-10, max_iter=1000)
    ours, theirs = ours.fit(X, y, WEIGHTS), theirs.fit(X, y, WEIGHTS)
    assert np.array_equal(ours.classes_, theirs.classes_) and ours.coef_.shape == theirs.coef_.shape
    assert np.allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-3)
    assert np.array_equal(ours.predict(X), theirs.predict(X)) and ours.score(X, y) == theirs.score(X, y)


def test_a_search_agrees_with_select():
    y, grid = np.where(SIGNAL > 0, "up", "down"), [0.2, 0.05, 0.01, 0.001]
    pipeline = make_pipeline(StandardScaler(), Program("logistic_regression"))
    search = GridSearchCV(pipeline, {"program__params__lam": grid}, scoring="neg_log_loss").fit(X, y)
    selecting = Program("logistic_regression", {"lam": grid}, by="cv").fit(X, y)
    assert np.allclose(-2 * search.cv_results_["mean_test_score"], selecting.fit_.selection.scores, atol=1e-3)
    assert np.allclose(search.predict_proba(X), selecting.predict_proba(X), atol=1e-3)


def test_weights_are_routed():
    models = Program("linear_regression", {"lam": 0.1}, statistic="rows"), linear_model.Lasso(0.1, tol=1e-12)
    with config_context(enable_metadata_routing=True):
        for model in models:
            model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        ours, theirs = (
            cross_val_score(each, X, SIGNAL, params={"sample_weight": WEIGHTS}) for each in models
        )
    assert np.allclose(ours, theirs, atol=1e-4)


def with_loss(source, loss):
    return cse.compile(f"""estimator own {{
      input y : vector(n) from {source}
      design X : matrix(n, p) from features with intercept
      param lam >= 0
      loss {loss}
      support abs(z[j]) <= n * lam
    }}""")


def test_a_loss_of_residuals_scores_r2():
    model = Program(with_loss("response", "sum(log(cosh(y[i] - eta[i])))"), {"lam": 0.01}).fit(X, SIGNAL)
    assert model.score(X, SIGNAL) == pytest.approx(r2_score(SIGNAL, X @ model.coef_ + model.intercept_))


def test_a_response_of_spins_classifies_by_sign():
    y = np.where(SIGNAL > 0, "up", "down")
    own = with_loss("response of spins", "sum(log(1 + exp(-y[i] * eta[i])))")
    spins, usual = (Program(each, {"lam": 0.02}).fit(X, y) for each in (own, "logistic_regression"))
    assert np.allclose(spins.decision_function(X), usual.decision_function(X), atol=1e-3)
    assert np.array_equal(spins.predict(X), usual.predict(X)) and not hasattr(spins, "predict_proba")


def test_a_pseudolikelihood_scores_minus_its_deviance():
    items = (X - 1 + SIGNAL[:, None] > 0).astype(int)
    model = Program("ising_pseudolikelihood", {"lam": 0.05}).fit(items[:60])
    chances = (1 + (2 * items[60:] - 1) * model.predict(items[60:])) / 2
    assert model.score(items[60:]) == pytest.approx(2 * np.log(chances).sum(axis=1).mean())


def test_an_estimate_for_each_row_takes_no_weights():
    with pytest.raises(cse.InputError, match="sample_weight"):
        Program("convex_clustering", {"gamma": 0.1}).fit(X, sample_weight=WEIGHTS)
