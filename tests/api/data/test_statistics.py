import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from cse.data import summaries
from cse.data.statistics import DERIVED, STATISTICS, statistic_named
from cse.data.tables import as_table
from cse.dsl import words
from cse.errors import InputError

MOMENTS = ("covariance", "second_moment")
CORRELATIONS = ("correlation", "spearman", "kendall", "normal_scores")


def summarise(table, name, **options):
    return summaries.summarise(table, statistic_named(name), **options)


def test_the_language_lists_the_same_statistics():
    assert {name: (each.spaces[0], *each.axes) for name, each in STATISTICS.items()} == words.INPUT_STATISTICS
    assert words.STATISTICS.keys() == STATISTICS.keys() | DERIVED.keys()


def sample(missing=0.0, n=60, p=5):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) + 3
    values[:, :3] = values[:, :3].round()
    values[rng.random((n, p)) < missing] = np.nan
    values.flags.writeable = False
    return values


def expected(values, name):
    frame = pd.DataFrame(values)
    if name in MOMENTS:
        moment = {"covariance": lambda a, b: np.cov(a, b, bias=True)[0, 1]}.get(
            name, lambda a, b: a @ b / len(a)
        )
        return [[moment(*frame[[i, j]].dropna().to_numpy().T) for j in frame] for i in frame]
    if name == "normal_scores":
        return pd.DataFrame(stats.norm.ppf(frame.rank() / (frame.count() + 1))).corr()
    if name == "spearman":
        return 2 * np.sin(np.pi / 6 * frame.corr("spearman"))
    return np.sin(np.pi / 2 * frame.corr("kendall")) if name == "kendall" else frame.corr()


@pytest.mark.parametrize("name", MOMENTS + CORRELATIONS)
@pytest.mark.parametrize("missing", ["error", "complete", "pairwise"])
@pytest.mark.parametrize(
    "layout", [np.asarray, np.asfortranarray, lambda a: a[::-2, ::-1], lambda a: a[:, :1]]
)
def test_against_pandas(name, missing, layout):
    values = layout(sample(0 if missing == "error" else 0.1))
    summary = summarise(as_table(values), name, missing=missing)
    used = values[~np.isnan(values).any(axis=1)] if missing == "complete" else values
    assert_allclose(summary.value, expected(used, name), atol=1e-13)
    assert_array_equal(summary.value, summary.value.T)
    assert_array_equal(summary.table.values, used)
    assert summary.value.flags.c_contiguous
    if name in CORRELATIONS:
        assert (summary.value.diagonal() == 1).all()
        assert_allclose(summary.scale, np.nanstd(used, axis=0))
    else:
        assert summary.scale is None


def test_counts():
    table = as_table([[1, 2, 3], [2, np.nan, 1], [4, 1, np.nan], [0, 0, 7]])
    assert summarise(table, "covariance", missing="pairwise").n == pytest.approx((3 + 3 + 2) / 3)
    complete = summarise(table, "rows", missing="complete")
    assert (complete.n, complete.table.rows) == (2, (0, 3))
    assert_allclose(summarise(table, "mean", missing="pairwise").value, [7 / 4, 1, 11 / 3])


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("name", ["correlation", "covariance"])
def test_extreme_units_and_means(name, missing):
    values = (8 * sample(missing)).round()
    units = np.array([1e-150, 1e150, 1, 1e-20, 1])
    moved = values * units + [0, 0, 1e15, 0, -1e15]
    value = summarise(as_table(moved), name, missing="pairwise").value
    value = value / np.outer(units, units) if name == "covariance" else value
    assert_allclose(value, expected(values, name), rtol=1e-11)


def test_pair_far_from_the_column_mean():
    values = sample(n=20, p=2).copy()
    values[:5] = [1e9, np.nan]
    for name in ("correlation", "covariance"):
        value = summarise(as_table(values), name, missing="pairwise").value
        assert_allclose(value[0, 1], np.array(expected(values[5:], name))[0, 1], rtol=1e-6)


@pytest.mark.parametrize("name", CORRELATIONS)
@pytest.mark.parametrize("missing", [0, 0.1])
def test_constant_column(name, missing):
    frame = pd.DataFrame(sample(missing), columns=list("abcde")).assign(c=0.1)
    with pytest.raises(InputError, match=r"constant in column 2 \('c'\)"):
        summarise(as_table(frame), name, missing="pairwise")
    summary = summarise(as_table(frame), name, missing="pairwise", isolate_constant=True)
    assert_array_equal(summary.value[2], [0, 0, 1, 0, 0])
    assert summary.scale[2] == 1
    assert "'c'" in summary.notes[-1]


@pytest.mark.parametrize("name", CORRELATIONS)
def test_constant_on_shared_rows(name):
    table = as_table([[0.1, 1], [0.1, 2], [0.1, 4], [5, np.nan]])
    with pytest.raises(InputError, match="column 0 and column 1 share"):
        summarise(table, name, missing="pairwise")
    assert_array_equal(summarise(table, name, missing="pairwise", isolate_constant=True).value, np.eye(2))


@pytest.mark.parametrize("name", [*MOMENTS, "correlation", "spearman", "normal_scores"])
def test_factor(name):
    summary = summaries.factored(as_table(sample()), STATISTICS[name])
    divisor = summary.n if name in MOMENTS else 1
    assert_allclose(
        STATISTICS[name].link(summary.value.T @ summary.value / divisor), expected(sample(), name), atol=1e-13
    )
    assert summaries.factored(as_table(sample(0.1)), STATISTICS[name], missing="pairwise") is None


@pytest.mark.parametrize(
    ("data", "name", "missing", "message"),
    [
        (sample(), "spearmann", "error", "Did you mean 'spearman'"),
        (sample(), "mean", "pairwize", "Did you mean 'pairwise'"),
        ([[1, 2], [3, np.nan], [0, 1]], "covariance", "error", "row 1, column 1"),
        (sample(0.1), "rows", "pairwise", "complete"),
        ([[1, np.nan], [2, np.nan], [np.nan, 1]], "covariance", "pairwise", "both"),
        ([[1, np.nan], [2, np.nan], [np.nan, 1]], "covariance", "complete", "No row"),
        ([[1, 2]], "correlation", "error", "two rows"),
        (sample() * 1e200, "covariance", "error", "too large"),
    ],
)
def test_refusals(data, name, missing, message):
    with pytest.raises(InputError, match=message):
        summarise(as_table(data), name, missing=missing)


def notes(values, name="correlation", **options):
    return STATISTICS[name].advice(as_table(values, **options))


def test_advice_on_heavy_rows():
    values = sample(p=30).copy()
    assert notes(values) == ()
    values[[4, 17]] *= 30
    assert "2 of 60 rows: row 4, row 17" in notes(values)[0]
    assert notes(values, "spearman") == ()


def test_advice_on_real_data(shared):
    assert "row 70" in notes(np.load(shared / "chowdary.npz")["data"][:, ::20])[0]
    assert notes(np.load(shared / "colon.npz")["data"][:, ::4]) == ()
    assert notes(pd.read_csv(shared / "sachs.csv")) == ()


def test_advice_on_two_values():
    assert "ising" in notes(sample() > 3)[0]
    assert notes(sample() > 3, "covariance", spins=True) == ()
