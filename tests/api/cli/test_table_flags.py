"""The flags that say which part of a file is the table, on every command that takes samples."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from cse.cli import main

NOISE = np.random.default_rng(0).normal(size=(40, 5))
TABLE = pd.DataFrame(NOISE[:, :4] + NOISE[:, 4:], columns=["a", "b", "c, cm", "d"]).round(3)
COMMANDS = [
    "fit graphical_lasso --set lam=0.2",
    "fit graphical_lasso --set lam=0.2 --plot tree.svg --picture dendrogram",
    "path graphical_lasso --set lam=0.3,0.2",
    "select graphical_lasso --steps 5 --by cv",
    "bootstrap graphical_lasso --set lam=0.2 --resamples 3",
]
pytestmark = pytest.mark.filterwarnings("ignore:.*grid")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(command, table, *flags, index=False, header=True):
    table.to_csv("t.csv", index=index, header=header)
    arguments = [*command.split(), "--data", "t.csv", "--out", "out", *flags]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def edges(*arguments, **options):
    result = run(*arguments, **options)
    assert result.exit_code in (0, 3), result.stderr
    found = pd.read_csv("out/edges.csv")
    assert len(found)
    return found


@pytest.mark.parametrize("command", COMMANDS)
def test_flags_give_the_clean_table(command):
    expected = edges(command, TABLE)
    wider = TABLE.assign(remarks=["late, ill", ""] * 20, id=range(40), visit_id=7)
    assert "--exclude" in run(command, wider).stderr
    for flags in (["--exclude", "remarks, id", "--exclude=visit_id"], ["--columns", 'a,b,"c, cm",d']):
        pd.testing.assert_frame_equal(edges(command, wider, *flags), expected)
    turned = TABLE.rename(index="s{}".format).T
    pd.testing.assert_frame_equal(edges(command, turned, "--transpose", index=True), expected)
    pd.testing.assert_frame_equal(edges(command, turned, "--transpose", index=True, header=False), expected)


@pytest.mark.parametrize("command", COMMANDS)
def test_missing_codes(command):
    gaps, coded = TABLE.copy(), TABLE.astype(object)
    for row, column, code in ((0, 0, -99), (5, 1, -99), (7, 1, "no answer"), (9, 3, "-9.0")):
        gaps.iloc[row, column], coded.iloc[row, column] = np.nan, code
    found = edges(command, coded, "--missing=complete", "--na-values", "-99,no answer", "--na-values", "-9")
    pd.testing.assert_frame_equal(found, edges(command, gaps, "--missing=complete"))


def test_columns_are_ordered_and_may_be_identifiers():
    for header, columns in ((True, ["d", "id", "a"]), (False, ["3", "4", "0"])):
        result = run(
            COMMANDS[0], TABLE.assign(id=range(40)), "--json", "--columns", ",".join(columns), header=header
        )
        assert json.loads(result.stdout)["variables"] == columns


def test_a_row_of_classes_above_samples_in_columns():
    command = "fit fused_graphical_lasso --set lam=0.2 --set lam2=0.05 --classes kind"
    table = pd.concat([pd.Series(["u", "v"] * 20, name="kind"), TABLE], axis=1).rename(index="s{}".format)
    pd.testing.assert_frame_equal(edges(command, table.T, "--transpose", index=True), edges(command, table))


def test_a_misspelt_column():
    result = run(COMMANDS[0], TABLE.assign(remarks="x"), "--exclude", "remark")
    assert result.exit_code == 1 and "Did you mean 'remarks'" in result.stderr
    assert not Path("out").exists()


def test_suspected_codes_may_be_real():
    coded = TABLE.assign(d=TABLE.d.mask(TABLE.index < 3, -99))
    assert "--na-values" in run(COMMANDS[0], coded).stderr
    for flags in (["--na-values="], ["--na-values", ""]):
        assert json.loads(run(COMMANDS[0], coded, "--json", *flags).stdout)["n"] == 40


@pytest.mark.parametrize("command", [COMMANDS[0], "fit convex_clustering --set gamma=0.1"])
def test_a_last_row_is_judged_by_its_values(command):
    table = TABLE.rename(index="s{}".format)
    assert run(command, table.rename(index={"s39": "Total"}), index=True).exit_code == 0
    table.loc["Summe"] = table.sum()
    assert "is the sum of the rows" in run(command, table, index=True).stderr
