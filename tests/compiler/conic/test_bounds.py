"""The certificate of a conic solver's answer."""

import cvxpy as cp
import numpy as np
import pytest
from random_programs import case_of, evaluated, given_of, parsed, random_case

import cse
from cse.compiler.conic.backends import run
from cse.compiler.conic.bounds import ConicProblem, Point
from cse.compiler.conic.evaluation import evaluate
from cse.compiler.conic.solve import solve

pytestmark = pytest.mark.filterwarnings("ignore::cse.FallbackWarning")
Y = np.array([0.9, -0.4, 0.1, 1.7])
M = np.outer(Y, Y) - np.diag([1, 0, 2, 0.5])


def cone_problems():
    """For each kind of cone, a problem and its optimum in closed form."""
    x, matrix = cp.Variable(4), cp.Variable((4, 4), symmetric=True)
    spectrum = np.linalg.eigvalsh(M)
    return {
        "orthant": (cp.sum_squares(x - Y), [x >= 0], 0.16),
        "ball": (Y @ x, [cp.norm(x) <= 2], -2 * np.linalg.norm(Y)),
        "semidefinite": (cp.trace(M @ matrix), [matrix >> 0, cp.trace(matrix) == 1], spectrum[0]),
        "exponential": (-cp.sum(cp.entr(x)) - Y @ x, [cp.sum(x) == 1], -np.log(np.exp(Y).sum())),
        "power": (Y @ x, [cp.pnorm(x, 3, approx=False) <= 1], -np.linalg.norm(Y, 1.5)),
        "no interior": (Y[0] * x[0] + cp.abs(x[1] - 1), [x[0] >= 1, x[0] <= 1, x[2] >= x[3]], Y[0]),
    }


@pytest.mark.parametrize("solver", ["CLARABEL", "SCS"])
@pytest.mark.parametrize("name", cone_problems())
def test_the_bounds_enclose_the_optimum_however_early_the_solver_stops(name, solver):
    objective, constraints, best = cone_problems()[name]
    problem = cp.Problem(cp.Minimize(objective), constraints)
    for steps in (3, 6, 25, None):
        outcome = run(problem, [solver], 1e-8, np.inf, steps, target=lambda upper, lower: 1e-8)
        upper, lower = outcome.bounds
        assert lower - 1e-13 <= best <= upper + 1e-13
    assert upper - lower <= 1e-8


def test_a_runaway_proves_nothing():
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(x[0] - (1 + 1e-9) * x[1]), [x[0] >= x[1]])
    data = problem.get_problem_data("CLARABEL")[0]
    far = Point(np.full(2, 1e9), np.zeros(1), np.ones(1))
    assert ConicProblem(data, "CLARABEL").lower_bound(far, np.inf)[1] == -np.inf
    data["c"] = np.array([1, -1 - 1e-15])
    assert ConicProblem(data, "CLARABEL").lower_bound(far, np.inf)[1] < -1e-6


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 8, 9, 14, 19, 91])
def test_a_loose_answer_has_a_true_gap(seed):
    case = random_case(seed)
    estimator = cse.compile(case.text)
    given = given_of(estimator, case.x, case.arguments)
    tight = estimator.fit(case.x, **case.arguments)
    loose = solve(parsed(case.text), case.x, vars(given), tol=1.0, target=lambda upper, lower: 1e-2)
    assert loose.objective - 1e-2 <= loose.bound <= tight.objective + 1e-12
    assert loose.objective >= tight.objective - tight.gap - 1e-12
    assert evaluated(case, given, loose.theta) <= loose.objective + 1e-7


def test_a_power_is_not_rounded_to_a_ratio():
    order, lam = 2.0004, 0.3
    case = case_of("vector", f"sum(abs(theta)^{order})", "none", "abs(z[i]) <= lam", lam=lam)
    given = vars(given_of(cse.compile(case.text), case.x, case.arguments))
    answer = solve(parsed(case.text), case.x, given, target=lambda upper, lower: 1e-8)
    pull = np.maximum(np.abs(case.x) - lam, 0)
    size = (pull / order) ** (1 / (order - 1))
    best = np.sum(size**order - pull * size)
    assert answer.objective - 1e-8 <= answer.bound <= best + 1e-14 <= answer.objective + 2e-14


def test_zeros_are_exact_and_constraints_hold_to_rounding():
    generator = "norm(theta)^3 subject to sum(theta) == 1, norm(theta, 3) <= 0.8"
    case = case_of("vector", generator, "none", "abs(z[i]) <= lam", lam=0.6)
    fit = cse.compile(case.text).fit(case.x, **case.arguments)
    assert (fit.solver, fit.status) == ("cvxpy", "optimal")
    assert abs(fit.theta.sum() - 1) <= 1e-13 and np.linalg.norm(fit.theta, 3) <= 0.8 + 1e-13
    assert np.abs(fit.z).max() <= 0.6 + 1e-13
    inside = np.abs(fit.z) < 0.59
    assert inside.any() and not fit.theta[inside].any()


@pytest.mark.parametrize(
    ("loss", "power", "x_unit", "y_unit"),
    [
        ("norm(y - eta)", 1, 1e-5, 1e-6),
        ("sum(abs(y - eta)^1.5)", 1.5, 1, 1e4),
        ("norm(y - eta)^3", 3, 1, 1e3),
    ],
)
def test_the_units_of_the_data_do_not_matter(loss, power, x_unit, y_unit):
    estimator = cse.compile(f"""estimator e {{
      input y : vector(n)   design X : matrix(n, p) with intercept   param lam >= 0
      loss {loss}   support abs(z[j]) <= lam
    }}""")
    random = np.random.default_rng(0)
    X = random.normal(size=(60, 10))
    y = X[:, 0] + random.normal(size=60)
    plain = estimator.fit(X=X, y=y, lam=0.1, backend="cvxpy")
    scaled = estimator.fit(
        X=X * x_unit, y=y * y_unit, lam=0.1 * x_unit * y_unit ** (power - 1), backend="cvxpy"
    )
    assert scaled.status == "optimal"
    assert scaled.objective == pytest.approx(plain.objective * y_unit**power, rel=1e-7)


def test_a_point_is_valued_just_outside_the_domain_of_its_penalty():
    case = case_of("vector", "sum_squares(theta) / 2", "none", "sum(max(z[i], 0)^3) <= 1")
    given = vars(given_of(cse.compile(case.text), case.x, case.arguments))
    theta = np.zeros(case.x.shape)
    theta[:2] = 1, -1e-10
    assert evaluate(parsed(case.text), case.x, given, theta) == pytest.approx(1.5 - case.x[0], abs=1e-6)
    theta[1] = -0.1
    assert evaluate(parsed(case.text), case.x, given, theta) == np.inf
