"""Smooth losses of products with theta, against cvxpy models written by hand."""

import warnings

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse
from scipy.special import expit

import cse

P = 7
NEWTON, DESCENT, GRADIENT = "proximal Newton", "coordinate descent", "proximal gradient"
SHAPES = {"vector(p)": (P,), "matrix(p, p)": (P, P), "symmetric(p)": (P, P)}
VECTOR, MATRIX, SYMMETRIC = SHAPES
OFF = 1 - np.eye(P)

# The set, and its penalty at level 1.
LASSO = "dual(lam * sum(abs(theta)))", lambda t: cp.sum(cp.abs(t))
NETWORK = "abs(z[i,j]) <= lam for i != j, z[i,i] == 0", lambda t: cp.sum(cp.abs(cp.multiply(OFF, t)))
ROWS = "norm(z[j,:]) <= lam", lambda t: cp.sum(cp.norm(t, axis=1))
NUCLEAR = "sv(z) <= lam", cp.normNuc
FUSED = "dual(lam * sum(abs(theta[j+1] - theta[j])))", lambda t: cp.norm1(cp.diff(t))
SPARSE_FUSED = (
    "dual(lam * sum(abs(theta[j+1] - theta[j])) + lam * norm(theta, 1))",
    lambda t: cp.norm1(cp.diff(t)) + cp.norm1(t),
)
LARGEST = "norm(z, 1) <= lam", lambda t: cp.norm(t, "inf")


def squares(t, d):
    return cp.sum_squares(d["X"] @ t) / 2


def logistic(t, d):
    return cp.sum(cp.logistic(d["X"] @ t))


def log_cosh(t, d):
    return cp.sum(cp.logistic(2 * d["X"] @ t) - d["X"] @ t - np.log(2))


def softmax(t, d):
    return cp.sum(cp.log_sum_exp(d["X"] @ t, axis=1))


def barrier(t, d):
    return squares(t, d) - cp.sum(cp.log(cp.diag(t)))


