"""Default fits of stacks, parts, floors and biclusters, built backwards from a solution with a near tie."""

import numpy as np
import pytest
from conic_programs import normal
from scipy.linalg import block_diag

import cse

MARGINS = [1e-3, 1e-5, -1e-5]


def links(size, seed):
    """A sparse symmetric matrix with a zero diagonal, and no link between the first two variables."""
    upper = np.triu(normal(size, size, seed=seed), 1)
    upper[0, 1] = 0
    upper = np.sign(upper) * (np.abs(upper) > 1.2) * (0.5 + np.abs(upper)) / (2 * np.sqrt(size) + 4)
    return upper + upper.T


def planted(matrix, margin):
    """With a first link of this size, or none if it is negative; and the signs of a unit l1 penalty."""
    matrix, inside = matrix.copy(), np.tanh(normal(*matrix.shape, seed=9)) / 4
    matrix[0, 1] = matrix[1, 0] = max(margin, 0)
    signs = np.where(matrix != 0, np.sign(matrix), inside + inside.T)
    signs[0, 1] = signs[1, 0] = 1 + min(margin, 0)
    return matrix, signs * (1 - np.eye(len(matrix)))


def units(size, unit):
    scales = np.where(np.arange(size) == 3, unit, 1.0)
    return np.outer(scales, scales)


@pytest.mark.filterwarnings("ignore:This estimator expects correlations")
@pytest.mark.parametrize("unit", [1, 1e3])
@pytest.mark.parametrize("margin", [*MARGINS, 1e-8, -1e-8])
def test_a_weak_edge_of_one_class(margin, unit):
    (first, signs), (second, others) = planted(links(20, 0), margin), planted(links(20, 1), 0.1)
    precision = (np.array([first, second]) + np.eye(20)) / units(20, unit)
    off = precision * (1 - np.eye(20))
    directions = off / np.maximum(np.linalg.norm(off, axis=0), 1e-300)
    x = np.linalg.inv(precision) - 0.05 * np.array([signs, others]) - 0.02 * directions
    fit = cse.load("joint_graphical_lasso").fit((x + x.mT) / 2, lam=0.05, lam2=0.02)
    assert fit.undecided == 0
    assert np.array_equal(fit.theta != 0, precision != 0)


def changing(margin):
    """Two classes that differ in their first link by the margin, or are fused with that much room."""
    first, signs = planted(links(20, 0), 0.1)
    step, flows = planted(np.zeros((20, 20)), margin)
    precision = np.array([first, first + step]) + np.eye(20)
    x = np.linalg.inv(precision) - 0.05 * signs - 0.02 * np.array([-flows, flows])
    return (x + x.mT) / 2, precision


@pytest.mark.parametrize("margin", [*MARGINS, 1e-8, -1e-7])
def test_a_weak_change_between_classes(margin):
    (x, precision), estimator = changing(margin), cse.load("fused_graphical_lasso")
    for fit in estimator.fit(x, lam=0.05, lam2=0.02), estimator.path(x, lam=[0.07, 0.05], lam2=0.02)[1]:
        assert fit.undecided == 0
        assert np.array_equal(fit.theta != 0, precision != 0)
        assert np.count_nonzero(np.triu(fit.theta[1] - fit.theta[0], 1)) == (margin > 0)


def test_a_tie_between_classes_is_counted_whatever_the_tol():
    x, estimator = changing(0.0)[0], cse.load("fused_graphical_lasso")
    assert estimator.fit(x, lam=0.05, lam2=0.02).undecided == 1
    assert estimator.fit(x, lam=0.05, lam2=0.02, tol=1e-4).undecided >= 1


@pytest.mark.parametrize("size", [20, 50])
@pytest.mark.parametrize(("edge", "factor"), [(1e-4, 0.1), (-1e-3, 0.1), (0.1, 1e-4), (0.1, -1e-3)])
def test_a_weak_edge_or_hidden_variable(edge, factor, size):
    """Two copies of a network. The second has a weak hidden variable, or just misses having one."""
    direct, signs = planted(links(size // 2, 2), edge)
    values, vectors = np.linalg.eigh(z := -0.05 * signs)
    factors = np.outer(vectors[:, -1], vectors[:, -1])
    lowered = z + min(factor, 0) * factors * (signs != 0) * (np.abs(signs) < 0.9)
    direct, hidden = block_diag(direct, direct), block_diag(0.2 * factors, max(factor, 0) * factors)
    x = np.linalg.inv(np.eye(size) + direct - hidden) + block_diag(z, lowered)
    fit = cse.load("latent_graphical_lasso").fit((x + x.T) / 2, lam=0.05, mu=values[-1])
    assert (fit.undecided, fit.rank) == (0, 1 + (factor > 0))
    assert np.array_equal(fit.direct != 0, direct + np.eye(size) != 0)


@pytest.mark.parametrize("size", [20, 70])
@pytest.mark.parametrize("margin", [*MARGINS, 1e-7])
def test_a_weak_covariance_on_the_floor(margin, size):
    off, signs = planted(links(size, 3), margin)
    values, vectors = np.linalg.eigh(theta := off + np.eye(size))
    x = theta + 0.05 * signs - 0.3 * np.outer(vectors[:, 0], vectors[:, 0])
    fit = cse.load("sparse_covariance").fit(x, lam=0.05, eps=values[0])
    assert fit.undecided == 0 and fit.iterations > 1
    assert np.array_equal(fit.theta != 0, theta != 0)


@pytest.mark.parametrize("margin", MARGINS)
def test_two_rows_of_a_bicluster_that_nearly_meet(margin):
    theta, direction = 3 * normal(8, 5), np.ones(5) / np.sqrt(5)
    theta[1] = theta[0] + max(margin, 0) * direction
    x, graphs = theta.copy(), []
    for own, pulled in (theta, x), (theta.T, x.T):
        graphs.append(np.eye(len(own), k=1) + np.eye(len(own), k=-1))
        steps = np.diff(own, axis=0)
        flows = steps / np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), 1e-300)
        flows[0] = (1 + min(margin, 0)) * direction if own is theta else flows[0]
        pulled[1:] += flows
        pulled[:-1] -= flows
    fit = cse.load("convex_biclustering").fit(x, gamma=1, w=graphs[0], v=graphs[1])
    assert (fit.undecided, fit.n_clusters, fit.column_labels.max()) == (0, 7 + (margin > 0), 4)
