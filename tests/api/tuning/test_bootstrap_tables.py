"""The bootstrap's draws, centralities, differences and case dropping, against separate fits."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import cse
from cse.cli import main, networks
from cse.results import centrality
from cse.tuning.resampling import random_stream

NOISE = np.random.default_rng(0).normal(size=(100, 7))
X = pd.DataFrame((NOISE[:, 1:] + 0.7 * NOISE[:, :-1]) * [1, 1, -1, 1, 1, 1], columns=list("abcdef"))
GROUPS, GLASSO = list("uuvvww"), cse.load("graphical_lasso")
MEASURES = [*centrality.SUMS, *centrality.PATHS, *centrality.BRIDGES]
ARGUMENTS = {"lam": 0.1, "resamples": 20, "confidence": 0.8}


def rows(number, size=100):
    return np.sort(random_stream(0, 1, number).choice(100, size, replace=size == 100))


def interval(values):
    return np.quantile(values, [0.1, 0.9], axis=0).T


@pytest.fixture(scope="module")
def result():
    return GLASSO.bootstrap(data=X, drop=[0.1, 0.5], groups=GROUPS, **ARGUMENTS)


@pytest.fixture(scope="module")
def fits():
    return [GLASSO.fit(data=X.iloc[rows(k)], lam=0.1) for k in range(20)]


def test_draws_are_the_estimates_of_each_resample(result, fits):
    draws = result.draws
    assert list(draws) == list(result.edges()[["source", "target"]].itertuples(index=False, name=None))
    np.testing.assert_allclose(draws, [[fit.frame().loc[edge] for edge in draws] for fit in fits], atol=1e-9)
    assert pickle.loads(pickle.dumps(result)).draws.equals(draws)


def test_intervals_of_centralities_and_their_differences(result, fits):
    tables, whole = [fit.centrality(groups=GROUPS) for fit in fits], result.fit.centrality(groups=GROUPS)
    found, differences = result.centrality(), result.differences()
    assert list(differences["measure"].unique()) == ["weight", *MEASURES]
    for measure in MEASURES:
        own, values = found[found["measure"] == measure], pd.DataFrame([each[measure] for each in tables])
        assert dict(zip(own["node"], own["estimate"])) == pytest.approx(whole[measure].to_dict())
        np.testing.assert_allclose(own[["lower", "upper"]], interval(values), atol=1e-9)
        pairs = differences[differences["measure"] == measure]
        assert list(zip(pairs["first"], pairs["second"])) == list(combinations(X, 2))
        expected = [interval(values[a] - values[b]) for a, b in combinations(X, 2)]
        np.testing.assert_allclose(pairs[["lower", "upper"]], expected, atol=1e-9)


def test_differences_of_edges(result, fits):
    table, weights = result.differences("weight"), result.fit.frame()
    assert len(table) == len(list(combinations(result.fit.edges().index, 2)))
    for row in table.itertuples():
        first, second = (tuple(name.split(" \N{EN DASH} ")) for name in (row.first, row.second))
        lower, upper = interval([fit.frame().loc[first] - fit.frame().loc[second] for fit in fits])
        expected = weights.loc[first] - weights.loc[second], lower, upper
        assert (row.difference, row.lower, row.upper) == pytest.approx(expected, abs=1e-9)
        assert row.significant == (not lower <= 0 <= upper)
    assert set(table["significant"]) == {True, False}
    named = result.differences(among=[("c", "b"), "a \N{EN DASH} b"])
    assert named["difference"].tolist() == pytest.approx([weights.loc["b", "c"] - weights.loc["a", "b"]])
    assert result.differences(among=["f", "a"])["measure"].tolist() == MEASURES


def test_case_dropping_covers_every_centrality(result):
    whole = result.fit.centrality(groups=GROUPS)
    table = result.case_dropping.set_index(["measure", "dropped"])
    assert list(result.stability) == ["weight", *MEASURES]
    for share, first in (0.1, 20), (0.5, 21):
        kept = (X.iloc[rows(k, round(100 - 100 * share))] for k in range(first, 40, 2))
        found = [GLASSO.fit(data=data, lam=0.1).centrality(groups=GROUPS) for data in kept]
        for measure in MEASURES:
            values = np.array([each[measure].corr(whole[measure]) for each in found])
            assert table.loc[(measure, share), "correlation"] == pytest.approx(values.mean())
            assert (result.stability[measure] >= share) <= (values >= 0.7).all()


def test_stacks():
    stack = {"ill": X[:60], "well": X[60:]}
    result = cse.load("joint_graphical_lasso").bootstrap(data=stack, lam2=0.05, drop=0.2, **ARGUMENTS)
    table = result.centrality(groups=GROUPS).set_index(["measure", "class", "node"]).sort_index()
    whole = result.fit.centrality(groups=GROUPS)
    for measure in MEASURES:
        assert table.loc[measure, "estimate"].to_dict() == pytest.approx(whole[measure].to_dict())
    strength = result.draws["well"]["a"].abs().sum(axis=1)
    np.testing.assert_allclose(table.loc[("strength", "well", "a")][1:], interval(strength))
    pair = result.differences(among=[("ill", "b", "a"), ("well", "a", "b")])
    expected = interval(result.draws["ill", "a", "b"] - result.draws["well", "a", "b"])
    np.testing.assert_allclose(pair[["lower", "upper"]], [expected])
    assert len(result.differences("closeness")) == 12 * 11 / 2 and "betweenness" in result.stability


def test_regressions_have_draws_and_differences():
    linear, data = cse.load("linear_regression"), X * [1, 10, 1, 0.1, 1, 1]
    result = linear.bootstrap(data=data, response="c", drop=0.2, **ARGUMENTS)
    fits = [linear.fit(data=data.iloc[rows(k)], response="c", lam=0.1) for k in range(20)]
    expected = pd.DataFrame([fit.coefficients for fit in fits], columns=fits[0].names)
    np.testing.assert_allclose(result.draws, expected[result.draws.columns], atol=1e-7)
    pair = result.differences().set_index(["first", "second"]).loc["b", "d"]
    assert [pair["lower"], pair["upper"]] == pytest.approx(interval(expected["b"] - expected["d"]))
    assert list(result.stability) == ["weight"]
    with pytest.raises(cse.InputError, match="only a network"):
        result.centrality()


def test_a_network_with_no_edges():
    result = GLASSO.bootstrap(data=X, lam=2, resamples=3, drop=0.2)
    assert result.draws.shape == (3, 0) and not result.centrality()["upper"].any()
    assert result.differences("weight").empty and not result.differences()["significant"].any()
    assert not any(result.stability.values())


def test_limits_and_bad_arguments(result, monkeypatch):
    with pytest.raises(cse.LimitError, match="15 pairs"):
        result.differences("strength", max_pairs=14)
    for arguments, message in [
        ({"measure": "power"}, "strength"),
        ({"among": ["a", "z"]}, "'z'"),
        ({"among": ["a"]}, "two"),
    ]:
        with pytest.raises(cse.InputError, match=message):
            result.differences(**arguments)
    with pytest.raises(cse.InputError, match="2 entries"):
        GLASSO.bootstrap(data=X, lam=0.1, groups=[1, 2], resamples=10**7)
    monkeypatch.setattr(centrality, "MOST_VISITS", 10)
    other = GLASSO.bootstrap(data=X, lam=0.1, resamples=3, drop=0.2)
    with pytest.raises(cse.LimitError, match="paths=False"):
        other.centrality()
    assert len(other.centrality(paths=False)) == 18 and len(other.differences("strength")) == 15
    with pytest.warns(cse.DataWarning, match="leaves out"):
        assert list(other.stability) == ["weight", *centrality.SUMS]


def test_the_command(result, tmp_path, monkeypatch):
    X.to_csv(tmp_path / "x.csv", index=False)
    command = [
        "bootstrap",
        "graphical_lasso",
        "--data",
        str(tmp_path / "x.csv"),
        "--out",
        str(tmp_path / "o"),
    ]
    command += ["--set=lam=0.1", "--resamples=20", "--confidence=0.8", "--drop", "--groups", ",".join(GROUPS)]
    assert CliRunner().invoke(main, command).exit_code == 0
    read = {path.stem: pd.read_csv(path) for path in (tmp_path / "o").glob("*.csv")}
    np.testing.assert_allclose(read["draws"].set_index("resample"), result.draws, atol=1e-9)
    pd.testing.assert_frame_equal(read["centrality_intervals"], result.centrality(), check_dtype=False)
    both = pd.concat([read["differences"], read["centrality_differences"]], ignore_index=True)
    pd.testing.assert_frame_equal(both, result.differences(), check_dtype=False)
    assert len(read["case_dropping"]) == 10 * (1 + len(MEASURES))
    for limit in ("WRITTEN_DRAWS", "WRITTEN_PAIRS", "RESAMPLED_VISITS"):
        monkeypatch.setattr(networks, limit, 1)
    large = CliRunner().invoke(main, command)
    assert large.exit_code == 0 and "draws.csv, intervals for closeness and betweenness, diff" in large.stderr
    assert not (tmp_path / "o" / "draws.csv").exists()


def test_out_counts_the_work_of_resamples_that_are_denser_than_the_fit(monkeypatch):
    noise = np.random.default_rng(0).normal(size=(40, 12))
    result = cse.load("graphical_lasso").bootstrap(data=noise, lam=0.4, resamples=10)
    monkeypatch.setattr(networks, "RESAMPLED_VISITS", 11 * result.fit.output.network().visits())
    with pytest.warns(cse.DataWarning, match="closeness"):
        table = networks.bootstrap_files(result)["centrality_intervals.csv"]
    assert set(table["measure"]) == {"degree", "strength", "expected_influence"}
