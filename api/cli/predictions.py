"""What --predict reports."""

from typing import Any

import pandas as pd

from cse.data.frames import with_row_names
from cse.fit import unshadowed
from cse.results.components import LowRankFit
from cse.tuning.paths import Path


def prediction_table(fitted: Any, rows: Any) -> pd.DataFrame:
    """A line for each new row, and for each fit of a path."""
    if not isinstance(fitted, Path):
        return _table(fitted, rows)
    return fitted.stacked([_table(unshadowed(fit), rows) for fit in fitted])


def _table(fit: Any, rows: Any) -> pd.DataFrame:
    if isinstance(fit, LowRankFit):
        table = pd.DataFrame(fit.scores(rows)).add_prefix("component_")
    else:
        means = fit.predict(rows)
        table = pd.DataFrame(means, columns=["prediction"] if means.ndim == 1 else fit.output.axes[1])
    names = (
        with_row_names(rows, set(fit.names or ())).index if isinstance(rows, pd.DataFrame) else table.index
    )
    table.insert(0, names.name or "row", names, allow_duplicates=True)
    return table
