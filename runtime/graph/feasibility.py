"""Making an almost feasible point feasible, by moving it toward one that is well inside."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from cse.runtime.core.arrays import Array, largest

Point = TypeVar("Point")
Vectors = list[Array]
# The margins at which an inner point is sought, as shares of each term's size, and the steps for each.
MARGINS, STEPS = (0.3, 0.03, 3e-3, 3e-4, 1e-5), 25
# The shares of the inner point that are tried lie on this geometric ladder.
RUNGS = 48


def inner_point(
    start: Vectors,
    project: Callable[[Vectors], Vectors],
    insides: Sequence[Callable[[Array, float], Array]],
    sizes: Sequence[float],
    is_over: Callable[[], bool],
) -> Vectors | None:
    """A point of an affine space that lies well inside the sets, by Douglas-Rachford on shrunken ones.

    The last call of `project` gave it.
    """
    for margin in MARGINS:
        state = start
        for _ in range(STEPS):
            point = project(state)
            checks = zip(insides, point, sizes)
            if all(
                largest(inside(w, margin * size / 4) - w) <= 1e-9 * margin * size
                for inside, w, size in checks
            ):
                return point
            if margin < MARGINS[1] and is_over():
                return None
            state = [
                s + inside(2 * w - s, margin * size) - w
                for inside, s, w, size in zip(insides, state, point, sizes)
            ]
    return None


class Retreat(Generic[Point]):
    """Finds nearly the least share of an inner point that makes a mixture feasible."""

    def __init__(self) -> None:
        self.rung = RUNGS // 2

    def __call__(self, attempt: Callable[[float], Point | None]) -> Point | None:
        """`attempt` gives None for a share that is too small. The search starts where the last one ended."""
        found, fails, works, stride, rung = None, RUNGS + 1, -1, 1, self.rung
        while fails - works > 1:
            if (result := attempt(2.0**-rung)) is None:
                fails = rung
            else:
                found, works = result, rung
            leap = rung - stride if result is None else rung + stride
            rung, stride = leap if works < leap < fails else (works + fails) // 2, 2 * stride
        self.rung = min(max(works, 0) + 1, RUNGS)
        return found
