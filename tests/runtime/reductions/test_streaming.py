"""Fits, trees, paths and selection from wide samples, which never form x, against the dense matrix."""

import pickle
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from click.testing import CliRunner
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

import cse
from cse import samples
from cse.cli import main
from cse.runtime.core import memory
from cse.runtime.inputs.gram import Gram
from cse.runtime.reductions import scan, streaming
from cse.tuning import sweep


def grouped(seed, n, p, size=5):
    random = np.random.default_rng(seed)
    return random.standard_normal((n, p)) + 1.5 * random.standard_normal((n, p // size)).repeat(size, axis=1)


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(samples, "STREAMED_SIZE", 10)
    monkeypatch.setattr(streaming, "TILE_ROWS", 16)
    monkeypatch.setattr(streaming, "TILE_COLUMNS", 48)
    monkeypatch.setattr(scan, "TILE_ENTRIES", (300, 300))
    monkeypatch.setattr(scan, "SEARCHED_ENTRIES", 100)


def assert_same(streamed, dense):
    assert isinstance(streamed.reduction.source, Gram) and streamed.labels.max() > 1
    assert np.array_equal(streamed.labels, dense.labels)
    assert streamed.objective == pytest.approx(dense.objective, rel=1e-7)
    assert streamed.z == pytest.approx(dense.z, abs=1e-3)


@pytest.mark.parametrize(
    "statistic", ["correlation", "covariance", "second_moment", "spearman", "normal_scores"]
)
@pytest.mark.parametrize("name", ["graphical_lasso", "mtp2"])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_routes_agree(small_tiles, statistic, name, weighted):
    data, estimator = grouped(0, 30, 150), cse.load(name)
    x, noise = cse.statistic(data, statistic), np.random.default_rng(1).random((150, 150))
    params = {"lam": 0.65 * x.diagonal().mean(), "weights": 0.8 + 0.2 * (noise + noise.T) if weighted else 1}
    assert_same(estimator.fit(data=data, statistic=statistic, **params), estimator.fit(x, **params))


def test_weighted_stacks_agree(small_tiles):
    tables, joint = [grouped(seed, 30, 100) for seed in (2, 3)], cse.load("joint_graphical_lasso")
    for lam2 in (0, 0.2):
        params = {"lam": 0.9, "lam2": lam2, "class_weights": [1, 1.5]}
        fit = joint.fit(data=tables, **params)
        assert_same(fit, joint.fit([cse.statistic(table) for table in tables], **params))
    assert pickle.loads(pickle.dumps(fit)).objective == fit.objective


@pytest.mark.parametrize("unit", [1e-25, 1, 1e25])
def test_links_closer_to_lam_than_single_precision_are_decided_exactly(small_tiles, unit):
    data, glasso = unit * grouped(4, 30, 100), cse.load("graphical_lasso")
    x = cse.statistic(data, "covariance")
    for knot in glasso.tree(x).knots[::9]:
        for lam in (knot * (1 - 1e-11), knot * (1 + 1e-11)):
            streamed = glasso.reduce(data=data, statistic="covariance", lam=lam)
            assert np.array_equal(streamed.labels, glasso.reduce(x, lam=lam).labels)


def test_a_wide_fit_holds_no_square_matrix():
    data, glasso = grouped(5, 60, 8000), cse.load("graphical_lasso")
    glasso.fit(data=data[:, :2500], lam=0.6)
    tracemalloc.start()
    fit = glasso.fit(data=data, lam=0.6)
    edges, peak = fit.edges(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.status == "optimal" and len(edges) > 5000
    assert peak < 0.15 * 8 * 8000**2


def test_huge_sparse_outputs_are_written_as_their_nonzeros(small_tiles, monkeypatch, tmp_path):
    monkeypatch.setattr("cse.fit.DENSE_ENTRIES", 1000)
    table = pd.DataFrame(grouped(0, 60, 100)).add_prefix("v")
    table.to_csv(tmp_path / "wide.csv", index=False)
    options = ["--data", str(tmp_path / "wide.csv"), "--set", "lam=0.6", "--out", str(tmp_path)]
    assert CliRunner().invoke(main, ["fit", "graphical_lasso", *options]).exit_code == 0
    fit = cse.load("graphical_lasso").fit(data=table, lam=0.6)
    for name in fit.outputs:
        listed = pd.read_csv(tmp_path / f"{name}_nonzeros.csv")
        matrix = listed.pivot(index="source", columns="target", values="value")
        matrix = matrix.reindex(index=table.columns, columns=table.columns).fillna(0)
        np.testing.assert_allclose(matrix, fit.frame(name), atol=1e-6)
        assert not (tmp_path / f"{name}.csv").exists()


def program(support, params="", space="symmetric(p)"):
    return cse.compile(
        f"estimator e {{ input x : {space} from correlation param lam >= 0 {params} "
        f"generator sum_squares(theta) / 2 symmetry switching support {support} }}"
    )


def fibre_norms(theta, radius):
    return radius * np.linalg.norm(theta, axis=0).sum()


def onto_fibre_balls(z, radius):
    return z * np.minimum(1, radius / np.maximum(np.linalg.norm(z, axis=0), 1e-300))


def case(name, p, n=30):
    """An estimator for each kind of rule, and its arguments."""
    random, data = np.random.default_rng(7), grouped(6, n, p)
    tables = [data, grouped(8, n, p)]
    if name == "weights":
        noise = random.random((p, p))
        return cse.load("graphical_lasso"), {"data": data, "weights": 0.8 + 0.2 * (noise + noise.T)}
    if name == "node weights":
        support = "abs(z[i,j]) <= lam * w[i] * w[j] for i != j, abs(z[i,i]) <= lam * w[i] / 9"
        return program(support, "param w : vector(p) > 0"), {"data": data, "w": random.uniform(0.9, 1.1, p)}
    if name == "tied":
        support = "norm(z[g,h]) <= 3 * lam for g in groups and h in groups"
        groups = np.arange(p) // 5 * 2 + (random.random(p) < 0.4)
        return program(support, "param groups : partition(p, m)"), {"data": data, "groups": groups}
    if name == "curved":
        return program("-2 * lam <= z[i,j] <= lam^2"), {"data": data}
    if name == "stack":
        return program("abs(z[c,i,j]) <= lam", space="stack(m, symmetric(p))"), {"data": tables}
    if name in ("joint_graphical_lasso", "fused_graphical_lasso"):
        return cse.load(name), {"data": tables, "lam2": 0.05, "class_weights": [1, 1.1]}
    return cse.load(name), {"data": data}


RULES = [
    "graphical_lasso",
    "mtp2",
    "weights",
    "node weights",
    "tied",
    "curved",
    "stack",
    "joint_graphical_lasso",
    "fused_graphical_lasso",
]


def both_routes(monkeypatch, call):
    streamed = call()
    with monkeypatch.context() as patch:
        patch.setattr(samples, "STREAMED_SIZE", 10**6)
        return streamed, call()


@pytest.mark.parametrize("name", RULES)
def test_trees_agree_and_cut_like_reduce(small_tiles, monkeypatch, name):
    estimator, arguments = case(name, 90)
    streamed, dense = both_routes(monkeypatch, lambda: estimator.tree(**arguments))
    np.testing.assert_allclose(streamed.knots, dense.knots, rtol=1e-12)
    for knot in streamed.knots[np.isfinite(streamed.knots)][::4]:
        for lam in (knot * (1 - 1e-11), knot * (1 + 1e-11)):
            reduction = estimator.reduce(lam=lam, **arguments)
            assert isinstance(reduction.source, Gram)
            assert np.array_equal(streamed.labels(lam), reduction.labels)
            assert np.array_equal(dense.labels(lam), reduction.labels)


@pytest.mark.parametrize(
    "statistic", ["correlation", "covariance", "second_moment", "spearman", "normal_scores"]
)
def test_a_tree_with_many_ties_is_exact_at_its_knots(small_tiles, statistic):
    data, glasso = np.round(grouped(9, 8, 120, size=40)), cse.load("graphical_lasso")
    data[0] += 9 * (np.ptp(data, axis=0) == 0)
    data[:, 100:] = data[:, :20]
    tree, x = glasso.tree(data=data, statistic=statistic), np.abs(cse.statistic(data, statistic))
    merges = hierarchy.linkage(squareform(x.max() - x, checks=False), "single")
    np.testing.assert_allclose(tree.knots, x.max() - merges[:, 2], rtol=1e-12)
    for lam in [*np.unique(tree.knots), *np.nextafter(np.unique(tree.knots), 0)]:
        assert np.array_equal(tree.labels(lam), glasso.reduce(data=data, statistic=statistic, lam=lam).labels)


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("grid", [{"lam": [0.7, 0.9, 0.62, 0.8]}, {"steps": 4, "max_block": 30}])
def test_paths_agree(small_tiles, monkeypatch, name, grid):
    monkeypatch.setattr(sweep, "LARGE_SIZE", 50)
    estimator, arguments = case(name, 90)
    streamed, dense = both_routes(monkeypatch, lambda: estimator.path(**arguments, **grid))
    np.testing.assert_allclose(streamed.values, dense.values, rtol=1e-12)
    assert streamed.stop_reason == dense.stop_reason
    for lam, fit, other in zip(streamed.values, streamed, dense):
        assert isinstance(fit.reduction.source, Gram)
        assert np.array_equal(fit.labels, other.labels)
        assert np.array_equal(fit.labels, estimator.reduce(lam=lam, **arguments).labels)
        assert fit.objective == pytest.approx(other.objective, rel=1e-6)
    assert np.array_equal(streamed.at(0.75).labels, estimator.reduce(lam=0.75, **arguments).labels)


def test_a_registered_set_gives_the_tree_and_path_of_the_built_in(small_tiles, monkeypatch):
    monkeypatch.setattr(sweep, "LARGE_SIZE", 5)
    context = {
        "spaces": ("stack",),
        "cells": "fibres",
        "invariant_under": ("switching",),
        "contains_zero": True,
    }
    cse.register(cse.Set("fibre_balls", fibre_norms, projection=onto_fibre_balls, arguments=1, **context))
    tables, space = [grouped(seed, 30, 20) for seed in (2, 3)], "stack(m, symmetric(p))"
    own, built_in = (program(text, space=space) for text in ("fibre_balls(lam)", "norm(z[:,i,j]) <= lam"))
    tree = built_in.tree(data=tables)
    np.testing.assert_allclose(own.tree(data=tables).knots, tree.knots, rtol=1e-9)
    path = own.path(data=tables, steps=12)
    assert path.values[0] == pytest.approx(tree.knots[0], rel=1e-3)
    for lam, fit in zip(path.values, path):
        assert np.array_equal(fit.labels, tree.labels(lam))


@pytest.mark.parametrize("name", ["tied", "graphical_lasso"])
def test_a_grid_from_tiles_starts_at_the_top_knot(small_tiles, monkeypatch, name):
    monkeypatch.setattr(sweep, "LARGE_SIZE", 50)
    estimator, arguments = case(name, 90)
    knots = estimator.tree(**arguments).knots
    top = estimator.path(**arguments, steps=2, max_block=30).values[0]
    assert top >= knots[np.isfinite(knots)][0]
    assert name == "tied" or top == pytest.approx(knots[0])


@pytest.mark.parametrize("rows", [slice(None), slice(1, 3)])
def test_a_path_cuts_no_tree_if_cells_shrink(small_tiles, rows):
    data, w = grouped(6, 30, 90), np.zeros((90, 90))
    w[rows, rows] = 1
    estimator = program("abs(z[i,j]) <= lam + w[i,j] * (3 - 4 * lam)", "param w : symmetric(p) >= 0 <= 1")
    values = [0.95, 0.9, 0.8, 0.7]
    for lam, fit in zip(values, estimator.path(data=data, w=w, lam=values)):
        assert np.array_equal(fit.labels, estimator.reduce(data=data, w=w, lam=lam).labels)


@pytest.mark.parametrize("name", ["graphical_lasso", "node weights", "joint_graphical_lasso"])
def test_a_path_reads_x_about_once(monkeypatch, name):
    monkeypatch.setattr(samples, "STREAMED_SIZE", 10)
    (estimator, arguments), take, sizes = case(name, 1500, n=60), Gram.take, []
    monkeypatch.setattr(Gram, "take", lambda x, at: sizes.append(at.size / x.shape[-1] ** 2) or take(x, at))
    monkeypatch.setattr(streaming, "_link_or_doubt", None)
    assert len(estimator.path(lam=np.linspace(0.9, 0.65, 20), **arguments)) == 20
    classes = 2 if name == "joint_graphical_lasso" else 1
    assert sum(sizes) < classes * (0.75 if name == "graphical_lasso" else 1.3)


@pytest.mark.parametrize("by", ["ebic", "cv", "stars"])
@pytest.mark.parametrize(
    "name, statistic",
    [
        ("graphical_lasso", "correlation"),
        ("graphical_lasso", "covariance"),
        ("weights", "spearman"),
        ("joint_graphical_lasso", "second_moment"),
    ],
)
@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
def test_selections_agree(small_tiles, monkeypatch, by, name, statistic):
    estimator, arguments = case(name, 60)
    table = arguments["data"][0] if isinstance(arguments["data"], list) else arguments["data"]
    table[1:, 7] = 0  # constant on some draws
    unit = 3 if statistic in ("covariance", "second_moment") else 1
    arguments |= {"lam": unit * np.linspace(0.9, 0.55, 6), "statistic": statistic, "by": by}
    arguments |= {"cv": {"cv": 3}, "stars": {"subsamples": 4, "stars_scale": "edges"}}.get(by, {})
    streamed, dense = both_routes(monkeypatch, lambda: estimator.select(**arguments))
    assert isinstance(streamed.reduction.source, Gram) and np.array_equal(streamed.labels, dense.labels)
    assert streamed.selection.best == dense.selection.best
    assert streamed.selection.isolated == dense.selection.isolated
    np.testing.assert_allclose(streamed.selection.scores, dense.selection.scores, rtol=1e-6)
    np.testing.assert_array_equal(streamed.selection.edges, dense.selection.edges)


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
def test_a_bootstrap_that_selects_agrees(small_tiles, monkeypatch):
    glasso, options = cse.load("graphical_lasso"), {"lam": [0.95, 0.6, 0.4], "by": "cv", "resamples": 3}
    streamed, dense = both_routes(monkeypatch, lambda: glasso.bootstrap(data=grouped(0, 60, 40), **options))
    assert len(streamed.edges())
    pd.testing.assert_frame_equal(streamed.edges(), dense.edges(), atol=1e-5)


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
@pytest.mark.parametrize("processes", [False, True])
def test_an_executor_changes_nothing(small_tiles, processes):
    with ProcessPoolExecutor(1, get_context("spawn")) if processes else ThreadPoolExecutor(2) as pool:
        for estimator, arguments in (case("graphical_lasso", 90), case("tied", 90)):
            tree = estimator.tree(executor=pool, **arguments)
            pd.testing.assert_frame_equal(tree.edges(), estimator.tree(**arguments).edges())
        arguments |= {"by": "cv", "cv": 2, "lam": [0.9, 0.8, 0.7]}
        scores = estimator.select(executor=pool, **arguments).selection.scores
        np.testing.assert_allclose(scores, estimator.select(**arguments).selection.scores)


@pytest.mark.parametrize("form", [scipy.sparse.csr_array, "mapped"])
def test_trees_and_grids_of_other_inputs(form, tmp_path):
    x, glasso = cse.statistic(grouped(3, 60, 600)), cse.load("graphical_lasso")
    x = np.where(np.abs(x) > 0.3, x, 0).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    other, x = np.load(tmp_path / "x.npy", mmap_mode="r") if form == "mapped" else form(x), x.astype(float)
    assert np.array_equal(glasso.tree(other).knots, glasso.tree(x).knots)
    paths = [glasso.path(each, steps=6, max_block=20) for each in (other, x)]
    assert np.array_equal(paths[0].values, paths[1].values)
    assert np.array_equal(paths[0][-1].labels, paths[1][-1].labels)


def test_a_path_stops_before_a_block_that_is_too_large(monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 1e8)
    with pytest.warns(cse.errors.ConvergenceWarning, match="ends after 2 fits"):
        path = cse.load("graphical_lasso").path(data=grouped(5, 60, 4500), lam=[0.85, 0.8, 0.1])
    assert path.stop_reason == "too_large" and path.values.tolist() == [0.85, 0.8]


WIDE_CALLS = {
    "tree": lambda estimator, arguments: estimator.tree(**arguments).knots,
    "path": lambda estimator, arguments: estimator.path(**arguments, steps=5, max_block=20).frame(),
    **{
        by: lambda estimator, arguments, options=options: (
            estimator.select(**arguments, **options, lam=[0.85, 0.8, 0.75]).selection.scores
        )
        for by, options in {
            "ebic": {},
            "cv": {"by": "cv", "cv": 2},
            "stars": {"by": "stars", "subsamples": 2},
        }.items()
    },
}


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
@pytest.mark.parametrize(
    "name, call",
    [*(("graphical_lasso", call) for call in WIDE_CALLS), ("node weights", "tree"), ("tied", "tree")],
)
def test_wide_calls_hold_no_square_matrix(monkeypatch, name, call):
    with monkeypatch.context() as patch:  # compile first
        patch.setattr(samples, "STREAMED_SIZE", 10)
        WIDE_CALLS[call](*case(name, 100, n=80))
    problem = case(name, 6000, n=80)
    tracemalloc.start()
    found, peak = WIDE_CALLS[call](*problem), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found) and peak < 0.25 * 8 * 6000**2