# The space, the generator, the set, the solver, the generator in cvxpy, and its constraints there.
SQUARES = "sum_squares(X @ theta) / 2"
CASES = {
    "lasso": (VECTOR, SQUARES, LASSO, NEWTON, squares),
    "indexed": (VECTOR, "sum(sum(X[i,j] * theta[j])^2 for i) / 2", LASSO, NEWTON, squares),
    "by rows": (VECTOR, "sum(sum(theta * X[i,:])^2 for i) / 2", LASSO, NEWTON, squares),
    "rows": (MATRIX, SQUARES, ROWS, NEWTON, squares),
    "softmax": (MATRIX, "sum(log(sum(exp(sum(X[i,j] * theta[j,c])) for c)) for i)", LASSO, NEWTON, softmax),
    "subscripted": (MATRIX, "sum(logsumexp((X @ theta)[i,:]))", LASSO, NEWTON, softmax),
    "symmetric": (SYMMETRIC, "sum(log(cosh(X @ theta)))", LASSO, NEWTON, log_cosh),
    "signs": (
        VECTOR,
        "sum(log(1 + exp(X @ theta))) subject to theta >= 0",
        LASSO,
        NEWTON,
        logistic,
        lambda t, d: [t >= 0],
    ),
    "trace": (SYMMETRIC, SQUARES, NETWORK, DESCENT, squares),
    "barrier": (SYMMETRIC, f"{SQUARES} - sum(log(theta[i,i]))", NETWORK, DESCENT, barrier),
    "barrier by columns": (MATRIX, f"{SQUARES} - sum(log(theta[i,i]))", NETWORK, DESCENT, barrier),
    "both sides": (
        SYMMETRIC,
        "sum_squares(X @ theta @ B) / 2",
        LASSO,
        DESCENT,
        lambda t, d: cp.sum_squares(d["X"] @ t @ d["B"]) / 2,
    ),
    "right side": (
        MATRIX,
        "sum_squares(theta @ B) + sum_squares(theta)",
        LASSO,
        DESCENT,
        lambda t, d: cp.sum_squares(t @ d["B"]) + cp.sum_squares(t),
    ),
    "two products": (
        VECTOR,
        f"{SQUARES} + sum_squares(B @ theta - 1) + 3",
        LASSO,
        DESCENT,
        lambda t, d: squares(t, d) + cp.sum_squares(d["B"] @ t - 1) + 3,
    ),
    "bounds": (
        VECTOR,
        f"{SQUARES} subject to -0.1 <= theta <= 0.2",
        LASSO,
        DESCENT,
        squares,
        lambda t, d: [t >= -0.1, t <= 0.2],
    ),
    "total": (
        VECTOR,
        f"{SQUARES} subject to sum(theta) == 1",
        LASSO,
        DESCENT,
        squares,
        lambda t, d: [cp.sum(t) == 1],
    ),
    "returns": (
        VECTOR,
        f"{SQUARES} subject to sum(theta) == 1, theta >= 0, sum(w * theta) >= 0.3",
        LASSO,
        DESCENT,
        squares,
        lambda t, d: [cp.sum(t) == 1, t >= 0, d["w"] @ t >= 0.3],
    ),
    "equalities": (
        VECTOR,
        f"{SQUARES} subject to E @ theta == 1",
        LASSO,
        DESCENT,
        squares,
        lambda t, d: [d["E"] @ t == 1],
    ),
    "root": (
        VECTOR,
        "9 * sqrt(1 + sum_squares(X @ theta - y))",
        LASSO,
        DESCENT,
        lambda t, d: 9 * cp.norm(cp.hstack([d["X"] @ t - d["y"], np.ones(1)])),
    ),
    "fused": (VECTOR, SQUARES, FUSED, GRADIENT, squares),
    "nuclear": (MATRIX, "sum(log(cosh(X @ theta)))", NUCLEAR, GRADIENT, log_cosh),
    "bounded logistic": (
        VECTOR,
        "sum(log(1 + exp(X @ theta))) subject to abs(theta) <= 0.2",
        LASSO,
        GRADIENT,
        logistic,
        lambda t, d: [cp.abs(t) <= 0.2],
    ),
    "in a ball": (
        VECTOR,
        f"{SQUARES} subject to norm(theta) <= 0.2",
        LASSO,
        GRADIENT,
        squares,
        lambda t, d: [cp.norm(t) <= 0.2],
    ),
    "quartic": (
        VECTOR,
        f"{SQUARES} + sum(theta^4)",
        LARGEST,
        GRADIENT,
        lambda t, d: squares(t, d) + cp.sum(t**4),
    ),
}
DECLARED = {"X": "matrix(n, p)", "B": "matrix(p, p)", "E": "matrix(2, p)", "w": "vector(p)", "y": "vector(n)"}


def compiled(space, generator, support):
    names = [
        name
        for name in DECLARED
        if name in generator.replace("(", " ").replace("[", " ").replace(")", " ").split()
    ]
    lines = "".join(f"param {name} : {DECLARED[name]}\n" for name in names)
    text = (
        f"input x : {space}\n{lines}param lam >= 0\ngenerator {generator}\nsymmetry none\nsupport {support}"
    )
    return cse.compile(f"estimator e {{\n{text}\n}}"), names


def drawn(space, rows, seed):
    """x is within the reach of X, and of the slope of every loss."""
    random = np.random.default_rng([seed, rows])
    X = random.normal(size=(rows, P)) + 0.5 * random.normal(size=(rows, 1))
    if rows < 20:
        X[:, -1] = X[:, 0] - X[:, 1]
    response = random.dirichlet(np.ones(P), rows)
    x = X.T @ (random.uniform(0.05, 0.95, rows) if space == VECTOR else response)
    x = (X.T @ X @ np.diag(random.normal(size=P)) @ X.T @ X / rows**2 / 4) if space == SYMMETRIC else x
    data = {
        "X": X,
        "B": random.normal(size=(P, P)),
        "E": random.normal(size=(2, P)),
        "w": np.linspace(-1, 1, P),
    }
    return (x + x.T) / 2 if space == SYMMETRIC else x, data | {"y": random.normal(size=rows)}


