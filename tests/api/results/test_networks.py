"""Graphs, centrality, GraphML and the notebook view of a fit."""

import io
import pickle
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import cse
from cse.display import Text
from cse.results import centrality

NAMES = ["<b>&amp;", 'say "x"', "=SUM(A1)", "two\nlines", "é ü", "alone"]


def correlation(names=NAMES):
    x = np.eye(6)
    for i, j, value in (0, 1, 0.5), (1, 2, -0.4), (2, 3, 0.45), (1, 4, 0.3):
        x[i, j] = x[j, i] = value
    return pd.DataFrame(x, names, names)


def fitted(names=NAMES, lam=0.25):
    return cse.load("graphical_lasso").fit(correlation(names), lam=lam)


def test_networkx_keeps_isolated_nodes_and_signs():
    fit = fitted()
    graph = fit.to_networkx()
    assert list(graph) == NAMES and graph.degree["alone"] == 0
    assert np.array_equal(nx.to_numpy_array(graph), fit.partial_correlation)


def test_centrality_of_a_tree_by_hand():
    fit = fitted()
    table, weights = fit.centrality(), fit.partial_correlation
    assert table.index.tolist() == NAMES
    assert table["degree"].tolist() == [1, 3, 2, 1, 1, 0]
    assert table["betweenness"].tolist() == [0, 5, 3, 0, 0, 0]
    assert np.allclose(table["strength"], np.abs(weights).sum(0))
    assert np.allclose(table["expected_influence"], weights.sum(0))
    graph = nx.Graph((a, b, {"length": 1 / abs(w)}) for a, b, w in fit.edges().to_numpy())
    graph.add_node("alone")
    assert table["closeness"].to_dict() == pytest.approx(nx.closeness_centrality(graph, distance="length"))


def test_slow_centrality_is_refused_with_the_way_out(monkeypatch):
    monkeypatch.setattr(centrality, "MOST_VISITS", 10)
    with pytest.raises(cse.LimitError, match="paths=False"):
        fitted().centrality()
    assert list(fitted().centrality(paths=False)) == [
        "degree",
        "strength",
        "expected_influence",
        "predictability",
    ]


@pytest.mark.parametrize("lam", [0.25, 2])
def test_graphml_reads_back_exactly(lam):
    fit = fitted(lam=lam)
    read = nx.read_graphml(io.BytesIO(fit.graphml().encode()))
    assert list(read) == NAMES and [label for _, label in read.nodes(data="label")] == NAMES
    assert np.array_equal(nx.to_numpy_array(read), nx.to_numpy_array(fit.to_networkx()))
    assert fit.centrality()["degree"].sum() == 2 * read.number_of_edges()


def test_names_that_graphml_cannot_hold():
    with pytest.raises(cse.InputError, match="control character"):
        fitted(["a\0", *"bcdef"]).graphml()
    with pytest.raises(cse.InputError, match="distinct"):
        fitted([1, "1", *"cdef"]).graphml()


def test_a_stack_has_an_edge_for_each_class():
    stack = {"ill": correlation(), "well": correlation() ** 2}
    fit = cse.load("joint_graphical_lasso").fit(stack, lam=0.1, lam2=0.02)
    rows = {tuple(row) for row in fit.edges()[["source", "target", "class", "weight"]].to_numpy()}
    assert set(fit.to_networkx().edges(keys=True, data="weight")) == rows
    read = nx.parse_graphml(fit.graphml())
    assert {(a, b, data["class"], data["weight"]) for a, b, data in read.edges(data=True)} == rows
    assert np.allclose(fit.centrality().loc["well", "strength"], np.abs(fit.partial_correlation[1]).sum(0))


def test_rows_and_columns_stay_apart():
    fit = cse.load("sparse_svd").fit(np.array([[3.0, 2, 0], [0, 0, 0.1]]), lam=0.5, k=1)
    graph = fit.to_networkx()
    assert len(graph) == 5 and set(graph["row", 0]) == {("column", 0), ("column", 1)}
    assert nx.parse_graphml(fit.graphml()).has_edge("row 0", "column 1")


def test_a_vector_is_no_network():
    with pytest.raises(cse.InputError, match="no edges"):
        cse.load("lasso").fit([1.0, 2], lam=1).to_networkx()


@pytest.mark.parametrize("name", ["plot", "centrality", "communities", "graphml", "to_networkx"])
def test_an_output_keeps_its_name(name):
    program = f"""estimator own {{
      input x : vector(n)
      generator sum_squares(theta) / 2
      symmetry signs
      support z[i] <= 0
      output {name} = 2 * theta
    }}"""
    assert getattr(cse.compile(program).fit([1.0, -1]), name).tolist() == [2, 0]


def test_a_used_fit_pickles():
    fit = fitted()
    text = fit.graphml()
    assert pickle.loads(pickle.dumps(fit)).graphml() == text


def test_html_shows_names_as_text():
    page = ElementTree.fromstring(fitted()._repr_html_())
    text = "".join(page.itertext())
    assert page.find(".//b") is None and NAMES[0] in text and "optimal" in text


def test_text_is_a_string_that_keeps_its_lines():
    text = Text("a <= b\n  & c")
    assert text == "a <= b\n  & c" == ElementTree.fromstring(text._repr_html_()).find("pre").text
