"""Tight solutions in plain NumPy, which owe nothing to cse.

Each is a fixed-point iteration run to rounding. It returns the sizes that are zero or not (entries,
differences, eigenvalues) by name, or raises `Unsettled`.
"""

import numpy as np
import scipy.sparse
from scipy.special import expit, softmax

RESIDUAL, STEPS, MEMORY = 2e-14, 6000, 12


class Unsettled(Exception):
    pass


def fixed_point(step, v):
    """Anderson's method, with a plain step wherever it raises the residual."""
    shape, images, residuals = v.shape, [], []
    image = step(v).ravel()
    residual = image - v.ravel()
    for _ in range(STEPS):
        if np.abs(residual).max() <= RESIDUAL * max(1, np.abs(image).max()):
            return image.reshape(shape)
        images, residuals = [*images[-MEMORY:], image], [*residuals[-MEMORY:], residual]
        v, changes = image, np.diff(residuals, axis=0)
        if (gram := changes @ changes.T).any():
            mix = np.linalg.solve(gram + 1e-10 * gram.trace() * np.eye(len(gram)), changes @ residual)
            v = image - mix @ np.diff(images, axis=0)
        ahead = step(v.reshape(shape)).ravel()
        if not np.linalg.norm(ahead - v) <= np.linalg.norm(residual):
            v, ahead, images, residuals = image, step(image.reshape(shape)).ravel(), [], []
        image, residual = ahead, ahead - v
    raise Unsettled


def admm(first, second, start):
    """The minimiser of a sum from the two proxes, as the second returns it."""

    def step(v):
        own = second(v)
        return v + first(2 * own - v) - own

    return second(fixed_point(step, start))


def soft(v, level):
    return v - np.clip(v, -level, level)


def shrunk(v, level, axis):
    return v * np.maximum(1 - level / np.maximum(np.linalg.norm(v, axis=axis, keepdims=True), 1e-300), 0)


def spectral(v, function):
    values, vectors = np.linalg.eigh((v + v.swapaxes(-1, -2)) / 2)
    return (vectors * function(values)[..., None, :]) @ vectors.swapaxes(-1, -2)


def capped(values, k):
    """The nearest values between 0 and 1 that add up to k."""
    knots = np.sort(np.concatenate([values, values - 1]))[::-1]
    totals = np.clip(values - knots[:, None], 0, 1).sum(axis=1)
    return np.clip(values - np.interp(k, totals, knots), 0, 1)


def _off(x):
    return 1 - np.eye(x.shape[-1])


def _gaussian_prox(v, x, step):
    return spectral(v - step * x, lambda d: (d + np.sqrt(d * d + 4 * step)) / 2)


def _precision(x, prox):
    """`prox(v, step)` is that of the penalty."""
    return admm(lambda v: _gaussian_prox(v, x, 2.0), lambda v: prox(v, 2.0), np.zeros_like(x))


def graphical_lasso(x, lam):
    return {"entries": _precision(x, lambda v, t: soft(v, t * lam * _off(x)))}


def mtp2(x, lam):
    return {"entries": _precision(x, lambda v, t: np.where(_off(x), np.minimum(v + t * lam, 0), v))}


def joint_graphical_lasso(x, lam, lam2):
    return {"entries": _precision(x, lambda v, t: shrunk(soft(v, t * lam * _off(x)), t * lam2 * _off(x), 0))}


def _fused(v, level):
    """The prox of total variation along the first axis, by its min-max formula."""
    m, sums = len(v), np.concatenate([0 * v[:1], np.cumsum(v, axis=0)])

    def bound(i, first, last):
        inner = [(a, b) for a in range(first, i + 1) for b in range(i, last + 1)]
        ends = [(a > 0) * (1 - 2 * (a > first)) + (b < m - 1) * (1 - 2 * (b < last)) for a, b in inner]
        means = [(sums[b + 1] - sums[a] + end * level) / (b + 1 - a) for (a, b), end in zip(inner, ends)]
        return np.max(means, axis=0)

    outer = [[bound(i, first, last) for first in range(i + 1) for last in range(i, m)] for i in range(m)]
    return np.array([np.min(each, axis=0) for each in outer])


def fused_graphical_lasso(x, lam, lam2):
    theta = _precision(x, lambda v, t: soft(_fused(v, t * lam2 * _off(x)), t * lam * _off(x)))
    return {"entries": theta, "changes": np.diff(theta, axis=0) * _off(x)}


def time_varying_graphical_lasso(x, lam, beta):
    theta = _precision(x, lambda v, t: soft(_fused(v, t * beta), t * lam * _off(x)))
    return {"entries": theta, "changes": np.diff(theta, axis=0) * _off(x)}


def latent_graphical_lasso(x, lam, mu, step=4.0):
    def loss(v):
        shift = (_gaussian_prox(v[0] - v[1], x, 2 * step) - (v[0] - v[1])) / 2
        return np.array([v[0] + shift, v[1] - shift])

    def penalty(v):
        low = spectral(v[1], lambda d: np.maximum(d - step * mu, 0))
        return np.array([soft(v[0], step * lam * _off(x)), low])

    direct, hidden = admm(loss, penalty, np.zeros((2, *x.shape)))
    return {"entries": direct, "rank": np.linalg.eigvalsh(hidden)[::-1]}


