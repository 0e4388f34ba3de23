"""The command line."""

import atexit
import contextlib
import gc
import io
import os
import sys
from typing import Any

from cse.cli.commands import ERROR, INTERRUPTED, REFUSED, main
from cse.cli.terminal import tell
from cse.runtime.parallel.interrupts import terminable
from cse.runtime.parallel.threads import has_background_work

__all__ = ["main", "run"]


def run() -> None:
    """As a process of its own, which need not search the libraries' many lasting objects for garbage."""
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    sys.unraisablehook = _unraisable
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with terminable():
            main()
    except SystemExit as ending:
        if ending.code == INTERRUPTED and has_background_work():
            sys.stdout.flush()
            os._exit(INTERRUPTED)
        raise
    except OSError as error:
        _fail(": ".join(str(part) for part in (error.filename, error.strerror or error) if part))
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        _fail(f"a fault in cse: {error!r}. PYTHONDEVMODE=1 shows where")


def _unraisable(report: Any) -> None:
    """Ctrl-C inside one of LLVM's callbacks cannot propagate, and leaves a kernel half made."""
    if isinstance(report.exc_value, KeyboardInterrupt):
        tell("interrupted")
        os._exit(INTERRUPTED)
    sys.__unraisablehook__(report)


def _fail(message: str) -> None:
    with contextlib.suppress(OSError):
        tell(message, ERROR)
    # What a full disk refused is still in the buffer, and would fail again on exit.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.exit(REFUSED)
