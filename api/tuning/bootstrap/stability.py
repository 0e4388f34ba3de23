"""Case dropping: how well fits to fewer rows agree with the fit to all."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cse.runtime.core.arrays import Array

if TYPE_CHECKING:
    import pandas as pd

# A share of rows can go if this many of its fits have at least this correlation.
CERTAINTY, CORRELATION = 0.95, 0.7
# A variance below this share of the squared mean is that of a constant.
ROUNDING = 1e-13


def table(shares: Array, measures: dict[str, Array], confidence: float) -> pd.DataFrame:
    """Each of `measures` has a correlation for each of `shares`."""
    import pandas as pd

    rows = []
    for measure, values in measures.items():
        for share in np.unique(shares):
            own = values[shares == share]
            lower, upper = np.quantile(own, [(1 - confidence) / 2, (1 + confidence) / 2])
            rows.append((measure, share, own.mean(), lower, upper, np.mean(own >= CORRELATION), len(own)))
    columns = ["measure", "dropped", "correlation", "lower", "upper", "agreeing", "resamples"]
    return pd.DataFrame(rows, columns=columns)


def coefficients(dropping: pd.DataFrame) -> dict[str, float]:
    return {
        str(measure): float(
            rows["dropped"][(rows["agreeing"] >= CERTAINTY).cummin()].to_numpy().max(initial=0)
        )
        for measure, rows in dropping.groupby("measure", sort=False)
    }


def correlations(rows: Any, length: int) -> Array:
    """Of the first sparse row with each other, all padded with zeros to `length`. A constant row gives 0."""
    length = max(length, 1)
    means = rows.sum(axis=1) / length
    covariances = (rows @ rows[:1].toarray()[0]) / length - means * means[0]
    variances = (rows * rows).sum(axis=1) / length - means**2
    deviations = np.sqrt(np.where(variances > ROUNDING * means**2, variances, 0))
    spreads = deviations * deviations[0]
    return np.clip(np.divide(covariances, spreads, out=np.zeros(len(means)), where=spreads > 0), -1, 1)[1:]
