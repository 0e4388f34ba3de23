"""How a fit varies with its sample."""

from __future__ import annotations

import time
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from threading import Event
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse

from cse.collection import taken_by
from cse.errors import ConvergenceWarning, DataWarning, Error, InputError, LimitError, NoSolutionError
from cse.estimator import Estimator
from cse.fit import Fit
from cse.request import Request, read_request
from cse.runtime.arrays import Array
from cse.runtime.threads import cores, single_threaded_blas
from cse.runtime.workers import task_count
from cse.tuning import stability
from cse.tuning.executors import as_executor, with_executor
from cse.tuning.losses import edge_codes
from cse.tuning.options import require_count, require_share, take_options
from cse.tuning.resampling import Resampler, generator, has_constant_column
from cse.tuning.selection import OPTIONS as SELECTION_OPTIONS
from cse.tuning.selection import Method, Search, edge_table, open_search
from cse.tuning.walks import Stopped, Walk

if TYPE_CHECKING:
    import pandas as pd

THREADED_SIZE, THREADED_RESAMPLES = 50, 100
DEFAULTS: dict[str, Any] = {"resamples": 1000, "seed": 0, "confidence": 0.95, "drop": False}
OPTIONS = (*DEFAULTS, "reselect")
PATH_OPTIONS = ("over", "max_block", "max_edges")
DROPPED_SHARES = np.linspace(0.05, 0.75, 10)
# Quantiles are taken over about this many weights at a time.
TILE_ENTRIES = 1 << 22


@dataclass(frozen=True)
class Replicate:
    """The edges of one resample, as flat positions in x, or why there are none."""

    codes: Array
    weights: Array
    value: float = np.nan
    is_settled: bool = True
    has_constant_column: bool = False
    failure: str | None = None

    @classmethod
    def of(cls, fit: Fit, output: str, symmetric: bool) -> Replicate:
        coordinates, weights = fit._triplets(output)
        codes, chosen = edge_codes(coordinates, fit._shape(output), symmetric)
        return cls(codes, weights[chosen])

    @classmethod
    def failed(cls, reason: str) -> Replicate:
        return cls(np.empty(0, int), np.empty(0), failure=reason)


@dataclass(frozen=True)
class Plan:
    """Resample k leaves out the share `shares[k]` of the rows, or draws with replacement if that is 0."""

    resampler: Resampler
    method: Method | None
    output: str
    seed: int
    shares: Array

    def run(self, numbers: Sequence[int], halt: Event | None = None) -> list[Replicate]:
        """Fewer than asked for, if the time runs out or `halt` is set."""
        replicates = []
        for number in numbers:
            if halt and halt.is_set():
                break
            try:
                replicate = self._replicate(number)
            except (Error, ArithmeticError, np.linalg.LinAlgError) as error:
                replicate = Replicate.failed(str(error))
            if time.time() > self.resampler.job.deadline:
                break
            replicates.append(replicate)
        return replicates

    def _replicate(self, number: int) -> Replicate:
        resampler, random, share = self.resampler, generator(self.seed, 1, number), self.shares[number]
        # In order, the copies of a row stay together in the folds of cross-validation.
        rows = [
            np.sort(random.choice(size, max(round(size * (1 - share)), 1), replace=not share))
            for size in resampler.sizes
        ]
        estimator, value, is_settled = resampler.estimator, np.nan, True
        if self.method is None:
            request = resampler.request(rows)
            fit = Fit(estimator, request, estimator.solve(request.problem, None, resampler.backend))
        else:
            search = Search(resampler.sweep(rows), self.method, in_full=False)
            if search.stop and (search.stop.reason == "interrupted" or not search.is_settled):
                raise search.stop.error
            request, value, is_settled = search.sweep.request, search.best, search.is_settled
            fit = search.sweep.fit(value, search.solution())
        if fit.status not in ("optimal", "uncertified"):
            return Replicate.failed(f"the solver stopped ({fit.status}) before meeting tol")
        found = Replicate.of(fit, self.output, estimator.module.SIGNATURE.input.is_symmetric)
        return replace(
            found, value=value, is_settled=is_settled, has_constant_column=has_constant_column(request)
        )


