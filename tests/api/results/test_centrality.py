"""Communities, bridges, shortest paths and predictability."""

import os
import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import cse
from cse.cli import main, networks
from cse.results.networks import Network

RANDOM = np.random.default_rng(0)
NAMES, SCALES = [f"{scale}{k}" for scale in "abc" for k in range(4)], list("aaaabbbbcccc")
SIGNAL = np.repeat(RANDOM.normal(size=(300, 3)) + 0.4 * RANDOM.normal(size=(300, 1)), 4, axis=1)
DATA = pd.DataFrame((SIGNAL + RANDOM.normal(size=(300, 12))) * np.resize([1, 1, -1], 12), columns=NAMES)


@pytest.fixture(scope="module")
def fit():
    return cse.load("graphical_lasso").fit(data=DATA, lam=0.05)


def explained(covariance):
    """By regressing each variable on the others."""
    shares = []
    for i in range(len(covariance)):
        others, own = np.delete(np.delete(covariance, i, 0), i, 1), np.delete(covariance[i], i)
        shares.append(own @ np.linalg.solve(others, own) / covariance[i, i])
    return shares


@pytest.mark.parametrize(("size", "edges"), [(1, 0), (20, 60), (300, 140), (300, 330)])
@pytest.mark.parametrize("has_ties", [False, True])
def test_shortest_paths_agree_with_networkx(size, edges, has_ties):
    graph, random = nx.gnm_random_graph(size, edges, seed=1), np.random.default_rng(1)
    weights = random.choice([-1, 0.5, 1], edges) if has_ties else random.normal(size=edges)
    nx.set_edge_attributes(graph, dict(zip(graph.edges, 1 / abs(weights))), "length")
    ends = tuple(np.array(graph.edges, int).reshape(-1, 2).T)
    table = Network("w", (size, size), (None, None), True, ends, weights).centrality()
    assert table["closeness"].to_dict() == pytest.approx(nx.closeness_centrality(graph, distance="length"))
    expected = nx.betweenness_centrality(graph, weight="length", normalized=False)
    assert table["betweenness"].to_dict() == pytest.approx(expected)


def test_communities_do_not_depend_on_the_hash_seed():
    """A ring has many equally good partitions."""
    script = """if True:
        import numpy as np
        from cse.results.networks import Network
        names, ends = tuple("abcdefghijklm"), (np.r_[0, :12], np.r_[12, 1:13])
        print(Network("w", (13, 13), (names, names), True, ends, np.ones(13)).communities().tolist())"""
    printed = {
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(printed) == 1


def test_communities_are_the_scales_whatever_the_signs(fit):
    assert fit.communities().to_dict() == dict(zip(NAMES, np.repeat([0, 1, 2], 4)))
    assert cse.load("graphical_lasso").fit(data=DATA, lam=1).communities().tolist() == list(range(12))


@pytest.mark.parametrize(
    "groups",
    [
        SCALES,
        np.array(SCALES),
        pd.Categorical(SCALES),
        pd.Series(SCALES),
        pd.Series(SCALES, NAMES)[::-1],
        dict(zip(NAMES, SCALES)) | {"unused": "d"},
        {"a": NAMES[:4], "b": set(NAMES[4:8]), "c": tuple(NAMES[8:])},
        [NAMES[8:], NAMES[:4], NAMES[4:8]],
        {"a": range(4), "b": range(4, 8), "c": range(8, 12)},
        "communities",
    ],
)
def test_bridges_add_the_edges_to_other_groups(fit, groups):
    table, across = (
        fit.centrality(groups=groups),
        fit.partial_correlation * np.not_equal.outer(SCALES, SCALES),
    )
    assert (across < 0).any()
    np.testing.assert_allclose(table["bridge_strength"], abs(across).sum(axis=1))
    np.testing.assert_allclose(table["bridge_expected_influence"], across.sum(axis=1))


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (SCALES[1:], "11 entries"),
        ({"a": NAMES[:4], "b": NAMES[5:]}, "no group to 'b0'"),
        ([None, *SCALES[1:]], "no group to 'a0'"),
        ({"a": NAMES[:5], "b": NAMES[4:]}, "'b0' in both"),
        ({"a": NAMES[1:], "b": "a0"}, "mixes"),
        ("scales", "each node's group"),
    ],
)
def test_bad_groups(fit, groups, message):
    with pytest.raises(cse.InputError, match=message):
        fit.centrality(groups=groups)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("graphical_lasso", {"lam": 0.2, "diagonal": 1}),
        ("graphical_lasso", {"lam": 0.2, "backend": "cvxpy"}),
        ("mtp2", {}),
        ("latent_graphical_lasso", {"lam": 0.1, "mu": 0.5}),
    ],
)
def test_predictability_is_the_variance_explained(name, arguments):
    fit = cse.load(name).fit(data=DATA, **arguments)
    np.testing.assert_allclose(fit.centrality()["predictability"], explained(np.linalg.inv(fit.theta)))


