"""A log-determinant plus formulas and bounds on the entries, against cvxpy and the optimality conditions."""

import functools
import pickle

import cvxpy as cp
import numpy as np
import pytest

import cse
from cse.errors import ConvergenceWarning, NoSolutionError

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
SOLVER = "log-det with formulas"
PROGRAM = """estimator e {{
  input x : symmetric(p) from covariance
  param lam >= 0
  param mu >= 0
  param b >= 0
  param w : symmetric(p) >= 0
  param target : symmetric(p)
  generator {}
  symmetry none
  support abs(z[i,j]) <= lam for i != j, z[i,i] == 0
}}"""


def off(matrix):
    return matrix[np.nonzero(~np.eye(matrix.shape[0], dtype=bool))]


def over_pairs(text, model):
    def whole(t, v):
        return v["mu"] * cp.sum(model(off(t), off(v["w"]), off(v["target"]), v["b"])), []

    return f"+ mu * sum({text.replace('@', 'theta[i,j]')} for i != j)", whole


# Each term as cse writes it, and as cvxpy does: its value, and its constraints.
TERMS = {
    "ridge": over_pairs("@^2", lambda t, w, c, b: t**2),
    "cosh": over_pairs("cosh(@)", lambda t, w, c, b: (cp.exp(t) + cp.exp(-t)) / 2),
    "huber": over_pairs("huber(@, b)", lambda t, w, c, b: cp.huber(t, b) / 2),
    "power": over_pairs("abs(@)^1.5", lambda t, w, c, b: cp.abs(t) ** 1.5),
    "quartic": over_pairs("w[i,j] * @^4", lambda t, w, c, b: cp.multiply(w, t**4)),
    "target": over_pairs("w[i,j] * (@ - target[i,j])^2", lambda t, w, c, b: cp.multiply(w, (t - c) ** 2)),
    "kink": over_pairs("abs(@ - target[i,j])", lambda t, w, c, b: cp.abs(t - c)),
    "dead zone": over_pairs("max(abs(@) - b, 0)", lambda t, w, c, b: cp.pos(cp.abs(t) - b)),
    "curved kink": over_pairs("max(@^2, b^2)", lambda t, w, c, b: cp.maximum(t**2, b**2)),
    "unlisted kink": over_pairs("max(@^4, b^4)", lambda t, w, c, b: cp.maximum(t**4, b**4)),
    "barrier": over_pairs("-log(b + @)", lambda t, w, c, b: -cp.log(b + t)),
    "pole at zero": over_pairs("-log(@) / 100", lambda t, w, c, b: -cp.log(t) / 100),
    "squares": ("+ mu * sum_squares(theta)", lambda t, v: (v["mu"] * cp.sum_squares(t), [])),
    "diagonal": (
        "+ mu * sum(exp(-theta[i,i]) for i) - b * trace(theta)",
        lambda t, v: (v["mu"] * cp.sum(cp.exp(-cp.diag(t))) - v["b"] * cp.trace(t), []),
    ),
}
BOUNDS = {
    "size": ("abs(theta[i,j]) <= b for i != j", lambda t, v: [cp.abs(off(t)) <= v["b"]]),
    "sign": ("theta[i,j] >= 0 for i != j", lambda t, v: [off(t) >= 0]),
    "cap": ("theta[i,i] >= -1 - b for i", lambda t, v: [cp.diag(t) >= -1 - v["b"]]),
    "fixed": ("theta[i,i] == -1 for i", lambda t, v: [cp.diag(t) == -1]),
    "floor": ("theta[i,j] >= w[i,j] / 50 for i != j", lambda t, v: [off(t) >= off(v["w"]) / 50]),
}
COMPOSITIONS = [
    *[((name,), ()) for name in TERMS],
    *[((), (name,)) for name in BOUNDS],
    (("ridge", "kink", "diagonal"), ("size",)),
    (("power", "squares"), ("sign", "cap")),
    (("huber", "target"), ("size", "fixed")),
]


@functools.cache
def estimator(terms, bounds):
    text = " ".join(["-logdet(-theta)", *(TERMS[name][0] for name in terms)])
    limits = ", ".join(BOUNDS[name][0] for name in bounds)
    return cse.compile(PROGRAM.format(f"{text} subject to {limits}" if bounds else text))


def sample(rng, size, rows, spread=0.0):
    data = rng.normal(size=(rows, size)) + rng.normal(size=(rows, 1)) * rng.normal(size=size)
    return data * np.exp(rng.uniform(-spread, spread, size))


