"""Refusing a job before it runs out of memory."""

import math
from typing import TYPE_CHECKING

from cse.errors import LimitError

if TYPE_CHECKING:
    from cse.runtime.layout import Layout

GIB = 1 << 30
# Advice counts on this much of the free memory, so that it still holds on the next try.
USABLE = 0.9


class BlockTooLarge(LimitError):
    """Blocks of up to `limit` variables would do. If `is_total`, they must hold no more than one such."""

    is_total = False

    def __init__(self, message: str, limit: int = 0) -> None:
        super().__init__(message)
        self.limit = limit


def available() -> float:
    import psutil

    free = float(psutil.virtual_memory().available)
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        cap = process.rlimit(psutil.RLIMIT_AS)[0]
        if cap != psutil.RLIM_INFINITY:
            free = min(free, cap - process.memory_info().vms)
    return free


def require_room(copies: float, entries: int, what: str) -> None:
    """Room for `copies` arrays of `entries` doubles each."""
    needed = 8 * copies * entries
    if needed > GIB / 8 and needed > (free := available()):
        message = f"{what} needs about {needed / GIB:.1f} GiB, and {free / GIB:.1f} GiB is free."
        raise BlockTooLarge(message, limit=math.isqrt(int(USABLE * max(free, 0) / (8 * copies))))


def require_room_to_solve(copies: float, at: "Layout") -> None:
    """For a solver that holds `copies` arrays on all of `at`."""
    try:
        require_room(copies, at.size, f"a problem with {at.size:,} entries")
    except BlockTooLarge as error:
        error.is_total = True
        raise
