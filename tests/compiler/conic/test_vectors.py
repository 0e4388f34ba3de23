import re

import cvxpy as cp
import numpy as np
import pytest
from conic_programs import SQUARES, assert_solves, minimum, normal, program, soft
from scipy import optimize, sparse, special

from cse.compiler.conic.solve import solve

X = 2 * normal(9)
LABELS = np.array([0, 1, 0, 2, 2, 2, 1, 3, 2])
GROUPED = {"n": 9, "m": 4, "groups": LABELS}
GROUPS = "groups : partition(n, m)"
WEIGHTED = ("lam >= 0", "weights : vector(n) >= 0")


def shrink_groups(x, radii):
    norms = np.sqrt(np.bincount(LABELS, x**2))
    return x * np.maximum(1 - radii / np.maximum(norms, 1e-300), 0)[LABELS]


@pytest.mark.parametrize(
    "support",
    [
        "abs(z[i]) <= lam * weights[i]",
        "z[i]^2 <= (lam * weights[i])^2",
        "-lam * weights <= z <= lam * weights",
        "dual(lam * sum(weights[i] * abs(theta[i])))",
        "lam * dual(norm(weights * theta, 1))",
        "lam * { abs(z[i]) <= weights[i] }",
    ],
)
@pytest.mark.parametrize("lam", [0.0, 0.7])
def test_spellings_of_the_lasso_with_zero_and_infinite_weights(support, lam):
    weights = np.array([1, 0, np.inf, 2, 0.5, 1, np.inf, 1, 1])
    lasso = program("vector(n)", SQUARES, support, *WEIGHTED)
    answer = solve(lasso, X, {"n": 9, "lam": lam, "weights": weights})
    theta = np.where(np.isinf(weights), 0, soft(X, lam * np.nan_to_num(weights)))
    assert_solves(answer, theta, -theta @ theta / 2)
    np.testing.assert_allclose(answer.z, X - theta, atol=1e-5)


def test_a_number_stands_for_a_constant_array():
    lasso = program("vector(n)", SQUARES, "abs(z[i]) <= lam * weights[i]", *WEIGHTED)
    assert_solves(solve(lasso, X, {"n": 9, "lam": 0.5, "weights": 2}), soft(X, 1))


@pytest.mark.parametrize(
    "support",
    [
        "norm(z[g]) <= weights[g] for g in groups",
        "sum_squares(z[g]) <= weights[g]^2 for g in groups",
        "dual(sum(weights[g] * norm(theta[g]) for g in groups))",
    ],
)
def test_group_lasso(support):
    weights = np.array([0.5, 0, 1, np.inf])
    group_lasso = program("vector(n)", SQUARES, support, GROUPS, "weights : vector(m) >= 0")
    assert_solves(solve(group_lasso, X, GROUPED | {"weights": weights}), shrink_groups(X, weights))


def test_sparse_group_lasso_with_and_without_a_mask():
    support = "{ abs(z[i]) <= 0.3 } + { norm(z[g]) <= 0.8 * sqrt(size(g)) for g in groups }"
    estimator = program("vector(n)", SQUARES, support, GROUPS)
    theta = shrink_groups(soft(X, 0.3), 0.8 * np.sqrt(np.bincount(LABELS)))
    assert 0 < np.count_nonzero(theta) < 9
    for keep in (None, theta != 0):
        answer = solve(estimator, X, GROUPED, keep=keep)
        assert_solves(answer, theta, -theta @ theta / 2)
        np.testing.assert_allclose(answer.z, X - theta, atol=1e-5)


@pytest.mark.parametrize(
    ("support", "theta"),
    [
        ("z[i] <= 0", np.maximum(X, 0)),
        ("0 * { z[i] <= 1 }", np.maximum(X, 0)),
        ("1 <= z[i] <= 2", X - np.clip(X, 1, 2)),
        ("z[i] == 0 for i > 0, z[0] free", X * (np.arange(9) > 0)),
        ("polar(theta[i] <= theta[i+1])", optimize.isotonic_regression(X).x),
        ("0 * polar(theta[i] >= theta[i-1])", optimize.isotonic_regression(X).x),
        ("norm(z, inf) <= 1", soft(X, 1)),
        ("norm(z) <= 1", X * (1 - 1 / np.linalg.norm(X))),
        ("sum(z) == 0", np.full(9, X.mean())),
    ],
)
def test_closed_forms(support, theta):
    assert_solves(solve(program("vector(n)", SQUARES, support), X, {"n": 9}), theta)


