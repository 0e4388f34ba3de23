"""Designs, losses, `huber` and `logsumexp` in the cvxpy lowering, against models written by hand."""

import cvxpy as cp
import numpy as np
import pytest
from conic_programs import VOCABULARY, normal
from scipy import sparse

from cse.compiler.conic import limits
from cse.compiler.conic.evaluation import evaluate
from cse.compiler.conic.solve import solve
from cse.dsl.diagnostics import Source
from cse.dsl.loader import read_programs
from cse.dsl.program import Vocabulary
from cse.errors import InputError, LimitError, NoSolutionError
from cse.runtime.core.design import Design

N, P, LAM = 30, 4, 0.03
X = normal(N, P) * (normal(N, P, seed=1) > -0.5)
SIGNAL = X[:, 0] - X[:, 1] + normal(N, seed=2)
CLASSES = np.eye(3)[np.digitize(SIGNAL, [-0.5, 0.5])]
COUNTS = np.random.default_rng(0).integers(0, 4, N)
VECTOR = "input y : vector(n) design X : matrix(n, p) with intercept"
MATRIX = "input y : matrix(n, k) design X : matrix(n, p) with intercept"
BOX = "support abs(z) <= n * lam"


def parsed(*statements):
    text = f"estimator e {{ param lam >= 0 {' '.join(statements)} }}"
    return read_programs(Source("test.cse", text), Vocabulary(VOCABULARY.groups), None)["e"]


def given(y, design, **more):
    return {"y": y, "_design": design, "n": len(y), "p": P, "k": y.shape[-1], "lam": LAM, **more}


def solved(program, y, design, **more):
    return solve(program, np.zeros((P, *y.shape[1:])), given(y, design, **more))


def least(objective, *constraints):
    return cp.Problem(cp.Minimize(objective), list(constraints)).solve(solver="CLARABEL")


