import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

import cse
from cse.cli import main
from cse.runtime import cache

posix = pytest.mark.skipif(not hasattr(os, "getuid"), reason="needs POSIX owners and modes")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CSE_CACHE_DIR", str(tmp_path))
    cache.cache_folder.cache_clear()
    yield tmp_path / "compiled"
    cache.cache_folder.cache_clear()


@posix
@pytest.mark.parametrize(("mode", "is_kept"), [(0o755, True), (0o775, False), (0o777, False)])
def test_the_cache_becomes_private_and_keeps_only_what_was(folder, mode, is_kept):
    (folder / "kernels").mkdir(parents=True)
    folder.chmod(mode)
    assert cache.cache_folder() == folder and folder.stat().st_mode & 0o777 == 0o700
    assert (folder / "kernels").exists() == is_kept


@posix
def test_another_users_folder_is_not_used(folder, monkeypatch):
    folder.mkdir()
    monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    assert cache.cache_folder() != folder and cache.cache_folder().stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("damage", [lambda _: b"", lambda b: b[:-9], lambda b: b.replace(b"lam", b"mal")])
def test_a_damaged_program_is_compiled_again(folder, damage):
    source = cse.load("lasso").source
    (entry,) = folder.glob("programs/*.entry")
    entry.write_bytes(damage(entry.read_bytes()))
    assert cse.load("lasso").source == source and cache.read_entry(entry)


def test_clearing_removes_only_the_cache(folder):
    cse.load("lasso")
    mine = {folder.parent / "notes.txt", folder / "notes.txt"}
    for path in mine:
        path.touch()
    assert CliRunner().invoke(main, ["clear-cache"]).exit_code == 0
    assert set(folder.parent.rglob("*")) == {folder, *mine}


@posix
def test_a_home_that_cannot_be_written(tmp_path):
    """No folder can be made beneath a file, even by root."""
    (home := tmp_path / "home").touch()
    (temporary := tmp_path / "tmp").mkdir()
    (x := tmp_path / "x.csv").write_text("3\n1\n2\n")
    kept = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    result = subprocess.run(
        [sys.executable, "-m", "cse", "fit", "isotonic", "--input", x],
        env=kept | {"HOME": str(home), "TMPDIR": str(temporary)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0 and "optimal" in result.stdout and "set CSE_CACHE_DIR" in result.stderr
    assert not list(temporary.iterdir())
