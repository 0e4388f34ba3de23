"""The arithmetic that the compiler writes for a loss, against formulas written by hand."""

import numpy as np
import pytest
from scipy.special import huber, logsumexp

import cse
from cse.errors import InputError, SpecError
from cse.runtime.core.layout import whole
from cse.runtime.generators.regression import COUPLING, CURVATURE, DIRECTION, SLOPE, VALUE

ROWS, D, TAU = 37, 0.7, 0.3
RANDOM = np.random.default_rng(0)
X, W = RANDOM.normal(size=(ROWS, 4)), RANDOM.uniform(0.5, 2, ROWS)
SHARES = RANDOM.dirichlet(np.ones(3), ROWS)
INF = np.inf


def softplus(t):
    return np.logaddexp(0, t)


def logistic(t, y):
    return softplus(t) - y * t


def spin(t, y):
    return np.logaddexp(t, -t) - y * t


def multinomial(t, y):
    return logsumexp(t, axis=1) - (y * t).sum(axis=1)


def distance(t, y):
    return np.linalg.norm(t - y, axis=1)


# The statement, each row's loss, and the bound on the curvature if it is a plain number.
BY_ENTRY = [
    ("generator sum_squares(eta) / 2", lambda t, y: t * t / 2 - y * t, 1),
    ("generator sum(exp(eta[i]))", lambda t, y: np.exp(t) - y * t, INF),
    ("generator sum(log(1 + exp(eta)))", logistic, 0.25),
    ("generator sum(eta + log(exp(-eta) + 1))", logistic, 0.25),
    ("generator -sum(log(1 - 1 / (1 + exp(-eta[i]))))", logistic, 0.25),
    ("loss sum(y * log(1 + exp(-eta)) + (1 - y) * log(1 + exp(eta)))", logistic, 0.25),
    (
        "loss -sum(y * log(exp(eta) / (1 + exp(eta)))) - sum((1 - y) * log(1 / (1 + exp(eta))))",
        logistic,
        0.25,
    ),
    ("loss sum(log(1 + exp(-y[i] * eta[i])))", lambda t, y: softplus(-y * t), None),
    ("generator sum(w[i] * 2 * log(1 + exp(eta[i])))", lambda t, y: 2 * W * softplus(t) - y * t, W.max() / 2),
    ("generator sum(log(2 * cosh(eta)))", spin, 1),
    ("generator sum(log(exp(eta) + exp(-eta)))", spin, 1),
    (
        "generator sum(log(1 + exp(eta) + exp(2 * eta)))",
        lambda t, y: np.logaddexp(softplus(t), 2 * t) - y * t,
        None,
    ),
    ("loss sum(log(cosh((y - eta) / d)))", lambda t, y: spin((y - t) / D, 0) - np.log(2), 1 / D**2),
    (
        "loss sum((y + d) * log(d + exp(eta)) - y * eta)",
        lambda t, y: (y + D) * np.logaddexp(np.log(D), t) - y * t,
        None,
    ),
    ("generator sum(eta + log(2 / (1 + tanh(eta / 2))))", logistic, 0.25),
    ("loss sum(y * exp(-eta) + eta)", lambda t, y: y * np.exp(-t) + t, INF),
    ("loss sum(huber(y - eta, d))", lambda t, y: huber(D, y - t), 1),
    ("loss sum(huber(y - eta, w))", lambda t, y: huber(W, y - t), 1),
    (
        "loss sum(min(abs(y - eta), d) * (abs(y - eta) - min(abs(y - eta), d) / 2))",
        lambda t, y: huber(D, y - t),
        None,
    ),
    ("loss sum(sqrt(d^2 + (y - eta)^2))", lambda t, y: np.hypot(D, y - t), 1 / D),
    ("loss sum(max(0, 1 - y * eta)^2)", lambda t, y: np.maximum(0, 1 - y * t) ** 2, None),
    ("loss sum(max(abs(y - eta) - d, 0)^2)", lambda t, y: np.maximum(abs(y - t) - D, 0) ** 2, 2),
    (
        "loss sum(tau * max(y - eta, 0)^2 + (1 - tau) * min(y - eta, 0)^2)",
        lambda t, y: abs(TAU - (y < t)) * (y - t) ** 2,
        None,
    ),
    ("loss sum(abs(y - eta)^2.5)", lambda t, y: abs(y - t) ** 2.5, INF),
    ("loss sum(abs(y - eta)^(2 + d))", lambda t, y: abs(y - t) ** (2 + D), INF),
    ("loss sum_squares(eta) / 2 - sum(y * eta) + sum_squares(y) / 2", lambda t, y: (y - t) ** 2 / 2, 1),
    (
        "loss sum((y[i] - eta[i])^2 for i > 2) / n",
        lambda t, y: (np.arange(ROWS) > 2) * (y - t) ** 2 / ROWS,
        2 / ROWS,
    ),
]
BY_ROW = [
    ("generator sum(logsumexp(eta[i,:]))", multinomial, 0.5),
    ("generator sum(log(sum(exp(eta[i,:]))))", multinomial, 0.5),
    (
        "loss sum(w[i] * (logsumexp(eta[i,:]) - sum(y[i,:] * eta[i,:])))",
        lambda t, y: W * multinomial(t, y),
        W.max() / 2,
    ),
    (
        "loss -sum(w[i] * y[i,c] * (eta[i,c] - logsumexp(eta[i,:])))",
        lambda t, y: W * multinomial(t, y),
        W.max() / 2,
    ),
    ("generator sum(d * logsumexp(eta[i,:] / d))", lambda t, y: D * multinomial(t / D, y), 0.5 / D),
    (
        "generator sum(log(1 + sum(exp(eta[i,:]))))",
        lambda t, y: softplus(logsumexp(t, axis=1)) - (y * t).sum(axis=1),
        None,
    ),
    ("loss sum(sqrt(1 + sum_squares(eta[i,:] - y[i,:])))", lambda t, y: np.hypot(1, distance(t, y)), 1),
    ("loss sum(huber(norm(y[i,:] - eta[i,:]), d))", lambda t, y: huber(D, distance(t, y)), 1),
    (
        "loss sum(max(norm(y[i,:] - eta[i,:]) - d, 0)^2)",
        lambda t, y: np.maximum(distance(t, y) - D, 0) ** 2,
        2,
    ),
    ("loss sum(sum(cosh(eta[i,:] - y[i,:]))^2)", lambda t, y: np.cosh(t - y).sum(axis=1) ** 2, INF),
    (
        "generator sum(logsumexp(eta[i,:])) + sum_squares(eta)",
        lambda t, y: multinomial(t, y) + (t * t).sum(axis=1),
        2.5,
    ),
    ("generator sum(log(2 * cosh(eta[s,c])))", lambda t, y: spin(t, y).sum(axis=1), 1),
]


