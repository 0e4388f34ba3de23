"""Paths, selection, resampling and clustering on the inputs that trouble other packages."""

import signal
import threading
import warnings
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import combinations

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy.spatial import KDTree
from sklearn import covariance

import cse
from cse.clusters import nearest
from cse.runtime.solvers.clustering import kernels
from cse.sklearn import GraphicalLassoCV
from cse.tuning.replicates import BootstrapPlan
from cse.tuning.resampling import random_stream

pytestmark = pytest.mark.filterwarnings(
    "ignore:the solution has rank", "ignore:.*has no edges", "ignore:.*a spike"
)

NOISE = np.random.default_rng(0).normal(size=(100, 7))
X = NOISE[:, 1:] + 0.7 * NOISE[:, :-1]
POINTS = NOISE[:18, :2] + np.repeat([[0, 0], [5, 0], [0, 6]], 6, axis=0)
GROUPS = [0, 0, 1, 1, 1, 2]
CLUSTERINGS = ["convex_clustering", "convex_clustering_l1"]
# For each estimator of samples: the data, and the parameters that stay fixed.
OF_SAMPLES = {
    "graphical_lasso": (X, {}),
    "mtp2": (X, {}),
    "ising": (np.sign(X), {}),
    "ising_logdet": (np.sign(X), {}),
    "sparse_correlation": (X, {}),
    "sparse_covariance": (X, {"eps": 0.1}),
    "sparse_pca": (X, {"k": 2}),
    "joint_graphical_lasso": (X, {"lam2": 0.05, "classes": np.arange(100) % 2}),
    "fused_graphical_lasso": (X, {"lam2": 0.05, "classes": np.arange(100) % 2}),
}
OF_INPUTS = {
    "lasso": (X[0], {}),
    "group_lasso": (X[0], {"groups": GROUPS}),
    "sparse_group_lasso": (X[0], {"groups": GROUPS, "lam2": 0.0}),
    "low_rank": (X[:8], {}),
    "sparse_svd": (X[:8], {"k": 2}),
    **dict.fromkeys(CLUSTERINGS, (POINTS, {})),
}
GLASSO = cse.load("graphical_lasso")


def with_rare_value(data):
    """The last column is constant without the first two rows."""
    return np.column_stack([data, np.where(np.isin(np.arange(100), [0, 1]), 1, -1)])


@pytest.mark.parametrize("name", OF_SAMPLES | OF_INPUTS)
def test_a_shuffled_path_with_repeats_equals_cold_fits(name):
    estimator, (data, fixed) = cse.load(name), (OF_SAMPLES | OF_INPUTS)[name]
    arguments = {"data" if name in OF_SAMPLES else "x": data, "tol": 1e-10, **fixed}
    over, values = next(iter(estimator.program.levels)), [0.2, 3.0, 0.05, 0.2, 0.4, 0.05]
    path = estimator.path(**arguments, **{over: values})
    assert path.values.tolist() == values
    for value, fit in zip(values, path):
        cold = estimator.fit(**arguments, **{over: value})
        assert fit.objective == pytest.approx(cold.objective, rel=1e-8, abs=1e-8)
        np.testing.assert_allclose(fit.theta, cold.theta, atol=1e-3)


@pytest.mark.parametrize("factor", [1e-10, 1e10])
@pytest.mark.parametrize("name", ["graphical_lasso", "mtp2", "sparse_pca", *OF_INPUTS])
def test_an_automatic_path_follows_the_units(name, factor):
    estimator, (x, fixed) = cse.load(name), OF_INPUTS.get(name) or (np.cov(X.T), OF_SAMPLES[name][1])
    plain, scaled = (estimator.path(c * x, steps=6, **fixed) for c in (1, factor))
    np.testing.assert_allclose(scaled.values, factor * plain.values, rtol=1e-3)
    for one, other in zip(plain[1:], scaled[1:]):
        np.testing.assert_allclose(*(f.theta / np.abs(f.theta).max() for f in (one, other)), atol=5e-3)


