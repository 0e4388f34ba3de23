"""Every statistic that turns samples into an input or a parameter. `dsl/words.py` lists their shapes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from cse.data import advice, columns, pairwise, polychoric, transforms
from cse.data.tables import Table
from cse.errors import InputError, suggestion
from cse.runtime.core.arrays import Array
from cse.runtime.core.problem import Job

if TYPE_CHECKING:
    from cse.samples import Samples


def _identity(entries: Array, out: Array | None = None) -> Array:
    return entries if out is None or out is entries else np.positive(entries, out=out)


@dataclass(frozen=True)
class SampleStatistic:
    """All that the rest of cse knows of a statistic. Its functions go to other processes, so no lambdas."""

    name: str
    # The kinds of input that it gives, and the side of the table along each axis of its value.
    spaces: tuple[str, ...] = ("symmetric", "stack")
    axes: tuple[Literal["rows", "columns"], ...] = ("columns", "columns")
    # An inner product is link(G'G / n), or link(G'G) if it has a scale. `factor` gives G and the scale, for
    # any strip of columns and the rows' weights. Other statistics have `complete`. Both take complete rows.
    factor: Callable[[Array, Array | None], tuple[Array, Array | None]] | None = None
    complete: Callable[[Table, Job], Array] | None = None
    # For missing="pairwise", with the arguments that `cse.data.pairwise` describes.
    pairwise: Callable[[Table, Array, Array, Job], Array] | None = None
    # Applied to the table first, once incomplete rows are left out.
    prepare: Callable[[Table], Table] | None = None
    # Odd and increasing, applied to each entry. It takes `out=`, like a NumPy ufunc.
    link: Callable[..., Array] = _identity
    # A correlation: it divides by the columns' standard deviations, which are its scale.
    has_scale: bool = False
    # Only the order of a column's values counts.
    is_ranked: bool = False
    # If given, held-out rows are centred and scaled as the training rows were, and then get this statistic.
    held_out: SampleStatistic | None = None
    advice: Callable[[Table], tuple[str, ...]] | None = None
    # Whether a constant column gets zero correlations in all the data, as it does in a resample.
    isolates_constant: bool = False
    # How many arrays as large as the table it holds at once, without and with missing values.
    copies: tuple[int, int] = (1, 4)
    # Decides from the whole tables what no class or resample may decide for itself.
    settle: Callable[[SampleStatistic, list[Table]], SampleStatistic] | None = None

    def settled_on(self, tables: list[Table]) -> SampleStatistic:
        return self.settle(replace(self, settle=None), tables) if self.settle else self

    def prepared(self, table: Table) -> Table:
        return table if self.prepare is None or table.transform else self.prepare(table)

    @property
    def keeps_rows(self) -> bool:
        return "rows" in self.axes

    @property
    def is_of_pairs(self) -> bool:
        return self.axes == ("columns", "columns")

    @property
    def is_moment(self) -> bool:
        """Whether its diagonal holds the columns' own spreads."""
        return self.is_of_pairs and not self.has_scale


def _uncentred(values: Array, weights: Array | None) -> tuple[Array, None]:
    return columns.rooted(values, weights), None


def _centred(values: Array, weights: Array | None) -> tuple[Array, None]:
    return _uncentred(columns.centre(values, None, weights)[0], weights)


def _unit(values: Array, weights: Array | None) -> tuple[Array, Array]:
    return columns.standardise(values, None, weights)


def _unit_scores(scores: Callable[..., Array], values: Array, weights: Array | None) -> tuple[Array, Array]:
    scale = _unit(values, weights)[1]
    return _unit(scores(values, weights), weights)[0], scale


def _kendall_sine(tau: Array, out: Array | None = None) -> Array:
    return np.sin(np.multiply(tau, np.pi / 2, out=out), out=out)


def _spearman_sine(rho: Array, out: Array | None = None) -> Array:
    # The divisor is 1/2 but for rounding; dividing by it maps 1 to exactly 1.
    return np.divide(np.sin(np.multiply(rho, np.pi / 6, out=out), out=out), np.sin(np.pi / 6), out=out)


def _kendall(table: Table, job: Job) -> Array:
    return pairwise.kendall(table, None, np.empty((table.values.shape[1],) * 2), job)


def _with_ordinal_columns(statistic: SampleStatistic, tables: list[Table]) -> SampleStatistic:
    ordinal = polychoric.ordinal_columns(tables)
    return replace(
        statistic,
        complete=partial(polychoric.of_complete_rows, ordinal),
        pairwise=partial(polychoric.correlation, ordinal),
        advice=partial(polychoric.note_on_others, ordinal),
    )