class Bootstrap:
    """`fit` is on all the data. `failures` maps the number of each failed resample to the reason."""

    def __init__(
        self,
        fit: Fit,
        request: Request,
        plan: Plan,
        done: list[Replicate],
        confidence: float,
        stop_reason: str | None,
    ) -> None:
        self.fit, self.confidence, self.stop_reason, self.output = fit, confidence, stop_reason, plan.output
        self._shape, self._axes = request.problem.x.shape, request.axes
        self._whole = Replicate.of(
            fit, plan.output, plan.resampler.estimator.module.SIGNATURE.input.is_symmetric
        )
        self.failures = {number: each.failure for number, each in enumerate(done) if each.failure is not None}
        kept = [(share, each) for share, each in zip(plan.shares.tolist(), done) if each.failure is None]
        self._drawn = [each for share, each in kept if not share]
        self._dropped = [(share, each) for share, each in kept if share]
        self.resamples = len(self._drawn)
        self.isolated = sum(each.has_constant_column for _, each in kept)
        self.unsettled = sum(not each.is_settled for _, each in kept)
        self.values = np.array([each.value for each in self._drawn]) if plan.method else None

    def edges(self) -> pd.DataFrame:
        """A row for each edge of any fit: its weight on all the data, its interval, and its frequency."""
        return self._edges.copy()

    @cached_property
    def _edges(self) -> pd.DataFrame:
        codes, weights = self._stacked(self._drawn)
        whole, drawn = weights[:1].toarray()[0], weights[1:].tocsc()
        levels, width = (
            np.array([1 - self.confidence, 1 + self.confidence]) / 2,
            TILE_ENTRIES // self.resamples + 1,
        )
        ends = np.empty((2, len(codes)))
        for first in range(0, len(codes), width):
            ends[:, first : first + width] = np.quantile(
                drawn[:, first : first + width].toarray(), levels, axis=0
            )
        frequency = np.diff(drawn.indptr) / self.resamples
        return edge_table(
            codes, self._shape, self._axes, weight=whole, lower=ends[0], upper=ends[1], frequency=frequency
        )

    @cached_property
    def case_dropping(self) -> pd.DataFrame | None:
        """For each share dropped, how weights and node strengths correlate with those on all the data."""
        if not self._dropped:
            return None
        shares, replicates = zip(*self._dropped)
        codes, weights = self._stacked(replicates)
        return stability.table(np.array(shares), codes, weights, self._shape, self.confidence)

    @property
    def stability(self) -> dict[str, float] | None:
        """For each measure, the largest share that can be dropped while 95% of correlations stay at 0.7."""
        return None if self.case_dropping is None else stability.coefficients(self.case_dropping)

    def _stacked(self, replicates: Sequence[Replicate]) -> tuple[Array, Any]:
        """The edges seen, and a sparse row of weights for all the data and then for each replicate."""
        rows = [self._whole, *replicates]
        codes, columns = np.unique(np.concatenate([each.codes for each in rows]), return_inverse=True)
        starts = np.cumsum([0, *(len(each.codes) for each in rows)])
        weights = np.concatenate([each.weights for each in rows])
        return codes, scipy.sparse.csr_array((weights, columns, starts), (len(rows), len(codes)))

    def summary(self) -> dict[str, Any]:
        names = ("resamples", "confidence", "isolated", "unsettled", "stop_reason")
        summary = {name: getattr(self, name) for name in names} | {"failures": len(self.failures)}
        return summary | ({"stability": self.stability} if self._dropped else {})

    def plot(self, ax: Any = None) -> Any:
        """Draw each edge's interval. Returns the axes."""
        from cse import plots

        return plots.bootstrap(self, ax=ax)

    def __repr__(self) -> str:
        stopped = f", stopped by {self.stop_reason}" if self.stop_reason else ""
        return f"<Bootstrap: {self.resamples:,} resamples, {len(self.failures):,} failed{stopped}>"


