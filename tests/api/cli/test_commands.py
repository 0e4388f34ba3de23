import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import cse
from cse.cli import main

TABLE = Path(__file__).parents[3] / "examples" / "synthetic.csv"
FIT = ("fit", "graphical_lasso", "--data", TABLE)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def summary(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_check_and_emit():
    glasso = cse.load("graphical_lasso")
    assert run("check", "graphical_lasso").stdout.strip() == glasso.explain().strip()
    assert run("emit", "graphical_lasso", "-o", "solver.py").exit_code == 0
    assert Path("solver.py").read_text() == glasso.source == run("emit", "graphical_lasso").stdout


def test_fit_prints_and_writes_what_python_gives():
    fit = cse.load("graphical_lasso").fit(data=pd.read_csv(TABLE), lam=0.3)
    printed = summary(*FIT, "--set", "lam=0.3", "--out", "result")
    assert printed == json.loads(Path("result/summary.json").read_text())
    assert (printed["n"], printed["p"], printed["blocks"], printed["status"]) == (200, 9, [4, 3], "optimal")
    assert printed["objective"] == pytest.approx(fit.objective)
    pd.testing.assert_frame_equal(pd.read_csv("result/edges.csv"), fit.edges())
    for name in fit.outputs:
        pd.testing.assert_frame_equal(pd.read_csv(f"result/{name}.csv", index_col=0), fit.frame(name))


def test_matrix_input_and_array_parameter():
    x = pd.read_csv(TABLE).corr()
    weights = x * 0 + 1
    weights.loc["a1", "a2"] = weights.loc["a2", "a1"] = np.inf
    x.to_csv("x.csv")
    weights.iloc[::-1, ::-1].to_csv("w.csv")
    found = summary(
        "fit", "graphical_lasso", "--input", "x.csv", "--set", "lam=0.3", "--set", "weights=@w.csv"
    )
    expected = cse.load("graphical_lasso").fit(x, lam=0.3, weights=weights)
    assert expected.theta[0, 1] == 0 and found["objective"] == pytest.approx(expected.objective)


def test_vector_with_named_groups():
    Path("x.csv").write_text("3\n4\n0.5\n")
    Path("g.csv").write_text("group\nleft\nleft\nright\n")
    summary(
        "fit", "group_lasso", "--input", "x.csv", "--set", "lam=1", "--set", "groups=@g.csv", "--out", "o"
    )
    expected = cse.load("group_lasso").fit([3, 4, 0.5], lam=1, groups=[0, 0, 1]).theta
    np.testing.assert_allclose(pd.read_csv("o/theta.csv").theta, expected)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (("check", "graphical_laso"), 1, "graphical_lasso"),
        (("check", "absent.cse"), 1, "absent.cse"),
        (FIT, 1, "lam needs a value"),
        ((*FIT, "--set", "lamb=1"), 1, "Did you mean 'lam'"),
        ((*FIT, "--set", "lam=much"), 1, "must be a number"),
        ((*FIT, "--set", "lam=1", "--set", "weights=@absent.csv"), 1, "absent.csv"),
        ((*FIT, "--set", "lam=1", "--set", "weights=w.csv"), 1, "@FILE"),
        ((*FIT, "--set", "lam=1", "--out", TABLE), 1, "not a folder"),
        (("fit", "graphical_lasso", "--input", TABLE, "--set", "lam=1"), 1, "--data"),
        (("fit", "graphical_lasso"), 2, "--data"),
        ((*FIT, "--set", "lam"), 2, "NAME=VALUE"),
        ((*FIT, "--set", "lam=1", "--set", "lam=2"), 2, "twice"),
        ((*FIT, "--tool", "1"), 2, "--tol"),
        ((*FIT, "--set", "lam=1,diagonal=1"), 2, "a --set of its own"),
        ((*FIT, "--lam", "1"), 2, "--set lam="),
    ],
)
def test_refusals(arguments, code, message):
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (code, "")
    assert message in result.stderr


@pytest.mark.filterwarnings("always::cse.errors.ConvergenceWarning")
def test_stopping_early():
    result = run(*FIT, "--set", "lam=0.01", "--max-iter", "1", "--json")
    assert result.exit_code == 3 and "warning: stopped" in result.stderr
    assert json.loads(result.stdout)["status"] == "max_iter"


