"""The special solvers for low rank, floors and stacks, against cvxpy and against general splitting."""

import itertools

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.sparse.csgraph import connected_components

import cse
from cse.runtime.solvers import eigenvalue_floor
from cse.runtime.solvers.fantope import low_rank


def factor_data(seed, n, p, factors=3):
    random = np.random.default_rng(seed)
    loadings = random.standard_normal((factors, p)) * (random.random((factors, p)) < 0.3)
    return 1.5 * random.standard_normal((n, factors)) @ loadings + random.standard_normal((n, p))


def correlation(seed, n, p):
    return np.corrcoef(factor_data(seed, n, p), rowvar=False)


def minimum(objective, constraints=()):
    return cp.Problem(cp.Minimize(objective), list(constraints)).solve(solver="CLARABEL")


@pytest.mark.parametrize(("lam", "k"), [(0.0, 2), (0.3, 1), (0.5, 3), (0.6, 7), (2.0, 2), (0.2, 12)])
def test_sparse_pca_matches_cvxpy(lam, k):
    x, theta = correlation(1, 40, 12), cp.Variable((12, 12), symmetric=True)
    fantope = [theta >> 0, theta << np.eye(12), cp.trace(theta) == k]
    expected = minimum(lam * cp.sum(cp.abs(theta)) - cp.trace(x @ theta), fantope)
    fit = cse.load("sparse_pca").fit(x, lam=lam, k=k, tol=1e-7)
    assert fit.solver == "low-rank splitting"
    assert fit.objective == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("lam", "k", "tol"), [(0.1, 2, 1e-5), (0.35, 4, 1e-5), (0.2, 3, 1e-7)])
def test_the_gap_of_a_large_sparse_pca_is_true(lam, k, tol):
    x = correlation(2, 80, 200)
    fit = cse.load("sparse_pca").fit(x, lam=lam, k=k, tol=tol)
    spectrum = np.linalg.eigvalsh(fit.theta)
    assert spectrum[0] > -1e-12 and spectrum[-1] < 1 + 1e-12 and spectrum.sum() == pytest.approx(k, abs=1e-10)
    assert np.array_equal(fit.theta, fit.theta.T) and np.abs(fit.z).max() <= lam + 1e-15
    objective = lam * np.abs(fit.theta).sum() - np.vdot(x, fit.theta)
    assert fit.objective == pytest.approx(objective, abs=1e-10)
    assert objective + np.linalg.eigvalsh(x - fit.z)[-k:].sum() - 1e-9 <= fit.gap <= tol * abs(objective)
    assert fit.gap <= tol * abs(objective)


def test_loadings_without_a_penalty_are_principal_components():
    x = correlation(3, 50, 60)
    fit = cse.load("sparse_pca").fit(x, lam=0, k=3, tol=1e-9)
    values, vectors = np.linalg.eigh(x)
    assert fit.rank == 3 and fit.explained_variance == pytest.approx(values[:-4:-1])
    assert np.abs(fit.loadings) == pytest.approx(np.abs(vectors[:, :-4:-1]), abs=1e-4)
    assert fit.explained_variance_ratio == pytest.approx(values[:-4:-1] / 60)
    assert (fit.loadings.max(axis=0) >= -fit.loadings.min(axis=0)).all()


def test_sparse_pca_on_the_senate(shared):
    votes = pd.read_csv(shared / "senate114.csv")
    with pytest.warns(cse.DataWarning, match="exceeds k = 5"):
        fit = cse.load("sparse_pca").fit(data=votes, statistic="second_moment", lam=0.7, k=5, tol=1e-8)
    assert fit.objective == pytest.approx(-9.754515, abs=1e-6)
    assert all(len(set(fit.labels[loading != 0])) == 1 for loading in fit.loadings.T)


@pytest.mark.parametrize("lam", [0.5, 3.0, 5.0, 100.0])
def test_sparse_svd_matches_cvxpy(lam):
    x, theta = factor_data(4, 7, 10), cp.Variable((7, 10))
    expected = minimum(
        lam * cp.sum(cp.abs(theta)) - cp.sum(cp.multiply(x, theta)),
        [cp.sigma_max(theta) <= 1, cp.normNuc(theta) <= 2],
    )
    fit = cse.load("sparse_svd").fit(x, lam=lam, k=2, tol=1e-7)
    assert fit.reduction.kind == "bipartite SLT"
    assert fit.objective == pytest.approx(expected, abs=1e-5)


