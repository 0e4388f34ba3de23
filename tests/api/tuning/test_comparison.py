import json
import pickle
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.stats import binom

import cse
from cse.cli import main
from cse.tuning.comparison.driver import PermutationPlan
from cse.tuning.resampling import random_stream

pytestmark = pytest.mark.filterwarnings("ignore::cse.DataWarning")


def chain(random, rows, p=5):
    noise = random.normal(size=(rows, p + 1))
    return noise[:, 1:] + 0.7 * noise[:, :-1]


X = chain(np.random.default_rng(0), 100)
TABLE = pd.DataFrame(X, columns=list("abcde")).assign(group=["x"] * 40 + ["y"] * 60)
HALVES = {"x": X[:50], "y": X[50:]}
OWN = """estimator own {
  input x : symmetric(p) from correlation
  param seed >= 0
  generator -logdet(-theta)
  symmetry switching
  support -seed <= z[i,j] <= 2 * seed for i != j, z[i,i] == 0
  output links = partial(-theta)
}"""


@pytest.fixture
def glasso():
    return cse.load("graphical_lasso")


def by_hand(networks, data, first, permutations, paired=False):
    """The statistics and all p-values, from dense networks and the definitions."""
    upper, orders = np.triu_indices(data.shape[1], 1), [np.arange(len(data))]
    for random in (random_stream(0, 2, k) for k in range(permutations)):
        if paired:
            swapped = np.tile(random.integers(2, size=first), 2) == 1
            orders.append(np.where(swapped, np.roll(orders[0], first), orders[0]))
        else:
            orders.append(random.permutation(len(data)))
    weights = np.array([[w[upper] for w in networks(data[o[:first]], data[o[first:]])] for o in orders])
    sizes = np.abs(weights[:, 0] - weights[:, 1])
    statistics = np.array([np.abs(np.diff(np.abs(weights).sum(axis=2)))[:, 0], sizes.max(axis=1)])
    slack = 1e-4 * np.abs(weights[0]).max()
    stepped = [np.mean(sizes[:, sizes[0] <= size].max(axis=1) >= size - slack) for size in sizes[0]]
    adjusted = [np.array(stepped)[sizes[0] >= size].max() for size in sizes[0]]
    edges = np.column_stack([weights[0, 0] - weights[0, 1], (sizes >= sizes[0] - slack).mean(0), adjusted])
    tests = np.column_stack([statistics[:, 0], (statistics >= statistics[:, :1] - slack).mean(axis=1)])
    return tests, edges[weights[0].any(axis=0)]


GAPS = np.where(np.random.default_rng(1).random(X.shape) < 0.05, np.nan, X)


