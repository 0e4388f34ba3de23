"""One reduction for a collection of estimators, and fits that start from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cse.data.statistics import keeps_rows
from cse.errors import InputError, suggestion
from cse.executors.adapters import as_executor, with_executor
from cse.request import DATA_OPTIONS, Request, data_options, parameter_values, read_request
from cse.runtime.core.arrays import Array
from cse.runtime.core.problem import OPTIONS, Problem, pose
from cse.runtime.core.program import CompiledProgram
from cse.runtime.core.signature import Signature
from cse.runtime.parallel.interrupts import plain_interrupts
from cse.runtime.reductions.reduction import Member, Reducer, Reduction


class SharedReduction:
    """A reduction with the input and the parameters it was made from. Pass it to `fit` in place of x."""

    def __init__(
        self, program: CompiledProgram, x: Any, arguments: Mapping[str, Any], executor: Any = None
    ) -> None:
        self._first, self._statistic = program, arguments.get("statistic")
        self.params = taken_by(program, arguments)
        self._request = partial_request(program, x, arguments)
        with plain_interrupts():
            self._reduction = program.reducer.reduce(with_executor(self._request.problem, executor))

    @property
    def kind(self) -> str:
        return self._reduction.kind

    @property
    def labels(self) -> Array:
        """The block of each variable; for a mask of entries, 0 where kept and -1 where dropped."""
        return self._reduction.labels

    @property
    def x(self) -> Array:
        """The reduced input, Qx."""
        return self._reduction.x

    @property
    def names(self) -> Any:
        return self._request.axes[-1]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._reduction, name)

    def __repr__(self) -> str:
        return repr(self._reduction)

    def serve(
        self, program: CompiledProgram, arguments: Mapping[str, Any], executor: Any = None
    ) -> tuple[Request, Reduction]:
        """The problem on the original x, and the estimator's own reduction, which must refine this one."""
        if any(arguments.get(name) is not None for name in data_options(program.signature)):
            raise InputError(
                "a reduction brings its own input, so pass no data= or options for samples with it"
            )
        if program is not self._first:
            self._require_alike(program)
        request = self._request_for(program, program.signature, arguments)
        for name in list(program.levels)[:1]:
            level, made_at = getattr(request.problem.params, name), self.params.get(name)
            if made_at is not None and level < made_at:
                raise InputError(
                    f"this reduction was made at {name}={made_at:g}, so it does not serve the smaller "
                    f"{name}={level:g}. Reduce again at that level, or pass x itself."
                )
        request.problem.x.require_unchanged()
        own = program.reducer.reduce(with_executor(request.problem, executor))
        if not _serves(self._reduction, (program.reducer, request.problem, own)):
            raise InputError(
                f"this reduction does not serve '{program.name}' with these parameters: its own "
                f"({own.kind}) keeps a part of x that this one drops. Add it to cse.reduce, or pass x itself."
            )
        return request, own

    def _include(
        self, others: Sequence[CompiledProgram], arguments: Mapping[str, Any], executor: Any
    ) -> None:
        members = [(self._first.reducer, self._request.problem, self._reduction)]
        for program in others:
            self._require_alike(program)
            self.params |= taken_by(program, arguments)
            signature = _available(program, self.params, self._request.samples is not None)
            problem = self._request_for(program, signature, {}).problem
            members.append(
                (program.reducer, problem, program.reducer.reduce(with_executor(problem, executor)))
            )
        for program in (self._first, *others):
            if not program.reducer.reduces_input:
                raise InputError(
                    f"'{program.name}' fails dual invariance, so it needs all of x; see explain()"
                )
        self._reduction = _join(members)

    def _require_alike(self, other: CompiledProgram) -> None:
        first = self._first
        inputs = [program.signature.input for program in (first, other)]

        def refuse(what: str, values: Sequence[str]) -> InputError:
            return InputError(
                f"no one reduction serves both, as their {what} differ: "
                f"'{first.name}' has {values[0]} and '{other.name}' has {values[1]}"
            )

        if inputs[0].kind != inputs[1].kind:
            raise refuse("spaces", [declared.kind for declared in inputs])
        statistics = [f"{self._statistic or d.statistic}{' of spins' * d.of_spins}" for d in inputs]
        samples = self._request.samples
        if samples and not samples.statistic.keeps_rows and statistics[0] != statistics[1]:
            raise refuse("statistics", statistics)
        _require_reduction(first)
        _require_reduction(other)
        if type(first.reducer) is not type(other.reducer):
            raise refuse("kinds of projection", [first.reducer.kind, other.reducer.kind])

    def _request_for(
        self, program: CompiledProgram, signature: Signature, arguments: Mapping[str, Any]
    ) -> Request:
        """The statistic is not computed again. The stored x carries its class weights already."""
        base, declared = self._request, signature.input
        values = taken_by(program, self.params) | {k: v for k, v in arguments.items() if v is not None}
        values = parameter_values(signature, values, base.axes, base.samples)
        unweighted = replace(signature, input=replace(declared, weighted_by=None))
        values = {name: value for name, value in values.items() if name not in _left_out(program, signature)}
        problem = pose(unweighted, base.problem.x, values, program.tol, base.axes[-1])
        if np.any(_class_weights(program, problem) != _class_weights(self._first, base.problem)):
            raise InputError(f"'{program.name}' weights the classes of x otherwise than this reduction does")
        return replace(base, problem=problem)


