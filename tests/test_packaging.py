"""Installed copies work away from the checkout."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import cse

ROOT = Path(__file__).parents[1]
FOLDERS = {"api": "cse", **{name: f"cse/{name}" for name in ("compiler", "dsl", "errors", "runtime")}}
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
OFFLINE = ("--no-deps", "--no-build-isolation", "--no-index")
FIT = """
import sys, cse
print(cse.load("lasso").fit([3.0], lam=1).theta[0])
print(*(module.__file__ for name, module in sys.modules.items() if name.split(".")[0] == "cse"), sep="\\n")
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder) for path in paths}


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_installed_copy_works(route, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    expected = {home / path for folder, home in FOLDERS.items() for path in files(source / folder)}
    if route == "wheel":
        run(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, source)
        [package] = tmp_path.glob("cse_lang-*.whl")
    else:
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for step in (("init",), ("add", "."), (*identity, "commit", "--no-gpg-sign", "-m", "Copy")):
            run("git", *step, cwd=source)
        package = f"git+{source.as_uri()}"
    run(*PIP, "install", *OFFLINE, "--target", site, package)
    shutil.rmtree(source)

    assert {"cse" / path for path in files(site / "cse")} == expected
    away = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site), "CSE_CACHE_DIR": str(tmp_path)}}
    assert "SLT" in run(site / "bin" / "cse", "check", "graphical_lasso", **away)
    answer, *modules = run(sys.executable, "-c", FIT, **away).splitlines()
    assert answer == "2.0"
    assert all(Path(module).is_relative_to(site) for module in modules)


def test_one_version_everywhere():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
    assert cse.__version__ == version
    assert f"## {version}" in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