@pytest.mark.parametrize(
    ("name", "data", "options", "paired"),
    [
        ("graphical_lasso", X, {"lam": 0.15}, False),
        ("graphical_lasso", X, {"lam": 0.15}, True),
        ("graphical_lasso", X, {"by": "ebic", "steps": 8, "ebic_gamma": 0}, False),
        ("graphical_lasso", X, {"by": "cv", "steps": 4}, False),
        ("graphical_lasso", GAPS, {"lam": 0.15, "missing": "pairwise", "statistic": "kendall"}, False),
        ("graphical_lasso", np.digitize(X, [-1, 0, 1]), {"lam": 0.15, "statistic": "polychoric"}, False),
        ("graphical_lasso", X, {"lam": 0.15, "statistic": lambda rows: np.corrcoef(rows.T**3)}, False),
        ("graphical_lasso", np.ceil(9 * np.exp(X)), {"lam": 0.15, "statistic": "clr"}, False),
        ("joint_graphical_lasso", X, {"by": "ebic", "lam": [0.2, 0.1], "lam2": [0.1, 0.05]}, False),
        ("joint_graphical_lasso", X, {"lam": 0.1, "lam2": 0.05}, False),
        ("fused_graphical_lasso", X, {"lam": 0.1, "lam2": 0.05}, True),
        ("ising", 1.0 * (X > 0), {"lam": 0.05}, False),
        ("ising_pseudolikelihood", 1.0 * (X > 0), {"lam": 0.05}, False),
        ("own", X, {"seed": 0.1}, False),
    ],
)
def test_the_result_is_that_of_separate_fits(name, data, options, paired):
    estimator, first = cse.compile(OWN) if name == "own" else cse.load(name), 50 if paired else 40
    call = estimator.select if "by" in options else estimator.fit

    def weights(rows):
        fit = call(data=rows, **options)
        return getattr(fit, fit.outputs[0])

    def networks(*tables):
        return weights(tables) if "lam2" in options else map(weights, tables)

    tests, edges = by_hand(networks, data, first, 15, paired)
    classes = np.arange(100) >= first
    result = estimator.compare(data=data, classes=classes, permutations=15, paired=paired, **options)
    assert result.tests.index.tolist() == ["global_strength", "largest_difference"]
    np.testing.assert_allclose(result.tests[["statistic", "p"]], tests, atol=1e-5)
    np.testing.assert_allclose(result.edges()[["difference", "p", "p_adjusted"]], edges, atol=1e-5)


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ((40, 40), {"lam": 0.1}),
        ((20, 100), {"lam": 0.1}),
        ((40, 40), {"lam": 0.1, "paired": True}),
        ((50, 100), {"by": "ebic", "steps": 4}),
    ],
)
def test_the_level_holds(glasso, sizes, options):
    """With 4 permutations, p is 0.2 in one of five data sets. Partners are correlated."""
    trials, p = 100, []
    for trial in range(trials):
        random = np.random.default_rng(trial)
        shared = 2 * chain(random, 40) if "paired" in options else 0
        data = [chain(random, size) + shared for size in sizes]
        p.append(glasso.compare(data=data, permutations=4, seed=trial, **options).tests["p"])
    low, high = binom.interval(0.999, trials, 0.2)
    rejections = (np.array(p) <= 0.2).sum(axis=0)
    assert np.all((low <= rejections) & (rejections <= high))


def test_a_planted_edge_is_found_among_300(glasso):
    random = np.random.default_rng(0)
    plain = np.eye(25) - 0.25 * (np.eye(25, k=1) + np.eye(25, k=-1))
    planted = plain.copy()
    planted[3, 20] = planted[20, 3] = -0.35
    data = [
        random.multivariate_normal(np.zeros(25), np.linalg.inv(each), 1000, method="cholesky")
        for each in (plain, planted)
    ]
    result = glasso.compare(data=data, lam=0.05, permutations=99)
    found = result.edges().query("p_adjusted <= 0.01")
    assert found[["source", "target"]].to_numpy().tolist() == [[3, 20]]
    assert found["difference"].item() < 0
    assert result.tests.loc["largest_difference", "p"] == found["p_adjusted"].item() == 0.01


@pytest.mark.parametrize(
    ("name", "options"),
    [("graphical_lasso", {"lam": 2}), ("fused_graphical_lasso", {"lam": 0.1, "lam2": 5})],
)
def test_networks_that_cannot_differ_tie(name, options):
    estimator = cse.load(name)
    result = estimator.compare(data={"x": X[:50], "y": X[49::-1]}, permutations=10, **options)
    assert (result.tests["p"] == 1).all() and (result.edges()["p"] == 1).all()
    assert "global_strength" in repr(result)


def test_rounding_does_not_break_a_tie(glasso):
    """One pair differs, so every swap gives the same two tables, with their rows in another order."""
    second = X[:50].copy()
    second[0] = 3
    result = glasso.compare(data=[X[:50], second], lam=0.1, paired=True, permutations=20)
    assert result.tests["statistic"].min() > 0.01
    assert (result.tests["p"] == 1).all() and (result.edges()["p_adjusted"] == 1).all()


def test_a_column_and_a_dict_give_the_same(glasso):
    one = glasso.compare(data=TABLE, classes="group", exclude="e", lam=0.1, permutations=10)
    tables = {"x": TABLE[:40][list("abcd")], "y": TABLE[40:][list("dcba")]}
    other = pickle.loads(pickle.dumps(glasso.compare(data=tables, lam=0.1, permutations=10)))
    pd.testing.assert_frame_equal(one.edges(), other.edges())
    assert list(one.edges()) == ["source", "target", "weight_x", "weight_y", "difference", "p", "p_adjusted"]
    np.testing.assert_allclose(one.fits["y"].theta, glasso.fit(data=X[40:, :4], lam=0.1).theta)


