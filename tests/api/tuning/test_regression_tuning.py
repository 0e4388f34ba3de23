"""Paths, selection and the bootstrap of programs with a design."""

import json
import pickle
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import count, product
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from click.testing import CliRunner
from scipy.special import expit, xlogy
from sklearn import linear_model, metrics
from sklearn.model_selection import KFold, StratifiedKFold

import cse
from cse.cli import main
from cse.runtime.solvers.regression import newton, paths
from cse.tuning.resampling import random_stream
from cse.tuning.sweep import Sweep

LINEAR, LOGISTIC, POISSON, MULTINOMIAL = (
    f"{name}_regression" for name in ("linear", "logistic", "poisson", "multinomial")
)
LASSO = "support abs(z[j]) <= n * lam"


def own(body):
    return cse.compile(
        "estimator own {\n input y : vector(n) from response\n"
        f" design X : matrix(n, p) from features with intercept\n param lam >= 0\n {body}\n}}"
    )


def sample(name, n=80, p=12, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, p))
    eta = X[:, :3] @ [1.0, -1.0, 0.7] + 0.3
    if name == MULTINOMIAL:
        return np.eye(3)[(np.outer(eta, [-1, 0, 1]) + random.gumbel(size=(n, 3))).argmax(axis=1)], X
    draws = {
        LINEAR: eta + random.normal(size=n),
        LOGISTIC: random.random(n) < expit(2 * eta),
        POISSON: random.poisson(np.exp(eta / 2)),
    }
    return draws[name].astype(float), X


def as_table(y, X):
    """With columns in wild units."""
    units = 10.0 ** (np.arange(X.shape[1]) % 5 - 2)
    return pd.DataFrame((X + 3) * units).add_prefix("x").assign(y=y)


def spins(n, p=8, seed=0):
    """A chain, drawn exactly."""
    couplings = np.diag(np.full(p - 1, 0.4), 1)
    states = np.array(list(product([-1.0, 1.0], repeat=p)))
    chances = np.exp(((states @ couplings) * states).sum(axis=1) + 0.2 * states.sum(axis=1))
    return states[np.random.default_rng(seed).choice(len(states), n, p=chances / chances.sum())], couplings


@pytest.mark.parametrize("name", [LINEAR, LOGISTIC, POISSON, MULTINOMIAL])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_path_holds_the_fits_of_its_values(name, form):
    (y, X), estimator = sample(name), cse.load(name)
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    arguments = {"X": form(X), "sample_weight": weights, "offset": 0.1 * X[:, -1]}
    path = estimator.path(y, **arguments)
    assert len(path) == 100 and path.stop_reason is None
    np.testing.assert_allclose(path.values, path.values[0] * np.geomspace(1, 0.01, 100))
    assert not path[0].theta.any() and estimator.fit(y, lam=0.999 * path.values[0], **arguments).theta.any()
    for place in (0, 30, -1):
        fit, alone = path[place], estimator.fit(y, lam=path.values[place], **arguments)
        assert fit.status == "optimal" and fit.params["lam"] == path.values[place]
        assert abs(fit.objective - alone.objective) <= fit.gap + alone.gap
        np.testing.assert_allclose(fit.theta, alone.theta, atol=2e-3)
        np.testing.assert_allclose(fit.z, alone.z, atol=2e-2)
        np.testing.assert_array_equal(path.coefficients[[place]].toarray()[0], fit.coefficients.ravel())
        np.testing.assert_array_equal(path.intercepts[place], fit.intercept)
    assert path.frame()["nonzeros"].tolist() == [np.count_nonzero(fit.theta) for fit in path]


def test_the_grid_starts_where_glmnet_does_and_coefficients_are_in_the_units_of_the_data():
    table = as_table(*sample(LINEAR))
    X, y = table.drop(columns="y").to_numpy(), table["y"].to_numpy()
    path = cse.load(LINEAR).path(data=table, response="y", steps=10)
    assert path.values[0] == pytest.approx(np.abs((X / X.std(axis=0)).T @ (y - y.mean())).max() / len(y))
    peer = linear_model.Lasso(path.values[6], tol=1e-12).fit(X / X.std(axis=0), y)
    predictions = path.coefficients @ X.T + path.intercepts[:, None]
    np.testing.assert_allclose(predictions[6], peer.predict(X / X.std(axis=0)), atol=1e-3)


