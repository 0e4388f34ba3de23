"""The geometry of a network's picture, its options, and the pictures of centralities."""

import warnings
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib import pyplot
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from scipy.spatial.distance import pdist

import cse
from cse import plots
from cse.cli.commands import main
from cse.results.networks import Network

GLASSO = cse.load("graphical_lasso")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def drawn(weights, nodes=None, **options):
    ends = np.nonzero(np.triu(weights, 1))
    network = Network("weight", weights.shape, (nodes, nodes), True, ends, weights[ends])
    return plots.networks(network, ax=Figure((8, 6), layout="constrained").subplots(), **options)


def random_weights(size, degree, seed=0):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.normal(size=(size, size)) * (rng.random((size, size)) < degree / size), 1)
    return upper + upper.T


@pytest.fixture(scope="module")
def table():
    values = np.random.default_rng(1).normal(size=(200, 6))
    values[:, 1:3] += values[:, :1]
    values[:, 4:] -= values[:, 3:4]
    return pd.DataFrame(values, columns=["$a$", "_b", "$\\c{$", "шкала", "e" * 200, "f"])


@pytest.mark.parametrize(
    "weights, layout",
    [
        (random_weights(12, 8), None),
        (random_weights(30, 8), "circle"),
        (random_weights(150, 6), None),
        (random_weights(36, 8), np.indices((6, 6)).reshape(2, -1).T * 1e-4),
        (np.ones((5, 5)), np.column_stack([np.arange(5), np.zeros(5)])),
        (np.eye(80, k=1), None),
    ],
)
def test_no_strong_edge_runs_under_a_third_node(weights, layout):
    lines, discs = drawn(weights, layout=layout).collections[:2]
    nodes, radius = np.asarray(discs.get_offsets()) @ [1, 1j], discs.get_widths()[0] / 2
    assert pdist(discs.get_offsets()).min() > 2 * radius
    sizes = np.abs(np.triu(weights, 1))
    for course in lines.get_segments()[-np.sum(sizes >= sizes.max() / 5) :]:
        points = course @ [1, 1j]
        starts, steps = points[:-1, None], np.diff(points)[:, None] + 1e-300
        nearest = starts + np.clip(((nodes - starts) / steps).real, 0, 1) * steps
        under = np.flatnonzero(np.abs(nearest - nodes).min(axis=0) < radius)
        assert sorted(under) == sorted(np.abs(nodes - end).argmin() for end in points[[0, -1]])


def test_the_legend_gives_the_widths_and_colours_of_the_edges_above_the_minimum():
    weights = np.diag([0.4, 0.2, -0.3, 0.05], 1)
    ax = drawn(weights, minimum=0.1, colours=("green", "purple"))
    lines, box = ax.collections[0], ax.get_legend()
    keys = {text.get_text(): line for text, line in zip(box.get_texts(), box.get_lines())}
    own = [keys[text] for text in ("0.2", "\N{MINUS SIGN}0.3", "0.4")]
    assert np.allclose([line.get_linewidth() for line in own], lines.get_linewidths())
    assert np.allclose(lines.get_colors()[:, :3], [to_rgb(name) for name in ("green", "purple", "green")])
    assert ax.texts[-1].get_text() == "3 edges; 1 below 0.1 not shown"


@pytest.mark.parametrize(
    "options",
    [{"colours": "red"}, {"colours": ["red", "rad"]}, {"minimum": -1}, {"layout": "x"}, {"names": -1}],
)
def test_bad_options_are_named(options):
    with pytest.raises(cse.InputError, match=next(iter(options))):
        drawn(np.ones((3, 3)), **options)


def test_a_large_network_names_its_hubs_and_gives_its_largest_component_the_room():
    weights = np.zeros((300, 300))
    weights[:100, :100] = random_weights(100, 10)
    weights[np.arange(100, 200, 2), np.arange(101, 200, 2)] = 0.5
    ax = drawn(weights, nodes=tuple(f"gene {k}" for k in range(300)))
    *notes, places = *(text.get_text() for text in ax.texts), np.asarray(ax.collections[1].get_offsets())
    assert notes[1:] == [f"gene {k}" for k in np.argsort(-np.abs(weights).sum(axis=1))[:15]]
    assert len(places) == 200 and np.ptp(places[:100], axis=0).prod() > np.ptp(places, axis=0).prod() / 2
    assert np.array_equal(places, drawn(weights).collections[1].get_offsets())


