"""Ctrl-C and `time_limit` inside one large block. Work is counted, and the clock is made up."""

import signal
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

import cse
from cse.runtime.core import problem
from cse.runtime.linear import factors, sparse_cholesky
from cse.runtime.parallel import scheduler, threads
from cse.runtime.reductions import linkage, streaming
from cse.runtime.reductions.scan import Scan
from cse.runtime.sets.stencils import Stencils
from cse.runtime.solvers.block_logdet import ascent
from cse.runtime.solvers.block_logdet import block as stacks
from cse.runtime.solvers.ising.states import States

pytestmark = pytest.mark.filterwarnings("ignore::cse.errors.DataWarning")

SMOOTHED = """estimator smoothed {
  input x : vector(p)
  generator sum(theta[i]^4) + 2 * sum(abs(theta[i+2] - 2 * theta[i+1] + theta[i]))
  symmetry none
  support norm(z) <= 1
}"""
SPECTRAL = """estimator bounded_spectrum {
  input x : symmetric(p) from correlation
  param lam >= 0
  generator -logdet(-theta) + sum_squares(theta) / 2 subject to eig(theta) >= -9
  symmetry  switching
  support   abs(z[i,j]) <= lam for i != j, z[i,i] == 0
}"""
TREND = """estimator trend {
  input x : vector(n)
  param lam >= 0
  generator sum_squares(theta) / 2
  symmetry  none
  support   dual(lam * sum(abs(theta[i] - 2 * theta[i+1] + theta[i+2])))
}"""


def samples(n, p, seed=0):
    values = np.random.default_rng(seed).normal(size=(n, p))
    values[:, 1:] += 0.7 * values[:, :-1]
    return values


def correlation(n, p, seed=0):
    return np.corrcoef(samples(n, p, seed).T)


STACK = {"x": np.array([correlation(20, 40, seed) for seed in (0, 1)]), "lam": 0.05, "lam2": 0.02}
# The program, its arguments, and the step of its work that takes a second.
CASES = {
    "joint": ("joint_graphical_lasso", STACK, (ascent, "sweep")),
    "fused": ("fused_graphical_lasso", STACK, (ascent, "sweep")),
    "ising": ("ising", {"data": samples(60, 10) > 0, "lam": 0.01}, (States, "moments")),
    "splitting": (SPECTRAL, {"x": correlation(20, 30), "lam": 0.1}, (factors, "eigh")),
    "fantope": ("sparse_pca", {"x": correlation(20, 30), "lam": 0.1, "k": 2}, (factors, "eigh")),
    "singular": ("sparse_svd", {"x": samples(20, 30), "lam": 0.5, "k": 2}, (factors, "svd")),
    "floor": ("sparse_covariance", {"x": correlation(20, 90), "lam": 0.05, "eps": 0.3}, (factors, "eigh")),
    "stencils": (TREND, {"x": samples(1, 3000)[0], "lam": 20}, (Stencils, "_factor")),
    "norm in the generator": (SMOOTHED, {"x": samples(1, 500)[0]}, (Stencils, "_factor")),
}


def estimator(program):
    return cse.compile(program) if "{" in program else cse.load(program)


@pytest.fixture
def tick_on(monkeypatch):
    """Make each call of a function take one second of a clock that otherwise stands still."""
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(problem, "time", SimpleNamespace(time=lambda: clock.now))

    def install(owner, name):
        work = getattr(owner, name)

        def timed(*arguments):
            clock.now += 1
            return work(*arguments)

        monkeypatch.setattr(owner, name, timed)
        return clock

    return install


