"""Inputs on which similar packages go wrong."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import cse
from cse.data.files import read_table
from cse.runtime.core import memory


@pytest.fixture(scope="module")
def glasso():
    return cse.load("graphical_lasso")


def samples(n, p, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(n, p))
    values[:, 1:] += 0.7 * values[:, :-1]
    return values


def correlation(n, p):
    return cse.statistic(samples(n, p))


def named(values):
    return pd.DataFrame(values, columns=[f"v{j}" for j in range(values.shape[1])])


def assert_certified(fit, x, lam):
    precision, off = -fit.theta, ~np.eye(len(x), dtype=bool)
    assert fit.status == "optimal" and np.array_equal(precision, precision.T)
    assert np.abs(fit.z).max() <= lam and not fit.z.diagonal().any()
    logdets = [2 * np.log(np.linalg.cholesky(m).diagonal()).sum() for m in (precision, x - fit.z)]
    objective = np.vdot(x, precision) + lam * np.abs(precision[off]).sum() - logdets[0]
    assert fit.objective == pytest.approx(objective, abs=1e-10 * len(x))
    assert -1e-10 * len(x) <= objective - logdets[1] - len(x) <= fit.gap + 1e-10 * len(x)


@pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")
@pytest.mark.parametrize(
    ("name", "columns", "lam"), [("colon", 100, 0.01), ("colon", 100, 0.001), ("usps", 256, 0.02)]
)
def test_ill_conditioned_real_data(glasso, shared, name, columns, lam):
    table = pd.DataFrame(read_table(shared / f"{name}.npz")).iloc[:, :columns]
    assert_certified(glasso.fit(data=table, lam=lam), np.asarray(cse.statistic(table)), lam)


@pytest.mark.parametrize("p", [15, 16, 17, 33, 48, 49])
def test_sizes_around_a_whole_vector_and_the_dense_sweep(glasso, p):
    x = correlation(30, p)
    path = glasso.path(x, lam=[0.3, 0.2, 0.02])
    for fit in (*path, glasso.fit(x, lam=0.02)):
        assert_certified(fit, x, fit.params["lam"])


def test_two_variables(glasso):
    np.testing.assert_allclose(glasso.fit([[5, 1.5], [1.5, 1]], lam=0.2).covariance, [[5, 1.3], [1.3, 1]])


def test_negative_variance_is_named(glasso):
    x = pd.DataFrame([[4, 1], [1, -2]], columns=["a", "b"])
    with pytest.raises(cse.NoSolutionError, match=r"1 \(b\) has variance -2"):
        glasso.fit(x, lam=0.2)


@pytest.mark.parametrize("p", [3, 30, 140])
def test_indefinite_input_gets_a_level_that_works(glasso, p):
    x = correlation(2 * p, p)
    x[:3, :3] = [[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]]
    with pytest.raises(cse.NoSolutionError, match=r"smallest eigenvalue -.*v[012]") as refusal:
        glasso.fit(named(x), lam=0.1)
    lam = float(str(refusal.value).split("lam=")[1].split()[0])
    assert_certified(glasso.fit(x, lam=lam), x, lam)
    assert_certified(glasso.fit(x, lam=0.41), x, 0.41)


def test_no_level_helps_unpenalised_pairs(glasso):
    weights = np.ones((30, 30))
    weights[:8, :8] = 0
    with pytest.raises(cse.NoSolutionError) as refusal:
        glasso.fit(correlation(5, 30), lam=0.2, weights=weights)
    involved = str(refusal.value).split("most involved are ")[1].rstrip(".").split(", ")
    assert set(involved) <= set("01234567")


def test_dominant_rows_are_named(glasso):
    values = samples(60, 200)
    values[[3, 17]] *= 40
    with pytest.warns(cse.DataWarning, match=r"row (3|17).*spearman"):
        glasso.fit(data=values, lam=0.99)


@pytest.mark.parametrize("p", [20, 140])
@pytest.mark.parametrize("c", [1e-100, 1e-10, 1e10, 1e100])
def test_scale_does_not_matter(glasso, p, c):
    x = correlation(p, p)
    plain, scaled = glasso.fit(x, lam=0.25), glasso.fit(c * x, lam=c * 0.25)
    assert np.array_equal(plain.theta != 0, scaled.theta != 0)
    np.testing.assert_allclose(scaled.precision * c, plain.precision, atol=1e-4)
    assert abs(plain.iterations - scaled.iterations) <= 1


def test_columns_in_different_units(glasso):
    values, units = samples(50, 12), np.logspace(-10, 10, 12)
    plain, scaled = glasso.fit(data=values, lam=0.2), glasso.fit(data=values * units, lam=0.2)
    np.testing.assert_allclose(scaled.precision * np.outer(units, units), plain.precision, atol=1e-8)


def test_far_more_variables_than_samples(glasso):
    x = correlation(30, 1000)
    fit = glasso.fit(x, lam=0.5)
    assert_certified(fit, x, 0.5)
    assert np.count_nonzero(fit.precision) < 0.02 * x.size
    assert np.array_equal(fit.covariance, fit.covariance.T)
    np.testing.assert_allclose(fit.precision @ fit.covariance, np.eye(1000), atol=1e-10)


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "finite"), (np.inf, "finite"), (-np.inf, "finite"), (0.9, "symmetric")]
)
def test_bad_entry_is_located(glasso, value, message):
    x = correlation(20, 4)
    x[1, 3] = value
    with pytest.raises(cse.InputError, match=message) as refusal:
        glasso.fit(named(x), lam=0.2)
    assert "x[1, 3] (v1, v3)" in str(refusal.value)


@pytest.mark.parametrize(("value", "message"), [(-1, ">= 0"), (2, "symmetric"), (np.nan, "a number")])
def test_bad_weight_is_located(glasso, value, message):
    weights = np.ones((4, 4))
    weights[0, 2], weights[2, 0] = value, min(value, 1)
    with pytest.raises(cse.InputError, match=message) as refusal:
        glasso.fit(named(correlation(20, 4)), lam=0.2, weights=weights)
    assert "weights[0, 2] (v0, v2)" in str(refusal.value)


@pytest.mark.parametrize("p", [5, 600])
def test_asymmetry_from_rounding_is_accepted(glasso, p):
    x = correlation(100, p)
    x[0, 1] = np.nextafter(x[0, 1], 1)
    assert_certified(glasso.fit(x, lam=0.4), x, 0.4)


def test_matrix_and_samples_are_not_confused(glasso):
    with pytest.raises(cse.InputError, match="as x"):
        glasso.fit(data=correlation(20, 4), lam=0.2)
    for table in (samples(20, 4), named(samples(20, 4)), named(samples(20, 4)).assign(site="north")):
        with pytest.raises(cse.InputError, match="data="):
            glasso.fit(table, lam=0.2)


def test_constant_column_is_named(glasso):
    with pytest.raises(cse.InputError, match="v2"):
        glasso.fit(data=named(samples(20, 4)).assign(v2=0.1), lam=0.2)
    with pytest.raises(cse.NoSolutionError, match="v2"):
        glasso.fit(data=named(samples(20, 4)).assign(v2=0.1), statistic="covariance", lam=0.2)


@pytest.mark.parametrize(("n", "p"), [(30, 6), (10, 40), (30, 140)])
def test_identical_columns(glasso, n, p):
    table = named(samples(n, p))
    table["v4"] = table["v1"]
    assert_certified(glasso.fit(data=table, lam=0.1), np.asarray(cse.statistic(table)), 0.1)
    with pytest.raises(cse.NoSolutionError) as refusal:
        cse.load("mtp2").fit(data=table)
    assert "(v1)" in str(refusal.value) and "(v4)" in str(refusal.value)


def test_two_valued_columns_point_to_ising(glasso):
    with pytest.warns(cse.DataWarning, match="ising"):
        assert glasso.fit(data=samples(40, 5) > 0, lam=0.2).status == "optimal"


def test_text_columns(glasso):
    table = named(samples(20, 3))
    assert glasso.fit(data=table.assign(id=[f"s{k}" for k in range(20)]), lam=0.2).names == ("v0", "v1", "v2")
    with pytest.raises(cse.InputError, match="site"):
        glasso.fit(data=table.assign(site=["north", "south"] * 10), lam=0.2)


@pytest.mark.parametrize(
    ("wrong", "right"), [("lamb", "lam"), ("maxiter", "max_iter"), ("bakend", "backend")]
)
def test_misspelt_argument(glasso, wrong, right):
    with pytest.raises(cse.InputError, match=f"Did you mean '{right}'"):
        glasso.fit(np.eye(2), **{wrong: 1})


def test_too_large_for_memory(glasso, monkeypatch):
    x = correlation(100, 400)
    monkeypatch.setattr(memory, "GIB", 1 << 20)
    monkeypatch.setattr(memory, "available", lambda: 1 << 20)
    with pytest.raises(cse.LimitError, match="needs about") as refusal:
        glasso.fit(x, lam=0.1)
    lam = float(str(refusal.value).split("lam=")[1].split()[0])
    fit = glasso.fit(x, lam=lam)
    monkeypatch.undo()
    assert_certified(fit, x, lam)


def test_smallest_cases(glasso):
    assert glasso.fit([[4]], lam=1).precision.tolist() == [[0.25]]
    assert glasso.fit([[3]], lam=1, diagonal=1).precision.tolist() == [[0.25]]
    np.testing.assert_allclose(glasso.fit(correlation(20, 5), lam=2).precision, np.eye(5), rtol=1e-14)
    with pytest.raises(cse.InputError, match="two rows"):
        glasso.fit(data=samples(1, 3), lam=0.2)
    row = samples(1, 3)
    assert_certified(glasso.fit(data=row, statistic="second_moment", lam=0.01), row.T @ row, 0.01)


@pytest.mark.parametrize("p", [6, 520])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
@pytest.mark.parametrize("order", "CF")
def test_array_kinds(glasso, p, dtype, order):
    x = np.round(1000 * correlation(200, p))
    given = np.array(x, dtype, order=order)
    given.flags.writeable = False
    np.testing.assert_allclose(glasso.fit(given, lam=500).theta, glasso.fit(x, lam=500).theta, rtol=1e-9)
    assert np.array_equal(given, x)


COLD = """
import json
from concurrent.futures import ThreadPoolExecutor
import cse

def fit(_):
    return cse.load("lasso").fit([1.5], lam=0.2).theta[0]

print(json.dumps(list(ThreadPoolExecutor(3).map(fit, range(3)))))
"""


def test_threads_and_processes_share_a_cold_cache(tmp_path):
    environment = {**os.environ, "CSE_CACHE_DIR": str(tmp_path)}
    for count in (2, 1):
        runs = [
            subprocess.Popen([sys.executable, "-c", COLD], env=environment, stdout=subprocess.PIPE)
            for _ in range(count)
        ]
        for output in [run.communicate()[0] for run in runs]:
            assert json.loads(output) == pytest.approx([1.3] * 3)
