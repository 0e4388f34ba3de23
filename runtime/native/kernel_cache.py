"""Compiled kernels on disk: one checked file for each signature.

numba's own cache numbers its files through a shared index. Two processes can give one number to different
signatures, and a damaged file or a full disk stops every later call. This subclass uses private parts of
numba, so pyproject.toml bounds its version.
"""

import functools
import hashlib
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from cse.runtime.cache import read_entry, write_entry


@functools.cache
def _announce() -> None:
    """At a prompt or in a notebook, where a long silence looks like a hang."""
    if hasattr(sys, "ps1") or "IPython" in sys.modules:
        print("cse: compiling kernels for this machine; later runs skip this", file=sys.stderr)


class KernelCache(FunctionCache):
    """The name of `folder` must change with every source that goes into the kernel."""

    def __init__(self, function: Callable[..., Any], folder: Path) -> None:
        self._name, self._py_func, self._cache_path = function.__qualname__, function, folder

    def load_overload(self, signature: Any, context: Any) -> CompileResult | None:
        context.refresh()
        if (content := read_entry(self._entry(signature, context.codegen()))) is None:
            _announce()
            return None
        stored, payload = pickle.loads(content)
        return CompileResult._rebuild(context, *payload) if stored == signature else None

    def save_overload(self, signature: Any, result: CompileResult) -> None:
        if not result.library.has_dynamic_globals:  # addresses, which hold in this process alone
            write_entry(self._entry(signature, result.codegen), dumps((signature, result._reduce())))

    def flush(self) -> None:
        for path in self._cache_path.glob(f"{self._py_func.__name__}-*"):
            path.unlink(missing_ok=True)

    def _entry(self, signature: Any, codegen: Any) -> Path:
        function, versions = self._py_func, (numba.__version__, sys.implementation.cache_tag)
        place = function.__module__, function.__code__.co_firstlineno
        key = *place, self._index_key(signature, codegen), versions
        return self._cache_path / f"{function.__name__}-{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}"
