"""Where compiled code is kept between runs."""

import atexit
import functools
import os
import shutil
import tempfile
from pathlib import Path

import platformdirs


def preferred_folder() -> Path:
    return Path(os.environ.get("CSE_CACHE_DIR") or platformdirs.user_cache_dir("cse"))


@functools.cache
def cache_folder() -> Path:
    """A folder that only this user can write, since its files are run as code.

    Where there is none, as in a read-only home, a temporary one serves this process.
    """
    folder = preferred_folder() / "compiled"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not hasattr(os, "getuid") or folder.stat().st_uid == os.getuid():
            folder.chmod(0o700)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    except OSError:
        pass
    folder = Path(tempfile.mkdtemp(prefix="cse-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
