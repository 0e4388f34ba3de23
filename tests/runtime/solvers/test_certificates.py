"""A status, a gap and an objective mean what they say."""

import warnings
from fractions import Fraction
from threading import Event

import numpy as np
import pytest
from random_programs import given_of, parsed, random_case
from scipy.optimize import linprog
from scipy.special import softmax

import cse
from cse.compiler.conic.evaluation import evaluate
from cse.compiler.extensions import registry
from cse.dsl.loader import reread

pytestmark = pytest.mark.filterwarnings("ignore::cse.FallbackWarning", "ignore::cse.ConvergenceWarning")
BOX, REGRESSION = "abs(z[i]) <= lam", "param lam >= 0 param X : matrix(r, n)"
LOGISTIC = "sum(log(1 + exp(X @ theta)))"


def compiled(generator, support, parameters="", space="vector(n)", group="none"):
    body = f"input x : {space} {parameters} generator {generator} symmetry {group} support {support}"
    return cse.compile(f"estimator e {{ {body} }}")


def refused_on_every_route(estimator, x, **parameters):
    for route in (estimator.fit, estimator.module.solve):
        with pytest.raises(cse.NoSolutionError):
            route(x, **parameters)
    with pytest.raises(cse.NoSolutionError):
        estimator.fit(x, backend="cvxpy", **parameters)


def test_logistic_regression_has_a_fit_only_where_a_linear_program_says_so():
    estimator, outcomes = compiled(LOGISTIC, BOX, REGRESSION), set()
    for seed in range(60):
        random = np.random.default_rng(seed)
        design = random.normal(size=(40, 5))
        x = design.T @ random.choice([-1.0, 1.0], 40)
        limits = np.vstack([design.T, -design.T]), np.concatenate([x + 0.5, 0.5 - x])
        outcomes.add(exists := linprog(np.zeros(40), *limits, bounds=(0, 1)).success)
        if exists:
            assert estimator.fit(x, X=design, lam=0.5).status == "optimal"
        else:
            refused_on_every_route(estimator, x, X=design, lam=0.5)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("generator", "support", "x"),
    [
        ("sum(abs(theta[i]))", "norm(z) <= 1", [2.0000001, 0, 1]),
        ("sum_squares(theta) / 2", "norm(z) <= 1, z[i] >= 1", [1, 2, 3]),
        ("sum(exp(theta[i]))", "polar(theta[i] <= theta[i+1])", [0, 0, 2, 1, 3]),
    ],
)
def test_a_runaway_iterate_is_no_solution(generator, support, x):
    refused_on_every_route(compiled(generator, support), np.array(x, float))


@pytest.mark.parametrize("wholly", [True, False])
def test_separable_classes_need_a_penalty(wholly):
    estimator, random = compiled(LOGISTIC, BOX, REGRESSION), np.random.default_rng(0)
    design = random.normal(size=(60, 4))
    y = design @ random.normal(size=4) > 0 if wholly else random.random(60) < 0.5
    if not wholly:  # one level of a factor has only cases
        design[:, 3], y[:5] = np.arange(60) < 5, True
    refused_on_every_route(estimator, design.T @ y, X=design, lam=0)
    assert estimator.fit(design.T @ y, X=design, lam=1e-4).status == "optimal"
    path = estimator.path(design.T @ y, X=design, lam=[1, 0.1, 0])
    assert path.values.tolist() == [1, 0.1] and path.stop_reason


@pytest.mark.parametrize("support", ["abs(z[i,j]) <= lam", "norm(z[i,:]) <= lam"])
@pytest.mark.parametrize("apart", [0, 1, 3])
def test_separable_classes_need_a_penalty_in_the_fallback_too(apart, support):
    generator = "sum(log(sum(exp(sum(X[a,i] * theta[i,k] for i)) for k)) for a)"
    estimator = compiled(generator, support, REGRESSION, "matrix(n, d)")
    random = np.random.default_rng(1)
    design, labels = random.normal(size=(50, 3)), random.integers(3, size=50)
    if apart == 3:
        labels = (design @ random.normal(size=(3, 3))).argmax(axis=1)
    elif apart == 1:
        labels = np.where(design[:, 0] > 0, 2, labels % 2)
    x = design.T @ np.eye(3)[labels]
    for lam in (0.1, 1e-5) if apart else (0,):
        theta = estimator.fit(x, X=design, lam=lam).theta
        assert np.abs(design.T @ softmax(design @ theta, axis=1) - x).max() <= lam + 1e-3
    if apart:
        refused_on_every_route(estimator, x, X=design, lam=0)
        assert estimator.path(x, X=design, lam=[1, 0.1, 0]).values.tolist() == [1, 0.1]


def test_a_slope_just_short_of_its_limit_is_reached():
    estimator = compiled("sum(sqrt(1 + theta[i]^2))", BOX, "param lam >= 0")
    x = np.array([1 - 1e-3, 1e-6 - 1, 0.5])
    np.testing.assert_allclose(estimator.fit(x, lam=0).theta, x / np.sqrt(1 - x**2), rtol=1e-6)
    for edge in 1, 1.001:
        with pytest.raises(cse.NoSolutionError):
            estimator.fit([edge, 0.5], lam=0)


