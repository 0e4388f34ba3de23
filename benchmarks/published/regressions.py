"""Regressions, on 500 rows and 2,000 columns. Only the natural spellings have an intercept."""

from functools import partial

import cvxpy as cp
import numpy as np
import scipy.signal
import specialists

from published.case import Case, Model, case, inner, off_diagonal, returns, standardised


def design(full, k=None):
    """Correlated standardised columns, a sparse signal of unit variance in them, and the source of noise."""
    (n, p), random = (500, 2000) if full else (30, 20), np.random.default_rng(0)
    X = standardised(scipy.signal.lfilter([1], [1, -0.5], random.standard_normal((n, p))))
    used = (5 * random.choice(p // 5, 4 if full else 1, replace=False)[:, None] + np.arange(5)).ravel()
    return X, standardised(X[:, used] @ random.standard_normal((len(used), k) if k else len(used))), random


def level(X, residual, fraction):
    """That fraction of the least mean penalty at which all coefficients are zero."""
    return fraction * np.abs(X.T @ residual).max() / len(X)


def regression(X, y, lam, natural, loss, penalty=None, peers=(), plain=None, **more):
    """`plain` has the arguments of the plain spelling that differ: its penalty is on the total loss."""
    n, p = X.shape

    def model():
        theta, intercept = cp.Variable((p, *y.shape[1:])), cp.Variable((1, y.shape[1]) if y.ndim > 1 else ())
        eta = X @ theta + intercept if natural else X @ theta
        cost = penalty(theta) if penalty else lam * cp.sum(cp.abs(theta))
        return Model(loss(eta) + n * cost, [theta, intercept] if natural else [theta])

    arguments = {"y": y, "lam": lam} | more if natural else {"x": X.T @ y, "lam": n * lam} | (plain or {})
    peers = {name: partial(peer, X, y, lam, natural) for name, peer in dict(peers).items()}
    return Case({"X": X} | arguments, model, peers)


def measured(full):
    X, signal, random = design(full)
    return X, signal + 0.5 * random.standard_normal(len(X))


def least_squares(y, natural):
    return lambda eta: cp.sum_squares(eta - y) / 2 - (0 if natural else y @ y / 2)


@case("lasso_xty")
def lasso(full, natural):
    X, y = measured(full)
    peers = {"scikit-learn": specialists.elastic_net, "skglm": partial(specialists.skglm, "linear")}
    return regression(X, y, level(X, y, 0.1), natural, least_squares(y, natural), peers=peers)


@case("enet")
def elastic_net(full, natural):
    X, y = measured(full)
    lam, lam2 = level(X, y, 0.1), 0.1

    def penalty(theta):
        return lam * cp.norm1(theta) + lam2 * cp.sum_squares(theta) / 2

    peers, plain = {"scikit-learn": partial(specialists.elastic_net, lam2=lam2)}, {"mu": len(X) * lam2}
    return regression(X, y, lam, natural, least_squares(y, natural), penalty, peers, plain, lam2=lam2)


@case("group_reg")
def group_lasso(full, natural):
    X, y = measured(full)
    lam = 0.1 * np.linalg.norm((X.T @ y).reshape(-1, 5), axis=1).max() / len(X)

    def penalty(theta):
        return lam * cp.sum(cp.norm(cp.reshape(theta, (-1, 5), order="C"), axis=1))

    peers, groups = {"skglm": partial(specialists.skglm, "group")}, {"groups": np.arange(X.shape[1]) // 5}
    return regression(X, y, lam, natural, least_squares(y, natural), penalty, peers, groups, **groups)


@case("logistic")
def logistic_lasso(full, natural):
    X, signal, random = design(full)
    y = (random.logistic(size=len(X)) < 2 * signal).astype(float)
    peers = {"liblinear": specialists.liblinear, "skglm": partial(specialists.skglm, "logistic")}
    return regression(
        X, y, level(X, y - 0.5, 0.2), natural, lambda eta: cp.sum(cp.logistic(eta)) - y @ eta, peers=peers
    )


@case("poisson")
def poisson_lasso(full, natural):
    X, signal, random = design(full)
    y = random.poisson(np.exp(0.7 * signal)).astype(float)
    peers = {"skglm": partial(specialists.skglm, "poisson")}
    return regression(
        X, y, level(X, y - 1, 0.2), natural, lambda eta: cp.sum(cp.exp(eta)) - y @ eta, peers=peers
    )


@case("multinomial2")
def multinomial_lasso(full, natural):
    X, signal, random = design(full, k=4 if full else 3)
    y = np.eye(signal.shape[1])[np.argmax(2 * signal + random.gumbel(size=signal.shape), axis=1)]

    def loss(eta):
        return cp.sum(cp.log_sum_exp(eta, axis=1)) - inner(y, eta)

    return regression(X, y, level(X, y, 0.25), natural, loss, peers={"scikit-learn": specialists.saga})


def as_loss(X, y, **more):
    """The plain spelling of a loss: the response is a parameter, and the input is zero."""
    return {"x": np.zeros(X.shape[1]), "y": y, **more}


@case("sqrt_lasso")
def square_root_lasso(full, natural):
    X, y = measured(full)
    lam, peers = level(X, y / np.linalg.norm(y), 0.25), {"scikit-learn": specialists.scaled_lasso}
    return regression(X, y, lam, natural, lambda eta: cp.norm(eta - y), None, peers, as_loss(X, y))


def heavy_tailed(full):
    X, signal, random = design(full)
    return X, signal + 0.4 * random.standard_t(3, len(X))


@case("quantile")
def quantile_regression(full, natural):
    (X, y), tau = heavy_tailed(full), 0.3
    lam, peers = level(X, tau - (y < 0), 0.3), {"scikit-learn": partial(specialists.quantile, tau=tau)}

    def loss(eta):
        return cp.sum(cp.abs(y - eta)) / 2 + (tau - 0.5) * cp.sum(y - eta)

    return regression(X, y, lam, natural, loss, None, peers, as_loss(X, y, tau=tau), tau=tau)


@case("pseudo_huber")
def pseudo_huber_regression(full, natural):
    X, y = heavy_tailed(full)

    def loss(eta):
        return cp.sum(cp.norm(cp.vstack([np.ones(len(y)), y - eta]), axis=0))

    return regression(X, y, level(X, y / np.hypot(1, y), 0.2), natural, loss, plain=as_loss(X, y))


@case()
def huber_regression(full, natural):
    (X, y), delta = heavy_tailed(full), 0.5
    lam = level(X, np.clip(y, -delta, delta), 0.2)
    return regression(X, y, lam, natural, lambda eta: cp.sum(cp.huber(y - eta, delta)) / 2, delta=delta)


@case("msda")
def sparse_discriminant_analysis(full, natural):
    X, signal, random = design(full, k=3)
    R, Y = X / np.sqrt(len(X)), (signal + 0.5 * random.standard_normal(signal.shape)) / np.sqrt(len(X))
    x = R.T @ Y
    lam = 0.15 * np.linalg.norm(x, axis=1).max()

    def model():
        theta = cp.Variable(x.shape)
        loss = cp.sum_squares(R @ theta) / 2 - inner(x, theta)
        return Model(loss + lam * cp.sum(cp.norm(theta, axis=1)), [theta])

    peers = {"scikit-learn": partial(specialists.multitask_lasso, R, Y, lam / len(R))}
    return Case({"x": x, "R": R, "lam": lam}, model, peers)


def ising(full, natural, symmetric):
    """The ups and downs of 200 stocks on 500 days."""
    X, lam = np.where(returns(full, 200)[:500] > 0, 1.0, -1.0), 0.1
    n, p = X.shape

    def model():
        theta = cp.Variable((p, p), symmetric=symmetric)
        loss = cp.sum(cp.logistic(-2 * cp.multiply(X, X @ theta))) - (0 if natural else n * p * np.log(2))
        return Model(loss + n * lam * cp.norm1(off_diagonal(theta)), [theta], [cp.diag(theta) == 0])

    arguments = {"y": X, "lam": lam} if natural else {"x": X.T @ X, "lam": n * lam}
    peers = {} if symmetric else {"liblinear": partial(specialists.nodewise, X, lam)}
    return Case({"X": X} | arguments, model, peers)


@case("ising_pl")
def ising_pseudolikelihood(full, natural):
    return ising(full, natural, symmetric=True)


@case("ising_nodewise")
def ising_neighbourhoods(full, natural):
    return ising(full, natural, symmetric=False)