def sparse_covariance(x, lam, eps):
    def loss(v):
        return spectral((v + x) / 2, lambda d: np.maximum(d, eps))

    return {"entries": admm(loss, lambda v: soft(v, lam * _off(x)), x)}


def sparse_pca(x, lam, k):
    theta = admm(lambda v: spectral(v + x, lambda d: capped(d, k)), lambda v: soft(v, lam), np.zeros_like(x))
    return {"entries": theta, "rank": np.linalg.eigvalsh(theta)[::-1]}


def sparse_svd(x, lam, k, step=0.3):
    def loss(v):
        left, values, right = np.linalg.svd(v + step * x, full_matrices=False)
        clipped = np.minimum(values, 1)
        return (left * (clipped if clipped.sum() <= k else capped(values, k))) @ right

    theta = admm(loss, lambda v: soft(v, step * lam), np.zeros_like(x))
    return {"entries": theta, "rank": np.linalg.svd(theta, compute_uv=False)}


def _incidence(w):
    edges = scipy.sparse.triu(w, 1).tocoo()
    return np.eye(w.shape[0])[edges.row] - np.eye(w.shape[0])[edges.col], edges.data[:, None]


def convex_clustering(x, gamma, w, step=0.3):
    """ADMM on the differences along the edges."""
    d, weights = _incidence(w)
    inverse = np.linalg.inv(np.eye(len(x)) + d.T @ d / step)

    def loss(v):
        return d @ (inverse @ (x + d.T @ v / step))

    differences = admm(loss, lambda v: shrunk(v, step * gamma * weights, 1), d @ x)
    return {"links": np.linalg.norm(differences, axis=1)}


def convex_biclustering(x, gamma, w, v, step=0.3):
    (d, row_weights), (e, column_weights) = _incidence(w), _incidence(v)
    (a, left), (b, right) = np.linalg.eigh(d.T @ d), np.linalg.eigh(e.T @ e)

    def split(u):
        return u[: len(d) * x.shape[1]].reshape(len(d), -1), u[len(d) * x.shape[1] :].reshape(len(e), -1)

    def loss(u):
        rows, columns = split(u)
        target = left.T @ (x + (d.T @ rows + columns.T @ e) / step) @ right
        theta = left @ (target / (1 + (a[:, None] + b) / step)) @ right.T
        return np.append(d @ theta, e @ theta.T)

    def penalty(u):
        return np.append(
            *(shrunk(own, step * gamma * by, 1) for own, by in zip(split(u), (row_weights, column_weights)))
        )

    rows, columns = split(admm(loss, penalty, np.append(d @ x, e @ x.T)))
    return {"links": np.linalg.norm(rows, axis=1), "column_links": np.linalg.norm(columns, axis=1)}


def _regression(y, X, lam, mean, curvature):
    """Proximal gradient steps."""
    design = np.column_stack([np.ones(len(X)), X])
    step = len(X) / (curvature * np.linalg.norm(design, 2) ** 2)
    levels = step * lam * (np.arange(design.shape[1]) > 0).reshape(-1, *[1] * (y.ndim - 1))

    def descend(b):
        return soft(b - step * design.T @ (mean(design @ b) - y) / len(X), levels)

    return {"entries": descend(fixed_point(descend, np.zeros((design.shape[1], *y.shape[1:]))))[1:]}


def linear_regression(y, X, lam):
    return _regression(y, X, lam, lambda eta: eta, 1.0)


def logistic_regression(y, X, lam):
    return _regression(y, X, lam, expit, 0.25)


def poisson_regression(y, X, lam):
    return _regression(y, X, lam, lambda eta: np.exp(np.minimum(eta, 30)), y.max())


def multinomial_regression(y, X, lam):
    return _regression(y, X, lam, lambda eta: softmax(eta, axis=1), 0.5)


def ising(x, lam):
    """With no fields, by summing over all states."""
    spins, step = 1 - 2 * (np.arange(2 ** len(x))[:, None] >> np.arange(len(x)) & 1), 2 / len(x) ** 2

    def descend(theta):
        shares = softmax(np.sum(spins @ theta * spins, axis=1))
        return soft(theta - step * (spins.T * shares @ spins - x), step * lam) * _off(x)

    return {"entries": descend(fixed_point(descend, np.zeros(x.shape)))}


def ising_pseudolikelihood(y, X, lam):
    """The diagonal holds the fields."""
    step, off = 1 / (1 + np.linalg.norm(X, 2) ** 2 / len(X)), 1 - np.eye(X.shape[1])

    def descend(theta):
        slopes = (np.tanh(X @ (theta * off) + theta.diagonal()) - y) / len(X)
        gradient = (X.T @ slopes + slopes.T @ X) / 2 * off + np.diag(slopes.sum(axis=0))
        return soft(theta - step * gradient, step * lam * off)

    return {"entries": descend(fixed_point(descend, 0 * off)) * off}
