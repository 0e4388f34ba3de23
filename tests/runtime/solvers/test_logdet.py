"""The log-det solver against cvxpy, closed forms, and a dense recomputation of its certificate."""

import itertools
import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
import scipy.linalg

import cse

SIZES = [6, 40, 150]
BOX = """
estimator box {{
  input x : {space}
  param low : symmetric(p)
  param high : symmetric(p)
  generator {generator}
  symmetry switching
  support z[{at}] >= low[i,j], z[{at}] <= high[i,j]
}}
"""


def box(generator="-logdet(-theta)", space="symmetric(p)", at="i,j"):
    return cse.compile(BOX.format(generator=generator, space=space, at=at))


def correlation(p, n, seed=0):
    rng = np.random.default_rng(seed)
    samples = rng.normal(size=(n, p))
    samples[:, 1:] += 0.8 * samples[:, :-1] * rng.choice([-1, 1, 1], p - 1)
    return np.corrcoef(samples + 0.4 * rng.normal(size=(n, 1)), rowvar=False)


def symmetric(values):
    return np.triu(values) + np.triu(values, 1).T


def off_diagonal(p, level):
    return np.where(np.eye(p), 0.0, level)


def bounds(kind, p):
    rng = np.random.default_rng(p)
    u, v = (symmetric(rng.uniform(size=(p, p))) for _ in range(2))
    low, high = {
        "constant": (-0.2, 0.2),
        "weights": (-0.1 - 0.3 * u, 0.1 + 0.3 * u),
        "forced zeros": (np.where(u < 0.3, -np.inf, -0.15), np.where(u < 0.3, np.inf, 0.15)),
        "unpenalised pairs": (np.where(u < 2 / p, 0, -0.25), np.where(u < 2 / p, 0, 0.25)),
        "one sign": (-np.inf, 0.1),
        "lopsided": (-0.1 - 0.4 * u, 0.1 + 0.1 * v),
        "without zero": (np.where(u < 1 / p, 0.02, -0.25), 0.3),
    }[kind]
    return off_diagonal(p, low), off_diagonal(p, high)


def recomputed(x, low, high, theta, z, side=-1, weight=1.0, slope=0.0):
    """The objective and the gap for `-weight * logdet(side * theta) + slope * trace(theta)`."""
    assert np.array_equal(theta, theta.mT) and np.array_equal(z, z.mT)
    rounding = 1e-14 * np.abs(x).max()
    assert np.all((low - rounding <= z) & (z <= high + rounding))

    def logdet(matrix):
        return 2 * np.log(np.linalg.cholesky(matrix).diagonal(axis1=-2, axis2=-1)).sum()

    used = theta != 0
    penalty = np.where(theta > 0, high, low)[used] @ theta[used]
    shifted = x - slope * np.eye(x.shape[-1])
    objective = -weight * logdet(side * theta) - np.vdot(shifted, theta) + penalty
    bound = weight * (logdet(-side * (shifted - z) / weight) + x.size / x.shape[-1])
    return objective, objective - bound


def check(fit, x, low, high, tol=1e-8, **generator):
    objective, gap = recomputed(x, low, high, fit.theta, fit.z, **generator)
    count = x.size / x.shape[-1]
    rounding = 1e-12 * (count + np.abs(x * fit.theta).sum())
    assert fit.solver == "log-det"
    assert fit.objective == pytest.approx(objective, abs=rounding)
    assert -rounding <= gap <= fit.gap + rounding
    assert fit.gap <= tol * count + rounding


