import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from cse.data.classes import split_classes
from cse.data.tables import Table, as_table
from cse.errors import InputError

VALUES = np.array([[1.0, 5], [2, 3], [7, 4]])
FRAME = pd.DataFrame(VALUES, columns=["a", "b"])


@pytest.mark.parametrize(
    "data",
    [
        VALUES.astype(np.float32),
        VALUES.astype(">i2"),
        np.asfortranarray(VALUES),
        VALUES.astype(object),
        VALUES.tolist(),
        pd.DataFrame(VALUES),
        Table(VALUES),
    ],
)
def test_containers(data):
    table = as_table(data)
    assert (table.values.dtype, table.columns, table.rows) == (np.float64, None, None)
    assert_array_equal(table.values, VALUES)


def test_memory_map_is_not_copied(tmp_path):
    np.save(tmp_path / "x.npy", VALUES)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert np.shares_memory(as_table(mapped).values, mapped)


@pytest.mark.parametrize(
    "data",
    [
        np.ma.masked_invalid([[1, 1], [np.inf, 0], [3, 1]]),
        [[1, True], [None, False], [3, True]],
        pd.DataFrame({"a": pd.array([1, None, 3]), "b": pd.array([True, False, True])}),
    ],
)
def test_missing_values(data):
    assert_array_equal(as_table(data).values, [[1, 1], [np.nan, 0], [3, 1]])


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("who", ("x", "y", "z")),
        ("Unnamed: 0", (0, 2, 4)),
        ("subject_id", (11, 5, 8)),
        ("day", tuple(pd.date_range("2020-01-01", periods=3))),
    ],
)
def test_row_names(name, rows):
    frame = FRAME.copy()
    frame.insert(0, name, rows)
    table = as_table(frame)
    assert (table.rows, table.columns) == (rows, ("a", "b"))
    assert list(frame) == [name, "a", "b"]


def test_variables_named_like_identifiers_stay():
    frame = pd.DataFrame({"index": [0.5, 1.5, 2], "ID1": [1, 2, 3], "lipid": [4, 6, 5]})
    assert as_table(frame).columns == ("index", "ID1", "lipid")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (FRAME.assign(c=["u", "u", "v"]), r"column 2 \('c'\) is not numeric.*--index-col"),
        (FRAME.assign(c=["1.5", "2.x", "3"]), r"'2.x' at row 1"),
        (FRAME.assign(id=[1, 1, 2]), "identifier"),
        (FRAME.assign(c=[1j, 2j, 3j]), "not numeric"),
        (pd.DataFrame({"X": range(1, 21), "a": np.sin(range(20))}), "increasing, distinct integers"),
        (FRAME.set_axis(list("xyz")).replace(3, np.inf), r"row 1 \('y'\), column 1 \('b'\)"),
        (np.array([[2, 0.3], [0.3 + 1e-15, 1]]), "--input"),
        ([[1, 2], [3]], "Row 1"),
        (np.ones(3), "reshape"),
        (np.ones((0, 3)), "empty"),
        (VALUES * 1j, "real"),
        ("table.csv", "path"),
        (None, "NoneType"),
    ],
)
def test_refusals(data, message):
    with pytest.raises(InputError, match=message):
        as_table(data)


def test_symmetric_rows_as_input():
    assert_array_equal(as_table(np.eye(3), rows_are_input=True).values, np.eye(3))


@pytest.mark.parametrize(
    ("low", "high"), [(0, 1), (-1, 1), (1, 2), ("No", "yes"), (False, True), ("false", "TRUE"), ("off", "on")]
)
def test_spins(low, high):
    table = as_table(pd.DataFrame({"a": [high, low, None], "b": [low, low, high]}), spins=True)
    assert_array_equal(table.values, [[1, -1], [-1, -1], [np.nan, 1]])


def test_absent_votes_are_not_spins():
    with pytest.raises(InputError, match=r"'Reid'.*-1, 0, 1.*absent"):
        as_table(pd.DataFrame({"Paul": [1, -1, 1], "Reid": [1, 0, -1]}), spins=True)


def test_resampled_spins_may_be_constant():
    assert_array_equal(as_table(Table(np.array([[1.0, -1], [1, 1]])), spins=True).values, [[1, -1], [1, 1]])
    with pytest.raises(InputError, match="constant"):
        as_table([[1, 0], [1, 1], [1, 0]], spins=True)


def test_classes_from_tables_align_by_label():
    names, tables = split_classes({"u": FRAME, "v": FRAME[["b", "a"]]}, None)
    assert names == ("u", "v")
    assert_array_equal(tables[1].values, VALUES)
    with pytest.raises(InputError, match="lacks the column 'b'"):
        split_classes([FRAME, FRAME[["a"]]], None)


@pytest.mark.parametrize(
    ("data", "classes"),
    [
        (FRAME.assign(kind=["z", "y", "z"]), "kind"),
        (VALUES, ["z", "y", "z"]),
        (FRAME.set_axis(list("pqr")), pd.Series({"q": "y", "p": "z", "r": "z"})),
    ],
)
def test_classes_from_labels(data, classes):
    names, tables = split_classes(data, classes)
    assert names == ("z", "y")
    assert_array_equal(tables[0].values, VALUES[[0, 2]])


@pytest.mark.parametrize(
    ("classes", "message"), [([1, 2], "3 rows"), ([1, None, 2], "row 1"), ("bb", "'b'"), (None, "several")]
)
def test_bad_classes(classes, message):
    with pytest.raises(InputError, match=message):
        split_classes(FRAME, classes)


def test_arrays_need_no_heavy_imports():
    script = (
        "import sys, cse;"
        "cse.statistic([[1, 2], [3, 5], [0, 9]]);"
        "print(sorted({'pandas', 'scipy.stats'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
