"""Case dropping: how well fits to fewer rows agree with the fit to all."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse

from cse.runtime.core.arrays import Array

if TYPE_CHECKING:
    import pandas as pd

# A share of rows can go if this many of its fits have at least this correlation.
CERTAINTY, CORRELATION = 0.95, 0.7


def table(
    shares: Array, codes: Array, weights: Any, shape: tuple[int, ...], confidence: float
) -> pd.DataFrame:
    """`weights` has a column for each of `codes`, a row for all the data, and one for each of `shares`."""
    import pandas as pd

    nodes = math.prod(shape[:-1])
    measures = {
        "weight": _correlations(weights, nodes * (shape[-1] - 1) // 2 if len(shape) > 1 else shape[0])
    }
    if len(shape) > 1:
        sources, targets = np.divmod(codes, shape[-1])
        ends = np.concatenate([sources, sources - sources % shape[-1] + targets])
        edges = np.tile(np.arange(len(codes)), 2)
        incidence = scipy.sparse.csr_array((np.ones(len(ends)), (edges, ends)), (len(codes), nodes))
        measures["strength"] = _correlations(abs(weights) @ incidence, nodes)
    rows = []
    for measure, correlations in measures.items():
        for share in np.unique(shares):
            own = correlations[shares == share]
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


def _correlations(rows: Any, length: int) -> Array:
    """Of the first sparse row with each other, all padded with zeros to `length`. A constant row gives 0."""
    length = max(length, 1)
    means = rows.sum(axis=1) / length
    covariances = (rows @ rows[:1].toarray()[0]) / length - means * means[0]
    variances = np.maximum((rows * rows).sum(axis=1) / length - means**2, 0)
    spreads = np.sqrt(variances * variances[0])
    return np.clip(np.divide(covariances, spreads, out=np.zeros(len(means)), where=spreads > 0), -1, 1)[1:]
