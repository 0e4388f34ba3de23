"""Data, timing and reporting for all benchmarks."""

import os
import subprocess
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd

DATA = Path(os.environ.get("CSE_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")
# BLAS threads spin for a while after a call, such as the one that made the input.
SETTLE_SECONDS = 0.15


def samples(name):
    """A real data set as doubles; for stocks, the log returns."""
    if (DATA / f"{name}.csv").exists():
        return pd.read_csv(DATA / f"{name}.csv").select_dtypes("number").dropna().to_numpy(float)
    data = np.load(DATA / f"{name}.npz")["data"].astype(float)
    return np.diff(np.log(data), axis=0) if name == "stocks" else data


def correlation(name, columns=slice(None)):
    return np.corrcoef(samples(name)[:, columns], rowvar=False)


def best_time(call, repeats=3, budget=20):
    """The best of `repeats` runs, and the result. A run of over `budget` seconds is not repeated."""
    best = np.inf
    time.sleep(SETTLE_SECONDS)
    for _ in range(repeats):
        started = time.perf_counter()
        result = call()
        best = min(best, time.perf_counter() - started)
        if best > budget:
            break
    return best, result


def memory_of(call):
    return f"{peak_bytes(call) / 2**20:.3g} MiB"


def peak_bytes(call):
    """The most that NumPy and Python held at once during the call."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def run_r(script, *arguments, variable="CSE_RSCRIPT", timeout=None):
    command = [
        os.environ.get(variable, "Rscript"),
        str(Path(__file__).parent / "peers" / script),
        *map(str, arguments),
    ]
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=timeout).stdout


def report(case, seconds, peer_seconds, **more):
    """Print one row, and return the ratio."""
    details = "  ".join(f"{name.replace('_', ' ')} {value}" for name, value in more.items())
    ratio = peer_seconds / seconds
    print(
        f"{case:<40} cse {seconds:9.4g} s  peer {peer_seconds:9.4g} s  {ratio:7.3g}x  {details}", flush=True
    )
    return ratio


def report_mean(ratios):
    print(f"geometric mean {np.exp(np.mean(np.log(ratios))):.1f}x, least {min(ratios):.1f}x", flush=True)
