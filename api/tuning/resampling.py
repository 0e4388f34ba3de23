"""The same problem on other rows of the data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from cse.data.naming import Names, places
from cse.data.statistics import STATISTICS, SampleStatistic
from cse.data.summaries import Summary, summarise
from cse.data.tables import Table
from cse.data.weights import Copies
from cse.errors import ConvergenceWarning, DataWarning, InputError
from cse.request import Request, parameter_values
from cse.runtime.core.arrays import Array
from cse.runtime.core.layout import Layout
from cse.runtime.core.problem import Job, Problem, Varied, pose
from cse.runtime.core.program import CompiledProgram
from cse.runtime.inputs.gram import Gram
from cse.runtime.inputs.stored import Dense, Input
from cse.runtime.reductions.reduction import Thresholding
from cse.samples import Samples
from cse.tuning.sweep import Limits, Screen, Sweep

# Positions among the `Copies` of rows, for each class.
Rows = Sequence[Array]


@dataclass(frozen=True)
class Resampler:
    """All that another process needs to pose the problem again. `over` is left without a value."""

    program: CompiledProgram
    arguments: Mapping[str, Any]
    axes: tuple[Names, ...]
    job: Job
    backend: str
    _: KW_ONLY
    over: str | None = None
    limits: Limits = field(default_factory=Limits)

    def __post_init__(self) -> None:
        for each in self.copies:
            each.require_few()

    @property
    def copies(self) -> list[Copies]:
        raise NotImplementedError

    @property
    def sizes(self) -> list[int]:
        """The number of rows in each class, each counted as often as a whole weight says."""
        return [each.size for each in self.copies]

    def request(self, rows: Rows) -> Request:
        raise NotImplementedError

    def sweep(self, rows: Rows, expected: Sequence[float] = (), screen: Screen | None = None) -> Sweep:
        assert self.over is not None
        arguments = self.program, self.request(rows), self.over, self.arguments, self.backend, self.limits
        return Sweep(*arguments, screen=screen, expected=expected)

    def fixed_at(self, value: float) -> Resampler:
        """With `over` given this value."""
        assert self.over is not None
        return replace(self, over=None, arguments={**self.arguments, self.over: value})


def resampler_of(
    program: CompiledProgram, request: Request, arguments: Mapping[str, Any], backend: str, purpose: str
) -> Resampler:
    samples, problem = request.samples, request.problem
    job = replace(problem.job, executor=None)
    common = program, arguments, request.axes, job, backend
    if program.signature.design:
        if program.signature.input.shape[0] in program.signature.space.shape:
            raise InputError(f"{purpose} draws rows, but '{program.name}' has a coefficient for each row")
        return DesignResampler(*common, replace(problem, job=job))
    if samples is None:
        raise InputError(f"{purpose} draws rows, so it needs samples: pass data= (--data) in place of x")
    if samples.statistic.keeps_rows:
        raise InputError(
            f"{purpose} compares fits to different rows, but '{program.name}' estimates something for "
            f"each row. {advice_for_rows(program)}"
        )
    tables = [replace(summary.table, rows=None) for summary in samples.summaries]
    variances = samples.diagonals() if samples.statistic.is_moment else []
    named = {parameter.statistic for parameter in program.signature.parameters}
    settled = {name: each.settled_on(tables) for name, each in STATISTICS.items() if name in named}
    recipe = replace(samples, summaries=[], gram=None, settled=settled)
    return TableResampler(*common, tables, recipe, variances, problem.reduce, samples.gram is not None)


def resampler_along(sweep: Sweep, purpose: str) -> Resampler:
    plain = resampler_of(sweep.program, sweep.request, sweep.arguments, sweep.backend, purpose)
    return replace(plain, over=sweep.over, limits=sweep.limits)


@dataclass(frozen=True)
class DesignResampler(Resampler):
    """Rows of a response and its design, with their offsets and weights."""

    problem: Problem

    @property
    def response(self) -> Array:
        return getattr(self.problem.params, self.program.signature.input.name)

    @cached_property
    def copies(self) -> list[Copies]:
        return [Copies(len(self.response), self.problem.params._design.weights)]

    def request(self, rows: Rows) -> Request:
        problem = self.problem.on_rows(self.program.signature, *self.copies[0].drawn(rows[0]))
        return Request(replace(problem, job=replace(self.job, parent=self.job)), self.axes, None)

    def held_out(self, rows: Rows) -> Problem:
        problem = self.problem.on_rows(self.program.signature, *self.copies[0].drawn(rows[0]), held_out=True)
        if not problem.params._design.total_weight:
            raise InputError("sample_weight is 0 in every test row of a fold")
        return problem

    def fixed_at(self, value: float) -> Resampler:
        assert self.over is not None
        params = Varied.of(self.program.signature, self.over, self.arguments).params_at(
            self.problem.params, value
        )
        return replace(self, over=None, problem=replace(self.problem, params=params))


@dataclass(frozen=True)
class TableResampler(Resampler):
    """Rows of the tables behind a statistic."""

    tables: list[Table]
    recipe: Samples
    variances: list[Array]
    reduce: bool
    streams: bool

    @cached_property
    def copies(self) -> list[Copies]:
        return [Copies(len(table.values), table.weights) for table in self.tables]

    def tables_on(self, rows: Rows) -> list[Table]:
        return list(map(Copies.take, self.copies, self.tables, rows))

    def request(self, rows: Rows) -> Request:
        """A column that is constant on these rows is isolated, with its moments from all the rows."""
        tables = self.tables_on(rows)
        samples, signature = self._samples(tables, self.recipe.statistic), self.program.signature
        if self.over is not None:
            signature = Varied.of(signature, self.over, self.arguments).others
        values = parameter_values(signature, self.arguments, self.axes, samples, self.job.deadline)
        sources = {p.name: STATISTICS.get(p.statistic or "") for p in signature.parameters}
        diagonals = samples.diagonals() if self.variances else []
        for place, (diagonal, variances) in enumerate(zip(diagonals, self.variances)):
            constant = np.flatnonzero(diagonal == 0)
            diagonal[constant] = variances[constant]
            if samples.gram is None:
                samples.summaries[place].value[constant, constant] = variances[constant]
            for name, source in sources.items() if constant.size else ():
                if source and source.axes == ("columns",) and name not in self.arguments:
                    table = self.tables[place]
                    part = Table(table.values[:, constant], weights=table.weights)
                    whole = summarise(part, source, missing="pairwise")
                    values[name].reshape(len(tables), -1)[place, constant] = whole.value
        if samples.gram is not None and diagonals:
            samples = replace(samples, gram=_WithDiagonal(samples.gram, np.array(diagonals)))
        problem = pose(signature, samples.input().values, values, self.job.tol, self.job.labels)
        return Request(
            replace(problem, job=replace(self.job, parent=self.job), reduce=self.reduce), self.axes, samples
        )

    def held_out(self, training: Request, rows: Rows) -> Input:
        """The input from these rows, centred and scaled as the training rows were."""
        assert training.samples is not None
        statistic = self.recipe.statistic
        tables = list(map(statistic.prepared, self.tables_on(rows)))
        if statistic.held_out:
            tables = list(map(_in_units_of, training.samples.summaries, tables))
        samples = self._samples(tables, statistic.held_out or statistic)
        x = samples.gram or Dense(samples.input().values)
        name = self.program.signature.input.weighted_by
        return x.weighted(getattr(training.problem.params, name)) if name else x

    def _samples(self, tables: list[Table], statistic: SampleStatistic) -> Samples:
        try:
            return replace(self.recipe, statistic=statistic).of(tables, self.streams, self.job, True)
        except InputError as error:
            raise InputError(_fault_of_draw(tables, error)) from None


def _fault_of_draw(tables: list[Table], error: InputError) -> str:
    """All the rows have passed the same checks, so the message must not blame the data."""
    draw = f"a fold or resample of {sum(len(table.values) for table in tables):,} rows"
    for table in tables:
        if len(empty := np.flatnonzero(np.isnan(table.values).all(axis=0))):
            return (
                f"{draw} has no value in {places('column', empty, table.columns)}, though other rows do. "
                "Folds are runs of rows: shuffle the rows, use fewer folds, or leave out the column"
            )
    return f"in {draw}, though not in all the data: {error}"


class _WithDiagonal(Gram):
    """Inner products, but on the diagonal of each class a row of `diagonals`."""

    def __init__(self, gram: Gram, diagonals: Array) -> None:
        super().__init__(gram.factors, stacked=len(gram.shape) == 3)
        self.diagonals = diagonals.reshape(gram.shape[:-1])

    def weighted(self, weights: Array) -> Input:
        gram = super().weighted(weights)
        assert isinstance(gram, Gram)
        return _WithDiagonal(gram, self.diagonals * np.reshape(weights, (-1, 1)))

    def take(self, layout: Layout) -> Array:
        values = super().take(layout)
        values[layout.diagonal.positions] = self.diagonals[layout.diagonal.index[:-1]]
        return values


def can_hold_out_entries(program: CompiledProgram) -> bool:
    """Whether theta predicts x, and each of its entries draws on the others.

    A clustering of rows alone may have one or two columns, and no neighbours are found without them.
    """
    if program.bicluster_graphs:
        return bool(program.least_squares and (program.is_maskable or program.signature.mask))
    is_low_rank = program.result in ("components", "singular vectors")
    predicts = program.least_squares is not None or program.predicts_input or is_low_rank
    is_apart = program.result == "clusters" or isinstance(program.reducer, Thresholding)
    return predicts and not program.signature.design and not is_apart


def advice_for_rows(program: CompiledProgram) -> str:
    """How to choose a level when the input is the rows themselves."""
    if can_hold_out_entries(program):
        return 'Choose its level with select(by="cv"), which holds out entries.'
    if program.result == "clusters":
        return 'Choose the number of clusters with select(by="gap"), or from the dendrogram of path().'
    return "Choose by the number of nonzeros, which path().frame() (cse path) lists for each level."


def _in_units_of(training: Summary, table: Table) -> Table:
    values = table.values - training.table.means()
    return replace(table, values=values if training.scale is None else values / training.scale)


def has_constant_column(request: Request) -> bool:
    if request.samples is None:  # a design's constant columns need no care
        return False

    def are_constant(values: Array) -> Array:
        return ~(np.fmin.reduce(values) < np.fmax.reduce(values))

    tables = [summary.table.values for summary in request.samples.summaries]
    return any(are_constant(values[:, are_constant(values[:16])]).any() for values in tables)


def commonest(failures: Mapping[int, str]) -> str:
    return f"The commonest reason: {Counter(failures.values()).most_common(1)[0][0]}"


def draw_warnings(failures: Mapping[int, str], isolated: int, draws: str) -> list[Warning]:
    """`draws` says how many there were, and of what."""
    found: list[Warning] = []
    if failures:
        message = f"{len(failures)} of {draws} failed and are left out; see .failures. {commonest(failures)}"
        found.append(ConvergenceWarning(message))
    if isolated:
        found.append(DataWarning(f"a constant column was isolated in {isolated} of {draws}"))
    return found


def random_stream(seed: int, *key: int) -> np.random.Generator:
    """Each draw has a stream of its own, so that it does not matter who makes it, or when."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def copies_at(name: str, positions: Any, copies: Copies) -> Array:
    """Rows that the user has listed go with all their copies."""
    rows, size = np.asarray(positions), copies.row_count
    if rows.ndim != 1 or not rows.size or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= size:
        raise InputError(
            f"{name} must list positions of rows, from 0 to {size - 1}, but got {positions!r:.60}"
        )
    return copies.of(rows)
