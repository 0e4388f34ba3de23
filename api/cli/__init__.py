"""The command line."""

from cse.cli.commands import main

__all__ = ["main"]
