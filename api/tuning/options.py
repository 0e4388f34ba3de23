"""The options of paths, selection and resampling."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

from cse.errors import InputError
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
