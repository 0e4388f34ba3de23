"""Fits that stand in for the data: a trend through a vector, and a table of low rank with its gaps filled."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from cse.fit import Panel
from cse.results.arrays import MatrixFit, VectorFit
from cse.runtime.core import knots
from cse.runtime.core.arrays import Array
from cse.runtime.solvers.certificate import DUST

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class TrendFit(VectorFit):
    """A vector whose differences are penalised."""

    @cached_property
    def _differences(self) -> list[knots.Differences]:
        return knots.differences_in(self.output.program.support, len(self.theta), self.output.params)

    @cached_property
    def knots(self) -> Array:
        """The positions at which the trend starts a new piece."""
        return knots.knots_of(self._differences, self.theta)

    @property
    def degrees_of_freedom(self) -> int:
        return knots.degrees_of_freedom(self._differences, self.theta)

    def counts(self) -> dict[str, int]:
        return super().counts() | {"knots": len(self.knots)}

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw `cse.plots.trend`."""
        from cse.plots import trend

        return trend(self, ax, **options)

    def files(self) -> dict[str, pd.DataFrame | str]:
        import pandas as pd

        names = {"name": [self.names[k] for k in self.knots]} if self.names else {}
        table = pd.DataFrame({"position": self.knots, **names, "value": self.theta[self.knots]})
        return {"knots.csv": table} | super().files()  # an output of that name keeps its file


class CompletionFit(MatrixFit):
    """A matrix of low rank, from some of its cells."""

    @cached_property
    def singular_values(self) -> Array:
        """Those of theta that are not 0, largest first."""
        return nonzero_spectrum(self.theta)

    @property
    def rank(self) -> int:
        return len(self.singular_values)

    def counts(self) -> dict[str, int]:
        return {"rank": self.rank}

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw `cse.plots.table`."""
        from cse.plots import table

        return table(self, ax, **options)

    def panels(self, picture: str, order: Callable[[], Array | None]) -> list[Panel]:
        return [partial(self.plot, values="data"), self.plot]

    def path_files(self) -> dict[str, pd.DataFrame]:
        import pandas as pd

        return {"singular_values.csv": pd.DataFrame({"singular_value": self.singular_values})}


def nonzero_spectrum(theta: Array) -> Array:
    """Solvers sweep dust from a matrix of exact rank, which leaves singular values of about that size."""
    values = np.linalg.svd(theta, compute_uv=False)
    return values[values > 100 * DUST * values[0]]
