"""Pickles and emitted modules outlive the version that wrote them. `stored` holds some of release 0.1.0."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cse

STORED = Path(__file__).parent / "stored"
# The import lines of the module that the release emitted for each library program.
IMPORTS = (STORED / "imports.txt").read_text().split("\n\n")
SAMPLES = np.random.default_rng(0).normal(size=(60, 4)) @ np.triu(np.ones((4, 4)))


def opened(name):
    return pickle.loads((STORED / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", ["library", "importing"])
def test_an_old_estimator_opens(name):
    assert opened(name).fit([3.0, 0.5], lam=1).theta.tolist() == [2, 0]


def test_an_old_unfitted_model_opens():
    expected = cse.load("graphical_lasso").fit(data=SAMPLES, lam=0.1).precision
    np.testing.assert_allclose(opened("unfitted_model").fit(SAMPLES).precision_, expected, atol=1e-6)


@pytest.mark.parametrize("name", ["fit", "path", "fitted_model"])
def test_an_old_result_says_what_to_do(name):
    with pytest.raises(cse.VersionError, match=r"another version of cse.* again"):
        opened(name)


@pytest.mark.parametrize("lines", IMPORTS, ids=lambda lines: lines.split()[1])
def test_an_old_module_says_what_to_do(lines):
    with pytest.raises(cse.VersionError, match="emit again"):
        exec(lines, {})


@pytest.fixture(scope="module")
def results():
    glasso = cse.load("graphical_lasso")
    chosen = glasso.select(data=SAMPLES)
    return chosen, glasso.path(data=SAMPLES, steps=3), glasso.bootstrap(data=SAMPLES, lam=0.2, resamples=5)


def test_results_of_any_other_version_are_refused(results, monkeypatch):
    glasso = cse.load("graphical_lasso")
    results = *results, results[0].selection, glasso.tree(data=SAMPLES), glasso.reduce(data=SAMPLES, lam=0.2)
    with monkeypatch.context() as earlier:
        earlier.setattr("cse.store.runtime_digest", lambda: "another")
        pickles = [pickle.dumps(result).replace(b"cse.request", b"cse.unknown") for result in results]
    for stored in pickles:
        with pytest.raises(cse.VersionError, match="pickled by another version"):
            pickle.loads(stored)


def test_results_open_in_a_fresh_process(results):
    shown = "fit.edges(), fit.selection.frame(), path.frame(), path.at(0.3).edges(), drawn.edges()"
    code = f"import pickle, sys; fit, path, drawn = pickle.load(sys.stdin.buffer); print({shown})"
    run = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(results), capture_output=True)
    expected = eval(shown, dict(zip(("fit", "path", "drawn"), results)))
    assert run.stdout.decode().split() == " ".join(map(str, expected)).split(), run.stderr