@pytest.mark.parametrize(
    ("support", "constraints"),
    [
        ("norm(z, 1) <= 2", lambda z: [cp.norm1(z) <= 2]),
        ("abs(z[i]) <= 1, norm(z) <= 2", lambda z: [cp.abs(z) <= 1, cp.norm(z) <= 2]),
        ("abs(z[i+1] - z[i]) <= 0.5", lambda z: [cp.abs(cp.diff(z)) <= 0.5]),
        ("sum(exp(z[i])) <= 6", lambda z: [cp.sum(cp.exp(z)) <= 6]),
        ("sum(z[i]^4) <= 3", lambda z: [cp.sum(z**4) <= 3]),
    ],
)
def test_least_squares_leaves_the_projection_on_the_set(support, constraints):
    z = cp.Variable(9)
    minimum(cp.sum_squares(z - X), *constraints(z))
    answer = solve(program("vector(n)", SQUARES, support), X, {"n": 9})
    assert_solves(answer, X - z.value, atol=1e-4)
    np.testing.assert_allclose(answer.z, z.value, atol=1e-4)


@pytest.mark.parametrize(
    ("formula", "function", "domain", "x"),
    [
        ("cosh(t) + t^4", lambda t: np.cosh(t) + t**4, (-9, 9), (-3, 2)),
        ("log(cosh(2 * t))", lambda t: np.log(np.cosh(2 * t)), (-9, 9), (-1, 0.5)),
        ("log(1 + exp(t))", lambda t: np.logaddexp(0, t), (-9, 9), (0.2, 0.7)),
        ("log(exp(t) + 3 * exp(-t))", lambda t: np.log(np.exp(t) + 3 * np.exp(-t)), (-9, 9), (-0.5, 0.3)),
        ("t * log(t) - t", lambda t: t * np.log(t) - t, (0, 9), (-1, 1)),
        ("2 * t * (log(t / 3) - 1)", lambda t: 2 * t * (np.log(t / 3) - 1), (0, 9), (-1, 1)),
        ("t * log(t) + (1 - t) * log(1 - t)", lambda t: -special.entr([t, 1 - t]).sum(), (0, 1), (-1, 2)),
        ("sqrt(1 + t^2)", lambda t: np.hypot(1, t), (-9, 9), (-0.5, 0.8)),
        ("(2 + 3 * t * t)^0.75", lambda t: (2 + 3 * t * t) ** 0.75, (-9, 9), (-2, 1)),
        ("-sqrt(1 - t^2)", lambda t: -np.sqrt(1 - t * t), (-1, 1), (-2, 1)),
        ("t^6", lambda t: t**6, (-9, 9), (-3, 2)),
        ("abs(t)^3 + abs(t)^1.5", lambda t: abs(t) ** 3 + abs(t) ** 1.5, (-9, 9), (-3, 2)),
        ("1 / t", lambda t: 1 / t, (0, 9), (-3, -0.5)),
        ("-1 / t", lambda t: -1 / t, (-9, 0), (3, 0.5)),
        ("-log(-t)", lambda t: -np.log(-t), (-9, 0), (3, 0.5)),
        ("2^t", lambda t: 2**t, (-9, 9), (3, 0.5)),
        ("abs(t^3) + max(t^5, 0)", lambda t: abs(t) ** 3 + max(t, 0) ** 5, (-9, 9), (-3, 2)),
        ("max(t, 0)^3 + t * (t + 1)", lambda t: max(t, 0) ** 3 + t * (t + 1), (-9, 9), (-3, 4)),
        ("max(t^2, 3 * t) - min(t, 1)", lambda t: max(t * t, 3 * t) - min(t, 1), (-9, 9), (-3, 7)),
    ],
)
def test_scalar_formulas(formula, function, domain, x):
    entry = " ".join("theta[i]" if word == "t" else word for word in _words(formula))
    answer = solve(program("vector(n)", f"sum({entry})", "z[i] == 0"), np.array(x, float), {"n": 2})
    best = [
        optimize.minimize_scalar(lambda t, s=s: function(t) - s * t, bounds=domain, options={"xatol": 1e-10})
        for s in x
    ]
    assert_solves(answer, [b.x for b in best], sum(b.fun for b in best), atol=1e-4)