def reduce_for_all(
    members: Sequence[CompiledProgram], x: Any, arguments: Mapping[str, Any], executor: Any
) -> SharedReduction:
    first = members[0]
    about_input = (first.signature.input.name, *data_options(*(m.signature for m in members)))
    known = {p.name for member in members for p in member.signature.parameters}.union(about_input)
    for name in sorted(arguments.keys() - known):
        raise InputError(
            f"no estimator here has a parameter '{name}'. {suggestion(name, {*known, 'executor'})}"
        )
    for member in members:
        _require_reduction(member)
    own = taken_by(first, arguments) | {name: arguments[name] for name in about_input if name in arguments}
    executor = as_executor(executor)
    shared = SharedReduction(first, x, own, executor)
    shared._include(members[1:], arguments, executor)
    return shared


def partial_request(
    program: CompiledProgram, x: Any, arguments: Mapping[str, Any], varied: str = ""
) -> Request:
    """A request with enough parameters to reduce. It leaves out `varied`, and those that have no value."""
    declared = program.signature.input
    program.signature.require_known(arguments, (declared.name, *OPTIONS, *DATA_OPTIONS, "executor"))
    sampled = arguments.get("data") is not None or keeps_rows(declared.statistic)
    signature = _available(program, arguments, sampled, varied)
    present = {name: value for name, value in arguments.items() if name not in _left_out(program, signature)}
    request = read_request(program, x, present, signature=signature, stream=True)
    request.warn(stacklevel=4)
    return request


def _available(
    program: CompiledProgram, values: Mapping[str, Any], sampled: bool, varied: str = ""
) -> Signature:
    signature = program.signature
    passed = {
        p.name for p in signature.parameters if values.get(p.name) is not None or (sampled and p.statistic)
    }
    known = {*passed, signature.input.weighted_by, *(p.name for p in signature.parameters if p.default)} - {
        varied
    }
    sizes = {
        s for p in (signature.input, *signature.parameters) if p.name in known for s in (*p.shape, p.groups)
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
    return replace(signature, parameters=parameters, coverage=None) if lacking else signature


def _left_out(program: CompiledProgram, signature: Signature) -> set[str]:
    return {p.name for p in program.signature.parameters} - {p.name for p in signature.parameters}


def taken_by(program: CompiledProgram, values: Mapping[str, Any]) -> dict[str, Any]:
    names = [parameter.name for parameter in program.signature.parameters]
    return {name: values[name] for name in names if values.get(name) is not None}


def _class_weights(program: CompiledProgram, problem: Problem) -> Any:
    name = program.signature.input.weighted_by
    return getattr(problem.params, name) if name else 1.0


def _require_reduction(program: CompiledProgram) -> None:
    if type(program.reducer) is Reducer:
        raise InputError(f"'{program.name}' has no reduction, so it needs all of x; explain() says why")


def _join(members: Sequence[Member]) -> Reduction:
    """A member's own reduction if that serves all, and otherwise the join of their masks."""
    reductions = sorted((own for _, _, own in members), key=lambda own: own.kind)
    for candidate in reductions:
        if all(_serves(candidate, member) for member in members):
            return candidate
    kinds = list(dict.fromkeys(own.kind for own in reductions))
    return members[0][0].join(kinds[0] if len(kinds) == 1 else f"join of {' and '.join(kinds)}", members)


def _serves(shared: Reduction, member: Member) -> bool:
    reducer, problem, own = member
    return (own.reduces_input or not shared.reduces_input) and reducer.serves(shared, own, problem)
