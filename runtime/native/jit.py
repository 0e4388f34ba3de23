"""The one way that kernels are compiled and cached."""

import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from cse.runtime.cache import cache_folder
from cse.runtime.native import linking
from cse.runtime.native.kernel_cache import KernelCache

_REORDERED = {"reassoc", "contract", "nsz"}
_digests: dict[str, str] = {}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on first use. It releases the GIL and keeps IEEE arithmetic."""
    return _compile(function, fastmath=False, _nrt=True)


def vector_kernel(function: Callable[..., Any]) -> Any:
    """As `kernel`, but sums may be reordered so that they vectorise. Infinities still work."""
    return _compile(function, fastmath=_REORDERED, _nrt=True)


def inner_kernel(function: Callable[..., Any]) -> Any:
    """As `vector_kernel`, without reference counts. It must not allocate."""
    return _compile(function, fastmath=_REORDERED, _nrt=False)


def scalar_kernel(function: Callable[..., Any]) -> Any:
    """Inlined by LLVM, so that a loop around it can be vectorised. Its arithmetic is not reordered."""
    return _compile(function, fastmath={"contract"}, _nrt=False, forceinline=True)


def inlined(function: Callable[..., Any]) -> Any:
    """Inlined by numba, so it is compiled as part of each caller, with the caller's options."""
    return _compile(function, inline="always")


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    options |= {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    body = numba.njit(**options)(function)
    compiled = linking.Kernel(body)
    body._cache, compiled._cache = cache_for(function, suffix="-bodies"), cache_for(function)
    return compiled


def cache_for(
    function: Callable[..., Any], home: Callable[..., Any] | None = None, suffix: str = ""
) -> KernelCache:
    """A function that may have no file is kept with `home`, whose file imports all that it calls."""
    return KernelCache(function, cache_folder() / "kernels" / (_digest(home or function) + suffix))


def _digest(function: Callable[..., Any]) -> str:
    """A hash of the kernel's file and of every file that it imports kernels from."""
    module = function.__module__
    if module not in _digests:
        imported = {_home(value) for value in function.__globals__.values()} - {None}
        files = (Path(inspect.getfile(function)), Path(__file__), Path(linking.__file__))
        callees = "".join(_digests.get(name, "") for name in sorted(map(str, imported)))
        content = b"".join(file.read_bytes() for file in files) + callees.encode()
        _digests[module] = hashlib.sha256(content).hexdigest()[:16]
    return _digests[module]


def _home(value: object) -> str | None:
    """The module that defines a kernel or an intrinsic, or a module that may hold some."""
    if inspect.ismodule(value):
        return value.__name__
    is_compiled = isinstance(value, linking.Kernel) or type(value).__module__.startswith("numba.")
    return getattr(value, "__module__", None) if is_compiled else None
