import json
import pickle
import runpy
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from click.testing import CliRunner
from scipy.cluster import hierarchy
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform

import cse
from cse.cli import main
from cse.clusters.hierarchy import linkage

PROGRAM = """estimator mine {{
  input y : matrix(m, q) from rows
  param pull >= 0
  param near : graph(m) from neighbours
  generator {generator}
  symmetry  permutations
  support   dual({level} * sum(near[i,j] * norm(theta[i,:] - theta[j,:]{order}) for i < j))
}}"""
# Found by a random search: rows 1 and 2 fuse, and their stronger partners then pull them apart.
SPLITTING = (
    np.array([[7.0, 6], [-6, -6], [1, -2], [-9, -6]]),
    np.array([[0.0, 10, 0, 1], [10, 0, 1, 0], [0, 1, 0, 10], [1, 0, 10, 0]]),
)
TREE = [np.arange(24) // 2, np.arange(24) // 6, np.arange(24) // 12]


@pytest.fixture(scope="module")
def clustering():
    return cse.load("convex_clustering")


def program(generator="sum_squares(theta) / 2", order="", level="pull"):
    return cse.compile(PROGRAM.format(generator=generator, order=order, level=level))


def points(seed, size=30, width=2):
    return np.random.default_rng(seed).standard_normal((size, width))


def standardised(file):
    table = pd.read_csv(file).select_dtypes("number")
    return ((table - table.mean()) / table.std()).to_numpy()


def together(labels):
    return np.equal.outer(labels, labels)


def conic(x, w, gamma, order=2, generator=lambda u: cp.sum_squares(u) / 2):
    edges, u = scipy.sparse.triu(scipy.sparse.coo_array(w), 1), cp.Variable(x.shape)
    penalty = gamma * edges.data @ cp.norm(u[edges.row] - u[edges.col], order, axis=1)
    problem = cp.Problem(cp.Minimize(generator(u) - cp.sum(cp.multiply(x, u)) + penalty))
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-9, tol_gap_rel=1e-9)
    return problem.value, u.value


def assert_agrees(fit, value, theta):
    """The clusters must match on every pair that cvxpy leaves in no doubt, which must be nearly all."""
    assert fit.solver != "cvxpy" and fit.status == "optimal"
    slack = 1e-7 * (1 + abs(value))
    assert -slack <= fit.objective - value <= fit.gap + slack
    distances, same = squareform(pdist(theta)), together(fit.labels)
    assert same[distances < 1e-5].all() and not same[distances > 1e-3].any()
    assert np.mean((distances >= 1e-5) & (distances <= 1e-3)) < 0.02


def all_pairs_neighbours(x, k):
    squares = squareform(pdist(x, "sqeuclidean"))
    near = (squares <= np.sort(squares, axis=1)[:, [min(k, len(x) - 1)]]) & ~np.eye(len(x), dtype=bool)
    near |= near.T
    return near * np.exp(-squares / (2 * squares[near].mean()))