# The response, the data term, and each row's loss in cvxpy.
LOSSES = {
    "squares": (SIGNAL, "generator sum_squares(eta) / 2", lambda y, t: t**2 / 2 - cp.multiply(y, t)),
    "logistic": (
        1.0 * (SIGNAL > 0),
        "generator sum(log(1 + exp(eta[i])))",
        lambda y, t: cp.logistic(t) - cp.multiply(y, t),
    ),
    "poisson": (
        np.abs(SIGNAL).round(),
        "generator sum(exp(eta))",
        lambda y, t: cp.exp(t) - cp.multiply(y, t),
    ),
    "huber": (SIGNAL, "loss sum(huber(y - eta, 0.7))", lambda y, t: cp.huber(y - t, 0.7) / 2),
    "quantile": (
        SIGNAL,
        "loss sum(max(0.3 * (y - eta), -0.7 * (y - eta)))",
        lambda y, t: cp.maximum(0.3 * (y - t), -0.7 * (y - t)),
    ),
    "multinomial": (
        CLASSES,
        "generator sum(logsumexp(eta[i,:]))",
        lambda y, t: cp.log_sum_exp(t, axis=1) - cp.sum(cp.multiply(y, t), axis=1),
    ),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("is_plain", [True, False])
def test_regressions(name, is_plain):
    y, term, by_row = LOSSES[name]
    scale, offset, weights = np.arange(1.0, P + 1), normal(*y.shape, seed=3) / 3, COUNTS / 2
    design = Design(sparse.csc_array(X * scale), True, scale, offset, weights)
    if is_plain:
        design, offset, weights = Design(X, True), 0.0, np.ones(N)
    answer = solved(parsed(MATRIX if y.ndim > 1 else VECTOR, term, BOX), y, design)

    theta, level = cp.Variable(answer.theta.shape), cp.Variable((1, *y.shape[1:]))
    eta = X @ theta + np.ones((N, 1)) @ level + offset
    objective = weights @ by_row(y, eta) + weights.sum() * LAM * cp.sum(cp.abs(theta))
    assert answer.converged
    assert answer.objective == pytest.approx(least(objective), rel=1e-6)
    theta.value, level.value = answer.theta, answer.intercept.reshape(level.shape)
    assert answer.objective == pytest.approx(objective.value, rel=1e-12)
    assert np.vdot(answer.z, answer.theta) == pytest.approx(
        weights.sum() * LAM * abs(answer.theta).sum(), 1e-4
    )


def test_a_symmetric_theta():
    spins = np.sign(normal(N, P) + normal(N, 1, seed=1))
    program = parsed(
        "input y : matrix(n, p) design X : matrix(n, p) with intercept unknown theta : symmetric(p)",
        "generator sum(log(2 * cosh(eta[s,i]))) support abs(z[i,j]) <= n * lam for i != j, z[i,i] free",
    )
    answer = solved(program, spins, Design(spins, True))
    theta, fields = cp.Variable((P, P), symmetric=True), cp.Variable((1, P))
    margins = cp.multiply(spins, spins @ theta + np.ones((N, 1)) @ fields)
    best = least(cp.sum(cp.logistic(-2 * margins)) + N * LAM * cp.sum(cp.abs(theta)), cp.diag(theta) == 0)
    assert answer.objective == pytest.approx(best, rel=1e-7)
    np.testing.assert_allclose(answer.theta, theta.value, atol=1e-4)
    np.testing.assert_allclose(answer.intercept, fields.value[0], atol=1e-4)


@pytest.mark.parametrize(
    "term",
    [
        "loss sqrt(n) * norm(y - eta)",
        "loss norm(y - eta, 3) + max(abs(y - eta)) + sum_squares(theta)",
        "loss n * logsumexp(abs(y - eta))",
        "loss sum(cost[i] * (y[i] - eta[i])^2 for y[i] > -1) subject to eta <= 1",
        "loss sum_squares(y - eta) + sum_squares(X @ theta)",
        "loss sum(norm(y[g] - eta[g]) for g in parts)",
    ],
)
def test_whole_weights_repeat_rows(term):
    program = parsed(VECTOR, "param cost : vector(n) >= 0 param parts : partition(n, m)", term, BOX)
    rows, cost, parts = np.repeat(np.arange(N), COUNTS), 1 + np.arange(N) / N, np.arange(N) % 3
    weighted = solved(program, SIGNAL, Design(X, True, weights=1.0 * COUNTS), cost=cost, parts=parts, m=3)
    repeated = solved(program, SIGNAL[rows], Design(X[rows], True), cost=cost[rows], parts=parts[rows], m=3)
    assert weighted.objective == pytest.approx(repeated.objective, rel=1e-7)
    np.testing.assert_allclose(weighted.theta, repeated.theta, atol=1e-4)


def test_weights_that_mean_nothing_are_refused():
    program = parsed(MATRIX, "loss sum(sv(y - eta))", BOX)
    with pytest.raises(InputError, match="sample_weight has no meaning for `sv"):
        solved(program, CLASSES, Design(X, True, weights=1.0 + COUNTS))


def test_no_intercept_and_columns_far_from_zero():
    term = "generator sum_squares(eta) / 2 support z == 0"
    answer = solved(parsed("input y : vector(n) design X : matrix(n, p)", term), SIGNAL, Design(X))
    assert answer.intercept is None
    np.testing.assert_allclose(answer.theta, np.linalg.lstsq(X, SIGNAL)[0], atol=1e-7)
    *theta, level = np.linalg.lstsq(np.c_[X, np.ones(N)], SIGNAL)[0]
    answer = solved(parsed(VECTOR, term), SIGNAL, Design(X + 1e7, True))
    np.testing.assert_allclose(answer.theta, theta, atol=1e-6)
    assert answer.intercept + 1e7 * answer.theta.sum() == pytest.approx([level], abs=1e-6)


def test_separable_classes_have_no_solution():
    program = parsed(VECTOR, LOSSES["logistic"][1], "support z == 0")
    with pytest.raises(NoSolutionError):
        solved(program, 1.0 * (normal(N, P)[:, 0] > 0), Design(normal(N, P), True))


def test_a_large_design_is_refused():
    with limits.within(2e4), pytest.raises(LimitError, match="a design of 120 entries"):
        solved(parsed(VECTOR, LOSSES["huber"][1], BOX), SIGNAL, Design(X, True))


def test_a_loss_without_a_design():
    program = parsed("input y : vector(n) loss sum(huber(y - theta, 0.5)) support dual(lam * norm(theta))")
    answer, theta = solve(program, np.zeros(N), {"y": SIGNAL, "n": N, "lam": 2.0}), cp.Variable(N)
    best = least(cp.sum(cp.huber(SIGNAL - theta, 0.5)) / 2 + 2 * cp.norm(theta))
    assert answer.objective == pytest.approx(best, rel=1e-7)


def test_functions_of_a_spectrum():
    y = normal(3, 3) + normal(3, 3).T
    term = "loss sum_squares(y - theta) + logsumexp(eig(theta)) + sum(huber(eig(theta), 0.5))"
    answer = solve(parsed("input y : symmetric(p)", term, "support z == 0"), 0 * y, {"y": y, "p": 3})
    values = cp.Variable(3)
    distance = cp.sum_squares(np.linalg.eigvalsh(y) - values)
    best = least(distance + cp.log_sum_exp(values) + cp.sum(cp.huber(values, 0.5)) / 2)
    assert answer.objective == pytest.approx(best, rel=1e-6)


def test_logsumexp_does_not_overflow():
    program = parsed("input y : vector(n) loss logsumexp(theta) support z == 0")
    assert evaluate(program, np.zeros(2), {"n": 2}, np.full(2, 1e3)) == pytest.approx(1e3 + np.log(2))
