"""Fitting the resamples of a bootstrap or a permutation test, here or on an executor."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cse.backends import solve
from cse.errors import ConvergenceWarning, Error, LimitError, NoSolutionError, WorkerError
from cse.executors.adapters import as_executor
from cse.fit import Fit
from cse.results.kinds import make_fit
from cse.runtime.core.arrays import Array
from cse.runtime.parallel.interrupts import Terminated, terminable
from cse.runtime.parallel.threads import cores, single_threaded_blas
from cse.runtime.parallel.workers import task_count
from cse.tuning.edges import edge_codes
from cse.tuning.interruptible_loop import Stopped, Walk
from cse.tuning.pairs import search_for
from cse.tuning.resampling import (
    Resampler,
    Rows,
    commonest,
    draw_warnings,
    has_constant_column,
    random_stream,
)
from cse.tuning.search import Method

# With no executor, threads share a bootstrap of at most this size and at least so many resamples.
THREADED_SIZE, THREADED_RESAMPLES = 50, 100
# The most resamples in one task. A run that is cut short loses the batches that are still running.
THREAD_BATCH, PROCESS_BATCH = 25, 250


@dataclass(frozen=True)
class Replicate:
    """The edges of one resample, as flat positions in x, or why there are none."""

    codes: Array
    weights: Array
    value: Any = np.nan
    is_settled: bool = True
    has_constant_column: bool = False
    failure: str | None = None

    @classmethod
    def of(cls, fit: Fit, output: str) -> Replicate:
        """The coefficients of a design are in the data's units, since each resample has its own scale."""
        signature, (coordinates, weights) = fit.output.program.signature, fit.output.triplets(output)
        if signature.design and output == "theta" and (scale := fit.output.params._design.scale) is not None:
            weights = weights / scale[coordinates[0]]
        codes, chosen = edge_codes(coordinates, fit.output.shape(output), signature.space.is_symmetric)
        return cls(codes, weights[chosen])

    @classmethod
    def failed(cls, reason: str) -> Replicate:
        return cls(np.empty(0, int), np.empty(0), failure=reason)


@dataclass(frozen=True)
class ResamplingPlan:
    """Numbered resamples, each fitted at given parameters or chosen by `method`."""

    resampler: Resampler
    method: Method | None
    output: str
    seed: int

    def __len__(self) -> int:
        raise NotImplementedError

    def replicate(self, number: int) -> Replicate:
        raise NotImplementedError

    def run(self, numbers: Sequence[int]) -> dict[int, Replicate]:
        """Fewer than asked for, if the time runs out or the job is cancelled."""
        replicates, job = {}, self.resampler.job
        for number in numbers:
            if job.is_over:
                break
            try:
                replicate = self.replicate(number)
            except CancelledError:
                break
            except (Error, ArithmeticError, np.linalg.LinAlgError) as error:
                replicate = Replicate.failed(str(error))
            if not job.is_over:  # or else its solver may have been cut short
                replicates[number] = replicate
        return replicates

    def on_rows(self, rows: Rows) -> Replicate:
        resampler = self.resampler
        program, value, is_settled = resampler.program, np.nan, True
        if self.method is None:
            request = resampler.request(rows)
            fit = make_fit(program, request, solve(program, request.problem, None, resampler.backend))
        else:
            search = search_for(resampler.sweep(rows), self.method)
            if search.stop and search.stop.reason == "interrupted":
                raise search.stop.error
            request, value, is_settled = search.sweep.request, search.choice, not search.verdict.doubt
            fit = search.sweep.fit(search.best, search.solution())
        if fit.status not in ("optimal", "uncertified"):
            return Replicate.failed(f"the solver stopped ({fit.status}) before meeting tol")
        found = Replicate.of(fit, self.output)
        return replace(
            found, value=value, is_settled=is_settled, has_constant_column=has_constant_column(request)
        )


