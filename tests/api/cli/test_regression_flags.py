import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy.special import expit

import cse
from cse.cli import main

rng = np.random.default_rng(0)
X, OFFSET, WEIGHTS = rng.normal(size=(60, 3)) * [1, 10, 1], rng.normal(size=60), rng.integers(1, 4, 60)
EVENTS = rng.random(60) < expit(2 * X[:, 0] + OFFSET)
TABLE = pd.DataFrame(X, pd.Index([f"s{i}" for i in range(60)], name="id"), list("abc"))
BY_COLUMN = "logistic_regression --data table.csv --response y --offset o --sample-weight w"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.assign(y=np.where(EVENTS, "ill", "healthy"), o=OFFSET, w=WEIGHTS).to_csv("table.csv")
    TABLE.assign(o=OFFSET).iloc[:4, ::-1].to_csv("new.csv")


def run(line, code=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return result


def expected(**arguments):
    return cse.load("logistic_regression").fit(EVENTS, offset=OFFSET, sample_weight=WEIGHTS, **arguments)


@pytest.mark.parametrize(
    "command",
    ["fit {} --set lam=0.05", "select {} --by cv --steps 20", "bootstrap {} --set lam=0.05 --resamples 5"],
)
def test_a_table_gives_coefficients_and_predictions(command, tmp_path):
    summary = json.loads(run(f"{command.format(BY_COLUMN)} --predict new.csv --out out --json").stdout)
    fit = expected(data=X, lam=summary["params"]["lam"])
    assert summary["coding"] == "healthy = 0, ill = 1"
    predictions = pd.read_csv("out/predictions.csv", index_col="id")["prediction"]
    assert list(predictions.index) == ["s0", "s1", "s2", "s3"]
    assert_allclose(predictions, expit(X @ fit.coefficients + fit.intercept + OFFSET)[:4], atol=1e-4)
    assert_allclose(pd.read_csv("out/intercept.csv")["intercept"], fit.intercept, atol=1e-4)


def test_a_path_lists_each_fit():
    run(f"path {BY_COLUMN} --set lam=9,0.05 --predict new.csv --out out")
    fit, written = expected(data=X, lam=0.05), pd.read_csv("out/coefficients.csv")
    assert set(written["lam"]) == {0.05}
    assert_allclose(written["coefficient"], fit.coefficients[fit.coefficients != 0], atol=1e-4)
    assert pd.read_csv("out/predictions.csv")["lam"].tolist() == [9] * 4 + [0.05] * 4


def test_arrays_come_from_files():
    scipy.sparse.save_npz("X.npz", scipy.sparse.csr_array(X))
    for name, values in {"y": EVENTS, "o": OFFSET, "w": WEIGHTS}.items():
        np.savetxt(f"{name}.csv", values)
    start = "fit logistic_regression --offset @o.csv --sample-weight @w.csv --set lam=0.05 --out out"
    for source, design in {
        "--input y.csv --design X.npz": "X",
        "--data X.npz --response @y.csv": "data",
    }.items():
        run(f"{start} {source}")
        written = pd.read_csv("out/coefficients.csv")["coefficients"]
        assert_allclose(written, expected(lam=0.05, **{design: X}).coefficients, atol=1e-4)


def test_predictions_are_printed_without_a_folder():
    summary = json.loads(run(f"fit {BY_COLUMN} --set lam=0.05 --predict new.csv --json").stdout)
    assert [row["id"] for row in summary["predictions"]] == ["s0", "s1", "s2", "s3"]


def test_a_partition_may_be_listed(tmp_path):
    (tmp_path / "groups.cse").write_text("""estimator groups {
      input y : vector(n) from response
      design X : matrix(n, p) from features with intercept
      param groups : partition(p, m)
      loss sum_squares(y - eta) / (2 * n)
      support norm(z[g]) <= 0.05 for g in groups
    }""")
    command = "fit groups.cse --data table.csv --response o --exclude y,w"
    run(f"{command} --set groups=u,v,u --out out")
    fit = cse.load("groups.cse").fit(data=TABLE, response=OFFSET, groups=[0, 1, 0])
    assert_allclose(pd.read_csv("out/coefficients.csv")["coefficients"], fit.coefficients, atol=1e-8)
    assert fit.coefficients.any()
    with pytest.raises(cse.InputError, match="a label for each entry"):
        cse.load("groups.cse").fit(data=TABLE, response=OFFSET, groups={"u": ["a", "c"], "v": ["b"]})
    assert "empty label" in run(f"{command} --set groups=u,,u", 1).stderr
    assert "--set groups=" in run(f"{command} --groups u,v,u", 2).stderr


def test_misuse_is_named(tmp_path):
    assert "is for regressions" in run("fit graphical_lasso --data table.csv --response y", 2).stderr
    assert "--design" in run("fit linear_regression --input table.csv --set lam=1", 2).stderr
    TABLE[["a", "b"]].to_csv("new.csv")
    assert "no column 'c'" in run(f"fit {BY_COLUMN} --set lam=1 --predict new.csv --out out", 1).stderr
    assert not (tmp_path / "out").exists()
