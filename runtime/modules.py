"""Emitted modules, imported from their text so that any process can have them."""

from __future__ import annotations

import hashlib
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from cse.runtime.cache import cache_folder, write_whole

if TYPE_CHECKING:
    from cse.runtime.core.program import CompiledProgram

# The arguments of `import_text`, by the name of the module that it made.
ORIGINS: dict[str, tuple[str, str]] = {}


def digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="replace")).hexdigest()[:24]


def import_text(name: str, text: str) -> ModuleType:
    """Run an emitted module. Its file is there for tracebacks and readers; the text is what runs."""
    unique = f"cse_{name[:40]}_{digest(text)}"
    if unique not in sys.modules:
        module = ModuleType(unique)
        module.__file__ = str(cache_folder() / "programs" / f"{unique}.py")
        if not os.path.exists(module.__file__):
            write_whole(Path(module.__file__), text.encode())
        ORIGINS[unique] = name, text
        exec(compile(text, module.__file__, "exec"), vars(module))
        sys.modules.setdefault(unique, module)  # another thread may have been first
    return sys.modules[unique]


def load_program(name: str, text: str) -> CompiledProgram:
    return import_text(name, text).PROGRAM
