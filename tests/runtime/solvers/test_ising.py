import itertools

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import entr, logsumexp, softmax

import cse
from cse.errors import ConvergenceWarning, LimitError, NoSolutionError
from cse.runtime.core import memory
from cse.runtime.core.layout import Blocks, whole
from cse.runtime.core.memory import BlockTooLarge
from cse.runtime.solvers.ising.model import Ising, log_partition
from cse.runtime.solvers.ising.states import States


@pytest.fixture(scope="module")
def ising():
    return cse.load("ising")


def program(support, generator="ising(theta, m)", more=""):
    return cse.compile(
        f"""estimator custom {{
          input x : symmetric(p)
          param m : vector(p) >= -1 <= 1 default 0
          param lam >= 0
          {more}
          generator {generator}
          symmetry switching
          support {support}
        }}"""
    )


def all_states(p):
    return np.array(list(itertools.product([-1.0, 1.0], repeat=p)))


def spins(p, seed=0, n=400):
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=(n, 2)) @ rng.normal(size=(2, p))
    return np.sign(latent + rng.normal(size=(n, p)) + rng.normal(size=p) / 2)


def moments(samples, fields=True):
    m = samples.mean(axis=0) * fields
    return samples.T @ samples / len(samples) - np.outer(m, m), m


def symmetric(p, seed=0, size=0.3):
    theta = np.random.default_rng(seed).normal(size=(p, p)) * size
    return (theta + theta.T) / 2


def law(theta, fields):
    u = all_states(len(theta))
    return u, softmax(((u @ theta) * u).sum(axis=1) + u @ fields)


def by_scipy(theta, m):
    """ising(theta, m), and the fields."""
    u = all_states(len(theta))
    energies = ((u @ theta) * u).sum(axis=1)

    def objective(h):
        return logsumexp(energies + u @ h) - h @ m, softmax(energies + u @ h) @ u - m

    found = minimize(objective, np.zeros(len(m)), jac=True, options={"gtol": 1e-10})
    return found.fun - m @ theta @ m, found.x


def by_cvxpy(x, m, penalty):
    p = len(x)
    u, theta, h = all_states(p), cp.Variable((p, p), symmetric=True), cp.Variable(p)
    energies = cp.sum(cp.multiply(u @ theta, u), axis=1) + u @ h
    cost, constraints = penalty(theta)
    loss = cp.log_sum_exp(energies) - h @ m - cp.sum(cp.multiply(x + np.outer(m, m), theta))
    problem = cp.Problem(cp.Minimize(loss + cost), [cp.diag(theta) == 0, *constraints])
    # As a quadratic objective, older cvxpy loses the squares of a symmetric variable.
    return problem.solve(solver="CLARABEL", use_quad_obj=False), theta.value


def assert_solves(fit, x, m, penalty):
    objective, theta = by_cvxpy(x, m, penalty)
    assert fit.status == "optimal"
    assert fit.objective == pytest.approx(objective, abs=1e-6)
    np.testing.assert_allclose(fit.theta, theta, atol=1e-3)
    np.testing.assert_array_equal(fit.theta == 0, np.abs(theta) < 1e-6)


@pytest.mark.parametrize("bits", [1, 2, 5, 9])
def test_moments_match_enumeration(bits):
    states = States(bits)
    u = np.c_[all_states(bits), np.ones(2**bits)]
    products = u[:, states.first] * u[:, states.second]
    weights = np.random.default_rng(bits).normal(size=(3, products.shape[1])) * [[0.1], [1], [500]]
    found = states.moments(weights)
    for k, energies in enumerate(weights @ products.T):
        q = softmax(energies)
        centred = products - q @ products
        assert found.log_partition[k] == pytest.approx(logsumexp(energies), rel=1e-13)
        np.testing.assert_allclose(found.mean[k], q @ products, atol=1e-12)
        np.testing.assert_allclose(found.covariance[k], centred.T * q @ centred, atol=1e-12)


@pytest.mark.parametrize("p", [1, 2, 6])
@pytest.mark.parametrize("spread", [0, 0.9])
def test_value_matches_scipy(p, spread):
    theta, m = symmetric(p), spread * np.cos(np.arange(p))
    assert log_partition(theta, m) == pytest.approx(by_scipy(theta, m)[0], abs=1e-10)


def test_a_constant_spin_adds_nothing_to_the_value():
    theta = symmetric(4)
    assert log_partition(theta, [0.2, 0, 0.5, -1]) == pytest.approx(
        log_partition(theta[:3, :3], [0.2, 0, 0.5])
    )


@pytest.mark.parametrize("size", [0.3, 30])
def test_fields_follow_the_layout_and_give_the_means(size):
    at = Blocks.square((8, 8), np.array([6, 1, 3, 0, 7, 2, 5, 4]), np.array([3, 2, 2, 1]))
    theta, m = np.zeros((8, 8)), 0.8 * np.sin(np.arange(8.0))
    at.put(theta, at.take(symmetric(8, size=size)))
    fields = np.empty(8)
    fields[at.rows] = Ising(at, m).fields(at.take(theta))
    u, q = law(theta, fields)
    np.testing.assert_allclose(q @ u, m, atol=1e-10)


