"""The unpenalised fit on a fit's support, against closed forms and cvxpy."""

import json
import pickle
import tracemalloc

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from click.testing import CliRunner
from scipy.special import expit

import cse
from cse.cli.commands import main
from cse.errors import InputError, NoSolutionError


def chain(p=7, n=200, seed=0):
    rows = np.random.default_rng(seed).normal(size=(n, p))
    for j in range(1, p):
        rows[:, j] += 0.8 * rows[:, j - 1]
    return rows


def regression(n=80, p=10):
    random = np.random.default_rng(0)
    X = random.normal(size=(n, p))
    return X, X[:, 0] - X[:, 1] + 0.5 * X[:, 2], random


def assert_matches_moments(refit, fit, S):
    """The conditions that define the maximum likelihood estimate on a graph."""
    assert refit.status == "optimal"
    np.testing.assert_array_equal(refit.theta != 0, fit.theta != 0)
    np.testing.assert_allclose(np.linalg.inv(-refit.theta)[fit.theta != 0], S[fit.theta != 0], atol=1e-5)


def test_a_chain_has_its_closed_form_even_from_a_singular_matrix():
    S = np.corrcoef(chain(p=12, n=6).T)
    weights = np.where(np.abs(np.subtract.outer(*[np.arange(12)] * 2)) == 1, 1, np.inf)
    refit = cse.load("graphical_lasso").fit(S, lam=1e-3, weights=weights, diagonal=1).refit()
    expected = -np.diag([0.0, *[1] * 10, 0])
    for j in range(11):
        expected[j : j + 2, j : j + 2] += np.linalg.inv(S[j : j + 2, j : j + 2])
    assert refit.status == "optimal"
    np.testing.assert_allclose(refit.precision, expected, rtol=1e-3)


def test_a_choice_is_refitted_with_its_names_units_and_selection():
    table = pd.DataFrame(chain() * np.arange(1, 8), columns=list("abcdefg"))
    best = cse.load("graphical_lasso").select(data=table)
    refit = pickle.loads(pickle.dumps(best.refit()))
    assert_matches_moments(refit, best, table.corr().to_numpy())
    np.testing.assert_allclose(np.diag(refit.frame("covariance")), table.var(ddof=0), rtol=1e-4)
    assert refit.names == best.names and refit.selection.best == best.params["lam"]
    assert "refit" in refit.summary() and "refit" not in best.summary()


@pytest.mark.parametrize("name", ["joint_graphical_lasso", "fused_graphical_lasso"])
def test_each_class_of_a_stack_gets_its_own_graph(name):
    tables = [chain(), chain(seed=1, n=40)]
    fit = cse.load(name).fit(data=tables, lam=0.2, lam2=0.02, class_weights=[1, 0.5])
    assert_matches_moments(fit.refit(), fit, np.array([np.corrcoef(each.T) for each in tables]))


def test_another_spelling_loses_its_ridge_and_keeps_its_signs():
    estimator = cse.compile("""estimator e {
      input x : symmetric(p)  param lam >= 0  param ridge >= 0
      generator (-2 * logdet(-theta) + ridge * sum_squares(theta)) / 2
      symmetry switching
      support z[i,j] <= lam for i != j, z[i,i] == 0 # no negative partial correlation
    }""")
    S = np.corrcoef((chain(n=30) + chain(n=30, seed=3)[:, ::-1]).T)
    fit = estimator.fit(S, lam=0.02, ridge=0.5)
    K = cp.Variable(S.shape, symmetric=True)
    constraints = [K[fit.theta == 0] == 0, K[~np.eye(7, dtype=bool)] <= 0]
    optimum = cp.Problem(cp.Minimize(cp.trace(S @ K) - cp.log_det(K)), constraints).solve(solver="CLARABEL")
    refit = fit.refit()
    assert refit.objective == pytest.approx(optimum, abs=1e-6)
    assert np.count_nonzero(refit.theta) < np.count_nonzero(fit.theta)


