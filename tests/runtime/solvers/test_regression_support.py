"""Default regressions have the solution's support, and count what they cannot prove."""

import pickle

import numpy as np
import pytest
import scipy.sparse
import scipy.special

import cse

FAMILIES = {
    "linear": (lambda eta: eta, np.ones_like),
    "logistic": (scipy.special.expit, lambda eta: scipy.special.expit(eta) * scipy.special.expit(-eta)),
    "poisson": (np.exp, np.exp),
}


def sample(family, rows=60, width=25, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, width)) + rng.normal(size=(rows, 1))
    mean = FAMILIES[family][0](X[:, :4] @ [0.6, -0.5, 0.4, -0.3])
    draw = {"linear": rng.normal, "logistic": lambda p: rng.binomial(1, p), "poisson": rng.poisson}[family]
    return X, draw(mean).astype(float)


def on_face(family, X, y, lam, signs):
    """By Newton's method with these signs: theta, and z as a share of its bound."""
    (mean, bend), used = FAMILIES[family], np.flatnonzero(signs)
    A, beta = np.column_stack([np.ones(len(y)), X[:, used]]), np.zeros(len(used) + 1)
    for _ in range(40):
        gradient = A.T @ (mean(A @ beta) - y) + len(y) * lam * np.append(0, signs[used])
        step = np.linalg.solve(A.T * bend(A @ beta) @ A, gradient)
        beta -= step / max(1, np.abs(step).max())
    return np.bincount(used, beta[1:], X.shape[1]), X.T @ (y - mean(A @ beta)) / (len(y) * lam)


def is_solution(family, X, y, lam, signs):
    theta, z = on_face(family, X, y, lam, signs)
    return np.array_equal(np.sign(theta), signs) and np.all(np.abs(z[signs == 0]) < 1)


def knot(family, X, y):
    """A level at which the support changes, to rounding."""
    signs = np.sign(cse.load(f"{family}_regression").fit(y, X=X, lam=0.05).theta)
    assert is_solution(family, X, y, 0.05, signs)
    low, high = 0.025, 0.05
    for _ in range(55):
        middle = (low + high) / 2
        low, high = (low, middle) if is_solution(family, X, y, middle, signs) else (middle, high)
    return high


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("unit", [1.0, 1e-5])
def test_near_ties_are_decided_on_every_route(family, unit):
    X, y = sample(family)
    level, estimator = knot(family, X, y), cse.load(f"{family}_regression")
    levels = level * np.array([1.3, 1 + 1e-5, 1 + 1e-8, 1 - 1e-8, 1 - 1e-5, 0.8])
    rows, order = (np.random.default_rng(1).permutation(size) for size in X.shape)
    for design in (X[rows][:, order], scipy.sparse.csc_array(X[rows][:, order])):
        path = estimator.path(y[rows], X=unit * design, lam=unit * levels)
        for lam in levels:
            on_path = path[int(np.argmin(np.abs(path.values - unit * lam)))]
            for fit in (on_path, estimator.fit(y[rows], X=unit * design, lam=unit * lam)):
                assert is_solution(family, X[:, order], y, lam, np.sign(fit.theta))
                assert fit.undecided == 0


@pytest.mark.parametrize("family", FAMILIES)
def test_a_knot_is_a_tie(family):
    X, y = sample(family)
    level, estimator = knot(family, X, y), cse.load(f"{family}_regression")
    assert estimator.fit(y, X=X, lam=level).undecided == 1
    assert [fit.undecided for fit in estimator.path(y, X=X, lam=[1.1 * level, level])].count(1) == 1


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csc_array])
def test_a_repeated_column_is_a_tie_only_while_it_is_used(form):
    X, y = sample("logistic")
    estimator = cse.load("logistic_regression")
    theta = estimator.fit(y, X=X, lam=0.05).theta
    for column, is_tie in ((np.argmax(np.abs(theta)), True), (np.argmin(np.abs(theta)), False)):
        fit = estimator.fit(y, X=form(np.column_stack([X, X[:, column]])), lam=0.05)
        assert (fit.undecided > 0) == is_tie


def test_a_loose_tol_counts_what_it_got_wrong():
    X, y = sample("logistic", width=200)
    estimator, wrong = cse.load("logistic_regression"), 0
    for lam in (0.01, 0.02, 0.04):
        loose, exact = estimator.fit(y, X=X, lam=lam, tol=0.9), estimator.fit(y, X=X, lam=lam)
        assert is_solution("logistic", X, y, lam, np.sign(exact.theta))
        wrong += (count := np.sum(np.sign(loose.theta) != np.sign(exact.theta)))
        assert loose.undecided == pickle.loads(pickle.dumps(loose)).undecided == count
    assert wrong


def test_a_fit_that_was_cut_short_proves_nothing():
    X, y = sample("logistic", width=200)
    with pytest.warns(cse.ConvergenceWarning):
        fit = cse.load("logistic_regression").fit(y, X=X, lam=0.01, max_iter=1)
    assert fit.undecided == 200


@pytest.mark.parametrize("by", ["cv", "ebic"])
def test_a_selected_fit_is_decided(by):
    X, y = sample("logistic", rows=300)
    fit = cse.load("logistic_regression").select(y, X=X, by=by)
    assert fit.undecided == 0 and is_solution("logistic", X, y, fit.params["lam"], np.sign(fit.theta))


@pytest.mark.parametrize("family", FAMILIES)
def test_an_automatic_grid_starts_clear_of_the_first_tie(family):
    X, y = sample(family)
    path = cse.load(f"{family}_regression").path(y, X=X, steps=4)
    assert min(np.count_nonzero(fit.theta) for fit in path) == 0
    assert not any(fit.undecided for fit in path)