def test_pairs_are_matched_by_name_and_dropped_together(glasso):
    people, options = [f"p{k}" for k in range(50)], {"lam": 0.1, "paired": True, "permutations": 10}
    before, after = (pd.DataFrame(half, people) for half in (GAPS[:50], GAPS[50:]))
    whole = ~np.isnan(GAPS[:50] + GAPS[50:]).any(axis=1)
    expected = glasso.compare(data=[X[:50][whole], X[50:][whole]], **options)
    with pytest.warns(cse.DataWarning, match=f"Left out {np.sum(~whole)} of 50 pairs"):
        result = glasso.compare(data=[before, after[::-1]], missing="complete", **options)
    pd.testing.assert_frame_equal(result.draws, expected.draws)
    numbered = [pd.DataFrame(X[:50][whole]), pd.DataFrame(X[50:][whole])[::-1]]
    pd.testing.assert_frame_equal(glasso.compare(data=numbered, **options).draws, expected.draws)
    with pytest.raises(cse.InputError, match="'p7' of 0 has no single partner"):
        glasso.compare(data=[before, after.rename({"p7": "q"})], missing="complete", **options)


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize(
    ("name", "data"), [("graphical_lasso", X), ("ising_pseudolikelihood", 1.0 * (X > 0))]
)
def test_whole_weights_are_copies(name, data, paired):
    counts, classes = np.tile(np.arange(50) % 4, 2), np.arange(100) >= 50
    compare = partial(cse.load(name).compare, lam=0.05, permutations=5, paired=paired)
    weighted = compare(data=data, classes=classes, sample_weight=counts)
    repeated = compare(data=data.repeat(counts, axis=0), classes=classes.repeat(counts))
    np.testing.assert_allclose(weighted.draws, repeated.draws, atol=1e-4)
    np.testing.assert_allclose(weighted.tests, repeated.tests, atol=1e-4)


def test_survey_weights_go_with_their_rows(glasso):
    weights = np.random.default_rng(2).uniform(0.2, 2, 50)
    options = {"lam": 0.1, "permutations": 1, "sample_weight": {"x": weights, "y": 1000 * weights}}
    result, both = glasso.compare(data=HALVES, **options), np.tile(weights, 2)
    first, second = (
        glasso.fit(data=X[rows], sample_weight=both[rows], lam=0.1).partial_correlation
        for rows in np.split(random_stream(0, 2, 0).permutation(100), 2)
    )
    assert result.draws["largest_difference"].item() == pytest.approx(np.abs(first - second).max(), abs=1e-6)


def test_both_groups_decide_which_columns_are_ordinal(glasso):
    first, second = np.digitize(X[:50], [-1, 0, 1]), np.round(20 * X[50:])
    options = {"data": [first, second], "statistic": "polychoric", "lam": 0.1}
    together = cse.load("joint_graphical_lasso").fit(lam2=0, **options).partial_correlation[0]
    fit = glasso.compare(permutations=1, **options).fits[0]
    np.testing.assert_allclose(fit.partial_correlation, together, atol=1e-4)


def test_workers_and_seeds(glasso):
    options = {"data": HALVES, "lam": 0.1, "permutations": 12}
    alone = glasso.compare(**options).draws
    for pool in (ThreadPoolExecutor(2), ProcessPoolExecutor(1, get_context("spawn"))):
        with pool:
            pd.testing.assert_frame_equal(glasso.compare(**options, executor=pool).draws, alone)
    assert not glasso.compare(**options, seed=1).draws.equals(alone)


@pytest.mark.parametrize("reason", ["interrupted", "time_limit"])
def test_a_stop_keeps_the_finished_permutations(glasso, monkeypatch, reason):
    expected, usual = glasso.compare(data=HALVES, lam=0.1, permutations=5), PermutationPlan.replicate

    def stopping(plan, number):
        if number == 5 and reason == "interrupted":
            raise KeyboardInterrupt
        if number == 5:
            assert np.isfinite(plan.resampler.job.deadline)
            plan.resampler.job.deadline = -np.inf
        return usual(plan, number)

    monkeypatch.setattr(PermutationPlan, "replicate", stopping)
    result = glasso.compare(data=HALVES, lam=0.1, permutations=20, time_limit=1000)
    assert (result.permutations, result.stop_reason) == (5, reason)
    pd.testing.assert_frame_equal(result.tests, expected.tests)