LAYOUTS = {
    "random": points(0, 80, 3),
    "lattice": np.indices((7, 7)).reshape(2, -1).T.astype(float),
    "copies": np.random.default_rng(1).integers(5, size=(70, 2)).astype(float),
    "equidistant": np.eye(20),
    "few": points(2, 3),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_neighbours_match_a_search_of_all_pairs(name):
    x = LAYOUTS[name]
    graph = cse.neighbours(x, k=3, connect=False)
    assert graph.format == "csr" and np.allclose(graph.toarray(), all_pairs_neighbours(x, 3), 1e-12, 0)
    order = np.random.default_rng(0).permutation(len(x))
    np.testing.assert_allclose(
        cse.neighbours(x[order], 1).toarray(), cse.neighbours(x, 1).toarray()[order][:, order], rtol=1e-12
    )


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_neighbours_have_no_units(factor):
    assert np.allclose(cse.neighbours(factor * points(0)).toarray(), cse.neighbours(points(0)).toarray())


@pytest.mark.parametrize("k", [1, 4])
def test_connect_adds_the_spanning_tree_of_the_components(k):
    x = points(0, 600) + 15 * points(1, 12).repeat(50, axis=0)
    apart, joined = (cse.neighbours(x, k, connect).toarray() for connect in (False, True))
    count = connected_components(apart > 0)[0]
    bridges, distances = np.triu((joined > 0) & (apart == 0)), squareform(pdist(x))
    assert count > 5 and bridges.sum() == count - 1 and connected_components(joined > 0)[0] == 1
    assert np.allclose(joined[apart > 0], apart[apart > 0], rtol=1e-12, atol=0)
    shortest = minimum_spanning_tree(np.where(apart > 0, 1.0, 1 + distances)).sum() - (len(x) - 1)
    assert distances[bridges].sum() == pytest.approx(shortest)


def test_a_far_outlier_keeps_its_edges():
    x = np.vstack([points(0, 4000), [1e9, 0]])
    assert cse.neighbours(x, k=1, connect=False)[[4000]].sum() > 0


def test_many_copies_stay_sparse_and_give_the_same_fit(clustering):
    distinct, copies = points(3, 8), np.array([20_000, 3, 1, 1, 2, 1, 1, 300])
    place = np.random.default_rng(0).permutation(np.repeat(np.arange(8), copies))
    graph = cse.neighbours(distinct[place], k=4)
    assert graph.nnz < 3 * len(place)
    fit = clustering.fit(distinct[place], w=graph, gamma=1e-3, tol=1e-10)
    first = np.unique(place, return_index=True)[1]
    assert np.array_equal(fit.theta, fit.theta[first][place])
    weighted = lambda u: copies @ cp.sum(cp.square(u), axis=1) / 2  # noqa: E731
    theta = conic(copies[:, None] * distinct, graph[first][:, first], 1e-3, generator=weighted)[1]
    assert np.allclose(fit.theta[first], theta, atol=2e-3)


def test_dense_affinities():
    x = np.array([[0.0, 0], [3, 4], [0, 1]])
    assert np.allclose(squareform(cse.affinities.gaussian(x, scale=2)), np.exp(-np.array([25, 1, 18]) / 8))
    assert np.allclose(cse.affinities.gaussian(x), cse.neighbours(x).toarray())
    assert squareform(cse.affinities.unit(3)).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "tree",
    [
        [[0, 0, 1, 2], [0, 0, 0, 1]],
        [list("aaaa"), list("aaab"), list("aabc"), list("abcd")],
        [[[0, 1], [2], [3]], [{3}, {0, 1, 2}]],
        hierarchy.linkage([[0.0], [1], [3], [9]]),
    ],
)
def test_tree_affinities(tree):
    assert np.allclose(squareform(cse.affinities.from_tree(tree, 0.1)), [1, 0.1, 0.01, 0.1, 0.01, 0.01])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cse.neighbours(points(0), k=0), "k must be"),
        (lambda: cse.neighbours([[0, 1], [np.nan, np.nan]]), "missing in row 1"),
        (lambda: cse.affinities.gaussian(points(0), scale=0), "scale must be"),
        (lambda: cse.affinities.unit(points(0)), "number of rows"),
        (lambda: cse.affinities.from_tree(TREE, 0), "epsilon must be"),
        (lambda: cse.affinities.from_tree(TREE, 1e-60), "fewer levels"),
        (lambda: cse.affinities.from_tree([[0, 0, 1, 2], [0, 1, 1, 1]], 0.1), "not nested: rows 0 and 1"),
        (lambda: cse.affinities.from_tree([[0, 0, 1], [0, 0]], 0.1), "partition 1 has 2 rows"),
        (lambda: cse.affinities.from_tree([[[0, 1], [1, 2]]], 0.1), "each row number once"),
        (lambda: cse.affinities.from_tree(np.ones((3, 4)), 0.1), "not a valid"),
    ],
)
def test_bad_requests_for_affinities(call, message):
    with pytest.raises(cse.InputError, match=message):
        call()


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("pair", "message"), [((-1, -1), "negative"), ((1, 2), "symmetric"), ((np.nan,) * 2, "nan")]
)
def test_bad_weights_are_refused(clustering, container, pair, message):
    w = cse.affinities.unit(4)
    w[1, 2], w[2, 1] = pair
    with pytest.raises(cse.InputError, match=message):
        clustering.fit(points(0, 4), gamma=1, w=container(w))


@pytest.mark.parametrize(("name", "order"), [("convex_clustering", 2), ("convex_clustering_l1", 1)])
@pytest.mark.parametrize(
    ("file", "rows"), [("presidential_speech", slice(None)), ("authors", slice(0, None, 14))]
)
def test_paths_agree_with_cvxpy_on_real_data(shared, name, order, file, rows):
    x = standardised(shared / f"{file}.csv")[rows, :6]
    path = cse.load(name).path(x)
    assert path.n_clusters[0] == len(x) and path.n_clusters[-1] == 1
    for fit in path[2::6]:
        assert_agrees(fit, *conic(x, fit.params["w"], fit.params["gamma"], order))


