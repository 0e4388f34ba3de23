"""Default fits have the clusters of a tight independent solution."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import load_iris

import cse

MAX_NORM = """estimator by_max {
  input x : matrix(n, d) from rows
  param gamma >= 0
  param w : graph(n) from neighbours
  generator sum_squares(theta) / 2
  symmetry permutations
  support dual(gamma * sum(w[i,j] * norm(theta[i,:] - theta[j,:], inf) for i < j))
}"""


def program_of(order):
    names = {2: "convex_clustering", 1: "convex_clustering_l1"}
    return cse.load(names[order]) if order in names else cse.compile(MAX_NORM)


def cloud(seed, width):
    random = np.random.default_rng(seed)
    return random.standard_normal((45, width)) + 3 * random.standard_normal((3, width)).repeat(15, axis=0)


def together(labels):
    return labels[:, None] == labels


def assert_matches_clarabel(fit, x, w, gamma, order):
    edges, theta = scipy.sparse.triu(w, 1).tocoo(), cp.Variable(x.shape)
    lengths = cp.norm(theta[edges.row] - theta[edges.col], order, axis=1)
    objective = cp.sum_squares(theta - x) / 2 + gamma * edges.data @ lengths
    cp.Problem(cp.Minimize(objective)).solve("CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-12)
    is_fused = fit.labels[edges.row] == fit.labels[edges.col]
    assert fit.status == "optimal"
    assert order == "inf" or fit.undecided == 0
    assert lengths.value[is_fused].max(initial=0) < min(1e-6, lengths.value[~is_fused].min(initial=1) / 30)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize(("order", "width"), [(2, 1), (2, 2), (2, 3), (2, 7), (1, 3), ("inf", 3)])
def test_a_path_and_its_fits_match_clarabel(order, width):
    program = program_of(order)
    x, gammas = cloud(width, width), np.geomspace(0.05, 1.5, 10)
    w = cse.neighbours(x, k=5)
    for gamma, fit in zip(gammas, program.path(x, w=w, gamma=gammas)):
        assert_matches_clarabel(fit, x, w, gamma, order)
        assert np.array_equal(program.fit(x, w=w, gamma=gamma, reduce=False).labels, fit.labels)


@pytest.mark.parametrize("unit", [1, 1e-6, 1e6])
def test_iris_has_the_same_clusters_in_any_order_and_units(unit):
    x, clustering = load_iris().data, cse.load("convex_clustering")
    w, order = cse.neighbours(x), np.random.default_rng(0).permutation(150)
    fit = clustering.fit(x, gamma=0.2136)
    other = clustering.fit(unit * x[order], w=w[order][:, order], gamma=0.2136 * unit)
    assert (fit.n_clusters, fit.undecided, other.undecided) == (44, 0, 0)
    assert np.array_equal(together(other.labels), together(fit.labels[order]))


def test_a_far_copy_changes_nothing_near():
    x, clustering = load_iris().data, cse.load("convex_clustering")
    w = cse.neighbours(x)
    both = scipy.sparse.block_diag([w, w], format="lil")
    both[0, 150] = both[150, 0] = 1e-100
    fit = clustering.fit(np.vstack([x, x + 1e9]), w=both.tocsr(), gamma=0.2136)
    assert np.array_equal(fit.labels[:150], clustering.fit(x, gamma=0.2136).labels)
    assert fit.undecided == 0


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("order", [2, 1, "inf"])
def test_a_far_outlier_pulls_like_a_near_one(order):
    near, program, gammas = cloud(3, 3), program_of(order), [0.2, 0.25]
    w, far = cse.neighbours(near, k=5), near.copy()
    near[0, 0], far[0, 0] = 1e3, 1e12
    for gamma, fit in zip(gammas, program.path(far, w=w, gamma=gammas)):
        assert_matches_clarabel(fit, near, w, gamma, order)


def test_a_far_copy_has_the_same_clusters_under_the_max_norm():
    x, program = np.round(cloud(3, 3) * 1024) / 1024, program_of("inf")
    w = cse.neighbours(x, k=5)
    alone = program.fit(x, w=w, gamma=0.3)
    both = program.fit(np.vstack([x, x + 1e12]), w=scipy.sparse.block_diag([w, w], format="csr"), gamma=0.3)
    assert np.array_equal(both.labels, np.append(alone.labels, alone.labels + alone.n_clusters))


@pytest.mark.parametrize("order", [2, 1, "inf"])
@pytest.mark.parametrize("reduce", [True, False])
def test_equal_rows_are_one_cluster_with_no_penalty(order, reduce):
    fit = program_of(order).fit([[0, 1], [0, 2], [0, 1], [3, 2]], w=1, gamma=0, reduce=reduce)
    assert (fit.labels.tolist(), fit.undecided) == ([0, 1, 0, 2], 0)


@pytest.mark.parametrize(("gamma", "clusters", "undecided"), [(1 - 1e-9, 2, 0), (1, 1, 1), (1 + 1e-9, 1, 0)])
def test_only_a_tie_is_undecided(gamma, clusters, undecided):
    fit = cse.load("convex_clustering").fit([[0, 0], [1.2, 1.6]], w=1, gamma=gamma, reduce=False)
    assert (fit.n_clusters, fit.undecided) == (clusters, undecided)


def test_a_loose_fit_counts_the_pairs_that_it_has_wrong():
    x, clustering = load_iris().data, cse.load("convex_clustering")
    loose, exact = (clustering.fit(x, gamma=0.2136, tol=tol) for tol in (1e-2, None))
    edges = scipy.sparse.triu(cse.neighbours(x), 1).tocoo()
    wrong = (together(loose.labels) != together(exact.labels))[edges.row, edges.col]
    assert loose.undecided == wrong.sum() > 0


@pytest.mark.parametrize(("gamma", "undecided"), [(0.9, 0), (1, 1), (1.1, 0)])
def test_missing_cells_count_their_ties(gamma, undecided):
    x, w = [[0, 0], [1.2, 1.6], [np.nan, 50], [50, 50]], np.kron(np.diag([1, 3]), [[0, 1], [1, 0]])
    assert cse.load("convex_clustering").fit(x, w=w, gamma=gamma).undecided == undecided