@pytest.mark.parametrize("limit", [0.5, 2.5])
@pytest.mark.parametrize("case", CASES)
def test_time_limit_ends_one_block_with_a_true_gap(case, limit, tick_on, monkeypatch):
    program, arguments, step = CASES[case]
    best = estimator(program).fit(**arguments)
    monkeypatch.setattr(stacks, "STRETCH_ENTRIES", 0)
    clock = tick_on(*step)
    with pytest.warns(cse.ConvergenceWarning, match="time_limit"):
        fit = estimator(program).fit(**arguments, time_limit=limit)
    valuing = 6 if case == "ising" else 0  # Newton steps to the fields of the last couplings
    assert fit.status == "time_limit" and clock.now <= limit + 3 + valuing
    assert np.isfinite(fit.objective) and np.isfinite(fit.theta).all()
    assert best.objective - best.gap - 1e-9 <= fit.objective <= best.objective + fit.gap + 1e-9
    assert case == "ising" or fit.gap < np.inf


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("weighted", [False, True])
def test_time_limit_ends_a_long_screening(weighted, workers, tick_on, monkeypatch):
    monkeypatch.setattr(streaming, "TILE_ROWS", 64)
    clock = tick_on(linkage.Linkage, "links") if weighted else tick_on(streaming, "_link_or_doubt")
    arguments = {"data": samples(20, 3000), "lam": 0.9, "weights": np.ones((3000, 3000)) if weighted else 1}
    with ThreadPoolExecutor(1) as pool, pytest.raises(cse.LimitError, match="time_limit"):
        cse.load("graphical_lasso").fit(**arguments, time_limit=2.5, executor=pool if workers else None)
    assert 3 <= clock.now <= 12


def test_time_limit_ends_the_pass_that_grows_a_tree(tick_on):
    clock = tick_on(Scan, "candidates")
    with pytest.raises(cse.LimitError, match="time"):
        cse.load("graphical_lasso").path(data=samples(20, 3000), lam=[0.95, 0.9, 0.85, 0.8], time_limit=2.5)
    assert 3 <= clock.now <= 25


def interrupt():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


@pytest.fixture
def ctrl_c():
    """Python's own handler, which a process started in the background lacks."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(
    ("case", "routine"),
    [("splitting", "eigh"), ("fantope", "eigh"), ("singular", "svd"), ("floor", "cholesky")],
)
def test_ctrl_c_does_not_wait_for_lapack(case, routine, ctrl_c, monkeypatch):
    program, arguments, _ = CASES[case]
    released, callers = threading.Event(), []

    def endless(*_, **__):
        callers.append(threading.current_thread())
        time.sleep(0.05)  # for the caller to start waiting
        interrupt()
        released.wait(60)

    compiled = estimator(program)
    monkeypatch.setattr(factors, "SLOW_ENTRIES", 0)
    monkeypatch.setattr(np.linalg, routine, endless)
    with pytest.raises(KeyboardInterrupt):
        compiled.fit(**arguments)
    assert callers[0] is not threading.main_thread() and callers[0].is_alive()
    released.set()


def test_ctrl_c_does_not_wait_for_the_certificate_of_a_large_block(ctrl_c, monkeypatch):
    released, callers = threading.Event(), []

    def endless(*_):
        callers.append(threading.current_thread())
        time.sleep(0.05)  # for the caller to start waiting
        interrupt()
        released.wait(60)

    monkeypatch.setattr(sparse_cholesky, "_factor", endless)
    chain = np.eye(800) + 0.4 * (np.eye(800, k=1) + np.eye(800, k=-1))
    with pytest.raises(KeyboardInterrupt):
        cse.load("graphical_lasso").fit(chain, lam=0.1)
    assert callers[0] is not threading.main_thread() and callers[0].is_alive()
    released.set()


def test_ctrl_c_stops_the_parts_on_threads(ctrl_c, monkeypatch):
    monkeypatch.setattr(scheduler, "allowed", lambda: 2)
    released, stopped, job = threading.Event(), threading.Event(), problem.Job(tol=1e-8)

    def solve(part, job):
        if part.size == 3:
            time.sleep(0.05)
            interrupt()
            released.wait(60)
            with pytest.raises(CancelledError):
                next(filter(None, (job.exhausted(k, 10) for k in count())))
            stopped.set()

    before = threads.allowed()
    with pytest.raises(KeyboardInterrupt):
        scheduler.run_all(solve, [np.empty(3), np.empty(2)], job)
    assert not stopped.is_set() and not job.is_over and threads.allowed() == before
    released.set()
    assert stopped.wait(60)
