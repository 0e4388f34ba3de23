"""Taking options out of the arguments of a call, and checking them."""

from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from cse.errors import InputError, suggestion
from cse.runtime.core.program import CompiledProgram


def take_options(program: CompiledProgram, arguments: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """Move these options out of `arguments`. A parameter of the same name comes first."""
    parameters = [parameter.name for parameter in program.signature.parameters]
    taken = {name: arguments.pop(name, None) for name in names if name not in parameters}
    return {name: value for name, value in taken.items() if value is not None}


def require_share(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{name} must be a number between 0 and 1, but it is {value!r:.60}")


def require_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, but it is {value!r:.60}")


def require_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, but it is {value!r:.60}")


def require_among(noun: str, value: Any, known: Collection[str]) -> None:
    if not isinstance(value, str) or value not in known:
        raise InputError(f"there is no {noun} {value!r}. {suggestion(str(value), known)}")
