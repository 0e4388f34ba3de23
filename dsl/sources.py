"""Reading program files, and finding those of the library."""

import os
from pathlib import Path

from cse.dsl.diagnostics import Source
from cse.dsl.limits import MAX_CHARACTERS
from cse.errors import SpecError, suggestion

LIBRARY = Path(__file__).parent / "library"


def read_source(path: Path) -> Source:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise SpecError(f"cannot read {path}: it is not UTF-8 text") from None
    except OSError as error:
        raise SpecError(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise SpecError(f"cannot read {str(path)!r}: it is not a valid path") from None
    if len(text) > MAX_CHARACTERS:
        raise SpecError(f"cannot read {path}: it is longer than the limit of {MAX_CHARACTERS:,} characters")
    return Source(str(path), text)


def library_names() -> list[str]:
    return sorted(path.stem for path in LIBRARY.glob("*.cse"))


def library_path(name: str) -> Path:
    names = library_names()
    if name not in names:
        file = f"{name}.cse"
        hint = f"Did you mean the file '{file}'?" if os.path.isfile(file) else suggestion(name, names)
        raise SpecError(f"the library has no estimator '{name}'. {hint} `cse list` describes the library.")
    return LIBRARY / f"{name}.cse"
