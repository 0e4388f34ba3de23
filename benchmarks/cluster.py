"""A fit of wide samples on one single-threaded Dask worker, against two. The target is 1.6x."""

import sys
import warnings

import numpy as np
from distributed import Client, LocalCluster
from harness import best_time
from scale import block_data

import cse

LAM = 0.5
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}


def timed(workers, data):
    """From the samples on the client to the fit there, once every worker has loaded its kernels."""
    glasso, few = cse.load("graphical_lasso"), data[:, :2400].copy()
    cluster = LocalCluster(
        n_workers=workers, threads_per_worker=1, memory_limit=0, env=ONE_THREAD, **LOOPBACK
    )
    with cluster, Client(cluster) as client:
        glasso.fit(data=few, lam=LAM)
        client.run(lambda: glasso.fit(data=few, lam=LAM).status)
        return best_time(lambda: glasso.fit(data=data, lam=LAM, executor=client))


def main(size=100_000):
    warnings.simplefilter("ignore", cse.DataWarning)
    data = block_data(size)
    (alone, first), (paired, second) = timed(1, data), timed(2, data)
    serial, expected = best_time(lambda: cse.load("graphical_lasso").fit(data=data, lam=LAM), repeats=1)
    for fit in (first, second):
        assert fit.status == "optimal" and np.array_equal(fit.labels, expected.labels)
        assert abs(fit.sparse() - expected.sparse()).max() < 1e-7
    print(
        f"p = {size:,}: one worker {alone:.3g} s, two {paired:.3g} s, {alone / paired:.2f}x; "
        f"no executor {serial:.3g} s; the same answers",
        flush=True,
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
