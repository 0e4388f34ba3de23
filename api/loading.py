"""From a name, a path or text to an estimator."""

import os
from dataclasses import replace
from pathlib import Path

from cse import store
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
    return _build(read_source(path), path.resolve().parent, name)


def compile(source: str, name: str | None = None) -> Estimator:
    """An estimator from a program's text. Its imports are relative to the current folder."""
    if not isinstance(source, str):
        raise SpecError(
            f"compile takes a program's text, but got {type(source).__name__}. Use cse.load for a path."
        )
    return _build(Source("<program>", source), Path.cwd(), name)


def recompiled(artefact: store.Artefact) -> Estimator:
    """From the texts that it holds, with no need of their files."""
    from cse import extensions
    from cse.compiler import driver, registry

    extensions.load_installed()
    compiled = driver.compile_program(registry.program_of(artefact.name, artefact.sources))
    return Estimator(replace(artefact, proof=compiled.proof, module=compiled.module))


def _build(source: Source, folder: Path, name: str | None) -> Estimator:
    key = store.digest(source.text, str(name), str(folder) if "import" in source.text else "")
    return Estimator(store.fetch(key) or _compile(key, source, folder, name))


def _compile(key: str, source: Source, folder: Path, name: str | None) -> store.Artefact:
    """A program that uses extensions is stored under a key that changes with their source."""
    from cse import extensions

    extensions.load_installed()
    extended_key = store.digest(key, *sorted(extensions.FINGERPRINTS.values()))
    if extensions.FINGERPRINTS and (artefact := store.fetch(extended_key)):
        return artefact
    from cse.compiler.driver import compile_source

    compiled = compile_source(source, folder, name)
    program = compiled.program
    artefact = store.Artefact(
        program.name, program.description, compiled.proof, compiled.module, program.sources
    )
    store.keep(extended_key if set(compiled.declarations) & set(extensions.FINGERPRINTS) else key, artefact)
    return artefact
