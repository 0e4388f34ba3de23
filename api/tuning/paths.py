"""Fits along one parameter."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse

from cse.errors import ConvergenceWarning
from cse.fit import Fit, warned
from cse.runtime.core.arrays import Array
from cse.store import Versioned
from cse.tuning.interruptible_loop import stops_as_errors
from cse.tuning.segments import Segment
from cse.tuning.sweep import Sweep

if TYPE_CHECKING:
    import pandas as pd


class Path(Versioned, Sequence[Fit]):
    """The finished fits, in the order given. `stop_reason` is None if that is all of them.

    Each fit is built when it is first asked for.
    """

    def __init__(self, sweep: Sweep, given: Array, segments: list[Segment], stop_reason: str | None) -> None:
        self.sweep, self._segments, self.stop_reason = sweep, segments, stop_reason
        self.program, self.over = sweep.program, sweep.over
        walked = np.concatenate([segment.values for segment in segments])
        self.values = given[given <= walked[-1] if sweep.ascends else given >= walked[-1]]
        # The step of the walk behind each value, and the first step of each segment.
        self._steps = (
            np.searchsorted(walked, self.values) if sweep.ascends else (-walked).searchsorted(-self.values)
        )
        self._starts = np.cumsum([0, *(len(segment.values) for segment in segments)])
        self._fits: dict[int, Fit] = {}

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place := range(len(self))[place], range):
            return [self[each] for each in place]
        if (step := int(self._steps[place])) not in self._fits:
            number = self._starts.searchsorted(step, "right") - 1
            segment, own = self._segments[number], int(step - self._starts[number])
            self._fits[step] = self.sweep.fit(segment.values[own], segment.solution(own))
        return self._fits[step]

    @cached_property
    def coefficients(self) -> scipy.sparse.csr_array:
        """A sparse row for each fit: theta, flattened. With a design it is in the data's units."""
        theta = scipy.sparse.vstack([segment.theta for segment in self._segments], "csr")[self._steps]
        return (
            self.sweep.request.problem.params._design.unscaled_rows(theta)
            if self.program.signature.design
            else theta
        )

    @cached_property
    def intercepts(self) -> Array | None:
        """A number for each fit, or a row if the response has several columns. None without an intercept."""
        if not self.program.signature.has_intercept:
            return None
        rows = np.concatenate([segment.intercepts for segment in self._segments])[self._steps]
        return rows[:, 0] if len(self.program.signature.input.shape) == 1 else rows

    def at(self, value: float) -> Fit:
        """Fit one more value on the same problem. The path does not change."""
        (value,) = self.sweep.checked([value]).tolist()
        with stops_as_errors():
            return warned(self.sweep.fit(value, self.sweep.solve(value)))

    def frame(self) -> pd.DataFrame:
        """A row for each fit."""
        import pandas as pd

        edges = np.concatenate([segment.edges for segment in self._segments])
        columns = {self.over: self.values, self.sweep.counted: edges[self._steps]}
        if self.program.result == "trend":
            columns["nonzeros"] = np.diff(self.coefficients.indptr)
        reported = {name: [getattr(fit, name) for fit in self] for name in ("objective", "gap", "status")}
        return pd.DataFrame(columns | reported)

    def stacked(self, tables: list[pd.DataFrame]) -> pd.DataFrame:
        """A table for each fit, one under another, with a first column for the value of the parameter."""
        import pandas as pd

        table, values = pd.concat(tables, ignore_index=True), self.values.repeat(list(map(len, tables)))
        table.insert(0, self.over, values, allow_duplicates=True)
        return table

    def plot(self, ax: Any = None) -> Any:
        """Draw the weights along the path. Returns the axes."""
        from cse import plots

        return plots.path(self, ax=ax)

    def __repr__(self) -> str:
        stopped = f", stopped by {self.stop_reason}" if self.stop_reason else ""
        span = f"{self.over} from {self.values[0]:.4g} to {self.values[-1]:.4g}"
        return f"<Path of {self.program.name}: {len(self)} fits, {span}{stopped}>"


def warn_of_inexact(statuses: Sequence[str], others: int = 0) -> None:
    if inexact := [status for status in statuses if status != "optimal"]:
        reasons = ", ".join(sorted(set(inexact)))
        warnings.warn(
            f"{len(inexact)} of {len(statuses) + others} fits do not meet tol ({reasons})",
            ConvergenceWarning,
            4,
        )
