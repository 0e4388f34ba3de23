import json
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import cse
from cse.cli import main
from cse.tuning import grids

RIDGED = """
estimator ridged {
  input x : symmetric(p) from correlation
  param lam >= 0
  param ridge >= 0 default lam / 10
  generator -logdet(-theta) + ridge * sum_squares(theta)
  symmetry  switching
  support   abs(z[i,j]) <= 2 * lam for i != j, z[i,i] == 0
}
"""


def chain(n, p, seed=0):
    noise = np.random.default_rng(seed).normal(size=(n, p + 1))
    return noise[:, 1:] + 0.7 * noise[:, :-1]


X = chain(80, 8)
S = np.corrcoef(X, rowvar=False)
TOP = np.abs(S - np.eye(8)).max()
CASES = {
    "graphical_lasso": {"data": X, "diagonal": 1},
    "mtp2": {"data": X},
    "ising": {"data": np.sign(X)},
    "ising_logdet": {"data": np.sign(X)},
    "sparse_correlation": {"data": X},
    "sparse_pca": {"data": X, "k": 2},
    "joint_graphical_lasso": {"data": [X[:40], X[40:]], "lam2": 0.05},
    "lasso": {"x": X[0]},
    "group_lasso": {"x": X[0], "groups": [0, 0, 1, 1, 1, 2, 2, 2]},
    "low_rank": {"x": X[:6]},
}


@pytest.mark.filterwarnings("ignore:the solution has rank")
@pytest.mark.parametrize("name", CASES)
def test_a_path_in_any_order_equals_cold_fits(name):
    estimator, values = cse.load(name), [0.1, 0.4, 0.12, 0.1, 0.3, 0.11, 0.13]
    path = estimator.path(lam=values, **CASES[name])
    assert path.values.tolist() == values and path.stop_reason is None and path.over == "lam"
    for value, fit in [*zip(values, path), (0.7, path.at(0.7))]:
        cold = estimator.fit(lam=value, **CASES[name])
        assert fit.params["lam"] == value and fit.status == "optimal"
        assert abs(fit.objective - cold.objective) <= max(fit.gap, cold.gap) + 1e-11
        assert np.array_equal(fit.labels, cold.labels)
        np.testing.assert_allclose(fit.theta, cold.theta, atol=5e-3)


@pytest.mark.parametrize("name", CASES)
def test_the_grid_starts_where_nothing_is_left(name):
    estimator = cse.load(name)
    path = estimator.path(steps=3, **CASES[name])
    np.testing.assert_allclose(path.values / path.values[0], [1, 0.1, 0.01])
    kept = [
        estimator.reduce(lam=share * path.values[0], **CASES[name]).layout.size for share in (100, 1, 0.999)
    ]
    assert kept[0] == kept[1] < kept[2]


def test_the_default_grid_and_its_warm_starts():
    glasso = cse.load("graphical_lasso")
    path = glasso.path(S)
    np.testing.assert_allclose(path.values, np.geomspace(TOP, TOP / 100, 100))
    cold = [glasso.fit(S, lam=value).iterations for value in path.values]
    assert sum(fit.iterations for fit in path) < 0.6 * sum(cold)


def test_a_default_follows_the_varied_parameter():
    ridged = cse.compile(RIDGED)
    path = ridged.path(S, steps=20)
    assert path.values[0] == pytest.approx(TOP / 2, rel=1e-3)
    cold = [ridged.fit(S, lam=value) for value in path.values]
    assert [fit.params for fit in path] == [fit.params for fit in cold]
    np.testing.assert_allclose([fit.objective for fit in path], [fit.objective for fit in cold], atol=1e-6)
    assert sum(fit.iterations for fit in path) < sum(fit.iterations for fit in cold)


def test_a_path_over_a_whole_number():
    path = cse.load("sparse_pca").path(S, lam=0.1, k=[3, 1])
    np.testing.assert_allclose([np.trace(fit.theta) for fit in path], [3, 1])