@dataclass(frozen=True)
class BootstrapPlan(ResamplingPlan):
    """Resample k leaves out the share `shares[k]` of the rows, or draws with replacement if that is 0."""

    shares: Array

    def __len__(self) -> int:
        return len(self.shares)

    def replicate(self, number: int) -> Replicate:
        resampler, random, share = self.resampler, random_stream(self.seed, 1, number), self.shares[number]
        # In order, the copies of a row stay together in the folds of cross-validation.
        rows = [
            np.sort(random.choice(size, max(round(size * (1 - share)), 1), replace=not share))
            for size in resampler.sizes
        ]
        return self.on_rows(rows)


def replicated(
    plan: ResamplingPlan, size: int, executor: Any, progress: str | None
) -> tuple[dict[int, Replicate], str | None]:
    """The resamples that were finished, by number, and why the others were not. x has `size` variables."""
    program = plan.resampler.program
    # Only the log-det kernels spend long enough without the GIL, and only small ones leave a core idle.
    has_kernel = program.original.solvers[0].releases_gil and plan.resampler.backend == "native"
    is_light = has_kernel and not program.signature.design and size <= THREADED_SIZE
    with ExitStack() as stack:
        if executor is None and is_light and len(plan) >= THREADED_RESAMPLES and cores() > 1:
            executor = as_executor(stack.enter_context(ThreadPoolExecutor(2)))
        if executor and executor.are_threads and executor.count > 1:
            stack.enter_context(single_threaded_blas())
        done, stop = _in_batches(plan, executor, progress)
    if stop and stop.reason in ("worker_error", "terminated"):  # the caller asked for neither
        message = f"only {len(done)} of {len(plan)} resamples were finished: {stop.error}"
        warnings.warn(message, ConvergenceWarning, 4)
    return done, stop.reason if stop else None


def _in_batches(
    plan: ResamplingPlan, executor: Any, progress: str | None
) -> tuple[dict[int, Replicate], Stopped | None]:
    done: dict[int, Replicate] = {}
    total = len(plan)
    longest = 1 if executor is None else THREAD_BATCH if executor.are_threads else PROCESS_BATCH
    length = min(max(total // max(64, task_count(executor)), 1), longest)
    batches = [range(first, min(first + length, total)) for first in range(0, total, length)]
    futures = executor.start(ResamplingPlan.run, [(batch,) for batch in batches], (plan,)) if executor else []

    def wait_for(number: int) -> None:
        if number % length == 0:
            try:
                done.update(futures[number // length].result() if futures else plan.run([number]))
            except WorkerError as error:
                raise Stopped("worker_error", error) from None
        if number not in done:
            raise Stopped("time_limit", LimitError("time_limit ran out before the first resample was fitted"))

    walk = Walk(wait_for, range(total), progress)
    try:
        with terminable():
            walk.attempt()
        if walk.stop and futures:
            plan.resampler.job.cancelled = True
            # Threads see that at once, and hand in what they have. Other processes are not waited for.
            for future in futures:
                if not future.cancel() if executor.are_threads else future.done():
                    with suppress(Error, KeyboardInterrupt):  # a terminal's Ctrl-C reaches processes too
                        done.update(future.result())
    finally:
        plan.resampler.job.cancelled = True
        for future in futures:
            future.cancel()
    if walk.stop and not done:
        raise walk.stop.error from None
    if walk.stop and isinstance(walk.stop.error, Terminated):
        walk.stop.reason = "terminated"
    return dict(sorted(done.items())), walk.stop


def failures_of(done: dict[int, Replicate]) -> dict[int, str]:
    return {number: each.failure for number, each in done.items() if each.failure is not None}


def warn_of_failures(done: dict[int, Replicate], usable: int, noun: str) -> None:
    """`usable` counts the replicates behind the result, and `noun` names one. With none, it is an error."""
    if not usable:
        raise NoSolutionError(f"every {noun} failed. {commonest(failures_of(done))}")
    isolated = sum(each.has_constant_column and each.failure is None for each in done.values())
    for warning in draw_warnings(failures_of(done), isolated, f"{len(done)} {noun}s"):
        warnings.warn(warning, stacklevel=4)