def test_authors_have_25_clusters(shared, clustering):
    x = standardised(shared / "authors.csv")
    fit = clustering.fit(x, w=cse.neighbours(x, connect=False), gamma=3)
    assert fit.labels.max() + 1 == len(np.unique(fit.theta, axis=0)) == 25


def test_max_norm_agrees_with_cvxpy():
    x = points(4, 20, 3)
    path = program(order=", inf").path(x)
    assert path.over == "pull" and path.n_clusters[0] == 20 and path.n_clusters[-1] == 1
    for fit in path[5::10]:
        assert_agrees(fit, *conic(x, fit.params["near"], fit.params["pull"], "inf"))


def test_poisson_fidelity_agrees_with_cvxpy():
    x = 1.0 + np.random.default_rng(0).poisson(np.repeat([[3, 20], [15, 4]], 8, axis=0))
    path = program("sum(exp(theta[i,j]))").path(x, tol=1e-8)
    assert path.n_clusters[0] == len(np.unique(x, axis=0))
    assert np.allclose(path[-1].theta, np.log(x.mean(axis=0)), atol=1e-4)
    assert path.cut(2).labels.tolist() == [0] * 8 + [1] * 8
    for fit in path[5::10]:
        assert_agrees(fit, *conic(x, fit.params["near"], fit.params["pull"], 2, lambda u: cp.sum(cp.exp(u))))


def test_rows_are_equal_exactly_inside_clusters(clustering):
    for fit in clustering.path(points(5, 60)):
        assert np.array_equal(squareform(pdist(fit.theta)) == 0, together(fit.labels))


@pytest.mark.parametrize("order", [2, 1])
@pytest.mark.parametrize("seed", range(3))
def test_small_epsilon_recovers_any_tree(order, seed):
    path = program(order=f", {order}").path(points(seed, 24), near=cse.affinities.from_tree(TREE, 1e-3))
    for folders in TREE:
        assert np.array_equal(path.cut(folders.max() + 1).labels, folders)
        found = hierarchy.fcluster(path.linkage, folders.max() + 1, "maxclust")
        assert np.array_equal(together(found), together(folders))


@pytest.mark.parametrize(("gamma", "level"), [(3, 0), (100, 1), (4000, 2)])
def test_fusion_rule_passes_both_dual_checks(clustering, gamma, level):
    x, w = points(0, 24), cse.affinities.from_tree(TREE, 0.01)
    reduction = clustering.reduce(x, w=w, gamma=gamma)
    assert reduction.kind == "fusion" and np.array_equal(together(reduction.labels), together(TREE[level]))
    average = together(TREE[level]) / together(TREE[level]).sum(axis=1)
    assert np.allclose(reduction.x, average @ x)
    heads, tails = np.triu_indices(24, 1)
    gather, radii = np.eye(24)[:, heads] - np.eye(24)[:, tails], gamma * w[heads, tails]

    def gauge(z):
        """At most 1 for the members of C."""
        shares = cp.Variable((len(radii), 2))
        flows = (gather * radii / gamma) @ shares == z / gamma
        return cp.Problem(cp.Minimize(cp.max(cp.norm(shares, axis=1))), [flows]).solve(cp.CLARABEL)

    for seed in range(2):
        direction = gather.T @ points(seed + 1, 24)
        z = gather @ (direction * (radii / np.linalg.norm(direction, axis=1))[:, None])
        assert gauge(x - average @ (x - z)) <= 1 + 1e-5
        assert gauge(average @ z) <= 1 + 1e-5
    fits = [clustering.fit(y, w=w, gamma=gamma, tol=1e-12, reduce=False) for y in (x, reduction.x)]
    assert np.allclose(fits[0].theta, fits[1].theta, atol=1e-5)


@pytest.mark.parametrize("gamma", [0.05, 0.3, 1.5])
def test_solution_is_1_lipschitz_in_the_data(clustering, gamma):
    x, w = points(0), cse.neighbours(points(0), 5)
    fit = clustering.fit(x, w=w, gamma=gamma, tol=1e-10)
    for seed, size in enumerate([1e-3, 1e-2, 0.1, 1], 1):
        moved = clustering.fit(x + size * points(seed), w=w, gamma=gamma, tol=1e-10)
        assert np.linalg.norm(moved.theta - fit.theta) <= size * np.linalg.norm(points(seed))