@pytest.mark.filterwarnings("ignore::cse.errors.FallbackWarning", "ignore::cse.errors.ConvergenceWarning")
@pytest.mark.parametrize(
    "body",
    [
        "generator sum_squares(eta) / 2 + n * lam * sum_squares(theta)\n" + LASSO,
        "generator sum_squares(eta) / 2\n support abs(z[j]) <= n * lam^2",
        "generator sum_squares(eta) / 2\n support norm(z) <= n * lam",
        "generator sum_squares(eta) / 2\n support z[j] <= n * lam",
        "loss sum(abs(y - eta))\n" + LASSO,
    ],
)
def test_any_grid_starts_at_the_last_empty_fit(body):
    (y, X), estimator = sample(LINEAR, n=41, p=6), own(body)
    path = estimator.path(y, X=X, steps=3)
    assert np.abs(path[0].theta).max() < 1e-6
    assert np.abs(estimator.fit(y, X=X, lam=0.98 * path.values[0]).theta).max() > 1e-4


@pytest.mark.filterwarnings("ignore::cse.errors.FallbackWarning", "ignore::cse.errors.ConvergenceWarning")
def test_a_loss_without_a_design_has_a_grid():
    text = """estimator own {
        input y : vector(p)
        param lam >= 0
        loss sum(huber(y - theta, 30))
        support abs(z[j]) <= lam
    }"""
    assert cse.compile(text).path([3.0, -20.0, 1.0], steps=2).values[0] == pytest.approx(20, 1e-3)


def test_ctrl_c_keeps_the_fits_of_earlier_kernel_calls(monkeypatch):
    (y, X), walk, calls = sample(LOGISTIC), newton.walk, count()

    def interrupted(*arguments):
        if next(calls) == 20:
            raise KeyboardInterrupt
        return walk(*arguments)

    monkeypatch.setattr(paths, "ENTRIES_PER_CALL", 1)
    monkeypatch.setattr(newton, "walk", interrupted)
    path = cse.load(LOGISTIC).path(y, X=X)
    assert path.stop_reason == "interrupted" and 0 < len(path) < 100
    assert path.coefficients.shape[0] == len(path.intercepts) == len(path.frame()) == len(path)


def test_an_unpenalised_column_is_fitted_at_the_top_of_the_grid():
    (y, X), weights = sample(LOGISTIC), np.append(0.0, np.ones(11))
    path = cse.load(LOGISTIC).path(y, X=X, weights=weights, steps=50)
    assert np.flatnonzero(path[0].theta).tolist() == [0] and np.count_nonzero(path[1].theta) > 1


def test_values_in_any_order_and_other_parameters():
    (y, X), linear = sample(LINEAR), cse.load(LINEAR)
    for over, fixed in (("lam", {}), ("lam2", {"lam": 0.1})):
        path = pickle.loads(pickle.dumps(linear.path(y, X=X, **{over: [0.1, 0.5, 0.0, 0.1]}, **fixed)))
        alone = [linear.fit(y, X=X, **{over: value}, **fixed).theta for value in (0.1, 0.5, 0.0, 0.1)]
        np.testing.assert_allclose(path.coefficients.toarray(), alone, atol=1e-3)
        np.testing.assert_allclose([fit.theta for fit in path[::-1]], alone[::-1], atol=1e-3)
    for bad, message in (([0.1, -1], "must be >= 0"), ([0.1, np.nan], "finite"), ([0.1, "a"], "number")):
        with pytest.raises(cse.InputError, match=message):
            linear.path(y, X=X, lam=bad)


