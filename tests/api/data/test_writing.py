import csv
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from cse.data.files import read_array
from cse.data.writing import replacing, write_files, write_text
from cse.errors import InputError


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_round_trip_keeps_digits_and_labels(tmp_path):
    names = ["=SUM(A1)", "-x", "é, b"]
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(3, 3)), index=names, columns=names)
    write_files(tmp_path / "new" / "out", {"m.csv": frame})
    assert_frame_equal(read_array(tmp_path / "new/out/m.csv", 2), frame, check_exact=True)
    assert frame.columns.tolist() == names


def test_formulas_stay_text(tmp_path):
    edges = pd.DataFrame({"=a": ["@b", "-1"], "weight": [-0.5, 1]})
    write_files(tmp_path, {"edges.csv": edges})
    assert contents(tmp_path) == {"edges.csv": "'=a,weight\n'@b,-0.5\n-1,1.0\n"}
    assert edges["=a"].tolist() == ["@b", "-1"]


def test_json_is_strict(tmp_path):
    write_files(tmp_path, {"s.json": {"gap": np.inf, "sizes": np.array([1, np.nan]), "n": np.int64(3)}})
    assert json.loads(contents(tmp_path)["s.json"]) == {"gap": None, "sizes": [1, None], "n": 3}


def test_other_files_stay(tmp_path):
    write_files(tmp_path, {"a": "old", "b": "mine"})
    write_files(tmp_path, {"a": "new"})
    assert contents(tmp_path) == {"a": "new", "b": "mine"}


def test_failure_changes_nothing(tmp_path, monkeypatch):
    write_files(tmp_path, {"a": "old", "c": "old"})
    replace = os.replace

    def locked(source, target):
        if source == tmp_path / "c":
            raise PermissionError(13, "Permission denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", locked)
    with pytest.raises(InputError, match="Permission denied"):
        write_files(tmp_path, dict.fromkeys("abc", "new"))
    assert contents(tmp_path) == {"a": "old", "c": "old"}


def test_write_text(tmp_path):
    write_text(tmp_path / "a", "old")
    write_text(tmp_path / "a", "new")
    for path in (tmp_path, tmp_path / "absent" / "a"):
        with pytest.raises(InputError, match="Cannot write"):
            write_text(path, "text")
    with pytest.raises(InputError, match="not a folder"):
        write_files(tmp_path / "a", {"b": "text"})
    assert contents(tmp_path) == {"a": "new"}


@pytest.mark.parametrize("name", ["x;=1+1", "x\t@a", "x\n=1", 'x;"=1+1"', "=a;-b", "x;'=1;+2", "x;y"])
def test_no_part_of_a_name_runs(tmp_path, name):
    frame = pd.DataFrame(np.eye(2), ["a", name], ["a", name])
    write_files(tmp_path, {"m.csv": frame})
    for delimiter in ",;\t":
        with open(tmp_path / "m.csv", newline="") as file:
            cells = [cell for row in csv.reader(file, delimiter=delimiter) for cell in row]
        assert not any(cell.lstrip('"').startswith(tuple("=+-@")) for cell in cells)
    assert_frame_equal(read_array(tmp_path / "m.csv", 2), frame)


def test_names_written_by_the_first_release(tmp_path):
    (tmp_path / "m.csv").write_text("x;=1,x;'=2,'=a;=b,'c\n1,2,3,4\n")
    assert list(read_array(tmp_path / "m.csv", 2)) == ["x;=1", "x;'=2", "=a;=b", "'c"]


def test_files_are_not_staged_in_a_private_folder(tmp_path, monkeypatch):
    """On Windows they would inherit its access."""
    modes, mkdir = [], os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda path, mode=0o777: modes.append(mode) or mkdir(path, mode))
    write_files(tmp_path, {"a": "text"})
    write_text(tmp_path / "b", "text")
    assert set(modes) == {0o777}


KILLED = """
import os, sys
from cse.data.writing import write_files
replace = os.replace
os.replace = lambda *paths: (replace(*paths), os._exit(9))
write_files(sys.argv[1], {"a": "new"})
"""


def test_the_next_run_clears_up_after_a_killed_one(tmp_path):
    write_files(tmp_path, {"a": "old"})
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path]).returncode == 9
    assert list(tmp_path.glob(".cse-*"))
    write_files(tmp_path, {"b": "new"})
    assert contents(tmp_path) == {"a": "old", "b": "new"}


def test_only_abandoned_stages_are_cleared(tmp_path):
    for name in (".cse-a1b2c3d4/new", ".cse-e5f6g7h8/new", ".cse-settings/mine"):
        (tmp_path / name).mkdir(parents=True)
    for name in (".cse-a1b2c3d4", ".cse-settings"):
        os.utime(tmp_path / name, (0, 0))
    with replacing(tmp_path / "a") as staged:
        staged.write_text("running")
        write_files(tmp_path, {"b": "text"})
    assert sorted(os.listdir(tmp_path)) == [".cse-e5f6g7h8", ".cse-settings", "a", "b"]


@pytest.mark.parametrize(
    "index",
    [
        None,
        ["a", "b,c", 'say "d"\nnext', ""],
        pd.MultiIndex.from_product([["x", "y\n"], [1.5, 2]], names=["k", "i"]),
    ],
)
@pytest.mark.parametrize("odd", [-0.0, np.nan, -np.inf, 1e16, 1e-5, 5e-324])
def test_a_wide_matrix_is_written_as_pandas_writes_it(index, odd, tmp_path):
    values = np.maximum(np.random.default_rng(0).standard_normal((4, 12)), 0)
    values[1, 0] = values[2, 5] = odd
    frame = pd.DataFrame(values, index).add_prefix("v,")
    write_files(tmp_path, {"m.csv": frame})
    expected = frame.to_csv(index=index is not None, lineterminator="\n")
    assert (tmp_path / "m.csv").read_bytes() == expected.encode()
