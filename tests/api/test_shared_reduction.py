import numpy as np
import pandas as pd
import pytest
from scipy.sparse.csgraph import connected_components

import cse


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(3)
    factors = np.repeat(random.normal(size=(80, 3)), 3, axis=1) * np.tile([1, 1, -1], 3)
    return pd.DataFrame((factors + random.normal(size=(80, 9))) * np.arange(1, 10), columns=list("abcdefghi"))


@pytest.fixture(scope="module")
def x(table):
    return table.corr().to_numpy()


def load(*names):
    return [cse.load(name) for name in names]


def least_squares(support, params="", space="vector(n)", group="signs"):
    return cse.compile(
        f"estimator e {{ input x : {space} {params} generator sum_squares(theta) / 2 "
        f"symmetry {group} support {support} }}"
    )


def test_one_reduction_serves_all(x):
    glasso, pca, mtp2 = load("graphical_lasso", "sparse_pca", "mtp2")
    shared = cse.reduce([mtp2, glasso, pca], x, lam=0.3)
    labels = connected_components(np.abs(x) > 0.3)[1]
    assert shared.kind == "SLT" and np.array_equal(shared.labels, labels) and labels.max() == 2
    assert np.allclose(shared.x, x * (labels[:, None] == labels))
    for estimator, params in [(glasso, {}), (mtp2, {}), (pca, {"k": 3})]:
        fit = estimator.fit(shared, **params)
        reference = estimator.fit(x, lam=0.3, backend="cvxpy", **params)
        assert fit.objective == pytest.approx(reference.objective, abs=1e-4)
        assert np.allclose(fit.z[labels[:, None] != labels], x[labels[:, None] != labels])
        assert np.allclose(estimator.fit(shared.x, lam=0.3, **params).theta, fit.theta)


def test_fits_inherit_names_and_parameters_from_data(table):
    glasso, pca = load("graphical_lasso", "sparse_pca")
    for shared in (cse.reduce([pca, glasso], data=table, lam=0.3), pca.reduce(data=table, lam=0.3)):
        for params in ({}, {"lam": 0.4}, {"reduce": False}):
            fit, direct = glasso.fit(shared, **params), glasso.fit(data=table, **{"lam": 0.3, **params})
            pd.testing.assert_frame_equal(fit.frame("precision"), direct.frame("precision"))


def test_partitions_are_joined():
    x = np.eye(5)
    x[0, 1], x[1, 2], x[0, 2], x[3, 4] = 0.5, -0.5, 0.1, 0.1
    x = np.triu(x) + np.triu(x, 1).T
    below = least_squares("z[i,j] >= -lam", "param lam >= 0", "symmetric(p)", "switching")
    shared = cse.reduce([cse.load("mtp2"), below], x, lam=0.3)
    assert shared.labels.tolist() == [0, 0, 0, 1, 2] and shared.x[0, 2] == 0.1 and shared.x[3, 4] == 0
    assert shared.kind == "join of SLT+ and SLT-"
    with pytest.raises(cse.InputError, match="does not serve"):
        below.fit(cse.load("mtp2").reduce(x, lam=0.3))


def test_bipartite_partitions_are_joined():
    sides = [
        least_squares(s, "", "matrix(n, d)", "row_column_signs") for s in ("z[i,j] <= 1", "z[i,j] >= -1")
    ]
    shared = cse.reduce(sides, np.array([[2, -2, 0.5], [0.5, 0.5, 0.5]]))
    assert shared.x.tolist() == [[2, -2, 0], [0, 0, 0]]


def test_masks_are_joined():
    lasso, nonnegative = load("lasso", "nonnegative")
    shared = cse.reduce([lasso, nonnegative], [-2, -0.5, 0.5, 2], lam=1)
    assert shared.x.tolist() == [-2, 0, 0.5, 2]
    assert lasso.fit(shared).theta.tolist() == [-1, 0, 0, 1]
    assert nonnegative.fit(shared).theta.tolist() == [0, 0, 0.5, 2]


def test_a_mask_does_not_push_x_out_of_a_cell():
    stack = {"space": "stack(m, symmetric(p))"}
    box = least_squares("abs(z[c,i,j]) <= 1", **stack)
    chain = least_squares(
        "dual(5 * sum(abs(theta[c+1,i,j] - theta[c,i,j])) + sum(abs(theta[c,i,j])) / 10)", **stack
    )
    x = np.array([1.5, -0.75, -0.75]).reshape(3, 1, 1)
    shared = cse.reduce([box, chain], x)
    assert np.allclose(chain.fit(shared.x).theta, chain.fit(x).theta)


def test_spectral_and_pooling():
    x = np.diag([3.0, 2.0, 1.0])
    other = least_squares("sv(z) <= mu", "param mu >= 0", "matrix(n, d)", "orthogonal")
    shared = cse.reduce([cse.load("low_rank"), other], x, lam=2.5, mu=1.5)
    assert np.allclose(shared.x, np.diag([3, 2, 0]))
    assert np.allclose(other.fit(shared).theta, np.diag([1.5, 0.5, 0]))
    poisson = cse.compile(
        "estimator e { input x : vector(n) generator sum(exp(theta[i])) symmetry permutations "
        "support polar(theta[i] <= theta[i+1]) }"
    )
    shared = cse.reduce([cse.load("isotonic"), poisson], [3.0, 1.0, 4.0])
    assert np.allclose(poisson.fit(shared).theta, np.log([2, 2, 4]))


def test_refusals(x, table):
    glasso, pca, ising, lasso, isotonic = load("graphical_lasso", "sparse_pca", "ising", "lasso", "isotonic")
    shared = cse.reduce([glasso, pca], x, lam=0.3)
    entrywise = least_squares("abs(z[i,j]) <= 1", space="symmetric(p)")
    plain = least_squares("abs(z[i,j]) <= 1", space="symmetric(p)", group="none")
    falling = least_squares("polar(theta[i] >= theta[i+1])", group="permutations")
    for call, message in [
        (lambda: pca.fit(shared, k=2, lam=0.29), "smaller lam"),
        (lambda: pca.fit(shared, k=2, weights=0.1), "does not serve"),
        (lambda: pca.fit(shared), "k needs a value"),
        (lambda: glasso.fit(shared, data=table), "its own input"),
        (lambda: entrywise.fit(shared), "kinds of projection"),
        (lambda: plain.fit(shared), "no reduction"),
        (lambda: cse.reduce([glasso, plain], x, lam=0.3), "no reduction"),
        (lambda: cse.reduce([glasso, lasso], x, lam=0.3), "spaces"),
        (lambda: cse.reduce([glasso, ising], data=table, lam=0.3), "statistics"),
        (lambda: cse.reduce([lasso, least_squares("1 <= z[i] <= 2")], x[0], lam=0.3), "dual invariance"),
        (lambda: cse.reduce([isotonic, falling], [2.0, 1.0, 3.0, 0.5]), "different parts"),
        (lambda: cse.reduce([glasso, pca], x), "lam of 'graphical_lasso' needs a value"),
        (lambda: cse.reduce([glasso, pca], x, lamb=0.3), "Did you mean 'lam'"),
        (lambda: cse.reduce([], x), "list of estimators"),
    ]:
        with pytest.raises(cse.InputError, match=message):
            call()


def test_progress_goes_to_stderr(x, capsys):
    cse.load("graphical_lasso").fit(x, lam=0.3, progress=True)
    output = capsys.readouterr()
    assert not output.out and "SLT" in output.err and "optimal" in output.err
