"""From a table of samples to the input and the parameters that a program takes from it."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cse.data.classes import in_class, split_classes
from cse.data.naming import Names
from cse.data.reading import USUAL, Reading
from cse.data.statistics import DERIVED, SampleStatistic, statistic_named
from cse.data.summaries import Summary, factored, summarise
from cse.data.suspicions import refuse_thin_pairs
from cse.data.tables import Table, as_table, is_frame
from cse.data.weights import are_counts, counting_rows, weighted_table
from cse.errors import DataWarning, InputError
from cse.labels import Labelled, is_pandas
from cse.runtime.core.arrays import Array
from cse.runtime.core.memory import require_room
from cse.runtime.core.problem import Job
from cse.runtime.core.signature import Declaration, Signature
from cse.runtime.inputs.gram import Factor, Gram

# With more variables than this, x is computed only where the reduction needs it.
STREAMED_SIZE = 2000


@dataclass(frozen=True)
class Samples:
    """One table for each class, and the statistic of each; or, with `gram`, a factor of it."""

    statistic: SampleStatistic
    summaries: list[Summary]
    classes: Names = None
    missing: str = "error"
    gram: Gram | None = None
    # For a resample, the parameters' statistics as settled on all the rows.
    settled: Mapping[str, SampleStatistic] = field(default_factory=dict)

    def of(
        self,
        tables: list[Table],
        stream: bool = False,
        job: Job | None = None,
        isolate_constant: bool = False,
    ) -> Samples:
        """The same statistic of these tables. With `stream`, an inner product is left as its factors."""
        statistic, missing, summaries = self.statistic.settled_on(tables), self.missing, []
        for label, table in zip(self.classes or [None], tables):
            with in_class(label):
                summary = (
                    factored(table, statistic, missing=missing, isolate_constant=isolate_constant)
                    if stream
                    else summarise(
                        table, statistic, missing=missing, isolate_constant=isolate_constant, job=job
                    )
                )
            if summary is None:
                return self.of(tables, False, job, isolate_constant)
            summaries.append(summary)
        scaled = statistic.has_scale
        factors = (
            Factor(each.value.T, 1 if scaled else each.n, statistic.link, scaled) for each in summaries
        )
        gram = Gram(list(factors), stacked=self.classes is not None) if stream else None
        return Samples(statistic, summaries, self.classes, missing, gram, self.settled)

    @property
    def n(self) -> float:
        return sum(summary.n for summary in self.summaries)

    def notes(self) -> tuple[str, ...]:
        advice = self.statistic.advice
        notes = (each.notes + (advice(each.table) if advice else ()) for each in self.summaries)
        return tuple(dict.fromkeys(sum(notes, ())))

    def diagonals(self) -> list[Array]:
        """For a moment, each class's entries on the diagonal."""
        if self.gram is None:
            return [summary.value.diagonal().copy() for summary in self.summaries]
        return [f.finish(np.einsum("ij,ij->i", f.vectors, f.vectors)) for f in self.gram.factors]

    def input(self) -> Labelled:
        table = self.summaries[0].table
        axes = tuple(table.rows if side == "rows" else table.columns for side in self.statistic.axes)
        values = self.gram or self.stacked([summary.value for summary in self.summaries])
        return Labelled(values, axes if self.classes is None else (self.classes, *axes))

    def parameter(self, name: str, of_spins: bool = False, deadline: float = np.inf) -> Any:
        """The value of a parameter that is `from` the statistic `name`."""
        if name in DERIVED:
            return DERIVED[name](self, deadline)
        tables = [
            as_table(summary.table, spins=True) if of_spins else summary.table for summary in self.summaries
        ]
        statistic = self.settled.get(name) or statistic_named(name)
        other = replace(self, statistic=statistic).of(tables, job=Job(0, deadline=deadline))
        return other.input().values

    def stacked(self, values: list[Any]) -> Any:
        """One value for each class as one array."""
        if self.classes is None:
            return values[0]
        require_room(len(values), np.size(values[0]), f"a stack of {len(values)} classes")
        return np.stack(values)


def warn_of(notes: tuple[str, ...], stacklevel: int) -> None:
    for note in notes:
        warnings.warn(note, DataWarning, stacklevel + 1)


