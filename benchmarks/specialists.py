"""Specialised and hand-written solvers. Each takes a tolerance last, and returns its model's unknowns."""

import contextlib
import io

import numpy as np

STEPS = 5000


def coefficients(model, X, y):
    model.fit(X, y)
    return model.coef_.T, model.intercept_


def elastic_net(X, y, lam, intercept, tol, lam2=0.0):
    from sklearn.linear_model import ElasticNet

    model = ElasticNet(lam + lam2, l1_ratio=lam / (lam + lam2), fit_intercept=intercept, tol=tol)
    return coefficients(model, X, y)


def multitask_lasso(X, Y, lam, tol):
    from sklearn.linear_model import MultiTaskLasso

    return coefficients(MultiTaskLasso(lam, fit_intercept=False, tol=tol), X, Y)


def scaled_lasso(X, y, lam, intercept, tol):
    """The square-root lasso, as lassos whose level follows the residual."""
    from sklearn.linear_model import Lasso

    model, X = Lasso(fit_intercept=intercept, tol=tol, warm_start=True), np.asfortranarray(X)
    size = np.linalg.norm(y)
    for _ in range(STEPS):
        answer = coefficients(model.set_params(alpha=lam * size), X, y)
        before, size = size, np.linalg.norm(y - X @ answer[0] - answer[1])
        if abs(size - before) <= tol * size:
            break
    return answer


def logistic(X, y, lam, intercept, tol, **options):
    from sklearn.linear_model import LogisticRegression

    options |= {"l1_ratio": 1, "fit_intercept": intercept, "tol": tol, "random_state": 0, "max_iter": STEPS}
    return coefficients(LogisticRegression(C=1 / (len(X) * lam), **options), X, y)


def liblinear(X, y, lam, intercept, tol):
    # liblinear penalises the intercept, so that column is made too large for it to matter.
    return logistic(X, y, lam, intercept, tol, solver="liblinear", intercept_scaling=1e4)


def saga(X, Y, lam, intercept, tol):
    return logistic(X, Y.argmax(axis=1), lam, intercept, tol, solver="saga")


def nodewise(X, lam, tol):
    theta = np.zeros((X.shape[1],) * 2)
    for j, others in enumerate(~np.eye(len(theta), dtype=bool)):
        theta[others, j] = liblinear(X[:, others], X[:, j], lam / 2, False, tol)[0].ravel() / 2
    return [theta]


def quantile(X, y, lam, intercept, tol, tau):
    from sklearn.linear_model import QuantileRegressor

    return coefficients(QuantileRegressor(quantile=tau, alpha=lam, fit_intercept=intercept), X, y)


def skglm(family, X, y, lam, intercept, tol):
    import skglm

    options = {"tol": tol, "fit_intercept": intercept}
    if family == "poisson":
        pieces = skglm.datafits.Poisson(), skglm.penalties.L1(lam), skglm.solvers.ProxNewton(**options)
        return coefficients(skglm.GeneralizedLinearEstimator(*pieces), X, y)
    if family == "group":
        return coefficients(skglm.GroupLasso(5, lam, **options), X, y)
    kind = skglm.SparseLogisticRegression if family == "logistic" else skglm.Lasso
    return coefficients(kind(lam, **options), X, y)


def gglasso_latent(S, lam, mu, tol):
    from gglasso.solver.single_admm_solver import ADMM_SGL

    with contextlib.redirect_stdout(io.StringIO()):
        answer, _ = ADMM_SGL(S, lam, np.eye(len(S)), tol=tol, rtol=tol, latent=True, mu1=mu)
    return -answer["Theta"], answer["L"]


def soft(values, threshold):
    return values - np.clip(values, -threshold, threshold)


def shrunk(matrix, threshold):
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    rank = np.sum(values > threshold)
    return left[:, :rank] * (values[:rank] - threshold) @ right[:rank]


def d_trace(S, lam, tol):
    """ADMM, whose linear step is diagonal in the eigenvectors of S."""
    (values, vectors), identity = np.linalg.eigh(S), np.eye(len(S))
    divisor, sparse, dual = np.add.outer(values, values) / 2 + 1, identity, 0 * S
    for _ in range(STEPS):
        theta = vectors @ (vectors.T @ (identity + sparse - dual) @ vectors / divisor) @ vectors.T
        before, sparse = sparse, soft(theta + dual, lam * (1 - identity))
        dual += theta - sparse
        if max(np.linalg.norm(theta - sparse), np.linalg.norm(sparse - before)) <= tol:
            break
    return [sparse]


def inexact_alm(M, lam, tol):
    """Lin, Chen and Ma's method, with their steps."""
    size = np.linalg.norm(M, 2)
    dual, weight, low = M / max(size, np.abs(M).max() / lam), 1.25 / size, 0 * M
    for _ in range(100):
        sparse = soft(M - low + dual / weight, lam / weight)
        low = shrunk(M - sparse + dual / weight, 1 / weight)
        residual = M - low - sparse
        dual, weight = dual + weight * residual, 1.5 * weight
        if np.linalg.norm(residual) <= tol * np.linalg.norm(M):
            break
    return [low]


def soft_impute(x, seen, lam, tol):
    theta = 0 * x
    for _ in range(STEPS):
        before, theta = theta, shrunk(np.where(seen, x, theta), lam)
        if np.linalg.norm(theta - before) <= tol * np.linalg.norm(theta):
            break
    return [theta]


def sinkhorn(cost, a, b, eps, tol):
    kernel, left = np.exp(-cost / eps), a
    for _ in range(STEPS):
        right = b / (left @ kernel)
        before, left = left, a / (kernel @ right)
        if a @ np.abs(before / left - 1) <= tol:
            break
    return [left[:, None] * kernel * right]
