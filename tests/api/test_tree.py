import subprocess
import sys
import tracemalloc
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

import cse
from cse.runtime.core.arrays import read_only
from cse.runtime.reductions import links


def correlation(p=14, seed=0, n=25):
    random = np.random.default_rng(seed)
    x = np.corrcoef((random.normal(size=(n, p)) @ (np.eye(p) + random.normal(size=(p, p)) / 4)).T)
    return (x + x.T) / 2


def program(support, space="symmetric(p)", params="param lam >= 0"):
    return cse.compile(
        f"estimator e {{ input x : {space} {params} generator sum_squares(theta) / 2 "
        f"symmetry switching support {support} }}"
    )


def scipy_knots(strengths):
    top = strengths[~np.eye(len(strengths), dtype=bool)].max()
    return top - hierarchy.linkage(squareform(top - strengths, checks=False), "single")[:, 2]


def assert_cuts_like_reduce(estimator, x, over="lam", **params):
    tree = estimator.tree(x, over=over, **params)
    knots = tree.knots[np.isfinite(tree.knots)]
    for level in [0.0, 50.0, *knots, *np.nextafter(knots[knots > 0], 0)]:
        assert np.array_equal(tree.labels(level), estimator.reduce(x, **{over: level}, **params).labels)
    assert hierarchy.is_valid_linkage(tree.linkage) and hierarchy.is_monotonic(tree.linkage)
    return tree


def test_agrees_with_scipy_single_linkage():
    x = correlation(40)
    tree = assert_cuts_like_reduce(cse.load("graphical_lasso"), x)
    expected = hierarchy.linkage(squareform(1 - np.abs(x), checks=False), "single")
    assert np.array_equal(tree.linkage[:, [0, 1, 3]], expected[:, [0, 1, 3]])
    assert np.allclose(tree.knots, 1 - expected[:, 2])
    assert np.array_equal(tree.order, hierarchy.leaves_list(expected))
    edges = tree.edges()
    assert np.array_equal(edges.weight, np.abs(x[edges.source, edges.target]))


def test_carcass_is_a_chain(shared):
    table = pd.read_csv(shared / "carcass.csv").iloc[:, :6]
    edges = cse.load("mtp2").tree(data=table).edges()
    chain = ["Fat11", "Fat12", "Fat13", "Meat11", "Meat12", "Meat13"]
    assert set(map(frozenset, zip(edges.source, edges.target))) == set(map(frozenset, pairwise(chain)))


def test_one_sided_and_lopsided_intervals():
    x = correlation()
    tree = assert_cuts_like_reduce(cse.load("mtp2"), x)
    assert np.allclose(tree.knots, scipy_knots(np.maximum(x, 0)))
    tree = assert_cuts_like_reduce(program("-3 * lam <= z[i,j] <= lam / 2 + 0.1"), x)
    assert np.allclose(tree.knots, scipy_knots(np.maximum(-x / 3, 2 * (x - 0.1))))
    two = program("-lo <= z[i,j] <= hi", params="param lo >= 0 param hi >= 0")
    assert np.isinf(assert_cuts_like_reduce(two, x, over="hi", lo=0.5).knots).any()
    tree = assert_cuts_like_reduce(program("abs(z[i,j]) <= lam^2"), x)
    assert np.allclose(tree.knots, scipy_knots(np.sqrt(np.abs(x))))


def test_weights():
    x, glasso = correlation(), cse.load("graphical_lasso")
    weights = np.random.default_rng(1).uniform(0.2, 2, x.shape)
    weights += weights.T
    tree = assert_cuts_like_reduce(glasso, x, weights=weights)
    assert np.allclose(tree.knots, scipy_knots(np.abs(x) / weights))
    weights[3], weights[:, 3] = np.inf, np.inf
    weights[0, 1] = weights[1, 0] = 0
    tree = assert_cuts_like_reduce(glasso, x, weights=weights)
    assert tree.knots[0] == np.inf and tree.knots[-1] == 0
    with pytest.raises(cse.InputError, match="2 variables always stay linked"):
        tree.lam_for(max_block=1)


@pytest.mark.parametrize("name", ["joint_graphical_lasso", "fused_graphical_lasso"])
def test_stacks(name):
    x = np.stack([correlation(9, seed) for seed in range(3)])
    assert_cuts_like_reduce(cse.load(name), x, lam2=0.1)
    assert_cuts_like_reduce(cse.load(name), x, over="lam2", lam=0.35)


