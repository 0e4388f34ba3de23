"""From the arguments of a call to its path."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from cse.clusters.paths import ClusterPath
from cse.errors import ConvergenceWarning
from cse.runtime.core.program import CompiledProgram
from cse.tuning.compact_solution import compacted
from cse.tuning.grids import grid_of
from cse.tuning.interruptible_loop import Walk
from cse.tuning.paths import Path, warn_of_inexact
from cse.tuning.segments import Segment, SingleFit, segments
from cse.tuning.sweep import Sweep
from cse.tuning.sweep_arguments import open_sweep


def trace(
    program: CompiledProgram,
    x: Any,
    steps: int | None,
    progress: bool,
    executor: Any,
    arguments: Mapping[str, Any],
) -> Path:
    sweep, given = open_sweep(program, x, arguments, ("steps",), executor)
    values = grid_of(sweep, given, steps).values
    sweep.expected = order = sweep.in_order(values).tolist()
    found: list[Segment] = []
    statuses = _statuses(sweep, order, found)
    walk = Walk(lambda _: next(statuses), order, f"{program.name} over {sweep.over}" if progress else None)
    fits = walk.run()
    sweep.finish()
    if walk.stop and walk.stop.reason in ("too_large", "no_solution"):
        warnings.warn(f"the path ends after {len(fits)} fits: {walk.stop.error}", ConvergenceWarning, 3)
    warn_of_inexact(fits)
    kind = ClusterPath if sweep.program.result == "clusters" else Path
    return kind(sweep, values, found, walk.stop_reason)


def _statuses(sweep: Sweep, values: list[float], found: list[Segment]) -> Iterator[str]:
    """Of the fit at each value. The fits themselves go into `found`."""
    for segment in segments(sweep, values):
        if isinstance(segment, SingleFit):
            segment.only = compacted(sweep, segment.values[0], segment.only)
        found.append(segment)
        yield from segment.statuses
