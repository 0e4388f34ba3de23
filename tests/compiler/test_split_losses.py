"""A `loss` without a design, and `huber` and `logsumexp` in ordinary programs."""

import cvxpy as cp
import numpy as np
import pytest

import cse

RANDOM = np.random.default_rng(3)
X = 2 * RANDOM.normal(size=8)
S = np.corrcoef(RANDOM.normal(size=(6, 15)))


def vector_program(statement, symmetry="symmetry signs"):
    head = "input x : vector(p) param lam >= 0 param d > 0 default 0.5"
    return cse.compile(f"estimator e {{ {head} {statement} {symmetry} support abs(z[i]) <= lam }}")


def optimum(objective, size=8, lam=0.4):
    theta = cp.Variable(size)
    return cp.Problem(cp.Minimize(objective(theta) + lam * cp.norm1(theta))).solve(cp.CLARABEL)


def squares(theta):
    return cp.sum_squares(theta - X) / 2


@pytest.mark.parametrize(
    ("loss", "objective", "reduction", "solver"),
    [
        ("sum_squares(theta - x) / 2", squares, "hard thresholding", "closed form"),
        ("sum((x[i] - theta[i])^2 / 2) + 3", lambda t: squares(t) + 3, "hard thresholding", "closed form"),
        ("norm(theta)^2 / 2 - sum(x * theta) + sum(x^2) / 2", squares, "hard thresholding", "closed form"),
        (
            "sum(cosh(theta) - x * theta)",
            lambda t: cp.sum(cp.exp(t) + cp.exp(-t)) / 2 - X @ t,
            "hard thresholding",
            "entry by entry",
        ),
        ("sum_squares(theta - x)", lambda t: 2 * squares(t), "none", "closed form"),
        (
            "sum_squares(theta - x / norm(x)) / 2",
            lambda t: cp.sum_squares(t - X / np.linalg.norm(X)) / 2,
            "none",
            "closed form",
        ),
        ("sum(huber(theta - x, d))", lambda t: cp.sum(cp.huber(t - X, 0.5)) / 2, "none", "entry by entry"),
        ("sum_squares(theta - x) / 2 subject to theta <= abs(x) / 2", None, "none", "entry by entry"),
    ],
)
def test_the_declared_objective_is_reached(loss, objective, reduction, solver):
    fit = vector_program(f"loss {loss}").fit(X, lam=0.4)
    assert (fit.reduction.kind, fit.solver, fit.status) == (reduction, solver, "optimal")
    if objective:
        assert fit.objective == pytest.approx(optimum(objective), abs=1e-6)
    else:
        np.testing.assert_allclose(fit.theta, np.minimum(X - np.clip(X, -0.4, 0.4), abs(X) / 2), atol=1e-9)


@pytest.mark.parametrize("loss", ["sum_squares(theta - x) / 2", "sum_squares(2 * theta - 2 * x) / 8"])
def test_a_path_keeps_the_constant(loss):
    for fit in vector_program(f"loss {loss}").path(X, lam=[9, 1, 0.4]):
        assert fit.objective == pytest.approx(optimum(squares, lam=fit.params["lam"]), abs=1e-6)


@pytest.mark.parametrize(
    ("loss", "sign", "reduction"),
    [
        ("-logdet(-theta) - sum(x * theta)", -1, "SLT"),
        ("-logdet(-theta) - sum(x[i,j] * theta[i,j])", -1, "SLT"),
        ("-logdet(theta) + sum(x * theta)", 1, "none"),
    ],
)
def test_a_likelihood_keeps_its_solver(loss, sign, reduction):
    support = "support abs(z[i,j]) <= lam for i != j, z[i,i] == 0"
    text = f"estimator e {{ input x : symmetric(p) param lam >= 0 loss {loss} symmetry switching {support} }}"
    fit, known = cse.compile(text).fit(S, lam=0.2), cse.load("graphical_lasso").fit(S, lam=0.2)
    assert (fit.reduction.kind, fit.solver) == (reduction, known.solver)
    assert fit.objective == pytest.approx(known.objective, abs=1e-6)
    np.testing.assert_allclose(sign * fit.theta, known.precision, atol=1e-3)


@pytest.mark.filterwarnings("ignore::cse.errors.FallbackWarning", "ignore:no dual bound")
@pytest.mark.parametrize(
    ("generator", "symmetry", "objective"),
    [
        ("sum(huber(theta, d)) + sum_squares(theta)", "signs", lambda t: cp.sum(cp.huber(t, 0.5)) / 2),
        ("huber(norm(theta), d) + sum_squares(theta)", "signs", lambda t: cp.huber(cp.norm(t), 0.5) / 2),
        ("logsumexp(theta) + sum_squares(theta)", "permutations", cp.log_sum_exp),
    ],
)
def test_huber_and_logsumexp_are_convex(generator, symmetry, objective):
    fit = vector_program(f"generator {generator}", f"symmetry {symmetry}").fit(X, lam=0.4)
    assert fit.objective == pytest.approx(
        optimum(lambda t: objective(t) + cp.sum_squares(t) - X @ t), abs=1e-5
    )