@pytest.mark.filterwarnings("ignore:.*end of the grid", "ignore:.*two values")
@pytest.mark.parametrize("route", ["bootstrap", "cv", "stars"])
@pytest.mark.parametrize("name", OF_SAMPLES)
def test_a_constant_column_in_a_resample_is_isolated_and_counted(name, route):
    estimator, (data, fixed) = cse.load(name), OF_SAMPLES[name]
    arguments = {"data": with_rare_value(data), **fixed}
    with pytest.warns(cse.DataWarning, match="constant column was isolated"):
        if route == "bootstrap":
            result = estimator.bootstrap(lam=0.2, resamples=20, **arguments)
        else:
            options = {"subsamples": [range(2, 40), range(40), range(45)]} if route == "stars" else {}
            result = estimator.select(by=route, lam=[0.9, 0.3], **options, **arguments).selection
    assert not result.failures
    if route == "bootstrap":
        assert result.resamples == 20 and result.isolated > 0
    else:
        assert result.isolated == 1 and np.isfinite(result.scores).all()


def test_a_constant_column_in_a_fold_of_the_scikit_learn_class():
    with pytest.warns(cse.DataWarning, match="isolated in 1 of 5 folds"):
        model = GraphicalLassoCV().fit(0.1 * with_rare_value(X))
    assert np.isfinite(model.cv_results_["mean_test_score"][:-1]).all()


def test_a_grid_of_one_alpha_is_where_scikit_learn_starts():
    expected = 0.01 * np.abs(np.triu(covariance.empirical_covariance(X), 1)).max()
    assert GraphicalLassoCV(alphas=1, n_refinements=1).fit(X).alpha_ == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:.*end of the grid")
@pytest.mark.parametrize("name", ["graphical_lasso", "mtp2", "joint_graphical_lasso"])
def test_ebic_needs_n_and_doubts_one_equal_to_p(name):
    x, fixed, n = np.corrcoef(X.T), {}, 6
    if name.startswith("joint"):
        x, fixed, n = np.stack([x, x]), {"lam2": 0.1}, [6, 6]
    with pytest.raises(cse.InputError, match="p = 6 variables: pass n="):
        cse.load(name).select(x, steps=5, **fixed)
    with pytest.warns(cse.DataWarning, match="n = 6 equals p = 6"):
        assert "p=6" in repr(cse.load(name).select(x, n=n, steps=5, **fixed).selection)


@pytest.mark.parametrize("by", ["ebic", "cv"])
@pytest.mark.parametrize("name", ["graphical_lasso", "mtp2"])
@pytest.mark.parametrize(
    "lam",
    [[0.5, 0.4], [5, 4, 3], np.geomspace(1e-3, 1e-12, 10), np.geomspace(1e-7, 1e-13, 13)],
    ids=["falling", "empty", "flattening", "flat"],
)
def test_a_best_value_at_the_end_of_a_given_grid_warns(name, by, lam):
    with pytest.warns(cse.DataWarning, match="end of the grid"):
        selection = cse.load(name).select(data=X, by=by, lam=lam).selection
    assert (selection.settled, selection.stop_reason) == (False, "end_of_grid")


def test_an_automatic_grid_extends_past_a_best_last_value():
    precision = np.eye(4) + 0.45 * (np.eye(4, k=1) + np.eye(4, k=-1))
    with pytest.warns(cse.DataWarning, match="end of the grid"):
        selection = GLASSO.select(np.linalg.inv(precision), n=1e7, steps=20).selection
    assert selection.best < 1e-3 * selection.values[0]


@pytest.mark.parametrize("by", ["ebic", "cv", "stars"])
def test_a_limit_spares_the_dense_end_of_a_grid(by):
    noise = np.random.default_rng(1).normal(size=(60, 521))
    data, grid = noise[:, 1:] + noise[:, :-1], [*np.linspace(0.9, 0.2, 15), 1e-9]
    options = {"cv": {"cv": 2}, "stars": {"subsamples": 3, "stars_scale": "edges"}}.get(by, {})
    with warnings.catch_warnings(action="ignore"):
        selection = GLASSO.select(data=data, by=by, lam=grid[::-1], max_edges=5000, **options).selection
    expected = ("crossed", True) if by == "stars" else ("max_edges", False)
    assert (selection.stop_reason, selection.settled) == expected
    assert selection.values.min() >= 0.2 and (np.diff(selection.values) < 0).all()
    path = GLASSO.path(data=data, lam=grid[::-1], max_edges=600)
    assert path.stop_reason == "max_edges" and 0 < path.frame()["edges"].max() <= 600