def test_an_exponential_that_costs_nothing_may_level_off():
    estimator = compiled("sum(exp(theta[i] - theta[i+1]))", BOX, "param lam >= 0")
    refused_on_every_route(estimator, np.zeros(3), lam=0)
    estimator = compiled("norm(theta, 1) subject to exp(theta[i] - theta[i+1] - 50) <= 1", "z == 0")
    np.testing.assert_allclose(estimator.fit(np.zeros(3)).theta, 0, atol=1e-7)


def test_select_checks_coverage_and_passes_over_values_with_no_solution():
    support = "z[i,i] == 0, abs(z[i,j]) <= lam for abs(i - j) <= k"
    estimator = compiled("-logdet(-theta)", support, "param lam >= 0 param k : int >= 9", "symmetric(p)")
    x = np.corrcoef(np.random.default_rng(0).normal(size=(12, 5)))
    with pytest.raises(cse.InputError, match=r"mentions z\[0,10\]"):
        estimator.select(x, n=5, k=9)
    with warnings.catch_warnings(action="ignore"):
        fit = estimator.select(x, n=5, k=11, lam=[0.9, 0.5, 0])
    assert fit.selection.values.tolist() == [0.9, 0.5] and not fit.selection.settled
    assert fit.status == "optimal" and 0 <= fit.gap < 1e-5


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_the_gap_covers_the_rounding_of_an_exact_solution(unit):
    for x in np.array([1.1, 2.2, 3.3]), np.random.default_rng(0).normal(size=500):
        fit = cse.load("lasso").fit(unit * x, lam=0.7 * unit)
        best = -sum(max(abs(Fraction(v)) - Fraction(0.7 * unit), 0) ** 2 for v in unit * x) / 2
        assert abs(Fraction(fit.objective) - best) <= fit.gap <= 1e-11 * abs(best)


def assert_honest(fit, program, x, given):
    assert fit.gap >= 0 and (fit.status != "optimal" or fit.gap < np.inf)
    value = evaluate(program, x, vars(given), fit.theta)
    assert fit.objective == pytest.approx(value, rel=1e-6, abs=1e-6 * np.abs(x * fit.theta).sum())


def library_cases(unit):
    random = np.random.default_rng(0)
    table = random.normal(size=(2, 40, 6)) + random.normal(size=(2, 40, 1))
    matrices = unit * np.array([np.corrcoef(each.T) for each in table])
    vector, rows, lam = unit * table[0, :8, 0], unit * table[0, :8, :3], {"lam": 0.2 * unit}
    groups, spins = {"groups": np.arange(8) // 3}, np.sign(table[0])
    return {
        "lasso": (vector, lam),
        "group_lasso": (vector, lam | groups),
        "isotonic": (vector, {}),
        "low_rank": (rows, lam),
        "sparse_svd": (rows, lam | {"k": 2}),
        "convex_clustering": (rows, {"gamma": 0.2 * unit}),
        "graphical_lasso": (matrices[0], lam),
        "mtp2": (matrices[0], {}),
        "sparse_covariance": (matrices[0], lam | {"eps": 0.7 * unit}),
        "sparse_pca": (matrices[0], lam | {"k": 2}),
        "joint_graphical_lasso": (matrices, lam | {"lam2": 0.1 * unit}),
        "fused_graphical_lasso": (matrices, lam | {"lam2": 0.1 * unit}),
        "ising": (np.cov(spins.T, bias=True), {"lam": 0.1, "m": spins.mean(axis=0)}),
    }


@pytest.mark.parametrize("name", library_cases(1))
def test_the_library_reports_true_objectives_and_gaps(name):
    estimator = cse.load(name)
    program = reread(estimator.artefact.sources, registry.vocabulary())[name]
    for unit in 1e-6, 1, 1e6:
        x, arguments = library_cases(unit)[name]
        with warnings.catch_warnings(action="ignore"):
            best, early = (estimator.fit(x, max_iter=limit, **arguments) for limit in (None, 1))
        assert best.status == "optimal"
        for fit in best, early:
            assert_honest(fit, program, x, given_of(estimator, x, arguments))
        assert -best.gap <= early.objective - best.objective <= early.gap + best.gap


@pytest.mark.parametrize("seed", range(8))
def test_random_programs_report_true_objectives_and_gaps(seed):
    case = random_case(seed)
    estimator, program = cse.compile(case.text), parsed(case.text)
    for unit in 1e-4, 1, 30:
        arguments = case.arguments | {name: unit * case.arguments[name] for name in ("lam", "mu")}
        x = unit * case.x
        best, early = (estimator.fit(x, max_iter=limit, **arguments) for limit in (60, 3))
        assert_honest(best, program, x, given_of(estimator, x, arguments))
        assert early.gap >= 0 and early.objective >= best.objective - best.gap - early.gap * 1e-6


def doubly_stochastic(support="z == 0"):
    sums = "sum(theta[i,j]) == 1 for i, sum(theta[i,j]) == 1 for j"
    return compiled(f"sum_squares(theta) / 2 subject to {sums}", support, space="matrix(n, d)")


def median_regression():
    return compiled("norm(X @ theta - y, 1)", BOX, f"{REGRESSION} param y : vector(r)")


def test_the_fallback_does_not_step_by_noise():
    fit = doubly_stochastic().fit([[1, 0], [0, 0]])
    np.testing.assert_allclose(fit.theta, [[0.75, 0.25], [0.25, 0.75]], atol=1e-7)


@pytest.mark.parametrize("lam", [0, 1e-9, 8])
def test_median_regression_is_that_of_a_linear_program(lam):
    random = np.random.default_rng(0)
    design = random.normal(size=(41, 4))
    y = design[:, 0] + random.normal(size=41)
    fit = median_regression().fit(np.zeros(4), X=design, y=y, lam=lam)
    sides = np.hstack([design, np.eye(41)])
    best = linprog(np.tile([lam] * 4 + [1] * 41, 2), A_eq=np.hstack([sides, -sides]), b_eq=y).x
    np.testing.assert_allclose(fit.theta, expected := best[:4] - best[45:49], atol=1e-6)
    assert np.array_equal(fit.theta == 0, expected == 0)


@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"time_limit": 1e-9}])
def test_the_fallback_names_its_limit_and_values_its_own_theta(limit):
    random = np.random.default_rng(0)
    design, y = random.normal(size=(41, 4)), random.normal(size=41)
    for backend in "native", "cvxpy":
        fit = median_regression().fit(np.zeros(4), X=design, y=y, lam=1, backend=backend, **limit)
        assert [fit.status] == list(limit)
        assert fit.objective == pytest.approx(np.abs(design @ fit.theta - y).sum() + np.abs(fit.theta).sum())
    fit = cse.load("lasso").fit(y, lam=0.5, backend="cvxpy", **limit)
    assert [fit.status] == list(limit)
    assert fit.objective == pytest.approx(fit.theta @ (fit.theta / 2 - y) + np.abs(fit.theta).sum() / 2)


