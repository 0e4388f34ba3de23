"""Fits from wide samples, which never form x, against fits from the dense matrix."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import cse
from cse import samples
from cse.cli import main, reports
from cse.runtime.gram import Gram
from cse.runtime.reductions import streaming


def grouped(seed, n, p, size=5):
    random = np.random.default_rng(seed)
    return random.standard_normal((n, p)) + 1.5 * random.standard_normal((n, p // size)).repeat(size, axis=1)


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(samples, "STREAMED_SIZE", 10)
    monkeypatch.setattr(streaming, "TILE_ROWS", 16)
    monkeypatch.setattr(streaming, "TILE_COLUMNS", 48)


def assert_same(streamed, dense):
    assert isinstance(streamed.reduction.source, Gram) and streamed.labels.max() > 1
    assert np.array_equal(streamed.labels, dense.labels)
    assert streamed.objective == pytest.approx(dense.objective, rel=1e-7)
    assert streamed.z == pytest.approx(dense.z, abs=1e-3)


@pytest.mark.parametrize(
    "statistic", ["correlation", "covariance", "second_moment", "spearman", "normal_scores"]
)
@pytest.mark.parametrize("name", ["graphical_lasso", "mtp2"])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_routes_agree(small_tiles, statistic, name, weighted):
    data, estimator = grouped(0, 30, 150), cse.load(name)
    x, noise = cse.statistic(data, statistic), np.random.default_rng(1).random((150, 150))
    params = {"lam": 0.65 * x.diagonal().mean(), "weights": 0.8 + 0.2 * (noise + noise.T) if weighted else 1}
    assert_same(estimator.fit(data=data, statistic=statistic, **params), estimator.fit(x, **params))


def test_weighted_stacks_agree(small_tiles):
    tables, joint = [grouped(seed, 30, 100) for seed in (2, 3)], cse.load("joint_graphical_lasso")
    for lam2 in (0, 0.2):
        params = {"lam": 0.9, "lam2": lam2, "class_weights": [1, 1.5]}
        fit = joint.fit(data=tables, **params)
        assert_same(fit, joint.fit([cse.statistic(table) for table in tables], **params))
    assert pickle.loads(pickle.dumps(fit)).objective == fit.objective


@pytest.mark.parametrize("unit", [1e-25, 1, 1e25])
def test_links_closer_to_lam_than_single_precision_are_decided_exactly(small_tiles, unit):
    data, glasso = unit * grouped(4, 30, 100), cse.load("graphical_lasso")
    x = cse.statistic(data, "covariance")
    for knot in glasso.tree(x).knots[::9]:
        for lam in (knot * (1 - 1e-11), knot * (1 + 1e-11)):
            streamed = glasso.reduce(data=data, statistic="covariance", lam=lam)
            assert np.array_equal(streamed.labels, glasso.reduce(x, lam=lam).labels)


def test_a_wide_fit_holds_no_square_matrix():
    data, glasso = grouped(5, 60, 8000), cse.load("graphical_lasso")
    glasso.fit(data=data[:, :2500], lam=0.6)
    tracemalloc.start()
    fit = glasso.fit(data=data, lam=0.6)
    edges, peak = fit.edges(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.status == "optimal" and len(edges) > 5000
    assert peak < 0.15 * 8 * 8000**2


def test_huge_sparse_outputs_are_written_as_their_nonzeros(small_tiles, monkeypatch, tmp_path):
    monkeypatch.setattr(reports, "DENSE_ENTRIES", 1000)
    table = pd.DataFrame(grouped(0, 60, 100)).add_prefix("v")
    table.to_csv(tmp_path / "wide.csv", index=False)
    options = ["--data", str(tmp_path / "wide.csv"), "--set", "lam=0.6", "--out", str(tmp_path)]
    assert CliRunner().invoke(main, ["fit", "graphical_lasso", *options]).exit_code == 0
    fit = cse.load("graphical_lasso").fit(data=table, lam=0.6)
    for name in fit.outputs:
        listed = pd.read_csv(tmp_path / f"{name}_nonzeros.csv")
        matrix = listed.pivot(index="source", columns="target", values="value")
        matrix = matrix.reindex(index=table.columns, columns=table.columns).fillna(0)
        np.testing.assert_allclose(matrix, fit.frame(name), atol=1e-6)
        assert not (tmp_path / f"{name}.csv").exists()
