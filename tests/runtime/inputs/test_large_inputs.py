"""Sparse and memory-mapped inputs, and outputs that never go dense."""

import pickle
import re
import tracemalloc
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from click.testing import CliRunner
from scipy.cluster.hierarchy import cophenet

import cse
from cse import fit as fit_module
from cse.cli import main
from cse.data import files
from cse.errors import InputError, LimitError
from cse.runtime.core import memory
from cse.runtime.inputs import routes
from cse.runtime.inputs.layers import Layers
from cse.runtime.inputs.sparsity import Sparse
from cse.runtime.inputs.stored import Dense, Strided
from cse.samples import read_samples

OWN = """
estimator own {
  input x : symmetric(p)
  param lam >= 0
  param extra : symmetric(p) >= 0
  param target : symmetric(p)
  param v : vector(p) > 0
  param u : vector(p) > 0
  generator sum_squares(theta) / 2 + sum(extra[i,j] * theta[i,j]^2)
  symmetry switching
  support abs(z[i,j]) <= lam + extra[i,j]
  output scaled = tanh(theta) * outer(u, sqrt(v)) * (1 + extra) - offdiagonal(theta)^2
  output inverse = inv(theta) * (2 + target)
  output residual = x - theta - target
  output total = sum(extra * theta)
}
"""
CASES = [
    ("graphical_lasso", (), {"lam": 0.1}),
    ("mtp2", (), {"lam": 0.1}),
    ("sparse_covariance", (), {"eps": 0.7, "lam": 0.1}),
    ("sparse_pca", (), {"lam": 0.2, "k": 1}),
    ("sparse_svd", (), {"lam": 0.2, "k": 1}),
    ("joint_graphical_lasso", (2,), {"lam": 0.1, "lam2": 0.05, "class_weights": [1.0, 2.0]}),
    ("fused_graphical_lasso", (2,), {"lam": 0.1, "lam2": 0.05}),
]


@pytest.fixture
def nothing_is_small(monkeypatch):
    monkeypatch.setattr(routes, "COPIED_ENTRIES", 0)
    monkeypatch.setattr(routes, "CONVERTED_ENTRIES", 0)
    monkeypatch.setattr(files, "READ_BYTES", 0)


def chains(size, length, seed=0):
    """Shuffled paths of strong entries, joined by weak ones. Every entry is exact in single precision."""
    random = np.random.default_rng(seed)
    values = random.uniform(0.15, 0.4, size - 1) * random.choice([-1, 1], size - 1)
    values[length - 1 :: length] = 0.03
    values = values.astype(np.float32).astype(float)
    order = random.permutation(size)
    return scipy.sparse.diags_array([values, np.ones(size), values], offsets=[-1, 0, 1]).tocsr()[order][
        :, order
    ]


def mapped(folder, array):
    np.save(path := folder / f"{len(list(folder.iterdir()))}.npy", array)
    return np.load(path, mmap_mode="r")


@contextmanager
def traced():
    seen = SimpleNamespace()
    tracemalloc.start()
    try:
        yield seen
        seen.peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def assert_same(fit, expected):
    assert fit.status == expected.status == "optimal"
    np.testing.assert_array_equal(fit.labels, expected.labels)
    np.testing.assert_allclose(fit.reduction.x, expected.reduction.x, atol=1e-14)
    for name in ("theta", "z", "objective", *fit.outputs):
        np.testing.assert_allclose(getattr(fit, name), getattr(expected, name), atol=1e-10)


@pytest.mark.parametrize("name, classes, params", CASES)
def test_every_form_of_x_gives_the_dense_fit(name, classes, params, nothing_is_small, tmp_path):
    x = np.array([chains(24, 6).toarray(), chains(24, 4).toarray()]) if classes else chains(24, 6).toarray()
    x = np.ascontiguousarray(x[:, :20] if name == "sparse_svd" else x)
    estimator = cse.load(name)
    expected = estimator.fit(x, **params)
    forms = [list(map(scipy.sparse.coo_array, x)) if classes else scipy.sparse.csc_matrix(x)]
    forms += [mapped(tmp_path, np.array(x, dtype, order=order)) for dtype in "fd" for order in "CF"]
    forms += [x.astype(np.float32), *([[scipy.sparse.csr_array(x[0]), x[1]]] if classes else [])]
    for form in forms:
        fit = estimator.fit(form, **params)
        assert_same(pickle.loads(pickle.dumps(fit)), expected)
        assert_same(fit, expected)


