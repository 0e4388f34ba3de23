"""Trends, images and clusters: least squares with a penalty on differences."""

import cvxpy as cp
import numpy as np

from published.case import Case, Model, case, differences, nearest, squares


def denoising(x, penalty, **arguments):
    def model():
        theta = cp.Variable(x.shape)
        return Model(squares(x, theta, False) + penalty(theta), [theta])

    return Case({"x": x, **arguments}, model)


def noisy(signal, sd):
    return signal + np.random.default_rng(0).normal(0, sd, signal.shape)


@case("trend3")
def cubic_trend_filter(full, natural):
    time, lam = np.linspace(0, 1, 10_000 if full else 30), 1e7 if full else 1.0
    x = noisy(np.sin(4 * np.pi * time) + 2 * np.abs(time - 0.6), 0.3)
    return denoising(x, lambda theta: lam * cp.norm1(cp.diff(theta, 4)), lam=lam)


@case("neariso")
def nearly_isotonic(full, natural):
    time, lam = np.linspace(0, 1, 10_000 if full else 20), 5.0 if full else 0.3
    x = noisy(2 * time + 0.4 * np.sin(6 * np.pi * time), 0.3)
    return denoising(x, lambda theta: lam * cp.sum(cp.neg(cp.diff(theta))), lam=lam)


def shapes(across, down):
    """A disc and a rectangle that overlap, on a ramp."""
    disc = np.hypot(across - 0.35, down - 0.4) < 0.25
    return disc + 0.6 * ((across > 0.5) & (np.abs(down - 0.6) < 0.25)) + 0.3 * down


def image(full):
    return noisy(shapes(*np.meshgrid(*(np.linspace(0, 1, n) for n in ((256, 256) if full else (7, 6))))), 0.2)


@case("tv2d")
def total_variation(full, natural):
    def penalty(theta):
        return 0.2 * sum(cp.sum(cp.abs(cp.diff(theta, axis=axis))) for axis in (0, 1))

    return denoising(image(full), penalty, lam=0.2)


@case()
def isotropic_total_variation(full, natural):
    return denoising(image(full), lambda theta: 0.2 * cp.tv(theta), lam=0.2)


@case("graph_fused")
def graph_fused_lasso(full, natural):
    places = np.random.default_rng(1).random((2000 if full else 20, 2))
    w = nearest(places, 5)
    x = noisy(shapes(*places.T), 0.3)
    return denoising(x, lambda theta: 0.2 * cp.norm1(differences(w) @ theta), lam=0.2, w=w)


def checkerboard(full):
    """Groups of rows and of columns. The last columns are noise alone."""
    (n, d, k), random = (200, 20, 4) if full else (12, 6, 3), np.random.default_rng(2)
    means = 2 * random.standard_normal((k, k)) * (np.arange(k) < k - 1)
    return noisy(means[np.ix_(np.arange(n) % k, k * np.arange(d) // d)], 1.0 if full else 0.5)


def fusion(graph, theta):
    return cp.sum(cp.norm(differences(graph) @ theta, axis=1))


@case("bicluster")
def convex_biclustering(full, natural):
    x, gamma = checkerboard(full), 3.0 if full else 0.8
    w, v = nearest(x, 5 if full else 3), nearest(x.T, 5 if full else 2)
    return denoising(x, lambda theta: gamma * (fusion(w, theta) + fusion(v, theta.T)), gamma=gamma, w=w, v=v)


@case("sparse_cluster")
def sparse_convex_clustering(full, natural):
    x, (gamma, lam) = checkerboard(full), (3.0, 5.0) if full else (0.8, 1.5)
    w = nearest(x, 5 if full else 3)

    def penalty(theta):
        return gamma * fusion(w, theta) + lam * cp.sum(cp.norm(theta, axis=0))

    return denoising(x, penalty, gamma=gamma, lam=lam, w=w)


@case("missing_cluster")
def clustering_with_missing_cells(full, natural):
    x, gamma = checkerboard(full), 3.0 if full else 0.8
    w, seen = nearest(x, 5 if full else 3), (np.random.default_rng(3).random(x.shape) < 0.8).astype(float)

    def model():
        theta = cp.Variable(x.shape)
        return Model(squares(x[seen > 0], theta[np.nonzero(seen)], False) + gamma * fusion(w, theta), [theta])

    return Case({"x": seen * x, "seen": seen, "gamma": gamma, "w": w}, model)
