import pickle
import warnings

import numpy as np
import pytest
from click.testing import CliRunner

import cse
from cse.cli import main
from cse.dsl.sources import library_path
from cse.dsl.words import FIT_ATTRIBUTES
from cse.results.arrays import NetworkFit

SAMPLES = np.random.default_rng(0).normal(size=(60, 4)) @ np.triu(np.ones((4, 4)))


@pytest.mark.parametrize(
    ("name", "arguments", "member", "file"),
    [
        ("lasso", {"x": SAMPLES[0], "lam": 0.1}, "plot", "theta.csv"),
        ("graphical_lasso", {"data": SAMPLES, "lam": 0.1}, "graphml", "edges.csv"),
        ("sparse_pca", {"data": SAMPLES, "lam": 0.1, "k": 1}, "loadings", "loadings.csv"),
        ("sparse_svd", {"x": SAMPLES[:6], "lam": 0.01, "k": 1}, "biclusters", "left_vectors.csv"),
        ("ising", {"data": SAMPLES > 0, "lam": 0.1}, "fields", "fields.csv"),
        ("convex_clustering", {"x": SAMPLES[:12], "gamma": 1.0}, "cluster_centers", "labels.csv"),
    ],
)
def test_members_belong_to_the_class(name, arguments, member, file):
    fit = cse.load(name).fit(**arguments)
    assert isinstance(fit, cse.Fit) and member in dir(type(fit)) and file in fit.files()
    assert callable(value := getattr(fit, member)) or len(value) > 0


def test_outputs_win_over_every_member(tmp_path):
    names = {name for name in dir(NetworkFit) if name[0] != "_"} - {*FIT_ATTRIBUTES, "theta", "z"}
    outputs = "".join(f"output {name} = 2 * theta\n" for name in sorted(names))
    text = library_path("graphical_lasso").read_text().rstrip().removesuffix("}") + outputs + "}"
    estimator = cse.compile(text)
    fit = estimator.fit(data=SAMPLES, lam=0.1)
    for each in (fit, pickle.loads(pickle.dumps(fit)), estimator.path(data=SAMPLES, lam=[0.1])[0]):
        assert isinstance(each, NetworkFit) and "optimal" in repr(each) and len(each.edges())
        assert all(np.array_equal(getattr(each, name), 2 * each.theta) for name in names)
    (tmp_path / "own.cse").write_text(text)
    np.savetxt(tmp_path / "data.csv", SAMPLES, delimiter=",", header="a,b,c,d", comments="")
    for command in (["fit", "--set=lam=0.1"], ["select"], ["bootstrap", "--set=lam=0.1", "--resamples=3"]):
        out = tmp_path / command[0]
        run = CliRunner().invoke(
            main, [*command, f"{tmp_path}/own.cse", f"--data={tmp_path}/data.csv", f"--out={out}"]
        )
        assert run.exit_code == 0 and (out / "summary.csv").exists(), run.output


def test_k_is_the_total_over_the_cap():
    text = library_path("sparse_pca").read_text()
    text = text.replace("eig(theta) <= 1", "eig(theta) <= 0.1").replace("== k", "== 0.1 * k")
    x = np.corrcoef(np.random.default_rng(1).normal(size=(30, 20)), rowvar=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit = cse.compile(text).fit(x, lam=0.15, k=3)
    assert fit.rank > 3 and "exceeds k = 3" in fit.notes[-1]


def test_fields_of_a_rescaled_ising_term():
    text, spins = library_path("ising").read_text(), SAMPLES > 0
    plain = cse.load("ising").fit(data=spins, lam=0.1)
    scaled = cse.compile(text.replace("ising(theta", "0.5 * ising(2 * theta")).fit(data=spins, lam=0.1)
    np.testing.assert_allclose(scaled.fields, plain.fields, atol=1e-3)


def test_a_clustering_is_summarised_by_its_clusters_and_is_no_network():
    fit = cse.load("convex_clustering").fit([[0, 0], [0, 0.1], [5, 5]], gamma=0.2, w=1 - np.eye(3))
    assert fit.summary()["clusters"] == 2 and {"blocks", "singletons"}.isdisjoint(fit.summary())
    assert set(fit.files()) == {"centroids.csv", "labels.csv"}