@pytest.mark.parametrize("step", [1e-3, 1, 1e3])
@pytest.mark.parametrize("spread", [0, 0.6])
def test_prox_is_stationary_and_the_conjugate_is_a_tight_bound(step, spread):
    v, m = symmetric(5), spread * np.cos(np.arange(5))
    generator = Ising(whole((5, 5)), m)
    theta = generator.prox(v.ravel(), step).reshape(5, 5)

    def covariance_and_entropy(theta):
        u, q = law(theta, by_scipy(theta, m)[1])
        covariance = u.T * q @ u - np.outer(m, m)
        np.fill_diagonal(covariance, 1 - m**2)
        return covariance, entr(q).sum()

    np.testing.assert_allclose((v - theta) / step, covariance_and_entropy(theta)[0], atol=1e-7)
    y, entropy = covariance_and_entropy(theta + symmetric(5, seed=1, size=0.01))
    assert 0 <= generator.conjugate(y.ravel()) + entropy <= 1e-3
    assert generator.conjugate((y + 1e-6 * np.eye(5)).ravel()) == np.inf
    assert generator.conjugate((y + 2 * (1 - np.eye(5))).ravel()) == np.inf


@pytest.mark.parametrize("lam", [0, 0.03, 0.2, 2])
@pytest.mark.parametrize("fields", [True, False])
@pytest.mark.parametrize("reduce", [True, False])
def test_fit_matches_cvxpy(ising, lam, fields, reduce):
    x, m = moments(spins(6), fields)
    fit = ising.fit(x, m=m, lam=lam, reduce=reduce)
    assert_solves(fit, x, m, lambda theta: (lam * cp.sum(cp.abs(theta)), []))
    assert np.abs(fit.z).max() <= lam


@pytest.mark.parametrize("codes", [(0, 1), (-1, 1), ("no", "yes")])
def test_any_coding_gives_the_same_fit(ising, codes):
    samples = spins(5)
    fit = ising.fit(
        data=pd.DataFrame(np.where(samples > 0, codes[1], codes[0]), columns=list("abcde")), lam=0.05
    )
    assert_solves(fit, *moments(samples), lambda theta: (0.05 * cp.sum(cp.abs(theta)), []))
    np.testing.assert_array_equal(fit.couplings, 2 * fit.theta)


def test_weights_free_and_forbid_edges(ising):
    x, m = moments(spins(6, seed=1))
    weights = np.abs(symmetric(6, size=2))
    weights[0, 1] = weights[1, 0] = 0
    forbidden = np.zeros((6, 6), bool)
    forbidden[2, 3:] = forbidden[3:, 2] = True
    fit = ising.fit(x, m=m, lam=0.05, weights=np.where(forbidden, np.inf, weights))
    assert_solves(
        fit, x, m, lambda theta: (0.05 * cp.sum(cp.multiply(weights, cp.abs(theta))), [theta[forbidden] == 0])
    )


def test_half_lines_give_a_ferromagnet():
    x, m = moments(spins(6, seed=2))
    fit = program("z[i,j] <= lam for i != j, z[i,i] == 0").fit(x, m=m, lam=0.02)
    assert_solves(fit, x, m, lambda theta: (0.02 * cp.sum(theta), [theta >= 0]))


def test_a_penalised_diagonal_absorbs_a_wrong_variance():
    x, m = moments(spins(5))
    fit = program("abs(z[i,j]) <= lam").fit(x + 0.04 * np.eye(5), m=m, lam=0.05)
    assert_solves(fit, x, m, lambda theta: (0.05 * cp.sum(cp.abs(theta)), []))
    np.testing.assert_allclose(np.diag(fit.z), 0.04)


@pytest.mark.parametrize("fields", [True, False])
def test_splitting_solves_group_balls(fields):
    x, m = moments(spins(6, seed=3), fields)
    estimator = program(
        "norm(z[g,h]) <= lam for g in groups and h in groups", more="param groups : partition(p, k)"
    )
    fit = estimator.fit(x, m=m, lam=0.25, groups=[0, 0, 1, 1, 2, 2])
    cells = [np.s_[i : i + 2, j : j + 2] for i in (0, 2, 4) for j in (0, 2, 4)]
    assert_solves(fit, x, m, lambda theta: (0.25 * sum(cp.norm(theta[cell], "fro") for cell in cells), []))


@pytest.mark.parametrize("lam", [0.03, 0.3])
def test_splitting_solves_a_ridge(lam):
    x, m = moments(spins(6, seed=4))
    estimator = program(
        "abs(z[i,j]) <= lam for i != j, z[i,i] == 0", "ising(theta, m) + sum_squares(theta) / 4"
    )
    assert_solves(
        estimator.fit(x, m=m, lam=lam),
        x,
        m,
        lambda theta: (lam * cp.sum(cp.abs(theta)) + cp.sum_squares(theta) / 4, []),
    )


