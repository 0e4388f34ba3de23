import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import gmean, zscore

import cse

rng = np.random.default_rng(0)
COUNTS = rng.poisson(np.exp(rng.normal(2, 1, (60, 6)) + rng.normal(size=(60, 1)))).astype(float)
TABLE = pd.DataFrame(COUNTS, [f"s{i}" for i in range(60)], list("abcdef"))
NORMAL = pd.DataFrame(rng.normal(size=(60, 4)) + rng.normal(size=(60, 1)), columns=list("abcd"))
LASSO = cse.load("graphical_lasso")


def ratios(counts):
    return np.log((counts + 1) / gmean(counts + 1, axis=1, keepdims=True))


def test_clr_centres_each_sample_over_the_columns_used():
    expected = np.corrcoef(ratios(COUNTS).T)
    assert_allclose(cse.statistic(TABLE, "clr"), expected)
    assert_allclose(cse.statistic(TABLE.T, "clr", transpose=True), expected)
    assert_allclose(cse.statistic(TABLE, "clr", columns=list("abc")), np.corrcoef(ratios(COUNTS[:, :3]).T))


def test_clr_of_a_table_that_is_streamed_in_strips():
    counts = rng.poisson(20, (70, 2100))
    found = LASSO.fit(data=counts, statistic="clr", lam=0.45)
    assert found.objective == pytest.approx(LASSO.fit(data=ratios(counts), lam=0.45).objective, 1e-9)
    assert len(found.edges())


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
@pytest.mark.parametrize("by", ["cv", "stars"])
def test_clr_in_resamples(by):
    options = {"by": by, "lam": [0.5, 0.3, 0.1]}
    found = LASSO.select(data=TABLE, statistic="clr", **options).selection.scores
    assert_allclose(found, LASSO.select(data=ratios(COUNTS), **options).selection.scores, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
@pytest.mark.parametrize("by", ["ebic", "cv"])
def test_taxa_that_no_sample_has_change_nothing(by):
    options = {"statistic": "clr", "by": by, "lam": [0.5, 0.3, 0.1, 0.01]}
    with pytest.warns(cse.DataWarning, match="zero correlations.*'y'.*'z'"):
        found = LASSO.select(data=TABLE.assign(y=0, z=0), **options)
    expected = LASSO.select(data=TABLE, **options)
    assert len(found.edges()) == len(expected.edges()) > 0
    assert_allclose(np.asarray(found.theta)[:6, :6], expected.theta, atol=1e-4)


def test_a_column_of_taxonomy_is_named():
    table = TABLE.T.assign(taxonomy="k__Bacteria")
    with pytest.raises(cse.InputError, match=r"'taxonomy'.*--exclude"):
        cse.statistic(table, "clr", transpose=True)
    assert cse.statistic(table, "clr", transpose=True, exclude=["taxonomy"]).shape == (6, 6)


def test_an_empty_sample_is_named():
    with pytest.warns(cse.DataWarning, match="No counts.*'s3'"):
        cse.statistic(TABLE.mul(np.arange(60) != 3, axis=0), "clr")


def test_new_rows_are_transformed_as_the_data_was():
    pca = cse.load("sparse_pca")
    found = pca.fit(data=TABLE, statistic="clr", lam=0.1, k=1).scores(TABLE[:5])
    expected = pca.fit(data=ratios(COUNTS), statistic="correlation", lam=0.1, k=1).scores(ratios(COUNTS[:5]))
    assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE - 1.5, "negative at row"),
        (TABLE.div(TABLE.sum(axis=1), axis=0), "proportions"),
        (100 * TABLE.div(TABLE.sum(axis=1), axis=0), "proportions"),
        (100 * TABLE.div(TABLE.sum(axis=1), axis=0).mul(np.arange(60) > 0, axis=0), "proportions"),
        (TABLE.div(TABLE.sum(axis=1), axis=0) * 3, "proportions"),
        (TABLE.mask(TABLE == 3), 'missing="complete"'),
        (TABLE[["a"]], "at least two"),
    ],
)
def test_what_clr_refuses(table, message):
    with pytest.raises(cse.InputError, match=message):
        cse.statistic(table, "clr", missing="pairwise")