def test_limits_keep_the_finished_fits(capsys):
    (y, X), logistic = sample(LOGISTIC, n=30, p=60), cse.load(LOGISTIC)
    whole, short = logistic.path(y, X=X), logistic.path(y, X=X, max_edges=7, progress=True)
    assert short.stop_reason == "max_edges" and f"{len(short)}/100" in capsys.readouterr().err
    assert len(short) == short.coefficients.shape[0] == (whole.frame()["nonzeros"] > 7).argmax()
    with pytest.warns(cse.ConvergenceWarning, match="ends after 2 fits"):
        assert logistic.path(y, X=X, lam=[0.2, 0.1, 0]).stop_reason == "no_solution"
    with pytest.raises(cse.LimitError, match="time"):
        logistic.path(y, X=X, time_limit=1e-9)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_cross_validation_agrees_with_lasso_cv(form):
    y, X = sample(LINEAR)
    selection = cse.load(LINEAR).select(y, X=form(X), by="cv", steps=30, tol=1e-11).selection
    peer = linear_model.LassoCV(alphas=selection.values, cv=KFold(5), tol=1e-12).fit(X, y)
    np.testing.assert_allclose(selection.fold_scores, peer.mse_path_, rtol=1e-4)
    assert selection.best == peer.alpha_ and (selection.n, selection.p) == X.shape


def test_cross_validation_stratifies_and_standardises_on_the_training_rows():
    y, X = sample(LOGISTIC, n=83, p=5)
    table, values = as_table(y, X).sort_values("y"), [0.1, 0.03, 0.01]
    X, y = table.drop(columns="y").to_numpy(), table["y"].to_numpy()
    expected = np.empty((3, 5))
    for (row, lam), (column, (train, test)) in product(
        enumerate(values), enumerate(StratifiedKFold().split(X, y))
    ):
        scaled = (X - X[train].mean(axis=0)) / X[train].std(axis=0)
        peer = linear_model.LogisticRegression(
            C=1 / (lam * len(train)), l1_ratio=1, solver="saga", tol=1e-9, max_iter=10_000, random_state=0
        )
        chances = peer.fit(scaled[train], y[train]).predict_proba(scaled[test])
        expected[row, column] = 2 * metrics.log_loss(y[test], chances)
    labelled = table.assign(y=np.where(y, "ill", "healthy"))
    for cv in (5, StratifiedKFold()):
        with warnings.catch_warnings(action="ignore", category=cse.DataWarning):
            fit = cse.load(LOGISTIC).select(
                data=labelled, response="y", by="cv", cv=cv, lam=values, tol=1e-11
            )
        np.testing.assert_allclose(fit.selection.fold_scores, expected, rtol=1e-4)


def test_sorted_classes_of_a_multinomial_response_are_all_in_each_fold():
    y, X = sample(MULTINOMIAL)
    order, estimator = np.argsort(-y.argmax(axis=1), kind="stable"), cse.load(MULTINOMIAL)
    folds = list(StratifiedKFold().split(X, y[order].argmax(axis=1)))
    ours, theirs = (
        estimator.select(y[order], X=X[order], by="cv", cv=cv, steps=10).selection for cv in (5, folds)
    )
    np.testing.assert_array_equal(ours.fold_scores, theirs.fold_scores)


def test_the_held_out_loss_has_the_offsets_and_weights_of_its_rows():
    (y, X), random, poisson = sample(POISSON), np.random.default_rng(2), cse.load(POISSON)
    offset, weights, train, test = (
        random.normal(size=80) / 3,
        random.integers(0, 4, 80),
        np.arange(50),
        np.arange(50, 80),
    )
    arguments = {"X": X, "offset": offset, "sample_weight": weights}
    selection = poisson.select(y, **arguments, by="cv", cv=[(train, test)], steps=8, tol=1e-11).selection
    for lam, score in zip(selection.values, selection.scores):
        fit = poisson.fit(
            y[train], **{name: value[train] for name, value in arguments.items()}, lam=lam, tol=1e-11
        )
        means = np.exp(X[test] @ fit.theta + fit.intercept + offset[test])
        assert score == pytest.approx(
            metrics.mean_poisson_deviance(y[test], means, sample_weight=weights[test]), 1e-5
        )


DEVIANCES = {
    LINEAR: lambda y, mean: len(y) * np.log(np.mean((y - mean) ** 2)),
    LOGISTIC: lambda y, mean: -2 * np.sum(xlogy(y, mean) + xlogy(1 - y, 1 - mean)),
    POISSON: lambda y, mean: 2 * np.sum(xlogy(y, y / mean) - y + mean),
    MULTINOMIAL: lambda y, mean: -2 * np.sum(xlogy(y, mean)),
}


