"""New sets, atoms and groups: from Python, or from installed packages."""

import functools
import inspect
import itertools
import keyword
import sys
import uuid
import warnings
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from cse import store
from cse.compiler.extensions import registry
from cse.compiler.extensions.registry import Atom, Group, Set
from cse.dsl import words
from cse.errors import SpecError
from cse.runtime import functions

__all__ = ["Atom", "Group", "Set", "register"]

Declaration = TypeVar("Declaration", Atom, Group, Set)
ENTRY_POINTS = "cse.extensions"
_KERNELS = ("support", "projection", "prox", "value", "gradient", "conjugate", "cvxpy")
_BUILT_IN = {*registry.GROUPS, *registry.ATOMS}
_TAKEN = {*_BUILT_IN, *words.KEYWORDS, *words.RESERVED_VALUES, *words.FUNCTIONS, *words.SET_FUNCTIONS}

# For each outside declaration, a hash of its claims and of the source of its functions.
FINGERPRINTS: dict[str, str] = {}
_serial_numbers = itertools.count()


def register(declaration: Declaration) -> Declaration:
    """Offer a `cse.Set`, `cse.Atom` or `cse.Group` to programs. Its claims are tested at first use."""
    if not isinstance(declaration, Atom | Group | Set):
        raise SpecError(f"register takes a cse.Set, a cse.Atom or a cse.Group, but got {declaration!r:.60}")
    name = declaration.name
    if not (isinstance(name, str) and name.isidentifier() and name.isascii()):
        raise SpecError(f"{name!r} cannot name an extension: use letters, digits and underscores")
    if name in _TAKEN or keyword.iskeyword(name):
        raise SpecError(f"'{name}' is part of the language; give the extension another name")
    kernels = {
        each.name: getattr(declaration, each.name) for each in fields(declaration) if each.name in _KERNELS
    }
    located = {role: _locate(kernel) for role, kernel in kernels.items() if kernel is not None}
    addresses: dict[str, Any] = {role: address for role, (address, _) in located.items()}
    addressed = replace(declaration, **addresses)
    registry.register(registry.validated(addressed))
    FINGERPRINTS[name] = store.digest(repr(addressed), *(source for _, source in located.values()))
    return declaration


def _locate(kernel: Callable[..., Any] | str) -> tuple[str, str]:
    """The address by which emitted code finds a function, and the text of its file."""
    function = functions.resolve(kernel) if isinstance(kernel, str) else kernel
    if not callable(function):
        raise SpecError(f"an extension's functions must be callable, but got {function!r:.60}")
    plain = getattr(function, "py_func", function)
    module, name = getattr(plain, "__module__", None), getattr(plain, "__qualname__", "function")
    home = sys.modules.get(module or "")
    try:
        source = Path(inspect.getfile(plain)).read_text(encoding="utf-8", errors="replace")
    except (OSError, TypeError):
        home = None
    if home is not None and getattr(home, name, None) is function:
        address = f"{module}:{name}"
    else:  # only this process can reach it, and nothing says when it has changed
        address, source = f"{module}:{name} #{next(_serial_numbers)}", uuid.uuid4().hex
    functions.KERNELS[address] = function
    return address, source


@functools.cache
def load_installed() -> None:
    """An entry point names a declaration, a list of them, or a module that registers its own."""
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINTS):
        try:
            offered = entry.load()
            if not isinstance(offered, ModuleType):
                for declaration in offered if isinstance(offered, list | tuple) else [offered]:
                    if getattr(declaration, "name", None) not in FINGERPRINTS:
                        register(declaration)
        except Exception as error:  # one broken package must not take the others down
            warnings.warn(f"the extension '{entry.name}' could not be loaded: {error}", stacklevel=2)
