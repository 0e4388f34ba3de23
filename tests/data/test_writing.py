import json
import os

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from cse.data.files import read_array
from cse.data.writing import write_files, write_text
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