def _words(formula):
    return re.findall(r"[\w.]+|\S", formula)


def test_robust_groups():
    support = "{ norm(z[g]) <= 0.4 for g in groups } + polar(theta[i] >= 0)"
    answer = solve(program("vector(n)", "sum(cosh(theta[i]) + theta[i]^4)", support, GROUPS), X, GROUPED)
    t = cp.Variable(9, nonneg=True)
    penalty = sum(cp.norm(t[np.flatnonzero(g == LABELS)]) for g in range(4))
    best = minimum(cp.sum((cp.exp(t) + cp.exp(-t)) / 2 + t**4) - X @ t + 0.4 * penalty)
    assert_solves(answer, t.value, best)


def test_log_sum_exp_and_a_design_matrix():
    design = normal(12, 9, seed=1)
    generator = "log(sum(exp(X @ theta))) + sum_squares(X @ theta) / 2"
    estimator = program("vector(n)", generator, "abs(z[i]) <= 0.5", "X : matrix(r, n)")
    t = cp.Variable(9)
    best = minimum(cp.log_sum_exp(design @ t) + cp.sum_squares(design @ t) / 2 - X @ t + cp.norm1(t) / 2)
    assert_solves(solve(estimator, X, {"n": 9, "r": 12, "X": design}), t.value, best)


@pytest.mark.parametrize("order", [1, 2])
def test_convex_clustering(order):
    x = normal(6, 2)
    weights = np.triu(np.maximum(normal(6, 6, seed=1), 0), 1)
    support = f"dual(0.4 * sum(w[i,j] * norm(theta[i,:] - theta[j,:], {order}) for i < j))"
    estimator = program("matrix(n, d)", SQUARES, support, "w : graph(n)")
    t = cp.Variable((6, 2))
    fusion = sum(weights[i, j] * cp.norm(t[i] - t[j], order) for i, j in zip(*weights.nonzero()))
    best = minimum(cp.sum_squares(t - x) / 2 + 0.4 * fusion) - np.sum(x**2) / 2
    assert_solves(
        solve(estimator, x, {"n": 6, "d": 2, "w": sparse.csr_array(weights + weights.T)}), t.value, best
    )


def test_a_graph_with_too_many_pairs_to_enumerate():
    n = 20_000
    x = np.zeros(n)
    x[:2] = 1, 5
    graph = sparse.csr_array(([1.0, 1.0], ([0, 1], [1, 0])), shape=(n, n))
    estimator = program(
        "vector(n)", SQUARES, "dual(sum(w[i,j] * abs(theta[i] - theta[j]) for i < j))", "w : graph(n)"
    )
    assert_solves(solve(estimator, x, {"n": n, "w": graph}, keep=np.arange(n) < 9), np.r_[2, 4, x[2:]])


def test_registered_sets_and_atoms():
    estimator = program("vector(n)", "huber(theta, 9) / 2", "diamond(0.5)")
    declared = {"huber": lambda t, m: cp.sum(cp.huber(t, m)), "diamond": lambda t, r: r * cp.norm1(t)}
    assert_solves(solve(estimator, X, {"n": 9}, declared=declared), soft(X, 0.5))


def test_a_mask_that_keeps_nothing():
    estimator = program("vector(n)", "sum(cosh(theta[i]))", "norm(z) <= 100")
    assert_solves(solve(estimator, X, {"n": 9}, keep=np.zeros(9, bool)), np.zeros(9), 9)