@pytest.mark.parametrize("name", ["standardised", "standardized"])
def test_standardised_rows_and_their_neighbours(name):
    table, clustering = NORMAL * [1e-6, 1, 1e6, 3] + 5, cse.load("convex_clustering")
    assert_allclose(cse.statistic(table.assign(e=2), name), np.c_[zscore(NORMAL), np.zeros(60)], atol=1e-8)
    found = clustering.fit(data=table, statistic=name, gamma=0.5)
    assert found.objective == pytest.approx(clustering.fit(data=zscore(NORMAL), gamma=0.5).objective, 1e-5)


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
def test_standardised_rows_with_missing_cells():
    table = NORMAL.mask(NORMAL > 2.5)
    assert_allclose(cse.statistic(table, "standardised", missing="complete"), zscore(table.dropna()))
    clustering = cse.load("convex_clustering")
    expected = clustering.fit(data=zscore(table, nan_policy="omit"), gamma=0.5).objective
    assert clustering.fit(data=table, statistic="standardised", gamma=0.5).objective == pytest.approx(
        expected
    )


def test_a_function_gets_the_kind_of_table_that_was_given_and_may_write_in_it():
    def of_array(table):
        assert type(table) is np.ndarray
        table -= table.mean(axis=0)
        return np.corrcoef(table.T)

    expected, array = LASSO.fit(data=NORMAL, lam=0.1).theta, NORMAL.to_numpy(copy=True)
    assert_allclose(LASSO.fit(data=array, statistic=of_array, lam=0.1).theta, expected, atol=1e-6)
    assert np.array_equal(array, NORMAL)
    fit = LASSO.fit(data=NORMAL, statistic=lambda table: table[list("cabd")].corr(), lam=0.1)
    assert_allclose(fit.theta, expected, atol=1e-6)
    assert list(fit.names) == list("abcd")


def test_a_lambda_runs_in_resamples_on_other_processes():
    options = {"data": NORMAL, "lam": 0.1, "resamples": 6}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        found = LASSO.bootstrap(statistic=lambda table: table.corr(), executor=pool, **options)
    expected = LASSO.bootstrap(**options)
    assert_allclose(found.edges().select_dtypes(float), expected.edges().select_dtypes(float), atol=1e-5)


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
def test_a_selection_with_a_lambda_can_be_pickled():
    fit = LASSO.select(data=NORMAL, statistic=lambda table: table.corr(), steps=5)
    expected = LASSO.select(data=NORMAL, steps=5).selection.scores
    assert_allclose(pickle.loads(pickle.dumps(fit)).selection.scores, expected, rtol=1e-6)


def test_a_function_with_weights_and_missing_cells():
    counts, gaps = np.arange(60) % 3, NORMAL.mask(NORMAL > 2.5)
    with pytest.warns(cse.DataWarning):
        found = cse.statistic(gaps, pd.DataFrame.corr, missing="pairwise", sample_weight=counts)
    assert_allclose(found, gaps.loc[gaps.index.repeat(counts)].corr())

    def covariance(table, sample_weight=None):
        return np.cov(table.T, aweights=sample_weight, ddof=0)

    assert_allclose(cse.statistic(NORMAL, covariance, sample_weight=counts / 7), covariance(NORMAL, counts))
    with pytest.raises(cse.InputError, match="a parameter named sample_weight"):
        cse.statistic(NORMAL, pd.DataFrame.corr, sample_weight=counts / 7)


def test_a_function_may_give_the_rows_of_a_clustering():
    clustering = cse.load("convex_clustering")
    found = clustering.fit(data=TABLE, statistic=lambda table: np.log1p(table[["a", "c"]]), gamma=0.5)
    expected = clustering.fit(data=np.log1p(TABLE[["a", "c"]]), gamma=0.5)
    pd.testing.assert_frame_equal(found.frame(), expected.frame())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda table: None, "is None"),
        (lambda table: table, r"shape \(60, 4\), but 4 columns need the shape \(4, 4\)"),
        (lambda table: np.tril(table.corr()), "not symmetric at .*'a'.*'b'"),
        (lambda table: table.corr().mask(np.eye(4) > 0), "is nan at .*'a'"),
        (lambda table: table.add_prefix("x").corr(), "labelled 'xa'"),
        (lambda table: "text", "the result of the statistic"),
    ],
)
def test_the_result_of_a_function_is_checked(function, message):
    with pytest.raises(cse.InputError, match=message):
        LASSO.fit(data=NORMAL, statistic=function, lam=0.1)
