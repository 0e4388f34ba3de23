"""The interior-point method on the graph form."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse
from scipy.optimize import linear_sum_assignment

import cse
from cse.runtime.graph.interior_systems import Banded, NewtonSystem, SparseLdl

FUSED = "dual(lam * norm(D @ theta, 1))"
BOX = "abs(z[j]) <= lam"
# The loss and the set, then the loss in cvxpy from the residuals and the margins, and any constraints.
REGRESSIONS = {
    "quantile": (
        "sum(max(0.3 * (y - eta), 0.7 * (eta - y)))",
        BOX,
        lambda r, m: cp.sum(cp.abs(r) / 2 - 0.2 * r),
    ),
    "hinge": ("sum(max(1 - y * eta, 0))", BOX, lambda r, m: cp.sum(cp.pos(1 - m))),
    "largest": ("norm(y - eta, inf)", BOX, lambda r, m: cp.norm_inf(r)),
    "squares": ("sum_squares(y - eta) / 2", FUSED, lambda r, m: cp.sum_squares(r) / 2),
    "squared hinge": ("sum(max(1 - y * eta, 0)^2)", FUSED, lambda r, m: cp.sum_squares(cp.pos(1 - m))),
    "huber": ("sum(huber(y - eta, 0.5))", FUSED, lambda r, m: cp.sum(cp.huber(r, 0.5)) / 2),
    "logistic": ("sum(log(1 + exp(-y * eta)))", FUSED, lambda r, m: cp.sum(cp.logistic(-m))),
    "kinked": ("sum(abs(y - eta) + (y - eta)^2)", FUSED, lambda r, m: cp.norm1(r) + cp.sum_squares(r)),
}


def regression(loss, support):
    return cse.compile(f"""estimator e {{
      input y : vector(n)   design X : matrix(n, p) with intercept
      param lam >= 0   param D : matrix(m, p)
      loss {loss}   support {support}
    }}""")


def trend(penalty, generator="sum_squares(theta) / 2"):
    return cse.compile(f"""estimator e {{
      input x : vector(n)   param lam >= 0
      generator {generator}   symmetry none   support dual(lam * sum(abs({penalty})))
    }}""")


def data(rows, columns):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, columns))
    y = X[:, :3].sum(axis=1) + random.normal(size=rows)
    return X, y, np.r_[np.diff(np.eye(columns), axis=0), random.normal(size=(2, columns))]


def assert_optimum(fit, objective, constraints=()):
    best = cp.Problem(cp.Minimize(objective), constraints).solve(solver="CLARABEL")
    assert (fit.solver, fit.status) == ("interior point", "optimal")
    assert fit.objective == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("shape", [(40, 8), (20, 30)])
@pytest.mark.parametrize("name", REGRESSIONS)
def test_it_agrees_with_cvxpy_and_an_early_gap_is_true(name, shape):
    loss, support, model = REGRESSIONS[name]
    X, y, D = data(*shape)
    y = np.sign(y) if "y * eta" in loss else y
    theta = cp.Variable(shape[1])
    eta = X @ theta + cp.Variable()
    estimator = regression(loss, support)
    fit = estimator.fit(X=X, y=y, D=D, lam=0.4)
    assert_optimum(
        fit, model(y - eta, cp.multiply(y, eta)) + 0.4 * cp.norm1(theta if support == BOX else D @ theta)
    )
    rough = estimator.fit(X=X, y=y, D=D, lam=0.4, tol=0.1)
    assert rough.objective - rough.gap <= fit.objective <= rough.objective + fit.gap


def test_a_quantile_fit_is_a_vertex():
    X, y, D = data(30, 50)
    fit = regression(*REGRESSIONS["quantile"][:2]).fit(X=X, y=y, D=D, lam=2)
    through = np.abs(y - X @ fit.theta - fit.intercept) < 1e-12
    assert 1 < through.sum() == np.count_nonzero(fit.theta) + 1
    assert np.abs(fit.z).max() <= 2 + 1e-11


def test_long_rows_give_exact_zeros_too():
    X, y, D = data(40, 8)
    assert not regression("sum_squares(y - eta) / 2", FUSED).fit(X=X, y=y, D=D, lam=1e4).theta.any()


def test_constraints_hold_to_rounding_even_if_they_repeat():
    X, y, D = data(40, 8)
    loss = "sum(abs(y - eta)) subject to sum(theta) == 1, 2 * sum(theta) == 2, D @ theta <= 0.3"
    fit, theta = regression(loss, BOX).fit(X=X, y=y, D=D, lam=3), cp.Variable(8)
    objective = cp.norm1(y - X @ theta - cp.Variable()) + 3 * cp.norm1(theta)
    assert_optimum(fit, objective, [cp.sum(theta) == 1, D @ theta <= 0.3])
    assert abs(fit.theta.sum() - 1) < 1e-12 and (D @ fit.theta).max() < 0.3 + 1e-12


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-4, 1e-5), (1e3, 1e5)])
def test_units_do_not_matter(x_unit, y_unit):
    X, y, D = data(40, 8)
    estimator = regression("sum(abs(y - eta)) subject to theta >= 0", BOX)
    plain, scaled = (estimator.fit(X=X * a, y=y * b, D=D, lam=a) for a, b in ((1, 1), (x_unit, y_unit)))
    assert (scaled.solver, scaled.status) == ("interior point", "optimal")
    assert scaled.theta == pytest.approx(plain.theta * y_unit / x_unit, rel=1e-7, abs=0)


def test_a_cubic_trend_keeps_its_digits():
    """At a high level the fit is the least-squares cubic, which squared equations would miss."""
    estimator = trend("theta[i+4] - 4 * theta[i+3] + 6 * theta[i+2] - 4 * theta[i+1] + theta[i]")
    t = np.linspace(-1, 1, 2000)
    x = np.sin(4 * t) + np.random.default_rng(0).normal(size=len(t)) / 3
    flat, bent = (estimator.fit(x, lam=lam) for lam in (1e10, 1e6))
    assert flat.status == bent.status == "optimal"
    assert flat.theta == pytest.approx(np.polyval(np.polyfit(t, x, 3), t), abs=1e-5)
    assert 0 < (np.abs(np.diff(bent.theta, 4)) > 1e-13).sum() < 20


def test_a_formula_with_a_domain():
    x, theta = np.random.default_rng(0).gamma(2, size=60), cp.Variable(60)
    fit = trend("theta[i+2] - 2 * theta[i+1] + theta[i]", "-sum(log(-theta))").fit(x, lam=2)
    assert_optimum(fit, -cp.sum(cp.log(-theta)) - x @ theta + 2 * cp.norm1(cp.diff(theta, 2)))


@pytest.mark.filterwarnings("ignore::cse.FallbackWarning")
def test_a_problem_with_no_solution_is_refused():
    X, y, D = data(20, 5)
    with pytest.raises(cse.NoSolutionError):
        regression("sum(abs(y - eta)) subject to sum(theta) == -1, theta >= 0", BOX).fit(X=X, y=y, D=D, lam=1)


def structures():
    random = np.random.default_rng(0)
    steps = scipy.sparse.diags_array([1.0, -1.0], offsets=[0, 1], shape=(29, 30))
    grid = [scipy.sparse.kron(*pair) for pair in ((steps, np.eye(30)), (np.eye(30), steps))]
    return {
        "wide": (random.normal(size=(10, 30)), None),
        "tall": (random.normal(size=(30, 10)), None),
        "banded": (steps.tocsr(), Banded),
        "sparse": (scipy.sparse.vstack([*grid, np.ones((1, 900))], "csr"), SparseLdl),
    }


@pytest.mark.parametrize("name", structures())
def test_each_factorisation_solves_the_newton_equations(name):
    (matrix, kind), random = structures()[name], np.random.default_rng(1)
    rows, columns = matrix.shape
    own = 2 * scipy.sparse.eye_array(columns - 1, columns, format="csr")  # the last unknown is free
    rigid = np.arange(rows + columns - 1) == 0
    system = NewtonSystem([matrix, own], rigid)
    assert kind is None or isinstance(system.method, kind)
    compliance = np.where(rigid, 1e-12, 10 ** random.uniform(-3, 3, len(rigid)))
    f, h = random.normal(size=columns), random.normal(size=len(rigid))
    system.factor(compliance, np.ones(len(rigid)))
    du, dy = system.solve(f, h, refine=True)
    assert np.r_[matrix @ du, own @ du] - compliance * dy == pytest.approx(h, abs=1e-6)
    assert matrix.T @ dy[:rows] + own.T @ dy[rows:] == pytest.approx(f, abs=1e-6)


def test_an_optimum_that_is_not_unique_has_exact_zeros():
    estimator = cse.compile("""estimator e {
      input x : matrix(n, d)
      loss sum(x * theta) subject to theta >= 0, sum(theta[i,j]) == 1 for i, sum(theta[i,j]) == 1 for j
      support z == 0
    }""")
    x = np.random.default_rng(0).integers(1, 9, (40, 40))
    fit = estimator.fit(x)
    assert (fit.solver, fit.status) == ("interior point", "optimal")
    assert fit.objective == pytest.approx(x[linear_sum_assignment(x)].sum(), rel=1e-12)
    assert not fit.theta[x > 3].any()


def test_a_path_is_its_fits():
    X, y, D = data(40, 8)
    estimator, levels = regression(*REGRESSIONS["quantile"][:2]), [6, 3, 1]
    for lam, fit in zip(levels, estimator.path(X=X, y=y, D=D, lam=levels), strict=True):
        assert fit.theta == pytest.approx(estimator.fit(X=X, y=y, D=D, lam=lam).theta, abs=1e-9)
