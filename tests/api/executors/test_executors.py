"""Executors in other processes: a Dask cluster on loopback that has compiled no program yet, and a pool."""

import gc
import json
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

import cse
from cse import store
from cse.cli import arguments as cli_arguments
from cse.cli import main
from cse.executors.adapters import as_executor
from cse.runtime.cache import cache_folder
from cse.runtime.parallel.workers import gathered

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")

OWN_PROGRAM = """
estimator scaled_threshold {
  input x : symmetric(p) from correlation
  param lam >= 0
  param w : vector(p) >= 0
  generator sum_squares(theta) / 2 subject to eig(theta) >= 0.05
  symmetry  switching
  support   abs(z[i,j]) <= lam * w[i] * w[j] for i != j, z[i,i] == 0
}
"""


def grouped(rows, columns, size, seed=0):
    """Groups of `size` correlated columns, scattered over the table."""
    random = np.random.default_rng(seed)
    common = random.standard_normal((rows, columns // size)).repeat(size, axis=1)
    return random.permutation(random.standard_normal((rows, columns)) + 1.3 * common, axis=1)


WIDE, NARROW = grouped(120, 4200, 20), grouped(400, 12, 4)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """The kernels are this process's: each worker would take minutes to compile them again."""
    folder, kernels = tmp_path_factory.mktemp("cache"), cache_folder() / "kernels"
    kernels.mkdir(exist_ok=True)
    (folder / "compiled").mkdir(mode=0o700)
    (folder / "compiled" / "kernels").symlink_to(kernels)
    return folder


@pytest.fixture(scope="module")
def cluster(cache):
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "memory_limit": 0,
        "env": {"CSE_CACHE_DIR": str(cache)},
    }
    local = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with distributed.LocalCluster(**options, **local) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


@pytest.fixture(scope="module")
def glasso():
    return cse.load("graphical_lasso")


@pytest.fixture(scope="module")
def plain(glasso):
    return glasso.fit(data=WIDE, lam=0.55)


@pytest.fixture
def traffic(client, monkeypatch):
    """The bytes of each array scattered, and of each task with its name."""
    scattered, tasks, scatter, submit = [], [], client.scatter, client.submit

    def scattering(piece, **options):
        scattered.append(piece.nbytes)
        return scatter(piece, **options)

    def submitting(function, *arguments, **options):
        carried = [each for each in arguments if not isinstance(each, distributed.Future)]
        tasks.append((options["key"].split("-")[1], len(pickle.dumps(carried))))
        return submit(function, *arguments, **options)

    monkeypatch.setattr(client, "scatter", scattering)
    monkeypatch.setattr(client, "submit", submitting)
    return scattered, tasks


def assert_same(fit, plain):
    assert fit.status == "optimal" and np.array_equal(fit.labels, plain.labels)
    assert fit.objective == pytest.approx(plain.objective, rel=1e-10)
    assert abs(fit.sparse("theta") - plain.sparse("theta")).max() < 1e-7


def assert_components(labels, links):
    count, expected = connected_components(links)
    assert 1 < count == len(set(labels)) == len(set(zip(labels, expected))) < len(labels) / 2


def soon(condition):
    deadline = time.time() + 30
    while not condition() and time.time() < deadline:
        time.sleep(0.02)
    return condition()


def is_empty(client):
    return not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))


def test_tiles_and_blocks_with_samples_sent_once(client, glasso, plain, traffic, cache):
    assert_same(glasso.fit(data=WIDE, lam=0.55, executor=client), plain)
    assert_components(plain.labels, abs(np.corrcoef(WIDE, rowvar=False)) > 0.55)
    scattered, tasks = traffic
    assert WIDE.nbytes in scattered and sum(scattered) < 1.1 * WIDE.nbytes
    names = [name for name, _ in tasks]
    assert names.count("spanning_links") > 2 and 2 < names.count("solve_away") <= 17
    assert max(size for _, size in tasks) < WIDE.nbytes / 50
    assert list(cache.rglob("cse_graphical_lasso_*.py"))
    compilers = client.run(
        lambda: [name for name in ("sympy", "cvxpy", "cse.compiler") if name in sys.modules]
    )
    assert not any(compilers.values())
    assert soon(lambda: is_empty(client))


def test_reductions(client, glasso, plain, traffic):
    reduction = glasso.reduce(data=WIDE, lam=0.55, executor=client)
    assert np.array_equal(reduction.labels, plain.labels) and traffic[1]
    assert_same(glasso.fit(reduction, executor=client), plain)
    shared = cse.reduce([glasso, cse.load("mtp2")], data=WIDE, lam=0.55, executor=client)
    assert np.array_equal(shared.labels, cse.reduce([glasso, cse.load("mtp2")], data=WIDE, lam=0.55).labels)
    stack = {"data": [WIDE[:60, :2100], WIDE[60:, :2100]], "lam": 0.55, "lam2": 0.1}
    joint = cse.load("joint_graphical_lasso")
    assert np.array_equal(joint.reduce(**stack, executor=client).labels, joint.reduce(**stack).labels)