def test_many_variables_reach_ten_links_each_and_keep_no_dense_block(monkeypatch):
    monkeypatch.setattr(grids, "WHOLE_SIZE", 1)
    x = np.corrcoef(chain(60, 520), rowvar=False)
    path, strengths = cse.load("graphical_lasso").path(x, steps=5), np.sort(np.abs(np.triu(x, 1)), axis=None)
    np.testing.assert_allclose(path.values, np.geomspace(strengths[-1], strengths[-5201], 5))
    assert len(pickle.dumps(path)) < 1.5 * x.nbytes
    np.testing.assert_allclose(np.linalg.inv(-path[-1].theta), x - path[-1].z, atol=5e-3)


def test_limits_keep_the_finished_fits():
    glasso = cse.load("graphical_lasso")
    whole = glasso.path(S, steps=30)
    for limit, size in [
        ("max_edges", lambda fit: len(fit.edges())),
        ("max_block", lambda fit: max(np.bincount(fit.labels))),
    ]:
        path = glasso.path(S, steps=30, **{limit: 4})
        assert path.stop_reason == limit and size(path[-1]) <= 4 < size(whole[len(path)])
    with pytest.raises(cse.LimitError, match="time_limit"):
        glasso.path(S, time_limit=1e-9)


def test_an_unbounded_end_keeps_the_finished_fits():
    x = np.array([[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]])
    with pytest.warns(cse.ConvergenceWarning, match="unbounded"):
        path = cse.load("graphical_lasso").path(x, lam=[0.01, 0.6, 0.8])
    assert path.values.tolist() == [0.6, 0.8] and path.stop_reason == "no_solution"


def test_ctrl_c_keeps_the_finished_fits(monkeypatch):
    glasso = cse.load("graphical_lasso")
    run = type(glasso.program).run

    def interrupted(program, problem, reduction):
        if problem.params.lam < 0.25:
            raise KeyboardInterrupt
        return run(program, problem, reduction)

    monkeypatch.setattr(type(glasso.program), "run", interrupted)
    path = glasso.path(S, lam=[0.2, 0.3, 0.4])
    assert path.values.tolist() == [0.3, 0.4] and path.stop_reason == "interrupted"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lam": []}, "one or more"),
        ({"lam": [0.1, -1]}, ">= 0"),
        ({"lam": [0.1, np.nan]}, "finite"),
        ({"lam": [0.1], "diagonal": [0, 1]}, "only one"),
        ({"lam": [0.1], "steps": 3}, "automatic"),
        ({"over": "lamb"}, "lam"),
        ({"max_edge": 3}, "max_edges"),
        ({"max_block": 0}, "at least 1"),
        ({"executor": 2}, "Executor"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(cse.InputError, match=message):
        cse.load("graphical_lasso").path(S, **arguments)


def test_blocks_on_an_executor():
    large = np.kron(np.eye(2), np.corrcoef(chain(300, 130), rowvar=False))
    cases = [(name, arguments | {"lam": 0.2}) for name, arguments in CASES.items()]
    with ThreadPoolExecutor(2) as threads, ProcessPoolExecutor(1, get_context("spawn")) as processes:
        for name, arguments in [*cases, ("graphical_lasso", {"x": large, "lam": 0.2})]:
            plain = cse.load(name).fit(**arguments)
            for executor in (threads, processes):
                fit = cse.load(name).fit(executor=executor, **arguments)
                np.testing.assert_allclose([fit.theta, fit.z], [plain.theta, plain.z], atol=1e-6)


def test_the_command(tmp_path):
    pd.DataFrame(X, columns=list("abcdefgh")).to_csv(tmp_path / "x.csv", index=False)
    command = ["path", "graphical_lasso", "--data", str(tmp_path / "x.csv"), "--json"]
    result = CliRunner().invoke(main, [*command, "--set", "lam=0.2,0.4", "--out", str(tmp_path / "out")])
    fits = [cse.load("graphical_lasso").fit(S, lam=lam) for lam in (0.2, 0.4)]
    assert result.exit_code == 0
    assert [row["objective"] for row in json.loads(result.stdout)["fits"]] == pytest.approx(
        [f.objective for f in fits]
    )
    assert len(pd.read_csv(tmp_path / "out" / "edges.csv")) == sum(len(fit.edges()) for fit in fits)
    result = CliRunner().invoke(main, [*command, "--max-edges", "3", "--progress"])
    assert result.exit_code == 3 and json.loads(result.stdout)["stop_reason"] == "max_edges"
    assert "/100" in result.stderr
