"""Memory estimates, made before the memory is spent."""

from collections.abc import Iterable

from cse.errors import LimitError

MEMORY_LIMIT = 4e9
# Rough costs, counting the copies that cvxpy and the solver's factorisation make.
BYTES_PER_ROW = 1500
BYTES_PER_COEFFICIENT = 150
BYTES_PER_INDEX_VALUE = 100
BYTES_PER_HESSIAN_ENTRY = 60


def reserve(estimate: float, what: str) -> None:
    if estimate > MEMORY_LIMIT:
        raise LimitError(
            f"cvxpy would need about {estimate / 1e9:,.1f} GB for {what}; "
            f"the limit is {MEMORY_LIMIT / 1e9:g} GB."
        )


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