def test_a_rectangular_x_is_read_where_it_lies(nothing_is_small, tmp_path):
    estimator = cse.compile(
        """estimator parts {
          input x : matrix(n, d)
          param lam >= 0
          generator sum_squares(theta) / 2
          symmetry signs
          support abs(z[i,j]) <= lam
          output doubled = 2 * theta
        }"""
    )
    x = chains(24, 6)[:, :20]
    expected = np.sign(x.toarray()) * np.maximum(abs(x.toarray()) - 0.2, 0)
    for form in (x, mapped(tmp_path, x.toarray(order="F").astype(np.float32))):
        fit = estimator.fit(form, lam=0.2)
        assert isinstance(fit.reduction.source, Sparse | Strided)
        np.testing.assert_allclose(fit.doubled, 2 * expected, atol=1e-14)
        np.testing.assert_allclose(fit.z, x.toarray() - expected, atol=1e-14)


def test_the_route_follows_the_form(nothing_is_small, tmp_path):
    x = chains(12, 4)
    forms = [
        (x, Sparse),
        (mapped(tmp_path, x.toarray(order="F")), Dense),
        (mapped(tmp_path, x.toarray().astype(np.float32)), Strided),
    ]
    for form, kind in forms:
        source = cse.load("graphical_lasso").reduce(form, lam=0.1).source
        assert type(source) is kind and (kind is Sparse or np.shares_memory(source.array, form))


@pytest.mark.parametrize("form", ["coo", "csr", "csc", "lil", "dok", "bsr", "dia"])
def test_sparse_formats(form, nothing_is_small):
    x, estimator = chains(20, 5), cse.load("graphical_lasso")
    assert_same(estimator.fit(x.asformat(form), lam=0.1), estimator.fit(x.toarray(), lam=0.1))


def test_duplicates_are_summed_and_the_matrix_is_left_alone(nothing_is_small):
    data, indices = [0.2, 1.0, 0.2, 0.0, 1.0, 0.4, 1.0], [1, 0, 1, 2, 1, 0, 2]
    x, estimator = scipy.sparse.csr_array((data, indices, [0, 4, 6, 7])), cse.load("graphical_lasso")
    fit = estimator.fit(x, lam=0.3)
    assert x.data.tolist() == data and x.indices.tolist() == indices
    assert fit.theta[0, 1] != 0
    assert_same(fit, estimator.fit(x.toarray(), lam=0.3))


def test_linked_pairs():
    first, second = chains(30, 5), chains(30, 5, seed=1)
    stack = Layers([Sparse(first), Sparse(second)], np.array([1.0, 0.5]))
    for x in (Sparse(first), stack):
        layers = x.dense().reshape(-1, 30, 30)
        expected = np.nonzero(np.triu(((layers < -0.1) | (layers > 0.18)).any(axis=0), 1))
        assert set(zip(*x.linked_pairs(-0.1, 0.18))) == set(zip(*expected))
        assert x.linked_pairs(0.1, 0.2) is None


def test_paths_and_trees(nothing_is_small, tmp_path):
    x, estimator = chains(20, 5), cse.load("graphical_lasso")
    expected = estimator.path(x.toarray(), lam=[0.3, 0.2, 0.1, 0.01])
    for form in (x, mapped(tmp_path, x.toarray(order="F").astype(np.float32))):
        for fit, other in zip(estimator.path(form, lam=[0.3, 0.2, 0.1, 0.01]), expected, strict=True):
            np.testing.assert_allclose(fit.theta, other.theta, atol=1e-6)
        # Merges at one height may come in any order.
        heights, dense_heights = (cophenet(estimator.tree(each).linkage) for each in (form, x.toarray()))
        np.testing.assert_allclose(heights, dense_heights)


def message(name, x, **params):
    with pytest.raises(InputError) as caught:
        cse.load(name).fit(x, **params)
    return str(caught.value)