def test_stack_strengths_in_closed_form():
    x = np.stack([correlation(9, seed) for seed in range(3)])
    space = "stack(m, symmetric(p))"
    tree = assert_cuts_like_reduce(program("norm(z[:,i,j]) <= lam", space), x)
    assert np.allclose(tree.knots, scipy_knots(np.linalg.norm(x, axis=0)))
    tree = assert_cuts_like_reduce(program("abs(z[c,i,j]) <= lam", space), x)
    assert np.allclose(tree.knots, scipy_knots(np.abs(x).max(axis=0)))


def test_sets_that_take_one_level_at_a_time(monkeypatch):
    x = np.stack([correlation(6, seed) for seed in range(2)])
    monkeypatch.setattr(links.LinkGraph, "takes_arrays", False)
    tree = program("norm(z[:,i,j]) <= lam", "stack(m, symmetric(p))").tree(x)
    assert np.allclose(tree.knots, scipy_knots(np.linalg.norm(x, axis=0)))


def test_tied_groups():
    x, groups = correlation(12), np.array([0, 1, 2, 0, 1, 2, 3, 3, 4, 0, 4, 5])
    grouped = program(
        "norm(z[g,h]) <= lam for g in groups and h in groups",
        params="param lam >= 0 param groups : partition(p, m)",
    )
    tree = grouped.tree(x, groups=groups)
    norms = np.array([[np.linalg.norm(x[groups == g][:, groups == h]) for g in range(6)] for h in range(6)])
    assert np.isinf(tree.knots[:6]).all() and np.allclose(tree.knots[6:], scipy_knots(norms))
    for lam in np.linspace(0, 2, 30):
        assert np.array_equal(tree.labels(lam), grouped.reduce(x, lam=lam, groups=groups).labels)


def test_lam_for_is_the_smallest_that_fits():
    x = np.round(correlation(20), 1)  # with ties
    tree = cse.load("sparse_pca").tree(x)
    for limit in range(1, 20):
        lam = tree.lam_for(max_block=limit)
        assert np.bincount(tree.labels(lam)).max() <= limit < np.bincount(tree.labels(lam - 1e-12)).max()
    assert tree.lam_for(max_block=20) == 0


def test_one_variable():
    tree = cse.load("graphical_lasso").tree(np.ones((1, 1)))
    assert tree.labels(0.1).tolist() == tree.order.tolist() == [0] and len(tree.edges()) == 0


@pytest.mark.parametrize("weighted", [False, True])
def test_makes_no_copy_of_x(weighted):
    x, glasso = correlation(800), cse.load("graphical_lasso")
    params = {"weights": read_only(np.ones(x.shape))} if weighted else {}
    glasso.tree(x[:5, :5], **{name: value[:5, :5] for name, value in params.items()})
    tracemalloc.start()
    glasso.tree(x, **params)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes * (0.9 if weighted else 0.2)  # tiles have a fixed size


def test_refusals():
    x, glasso = correlation(), cse.load("graphical_lasso")
    for call, message in [
        (lambda: cse.load("lasso").tree(x[0]), "hard thresholding"),
        (lambda: glasso.tree(x, lam=0.3), "leave it out"),
        (lambda: glasso.tree(x, over="lamb"), "Did you mean 'lam'"),
        (lambda: glasso.tree(x, over="diagonal"), "lam of 'graphical_lasso' needs a value"),
        (lambda: glasso.tree(x).labels(-1), "from 0"),
        (lambda: glasso.tree(x).lam_for(0), "whole number of at least 1"),
        (lambda: program("abs(z[i,j]) <= 1 / (1 + lam)").tree(x), "does not grow"),
        (lambda: program("abs(z[i,j]) <= 1", params="").tree(x), "no real parameter"),
    ]:
        with pytest.raises(cse.InputError, match=message):
            call()


def test_plot_draws_every_merge_at_its_knot():
    figures = pytest.importorskip("matplotlib.figure")
    names = list("abcdefgh")
    tree = cse.load("graphical_lasso").tree(pd.DataFrame(correlation(8), names, names))
    ax = figures.Figure().subplots()
    assert tree.plot(ax=ax) is ax
    assert [label.get_text() for label in ax.get_xticklabels()] == [names[k] for k in tree.order]
    assert np.array_equal(ax.lines[0].get_ydata()[1::5], tree.knots)


def test_plot_without_matplotlib():
    code = "import sys, cse; sys.modules['matplotlib'] = None; cse.load('mtp2').tree([[1.0]]).plot()"
    assert (
        "plots need matplotlib"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
