"""What the resamples say of each edge."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse

from cse.fit import Fit
from cse.request import Request
from cse.runtime.core.arrays import Array
from cse.store import Versioned
from cse.tuning.bootstrap import stability
from cse.tuning.bootstrap.replicates import BootstrapPlan, Replicate
from cse.tuning.edges import edge_table

if TYPE_CHECKING:
    import pandas as pd

# Quantiles are taken over about this many weights at a time.
TILE_ENTRIES = 1 << 22


class Bootstrap(Versioned):
    """`fit` is on all the data. `failures` maps the number of each failed resample to the reason."""

    def __init__(
        self,
        fit: Fit,
        request: Request,
        plan: BootstrapPlan,
        done: dict[int, Replicate],
        confidence: float,
        stop_reason: str | None,
    ) -> None:
        self.fit, self.confidence, self.stop_reason, self.output = fit, confidence, stop_reason, plan.output
        self._shape, self._axes = request.problem.x.shape, request.axes
        self._whole = Replicate.of(fit, plan.output)
        self.failures = {number: each.failure for number, each in done.items() if each.failure is not None}
        kept = [(float(plan.shares[k]), each) for k, each in done.items() if each.failure is None]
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
        signature = self.fit.output.program.signature
        is_flat = signature.design and not signature.space.is_symmetric
        shape = (math.prod(self._shape),) if is_flat else self._shape
        return stability.table(np.array(shares), codes, weights, shape, self.confidence)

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