@pytest.mark.parametrize("entry", [np.nan, -np.inf, 0.5, "shape"])
def test_bad_input_gets_the_dense_message(entry, nothing_is_small, tmp_path):
    good = chains(12, 4).toarray()
    x = good[:, :10].copy() if entry == "shape" else good.copy()
    x[7, 2] = 0 if entry == "shape" else entry
    forms = [scipy.sparse.coo_array(x), mapped(tmp_path, np.array(x, np.float32, order="F"))]
    for form in forms:
        assert message("graphical_lasso", form, lam=0.1) == message("graphical_lasso", x, lam=0.1)
        assert message("joint_graphical_lasso", [scipy.sparse.csr_array(good), form], lam=0.1, lam2=0.1) == (
            message("joint_graphical_lasso", [good, x], lam=0.1, lam2=0.1)
        )


def test_rounding_in_single_precision_is_averaged(nothing_is_small, tmp_path):
    x = chains(20, 5).toarray().astype(np.float32)
    x[np.triu_indices(20, 1)] *= np.float32(1 + 3e-7)
    estimator = cse.load("graphical_lasso")
    expected = estimator.fit((x.astype(float) + x.T) / 2, lam=0.1)
    for form in (scipy.sparse.csr_array(x), mapped(tmp_path, x), np.asfortranarray(x)):
        assert_same(estimator.fit(form, lam=0.1), expected)


def test_a_change_to_an_array_read_in_place_is_noticed(nothing_is_small):
    x = chains(20, 5).toarray().astype(np.float32)
    fit = cse.load("graphical_lasso").fit(x, lam=0.1)
    x[0, 0] = 2
    with pytest.raises(InputError, match="has changed"):
        _ = fit.z


@pytest.mark.filterwarnings("ignore:the solution has rank")
@pytest.mark.parametrize("backend", ["native", "cvxpy"])
@pytest.mark.parametrize("name, classes, params", [CASES[0], CASES[4], CASES[5]])
def test_sparse_weights_are_zero_where_absent(name, classes, params, backend, nothing_is_small):
    x = chains(12, 4)
    weights = 6 * abs(x)
    weights.data[np.isclose(weights.data, 0.18)] = np.inf if backend == "native" else 50
    x, estimator = [x, x] if classes else x, cse.load(name)
    fit = estimator.fit(x, weights=weights, backend=backend, **params)
    expected = estimator.fit(x, weights=weights.toarray(), backend=backend, **params)
    assert scipy.sparse.issparse(fit.params["weights"]) and "weights" not in fit.summary()["params"]
    np.testing.assert_allclose(fit.theta, expected.theta, atol=1e-7)


@pytest.mark.parametrize("entry, mirrored", [(np.nan, True), (-1.0, True), (3.0, False), (np.inf, False)])
def test_bad_sparse_weights_get_the_dense_message(entry, mirrored, nothing_is_small):
    x = pd.DataFrame(chains(12, 4).toarray(), *[list("abcdefghijkl")] * 2)
    weights = abs(x.to_numpy())
    weights[7, 2], weights[2, 7] = entry, entry * mirrored if mirrored else 1
    assert message("graphical_lasso", x, lam=0.1, weights=scipy.sparse.coo_array(weights)) == message(
        "graphical_lasso", x, lam=0.1, weights=weights
    )


def test_absent_entries_must_meet_the_bounds(nothing_is_small):
    x, sd = [np.eye(3)] * 2, np.array([[1.0, 2, 3], [4, 0, -1]])
    params = {"lam": 0.1, "lam2": 0.1}
    assert "sd[1, 1] is 0" in message("joint_graphical_lasso", x, sd=scipy.sparse.csr_array(sd), **params)
    sd = abs(sd) + 1
    fit = cse.load("joint_graphical_lasso").fit(x, sd=scipy.sparse.csr_array(sd), **params)
    np.testing.assert_allclose(fit.covariance @ fit.precision, x, atol=1e-12)
    np.testing.assert_allclose(np.diagonal(fit.covariance, axis1=1, axis2=2), sd**2)


