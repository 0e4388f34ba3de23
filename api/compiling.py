"""From a program's text to its stored artefact. The compiler is imported only when the cache misses."""

from dataclasses import replace
from pathlib import Path

from cse import store
from cse.dsl.diagnostics import Source
from cse.runtime.modules import digest


def recompiled(artefact: store.Artefact) -> store.Artefact:
    """From the texts that it holds, with no need of their files."""
    from cse import extensions
    from cse.compiler import driver
    from cse.compiler.extensions import registry

    extensions.load_installed()
    compiled = driver.compile_program(registry.program_of(artefact.name, artefact.sources))
    return replace(artefact, proof=compiled.proof, module=compiled.module)


def artefact_of(source: Source, folder: Path, name: str | None) -> store.Artefact:
    key = digest(source.text, str(name), str(folder) if "import" in source.text else "")
    return store.fetch(key) or _compile(key, source, folder, name)


def _compile(key: str, source: Source, folder: Path, name: str | None) -> store.Artefact:
    """A program that uses extensions is stored under a key that changes with their source.

    So is one that uses a built-in which an extension may come to hide.
    """
    from cse import extensions

    extensions.load_installed()
    extended_key = digest(key, *sorted(extensions.FINGERPRINTS.values()))
    if artefact := store.fetch(extended_key):
        return artefact
    from cse.compiler.driver import compile_source

    compiled = compile_source(source, folder, name)
    program = compiled.program
    artefact = store.Artefact(
        program.name, program.description, compiled.proof, compiled.module, program.sources
    )
    store.keep(
        extended_key
        if set(compiled.declarations) & set(extensions.FINGERPRINTS) or compiled.may_be_hidden
        else key,
        artefact,
    )
    return artefact
