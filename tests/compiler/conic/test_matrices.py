import itertools

import cvxpy as cp
import numpy as np
import pytest
from conic_programs import (
    LOGDET,
    OFF_DIAGONAL,
    SQUARES,
    assert_solves,
    correlation,
    minimum,
    normal,
    off_diagonal_l1,
    program,
    soft,
)
from scipy import linalg, optimize, special

from cse.compiler.conic.solve import solve

P = 5
S = correlation(P)
EYE = np.eye(P)
FANTOPE = "0 subject to 0 <= eig(theta) <= 1, trace(theta) == 2"
STACK_LOGDET = "sum(-logdet(-theta[c,:,:]))"


def logdet(t):
    return -cp.log_det(-t)


def l1(t):
    return 0.15 * off_diagonal_l1(t)


MODELS = {
    "graphical_lasso": (LOGDET, OFF_DIAGONAL, lambda t: (logdet(t) + l1(t), [])),
    "mtp2": (
        LOGDET,
        "z[i,j] <= lam for i != j, z[i,i] == 0",
        lambda t: (logdet(t) + l1(t), [cp.upper_tri(t) >= 0]),
    ),
    "sparse_pca": (
        FANTOPE,
        "abs(z[i,j]) <= lam",
        lambda t: (0.15 * cp.sum(cp.abs(t)), [t >> 0, t << EYE, cp.trace(t) == 2]),
    ),
    "sparse_covariance": (
        f"{SQUARES} subject to eig(theta) >= 0.8",
        OFF_DIAGONAL,
        lambda t: (cp.sum_squares(t) / 2 + l1(t), [t >> 0.8 * EYE]),
    ),
    "sparse_correlation": (
        f"{SQUARES} subject to eig(theta) >= 0.8, diag(theta) == 1",
        OFF_DIAGONAL,
        lambda t: (cp.sum_squares(t) / 2 + l1(t), [t >> 0.8 * EYE, cp.diag(t) == 1]),
    ),
    "ising_logdet": (
        f"{LOGDET} - trace(theta) / 3",
        OFF_DIAGONAL,
        lambda t: (logdet(t) - cp.trace(t) / 3 + l1(t), []),
    ),
    "bounded_precision": (
        f"{LOGDET} + sum_squares(theta) / 10 subject to eig(-theta) <= 0.9",
        "-0.05 <= z[i,j] <= lam for i != j, z[i,i] == 0",
        lambda t: (
            logdet(t) + cp.sum_squares(t) / 10 + cp.sum(cp.upper_tri(cp.maximum(0.3 * t, -0.1 * t))),
            [-t << 0.9 * EYE],
        ),
    ),
    "largest_eigenvalue": (
        f"{SQUARES} + norm(eig(theta), inf)",
        OFF_DIAGONAL,
        lambda t: (cp.sum_squares(t) / 2 + cp.sigma_max(t) + l1(t), []),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_against_a_model_written_by_hand(name):
    generator, support, model = MODELS[name]
    t = cp.Variable((P, P), symmetric=True)
    objective, constraints = model(t)
    best = minimum(objective - cp.trace(S @ t), *constraints)
    answer = solve(program("symmetric(p)", generator, support, "lam >= 0"), S, {"p": P, "lam": 0.15})
    assert_solves(answer, t.value, best, atol=1e-4)
    assert np.array_equal(answer.theta, answer.theta.T)
    assert np.array_equal(answer.z, answer.z.T)
    assert answer.z.max() <= 0.15 + 1e-7


@pytest.mark.parametrize("solver", ["CLARABEL", "SCS"])
def test_the_dual_point_counts_both_triangles(solver):
    weights = np.ones((P, P))
    weights[0, 1] = weights[1, 0] = np.inf
    support = "abs(z[i,j]) <= 0.1 * weights[i,j] for i != j, abs(z[i,i]) <= 0.05"
    estimator = program("symmetric(p)", LOGDET, support, "weights : symmetric(p) >= 0")
    answer = solve(estimator, S, {"p": P, "weights": weights}, solver=solver)
    assert answer.theta[0, 1] == 0
    np.testing.assert_allclose(S - answer.z, np.linalg.inv(-answer.theta), atol=1e-4)
    np.testing.assert_allclose(answer.z.diagonal(), -0.05, atol=1e-6)


def test_latent():
    estimator = program("symmetric(p)", LOGDET, f"{OFF_DIAGONAL}, eig(z) <= 0.2", "lam >= 0")
    sparse_part, low_rank = cp.Variable((P, P), symmetric=True), cp.Variable((P, P), PSD=True)
    t = sparse_part + low_rank
    best = minimum(logdet(t) - cp.trace(S @ t) + l1(sparse_part) + 0.2 * cp.trace(low_rank))
    assert np.trace(low_rank.value) > 0.01
    assert_solves(solve(estimator, S, {"p": P, "lam": 0.15}), t.value, best, atol=1e-4)


@pytest.mark.parametrize(
    ("generator", "shift", "eigenvalue"),
    [
        ("sum(-log(eig(theta)) + eig(theta)^2 / 2)", 0, lambda s: (s + np.sqrt(s * s + 4)) / 2),
        ("sum(abs(eig(theta)) / 4) + sum_squares(eig(theta)) / 2", 1, lambda s: soft(s, 0.25)),
        (f"{SQUARES} + sum(max(eig(theta) - 0.5, 0))", 0, lambda s: s - np.clip(s - 0.5, 0, 1)),
        (f"{SQUARES} + norm(eig(theta))", 0, lambda s: s * (1 - 1 / np.linalg.norm(s))),
        (f"{SQUARES} + sum(sv(theta)) / 4", 1, lambda s: soft(s, 0.25)),
        (f"{SQUARES} subject to abs(eig(theta)) <= 0.3", 1, lambda s: np.clip(s, -0.3, 0.3)),
        ("sum(1 / eig(theta))", 4, lambda s: (-s) ** -0.5),
        ("sum(-1 / eig(theta))", 0, lambda s: -(s**-0.5)),
        ("sum(eig(theta)^4) / 4", 1, np.cbrt),
        ("sum(eig(theta) * log(eig(theta)))", 1, lambda s: np.exp(s - 1)),
        ("sum(cosh(eig(theta)))", 1, np.arcsinh),
        ("sum(exp(eig(2 * theta))) / 2", 0, lambda s: np.log(s) / 2),
    ],
)
def test_spectral_generators_act_on_the_eigenvalues_of_the_input(generator, shift, eigenvalue):
    x = S - shift * EYE
    values, vectors = np.linalg.eigh(x)
    answer = solve(program("symmetric(p)", generator, "z[i,j] == 0"), x, {"p": P})
    assert_solves(answer, vectors * eigenvalue(values) @ vectors.T, atol=2e-4)


@pytest.mark.parametrize(
    ("generator", "support", "singular_value"),
    [
        (SQUARES, "sv(z) <= 1", lambda s: soft(s, 1)),
        (SQUARES, "dual(norm(sv(theta), 1))", lambda s: soft(s, 1)),
        ("sum(cosh(sv(theta)))", "z[i,j] == 0", np.arcsinh),
        (SQUARES, "sum(sv(z)) <= 0.1", lambda s: s - 0.1 * (s == s.max())),
    ],
)
def test_functions_of_singular_values(generator, support, singular_value):
    x = normal(4, 3)
    left, values, right = np.linalg.svd(x, full_matrices=False)
    answer = solve(program("matrix(n, d)", generator, support), x, {"n": 4, "d": 3})
    assert_solves(answer, left * singular_value(values) @ right, atol=2e-4)


def test_sparse_svd():
    x, t = normal(4, 3), cp.Variable((4, 3))
    estimator = program(
        "matrix(n, d)", "0 subject to sv(theta) <= 1, sum(sv(theta)) <= 2", "abs(z[i,j]) <= 0.3"
    )
    best = minimum(cp.sum(0.3 * cp.abs(t) - cp.multiply(x, t)), cp.sigma_max(t) <= 1, cp.normNuc(t) <= 2)
    assert_solves(solve(estimator, x, {"n": 4, "d": 3}), t.value, best, atol=1e-4)


def test_balls_on_sub_blocks():
    labels = np.array([0, 1, 0, 2, 1])
    support = "norm(z[g,h]) <= 0.5 for g in groups and h in groups"
    estimator = program("symmetric(p)", SQUARES, support, "groups : partition(p, m)")
    same = np.eye(3)[labels]
    factors = np.maximum(1 - 0.5 / np.sqrt(same.T @ S**2 @ same), 0)
    assert_solves(solve(estimator, S, {"p": P, "m": 3, "groups": labels}), S * (same @ factors @ same.T))


def fibres(a, b):
    upper = np.triu_indices(P, 1)
    return 2 * cp.sum(cp.norm(cp.vstack([a[upper], b[upper]]), axis=0))


@pytest.mark.parametrize(
    ("second", "penalty"),
    [
        ("dual(0.1 * sum(norm(theta[:,i,j]) for i != j))", fibres),
        ("{ norm(z[:,i,j]) <= 0.1 for i != j, z[c,i,i] == 0 }", fibres),
        (
            "dual(0.1 * sum(abs(theta[c+1,i,j] - theta[c,i,j]) for i != j))",
            lambda a, b: off_diagonal_l1(a - b),
        ),
    ],
)
def test_joint_and_fused_graphical_lasso(second, penalty):
    x = np.stack([S, correlation(P, seed=1)])
    support = f"dual(0.15 * sum(abs(theta[c,i,j]) for i != j)) + {second}"
    a, b = (cp.Variable((P, P), symmetric=True) for _ in x)
    best = minimum(sum(logdet(t) - cp.trace(s @ t) + l1(t) for t, s in zip((a, b), x)) + 0.1 * penalty(a, b))
    answer = solve(program("stack(m, symmetric(p))", STACK_LOGDET, support), x, {"m": 2, "p": P})
    assert_solves(answer, [a.value, b.value], best, atol=1e-4)


@pytest.mark.parametrize(("generator", "field"), [("ising(theta)", 0), ("ising(theta, m)", 0.4)])
def test_ising_recovers_the_model_that_gave_the_moments(generator, field):
    couplings = (correlation(4) - np.eye(4)) / 3
    spins = np.array(list(itertools.product([-1.0, 1.0], repeat=4)))
    chances = special.softmax(np.einsum("si,ij,sj->s", spins, couplings, spins) + field * spins @ normal(4))
    x = np.cov(spins.T, aweights=chances, ddof=0)
    estimator = program("symmetric(p)", generator, OFF_DIAGONAL, "lam >= 0", "m : vector(p)")
    answer = solve(estimator, (x + x.T) / 2, {"p": 4, "lam": 0, "m": chances @ spins})
    assert_solves(answer, couplings, special.entr(chances).sum())
    assert not answer.theta.diagonal().any()


def test_two_penalised_spins():
    estimator = program("symmetric(p)", "ising(theta, m)", OFF_DIAGONAL, "lam >= 0", "m : vector(p)")
    answer = solve(estimator, np.array([[1, 0.6], [0.6, 1]]), {"p": 2, "lam": 0.1, "m": 0})
    assert_solves(answer, (1 - np.eye(2)) * optimize.brentq(lambda t: np.tanh(2 * t) - 0.5, 0, 1))


ORDER = np.array([0, 3, 5, 1, 4, 2])
PARTS = [np.array([0, 3, 5]), np.array([1, 4]), np.array([2])]
MASK = np.zeros((6, 6), bool)
MASK[np.ix_(ORDER, ORDER)] = linalg.block_diag(*(np.ones((len(part),) * 2) for part in PARTS))
SPLIT = np.where(MASK, correlation(6), 0.02)


@pytest.mark.parametrize(
    ("generator", "support"),
    [
        (LOGDET, "abs(z[i,j]) <= 0.05 * w[i,j] + (i + j) / p / 50 for i != j, z[i,i] == 0"),
        (f"{LOGDET} + theta[3,3]^2 + sum(exp(theta[i+1,i+1]))", "abs(z) <= w / 20"),
        (
            "sum_squares(w * theta) / 2",
            "dual(sum(abs(theta[i,j]) for i < j - 1) * norm(w) / 50) + { abs(z) <= 0.03 }",
        ),
        ("ising(theta)", "abs(z[i,j]) <= 0.05 for i != j, z[i,i] == 0"),
    ],
)
def test_blocks_and_masks_agree_with_the_whole(generator, support):
    estimator = program("symmetric(p)", generator, support, "w : symmetric(p) >= 0")
    given = {"p": 6, "w": 1 + np.abs(correlation(6, seed=2))}
    whole = solve(estimator, SPLIT, given)
    masked = solve(estimator, SPLIT, given, keep=MASK)
    assert_solves(masked, whole.theta, whole.objective, atol=1e-4)
    assert not masked.theta[~MASK].any()
    np.testing.assert_allclose(masked.z, whole.z, atol=1e-4)
    blocks = [solve(estimator, SPLIT[np.ix_(part, part)], given, members=part) for part in PARTS]
    for part, block in zip(PARTS, blocks):
        assert_solves(block, whole.theta[np.ix_(part, part)], atol=1e-4)
    assert sum(block.objective for block in blocks) == pytest.approx(whole.objective, abs=1e-6)


def test_a_mask_shares_the_trace_among_blocks():
    estimator = program("symmetric(p)", FANTOPE, "abs(z[i,j]) <= 0.05")
    whole = solve(estimator, SPLIT, {"p": 6})
    assert_solves(solve(estimator, SPLIT, {"p": 6}, keep=MASK), whole.theta, whole.objective, atol=1e-4)


def test_a_block_of_a_stack_keeps_every_class():
    x = np.stack([SPLIT, np.where(MASK, correlation(6, seed=3), 0)])
    support = "norm(z[:,i,j]) <= 0.1 for i != j, z[c,i,i] == 0"
    estimator = program("stack(m, symmetric(p))", STACK_LOGDET, support)
    whole = solve(estimator, x, {"m": 2, "p": 6})
    block = solve(estimator, x[:, PARTS[1][:, None], PARTS[1]], {"m": 2, "p": 6}, members=PARTS[1])
    assert_solves(block, whole.theta[:, PARTS[1][:, None], PARTS[1]], atol=1e-4)
