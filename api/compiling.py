"""From a program's text to its stored artefact. The compiler is imported only when the cache misses."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from cse import store
from cse.dsl.diagnostics import Source
from cse.runtime.modules import digest, load_program

if TYPE_CHECKING:
    from cse.compiler.driver import Compiled
    from cse.runtime.core.program import CompiledProgram


def recompiled(artefact: store.Artefact) -> store.Artefact:
    """From the texts that it holds, with no need of their files."""
    from cse import extensions
    from cse.compiler import driver
    from cse.compiler.extensions import registry

    extensions.load_installed()
    compiled = driver.compile_program(registry.program_of(artefact.name, artefact.sources))
    return replace(artefact, proof=compiled.proof, module=compiled.module)


def artefact_of(source: Source, folder: Path, name: str | None) -> store.Artefact:
    def build() -> Compiled:
        from cse.compiler.driver import compile_source

        return compile_source(source, folder, name)

    return _stored(digest(source.text, str(name), str(folder) if "import" in source.text else ""), build)


def masked(program: CompiledProgram) -> CompiledProgram:
    """The program for the observed cells alone. It is compiled when some are first missing."""
    return _variant(program, "masked")


def unpenalised(program: CompiledProgram) -> CompiledProgram:
    """The program for a refit. It is compiled for the first one."""
    return _variant(program, "unpenalised")


def _variant(program: CompiledProgram, kind: str) -> CompiledProgram:
    def build() -> Compiled:
        from cse.compiler.driver import compile_program
        from cse.compiler.extensions.registry import program_of
        from cse.compiler.planning.masking import masked_sources
        from cse.compiler.planning.refitting import refit_sources

        rewrite = masked_sources if kind == "masked" else refit_sources
        sources = rewrite(program_of(program.name, program.sources))
        return compile_program(program_of(program.name, sources))

    return load_program(
        program.name, _stored(digest(kind, program.name, repr(program.sources)), build).module
    )


def _stored(key: str, build: Callable[[], Compiled]) -> store.Artefact:
    """A program that uses extensions is stored under a key that changes with their source."""
    if artefact := store.fetch(key):
        return artefact
    from cse import extensions

    extensions.load_installed()
    extended_key = digest(key, *sorted(extensions.FINGERPRINTS.values()))
    if extensions.FINGERPRINTS and (artefact := store.fetch(extended_key)):
        return artefact
    compiled = build()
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