def test_an_ising_refit_matches_the_moments_on_its_edges():
    spins = np.sign(chain(p=5, n=400) + 0.3)
    fit = cse.load("ising").fit(data=spins, lam=0.15)
    couplings, pairs = fit.refit().couplings, np.argwhere(np.triu(fit.couplings, 1))
    states = np.array(np.meshgrid(*[[-1, 1]] * 5)).reshape(5, -1).T

    def features(rows):
        return np.hstack([rows, rows[:, pairs[:, 0]] * rows[:, pairs[:, 1]]])

    w = cp.Variable(5 + len(pairs))
    loss = cp.log_sum_exp(features(states) @ w) - features(spins).mean(axis=0) @ w
    cp.Problem(cp.Minimize(loss)).solve(solver="CLARABEL")
    np.testing.assert_allclose(couplings[tuple(pairs.T)], w.value[5:], atol=1e-3)
    assert np.count_nonzero(couplings) == 2 * len(pairs) < 20


@pytest.mark.parametrize("lam2", [0, 0.5])
def test_an_elastic_net_becomes_weighted_least_squares(lam2):
    X, eta, random = regression()
    table = pd.DataFrame(X * np.arange(1, 11), columns=list("abcdefghij")).assign(
        y=eta + random.normal(size=80)
    )
    weights = random.uniform(0.5, 2, 80)
    fit = cse.load("linear_regression").fit(
        data=table, response="y", lam=0.2, lam2=lam2, sample_weight=weights
    )
    columns = np.column_stack([np.ones(80), table.to_numpy()[:, np.flatnonzero(fit.theta)]])
    expected = np.linalg.lstsq(columns * np.sqrt(weights)[:, None], table["y"] * np.sqrt(weights))[0]
    refit = fit.refit()
    np.testing.assert_allclose([refit.intercept, *refit.coefficients[refit.theta != 0]], expected, rtol=1e-5)
    np.testing.assert_allclose(refit.predict(table.iloc[:, ::-1]), columns @ expected, atol=1e-5)


@pytest.mark.parametrize(("name", "mean"), [("logistic_regression", expit), ("poisson_regression", np.exp)])
def test_a_glm_solves_its_score_equations(name, mean):
    X, eta, random = regression(n=200)
    y = random.binomial(1, expit(eta)) if mean is expit else random.poisson(np.exp(eta / 2))
    fit = cse.load(name).path(y, X=scipy.sparse.csc_array(X), lam=[0.2, 0.07])[1]
    refit = fit.refit()
    scores = X.T @ (y - mean(X @ refit.theta + refit.intercept))
    assert refit.status == "optimal" and 0 < np.count_nonzero(fit.theta) < 10
    np.testing.assert_allclose(scores[fit.theta != 0], 0, atol=1e-3)
    np.testing.assert_array_equal(refit.theta != 0, fit.theta != 0)


@pytest.mark.parametrize(
    ("loss", "support", "constraint"),
    [
        ("sum(abs(y - eta))", "abs(z[j]) <= n * lam", None),
        (
            "sum_squares(y - eta) / 2 subject to sum(theta) == 1",
            "abs(z[j]) <= n * lam",
            lambda b: cp.sum(b) == 1,
        ),
        (
            "sum_squares(y - eta) / 2",
            "box(n * lam) + polar(theta[j] >= theta[j+1] for j == 1)",
            lambda b: b[1] >= b[2],
        ),
        (
            "sum_squares(y - eta) / 2",
            "box(n * lam) + dual(n * lam * sum(abs(theta[j+1] - theta[j])) / 9)",
            None,
        ),
    ],
)
def test_programs_of_ones_own_keep_their_constraints(loss, support, constraint):
    estimator = cse.compile(f"""set box(r) = {{ abs(z[i]) <= r }}
      estimator e {{ input y : vector(n)  design X : matrix(n, p)  param lam >= 0
        support {support}  loss {loss} }}""")
    X, eta, random = regression()
    y = eta + random.normal(size=80)
    fit, b = estimator.fit(y, X=X, lam=0.15), cp.Variable(10)
    objective = cp.norm1(y - X @ b) if "abs" in loss else cp.sum_squares(y - X @ b) / 2
    constraints = [b[fit.theta == 0] == 0, *([constraint(b)] if constraint else [])]
    refit = fit.refit()
    assert refit.status == "optimal" and 0 < np.count_nonzero(fit.theta) < 10
    assert refit.objective == pytest.approx(cp.Problem(cp.Minimize(objective), constraints).solve(), rel=1e-5)
    assert not refit.theta[fit.theta == 0].any()