@pytest.mark.parametrize("seed", range(6))
def test_l1_with_unit_weights_is_a_tree(seed):
    path = cse.load("convex_clustering_l1").path(points(seed, 25, 1 + seed % 3), w=cse.affinities.unit(25))
    assert path.is_tree and path.n_clusters[0] == 25 and path.n_clusters[-1] == 1
    for value, labels in zip(path.values, path.labels):
        assert np.array_equal(together(hierarchy.fcluster(path.linkage, value, "distance")), together(labels))


def test_a_euclidean_path_can_split(clustering):
    x, w = SPLITTING
    path = clustering.path(pd.DataFrame(x, list("abcd")), w=w, gamma=[0.5, 0.1, 5, 0.39])
    (split,) = path.splits
    assert not path.is_tree and (split.fused_at, split.split_at, split.parts) == (0.39, 0.5, (("b",), ("c",)))
    fused, apart = (np.linalg.norm(np.subtract(*conic(x, w, gamma)[1][1:3])) for gamma in (0.39, 0.5))
    assert fused < 1e-6 and apart > 0.1
    assert path.linkage[:, 2].tolist() == [5, 5, 5]


def test_results_ignore_row_order_and_fuse_duplicates(clustering):
    x = np.vstack([points(0, 30), points(0, 30)[:8], points(1, 12) + 8])
    order = np.random.default_rng(0).permutation(len(x))
    path = clustering.path(x, w=cse.neighbours(x, 4), gamma=np.geomspace(0.01, 20, 12), tol=1e-10)
    shuffled = clustering.path(x[order], w=cse.neighbours(x[order], 4), gamma=path.values, tol=1e-10)
    for fit, other in zip(path, shuffled):
        assert np.array_equal(together(fit.labels[order]), together(other.labels))
        assert np.array_equal(fit.theta[:8], fit.theta[30:38])
        assert np.allclose(fit.theta[order], other.theta, atol=1e-4)
    heights, others = (squareform(hierarchy.cophenet(each.linkage)) for each in (path, shuffled))
    assert np.array_equal(heights[order][:, order], others)


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_the_automatic_range_follows_the_units(clustering, factor):
    path, scaled = clustering.path(points(0)), clustering.path(factor * points(0))
    assert np.allclose(scaled.values / factor, path.values) and len(path) == 50
    assert (
        scaled.n_clusters[0] == 30 > scaled.n_clusters[8]
        and scaled.n_clusters[-8] > scaled.n_clusters[-1] == 1
    )


def test_the_automatic_range_suits_a_level_that_is_not_linear():
    counts = program(level="3 * pull^2").path(points(0)).n_clusters
    assert counts[0] == 30 and counts[-1] == 1 and len(set(counts)) > 10