def _with_unseen_columns(statistic: SampleStatistic, tables: list[Table]) -> SampleStatistic:
    unseen = np.all([~table.values.any(axis=0) for table in tables], axis=0)
    if not 0 < unseen.sum() < len(unseen) - 1:
        return statistic
    return replace(statistic, prepare=partial(transforms.log_ratios, unseen=unseen), isolates_constant=True)


def _mean(table: Table, job: Job) -> Array:
    return columns.centre(table.values, None, table.weights)[1]


def _rows(table: Table, job: Job) -> Array:
    return table.values.copy(order="C")


_of_values = partial(SampleStatistic, advice=advice.on_values)
_of_ranks = partial(SampleStatistic, advice=advice.on_ranks, has_scale=True, is_ranked=True)
_SECOND_MOMENT = _of_values("second_moment", factor=_uncentred, pairwise=pairwise.second_moment)
_DECLARED = (
    _of_values("covariance", factor=_centred, pairwise=pairwise.covariance, held_out=_SECOND_MOMENT),
    _SECOND_MOMENT,
    _of_values(
        "correlation",
        factor=_unit,
        pairwise=pairwise.correlation,
        has_scale=True,
        held_out=_SECOND_MOMENT,
    ),
    # A missing count leaves its row's centre unknown, so there is no pairwise form.
    _of_values(
        "clr",
        factor=_unit,
        prepare=transforms.log_ratios,
        has_scale=True,
        held_out=_SECOND_MOMENT,
        settle=_with_unseen_columns,
        advice=advice.on_log_ratios,
    ),
    _of_ranks(
        "spearman",
        factor=partial(_unit_scores, columns.ranks),
        pairwise=pairwise.spearman,
        link=_spearman_sine,
        copies=(9, 4),
    ),
    _of_ranks("kendall", complete=_kendall, pairwise=pairwise.kendall, link=_kendall_sine),
    _of_ranks(
        "normal_scores",
        factor=partial(_unit_scores, columns.normal_scores),
        pairwise=pairwise.of_normal_scores,
        copies=(9, 12),
    ),
    _of_ranks("polychoric", settle=_with_ordinal_columns, copies=(5, 8)),
    SampleStatistic("mean", ("vector",), ("columns",), complete=_mean, pairwise=pairwise.mean),
    SampleStatistic("rows", ("matrix",), ("rows", "columns"), complete=_rows),
    SampleStatistic(
        "standardised", ("matrix",), ("rows", "columns"), complete=_rows, prepare=transforms.standardised
    ),
)
STATISTICS = {statistic.name: statistic for statistic in _DECLARED}
STATISTICS["standardized"] = STATISTICS["standardised"]


def _class_sizes(samples: Samples, deadline: float) -> Array:
    return np.array([float(summary.n) for summary in samples.summaries])


def _scale(samples: Samples, deadline: float) -> Array | float:
    return samples.stacked([each.scale for each in samples.summaries]) if samples.statistic.has_scale else 1.0


def _neighbours(samples: Samples, deadline: float) -> Any:
    from cse.clusters.nearest import neighbours_by

    table = samples.summaries[0].table
    values = columns.rooted(table.values, table.weights)
    return neighbours_by(deadline, values if samples.statistic.keeps_rows else values.T)


def _column_neighbours(samples: Samples, deadline: float) -> Any:
    """Scaled so that the penalties on rows and on columns have one size (Chi, Allen and Baraniuk, 2017)."""
    from cse.clusters.nearest import neighbours_by

    values = samples.summaries[0].table.values
    rows, columns = neighbours_by(deadline, values), neighbours_by(deadline, values.T)
    if not (rows.nnz and columns.nnz):
        return columns
    return columns * (rows.sum() / columns.sum() * np.sqrt(values.shape[1] / len(values)))


def _observed(samples: Samples, deadline: float) -> None:
    """The signature finds the mask, as it does for an input that comes from no table."""


# Only parameters take these, as they depend on how the input was made.
DERIVED: dict[str, Callable[[Samples, float], Any]] = {
    "class_sizes": _class_sizes,
    "scale": _scale,
    "neighbours": _neighbours,
    "column_neighbours": _column_neighbours,
    "observed": _observed,
}


def statistic_named(name: object) -> SampleStatistic:
    if isinstance(name, SampleStatistic):  # settled on more rows than it is now given
        return name
    if not isinstance(name, str):
        raise InputError(f"statistic must be a name or a function, but it is {name!r:.60}")
    if name not in STATISTICS:
        raise InputError(f"Unknown statistic: {name!r}. {suggestion(name, STATISTICS)}")
    return STATISTICS[name]


def keeps_rows(name: object) -> bool:
    """Whether `name` names a statistic with a value for each row."""
    return isinstance(name, str) and name in STATISTICS and STATISTICS[name].keeps_rows