def best(objective, constraints):
    problem = cp.Problem(cp.Minimize(objective), constraints)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return problem.solve(solver="CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)


def assert_solves(fit, variables, objective, constraints, optimum):
    for variable, value in variables:
        variable.value = value
    slack = 2e-7 * (1 + abs(optimum))
    assert fit.status == "optimal" and fit.gap <= 10 * slack
    assert all(np.max(each.violation()) <= 1e-10 for each in constraints)
    assert fit.objective == pytest.approx(objective.value, rel=1e-9, abs=1e-9)
    assert -slack <= fit.objective - optimum <= fit.gap + slack


@pytest.mark.parametrize("name", CASES)
def test_generators_match_cvxpy(name):
    space, generator, (support, penalty), solver, value, *limits = CASES[name]
    estimator, names = compiled(space, generator, support)
    for rows in (5, 40):
        x, data = drawn(space, rows, len(name))
        given = {each: data[each] for each in names}
        t, levels = cp.Variable(SHAPES[space], symmetric=space == SYMMETRIC), [0.6, 0.25, 0.1]
        constraints = limits[0](t, data) if limits else []
        for lam, on_path in zip(levels, estimator.path(x, lam=levels, **given)):
            objective = value(t, data) - cp.sum(cp.multiply(x, t)) + lam * penalty(t)
            optimum = best(objective, constraints)
            for fit in (estimator.fit(x, lam=lam, **given), on_path):
                assert_solves(fit, [(t, fit.theta)], objective, constraints, optimum)
                assert fit.solver == solver
                assert np.sum(fit.z * fit.theta) == pytest.approx(lam * penalty(t).value, rel=1e-3, abs=1e-6)
        for steps in (1, 3, 10):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", cse.ConvergenceWarning)
                early = estimator.fit(x, lam=lam, max_iter=steps, **given)
            assert not early.objective - early.gap > optimum + 2e-7 * (1 + abs(optimum))


MAINS = [
    (SQUARES, squares),
    ("sum(log(cosh(X @ theta)))", log_cosh),
    ("sum(exp(X @ theta))", lambda t, d: cp.sum(cp.exp(d["X"] @ t))),
    ("40 * log(sum(exp(X @ theta)))", lambda t, d: 40 * cp.log_sum_exp(d["X"] @ t)),
    ("40 * norm(X @ theta - 1)", lambda t, d: 40 * cp.norm(cp.vec(d["X"] @ t - 1, "C"))),
    (
        "sum(huber(B @ B @ theta, 1)) + " + SQUARES,
        lambda t, d: cp.sum(cp.huber(d["B"] @ d["B"] @ t)) / 2 + squares(t, d),
    ),
]
# Each keeps the objective bounded, whatever x is.
ADDITIONS = [
    (" + sum_squares(theta - 1) / 4", lambda t: cp.sum_squares(t - 1) / 4, lambda t: []),
    (" subject to -0.3 <= theta <= 0.1", lambda t: 0, lambda t: [t >= -0.3, t <= 0.1]),
    (" + sum(cosh(theta))", lambda t: cp.sum(cp.exp(t) + cp.exp(-t)) / 2, lambda t: []),
    (" + sum_squares(theta) subject to theta >= 0", cp.sum_squares, lambda t: [t >= 0]),
    (" + sum_squares(theta) subject to sum(theta) <= -1", cp.sum_squares, lambda t: [cp.sum(t) <= -1]),
]
SETS = {
    VECTOR: [LASSO, FUSED, SPARSE_FUSED, LARGEST],
    MATRIX: [LASSO, ROWS, NUCLEAR],
    SYMMETRIC: [LASSO, NETWORK],
}


@pytest.mark.parametrize("seed", range(12))
def test_random_compositions_match_cvxpy(seed):
    random = np.random.default_rng(seed)
    space, (main, value) = list(SHAPES)[random.integers(3)], MAINS[seed % len(MAINS)]
    addition, added, limits = ADDITIONS[seed % len(ADDITIONS)]
    support, penalty = SETS[space][random.integers(len(SETS[space]))]
    estimator, names = compiled(space, main + addition, support)
    x, data = drawn(space, (6, 30)[random.integers(2)], seed)
    t, given = cp.Variable(SHAPES[space], symmetric=space == SYMMETRIC), {each: data[each] for each in names}
    for fit, lam in zip(estimator.path(x, lam=[1.0, 0.2], **given), [1.0, 0.2], strict=True):
        objective, constraints = (
            value(t, data) + added(t) - cp.sum(cp.multiply(x, t)) + lam * penalty(t),
            limits(t),
        )
        assert_solves(fit, [(t, fit.theta)], objective, constraints, best(objective, constraints))


def weighted(values, w):
    return cp.sum(w @ values)


LOSSES = {
    "squares": ("loss sum_squares(y - eta) / 2", lambda e, y, w: weighted((y - e) ** 2, w) / 2),
    "logistic": (
        "generator sum(log(1 + exp(eta)))",
        lambda e, y, w: weighted(cp.logistic(e) - cp.multiply(y, e), w),
    ),
    "huber": ("loss sum(huber(y - eta, 0.3))", lambda e, y, w: weighted(cp.huber(y - e, 0.3), w) / 2),
    "root": ("loss 3 * norm(y - eta)", lambda e, y, w: 3 * cp.norm(cp.multiply(np.sqrt(w), y - e))),
    "softmax": (
        "generator sum(logsumexp(eta[i,:]))",
        lambda e, y, w: w @ cp.log_sum_exp(e, axis=1) - weighted(cp.multiply(y, e), w),
    ),
}
LIMITS = {
    "": lambda t: [],
    " subject to sum(theta) == 0": lambda t: [cp.sum(t) == 0],
    " subject to -0.05 <= theta <= 0.1": lambda t: [t >= -0.05, t <= 0.1],
}
FREE, CONTRAST, BOXED = LIMITS


@pytest.mark.filterwarnings("ignore::cse.DataWarning")
@pytest.mark.parametrize(
    ("loss", "limits", "support", "solver"),
    [
        ("squares", FREE, FUSED, GRADIENT),
        ("squares", FREE, NUCLEAR, GRADIENT),
        ("squares", CONTRAST, LASSO, DESCENT),
        ("squares", BOXED, LASSO, DESCENT),
        ("logistic", FREE, SPARSE_FUSED, GRADIENT),
        ("logistic", BOXED, LASSO, GRADIENT),
        ("huber", FREE, LARGEST, GRADIENT),
        ("root", FREE, LASSO, DESCENT),
        ("root", FREE, SPARSE_FUSED, GRADIENT),
        ("softmax", FREE, NUCLEAR, GRADIENT),
    ],
)
def test_designs_with_weights_and_offsets_match_cvxpy(loss, limits, support, solver, monkeypatch):
    monkeypatch.setattr("cse.runtime.solvers.smooth.gram.CHEAP_FEATURES", 10)
    (statement, value), (support, penalty) = LOSSES[loss], support
    shape = (3,) if penalty is cp.normNuc else ()
    estimator = cse.compile(
        f"""estimator e {{
          input y : {"matrix(n, k)" if shape else "vector(n)"} from response
          design X : matrix(n, p) from features with intercept
          param lam >= 0
          {statement}{limits}
          support {support}
        }}"""
    )
    random = np.random.default_rng(len(loss + support))
    for rows, width, form in (
        (40, 6, np.asarray),
        (20, 24, np.asfortranarray),
        (30, 12, scipy.sparse.csc_array),
    ):
        X = (random.normal(size=(rows, width)) + 1) * (random.random((rows, width)) < 0.7)
        X[:, 3] = X[:, 2]
        signal = (X[:, :4] - 0.7) @ random.normal(size=(4, *shape)) + random.normal(size=(rows, *shape))
        y = (
            np.eye(3)[signal.argmax(axis=1)]
            if loss == "softmax"
            else 1.0 * (signal > 0)
            if loss == "logistic"
            else signal
        )
        w, offset = random.integers(0, 4, rows) + 0.0, 0.3 * random.normal(size=y.shape)
        t, b = cp.Variable((width, *shape)), cp.Variable((1, *shape))
        eta, constraints = X @ t + np.ones((rows, 1)) @ b + offset, LIMITS[limits](t)
        levels = [12.0, 8.0, 5.0] if loss == "root" else [8.0, 3.0, 1.0]
        given = {"X": form(X), "sample_weight": w, "offset": offset}
        path = estimator.path(y, lam=levels, **given)
        for lam, fit in (
            (path.values[2], path[2]),
            (path.values[1], estimator.fit(y, lam=path.values[1], **given)),
        ):
            objective = value(eta, y, w) + lam * penalty(t)
            optimum, found = best(objective, constraints), np.reshape(fit.intercept, b.shape)
            assert_solves(fit, [(t, fit.theta), (b, found)], objective, constraints, optimum)
            assert fit.solver == solver
        if loss == "logistic":
            assert fit.predict(X, offset=0) == pytest.approx(expit(X @ fit.theta + fit.intercept))
    assert estimator.select(y, X=X, by="cv", cv=3, lam=[1.0, 0.6]).status == "optimal"


@pytest.mark.parametrize("ridge", ["", " + 0.5 * sum_squares(theta)"])
@pytest.mark.parametrize(
    ("generator", "value"), [(SQUARES, squares), ("sum(log(1 + exp(X @ theta)))", logistic)]
)
def test_a_design_too_large_to_recover_a_response(generator, value, ridge, monkeypatch):
    monkeypatch.setattr("cse.runtime.solvers.regression.moments.COLUMNS_PER_PASS", 0)
    random = np.random.default_rng(1)
    X = random.normal(size=(30, 90))
    x, t = X.T @ (X[:, 0] + random.normal(size=30) > 0), cp.Variable(90)
    for lam in (4.0, 1.0, 0.05):
        fit = compiled(VECTOR, generator + ridge, LASSO[0])[0].fit(x, X=X, lam=lam)
        objective = value(t, {"X": X}) - x @ t + lam * cp.norm1(t) + 0.5 * bool(ridge) * cp.sum_squares(t)
        assert_solves(fit, [(t, fit.theta)], objective, [], best(objective, []))
        assert fit.solver == NEWTON


@pytest.mark.parametrize("name", ["lasso", "trace", "both sides", "fused", "total", "softmax", "nuclear"])
def test_an_input_out_of_reach_has_no_solution(name):
    space, generator, (support, _), *_ = CASES[name]
    estimator, names = compiled(space, generator, support)
    data, x = drawn(space, 3, 0)[1], np.random.default_rng(0).normal(size=SHAPES[space])
    with pytest.raises(cse.NoSolutionError, match=r"unbounded|no minimum"):
        estimator.fit(x + x.T, lam=0.01, **{each: data[each] for each in names})


def test_a_ray_that_the_penalty_only_just_allows_is_found():
    X, B = np.random.default_rng(0).normal(size=(2, 30, 60)) / 30**0.5
    text = """estimator e {
      input x : symmetric(p) param X : matrix(n, p) param B : matrix(p, m) param lam >= 0
      generator sum_squares(X @ theta @ B) / 2 symmetry none support abs(z[i,j]) <= lam
    }"""
    estimator, x = cse.compile(text), X.T @ X - B.T @ B
    assert estimator.fit(x, X=X, B=B.T, lam=0.32).status == "optimal"
    with pytest.raises(cse.NoSolutionError, match="unbounded"):
        estimator.fit(x, X=X, B=B.T, lam=0.25, max_iter=70)


@pytest.mark.parametrize(
    ("space", "support"),
    [(SYMMETRIC, NETWORK[0]), (MATRIX, "abs(z[i,j]) <= lam for i < j, z[i,i] == 0, z[i,j] free for i > j")],
)
def test_a_logarithm_falls_without_end_where_nothing_holds_it(space, support):
    estimator, _ = compiled(space, CASES["barrier"][1], support)
    x, X = np.zeros((20, 20)), np.random.default_rng(0).normal(size=(10, 20))
    assert estimator.fit(x, X=X, lam=0.1).status == "optimal"
    with pytest.raises(cse.NoSolutionError, match="unbounded"):
        estimator.fit(x, X=X, lam=0.0, max_iter=70)


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_a_root_that_interpolates_stays_with_descent(unit):
    estimator, _ = compiled(VECTOR, "norm(X @ theta - y)", LASSO[0])
    random, t, levels = np.random.default_rng(0), cp.Variable(60), [3.0, 1.2, 0.8, 0.3, 0.03]
    X, y = random.normal(size=(20, 60)), random.normal(size=20)
    given = {"X": X, "y": unit * y}
    for lam, on_path in zip(levels, estimator.path(np.zeros(60), lam=levels, **given), strict=True):
        objective = cp.norm(X @ t - y) + lam * cp.norm1(t)
        optimum = best(objective, [])
        for fit in (estimator.fit(np.zeros(60), lam=lam, **given), on_path):
            t.value = fit.theta / unit
            assert (fit.solver, fit.status) == (DESCENT, "optimal")
            assert [objective.value, fit.objective / unit] == pytest.approx([optimum] * 2, rel=1e-7)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cse.ConvergenceWarning)
            for steps in (4, 8, 16):
                early = estimator.fit(np.zeros(60), lam=lam, max_iter=steps, **given)
                assert not (early.objective - early.gap) / unit > optimum * (1 + 1e-7)


