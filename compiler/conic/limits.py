"""Memory estimates, made before the memory is spent."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from cse.errors import LimitError

MEMORY_LIMIT = 4e9
# Rough costs, counting the copies that cvxpy and the solver's factorisation make.
BYTES_PER_ROW = 1500
BYTES_PER_COEFFICIENT = 150
BYTES_PER_INDEX_VALUE = 100
BYTES_PER_HESSIAN_ENTRY = 60


_ROOM = ContextVar("room", default=MEMORY_LIMIT)


class TooLarge(LimitError):
    """`share` is the part of the estimate for which there is room."""

    share = 0.0


@contextmanager
def within(free: float) -> Iterator[None]:
    """Lower the limit to the bytes that are free."""
    token = _ROOM.set(max(0.0, min(free, MEMORY_LIMIT)))
    try:
        yield
    finally:
        _ROOM.reset(token)


def room() -> float:
    return _ROOM.get()


def reserve(estimate: float, what: str) -> None:
    if estimate > room():
        error = TooLarge(
            f"cvxpy would need about {estimate / 1e9:,.1f} GB for {what}; the limit is {room() / 1e9:.1f} GB."
        )
        error.share = room() / estimate
        raise error


def reserve_entries(entries: int, unknowns: int) -> None:
    what = f"{unknowns:,} unknowns" if unknowns else f"an input of {entries:,} entries"
    reserve(BYTES_PER_ROW * unknowns + BYTES_PER_INDEX_VALUE * entries, what)


def triangle(side: int) -> int:
    return side * (side + 1) // 2


def reserve_cones(sides: list[int]) -> None:
    reserve(
        BYTES_PER_ROW * sum(map(triangle, sides)),
        f"semidefinite cones of up to {max(sides)} rows",
    )


def interior_point_bytes(sides: Iterable[int]) -> int:
    """An interior-point method holds a dense Hessian for each semidefinite cone."""
    return BYTES_PER_HESSIAN_ENTRY * sum(triangle(side) ** 2 for side in sides)
