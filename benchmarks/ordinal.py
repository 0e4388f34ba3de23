"""Polychoric correlations against lavaan, and their bootstrap against qgraph."""

import numpy as np
from harness import best_time, report, samples
from selection import in_r

import cse


def matrix(name, peer_resamples=0):
    """Returns the time of one of the peer's resamples."""
    data = samples(name)
    peer, per_resample, theirs = in_r("polychoric.R", data, peer_resamples, reads=["matrix"])
    seconds, x = best_time(lambda: cse.statistic(data, "polychoric"), repeats=10)
    difference = np.abs(x.ravel() - theirs).max()
    assert difference < 1e-4
    report(f"polychorics of {name}, lavaan", seconds, peer, difference=f"{difference:.0e}")
    return per_resample


def bootstrap(name, resamples=1000, peer_resamples=10):
    peer = resamples * matrix(name, peer_resamples)
    glasso = cse.load("graphical_lasso")
    options = {"data": samples(name), "statistic": "polychoric", "by": "ebic"}
    glasso.select(**options)
    seconds, edges = best_time(lambda: glasso.bootstrap(resamples=resamples, **options).edges(), repeats=1)
    note = f"extrapolated from {peer_resamples} resamples"
    report(f"{resamples} polychoric bootstraps, qgraph", seconds, peer, edges=len(edges), peer=note)


def main():
    bootstrap("bfi")
    matrix("spi")


if __name__ == "__main__":
    main()
