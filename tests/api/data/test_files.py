import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from cse.data.files import read_array, read_table
from cse.errors import InputError

CLEAN = pd.DataFrame({"a": [1.5, -2, 1250], "b": [0.25, np.nan, 3], "c": [7.0, 8, 4]})


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        "a,b,c\n1.5,0.25,7\n-2,,8\n1250,3,4",
        "\ufeffa;b;c\r\n1,5;0,25;7\r\n-2;#N/A;8\r\n1.250;3;4\r\n",
        "sep=;\na;b;c\n1.5;0.25;7\n-2;NA;8\n1250;3;4\n",
        "Results, final\n\na\tb\tc\n1.5\t.25\t7\n\n-2\t.\t8\n1.25e3\t3\t4\n\t\t\n",
        'Results,,,\n,,,\na, b, c,\n1.5, 0.25, 7,\n\N{MINUS SIGN}2, n/a, 8,\n"1,250", 3, 4,\n',
        "```csv\na,b,c\n-,-,-\n1.5,0.25,7\n-2,-,8\n1250,3,4\n```\n",
        "Date:,today\na,b,c\n1.5,0.25,7\n-2,?,8\n1250,3,4\n",
        "# a b c\n1.5  0.25 7\n -2  nan  8\n1250 3    4\n",
        'a,b,c\n"1,5","0,25",7\n-2,,8\n1250,3,4\n',
    ],
)
def test_spellings_of_one_table(saved, text):
    assert_frame_equal(read_table(saved(text)), CLEAN)


@pytest.mark.parametrize("corner", [",", "who,", ""])
def test_row_names(saved, corner):
    frame = read_table(saved(f"{corner}a,b,c\nx,1.5,0.25,7\ny,-2,,8\nz,1250,3,4\n"))
    assert_frame_equal(frame, CLEAN.set_axis(list("xyz")), check_names=False)


@pytest.mark.parametrize("text", ["1,2,3\n4,5,6\n", "1;2;3\n4;5;6", "Title\n1,2,3\n4,5,6\n", "1 2 3\n4 5 6"])
def test_headerless(saved, text):
    data = read_table(saved(text))
    assert isinstance(data, np.ndarray)
    assert_array_equal(data, [[1, 2, 3], [4, 5, 6]])


@pytest.mark.parametrize("index", [True, False])
def test_numbers_round_trip(tmp_path, index):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(200, 4)) * 10.0 ** rng.integers(-300, 300, size=(200, 4))
    for options in ({}, {"sep": ";", "decimal": ","}):
        pd.DataFrame(values).to_csv(tmp_path / "x.csv", index=index, **options)
        assert_array_equal(read_table(tmp_path / "x.csv"), values)


@pytest.mark.parametrize(
    ("text", "flag", "options", "values"),
    [
        ('a,b\n"1,234",2\n', "--decimal", {"decimal": "."}, [[1234, 2]]),
        ("a;b\n1.234;2\n", "--decimal", {"decimal": "."}, [[1.234, 2]]),
        ("a\n1,5\n2,5\n", "--decimal", {"decimal": ","}, [[1.5], [2.5]]),
        (
            "2001,2002,2003\n.1,.2,.3\n.4,.5,.6\n",
            "--header",
            {"header": True},
            [[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]],
        ),
    ],
)
def test_ambiguity_names_its_flag(saved, text, flag, options, values):
    with pytest.raises(InputError, match=flag):
        read_table(saved(text))
    assert_array_equal(read_table(saved(text), **options), values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "Line 3 has 2 cells"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "Line 3 has 3 cells"),
        ("a;b\n1,5;2.5\n", "mixes"),
        ("who,a\nx,1\ny,2\nTotal,3\n", "totals"),
        ("a,b\n", "no rows"),
        ("\n\n", "empty"),
    ],
)
def test_refusals(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(text))


@pytest.mark.parametrize("name", ["x.xlsx", "x.parquet", "x.npy", "x.npz"])
def test_damaged_or_absent_file(saved, tmp_path, name):
    for path in (saved("not this format", name), tmp_path / "absent" / name):
        with pytest.raises(InputError, match=name):
            read_table(path)


def test_kept_column(saved):
    assert read_table(saved("kind,a\nNone,1\nv,2\n"), keep=["kind"])["kind"].tolist() == ["None", "v"]


def test_excel_and_parquet(tmp_path):
    pytest.importorskip("openpyxl")
    pytest.importorskip("pyarrow")
    CLEAN.to_parquet(tmp_path / "x.parquet")
    assert_frame_equal(read_table(tmp_path / "x.parquet"), CLEAN)
    with pd.ExcelWriter(tmp_path / "x.xlsx") as book:
        (2 * CLEAN).to_excel(book, sheet_name="old", index=False)
        CLEAN.to_excel(book, sheet_name="new", index=False, startrow=2, startcol=1)
    assert_frame_equal(read_table(tmp_path / "x.xlsx", sheet="new"), CLEAN)
    with pytest.raises(InputError, match="--sheet"):
        read_table(tmp_path / "x.xlsx")