def test_disconnected_graphs_and_faint_bridges(clustering):
    x = points(0, 30) + np.repeat([[0, 0], [50, 0], [0, 900]], 10, axis=0)
    path = clustering.path(x, w=cse.neighbours(x, 4, connect=False))
    assert path.n_clusters[0] == 30 and path[-1].labels.tolist() == (np.arange(30) // 10).tolist()
    assert hierarchy.is_valid_linkage(path.linkage) and hierarchy.is_monotonic(path.linkage)
    assert path.linkage[-2:, 2].tolist() == [2 * path.values[-1]] * 2
    with pytest.raises(cse.InputError, match=r"never occurs.*3 groups"):
        path.cut(2)
    joined = clustering.path(x, w=cse.neighbours(x, 4))
    assert joined.n_clusters[-1] == 1 and len(set(joined.n_clusters)) > 10


@pytest.mark.parametrize("x", [np.ones((1, 2)), np.ones((5, 2))])
def test_nothing_to_merge(clustering, x):
    path = clustering.path(x)
    assert path.is_tree and set(path.n_clusters) == {1} and path.linkage.shape == (len(x) - 1, 4)


def test_linkage_keeps_the_merges_that_last():
    partitions = np.array([[0, 0, 1, 2, 3], [0, 1, 2, 2, 2], [0, 1, 1, 1, 1]])
    merges = linkage([1.0, 2.0, 3.0], partitions)
    assert merges.tolist() == [[2, 3, 2, 2], [4, 5, 2, 3], [1, 6, 3, 4], [0, 7, 6, 5]]


@pytest.mark.parametrize("values", [[0, 10], [0.4], [1e-6], [1e4]])
def test_cut_looks_between_and_beyond_the_path(clustering, values):
    path = clustering.path([[0.0], [1], [3], [9]], w=1, gamma=values)
    # The merges are at gamma = 1/2, 5/6 and 23/12.
    for count, (low, high) in {
        4: (0, 1 / 2),
        3: (1 / 2, 5 / 6),
        2: (5 / 6, 23 / 12),
        1: (23 / 12, np.inf),
    }.items():
        fit = path.cut(n_clusters=count)
        assert fit.labels.max() + 1 == count and low - 1e-3 <= fit.params["gamma"] <= high + 1e-3


def test_cut_says_when_a_count_never_occurs(clustering):
    path = pickle.loads(pickle.dumps(clustering.path([[0.0], [1], [10], [11]], w=1)))
    with pytest.raises(cse.InputError, match="cannot make 5"):
        path.cut(5)
    with pytest.raises(cse.InputError, match="at most 2 clusters"):
        clustering.path([[0.0], [0], [1]]).cut(3)
    with pytest.raises(cse.InputError, match=r"never occurs: at gamma=0\.(5|49)\d* it jumps from 4 to 2"):
        path.cut(3)


def test_command_line(shared, tmp_path):
    pytest.importorskip("matplotlib")
    common = ["convex_clustering", "--data", str(shared / "presidential_speech.csv"), "--json", "--out"]
    arguments = ["path", *common, str(tmp_path), "--clusters", "4", "--plot", str(tmp_path / "tree.png")]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    summary = json.loads(result.stdout)
    assert result.exit_code == 0 and summary["is_tree"] and ["Warren G. Harding"] in summary["cut"]["members"]
    labels = pd.read_csv(tmp_path / "labels.csv", index_col="name").cluster
    assert labels["Barack Obama"] == labels["Jimmy Carter"] != labels["George Washington"]
    assert hierarchy.is_valid_linkage(pd.read_csv(tmp_path / "linkage.csv").to_numpy(float))
    assert (tmp_path / "tree.png").stat().st_size > 10_000
    arguments = ["fit", *common, str(tmp_path / "one"), "--set", f"gamma={summary['cut']['value']}"]
    assert CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code == 0
    assert pd.read_csv(tmp_path / "one" / "labels.csv", index_col="name").cluster.equals(labels)


@pytest.mark.parametrize("width", [1, 2, 5])
def test_pictures(clustering, width):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    names = [f"$row_{k}" for k in range(12)]
    path = clustering.path(pd.DataFrame(points(0, 12, width), names), w=1)
    tree, paths = (
        path.dendrogram(figure.add_subplot(121)),
        path.plot(figure.add_subplot(122), path[40].labels),
    )
    assert [tick.get_text() for tick in tree.get_xticklabels()] == [
        names[row] for row in hierarchy.leaves_list(path.linkage)
    ]
    assert len(paths.collections[1].get_offsets()) == 12
    figure.draw_without_rendering()


def test_trees_example(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "trees.py"))["main"](tmp_path)
    output = capsys.readouterr().out
    assert all(line in output for line in ("0.5: 0 of 2", "0.01: 2 of 2", "Gaussian: 2 of 2"))
    assert "unit: 2" not in output and len(list(tmp_path.glob("*.png"))) == 2


def test_large_clusters_are_certified_from_a_cold_start():
    x = np.random.default_rng(0).normal(size=(3000, 2))
    x[:500] += 20
    assert cse.load("convex_clustering").fit(x, gamma=6.44, max_iter=8000).status == "optimal"


def test_the_reference_reports_clusters_too():
    x, clustering = np.random.default_rng(1).normal(size=(15, 2)), cse.load("convex_clustering")
    labels = clustering.fit(x, gamma=0.25, backend="cvxpy").labels
    assert 0 < labels.max() < 14
    assert np.array_equal(labels, clustering.fit(x, gamma=0.25).labels)


def test_components_are_solved_apart():
    x = np.vstack([np.random.default_rng(k).normal(size=(300, 2)) + 50 * k for k in range(3)])
    graph, clustering = cse.neighbours(x, connect=False), cse.load("convex_clustering")
    alone = [
        clustering.fit(x[k : k + 300], w=graph[k : k + 300, k : k + 300], gamma=1) for k in (0, 300, 600)
    ]
    fit = clustering.fit(x, w=graph, gamma=1)
    assert abs(fit.objective - sum(each.objective for each in alone)) <= fit.gap + sum(f.gap for f in alone)


def test_path_limits_count_rows_and_no_edges(clustering):
    x = np.random.default_rng(0).normal(size=(20, 2))
    assert clustering.path(x, gamma=[0.1, 1], max_block=20).stop_reason is None
    with pytest.raises(cse.LimitError, match="a block has 20 "):
        clustering.path(x, gamma=[0.1, 1], max_block=19)
    with pytest.raises(cse.InputError, match="no edges"):
        clustering.path(x, max_edges=5)
