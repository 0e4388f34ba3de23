"""Running blocks, folds and resamples on the caller's executor."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from cse.errors import InputError

if TYPE_CHECKING:
    from cse.estimator import Estimator
    from cse.runtime.problem import Problem


def as_executor(executor: Any) -> Any:
    """None, or something with the `submit` of concurrent.futures."""
    if hasattr(executor, "get_executor"):
        return executor.get_executor()
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise InputError(
            f"executor must be a concurrent.futures.Executor or a Dask client, but it is {executor!r:.60}"
        )
    return executor


def with_executor(problem: Problem, estimator: Estimator, executor: Any) -> Problem:
    if executor is None:
        return problem
    return replace(problem, job=replace(problem.job, executor=_ByName(as_executor(executor), estimator)))


@dataclass(frozen=True)
class _ByName:
    """Another process cannot import an emitted module, so it gets the source and the function's name."""

    executor: Any
    estimator: Estimator

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if getattr(function, "__module__", None) != self.estimator.module.__name__:
            return self.executor.submit(function, *arguments)
        return self.executor.submit(_call, self.estimator, function.__name__, *arguments)


def _call(estimator: Estimator, name: str, *arguments: Any) -> Any:
    return getattr(estimator.module, name)(*arguments)