def test_many_small_blocks_match_the_closed_form(ising):
    correlations = np.linspace(-0.9, 0.9, 300)
    x = np.eye(700)
    x[np.arange(300), np.arange(300, 600)] = x[np.arange(300, 600), np.arange(300)] = correlations
    fit = ising.fit(x, lam=0.1)
    shrunk = correlations - np.clip(correlations, -0.1, 0.1)
    np.testing.assert_allclose(np.diag(fit.couplings, 300)[:300], np.arctanh(shrunk), atol=1e-7)
    assert np.count_nonzero(fit.theta) == 2 * np.count_nonzero(shrunk)


def test_a_long_chain_is_recovered(ising):
    x = 0.6 ** np.abs(np.subtract.outer(np.arange(19), np.arange(19)))
    chain = np.eye(19, k=1) + np.eye(19, k=-1)
    np.testing.assert_allclose(ising.fit(x, lam=0).couplings, np.arctanh(0.6) * chain, atol=1e-6)


def test_the_gap_bounds_the_error_at_every_step(ising):
    x, m = moments(spins(7))
    optimum, gaps = ising.fit(x, m=m, lam=0.02, tol=1e-14).objective, []
    for limit in range(1, 9):
        early = ising.module.solve(x, m=m, lam=0.02, tol=1e-14, max_iter=limit)
        assert early.iterations <= limit
        assert -1e-13 <= early.objective - optimum <= early.gap + 1e-13
        gaps.append(early.gap)
    assert any(1e-9 < gap < np.inf for gap in gaps)


@pytest.mark.parametrize(("option", "value"), [("max_iter", 1), ("time_limit", 1e-9)])
def test_limits_stop_the_fit(ising, option, value):
    with pytest.warns(ConvergenceWarning):
        fit = ising.fit(data=spins(7), lam=0.01, **{option: value})
    assert fit.status == option and np.isfinite(fit.theta).all()


def test_a_wrong_variance_is_not_spins(ising):
    with pytest.raises(NoSolutionError, match=r"not spins.*variable 1"):
        ising.fit(np.diag([1, 0.9, 1]), lam=0.1)


def test_three_spins_that_never_all_agree(ising):
    samples = all_states(3)[1:-1]
    with pytest.raises(NoSolutionError, match=r"variables 0, 1, 2 .* With lam=\S+ it has a solution"):
        ising.fit(data=samples, lam=0)
    assert ising.fit(data=samples, lam=1e-7).status == "optimal"


@pytest.mark.parametrize("excess", [1e-10, 1e-6, 0.1])
def test_moments_that_no_spins_have(ising, excess):
    x = np.eye(3) - (1 - np.eye(3)) * (1 / 3 + 0.05 + excess)
    with pytest.raises(NoSolutionError, match="no fit"):
        ising.fit(x, lam=0.05)


def test_an_empty_cell_of_a_pair_is_named(ising):
    table = pd.DataFrame(spins(4), columns=list("abcd"))
    table["d"] = np.minimum(table["d"], table["b"])
    with pytest.raises(NoSolutionError, match=r"1 \(b\), 3 \(d\) never"):
        ising.fit(data=table, lam=0)


def test_a_constant_spin_has_no_fit(ising):
    with pytest.raises(NoSolutionError, match="variable 1 has mean -1"):
        ising.fit(np.diag([1.0, 0.0]), m=[0, -1], lam=0.1)


def test_a_large_block_is_refused_with_a_way_out(ising):
    x = np.eye(25) + 0.3 * (np.eye(25, k=1) + np.eye(25, k=-1))
    with pytest.raises(LimitError, match=r"25 variables.*ising_pseudolikelihood.*lam=0\.3"):
        ising.fit(x, lam=0.1)


def test_short_memory_lowers_the_limit(monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 50e6)
    with pytest.raises(BlockTooLarge, match="GiB") as caught:
        Ising(whole((24, 24)))
    assert caught.value.limit == 22


def test_the_relaxation_matches_cvxpy():
    samples = spins(6)
    x, theta = moments(samples)[0], cp.Variable((6, 6), symmetric=True)
    penalty = 0.05 * cp.sum(cp.multiply(1 - np.eye(6), cp.abs(theta)))
    problem = cp.Problem(
        cp.Minimize(-cp.log_det(-theta) - cp.trace(theta) / 3 - cp.trace(x @ theta) + penalty)
    )
    fit = cse.load("ising_logdet").fit(data=samples > 0, lam=0.05)
    assert fit.objective == pytest.approx(problem.solve(solver="CLARABEL"), abs=1e-6)
    np.testing.assert_allclose(fit.couplings, theta.value * (1 - np.eye(6)), atol=1e-3)


def test_real_items_meet_the_optimality_conditions(ising, shared):
    table = pd.read_csv(shared / "ability.csv").dropna()
    x, m = moments(2.0 * table.to_numpy() - 1)
    theta = ising.fit(data=table, lam=0.05).theta
    u, q = law(theta, Ising(whole(x.shape), m).fields(theta.ravel()))
    z = x - (u.T * q @ u - np.outer(m, m))
    assert np.abs(z).max() <= 0.05 + 1e-7
    np.testing.assert_allclose(z[theta != 0], 0.05 * np.sign(theta[theta != 0]), atol=1e-7)