def test_a_users_program_with_sparse_parameters(nothing_is_small):
    x, extra, target = chains(20, 5), abs(chains(20, 5)) / 10, chains(20, 3, seed=2)
    u, v = np.random.default_rng(0).uniform(1, 2, (2, 20))
    fit = cse.compile(OWN).fit(x, lam=0.1, extra=extra, target=target, u=u, v=v)
    x, extra, target = x.toarray(), extra.toarray(), target.toarray()
    theta = np.sign(x) * np.maximum(abs(x) - 0.1 - extra, 0) / (1 + 2 * extra)
    expected = {
        "theta": theta,
        "scaled": np.tanh(theta) * np.outer(u, v**0.5) * (1 + extra) - (theta - np.diag(np.diag(theta))) ** 2,
        "inverse": np.linalg.inv(theta) * (2 + target),
        "residual": x - theta - target,
        "total": np.sum(extra * theta),
    }
    for name, value in expected.items():
        np.testing.assert_allclose(getattr(fit, name), value, atol=1e-7)
        np.testing.assert_allclose(fit.sparse(name).toarray(), value, atol=1e-7)


def test_a_huge_sparse_x_costs_its_nonzeros():
    estimator, x = cse.load("graphical_lasso"), chains(200_000, 5)
    estimator.fit(chains(600, 5), lam=0.1)
    with traced() as seen:
        fit = estimator.fit(x, lam=0.1)
        precision, summary = fit.sparse("precision"), fit.summary()
    assert fit.status == "optimal" and summary["blocks"] == [5] * 40_000
    assert seen.peak < 200e6
    block = np.flatnonzero(fit.labels == 777)
    alone = estimator.fit(x[block][:, block].toarray(), lam=0.1)
    np.testing.assert_allclose(precision[block][:, block].toarray(), alone.precision, atol=1e-4)
    for read in (lambda: fit.theta, lambda: fit.z, lambda: fit.reduction.x, lambda: fit.covariance):
        with pytest.raises(LimitError, match=r"needs about 298\.\d GiB"):
            read()


@pytest.mark.parametrize("dtype, order", [("d", "C"), ("d", "F"), ("f", "C"), ("f", "F")])
def test_a_mapped_x_is_not_copied(dtype, order, tmp_path):
    estimator, sparse = cse.load("graphical_lasso"), chains(2000, 5)
    x = mapped(tmp_path, sparse.toarray(order=order).astype(dtype))
    estimator.fit(x, lam=0.1)
    with traced() as seen:
        fit = estimator.fit(x, lam=0.1)
    assert seen.peak < 0.15 * 8 * x.size
    assert abs(fit.sparse() - estimator.fit(sparse, lam=0.1).sparse()).max() < 1e-12


def test_large_sparse_weights_stay_sparse():
    x, ones = chains(2000, 5), np.ones(2000)
    params = {"lam": 0.1, "extra": abs(x) / 10, "target": x, "u": ones, "v": ones}
    estimator = cse.compile(OWN)
    estimator.fit(x, **params)
    with traced() as seen:
        fit = estimator.fit(x, **params)
        assert fit.sparse("scaled").nnz == 2000 + 2 * 1600 and fit.sparse("inverse").nnz == 2000 * 5
    assert seen.peak < 0.25 * 8 * 2000**2


def test_outputs_of_one_giant_block_keep_its_pattern(monkeypatch):
    size, sd = 1500, np.linspace(1, 2, 1500)
    fit = cse.load("graphical_lasso").fit(chains(size, size), lam=0.1, sd=sd)
    with traced() as seen:
        precision, edges, summary = fit.sparse("precision"), fit.edges(), fit.summary()
    assert summary["blocks"] == [size] and len(edges) == size - 1
    assert seen.peak < 0.1 * 8 * size**2
    np.testing.assert_allclose(precision.toarray(), -fit.theta / np.outer(sd, sd))
    roots = np.sqrt(-np.diag(fit.theta))
    np.testing.assert_allclose(
        fit.partial_correlation, fit.theta / np.outer(roots, roots) + np.eye(size), atol=1e-12
    )
    monkeypatch.setattr(memory, "available", lambda: 1e6)
    with pytest.raises(LimitError, match=r"covariance is dense.* needs about 0\.2 GiB"):
        fit.sparse("covariance")