@pytest.mark.filterwarnings("ignore:.*has no nonzeros")
@pytest.mark.parametrize("name", DEVIANCES)
def test_ebic_scores_a_grid_of_separate_fits(name):
    (y, X), estimator = sample(name), cse.load(name)
    best = estimator.select(y, X=X, steps=15, ebic_gamma=0.3, tol=1e-11)
    fits = [estimator.fit(y, X=X, lam=lam, tol=1e-11) for lam in best.selection.values]
    cost = np.log(len(y)) + 0.6 * np.log(best.theta.size)
    scores = [DEVIANCES[name](y, fit.predict(X)) + cost * np.count_nonzero(fit.theta) for fit in fits]
    np.testing.assert_allclose(best.selection.scores, scores, atol=1e-2)
    np.testing.assert_allclose(best.theta, fits[np.argmin(scores)].theta, atol=1e-4)


def test_ebic_on_wide_data_does_not_interpolate():
    (y, X), linear = sample(LINEAR, n=60, p=300), cse.load(LINEAR)
    y = y + X[:, :3] @ [1.0, -1.0, 1.0]
    for gamma in (0, 0.5):
        fit = linear.select(y, X=X, ebic_gamma=gamma, lam=np.geomspace(3, 1e-5, 100))
        assert fit.theta[:3].all() and np.count_nonzero(fit.theta) < 20 and fit.selection.settled
    with pytest.warns(cse.DataWarning, match="cannot judge denser fits"):
        assert not linear.select(y, X=X, lam=[1e-3, 1e-4]).selection.settled


@pytest.mark.parametrize(
    ("name", "loss"),
    [(LINEAR, "sum_squares(y - eta) / (2 * n)"), (LOGISTIC, "sum(log(1 + exp(eta[i])) - y[i] * eta[i]) / n")],
)
@pytest.mark.parametrize("by", ["ebic", "cv"])
def test_a_mean_loss_scores_as_the_total_does(name, loss, by):
    y, X = sample(name)
    mean, total = (
        each.select(y, X=X, by=by, steps=12, tol=1e-11).selection
        for each in (own(f"loss {loss}\n support abs(z[j]) <= lam"), cse.load(name))
    )
    np.testing.assert_allclose(mean.values, total.values)
    np.testing.assert_allclose(mean.scores, total.scores, rtol=1e-4)


@pytest.mark.parametrize("by", ["ebic", "cv"])
def test_whole_weights_score_as_repeated_rows(by):
    (y, X), counts = sample(LINEAR), np.random.default_rng(3).integers(0, 4, 80)
    rows = np.repeat(np.arange(80), counts)

    def selection(rows, **weights):
        folds = {"cv": [(np.flatnonzero(rows < 50), np.flatnonzero(rows >= 50))]} if by == "cv" else {}
        table = as_table(y[rows], X[rows])
        return (
            cse.load(LINEAR)
            .select(data=table, response="y", by=by, steps=10, tol=1e-11, **folds, **weights)
            .selection
        )

    np.testing.assert_allclose(
        selection(np.arange(80), sample_weight=counts).scores, selection(rows).scores, rtol=1e-4
    )


def test_ebic_of_a_pseudolikelihood_counts_a_coupling_once_and_finds_a_chain():
    rows, truth = spins(2000)
    fit = cse.load("ising_pseudolikelihood").select(data=rows)
    found = np.triu(fit.couplings) != 0
    assert found[truth != 0].all() and found.sum() <= 10
    loss = np.logaddexp(0, -2 * rows * (rows @ fit.couplings + fit.fields)).sum()
    assert fit.selection.scores.min() == pytest.approx(loss + found.sum() * np.log(2000 * 8**2))