def test_a_solver_that_ignores_the_clock_is_left_behind(monkeypatch):
    from cvxpy.reductions.solvers.solving_chain import SolvingChain

    estimator, released = doubly_stochastic(), Event()
    monkeypatch.setattr(SolvingChain, "solve_via_data", lambda *_, **__: released.wait(60))
    fit = estimator.fit(np.eye(2), time_limit=0.5, backend="cvxpy")
    released.set()
    assert (fit.status, fit.objective) == ("time_limit", np.inf)


def test_the_time_limit_also_ends_the_building_of_a_conic_problem(monkeypatch):
    import cvxpy

    def endless(*_, **__):
        for _ in range(1200):
            Event().wait(0.05)
            cvxpy.sum(cvxpy.Variable(2))
        raise AssertionError("the limit was ignored")

    estimator = doubly_stochastic()
    monkeypatch.setattr(cvxpy.Problem, "get_problem_data", endless)
    assert estimator.fit(np.eye(2), time_limit=0.5, backend="cvxpy").status == "time_limit"


def test_verify_sees_a_theta_that_does_not_have_its_objective(monkeypatch):
    from cse.runtime.core.solution import Solution

    assert cse.load("lasso").verify(trials=2)
    theta = Solution.theta.func
    monkeypatch.setattr(Solution, "theta", property(lambda solution: 1.1 * theta(solution)))
    assert not cse.load("lasso").verify(trials=2)


@pytest.mark.parametrize(
    ("support", "parameters", "good", "bad"),
    [
        ("abs(z[i]) <= lam for i < k", "param k : int >= 10", 12, 10),
        ("abs(z[i]) <= lam for k[i] != 7 + n", "param k : vector(n)", np.ones(12), np.arange(12) + 9),
        ("abs(z[i]) <= lam for i != sum(k) - 2 * n", "param k : vector(n) >= 0", 0, np.eye(12)[0] * 34),
    ],
)
def test_coverage_is_checked_at_the_real_sizes(support, parameters, good, bad):
    estimator = compiled("sum_squares(theta) / 2", support, f"param lam >= 0 {parameters}", group="signs")
    x = np.full(12, 3.0)
    np.testing.assert_allclose(estimator.fit(x, lam=1, k=good).theta, 2)
    for route in estimator.fit, estimator.module.solve, estimator.reduce:
        with pytest.raises(cse.InputError, match=r"mentions z\[10\]"):
            route(x, lam=1, k=bad)
    with pytest.raises(cse.InputError, match=r"mentions z\[10\]"):
        estimator.path(x, lam=[1, 0.5], k=bad)


def test_a_condition_and_its_opposite_need_no_second_check():
    support = "z[i,j] == 0 for abs(i - j) <= k, z[i,j] free for abs(i - j) > k"
    assert not compiled(
        "-logdet(-theta)", support, "param k : int >= 0", "symmetric(p)"
    ).program.signature.coverage