@pytest.mark.filterwarnings("ignore:.*end of the grid", "ignore:Each pair")
@pytest.mark.parametrize("by", ["cv", "stars"])
def test_one_failed_draw_is_left_out_and_explained(by):
    data = np.column_stack([X, np.where(np.arange(100) < 10, NOISE[:, 0], np.nan)])
    rows = [np.arange(60), np.arange(20, 90), np.arange(80), np.arange(2, 70)]
    draws = rows if by == "stars" else [(each, np.arange(100)) for each in rows]

    def select(draws):
        options = {"subsamples" if by == "stars" else "cv": draws}
        return GLASSO.select(data=data, missing="pairwise", by=by, lam=[1, 0.6, 0.5], **options).selection

    with pytest.warns(cse.ConvergenceWarning, match="1 of 4 draws of rows failed"):
        selection = select(draws)
    assert list(selection.failures) == [1]
    np.testing.assert_allclose(selection.scores, select(draws[:1] + draws[2:]).scores)


@pytest.mark.filterwarnings("ignore:.*end of the grid")
@pytest.mark.parametrize("options", [{"lam": 0.2}, {"by": "ebic", "steps": 5}], ids=["fixed", "reselected"])
def test_one_failed_resample_is_left_out_and_explained(options, monkeypatch):
    replicate = BootstrapPlan.replicate

    def failing(plan, number):
        if number == 7:
            raise np.linalg.LinAlgError("no convergence")
        return replicate(plan, number)

    monkeypatch.setattr(BootstrapPlan, "replicate", failing)
    with pytest.warns(cse.ConvergenceWarning, match="1 of 130 resamples failed.*no convergence"):
        result = GLASSO.bootstrap(data=X, resamples=130, **options)
    assert (result.resamples, result.failures) == (129, {7: "no convergence"})


def together(labels):
    return labels[:, None] == labels


SQUARE = np.array([[0, 0], [0, 1], [1, 0], [1, 1.0]])
AWKWARD = {
    "duplicates": (np.repeat(POINTS[::2], [1, 3, 1, 2, 1, 1, 12, 1, 2], axis=0), {}),
    "disconnected": (np.vstack([POINTS[:6], POINTS[:6] + 50]), {"k": 2, "connect": False}),
    "simultaneous": (np.vstack([SQUARE, SQUARE + np.array([8, 0])]), {"k": 2}),
}


@pytest.mark.parametrize("case", AWKWARD)
@pytest.mark.parametrize("name", CLUSTERINGS)
def test_awkward_clusterings_are_right_in_any_row_order(name, case):
    estimator, (x, graph), gammas = cse.load(name), AWKWARD[case], [0.01, 0.3, 2, 100]
    order = np.random.default_rng(2).permutation(len(x))
    plain, shuffled = (
        estimator.path(rows, w=cse.neighbours(rows, **graph), gamma=gammas, tol=1e-10)
        for rows in (x, x[order])
    )
    w = cse.neighbours(x, **graph).toarray()
    heads, tails = np.nonzero(np.triu(w))
    theta = cp.Variable(x.shape)
    penalty = w[heads, tails] @ cp.norm(theta[heads] - theta[tails], 1 if name.endswith("l1") else 2, axis=1)
    for gamma, one, other in zip(gammas, plain, shuffled):
        cp.Problem(cp.Minimize(cp.sum_squares(x - theta) / 2 + gamma * penalty)).solve("CLARABEL")
        np.testing.assert_allclose(one.theta, theta.value, atol=2e-3)
        assert (together(one.labels[order]) == together(other.labels)).all()
        assert together(one.labels)[(x[:, None] == x).all(axis=2)].all()
    if case != "duplicates":
        with pytest.raises(cse.InputError, match="never occurs"):
            plain.cut(1 if case == "disconnected" else 7)


