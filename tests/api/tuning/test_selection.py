import json
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.model_selection import KFold

import cse
from cse.cli import main
from cse.tuning.criteria import CRITERIA, OPTIONS

pytestmark = pytest.mark.filterwarnings("ignore:.*has no edges")


def chain(n, p, seed=0):
    noise = np.random.default_rng(seed).normal(size=(n, p + 1))
    return (noise[:, 1:] + 0.7 * noise[:, :-1]) * np.arange(1, p + 1) + 3


X = chain(120, 8)
S = np.corrcoef(X, rowvar=False)
GRID = [0.7, 0.4, 0.2, 0.1, 0.05, 0.02, 0.001]


@pytest.fixture
def glasso():
    return cse.load("graphical_lasso")


def gaussian_loss(x, precision):
    return np.vdot(x, precision) - np.linalg.slogdet(precision)[1]


def edge_cost(theta, n, gamma=0.5):
    return np.count_nonzero(np.triu(theta, 1)) * (np.log(n) + 4 * gamma * np.log(theta.shape[-1]))


def test_the_known_answer_for_bfi(glasso, shared):
    with pytest.warns(cse.DataWarning, match="Left out"):
        fit = glasso.select(data=pd.read_csv(shared / "bfi.csv"), by="ebic", missing="complete")
    assert fit.params["lam"] == pytest.approx(0.03658915, abs=1e-8) and len(fit.edges()) == 158
    assert fit.selection.scores.min() == pytest.approx(45683.71, abs=0.02)


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
@pytest.mark.parametrize(
    ("name", "p", "fixed"),
    [
        ("graphical_lasso", 8, {}),
        ("graphical_lasso", 8, {"diagonal": 1, "weights": 1 + np.add.outer(range(8), range(8)) / 20}),
        ("graphical_lasso", 8, {"max_block": 8}),
        ("graphical_lasso", 140, {}),
        ("mtp2", 8, {}),
    ],
)
def test_ebic_by_its_definition(name, p, fixed):
    estimator, x = cse.load(name), np.corrcoef(chain(200, p), rowvar=False)
    grid = GRID[: 7 if p < 100 else 4]
    selection = estimator.select(x, n=200, lam=grid, ebic_gamma=0.25, tol=1e-13, **fixed).selection
    fixed = {name: value for name, value in fixed.items() if name != "max_block"}
    thetas = [estimator.fit(x, lam=lam, tol=1e-13, **fixed).theta for lam in grid]
    expected = [200 * gaussian_loss(x, -theta) + edge_cost(theta, 200, 0.25) for theta in thetas]
    np.testing.assert_allclose(selection.scores, expected, atol=1e-2)
    assert selection.best == grid[np.argmin(expected)]


def test_ebic_of_a_stack_counts_each_class_by_its_size():
    joint, tables = cse.load("joint_graphical_lasso"), [X[:80], X[80:]]
    arguments = {"data": tables, "lam2": 0.01, "class_weights": [2, 1], "tol": 1e-12}
    expected = []
    for fit in (joint.fit(lam=lam, **arguments) for lam in [2, *GRID]):
        losses = [len(t) * gaussian_loss(np.corrcoef(t, rowvar=False), -k) for t, k in zip(tables, fit.theta)]
        expected.append(sum(losses) + edge_cost(fit.theta, 120))
    np.testing.assert_allclose(
        joint.select(lam=[2, *GRID], **arguments).selection.scores, expected, atol=1e-2
    )


def test_ebic_of_spins_is_twice_the_log_likelihood():
    spins = np.sign(X[:, :4] - 3)
    states = np.array(np.meshgrid(*[[-1, 1]] * 4)).reshape(4, -1).T
    fit = cse.load("ising").select(data=spins, lam=GRID, tol=1e-12)

    def energy(rows):
        return np.einsum("ni,ij,nj->n", rows, fit.couplings / 2, rows) + rows @ fit.fields

    deviance = 2 * (120 * np.log(np.exp(energy(states)).sum()) - energy(spins).sum())
    assert fit.selection.scores.min() == pytest.approx(deviance + edge_cost(fit.theta, 120), abs=1e-2)


def test_n_is_required_and_shown(glasso):
    with pytest.raises(cse.InputError, match=r"p = 8.*n="):
        glasso.select(S)
    with pytest.warns(cse.DataWarning, match="n = 8 equals p = 8"):
        assert "n=8, p=8" in repr(glasso.select(S, n=8).selection)


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
@pytest.mark.parametrize("cv", [4, KFold(3, shuffle=True, random_state=0)])
def test_cross_validation_scales_by_the_training_rows(glasso, cv):
    losses = []
    for train, test in (KFold(cv) if cv == 4 else cv).split(X):
        held = (X[test] - X[train].mean(axis=0)) / X[train].std(axis=0)
        fits = [glasso.fit(data=X[train], lam=lam, tol=1e-13) for lam in GRID]
        losses.append([gaussian_loss(held.T @ held / len(test), -fit.theta) for fit in fits])
    means, errors = np.mean(losses, axis=0), np.std(losses, axis=0, ddof=1) / np.sqrt(len(losses))
    fit = glasso.select(data=X, by="cv", cv=cv, lam=GRID, tol=1e-13)
    np.testing.assert_allclose([fit.selection.scores, fit.selection.errors], [means, errors], atol=1e-4)
    assert fit.params["lam"] == GRID[means.argmin()]
    cautious = glasso.select(data=X, by="cv", cv=cv, lam=GRID, one_se=True)
    assert cautious.params["lam"] == GRID[np.argmax(means <= means.min() + errors[means.argmin()])]


