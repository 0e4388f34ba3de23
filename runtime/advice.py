"""Turn a refusal into one that names a penalty level which would work."""

import math
from collections.abc import Callable
from dataclasses import replace
from types import ModuleType

from cse.errors import Error, LimitError, NoSolutionError
from cse.runtime.arrays import Array
from cse.runtime.layout import Blocks, Layout
from cse.runtime.memory import BlockTooLarge
from cse.runtime.problem import Job, Problem


class Unbounded(NoSolutionError):
    """The problem on `at` would have a solution if the set held `z`."""

    def __init__(self, message: str, at: Layout | None = None, z: Array | None = None) -> None:
        super().__init__(message)
        self.at, self.z = at, z


def advised(error: Error, name: str, problem: Problem, module: ModuleType) -> Error:
    """`error` with a value of the parameter `name` that avoids it, if one is found."""
    plain = LimitError if isinstance(error, LimitError) else NoSolutionError
    message, level = str(error), getattr(problem.given, name)
    while (level := _remedy(error, name, problem.with_values(**{name: level}), module)) is not None:
        if plain is LimitError:
            return plain(f"{message} With {name}={level:g} or more the blocks fit.")
        try:  # another block may need more
            trial = replace(
                problem.with_values(**{name: level}), job=Job(tol=1e-2, deadline=problem.job.deadline)
            )
            module.run(trial, module.reduce(trial))
            return plain(f"{message} With {name}={level:g} it has a solution.")
        except Error as further:
            error = further
    return plain(message)


def _remedy(error: Error, name: str, problem: Problem, module: ModuleType) -> float | None:
    def works(level: float) -> bool:
        if isinstance(error, BlockTooLarge):
            at = module.reduce(problem.with_values(**{name: level})).at
            return isinstance(at, Blocks) and at.heights.max(initial=0) <= error.limit
        if isinstance(error, Unbounded) and error.at is not None and error.z is not None:
            return (
                not module.support(error.at, problem.with_values(**{name: level}).given)
                .outside(error.z)
                .any()
            )
        return False

    return smallest(works, getattr(problem.given, name))


def smallest(works: Callable[[float], bool], start: float) -> float | None:
    """The least level above `start` that works, rounded up to three digits."""
    low, high = start, 2 * start if start > 0 else 1e-12
    for _ in range(14):
        if works(high):
            break
        low, high = high, high * (min(high / start, 1e3) if start > 0 else 1e3)
    else:
        return None
    while high - low > (unit := 10.0 ** (math.floor(math.log10(high)) - 2)) / 8 and high > 1e-12:
        middle = math.sqrt(low * high) if low > 0 else high / 2
        low, high = (low, middle) if works(middle) else (middle, high)
    below = math.floor(high / unit) * unit
    return below if below > start and works(below) else below + unit