def test_sparse_svd_finds_planted_biclusters(monkeypatch):
    x = 0.3 * np.random.default_rng(5).standard_normal((70, 90))
    x[:10, :12] += 3
    x[30:38, 50:60] -= 2.5
    svd = cse.load("sparse_svd")
    fit = svd.fit(x, lam=0.6, k=2)
    found = [(rows.tolist(), columns.tolist()) for rows, columns in fit.biclusters]
    assert found == [(list(range(10)), list(range(12))), (list(range(30, 38)), list(range(50, 60)))]
    assert np.diag(fit.left_vectors.T @ x @ fit.right_vectors) == pytest.approx(fit.singular_values)
    monkeypatch.setattr(low_rank, "Fantope", lambda *_: None)
    assert svd.fit(x, lam=0.6, k=2).objective == pytest.approx(fit.objective, rel=2e-5)


def test_low_rank_shrinks_singular_values():
    x = factor_data(6, 15, 9)
    left, values, right = np.linalg.svd(x, full_matrices=False)
    fit = cse.load("low_rank").fit(x, lam=5)
    assert fit.reduction.kind == "spectral thresholding"
    assert fit.theta == pytest.approx((left * np.maximum(values - 5, 0)) @ right)
    assert fit.reduction.x == pytest.approx((left * values * (values > 5)) @ right)


@pytest.mark.parametrize("name", ["sparse_covariance", "sparse_correlation"])
@pytest.mark.parametrize(("lam", "eps"), [(0.05, 0.1), (0.15, 0.4), (0.5, 1e-3)])
def test_the_floor_solver_agrees_with_splitting(name, lam, eps, monkeypatch):
    x, estimator = correlation(7, 40, 100), cse.load(name)
    fit = estimator.fit(x, lam=lam, eps=eps)
    assert fit.solver == "eigenvalue floor" and np.linalg.eigvalsh(fit.theta)[0] >= eps - 1e-12
    monkeypatch.setattr(eigenvalue_floor, "SMALL_SIZE", np.inf)
    other = estimator.fit(x, lam=lam, eps=eps, tol=1e-11)
    assert (
        fit.objective - other.objective + other.gap >= -1e-9
        and fit.objective - other.objective <= fit.gap + 1e-9
    )
    assert np.mean(fit.theta == 0) > 0.1


COUPLINGS = {
    "joint_graphical_lasso": lambda layers: cp.sum(
        cp.norm(cp.vstack([cp.vec(t, "C") for t in layers]), axis=0)
    ),
    "fused_graphical_lasso": lambda layers: sum(cp.sum(cp.abs(b - a)) for a, b in itertools.pairwise(layers)),
}


@pytest.mark.parametrize("name", COUPLINGS)
@pytest.mark.parametrize(
    ("sizes", "lam", "lam2"), [((20, 30), 0.3, 0.1), ((5, 20, 30, 9), 0.1, 0.3), ((20, 30, 9), 0, 0.5)]
)
@pytest.mark.parametrize("weighted", [False, True])
def test_stacks_match_cvxpy(name, sizes, lam, lam2, weighted):
    tables = [factor_data(seed, n, 7) for seed, n in enumerate(sizes)]
    weights = np.array(sizes if weighted else [1] * len(sizes))
    thetas = [cp.Variable((7, 7), symmetric=True) for _ in sizes]
    offs = [cp.multiply(1 - np.eye(7), theta) for theta in thetas]
    fits = sum(
        w * (-cp.log_det(-t) - cp.trace(np.corrcoef(d.T) @ t)) for w, t, d in zip(weights, thetas, tables)
    )
    expected = minimum(fits + lam * sum(cp.sum(cp.abs(off)) for off in offs) + lam2 * COUPLINGS[name](offs))
    fit = cse.load(name).fit(data=tables, lam=lam, lam2=lam2, class_weights="class_sizes" if weighted else 1)
    assert fit.objective == pytest.approx(expected, rel=1e-6, abs=1e-5)
    assert fit.precision.shape == (len(sizes), 7, 7)


@pytest.mark.parametrize("name", COUPLINGS)
def test_the_link_rule_is_exact_for_many_classes(name):
    x, estimator = np.array([correlation(seed, 25, 30) for seed in range(4)]), cse.load(name)
    unreduced = estimator.fit(x, lam=0.5, lam2=0.25, reduce=False, tol=1e-11)
    labels = estimator.reduce(x, lam=0.5, lam2=0.25).labels
    assert 1 < labels.max() < 28
    assert np.array_equal(labels, connected_components(unreduced.theta.any(axis=0))[1])


def test_classes_may_come_as_a_column():
    frame = pd.DataFrame(factor_data(8, 60, 5), columns=list("abcde"))
    joint = cse.load("joint_graphical_lasso")
    fit = joint.fit(data=frame.assign(site=["north", "south"] * 30), classes="site", lam=0.1, lam2=0.1)
    assert fit.objective == pytest.approx(
        joint.fit(data=[frame[::2], frame[1::2]], lam=0.1, lam2=0.1).objective
    )
    assert set(fit.edges()["class"]) == {"north", "south"}


