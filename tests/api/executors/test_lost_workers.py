"""Workers that are absent or killed, and a client that is told to end."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest

import cse
from cse.executors import adapters
from cse.runtime.parallel.workers import gathered

X = np.random.default_rng(0).normal(size=(60, 5)).cumsum(axis=1)
TERMINATED = """
import os, signal
from cse.cli import run
from cse.tuning.replicates import BootstrapPlan

def replicate(plan, number, usual=BootstrapPlan.replicate):
    if number == 7:
        os.kill(os.getpid(), signal.SIGTERM)
    return usual(plan, number)

BootstrapPlan.replicate = replicate
run()
"""


def test_a_killed_worker_leaves_the_finished_resamples(monkeypatch):
    glasso, sent = cse.load("graphical_lasso"), []
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:

        def submit(*task, usual=pool.submit):
            sent.append(task[0].__name__)
            return usual(os._exit, 1) if len(sent) == 12 else usual(*task)

        monkeypatch.setattr(pool, "submit", submit)
        with pytest.warns(cse.ConvergenceWarning, match="of 20 resamples were finished: a worker died"):
            result = glasso.bootstrap(data=X, lam=0.2, resamples=20, executor=pool)
        with pytest.raises(cse.WorkerError, match="a worker died"):
            glasso.select(data=X, by="cv", executor=pool)
    assert result.stop_reason == "worker_error" and 0 < result.resamples < 12
    expected = glasso.bootstrap(data=X, lam=0.2, resamples=result.resamples)
    pd.testing.assert_frame_equal(result.edges(), expected.edges())


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_sigterm_leaves_the_finished_resamples(tmp_path):
    pd.DataFrame(X).add_prefix("v").to_csv(tmp_path / "x.csv", index=False)
    words = ["bootstrap", "graphical_lasso", "--data=x.csv", "--set=lam=0.2", "--resamples=20", "--json"]
    ended = subprocess.run(
        [sys.executable, "-c", TERMINATED, *words, "--out=results"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert ended.returncode > 0 and "only 7 of 20 resamples" in ended.stderr
    assert json.loads(ended.stdout)["bootstrap"]["stop_reason"] == "terminated"
    assert len(pd.read_csv(tmp_path / "results" / "edges.csv"))


@pytest.mark.parametrize("handler", [signal.SIG_DFL, print])
def test_the_handler_of_sigterm_is_left_as_it_was(handler):
    before = signal.signal(signal.SIGTERM, handler)
    cse.load("graphical_lasso").bootstrap(data=X, lam=0.2, resamples=2)
    assert signal.signal(signal.SIGTERM, before) == handler


def test_a_cluster_without_workers(monkeypatch):
    distributed = pytest.importorskip("distributed")
    local = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with (
        distributed.LocalCluster(
            n_workers=0, threads_per_worker=1, processes=False, protocol="tcp", **local
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        with monkeypatch.context() as hurried, pytest.raises(cse.WorkerError, match="no worker"):
            hurried.setattr(adapters, "WORKER_WAIT_SECONDS", 0.2)
            adapters.as_executor(client)
        cluster.adapt(minimum=0, maximum=1, interval="50ms")
        workers = adapters.as_executor(client)
        assert gathered(workers, np.take, [(1,), (4,)], (np.arange(9000),)) == [1, 4]
