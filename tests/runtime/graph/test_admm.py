"""Terms, constraints and sets with linear maps, against cvxpy models written by hand."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse
from conic_programs import correlation, normal

import cse
from cse.errors import InputError, NoSolutionError

pytestmark = pytest.mark.filterwarnings("ignore")
N, D = 7, 5
DATA = {
    "A": ("matrix(r, n)", normal(4, N, seed=1)),
    "B": ("matrix(d, s)", normal(D, 3, seed=2)),
    "b": ("vector(r)", normal(4, seed=3)),
    "w": ("vector(n) >= 0", np.abs(normal(N, seed=4)) * (np.arange(N) != 2)),
    "groups": ("partition(n, m)", np.array([0, 1, 0, 2, 1, 0, 2])),
    "G": ("graph(n)", scipy.sparse.diags_array([np.arange(1.0, 6)] * 2, offsets=[2, -2]).tocsr()),
}
A, B, b, w, groups, G = (value for _, value in DATA.values())
MEMBERS = [np.flatnonzero(groups == g) for g in range(3)]
SQUARES, L1 = "sum_squares(theta) / 2", "abs(z) <= lam"
LAM = 0.3


def squares(t):
    return cp.sum_squares(t) / 2


def l1(t):
    return LAM * cp.sum(cp.abs(t))


def compiled(space, generator, support, symmetry="none"):
    words = set("".join(letter if letter.isalnum() else " " for letter in generator + " " + support).split())
    values = {name: value for name, (_, value) in DATA.items() if name in words}
    declared = " ".join(f"param {name} : {DATA[name][0]}" for name in values)
    text = f"input x : {space} param lam >= 0 {declared} generator {generator} symmetry {symmetry}"
    return cse.compile(f"estimator e {{ {text} support {support} }}"), values


def solved(x, model, symmetric=False):
    """`model` gives the objective without the inner product, and then the constraints."""
    theta = cp.Variable(x.shape, symmetric=symmetric)
    objective, *constraints = model(theta)
    problem = cp.Problem(cp.Minimize(objective - cp.sum(cp.multiply(x, theta))), constraints)
    return problem.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)


def assert_certified(fit, best):
    assert fit.status == "optimal"
    assert fit.solver != "cvxpy"
    assert fit.objective - fit.gap - 1e-7 <= best <= fit.objective + 1e-7
    assert fit.gap <= 1e-5 * (1 + abs(best))


def shared_out(t, cost):
    """The support function of `abs(z) <= 1` cut by a set on `A @ z` with the support function `cost`."""
    v = cp.Variable(len(A))
    return cp.norm1(t - A.T @ v) + cost(v)


VECTORS = [
    ("norm(A @ theta - b) + " + SQUARES, L1, lambda t: [cp.norm(A @ t - b) + squares(t) + l1(t)]),
    (
        SQUARES + " subject to norm(A @ theta - b) <= 0.5",
        L1,
        lambda t: [squares(t) + l1(t), cp.norm(A @ t - b) <= 0.5],
    ),
    (
        "0 subject to sum_squares(A @ theta) <= 2, norm(theta, 1) <= 3, sum(w[i] * theta[i]) == 1",
        "z == 0",
        lambda t: [0, cp.sum_squares(A @ t) <= 2, cp.norm1(t) <= 3, w @ t == 1],
    ),
    (
        SQUARES + " subject to sum(norm(theta[g]) for g in groups) <= 1, A @ theta <= 0.2",
        "z == 0",
        lambda t: [squares(t), sum(cp.norm(t[g]) for g in MEMBERS) <= 1, A @ t <= 0.2],
    ),
    (
        SQUARES + " + sum(norm(w[g] * theta[g])^3 for g in groups)",
        L1,
        lambda t: [squares(t) + sum(cp.norm(cp.multiply(w[g], t[g])) ** 3 for g in MEMBERS) + l1(t)],
    ),
    (
        "sum(cosh(theta)) + norm(A @ theta)",
        "norm(z[g]) <= lam * sqrt(size(g)) for g in groups",
        lambda t: [
            cp.sum(cp.exp(t) + cp.exp(-t)) / 2
            + cp.norm(A @ t)
            + LAM * sum(np.sqrt(len(g)) * cp.norm(t[g]) for g in MEMBERS)
        ],
    ),
    (
        SQUARES,
        "dual(lam * (norm(A @ theta) + max(theta) - min(theta) + sum(G[i,j] * abs(theta[i] + theta[j]))))",
        lambda t: [
            squares(t)
            + LAM * (cp.norm(A @ t) + cp.max(t) - cp.min(t) + 2 * np.arange(1, 6) @ cp.abs(t[2:] + t[:-2]))
        ],
    ),
    (
        SQUARES,
        "dual(lam * sum(hypot(theta[i+1] - theta[i], theta[i] - theta[0])))",
        lambda t: [squares(t) + LAM * cp.sum(cp.norm(cp.vstack([cp.diff(t), t[:-1] - t[0]]), axis=0))],
    ),
    (
        SQUARES,
        "lam * { abs(z) <= 1, norm(A @ z - b / 10) <= 1 }",
        lambda t: [squares(t) + LAM * shared_out(t, lambda v: cp.norm(v) + b @ v / 10)],
    ),
    (
        SQUARES + " + norm(theta)^3",
        "lam * { abs(z) <= 1, -0.5 <= A @ z <= 1 }",
        lambda t: [
            squares(t) + cp.norm(t) ** 3 + LAM * shared_out(t, lambda v: cp.sum(cp.maximum(v, -v / 2)))
        ],
    ),
    (
        "sum(theta * log(theta)) + norm(A @ theta - b) subject to sum(theta) == 1",
        "z == 0",
        lambda t: [cp.norm(A @ t - b) - cp.sum(cp.entr(t)), cp.sum(t) == 1],
    ),
]


@pytest.mark.parametrize(("generator", "support", "model"), VECTORS)
def test_vectors(generator, support, model):
    estimator, values = compiled("vector(n)", generator, support)
    x = 2 * normal(N)
    assert_certified(estimator.fit(x, lam=LAM, **values), solved(x, model))


MATRICES = [
    (
        "sum_squares(A @ theta @ B) + " + SQUARES,
        "dual(lam * sum(sv(A @ theta)))",
        lambda t: [cp.sum_squares(A @ t @ B) + squares(t) + LAM * cp.normNuc(A @ t)],
    ),
    (
        "0 subject to sv(theta @ B) <= 1, sum(sv(theta)) <= 2",
        L1,
        lambda t: [l1(t), cp.sigma_max(t @ B) <= 1, cp.normNuc(t) <= 2],
    ),
    (
        SQUARES + " + max(sv(theta @ B)) subject to sum(theta[i,j]) == 1 for j",
        "norm(z[i,:]) <= lam",
        lambda t: [
            squares(t) + cp.sigma_max(t @ B) + LAM * cp.sum(cp.norm(t, axis=1)),
            cp.sum(t, axis=0) == 1,
        ],
    ),
    (
        SQUARES + " + sum(norm(A @ theta[:,j] - b))",
        "dual(lam * sum(norm(theta[:,j+1] - theta[:,j])))",
        lambda t: [
            squares(t)
            + cp.sum(cp.norm(A @ t - b[:, None], axis=0))
            + LAM * cp.sum(cp.norm(t[:, 1:] - t[:, :-1], axis=0))
        ],
    ),
    (
        SQUARES + " + norm(transpose(B) @ transpose(theta) - 1)",
        "sv(z) <= lam",
        lambda t: [squares(t) + cp.norm(t @ B - 1, "fro") + LAM * cp.normNuc(t)],
    ),
]


@pytest.mark.parametrize(("generator", "support", "model"), MATRICES)
def test_matrices(generator, support, model):
    estimator, values = compiled("matrix(n, d)", generator, support)
    x = 2 * normal(N, D)
    assert_certified(estimator.fit(x, lam=LAM, **values), solved(x, model))


SYMMETRIC = [
    (
        "-logdet(-theta) subject to max(eig(-theta)) <= 2 * min(eig(-theta))",
        "z == 0",
        lambda t: [-cp.log_det(-t), cp.lambda_max(-t) <= 2 * cp.lambda_min(-t)],
    ),
    (
        "-logdet(1 / n - theta) subject to sum(theta[i,j]) == 0 for i, theta[i,j] >= 0 for i != j",
        L1,
        lambda t: [l1(t) - cp.log_det(1 / N - t), cp.sum(t, axis=0) == 0, cp.upper_tri(t) >= 0],
    ),
    (
        "0 subject to eig(theta) >= 0, theta >= 0, trace(theta) == 2, sum(theta[i,j]) == 1 for i",
        "z == 0",
        lambda t: [0, t >> 0, t >= 0, cp.trace(t) == 2, cp.sum(t, axis=0) == 1],
    ),
    (
        "-logdet(-theta) + norm(A @ theta)",
        L1,
        lambda t: [cp.norm(A @ t, "fro") + l1(t) - cp.log_det(-t)],
    ),
]


@pytest.mark.parametrize(("generator", "support", "model"), SYMMETRIC)
def test_symmetric_matrices(generator, support, model):
    estimator, values = compiled("symmetric(n)", generator, support)
    x = correlation(N)
    fit = estimator.fit(x, lam=LAM, **values)
    assert_certified(fit, solved(x, model, symmetric=True))
    assert np.array_equal(fit.theta, fit.theta.T)


def test_the_answer_is_feasible_with_exact_zeros_and_z_is_in_its_set():
    generator = SQUARES + " + norm(A @ theta - b) subject to sum(w[i] * theta[i]) == 1, norm(A @ theta) <= 1"
    estimator, values = compiled("vector(n)", generator, L1)
    fit = estimator.fit(2 * normal(N), lam=1.0, **values)
    assert w @ fit.theta == pytest.approx(1, abs=1e-12)
    assert np.linalg.norm(A @ fit.theta) <= 1 + 1e-11
    assert np.abs(fit.z).max() <= 1 + 1e-11
    assert (fit.theta == 0).any()
    assert np.array_equal(fit.theta == 0, np.abs(fit.z) < 1 - 1e-4)


@pytest.mark.parametrize("steps", [2, 5, 12])
@pytest.mark.parametrize(("generator", "support", "model"), [VECTORS[1], VECTORS[2], VECTORS[8]])
def test_a_fit_cut_short_has_a_true_gap(generator, support, model, steps):
    estimator, values = compiled("vector(n)", generator, support)
    x = 2 * normal(N)
    fit, best = estimator.fit(x, lam=LAM, max_iter=steps, **values), solved(x, model)
    assert fit.gap < np.inf
    assert fit.objective - fit.gap - 1e-7 <= best <= fit.objective + 1e-7


def test_a_path_agrees_with_single_fits():
    estimator, values = compiled("vector(n)", *VECTORS[0][:2])
    x, levels = 2 * normal(N), [1.5, 0.8, 0.3, 0.0]
    for fit, lam in zip(estimator.path(x, lam=levels, **values), levels):
        assert_certified(fit, solved(x, lambda t: [cp.norm(A @ t - b) + squares(t) + lam * cp.norm1(t)]))  # noqa: B023


@pytest.mark.parametrize(
    "generator", ["norm(A @ theta)", SQUARES + " subject to norm(A @ theta) <= 0.1, A @ theta >= 1"]
)
def test_no_solution_is_refused(generator):
    estimator, values = compiled("vector(n)", generator, L1)
    with pytest.raises(NoSolutionError):
        estimator.fit(2 * normal(N), lam=0.01, **values)


@pytest.mark.parametrize("unit", [1e-4, 1.0, 1e5])
def test_units_do_not_matter(unit):
    estimator, values = compiled("vector(n)", SQUARES, "dual(lam * (norm(A @ theta) + norm(theta, 1)))")
    x = 2 * normal(N)
    fit = estimator.fit(unit * x, lam=unit * LAM, **values)
    assert (fit.solver, fit.status) == ("ADMM", "optimal")
    best = solved(x, lambda t: [squares(t) + LAM * cp.norm(A @ t) + l1(t)])
    assert fit.objective / unit**2 == pytest.approx(best, abs=1e-6)


def test_a_design_with_weights_is_one_with_repeated_rows():
    estimator = cse.compile("""estimator e { input y : matrix(n, k) from response
        design X : matrix(n, p) from features with intercept  param lam >= 0
        loss sum(norm(y[i,:] - eta[i,:]))  support norm(z[j,:]) <= n * lam }""")
    X, y, counts = normal(12, 4) + 3, normal(12, 2, seed=1), np.arange(12) % 3
    rows = np.repeat(np.arange(12), counts)
    theta, level = cp.Variable((4, 2)), cp.Variable((1, 2))
    loss = cp.sum(cp.norm(y[rows] - X[rows] @ theta - np.ones((12, 1)) @ level, axis=1))
    best = cp.Problem(cp.Minimize(loss + 12 * 0.2 * cp.sum(cp.norm(theta, axis=1)))).solve(cp.CLARABEL)
    fit = estimator.fit(y, X=X, lam=0.2, sample_weight=counts)
    assert_certified(fit, best)
    np.testing.assert_allclose(fit.intercept, level.value[0], atol=1e-3)


def test_parts_with_linear_maps():
    estimator = cse.compile("""estimator e { input x : vector(n)  param lam >= 0  param A : matrix(r, n)
        generator sum_squares(theta) / 2  symmetry none
        part spikes support abs(z) <= lam
        part rest support dual(norm(A @ theta) / 4 + lam * norm(theta)) }""")
    x, spikes = 2 * normal(N), cp.Variable(N)
    fit = estimator.fit(x, lam=LAM, A=A)
    model = lambda t: [squares(t) + l1(spikes) + cp.norm(A @ (t - spikes)) / 4 + LAM * cp.norm(t - spikes)]  # noqa: E731
    assert_certified(fit, solved(x, model))


def test_weights_are_refused_by_a_term_that_is_no_total_over_rows():
    estimator = cse.compile("""estimator e { input y : matrix(n, k) from response
        design X : matrix(n, p) from features  loss sum(sv(y - eta))  support abs(z) <= 1 }""")
    with pytest.raises(InputError, match="sample_weight has no meaning for `sv`"):
        estimator.fit(normal(12, 2, seed=1), X=normal(12, 4), sample_weight=np.arange(12) % 3)


def test_an_infinite_weight_holds_at_a_level_of_zero():
    estimator, _ = compiled("vector(n)", SQUARES, "dual(lam * sum(w[i] * abs(theta[i] - 2 * theta[0])))")
    x = 2 * normal(N)
    fit = estimator.fit(x, lam=0, w=np.where(np.arange(N) == 3, np.inf, 1.0))
    assert_certified(fit, solved(x, lambda t: [squares(t), t[3] == 2 * t[0]]))


def test_a_set_with_a_budget_for_each_column():
    estimator, values = compiled("matrix(n, d)", SQUARES, "sum(abs(z[i,j])) <= 1 for j, norm(A @ z) <= 1")
    x, z = 2 * normal(N, D), cp.Variable((N, D))
    inside = [cp.sum(cp.abs(z), axis=0) <= 1, cp.norm(A @ z, "fro") <= 1]
    assert_certified(
        estimator.fit(x, lam=0, **values), -cp.Problem(cp.Minimize(squares(x - z)), inside).solve()
    )


def test_singular_values_of_each_group():
    estimator, values = compiled(
        "matrix(n, d)", SQUARES, "dual(lam * sum(sum(sv(theta[g,:])) for g in groups))"
    )
    x = 2 * normal(N, D)
    kept = np.concatenate([np.maximum(np.linalg.svdvals(x[g]) - LAM, 0) for g in MEMBERS])
    assert estimator.fit(x, lam=LAM, **values).objective == pytest.approx(-kept @ kept / 2, rel=1e-6)


def test_a_slack_bound_on_eigenvalues_has_a_certificate():
    generator = "-logdet(-theta) subject to max(eig(-theta)) <= 50 * min(eig(-theta))"
    estimator, _ = compiled("symmetric(n)", generator, "abs(z[i,j]) <= lam for i != j, z[i,i] == 0")
    x, off = correlation(N), 1 - np.eye(N)
    best = solved(x, lambda t: [l1(cp.multiply(off, t)) - cp.log_det(-t)], symmetric=True)
    assert_certified(estimator.fit(x, lam=LAM), best)


def test_an_optimum_of_zero_has_a_certificate():
    generator = SQUARES + " + max(sv(theta)) + sum(hypot(theta[i,j], theta[i+1,j]))"
    fit = compiled("matrix(n, d)", generator, L1)[0].fit(normal(N, D), lam=1.2)
    assert_certified(fit, 0.0)
    assert not fit.theta.any()


def test_an_infimum_that_is_not_attained_is_refused():
    estimator, values = compiled("vector(n)", "sum(exp(A @ theta)) + abs(sum(theta))", "z == 0")
    with pytest.raises(NoSolutionError):
        estimator.fit(np.zeros(N), lam=0, **values)


def test_a_curve_of_rows_of_very_different_lengths():
    estimator, _ = compiled("vector(n)", SQUARES + " + sum(exp(A @ theta))", "dual(norm(A @ theta))")
    x, tall = 2 * normal(N), A * np.c_[[1, 1, 1, 1e-2]]
    best = solved(x, lambda t: [squares(t) + cp.sum(cp.exp(tall @ t)) + cp.norm(tall @ t)])
    assert_certified(estimator.fit(x, lam=0, A=tall), best)