def test_soft_thresholds_become_hard_ones():
    x = np.array([3, -2, 0.5, 0.1, -0.6, 0.2])
    np.testing.assert_allclose(cse.load("lasso").fit(x, lam=0.55).refit().theta, x * (np.abs(x) > 0.55))
    fit = cse.load("sparse_group_lasso").fit(x, lam=0.3, lam2=0.5, groups=[0, 0, 0, 1, 1, 1])
    np.testing.assert_allclose(fit.refit().theta, [3, -2, 0.5, 0, 0, 0])
    S = np.corrcoef(chain().T)
    fit = cse.load("sparse_covariance").fit(S, lam=0.3, eps=0.2)
    C = cp.Variable(S.shape, symmetric=True)
    cp.Problem(cp.Minimize(cp.sum_squares(C - S)), [C[fit.theta == 0] == 0, C >> 0.2 * np.eye(7)]).solve(
        "CLARABEL"
    )
    np.testing.assert_allclose(fit.refit().theta, C.value, atol=1e-3)


def test_sparse_components_are_refitted_without_the_variables_that_they_drop():
    x = np.corrcoef(np.random.default_rng(3).standard_normal((12, 10)), rowvar=False)
    fit = cse.load("sparse_pca").fit(x, lam=0.25, k=2)
    used = fit.theta.any(axis=0)
    inner = np.ix_(used, used)
    assert not used.all() and not fit.theta[inner].all()
    refit = fit.refit(max_iter=2000)
    P = cp.Variable((used.sum(),) * 2, PSD=True)
    constraints = [P << np.eye(used.sum()), cp.trace(P) == 2, cp.multiply(P, fit.theta[inner] == 0) == 0]
    best = cp.Problem(cp.Minimize(-cp.trace(x[inner] @ P)), constraints).solve(cp.CLARABEL)
    assert refit.status == "optimal" and not refit.theta[fit.theta == 0].any()
    assert refit.objective == pytest.approx(best, rel=1e-4)


def test_a_huge_sparse_fit_needs_no_array_as_large_as_x():
    glasso, size = cse.load("graphical_lasso"), 6000
    x = scipy.sparse.block_diag([[[1, 0.6], [0.6, 1]]] * (size // 2), "csr")
    glasso.fit(x[:4, :4], lam=0.3).refit()
    fit = glasso.fit(x, lam=0.3)
    tracemalloc.start()
    weights = fit.refit().edges()["weight"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(weights, np.full(size // 2, 0.6), atol=1e-4)
    assert peak < size**2


def test_a_support_with_no_minimum_is_refused():
    X, eta, _ = regression()
    fits = [
        cse.load("graphical_lasso").fit(data=chain(n=3), lam=0.01),
        cse.load("joint_graphical_lasso").fit(data=[chain(n=3), chain()], lam=0.01, lam2=0.01),
        cse.load("logistic_regression").fit(eta > 0, X=X, lam=0.02),
        cse.load("linear_regression").fit(eta[:5], X=X[:5], lam=0.001, lam2=1),
    ]
    for fit in fits:
        with pytest.raises(NoSolutionError, match="Refit a sparser fit"):
            fit.refit()


def test_structure_other_than_zeros_is_refused():
    X, eta, _ = regression()
    for fit, message in [
        (cse.load("low_rank").fit(X, lam=1), "rank"),
        (cse.load("trend_filter").fit(eta, lam=1), "fuses"),
        (cse.load("latent_graphical_lasso").fit(data=X, lam=0.2, mu=0.2), "parts"),
        (pickle.loads(pickle.dumps(cse.load("linear_regression").fit(eta, X=X, lam=0.1))), "before pickling"),
    ]:
        with pytest.raises(InputError, match=message):
            fit.refit()


@pytest.mark.parametrize("words", [["fit", "--set", "lam=0.3"], ["select"]])
def test_the_commands_refit(tmp_path, words):
    table = pd.DataFrame(chain(), columns=list("abcdefg"))
    table.to_csv(tmp_path / "t.csv", index=False)
    places = ["--data", str(tmp_path / "t.csv"), "--out", str(tmp_path / "out")]
    result = CliRunner().invoke(main, [*words, "graphical_lasso", "--refit", "--json", *places])
    assert "refit" in json.loads(result.stdout)
    covariance = pd.read_csv(tmp_path / "out" / "covariance.csv", index_col=0)
    assert covariance.loc["a", "b"] == pytest.approx(table.cov(ddof=0).loc["a", "b"], rel=1e-4)
