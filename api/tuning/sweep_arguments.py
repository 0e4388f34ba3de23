"""From the arguments of a call to its sweep."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cse.backends import warn_before
from cse.errors import InputError, suggestion
from cse.executors.adapters import with_executor
from cse.partial_request import taken_by
from cse.request import DATA_OPTIONS, read_request
from cse.runtime.core.arrays import Array
from cse.runtime.core.problem import OPTIONS, Varied
from cse.runtime.core.program import CompiledProgram
from cse.tuning.sweep import Limits, Sweep


def open_sweep(
    program: CompiledProgram,
    x: Any,
    arguments: Mapping[str, Any],
    options: Sequence[str],
    executor: Any,
    second: str | None = None,
) -> tuple[Sweep, Array | None]:
    """The sweep for the arguments of a call, and the checked values if it gives any.

    A `second` parameter is left without a value, for `Sweep.with_fixed`.
    """
    arguments, signature = dict(arguments), program.signature
    own = ("over", "backend", "max_block", "max_edges")
    known = (signature.input.name, *OPTIONS, *DATA_OPTIONS, *own, *options, "progress", "executor")
    signature.require_known(arguments, known)
    over, backend, max_block, max_edges = (arguments.pop(name, None) for name in own)
    over = _varied_name(program, over, arguments)
    varied, values = Varied.of(signature, over, arguments), arguments.pop(over, None)
    others = Varied.of(varied.others, second, arguments).others if second else varied.others
    request = read_request(program, x, arguments, signature=others, stream=True, takes_variant=True)
    program = request.variant or program
    request = replace(request, problem=with_executor(request.problem, executor))
    limits = Limits(max_block, max_edges)
    if max_edges is not None and program.result == "clusters":
        raise InputError(
            "a clustering has no edges for max_edges to count; limit it with steps or time_limit"
        )
    sweep = Sweep(program, request, over, taken_by(program, arguments), backend or "native", limits)
    values = values if values is None or second else sweep.checked(values)
    warn_before(program, request, sweep.backend, stacklevel=5)
    return sweep, values


def take_second(program: CompiledProgram, arguments: dict[str, Any]) -> tuple[str, Any] | None:
    """If two parameters vary, take one out with its values, and leave in `over` the one to walk along."""
    over, listed = arguments.get("over"), _listed(program, arguments)
    named = list(over) if isinstance(over, list | tuple) else [] if over is None else [over]
    names = [_varied_name(program, name, arguments) for name in named]
    if len(set(names)) < len(names):
        raise InputError(f"over names a parameter twice: {', '.join(names)}")
    names += [name for name in listed if name not in names]
    if len(names) > 2:
        raise InputError(f"at most two parameters can be chosen at once, but {', '.join(names)} vary")
    if len(names) < 2:
        arguments["over"] = names[0] if names else None
        return None
    levels, declared = program.levels, {each.name: each for each in program.signature.parameters}

    def unfitness(name: str) -> tuple[bool, ...]:
        """Paths are quickest along a level. A parameter that the other's bounds read is fixed first."""
        is_read = any(name in declared[other].bounds_read for other in names)
        return is_read, name not in levels, name in levels and not levels[name].grows

    arguments["over"], second = sorted(names, key=unfitness)
    return second, arguments.pop(second, None)


def _listed(program: CompiledProgram, arguments: Mapping[str, Any]) -> list[str]:
    given = {p.name: arguments.get(p.name, 0) for p in program.signature.parameters if not p.shape}
    return [
        name for name, value in given.items() if isinstance(value, list | tuple | range) or np.ndim(value)
    ]


def _varied_name(program: CompiledProgram, over: str | None, arguments: Mapping[str, Any]) -> str:
    """`over`, or else the scalar parameter given as a list, or else the first level that has no value."""
    scalars = [p.name for p in program.signature.parameters if not p.shape]
    if isinstance(over, list | tuple):
        raise InputError("a path varies one parameter, so over is one name; select can take two")
    if over is not None:
        if over not in scalars:
            raise InputError(f"{over!r} is not a scalar parameter. {suggestion(str(over), scalars)}")
        return over
    listed = _listed(program, arguments)
    if len(listed) > 1:
        raise InputError(f"only one parameter can vary, but {' and '.join(listed)} are lists")
    levels = program.levels
    required = [p.name for p in program.signature.parameters if p.default is None]
    open_levels = [name for name in levels if arguments.get(name) is None and name in required]
    for name in (*listed, *open_levels, *levels):
        return name
    hint = f" Name one of {', '.join(scalars)} with over=." if scalars else ""
    raise InputError(f"the set of '{program.name}' has no parameter to vary.{hint}")