def estimator(statement, by_row=False, support=None):
    return cse.compile(f"""estimator e {{
      input y : {"matrix(n, k)" if by_row else "vector(n)"}
      design X : matrix(n, p) with intercept
      param lam >= 0 default 0.1
      param d > 0 default {D}
      param tau > 0 < 1 default {TAU}
      param w : vector(n) > 0 default 1
      {statement}
      support {support or ("abs(z[j,c]) <= lam" if by_row else "abs(z[j]) <= lam")}
    }}""")


def regression(statement, y):
    program = estimator(statement, y.ndim == 2).program
    problem = program.pose(y, {"X": X, "w": W})
    return program.model_on(whole(problem.x.shape), problem.params).generator


def hessians(planes):
    result = np.einsum("ki,kl->ikl", planes[CURVATURE], np.eye(planes.shape[1]))
    if len(planes) > DIRECTION:
        result += np.einsum("i,ki,li->ikl", planes[COUPLING, 0], planes[DIRECTION], planes[DIRECTION])
    return result


@pytest.mark.parametrize("case", BY_ENTRY + BY_ROW, ids=lambda case: case[0])
def test_values_derivatives_and_bounds(case):
    statement, expected, bound = case
    y = SHARES if case in BY_ROW else SHARES[:, 0]
    term, eta = regression(statement, y), np.random.default_rng(1).normal(size=y.shape)
    planes = term.at(eta)
    np.testing.assert_allclose(planes[VALUE].sum(axis=0), expected(eta, y), atol=1e-12)
    for k, step in enumerate(1e-6 * np.eye(term.columns)):
        slope = (expected(eta + step, y) - expected(eta - step, y)) / 2e-6
        np.testing.assert_allclose(planes[SLOPE, k], slope, rtol=1e-6, atol=1e-7)
        bend = (term.at(eta + step)[SLOPE] - term.at(eta - step)[SLOPE]) / 2e-6
        np.testing.assert_allclose(hessians(planes)[:, k], bend.T, rtol=1e-6, atol=1e-7)
    assert np.isfinite(term.at(y)).all()  # no residual
    assert term.curvature_bound == pytest.approx(bound) if bound else term.curvature_bound < INF
    assert np.linalg.eigvalsh(hessians(planes)).max() <= term.curvature_bound * (1 + 1e-12)
    if term.curvature_bound < INF:
        far = term.at(1e4 * eta)
        assert np.isfinite(far).all()
        np.testing.assert_allclose(far[VALUE].sum(axis=0), expected(1e4 * eta, y), rtol=1e-12, atol=1e-10)


