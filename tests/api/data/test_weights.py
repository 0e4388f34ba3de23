import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import cse
from cse import samples
from cse.cli import main
from cse.data.statistics import STATISTICS

pytestmark = pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")

rng = np.random.default_rng(0)
VALUES = np.round(2 * (rng.normal(size=(70, 5)) + rng.normal(size=(70, 1)))).clip(-3, 3) + 3
TABLE = pd.DataFrame(VALUES, columns=list("abcde"))
GAPS = TABLE.mask(rng.random(TABLE.shape) < 0.1)
COUNTS, SURVEY = rng.integers(0, 4, 70), rng.gamma(2, size=70)
ROWS = np.repeat(np.arange(70), COUNTS)
LASSO = cse.load("graphical_lasso")


def repeated(table):
    return table.iloc[ROWS].reset_index(drop=True)


@pytest.mark.parametrize("missing", ["error", "complete", "pairwise"])
@pytest.mark.parametrize("name", ["scale", *(k for k, each in STATISTICS.items() if not each.keeps_rows)])
def test_whole_weights_equal_repeated_rows(name, missing):
    table = TABLE if missing == "error" else GAPS
    missing = "complete" if name == "clr" else missing
    weighted = cse.statistic(table, name, missing=missing, sample_weight=COUNTS)
    assert_allclose(weighted, cse.statistic(repeated(table), name, missing=missing), atol=1e-7)
    assert not np.allclose(weighted, cse.statistic(table, name, missing=missing), atol=1e-3)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_survey_weights_count_by_their_ratios(unit):
    expected = np.cov(VALUES.T, aweights=SURVEY, ddof=0)
    assert_allclose(cse.statistic(VALUES, "covariance", sample_weight=unit * SURVEY), expected)
    fit = LASSO.select(data=VALUES, sample_weight=unit * SURVEY, steps=5)
    assert fit.summary()["n"] == pytest.approx(SURVEY.sum() ** 2 / np.sum(SURVEY**2))


@pytest.mark.parametrize("name", ["spearman", "kendall"])
def test_fractional_weights_of_ranks(name):
    found = cse.statistic(GAPS, name, missing="pairwise", sample_weight=COUNTS / 7)
    assert_allclose(found, cse.statistic(repeated(GAPS), name, missing="pairwise"))


@pytest.mark.parametrize("by", ["ebic", "cv", "stars"])
def test_selection_is_that_of_repeated_rows(by):
    options = {"by": by, "lam": [0.6, 0.4, 0.2, 0.05], "missing": "pairwise"}
    weighted = LASSO.select(data=GAPS.assign(w=COUNTS), sample_weight="w", **options)
    expected = LASSO.select(data=repeated(GAPS), **options)
    assert_allclose(weighted.selection.scores, expected.selection.scores, rtol=1e-5)
    assert weighted.summary()["n"] == pytest.approx(expected.summary()["n"])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("graphical_lasso", {"lam": 0.1}),
        ("graphical_lasso", {"by": "cv", "lam": [0.3, 0.1, 0.02]}),
        ("linear_regression", {"lam": 0.1, "response": "a"}),
    ],
)
def test_the_bootstrap_draws_copies(name, options):
    def edges(table, **weights):
        found = cse.load(name).bootstrap(data=table, resamples=8, tol=1e-11, **options, **weights)
        return found.edges().select_dtypes(float)

    assert_allclose(edges(TABLE, sample_weight=COUNTS), edges(repeated(TABLE)), atol=1e-4)


def test_the_folds_of_a_classifier_are_those_of_repeated_rows():
    def scores(table, **weights):
        options = {"response": "a", "by": "cv", "lam": [0.1, 0.01], "tol": 1e-11, **weights}
        table = table.assign(a=table["a"] > 3)
        return cse.load("logistic_regression").select(data=table, **options).selection.scores

    assert_allclose(scores(TABLE, sample_weight=COUNTS), scores(repeated(TABLE)), rtol=1e-4)


def test_listed_folds_keep_a_row_with_all_its_copies():
    def scores(rows, **weights):
        folds = [(np.flatnonzero(rows % 3), np.flatnonzero(rows % 3 == 0))]
        return LASSO.select(data=VALUES[rows], by="cv", cv=folds, lam=[0.3, 0.1], **weights).selection.scores

    weighted = scores(np.arange(70), sample_weight=COUNTS + 1)
    assert_allclose(weighted, scores(np.repeat(np.arange(70), COUNTS + 1)), rtol=1e-5)


