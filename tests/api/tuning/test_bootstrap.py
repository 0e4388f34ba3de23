import json
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import cse
from cse.cli import main
from cse.tuning.resampling import random_stream

NOISE = np.random.default_rng(0).normal(size=(100, 7))
X = NOISE[:, 1:] + 0.7 * NOISE[:, :-1]
UPPER = np.triu_indices(6, 1)


@pytest.fixture
def glasso():
    return cse.load("graphical_lasso")


def drawn(seed, number, size=100, replace=True):
    return np.sort(random_stream(seed, 1, number).choice(100, size, replace=replace))


def test_intervals_and_frequencies_are_those_of_separate_fits(glasso):
    edges = glasso.bootstrap(data=X, lam=0.2, resamples=40, seed=3, confidence=0.8).edges()
    weights = np.array([glasso.fit(data=X[drawn(3, k)], lam=0.2).partial_correlation for k in range(40)])
    listed = weights[:, edges["source"], edges["target"]]
    assert np.count_nonzero(listed) == np.count_nonzero(np.triu(weights, 1))
    np.testing.assert_allclose(
        edges[["lower", "upper"]].T, np.quantile(listed, [0.1, 0.9], axis=0), atol=1e-9
    )
    np.testing.assert_allclose(edges["frequency"], (listed != 0).mean(axis=0))
    whole = glasso.fit(data=X, lam=0.2).partial_correlation
    np.testing.assert_allclose(edges["weight"], whole[edges["source"], edges["target"]])


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
def test_each_resample_makes_its_own_choice(glasso):
    result = glasso.bootstrap(data=X, by="ebic", resamples=25)
    np.testing.assert_allclose(
        result.values, [glasso.select(data=X[drawn(0, k)]).params["lam"] for k in range(25)]
    )
    once = glasso.bootstrap(data=X, by="ebic", reselect=False, resamples=5)
    fixed = glasso.bootstrap(data=X, lam=once.fit.params["lam"], resamples=5)
    assert once.values is None and np.allclose(
        once.edges()["lower"], fixed.edges()["lower"], rtol=1e-9, atol=0
    )


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
def test_any_number_of_workers_gives_the_same_result(glasso):
    arguments = {"data": X, "by": "ebic", "steps": 10, "resamples": 130}
    plain = glasso.bootstrap(**arguments).edges()
    with ThreadPoolExecutor(3) as threads, ProcessPoolExecutor(2, get_context("spawn")) as processes:
        for executor in (threads, processes):
            found = glasso.bootstrap(executor=executor, **arguments).edges()
            pd.testing.assert_frame_equal(found, plain, rtol=1e-9, atol=1e-12)
    assert not glasso.bootstrap(seed=1, **arguments).edges().equals(plain)


def test_case_dropping(glasso):
    result = glasso.bootstrap(data=X, lam=0.1, resamples=20, drop=[0.1, 0.9])
    whole = result.fit.partial_correlation
    fits = [glasso.fit(data=X[drawn(0, k, 90, False)], lam=0.1).partial_correlation for k in range(20, 40, 2)]
    table = result.case_dropping.set_index(["measure", "dropped"])["correlation"]
    for measure, of in [("weight", lambda w: w[UPPER]), ("strength", lambda w: np.abs(w).sum(axis=0))]:
        assert table[measure, 0.1] == pytest.approx(
            np.mean([np.corrcoef(of(w), of(whole))[0, 1] for w in fits])
        )
    assert result.stability["weight"] == 0.1


@pytest.mark.parametrize(
    ("name", "statistic"),
    [("graphical_lasso", "correlation"), ("graphical_lasso", "covariance"), ("ising", None)],
)
def test_a_constant_column_is_isolated_and_counted(name, statistic):
    data = np.column_stack([np.sign(X) if name == "ising" else X, np.where(np.arange(100) == 0, 1, -1)])
    with pytest.warns(cse.DataWarning, match="constant column"):
        result = cse.load(name).bootstrap(data=data, statistic=statistic, lam=0.1, resamples=20)
    assert result.isolated == sum(0 not in drawn(0, k) for k in range(20)) and not result.failures


def test_failures_are_counted_and_explained():
    data = np.column_stack([X, X[:, 0] + 5 * (np.arange(100) == 0)])
    with pytest.warns(cse.ConvergenceWarning, match="of 20 resamples failed"):
        result = cse.load("mtp2").bootstrap(data=data, resamples=20)
    assert list(result.failures) == [k for k in range(20) if 0 not in drawn(0, k)]
    assert all("correlation of 1" in reason for reason in result.failures.values())
    assert result.resamples == 20 - len(result.failures) and result.edges()["frequency"].max() == 1


def test_vectors_and_stacks():
    means = cse.load("nonnegative").bootstrap(data=X + 1, statistic="mean", resamples=30).edges()
    np.testing.assert_allclose(
        means["lower"], np.quantile([X[drawn(0, k)].mean(axis=0) + 1 for k in range(30)], 0.025, axis=0)
    )
    joint = cse.load("joint_graphical_lasso")
    result = joint.bootstrap(data={"a": X[:60], "b": X[60:]}, lam=0.2, lam2=0.05, resamples=5, drop=0.2)
    edges = result.edges().query("weight != 0").reset_index(drop=True)
    assert edges[["class", "source", "target", "weight"]].equals(result.fit.edges())
    assert result.case_dropping["correlation"].min() > 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"resamples": 0}, "at least 1"),
        ({"resample": 5}, "resamples"),
        ({"confidence": 95}, "between 0 and 1"),
        ({"drop": [1.5]}, "between 0 and 1"),
        ({"reselect": True}, "criterion"),
        ({"cv": 3}, "criterion"),
    ],
)
def test_bad_arguments(glasso, arguments, message):
    with pytest.raises(cse.InputError, match=message):
        glasso.bootstrap(data=X, lam=0.2, **arguments)


def test_the_command(glasso, tmp_path):
    pd.DataFrame(X, columns=list("abcdef")).to_csv(tmp_path / "x.csv", index=False)
    command = ["bootstrap", "graphical_lasso", "--data", str(tmp_path / "x.csv"), "--set", "lam=0.2"]
    result = CliRunner().invoke(
        main, [*command, "--resamples", "9", "--drop", "0.2", "--json", "--out", str(tmp_path / "out")]
    )
    assert result.exit_code == 0 and json.loads(result.stdout)["bootstrap"]["resamples"] == 9
    expected = glasso.bootstrap(data=X, lam=0.2, resamples=9).edges()
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out" / "edges.csv")["upper"], expected["upper"])
