"""One reduction for a collection of estimators, and fits that start from it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from cse.errors import InputError, suggestion
from cse.estimator import Estimator
from cse.request import DATA_OPTIONS, Request, data_options, parameter_values, read_request
from cse.runtime.arrays import Array
from cse.runtime.inputs.stored import Dense
from cse.runtime.layout import whole
from cse.runtime.parallel.interrupts import plain_interrupts
from cse.runtime.problem import OPTIONS, Problem, pose
from cse.runtime.reductions.linkage import bipartite_blocks_of, blocks_of, connected
from cse.runtime.reductions.reduction import Reduction
from cse.runtime.signature import Signature
from cse.tuning.executors import as_executor, with_executor

_PARTITIONS = {"blocks": blocks_of, "rows and columns": bipartite_blocks_of}


class SharedReduction:
    """A reduction with the input and the parameters it was made from. Pass it to `fit` in place of x."""

    def __init__(
        self, estimator: Estimator, x: Any, arguments: Mapping[str, Any], executor: Any = None
    ) -> None:
        self._first, self._statistic = estimator, arguments.get("statistic")
        self.params = taken_by(estimator, arguments)
        with needing_values(estimator), plain_interrupts():
            self._request = partial_request(estimator, x, arguments)
            self._reduction: Reduction = estimator.module.reduce(
                with_executor(self._request.problem, executor)
            )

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
        self, estimator: Estimator, arguments: Mapping[str, Any], executor: Any = None
    ) -> tuple[Request, Reduction]:
        """The problem on the original x, and the estimator's own reduction, which must refine this one."""
        if any(arguments.get(name) is not None for name in data_options(estimator.module.SIGNATURE)):
            raise InputError(
                "a reduction brings its own input, so pass no data= or options for samples with it"
            )
        if estimator.source != self._first.source:
            self._require_alike(estimator)
        request = self._request_for(estimator, estimator.module.SIGNATURE, arguments)
        for name in estimator.module.TRAITS["levels"][:1]:
            level, made_at = getattr(request.problem.given, name), self.params.get(name)
            if made_at is not None and level < made_at:
                raise InputError(
                    f"this reduction was made at {name}={made_at:g}, so it does not serve the smaller "
                    f"{name}={level:g}. Reduce again at that level, or pass x itself."
                )
        request.problem.x.require_unchanged()
        own = estimator.module.reduce(with_executor(request.problem, executor))
        if not _serves(self._reduction, own, estimator, request.problem):
            raise InputError(
                f"this reduction does not serve '{estimator.name}' with these parameters: its own "
                f"({own.kind}) keeps a part of x that this one drops. Add it to cse.reduce, or pass x itself."
            )
        return request, own

    def _include(self, others: Sequence[Estimator], arguments: Mapping[str, Any], executor: Any) -> None:
        members = [(self._first, self._request.problem, self._reduction)]
        for estimator in others:
            self._require_alike(estimator)
            self.params |= taken_by(estimator, arguments)
            with needing_values(estimator):
                signature = _available(estimator, self.params, self._request.samples is not None)
                problem = self._request_for(estimator, signature, {}).problem
                own = estimator.module.reduce(with_executor(problem, executor))
                members.append((estimator, problem, own))
        for estimator, _, own in members:
            if not own.forgets:
                raise InputError(
                    f"'{estimator.name}' fails dual invariance, so it needs all of x; see explain()"
                )
        self._reduction = _join(members)

    def _require_alike(self, other: Estimator) -> None:
        first = self._first
        inputs = [estimator.module.SIGNATURE.input for estimator in (first, other)]
        traits = [estimator.module.TRAITS for estimator in (first, other)]

        def refuse(what: str, values: Sequence[str]) -> InputError:
            return InputError(
                f"no one reduction serves both, as their {what} differ: "
                f"'{first.name}' has {values[0]} and '{other.name}' has {values[1]}"
            )

        if inputs[0].kind != inputs[1].kind:
            raise refuse("spaces", [declared.kind for declared in inputs])
        statistics = [f"{self._statistic or d.statistic}{' of spins' * d.of_spins}" for d in inputs]
        samples = self._request.samples
        if samples and samples.statistic != "rows" and statistics[0] != statistics[1]:
            raise refuse("statistics", statistics)
        _require_reduction(first)
        _require_reduction(other)
        if traits[0]["mask"] != traits[1]["mask"]:
            raise refuse("kinds of projection", [each["reduction"] for each in traits])

    def _request_for(
        self, estimator: Estimator, signature: Signature, arguments: Mapping[str, Any]
    ) -> Request:
        """The statistic is not computed again. The stored x carries its class weights already."""
        base, declared = self._request, signature.input
        values = taken_by(estimator, self.params) | {k: v for k, v in arguments.items() if v is not None}
        values = parameter_values(signature, values, base.axes, base.samples)
        unweighted = replace(signature, input=replace(declared, weighted_by=None))
        problem = pose(unweighted, base.problem.x, values, estimator.module.TRAITS["tol"], base.axes[-1])
        if np.any(_class_weights(estimator, problem) != _class_weights(self._first, base.problem)):
            raise InputError(
                f"'{estimator.name}' weights the classes of x otherwise than this reduction does"
            )
        return replace(base, problem=problem)


