"""One call of an estimator: checked arguments, and what its solvers are asked for."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

from cse.errors import InputError, LimitError
from cse.runtime.core.arrays import Array
from cse.runtime.core.layout import Blocks, Layout
from cse.runtime.core.signature import (
    Declaration,
    Labels,
    Params,
    Signature,
    converted,
    default_of,
    require_bounds,
)
from cse.runtime.inputs.stored import Input

OPTIONS = ("tol", "max_iter", "time_limit", "reduce")
# Work with no partial answer may run this long, even past the time limit.
SHORT_SECONDS = 1.0
# float comes first, as the abstract class is slow to test.
REAL = (float, Real)
Tile = TypeVar("Tile")


class OutOfTime(LimitError):
    pass


@dataclass
class Job:
    """When to stop. Solvers ask `exhausted` about once per iteration."""

    tol: float
    max_iter: int | None = None
    deadline: float = float("inf")
    labels: Labels = None
    cancelled: bool = False
    # On a path, what solvers keep from one fit for the next. Each solver has its own keys.
    memory: dict[Any, Any] | None = None
    # On a path, the value of the parameter that varies.
    value: float = 0.0
    # Where tiles are screened and blocks are solved: `workers.Workers`, or None for here.
    executor: Any = None
    # For a resample, the job of the whole call. Cancelling that cancels this.
    parent: Job | None = None
    # Whether to go on, once `tol` is met, until the zeros, ranks and fusions are decided.
    decides: bool = False

    def exhausted(self, iterations: int, usual_limit: int) -> str | None:
        """The reason to stop now, if there is one."""
        if self.is_cancelled:
            raise CancelledError  # nobody waits for a certificate
        if iterations >= (self.max_iter or usual_limit):
            return "max_iter"
        return "time_limit" if self.is_over else None

    @property
    def is_over(self) -> bool:
        return self.is_cancelled or time.time() > self.deadline

    @property
    def is_cancelled(self) -> bool:
        return self.cancelled or (self.parent is not None and self.parent.is_cancelled)

    def clock(self) -> Job:
        """The deadline alone, to send with a task."""
        return Job(self.tol, deadline=self.deadline)

    def in_time(self, tiles: Iterable[Tile], goal: str = "the blocks were found") -> Iterator[Tile]:
        """For work that has no answer until it ends. Short work ends even when the time is up."""
        patience = math.inf
        for tile in tiles:
            if self.is_cancelled:
                raise CancelledError
            if time.time() > max(self.deadline, patience):
                raise OutOfTime(f"time_limit ran out before {goal}, so there is no fit to return")
            yield tile
            patience = min(patience, time.time() + SHORT_SECONDS)  # the first tile may have compiled

    def recalled(self, key: str, layout: Layout) -> dict[str, Any]:
        """What a solver left here at the last step of a path, if that was on the same layout.

        Only a layout with every variable has anything, so blocks that run at once never share.
        """
        if self.memory is None:
            return {}
        if isinstance(layout, Blocks) and len(layout.rows) == layout.space[-2]:
            shape = (
                layout.rows.tobytes(),
                layout.heights.tobytes(),
                layout.columns.tobytes(),
                layout.widths.tobytes(),
            )
        elif layout.is_whole:
            shape = None
        else:
            return {}
        if key not in self.memory or self.memory[key][0] != shape:
            self.memory[key] = shape, {}
        return self.memory[key][1]

    def name(self, variable: int) -> str:
        return f"{variable} ({self.labels[variable]})" if self.labels else str(variable)


@dataclass
class Problem:
    x: Input
    params: Params
    job: Job
    reduce: bool = True

    def with_values(self, **values: Any) -> Problem:
        """The same problem with other parameters, which are not checked."""
        return replace(self, params=Params(**{**vars(self.params), **values}))

    def on_rows(
        self, signature: Signature, rows: Array, weights: Array | None = None, held_out: bool = False
    ) -> Problem:
        """A regression on the rows at these positions. Parameters with a value for each row follow them.

        A standardised design is standardised again, unless the rows are `held_out`. `weights` replace theirs.
        """
        assert signature.design
        scope, size = vars(self.params), signature.design.shape[0]
        design = self.params._design.take(rows)
        design = design if weights is None else replace(design, weights=weights)
        if design.weights is not None and not design.weights.any() and not held_out:
            raise InputError("sample_weight is 0 in every row of a resample")
        values = {
            signature.design.name: design if held_out or design.scale is None else design.standardised()
        }
        declared = [each for each in signature.parameters if each.name in scope]
        for each in declared:
            value = scope[each.name]
            for axis in range(np.ndim(value)):
                if each.shape[axis] == size and isinstance(size, str):
                    value = value[(slice(None),) * axis + (rows,)]
            values[each.name] = value
        known = replace(signature, parameters=tuple(replace(each, bounds=()) for each in declared))
        y = scope[signature.input.name][rows]
        x, params = replace(known, coverage=None, check=None).bind(y, values, self.job.labels)
        return replace(self, x=x, params=params)


@dataclass(frozen=True)
class Varied:
    """A scalar parameter that takes many values. `others` declares what can be checked without it.

    `followers` have a default that depends on it, and `bounded` have such a bound.
    """

    declared: Declaration
    others: Signature
    followers: tuple[Declaration, ...]
    bounded: tuple[Declaration, ...]
    coverage: Callable[[Params], None] | None

    @classmethod
    def of(cls, signature: Signature, name: str, arguments: Mapping[str, Any]) -> Varied:
        moving, followers = {name}, []
        for parameter in signature.parameters:
            if arguments.get(parameter.name) is None and moving.intersection(parameter.default_reads):
                followers.append(parameter)
                moving.add(parameter.name)
        bounded = [p for p in signature.parameters if moving.intersection((p.name, *p.bounds_read))]
        others = [replace(p, bounds=()) if p in bounded else p for p in signature.parameters]
        return cls(
            next(p for p in signature.parameters if p.name == name),
            signature.with_only([p for p in others if p.name not in moving]),
            tuple(followers),
            tuple(bounded),
            signature.coverage,
        )

    def params_at(self, fixed: Params, value: float) -> Params:
        params = Params(**{**vars(fixed), self.declared.name: value})
        for follower in self.followers:
            setattr(params, follower.name, default_of(follower, params))
        if self.coverage:
            self.coverage(params)
        return params

    def checked(self, problem: Problem, value: Any) -> Any:
        number: Any = converted(self.declared, value, problem.params, None)
        params = self.params_at(problem.params, number)
        for parameter in self.bounded:
            require_bounds(parameter, params, None)
        return number


def pose(
    signature: Signature, x: Any, arguments: Mapping[str, Any], tol: float, labels: Labels = None
) -> Problem:
    """Check x and the parameters and options in `arguments`; `tol` is the program's default."""
    signature.require_known(arguments, OPTIONS)
    job = job_of(arguments, tol, labels)
    reduce = arguments.get("reduce", True)
    if reduce is not True and not (isinstance(reduce, Hashable) and reduce in (True, False)):
        raise InputError(f"reduce must be True or False, but it is {reduce!r}")
    return Problem(*signature.bind(x, arguments, labels), job, bool(reduce))


def job_of(arguments: Mapping[str, Any], tol: float, labels: Labels) -> Job:
    job = Job(
        tol=_positive("tol", arguments.get("tol"), REAL) or tol,
        max_iter=_positive("max_iter", arguments.get("max_iter"), Integral),
        deadline=deadline_of(arguments),
        labels=labels,
        decides=arguments.get("tol") is None,
    )
    if job.tol == math.inf:
        raise InputError("tol must be finite")
    return job


def deadline_of(arguments: Mapping[str, Any]) -> float:
    """When `time_limit` runs out, counted from now."""
    limit = arguments.get("time_limit")
    return math.inf if limit is None else time.time() + _positive("time_limit", limit, REAL)


def _positive(name: str, value: Any, kind: Any) -> Any:
    if value is not None and not (isinstance(value, kind) and value > 0):
        number = "whole number" if kind is Integral else "number"
        raise InputError(f"{name} must be a positive {number}, but it is {value!r}")
    return value
