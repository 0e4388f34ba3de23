"""Running tiles, blocks, folds and resamples on the caller's executor."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cse import store
from cse.errors import InputError, WorkerError
from cse.executors.task_pickling import LARGE_BYTES, packed, run
from cse.runtime.core.arrays import Array
from cse.runtime.parallel.workers import Task, Workers, on_one_thread

if TYPE_CHECKING:
    from cse.runtime.core.problem import Problem

# How often the samples are sent again after every worker that held them has gone.
RESENDS = 3
WORKER_WAIT_SECONDS = 30
NO_WORKER = f"the Dask cluster has had no worker for {WORKER_WAIT_SECONDS} seconds"


def as_executor(executor: Any) -> Workers | None:
    """The caller's executor or Dask client, for one call. What it has sent is let go with it."""
    if executor is None or isinstance(executor, Workers):
        return executor
    if isinstance(executor, type) or not (hasattr(executor, "submit") or hasattr(executor, "get_executor")):
        raise InputError(
            f"executor must be a concurrent.futures.Executor or a Dask client, but it is {executor!r:.60}"
        )
    if hasattr(executor, "scatter"):
        return DaskWorkers(executor)
    if hasattr(executor, "get_executor"):
        return as_executor(executor.get_executor())
    if isinstance(executor, ThreadPoolExecutor):
        return Workers(executor)
    return ProcessWorkers(executor) if isinstance(executor, ProcessPoolExecutor) else RemoteWorkers(executor)


def with_executor(problem: Problem, executor: Any) -> Problem:
    if executor is None:
        return problem
    return replace(problem, job=replace(problem.job, executor=as_executor(executor)))


class RemoteWorkers(Workers):
    """Other processes. Unless a subclass can store arrays there, each task carries all that it needs."""

    are_threads = False

    def start(self, function: Callable[..., Any], tasks: Sequence[Task], shared: Task = ()) -> list[Any]:
        common, runtime = [*map(self.placed, packed((function, shared)))], store.runtime_digest()
        with _reporting_deaths():
            return [
                _ProcessFuture(self.executor.submit(run, runtime, packed(task), *common)) for task in tasks
            ]

    def placed(self, piece: Array) -> Any:
        """What a task carries for this piece of the shared arguments."""
        return piece


@contextmanager
def _reporting_deaths() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor as error:
        raise WorkerError(
            "a worker died, and its pool takes no more tasks. It was killed, most likely for lack of memory, "
            'or it could not start, as when a script lacks `if __name__ == "__main__":`'
        ) from error


class _ProcessFuture:
    """A future whose worker may die."""

    def __init__(self, future: Any) -> None:
        self.done, self.cancel = future.done, future.cancel
        self.result = _reporting_deaths()(future.result)


class ProcessWorkers(RemoteWorkers):
    """Processes of this machine, which map each large array from one temporary file."""

    def __init__(self, executor: Any) -> None:
        super().__init__(executor)
        self._folder = tempfile.mkdtemp(prefix="cse-")
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    def start(self, function: Callable[..., Any], tasks: Sequence[Task], shared: Task = ()) -> list[Any]:
        if min(self.count, len(tasks)) > 1:  # each process would start BLAS threads for every core
            function, shared = on_one_thread, (function, *shared)
        return super().start(function, tasks, shared)

    def placed(self, piece: Array) -> Any:
        if piece.nbytes <= LARGE_BYTES:
            return piece
        path = os.path.join(self._folder, f"{_name(piece)}.npy")
        if not os.path.exists(path):
            np.save(path, piece)
        return path


