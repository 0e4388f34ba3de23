"""Fits along one parameter."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cse.errors import ConvergenceWarning
from cse.fit import Fit, warned
from cse.runtime.core.arrays import Array
from cse.store import Versioned
from cse.tuning.interruptible_loop import Stopped
from cse.tuning.sweep import Sweep

if TYPE_CHECKING:
    import pandas as pd


class Path(Versioned, Sequence[Fit]):
    """The finished fits, in the order given. `stop_reason` is None if that is all of them."""

    def __init__(self, sweep: Sweep, values: Array, fits: list[Fit], stop_reason: str | None) -> None:
        self.sweep, self._fits = sweep, fits
        self.program, self.over = sweep.program, sweep.over
        self.values, self.stop_reason = values, stop_reason

    def __len__(self) -> int:
        return len(self._fits)

    def __getitem__(self, place: Any) -> Any:
        return self._fits[place]

    def at(self, value: float) -> Fit:
        """Fit one more value on the same problem. The path does not change."""
        (value,) = self.sweep.checked([value]).tolist()
        try:
            return warned(self.sweep.fit(value, self.sweep.solve(value)))
        except Stopped as stop:
            raise stop.error from None

    def frame(self) -> pd.DataFrame:
        """A row for each fit."""
        import pandas as pd

        counted = "edges" if self.program.signature.input.is_symmetric else "nonzeros"
        columns = {
            self.over: self.values,
            counted: [self.sweep.edge_count(fit.output.solution) for fit in self],
        }
        reported = {name: [getattr(fit, name) for fit in self] for name in ("objective", "gap", "status")}
        return pd.DataFrame(columns | reported)

    def plot(self, ax: Any = None) -> Any:
        """Draw the weights along the path. Returns the axes."""
        from cse import plots

        return plots.path(self, ax=ax)

    def __repr__(self) -> str:
        stopped = f", stopped by {self.stop_reason}" if self.stop_reason else ""
        span = f"{self.over} from {self.values[0]:.4g} to {self.values[-1]:.4g}"
        return f"<Path of {self.program.name}: {len(self)} fits, {span}{stopped}>"


def warn_of_inexact(statuses: Sequence[str]) -> None:
    if inexact := [status for status in statuses if status != "optimal"]:
        reasons = ", ".join(sorted(set(inexact)))
        warnings.warn(
            f"{len(inexact)} of {len(statuses)} fits do not meet tol ({reasons})", ConvergenceWarning, 4
        )
