"""What the resamples say of each edge and each node."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cse.data.naming import label_text
from cse.errors import DataWarning, InputError, LimitError, suggestion
from cse.fit import Fit
from cse.results.centrality import BRIDGES, PATHS, SUMS
from cse.results.networks import edge_name
from cse.runtime.core.arrays import Array
from cse.runtime.core.memory import require_room
from cse.store import Versioned
from cse.tuning.bootstrap import stability
from cse.tuning.bootstrap.estimates import WEIGHT, Estimates
from cse.tuning.bootstrap.intervals import difference_intervals, intervals
from cse.tuning.replicates import BootstrapPlan, Replicate, failures_of

if TYPE_CHECKING:
    import pandas as pd

MOST_PAIRS = 1_000_000


class Bootstrap(Versioned):
    """`fit` is on all the data. `failures` maps the number of each failed resample to the reason."""

    def __init__(
        self,
        fit: Fit,
        plan: BootstrapPlan,
        done: dict[int, Replicate],
        confidence: float,
        stop_reason: str | None,
        groups: Any,
    ) -> None:
        self.fit, self.confidence, self.stop_reason, self.output = fit, confidence, stop_reason, plan.output
        self.groups, self.has_nodes, self.has_coefficients = groups, has_nodes(fit), has_coefficients(fit)
        self._whole = Replicate.of(fit, plan.output)
        self.failures = failures_of(done)
        kept = [(float(plan.shares[k]), each) for k, each in done.items() if each.failure is None]
        self._drawn = {k: each for k, each in done.items() if each.failure is None and not plan.shares[k]}
        self._dropped = [(share, each) for share, each in kept if share]
        self.resamples = len(self._drawn)
        self.isolated = sum(each.has_constant_column for _, each in kept)
        self.unsettled = sum(not each.is_settled for _, each in kept)
        self.values = np.array([each.value for each in self._drawn.values()]) if plan.method else None

    def edges(self) -> pd.DataFrame:
        """A row for each edge of any fit: its weight on all the data, its interval, and its frequency."""
        return self._edges.copy()

    @cached_property
    def _edges(self) -> pd.DataFrame:
        network, weights = self._estimates.network, self._estimates.weights
        found = intervals(weights, self.confidence)
        frequency = np.bincount(weights[1:].indices, minlength=weights.shape[1]) / self.resamples
        return network.edges().assign(lower=found["lower"], upper=found["upper"], frequency=frequency)

    @cached_property
    def _estimates(self) -> Estimates:
        return Estimates(self.fit.output, self.output, [self._whole, *self._drawn.values()])

    @cached_property
    def draws(self) -> pd.DataFrame:
        """The estimates: a row for each resample, by its number, and a column for each row of `edges()`."""
        import pandas as pd

        weights, edges = self._estimates.weights[1:], self._estimates.network.edges()
        require_room(
            1, math.prod(weights.shape), "a table of {:,} draws of {:,} edges".format(*weights.shape)
        )
        columns = edges.set_index(list(edges.columns[:-1])).index
        return pd.DataFrame(weights.toarray(), pd.Index(self._drawn, name="resample"), columns, copy=False)

    def centrality(self, paths: bool = True, *, groups: Any = None) -> pd.DataFrame:
        """A row for each centrality of each node: its estimate on all the data, and its interval."""
        import pandas as pd

        if not self.has_nodes:
            raise InputError("only a network has centralities; edges() gives the intervals of this fit")
        estimates, codes = self._estimates, self._group_codes(groups)
        nodes = estimates.network.node_index().to_frame(index=False)
        tables = (
            nodes.assign(measure=measure, **intervals(estimates.of(measure, codes), self.confidence))
            for measure in self._centralities(paths, codes)
        )
        return pd.concat(tables, ignore_index=True)

    def visits(self) -> int:
        """The work that the intervals of closeness and betweenness take."""
        return self._estimates.visits()

    def differences(
        self,
        measure: str | Sequence[str] | None = None,
        *,
        among: Iterable[Any] | None = None,
        paths: bool = True,
        groups: Any = None,
        max_pairs: int = MOST_PAIRS,
    ) -> pd.DataFrame:
        """An interval for `first` less `second`: for the weights of two edges, or a centrality of two nodes.

        By default it takes each measure, all nodes, and the edges of the fit to all the data.
        """
        import pandas as pd

        estimates, codes = self._estimates, self._group_codes(groups)
        known = [WEIGHT, *self._centralities(paths, codes)]
        measures = known if measure is None else [measure] if isinstance(measure, str) else list(measure)
        for name in (name for name in measures or [""] if name not in known):
            needs = "It needs groups=." if name in BRIDGES else f"The measures are {', '.join(known)}."
            raise InputError(f"there is no measure {name!r}. {needs}")
        chosen = self._chosen(measures, among)
        if (pairs := sum(math.comb(len(columns), 2) for columns in chosen.values())) > max_pairs:
            raise LimitError(
                f"there are {pairs:,} pairs to compare, and max_pairs is {max_pairs:,}. "
                "Name one measure, or some edges or nodes with among="
            )
        tables = []
        for name, columns in chosen.items():
            first, second = np.triu_indices(len(columns), 1)
            found = difference_intervals(
                estimates.of(name, codes)[:, columns], first, second, self.confidence
            )
            labels = pd.Index(estimates.labels(name), dtype=object, tupleize_cols=False)[columns]
            ends = {"measure": name, "first": labels[first], "second": labels[second]}
            tables.append(pd.DataFrame(ends | found).rename(columns={"estimate": "difference"}))
        table = pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)
        return table.assign(significant=(table["lower"] > 0) | (table["upper"] < 0))

    def _chosen(self, measures: Sequence[str], among: Iterable[Any] | None) -> dict[str, Array]:
        """The columns to compare, for each measure that has any."""
        estimates = self._estimates
        if among is None:
            edges = np.flatnonzero(estimates.network.weights)
            return {name: edges if name == WEIGHT else np.arange(estimates.length(name)) for name in measures}
        places = {
            name: {label_text(k): at for at, k in enumerate(estimates.labels(name))} for name in measures
        }
        known, wanted = set().union(*places.values()), {}
        for item in [among] if isinstance(among, str) else among:
            spellings = [label_text(item)]
            if isinstance(item, tuple | list):
                spellings += [edge_name(*item), edge_name(*item[:-2], *item[-2:][::-1])]
            if (text := next((text for text in spellings if text in known), None)) is None:
                hint = suggestion(spellings[-1], sorted(known))
                raise InputError(f"among names {item!r}, which is no node or edge of any resample. {hint}")
            wanted[text] = True
        chosen = {name: [own[text] for text in wanted if text in own] for name, own in places.items()}
        if all(len(columns) < 2 for columns in chosen.values()):
            raise InputError("among needs two edges or two nodes")
        return {name: np.array(columns) for name, columns in chosen.items() if len(columns) > 1}

    def _group_codes(self, groups: Any) -> Array | None:
        groups = self.groups if groups is None else groups
        return None if groups is None or not self.has_nodes else self.fit.output.network().group_codes(groups)

    def _centralities(self, paths: bool, codes: Array | None) -> tuple[str, ...]:
        return (SUMS + PATHS * bool(paths) + BRIDGES * (codes is not None)) * self.has_nodes

    @cached_property
    def case_dropping(self) -> pd.DataFrame | None:
        """For each share dropped, how weights and centralities correlate with those on all the data."""
        if not self._dropped:
            return None
        (shares, replicates), codes = zip(*self._dropped), self._group_codes(None)
        estimates, measures = Estimates(self.fit.output, self.output, [self._whole, *replicates]), {}
        for name in (WEIGHT, *self._centralities(True, codes)):
            try:
                measures[name] = stability.correlations(estimates.of(name, codes), estimates.length(name))
            except LimitError:
                warnings.warn(f"case dropping leaves out {name}, which would take minutes", DataWarning, 3)
        return stability.table(np.array(shares), measures, self.confidence)

    @property
    def stability(self) -> dict[str, float] | None:
        """The CS coefficients: the largest share that can go while 95% of correlations stay at 0.7."""
        return None if self.case_dropping is None else stability.coefficients(self.case_dropping)

    def summary(self) -> dict[str, Any]:
        names = ("resamples", "confidence", "isolated", "unsettled", "stop_reason")
        summary = {name: getattr(self, name) for name in names} | {"failures": len(self.failures)}
        return summary | ({"stability": self.stability} if self._dropped else {})

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """Draw `cse.plots.bootstrap`. Returns the axes."""
        from cse import plots

        return plots.bootstrap(self, ax=ax, **options)

    def __repr__(self) -> str:
        stopped = f", stopped by {self.stop_reason}" if self.stop_reason else ""
        return f"<Bootstrap: {self.resamples:,} resamples, {len(self.failures):,} failed{stopped}>"


def has_nodes(fit: Fit) -> bool:
    """Whether its entries are edges, and not coefficients."""
    return len(fit.output.program.signature.space.shape) > 1 and not has_coefficients(fit)


def has_coefficients(fit: Fit) -> bool:
    """Whether it is a regression that gives no network."""
    signature = fit.output.program.signature
    return bool(signature.design) and not signature.space.is_symmetric