class DaskWorkers(RemoteWorkers):
    """A Dask client. Each large array is scattered to every worker once."""

    def __init__(self, client: Any) -> None:
        if client.status != "running" or client.asynchronous:
            state = "asynchronous" if client.status == "running" else client.status
            raise InputError(f"executor must be a running, synchronous Dask client, but this one is {state}")
        self.executor = client
        super().__init__(client, self._await_threads())
        self._scattered: dict[str, Any] = {}

    def _await_threads(self) -> int:
        """An adaptive cluster starts workers only for a task, and its batch queue may take long over that."""
        client, cluster = self.executor, self.executor.cluster
        while not (count := sum(client.nthreads().values())):
            self._demand = client.submit(int, pure=False)
            try:
                client.wait_for_workers(1, timeout=WORKER_WAIT_SECONDS)
            except TimeoutError:
                if not (getattr(cluster, "_adaptive", None) and cluster.plan):
                    del self._demand
                    raise WorkerError(NO_WORKER) from None
        return count

    def start(self, function: Callable[..., Any], tasks: Sequence[Task], shared: Task = ()) -> list[Any]:
        name = getattr(function, "__name__", "task").strip("_")
        batch = _DaskBatch(self, name, packed((function, shared)), tasks)
        return [_DaskFuture(batch, place) for place in range(len(tasks))]

    def placed(self, piece: Array) -> Any:
        if piece.nbytes <= LARGE_BYTES:
            return piece
        name = _name(piece)
        if name not in self._scattered or self._scattered[name].status != "finished":
            self._scattered[name] = self._broadcast(piece)
        return self._scattered[name]

    def _broadcast(self, piece: Array) -> Any:
        for _ in range(RESENDS):
            self._await_threads()
            try:
                return self.executor.scatter(piece, broadcast=True, hash=False, timeout=WORKER_WAIT_SECONDS)
            except TimeoutError:
                raise WorkerError(NO_WORKER) from None
            except OSError as error:  # a worker went meanwhile
                cause = error
        raise WorkerError(f"the data could not be sent to the Dask workers: {cause}")

    def forget_lost(self) -> None:
        """Forget arrays that no worker holds. The scheduler knows of a loss before the futures do."""
        held = {key for keys in self.executor.has_what().values() for key in keys}
        self._scattered = {name: each for name, each in self._scattered.items() if each.key in held}


class _DaskBatch:
    """Dask runs the tasks of a lost worker again, but cancels those whose scattered data went with it."""

    def __init__(self, cluster: DaskWorkers, name: str, pieces: list[Array], tasks: Sequence[Task]) -> None:
        self.cluster, self.name, self.pieces, self.tasks = cluster, name, pieces, tasks
        self.futures: dict[int, Any] = {}
        self.resends = 0
        try:
            self._submit(range(len(tasks)))
        except BaseException:
            self.futures.clear()  # Dask drops a task when its future goes
            raise

    def _submit(self, places: Sequence[int]) -> None:
        common, runtime = [*map(self.cluster.placed, self.pieces)], store.runtime_digest()
        client = self.cluster.executor
        for place in places:
            key, task = f"cse-{self.name}-{os.urandom(16).hex()}", packed(self.tasks[place])
            self.futures[place] = client.submit(run, runtime, task, *common, key=key, priority=-place)

    def result(self, place: int) -> Any:
        from distributed import KilledWorker

        while True:
            try:
                return self.futures[place].result()
            except KilledWorker:
                raise WorkerError(
                    "several workers died on the same task, most likely for lack of memory; see their logs"
                ) from None
            except CancelledError as error:
                if self.resends == RESENDS or self.cluster.executor.status != "running":
                    raise WorkerError(f"the Dask cluster dropped a task: {error}") from None
            self.resends += 1
            self.cluster.forget_lost()
            self._submit([k for k, each in self.futures.items() if k == place or each.status != "finished"])


class _DaskFuture:
    """The future of one task. The cluster holds its result only while this lives."""

    def __init__(self, batch: _DaskBatch, place: int) -> None:
        self._batch, self._place = batch, place
        self.cancel = weakref.finalize(self, batch.futures.pop, place)

    def done(self) -> bool:
        return self._batch.futures[self._place].status == "finished"

    def result(self) -> Any:
        return self._batch.result(self._place)


def _name(piece: Array) -> str:
    return hashlib.sha256(piece.data).hexdigest()
