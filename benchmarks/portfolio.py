"""Which criterion suits portfolio risk: the later volatility of the portfolio of least variance."""

import warnings

import numpy as np
from harness import samples
from sklearn.covariance import ledoit_wolf

import cse

STOCKS, PAST_DAYS, LATER_DAYS = 100, 250, 125
TRADING_DAYS = 252


def main():
    glasso = cse.load("graphical_lasso")
    # Some splits are not adjusted for, and would swamp every variance.
    returns = np.clip(samples("stocks")[:, :STOCKS], -0.2, 0.2)
    precisions = {
        "cross-validation": lambda past: glasso.select(data=past, by="cv", steps=25, tol=1e-5).precision,
        "EBIC": lambda past: glasso.select(data=past, by="ebic", steps=25, tol=1e-5).precision,
        "Ledoit-Wolf": lambda past: np.linalg.inv(ledoit_wolf(past)[0]),
        "sample covariance": lambda past: np.linalg.inv(np.cov(past, rowvar=False)),
    }
    for name, estimate in precisions.items():
        later = []
        for day in range(PAST_DAYS, len(returns) - LATER_DAYS + 1, LATER_DAYS):
            with warnings.catch_warnings(action="ignore"):
                weights = np.asarray(estimate(returns[day - PAST_DAYS : day])).sum(axis=1)
            later.append(returns[day : day + LATER_DAYS] @ weights / weights.sum())
        print(f"{name:<20} yearly volatility {np.std(later) * np.sqrt(TRADING_DAYS):.2%}", flush=True)
