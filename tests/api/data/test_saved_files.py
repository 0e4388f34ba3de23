"""Files as spreadsheets, archivers and journals leave them."""

import bz2
import gzip
import lzma
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from cse.data.files import read_array, read_table
from cse.errors import InputError

BODY = "\r\n1.5,2,3\r\n4,5,6.5\r\n"
VALUES = [[1.5, 2, 3], [4, 5, 6.5]]
WESTERN = ["Größe,Gewicht,Alter", "año,niño,peso", "T (°C),µg/L,pH", "coût €,cœur,qté", "Ä,Ö,Ü", "é,a,b"]
R = np.array([[1, 0.1, 0.6, 0.3], [0.1, 1, -0.2, 0.4], [0.6, -0.2, 1, 0.25], [0.3, 0.4, 0.25, 1]])


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def symmetric(path):
    return read_array(path, 2, symmetric=True, correlations=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_encodings(saved, encoding):
    for header in WESTERN + ["身長,体重,年齢", "рост,вес,Ã©"] * (encoding != "cp1252"):
        table = read_table(saved((header + BODY).encode(encoding)))
        assert list(table) == header.split(",")
        assert_array_equal(table, VALUES)


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_compressed_text(saved, suffix):
    content, path = f"a,é,c{BODY}".encode("cp1252"), saved(b"", f"table.csv.{suffix}")
    if suffix == "zip":
        with ZipFile(path, "w") as archive:
            archive.writestr("table.csv", content)
            archive.writestr("__MACOSX/._table.csv", b"\0")
    else:
        path.write_bytes({"gz": gzip, "bz2": bz2, "xz": lzma}[suffix].compress(content))
    assert read_table(path).to_dict("list") == {"a": [1.5, 4], "é": [2, 5], "c": [3, 6.5]}
    for damaged in (path.read_bytes()[:-9], content):
        with pytest.raises(InputError, match=path.name):
            read_table(saved(damaged, path.name))


def test_binary_files_and_archives_of_several(saved):
    with ZipFile(path := saved(b"", "tables.zip"), "w") as archive:
        archive.writestr("a.csv", "1,2")
        archive.writestr("b.csv", "3,4")
    with pytest.raises(InputError, match="holds 2 files"):
        read_table(path)
    with pytest.raises(InputError, match="not text"):
        read_table(saved(path.read_bytes()))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "1"], [np.nan] * 6 + [1]),
        (["2%", "-0.7%", "12.5 %", "0", ""], [0.02, -0.007, 0.125, 0, np.nan]),
        (["$2.00", "-$1,250.50", "$-3", "($4.00)", "5"], [2, -1250.5, -3, -4, 5]),
        (["2,00 €", "-1.250,5\N{NO-BREAK SPACE}€", "(3 €)"], [2, -1250.5, -3]),
    ],
)
def test_formatted_cells(saved, cells, values):
    assert_array_equal(read_table(saved("a\tb\n" + "".join(f"1\t{cell}\n" for cell in cells))).b, values)


@pytest.mark.parametrize("cells", [("2%", "3"), ("$2", "€3"), ("$2", "3%")])
def test_mixed_units_are_refused(saved, cells):
    with pytest.raises(InputError, match=r"'.?2.?'"):
        read_array(saved("a,b\n1,{}\n1,{}\n1,{}\n".format(*cells, cells[0])), 2)


def test_percentages_as_headings(saved):
    assert list(read_table(saved(f"5%,50%,95%{BODY}"))) == ["5%", "50%", "95%"]


def test_a_remark_may_span_lines(saved):
    assert_array_equal(
        read_table(saved('a,b,note\n1,2,"one,\ntwo,\nthree"\n3,4,\n'))[["a", "b"]], [[1, 2], [3, 4]]
    )
    with pytest.raises(InputError, match="not closed"):
        read_table(saved('a,b,note\n1,2,"one\n3,4,\n'))


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("diagonal", [True, False])
@pytest.mark.parametrize("padding", [None, "", "NA"])
@pytest.mark.parametrize("names", ["", "header", "rows", "both"])
def test_triangles(saved, lower, diagonal, padding, names):
    kept = np.tri(4, k=diagonal - 1, dtype=bool)
    cells = np.where(kept if lower else kept.T, R.astype(str), padding).tolist()
    rows = [[cell for cell in row if cell is not None] for row in cells]
    if names in ("rows", "both"):
        rows = [[name, *row] for name, row in zip("abcd", rows)]
    if names in ("header", "both"):
        rows.insert(0, [""] * (names == "both") + list("abcd"))
    text = "\n".join(map(",".join, rows))
    for variant in (text, "Table 2\n" + text, text.replace(",", ";").replace(".", ",")):
        matrix = symmetric(saved(variant))
        assert_array_equal(matrix, R)
        assert not names or list(matrix) == list(matrix.index) == list("abcd")


@pytest.mark.parametrize(
    "text",
    [
        ",a,b\nb,.9\nc,.5,.8",
        "item,b,c\na,.9,.5\nb,,.8",
        "Variable,1,2,3\n1. a,-\n2. b,.9,-\n3. c,.5,.8,-",
        ",0,1,2\n0,,,\n1,.9,,\n2,.5,.8,",
        "1\n.9 1\n.5 .8 1",
        "a b c\na 1\nb .9 1\nc .5 .8 1",
    ],
)
def test_printed_triangles(saved, text):
    assert_array_equal(symmetric(saved(text)), [[1, 0.9, 0.5], [0.9, 1, 0.8], [0.5, 0.8, 1]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (".9\n.5,.8", "Add a header"),
        ("0,1,2\n,.5,.2\n,,.3", "header or data"),
        ("a,b,c\n9\n5,8", "no diagonal"),
        (",b,a,c\na,1\nb,.9,1\nc,.5,.8,1", "same order"),
    ],
)
def test_doubtful_triangles(saved, text, message):
    with pytest.raises(InputError, match=message):
        symmetric(saved(text))


@pytest.mark.parametrize("text", ["1,.5,.2\n.5,1,\n.2,,", "1,.2,.3\n.2,1,.4\n.3,,1", "1,,\n,.5,1\n.2,.3,1"])
def test_a_square_with_gaps_is_no_triangle(saved, text):
    assert_array_equal(symmetric(saved(text)), np.genfromtxt(text.splitlines(), delimiter=","))


def test_a_ragged_triangle_is_no_table(saved):
    with pytest.raises(InputError, match=r"triangle.*--input"):
        read_table(saved("a,b,c\n1\n.5,1\n.2,.3,1"))


def test_covariances_keep_their_diagonal(saved):
    assert_array_equal(symmetric(saved("9\n5,8")), [[9, 5], [5, 8]])
    assert_array_equal(symmetric(saved("a,b\n.9\n.5,.8")), [[0.9, 0.5], [0.5, 0.8]])


def test_an_empty_row_of_a_sheet_is_counted(tmp_path):
    pytest.importorskip("openpyxl")
    pd.DataFrame({"a": [1.5, None, 3], "b": [4, None, 6]}).to_excel(tmp_path / "t.xlsx", index=False)
    assert read_table(tmp_path / "t.xlsx").a.to_dict() == {0: 1.5, 2: 3}
