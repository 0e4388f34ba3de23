"""Folders in which files are written before they are moved into place."""

import os
import platform
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

# Only a stage's age can tell that a run on another machine has ended.
ABANDONED_SECONDS = 24 * 3600
_NAME = re.compile(r"\.cse-(?:(?P<host>[0-9a-f]{8})-(?P<pid>[0-9]{1,9})-)?\w{8}")
_HOST = f"{zlib.crc32(os.fsencode(platform.node())):08x}"


@contextmanager
def stage_in(folder: Path) -> Iterator[tuple[Path, Path]]:
    """Two temporary folders inside `folder`: for the new files, and for those that they replace."""
    for other in folder.glob(".cse-*"):
        with suppress(OSError):
            if _is_abandoned(other):
                _clear(other)
    # On Windows, files would keep the owner-only access of a folder made by tempfile.
    stage = folder / f".cse-{_HOST}-{os.getpid()}-{secrets.token_hex(4)}"
    stage.mkdir()
    try:
        for part in ("new", "old"):
            (stage / part).mkdir()
        yield stage / "new", stage / "old"
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def swap_in(names: list[str], folder: Path, new: Path, old: Path) -> None:
    """Replace each file with the staged one, or remove it if none is staged.

    If one fails, as a file open in a spreadsheet can, undo the rest.
    """
    staged = set(os.listdir(new))
    try:
        for name in names:
            if os.path.lexists(folder / name):
                os.replace(folder / name, old / name)
            if name in staged:
                os.replace(new / name, folder / name)
    except BaseException:
        for name in names:
            if os.path.lexists(old / name):
                os.replace(old / name, folder / name)
            elif name in staged and not (new / name).exists():
                (folder / name).unlink()
        raise


def _is_abandoned(stage: Path) -> bool:
    found = _NAME.fullmatch(stage.name)
    if not found or stage.is_symlink() or not set(os.listdir(stage)) <= {"new", "old"}:
        return False
    has_ended = found["host"] == _HOST and not psutil.pid_exists(int(found["pid"]))
    return has_ended or time.time() - stage.stat().st_mtime > ABANDONED_SECONDS


def _clear(stage: Path) -> None:
    """A run killed between two renames has left the only copy of a file here."""
    if not (stage / "old").is_symlink():
        for file in stage.glob("old/*"):
            if not os.path.lexists(stage.parent / file.name):
                os.replace(file, stage.parent / file.name)
    shutil.rmtree(stage)
