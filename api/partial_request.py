"""Requests that have enough parameters to reduce, though perhaps not to solve."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cse.data.statistics import keeps_rows
from cse.errors import InputError
from cse.request import DATA_OPTIONS, Request, read_request
from cse.runtime.core.problem import OPTIONS
from cse.runtime.core.program import CompiledProgram
from cse.runtime.core.signature import Signature


def partial_request(
    program: CompiledProgram, x: Any, arguments: Mapping[str, Any], varied: str = ""
) -> Request:
    """It leaves out the parameter `varied`, and those that have no value."""
    declared = program.signature.input
    program.signature.require_known(arguments, (declared.name, *OPTIONS, *DATA_OPTIONS, "executor"))
    sampled = arguments.get("data") is not None or keeps_rows(declared.statistic)
    signature = available(program, arguments, sampled, varied)
    left_out = {p.name for p in program.signature.parameters if p not in signature.parameters}
    present = {name: value for name, value in arguments.items() if name not in left_out}
    request = read_request(program, x, present, signature=signature, stream=True)
    request.warn(stacklevel=4)
    return request


def available(
    program: CompiledProgram, values: Mapping[str, Any], sampled: bool, varied: str = ""
) -> Signature:
    """The signature without the parameters that `values` leaves open. The reducer must need none."""
    signature = program.signature
    passed = {
        p.name for p in signature.parameters if values.get(p.name) is not None or (sampled and p.statistic)
    }
    known = {*passed, signature.input.weighted_by, *(p.name for p in signature.parameters if p.default)} - {
        varied
    }
    known |= {signature.design.name} if signature.design else set()
    sizes = {
        s
        for p in (signature.design, signature.input, *signature.parameters)
        if p and p.name in known
        for s in (*p.shape, p.groups)
    }
    # Each name that has no value, and the parameter that would give it one.
    lacking: dict[Any, str] = {}
    for p in (p for p in signature.parameters if p.name not in known):
        lacking |= dict.fromkeys({p.name, *p.shape, p.groups} - sizes - {*signature.input.shape}, p.name)
    for p in signature.parameters:
        for name in lacking.keys() & {*p.bounds_read, *(() if p.name in passed else p.default_reads)}:
            lacking.setdefault(p.name, lacking[name])
    for name in (name for name in program.reducer.reads if name in lacking and name != varied):
        if lacking[name] == varied:
            raise InputError(f"a default or a bound depends on {varied}, so a tree cannot vary it alone")
        raise InputError(f"the parameter {lacking[name]} of '{program.name}' needs a value")
    parameters = tuple(p for p in signature.parameters if p.name not in lacking)
    return signature.with_only(parameters) if lacking else signature


def taken_by(program: CompiledProgram, values: Mapping[str, Any]) -> dict[str, Any]:
    names = [parameter.name for parameter in program.signature.parameters]
    return {name: values[name] for name in names if values.get(name) is not None}