def test_an_own_program_with_large_blocks(client):
    estimator, data = cse.compile(OWN_PROGRAM), grouped(150, 2100, 150)
    w = np.random.default_rng(1).uniform(0.95, 1.1, 2100)
    plain, fit = (estimator.fit(data=data, lam=0.6, w=w, executor=each) for each in (None, client))
    assert_same(fit, plain)
    assert_components(fit.labels, abs(np.corrcoef(data, rowvar=False)) > 0.6 * np.outer(w, w))
    large = [part for part in fit.output.solution.blocks if part.layout.size > 1 << 14]
    assert large and len(pickle.dumps([part.primal for part in large])) < 8 * sum(
        p.layout.size for p in large
    )
    assert all(callable(part.dual) for part in large)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(fit)).z, plain.z, atol=1e-9)


def test_a_tree_a_path_and_resamples_of_wide_samples(client, glasso, plain, traffic):
    scattered, data = traffic[0], WIDE[:, :2100].copy()
    tree = glasso.tree(data=data, executor=client)
    np.testing.assert_allclose(tree.knots, glasso.tree(data=data).knots)
    assert data.nbytes in scattered and sum(scattered) < 2 * data.nbytes
    scattered.clear()
    assert_same(glasso.path(data=WIDE, lam=[0.7, 0.65, 0.55], executor=client)[-1], plain)
    assert scattered.count(WIDE.nbytes) == 1
    arguments = {"data": data, "lam": 0.7, "resamples": 3}
    found = glasso.bootstrap(**arguments, executor=client)
    pd.testing.assert_frame_equal(found.edges(), glasso.bootstrap(**arguments).edges())


def test_a_given_x_dense_or_sparse(client, glasso):
    x = np.corrcoef(WIDE[:, :900], rowvar=False)
    x[abs(x) < 0.3] = 0
    plain = glasso.fit(x, lam=0.55)
    for given in (x, csr_array(x)):
        fit = glasso.fit(given, lam=0.55, executor=client)
        assert_same(fit, plain)
        np.testing.assert_allclose(fit.z, plain.z, atol=1e-7)


def test_cross_validation(client, glasso, traffic):
    expected = glasso.select(data=NARROW, by="cv", steps=8).selection.frame()
    found = glasso.select(data=NARROW, by="cv", steps=8, executor=client).selection.frame()
    pd.testing.assert_frame_equal(found, expected)
    scattered, tasks = traffic
    assert scattered.count(NARROW.nbytes) == 1
    assert len(tasks) >= 10 and max(size for _, size in tasks) < NARROW.nbytes / 2


def test_bootstrap(client, glasso, traffic):
    arguments = {"data": NARROW, "lam": 0.2, "resamples": 40}
    found = glasso.bootstrap(**arguments, executor=client)
    pd.testing.assert_frame_equal(found.edges(), glasso.bootstrap(**arguments).edges())
    scattered, tasks = traffic
    assert scattered.count(NARROW.nbytes) == 1 and max(size for _, size in tasks) < NARROW.nbytes / 2


def test_errors_arrive_as_they_do_here(client, glasso):
    x = np.array([[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]])
    messages = []
    for executor in (None, client):
        with pytest.raises(cse.NoSolutionError, match="it has a solution") as caught:
            glasso.fit(x, lam=0.01, executor=executor)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_a_worker_short_of_memory_gives_advice(client, glasso):
    def leave(free):
        from cse.runtime.core import memory

        vars(memory).setdefault("usual", memory.available)
        memory.available = (lambda: free) if free else memory.usual

    client.run(leave, 1 << 26)
    try:
        with pytest.raises(cse.LimitError, match=r"0\.1 GiB is free.*With lam=.* the blocks fit"):
            glasso.fit(data=WIDE, lam=0.25, executor=client)
    finally:
        client.run(leave, None)


def test_time_limit(client, glasso):
    x = np.corrcoef(grouped(10, 40, 20), rowvar=False)
    with pytest.warns(cse.ConvergenceWarning, match="time_limit"):
        fit = cse.compile(OWN_PROGRAM).fit(x, lam=0.01, w=np.ones(40), time_limit=1e-9, executor=client)
    assert fit.status == "time_limit"
    result = glasso.bootstrap(data=NARROW, lam=0.2, resamples=50_000, time_limit=3, executor=client)
    assert result.stop_reason == "time_limit" and 0 < result.resamples < 50_000


def test_ctrl_c_drops_the_waiting_tasks(client, tmp_path):
    def interrupt():
        if soon(lambda: any(tmp_path.iterdir())):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    commands = [(["sh", "-c", f"sleep 0.3; touch {number}"],) for number in range(100)]
    try:
        with ThreadPoolExecutor(1) as thread, pytest.raises(KeyboardInterrupt):
            thread.submit(interrupt)
            gathered(as_executor(client), partial(subprocess.call, cwd=tmp_path), commands)
    finally:
        signal.signal(signal.SIGINT, before)
    gc.collect()
    assert soon(lambda: is_empty(client)) and len(list(tmp_path.iterdir())) < 50


