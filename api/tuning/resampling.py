"""The same problem on other rows of the data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cse.data.statistics import MOMENTS, RANK_CORRELATIONS, Summary, summarise
from cse.data.tables import Table
from cse.errors import InputError
from cse.estimator import Estimator
from cse.labels import Names
from cse.request import Request, parameter_values
from cse.runtime.arrays import Array
from cse.runtime.problem import Job, Varied, pose
from cse.samples import Samples
from cse.tuning.sweep import Limits, Sweep

# Positions of rows, for each class.
Rows = Sequence[Array]


@dataclass(frozen=True)
class Resampler:
    """All that another process needs to pose the problem again. `over` is left without a value."""

    estimator: Estimator
    arguments: Mapping[str, Any]
    tables: list[Table]
    recipe: Samples
    variances: list[Array]
    axes: tuple[Names, ...]
    job: Job
    reduce: bool
    backend: str
    over: str | None = None
    limits: Limits = field(default_factory=Limits)

    @classmethod
    def of(
        cls, estimator: Estimator, request: Request, arguments: Mapping[str, Any], backend: str, purpose: str
    ) -> Resampler:
        samples, problem = request.samples, request.problem
        if samples is None:
            raise InputError(f"{purpose} draws rows, so it needs samples: pass data= (--data) in place of x")
        if samples.statistic == "rows":
            raise InputError(
                f"{purpose} compares fits to different rows, but '{estimator.name}' estimates something for "
                "each row. Use path() and choose from its fits."
            )
        tables = [replace(summary.table, rows=None) for summary in samples.summaries]
        moments = samples.summaries if samples.statistic in MOMENTS else []
        variances = [summary.value.diagonal().copy() for summary in moments]
        recipe, job = replace(samples, summaries=[], notes=()), replace(problem.job, executor=None)
        return cls(
            estimator, arguments, tables, recipe, variances, request.axes, job, problem.reduce, backend
        )

    @classmethod
    def along(cls, sweep: Sweep, purpose: str) -> Resampler:
        plain = cls.of(sweep.estimator, sweep.request, sweep.arguments, sweep.backend, purpose)
        return replace(plain, over=sweep.over, limits=sweep.limits)

    @property
    def sizes(self) -> list[int]:
        return [len(table.values) for table in self.tables]

    def request(self, rows: Rows) -> Request:
        """A column that is constant on these rows is isolated, with its moments from all the rows."""
        summaries = [
            self._summary(table.take(own), self.recipe.statistic) for table, own in zip(self.tables, rows)
        ]
        samples, signature = replace(self.recipe, summaries=summaries), self.estimator.module.SIGNATURE
        if self.over is not None:
            signature = Varied.of(signature, self.over, self.arguments).others
        values = parameter_values(signature, self.arguments, self.axes, samples)
        means = [
            p.name for p in signature.parameters if p.statistic == "mean" and p.name not in self.arguments
        ]
        for place, (summary, variances) in enumerate(zip(summaries, self.variances)):
            constant = np.flatnonzero(summary.value.diagonal() == 0)
            summary.value[constant, constant] = variances[constant]
            for name in means:
                whole = np.nanmean(self.tables[place].values[:, constant], axis=0)
                values[name].reshape(len(summaries), -1)[place, constant] = whole
        problem = pose(signature, samples.input().values, values, self.job.tol, self.job.labels)
        return Request(replace(problem, job=replace(self.job), reduce=self.reduce), self.axes, samples)

    def sweep(self, rows: Rows) -> Sweep:
        assert self.over is not None
        return Sweep(self.estimator, self.request(rows), self.over, self.arguments, self.backend, self.limits)

    def held_out(self, training: Request, rows: Rows) -> Array:
        """The input from these rows, centred and scaled as the training rows were."""
        assert training.samples is not None
        pairs = zip(training.samples.summaries, self.tables, rows)
        x = np.array([self._held_out(summary, table.take(own)) for summary, table, own in pairs])
        if name := self.estimator.module.SIGNATURE.input.weighted_by:
            x *= np.reshape(getattr(training.problem.given, name), (-1, 1, 1))
        return x.reshape(training.problem.x.shape)

    def _held_out(self, training: Summary, table: Table) -> Array:
        statistic = self.recipe.statistic
        if statistic in (*RANK_CORRELATIONS, "mean", "second_moment"):
            return self._summary(table, statistic).value
        values = table.values - np.nanmean(training.table.values, axis=0)
        values = values if training.scale is None else values / training.scale
        return self._summary(replace(table, values=values), "second_moment").value

    def _summary(self, table: Table, statistic: str) -> Summary:
        return summarise(table, statistic, missing=self.recipe.missing, isolate_constant=True)


def has_constant_column(request: Request) -> bool:
    assert request.samples is not None

    def are_constant(values: Array) -> Array:
        return ~(np.fmin.reduce(values) < np.fmax.reduce(values))

    tables = [summary.table.values for summary in request.samples.summaries]
    return any(are_constant(values[:, are_constant(values[:16])]).any() for values in tables)


def generator(seed: int, *key: int) -> np.random.Generator:
    """Each draw has a stream of its own, so that it does not matter who makes it, or when."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def checked_rows(name: str, positions: Any, size: int) -> Array:
    rows = np.asarray(positions)
    if rows.ndim != 1 or not rows.size or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= size:
        raise InputError(
            f"{name} must list positions of rows, from 0 to {size - 1}, but got {positions!r:.60}"
        )
    return rows