def test_classes_in_every_form():
    joint, table = cse.load("fused_graphical_lasso"), TABLE.assign(g=np.arange(70) % 2)
    options = {"lam": 0.1, "lam2": 0.05, "tol": 1e-12}
    expected = joint.fit(data=repeated(table), classes="g", **options).theta
    parts = {g: TABLE.assign(w=COUNTS)[g::2] for g in (0, 1)}
    for given in (
        {"data": table.assign(w=COUNTS), "classes": "g", "sample_weight": "w"},
        {"data": table, "classes": "g", "sample_weight": pd.Series(COUNTS)[::-1]},
        {"data": parts, "sample_weight": "w"},
        {"data": [VALUES[::2], VALUES[1::2]], "sample_weight": [COUNTS[::2], COUNTS[1::2]]},
    ):
        assert_allclose(joint.fit(**given, **options).theta, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["covariance", "spearman", "clr"])
def test_streaming(name, monkeypatch):
    expected = LASSO.fit(data=repeated(TABLE), statistic=name, lam=0.2, tol=1e-12).theta
    monkeypatch.setattr(samples, "STREAMED_SIZE", 2)
    found = LASSO.fit(data=TABLE, sample_weight=COUNTS, statistic=name, lam=0.2, tol=1e-12).theta
    assert_allclose(found, expected, atol=1e-5)


def test_a_table_of_patterns_and_their_counts_fits_an_ising_model():
    rows = TABLE > 3
    patterns = rows.value_counts().reset_index()
    ising = cse.load("ising")
    found = ising.fit(data=patterns, sample_weight="count", lam=0.05, tol=1e-12)
    assert_allclose(found.theta, ising.fit(data=rows, lam=0.05, tol=1e-12).theta, atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sample_weight": -SURVEY}, "must not be negative"),
        ({"sample_weight": np.zeros(70)}, "0 in every row"),
        ({"sample_weight": np.full(70, np.nan)}, "must be finite"),
        ({"sample_weight": SURVEY[1:]}, "each of 70 rows"),
        ({"sample_weight": "ee"}, "no column 'ee'"),
        ({"sample_weight": "a", "data": GAPS}, "sample_weight is missing at row"),
        ({"sample_weight": "a", "data": VALUES}, "no column names"),
        ({"sample_weight": TABLE["a"]}, "also the column 'a'"),
        ({"sample_weight": SURVEY, "data": None, "x": np.eye(3)}, "describe samples"),
    ],
)
def test_bad_weights(arguments, message):
    with pytest.raises(cse.InputError, match=message):
        LASSO.fit(**{"data": TABLE, "lam": 0.1} | arguments)


def test_where_weights_cannot_apply():
    with pytest.raises(cse.InputError, match="keeps each row"):
        cse.load("convex_clustering").fit(data=TABLE, sample_weight=COUNTS, gamma=1)
    with pytest.raises(cse.InputError, match="too many to list"):
        LASSO.bootstrap(data=TABLE, sample_weight=COUNTS * 10**9, lam=0.1)


@pytest.mark.parametrize(
    ("name", "table", "options"),
    [
        ("graphical_lasso", GAPS, {"missing": "complete"}),
        ("graphical_lasso", TABLE, {"statistic": "clr"}),
        ("graphical_lasso", TABLE, {"statistic": lambda table: table.corr()}),
        ("ising_pseudolikelihood", TABLE > 3, {}),
    ],
)
def test_a_comparison_permutes_copies(name, table, options):
    def tests(table, **weights):
        settings = {"classes": "g", "lam": 0.1, "permutations": 19, "tol": 1e-11, **options, **weights}
        return cse.load(name).compare(data=table, **settings).tests

    table = table.assign(g=np.arange(70) % 2)
    assert_allclose(tests(table, sample_weight=COUNTS), tests(repeated(table)), atol=1e-4)


def test_scikit_learn():
    from cse.sklearn import Program

    weighted = Program("graphical_lasso", {"lam": 0.1}).fit(VALUES, sample_weight=COUNTS)
    expected = Program("graphical_lasso", {"lam": 0.1}).fit(VALUES[ROWS])
    assert weighted.score(VALUES, sample_weight=COUNTS) == pytest.approx(expected.score(VALUES[ROWS]), 1e-5)


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.assign(w=COUNTS).to_csv("table.csv", index=False)
    line = "fit graphical_lasso --data table.csv --sample-weight w --set lam=0.1 --json"
    summary = json.loads(CliRunner().invoke(main, line.split(), catch_exceptions=False).stdout)
    assert summary["n"] == COUNTS.sum()
    assert summary["objective"] == pytest.approx(LASSO.fit(data=repeated(TABLE), lam=0.1).objective)


def test_only_the_ratios_of_survey_weights_count_in_a_regression():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(60, 5)), rng.uniform(0.2, 2, 60)
    y, logistic = X[:, 0] + rng.normal(size=60) > 0, cse.load("logistic_regression")
    small, large = (
        logistic.select(y, X=X, by="ebic", lam=[0.5, 0.1, 0.01], sample_weight=weights * each).selection
        for each in (1e-3, 1e3)
    )
    assert small.n == pytest.approx(weights.sum() ** 2 / (weights @ weights))
    assert small.scores == pytest.approx(large.scores)