def test_predictability_follows_the_likelihood_in_any_units():
    own = cse.compile("""estimator own {
      input x : symmetric(p) from covariance
      generator -3 * logdet(-theta)
      symmetry switching
      support z[i,j] == 0
    }""")
    table = own.fit(data=DATA * np.logspace(-2, 2, 12)).centrality()
    np.testing.assert_allclose(table["predictability"], explained(DATA.corr().to_numpy()), rtol=1e-6)
    assert (
        "predictability" not in cse.load("sparse_covariance").fit(data=DATA, lam=0.2, eps=0.01).centrality()
    )


def test_a_relaxation_for_spins_has_no_predictability():
    assert "predictability" not in cse.load("ising_logdet").fit(data=np.sign(DATA), lam=0.05).centrality()


def test_the_other_measures_survive_a_block_too_large_to_invert(fit, monkeypatch):
    monkeypatch.setattr("cse.results.outputs.WORKING_COPIES", 1e15)
    with pytest.warns(cse.DataWarning, match="predictability"):
        assert list(fit.centrality(paths=False)) == ["degree", "strength", "expected_influence"]


def test_a_stack_shares_its_communities():
    fit = cse.load("joint_graphical_lasso").fit(data={"u": DATA[:150], "v": DATA[150:]}, lam=0.1, lam2=0.02)
    assert fit.communities().tolist() == fit.communities("v").tolist() == [0] * 4 + [1] * 4 + [2] * 4
    table = fit.centrality(groups=SCALES).loc["v"]
    np.testing.assert_allclose(table["predictability"], explained(np.linalg.inv(fit.theta[1])))
    across = fit.partial_correlation[1] * np.not_equal.outer(SCALES, SCALES)
    np.testing.assert_allclose(table["bridge_expected_influence"], across.sum(axis=1))


def written(folder, *flags):
    DATA.to_csv(folder / "x.csv", index=False)
    command = ["fit", "graphical_lasso", "--data", str(folder / "x.csv"), "--set", "lam=0.05"]
    result = CliRunner().invoke(main, [*command, "--out", str(folder / "out"), *flags])
    assert result.exit_code == 0, result.output
    return pd.read_csv(folder / "out" / "centrality.csv", index_col="node"), result.stderr


@pytest.mark.parametrize("form", ["list", "file", "bare file", "communities"])
def test_the_command_writes_centrality(fit, tmp_path, form):
    pd.Series(SCALES, NAMES, name="scale")[::-1].to_csv(path := tmp_path / "g.csv", header=form == "file")
    text = {"list": ",".join(SCALES), "file": str(path), "bare file": f"@{path}"}.get(form, form)
    expected = fit.centrality(groups=SCALES).join(fit.communities())
    pd.testing.assert_frame_equal(written(tmp_path, "--groups", text)[0], expected)


def test_the_command_leaves_out_what_it_cannot_afford(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "networkx", None)
    table, said = written(tmp_path)
    assert "betweenness" in table and "community" not in table and "networkx" in said
    for limit in ("WRITTEN_VISITS", "WRITTEN_EDGES", "WRITTEN_BLOCK"):
        monkeypatch.setattr(networks, limit, 5)
    table, said = written(tmp_path)
    assert list(table) == ["degree", "strength", "expected_influence"] and "large" in said


@pytest.mark.parametrize("command", ["fit", "select", "bootstrap", "compare"])
def test_wrong_groups_are_refused_before_any_fit(command, tmp_path, monkeypatch):
    monkeypatch.delattr(cse.Estimator, command)
    DATA.assign(half=np.arange(len(DATA)) % 2).to_csv(tmp_path / "x.csv", index=False)
    flags = ["--data", str(tmp_path / "x.csv"), "--classes" if command == "compare" else "--exclude", "half"]
    result = CliRunner().invoke(main, [command, "graphical_lasso", *flags, "--groups", "A,B"])
    assert f"groups has 2 entries, but there are {len(NAMES)} nodes" in result.stderr


def test_groups_are_matched_to_the_names_of_a_matrix(tmp_path):
    DATA.corr().to_csv(tmp_path / "x.csv")
    command = ["fit", "graphical_lasso", "--input", str(tmp_path / "x.csv"), "--set", "lam=0.05", "--groups"]
    for names, code in ((NAMES, 0), (["misspelt", *NAMES[1:]], 1)):
        pd.Series(SCALES, names).to_csv(tmp_path / "g.csv")
        assert CliRunner().invoke(main, [*command, str(tmp_path / "g.csv")]).exit_code == code