@pytest.mark.parametrize(
    ("statement", "bad", "message"),
    [
        ("generator sum(log(1 + exp(eta)))", 2, "is 2 in row 5.* between 0 and 1"),
        ("generator sum(3 * w * log(1 + exp(eta)))", 7, f"row 5.* between 0 and {3 * W[5]:g}"),
        ("generator sum(exp(eta))", -1, "row 5.* at least 0"),
        ("generator sum(log(cosh(eta)))", -1.5, "between -1 and 1"),
        ("generator sum(sqrt(1 + eta^2))", -1.5, "between -1 and 1"),
        ("generator sum(huber(eta, 2))", 3, "between -2 and 2"),
        ("generator sum(max(eta, 0)^2)", -1, "at least 0"),
        ("loss sum(w * (exp(eta) - y * eta)) / n", -1, "at least 0"),
        ("loss sum(y * exp(-eta) + eta)", -1, "at least 0"),
        ("generator sum(logsumexp(eta[i,:]))", [1, 1, 0], "sum of the response y is 2 in row 5.* to be 1"),
        ("generator sum(logsumexp(eta[i,:]))", [2, -1, 0], "row 5, column 1.* at least 0"),
        ("generator sum(log(1 + sum(exp(eta[i,:]))))", [1, 1, 0], "between 0 and 1"),
        (
            "generator sum(sqrt(1 + sum_squares(eta[i,:])))",
            [3, 4, 0],
            "norm of the response y is 5.* at most 1",
        ),
    ],
)
def test_the_first_row_out_of_range_is_named(statement, bad, message):
    y = (SHARES if np.ndim(bad) else SHARES[:, 0]).copy()
    y[[5, 9]] = bad
    with pytest.raises(InputError, match=message):
        regression(statement, y)


@pytest.mark.parametrize(
    ("statement", "support", "cause"),
    [
        ("loss sum(abs(y - eta))", None, "`sum(abs(y - eta))` is not proved to have a slope"),
        (
            "loss sum(max(0, 1 - y * eta)) + sum_squares(eta)",
            None,
            "apply: `sum(max(0, 1 - y * eta))` is not",
        ),
        ("loss sum(max(1, eta)^2) + sum(exp(-eta))", None, "apply: `sum(max(1, eta)^2)` is not"),
        ("loss sum(abs(y - eta)^1.5)", None, "finite curvature"),
        ("generator -sum(log(-eta))", None, "finite curvature"),
    ],
)
def test_the_fallback_names_its_cause(statement, support, cause):
    text = " ".join(estimator(statement, support=support).explain().split())
    assert cause in text
    assert "Cause no faster solver takes" in text


@pytest.mark.parametrize(
    ("statement", "support", "cause"),
    [
        ("loss norm(y - eta)", None, "`norm(y - eta)` is neither"),
        ("generator sum(exp(eta)) + sum(theta^4)", None, "`sum(theta^4)` is more than a ridge"),
        ("generator sum(exp(eta)) + norm(theta)", None, "`norm(theta)` is not a ridge"),
        ("generator sum(exp(eta)) subject to theta >= 1", None, "`theta >= 1` bounds theta"),
        ("generator sum(exp(eta))", "norm(z, 1) <= lam", "`norm(z, 1) <= lam` is not a box"),
        ("generator sum(exp(eta))", "1 <= z[j] <= 2", "is not known to hold 0"),
    ],
)
def test_a_smooth_loss_without_screening_says_why_and_keeps_a_solver_of_its_own(statement, support, cause):
    text = " ".join(estimator(statement, support=support).explain().split())
    assert cause in text
    assert "coordinate descent" in text or "proximal gradient" in text


@pytest.mark.parametrize(
    "statement",
    [
        "loss sum(log(1 + (y - eta)^2))",
        "loss sum((y - 1 / (1 + exp(-eta)))^2)",
        "loss -sum(huber(y - eta, d))",
        "loss sum(huber(y - eta, d - 1))",
        "loss sum(huber(exp(eta) - 3, d))",
        "loss sum(min((y - eta)^2, 1))",
        "generator sum(exp(eta)) - sum_squares(theta)",
    ],
)
def test_what_is_not_convex_is_refused(statement):
    with pytest.raises(SpecError, match="convex"):
        estimator(statement)
