"""What the pictures hold, and how they are saved."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist, squareform

import cse
from cse import plots
from cse.cli import pictures
from cse.cli.arguments import FIT_PICTURES

# As mathematics, the first would not parse. Legends hide labels like the second.
NAMES = [r"$\nonsense{$", "_hidden", "c", "d", "e", "f", "alone"]
GLASSO = cse.load("graphical_lasso")


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.draw_without_rendering()


@pytest.fixture(scope="module")
def table():
    values = np.random.default_rng(0).normal(size=(300, 7))
    for source, target, weight in (0, 3, 1.2), (3, 5, -0.7), (1, 4, 0.9), (4, 2, 0.6):
        values[:, target] += weight * values[:, source]
    return pd.DataFrame(values, columns=NAMES)


@pytest.fixture(scope="module")
def fit(table):
    return GLASSO.fit(data=table, lam=0.3)


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_edges_join_their_nodes_in_the_colour_of_their_sign(fit, ax):
    assert fit.plot(ax=ax) is ax
    lines, dots = ax.collections
    assert set(texts(ax.texts)) > set(NAMES)
    at = {tuple(place): name for place, name in zip(dots.get_offsets().tolist(), NAMES)}
    drawn = {
        (at[tuple(a)], at[tuple(b)], blue > red)
        for (a, *_, b), (red, _, blue, _) in zip(lines.get_segments(), lines.get_colors())
    }
    assert drawn == {(a, b, weight > 0) for a, b, weight in fit.edges().to_numpy()}


def test_groups_and_layouts_go_by_name(fit, table, ax):
    places = plots.layout(fit, GLASSO.fit(data=table, lam=0.1))
    groups = pd.Series([NAMES[0], "_b"] * 3 + ["_b"], NAMES)
    fit.plot(ax=ax, groups=groups[::-1], layout=places[::-1])
    assert np.array_equal(ax.collections[1].get_offsets(), places)
    fills = ax.collections[1].get_facecolors()
    assert (fills == fills[0]).all(axis=1).tolist() == (groups == NAMES[0]).tolist()
    assert texts(ax.get_legend().get_texts())[-2:] == [NAMES[0], "_b"]
    with pytest.raises(cse.InputError, match="alone"):
        fit.plot(ax=ax, groups=groups[:-1])
    with pytest.raises(cse.InputError, match="each of the 7"):
        fit.plot(ax=ax, layout=[[0, 0]])


def test_the_layout_is_stable_and_keeps_nodes_apart(fit, table):
    places = plots.layout(fit)
    assert np.allclose(places, plots.layout(GLASSO.fit(data=table, lam=0.301)), atol=0.2)
    star = np.eye(9)
    star[0, 1:] = star[1:, 0] = 0.3
    assert min(pdist(places).min(), pdist(plots.layout(GLASSO.fit(star, lam=0.2))).min()) > 0.4


@pytest.mark.parametrize("size", [1, 5, 200])
def test_a_network_with_no_edges(size, ax):
    GLASSO.fit(np.eye(size), lam=0.1).plot(ax=ax)
    assert len(ax.collections[1].get_offsets()) == size % 200
    assert "no edges" + "; 200 isolated nodes not shown" * (size == 200) in texts(ax.texts)


def test_two_networks_and_their_difference_share_places_and_widths(fit, table):
    other = GLASSO.fit(data=table[:100], lam=0.1)
    panels = plots.networks(fit, other, ax=Figure().subplots(), titles=NAMES[:2]).figure.axes
    assert [ax.get_title() for ax in panels] == [*NAMES[:2], f"difference: {NAMES[0]} \N{MINUS SIGN} _hidden"]
    weights = [each.partial_correlation[np.triu_indices(7, 1)] for each in (fit, other)]
    sizes = np.concatenate([np.sort(np.abs(w[w != 0])) for w in (*weights, weights[0] - weights[1])])
    widths = np.concatenate([ax.collections[0].get_linewidths() for ax in panels])
    assert np.corrcoef(sizes, widths)[0, 1] == pytest.approx(1)
    assert all(np.array_equal(ax.collections[1].get_offsets(), plots.layout(fit, other)) for ax in panels)
    panels[0].figure.draw_without_rendering()


def test_the_matrix_keeps_every_single_linkage_cluster_together(fit, ax):
    plots.matrix(fit, ax=ax)
    order = [NAMES.index(name) for name in texts(ax.get_xticklabels())]
    weights = fit.partial_correlation[np.ix_(order, order)]
    assert np.array_equal(ax.images[0].get_array().filled(0), weights)
    merges = linkage(squareform(1 - np.abs(weights), checks=False), "single")
    for height in merges[:, 2]:
        clusters = fcluster(merges, height, "distance")
        assert np.count_nonzero(np.diff(clusters)) == clusters.max() - 1


def test_the_path_follows_each_edge(table, ax):
    path = GLASSO.path(data=table, lam=[0.2, 0.9, 0.5])
    path.plot(ax=ax)
    curves = [line for line in ax.lines if len(line.get_xdata()) == 3]
    assert len(curves) == len(path[0].edges())
    for line, text in zip(curves, texts(ax.get_legend().get_texts())):
        source, target = text.split(" \N{EN DASH} ")
        assert line.get_ydata().tolist() == [path[k].frame().loc[source, target] for k in (0, 2, 1)]


def test_the_path_of_a_vector(ax):
    cse.load("lasso").path([3.0, -2, 0.1], lam=[2.5, 1, 0.5]).plot(ax=ax)
    assert [line.get_ydata().tolist() for line in ax.lines[1:]] == [[2.5, 2, 0.5], [-1.5, -1, 0]]


@pytest.mark.parametrize("by", ["ebic", "cv", "stars"])
def test_the_selection_marks_its_choice(table, by, ax):
    chosen = GLASSO.select(data=table, by=by, steps=15).selection
    chosen.plot(ax=ax)
    assert ax.lines[0].get_ydata().tolist() == chosen.scores[::-1].tolist()
    assert ax.lines[-1].get_xdata()[0] == chosen.best and len(ax.collections) == (by == "cv")


def test_the_end_of_a_grid_is_not_drawn_as_a_choice(table, ax):
    with pytest.warns(cse.DataWarning, match="end of the grid"):
        GLASSO.select(data=table, by="ebic", lam=[0.6, 0.4]).selection.plot(ax=ax)
    assert "not settled" in texts(ax.get_legend().get_texts())[0]


def test_fused_rows_are_drawn_together(ax):
    cse.load("convex_clustering").fit([[1.0, 2], [9, 7], [1, 2.01], [9, 7.01]], gamma=0.1).plot(ax=ax)
    assert texts(ax.get_yticklabels()) == ["0", "2", "1", "3"]


def test_the_bootstrap_shows_the_largest_edges_whose_intervals_reach_zero(table, ax):
    result = GLASSO.bootstrap(data=table, lam=0.03, resamples=20)
    doubtful = result.edges().query("weight != 0 and lower <= 0 <= upper")
    assert 3 < len(doubtful) < len(result.fit.edges())
    result.plot(ax=ax, most=3)
    largest = doubtful.sort_values("weight", key=abs)[-3:].sort_values("weight")
    assert np.array_equal(np.array(ax.collections[0].get_segments())[:, :, 0], largest[["lower", "upper"]])
    overview = result.plot(most=3).figure.axes[0]
    assert len(overview.collections[0].get_segments()) == len(result.edges())


@pytest.mark.parametrize("picture", [each for each in FIT_PICTURES if each != "loadings"])
def test_files_for_the_command_line(table, fit, picture, tmp_path):
    panels = pictures.Pictures(GLASSO, {"data": table, "lam": 0.3, "progress": True}, fit, {}).of_fit(picture)
    pictures.save(panels, tmp_path / "a.png")
    assert imread(tmp_path / "a.png").std() > 0.02 and len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("picture", FIT_PICTURES[:2])
@pytest.mark.parametrize(
    "name, params, panels",
    [("joint_graphical_lasso", {"lam2": 0.1}, 2), ("sparse_svd", {"k": 1}, 1), ("lasso", {}, 1)],
)
def test_files_for_other_shapes(table, name, params, panels, picture, tmp_path):
    inputs = {"sparse_svd": {"x": table[:5]}, "lasso": {"x": table.iloc[0]}}
    arguments = inputs.get(name, {"data": [table[:150], table[150:]]}) | params | {"lam": 0.3}
    estimator = cse.load(name)
    drawn = pictures.Pictures(estimator, arguments, estimator.fit(**arguments), {}).of_fit(picture)
    pictures.save(drawn, tmp_path / "a.png")
    assert imread(tmp_path / "a.png").std() > 0.02 and len(drawn) == (panels if picture == "matrix" else 1)


def test_a_failure_leaves_the_old_file(fit, tmp_path, monkeypatch):
    def fill_the_disk(self, path, **options):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    (old := tmp_path / "a.svg").write_text("old")
    monkeypatch.setattr(Figure, "savefig", fill_the_disk)
    for file, cause in (old, "No space"), (tmp_path / "a.doc", "ends in"), (old / "b.png", "no folder"):
        with pytest.raises(cse.InputError, match=cause):
            pictures.save([fit.plot], file)
    assert old.read_text() == "old" and list(tmp_path.iterdir()) == [old]


def test_only_a_regression_has_coefficients():
    with pytest.raises(cse.InputError, match="not a regression"):
        cse.plots.coefficients(cse.load("graphical_lasso").fit(np.eye(3), lam=0.1))