def arguments(rng, size, **values):
    w, target = (np.triu(part) + np.triu(part, 1).T for part in rng.uniform(0.1, 1, (2, size, size)))
    return {"w": w, "target": (target - 0.5) / 4, **values}


def generator(x, theta, terms, bounds, values):
    """A(theta) - <x, theta>, and the constraints."""
    total = -cp.log_det(-theta) - cp.sum(cp.multiply(x, theta))
    total += sum(TERMS[name][1](theta, values)[0] for name in terms)
    return total, [limit for name in bounds for limit in BOUNDS[name][1](theta, values)]


def check(fit, x, terms, bounds, values):
    """theta is feasible with the objective reported, z is in C, and both are as good as cvxpy's."""
    assert (fit.status, fit.solver) == ("optimal", SOLVER)
    theta, lam = cp.Variable(x.shape, symmetric=True), values["lam"]
    smooth, limits = generator(x, theta, terms, bounds, values)
    objective = smooth + lam * cp.sum(cp.abs(off(theta)))
    theta.value = fit.theta
    assert objective.value == pytest.approx(fit.objective, rel=1e-11, abs=1e-11)
    assert all(np.max(limit.violation()) == 0 for limit in limits)
    assert np.abs(fit.z).max() <= lam and not fit.z.diagonal().any()
    slack = 1e-6 * (1 + abs(fit.objective))
    optimum = cp.Problem(cp.Minimize(objective), limits).solve(cp.CLARABEL)
    dual = cp.Problem(cp.Minimize(smooth + cp.sum(cp.multiply(fit.z, theta))), limits).solve(cp.CLARABEL)
    assert fit.objective - fit.gap - slack <= dual <= optimum + slack


@pytest.mark.parametrize("seed, case", [*enumerate(COMPOSITIONS)], ids=map(str, COMPOSITIONS))
def test_compositions_agree_with_cvxpy(seed, case):
    rng = np.random.default_rng(seed)
    for rows, spread, mu, tol in [(40, 0, 0.1, 1e-8), (4, 0, 3, 1e-12), (30, 1, 0.5, 1e-8), (30, 0, 1, 1e-2)]:
        x = np.cov(sample(rng, 6, rows, spread).T)
        values = arguments(rng, 6, lam=rng.uniform(0.05, 0.3), mu=mu, b=rng.uniform(0.05, 0.3))
        check(estimator(*case).fit(x, tol=tol, **values), x, *case, values)


@pytest.mark.parametrize("case", [(("ridge",), ()), (("squares",), ()), ((), ("size",))], ids=str)
def test_the_formula_alone_bounds_a_singular_problem(case):
    rng = np.random.default_rng(0)
    x, values = np.cov(sample(rng, 8, 3).T), arguments(rng, 8, lam=0, mu=0.2, b=0.4)
    check(estimator(*case).fit(x, **values), x, *case, values)


@pytest.mark.parametrize("case", [(("cosh",), ()), *COMPOSITIONS[-3:]], ids=str)
def test_a_path_agrees_with_cvxpy(case):
    rng = np.random.default_rng(1)
    x, values = np.cov(sample(rng, 6, 30).T), arguments(rng, 6, mu=0.3, b=0.2)
    levels = np.geomspace(0.6, 0.05, 12)
    path = estimator(*case).path(x, lam=levels, **values)
    for number in (1, 6, 11):
        check(path[number], x, *case, {**values, "lam": levels[number]})


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("tol", [1e-8, 1e-13])
def test_a_large_block_meets_the_optimality_conditions(workers, tol, monkeypatch):
    monkeypatch.setattr("cse.runtime.solvers.logdet.block.COLUMNS_PER_SHARE", 50)
    monkeypatch.setattr("cse.runtime.solvers.logdet.block.SPARSENESS", 1)
    monkeypatch.setattr("cse.runtime.parallel.threads.allowed", lambda: workers)
    rng, size, lam, mu, b = np.random.default_rng(2), 170, 0.25, 0.3, 0.05
    x, values = np.corrcoef(sample(rng, size, 100).T), arguments(rng, size, lam=lam, mu=mu, b=b)
    fit = estimator(("quartic", "squares"), ("size",)).fit(x, tol=tol, **values)
    assert (fit.status, fit.solver) == ("optimal", SOLVER)
    theta, pairs = fit.theta, ~np.eye(size, dtype=bool)
    assert np.array_equal(pickle.loads(pickle.dumps(fit)).z, fit.z)
    assert np.abs(off(theta)).max() == b and (off(theta) == 0).any()
    terms = mu * (pairs * values["w"] * theta**4 + theta**2) + lam * pairs * np.abs(theta) - x * theta
    assert fit.objective == pytest.approx(terms.sum() - np.linalg.slogdet(-theta)[1], abs=1e-9)
    slope = -np.linalg.inv(theta) - x + fit.z + mu * (4 * pairs * values["w"] * theta**3 + 2 * theta)
    missed = np.where(pairs & (np.abs(theta) == b), np.maximum(slope * np.sign(theta), 0), slope)
    assert np.abs(missed).max() < 10 * np.sqrt(tol * size)


