"""Random compositions of loss, terms in theta and set, against cvxpy models written by hand."""

import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse

import cse

P, K = 12, 3
GROUPS = np.arange(P) // 3


def noisy(signal, random):
    return signal + random.normal(size=signal.shape)


def binary(signal, random):
    return 1.0 * (noisy(signal, random) > 0)


def spins(signal, random):
    return 2 * binary(signal, random) - 1


def counts(signal, random):
    return 1.0 * random.poisson(np.exp(np.clip(signal, -2, 2)))


def classes(signal, random):
    return np.eye(K)[noisy(signal, random).argmax(axis=1)]


def with_reference(signal, random):
    return classes(signal, random) * random.integers(2, size=(len(signal), 1))


def inner(y, eta):
    return cp.sum(cp.multiply(y, eta))


# The statement, the same in cvxpy, and how to draw a response.
BY_ENTRY = [
    ("generator sum_squares(eta) / 2", lambda t, y: cp.sum_squares(t) / 2 - inner(y, t), noisy),
    ("generator sum(log(1 + exp(eta)))", lambda t, y: cp.sum(cp.logistic(t)) - inner(y, t), binary),
    ("generator sum(exp(eta))", lambda t, y: cp.sum(cp.exp(t)) - inner(y, t), counts),
    ("generator sum(log(2 * cosh(eta)))", lambda t, y: cp.sum(cp.logistic(2 * t) - t) - inner(y, t), spins),
    ("loss sum(huber(y - eta, 0.5))", lambda t, y: cp.sum(cp.huber(y - t, 0.5)) / 2, noisy),
    ("loss sum(max(0, 1 - y * eta)^2)", lambda t, y: cp.sum_squares(cp.pos(1 - cp.multiply(y, t))), spins),
    ("loss sum((y - eta)^4) / 4", lambda t, y: cp.sum((y - t) ** 4) / 4, noisy),
]
BY_ROW = [
    (
        "generator sum(logsumexp(eta[i,:]))",
        lambda t, y: cp.sum(cp.log_sum_exp(t, axis=1)) - inner(y, t),
        classes,
    ),
    (
        "generator sum(log(1 + sum(exp(eta[i,:]))))",
        lambda t, y: cp.sum(cp.log_sum_exp(cp.hstack([t, 0 * y[:, :1]]), axis=1)) - inner(y, t),
        with_reference,
    ),
    (
        "loss sum(sqrt(1 + sum_squares(y[i,:] - eta[i,:])))",
        lambda t, y: cp.sum(cp.norm(cp.hstack([y - t, np.ones((len(y), 1))]), axis=1)),
        noisy,
    ),
]


def group_norms(theta):
    return sum(cp.norm(theta[np.flatnonzero(g == GROUPS)]) for g in range(GROUPS.max() + 1))


def row_norms(theta):
    return cp.sum(cp.norm(theta, axis=1))


# The set, and its penalty at lam = 1 with the constraints that it implies.
VECTOR_SETS = [
    ("abs(z[j]) <= lam * w[j]", lambda t, w: (w @ cp.abs(t), [])),
    ("z[j] <= lam * w[j]", lambda t, w: (w @ t, [t >= 0])),
    ("-2 * lam <= z[j] <= lam", lambda t, w: (cp.sum(cp.maximum(t, -2 * t)), [])),
    ("norm(z[g]) <= lam * sqrt(size(g)) for g in groups", lambda t, w: (3**0.5 * group_norms(t), [])),
    (
        "dual(lam * sum(w * abs(theta)) / 2 + lam * sum(norm(theta[g]) for g in groups))",
        lambda t, w: (w @ cp.abs(t) / 2 + group_norms(t), []),
    ),
]
MATRIX_SETS = [
    ("abs(z[j,c]) <= lam * w[j]", lambda t, w: (cp.sum(w @ cp.abs(t)), [])),
    ("norm(z[j,:]) <= lam * w[j]", lambda t, w: (w @ cp.norm(t, axis=1), [])),
    (
        "dual(lam * sum(abs(theta)) / 2 + lam * sum(norm(theta[j,:])))",
        lambda t, w: (cp.sum(cp.abs(t)) / 2 + row_norms(t), []),
    ),
]
TERMS = [
    ("", lambda t: (0, [])),
    ("", lambda t: (0, [])),
    ("+ sum_squares(theta)", lambda t: (cp.sum_squares(t), [])),
    ("+ sum((theta - 0.1)^2) / 4 + 2", lambda t: (cp.sum_squares(t - 0.1) / 4 + 2, [])),
    ("subject to theta >= 0", lambda t: (0, [t >= 0])),
]


def pick(random, options):
    return options[random.integers(len(options))]