def test_long_names_go_to_the_legend_and_a_missing_letter_finds_a_font():
    nodes = ("I am indifferent to the feelings of others", "\N{MATHEMATICAL SCRIPT CAPITAL A}", "_c")
    ax = drawn(np.ones((3, 3)), nodes)
    assert [text.get_text() for text in ax.texts[:3]] == ["1", "2", "3"]
    assert [text.get_text()[3:] for text in ax.get_legend().get_texts()[-3:]] == list(nodes)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        ax.figure.draw_without_rendering()


def test_communities_colour_the_nodes(table):
    fit = GLASSO.fit(data=table, lam=0.3)
    fills = fit.plot(groups="communities").collections[1].get_facecolors()
    assert (fills == fills[0]).all(axis=1).tolist() == [True] * 3 + [False] * 3


def test_two_classes_go_side_by_side_and_share_a_centrality_plot(table):
    fit = cse.load("joint_graphical_lasso").fit(data=table, classes=["$x", "_y"] * 100, lam=0.1, lam2=0.01)
    assert [ax.get_title() for ax in fit.plot().figure.axes][:2] == ["$x", "_y"]
    ax = plots.centrality(fit, measures=["closeness"])
    for line, own in zip(ax.lines, ("$x", "_y"), strict=True):
        assert sorted(line.get_xdata()) == sorted(fit.centrality().loc[own, "closeness"])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["$x", "_y"]


def test_the_pictures_of_a_bootstrap_show_its_tables(table):
    result = GLASSO.bootstrap(data=table, lam=0.1, resamples=20, drop=[0.2, 0.5], groups=[0, 0, 0, 1, 1, 1])
    rows = result.centrality().query("measure == 'strength'").nlargest(4, "estimate")
    ax = plots.centrality(result, most=4)
    assert ax.figure.axes[-1].get_xlabel() == "bridge strength"
    assert np.array_equal(np.array(ax.collections[0].get_segments())[:, :, 0], rows[["lower", "upper"]])
    panels = plots.case_dropping(result).figure.axes
    shown = np.concatenate([panel.lines[0].get_ydata() for panel in panels])
    assert np.array_equal(shown, result.case_dropping["correlation"])
    assert len(plots.differences(result, most=3).get_yticklabels()) == 3
    ax = plots.differences(result, measure="strength")
    assert ax.get_yticklabels()[0].get_text()[:5] == rows["node"].iloc[0][:5]
    assert (
        np.sum(ax.collections[0].get_array() < 0.5) == 2 * result.differences("strength")["significant"].sum()
    )


def test_one_command_writes_several_pictures_and_keeps_names_as_text(table, tmp_path):
    table.to_csv(tmp_path / "t.csv", index=False)
    command = ["bootstrap", "graphical_lasso", "--data", tmp_path / "t.csv", "--set", "lam=0.1"]
    command += ["--resamples", 10, "--groups", "communities", "--colours", "#00aa00,black", "--minimum", 0.05]
    files = {"network": "a.svg", "centrality": "b.svg", "intervals": "c.pdf", "edge-differences": "d.pdf"}
    for picture, name in files.items():
        command += ["--picture", picture, "--plot", tmp_path / name]
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # such as for a collapsed layout
        assert CliRunner().invoke(main, list(map(str, command))).exit_code == 0
    for name in "a.svg", "b.svg":
        written = "".join(ElementTree.parse(tmp_path / name).getroot().itertext())
        assert all(column in written for column in table.columns[:4])
    assert "#00aa00" in (tmp_path / "a.svg").read_text(encoding="utf-8")
    assert (tmp_path / "c.pdf").read_bytes().startswith(b"%PDF")
    refused = CliRunner().invoke(main, list(map(str, command[:-2])))
    assert refused.exit_code == 2 and "a --plot FILE of its own" in refused.output


@pytest.mark.parametrize(
    ("groups", "keys"),
    [
        (["u", None, "v"], ["u", "v"]),
        (pd.Series({"c": "v", "b": np.nan, "a": "u"}), ["u", "v"]),
        (pd.DataFrame({"scale": ["v", "u", "u"]}, list("cba")), ["u", "v"]),
        ([("u", 1), ("u", 1), ("u", 2)], ["('u', 1)", "('u', 2)"]),
    ],
)
def test_groups_as_a_codebook_gives_them(groups, keys):
    ax = drawn(np.zeros((3, 3)), tuple("abc"), groups=groups)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == keys
