"""Selection against grids scored here from separate tight fits, and what it says when it cannot settle."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from click.testing import CliRunner

import cse
from cse.cli import main
from cse.tuning import grids
from cse.tuning.resampling import random_stream
from cse.tuning.sweep_arguments import open_sweep

GLASSO = cse.load("graphical_lasso")
STEPS = 40
SHAPES = [(25, 40), (45, 60), (200, 12), (400, 30), (150, 70)]


def factor_data(seed, n, p):
    """Strong common factors make EBIC rise before it falls."""
    random = np.random.default_rng(seed)
    factors = random.integers(2, 6)
    loadings = np.eye(factors)[:, random.integers(factors, size=p)] + 0.3 * random.normal(size=(factors, p))
    return random.normal(size=(n, factors)) @ loadings + random.uniform(0.25, 0.7) * random.normal(
        size=(n, p)
    )


def loss(x, precision):
    return np.vdot(x, precision) - np.linalg.slogdet(precision)[1]


def whole_grid(x, steps=STEPS):
    return np.abs(np.triu(x, 1)).max() * (1 + 1e-9) * np.geomspace(1, 0.01, steps)


def precisions(x, grid):
    return [-GLASSO.fit(x, lam=lam, tol=1e-13).theta for lam in grid]


def ebics(data, grid):
    (n, p), x = data.shape, np.corrcoef(data.T)
    cost = np.log(n) + 2 * np.log(p)
    return np.array([n * loss(x, k) + cost * np.count_nonzero(np.triu(k, 1)) for k in precisions(x, grid)])


def held_out_losses(data, grid):
    losses = []
    for test in np.array_split(np.arange(len(data)), 3):
        train = np.delete(data, test, axis=0)
        held = (data[test] - train.mean(axis=0)) / train.std(axis=0)
        losses.append([loss(held.T @ held / len(test), k) for k in precisions(np.corrcoef(train.T), grid)])
    return np.mean(losses, axis=0)


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("by", ["ebic", "cv"])
def test_select_returns_the_best_of_the_whole_grid(by, shape, seed):
    data = factor_data(seed, *shape)
    fit = GLASSO.select(data=data, by=by, steps=STEPS, **({"cv": 3} if by == "cv" else {}))
    grid, scored = whole_grid(np.corrcoef(data.T)), fit.selection.values
    np.testing.assert_allclose(scored[:STEPS], grid)
    grid = [*grid, *scored[STEPS:]]
    expected = (ebics if by == "ebic" else held_out_losses)(data, grid)
    assert fit.params["lam"] == pytest.approx(grid[expected.argmin()])
    assert fit.selection.scores.min() == pytest.approx(expected.min(), rel=1e-4)
    if by == "ebic":
        assert len(fit.edges()) == fit.selection.edges[expected.argmin()]


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
@pytest.mark.parametrize("shape", [(25, 40), (45, 60), (200, 12), (150, 70)], ids=str)
def test_each_resample_takes_the_best_of_its_whole_grid(shape):
    data = factor_data(0, *shape)
    result = GLASSO.bootstrap(data=data, by="ebic", steps=STEPS, resamples=4)
    assert result.resamples == 4
    for number, chosen in enumerate(result.values):
        rows = data[random_stream(0, 1, number).choice(len(data), len(data))]
        grid = whole_grid(np.corrcoef(rows.T))
        if chosen < grid[-2]:  # the grid extends
            grid = grid[0] * (grid[1] / grid[0]) ** np.arange(2 * STEPS)
            grid = grid[: max(np.count_nonzero(grid > 0.9 * chosen), STEPS)]
        assert chosen == pytest.approx(grid[ebics(rows, grid).argmin()])


def test_ebic_on_genes_rises_and_then_falls_far_lower(shared, tmp_path):
    data = np.load(shared / "breastcancer.npz")["data"][:, :200]
    fit = GLASSO.select(data=data)
    assert 2150 < len(fit.edges()) < 2250 and fit.selection.settled and len(fit.selection.values) == 100
    assert fit.selection.scores.min() == pytest.approx(38100, abs=100)
    np.save(tmp_path / "genes.npy", data)
    result = CliRunner().invoke(
        main, ["select", "graphical_lasso", "--data", str(tmp_path / "genes.npy"), "--json"]
    )
    assert result.exit_code == 0 and json.loads(result.stdout)["params"]["lam"] == pytest.approx(
        fit.params["lam"]
    )


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
def test_the_default_has_the_least_ebic_of_a_tight_tol():
    data = factor_data(0, 300, 140)
    usual, tight = (GLASSO.select(data=data, steps=20, tol=tol).selection for tol in (None, 1e-13))
    assert usual.best == tight.best and usual.scores.min() == pytest.approx(tight.scores.min(), abs=0.1)


def test_folds_of_entries_score_the_whole_grid():
    random = np.random.default_rng(0)
    x = np.outer(random.normal(size=12), random.normal(size=8)) + random.normal(size=(12, 8))
    selection = cse.load("low_rank").select(x, by="cv", cv=3, steps=20).selection
    assert len(selection.values) == 20 and selection.stop_reason is None


def test_the_grid_has_no_cliff_past_500_variables():
    data, ends = factor_data(0, 60, 1000), []
    for p in (500, 505, 600, 1000):
        sweep, _ = open_sweep(GLASSO.program, None, {"data": data[:, :p]}, (), None)
        values = grids.automatic_grid(sweep).values
        ends.append((len(values), values[-1] / values[0]))
    np.testing.assert_allclose(ends, [(100, 0.01), (98, 0.011), (69, 0.041), (30, 0.316)], rtol=0.01)


def test_a_search_goes_on_from_a_shortened_grid_and_names_what_ends_it(monkeypatch):
    monkeypatch.setattr(grids, "WHOLE_SIZE", 1)
    monkeypatch.setattr("cse.tuning.search.MOST_EDGES", 5000)
    data = factor_data(0, 300, 510)
    end = GLASSO.path(data=data, steps=10).values[-1]
    with pytest.warns(cse.ConvergenceWarning, match="default max_edges of 5,000"):
        limited = GLASSO.select(data=data, steps=20).selection
    assert (limited.settled, limited.stop_reason) == (False, "max_edges") and limited.values[-1] < end
    raised = GLASSO.select(data=data, steps=10, max_edges=10**6).selection
    assert raised.settled and raised.values[-1] == pytest.approx(raised.values[0] / 100)


def test_two_halves_of_one_sample_are_fused(shared):
    table = pd.read_csv(shared / "bfi.csv").dropna()
    halves = np.random.default_rng(0).permutation(len(table)) % 2
    fit = cse.load("fused_graphical_lasso").select(data=table, classes=halves, lam=0.05, over="lam2")
    assert np.count_nonzero(np.triu(fit.theta[0], 1)) > 100
    assert np.count_nonzero(np.triu(np.abs(fit.theta[0] - fit.theta[1]) > 1e-6, 1)) <= 5


STACK = """
estimator own {{
  input x : stack(m, symmetric(p)) from correlation
  param lam >= 0
  param pull >= 0
  generator sum(-logdet(-theta[c,:,:]))
  symmetry  switching
  support   dual(lam * sum(abs(theta[c,i,j]) for i != j) + pull * sum({penalty} for {condition}))
}}
"""


def distinct(line):
    return len(np.unique(np.round(line[line != 0], 6)))


def runs(line):
    return np.count_nonzero((line != 0) & (np.abs(np.diff(line, prepend=0)) > 1e-6))


def below_the_largest(line):
    return np.count_nonzero((line != 0) & (np.abs(line) < np.abs(line).max() - 1e-6)) + line.any()


def off_a_straight_line(line):
    return np.count_nonzero(line) - (line.any() and abs(np.diff(line, 2)[0]) < 1e-6)


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
@pytest.mark.parametrize(
    ("penalty", "condition", "free"),
    [
        ("abs(theta[c+1,i,j] - theta[c,i,j])", "i != j", runs),
        ("abs(theta[c,i,j] - theta[d,i,j])", "i != j and c < d", distinct),
        ("norm(theta[:,i,j], inf)", "i != j", below_the_largest),
        ("abs(theta[c+2,i,j] - 2 * theta[c+1,i,j] + theta[c,i,j])", "i != j", off_a_straight_line),
    ],
    ids=["chain", "pairs", "largest", "trend"],
)
def test_fused_entries_of_any_program_count_once(penalty, condition, free):
    estimator = cse.compile(STACK.format(penalty=penalty, condition=condition))
    tables, pulls = np.split(factor_data(1, 180, 5), 3), [0.2, 0.03, 0.0]
    arguments, expected, fused = {"data": tables, "lam": 0.05, "tol": 1e-12}, [], 0
    for pull in pulls:
        theta = estimator.fit(pull=pull, **arguments).theta
        lines = theta[:, *np.triu_indices(5, 1)].T
        count = sum(map(free, lines)) if pull else np.count_nonzero(lines)
        deviance = sum(60 * loss(np.corrcoef(table.T), -own) for table, own in zip(tables, theta))
        expected.append(deviance + count * (np.log(180) + 2 * np.log(5)))
        fused += np.count_nonzero(lines) - count
    assert fused > 5
    np.testing.assert_allclose(
        estimator.select(pull=pulls, **arguments).selection.scores, expected, atol=0.05
    )


@pytest.mark.parametrize("by", ["ebic", "cv", "stars"])
def test_a_choice_with_no_edges_is_pointed_out(by):
    data = np.random.default_rng(4).normal(size=(40, 5))
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = GLASSO.select(data=data, by=by, lam=[0.9, 0.01])
    assert not len(fit.edges()) and any("has no edges" in str(each.message) for each in caught)


def test_stars_names_the_stable_stretch_beyond_a_spike():
    truth = scipy.linalg.block_diag(*[0.69 + 0.31 * np.eye(3)] * 3)
    data = np.random.default_rng(0).normal(size=(1000, 9)) @ np.linalg.cholesky(truth).T
    with warnings.catch_warnings(record=True, action="always") as caught:
        selection = GLASSO.select(data=data, by="stars").selection
    (message,) = (str(each.message) for each in caught if "spike" in str(each.message))
    assert not selection.settled and selection.best == selection.values[0]
    high, low = map(float, message.split("from lam=")[1].split(",")[0].split(" to "))
    assert len(GLASSO.fit(data=data, lam=(high + low) / 2).edges()) == 9


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
def test_a_fold_that_lacks_a_column_is_blamed_and_not_the_data():
    data = factor_data(0, 100, 4)
    data[:20, 0] = np.nan
    with pytest.warns(cse.ConvergenceWarning, match="fold or resample of 20 rows has no value in column 0"):
        GLASSO.select(data=data, by="cv", missing="pairwise", steps=5)
    data[:60, 0] = np.nan
    with pytest.raises(cse.InputError, match="no value in column 0, though other rows do"):
        GLASSO.select(data=data, by="cv", missing="pairwise", steps=5)