@pytest.mark.filterwarnings("ignore::cse.DataWarning")
def test_a_root_of_a_constant_or_all_but_exact_response():
    estimator = cse.compile(
        f"""estimator e {{
          input y : vector(n) from response
          design X : matrix(n, p) from features with intercept
          param lam >= 0
          loss norm(y - eta)
          support {LASSO[0]}
        }}"""
    )
    random = np.random.default_rng(0)
    X, theta = random.normal(size=(40, 5)), np.array([1.0, -2.0, 0.0, 0.0, 3.0])
    for y, expected in ((np.full(40, 3.0), 0.0), (X @ theta + 1e-5 * random.normal(size=40), theta)):
        fit = estimator.fit(y, X=X, lam=0.1)
        assert fit.status == "optimal" and fit.theta == pytest.approx(expected, abs=1e-4)


def test_constraints_that_nothing_meets_are_refused():
    estimator, _ = compiled(VECTOR, CASES["returns"][1], LASSO[0])
    x, data = drawn(VECTOR, 40, 0)
    with pytest.raises(cse.NoSolutionError, match="infeasible"):
        estimator.fit(x, lam=0.1, X=data["X"], w=data["w"] - 2)


def test_classes_that_a_free_direction_separates_have_no_solution():
    estimator = cse.compile(
        f"""estimator e {{
          input y : vector(n) from response
          design X : matrix(n, p) from features with intercept
          param lam >= 0
          generator sum(log(1 + exp(eta)))
          support {FUSED[0]}
        }}"""
    )
    X = np.random.default_rng(0).normal(size=(30, 5))
    for y in (X.sum(axis=1) > 0, np.ones(30)):
        with pytest.raises(cse.NoSolutionError):
            estimator.fit(1.0 * y, X=X, lam=1.0)


@pytest.mark.parametrize(
    ("statement", "solver"),
    [
        ("generator quad_form(theta, S) / 2 symmetry none", NEWTON),
        ("loss sum_squares(X @ theta) / 2 - sum(x * theta)", NEWTON),
        ("loss quad_form(theta, S) / 2 - sum(x[j] * theta[j]) subject to abs(theta) <= 99", DESCENT),
    ],
)
def test_other_spellings_give_the_same_fit(statement, solver):
    x, data = drawn(VECTOR, 40, 0)
    X = data["X"]
    name, declared, value = ("S", "symmetric(p)", X.T @ X) if "S" in statement else ("X", "matrix(n, p)", X)
    text = f"input x : vector(p) param {name} : {declared} param lam >= 0 {statement} support {LASSO[0]}"
    fit = cse.compile(f"estimator e {{ {text} }}").fit(x, lam=1.0, **{name: value})
    plain = compiled(VECTOR, SQUARES, LASSO[0])[0].fit(x, X=X, lam=1.0)
    assert (fit.solver, fit.status) == (solver, "optimal")
    assert fit.objective == pytest.approx(plain.objective, rel=1e-8)
