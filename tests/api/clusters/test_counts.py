import json
import pickle

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.spatial.distance import cdist
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

import cse
from cse.cli import main
from cse.clusters.gap import gap_statistic
from cse.sklearn import ConvexClustering
from cse.tuning.sweep import Sweep

CENTRES = np.array([[0, 0], [10, 0], [0, 13], [14, 15], [27, 2]])


@pytest.fixture(scope="module")
def clustering():
    return cse.load("convex_clustering")


def blobs(count, size=20):
    truth = np.repeat(np.arange(count), size)
    return CENTRES[truth] + np.random.default_rng(0).standard_normal((len(truth), 2)), truth


def with_strays():
    x, truth = blobs(3)
    return np.vstack([x, [[40, 0], [-30, -9]]]), np.append(truth, [1, 0])


@pytest.mark.parametrize("gamma", [None, [0.0], [1e-3], [1e90], [0, 1e40]], ids=str)
def test_small_clusters_join_the_nearest_whatever_the_grid(clustering, gamma):
    x, truth = with_strays()
    path = clustering.path(x, gamma=gamma)
    before = path.labels
    cut = pickle.loads(pickle.dumps(path.cut(3, min_size=5)))
    assert np.array_equal(cut.labels, truth) and cut.n_clusters == 3 and cut.joined[-2:].all()
    own = clustering.fit(x, gamma=cut.params["gamma"])
    assert np.array_equal(own.labels, cut.fused_labels) and np.array_equal(path.labels, before)
    assert np.array_equal(cut.joined, np.bincount(own.labels)[own.labels] < 5)
    assert np.array_equal(cdist(cut.centroids, cut.cluster_centers).argmin(axis=1), truth)
    assert sorted(np.bincount(path.cut(3).labels)) == [1, 1, 60]


def test_sizes_that_cannot_be_met(clustering):
    path = clustering.path(blobs(2, [30, 12])[0], steps=8)
    for size, message in [(0, "whole number"), (2.5, "whole number"), (22, "cannot make"), (21, "only 1")]:
        with pytest.raises(cse.InputError, match=message):
            path.cut(2, min_size=size)


def test_a_count_that_is_skipped_keeps_the_largest(clustering):
    corners = np.repeat([[0.0, 0], [0, 1], [1, 0], [1, 1]], 2, axis=0)
    with pytest.warns(cse.DataWarning, match="at once"):
        cut = clustering.path(corners, w=1, steps=5).cut(3, min_size=2)
    assert sorted(np.bincount(cut.labels)) == [2, 2, 4]
    with pytest.warns(cse.DataWarning, match="never merge"):
        apart = clustering.path(corners, w=np.kron(np.eye(4), [[0, 1], [1, 0]]), gamma=[1])
        assert apart.cut(3, min_size=2).n_clusters == 3


def test_the_estimator_finds_the_wines_in_a_few_fits(monkeypatch):
    x, classes = load_wine(return_X_y=True)
    levels, solve = [], Sweep.solve
    monkeypatch.setattr(Sweep, "solve", lambda sweep, value: levels.append(value) or solve(sweep, value))
    model = ConvexClustering(3).fit(scale(x))
    assert model.min_size_ == 6 and adjusted_rand_score(classes, model.labels_) > 0.8 and len(levels) < 12
    again = ConvexClustering(gamma=model.gamma_, min_size=6).fit(scale(x))
    assert np.array_equal(again.labels_, model.labels_)


def test_the_default_size_gives_way():
    x = np.append(np.zeros(200), [9] * 3)[:, None]
    model = ConvexClustering(2).fit(x)
    assert np.bincount(model.labels_).tolist() == [200, 3] and model.min_size_ == 3
    with pytest.warns(cse.DataWarning, match="single rows count"):
        assert ConvexClustering(3).fit(np.random.default_rng(0).normal(size=(100, 20))).min_size_ == 1


def test_a_level_with_no_large_cluster_is_refused():
    with pytest.raises(ValueError, match="no cluster has 5 rows"):
        ConvexClustering(gamma=1e-6, min_size=5).fit(with_strays()[0])


def test_a_cut_is_at_the_estimators_level_whatever_the_grid(clustering):
    x = scale(load_wine().data)
    model = ConvexClustering(3).fit(x)
    for steps in (5, 40):
        cut = clustering.path(x, steps=steps).cut(3, min_size=model.min_size_)
        assert cut.params["gamma"] == pytest.approx(model.gamma_)
        assert np.array_equal(cut.labels, model.labels_)