@pytest.mark.parametrize("small_size", [128, 0])
def test_screened_blocks_of_a_stack_in_another_scale_and_sign(small_size, monkeypatch):
    monkeypatch.setattr("cse.runtime.solvers.logdet.solver.SMALL_SIZE", small_size)
    text = """estimator e {
      input x : stack(k, symmetric(p))
      param lam >= 0
      param w : vector(k) >= 0
      generator -sum((2 + w[c]) * logdet(2 * theta[c,:,:])) + sum(w[c] * cosh(theta[c,i,j]) for i != j)
        subject to theta[c,i,i] <= 1.5
      symmetry switching
      support abs(z[c,i,j]) <= lam for i != j, z[c,i,i] == 0
    }"""
    rng, w, lam = np.random.default_rng(3), np.array([0.2, 2.0]), 0.3
    x = np.stack([np.eye(7) * rng.uniform(0.8, 2, 7)] * 2)
    for layer, block in np.ndindex(2, 2):
        x[layer, 3 * block : 3 * block + 3, 3 * block : 3 * block + 3] = np.cov(sample(rng, 3, 30).T)
    fit, optimum = cse.compile(text).fit(-x, lam=lam, w=w), 0.0
    assert (fit.status, fit.solver) == ("optimal", SOLVER) and len(set(fit.labels)) >= 3
    for own, weight in zip(x, w):
        k = cp.Variable((7, 7), symmetric=True)
        terms = weight * (cp.exp(off(k)) + cp.exp(-off(k))) / 2 + lam * cp.abs(off(k))
        objective = -(2 + weight) * cp.log_det(2 * k) + cp.trace(own @ k) + cp.sum(terms)
        optimum += cp.Problem(cp.Minimize(objective), [cp.diag(k) <= 1.5]).solve(cp.CLARABEL)
    assert fit.objective == pytest.approx(optimum, abs=1e-5)
    assert fit.theta.diagonal(axis1=1, axis2=2).max() == 1.5


@pytest.mark.parametrize("criterion", ["ebic", "cv"])
def test_selection_with_a_vanishing_formula_is_the_graphical_lasso(criterion):
    rng = np.random.default_rng(4)
    data, values = sample(rng, 8, 60), arguments(rng, 8, mu=0, b=0)
    options = {"data": data, "lam": np.geomspace(1, 0.02, 10), "by": criterion, **values}
    chosen, plain = (estimator(terms, ()).select(**options) for terms in [("cosh",), ()])
    assert chosen.solver == SOLVER and chosen.params["lam"] == plain.params["lam"]


def test_a_problem_with_no_solution_is_refused():
    values = arguments(np.random.default_rng(5), 3, lam=0.1, mu=1, b=0.1)
    with pytest.raises(NoSolutionError, match="unbounded"):
        estimator(("ridge",), ()).fit(np.diag([1.0, 0.0, 1.0]), **values)


def test_a_fit_that_is_cut_short_has_a_true_gap():
    rng = np.random.default_rng(6)
    x, values = np.cov(sample(rng, 20, 15).T), arguments(rng, 20, lam=0.05, mu=0.1, b=0.3)
    with pytest.warns(ConvergenceWarning):
        early, late = (estimator(("ridge",), ("size",)).fit(x, max_iter=n, **values) for n in (2, None))
    assert (early.status, late.status) == ("max_iter", "optimal") and np.abs(off(early.theta)).max() <= 0.3
    assert early.objective - early.gap <= late.objective <= early.objective < np.inf


def test_screening_keeps_the_value_of_the_formula_on_dropped_entries():
    text = PROGRAM.format(f"-logdet(-theta) {TERMS['cosh'][0]}").replace("none", "switching")
    rng = np.random.default_rng(7)
    x, values = np.corrcoef(sample(rng, 8, 30).T), arguments(rng, 8, lam=0.45, mu=0.5, b=0)
    fit = cse.compile(text).fit(x, **values)
    assert 1 < len(set(fit.labels)) < 8
    check(pickle.loads(pickle.dumps(fit)), x, ("cosh",), (), values)