@pytest.mark.parametrize("seed", range(40))
def test_random_compositions_agree_with_cvxpy(seed):
    random = np.random.default_rng(seed)
    statement, loss, draw = case = (BY_ENTRY + BY_ROW)[seed % 10]
    columns = (K,) if case in BY_ROW or random.random() < 0.25 else ()
    support, penalty = pick(random, MATRIX_SETS if columns else VECTOR_SETS)
    more, terms = pick(random, TERMS)
    rows, has_intercept = pick(random, [40, 80]), random.random() < 0.7
    X = random.normal(size=(rows, P)) * (random.random((rows, P)) < 0.7) + 0.3 * random.integers(2, size=P)
    y = draw(X[:, :3] @ random.normal(size=(3, *columns)) / 2, random)
    w = random.uniform(0.5, 2, P) * (np.arange(P) != pick(random, [4, P]))
    estimator = cse.compile(f"""estimator e {{
      input y : {"matrix(n, k)" if columns else "vector(n)"}
      design X : matrix(n, p) {"with intercept" * has_intercept}
      param lam >= 0
      param w : vector(p) >= 0
      param groups : partition(p, m)
      {statement} {more}
      support {support}
    }}""")

    theta, intercept, lam = cp.Variable((P, *columns)), cp.Variable(columns), cp.Parameter(nonneg=True)
    eta = X @ theta + has_intercept * (cp.outer(np.ones(rows), intercept) if columns else intercept)
    (size, implied), (extra, stated) = penalty(theta, w), terms(theta)
    reference = cp.Problem(cp.Minimize(loss(eta, y) + extra + lam * size), implied + stated)

    given = {
        "X": pick(random, [np.array, np.asfortranarray, scipy.sparse.csr_array])(X),
        "w": w,
        "groups": GROUPS,
    }
    fits = [estimator.fit(y, lam=3.0, **given), *estimator.path(y, lam=[12.0, 5.0, 1.0], **given)]
    for fit in fits:
        lam.value = fit.params["lam"]
        optimum = reference.solve(cp.CLARABEL)
        assert (fit.solver, fit.status) == ("proximal Newton", "optimal")
        assert fit.objective == pytest.approx(optimum, rel=1e-6, abs=1e-5)
        assert np.abs(theta.value[fit.reduction.labels < 0]).max(initial=0) < 1e-3
        # The objective is that of the point reported.
        theta.value = fit.theta
        intercept.value = fit.intercept if has_intercept else np.zeros(columns)
        assert reference.objective.value == pytest.approx(fit.objective, rel=1e-9, abs=1e-9)


HUBER = """estimator e {
  input y : vector(n)  design X : matrix(n, p) with intercept  param lam >= 0
  loss sum(huber(y - eta, 0.75))  support abs(z[j]) <= lam
}"""


def test_a_loss_runs_in_a_worker_and_from_its_emitted_file(tmp_path):
    estimator = cse.compile(HUBER)
    X = np.random.default_rng(0).normal(size=(20, 3))
    y = X[:, 0] + np.sin(np.arange(20))
    expected = estimator.fit(y, X=X, lam=0.5).objective
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        assert pool.submit(estimator.fit, y, X=X, lam=0.5).result().objective == pytest.approx(expected)
    (tmp_path / "e.cse").write_text(HUBER)
    run = {"cwd": tmp_path, "check": True, "capture_output": True, "text": True}
    module = subprocess.run([sys.executable, "-m", "cse", "emit", "e.cse"], **run).stdout
    # With no file behind it, and from the cache on disk.
    script = (
        f"{module}\nprint(solve({y.tolist()}, X={X.tolist()}, lam=0.5).objective, LOSS.compiled.cache_hits)"
    )
    objective, hits = subprocess.run([sys.executable, "-"], input=script, **run).stdout.split()
    assert (float(objective), hits) == (pytest.approx(expected), "1")


@pytest.mark.parametrize(
    ("generator", "loss", "draw"),
    [
        ("sum_squares(X @ theta) / 2", lambda t: cp.sum_squares(t) / 2, noisy),
        ("sum(log(1 + exp(X @ theta)))", lambda t: cp.sum(cp.logistic(t)), binary),
        ("sum(exp(X @ theta))", lambda t: cp.sum(cp.exp(t)), counts),
    ],
)
@pytest.mark.parametrize(("rows", "ridge"), [(40, 0), (8, 0), (8, 1)])
def test_a_generator_in_a_product_reaches_the_same_solver(generator, loss, draw, rows, ridge):
    random = np.random.default_rng(rows)
    X = random.normal(size=(rows, P))
    x = X.T @ draw(X[:, 0], random)
    fit = cse.compile(f"""estimator e {{
      input x : vector(p)  param X : matrix(n, p)  param lam >= 0
      generator {generator} + {ridge} * sum_squares(theta)  symmetry none  support abs(z[j]) <= lam
    }}""").fit(x, X=X, lam=1)
    theta = cp.Variable(P)
    objective = loss(X @ theta) + ridge * cp.sum_squares(theta) - x @ theta + cp.norm1(theta)
    assert (fit.solver, fit.status) == ("proximal Newton", "optimal")
    assert fit.objective == pytest.approx(cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL), abs=1e-5)


@pytest.mark.parametrize("loss", ["sum_squares(y - #)", "sum(log(1 + exp((#)[i])) - y[i] * (#)[i])"])
def test_the_product_of_the_design_and_theta_is_eta(loss):
    random = np.random.default_rng(0)
    design, y, offset = random.normal(size=(20, 4)), random.integers(0, 2, 20), random.normal(size=20)
    text = f"estimator e {{ input y : vector(n) design X : matrix(n, p) loss {loss} support abs(z) <= 1 }}"
    named, spelled = (
        cse.compile(text.replace("#", eta)).fit(y, X=design, offset=offset) for eta in ("eta", "X @ theta")
    )
    assert spelled.solver == named.solver
    assert spelled.objective == pytest.approx(named.objective)
