import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import cse
from cse.cli import main
from cse.data.files import read_table

pyreadstat = pytest.importorskip("pyreadstat")
pytestmark = pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")

rng = np.random.default_rng(0)
ITEMS = pd.DataFrame(np.round(rng.normal(size=(80, 3)) + rng.normal(size=(80, 1))).clip(-2, 2) + 2)
ITEMS = ITEMS.set_axis(["calm", "tense", "sad"], axis=1).mask(rng.random((80, 3)) < 0.05)
TABLE = ITEMS.assign(id=np.arange(101.0, 181), arm=2.0 - np.arange(80) % 2)
VALUES = {
    "calm": dict(enumerate(["never", "rarely", "sometimes", "often", "always"])),
    "tense": {0: "not at all", 4: "extremely"},
    "arm": {1: "treated", 2: "control"},
}
VARIABLES = {"calm": "I feel calm", "sad": "I feel sad"}
LABELS = {"column_labels": VARIABLES, "variable_value_labels": VALUES}


def saved(suffix, folder):
    path = folder / f"survey{suffix}"
    if suffix == ".csv":
        TABLE.to_csv(path, index=False)
    elif suffix == ".xpt":
        pyreadstat.write_xport(TABLE, path, column_labels=VARIABLES)
    elif suffix == ".dta":
        coded = TABLE.astype(object).fillna("a")
        pyreadstat.write_dta(coded, path, missing_user_values={name: ["a"] for name in ITEMS}, **LABELS)
    else:
        coded = TABLE.fillna({"calm": 9, "tense": -1, "sad": 98})
        codes = {"calm": [9], "tense": [-1], "sad": [{"lo": 97, "hi": 99}]}
        pyreadstat.write_sav(coded, path, compress=suffix == ".zsav", missing_ranges=codes, **LABELS)
    return path


def fitted(path, *flags):
    line = ["fit", "--data", str(path), "--missing", "pairwise", "--set", "lam=0.1", "--json", *flags]
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("suffix", [".sav", ".zsav", ".dta", ".xpt"])
def test_a_file_gives_the_fit_of_its_csv(suffix, tmp_path):
    path, flags = saved(suffix, tmp_path), ["graphical_lasso", "--exclude", "arm"]
    assert_allclose(read_table(path)[ITEMS.columns], ITEMS, rtol=0, atol=0)
    found = fitted(path, *flags, "--out", str(tmp_path / "out"))
    assert found["objective"] == pytest.approx(fitted(saved(".csv", tmp_path), *flags)["objective"])
    assert dict(pd.read_csv(tmp_path / "out/variable_labels.csv").to_numpy()) == VARIABLES


def test_a_sas_data_set():
    """Neither pandas nor pyreadstat writes this format, so ReadStat made the file."""
    table = read_table(Path(__file__).parent / "survey.sas7bdat")
    assert_allclose(table, [[0, 1.5], [4, np.nan], [2, -3]], rtol=0, atol=0)
    assert list(table.index) == ["Zoë", "b", "c"]
    assert table.attrs["column_names_to_labels"] == {"calm": "I feel calm"}


@pytest.mark.parametrize(
    ("suffix", "read"), [(".dta", read_table), (".sav", read_table), (".sav", pd.read_spss)]
)
def test_labels_name_classes_and_items_keep_their_numbers(suffix, read, tmp_path):
    table, options = read(saved(suffix, tmp_path)), {"missing": "complete", "lam": 0.05}
    joint, logistic = cse.load("fused_graphical_lasso"), cse.load("logistic_regression")
    found = joint.fit(data=table, classes="arm", lam2=0.02, **options)
    assert_allclose(found.theta, joint.fit(data=TABLE, classes="arm", lam2=0.02, **options).theta)
    assert found.output.axes[0] == ("treated", "control")
    expected = logistic.fit(data=TABLE.assign(arm=TABLE["arm"] == 2), response="arm", **options)
    assert_allclose(logistic.fit(data=table, response="arm", **options).theta, expected.theta)


def test_labels_name_the_classes_on_the_command_line(tmp_path):
    flags = [
        "fused_graphical_lasso",
        "--classes",
        "arm",
        "--set",
        "lam2=0.02",
        "--out",
        str(tmp_path / "out"),
    ]
    fitted(saved(".sav", tmp_path), *flags)
    assert "treated" in (tmp_path / "out/edges.csv").read_text()


@pytest.mark.parametrize("suffix", [".sav", ".dta", ".xpt", ".sas7bdat"])
@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n" * 100])
def test_a_damaged_file(suffix, content, tmp_path):
    (path := tmp_path / f"survey{suffix}").write_bytes(content)
    with pytest.raises(cse.InputError, match="damaged"):
        read_table(path)


def test_the_package_to_install_is_named(tmp_path, monkeypatch):
    spss, stata = saved(".sav", tmp_path), saved(".dta", tmp_path)
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    for path in (spss, stata):
        with pytest.raises(cse.InputError, match=r"needs pyreadstat: pip install 'cse-lang\[tables\]'"):
            read_table(path)


def test_stata_integers_with_gaps(tmp_path):
    ITEMS.astype("Int8").to_stata(tmp_path / "a.dta", write_index=False)
    pd.testing.assert_frame_equal(read_table(tmp_path / "a.dta"), ITEMS)


@pytest.mark.parametrize(
    ("suffix", "read"), [(".dta", read_table), (".sav", read_table), (".sav", pd.read_spss)]
)
def test_polychoric_correlations_of_labelled_items(suffix, read, tmp_path):
    options = {"missing": "pairwise", "columns": list(ITEMS)}
    found = cse.statistic(read(saved(suffix, tmp_path)), "polychoric", **options)
    assert_allclose(found, cse.statistic(ITEMS, "polychoric", **options))


@pytest.mark.parametrize("read", [read_table, pd.read_spss])
@pytest.mark.parametrize("code", [8, -2])
def test_a_labelled_code_off_the_scale_is_not_taken_for_an_answer(code, read, tmp_path):
    labels = {"tense": {**VALUES["tense"], code: "no answer"}}
    pyreadstat.write_sav(ITEMS.fillna({"tense": code}), tmp_path / "a.sav", variable_value_labels=labels)
    table, rule = read(tmp_path / "a.sav"), {"missing": "pairwise"}
    with pytest.raises(cse.InputError, match=f"'tense'.* 0 to 4.* {code} .'no answer'.*--na-values={code}"):
        cse.statistic(table, **rule)
    assert_allclose(cse.statistic(table, na_values=[code], **rule), cse.statistic(ITEMS, **rule))
    expected = ITEMS.fillna({"tense": code}).corr()
    assert_allclose(cse.statistic(table, na_values=[], **rule), expected)