def test_cross_validation_of_a_mean():
    data = np.random.default_rng(1).normal(size=(40, 30)) + (np.arange(30) < 3)
    selection = cse.load("lasso").select(data=data, statistic="mean", by="cv", cv=2, lam=GRID).selection
    halves = data.reshape(2, 20, 30).mean(axis=1)
    thetas = [np.sign(halves) * np.maximum(np.abs(halves) - lam, 0) for lam in GRID]
    np.testing.assert_allclose(selection.scores, [(t * t / 2 - t * halves[::-1]).sum() / 2 for t in thetas])


def test_stars_by_its_definition(glasso):
    random, grid = np.random.default_rng(0), np.geomspace(0.8, 0.05, 15)
    subsamples = [random.choice(120, 96, replace=False) for _ in range(20)]
    arguments = {"diagonal": 1, "tol": 1e-13}
    frequencies = [
        np.mean(
            [np.triu(glasso.fit(data=X[rows], lam=lam, **arguments).theta, 1) != 0 for rows in subsamples],
            axis=0,
        )
        for lam in grid
    ]
    for scale, formula in [
        ("pairs", lambda f: 4 * (f * (1 - f)).sum() / 28),
        ("edges", lambda f: (f * (1 - f)).sum() / max(f.sum(), 8)),
    ]:
        expected = np.array([formula(f) for f in frequencies])
        crossing = np.argmax(expected >= 0.1)
        selection = glasso.select(
            data=X, by="stars", lam=grid, subsamples=subsamples, stars_scale=scale, **arguments
        ).selection
        np.testing.assert_allclose(selection.scores, expected[: max(len(selection.scores), crossing + 1)])
        assert selection.best == grid[crossing - 1] and selection.stop_reason == "crossed"
        chosen = frequencies[crossing - 1]
        np.testing.assert_allclose(selection.frequencies["frequency"], chosen[chosen > 0])


def test_a_limit_is_not_a_choice(glasso):
    with pytest.warns(cse.DataWarning, match="never reaches"):
        assert not glasso.select(data=X, by="stars", lam=[0.95, 0.9]).selection.settled
    for by in ("ebic", "cv", "stars"):
        with pytest.warns(cse.ConvergenceWarning, match="not a choice"):
            selection = glasso.select(data=X, by=by, max_edges=1).selection
        assert selection.stop_reason == "max_edges" and not selection.settled


def test_the_automatic_grid_extends_and_a_given_one_warns(glasso):
    precision = np.eye(6) + 0.49 * (np.eye(6, k=1) + np.eye(6, k=-1))
    x = np.corrcoef(
        np.random.default_rng(0).multivariate_normal([0] * 6, np.linalg.inv(precision), 4000), rowvar=False
    )
    with pytest.warns(cse.DataWarning, match="end of the grid"):
        assert glasso.select(x, n=4000, lam=[0.5, 0.4]).selection.stop_reason == "end_of_grid"
    with pytest.warns(cse.DataWarning, match="end of the grid"):
        glasso.select(S, n=120, lam=[0.01, 0.001])
    data = np.random.default_rng(0).multivariate_normal([0] * 6, np.linalg.inv(precision), 20000)
    selection = glasso.select(data=data, by="cv").selection
    assert selection.settled and selection.values[-1] < selection.best < selection.values[0] / 100


def test_an_executor_changes_nothing(glasso):
    with ThreadPoolExecutor(2) as threads, ProcessPoolExecutor(1, get_context("spawn")) as processes:
        for by in ("cv", "stars"):
            plain = pickle.loads(pickle.dumps(glasso.select(data=X, by=by, steps=12))).selection.frame()
            for executor in (processes, SimpleNamespace(get_executor=lambda: threads)):
                found = glasso.select(data=X, by=by, steps=12, executor=executor).selection.frame()
                pd.testing.assert_frame_equal(found, plain, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("graphical_lasso", {"data": X, "by": "ebik"}, "ebic"),
        ("graphical_lasso", {"data": X, "ebic_gama": 1}, "ebic_gamma"),
        ("graphical_lasso", {"data": X, "cv": 3}, 'by="cv"'),
        ("graphical_lasso", {"data": X, "by": "cv", "cv": 500}, "too few"),
        ("graphical_lasso", {"data": X, "by": "stars", "subsamples": [[0, 500]]}, "positions"),
        ("graphical_lasso", {"x": S, "by": "cv"}, "data="),
        ("graphical_lasso", {"x": S, "n": 0}, "at least 1"),
        ("sparse_correlation", {"data": X}, "likelihood"),
        ("low_rank", {"data": X, "by": "stars"}, "each row"),
    ],
)
def test_bad_arguments(name, arguments, message):
    with pytest.raises(cse.InputError, match=message):
        cse.load(name).select(**arguments)


def test_the_command(glasso, tmp_path):
    np.save(tmp_path / "x.npy", S)
    command = ["select", "graphical_lasso", "--input", str(tmp_path / "x.npy")]
    assert CliRunner().invoke(main, command).exit_code == 1
    result = CliRunner().invoke(main, [*command, "--n", "120", "--json", "--out", str(tmp_path / "out")])
    assert (
        result.exit_code == 0
        and json.loads(result.stdout)["params"]["lam"] == glasso.select(S, n=120).params["lam"]
    )
    assert pd.read_csv(tmp_path / "out" / "selection.csv")["best"].sum() == 1


@pytest.mark.parametrize("command", ["select", "bootstrap"])
def test_the_commands_offer_every_declared_option(command):
    shown = CliRunner().invoke(main, [command, "--help"]).stdout
    assert "|".join(CRITERIA) in shown and all(f"--{name.replace('_', '-')} " in shown for name in OPTIONS)


def test_a_misspelt_criterion_is_met_with_all_the_others():
    with pytest.raises(cse.InputError, match="cv, ebic, gap, stars"):
        cse.load("convex_clustering").select(np.eye(3), by="silhouette")