@pytest.mark.parametrize("count, unit", [(1, 1), (2, 1e-6), (3, 1e6), (5, 1)])
def test_select_finds_the_planted_number(clustering, count, unit):
    x, truth = blobs(count, 100 // count)
    fit = clustering.select(unit * x, max_clusters=7)
    assert np.array_equal(fit.labels, truth) and fit.selection.best == count and fit.selection.settled
    (chosen,) = fit.selection.frame().query("best").itertuples()
    assert (chosen.n_clusters, chosen.level) == (count, fit.params["gamma"])


def test_select_with_strays_missing_cells_and_equal_rows(clustering):
    x, truth = with_strays()
    assert np.array_equal(clustering.select(x, max_clusters=6).labels, truth)
    x, truth = blobs(3)
    x = np.hstack([x, x + np.random.default_rng(1).standard_normal(x.shape)])
    x[::5, 0] = np.nan
    assert np.array_equal(clustering.select(x, max_clusters=5).labels, truth)
    assert clustering.select(np.ones((9, 2))).n_clusters == clustering.select([[0.0], [1]]).n_clusters == 1
    assert clustering.select(CENTRES[truth]).n_clusters == 3


def test_the_gap_of_a_line_has_a_closed_form():
    """Uniform noise of range r, cut into k equal parts, has a variance of (r / k)^2 / 12."""
    x = np.random.default_rng(0).standard_normal((900, 1))
    gaps, _ = gap_statistic(x, [np.zeros(900, int), 1 * (x[:, 0] > 0)], 10, 0)
    within = (x[x > 0].var() * np.sum(x > 0) + x[x <= 0].var() * np.sum(x <= 0)) / 900
    assert gaps == pytest.approx(np.log((np.ptp(x) / [1, 2]) ** 2 / 12 / [x.var(), within]), abs=0.04)


def test_limits_and_bad_options_of_select(clustering):
    x, _ = blobs(5)
    with pytest.warns(cse.DataWarning, match="max_clusters=4"):
        assert not clustering.select(x, max_clusters=4).selection.settled
    for options in [{"references": 1}, {"min_size": 101}, {"max_clusters": 0}, {"cv": 3}]:
        with pytest.raises(cse.InputError):
            clustering.select(x, **options)
    with pytest.raises(cse.LimitError, match="time"):
        clustering.select(x, time_limit=1e-9)
    with pytest.raises(cse.InputError, match="fuse rows"):
        cse.load("graphical_lasso").select(data=x, by="gap")


def test_a_program_of_ones_own_keeps_its_names():
    counts = cse.compile("""estimator counts {
      input y : matrix(n, d) from rows
      param min_size >= 0
      param near : graph(n) from neighbours
      generator sum(exp(theta[i,j]))
      symmetry  permutations
      support   dual(min_size * sum(near[i,j] * norm(theta[i,:] - theta[j,:]) for i < j))
      output joined = exp(theta)
    }""")
    truth = np.repeat([0, 1], 15)
    y = np.random.default_rng(0).poisson(np.array([[20, 90], [80, 25]])[truth])
    for fit in counts.select(y, min_size=[0.5], max_clusters=4), counts.path(y, steps=4).cut(2, min_size=4):
        assert np.array_equal(fit.labels, truth) and fit.joined.shape == y.shape


def test_the_dendrogram_shows_the_cut(clustering):
    pytest.importorskip("matplotlib")
    path = clustering.path(with_strays()[0], gamma=[1e-3, 1e40])
    cut = path.cut(3, min_size=5)
    ax, level = path.dendrogram(cut=cut), cut.params["gamma"]
    assert ax.lines[0].get_ydata()[0] == level
    (tree,) = ax.collections
    crossing = [a[1] <= level < b[1] for a, b in tree.get_segments()]
    assert sum(crossing) == cut.fused_labels.max() + 1
    assert len(np.unique(tree.get_colors()[crossing], axis=0)) == 3
    with pytest.raises(cse.InputError, match="cut must be a fit"):
        path.dendrogram(cut=3)


@pytest.mark.parametrize(
    "command", [["path", "--clusters", "3"], ["select", "--max-clusters", "5", "--picture", "dendrogram"]]
)
def test_command_line(command, tmp_path):
    pytest.importorskip("matplotlib")
    x, truth = with_strays()
    pd.DataFrame(x, columns=["a", "b"]).to_csv(tmp_path / "x.csv", index=False)
    arguments = [*command, "convex_clustering", "--data", tmp_path / "x.csv", "--min-size", 5, "--json"]
    arguments += ["--out", tmp_path / "out", "--plot", tmp_path / "a.svg"]
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    summary, labels = json.loads(result.stdout), pd.read_csv(tmp_path / "out" / "labels.csv")
    assert result.exit_code == 0 and np.array_equal(labels.cluster, truth)
    assert summary.get("cut", summary)["joined"] == labels.joined.sum() >= 2
    assert "cut: gamma" in (tmp_path / "a.svg").read_text()
    assert (tmp_path / "out" / "selection.csv").exists() == (command[0] == "select")