@pytest.mark.parametrize("file", ["x.npz", "x.npy"])
def test_command_line(file, nothing_is_small, monkeypatch, tmp_path):
    monkeypatch.setattr("cse.fit.DENSE_ENTRIES", 1000)
    monkeypatch.setattr(fit_module, "WRITTEN_ENTRIES", 1000)
    x = chains(60, 60)
    scipy.sparse.save_npz(tmp_path / "x.npz", x)
    np.save(tmp_path / "x.npy", x.toarray().astype(np.float32))
    read = files.read_array(tmp_path / file, 2)
    assert isinstance(read, np.memmap) or scipy.sparse.issparse(read)
    options = ["--input", str(tmp_path / file), "--set", "lam=0.1", "--out", str(tmp_path)]
    result = CliRunner().invoke(main, ["fit", "graphical_lasso", *options])
    assert result.exit_code == 0 and "covariance fills in" in result.output
    assert not list(tmp_path.glob("covariance*"))
    listed = pd.read_csv(tmp_path / "precision_nonzeros.csv")
    precision = scipy.sparse.coo_array((listed.value, (listed.source, listed.target))).toarray()
    np.testing.assert_allclose(precision, cse.load("graphical_lasso").fit(x.toarray(), lam=0.1).precision)


def test_a_sparse_file_with_indices_out_of_range_is_refused(tmp_path):
    np.savez(tmp_path / "x.npz", format=b"csr", shape=[2, 2], data=[1.0], indices=[99], indptr=[0, 1, 1])
    with pytest.raises(InputError, match="damaged"):
        files.read_array(tmp_path / "x.npz", 2)


@pytest.mark.parametrize("statistic", ["correlation", "spearman"])
def test_mapped_samples_are_copied_once(statistic, tmp_path):
    random = np.random.default_rng(0)
    data = mapped(tmp_path, random.standard_normal((800, 6000)))
    signature = cse.load("graphical_lasso").program.signature
    read_samples(signature, data[:, :5], statistic, "error", None)
    with traced() as seen:
        samples = read_samples(signature, data, statistic, "error", None, stream=True)
    assert seen.peak < 1.4 * data.nbytes
    vectors, chosen = samples.gram.factors[0].vectors, slice(None, None, 100)
    expected = pd.DataFrame(data[:, chosen]).corr("pearson" if statistic == "correlation" else statistic)
    np.testing.assert_allclose(vectors[chosen] @ vectors[chosen].T, expected, atol=1e-12)


BOUNDED = """estimator bounded {
  input x : symmetric(p)
  param lam >= 0
  generator sum_squares(theta) / 2 subject to 0.1 <= eig(theta) <= 2
  symmetry  switching
  support   abs(z[i,j]) <= lam for i != j, z[i,i] == 0
}"""


@pytest.mark.parametrize(
    "name, params",
    [
        ("sparse_covariance", {"eps": 0.01}),
        ("sparse_pca", {"k": 2}),
        ("joint_graphical_lasso", {"lam2": 0.01}),
        ("bounded", {}),
    ],
)
def test_a_refusal_comes_before_the_block_is_formed_and_its_advice_holds(name, params, monkeypatch, tmp_path):
    (tmp_path / "bounded.cse").write_text(BOUNDED)
    estimator, size = cse.load(tmp_path / "bounded.cse" if name == "bounded" else name), 3000
    links = np.random.default_rng(0).uniform(0.2, 0.45, size - 1)
    x = scipy.sparse.diags_array([links, np.ones(size), links], offsets=[-1, 0, 1])
    x = [x, x] if "lam2" in params else x
    monkeypatch.setattr(memory, "available", lambda: 5e7)
    with pytest.raises(LimitError, match="a problem with") as caught:
        estimator.fit(x, lam=0.1, **params)
    with traced() as seen, pytest.raises(LimitError):
        estimator.fit(x, lam=0.1, **params)
    assert seen.peak < 8 * size**2
    lam = float(re.search(r"With lam=(\S+) or more", str(caught.value))[1])
    fit = estimator.fit(x, lam=lam, tol=0.1, **params)
    assert 20 < np.bincount(fit.labels).max() < 600
