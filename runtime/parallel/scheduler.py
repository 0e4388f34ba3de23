"""Solve the blocks of a reduced problem, largest first, here or on workers."""

import copy
import functools
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from cse.runtime.core.arrays import Array
from cse.runtime.core.layout import Blocks, Layout
from cse.runtime.core.problem import Job
from cse.runtime.core.signature import Params
from cse.runtime.core.solution import BlockSolution
from cse.runtime.inputs.gram import Gram
from cse.runtime.inputs.sparsity import Sparse
from cse.runtime.inputs.stored import EntrySource, Excerpt
from cse.runtime.parallel.threads import allowed, in_background, single_threaded_blas
from cse.runtime.parallel.workers import gathered, task_count
from cse.runtime.reductions.reduction import Reduction

SolveBlock = Callable[[EntrySource, Layout, Params, Job], BlockSolution]

# Smaller blocks go to a solver together, up to this many entries at a time.
BATCH_ENTRIES = 1 << 14


def solve_blocks(
    solve_block: SolveBlock, reduction: Reduction, is_separable: bool, params: Params, job: Job
) -> list[BlockSolution]:
    """Solve on the range of Q, block by block if it separates."""
    if job.executor is None and 0 < reduction.layout.size <= BATCH_ENTRIES:
        return [reduction.lift(solve_block(reduction, reduction.layout, params, job))]
    layouts = batches(reduction.layout) if is_separable else [reduction.layout]
    layouts = [layout for layout in layouts if layout.size]
    if job.executor is not None:
        return [*map(reduction.lift, _solved_by_workers(solve_block, reduction, layouts, params, job))]

    def solve(layout: Layout, job: Job) -> BlockSolution:
        return reduction.lift(solve_block(reduction, layout, params, job))

    return run_all(solve, layouts, job)


def _solved_by_workers(
    solve_block: SolveBlock, reduction: Reduction, layouts: list[Layout], params: Params, job: Job
) -> list[BlockSolution]:
    workers, job = job.executor, replace(job, executor=None, memory=None)
    if not (groups := _groups(layouts, task_count(workers))):
        return []
    if workers.are_threads:
        try:
            shared = solve_block, reduction, params, job
            return [*chain(*gathered(workers, _solve_each, [(group,) for group in groups], shared))]
        finally:
            job.cancelled = True  # stops those that have started
    # These inputs are smaller than their blocks, so the workers form those.
    is_compact = isinstance(reduction.source, Gram | Sparse) and type(reduction).take is Reduction.take
    source = reduction.source if is_compact else None
    tasks = [
        ([(layout, None if is_compact else reduction.take(layout)) for layout in group],) for group in groups
    ]
    blocks = []
    for layout, fields in zip(
        layouts, chain(*gathered(workers, _solve_away, tasks, (solve_block, source, params, job)))
    ):
        # A block that ran out of time is solved again as far as it got.
        steps = max(fields["iterations"], 1) if fields["stop"] == "time_limit" else job.max_iter
        again = replace(job, deadline=np.inf, max_iter=steps)
        ask = functools.partial(_solved_again, solve_block, reduction, layout, params, again)
        lacking = {
            "dual": functools.partial(ask, "z"),
            "undecided": functools.partial(ask, "undecided_count"),
        }
        blocks.append(BlockSolution(**{"layout": layout, **lacking, **fields}))
    return blocks


def _groups(layouts: list[Layout], count: int) -> list[list[Layout]]:
    """In order, and each with at least `1 / count` of the work, but for the last."""
    costs = [layout.size**1.5 for layout in layouts]
    groups: list[list[Layout]] = []
    share = filled = sum(costs) / count
    for layout, cost in zip(layouts, costs):
        if filled >= share:
            groups.append([])
            filled = 0
        groups[-1].append(layout)
        filled += cost
    return groups


def _solve_each(
    solve_block: SolveBlock, source: Reduction, params: Params, job: Job, layouts: list[Layout]
) -> list[BlockSolution]:
    return [solve_block(source, layout, params, job) for layout in layouts]


def _solve_away(
    solve_block: SolveBlock, source: Any, params: Params, job: Job, pieces: list[tuple[Layout, Array | None]]
) -> list[dict[str, Any]]:
    """In another process: the fields of each block that the client lacks. With a `source`, no large z."""

    def fields_of(layout: Layout, x: Array | None) -> dict[str, Any]:
        layout = copy.copy(layout)  # what it caches goes with it
        block = solve_block(source if x is None else Excerpt(layout, x), layout, params, job)
        fields = {
            name: value for name, value in vars(block).items() if value is not layout and name != "dual"
        }
        if callable(block.undecided):
            del fields["undecided"]
        if source is None or layout.size <= BATCH_ENTRIES:
            return fields | {"dual": block.z}
        nonzeros = block.nonzeros
        return fields | {"primal": nonzeros} if 2 * len(nonzeros.values) < layout.size else fields

    return [fields_of(*piece) for piece in pieces]


def _solved_again(
    solve_block: SolveBlock, source: EntrySource, layout: Layout, params: Params, job: Job, name: str
) -> Any:
    return getattr(solve_block(source, layout, params, job), name)


def batches(layout: Layout) -> list[Layout]:
    if not isinstance(layout, Blocks) or layout.area <= BATCH_ENTRIES:
        return [layout]
    ends = layout.starts[0]
    layouts: list[Layout] = []
    first = 0
    while first < len(layout.heights):
        stop = max(first + 1, int(np.searchsorted(ends, ends[first] + BATCH_ENTRIES, side="right")) - 1)
        layouts.append(layout.part(first, stop))
        first = stop
    return layouts


def run_all(solve: Callable[[Any, Job], Any], layouts: list[Any], job: Job) -> list[Any]:
    """Each has a `size`, largest first. On threads, unless one is most of the work and BLAS needs them."""
    sizes = [layout.size for layout in layouts]
    if len(sizes) < 2 or sum(sizes) < 1.25 * sizes[0] or (count := allowed()) < 2:
        return [solve(layout, job) for layout in layouts]
    job = replace(job)
    with single_threaded_blas():
        try:
            return in_background((functools.partial(solve, layout, job) for layout in layouts), count)
        except BaseException:
            job.cancelled = True  # those that have started stop by themselves
            raise
