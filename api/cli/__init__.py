"""The command line."""

import atexit
import gc

from cse.cli.commands import main

__all__ = ["main", "run"]


def run() -> None:
    """As a process of its own, which need not search the libraries' many lasting objects for garbage."""
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    main()
