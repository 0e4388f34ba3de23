"""Turn a refusal into one that names a penalty level which would work."""

import math
from collections.abc import Callable

from cse.errors import Error, LimitError, NoSolutionError
from cse.runtime.arrays import Array
from cse.runtime.layout import Blocks, Layout
from cse.runtime.problem import Problem
from cse.runtime.reductions.reduction import Reduction, Support
from cse.runtime.signature import Given


class BlockTooLarge(LimitError):
    """Blocks of up to `limit` variables would do."""

    def __init__(self, message: str, limit: int = 0) -> None:
        super().__init__(message)
        self.limit = limit


class Unbounded(NoSolutionError):
    """The problem on `at` would have a solution if the set held `z`."""

    def __init__(self, message: str, at: Layout | None = None, z: Array | None = None) -> None:
        super().__init__(message)
        self.at, self.z = at, z


def advised(
    error: Error, name: str, problem: Problem, support: Support, reduce: Callable[[Problem], Reduction]
) -> Error:
    """`error` with the smallest value of the parameter `name` that avoids it, if there is one."""

    def given_with(level: float) -> Given:
        return Given(**{**vars(problem.given), name: level})

    def works(level: float) -> bool:
        if isinstance(error, BlockTooLarge):
            at = reduce(Problem(problem.x, given_with(level), problem.job)).at
            return isinstance(at, Blocks) and at.heights.max(initial=0) <= error.limit
        if isinstance(error, Unbounded) and error.at is not None and error.z is not None:
            return not support(error.at, given_with(level)).outside(error.z).any()
        return False

    level = smallest(works, getattr(problem.given, name))
    plain = LimitError if isinstance(error, LimitError) else NoSolutionError
    if level is None:
        return plain(str(error))
    outcome = "the blocks fit" if plain is LimitError else "it has a solution"
    return plain(f"{error} With {name}={level:g} or more {outcome}.")


def smallest(works: Callable[[float], bool], start: float) -> float | None:
    """The least level above `start` that works, rounded up to three digits."""
    low, high = start, 2 * start if start > 0 else 1e-12
    for _ in range(12):
        if works(high):
            break
        low, high = high, high * (high / start if start > 0 else 1e3)
    else:
        return None
    unit = 1.0
    while high - low > (unit := 10.0 ** (math.floor(math.log10(high)) - 2)) / 8 and high > 1e-12:
        middle = math.sqrt(low * high) if low > 0 else high / 2
        low, high = (low, middle) if works(middle) else (middle, high)
    below = math.floor(high / unit) * unit
    return below if below > start and works(below) else below + unit
