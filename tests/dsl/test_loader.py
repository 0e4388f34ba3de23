import pickle
import shutil
import subprocess
import sys

import pytest
from language_helpers import VOCABULARY, estimator, read

from cse.dsl.limits import MAX_CHARACTERS, MAX_IMPORT_DEPTH
from cse.dsl.loader import read_programs, reread
from cse.dsl.sources import library_names, library_path, read_source
from cse.errors import SpecError


def load(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return read_programs(read_source(folder / "top.cse"), VOCABULARY, folder)


def test_diamond_imports_are_reread_without_the_disk(tmp_path):
    files = {
        "top.cse": 'import "sets/left.cse" import "right.cse"\n' + estimator("left + right + box(lam)"),
        "sets/left.cse": 'import "base.cse" set left = box(1)',
        "right.cse": 'import "sets/../sets/base.cse" set right = box(2)',
        "sets/base.cse": "set box(r) = abs(z) <= r\n" + estimator().replace("estimator e", "estimator other"),
    }
    folder = tmp_path.resolve() / "project"
    programs = load(folder, files)
    assert list(programs) == ["e"]
    sources = pickle.loads(pickle.dumps(programs["e"].sources))
    order = ("top.cse", "sets/left.cse", "sets/base.cse", "right.cse")
    assert [source.name for source in sources] == [str(folder / name) for name in order]
    shutil.rmtree(folder)
    assert reread(sources, VOCABULARY) == programs


def test_text_imports_from_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "sets.cse").write_text("set zero = z == 0")
    monkeypatch.chdir(tmp_path)
    assert read('import "sets.cse"' + estimator("zero")) == read(estimator("z == 0"))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"top.cse": 'import "a.cse"', "a.cse": 'import "top.cse"'}, "cycle"),
        ({"top.cse": 'import "set.cse"', "sets.cse": ""}, "Did you mean 'sets.cse'"),
        ({"top.cse": 'import "notes.txt"', "notes.txt": ""}, "only `.cse` files"),
        ({"top.cse": f'import "{"a" * 5000}/b.cse"'}, "there is no file"),
        ({"top.cse": 'import "a.cse" set s = z == 0', "a.cse": "set s = z == 0"}, "defined twice"),
        ({"top.cse": 'import "a.cse" set s = z == 0', "a.cse": "set t = s()"}, "no function or set `s`"),
        ({"top.cse": 'import "a.cse"', "a.cse": "\nset"}, "a.cse:2:1"),
        ({"top.cse": 'import "a.cse"' + " " * 200_000, "a.cse": " " * 200_000}, "limit"),
        (
            {"top.cse": 'import "0.cse"'}
            | {f"{depth}.cse": f'import "{depth + 1}.cse"' for depth in range(MAX_IMPORT_DEPTH + 2)},
            "files deep",
        ),
    ],
)
def test_bad_imports(tmp_path, files, cause):
    with pytest.raises(SpecError, match=cause):
        load(tmp_path, files)


def test_byte_order_marks_and_line_endings(tmp_path):
    text = "# a comment\n" + estimator()
    windows = "\ufeff" + text.replace("\n", "\r\n")
    (tmp_path / "a.cse").write_bytes(windows.encode())
    assert read_source(tmp_path / "a.cse").text == text
    assert read(windows) == read(text.replace("\n", "\r")) == read(text)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), (b"\xff\xfe", "not UTF-8"), (b" " * (MAX_CHARACTERS + 1), "limit")],
    ids=["missing", "undecodable", "oversized"],
)
def test_unreadable_files(tmp_path, content, cause):
    if content:
        (tmp_path / "a.cse").write_bytes(content)
    with pytest.raises(SpecError, match=cause):
        read_source(tmp_path / "a.cse")


@pytest.mark.parametrize("name", library_names())
def test_library_files_define_their_name(name):
    assert name in read_programs(read_source(library_path(name)), VOCABULARY, library_path(name).parent)


def test_a_library_name_is_not_a_path():
    with pytest.raises(SpecError, match="no estimator"):
        library_path("../grammar")


def test_a_file_named_without_its_suffix_is_suggested(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.cse").touch()
    with pytest.raises(SpecError, match=r"the file 'mine\.cse'"):
        library_path("mine")


def test_finding_sources_does_not_import_the_parser():
    code = "import sys, cse.dsl.sources; print('lark' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