def symmetric_program(generator, support, params=""):
    head = f"input x : symmetric(p) param lam >= 0 {params}"
    return cse.compile(
        f"estimator trial {{ {head} generator {generator} symmetry switching support {support} }}"
    )


@pytest.mark.parametrize("lam2", [10, 1e16])
def test_a_huge_fusion_weight_pools_the_classes(lam2):
    x = np.array([[[1, r], [r, 1]] for r in (0.5, 0.4, 0.3)])
    fit = cse.load("fused_graphical_lasso").fit(x, lam=0.35, lam2=lam2, tol=1e-13)
    assert -fit.theta == pytest.approx(np.tile(np.linalg.inv([[1, 0.05], [0.05, 1]]), (3, 1, 1)), abs=1e-5)


@pytest.mark.parametrize("name", COUPLINGS)
def test_a_stack_with_no_solution_is_refused(name):
    x, estimator = np.array([correlation(0, 30, 8), correlation(1, 5, 8)]), cse.load(name)
    with pytest.raises(cse.NoSolutionError, match="class 1 has the smallest eigenvalue"):
        estimator.fit(x, lam=0, lam2=0)
    assert estimator.fit(x, lam=0, lam2=0.1).status == "optimal"
    x[1, 2] = x[1, :, 2] = 0
    with pytest.raises(cse.NoSolutionError, match="variable 2 has variance 0 in class 1"):
        estimator.fit(x, lam=0.1, lam2=0.1)


def test_fusion_cannot_mend_a_null_vector_that_all_classes_share():
    x = np.array([correlation(seed, 3, 8) for seed in range(2)])
    with pytest.raises(cse.NoSolutionError, match="the sum of the classes"):
        cse.load("fused_graphical_lasso").fit(x, lam=0, lam2=0.1)


SPINS = np.array([[1, 1, -1], [1, -1, 1], [-1, 1, 1]])


@pytest.mark.parametrize(
    ("generator", "x"), [("ising(theta)", SPINS.T @ SPINS / 3), ("-logdet(-theta)", correlation(1, 5, 8))]
)
def test_splitting_does_not_certify_a_minimum_at_infinity(generator, x):
    estimator = symmetric_program(generator, "norm(z) <= lam")
    assert estimator.fit(x, lam=1e-3).status == "optimal"
    with pytest.raises(cse.NoSolutionError):
        estimator.fit(x, lam=0)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.filterwarnings("error:the solution has rank")
def test_a_scaled_fantope_scales_the_answer(unit):
    x, fantope = correlation(1, 40, 70), "0 subject to 0 <= eig(theta) <= cap, trace(theta) == 2 * cap"
    fit = symmetric_program(fantope, "abs(z[i,j]) <= lam", "param cap > 0").fit(x, lam=0.3, cap=unit)
    expected = cse.load("sparse_pca").fit(x, lam=0.3, k=2).objective
    assert fit.objective / unit == pytest.approx(expected, rel=2e-5)


@pytest.mark.parametrize("lam", [10, 1e40])
def test_a_large_penalty_picks_single_variables(lam):
    fit = cse.load("sparse_pca").fit(correlation(1, 40, 9) + np.diag(np.arange(9) / 2), lam=lam, k=2)
    assert fit.objective == pytest.approx(2 * lam - 9.5) and fit.status == "optimal"


def test_rounding_does_not_fill_in_zeros():
    generator = "sum_squares(theta) subject to trace(theta) <= 1 / 2"
    fit = symmetric_program(generator, "abs(z[i,j]) <= lam for i != j, z[i,i] == 0").fit(
        x := correlation(1, 40, 12), lam=0.2
    )
    assert np.array_equal(fit.theta != 0, np.abs(x) > 0.2)


def test_all_components_give_the_identity():
    theta = cse.load("sparse_pca").fit(correlation(1, 40, 10), lam=0.2, k=10).theta
    assert np.count_nonzero(theta) == 10 and theta == pytest.approx(np.eye(10))


def test_splitting_keeps_components_apart(monkeypatch):
    x = 0.05 * correlation(1, 40, 8) + np.kron(np.eye(2), np.ones((4, 4)))
    monkeypatch.setattr(low_rank, "Fantope", lambda *_: None)
    theta = cse.load("sparse_pca").fit(x, lam=0.1, k=2, reduce=False).theta
    assert theta[:4, :4].all() and theta[4:, 4:].all() and not theta[:4, 4:].any()
