"""Compiled programs on disk, found by the content of everything that went into them."""

import contextlib
import functools
import hashlib
import importlib.util
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from cse.dsl.diagnostics import Source
from cse.dsl.sources import read_source
from cse.errors import SpecError, VersionError
from cse.runtime.cache import cache_folder, read_entry, write_entry
from cse.runtime.modules import digest


@dataclass(frozen=True)
class Artefact:
    """All that a fit needs of the compiler. `sources` holds the program's file, then its imports."""

    name: str
    description: str
    proof: str
    module: str
    sources: tuple[Source, ...]


def fetch(key: str) -> Artefact | None:
    """The stored result, if it is whole and the files that it imported are unchanged."""
    if (content := read_entry(_entry(key))) is None:
        return None
    fields = json.loads(content)
    sources = tuple(Source(s["name"], s["text"], tuple(s["imports"])) for s in fields.pop("sources"))
    with contextlib.suppress(SpecError):
        if all(read_source(Path(source.name)).text == source.text for source in sources[1:]):
            return Artefact(**fields, sources=sources)
    return None


def keep(key: str, artefact: Artefact) -> None:
    write_entry(_entry(key), json.dumps(asdict(artefact)).encode())


def _entry(key: str) -> Path:
    return cache_folder() / "programs" / f"{digest(key, _toolchain())}.entry"


@functools.cache
def _toolchain() -> str:
    """Our sources, and the libraries that shape the emitted text, without importing them."""
    hasher = hashlib.sha256(Path(__file__).read_bytes())
    for package in ("cse.dsl", "cse.compiler", "cse.runtime"):
        for path in sorted(_origin(package).parent.rglob("*")):
            if path.suffix in (".py", ".lark"):
                hasher.update(path.read_bytes())
    installed = [(path := _origin(library), path.stat().st_mtime_ns) for library in ("sympy", "lark")]
    return hasher.hexdigest() + str(installed)


@functools.cache
def runtime_digest() -> str:
    """Of the sources that tasks run, wherever they are installed."""
    front = _origin("cse").parent
    apart = {"compiler", "dsl", "errors", "runtime"}  # beneath `front` in a wheel, but not in a checkout
    paths = [path for path in sorted(front.rglob("*.py")) if path.relative_to(front).parts[0] not in apart]
    paths += sorted(_origin("cse.runtime").parent.rglob("*.py"))
    return digest(*(path.read_text(encoding="utf-8") for path in paths))


class Versioned:
    """A result whose pickle opens only in the version of cse that wrote it."""

    def __reduce__(self) -> tuple[Any, ...]:
        # The stamp comes first, so it is checked before any class or function is looked up.
        return _blank, (_Stamp(), type(self)), vars(self)


class _Stamp:
    def __reduce__(self) -> tuple[Any, ...]:
        return require_version, (runtime_digest(),)


def _blank(stamp: None, kind: type) -> object:
    return object.__new__(kind)


def require_version(runtime: str | None) -> None:
    """Pickles name this function and `_blank`, so both must stay here."""
    if runtime != runtime_digest():
        raise VersionError(
            "this result was pickled by another version of cse. Fit again, or open it with that version and "
            "save its results with edges() or frame()."
        )


def _origin(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin)
