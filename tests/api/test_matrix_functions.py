"""`hypot`, `transpose`, `quad_form` and subscripts on formulas, against models written in cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
from conic_programs import correlation, minimum, normal

import cse
from cse.errors import InputError, SpecError

pytestmark = pytest.mark.filterwarnings("ignore:.*(cvxpy|uncertified)")

P = 4
X, A, S = normal(P, P), normal(P, P, seed=1), correlation(P)
SYMMETRIC = X + X.T
DOWN, RIGHT = "(theta[i+1,j] - theta[i,j])", "(theta[i,j+1] - theta[i,j])"


def compiled(term, space="matrix(p, p)", more=""):
    return cse.compile(f"""estimator e {{
      input x : {space}  param A : matrix(p, p)  param S : symmetric(p)  param c >= 0 default 0.3
      generator sum_squares(theta) / 2 + {term}  symmetry none  support abs(z) <= 0.1  {more}
    }}""")


def variation(t, weight=1.0, floor=0.0):
    down, right = t[1:, :-1] - t[:-1, :-1], t[:-1, 1:] - t[:-1, :-1]
    sides = [weight**0.5 * cp.vec(down, "C"), cp.vec(right, "C"), np.full(down.size, floor**0.5)]
    return cp.sum(cp.norm(cp.vstack(sides), axis=0))


def quadratic(t):
    return sum(cp.quad_form(t[:, k], S) for k in range(P))


TERMS = {
    f"sum(hypot({DOWN}, {RIGHT}))": variation,
    f"sum(sqrt({DOWN}^2 + {RIGHT}^2))": variation,
    f"sum((c + c * {DOWN}^2 + {RIGHT} * {RIGHT})^0.5)": lambda t: variation(t, 0.3, 0.3),
    "sqrt(sum_squares(A @ theta) + sum((theta - A)^2) / 4)": lambda t: cp.norm(
        cp.vstack([A @ t, (t - A) / 2]), "fro"
    ),
    "sqrt(sum(theta[i,0]^2 + theta[i,1]^2))": lambda t: cp.norm(t[:, :2], "fro"),
    "sum(hypot(theta, transpose(theta), 1))": lambda t: cp.sum(
        cp.norm(cp.vstack([cp.vec(t, "C"), cp.vec(t.T, "C"), np.ones(P * P)]), axis=0)
    ),
    "sum_squares(A @ theta + theta @ transpose(A))": lambda t: cp.sum_squares(A @ t + t @ A.T),
    "max(eig(theta + transpose(theta)))": lambda t: cp.lambda_max(t + t.T),
    "-logdet(S - transpose(theta) @ A - transpose(A) @ theta)": lambda t: -cp.log_det(S - t.T @ A - A.T @ t),
    "quad_form(theta, S)": quadratic,
    "quad_form(theta[:,1] - A[:,0], S)": lambda t: cp.quad_form(t[:, 1] - A[:, 0], S),
    "trace(transpose(theta) @ S @ theta)": quadratic,
    "trace(S @ theta @ transpose(theta))": quadratic,
    "trace(A @ theta @ S)": lambda t: cp.trace(A @ t @ S),
    "sum(abs((A @ theta)[i+1,k] - transpose(theta)[i,k]))": lambda t: cp.sum(cp.abs((A @ t)[1:] - t.T[:-1])),
    "sum(abs((A @ theta[:,k])[i]) for i < k)": lambda t: cp.sum(cp.abs(cp.upper_tri(A @ t))),
    "sum(norm((A @ theta)[i,:]))": lambda t: cp.sum(cp.norm(A @ t, axis=1)),
    "sum((A @ S)[i,j]^2 * theta[j,i]^2)": lambda t: cp.sum_squares(cp.multiply((A @ S).T, t)),
}


@pytest.mark.parametrize("term", TERMS)
def test_a_term_means_what_cvxpy_does(term):
    t = cp.Variable((P, P))
    least = minimum(cp.sum_squares(t - X) / 2 + TERMS[term](t) + 0.1 * cp.sum(cp.abs(t))) - (X**2).sum() / 2
    estimator = compiled(term, more=f"output term = {term}")
    for backend in ({}, {"backend": "cvxpy"}):
        fit = estimator.fit(X, A=A, S=S, **backend)
        assert fit.objective == pytest.approx(least, abs=2e-5)
        assert fit.term == pytest.approx(TERMS[term](cp.Constant(fit.theta)).value)


def test_a_congruence_of_a_symmetric_theta_is_symmetric():
    t = cp.Variable((P, P), symmetric=True)
    term = cp.lambda_max((A.T @ t @ A + (A.T @ t @ A).T) / 2)
    least = minimum(cp.sum_squares(t) / 2 - cp.trace(SYMMETRIC @ t) + term + 0.1 * cp.sum(cp.abs(t)))
    fit = compiled("max(eig(transpose(A) @ theta @ A))", "symmetric(p)").fit(SYMMETRIC, A=A, S=S)
    assert fit.objective == pytest.approx(least, abs=2e-5)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("max(eig(theta - transpose(theta)))", "needs a symmetric matrix"),
        ("max(eig(A @ theta + transpose(theta) @ A))", "needs a symmetric matrix"),
        ("max(eig(S @ (theta + transpose(theta))))", "needs a symmetric matrix"),
        ("sum(transpose(theta[:,0]))", "no orientation"),
        ("sum(hypot(theta))", "two or more"),
        ("quad_form(theta, A)", "constant symmetric"),
        ("sum(hypot(abs(theta) - 1, transpose(theta)))", "convex"),
        ("sum(sqrt(theta^2 + (c - 1) * transpose(theta)^2))", "convex"),
        ("sqrt(sum(A * theta^2))", "not convex"),
        ("trace(theta @ S @ theta)", "convex"),
    ],
)
def test_refusals(term, message):
    with pytest.raises(SpecError, match=message):
        compiled(term)


@pytest.mark.parametrize("term", ["sum(A * transpose(theta))", "sum((theta @ A)[0,k]^2)"])
def test_rows_that_are_told_apart_have_no_symmetry(term):
    with pytest.raises(SpecError, match="permutations"):
        cse.compile(f"""estimator e {{ input x : matrix(p, p) param A : matrix(p, p)
          generator sum_squares(theta) + {term} symmetry permutations support z == 0 }}""")


QUADRATIC = """estimator e { input x : vector(p) param S : symmetric(p) param lam >= 0
  generator quad_form(theta, S) / 2 symmetry none support abs(z) <= lam }"""


def test_a_singular_covariance_needs_no_factor():
    design, y = normal(3, 5), normal(3, seed=1)
    t, estimator = cp.Variable(5), cse.compile(QUADRATIC)
    for fit in estimator.path(design.T @ y, S=design.T @ design, lam=[0.3, 0.1]):
        lasso = cp.sum_squares(design @ t - y) / 2 + fit.params["lam"] * cp.norm1(t)
        assert fit.status == "optimal" and fit.objective == pytest.approx(
            minimum(lasso) - y @ y / 2, abs=1e-5
        )


@pytest.mark.parametrize("options", [{}, {"backend": "cvxpy"}, {"lam": 100}])
def test_an_indefinite_matrix_is_named(options):
    with pytest.raises(InputError, match="S must be positive semidefinite"):
        cse.compile(QUADRATIC).fit(np.ones(2), S=np.diag([1.0, -0.5]), **{"lam": 0.1} | options)


def test_one_varying_square_stays_a_scalar_formula():
    for term in ("sum(sqrt(1 + theta^2))", "sum(hypot(1, theta))"):
        fit = compiled(term).fit(X, A=A, S=S, tol=1e-10)
        slope = fit.theta + fit.theta / np.hypot(1, fit.theta) + 0.1 * np.sign(fit.theta)
        assert "cvxpy" not in fit.solver
        np.testing.assert_allclose(slope[fit.theta != 0], X[fit.theta != 0], atol=1e-4)


def test_verify_draws_a_semidefinite_matrix():
    assert len(cse.compile(QUADRATIC).verify(trials=2).trials) == 2
