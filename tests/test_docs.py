"""The examples in the README and in docs/ run as written."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import cse
from cse.cli import main
from cse.dsl.sources import library_names

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def commands(page):
    lines = "".join(blocks(page, "sh|bash")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if re.match("(scripts/)?cse ", line)]


def pages(chosen=lambda page: True):
    return pytest.mark.parametrize("page", list(filter(chosen, PAGES)), ids=lambda page: page.name)


@pytest.fixture(autouse=True)
def beside_the_examples(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")


@pages(lambda page: blocks(page, "python"))
def test_python_examples(page):
    """In their own process, since a page may register extensions."""
    Path("page.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    done = subprocess.run([sys.executable, "page.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pages(commands)
def test_commands(page):
    for arguments in commands(page):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0, (arguments, result.stderr)


@pages()
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_readme_shows_the_real_proof():
    proof = " ".join(cse.compile(blocks(README, "cse")[0]).explain().split())
    for line in blocks(README, "text")[0].splitlines():
        check, reason = (" ".join(part.split()) for part in (line[:24], line[24:]))
        assert reason in proof.split(check, 1)[1]


def test_library_page_is_complete():
    page = (ROOT / "docs" / "library.md").read_text(encoding="utf-8")
    assert [name for name in library_names() if f"`{name}`" not in page] == []


def test_readme_lists_every_page():
    listed = README.read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in listed] == []


def test_synthetic_table_comes_from_its_script():
    subprocess.run([sys.executable, "examples/synthetic.py", "again.csv"], check=True)
    assert Path("again.csv").read_text() == Path("examples/synthetic.csv").read_text()
