"""Matrices of low rank, semidefinite programs and other constrained problems."""

from functools import partial

import cvxpy as cp
import numpy as np
import scipy.linalg
import specialists
from scipy.spatial.distance import cdist

from published.case import Case, Model, case, correlation, inner, returns, squares


def low_rank(full):
    (n, d, rank), random = (200, 200, 10) if full else (9, 7, 1), np.random.default_rng(0)
    return random.standard_normal((n, rank)) @ random.standard_normal((rank, d)) / np.sqrt(rank), random


@case("rpca")
def robust_pca(full, natural):
    M, random = low_rank(full)
    M, lam = M + (random.random(M.shape) < 0.05) * random.uniform(-10, 10, M.shape), 1 / np.sqrt(len(M))

    def model():
        theta = cp.Variable(M.shape)
        return Model(cp.normNuc(theta) + lam * cp.sum(cp.abs(M - theta)), [theta])

    arguments = {"x": M} if natural else {"x": 0 * M, "M": M}
    return Case(arguments | {"lam": lam}, model, {"inexact ALM": partial(specialists.inexact_alm, M, lam)})


@case("completion2")
def matrix_completion(full, natural):
    M, random = low_rank(full)
    seen, lam = (random.random(M.shape) < 0.5).astype(float), 5.0 if full else 0.7
    x = seen * (M + 0.25 * random.standard_normal(M.shape))

    def model():
        theta = cp.Variable(x.shape)
        return Model(squares(x[seen > 0], theta[np.nonzero(seen)], False) + lam * cp.normNuc(theta), [theta])

    peers = {"soft-impute": partial(specialists.soft_impute, x, seen, lam)}
    return Case({"x": x, "seen": seen, "lam": lam}, model, peers)


@case("scca")
def sparse_cca(full, natural):
    S = correlation(returns(full, 100, 8))
    first, second, lam, r = slice(0, None, 2), slice(1, None, 2), 0.05, 2
    x, A, B = S[first, second], scipy.linalg.sqrtm(S[first, first]), scipy.linalg.sqrtm(S[second, second])

    def model():
        theta, half, whole = (cp.Variable(x.shape) for _ in range(3))
        bounds = [half == A @ theta, whole == half @ B, cp.sigma_max(whole) <= 1, cp.normNuc(whole) <= r]
        return Model(lam * cp.sum(cp.abs(theta)) - inner(x, theta), [theta], bounds, lifted=True)

    return Case({"x": x, "A": A, "B": B, "lam": lam, "r": r}, model)


@case("nearest_corr")
def nearest_correlation(full, natural):
    x = correlation(returns(full, 200))
    noise = np.triu(np.random.default_rng(0).normal(0, 0.1 if full else 0.5, x.shape), 1)
    x = x + noise + noise.T

    def model():
        theta = cp.Variable(x.shape, symmetric=True)
        return Model(squares(x, theta, natural), [theta], [theta >> 0, cp.diag(theta) == 1])

    return Case({"x": x}, model)


@case("kmeans_sdp")
def kmeans_relaxation(full, natural):
    (n, k), random = (100, 4) if full else (9, 3), np.random.default_rng(0)
    points = 3 * np.eye(5)[np.arange(n) % k] + random.standard_normal((n, 5))
    points -= points.mean(axis=0)
    x = points @ points.T

    def model():
        theta = cp.Variable(x.shape, symmetric=True)
        signs = [theta >> 0, theta[np.triu_indices(n, 1)] >= 0]
        return Model(-inner(x, theta), [theta], [*signs, cp.trace(theta) == k, cp.sum(theta, axis=1) == 1])

    return Case({"x": x, "k": k}, model)


@case("community_sdp")
def community_detection(full, natural):
    (n, k, inside, across), random = (
        (200, 4, 0.3, 0.05) if full else (10, 2, 0.8, 0.2),
        np.random.default_rng(0),
    )
    labels = np.arange(n) % k
    links = np.triu(random.random((n, n)) < np.where(labels[:, None] == labels, inside, across), 1)
    x = (links | links.T).astype(float)

    def model():
        theta = cp.Variable(x.shape, symmetric=True)
        constraints = [theta >> 0, cp.diag(theta) == 1, theta[np.triu_indices(n, 1)] >= 0]
        return Model(inner(x.mean() - x, theta), [theta], constraints)

    return Case({"x": x, "lam": x.mean()}, model)


@case("entropic_ot")
def entropic_transport(full, natural):
    (n, d), eps, random = (200, 200) if full else (6, 5), 0.05, np.random.default_rng(0)
    cost = cdist(random.random((n, 2)), random.random((d, 2)), "sqeuclidean")
    a, b = random.dirichlet(np.full(n, 5)), random.dirichlet(np.full(d, 5))

    def model():
        theta = cp.Variable(cost.shape)
        margins = [cp.sum(theta, axis=1) == a, cp.sum(theta, axis=0) == b]
        return Model(inner(cost, theta) - eps * cp.sum(cp.entr(theta)), [theta], margins)

    peers = {"Sinkhorn": partial(specialists.sinkhorn, cost, a, b, eps)}
    return Case({"x": cost if natural else -cost, "a": a, "b": b, "eps": eps}, model, peers)


@case("simplex")
def simplex_projection(full, natural):
    x = np.random.default_rng(0).standard_normal(10_000 if full else 10) * (0.02 if full else 0.5)

    def model():
        theta = cp.Variable(len(x))
        return Model(squares(x, theta, natural), [theta], [theta >= 0, cp.sum(theta) == 1])

    return Case({"x": x}, model)


@case("portfolio")
def sparse_portfolio(full, natural):
    S = correlation(returns(full, 200))
    R, lam = np.linalg.cholesky(S).T, 0.02
    x = np.random.default_rng(0).normal(0.05, 0.02 if full else 0.2, len(S))

    def model():
        theta = cp.Variable(len(x))
        risk = cp.quad_form(theta, cp.psd_wrap(S)) / 2
        return Model(risk - x @ theta + lam * cp.norm1(theta), [theta], [cp.sum(theta) == 1])

    return Case({"x": x, "lam": lam} | ({"S": S} if natural else {"R": R}), model)
