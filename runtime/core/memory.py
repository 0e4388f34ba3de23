"""Refusing a job before it runs out of memory."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from cse.errors import LimitError

if TYPE_CHECKING:
    from cse.runtime.core.layout import Layout

GIB = 1 << 30
# Advice counts on this much of the free memory, so that it still holds on the next try.
USABLE = 0.9
PROCESS = Path("/proc/self")
# For cgroups v2 and v1: the files of a group's limit and its usage, and how its statistics begin.
CGROUP_FILES = {
    "cgroup2": ("memory.max", "memory.current", ""),
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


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
    with contextlib.suppress(OSError):  # only Linux has cgroups
        for kind, group in _cgroups():
            free = min(free, _free_in(group, *CGROUP_FILES[kind]))
    return max(free, 0.0)


def _cgroups() -> Iterator[tuple[str, Path]]:
    """The folders of this process's memory cgroup and of those above it, whose limits also hold."""
    own = {}
    for line in (PROCESS / "cgroup").read_text(errors="replace").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in (PROCESS / "mountinfo").read_text(errors="replace").splitlines():
        mount, _, system = line.partition(" - ")
        (root, point), kind = mount.split()[3:5], system.split()[0]
        if kind in own and own[kind].is_relative_to(root):  # a container sees only a subtree
            group = own[kind].relative_to(root)
            yield from ((kind, point / each) for each in (group, *group.parents))


def _free_in(group: Path, limit_file: str, usage_file: str, prefix: str) -> float:
    """Usage counts cached files, which the kernel drops before it kills."""
    try:
        limit, usage = (int((group / name).read_text()) for name in (limit_file, usage_file))
        lines = (group / "memory.stat").read_text().splitlines()
    except (OSError, ValueError):  # no such controller here, or a limit of "max"
        return math.inf
    counts = {name: int(count) for name, count in map(str.split, lines)}
    cached = sum(counts.get(prefix + name, 0) for name in ("active_file", "inactive_file"))
    return min(limit, counts.get("hierarchical_memory_limit", limit)) - usage + cached


def require_room(copies: float, entries: int, what: str) -> None:
    """Room for `copies` arrays of `entries` doubles each."""
    needed = 8 * copies * entries
    if needed > GIB / 8 and needed > (free := available()):
        message = f"{what} needs about {needed / GIB:.1f} GiB, and {free / GIB:.1f} GiB is free."
        raise BlockTooLarge(message, limit=math.isqrt(int(USABLE * free / (8 * copies))))


def require_room_to_read(copies: float, layout: "Layout") -> None:
    require_room(copies, layout.size, f"a part of x with {layout.size:,} entries")


def require_room_to_solve(copies: float, layout: "Layout") -> None:
    """For a solver that holds `copies` arrays on all of `layout`."""
    try:
        require_room(copies, layout.size, f"a problem with {layout.size:,} entries")
    except BlockTooLarge as error:
        error.is_total = True
        raise