@pytest.mark.parametrize(("name", "p"), [("colon", 2000), ("khan", 2308)])
def test_real_files_that_repeat_names(shared, name, p):
    assert summary("fit", "graphical_lasso", "--data", shared / f"{name}.npz", "--set", "lam=0.95")["p"] == p


@pytest.mark.parametrize("labels", [range(9), range(1, 10), [f"V{j}" for j in range(1, 10)]])
def test_weights_whose_labels_only_count(labels):
    weights = np.add.outer(np.arange(9.0), np.arange(9.0)) / 8
    pd.DataFrame(weights, labels, labels).to_csv("w.csv")
    expected = cse.load("graphical_lasso").fit(data=pd.read_csv(TABLE), lam=0.3, weights=weights)
    found = summary(*FIT, "--set", "lam=0.3", "--set", "weights=@w.csv")
    assert found["objective"] == pytest.approx(expected.objective)


def test_a_typing_error_in_a_vector_is_located():
    Path("x.csv").write_text("gene,score\na,3\nb,1..5\nc,0.5\nd,1\n")
    result = run("fit", "lasso", "--input", "x.csv", "--set", "lam=1")
    assert result.exit_code == 1 and "'1..5' at row 1 ('b')" in result.stderr


def test_a_triangle_as_input():
    x = pd.read_csv(TABLE).corr()
    x.to_csv("whole.csv")
    x.where(np.tri(9, k=-1, dtype=bool)).to_csv("half.csv")
    whole, half = (
        summary(*FIT[:2], "--input", name, "--set", "lam=0.3") for name in ("whole.csv", "half.csv")
    )
    assert half["objective"] == pytest.approx(whole["objective"]) and half["variables"] == list(x)[:5]


@pytest.mark.parametrize("flag", ["--data", "--input"])
@pytest.mark.parametrize("header", ["a,b\n", ""])
def test_rows_keep_their_numbers_after_an_empty_one(flag, header):
    Path("t.csv").write_text(f"{header}0.1,0.2\n0.2,0.1\n,\n9.5,9\n\n9,9.5\n,\n")
    summary("fit", "convex_clustering", flag, "t.csv", "--set", "gamma=0.01", "--out", "o")
    assert pd.read_csv("o/labels.csv").name.tolist() == [0, 1, 3, 4]


def test_the_summary_names_variables_and_counts_blocks():
    lines = run(*FIT, "--set", "lam=0.3").stdout.splitlines()
    assert f"variables  {', '.join(list(pd.read_csv(TABLE))[:5])} and 4 more" in lines
    assert "blocks     2 of sizes 4, 3" in lines
    assert "blocks     1 of size 9" in run(*FIT, "--set", "lam=0.01").stdout


def test_only_our_own_stale_results_are_removed():
    summary("select", *FIT[1:], "--out", "o")
    Path("o/notes.csv").write_text("mine")
    Path("o/precision.csv").write_text("edited")
    summary("path", "graphical_lasso", "--input", "o/covariance.csv", "--set", "lam=0.5,0.3", "--out", "o")
    left = {path.stem for path in Path("o").iterdir()}
    assert left == {"notes", "precision", "covariance", "path", "edges", "summary"}


@pytest.mark.parametrize(
    "text", ["mine", "[]", '{"files": ["keep"]}', '{"files": {"keep": 1, "../keep": 1}}']
)
def test_a_foreign_summary_removes_nothing(text):
    Path("summary.json").write_text(text)
    Path("keep").touch()
    summary(*FIT, "--set", "lam=0.3", "--out", ".")
    assert Path("keep").exists()


def test_graphs_have_names_and_absolute_weights():
    networkx = pytest.importorskip("networkx")
    fit = cse.load("graphical_lasso").fit(data=pd.read_csv(TABLE) * ([1, -1, 1] * 3), lam=0.3)
    assert fit.edges().weight.min() < 0
    for graph in (fit.to_networkx(), networkx.parse_graphml(fit.graphml())):
        assert [name for _, name in graph.nodes(data="name")] == list(fit.names)
        for source, target, weight in fit.edges().itertuples(index=False):
            assert graph.edges[source, target] == {"weight": weight, "abs_weight": abs(weight)}


def test_the_list_keeps_names_apart_from_descriptions():
    for line in run("list").stdout.splitlines():
        name, description = line.split(maxsplit=1)
        assert description == cse.load(name).description
