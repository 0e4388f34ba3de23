"""From a name, a path or text to an estimator."""

import os
from pathlib import Path

from cse.compiling import artefact_of
from cse.dsl.diagnostics import Source
from cse.dsl.sources import library_path, read_source
from cse.errors import SpecError
from cse.estimator import Estimator


def load(spec: str | os.PathLike[str], name: str | None = None) -> Estimator:
    """A library estimator by name, or one from a `.cse` file. `name` picks one of several in a file."""
    if not isinstance(spec, str | os.PathLike):
        raise SpecError(f"load takes a library name or a path, but got {type(spec).__name__}")
    if isinstance(spec, str) and "{" in spec and not os.path.exists(spec):
        raise SpecError(
            "this looks like a program's text: pass it to cse.compile, and a name or a path to cse.load"
        )
    path = library_path(spec) if isinstance(spec, str) and spec.isidentifier() else Path(spec)
    return Estimator(artefact_of(read_source(path), path.resolve().parent, name))


def compile(source: str, name: str | None = None) -> Estimator:
    """An estimator from a program's text. Its imports are relative to the current folder."""
    if not isinstance(source, str):
        raise SpecError(
            f"compile takes a program's text, but got {type(source).__name__}. Use cse.load for a path."
        )
    return Estimator(artefact_of(Source("<program>", source), Path.cwd(), name))
