"""Statistics that go pair by pair: their tiles, their time and their memory."""

import itertools
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import cse
from cse.data import pairwise
from cse.data.statistics import STATISTICS
from cse.data.summaries import summarise
from cse.data.tables import Table
from cse.runtime.core import memory, problem

NAMES = ["covariance", "second_moment", "correlation", "normal_scores", "spearman", "kendall"]
pytestmark = pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")


def gappy(rows, columns, share=0.05):
    random = np.random.default_rng(0)
    values = np.round(random.normal(size=(rows, columns)) + random.normal(size=(rows, 1)), 1)
    return np.where(random.random(values.shape) < share, np.nan, values)


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(pairwise, "WIDEST_TILE", 3, raising=False)
    monkeypatch.setattr(pairwise, "RANK_STEPS", 200, raising=False)


@pytest.mark.parametrize("name", ["covariance", "correlation", "spearman", "kendall"])
def test_tiles_agree_with_pandas(name, small_tiles):
    values = gappy(80, 8)
    values[:9, 1], values[:9, 6] = np.nan, values[:9, 6] + 1e7  # a pair whose spread cancels
    found, frame = summarise(Table(values), STATISTICS[name], missing="pairwise").value, pd.DataFrame(values)
    counts = frame.notna().T.astype(int) @ frame.notna().astype(int)
    if name == "covariance":
        expected = frame.cov() * (counts - 1) / counts
    else:
        expected = frame.corr("pearson" if name == "correlation" else name)
    np.testing.assert_allclose(
        found,
        STATISTICS[name].link(expected.to_numpy()),
        rtol=1e-7,
        atol=1e-2 * (name == "covariance") + 1e-12,
    )
    assert np.array_equal(found, found.T)


@pytest.mark.parametrize(("name", "share"), [("kendall", 0), *((name, 0.05) for name in NAMES)])
@pytest.mark.parametrize("call", ["fit", "path", "select", "bootstrap"])
def test_time_limit_ends_a_long_statistic(name, share, call, small_tiles, monkeypatch):
    monkeypatch.setattr(problem, "time", SimpleNamespace(time=itertools.count().__next__))
    options = {"data": gappy(80, 12, share), "statistic": name, "missing": "pairwise", "time_limit": 2}
    with pytest.raises(cse.LimitError, match="before the statistic was computed"):
        getattr(cse.load("graphical_lasso"), call)(
            **options, **({"lam": 0.3} if call in ("fit", "bootstrap") else {})
        )


@pytest.mark.parametrize("by", ["cv", "stars"])
def test_time_limit_ends_the_statistic_of_a_draw(by, small_tiles, monkeypatch):
    def take(table, rows, usual=Table.take):
        monkeypatch.setattr(problem, "time", SimpleNamespace(time=itertools.count(10**12).__next__))
        return usual(table, rows)

    monkeypatch.setattr(Table, "take", take)
    with pytest.raises(cse.LimitError, match="before the statistic was computed"):
        cse.load("graphical_lasso").select(data=gappy(80, 12, 0), statistic="kendall", by=by, time_limit=600)


@pytest.mark.parametrize("name", NAMES)
def test_one_dense_matrix_is_held(name, monkeypatch):
    monkeypatch.setattr(pairwise, "WIDEST_TILE", 64, raising=False)
    summarise(Table(gappy(30, 3)), STATISTICS[name], missing="pairwise")
    table = Table(gappy(30, 900, 0.01))
    tracemalloc.start()
    try:
        size = summarise(table, STATISTICS[name], missing="pairwise").value.nbytes
        assert tracemalloc.get_traced_memory()[1] < 1.4 * size
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", NAMES)
def test_copies_of_a_tall_table_count_towards_the_memory(name, monkeypatch):
    monkeypatch.setattr(memory, "GIB", 1 << 16)
    monkeypatch.setattr(memory, "available", lambda: 1 << 16)
    with pytest.raises(cse.LimitError, match=f"{name} matrix of 5 variables"):
        cse.statistic(gappy(2000, 5), name, missing="pairwise")