def test_failed_permutations_do_not_count(glasso, monkeypatch):
    draws, usual = glasso.compare(data=HALVES, lam=0.1, permutations=6).draws, PermutationPlan.replicate
    monkeypatch.setattr(PermutationPlan, "replicate", lambda plan, k: usual(plan, k) if k % 2 else 1 / 0)
    with pytest.warns(cse.ConvergenceWarning, match="3 of 6 permutations failed"):
        result = glasso.compare(data=HALVES, lam=0.1, permutations=6)
    assert list(result.failures) == [0, 2, 4]
    np.testing.assert_allclose(result.tests["p"], (1 + (draws[1::2] >= result.tests["statistic"]).sum()) / 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": X}, "needs two groups"),
        ({"x": np.eye(5)}, "needs samples"),
        ({"data": X, "classes": [1] * 100}, "exactly two groups, but the data has 1"),
        ({"data": X, "classes": np.arange(100) % 3}, "exactly two groups, but the data has 3"),
        ({"data": TABLE, "classes": "group", "paired": True}, "'x' has 40 rows and 'y' has 60"),
        ({"data": X, "classes": np.arange(100) < 3}, "too few usable rows"),
        ({"data": {"x": X[:50], "y": X[50:] * [1, 1, 0, 1, 1]}}, "Class 'y'.*constant"),
        ({"data": [GAPS[:50], GAPS[50:]]}, "lacks"),
        ({"data": HALVES, "paired": True, "sample_weight": [[1] * 50, [2] * 50]}, "the same sample_weight"),
        ({"data": HALVES, "permutations": 0}, "permutations must be"),
        ({"data": HALVES, "permutation": 5}, "permutations"),
        ({"data": HALVES, "paired": "id"}, "True or False"),
        ({"data": HALVES, "steps": 5}, "needs a criterion"),
    ],
)
def test_refusals(glasso, options, message):
    with pytest.raises(cse.InputError, match=message):
        glasso.compare(lam=0.1, **options)


def test_a_program_with_no_network_is_refused():
    with pytest.raises(cse.InputError, match="gives none"):
        cse.load("linear_regression").compare(data=TABLE, classes="group", response="a", lam=0.1)


def test_the_picture_has_both_groups_and_their_difference():
    from matplotlib.figure import Figure

    for name, options in (("graphical_lasso", {}), ("joint_graphical_lasso", {"lam2": 0.01})):
        figure = Figure()
        result = cse.load(name).compare(data=HALVES, lam=0.1, permutations=2, **options)
        result.plot(ax=figure.add_subplot())
        assert [ax.get_title() for ax in figure.axes] == ["x", "y", "difference: x \N{MINUS SIGN} y"]


def test_the_command(glasso, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("all.csv", index=False)
    for name, part in TABLE.groupby("group"):
        part.drop(columns="group").to_csv(f"{name}.csv", index=False)
    expected = glasso.compare(data=TABLE, classes="group", lam=0.1, permutations=10, seed=2)
    for data in ("--data all.csv --classes group", "--data x.csv --data y.csv"):
        command = f"compare graphical_lasso {data} --set lam=0.1 --permutations 10 --seed 2 --out out"
        result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
        assert result.exit_code == 0 and "largest_difference" in result.stdout, result.stderr
        pd.testing.assert_frame_equal(pd.read_csv("out/edges.csv"), expected.edges())
        pd.testing.assert_frame_equal(pd.read_csv("out/tests.csv", index_col=0), expected.tests)
        summary = json.loads((tmp_path / "out/summary.json").read_text())
        assert [(each["group"], each["n"]) for each in summary["groups"]] == [("x", 40), ("y", 60)]


@pytest.mark.parametrize(
    ("name", "more"), [("graphical_lasso", {}), ("joint_graphical_lasso", {"lam2": 0.1})]
)
def test_n_is_that_of_the_fits(name, more):
    data = np.random.default_rng(0).normal(size=(2, 40, 3))
    data[0, :6, 0] = np.nan  # the three pairs share 34, 34 and 40 rows
    with warnings.catch_warnings(action="ignore", category=cse.DataWarning):
        result = cse.load(name).compare(data=list(data), missing="pairwise", lam=0.1, permutations=2, **more)
    assert [group["n"] for group in result.summary()["groups"]] == [36, 40]
