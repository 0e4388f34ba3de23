"""Precision matrices, of at most 200 stocks. In the log-det models, theta is minus the precision."""

from functools import partial
from itertools import combinations, pairwise

import cvxpy as cp
import numpy as np
import specialists

from published.case import Case, Model, case, correlation, inner, off_diagonal, returns


def symmetric(p):
    return cp.Variable((p, p), symmetric=True)


def gaussian(x, theta):
    return -cp.log_det(-theta) - inner(x, theta)


def lasso(theta):
    return cp.norm1(off_diagonal(theta))


def network(x, penalty, **arguments):
    def model():
        theta = symmetric(len(x))
        return Model(gaussian(x, theta) + penalty(theta), [theta])

    return Case({"x": x, **arguments}, model, scale=len(x))


@case("genet")
def graphical_elastic_net(full, natural):
    def penalty(theta):
        return 0.2 * lasso(theta) + 0.2 * cp.sum_squares(off_diagonal(theta)) / 4

    return network(correlation(returns(full, 200)), penalty, lam=0.2, mu=0.2)


@case("block_glasso")
def block_graphical_lasso(full, natural):
    x, (size, lam) = correlation(returns(full, 200, 8)), (5, 1.0) if full else (2, 0.4)
    groups = np.arange(len(x)) // size
    places = np.arange(x.size).reshape(-1, size, len(x) // size, size).transpose(0, 2, 1, 3)
    blocks = places[np.triu_indices(len(places), 1)].reshape(-1, size * size)

    def penalty(theta):
        entries = cp.reshape(cp.vec(theta, order="C")[blocks.ravel()], blocks.shape, order="C")
        return 2 * lam * cp.sum(cp.norm(entries, axis=1))

    return network(x, penalty, lam=lam, groups=groups)


@case()
def graphical_slope(full, natural):
    x = correlation(returns(full, 200, 5))
    weights = np.linspace(0.3, 0.15, len(x) * (len(x) - 1) // 2)
    return network(x, lambda theta: cp.dotsort(cp.abs(off_diagonal(theta)), weights), w=weights)


@case("latent")
def latent_graphical_lasso(full, natural):
    x, (lam, mu) = correlation(returns(full, 200)), (0.1, 2.0) if full else (0.08, 0.2)

    def model():
        direct, hidden = symmetric(len(x)), symmetric(len(x))
        objective = gaussian(x, direct + hidden) + lam * lasso(direct) + mu * cp.trace(hidden)
        return Model(objective, [direct, hidden], [hidden >> 0], lifted=True)

    peers = {"GGLasso": partial(specialists.gglasso_latent, x, lam, mu)}
    return Case({"x": x, "lam": lam, "mu": mu}, model, peers, len(x))


@case("hub")
def hub_graphical_lasso(full, natural):
    x, (lam1, lam2, lam3) = correlation(returns(full, 100)), (0.25, 0.25, 1.2) if full else (0.2, 0.2, 0.3)

    def model():
        edges, hubs = symmetric(len(x)), cp.Variable(x.shape)
        penalty = lam1 * lasso(edges) + lam2 * cp.sum(cp.abs(hubs)) + lam3 * cp.sum(cp.norm(hubs, axis=0))
        return Model(gaussian(x, edges + hubs + hubs.T) + penalty, [edges, hubs], lifted=True)

    return Case({"x": x, "lam1": lam1, "lam2": lam2, "lam3": lam3}, model, scale=len(x))


def periods(rows, m, lam, beta, change, pairs=pairwise):
    """A network for each of m periods, with `change` charged on the differences of `pairs` of them."""
    x = np.array([correlation(each) for each in np.array_split(rows, m)])

    def model():
        thetas = [symmetric(x.shape[1]) for _ in x]
        own = sum(gaussian(each, theta) + lam * lasso(theta) for each, theta in zip(x, thetas))
        return Model(own + beta * sum(change(a - b) for a, b in pairs(thetas)), thetas)

    return Case({"x": x, "lam": lam, "beta": beta}, model, scale=x.shape[0] * x.shape[1])


def time_varying(full, betas, change):
    """100 stocks in 30 periods. `betas` are for the small case and the full one."""
    return periods(returns(full, 100, 4), 30 if full else 3, 0.35 if full else 0.15, betas[full], change)


def total_change(difference):
    return lasso(difference) + cp.norm1(cp.diag(difference))


@case("tvgl_l1")
def time_varying_l1(full, natural):
    return time_varying(full, (0.05, 0.2), total_change)


@case("tvgl_l2")
def time_varying_columns(full, natural):
    return time_varying(full, (0.08, 0.5), lambda difference: cp.sum(cp.norm(difference, axis=0)))


@case("tvgl_frob")
def time_varying_frobenius(full, natural):
    return time_varying(full, (0.15, 5.0), lambda difference: cp.norm(difference, "fro"))


@case("tvgl_smooth")
def time_varying_smooth(full, natural):
    return time_varying(full, (0.5, 1.0), cp.sum_squares)


@case("fgl_pairs")
def pairwise_fused_graphical_lasso(full, natural):
    return periods(
        returns(full, 200, 4), 5 if full else 3, 0.25, 0.02, total_change, partial(combinations, r=2)
    )


@case("laplacian")
def graph_laplacian(full, natural):
    x, lam = correlation(returns(full, 100)), 0.05

    def model():
        theta = symmetric(len(x))
        weights = off_diagonal(theta)
        objective = -cp.log_det(1 / len(x) - theta) - inner(x, theta) + lam * cp.sum(weights)
        return Model(objective, [theta], [cp.sum(theta, axis=1) == 0, weights >= 0])

    return Case({"x": x, "lam": lam}, model, scale=len(x))


@case("condreg")
def bounded_condition_number(full, natural):
    x, kappa = correlation(returns(full, 100)), 10.0 if full else 2.0

    def model():
        theta, least = symmetric(len(x)), cp.Variable()
        bounds = [-theta >> least * np.eye(len(x)), -theta << kappa * least * np.eye(len(x))]
        return Model(gaussian(x, theta), [theta, least], bounds, lifted=True)

    return Case({"x": x, "kappa": kappa}, model, scale=len(x))


def factor(covariance):
    return np.linalg.cholesky(covariance).T


def quadratic(S, objective, natural, x, is_symmetric=True, peers=None):
    """`objective` takes theta and `R @ theta`, for a factor R of the covariance S."""
    R, lam = factor(S), 0.1

    def model():
        theta = cp.Variable(S.shape, symmetric=is_symmetric)
        triangular = [] if is_symmetric else [theta[np.tril_indices(len(S), -1)] == 0]
        return Model(objective(theta, R @ theta) + lam * lasso(theta), [theta], triangular)

    peers = {name: partial(peer, S, lam) for name, peer in (peers or {}).items()}
    return Case({"lam": lam} | ({"x": S} if natural else {"x": x, "R": R}), model, peers, len(S))


@case("dtrace2")
def d_trace(full, natural):
    def objective(theta, product):
        return cp.sum_squares(product) / 2 - cp.trace(theta)

    S = correlation(returns(full, 200))
    return quadratic(S, objective, natural, np.eye(len(S)), peers={"ADMM": specialists.d_trace})


@case("concord")
def concord(full, natural):
    def objective(theta, product):
        return cp.sum_squares(product) / 2 - cp.sum(cp.log(cp.diag(theta)))

    S = correlation(returns(full, 200))
    return quadratic(S, objective, natural, 0 * S)


@case("cscs")
def sparse_cholesky(full, natural):
    def objective(theta, product):
        return cp.sum_squares(product) - 2 * cp.sum(cp.log(cp.diag(theta)))

    S = correlation(returns(full, 200))
    return quadratic(S, objective, natural, 0 * S, is_symmetric=False)


@case("diffnet")
def differential_network(full, natural):
    S1, S2 = (correlation(half) for half in np.array_split(returns(full, 200), 2))
    R1, R2t, lam = factor(S1), factor(S2).T, 0.5 * np.abs(S1 - S2).max()

    def model():
        # Naming the first product keeps the conic matrices at p^3 entries.
        theta, product = symmetric(len(S1)), cp.Variable(S1.shape)
        loss = cp.sum_squares(product @ R2t) / 2 - inner(S1 - S2, theta)
        objective = loss + lam * cp.sum(cp.abs(theta))
        return Model(objective, [theta, product], [product == R1 @ theta], lifted=True)

    arguments = {"R1": R1, "R2": R2t.T} if natural else {"R1": R1, "R2t": R2t}
    return Case({"x": S1 - S2, "lam": lam} | arguments, model)
