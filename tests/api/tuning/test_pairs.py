"""A choice over two parameters, against independent fits."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.linear_model import ElasticNet
from sklearn.model_selection import KFold

import cse
from cse.cli.commands import main
from cse.errors import ConvergenceWarning, DataWarning, InputError

pytestmark = pytest.mark.filterwarnings("ignore:the score by", "ignore:the fit chosen")
P, N = 6, 150
LAM, LAM2 = [0.4, 0.15, 0.05, 0.01], [0.3, 0.05, 0.0]


def chain(seed, factor=0.0):
    random = np.random.default_rng(seed)
    precision = np.eye(P) + 0.4 * (np.eye(P, k=1) + np.eye(P, k=-1))
    rows = random.multivariate_normal(np.zeros(P), np.linalg.inv(precision), N)
    return rows + factor * random.normal(size=(N, 1))


def regression():
    random = np.random.default_rng(0)
    X = random.normal(size=(60, 8)) + random.normal(size=(60, 1))
    return X[:, :3].sum(axis=1) + 2 * random.normal(size=60), X


def deviance(rows, precision):
    return N * (np.sum(np.corrcoef(rows.T) * precision) - np.linalg.slogdet(precision)[1])


def scores_of(fit):
    return dict(zip(map(tuple, fit.selection.values.tolist()), fit.selection.scores))


@pytest.mark.parametrize("name", ["joint_graphical_lasso", "fused_graphical_lasso"])
def test_ebic_of_a_stack_counts_fused_edges_once(name):
    estimator, tables, expected = cse.load(name), [chain(0), chain(1)], {}
    for lam, lam2 in product(LAM, LAM2):
        theta = estimator.fit(data=tables, lam=lam, lam2=lam2).theta
        first, second = (each[np.triu_indices(P, 1)] for each in theta)
        free = np.count_nonzero(first) + np.count_nonzero(second[np.abs(second - first) > 1e-9])
        cost = np.log(2 * N) + 2 * np.log(P)
        expected[lam, lam2] = sum(map(deviance, tables, -theta)) + free * cost
    best = estimator.select(data=tables, lam=LAM, lam2=LAM2)
    assert scores_of(best) == pytest.approx(expected, abs=0.02)
    assert best.selection.best == (best.params["lam"], best.params["lam2"]) == min(expected, key=expected.get)


def test_ebic_of_a_latent_network_counts_its_rank():
    latent, rows, expected = cse.load("latent_graphical_lasso"), chain(2, factor=1.5), {}
    for lam, mu in product([0.1, 0.03], [2.0, 0.2, 0.05]):
        fit = latent.fit(data=rows, lam=lam, mu=mu)
        rank, edges = np.linalg.matrix_rank(fit.hidden, 1e-7), np.count_nonzero(np.triu(fit.direct, 1))
        numbers = edges + P * rank - rank * (rank - 1) / 2
        expected[lam, mu] = deviance(rows, -fit.theta) + numbers * np.log(N) + 2 * edges * np.log(P)
    best = latent.select(data=rows, lam=[0.1, 0.03], mu=[2.0, 0.2, 0.05])
    assert scores_of(best) == pytest.approx(expected, abs=0.02)
    automatic = latent.select(data=rows, over=("lam", "mu"), steps=(8, 4))
    top = automatic.selection.values[0, 1]  # where the first hidden variable enters an empty network
    assert top == pytest.approx(np.linalg.eigvalsh(np.corrcoef(rows.T))[-1] - 1, rel=1e-3)


def test_cross_validation_of_the_elastic_net_matches_scikit_learn():
    (y, X), expected = regression(), {}
    folds = list(KFold(4).split(X))
    for lam, lam2 in product(LAM, LAM2):
        model = ElasticNet(alpha=lam + lam2, l1_ratio=lam / (lam + lam2), tol=1e-12, max_iter=10**5)
        expected[lam, lam2] = np.mean(
            [np.mean((model.fit(X[a], y[a]).predict(X[b]) - y[b]) ** 2) for a, b in folds]
        )
    linear = cse.load("linear_regression")
    best = linear.select(y, X=X, lam=LAM, lam2=LAM2, by="cv", cv=iter(folds))
    assert scores_of(best) == pytest.approx(expected, rel=1e-5)
    assert best.selection.best == min(expected, key=expected.get)
    table = best.selection.frame()
    least = table.loc[table["score"].idxmin()]
    with ThreadPoolExecutor(2) as pool:
        sparse = linear.select(y, X=X, lam=LAM, lam2=LAM2, by="cv", cv=4, one_se=True, executor=pool)
    within = table[table["score"] <= least["score"] + least["error"]]
    assert sparse.selection.frame().query("best")["edges"].item() == within["edges"].min()


@pytest.mark.filterwarnings("error::cse.errors.ConvergenceWarning")
def test_every_fit_of_a_sparse_group_lasso_is_certified_however_small_its_second_penalty():
    estimator = cse.compile("""estimator e {
      input y : vector(n)  design X : matrix(n, p) with intercept
      param lam >= 0  param lam2 >= 0  param groups : partition(p, m)
      generator sum_squares(eta) / 2
      support { abs(z[j]) <= n * lam } + { norm(z[g]) <= n * lam2 for g in groups }
    }""")
    y, X = regression()
    best = estimator.select(y, X=X, groups=np.arange(8) // 4, over=("lam", "lam2"), by="cv")
    b, intercept = cp.Variable(8), cp.Variable()
    penalty = best.params["lam"] * cp.norm1(b) + best.params["lam2"] * (cp.norm(b[:4]) + cp.norm(b[4:]))
    optimum = cp.Problem(cp.Minimize(cp.sum_squares(y - X @ b - intercept) / 2 + 60 * penalty)).solve()
    assert best.objective == pytest.approx(optimum - y @ y / 2, rel=1e-6)


def test_a_shuffling_splitter_gives_every_pair_the_same_folds():
    y, X = regression()
    splitter = KFold(3, shuffle=True, random_state=np.random.RandomState(0))
    best = cse.load("linear_regression").select(y, X=X, lam=[0.1], lam2=[0, 1e-9], by="cv", cv=splitter)
    np.testing.assert_allclose(*best.selection.fold_scores, rtol=1e-5)


def test_an_automatic_grid_for_a_ridge_follows_the_units_of_the_design():
    (y, X), linear = regression(), cse.load("linear_regression")
    plain, scaled = (linear.select(y, X=X * unit, over=("lam2", "lam"), by="cv") for unit in (1, 1000))
    assert plain.selection.over == ("lam", "lam2")
    assert scaled.params["lam2"] == pytest.approx(1e6 * plain.params["lam2"])
    assert 0 in plain.selection.values[:, 1]


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
@pytest.mark.filterwarnings("ignore::cse.DataWarning")
def test_steps_come_in_the_order_of_over():
    X = np.random.default_rng(0).normal(size=(40, 4))
    select = partial(cse.load("linear_regression").select, X[:, 0] + X[:, 1], X=X[:, 1:], by="cv")
    usual, swapped = select(over=("lam", "lam2"), steps=(12, 3)), select(over=("lam2", "lam"), steps=(3, 12))
    assert np.array_equal(usual.selection.values, swapped.selection.values)


def test_stars_takes_the_densest_of_the_choices_along_each_line():
    joint, options = (
        cse.load("joint_graphical_lasso"),
        {"data": [chain(0), chain(1)], "by": "stars", "subsamples": 5},
    )
    lines = {lam2: joint.select(lam=[0.8, *LAM], lam2=lam2, **options).selection for lam2 in LAM2}
    lam2 = max(lines, key=lambda each: lines[each].frame().query("best")["edges"].item())
    assert joint.select(lam=[0.8, *LAM], lam2=LAM2, **options).selection.best == (lines[lam2].best, lam2)


def test_the_end_of_the_second_grid_is_not_settled_unless_the_score_is_level_there():
    fused, options = cse.load("fused_graphical_lasso"), {"data": [chain(0), chain(1)], "steps": 10}
    with pytest.warns(DataWarning, match="end of the grid of lam2"):
        assert not fused.select(over="lam", lam2=[0, 0.01], **options).selection.settled
    assert fused.select(over="lam", lam2=[0, 5, 10], **options).selection.settled
    assert fused.select(over=("lam", "lam2"), **options | {"steps": (10, 3)}).selection.settled


def test_an_automatic_grid_goes_on_to_0_where_the_other_penalty_is_enough():
    random = np.random.default_rng(0)
    X = random.normal(size=(60, 20))
    y = X.sum(axis=1) + 2 * random.normal(size=60)
    best = cse.load("linear_regression").select(y, X=X, over="lam", lam2=[0.3], by="cv")
    assert best.selection.settled and best.selection.best == (0, 0.3)
    assert best.selection.plot().get_xscale() == cse.plots.selection(best.selection).get_xscale() == "symlog"


def test_a_limit_on_one_line_leaves_the_others():
    joint = cse.load("joint_graphical_lasso")
    with pytest.warns(ConvergenceWarning, match="with lam2=0,.*max_edges"):
        best = joint.select(data=[chain(0), chain(1)], lam=[0.02, 0.01], lam2=[0.5, 0], max_edges=20)
    assert best.params["lam2"] == 0.5 and not best.selection.settled


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
def test_each_resample_chooses_a_pair():
    joint, options = cse.load("joint_graphical_lasso"), {"data": [chain(0), chain(1)], "resamples": 3}
    result = joint.bootstrap(lam=LAM, lam2=LAM2, by="ebic", **options)
    assert result.values.shape == (3, 2) and set(map(tuple, result.values)) <= set(product(LAM, LAM2))
    once = joint.bootstrap(lam=LAM, lam2=LAM2, by="ebic", reselect=False, **options)
    lam, lam2 = pickle.loads(pickle.dumps(once.fit)).selection.best
    pd.testing.assert_frame_equal(
        once.edges(), joint.bootstrap(lam=lam, lam2=lam2, **options).edges(), atol=1e-4
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"over": ("lam", "lam")}, "twice"),
        ({"over": ("lam", "lamb")}, "not a scalar parameter"),
        ({"lam": LAM, "lam2": []}, "one or more"),
        ({"lam": LAM, "lam2": [0.1, -1]}, "lam2 is -1"),
        ({"lam": LAM, "lam2": LAM2, "steps": 5}, "automatic grid"),
        ({"over": ("lam", "lam2"), "steps": (3, 3, 3)}, "one for each"),
    ],
)
def test_bad_pairs_are_refused(options, message):
    y, X = regression()
    with pytest.raises(InputError, match=message):
        cse.load("linear_regression").select(y, X=X, **options)


def test_the_command_writes_and_draws_the_scores(tmp_path):
    y, X = regression()
    pd.DataFrame(X, columns=list("abcdefgh")).assign(y=y).to_csv(tmp_path / "t.csv", index=False)
    words = [
        "select",
        "linear_regression",
        "--response",
        "y",
        "--over",
        "lam,lam2",
        "--steps",
        "20,4",
        "--by",
        "cv",
    ]
    places = ["--data", tmp_path / "t.csv", "--out", tmp_path / "out", "--plot", tmp_path / "scores.png"]
    result = CliRunner().invoke(main, [*words, "--json", *map(str, places)])
    table = pd.read_csv(tmp_path / "out" / "selection.csv")
    best = table.loc[table["score"].idxmin(), ["lam", "lam2"]].tolist()
    assert json.loads(result.stdout)["selection"]["best"] == pytest.approx(best)
    assert (tmp_path / "scores.png").stat().st_size