KINDS = ["constant", "weights", "forced zeros", "unpenalised pairs", "one sign", "lopsided", "without zero"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("p", SIZES)
@pytest.mark.parametrize("share", [0.5, 3], ids=["singular", "definite"])
def test_certificate_is_true(kind, p, share):
    x, (low, high) = correlation(p, max(4, int(share * p))), bounds(kind, p)
    check(box().fit(x, low=low, high=high), x, low, high)


@pytest.mark.parametrize("kind", KINDS)
def test_agrees_with_cvxpy(kind):
    x, (low, high) = correlation(7, 12), bounds(kind, 7)
    w = cp.Variable((7, 7), symmetric=True)
    limits = [x - w >= np.maximum(low, -10), x - w <= np.minimum(high, 10)]
    optimum = cp.Problem(cp.Maximize(cp.log_det(w) + 7), limits).solve(cp.CLARABEL)
    fit = box().fit(x, low=low, high=high, tol=1e-12)
    assert fit.objective == pytest.approx(optimum, abs=1e-6)
    np.testing.assert_allclose(np.linalg.inv(-fit.theta), w.value, atol=1e-3)


@pytest.mark.parametrize("p", SIZES)
@pytest.mark.parametrize(
    ("generator", "side", "weight", "slope"),
    [
        ("-logdet(theta)", 1, 1, 0),
        ("-2.5 * logdet(-theta)", -1, 2.5, 0),
        ("-logdet(-theta) / 4 - trace(theta) / 3", -1, 0.25, -1 / 3),
        ("-3 * logdet(theta) + trace(theta) / 2", 1, 3, 0.5),
    ],
)
def test_signs_weights_and_traces(p, generator, side, weight, slope):
    x, (low, high) = -side * correlation(p, p), bounds("lopsided", p)
    low, high = low - 0.1 * np.eye(p), high + 0.2 * np.eye(p)
    fit = box(generator).fit(x, low=low, high=high)
    check(fit, x, low, high, side=side, weight=weight, slope=slope)


@pytest.mark.parametrize("p", SIZES)
def test_stack(p):
    x, (low, high) = np.stack([correlation(p, p, seed) for seed in range(3)]), bounds("weights", p)
    estimator = box("sum(-logdet(-theta[c,:,:]))", "stack(m, symmetric(p))", "c,i,j")
    check(estimator.fit(x, low=low, high=high), x, low, high)


@pytest.mark.parametrize("p", SIZES)
@pytest.mark.parametrize("diagonal", [0, 1])
@pytest.mark.parametrize("tol", [1e-2, 1e-8, 1e-13, 1e-20])
def test_graphical_lasso_at_any_tolerance(p, diagonal, tol):
    x, high = correlation(p, p // 2), off_diagonal(p, 0.2) + 0.2 * diagonal * np.eye(p)
    check(cse.load("graphical_lasso").fit(x, lam=0.2, diagonal=diagonal, tol=tol), x, -high, high, tol)


@pytest.mark.parametrize("tol", [1e-8, 1e-20])
@pytest.mark.parametrize("link", [0.2501, 0.26, 0.45])
def test_long_chain_has_a_closed_form(link, tol):
    p = 300
    x, high = scipy.linalg.toeplitz([1, link] + [0] * (p - 2)), off_diagonal(p, 0.25)
    fit = cse.load("graphical_lasso").fit(x, lam=0.25, tol=tol)
    check(fit, x, -high, high, tol)
    assert fit.objective == pytest.approx(p + (p - 1) * np.log(1 - (link - 0.25) ** 2), abs=1e-8 * p)


@pytest.mark.parametrize("p", SIZES)
def test_mtp2_on_singular_input(p):
    x = correlation(p, max(4, p // 4))
    fit = cse.load("mtp2").fit(x)
    check(fit, x, off_diagonal(p, -np.inf), np.zeros((p, p)))
    assert (fit.partial_correlation >= 0).all()


@pytest.mark.parametrize("p", SIZES)
def test_ising_relaxation(p):
    spins = np.sign(np.random.default_rng(1).multivariate_normal(np.zeros(p), correlation(p, 2 * p), 80))
    x, high = np.cov(spins, rowvar=False, bias=True), off_diagonal(p, 0.15)
    check(cse.load("ising_logdet").fit(data=spins, lam=0.15), x, -high, high, slope=-1 / 3)


@pytest.mark.parametrize("p", SIZES)
def test_no_penalty_inverts(p):
    x, glasso = correlation(p, 3 * p), cse.load("graphical_lasso")
    fit = glasso.fit(x, lam=0, tol=1e-13)
    check(fit, x, 0 * x, 0 * x)
    np.testing.assert_allclose(fit.precision, np.linalg.inv(x), atol=1e-4)
    with pytest.raises(cse.NoSolutionError):
        glasso.fit(correlation(p, p // 2), lam=0)


def test_blocks_of_every_size_in_any_order():
    sizes = [140, 129, 128, 17, 16] + [1, 2, 3] * 60
    x = scipy.linalg.block_diag(*(correlation(p, 2 * p + 3, seed) for seed, p in enumerate(sizes)))
    order = np.random.default_rng(0).permutation(len(x))
    x, high = x[np.ix_(order, order)], off_diagonal(len(x), 0.2)
    check(cse.load("graphical_lasso").fit(x, lam=0.2), x, -high, high)
    low, high = bounds("lopsided", len(x))
    check(box().fit(x, low=low, high=high), x, low, high)


@pytest.mark.parametrize(
    ("p", "limit"),
    [*((p, {"max_iter": k}) for p in (40, 150) for k in (1, 2, 4)), (150, {"time_limit": 1e-9})],
)
def test_stopping_early_leaves_a_true_gap(p, limit):
    x, high = correlation(p, p // 2), off_diagonal(p, 0.02)
    with pytest.warns(cse.ConvergenceWarning):
        fit = cse.load("graphical_lasso").fit(x, lam=0.02, **limit)
    assert fit.status == next(iter(limit))
    assert np.isfinite(fit.gap) and fit.iterations <= limit.get("max_iter", 1)
    check(fit, x, -high, high, tol=np.inf)


def test_max_iter_covers_the_search_for_a_definite_start():
    with pytest.warns(cse.ConvergenceWarning):
        fit = cse.load("mtp2").fit(correlation(40, 3), max_iter=2)
    assert fit.iterations <= 2 and np.linalg.eigvalsh(fit.precision)[0] > 0


def test_senate(shared):
    from cse.data.files import read_table

    votes = read_table(shared / "senate114.csv")
    fit = cse.load("graphical_lasso").fit(data=votes, statistic="second_moment", lam=0.7, diagonal=1)
    assert fit.objective == pytest.approx(148.39925522, abs=1e-6)
    assert fit.summary()["blocks"] == [44, 42, 2]
    assert len(fit.edges()) == 1092


@pytest.mark.parametrize("kind", ["constant", "lopsided"])
@pytest.mark.parametrize("shares", [1, 2, 5])
def test_threads_share_one_block(monkeypatch, kind, shares):
    monkeypatch.setattr("cse.runtime.solvers.logdet.block.COLUMNS_PER_SHARE", 50)
    monkeypatch.setattr("cse.runtime.solvers.logdet.state.STRIP_ENTRIES", 1)
    monkeypatch.setattr("cse.runtime.solvers.logdet.state.SECONDS_AWAY", 1e-4)
    monkeypatch.setattr("cse.runtime.parallel.threads.allowed", lambda: shares)
    x, (low, high) = correlation(300, 150), bounds(kind, 300)
    fit = (
        box().fit(x, low=low, high=high)
        if kind == "lopsided"
        else cse.load("graphical_lasso").fit(x, lam=0.2)
    )
    check(fit, x, low, high)


@pytest.mark.parametrize("tol", [1e-8, 1e-14])
def test_a_large_block_needs_no_dense_factorisation(monkeypatch, tol):
    monkeypatch.setattr("cse.runtime.solvers.logdet.block.DENSE_SIZE", 100)
    monkeypatch.delattr("cse.runtime.solvers.logdet.steps.dense_logdets")
    monkeypatch.delattr("cse.runtime.solvers.logdet.block._least_eigenvalue")
    x, high = correlation(400, 300), off_diagonal(400, 0.25)
    check(cse.load("graphical_lasso").fit(x, lam=0.25, tol=tol), x, -high, high, tol)


def test_a_giant_block_takes_about_one_dense_copy():
    p, glasso = 4000, cse.load("graphical_lasso")
    noise = np.random.default_rng(0).normal(size=(150, p + 2))
    data = noise[:, :-2] + noise[:, 1:-1] + noise[:, 2:]
    glasso.fit(data=data[:, :2500], lam=0.4)
    tracemalloc.start()
    fit = glasso.fit(data=data, lam=0.4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.status == "optimal" and fit.summary()["blocks"] == [p]
    assert peak < 1.3 * 8 * p * p


@pytest.mark.parametrize(("p", "n", "lam"), [(8, 3, 2e-7), (20, 2, 1e-7), (50, 3, 1e-8)])
def test_a_huge_precision_is_certified(p, n, lam):
    x, high = correlation(p, n), off_diagonal(p, lam)
    fit = cse.load("graphical_lasso").fit(x, lam=lam)
    assert fit.precision.max() > 1e6
    check(fit, x, -high, high)


def test_the_time_limit_is_honoured_inside_a_sweep(monkeypatch):
    looks = itertools.count()
    monkeypatch.setattr("cse.runtime.core.problem.Job.is_over", property(lambda job: next(looks) > 5))
    monkeypatch.setattr("cse.runtime.solvers.logdet.state.SECONDS_AWAY", 0)
    x, high = correlation(420, 900), off_diagonal(420, 0.2)
    with pytest.warns(cse.ConvergenceWarning):
        fit = cse.load("graphical_lasso").fit(x, lam=0.2)
    assert fit.status == "time_limit" and fit.iterations == 1
    check(fit, x, -high, high, tol=np.inf)


def test_the_weakest_edges_of_a_small_block_are_found():
    glasso, inputs = cse.load("graphical_lasso"), [correlation(25, 60, seed) for seed in range(100)]
    supports = [[glasso.fit(x, lam=0.03, tol=tol).theta != 0 for x in inputs] for tol in (None, 1e-14)]
    assert np.array_equal(*supports)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_mtp2_crawls_to_the_end_on_three_samples(seed):
    x = np.corrcoef(np.random.default_rng(seed).normal(size=(30, 3)))
    check(cse.load("mtp2").fit(x), x, off_diagonal(30, -np.inf), np.zeros((30, 30)))


@pytest.mark.parametrize("tol", [None, 1e-7])
def test_a_path_of_large_blocks_starts_warm_as_they_merge(tol):
    """Two interleaved blocks and some single variables, which all join midway."""
    x = scipy.linalg.block_diag(correlation(290, 400), correlation(270, 400, seed=1), np.eye(20))
    order = np.random.default_rng(0).permutation(len(x))
    x = (0.85 * x + 0.15)[np.ix_(order, order)]
    x[np.diag_indices(len(x))] = 1
    glasso, levels = cse.load("graphical_lasso"), np.linspace(0.19, 0.13, 8)
    path, cold = glasso.path(x, lam=levels, tol=tol), [glasso.fit(x, lam=lam, tol=tol) for lam in levels]
    assert path[2].summary()["blocks"][:2] == [290, 270] and path[7].summary()["blocks"] == [580]
    for lam, fit, alone in zip(levels, path, cold):
        check(fit, x, -off_diagonal(len(x), lam), off_diagonal(len(x), lam), tol or 1e-8)
        assert tol or (fit.undecided == 0 and np.array_equal(fit.theta != 0, alone.theta != 0))
    assert sum(fit.iterations for fit in path) < 0.95 * sum(fit.iterations for fit in cold)


def test_a_path_follows_a_large_block_that_splits():
    x = 0.85 * scipy.linalg.block_diag(correlation(160, 400), correlation(140, 400, seed=1)) + 0.15
    estimator = cse.compile(
        """estimator rising {
          input x : symmetric(p)
          param t >= 0
          generator -logdet(-theta)
          symmetry switching
          support abs(z[i,j]) <= 0.2 - t for i != j, z[i,i] == 0
        }"""
    )
    path = estimator.path(x, t=[0.0, 0.02, 0.04, 0.06, 0.08], tol=1e-8)
    for t, fit in zip(path.values, path):
        check(fit, x, -off_diagonal(300, 0.2 - t), off_diagonal(300, 0.2 - t))


def test_a_guess_that_is_not_positive_definite_is_given_up(monkeypatch):
    def indefinite(guess, matrices, top, bottom):
        matrices[0][top:bottom, :300] = 2 - np.eye(300)[top:bottom]

    monkeypatch.setattr("cse.runtime.solvers.logdet.history.Guess.write_rows", indefinite)
    x, levels = correlation(300, 150), [0.2, 0.19, 0.18]
    for lam, fit in zip(levels, cse.load("graphical_lasso").path(x, lam=levels)):
        check(fit, x, -off_diagonal(300, lam), off_diagonal(300, lam))