def reduce(
    estimators: Sequence[Estimator], x: Any = None, *, executor: Any = None, **arguments: Any
) -> SharedReduction:
    """The smallest reduction that serves every estimator. Each takes the parameters that it has."""
    members = list(estimators) if isinstance(estimators, list | tuple) else []
    if not members or not all(isinstance(member, Estimator) for member in members):
        raise InputError("reduce takes a list of estimators, as made by cse.load or cse.compile")
    first = members[0]
    about_input = (first.module.SIGNATURE.input.name, *data_options(*(m.module.SIGNATURE for m in members)))
    known = {p.name for member in members for p in member.module.SIGNATURE.parameters}.union(about_input)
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


def partial_request(estimator: Estimator, x: Any, arguments: Mapping[str, Any], without: str = "") -> Request:
    """A request that leaves out the parameters which have no value. Use it inside `needing_values`."""
    module = estimator.module
    module.SIGNATURE.require_known(
        arguments, (module.SIGNATURE.input.name, *OPTIONS, *DATA_OPTIONS, "executor")
    )
    sampled = arguments.get("data") is not None or module.SIGNATURE.input.statistic == "rows"
    signature = _available(estimator, arguments, sampled, without)
    present = {name: value for name, value in arguments.items() if value is not None}
    request = read_request(module, x, present, signature=signature, stream=True)
    request.warn(stacklevel=4)
    return request


@contextlib.contextmanager
def needing_values(estimator: Estimator, varied: str = "") -> Iterator[None]:
    """Name the parameter that was left out, if something reads it."""
    try:
        yield
    except AttributeError as error:
        readers = [
            p.name
            for p in estimator.module.SIGNATURE.parameters
            if error.name in (p.name, p.groups, *p.shape)
        ]
        if not isinstance(error.obj, SimpleNamespace) or not readers:
            raise
        if error.name == varied:
            raise InputError(
                f"a default or a bound depends on {varied}, so a tree cannot vary it alone"
            ) from None
        raise InputError(f"the parameter {readers[0]} of '{estimator.name}' needs a value") from None


def _available(
    estimator: Estimator, values: Mapping[str, Any], sampled: bool, without: str = ""
) -> Signature:
    signature = estimator.module.SIGNATURE
    parameters = [
        p
        for p in signature.parameters
        if values.get(p.name) is not None
        or p.default
        or (sampled and p.statistic)
        or p.name == signature.input.weighted_by
    ]
    return replace(signature, parameters=tuple(p for p in parameters if p.name != without))


def taken_by(estimator: Estimator, values: Mapping[str, Any]) -> dict[str, Any]:
    names = [parameter.name for parameter in estimator.module.SIGNATURE.parameters]
    return {name: values[name] for name in names if values.get(name) is not None}


def _class_weights(estimator: Estimator, problem: Problem) -> Any:
    name = estimator.module.SIGNATURE.input.weighted_by
    return getattr(problem.given, name) if name else 1.0


def _require_reduction(estimator: Estimator) -> None:
    if estimator.module.TRAITS["reduction"] == "none":
        raise InputError(f"'{estimator.name}' has no reduction, so it needs all of x; explain() says why")


def _join(members: Sequence[tuple[Estimator, Problem, Reduction]]) -> Reduction:
    """A member's own reduction if that serves all, and otherwise the join of their masks."""
    reductions = sorted((own for _, _, own in members), key=lambda own: own.kind)
    for candidate in reductions:
        if all(_serves(candidate, own, estimator, problem) for estimator, problem, own in members):
            return candidate
    mask, x = members[0][0].module.TRAITS["mask"], reductions[0].source
    kinds = list(dict.fromkeys(own.kind for own in reductions))
    kind = kinds[0] if len(kinds) == 1 else f"join of {' and '.join(kinds)}"
    if mask in _PARTITIONS:
        size = len(reductions[0].labels)
        leaders = np.concatenate([_leaders(own.labels) for own in reductions])
        return _PARTITIONS[mask](kind, x, connected(size, np.arange(len(leaders)) % size, leaders))
    if mask != "entries":
        raise InputError(f"no one reduction serves all: on this x their {kinds[0]} averages different parts")
    kept = np.logical_or.reduce([own.labels == 0 for own in reductions])
    while True:
        joined = Reduction(kind, x, whole(x.shape).select(np.flatnonzero(kept)), None)
        needed = np.logical_or.reduce(
            [_kept_from(joined, estimator, problem) for estimator, problem, _ in members]
        )
        if not (needed & ~kept).any():
            return joined
        kept |= needed


def _serves(shared: Reduction, own: Reduction, estimator: Estimator, problem: Problem) -> bool:
    """Whether `shared` leaves all that the estimator's own reduction keeps of x."""
    mask = estimator.module.TRAITS["mask"]
    if shared.forgets and not own.forgets:
        return False
    if mask in _PARTITIONS:
        return _refines(own.labels, shared.labels)
    if mask == "entries":
        return bool(np.all(shared.labels[(own.labels == 0) | _kept_from(shared, estimator, problem)] == 0))
    if mask == "diagonal":
        return own.at.size <= shared.at.size
    return _refines(shared.labels, own.labels)  # means of finer parts keep more


def _kept_from(shared: Reduction, estimator: Estimator, problem: Problem) -> Array:
    """What the estimator keeps of Qx. A mask that cuts one of its cells can push x out of that cell."""
    return estimator.module.reduce(replace(problem, x=Dense(shared.x))).labels == 0


def _leaders(labels: Array) -> Array:
    """The first member of each variable's part."""
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return first[inverse]


def _refines(fine: Array, coarse: Array) -> bool:
    return np.array_equal(coarse, coarse[_leaders(fine)])