@pytest.mark.parametrize("victims", [1, 2])
def test_workers_killed_in_mid_run(client, glasso, plain, victims):
    """With both goes every copy of the samples."""

    def die_in_a_tile():
        from cse.runtime.reductions import streaming

        streaming._link_or_doubt = lambda *_: os._exit(1)

    before = client.run(os.getpid)
    client.run(die_in_a_tile, workers=list(before)[:victims])
    assert_same(glasso.fit(data=WIDE, lam=0.55, executor=client), plain)
    client.wait_for_workers(2, timeout=60)
    assert len(set(before.values()) - set(client.run(os.getpid).values())) == victims


def test_a_worker_with_another_runtime_is_refused(client, glasso, tmp_path):
    for package in ("cse", "cse.compiler", "cse.dsl", "cse.errors", "cse.runtime"):
        shutil.copytree(
            store._origin(package).parent, tmp_path.joinpath(*package.split(".")), dirs_exist_ok=True
        )
    there = {"env": os.environ | {"PYTHONPATH": str(tmp_path)}, "cwd": tmp_path}
    script = "from cse import store; print(store.runtime_digest(), store.__file__)"
    digest, file = subprocess.check_output([sys.executable, "-c", script], text=True, **there).split()
    assert digest == store.runtime_digest() and Path(file).is_relative_to(tmp_path)
    with open(tmp_path / "cse" / "runtime" / "gram.py", "a") as source:
        source.write("PAIRS_AT_ONCE = 1\n")
    options = ["--host", "127.0.0.1", "--nthreads", "4", "--no-nanny", "--no-dashboard"]
    options += ["--dashboard-address", "127.0.0.1:0"]
    command = [sys.executable, "-m", "distributed.cli.dask_worker", client.scheduler.address, *options]
    with subprocess.Popen(command, **there) as worker:
        try:
            client.wait_for_workers(3, timeout=60)
            with pytest.raises(cse.Error, match=f"process {worker.pid} .* different cse runtime"):
                glasso.fit(data=WIDE, lam=0.55, executor=client)
        finally:
            worker.kill()
    assert soon(lambda: len(client.nthreads()) == 2)


def test_a_closed_client_is_refused(client, glasso):
    client.close()
    with pytest.raises(cse.InputError, match="closed"):
        glasso.fit(data=NARROW, lam=0.2, executor=client)


def test_a_process_pool_maps_the_samples(glasso, plain, monkeypatch):
    carried, folders = [], set()
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        submit = pool.submit

        def submitting(function, *arguments):
            carried.append(len(pickle.dumps(arguments)))
            folders.update(Path(each).parent for each in arguments[1:] if isinstance(each, str))
            return submit(function, *arguments)

        monkeypatch.setattr(pool, "submit", submitting)
        assert_same(glasso.fit(data=WIDE, lam=0.55, executor=pool), plain)
    assert max(carried) < WIDE.nbytes / 50 and len(folders) == 1 and not folders.pop().exists()


def test_threads(glasso, plain):
    with ThreadPoolExecutor(2) as threads:
        assert_same(glasso.fit(data=WIDE, lam=0.55, executor=threads), plain)


@pytest.fixture
def command(tmp_path):
    pd.DataFrame(NARROW).add_prefix("v").to_csv(tmp_path / "x.csv", index=False)

    def invoke(name, *options):
        return CliRunner().invoke(
            main, [name, "graphical_lasso", "--data", str(tmp_path / "x.csv"), *options]
        )

    return invoke


@pytest.mark.parametrize(
    "words",
    [
        "fit --set lam=0.2",
        "path --set lam=0.4,0.2",
        "select --by cv --steps 20",
        "bootstrap --set lam=0.2 --resamples 5",
    ],
)
def test_the_commands(client, command, words):
    def tasks_run():
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    def objectives(result):
        summary = json.loads(result.stdout)
        return [each["objective"] for each in summary.get("fits", [summary])]

    before, here = tasks_run(), command(*words.split(), "--json")
    there = command(*words.split(), "--json", "--scheduler", client.scheduler.address)
    assert there.exit_code == here.exit_code and tasks_run() > before
    assert objectives(there) == pytest.approx(objectives(here))


def test_the_command_without_a_scheduler_or_dask(command, monkeypatch):
    monkeypatch.setattr(cli_arguments, "CONNECT_SECONDS", 0.3)
    with socket.socket() as released:
        released.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{released.getsockname()[1]}"
    result = command("fit", "--set", "lam=0.2", "--scheduler", address)
    assert result.exit_code == 1 and f"error: cannot reach a Dask scheduler at {address}" in result.stderr
    monkeypatch.setitem(sys.modules, "distributed", None)
    result = command("fit", "--set", "lam=0.2", "--scheduler", address)
    assert result.exit_code == 1 and "cse-lang[dask]" in result.stderr
