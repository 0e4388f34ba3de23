"""Where compiled code is kept between runs."""

import atexit
import contextlib
import functools
import os
import shutil
import stat
import tempfile
import zlib
from pathlib import Path

import platformdirs

SUBFOLDERS = ("programs", "kernels")


def preferred_folder() -> Path:
    root = os.environ.get("CSE_CACHE_DIR") or platformdirs.user_cache_dir("cse")
    return Path(os.path.expanduser(root), "compiled").absolute()


@functools.cache
def cache_folder() -> Path:
    """A folder that only this user can write, since its files are run as code.

    Where there is none, as in a read-only home, a temporary one serves this process.
    """
    folder = preferred_folder()
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _make_private(folder):
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    folder = Path(tempfile.mkdtemp(prefix="cse-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def clear(folder: Path) -> None:
    """Delete what was compiled, and nothing else that the folder may hold."""
    for name in SUBFOLDERS:
        if (folder / name).is_symlink():
            (folder / name).unlink()
        elif (folder / name).exists():
            shutil.rmtree(folder / name)


def read_entry(path: Path) -> bytes | None:
    """What `write_entry` kept, unless it is absent, cut short or garbled."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    content = stored[4:]
    return content if content and stored[:4] == _checksum(content) else None


def write_entry(path: Path, content: bytes) -> None:
    write_whole(path, _checksum(content) + content)


def write_whole(path: Path, content: bytes) -> None:
    """Whole or not at all. A full disk only costs the next run a compilation."""
    with contextlib.suppress(OSError):
        for folder in (cache_folder(), path.parent):  # the cache may have been deleted meanwhile
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as stage:
            (staged := Path(stage, path.name)).write_bytes(content)
            os.replace(staged, path)


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4, "big")


def _make_private(folder: Path) -> bool:
    """False if the folder is another user's, or stays open to others. What they could have written goes."""
    if not hasattr(os, "getuid"):
        return True
    status, shared = folder.stat(), stat.S_IWGRP | stat.S_IWOTH
    if {status.st_uid, folder.lstat().st_uid} != {os.getuid()}:
        return False
    if status.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        with contextlib.suppress(OSError):  # some mounts refuse this, and some ignore it
            folder.chmod(0o700)
    if folder.stat().st_mode & shared:
        return False
    if status.st_mode & shared:
        try:
            clear(folder)
        except BaseException:
            folder.chmod(status.st_mode)  # or the next run would trust what is left
            raise
    return True
