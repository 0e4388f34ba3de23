"""From the arguments of a call to its path."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from cse.clusters.paths import ClusterPath
from cse.errors import ConvergenceWarning
from cse.runtime.core.program import CompiledProgram
from cse.tuning.compact_solution import compacted
from cse.tuning.grids import grid_of
from cse.tuning.interruptible_loop import Walk
from cse.tuning.paths import Path, warn_of_inexact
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
    walk = Walk(
        lambda value: sweep.fit(value, compacted(sweep, value, sweep.solve(value))),
        order,
        f"{program.name} over {sweep.over}" if progress else None,
    )
    fits = dict(zip(order, walk.run()))
    sweep.finish()
    if walk.stop and walk.stop.reason in ("too_large", "no_solution"):
        warnings.warn(f"the path ends after {len(fits)} fits: {walk.stop.error}", ConvergenceWarning, 3)
    warn_of_inexact([fit.status for fit in fits.values()])
    values = values[np.isin(values, list(fits))]
    kind = ClusterPath if program.result == "clusters" else Path
    return kind(sweep, values, [fits[value] for value in values.tolist()], walk.stop_reason)