@pytest.mark.parametrize("name", CLUSTERINGS)
@pytest.mark.parametrize(
    "x", [POINTS[:1], POINTS[:1, :1], POINTS[:2], POINTS[:, :1], np.ones((5, 2))], ids=np.shape
)
def test_tiny_clusterings(name, x):
    estimator = cse.load(name)
    np.testing.assert_allclose(estimator.fit(x, gamma=0).theta, x, atol=1e-12)
    path = estimator.path(x, steps=5)
    np.testing.assert_allclose(path[-1].theta, np.broadcast_to(x.mean(axis=0), x.shape), atol=1e-9)
    assert path.n_clusters[0] == len(np.unique(x, axis=0)) and len(path.linkage) == len(x) - 1


@pytest.mark.parametrize("by", ["ebic", "cv"])
def test_one_variable_has_a_path_and_a_choice(by):
    assert all(
        fit.precision == pytest.approx(1 / X[:, 0].var()) for fit in GLASSO.path(data=X[:, :1], steps=3)
    )
    with warnings.catch_warnings(action="error"):
        assert GLASSO.select(data=X[:, :1], by=by, steps=3).selection.settled


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("name", OF_INPUTS)
def test_a_path_refuses_what_is_not_a_number(name, bad):
    estimator, (x, fixed) = cse.load(name), OF_INPUTS[name]
    over, spoilt = next(iter(estimator.program.levels)), x.copy()
    spoilt[3] = bad
    with pytest.raises(cse.InputError, match=r"3|missing"):
        estimator.path(spoilt, **fixed)
    with pytest.raises(cse.InputError, match=over):
        estimator.path(x, **fixed, **{over: [0.1, bad]})


def test_held_out_entries_are_scored_by_the_fit_without_them():
    x = np.outer(NOISE[:12, 0], NOISE[:7, 1]) * 3 + NOISE[20:32]
    selection = cse.load("low_rank").select(x, by="cv", cv=3, seed=4, lam=[9, 2, 0.3]).selection
    theta = cp.Variable(x.shape)
    for fold, held in enumerate(np.array_split(random_stream(4).permutation(x.size), 3)):
        seen = ~np.isin(np.arange(x.size), held).reshape(x.shape)
        loss = cp.sum_squares(cp.multiply(seen, x - theta)) / 2
        cp.Problem(cp.Minimize(loss + 2 * cp.normNuc(theta))).solve("CLARABEL")
        assert selection.fold_scores[1, fold] == pytest.approx(
            np.mean((x - theta.value)[~seen] ** 2), rel=0.01
        )


@pytest.mark.filterwarnings("ignore:.*end of the grid")
@pytest.mark.parametrize(("name", "by"), [("low_rank", "cv"), ("graphical_lasso", "stars")])
def test_the_seed_and_not_the_executor_decides_the_draws(name, by):
    def scores(**options):
        return cse.load(name).select(data=X, by=by, lam=[0.5, 0.3], **options).selection.scores.tolist()

    with ThreadPoolExecutor(2) as executor:
        assert scores(seed=1, executor=executor) == scores(seed=1) != scores(seed=2)


@pytest.mark.parametrize("factor", [1, 1e-10])
def test_cross_validation_finds_a_planted_bicluster(factor):
    x = np.random.default_rng(3).normal(size=(30, 20))
    x[:8, :6] += 3
    fit = cse.load("sparse_svd").select(factor * x, k=1, by="cv", cv=3, steps=10)
    used = np.abs(fit.theta).sum(axis=1) > 0
    assert fit.selection.settled and used[:8].all() and used[8:].sum() < 11


@pytest.mark.parametrize(("name", "advice"), [("low_rank", 'by="cv"'), ("convex_clustering", 'by="gap"')])
def test_a_refusal_to_resample_rows_says_what_to_do(name, advice):
    estimator = cse.load(name)
    for by in ("ebic", "stars"):
        with pytest.raises(cse.InputError, match=advice):
            estimator.select(POINTS, by=by)
    with pytest.raises(cse.InputError, match=advice):
        estimator.bootstrap(POINTS, **{next(iter(estimator.program.levels)): 1})


