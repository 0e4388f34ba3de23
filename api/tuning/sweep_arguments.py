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
    program: CompiledProgram, x: Any, arguments: Mapping[str, Any], options: Sequence[str], executor: Any
) -> tuple[Sweep, Array | None]:
    """The sweep for the arguments of a call, and the checked values if it gives any."""
    arguments, signature = dict(arguments), program.signature
    own = ("over", "backend", "max_block", "max_edges")
    known = (signature.input.name, *OPTIONS, *DATA_OPTIONS, *own, *options, "progress", "executor")
    signature.require_known(arguments, known)
    over, backend, max_block, max_edges = (arguments.pop(name, None) for name in own)
    over = _varied_name(program, over, arguments)
    varied, values = Varied.of(signature, over, arguments), arguments.pop(over, None)
    request = read_request(program, x, arguments, signature=varied.others, stream=True, takes_variant=True)
    program = request.variant or program
    request = replace(request, problem=with_executor(request.problem, executor))
    limits = Limits(max_block, max_edges)
    if max_edges is not None and program.result == "clusters":
        raise InputError(
            "a clustering has no edges for max_edges to count; limit it with steps or time_limit"
        )
    sweep = Sweep(program, request, over, taken_by(program, arguments), backend or "native", limits)
    values = None if values is None else sweep.checked(values)
    warn_before(program, request, sweep.backend, stacklevel=5)
    return sweep, values


def _varied_name(program: CompiledProgram, over: str | None, arguments: Mapping[str, Any]) -> str:
    """`over`, or else the scalar parameter given as a list, or else the first level that has no value."""
    scalars = [p.name for p in program.signature.parameters if not p.shape]
    if over is not None:
        if over not in scalars:
            raise InputError(f"{over!r} is not a scalar parameter. {suggestion(str(over), scalars)}")
        return over
    listed = [
        n
        for n in scalars
        if isinstance(arguments.get(n), list | tuple | range) or np.ndim(arguments.get(n, 0))
    ]
    if len(listed) > 1:
        raise InputError(f"only one parameter can vary, but {' and '.join(listed)} are lists")
    levels = program.levels
    required = [p.name for p in program.signature.parameters if p.default is None]
    open_levels = [name for name in levels if arguments.get(name) is None and name in required]
    for name in (*listed, *open_levels, *levels):
        return name
    hint = f" Name one of {', '.join(scalars)} with over=." if scalars else ""
    raise InputError(f"the set of '{program.name}' has no parameter to vary.{hint}")