@pytest.mark.filterwarnings("ignore::cse.errors.FallbackWarning", "ignore::cse.errors.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
def test_the_fallback_scores_a_loss_that_is_not_smooth():
    (y, X), median = sample(LINEAR, n=45, p=5), own("loss sum(abs(y - eta)) / 2\n" + LASSO)
    weights, values, train, test = 1.0 + np.arange(45) % 3, [0.15, 0.05], np.arange(31), np.arange(31, 45)

    def error(lam, train, test):
        peer = linear_model.QuantileRegressor(alpha=lam).fit(X[train], y[train], weights[train])
        return np.average(np.abs(y - peer.predict(X))[test], weights=weights[test]), np.count_nonzero(
            peer.coef_
        )

    arguments = {"X": X, "lam": values, "sample_weight": weights}
    scores = median.select(y, **arguments, by="cv", cv=[(train, test)]).selection.scores
    np.testing.assert_allclose(
        scores / scores[0],
        [error(lam, train, test)[0] / error(0.15, train, test)[0] for lam in values],
        rtol=1e-4,
    )
    errors, counts = np.array([error(lam, slice(None), slice(None)) for lam in values]).T
    expected = 2 * 90 * np.log(errors) + counts * np.log(90 * 5)
    np.testing.assert_allclose(
        np.diff(median.select(y, **arguments).selection.scores), np.diff(expected), atol=1e-2
    )


@pytest.mark.filterwarnings("ignore::cse.errors.FallbackWarning", "ignore::cse.errors.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
def test_fused_coefficients_count_once():
    random = np.random.default_rng(0)
    X = random.normal(size=(60, 6))
    y = X @ np.repeat([2.0, -1.0], 3) + random.normal(size=60)
    fused = own("generator sum_squares(eta) / 2\n support dual(n * lam * sum(abs(theta[j+1] - theta[j])))")
    fit = fused.select(y, X=X, lam=[0.5])
    assert len(np.unique(fit.theta.round(5))) == 2
    assert fit.selection.scores[0] == pytest.approx(DEVIANCES[LINEAR](y, fit.predict(X)) + 2 * np.log(60 * 6))


def test_stars_counts_the_coefficients_of_each_subsample():
    (y, X), linear = sample(LINEAR), cse.load(LINEAR)
    subsamples = [np.delete(np.arange(80), np.s_[k::4]) for k in range(4)]
    selection = linear.select(y, X=X, by="stars", subsamples=subsamples, lam=[2, 0.3, 0.2, 0.05]).selection
    for lam, score in zip(selection.values, selection.scores):
        shares = np.mean([linear.fit(y[rows], X=X[rows], lam=lam).theta != 0 for rows in subsamples], axis=0)
        assert score == pytest.approx(np.mean(4 * shares * (1 - shares)))


@pytest.mark.parametrize("by", [None, "ebic"])
def test_the_bootstrap_refits_rows_and_reports_in_the_units_of_the_data(by):
    table, linear = as_table(*sample(LINEAR)), cse.load(LINEAR)
    options = {"response": "y", "tol": 1e-13} | ({"by": by, "steps": 10} if by else {"lam": 0.1})
    result = linear.bootstrap(data=table, resamples=12, confidence=0.8, drop=[0.2], **options)
    tables = (table.iloc[np.sort(random_stream(0, 1, k).choice(80, 80))] for k in range(12))
    refits = np.array(
        [(linear.select if by else linear.fit)(data=each, **options).coefficients for each in tables]
    )
    edges = result.edges().set_index("variable").reindex(table.columns[:-1], fill_value=0)
    np.testing.assert_allclose(edges["weight"], result.fit.coefficients)
    np.testing.assert_allclose(
        edges[["lower", "upper"]].T, np.quantile(refits, [0.1, 0.9], axis=0), rtol=1e-4
    )
    np.testing.assert_allclose(edges["frequency"], np.mean(refits != 0, axis=0))
    assert list(result.stability) == ["weight"] and result.plot().get_yticklabels()


def test_separable_resamples_are_left_out():
    x, y = np.arange(12.0)[:, None], np.array([0, 0, 0, 0, 0, 1, 0, 1, 1, 1, 1, 1.0])
    with pytest.warns(cse.ConvergenceWarning, match="resamples failed"):
        result = cse.load(LOGISTIC).bootstrap(y, X=x, lam=0, resamples=20)
    overlapping = [k for k in range(20) if {5, 6} <= set(random_stream(0, 1, k).choice(12, 12))]
    assert sorted(set(range(20)) - set(result.failures)) == overlapping


def test_the_bootstrap_of_a_network_lists_pairs():
    result = cse.load("ising_pseudolikelihood").bootstrap(
        data=spins(400)[0], by="ebic", reselect=False, resamples=5
    )
    edges = result.edges()
    assert (edges["source"] < edges["target"]).all()
    np.testing.assert_array_equal(edges["weight"], result.fit.couplings[edges["source"], edges["target"]])


@pytest.mark.parametrize(
    "pool", [ThreadPoolExecutor, lambda count: ProcessPoolExecutor(count, get_context("spawn"))]
)
def test_executors_change_nothing(pool):
    arguments, logistic = {"data": as_table(*sample(LOGISTIC)), "response": "y"}, cse.load(LOGISTIC)

    def results(executor):
        selection = logistic.select(**arguments, by="cv", steps=10, executor=executor).selection
        return selection.fold_scores, logistic.bootstrap(
            **arguments, lam=0.05, resamples=6, executor=executor
        ).edges()

    with pool(2) as executor:
        (scores, edges), expected = results(executor), results(None)
    np.testing.assert_allclose(scores, expected[0])
    pd.testing.assert_frame_equal(edges, expected[1])


@pytest.mark.parametrize(
    ("command", "written"),
    [
        ("path --steps 5", "coefficients"),
        ("select --by cv", "selection"),
        ("bootstrap --set lam=0.1 --resamples 5", "intervals"),
    ],
)
@pytest.mark.parametrize("name", [LINEAR, MULTINOMIAL])
def test_the_commands(tmp_path, command, written, name):
    y, X = sample(name)
    as_table(y if y.ndim == 1 else np.array(list("abc"))[y.argmax(axis=1)], X).to_csv(
        tmp_path / "rows.csv", index=False
    )
    places = ["--data", tmp_path / "rows.csv", "--out", tmp_path / "out", "--plot", tmp_path / "plot.png"]
    result = CliRunner().invoke(
        main, [*command.split(), name, "--response", "y", "--json", *map(str, places)]
    )
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["status"] == "optimal"
    assert len(pd.read_csv(tmp_path / "out" / f"{written}.csv")) > 2 and (tmp_path / "plot.png").exists()


MIXED = "n * lam * (1 - mix) * sum_squares(theta) / 2"


@pytest.mark.parametrize(
    ("name", "loss"), [(LINEAR, "sum_squares(y - eta) / 2"), (LOGISTIC, "sum(log(1 + exp(eta)) - y * eta)")]
)
def test_a_level_that_is_also_the_ridge_has_its_path_in_one_call(name, loss, monkeypatch):
    estimator = own(
        f"param mix >= 0 <= 1 param w : vector(p) >= 0 loss {loss} + {MIXED}\n"
        "support abs(z[j]) <= n * lam * mix * w[j]"
    )
    (y, X), values = sample(name), [*np.geomspace(1, 0.003, 12), 0]
    given = {"X": X, "mix": 0.4, "w": np.arange(12) % 3}
    singles = [estimator.fit(y, lam=lam, tol=1e-12, **given) for lam in values]
    solved, solve = [], Sweep.solve
    monkeypatch.setattr(Sweep, "solve", lambda sweep, value: solved.append(value) or solve(sweep, value))
    for fit, single in zip(estimator.path(y, lam=values, tol=1e-12, **given), singles, strict=True):
        np.testing.assert_allclose(fit.theta, single.theta, atol=1e-4)
        np.testing.assert_allclose([fit.objective, *fit.z], [single.objective, *single.z], atol=1e-3)
    assert solved == [0]
    assert estimator.select(y, by="cv", **given).status == "optimal"


@pytest.mark.parametrize(
    "terms",
    [
        "lam^2 * sum_squares(theta)",
        "lam * sum(theta)",
        "lam * sum_squares(eta)",
        "lam",
        "(1 - mix) * lam * sum(y)",
    ],
)
def test_a_level_elsewhere_in_the_generator_is_no_ridge(terms):
    program = own(f"param mix >= 0 <= 1 loss sum_squares(y - eta) + {MIXED} + {terms}\n{LASSO}").program
    assert not program.levels["lam"].only_in_ridge
