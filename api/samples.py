"""From a table of samples to the input and the parameters that a program takes from it."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from cse.data.classes import in_class, split_classes
from cse.data.reading import USUAL, Reading
from cse.data.statistics import RANK_CORRELATIONS, Summary, advice, factored, link, summarise
from cse.data.suspicions import refuse_thin_pairs
from cse.data.tables import Table, as_table
from cse.errors import DataWarning, InputError
from cse.labels import Labelled, Names, is_pandas
from cse.runtime.core.arrays import Array
from cse.runtime.core.memory import require_room
from cse.runtime.core.problem import Job
from cse.runtime.core.signature import Declaration, Signature
from cse.runtime.inputs.gram import Factor, Gram

_SPACES = {"mean": ("vector",), "rows": ("matrix",)}
# With more variables than this, x is computed only where the reduction needs it.
STREAMED_SIZE = 2000


@dataclass(frozen=True)
class Samples:
    """One table for each class, and the statistic of each; or, with `gram`, a factor of it."""

    statistic: str
    summaries: list[Summary]
    classes: tuple[Any, ...] | None = None
    missing: str = "error"
    notes: tuple[str, ...] = ()
    gram: Gram | None = None

    @property
    def n(self) -> float:
        return sum(summary.n for summary in self.summaries)

    def diagonals(self) -> list[Array]:
        """For a moment, each class's entries on the diagonal."""
        if self.gram is None:
            return [summary.value.diagonal().copy() for summary in self.summaries]
        return [f.finish(np.einsum("ij,ij->i", f.vectors, f.vectors)) for f in self.gram.factors]

    def input(self) -> Labelled:
        table = self.summaries[0].table
        axes = {"mean": (table.columns,), "rows": (table.rows, table.columns)}.get(
            self.statistic, (table.columns,) * 2
        )
        values = self.gram or self._per_class([summary.value for summary in self.summaries])
        return Labelled(values, axes if self.classes is None else (self.classes, *axes))

    def parameter(self, name: str, of_spins: bool = False, deadline: float = np.inf) -> Any:
        """The value of a parameter that is `from` the statistic `name`."""
        if name == "class_sizes":
            return np.array([float(summary.n) for summary in self.summaries])
        if name == "neighbours":
            from cse.clusters.nearest import neighbours_by

            rows = self.summaries[0].table.values
            return neighbours_by(deadline, rows if self.statistic == "rows" else rows.T)
        if name == "scale":
            return (
                1.0 if self.summaries[0].scale is None else self._per_class([s.scale for s in self.summaries])
            )
        job = Job(0, deadline=deadline)
        tables = [
            as_table(s.table, spins=True) if of_spins and not s.table.spins else s.table
            for s in self.summaries
        ]
        return self._per_class(
            [summarise(table, name, missing=self.missing, job=job).value for table in tables]
        )

    def _per_class(self, values: list[Any]) -> Any:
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
    statistic: str | None,
    missing: str,
    classes: Any,
    stream: bool = False,
    reading: Reading = USUAL,
    job: Job | None = None,
) -> Samples:
    declared = signature.input
    name = statistic or declared.statistic
    if name is None:
        raise InputError(
            f"this estimator does not say how samples become {declared.name}: pass {declared.name} itself "
            "(--input), or name a statistic with statistic= (--statistic)"
        )
    if not isinstance(name, str):
        raise InputError(f"statistic must be a name, but it is {name!r:.60}")
    names, tables = tables_of(declared, data, classes, name, reading)
    is_wide = stream and tables[0].values.shape[1] > STREAMED_SIZE
    found = unformed(tables, name, missing, names) if is_wide else None
    summaries, gram = found or ([], None)
    for label, table in zip(names or [None], tables):
        with in_class(label):
            if missing == "pairwise" and name not in _SPACES and not isinstance(data, Table):
                refuse_thin_pairs(table.values, table.columns)
            if not found:
                summaries.append(summarise(table, name, missing=missing, job=job))
    if declared.kind not in _SPACES.get(name, ("symmetric", "stack")):
        raise InputError(f"the statistic '{name}' does not give a {declared.kind} input")
    return Samples(name, summaries, names, missing, _notes(summaries, name), gram)


def _notes(summaries: list[Summary], name: str) -> tuple[str, ...]:
    return tuple(
        dict.fromkeys(note for each in summaries for note in (*each.notes, *advice(each.table, name)))
    )


def unformed(
    tables: list[Table], name: str, missing: str, classes: Names, isolate_constant: bool = False
) -> tuple[list[Summary], Gram] | None:
    """Summaries whose values are factors of the statistic, and the input, if it is an inner product."""
    summaries, factors = [], []
    for label, table in zip(classes or [None], tables):
        with in_class(label):
            if (form := factored(table, name, missing=missing, isolate_constant=isolate_constant)) is None:
                return None
        summary, divisor = form
        factors.append(Factor(summary.value.T, divisor, link(name), summary.scale is not None))
        summaries.append(summary)
    return summaries, Gram(factors, stacked=classes is not None)


def tables_of(
    declared: Declaration, data: Any, classes: Any, statistic: str, reading: Reading = USUAL
) -> tuple[tuple[Any, ...] | None, list[Table]]:
    form = {"spins": declared.of_spins, "ranked": statistic in RANK_CORRELATIONS}
    if declared.kind == "stack":
        return split_classes(data, classes, reading, declared.ordered_from, **form)
    if classes is not None:
        raise InputError("classes= is for estimators whose input is a stack")
    return None, [as_table(data, reading, rows_are_input=statistic == "rows", **form)]


def statistic(
    data: Any,
    name: str = "correlation",
    *,
    missing: str = "error",
    columns: Any = None,
    exclude: Any = None,
    transpose: bool = False,
    na_values: Any = None,
) -> Any:
    """The input x that `data=` would give, as a DataFrame if `data` is one. Such as "covariance of spins"."""
    plain = name.removesuffix(" of spins") if isinstance(name, str) else name
    reading = Reading.of(columns, exclude, transpose, na_values)
    table = as_table(
        data, reading, spins=plain != name, ranked=plain in RANK_CORRELATIONS, rows_are_input=plain == "rows"
    )
    if missing == "pairwise" and plain not in _SPACES:
        refuse_thin_pairs(table.values, table.columns)
    axes: tuple[Names, ...]
    if plain == "scale":
        values, axes = summarise(table, "correlation", missing=missing).scale, (table.columns,)
    else:
        summaries = [summarise(table, plain, missing=missing)]
        samples = Samples(plain, summaries, notes=_notes(summaries, plain))
        warn_of(samples.notes, stacklevel=2)
        labelled = samples.input()
        values, axes = labelled.values, labelled.axes
    if not is_pandas(data):
        return values
    import pandas as pd

    return pd.Series(values, axes[0]) if len(axes) == 1 else pd.DataFrame(values, *axes)