def read_samples(
    signature: Signature,
    data: Any,
    statistic: Any,
    missing: str,
    classes: Any,
    stream: bool = False,
    reading: Reading = USUAL,
    job: Job | None = None,
    sample_weight: Any = None,
) -> Samples:
    declared = signature.input
    name = declared.statistic if statistic is None else statistic
    if name is None:
        raise InputError(
            f"this estimator does not say how samples become {declared.name}: pass {declared.name} itself "
            "(--input), or name a statistic with statistic= (--statistic)"
        )
    chosen = chosen_statistic(name, declared.kind, data)
    if declared.kind not in chosen.spaces:
        raise InputError(f"the statistic '{chosen.name}' does not give a {declared.kind} input")
    names, tables = tables_of(declared, data, classes, chosen, missing, reading, sample_weight)
    is_wide = stream and tables[0].values.shape[1] > STREAMED_SIZE
    return Samples(chosen, [], names, missing).of(tables, is_wide, job)


def chosen_statistic(statistic: Any, kind: str, data: Any) -> SampleStatistic:
    if isinstance(statistic, SampleStatistic):
        return statistic
    if not callable(statistic):
        return statistic_named(statistic)
    from cse.data.own_statistics import own_statistic

    tables = (
        data.values() if isinstance(data, Mapping) else data if isinstance(data, list | tuple) else [data]
    )
    is_labelled = any(is_frame(each) or (isinstance(each, Table) and each.columns) for each in tables)
    return own_statistic(statistic, kind, is_labelled)


def tables_of(
    declared: Declaration,
    data: Any,
    classes: Any,
    statistic: SampleStatistic,
    missing: str = "error",
    reading: Reading = USUAL,
    sample_weight: Any = None,
) -> tuple[Names, list[Table]]:
    """The names of the classes, if the input is a stack, and a checked table for each."""
    form = {"spins": declared.of_spins, "ranked": statistic.is_ranked}
    names: Names = None
    if declared.kind == "stack":
        names, tables = split_classes(data, classes, reading, declared.ordered_from, sample_weight, **form)
    elif classes is not None:
        raise InputError("classes= is for estimators whose input is a stack")
    else:
        tables = [weighted_table(data, reading, sample_weight, rows_are_input=statistic.keeps_rows, **form)]
    is_pairwise = missing == "pairwise" and statistic.is_of_pairs and not isinstance(data, Table)
    return names, counting_tables(names, tables, is_pairwise)


def counting_tables(names: Names, tables: list[Table], is_pairwise: bool) -> list[Table]:
    """The rows of each class that count. Weights are copies of rows only if they are whole in all classes."""
    are_copies, counted = all(are_counts(table.weights) for table in tables), []
    for label, table in zip(names or [None], tables):
        with in_class(label):
            counted.append(own := counting_rows(table, are_copies))
            if is_pairwise:
                refuse_thin_pairs(own.values, own.columns, own.weights)
    return counted


def statistic(
    data: Any,
    name: Any = "correlation",
    *,
    missing: str = "error",
    columns: Any = None,
    exclude: Any = None,
    transpose: bool = False,
    na_values: Any = None,
    sample_weight: Any = None,
) -> Any:
    """The input x that `data=` would give, as a DataFrame if `data` is one. Such as "covariance of spins"."""
    plain = name.removesuffix(" of spins") if isinstance(name, str) else name
    wants_scale = plain == "scale"
    chosen = chosen_statistic("correlation" if wants_scale else plain, "symmetric", data)
    reading = Reading.of(columns, exclude, transpose, na_values)
    _, tables = tables_of(
        Declaration("x", of_spins=plain != name), data, None, chosen, missing, reading, sample_weight
    )
    samples = Samples(chosen, [], missing=missing).of(tables)
    warn_of(() if wants_scale else samples.notes(), stacklevel=2)
    x = Labelled(samples.parameter(plain), (tables[0].columns,)) if wants_scale else samples.input()
    if not is_pandas(data):
        return x.values
    import pandas as pd

    return pd.Series(x.values, x.axes[0]) if len(x.axes) == 1 else pd.DataFrame(x.values, *x.axes)
