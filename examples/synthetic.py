"""Write synthetic.csv: 200 made-up samples of nine variables, with no real measurement in them.

The variables a1-a4 form one Gaussian chain and b1-b3 another; c1 and c2 are independent noise.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

SAMPLES, LINK = 200, 0.7


def table() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    columns = {}
    for chain, length in {"a": 4, "b": 3}.items():
        values = rng.normal(size=SAMPLES)
        for position in range(1, length + 1):
            columns[f"{chain}{position}"] = values
            values = LINK * values + np.sqrt(1 - LINK**2) * rng.normal(size=SAMPLES)
    return pd.DataFrame(columns | {name: rng.normal(size=SAMPLES) for name in ("c1", "c2")})


if __name__ == "__main__":
    target = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_suffix(".csv")
    table().to_csv(target, index=False, float_format="%.3f", lineterminator="\n")