def test_names_in_the_centroid_plot_do_not_overlap():
    table = pd.DataFrame(np.repeat(POINTS[::3], 6, axis=0) + 0.05 * NOISE[:36, :2]).rename("speech {}".format)
    ax = cse.load("convex_clustering").path(table, steps=5).plot(Figure(layout="constrained").subplots())
    ax.figure.draw_without_rendering()
    boxes = [Text.get_window_extent(text) for text in ax.texts]
    assert len(boxes) == 36 and not any(one.overlaps(other) for one, other in combinations(boxes, 2))


@pytest.fixture
def ctrl_c():
    """Sends SIGINT to the main thread."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_keeps_every_resample_that_any_thread_has_finished(ctrl_c, monkeypatch):
    replicate, result_of = BootstrapPlan.replicate, Future.result
    all_there = threading.Barrier(3, timeout=60)

    def stuck_at_the_fourth_of_a_batch(plan, number):
        if number in (3, 28):
            all_there.wait()
            while not plan.resampler.job.is_over:
                threading.Event().wait(0.001)
        return replicate(plan, number)

    def first_wait(future):
        monkeypatch.setattr(Future, "result", result_of)
        all_there.wait()
        ctrl_c()
        return result_of(future)

    def start(executor, *arguments):
        if arguments[0].__qualname__ == "ResamplingPlan.run" and arguments[2][0] == 0:
            monkeypatch.setattr(Future, "result", first_wait)
        return submit(executor, *arguments)

    submit = ThreadPoolExecutor.submit
    monkeypatch.setattr(BootstrapPlan, "replicate", stuck_at_the_fourth_of_a_batch)
    monkeypatch.setattr(ThreadPoolExecutor, "submit", start)
    with ThreadPoolExecutor(2) as executor:
        result = GLASSO.bootstrap(data=X, lam=0.2, resamples=1600, executor=executor)
    assert (result.resamples, result.stop_reason, result.failures) == (6, "interrupted", {})


def test_ctrl_c_inside_a_kernel_is_an_interrupt(monkeypatch):
    estimator, bundle, calls = cse.load("convex_clustering"), kernels.bundle, []

    def interrupted_as_numba_reports_it(*arguments):
        if len(calls) == 2:
            inner = SystemError("_numba_unpickle returned a result with an exception set")
            inner.__cause__ = KeyboardInterrupt()
            raise SystemError("bundle returned a result with an exception set") from inner
        return bundle(*arguments)

    run = type(estimator.program).run
    monkeypatch.setattr(
        type(estimator.program), "run", lambda *arguments: (run(*arguments), calls.append(1))[0]
    )
    monkeypatch.setattr(kernels, "bundle", interrupted_as_numba_reports_it)
    path = estimator.path(POINTS, gamma=[0.1, 0.2, 0.3])
    assert (len(path), path.stop_reason) == (2, "interrupted")
    with pytest.raises(KeyboardInterrupt):
        estimator.fit(POINTS, gamma=0.3)


def test_a_slow_neighbour_search_comes_up_for_ctrl_c_and_time_limit(monkeypatch):
    expected, asked = cse.neighbours(X), []

    class Watched(KDTree):
        def query(self, points, *arguments):
            asked.append(len(points))
            return super().query(points, *arguments)

    monkeypatch.setattr(nearest, "KDTree", Watched)
    monkeypatch.setattr(nearest, "QUERY_SECONDS", 0)
    assert (cse.neighbours(X) != expected).nnz == 0 and max(asked) <= 16
    monkeypatch.setattr(nearest, "GRACE_SECONDS", -1)
    with pytest.raises(cse.LimitError, match="search for neighbours"):
        cse.load("convex_clustering").fit(X, gamma=1, time_limit=1e-9)


def test_time_limit_stops_inside_one_clustering():
    x = np.random.default_rng(5).normal(size=(3000, 2))
    with pytest.warns(cse.ConvergenceWarning, match="time_limit"):
        fit = cse.load("convex_clustering").fit(x, gamma=1, time_limit=1e-9)
    assert fit.status == "time_limit" and fit.iterations == 1 and np.isfinite(fit.gap)
