"""Source text to typed programs: follows the imports, then checks each estimator of the top file."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from cse.dsl.checks.definitions import SetDefinition, define_sets
from cse.dsl.checks.estimators import check_estimators
from cse.dsl.diagnostics import Source, Span, refusal
from cse.dsl.limits import MAX_CHARACTERS, MAX_IMPORT_DEPTH
from cse.dsl.program import TypedProgram, Vocabulary
from cse.dsl.sources import read_source
from cse.dsl.syntax import Syntax, parse
from cse.errors import SpecError, suggestion

# Given the importing source, the number of one of its import lines and that line's quoted path.
Fetch = Callable[[Source, int, Syntax], Source]


def read_programs(source: Source, vocabulary: Vocabulary, folder: Path | None) -> dict[str, TypedProgram]:
    """The estimators that `source` itself defines. Its imports start from `folder`, or the current one."""

    def fetch(importer: Source, number: int, quoted: Syntax) -> Source:
        base = (folder or Path()) if importer.name == source.name else Path(importer.name).parent
        return _read_import(base, quoted)

    return _Loader(fetch, vocabulary).programs(source)


def reread(sources: tuple[Source, ...], vocabulary: Vocabulary) -> dict[str, TypedProgram]:
    """Rebuild the estimators from a `TypedProgram.sources`, without touching the disk."""
    named = {source.name: source for source in sources}

    def fetch(importer: Source, number: int, quoted: Syntax) -> Source:
        return named[importer.imports[number]]

    return _Loader(fetch, vocabulary).programs(sources[0])


class _Loader:
    def __init__(self, fetch: Fetch, vocabulary: Vocabulary) -> None:
        self.fetch = fetch
        self.vocabulary = vocabulary
        self.sources: dict[str, Source] = {}
        self.sets: dict[str, dict[str, SetDefinition]] = {}
        self.characters = 0

    def programs(self, source: Source) -> dict[str, TypedProgram]:
        estimators = [item for item in self._load(source, ()) if item.kind == "estimator"]
        sources = tuple(self.sources.values())
        return check_estimators(estimators, self.sets[source.name], self.vocabulary, sources)

    def _load(self, source: Source, importers: tuple[str, ...]) -> tuple[Syntax, ...]:
        source = replace(
            source, text=source.text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        )
        self.sources[source.name] = source
        self.characters += len(source.text)
        if self.characters > MAX_CHARACTERS:
            cause = f"the program and its imports are longer than the limit of {MAX_CHARACTERS:,} characters"
            raise refusal(Span(source, 0, 0), cause, "Pass data as parameters, and split the file.")
        items = parse(source)
        chain = (*importers, source.name)
        paths = [item.parts[0] for item in items if item.kind == "import_line"]
        imports = [self._follow(source, number, quoted, chain) for number, quoted in enumerate(paths)]
        self.sources[source.name] = replace(source, imports=tuple(imports))
        imported = [self.sets[name] for name in dict.fromkeys(imports)]
        self.sets[source.name] = define_sets(items, imported, self.vocabulary)
        return items

    def _follow(self, source: Source, number: int, quoted: Syntax, chain: tuple[str, ...]) -> str:
        imported = self.fetch(source, number, quoted)
        if imported.name in chain:
            cycle = " -> ".join(
                Path(name).name for name in (*chain[chain.index(imported.name) :], imported.name)
            )
            fix = "Move the sets that they share into a file that imports none of them."
            raise refusal(quoted.span, f"the imports form a cycle: {cycle}", fix)
        if len(chain) > MAX_IMPORT_DEPTH:
            cause = f"imports are nested more than {MAX_IMPORT_DEPTH} files deep"
            raise refusal(quoted.span, cause, "Import the files directly.")
        if imported.name not in self.sources:
            self._load(imported, chain)
        return imported.name


def _read_import(folder: Path, quoted: Syntax) -> Source:
    written = quoted.word[1:-1]
    if not written.endswith(".cse") or not written.isprintable():
        raise refusal(quoted.span, "only `.cse` files can be imported", 'For example: `import "sets.cse"`.')
    path = Path(os.path.realpath(folder / written))
    if not os.path.isfile(path):
        beside = [file.name for file in path.parent.glob("*.cse")] if os.path.isdir(path.parent) else []
        fix = f"The path is relative to the importing file. {suggestion(path.name, beside) if beside else ''}"
        raise refusal(quoted.span, f"there is no file `{written}` to import", fix.strip())
    try:
        return read_source(path)
    except SpecError as error:
        raise refusal(quoted.span, str(error), "Import a readable `.cse` file, saved as UTF-8.") from None
