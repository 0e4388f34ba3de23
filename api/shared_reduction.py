"""One reduction for a collection of estimators, and fits that start from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cse.errors import InputError, suggestion
from cse.executors.adapters import as_executor, with_executor
from cse.partial_request import available, partial_request, taken_by
from cse.request import Request, data_options, parameter_values
from cse.runtime.core.arrays import Array
from cse.runtime.core.problem import Problem, pose
from cse.runtime.core.program import CompiledProgram
from cse.runtime.core.signature import Signature
from cse.runtime.parallel.interrupts import plain_interrupts
from cse.runtime.reductions.reduction import Member, Reducer, Reduction
from cse.store import Versioned


class SharedReduction(Versioned):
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
        return self._request.axes[0 if self._first.signature.design else -1]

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
        if self._first.signature.design:
            raise InputError("a regression screens as it solves, so pass its data and not a reduction")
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

    def include(self, others: Sequence[CompiledProgram], arguments: Mapping[str, Any], executor: Any) -> None:
        """Become a reduction that serves these too: a member's own if one does, or else the join of all."""
        members = [(self._first.reducer, self._request.problem, self._reduction)]
        for program in others:
            self._require_alike(program)
            self.params |= taken_by(program, arguments)
            signature = available(program, self.params, self._request.samples is not None)
            problem = self._request_for(program, signature, {}).problem
            own = program.reducer.reduce(with_executor(problem, executor))
            members.append((program.reducer, problem, own))
        for program in (self._first, *others):
            if not program.reducer.reduces_input:
                raise InputError(
                    f"'{program.name}' fails dual invariance, so it needs all of x; see explain()"
                )
        reductions = sorted((own for _, _, own in members), key=lambda own: own.kind)
        serving = (each for each in reductions if all(_serves(each, member) for member in members))
        kinds = list(dict.fromkeys(own.kind for own in reductions))
        kind = kinds[0] if len(kinds) == 1 else f"join of {' and '.join(kinds)}"
        self._reduction = next(serving, None) or self._first.reducer.join(kind, members)

    def _require_alike(self, other: CompiledProgram) -> None:
        first = self._first
        inputs = [program.signature.input for program in (first, other)]

        def refuse(what: str, values: Sequence[str]) -> InputError:
            return InputError(
                f"no one reduction serves both, as their {what} differ: "
                f"'{first.name}' has {values[0]} and '{other.name}' has {values[1]}"
            )

        if first.signature.design or other.signature.design:
            raise InputError("a regression screens as it solves, so it shares no reduction")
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
        values = {p.name: self.params[p.name] for p in signature.parameters if p.name in self.params}
        values |= {name: value for name, value in arguments.items() if value is not None}
        values = parameter_values(signature, values, base.axes, base.samples)
        if (mask := self._first.signature.mask) or signature.mask:
            if not (mask and signature.mask):
                raise InputError("no one reduction serves both, as only one of them takes missing cells")
            values[signature.mask.name] = getattr(base.problem.params, mask.name)
        unweighted = replace(signature, input=replace(declared, weighted_by=None))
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
    shared.include(members[1:], arguments, executor)
    return shared


def _class_weights(program: CompiledProgram, problem: Problem) -> Any:
    name = program.signature.input.weighted_by
    return getattr(problem.params, name) if name else 1.0


def _require_reduction(program: CompiledProgram) -> None:
    if type(program.reducer) is Reducer:
        raise InputError(f"'{program.name}' has no reduction, so it needs all of x; explain() says why")


def _serves(shared: Reduction, member: Member) -> bool:
    reducer, problem, own = member
    return (own.reduces_input or not shared.reduces_input) and reducer.serves(shared, own, problem)