def bootstrap(
    estimator: Estimator, x: Any, by: str | None, progress: bool, executor: Any, arguments: Mapping[str, Any]
) -> Bootstrap:
    arguments, executor = dict(arguments), as_executor(executor)
    options = DEFAULTS | take_options(estimator, arguments, OPTIONS)
    resamples, seed, reselects = (
        options["resamples"],
        options["seed"],
        options.get("reselect", by is not None),
    )
    require_count("resamples", resamples, 1)
    require_count("seed", seed, 0)
    require_share("confidence", options["confidence"])
    if reselects not in (False, by is not None):
        raise InputError('reselect is True or False, and True needs a criterion such as by="ebic"')
    shares = np.concatenate([np.zeros(resamples), _dropped_shares(options["drop"], resamples)])
    method = None
    if by is None:
        for name in take_options(estimator, arguments, (*SELECTION_OPTIONS, *PATH_OPTIONS)):
            raise InputError(f'{name} is for choosing a parameter, so it needs a criterion such as by="ebic"')
        backend = arguments.pop("backend", None) or "native"
        request = read_request(
            estimator.module, x, arguments, (*OPTIONS, "by", "backend", "progress", "executor"), stream=True
        )
        resampler = Resampler.of(estimator, request, taken_by(estimator, arguments), backend, "the bootstrap")
        estimator.warn_before(request, backend, stacklevel=4)
        problem = with_executor(request.problem, executor)
        fit = Fit(estimator, request, estimator.solve(problem, None, backend))._warned()
    else:
        sweep, method = open_search(estimator, x, by, arguments, OPTIONS)
        method = replace(method, options=method.options | ({"seed": seed} if by == "stars" else {}))
        request, resampler = sweep.request, Resampler.along(sweep, "the bootstrap")
        search = Search(sweep, method, executor)
        if search.stop and search.stop.reason == "interrupted":
            raise search.stop.error
        fit = search.fit()
        if not reselects:
            fixed = {**resampler.arguments, sweep.over: search.best}
            resampler, method = replace(resampler, over=None, arguments=fixed), None
    names = [*estimator.module.OUTPUTS, "theta"]
    output = next(name for name in names if fit._shape(name) == request.problem.x.shape)
    plan = Plan(resampler, method, output, seed, shares)
    # Only the log-det kernels spend long enough without the GIL, and only small ones leave a core idle.
    is_light = fit.solver == "log-det" and request.problem.x.shape[-1] <= THREADED_SIZE
    with ExitStack() as stack:
        if executor is None and is_light and resamples >= THREADED_RESAMPLES and cores() > 1:
            stack.enter_context(single_threaded_blas())
            executor = as_executor(stack.enter_context(ThreadPoolExecutor(2)))
        done, stop_reason = _run(plan, executor, f"{estimator.name} resamples" if progress else None)
    result = Bootstrap(fit, request, plan, done, options["confidence"], stop_reason)
    _warn(result, len(done))
    return result


def _dropped_shares(drop: Any, resamples: int) -> Array:
    """The shares take turns, so that a run cut short has some of each."""
    if drop is False:
        return np.empty(0)
    shares = DROPPED_SHARES if drop is True else list(drop) if np.ndim(drop) else [drop]
    require_count("the number of shares in drop", len(shares), 1)
    for share in shares:
        require_share("a share in drop", share)
    return np.resize(np.array(shares, float), max(resamples, len(shares)))


def _run(plan: Plan, executor: Any, progress: str | None) -> tuple[list[Replicate], str | None]:
    total = len(plan.shares)
    longest = 1 if executor is None else 25 if executor.are_threads else 250
    length = min(max(total // max(64, task_count(executor)), 1), longest)
    batches = [range(first, min(first + length, total)) for first in range(0, total, length)]
    # Ctrl-C reaches only the main thread, which tells the others to hand in what they have.
    halt = Event() if executor and executor.are_threads else None
    futures = executor.start(Plan.run, [(batch, halt) for batch in batches], (plan,)) if executor else []

    @lru_cache(maxsize=1)
    def fetched(batch: int) -> list[Replicate]:
        return futures[batch].result() if futures else plan.run(batches[batch])

    def replicate(number: int) -> Replicate:
        batch, place = divmod(number, length)
        try:
            found = fetched(batch)
        except KeyboardInterrupt:
            if halt is None:
                raise
            halt.set()
            found = fetched(batch)
        if place >= len(found):
            if halt and halt.is_set():
                raise KeyboardInterrupt
            raise Stopped("time_limit", LimitError("time_limit ran out before the first resample was fitted"))
        return found[place]

    walk = Walk(replicate, range(total), progress)
    try:
        return walk.run(), walk.stop_reason
    finally:
        if halt:
            halt.set()
        for future in futures:
            future.cancel()


def _warn(result: Bootstrap, total: int) -> None:
    reasons = Counter(result.failures.values()).most_common(1)
    if not result.resamples:
        raise NoSolutionError(f"every resample failed. The commonest reason: {reasons[0][0]}")
    if reasons:
        message = f"{len(result.failures)} of {total} resamples failed and are left out; see .failures"
        warnings.warn(f"{message}. The commonest reason: {reasons[0][0]}", ConvergenceWarning, 4)
    if result.isolated:
        warnings.warn(
            f"a constant column was isolated in {result.isolated} of {total} resamples", DataWarning, 4
        )
    if result.unsettled:
        message = f"the best value was at the end of the grid in {result.unsettled} of {total} resamples"
        warnings.warn(message, DataWarning, 4)