def test_numpy_files(tmp_path):
    np.savez(tmp_path / "x.npz", data=CLEAN, columns=list("abc"), labels=list("uuv"))
    assert_frame_equal(read_table(tmp_path / "x.npz"), CLEAN)
    assert read_table(tmp_path / "x.npz", keep=["labels"])["labels"].tolist() == list("uuv")
    np.savez(tmp_path / "x.npz", data=CLEAN, columns=["a", "", "a"])
    assert list(read_table(tmp_path / "x.npz")) == ["a", "column 1", "a.1"]
    assert_array_equal(read_table(tmp_path / "x.npz", header=False), CLEAN)
    np.save(tmp_path / "x.npy", np.array([{}]))
    with pytest.raises(InputError, match="pickled"):
        read_table(tmp_path / "x.npy")


@pytest.mark.parametrize(
    "text", ["a,b\n1,inf\ninf,2\n", ",a,b\na,1,inf\nb,inf,2\n", ",a,b\nb,inf,2\na,1,inf\n"]
)
def test_square_matrix(saved, text):
    wanted = pd.DataFrame([[1, np.inf], [np.inf, 2]], index=["a", "b"], columns=["a", "b"])
    assert_frame_equal(read_array(saved(text), 2), wanted)


@pytest.mark.parametrize(
    ("text", "values", "names"),
    [
        ("1\n2\n5\n", [1, 2, 5], None),
        ("1,2,5\n", [1, 2, 5], None),
        ('w\n1\n""\n5\n', [1, np.nan, 5], None),
        ("u,v,w\n1,2,5\n", [1, 2, 5], "uvw"),
        ("u,1\nv,2\nw,5\n", [1, 2, 5], "uvw"),
        (",0\nu,1\nv,2\nw,5\n", [1, 2, 5], "uvw"),
        ("a\na\nb\n", list("aab"), None),
        ("a,b,c\n", list("abc"), None),
        ("group\na\nb\nc\n", list("abc"), None),
        ("variable,group\nu,a\nv,a\nw,b\n", list("aab"), "uvw"),
        ("u,a\nv,a\nw,b\n", list("aab"), "uvw"),
    ],
)
def test_vector(saved, text, values, names):
    vector = pd.Series(read_array(saved(text), 1))
    assert_array_equal(vector.tolist(), values)
    assert vector.index.tolist() == list(names or range(3))


def test_table_is_no_vector(saved):
    with pytest.raises(InputError, match="one column or one row"):
        read_array(saved("1,2\n3,4\n"), 1)


@pytest.mark.parametrize("header", ["a,b,a,a", "a,a,a.1,a", "a.1,a,a,a.1"])
def test_repeated_names_are_numbered_as_in_pandas(tmp_path, header):
    (tmp_path / "t.csv").write_text(f"{header}\n1.5,2,3,4\n0.5,1,7,2\n")
    np.savez(tmp_path / "t.npz", data=np.ones((2, 4)), columns=header.split(","))
    expected = list(pd.read_csv(tmp_path / "t.csv").columns)
    assert list(read_table(tmp_path / "t.csv").columns) == expected
    assert list(read_table(tmp_path / "t.npz").columns) == expected


@pytest.mark.parametrize(
    "top", ["name,a,b,c\n,cm,cm,kg", "name,a,b,c\n-,cm,cm,kg", ",a,b,c\n,cm,cm,kg", ",A,A,B\n,x,y,x\nname,,,"]
)
def test_a_second_header_is_named(saved, top):
    with pytest.raises(InputError, match=r"Line 2 .* row of units"):
        read_table(saved(f"{top}\nu,1.5,2,3\nv,4,5.5,6\nw,7,8,9.5\nx,1,0,2\n"))


def test_vectors_as_r_and_pandas_write_them(saved):
    assert read_array(saved('"x"\n"a" 1.5\n"b c" -2\n'), 1).to_dict() == {"a": 1.5, "b c": -2}
    unnamed = saved(pd.Series([1 / 3, 2 / 3]).to_csv(index=False))
    with pytest.raises(InputError, match="--header"):
        read_array(unnamed, 1)
    assert read_array(unnamed, 1, header=True).tolist() == [1 / 3, 2 / 3]
    assert read_array(saved("0\n0.5\n1.5\n"), 1).tolist() == [0, 0.5, 1.5]
