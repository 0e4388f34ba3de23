"""The examples in the README and in docs/ run as written, and print what the pages say they do."""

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
END = "<end of block>"


def read(path):
    return path.read_text(encoding="utf-8")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", read(page), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", read(page), re.M | re.S)


def shown_outputs(page):
    """For each Python block, the text block that directly follows it, or a wildcard."""
    found = re.findall(r"^```python\n.*?^```\s*(?:^```text\n(.*?)^```)?", read(page), re.M | re.S)
    return [shown or "..." for shown in found]


def agrees(shown, printed):
    """White space does not count, and ``...`` stands for any text."""
    pattern = ".*".join(map(re.escape, "".join(shown.split()).split("...")))
    return bool(re.fullmatch(pattern, "".join(printed.split())))


def commands(page):
    lines = "".join(blocks(page, "sh|bash")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if re.match("(scripts/)?cse ", line)]


def pages(chosen=lambda page: True):
    return pytest.mark.parametrize("page", list(filter(chosen, PAGES)), ids=lambda page: page.name)


@pages(lambda page: blocks(page, "python") or commands(page))
def test_examples(page, tmp_path, monkeypatch):
    """The Python runs in its own process, since a page may register extensions."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    if "examples/" in read(page):
        shutil.copytree(ROOT / "examples", "examples")
    for program in blocks(page, "cse"):
        if named := re.match(r"# (\w+\.cse)\n", program):
            Path(named[1]).write_text(program, encoding="utf-8")
    Path("page.py").write_text(
        "".join(f"{code}print({END!r})\n" for code in blocks(page, "python")), encoding="utf-8"
    )
    done = subprocess.run([sys.executable, "page.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for shown, printed in zip(shown_outputs(page), done.stdout.split(END)[:-1], strict=True):
        assert agrees(shown, printed), printed
    for arguments in commands(page):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0, (arguments, result.stderr)


def test_a_wrong_output_is_noticed():
    assert agrees("a  0.5\n...\nz", "a 0.5\nb 0.1\nz\n")
    assert not any(agrees("a 0.5", printed) for printed in ("a 0.51", "a 015", "b a 0.5", ""))


def test_first_steps_need_no_checkout():
    assert "examples/" not in "".join(blocks(README, "python")) + read(ROOT / "docs" / "tutorials.md")


@pages()
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", read(page), flags=re.S)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_architecture_names_real_code():
    page = read(ROOT / "docs" / "architecture.md")
    assert [path for path in re.findall(r"`(\w+/[\w/.]*)`", page) if not (ROOT / path).exists()] == []
    functions = re.findall(r"`(\w+)` in `(\w+/[\w/.]*)`", page)
    missing = [name for name, path in functions if not re.search(rf"(def|class) {name}\b", read(ROOT / path))]
    assert functions and missing == []


def test_readme_shows_the_real_proof():
    proof = " ".join(cse.compile(blocks(README, "cse")[0]).explain().split())
    for line in blocks(README, "text")[0].splitlines():
        check, reason = (" ".join(part.split()) for part in (line[:24], line[24:]))
        assert reason in proof.split(check, 1)[1]


def test_library_page_is_complete():
    page = read(ROOT / "docs" / "library.md")
    assert [name for name in library_names() if f"`{name}`" not in page] == []


def test_readme_lists_every_page():
    listed = read(README)
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in listed] == []


@pytest.mark.parametrize("name", ["synthetic", "questionnaire"])
def test_synthetic_tables_come_from_their_scripts(name, tmp_path):
    subprocess.run([sys.executable, ROOT / "examples" / f"{name}.py", tmp_path / "again.csv"], check=True)
    assert read(tmp_path / "again.csv") == read(ROOT / "examples" / f"{name}.csv")
